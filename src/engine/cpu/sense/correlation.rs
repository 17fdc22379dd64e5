//! How far each window's image lies from the scene, by normalised cross-correlation.
//!
//! Eight windows are measured side by side, each in a lane of its own.

use super::strips::{ONES, ZEROS};
use super::{CalibratedFrame, GROUP_SITES, SensedGroup, Unfetched};
use crate::engine::cpu::Simd;
use crate::engine::cpu::simd::Lanes;
use crate::engine::cpu::vectors::{Eight, MAGNITUDE, Pixel};
use crate::pipeline::{Correlation, Search, SensorPlan};

/// So many shifts along x are summed at once, each in a register.
const SHIFTS_AT_ONCE: usize = 7;

/// The memory that a correlation works in. Any other estimator's is empty.
pub struct Workspace(Vec<Lanes>);

/// The parts of a [`Workspace`]. Each element has a lane for each window.
struct Parts<'a> {
    /// Each pixel divided by its window's mean, less 1. A few more follow, which are read and never used.
    pixels: &'a mut [Eight],
    /// The sums of those, and of their squares, down the template's height in each column.
    columns: &'a mut [[Eight; 2]],
    /// For each shift, the sum of squares about the mean of the pixels under the template.
    spreads: &'a mut [Eight],
    /// For each shift, the square of the correlation coefficient, with its sign.
    scores: &'a mut [Eight],
}

fn lengths(search: &Search) -> [usize; 4] {
    let shifts = search.shifts().pow(2);
    [search.width * search.height + 8, 2 * search.width, shifts, shifts]
}

impl Workspace {
    pub fn for_sensor(sensor: &SensorPlan) -> Self {
        let eights: usize = sensor.estimator.correlation().map_or(0, |it| lengths(&it.search).iter().sum());
        Self(vec![Lanes::default(); (eights * size_of::<Eight>()).div_ceil(size_of::<Lanes>())])
    }

    #[inline(always)]
    fn parts(&mut self, search: &Search) -> Parts<'_> {
        let [pixels, columns, spreads, scores] = lengths(search);
        let (pixels, rest) = bytemuck::cast_slice_mut::<_, Eight>(&mut self.0).split_at_mut(pixels);
        let (columns, rest) = rest.split_at_mut(columns);
        let (spreads, rest) = rest.split_at_mut(spreads);
        Parts { pixels, columns: columns.as_chunks_mut().0, spreads, scores: &mut rest[..scores] }
    }
}

/// Measures a group's windows, and takes `zero` off the shifts of those that are lit. The others give zeros.
///
/// This is a function of its own, so that its registers and its stack cost the other estimators nothing.
#[inline(never)]
pub(super) fn slopes<P: Pixel>(
    simd: Simd,
    frame: &CalibratedFrame<P>,
    windows: &[[u32; 4]; GROUP_SITES],
    work: (&Correlation, &mut Workspace),
    zero: &[f32],
    flux_floor: f32,
    ahead: Unfetched,
) -> SensedGroup {
    simd.run_with(
        #[inline(always)]
        |simd| measure(simd, frame, windows, work, zero, flux_floor, ahead),
    )
}

#[inline(always)]
fn measure<P: Pixel>(
    simd: Simd,
    frame: &CalibratedFrame<P>,
    windows: &[[u32; 4]; GROUP_SITES],
    (Correlation { search, template, .. }, workspace): (&Correlation, &mut Workspace),
    zero: &[f32],
    flux_floor: f32,
    mut ahead: Unfetched,
) -> SensedGroup {
    let (mut group, mut parts) = (SensedGroup::default(), workspace.parts(search));
    let least_spread = search.least_spread();
    for half in 0..2 {
        let windows: &[[u32; 4]; 8] = &windows.as_chunks().0[half];
        // The last group may have no window in its second half.
        if windows[0][2] == 0 {
            break;
        }
        let flux = parts.read(simd, frame, windows, search);
        parts.sum_spreads(simd, search);
        let tops = parts.score(simd, search, template, least_spread, &mut ahead);
        let [mut x, mut y] = [[f32::NAN; 8]; 2];
        for lane in 0..8 {
            if let Some(shift_px) = parts.best_shift(lane, tops[lane], search, least_spread) {
                [x[lane], y[lane]] = shift_px;
            }
        }
        group.keep_lit(half, [x, y, flux], zero, flux_floor);
    }
    ahead.fetch_all();
    group
}

/// Adds one row of the template, times the pixels under it, to the sum of each of some neighbouring shifts.
#[inline(always)]
fn add_products(simd: Simd, sums: &mut [Eight; SHIFTS_AT_ONCE], pixels: &[Eight], weights: &[f32]) {
    macro_rules! add_columns {
        ($pixels:expr, $weights:expr, $($column:literal)*) => {$(
            let weight = simd.splat($weights[$column]);
            for k in 0..SHIFTS_AT_ONCE {
                sums[k] = simd.mul_add($pixels[$column + k], weight, sums[k]);
            }
        )*};
    }
    // With seven columns written out, each pixel is loaded once for all the shifts that need it.
    let (sevens, rest) = weights.as_chunks::<7>();
    for (number, weights) in sevens.iter().enumerate() {
        let pixels = &pixels[7 * number..][..6 + SHIFTS_AT_ONCE];
        add_columns!(pixels, weights, 0 1 2 3 4 5 6);
    }
    for (number, &weight) in rest.iter().enumerate() {
        let pixels = &pixels[7 * sevens.len() + number..][..SHIFTS_AT_ONCE];
        add_columns!(pixels, [weight], 0);
    }
}

impl Parts<'_> {
    /// Fills `pixels`, and returns each window's flux.
    #[inline(always)]
    fn read<P: Pixel>(
        &mut self,
        simd: Simd,
        frame: &CalibratedFrame<P>,
        windows: &[[u32; 4]; 8],
        search: &Search,
    ) -> Eight {
        // A copy of the frame's slices stays in registers, where the stores below would have the original read again.
        let (&Search { width, height, .. }, frame) = (search, CalibratedFrame { ..*frame });
        let starts = windows.map(|[x0, y0, ..]| y0 as usize * frame.width + x0 as usize);
        for row in 0..height {
            for column in (0..width).step_by(8) {
                let (mut strips, step) = ([ZEROS; 8], row * frame.width + column);
                for k in 0..8 {
                    strips[k] = frame.row(simd, starts[k] + step, None).0;
                }
                // What lies past the window's edge falls on the next row, and is overwritten.
                self.pixels[row * width + column..][..8].copy_from_slice(&simd.transpose(strips));
            }
        }
        let mut flux = ZEROS;
        for column in 0..width {
            let mut sum = ZEROS;
            for row in 0..height {
                sum = simd.plus(sum, self.pixels[row * width + column]);
            }
            flux = simd.plus(flux, sum);
        }
        let scale = simd.over([(width * height) as f32; 8], flux);
        for pixel in &mut self.pixels[..width * height] {
            *pixel = simd.mul_add(*pixel, scale, [-1.0; 8]);
        }
        flux
    }

    /// Fills `spreads`. Each sum slides on from that of the shift before.
    #[inline(always)]
    fn sum_spreads(&mut self, simd: Simd, search: &Search) {
        let ([width, height], shifts) = (search.template_px(), search.shifts());
        let share = simd.over(ONES, [(width * height) as f32; 8]);
        self.columns.fill([ZEROS; 2]);
        for row in 0..search.height {
            for ([sum, squares], &pixel) in self.columns.iter_mut().zip(&self.pixels[row * search.width..]) {
                (*sum, *squares) = (simd.plus(*sum, pixel), simd.mul_add(pixel, pixel, *squares));
            }
            let Some(down) = (row + 1).checked_sub(height) else { continue };
            let [mut sum, mut squares] = [ZEROS; 2];
            for column in 0..search.width {
                let entering = self.columns[column];
                (sum, squares) = (simd.plus(sum, entering[0]), simd.plus(squares, entering[1]));
                let Some(along) = (column + 1).checked_sub(width) else { continue };
                self.spreads[down * shifts + along] =
                    simd.minus(squares, simd.times(simd.times(sum, sum), share));
                let leaving = self.columns[along];
                (sum, squares) = (simd.minus(sum, leaving[0]), simd.minus(squares, leaving[1]));
            }
            for ([sum, squares], &pixel) in self.columns.iter_mut().zip(&self.pixels[down * search.width..]) {
                (*sum, *squares) = (simd.minus(*sum, pixel), simd.minus(*squares, simd.times(pixel, pixel)));
            }
        }
    }

    /// Fills `scores`, and returns each window's best. The template sums to zero, so the mean of the pixels under it does not matter.
    #[inline(always)]
    fn score(
        &mut self,
        simd: Simd,
        search: &Search,
        template: &[f32],
        least_spread: f32,
        ahead: &mut Unfetched,
    ) -> Eight {
        let ([width, height], shifts, mut tops) = (search.template_px(), search.shifts(), ZEROS);
        for down in 0..shifts {
            for first in (0..shifts).step_by(SHIFTS_AT_ONCE) {
                let mut sums = [ZEROS; SHIFTS_AT_ONCE];
                for row in 0..height {
                    ahead.fetch_few();
                    let pixels =
                        &self.pixels[(down + row) * search.width + first..][..width + SHIFTS_AT_ONCE - 1];
                    add_products(simd, &mut sums, pixels, &template[row * width..][..width]);
                }
                for (along, sum) in (first..shifts).zip(sums) {
                    let spread = simd.larger(self.spreads[down * shifts + along], [least_spread; 8]);
                    let square = simd.times(sum, simd.and(sum, [MAGNITUDE; 8]));
                    self.scores[down * shifts + along] = simd.over(square, spread);
                    tops = simd.larger(self.scores[down * shifts + along], tops);
                }
            }
        }
        tops
    }

    /// The shift along x and y of the window whose best score is `top`, or `None` if it counts as unlit.
    #[inline(always)]
    fn best_shift(&self, lane: usize, top: f32, search: &Search, least_spread: f32) -> Option<[f32; 2]> {
        let shifts = search.shifts();
        let best = self.scores.iter().position(|scores| scores[lane] == top)?;
        let place = [best % shifts, best / shifts];
        let is_clear = top >= search.least_score() && self.spreads[best][lane] >= least_spread;
        if !is_clear || place.contains(&0) || place.contains(&(shifts - 1)) {
            return None;
        }
        // These are the first two terms of minus the logarithm of the coefficient over its best. A peak is more like a
        // Gaussian than a parabola, and a parabola through the coefficients would pull towards whole pixels.
        let mut falls = [0.0; 9];
        for (index, fall) in falls.iter_mut().enumerate() {
            let ratio = self.scores[best + index / 3 * shifts + index % 3 - shifts - 1][lane] / top;
            let loss = 1.0 - ratio.abs().sqrt().copysign(ratio);
            *fall = loss + 0.5 * loss * loss;
        }
        let [a, below, b, left, _, right, c, above, d] = falls;
        let (xx, yy, xy) = (left + right, below + above, 0.25 * ((a + d) - (b + c)));
        let (x, y, determinant) = (0.5 * (left - right), 0.5 * (below - above), xx * yy - xy * xy);
        let steps = [(x * yy - y * xy) / determinant, (y * xx - x * xy) / determinant];
        let shift_px = |axis: usize| (place[axis] as f32 - search.reach_px as f32) + steps[axis];
        (determinant > 0.0 && steps[0].abs() <= 1.0 && steps[1].abs() <= 1.0)
            .then(|| [shift_px(0), shift_px(1)])
    }
}
