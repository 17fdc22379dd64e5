//! The centre of gravity of each window, plain or weighted.
//!
//! A window is cut into strips of eight columns, which are summed side by side. The sums of eight windows are
//! then transposed, so that those windows are summed across side by side too.

use super::strips::{ONES, Strip, ZEROS};
use super::{CalibratedFrame, GROUP_SITES, SensedGroup, Unfetched, brightest};
use crate::engine::cpu::Simd;
use crate::engine::cpu::vectors::{Eight, Pixel};
use crate::pipeline::Weighting;

/// Measures a group's windows, and takes `zero` off the centroids of those that have light. The others give
/// zeros.
#[inline(always)]
pub(super) fn slopes<P: Pixel>(
    simd: Simd,
    frame: &CalibratedFrame<P>,
    windows: &[[u32; 4]; GROUP_SITES],
    weighting: Option<&Weighting>,
    zero: &[f32],
    flux_floor: f32,
    mut ahead: Unfetched,
) -> SensedGroup {
    let mut group = SensedGroup::default();
    for half in 0..2 {
        let centroids = frame.centroids(simd, &windows.as_chunks().0[half], weighting, &mut ahead);
        group.keep_lit(half, centroids, zero, flux_floor);
    }
    ahead.fetch_all();
    group
}

/// Where the first of `count` pixels lies from their middle.
#[inline(always)]
fn from_middle(count: u32) -> f32 {
    -0.5 * (count as i32 - 1) as f32
}

impl<P: Pixel> CalibratedFrame<'_, P> {
    /// The brightest pixel of each window.
    #[inline(always)]
    fn peaks(&self, simd: Simd, windows: &[[u32; 4]; 8]) -> Eight {
        let mut of_columns = [ZEROS; 8];
        for k in 0..8 {
            let (window, peaks) = (windows[k], &mut of_columns[k]);
            for column in (0..window[2]).step_by(8) {
                let (Strip { mut start, height, kept_columns }, mut in_strip) =
                    (self.strip(window, column), ZEROS);
                for _ in 0..height {
                    in_strip = simd.larger(self.row(simd, start, None).0, in_strip);
                    start += self.width;
                }
                *peaks = simd.larger(simd.and(in_strip, kept_columns), *peaks);
            }
        }
        let mut peaks = ZEROS;
        for column in simd.transpose(of_columns) {
            peaks = simd.larger(column, peaks);
        }
        peaks
    }

    /// Sums down a strip, and returns each column's sum and its moment in y. With `weights`, each pixel first
    /// loses `cut`, and is then weighted. A column past the window's edge gives zeros, which change no sum.
    #[inline(always)]
    fn sum_down(&self, simd: Simd, strip: Strip, weights: Option<&[f32]>, cut: f32) -> (Eight, Eight) {
        let Strip { mut start, height, kept_columns } = strip;
        let (mut sums, mut moments, mut dy) = (ZEROS, ZEROS, [from_middle(height); 8]);
        for _ in 0..height {
            let (mut p, weight) = self.row(simd, start, weights);
            if weights.is_some() {
                p = simd.times(simd.larger(simd.minus(p, [cut; 8]), ZEROS), weight);
            }
            sums = simd.plus(sums, p);
            moments = simd.mul_add(p, dy, moments);
            dy = simd.plus(dy, ONES);
            start += self.width;
        }
        (simd.and(sums, kept_columns), simd.and(moments, kept_columns))
    }

    /// Returns the x, the y and the flux of eight windows.
    #[inline(always)]
    fn centroids(
        &self,
        simd: Simd,
        windows: &[[u32; 4]; 8],
        weighting: Option<&Weighting>,
        ahead: &mut Unfetched,
    ) -> [Eight; 3] {
        let weights = weighting.map(|weighting| &weighting.weights[..self.raw.len()]);
        let mut cuts = match weighting {
            Some(&Weighting { peak_fraction, .. }) if peak_fraction > 0.0 => {
                simd.times([peak_fraction; 8], self.peaks(simd, windows))
            }
            _ => ZEROS,
        };
        if let Some(count) = weighting.and_then(|weighting| weighting.brightest_pixels) {
            cuts = simd.larger(cuts, brightest::cuts(simd, self, windows, count));
        }
        let ([mut x, mut y, mut flux, mut dx], mut widest) = ([ZEROS; 4], 0);
        for k in 0..8 {
            dx[k] = from_middle(windows[k][2]);
            widest = widest.max(windows[k][2]);
        }
        for column in (0..widest).step_by(8) {
            let [mut sums, mut moments] = [[ZEROS; 8]; 2];
            for k in 0..8 {
                ahead.fetch_few();
                (sums[k], moments[k]) = self.sum_down(simd, self.strip(windows[k], column), weights, cuts[k]);
            }
            let (sums, moments) = (simd.transpose(sums), simd.transpose(moments));
            for j in 0..8 {
                flux = simd.plus(flux, sums[j]);
                x = simd.mul_add(sums[j], dx, x);
                y = simd.plus(y, moments[j]);
                dx = simd.plus(dx, ONES);
            }
        }
        [simd.over(x, flux), simd.over(y, flux), flux]
    }
}
