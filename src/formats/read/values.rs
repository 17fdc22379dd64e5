//! The sources of a reader's values, for values that cannot be taken straight from the file.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use super::{ImageReader, PIECE_VALUES, count};
use crate::error::{Error, Result, ensure};
use crate::formats::{reserve, shape_text};

/// The most values that are unpacked at once. It is the size of the largest preset's matrix.
pub const MAX_VALUES_AT_ONCE: u64 = 1 << 27;
/// How many values one pass over a file gathers, when the file stores its axes in another order.
const VALUES_PER_PASS: u64 = if cfg!(test) { 16 } else { 1 << 25 };

/// Gives an [`ImageReader`] its values, in NumPy order.
pub trait ValueSource: Send + Sync {
    /// Fills `into`, starting with the value whose index is `first`. The caller keeps the range within the
    /// array.
    fn read(&mut self, first: u64, into: &mut [f64]) -> Result<()>;
}

impl ValueSource for Vec<f64> {
    fn read(&mut self, first: u64, into: &mut [f64]) -> Result<()> {
        into.copy_from_slice(&self[first as usize..][..into.len()]);
        Ok(())
    }
}

/// An array that is unpacked a block at a time, and not before it is read.
pub struct BlockValues<F> {
    /// The number of values in a block. The last block may have fewer.
    length: u64,
    total: u64,
    /// Fills in the block with this number.
    unpack: F,
    /// The number of the block that `block` holds, if it holds one.
    number: Option<u64>,
    block: Vec<f64>,
}

impl<F: FnMut(u64, &mut [f64]) -> Result<()> + Send + Sync> BlockValues<F> {
    pub fn new(length: u64, total: u64, unpack: F) -> Self {
        Self { length, total, unpack, number: None, block: Vec::new() }
    }
}

impl<F: FnMut(u64, &mut [f64]) -> Result<()> + Send + Sync> ValueSource for BlockValues<F> {
    fn read(&mut self, mut first: u64, mut into: &mut [f64]) -> Result<()> {
        while !into.is_empty() {
            let number = first / self.length;
            if self.number != Some(number) {
                let length = self.length.min(self.total - number * self.length) as usize;
                if self.block.capacity() < length {
                    self.block = reserve(length)?;
                }
                self.block.resize(length, 0.0);
                self.number = None;
                (self.unpack)(number, &mut self.block)?;
                self.number = Some(number);
            }
            let rest = &self.block[(first % self.length) as usize..];
            let (now, later) = into.split_at_mut(rest.len().min(into.len()));
            now.copy_from_slice(&rest[..now.len()]);
            first += now.len() as u64;
            into = later;
        }
        Ok(())
    }
}

/// Refuses a picture or a row of tiles that is too large to unpack.
pub fn check_block(shape: &[usize]) -> Result<()> {
    ensure!(count(shape) > 0, "{}", ImageReader::EMPTY);
    ensure!(
        count(shape) <= MAX_VALUES_AT_ONCE,
        "it would unpack {} values at once, and the limit is {MAX_VALUES_AT_ONCE}", shape_text(shape);
        "if it is really so large, save it as plain FITS or npy"
    );
    Ok(())
}

/// Presents a column-major array in NumPy order. `stored` has its axes in the order in which the file stores
/// them.
pub fn reversed(stored: ImageReader) -> ImageReader {
    let axes: Vec<_> = (0..stored.shape.len()).rev().collect();
    permuted(stored, &axes, "it is stored column by column")
}

pub fn last_axis_first(stored: ImageReader) -> ImageReader {
    let mut axes: Vec<_> = (0..stored.shape.len()).collect();
    axes.rotate_right(1);
    permuted(stored, &axes, "its last axis is moved to the front")
}

/// Reorders the axes as NumPy's `transpose(axes)` does. Each block of the result takes one pass over the
/// stored values.
fn permuted(mut stored: ImageReader, axes: &[usize], note: &str) -> ImageReader {
    let shape: Vec<_> = axes.iter().map(|&axis| stored.shape[axis]).collect();
    if shape.iter().filter(|&&side| side != 1).count() <= 1 {
        return ImageReader { shape, ..stored };
    }
    let mut strides = vec![0; axes.len()];
    axes.iter().enumerate().for_each(|(place, &axis)| strides[axis] = count(&shape[place + 1..]));
    let (total, pixel, mut reading) = (stored.count(), stored.pixel, stored.reading.clone());
    reading.notes.push(note.into());
    let gather = move |number: u64, block: &mut [f64]| {
        let (mut piece, mut counters, mut index) = (vec![0.0; PIECE_VALUES], vec![0; strides.len()], 0u64);
        for first in (0..total).step_by(PIECE_VALUES) {
            let piece = &mut piece[..(total - first).min(PIECE_VALUES as u64) as usize];
            stored.values.read(first, piece)?;
            for &value in &*piece {
                if let Some(to) = block.get_mut(index.wrapping_sub(number * VALUES_PER_PASS) as usize) {
                    *to = value;
                }
                for axis in (0..strides.len()).rev() {
                    counters[axis] += 1;
                    index += strides[axis];
                    if counters[axis] < stored.shape[axis] as u64 {
                        break;
                    }
                    index -= counters[axis] * strides[axis];
                    counters[axis] = 0;
                }
            }
        }
        Ok(())
    };
    ImageReader::new(shape, pixel, reading, BlockValues::new(VALUES_PER_PASS, total, gather))
}

thread_local! {
    /// Whether this thread is inside [`decode`].
    static DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Installs a panic hook that prints nothing when a file's decoder panics, since such a panic is caught and
/// reported as an error. Every other panic goes to the previous hook.
///
/// The hook belongs to the whole process, so only a program calls this, and never the library. A second call
/// does nothing.
pub fn quiet_decoder_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !DECODING.get() {
                report(panic);
            }
        }));
    });
}

/// Runs another crate's decoder. Whether it fails or panics, the user gets a plain error.
pub fn decode<T, E: Display>(format: &str, decoder: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let before = DECODING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decoder));
    DECODING.set(before);
    match outcome {
        Ok(result) => result.map_err(|cause| Error::new(format!("it cannot be read as {format}: {cause}"))),
        Err(_) => Err(Error::new(format!("it cannot be read as {format}: it is damaged"))),
    }
}
