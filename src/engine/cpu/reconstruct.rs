//! The matrix product for some of the rows, a block of columns at a time.

use std::ops::Range;

use half::f16;
use memmap2::{Advice, MmapMut};

use super::simd::{Lanes, Simd, Stored};
use crate::config::Precision;
use crate::engine::tables::LANES;
use crate::error::{About, Result};
use crate::formats::reserve;
use crate::pipeline::Plan;

/// Groups of [`LANES`] columns in a block. The size changes the speed, never the result.
const BLOCK: usize = 16;
const HUGE_PAGE: usize = 2 << 20;

/// How many groups of columns a plan has.
pub fn groups(plan: &Plan) -> usize {
    plan.slopes().div_ceil(LANES)
}

/// The sum of the lanes, by halves.
#[inline(always)]
pub fn sum_lanes(lanes: &Lanes) -> f32 {
    #[inline(always)]
    fn fold<const N: usize>(values: &[f32]) -> [f32; N] {
        std::array::from_fn(|lane| values[lane] + values[lane + N])
    }
    let [sum] = fold(&fold::<2>(&fold::<4>(&fold::<8>(&fold::<16>(lanes)))));
    sum
}

/// Some rows of the matrix, as `[block][row][column]`: one pass through memory in every frame.
pub struct Panel {
    memory: MmapMut,
    used: Range<usize>,
    precision: Precision,
}

impl Panel {
    pub fn new(plan: &Plan, rows: Range<usize>) -> Result<Self> {
        let bytes = rows.len() * groups(plan) * LANES * plan.matrix.value_bytes();
        drop(reserve::<u8>(bytes).about("the CPU engine's copy of the matrix")?);
        // Huge pages spread the rows evenly over the sets of a cache, so that all of it is used.
        let memory = MmapMut::map_anon(bytes + 2 * HUGE_PAGE)?;
        _ = memory.advise(Advice::HugePage);
        let start = memory.as_ptr().align_offset(HUGE_PAGE);
        let mut panel = Self { memory, used: start..start + bytes, precision: plan.matrix.precision() };
        match panel.precision {
            Precision::F32 => panel.fill(plan, rows, |value| value),
            Precision::F16 => panel.fill(plan, rows, f16::from_f32),
        }
        Ok(panel)
    }

    fn fill<T: Stored>(&mut self, plan: &Plan, rows: Range<usize>, round: impl Fn(f32) -> T) {
        let slopes: Vec<usize> = plan.geometry.column_slopes().collect();
        let stored: &mut [T] = bytemuck::cast_slice_mut(&mut self.memory[self.used.clone()]);
        for (block, slopes) in stored.chunks_mut(rows.len() * BLOCK * LANES).zip(slopes.chunks(BLOCK * LANES))
        {
            for (stored, row) in block.chunks_mut(slopes.len().next_multiple_of(LANES)).zip(rows.clone()) {
                let (values, scale) = (plan.matrix.row(row), plan.matrix.scale(row));
                stored
                    .iter_mut()
                    .zip(slopes)
                    .for_each(|(stored, &slope)| *stored = round(values[slope] / scale));
            }
        }
    }
}

/// The running sums of a [`Panel`]'s rows.
pub struct Product {
    simd: Simd,
    sums: Vec<Lanes>,
    /// Groups of columns applied so far.
    applied: usize,
}

impl Product {
    pub fn new(simd: Simd, rows: usize) -> Self {
        Self { simd, sums: vec![[0.0; LANES]; rows], applied: 0 }
    }

    /// Applies every whole block among the first `ready` groups of `signal`.
    pub fn advance(&mut self, panel: &Panel, signal: &[Lanes], ready: usize) {
        let rows = self.sums.len();
        while self.applied < signal.len() && signal.len().min(self.applied + BLOCK) <= ready {
            let groups = self.applied..signal.len().min(self.applied + BLOCK);
            let (stored, block) = (&panel.memory[panel.used.clone()], groups.start * rows..groups.end * rows);
            self.applied = groups.end;
            match panel.precision {
                Precision::F32 => self.apply::<f32>(stored, block, &signal[groups]),
                Precision::F16 => self.apply::<f16>(stored, block, &signal[groups]),
            }
        }
    }

    fn apply<T: Stored>(&mut self, stored: &[u8], block: Range<usize>, signal: &[Lanes]) {
        let stored: &[[T; LANES]] = bytemuck::cast_slice(stored);
        self.simd.accumulate(&stored[block], signal, &mut self.sums);
    }

    /// Gives each row's sum.
    pub fn finish(&self, totals: &mut [f32]) {
        self.simd.run(
            #[inline(always)]
            || {
                for (total, lanes) in totals.iter_mut().zip(&self.sums) {
                    *total = sum_lanes(lanes);
                }
            },
        );
    }

    /// Gets ready for the next frame.
    pub fn clear(&mut self) {
        self.sums.fill([0.0; LANES]);
        self.applied = 0;
    }
}
