//! The arithmetic as docs/conventions.md states it, in f64, with no thought for speed.
//!
//! It is a function of the state rather than an [`Engine`](super::Engine), so that any one step of a
//! running loop can be checked alone. With each value it gives how far single precision may stray.
//!
//! A step is checked in two stages: the slopes against the pixels, and then the command against those
//! slopes. So a window whose light is lost in rounding loosens the check of its own slopes, and no other.

use strehl_hw::PixelType;

use super::{LawInputs, LawState};
use crate::config::SensorKind;
use crate::pipeline::{Plan, Refinement, Sites};

const EPSILON: f64 = f32::EPSILON as f64;

/// An exact value, and the rounding error that an engine is allowed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected {
    pub value: f64,
    pub tolerance: f64,
}

impl Expected {
    fn admits(&self, actual: f32) -> bool {
        (f64::from(actual) - self.value).abs() <= self.tolerance
    }
}

/// The first of `actual` that is not within its tolerance, with its index.
pub fn first_mismatch(expected: &[Expected], actual: &[f32]) -> Option<(usize, Expected, f32)> {
    (0..expected.len()).find(|&i| !expected[i].admits(actual[i])).map(|i| (i, expected[i], actual[i]))
}

pub struct Step {
    pub slopes: Vec<Expected>,
    /// Rounding decides the light at every site, so that no slope is held to more than its range.
    pub is_vague: bool,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the conformance suite looks inside an engine"))]
    pub integrator: Vec<Expected>,
    /// Before the guard: not yet slaved or shortened, and with masters not yet clamped.
    pub command: Vec<Expected>,
}

/// What an engine should make of a frame, given the slopes that it says it `measured`.
pub fn step(plan: &Plan, frame: &[u8], state: &LawState, inputs: &LawInputs, measured: &[f32]) -> Step {
    let (slopes, vague_slopes) = slopes(plan, frame, measured);
    let accepted: Vec<f64> = (slopes.iter().zip(measured))
        .map(|(slope, &measured)| if slope.admits(measured) { measured.into() } else { slope.value })
        .collect();
    let (limits, driven) = (&plan.limits, plan.limits.driven());
    let (gain, leak) = if inputs.closed { (f64::from(plan.gain), f64::from(plan.leak)) } else { (0.0, 1.0) };
    // The longest chain of roundings in a row's sum grows with its length.
    let summing = EPSILON * (10.0 + slopes.len() as f64 / 64.0);
    let zero = |j: usize| f64::from(plan.reference[j].abs() + plan.offset[j].abs());
    let doubts: Vec<f64> =
        accepted.iter().enumerate().map(|(j, slope)| summing * (slope.abs() + 2.0 * zero(j))).collect();
    let mut master = vec![false; plan.actuators()];
    limits.slaves.iter().flat_map(|slave| &slave.masters).for_each(|&i| master[i] = true);

    let (integrator, command) = (0..plan.actuators())
        .map(|i| {
            let (mut error, mut doubt) = (0.0, 0.0);
            for (j, m) in plan.matrix.rounded_row(i).map(f64::from).enumerate().filter(|_| driven[i]) {
                error += m * accepted[j];
                doubt += m.abs() * doubts[j];
            }
            let [before, base, last] = [state.integrator[i], inputs.base[i], state.sent[i]].map(f64::from);
            let free = leak * before - gain * error;
            let mut sent = base + free;
            if !master[i] {
                let slew = f64::from(limits.slew);
                sent = sent.clamp(limits.min[i].into(), limits.max[i].into()).clamp(last - slew, last + slew);
            }
            let kept = (sent - base).clamp(before.min(free), before.max(free));
            let tolerance =
                gain.abs() * doubt + 4.0 * EPSILON * (before.abs() + base.abs() + free.abs() + last.abs());
            (Expected { value: kept, tolerance }, Expected { value: sent, tolerance })
        })
        .unzip();
    Step { is_vague: vague_slopes == slopes.len(), slopes, integrator, command }
}

/// One pixel of a frame, as the camera gave it.
pub fn raw(pixel: PixelType, frame: &[u8], index: usize) -> f64 {
    let bytes = &frame[index * pixel.bytes()..][..pixel.bytes()];
    match pixel {
        PixelType::U8 => bytes[0].into(),
        PixelType::U16 => bytemuck::pod_read_unaligned::<u16>(bytes).into(),
        PixelType::I16 => bytemuck::pod_read_unaligned::<i16>(bytes).into(),
        PixelType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
    }
}

fn pixel(plan: &Plan, frame: &[u8], index: usize) -> Expected {
    let raw = raw(plan.geometry.format.pixel, frame, index);
    let light = (raw - f64::from(plan.dark[index])) * f64::from(plan.flat_field[index]);
    let (value, doubt) = (light - f64::from(plan.threshold), 2.0 * EPSILON * light.abs());
    Expected {
        value: value.max(0.0),
        tolerance: if value > -doubt { doubt + EPSILON * value.abs() } else { 0.0 },
    }
}

/// A window's pixels, row by row, as its centre of gravity takes them.
fn window(plan: &Plan, frame: &[u8], window: [u32; 4]) -> Vec<Expected> {
    let [x0, y0, width, height] = window.map(|value| value as usize);
    let indices =
        (y0..y0 + height).map(|y| y * plan.geometry.format.width + x0).flat_map(|start| start..start + width);
    let pixels: Vec<_> = indices.clone().map(|index| pixel(plan, frame, index)).collect();
    let Some(Refinement { weights, peak_fraction }) = &plan.geometry.refinement else { return pixels };
    let largest = |part: fn(&Expected) -> f64| pixels.iter().map(part).fold(0.0, f64::max);
    if largest(|p| p.value) > f32::MAX.into() {
        return vec![Expected::default(); pixels.len()];
    }
    let cut = f64::from(*peak_fraction) * largest(|p| p.value);
    let cut_doubt = f64::from(*peak_fraction) * largest(|p| p.tolerance) + EPSILON * cut;
    let refine = |(p, index): (&Expected, usize)| {
        let (left, doubt, weight) =
            (p.value - cut, p.tolerance + cut_doubt + EPSILON * p.value, f64::from(weights[index]));
        Expected {
            value: left.max(0.0) * weight,
            tolerance: if left > -doubt { doubt * weight } else { 0.0 },
        }
    };
    pixels.iter().zip(indices).map(refine).collect()
}

/// The slopes, and how many of them are known only to lie within their range.
fn slopes(plan: &Plan, frame: &[u8], measured: &[f32]) -> (Vec<Expected>, usize) {
    let sites = plan.geometry.site_count();
    let (mut slopes, mut vague) = (vec![Expected::default(); plan.slopes()], 0);
    let floor = f64::from(plan.geometry.flux_floor);
    // Sets a slope from a ratio, given how far off each of its parts may be. Whatever the light, the
    // ratio is no larger than `most`.
    let mut set = |j: usize, above: Expected, below: Expected, most: f64| {
        let is_light = |flux: f64| flux > 0.0 && flux >= floor;
        let may_be_lit = is_light(below.value + below.tolerance) && below.value <= f32::MAX.into();
        let may_be_dark = !is_light(below.value - below.tolerance);
        let is_vague = may_be_lit && below.value <= 2.0 * below.tolerance;
        vague += usize::from(is_vague);
        // A dark site's slope is exactly zero. Where rounding decides, an engine may take either side.
        if !may_be_lit || may_be_dark && measured[j] == 0.0 {
            return;
        }
        let (ratio, doubt) = if is_vague {
            (0.0, 1.001 * most)
        } else {
            let ratio = above.value / below.value;
            (ratio, 2.0 * (above.tolerance + ratio.abs() * below.tolerance) / below.value)
        };
        let zero = f64::from(plan.reference[j]) + f64::from(plan.offset[j]);
        slopes[j] =
            Expected { value: ratio - zero, tolerance: doubt + 2.0 * EPSILON * (ratio.abs() + zero.abs()) };
    };
    let add = |sum: &mut Expected, p: Expected, weight: f64, roundings: f64| {
        sum.value += weight * p.value;
        sum.tolerance += weight.abs() * (p.tolerance + 0.5 * roundings * EPSILON * p.value);
    };
    match &plan.geometry.sites {
        Sites::Windows(windows) if plan.geometry.kind() == SensorKind::Pixels => {
            let read = |&[x, y, ..]: &[u32; 4]| {
                pixel(plan, frame, y as usize * plan.geometry.format.width + x as usize)
            };
            let usable = |p: Expected| if p.value <= f32::MAX.into() { p } else { Expected::default() };
            let (pixels, mut total) =
                (windows.iter().map(read).map(usable).collect::<Vec<_>>(), Expected::default());
            pixels.iter().for_each(|&p| add(&mut total, p, 1.0, 8.0 + sites as f64 / 32.0));
            pixels.into_iter().enumerate().for_each(|(site, p)| set(site, p, total, 1.0));
        }
        Sites::Windows(windows) => {
            for (site, &[x0, y0, width, height]) in windows.iter().enumerate() {
                let ([mut x, mut y, mut flux], roundings) =
                    ([Expected::default(); 3], f64::from(width + height));
                let places = (0..height).flat_map(|row| (0..width).map(move |column| (row, column)));
                for ((row, column), p) in places.zip(window(plan, frame, [x0, y0, width, height])) {
                    add(&mut flux, p, 1.0, roundings);
                    add(&mut x, p, f64::from(column) - f64::from(width - 1) / 2.0, roundings);
                    add(&mut y, p, f64::from(row) - f64::from(height - 1) / 2.0, roundings);
                }
                set(site, x, flux, f64::from(width - 1) / 2.0);
                set(sites + site, y, flux, f64::from(height - 1) / 2.0);
            }
        }
        Sites::Pupils(points) => {
            let mut pupils: Vec<_> =
                points.iter().map(|point| point.map(|i| pixel(plan, frame, i as usize))).collect();
            let unusable =
                |point: &&mut [Expected; 4]| point.iter().map(|p| p.value).sum::<f64>() > f32::MAX.into();
            pupils.iter_mut().filter(unusable).for_each(|point| *point = Default::default());
            let mut mean = Expected::default();
            pupils
                .iter()
                .flatten()
                .for_each(|&p| add(&mut mean, p, 1.0 / sites as f64, 8.0 + sites as f64 / 32.0));
            for (site, point) in pupils.iter().enumerate() {
                for (j, signs) in [(site, [-1.0, 1.0, -1.0, 1.0]), (sites + site, [-1.0, -1.0, 1.0, 1.0])] {
                    let mut difference = Expected::default();
                    point.iter().zip(signs).for_each(|(&p, sign)| add(&mut difference, p, sign, 2.0));
                    set(j, difference, mean, sites as f64);
                }
            }
        }
    }
    (slopes, vague)
}
