//! The matrix product for some of the rows, as their columns become ready.

use std::ops::Range;

use half::f16;
use memmap2::{Advice, MmapMut};

use super::simd::{Lanes, Piece, Simd, Stored, TILE};
use crate::config::Precision;
use crate::engine::tables::LANES;
use crate::error::{About, Result};
use crate::formats::reserve;
use crate::pipeline::Plan;

/// Fewer groups of columns than this are not worth a pass over the sums, unless they are the last.
const FEW_GROUPS: usize = 2;
const HUGE_PAGE: usize = 2 << 20;

/// How many groups of [`LANES`] columns a plan has.
pub fn groups(plan: &Plan) -> usize {
    plan.slopes().div_ceil(LANES)
}

/// Some rows of the matrix, as `[tile][group][row][lane]`.
pub struct Panel {
    memory: MmapMut,
    used: Range<usize>,
    precision: Precision,
}

impl Panel {
    pub fn new(plan: &Plan, rows: Range<usize>) -> Result<Self> {
        let bytes = rows.len().next_multiple_of(TILE) * groups(plan) * LANES * plan.matrix.value_bytes();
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
        let pieces: &mut [Piece<T>] = bytemuck::cast_slice_mut(&mut self.memory[self.used.clone()]);
        for (k, row) in rows.enumerate() {
            let (values, scale) = (plan.matrix.row(row), plan.matrix.scale(row));
            for (piece, slopes) in pieces[k / TILE * groups(plan)..].iter_mut().zip(slopes.chunks(LANES)) {
                piece[k % TILE]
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
    sums: Vec<[Lanes; TILE]>,
    totals: Vec<[f32; TILE]>,
    /// Groups of columns applied so far.
    applied: usize,
    /// Every other frame takes the rows backwards, so that it starts with those still in the cache.
    backwards: bool,
}

impl Product {
    pub fn new(simd: Simd, rows: usize) -> Self {
        let tiles = rows.div_ceil(TILE);
        Self {
            simd,
            sums: vec![Default::default(); tiles],
            totals: vec![[0.0; TILE]; tiles],
            applied: 0,
            backwards: false,
        }
    }

    /// Applies the first `ready` groups of `signal`.
    pub fn advance(&mut self, panel: &Panel, signal: &[Lanes], ready: usize) {
        if ready >= signal.len().min(self.applied + FEW_GROUPS) && ready > self.applied {
            let stored = &panel.memory[panel.used.clone()];
            match panel.precision {
                Precision::F32 => self.apply::<f32>(bytemuck::cast_slice(stored), signal, ready),
                Precision::F16 => self.apply::<f16>(bytemuck::cast_slice(stored), signal, ready),
            }
        }
    }

    fn apply<T: Stored>(&mut self, pieces: &[Piece<T>], signal: &[Lanes], ready: usize) {
        let (groups, tiles) = (self.applied..ready, self.sums.len());
        // A whole frame at once never needs its sums again, and they are kept out of the cache.
        let at_once = groups.len() == signal.len();
        for turn in 0..tiles {
            let tile = if self.backwards { tiles - 1 - turn } else { turn };
            let sums = if at_once { &mut Default::default() } else { &mut self.sums[tile] };
            if groups.start == 0 {
                *sums = Default::default();
            }
            let pieces = &pieces[tile * signal.len()..][groups.clone()];
            self.totals[tile] = self.simd.accumulate(pieces, &signal[groups.clone()], sums);
        }
        self.applied = ready;
    }

    /// Each row's sum over the columns applied, and perhaps one more.
    pub fn totals(&self) -> &[f32] {
        self.totals.as_flattened()
    }

    /// Gets ready for the next frame.
    pub fn clear(&mut self) {
        self.backwards ^= std::mem::take(&mut self.applied) > 0;
    }
}
