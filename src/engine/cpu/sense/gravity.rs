//! The centre of gravity of each window, plain or weighted.

use bytemuck::Pod;

use super::{CalibratedFrame, GROUP_SITES, SensedGroup};
use crate::pipeline::Weighting;

/// This many of a window's columns are summed side by side.
const COLUMNS_AT_ONCE: usize = 8;

type Windows = [[u32; 4]; GROUP_SITES];

#[inline(always)]
pub(super) fn plain<P: Pod + Into<f32>>(
    frame: &CalibratedFrame<P>,
    windows: &Windows,
    zero: &[f32],
    flux_floor: f32,
) -> SensedGroup {
    slopes(frame.centroids::<false>(windows, &[], [0.0; GROUP_SITES]), zero, flux_floor)
}

#[inline(always)]
pub(super) fn weighted<P: Pod + Into<f32>>(
    frame: &CalibratedFrame<P>,
    windows: &Windows,
    Weighting { weights, peak_fraction }: &Weighting,
    zero: &[f32],
    flux_floor: f32,
) -> SensedGroup {
    let mut cuts = [0.0; GROUP_SITES];
    for (cut, &window) in cuts.iter_mut().zip(windows).filter(|_| *peak_fraction > 0.0) {
        *cut = peak_fraction * frame.peak(window);
    }
    slopes(frame.centroids::<true>(windows, weights, cuts), zero, flux_floor)
}

/// Takes `zero` off the centroids of the windows that have light. The others give zeros.
#[inline(always)]
fn slopes([x, y, flux]: [[f32; GROUP_SITES]; 3], zero: &[f32], flux_floor: f32) -> SensedGroup {
    let mut group = SensedGroup::default();
    for (k, zero) in (0..GROUP_SITES).zip(zero.as_chunks::<2>().0) {
        if flux[k].is_finite() & x[k].is_finite() & y[k].is_finite() & (flux[k] >= flux_floor) {
            group.signal.0[2 * k] = x[k] - zero[0];
            group.signal.0[2 * k + 1] = y[k] - zero[1];
            group.flux[k] = flux[k];
        }
    }
    group
}

impl<P: Pod + Into<f32>> CalibratedFrame<'_, P> {
    /// The brightest pixel of a window. No pixel is negative, so comparing their bits compares their values.
    #[inline(always)]
    fn peak(&self, window: [u32; 4]) -> f32 {
        let ([x0, y0, width, height], mut peaks) = (window.map(|value| value as usize), [0; COLUMNS_AT_ONCE]);
        for start in (y0..y0 + height).map(|y| y * self.width + x0) {
            let end_of_runs = start + width / COLUMNS_AT_ONCE * COLUMNS_AT_ONCE;
            for first in (start..end_of_runs).step_by(COLUMNS_AT_ONCE) {
                let raw = self.raw.get_array::<COLUMNS_AT_ONCE>(first);
                let (dark, flat_field) =
                    (&self.dark[first..][..COLUMNS_AT_ONCE], &self.flat_field[first..][..COLUMNS_AT_ONCE]);
                for k in 0..COLUMNS_AT_ONCE {
                    peaks[k] = self.calibrate(raw[k], dark[k], flat_field[k]).to_bits().max(peaks[k]);
                }
            }
            for i in end_of_runs..start + width {
                peaks[0] = self.at(i).to_bits().max(peaks[0]);
            }
        }
        f32::from_bits(peaks.into_iter().fold(0, u32::max))
    }

    /// Sums down `N` columns, and returns each one's sum and its moment in y. If `WEIGHTED`, each pixel is
    /// cut and weighted first.
    #[inline(always)]
    fn columns<const N: usize, const WEIGHTED: bool>(
        &self,
        first: usize,
        height: usize,
        weights: &[f32],
        cut: f32,
    ) -> ([f32; N], [f32; N]) {
        let (mut sums, mut moments, mut dy) = ([0.0; N], [0.0; N], [-0.5 * (height as i32 - 1) as f32; N]);
        let mut start = first;
        for _ in 0..height {
            // Telling the compiler that the start fits in 32 bits lets one comparison serve for all the
            // bounds checks.
            let span = start as u32 as usize..start as u32 as usize + N;
            let (raw, dark, flat_field) = (
                self.raw.get_array::<N>(span.start),
                &self.dark[span.clone()],
                &self.flat_field[span.clone()],
            );
            let weights = if WEIGHTED { &weights[span] } else { &[] };
            for k in 0..N {
                let mut p = self.calibrate(raw[k], dark[k], flat_field[k]);
                if WEIGHTED {
                    p = if p - cut > 0.0 { (p - cut) * weights[k] } else { 0.0 };
                }
                (sums[k], moments[k], dy[k]) = (sums[k] + p, p.mul_add(dy[k], moments[k]), dy[k] + 1.0);
            }
            start += self.width;
        }
        (sums, moments)
    }

    /// Returns the x, the y and the flux of a group's windows. The columns of each window are summed side by
    /// side, and then the windows are. A column past a window's edge counts as zero, which changes no sum.
    #[inline(always)]
    fn centroids<const WEIGHTED: bool>(
        &self,
        windows: &Windows,
        weights: &[f32],
        cuts: [f32; GROUP_SITES],
    ) -> [[f32; GROUP_SITES]; 3] {
        let ([mut x, mut y, mut flux, mut dx], mut widths) = ([[0f32; GROUP_SITES]; 4], [0; GROUP_SITES]);
        for k in 0..GROUP_SITES {
            (widths[k], dx[k]) = (windows[k][2], -0.5 * (windows[k][2] as i32 - 1) as f32);
        }
        let widest = widths.iter().fold(0, |widest, &width| width.max(widest));
        for column in (0..widest).step_by(COLUMNS_AT_ONCE) {
            let [mut sums, mut moments] = [[[0.0; COLUMNS_AT_ONCE]; GROUP_SITES]; 2];
            for (k, &[x0, y0, width, height]) in
                windows.iter().enumerate().filter(|(_, window)| window[2] > column)
            {
                let (first, height) = (y0 as usize * self.width + (x0 + column) as usize, height as usize);
                if first + (height - 1) * self.width + COLUMNS_AT_ONCE <= self.raw.len() {
                    (sums[k], moments[k]) =
                        self.columns::<COLUMNS_AT_ONCE, WEIGHTED>(first, height, weights, cuts[k]);
                    continue;
                }
                for j in 0..COLUMNS_AT_ONCE.min((width - column) as usize) {
                    ([sums[k][j]], [moments[k][j]]) =
                        self.columns::<1, WEIGHTED>(first + j, height, weights, cuts[k]);
                }
            }
            for j in 0..COLUMNS_AT_ONCE.min((widest - column) as usize) {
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
}
