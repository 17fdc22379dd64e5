//! The arithmetic as docs/conventions.md states it, in f64, with no thought for speed.
//!
//! It is a function of the state rather than an [`Engine`](super::Engine), so that any one step of a
//! running loop can be checked alone. With each value it gives how far single precision may stray.
//!
//! A step is checked in two stages: the slopes against the pixels, and then the command against those
//! slopes. So a window whose light is lost in rounding loosens the check of its own slopes, and no other.

mod correlation;
mod estimators;
mod modal;
mod open_loop;

use estimators::Ratio;
use strehl_hw::PixelType;

use super::{LawInputs, LawState};

use crate::pipeline::{Plan, SensorPlan};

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

pub struct ExpectedStep {
    pub slopes: Vec<Expected>,
    /// Whether rounding decides if there is light at every site, so that no slope is held to more than its
    /// range.
    pub is_vague: bool,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the conformance suite looks inside an engine"))]
    pub integrator: Vec<Expected>,
    /// The command before the guard. It is not yet slaved or shortened, and the masters are not yet clamped.
    pub command: Vec<Expected>,
}

/// What an engine should make of a frame, given the slopes that it says it `measured`. `state` is the engine's once
/// it has [prepared](super::Engine::prepare) the step. `frame` has every camera's pixels, end to end, and `left_out` has a bit
/// for each sensor that is.
pub fn step(
    plan: &Plan,
    (frame, left_out): (&[u8], u8),
    state: &LawState,
    inputs: &LawInputs,
    measured: &[f32],
) -> ExpectedStep {
    let (formats, mut slopes, mut vague_slopes) = (plan.formats(), Vec::new(), 0);
    for (number, sensor) in plan.sensors.iter().enumerate() {
        let start = formats[..sensor.camera].iter().map(|format| format.bytes()).sum();
        let (own, vague) = match left_out >> number & 1 {
            0 => sensor_slopes(sensor, &frame[start..], &measured[sensor.columns.clone()]),
            _ => (vec![Expected::default(); sensor.columns.len()], 0),
        };
        slopes.extend(own);
        vague_slopes += vague;
    }
    let accepted: Vec<f64> = (slopes.iter().zip(measured))
        .map(|(slope, &measured)| if slope.admits(measured) { measured.into() } else { slope.value })
        .collect();
    let (mirrors, driven): (Vec<_>, _) = (
        plan.mirrors.iter().flat_map(|mirror| mirror.rows.clone().map(move |_| mirror)).collect(),
        plan.driven(),
    );
    // The longest chain of roundings in a row's sum grows with its length.
    let summing = EPSILON * (10.0 + slopes.len() as f64 / 64.0);
    let zeros = plan.sensors.iter().flat_map(|sensor| sensor.reference.iter().zip(&*sensor.offset));
    let zeros = zeros.map(|(reference, offset)| f64::from(reference.abs() + offset.abs()));
    let doubts: Vec<f64> =
        accepted.iter().zip(zeros).map(|(slope, zero)| summing * (slope.abs() + 2.0 * zero)).collect();
    let from_earlier = open_loop::errors(plan, state);
    let mut master = vec![false; plan.actuators()];
    for mirror in plan.mirrors.iter() {
        mirror
            .limits
            .slaves
            .iter()
            .flat_map(|slave| &slave.masters)
            .for_each(|&i| master[mirror.rows.start + i] = true);
    }
    let modal = plan.modal.as_ref().filter(|_| inputs.closed);
    let integrate = |i: usize| {
        let law = plan.law_of(mirrors[i]).when(inputs.closed);
        let (gain, leak, Expected { value: mut error, tolerance: mut doubt }) =
            (f64::from(law.gain), f64::from(law.leak), from_earlier[i]);
        for (j, (rounded, &given)) in
            plan.matrix.rounded_row(i).zip(plan.matrix.row(i)).enumerate().filter(|_| driven[i])
        {
            let m = f64::from(if modal.is_some() { given } else { rounded });
            error += m * accepted[j];
            doubt += m.abs() * doubts[j];
        }
        Expected {
            value: leak * f64::from(state.integrator[i]) - gain * error,
            tolerance: gain.abs() * doubt,
        }
    };
    let mut free: Vec<_> = (0..plan.actuators()).map(integrate).collect();
    if let Some(law) = modal {
        modal::apply(plan, law, state, [&accepted, &doubts], &mut free);
    }
    let (integrator, command) = (0..plan.actuators())
        .map(|i| {
            let [before, base, last] = [state.integrator[i], inputs.base[i], state.sent[i]].map(f64::from);
            let (limits, own, push) =
                (&mirrors[i].limits, i - mirrors[i].rows.start, f64::from(inputs.push[i]));
            let (free, doubt) = (free[i].value + push, free[i].tolerance + EPSILON * push.abs());
            let mut sent = base + free;
            if !master[i] {
                let slew = f64::from(limits.slew);
                sent = sent
                    .clamp(limits.min[own].into(), limits.max[own].into())
                    .clamp(last - slew, last + slew);
            }
            let kept = (sent - base).clamp(before.min(free), before.max(free));
            let tolerance = doubt + 4.0 * EPSILON * (before.abs() + base.abs() + free.abs() + last.abs());
            (Expected { value: kept, tolerance }, Expected { value: sent, tolerance })
        })
        .unzip();
    ExpectedStep { is_vague: vague_slopes == slopes.len(), slopes, integrator, command }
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

/// The slopes, and how many of them are known only to lie within their range.
fn sensor_slopes(sensor: &SensorPlan, frame: &[u8], measured: &[f32]) -> (Vec<Expected>, usize) {
    let (floor, mut vague) = (f64::from(sensor.flux_floor), 0);
    let is_light = |flux: f64| flux > 0.0 && flux >= floor;
    let slope = |(j, Ratio { numerator, denominator, most }): (usize, Ratio)| {
        let may_be_lit =
            is_light(denominator.value + denominator.tolerance) && denominator.value <= f32::MAX.into();
        let may_be_dark = !is_light(denominator.value - denominator.tolerance);
        let is_vague = may_be_lit && denominator.value <= 2.0 * denominator.tolerance;
        vague += usize::from(is_vague);
        // A dark site's slope is exactly zero. Where rounding decides, an engine may take either side.
        if !may_be_lit || may_be_dark && measured[j] == 0.0 {
            return Expected::default();
        }
        let (ratio, doubt) = if is_vague {
            (0.0, 1.001 * most)
        } else {
            let ratio = numerator.value / denominator.value;
            (ratio, 2.0 * (numerator.tolerance + ratio.abs() * denominator.tolerance) / denominator.value)
        };
        let zero = f64::from(sensor.reference[j]) + f64::from(sensor.offset[j]);
        Expected { value: ratio - zero, tolerance: doubt + 2.0 * EPSILON * (ratio.abs() + zero.abs()) }
    };
    let slopes = estimators::ratios(sensor, frame).into_iter().enumerate().map(slope).collect();
    (slopes, vague)
}
