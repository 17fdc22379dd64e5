//! The centre of gravity of each window, plain or weighted.
//!
//! A window is cut into strips of eight columns, which are summed side by side. The sums of eight windows are
//! then transposed, so that those windows are summed across side by side too.

use super::{CalibratedFrame, GROUP_SITES, SensedGroup, Unfetched};
use crate::engine::cpu::Simd;
use crate::engine::cpu::vectors::{Eight, LANE_MASKS, Pixel};
use crate::pipeline::Weighting;

const ZEROS: Eight = [0.0; 8];
const ONES: Eight = [1.0; 8];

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
    let (mut group, zero) = (SensedGroup::default(), zero.as_chunks::<2>().0);
    for half in 0..2 {
        let [x, y, flux] = frame.centroids(simd, &windows.as_chunks().0[half], weighting, &mut ahead);
        for k in 0..8 {
            let rank = 8 * half + k;
            let Some(zero) = zero.get(rank) else { break };
            if flux[k].is_finite() & x[k].is_finite() & y[k].is_finite() & (flux[k] >= flux_floor) {
                group.signal.0[2 * rank] = x[k] - zero[0];
                group.signal.0[2 * rank + 1] = y[k] - zero[1];
                group.flux[rank] = flux[k];
            }
        }
    }
    ahead.fetch_all();
    group
}

/// Eight columns of a window, of which the last may lie past its edge.
#[derive(Clone, Copy)]
struct Strip {
    /// The index of its first pixel in the frame.
    start: usize,
    height: u32,
    kept_columns: Eight,
}

/// Where the first of `count` pixels lies from their middle.
#[inline(always)]
fn from_middle(count: u32) -> f32 {
    -0.5 * (count as i32 - 1) as f32
}

impl<P: Pixel> CalibratedFrame<'_, P> {
    /// The strip of a window that starts at `column`. Past the window's edge, it has no rows.
    #[inline(always)]
    fn strip(&self, [x0, y0, width, height]: [u32; 4], column: u32) -> Strip {
        Strip {
            start: y0 as usize * self.width + (x0 + column) as usize,
            height: if column < width { height } else { 0 },
            kept_columns: LANE_MASKS[(1 << width.saturating_sub(column).min(8)) - 1],
        }
    }

    /// Eight calibrated pixels from `start` on, and their weights, if there are any.
    #[inline(always)]
    fn row(&self, simd: Simd, start: usize, weights: Option<&[f32]>) -> (Eight, Eight) {
        // Telling the compiler that the start fits in 32 bits lets one comparison serve for all the bounds
        // checks.
        let span = start as u32 as usize..start as u32 as usize + 8;
        if span.end > self.raw.len() {
            let [pixels, weights] = self.last_row(start, weights);
            return (pixels, weights);
        }
        let eight = |values: &[f32]| values[span.clone()].as_chunks().0[0];
        let values = P::widen(simd, self.raw.get_array(span.start));
        let flattened = simd.times(simd.minus(values, eight(self.dark)), eight(self.flat_field));
        (simd.larger(simd.minus(flattened, [self.threshold; 8]), ZEROS), weights.map_or(ONES, eight))
    }

    /// Does what [`row`](Self::row) does, where the frame ends within the eight pixels.
    #[cold]
    fn last_row(&self, start: usize, weights: Option<&[f32]>) -> [Eight; 2] {
        let mut row = [ZEROS; 2];
        for (k, i) in (start..self.raw.len()).enumerate() {
            row[0][k] = self.at(i);
            row[1][k] = weights.map_or(1.0, |weights| weights[i]);
        }
        row
    }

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
        let cuts = match weighting {
            Some(&Weighting { peak_fraction, .. }) if peak_fraction > 0.0 => {
                simd.times([peak_fraction; 8], self.peaks(simd, windows))
            }
            _ => ZEROS,
        };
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
