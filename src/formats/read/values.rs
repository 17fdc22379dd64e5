//! The sources of a reader's values, for values that cannot be taken straight from the file.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use super::{ImageReader, count};
use crate::error::{About, Error, Result, ensure};
use crate::formats::{reserve, shape_text};

/// The most values that are unpacked at once. It is the size of the largest preset's matrix.
pub const MAX_VALUES_AT_ONCE: u64 = 1 << 27;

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

/// The values of several arrays, one after another. Only the array that is being read is open.
pub struct JoinedValues {
    /// The index at which each array's values end.
    ends: Vec<u64>,
    open_part: Box<dyn Fn(usize) -> Result<Part> + Send + Sync>,
    /// The array that was read last, with its number.
    open: Option<(usize, Part)>,
}

/// One of several arrays, with its name for messages.
pub type Part = (String, ImageReader);

impl JoinedValues {
    pub fn new(ends: Vec<u64>, open_part: impl Fn(usize) -> Result<Part> + Send + Sync + 'static) -> Self {
        Self { ends, open_part: Box::new(open_part), open: None }
    }
}

impl ValueSource for JoinedValues {
    fn read(&mut self, mut first: u64, mut into: &mut [f64]) -> Result<()> {
        while !into.is_empty() {
            let number = self.ends.partition_point(|&end| end <= first);
            let (start, end) =
                (number.checked_sub(1).map_or(0, |before| self.ends[before]), self.ends[number]);
            let part = match self.open.take() {
                Some((open, part)) if open == number => part,
                _ => (self.open_part)(number)?,
            };
            let (_, (name, reader)) = self.open.insert((number, part));
            ensure!(reader.count() == end - start, "{name} has changed since it was opened");
            let (now, later) = into.split_at_mut((end - first).min(into.len() as u64) as usize);
            reader.values.read(first - start, now).about(name)?;
            first += now.len() as u64;
            into = later;
        }
        Ok(())
    }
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
