//! Reads and calibrates a window's pixels, eight at a time.

use super::CalibratedFrame;
use crate::engine::cpu::Simd;
use crate::engine::cpu::vectors::{Eight, LANE_MASKS, Pixel};

pub(super) const ZEROS: Eight = [0.0; 8];
pub(super) const ONES: Eight = [1.0; 8];

/// Eight columns of a window, of which the last may lie past its edge.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    /// The index of its first pixel in the frame.
    pub start: usize,
    pub height: u32,
    pub kept_columns: Eight,
}

impl<P: Pixel> CalibratedFrame<'_, P> {
    /// The strip of a window that starts at `column`. Past the window's edge, it has no rows.
    #[inline(always)]
    pub(super) fn strip(&self, [x0, y0, width, height]: [u32; 4], column: u32) -> Strip {
        Strip {
            start: y0 as usize * self.width + (x0 + column) as usize,
            height: if column < width { height } else { 0 },
            kept_columns: LANE_MASKS[(1 << width.saturating_sub(column).min(8)) - 1],
        }
    }

    /// Eight calibrated pixels from `start` on, and their weights, if there are any.
    #[inline(always)]
    pub(super) fn row(&self, simd: Simd, start: usize, weights: Option<&[f32]>) -> (Eight, Eight) {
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
}
