//! The matrix product for some of the rows, as their columns become ready.

use std::ops::Range;

use half::f16;
use memmap2::{Advice, MmapMut};

use super::simd::{Lanes, ProductPass, Simd, Stored, TILE};
use crate::config::Precision;
use crate::engine::columns::{Columns, group_count};
use crate::engine::tables::LANES;
use crate::error::{About, Result};
use crate::formats::reserve;
use crate::pipeline::Plan;

/// Fewer groups of columns than this are not worth a pass over the sums, unless they are the last.
const FEW_GROUPS: usize = 2;
/// Up to this size, a worker's rows may nearly fit in its core's own cache.
const NEAR_BYTES: usize = 4 << 20;
const HUGE_PAGE: usize = 2 << 20;

/// Some rows of the matrix, as `[row][group][lane]`.
pub struct MatrixRows {
    memory: MmapMut,
    used: Range<usize>,
    precision: Precision,
}

impl MatrixRows {
    pub fn new(plan: &Plan, rows: Range<usize>) -> Result<Self> {
        let bytes = rows.len().next_multiple_of(TILE) * group_count(plan) * LANES * plan.matrix.value_bytes();
        drop(reserve::<u8>(bytes).about("the CPU engine's copy of the matrix")?);
        // Huge pages spread the rows evenly over the sets of a cache, so that all of it is used.
        let memory = MmapMut::map_anon(bytes + 2 * HUGE_PAGE)?;
        _ = memory.advise(Advice::HugePage);
        let start = memory.as_ptr().align_offset(HUGE_PAGE);
        let mut part = Self { memory, used: start..start + bytes, precision: plan.matrix.precision() };
        match part.precision {
            Precision::F32 => part.fill(plan, rows, |value| value),
            Precision::F16 => part.fill(plan, rows, f16::from_f32),
        }
        Ok(part)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory[self.used.clone()]
    }

    fn fill<T: Stored>(&mut self, plan: &Plan, rows: Range<usize>, round: impl Fn(f32) -> T) {
        let columns = Columns::of(plan).of_slopes;
        let stored: &mut [T] = bytemuck::cast_slice_mut(&mut self.memory[self.used.clone()]);
        for (stored, row) in stored.chunks_mut(group_count(plan) * LANES).zip(rows) {
            let (values, scale) = (plan.matrix.row(row), plan.matrix.scale(row));
            columns
                .iter()
                .zip(values)
                .for_each(|(&column, value)| stored[column as usize] = round(value / scale));
        }
    }
}

/// The running sums of the rows of one [`MatrixRows`].
pub struct Product {
    simd: Simd,
    sums: Vec<Lanes>,
    totals: Vec<f32>,
    /// How many groups of columns have been applied so far.
    applied: usize,
    /// Whether this frame goes through the rows backwards. Every other frame does so if the rows are small
    /// enough, in order to start with those that are still in the cache.
    backwards: bool,
}

impl Product {
    pub fn new(simd: Simd, rows: usize) -> Self {
        let rows = rows.next_multiple_of(TILE);
        Self {
            simd,
            sums: vec![Lanes::default(); rows],
            totals: vec![0.0; rows],
            applied: 0,
            backwards: false,
        }
    }

    /// Applies the first `ready` groups of `signal`.
    pub fn advance(&mut self, part: &MatrixRows, signal: &[Lanes], ready: usize) {
        if ready >= signal.len().min(self.applied + FEW_GROUPS) && ready > self.applied {
            let stored = part.bytes();
            match part.precision {
                Precision::F32 => self.apply::<f32>(bytemuck::cast_slice(stored), signal, ready),
                Precision::F16 => self.apply::<f16>(bytemuck::cast_slice(stored), signal, ready),
            }
        }
    }

    fn apply<T: Stored>(&mut self, matrix: &[[T; LANES]], signal: &[Lanes], ready: usize) {
        let groups = std::mem::replace(&mut self.applied, ready)..ready;
        let backwards = self.backwards && size_of_val(matrix) <= NEAR_BYTES;
        self.simd.multiply(ProductPass {
            matrix,
            signal,
            groups,
            backwards,
            sums: &mut self.sums,
            totals: &mut self.totals,
        });
    }

    /// Each row's sum, once every column has been applied. Padding may follow.
    pub fn totals(&self) -> &[f32] {
        &self.totals
    }

    /// Gets ready for the next frame.
    pub fn clear(&mut self) {
        self.backwards ^= std::mem::take(&mut self.applied) > 0;
    }
}

/// A matrix of f32 that is applied whole, with its sums in the order of the control matrix's.
pub struct SmallMatrix {
    simd: Simd,
    rows: usize,
    values: Vec<Lanes>,
    vector: Vec<Lanes>,
    totals: Vec<f32>,
}

impl SmallMatrix {
    /// `value` is given each row and column.
    pub fn new(simd: Simd, [rows, columns]: [usize; 2], value: impl Fn(usize, usize) -> f32) -> Self {
        let (groups, stored_rows) = (columns.div_ceil(LANES), rows.next_multiple_of(TILE));
        let mut values = vec![Lanes::default(); stored_rows * groups];
        for (row, stored) in values.chunks_mut(groups).take(rows).enumerate() {
            let stored: &mut [f32] = bytemuck::cast_slice_mut(stored);
            stored[..columns]
                .iter_mut()
                .enumerate()
                .for_each(|(column, stored)| *stored = value(row, column));
        }
        Self { simd, rows, values, vector: vec![Lanes::default(); groups], totals: vec![0.0; stored_rows] }
    }

    /// Multiplies a vector, without allocating.
    pub fn times(&mut self, vector: &[f32]) -> &[f32] {
        bytemuck::cast_slice_mut(&mut self.vector)[..vector.len()].copy_from_slice(vector);
        self.simd.multiply::<f32>(ProductPass {
            matrix: bytemuck::cast_slice(&self.values),
            signal: &self.vector,
            groups: 0..self.vector.len(),
            backwards: false,
            sums: &mut [],
            totals: &mut self.totals,
        });
        self.result()
    }

    /// The last product.
    pub fn result(&self) -> &[f32] {
        &self.totals[..self.rows]
    }
}
