//! MATLAB's .mat files: level 4, and level 5, which is what `save -v6` and `save -v7` write. What `save -v7.3` writes
//! is HDF5.

mod level4;
mod level5;
pub mod sparse;
pub mod variables;

use super::bytes::Bytes;
use super::encoding::{Run, ValueEncoding, open_joined};
use super::selector::Selector;
use super::{ImageReader, count, hdf5};
use crate::error::{Error, Result};
use crate::formats::shape_text;

/// An array of real numbers in a file of level 4 or 5.
enum Array {
    Dense(DenseArray),
    Sparse(Box<dyn FnOnce() -> Result<ImageReader>>),
}

struct DenseArray {
    /// The bytes at which its values start.
    bytes: Bytes,
    encoding: ValueEncoding,
    /// Its shape as the file stores it, which is the reverse of MATLAB's.
    shape: Vec<usize>,
}

impl DenseArray {
    fn open(self, format: &str) -> Result<ImageReader> {
        self.encoding.open(self.bytes, self.shape, format)
    }
}

pub fn recognises(start: &[u8]) -> bool {
    level5::signature(start).is_some() || level4::header(start).is_some()
}

pub fn complex() -> Error {
    Error::new("it is complex").help("save its real part")
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Opens the elements of one cell or struct array as a cube. They share their bytes, which are unpacked once.
fn open_stack(elements: Vec<(String, Array)>, format: &str) -> Result<ImageReader> {
    let (mut runs, mut first) = (Vec::new(), None);
    for (name, element) in elements {
        let Array::Dense(DenseArray { bytes, encoding, shape }) = element else {
            return Err(variables::unlike(&name, "sparse"));
        };
        let (count, start) = (count(&shape), bytes.position);
        bytes
            .require(count.saturating_mul(encoding.number.bytes() as u64), shape_text(&shape) + " values")?;
        runs.push(Run { first: runs.len() as u64 * count, count, start, encoding });
        if first.get_or_insert_with(|| (bytes, shape.clone())).1 != shape {
            return Err(variables::unlike(&name, "of another shape than the first"));
        }
    }
    let (bytes, shape) = first.ok_or_else(|| Error::new(ImageReader::EMPTY))?;
    Ok(open_joined(bytes, [vec![runs.len()], shape].concat(), format, runs).stack_of_column_major())
}

pub fn open(mut bytes: Bytes, selector: &Selector) -> Result<ImageReader> {
    let signature = level5::signature(&bytes.first_bytes()?);
    let (choice, format) = match signature {
        None => (variables::choose(selector, &|_| level4::list(bytes.clone()))?, "MATLAB level 4"),
        Some((big_endian, 1)) => {
            let list = |enter: variables::Enter| level5::list(bytes.clone(), big_endian, enter);
            (variables::choose(selector, &list)?, "MATLAB level 5")
        }
        Some(_) => return hdf5::open_matlab(bytes, selector),
    };
    let open_one = |array| match array {
        Array::Dense(dense) => dense.open(format).map(ImageReader::column_major),
        Array::Sparse(open) => open(),
    };
    choice.open(format, open_one, |elements| open_stack(elements, format))
}
