//! Turns pixels into slopes, with a file for each estimator. The order of the sums is that of
//! kernels/estimators.

mod brightest;
mod correlation;
mod gravity;
mod lines;
mod pixels;
mod pyramid;
mod strips;

use bytemuck::Pod;
pub use correlation::Workspace;
pub use lines::{GroupLines, Unfetched};
use strehl_hw::{PixelType, SlotView};

use super::simd::{Lanes, Simd};
use super::vectors::{Eight, Pixel};
use crate::engine::tables::LANES;
use crate::pipeline::{Estimator, Geometry, SensorPlan};

/// This many windows or pupil points make one group of columns.
const GROUP_SITES: usize = LANES / 2;

/// Pixels are prefetched this many groups before they are measured.
pub const GROUPS_AHEAD: usize = 2;

/// What a group of sites measured, by rank.
#[derive(Default)]
pub struct SensedGroup {
    /// Slopes, or differences or pixels that are not yet divided by `m`.
    pub signal: Lanes,
    pub flux: [f32; LANES],
}

impl SensedGroup {
    /// Takes the x, the y and the flux of the first or the second eight windows, for those that have light.
    #[inline(always)]
    fn keep_lit(&mut self, half: usize, [x, y, flux]: [Eight; 3], zero: &[f32], flux_floor: f32) {
        for k in 0..8 {
            let rank = 8 * half + k;
            let Some(zero) = zero.as_chunks::<2>().0.get(rank) else { break };
            if flux[k].is_finite() & x[k].is_finite() & y[k].is_finite() & (flux[k] >= flux_floor) {
                self.signal.0[2 * rank] = x[k] - zero[0];
                self.signal.0[2 * rank + 1] = y[k] - zero[1];
                self.flux[rank] = flux[k];
            }
        }
    }
}

/// Measures one of a sensor's groups. `zero` is its reference plus its offset, by rank. The lines of `ahead` are prefetched meanwhile.
pub fn measure(
    simd: Simd,
    sensor: &SensorPlan,
    zero: &[f32],
    frame: SlotView,
    group: usize,
    ahead: Unfetched,
    workspace: &mut Workspace,
) -> SensedGroup {
    simd.run_with(
        #[inline(always)]
        |simd| match sensor.geometry.format.pixel {
            PixelType::U8 => measure_as::<u8>(simd, sensor, zero, frame, group, ahead, workspace),
            PixelType::U16 => measure_as::<u16>(simd, sensor, zero, frame, group, ahead, workspace),
            PixelType::I16 => measure_as::<i16>(simd, sensor, zero, frame, group, ahead, workspace),
            PixelType::F32 => measure_as::<f32>(simd, sensor, zero, frame, group, ahead, workspace),
        },
    )
}

#[inline(always)]
fn measure_as<P: Pixel>(
    simd: Simd,
    sensor: &SensorPlan,
    zero: &[f32],
    frame: SlotView,
    group: usize,
    ahead: Unfetched,
    workspace: &mut Workspace,
) -> SensedGroup {
    let (raw, geometry) = (frame.cast::<P>(), &*sensor.geometry);
    let frame = CalibratedFrame {
        raw,
        dark: &sensor.dark[..raw.len()],
        flat_field: &sensor.flat_field[..raw.len()],
        threshold: sensor.threshold,
        width: geometry.format.width,
    };
    let (zero, floor) = (&zero[group * LANES..], sensor.flux_floor);
    match &sensor.estimator {
        Estimator::Gravity => {
            gravity::slopes(simd, &frame, &sites_of(geometry, group).0, None, zero, floor, ahead)
        }
        Estimator::WeightedGravity(weighting) => {
            gravity::slopes(simd, &frame, &sites_of(geometry, group).0, Some(weighting), zero, floor, ahead)
        }
        Estimator::Correlation(correlation) => correlation::slopes(
            simd,
            &frame,
            &sites_of(geometry, group).0,
            (correlation, workspace),
            zero,
            floor,
            ahead,
        ),
        Estimator::Pyramid => {
            let (points, count) = sites_of(geometry, group);
            pyramid::differences(&frame, &points[..count])
        }
        Estimator::Pixels => pixels::values(&frame, geometry, group),
    }
}

/// The windows or pupil points of a group, and how many there are. The last group is padded with zeros.
#[inline(always)]
fn sites_of(geometry: &Geometry, group: usize) -> ([[u32; 4]; GROUP_SITES], usize) {
    let (mut sites, ranked) = ([[0; 4]; GROUP_SITES], &geometry.order[group * GROUP_SITES..]);
    for (entry, &site) in sites.iter_mut().zip(ranked) {
        *entry = geometry.table()[site as usize];
    }
    (sites, ranked.len().min(GROUP_SITES))
}

/// A frame whose pixels are calibrated as they are read.
struct CalibratedFrame<'a, P> {
    raw: SlotView<'a, P>,
    dark: &'a [f32],
    flat_field: &'a [f32],
    threshold: f32,
    width: usize,
}

impl<P: Pod + Into<f32>> CalibratedFrame<'_, P> {
    #[inline(always)]
    fn at(&self, i: usize) -> f32 {
        let p = (self.raw.get(i).into() - self.dark[i]) * self.flat_field[i] - self.threshold;
        if p > 0.0 { p } else { 0.0 }
    }
}

/// Returns `m`, which the signal is divided by, or zero if there is no light. `flux` gives that of each group.
pub fn mean_flux(sensor: &SensorPlan, mut flux: impl FnMut(usize) -> [f32; LANES]) -> f32 {
    let (mut lanes, sites) = (Lanes::default(), sensor.group_sites());
    for group in 0..sensor.groups() {
        lanes.0[group * sites % LANES..]
            .iter_mut()
            .zip(&flux(group)[..sites])
            .for_each(|(lane, flux)| *lane += flux);
    }
    let mean = lanes.sum() / sensor.flux_shares().unwrap_or(1) as f32;
    if mean.is_finite() && mean >= sensor.flux_floor { mean } else { 0.0 }
}
