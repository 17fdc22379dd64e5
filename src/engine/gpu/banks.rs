//! The calibration in device memory, twice: the kernel reads one bank while the other is filled.

use std::sync::Arc;
use std::time::Duration;

use half::f16;

use super::cuda::{Buffer, Gpu, Mapped, Stream};
use super::layout::{CHUNK_ROW_BYTES, KernelLayout};
use super::layout_check::Checks;
use crate::config::Precision;

use crate::engine::tables::{LANES, Tables};
use crate::engine::{Staged, Stager};
use crate::error::{Error, Result};
use crate::pipeline::{Law, Plan};

/// An upload beside a running loop is cut into pieces of this size, with pauses between them. One large copy
/// would delay every frame, while small ones delay none.
const PIECE_BYTES: usize = 64 << 10;
const PAUSE: Duration = Duration::from_micros(20);
/// The first upload uses larger pieces, since there is nothing to disturb before the kernel is launched.
const FIRST_PIECE_BYTES: usize = 1 << 20;

pub struct Banks {
    pub tables: [Buffer; 2],
    /// The banks of the matrix. The second is missing if the card has no room for it.
    pub matrices: Vec<Buffer>,
}

/// What the kernel is told of a plan: its scalars, and how often each bank has been swapped.
#[derive(Clone, Copy)]
pub struct Selection {
    pub threshold: f32,
    pub law: Law,
    pub tables: u32,
    pub matrix: u32,
}

/// The arrays of `Tables` in kernels/links.cuh: each one's name, and its length with the padding.
pub fn table_lengths(plan: &Plan) -> [(&'static str, usize); 9] {
    let (map, actuators) = (plan.sensor().dark.len().next_multiple_of(16), plan.actuators());
    [
        ("dark", map),
        ("flat_field", map),
        ("pixel_weight", if plan.sensor().estimator.weighting().is_some() { map } else { 4 }),
        ("zero", plan.slopes()),
        ("weight", actuators),
        ("bias", actuators),
        ("min", actuators),
        ("max", actuators),
        ("slew", actuators),
    ]
}

/// Adds the checks that the kernel's `Tables` agrees with [`table_lengths`].
pub fn check(checks: &mut Checks, plan: &Plan) {
    let mut offset = 0;
    for (name, length) in table_lengths(plan) {
        checks.offset("Tables", name, offset).value(format!("sizeof(Tables::{name})"), 4 * length);
        offset += 4 * length;
    }
}

/// The content of a bank of tables.
pub fn table_words(plan: &Plan) -> Vec<f32> {
    let Tables { zero, weight, bias, min, max, slew } = Tables::new(plan);
    let pixel_weight = plan.sensor().estimator.weighting().map_or(&[][..], |weighting| &weighting.weights);
    let arrays = [
        &plan.sensor().dark,
        &plan.sensor().flat_field,
        pixel_weight,
        &zero,
        &weight,
        &bias,
        &min,
        &max,
        &slew,
    ];
    let mut words = Vec::new();
    for (array, (_, length)) in arrays.into_iter().zip(table_lengths(plan)) {
        words.extend_from_slice(array);
        words.resize(words.len() + length - array.len(), 0.0);
    }
    words
}

pub struct Uploader {
    banks: Arc<Banks>,
    layout: Arc<KernelLayout>,
    stream: Stream,
    piece: Mapped<u32>,
    beside_loop: bool,
    last: (Plan, Selection),
    next: Option<(Plan, Selection)>,
}

impl Uploader {
    /// Fills the first banks.
    pub fn new(
        gpu: &Gpu,
        banks: Arc<Banks>,
        layout: Arc<KernelLayout>,
        plan: &Plan,
        tables: &[f32],
    ) -> Result<Self> {
        let last = (
            plan.clone(),
            Selection { threshold: plan.sensor().threshold, law: plan.law, tables: 0, matrix: 0 },
        );
        let (stream, piece) = (gpu.stream()?, gpu.map(FIRST_PIECE_BYTES / 4)?);
        let mut uploader = Self { banks, layout, stream, piece, beside_loop: false, last, next: None };
        uploader.upload_tables(tables, 0)?;
        uploader.upload_matrix(plan, 0)?;
        uploader.beside_loop = true;
        Ok(uploader)
    }

    pub fn selection(&self) -> Selection {
        self.last.1
    }

    fn piece_bytes(&self) -> usize {
        if self.beside_loop { PIECE_BYTES } else { FIRST_PIECE_BYTES }
    }

    fn send_piece(&self, to: &Buffer, offset: usize, bytes: usize) -> Result<()> {
        self.stream.upload(to, offset, &self.piece.get()[..bytes / 4])?;
        if self.beside_loop {
            std::thread::sleep(PAUSE);
        }
        Ok(())
    }

    fn upload_tables(&mut self, words: &[f32], swaps: u32) -> Result<()> {
        let piece_bytes = self.piece_bytes();
        for (number, words) in words.chunks(piece_bytes / 4).enumerate() {
            self.piece.get_mut()[..words.len()].copy_from_slice(bytemuck::cast_slice(words));
            self.send_piece(
                &self.banks.tables[swaps as usize % 2],
                number * piece_bytes,
                size_of_val(words),
            )?;
        }
        Ok(())
    }

    fn upload_matrix(&mut self, plan: &Plan, swaps: u32) -> Result<()> {
        match plan.matrix.precision() {
            Precision::F32 => self.upload_as(plan, swaps, |value| value),
            Precision::F16 => self.upload_as(plan, swaps, f16::from_f32),
        }
    }

    fn upload_as<T: bytemuck::Pod>(
        &mut self,
        plan: &Plan,
        swaps: u32,
        round: impl Fn(f32) -> T,
    ) -> Result<()> {
        let (banks, layout) = (self.banks.clone(), self.layout.clone());
        let bank = banks.matrices.get(swaps as usize % 2).ok_or_else(|| {
            Error::new("the GPU has no room for a second matrix")
                .help("stop the loop, and start it with the new one")
        })?;
        let slopes: Vec<usize> = plan.sensor().geometry.column_slopes().collect();
        let (rows_at_once, per_lane) = (self.piece_bytes() / CHUNK_ROW_BYTES, layout.chunk / LANES);
        for (chunk, slopes) in slopes.chunks(layout.chunk).enumerate() {
            let places: Vec<usize> =
                (0..slopes.len()).map(|column| column % LANES * per_lane + column / LANES).collect();
            for first in (0..layout.stored_rows()).step_by(rows_at_once) {
                let bytes = rows_at_once.min(layout.stored_rows() - first) * CHUNK_ROW_BYTES;
                let piece = &mut self.piece.get_mut()[..bytes / 4];
                piece.fill(0);
                for (stored, row) in
                    bytemuck::cast_slice_mut(piece).chunks_mut(layout.chunk).zip(first..plan.actuators())
                {
                    let (values, shrink) = (plan.matrix.row(row), plan.matrix.scale(row).recip());
                    places
                        .iter()
                        .zip(slopes)
                        .for_each(|(&place, &slope)| stored[place] = round(values[slope] * shrink));
                }
                self.send_piece(bank, (chunk * layout.stored_rows() + first) * CHUNK_ROW_BYTES, bytes)?;
            }
        }
        Ok(())
    }
}

impl Stager for Uploader {
    fn stage(&mut self, plan: &Plan) -> Result<Staged> {
        let mut selection = Selection { threshold: plan.sensor().threshold, law: plan.law, ..self.last.1 };
        if !Tables::same(plan, &self.last.0) {
            selection.tables += 1;
            self.upload_tables(&table_words(plan), selection.tables)?;
        }
        if !Arc::ptr_eq(&plan.matrix, &self.last.0.matrix) {
            selection.matrix += 1;
            self.upload_matrix(plan, selection.matrix)?;
        }
        self.next = Some((plan.clone(), selection));
        Ok(Box::new(selection))
    }

    fn adopted(&mut self) {
        self.last = self.next.take().expect("a plan was staged");
    }
}
