//! Pixels to slopes, in the order of kernels/sense.cuh.

use bytemuck::Pod;
use strehl_hw::{PixelType, SlotView};

use super::simd::{Lanes, Simd};
use crate::config::SensorKind;
use crate::engine::tables::LANES;
use crate::pipeline::{Geometry, Plan, Refinement, Sites};

/// Window columns that are summed side by side.
const ABREAST: usize = 8;

/// Windows or pupil points whose columns make one group.
const GROUP_SITES: usize = LANES / 2;

/// What a group of sites measured, by rank.
#[derive(Default)]
pub struct Group {
    /// Slopes, or differences or pixels that are not yet divided by `m`.
    pub signal: Lanes,
    pub flux: [f32; LANES],
}

/// How many sites make one group.
pub fn group_sites(geometry: &Geometry) -> usize {
    LANES / geometry.per_site()
}

/// How many groups are complete once `rows` rows have landed.
pub fn groups_ready(geometry: &Geometry, rows: usize) -> usize {
    let (sites, per_group) = (geometry.sites_ready(rows), group_sites(geometry));
    if sites == geometry.site_count() { sites.div_ceil(per_group) } else { sites / per_group }
}

/// Measures one group. `zero` is reference plus offset, by column.
pub fn measure(simd: Simd, plan: &Plan, zero: &[f32], frame: SlotView, group: usize) -> Group {
    simd.run(
        #[inline(always)]
        || match plan.geometry.format.pixel {
            PixelType::U8 => measure_as::<u8>(plan, zero, frame, group),
            PixelType::U16 => measure_as::<u16>(plan, zero, frame, group),
            PixelType::I16 => measure_as::<i16>(plan, zero, frame, group),
            PixelType::F32 => measure_as::<f32>(plan, zero, frame, group),
        },
    )
}

#[inline(always)]
fn measure_as<P: Pod + Into<f32>>(plan: &Plan, zero: &[f32], frame: SlotView, group: usize) -> Group {
    let raw = frame.cast::<P>();
    let (dark, flat_field) = (&plan.dark[..raw.len()], &plan.flat_field[..raw.len()]);
    let pixels =
        Pixels { raw, dark, flat_field, threshold: plan.threshold, width: plan.geometry.format.width };
    let mut out = Group::default();
    if plan.geometry.kind() == SensorKind::Pixels {
        for (signal, &site) in out.signal.0.iter_mut().zip(&plan.geometry.order[group * LANES..]) {
            let [x, y, ..] = plan.geometry.table()[site as usize];
            *signal = Some(pixels.at(y as usize * pixels.width + x as usize))
                .filter(|p| p.is_finite())
                .unwrap_or(0.0);
        }
        return Group { flux: out.signal.0, ..out };
    }
    let (mut sites, ranks) = ([[0; 4]; GROUP_SITES], &plan.geometry.order[group * GROUP_SITES..]);
    sites.iter_mut().zip(ranks).for_each(|(entry, &site)| *entry = plan.geometry.table()[site as usize]);
    if let Sites::Pupils(_) = plan.geometry.sites {
        for (k, &point) in sites.iter().enumerate().take(ranks.len()) {
            [out.signal.0[2 * k], out.signal.0[2 * k + 1], out.flux[k]] =
                pixels.compare_pupils(point).unwrap_or_default();
        }
        return out;
    }
    let [x, y, flux] = match &plan.geometry.refinement {
        None => pixels.centroids::<false>(&sites, &[], [0.0; GROUP_SITES]),
        Some(Refinement { weights, peak_fraction }) => {
            let mut cuts = [0.0; GROUP_SITES];
            for (cut, &window) in cuts.iter_mut().zip(&sites).filter(|_| *peak_fraction > 0.0) {
                *cut = peak_fraction * pixels.peak(window);
            }
            pixels.centroids::<true>(&sites, weights, cuts)
        }
    };
    for (k, zero) in (0..GROUP_SITES).zip(zero[group * LANES..].as_chunks::<2>().0) {
        if flux[k].is_finite() & x[k].is_finite() & y[k].is_finite() & (flux[k] >= plan.geometry.flux_floor) {
            [out.signal.0[2 * k], out.signal.0[2 * k + 1], out.flux[k]] =
                [x[k] - zero[0], y[k] - zero[1], flux[k]];
        }
    }
    out
}

struct Pixels<'a, P> {
    raw: SlotView<'a, P>,
    dark: &'a [f32],
    flat_field: &'a [f32],
    threshold: f32,
    width: usize,
}

impl<P: Pod + Into<f32>> Pixels<'_, P> {
    #[inline(always)]
    fn calibrate(&self, raw: P, dark: f32, flat_field: f32) -> f32 {
        let p = (raw.into() - dark) * flat_field - self.threshold;
        if p > 0.0 { p } else { 0.0 }
    }

    #[inline(always)]
    fn at(&self, i: usize) -> f32 {
        self.calibrate(self.raw.get(i), self.dark[i], self.flat_field[i])
    }

    /// The brightest pixel of a window. No pixel is negative, so they are in the order of their bits.
    #[inline(always)]
    fn peak(&self, window: [u32; 4]) -> f32 {
        let ([x0, y0, width, height], mut peaks) = (window.map(|value| value as usize), [0; ABREAST]);
        for start in (y0..y0 + height).map(|y| y * self.width + x0) {
            let end_of_runs = start + width / ABREAST * ABREAST;
            for first in (start..end_of_runs).step_by(ABREAST) {
                let raw = self.raw.get_array::<ABREAST>(first);
                let (dark, flat_field) =
                    (&self.dark[first..][..ABREAST], &self.flat_field[first..][..ABREAST]);
                for k in 0..ABREAST {
                    peaks[k] = self.calibrate(raw[k], dark[k], flat_field[k]).to_bits().max(peaks[k]);
                }
            }
            for i in end_of_runs..start + width {
                peaks[0] = self.at(i).to_bits().max(peaks[0]);
            }
        }
        f32::from_bits(peaks.into_iter().fold(0, u32::max))
    }

    /// Down some columns: each one's sum, and its moment in y. If `REFINED`, each pixel is cut and weighted.
    #[inline(always)]
    fn columns<const N: usize, const REFINED: bool>(
        &self,
        first: usize,
        height: usize,
        weights: &[f32],
        cut: f32,
    ) -> ([f32; N], [f32; N]) {
        let (mut sums, mut moments, mut dy) = ([0.0; N], [0.0; N], [-0.5 * (height as i32 - 1) as f32; N]);
        let mut start = first;
        for _ in 0..height {
            // Saying that the start is small lets one comparison serve for all the bounds checks.
            let span = start as u32 as usize..start as u32 as usize + N;
            let (raw, dark, flat_field) = (
                self.raw.get_array::<N>(span.start),
                &self.dark[span.clone()],
                &self.flat_field[span.clone()],
            );
            let weights = if REFINED { &weights[span] } else { &[] };
            for k in 0..N {
                let mut p = self.calibrate(raw[k], dark[k], flat_field[k]);
                if REFINED {
                    p = if p - cut > 0.0 { (p - cut) * weights[k] } else { 0.0 };
                }
                (sums[k], moments[k], dy[k]) = (sums[k] + p, p.mul_add(dy[k], moments[k]), dy[k] + 1.0);
            }
            start += self.width;
        }
        (sums, moments)
    }

    /// The x, y and flux of a group's windows. The columns of each are summed side by side, and then
    /// the windows are: a column past a window's edge counts as zero, which changes no sum.
    #[inline(always)]
    fn centroids<const REFINED: bool>(
        &self,
        windows: &[[u32; 4]; GROUP_SITES],
        weights: &[f32],
        cuts: [f32; GROUP_SITES],
    ) -> [[f32; GROUP_SITES]; 3] {
        let ([mut x, mut y, mut flux, mut dx], mut widths) = ([[0f32; GROUP_SITES]; 4], [0; GROUP_SITES]);
        for k in 0..GROUP_SITES {
            (widths[k], dx[k]) = (windows[k][2], -0.5 * (windows[k][2] as i32 - 1) as f32);
        }
        let widest = widths.iter().fold(0, |widest, &width| width.max(widest));
        for column in (0..widest).step_by(ABREAST) {
            let [mut sums, mut moments] = [[[0.0; ABREAST]; GROUP_SITES]; 2];
            for (k, &[x0, y0, width, height]) in
                windows.iter().enumerate().filter(|(_, window)| window[2] > column)
            {
                let (first, height) = (y0 as usize * self.width + (x0 + column) as usize, height as usize);
                if first + (height - 1) * self.width + ABREAST <= self.raw.len() {
                    (sums[k], moments[k]) = self.columns::<ABREAST, REFINED>(first, height, weights, cuts[k]);
                    continue;
                }
                for j in 0..ABREAST.min((width - column) as usize) {
                    ([sums[k][j]], [moments[k][j]]) =
                        self.columns::<1, REFINED>(first + j, height, weights, cuts[k]);
                }
            }
            for j in 0..ABREAST.min((widest - column) as usize) {
                for k in 0..GROUP_SITES {
                    let keep = if column + (j as u32) < widths[k] { u32::MAX } else { 0 };
                    let (sum, moment) = (
                        f32::from_bits(sums[k][j].to_bits() & keep),
                        f32::from_bits(moments[k][j].to_bits() & keep),
                    );
                    (flux[k], x[k], y[k], dx[k]) =
                        (flux[k] + sum, sum.mul_add(dx[k], x[k]), y[k] + moment, dx[k] + 1.0);
                }
            }
        }
        for k in 0..GROUP_SITES {
            (x[k], y[k]) = (x[k] / flux[k], y[k] / flux[k]);
        }
        [x, y, flux]
    }

    #[inline(always)]
    fn compare_pupils(&self, [a, b, c, d]: [u32; 4]) -> Option<[f32; 3]> {
        let [a, b, c, d] =
            [self.at(a as usize), self.at(b as usize), self.at(c as usize), self.at(d as usize)];
        let flux = (a + b) + (c + d);
        flux.is_finite().then_some([(b - a) + (d - c), (c - a) + (d - b), flux])
    }
}

/// What the signal is divided by, `m`, or zero if there is no light. `flux` is by rank.
pub fn mean_flux(geometry: &Geometry, flux: &[f32]) -> f32 {
    let mut lanes = Lanes::default();
    flux.iter().enumerate().for_each(|(rank, flux)| lanes.0[rank % LANES] += flux);
    let mean = lanes.sum() / geometry.flux_shares().unwrap_or(1) as f32;
    if mean.is_finite() && mean >= geometry.flux_floor { mean } else { 0.0 }
}
