//! The one reader of arrays. It recognises a format by the file's content, and reads in pieces, so that a
//! cube of any length takes constant memory. docs/files.md lists what it accepts.

mod axes;
mod bitmap;
mod bytes;
mod columns;
mod encoding;
mod fits;
mod folder;
mod hdf5;
mod hdu;
mod mat;
mod npy;
mod picture;
mod png;
mod raw;
mod recognise;
mod selector;
mod text;
mod tiff;
mod tiles;
mod values;

use std::path::Path;

use serde::Serialize;
use strehl_hw::PixelType;

use self::axes::AxisOrder;
use self::bytes::Bytes;
use self::selector::Selector;
use self::values::ValueSource;
pub use self::values::quiet_decoder_panics;
use super::header::FitsHeader;
use super::{reserve, shape_text, warn_about};
use crate::error::{Error, Result, ensure};

/// How many values are read at a time.
const PIECE_VALUES: usize = 1 << 12;

/// A description of how a file is read, for the user.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Reading {
    pub format: String,
    /// The extension, variable or series that is read, as it is written between brackets.
    pub part: Option<String>,
    pub other_parts: Vec<String>,
    /// The type of the values in the file, by NumPy's name.
    pub stored: &'static str,
    pub bzero: Option<f64>,
    pub bscale: Option<f64>,
    pub blank: Option<i64>,
    /// Notes on what was skipped, and on how the rest was understood.
    pub notes: Vec<String>,
    /// The doubts that the user must hear of. Each names the brackets that settle it.
    pub warnings: Vec<String>,
    /// A doubt that arises only if the file is one of a folder's series.
    #[serde(skip)]
    pub doubt_in_folder: Option<String>,
}

/// Reads one array from a file or a folder. Its errors do not name the file, because the caller knows better
/// what the file is for.
pub struct ImageReader {
    shape: Vec<usize>,
    pixel: PixelType,
    reading: Reading,
    values: Box<dyn ValueSource>,
    order: AxisOrder,
    /// The index of the next value.
    next: u64,
    piece: Vec<f64>,
}

impl ImageReader {
    /// The error message for a valid file that has nothing to read.
    pub const EMPTY: &str =
        "it holds no image: only a bare header, a table without numbers, or an axis of length 0";

    /// Reads the header, and checks that the file is long enough for the data that the header describes. The
    /// path may end in a selector, as in `file.fits[1]`.
    pub fn open(path: &Path) -> Result<Self> {
        let (file, selector) = Selector::split(path);
        let reader = match file.metadata()?.is_dir() {
            true => folder::open(file, selector)?,
            false => Self::open_file(file, selector)?,
        };
        reader.reading.warnings.iter().for_each(|doubt| warn_about(path.display(), doubt));
        Ok(reader)
    }

    /// Opens a file of frames, and warns if its frames may lie along another axis than the first.
    pub fn open_frames(path: &Path) -> Result<Self> {
        let reader = Self::open(path)?;
        if let Some(doubt) = reader.doubt_about_frames() {
            warn_about(path.display(), &doubt);
        }
        Ok(reader)
    }

    fn open_file(path: &Path, mut selector: Selector) -> Result<Self> {
        let frames = axes::FramesAxis::take(&mut selector);
        Ok(recognise::open(path, selector)?.arranged(frames))
    }

    fn new(
        shape: Vec<usize>,
        pixel: PixelType,
        reading: Reading,
        values: impl ValueSource + 'static,
    ) -> Self {
        let shape = if shape.is_empty() { vec![1] } else { shape };
        Self {
            shape,
            pixel,
            reading,
            values: Box::new(values),
            order: AxisOrder::default(),
            next: 0,
            piece: Vec::new(),
        }
    }

    /// The array's shape in NumPy order, in which the last axis varies fastest.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Returns the shape as `[frames, height, width]`, ignoring any further axes of length 1.
    pub fn cube_shape(&self) -> Result<[usize; 3]> {
        let long: Vec<_> = self.shape.iter().copied().filter(|&side| side != 1).collect();
        match (&self.shape[..], &long[..]) {
            (&[frames, height, width @ (2..)], _) | (_, &[frames, height, width]) => {
                Ok([frames, height, width])
            }
            (&[height, width], _) | (_, &[height, width]) => Ok([1, height, width]),
            (&[frames, height, width], _) => Ok([frames, height, width]),
            (shape, _) => {
                Err(Error::new(format!("it is {}, but must be frames x height x width", shape_text(shape))))
            }
        }
    }

    /// The number of values in the array.
    pub fn count(&self) -> u64 {
        count(&self.shape)
    }

    /// The camera pixel type that holds these values unchanged, or f32 if there is none.
    pub fn pixel_type(&self) -> PixelType {
        self.pixel
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// Moves to the value with this index.
    pub fn seek(&mut self, index: u64) -> Result<()> {
        ensure!(index <= self.count(), "it has only {} values", self.count());
        self.next = index;
        Ok(())
    }

    /// Reads the next values, scaled as the header says. Undefined ones are NaN.
    pub fn read<T>(&mut self, into: &mut [T], convert: impl Fn(f64) -> T) -> Result<()> {
        ensure!(into.len() as u64 <= self.count() - self.next, "it has only {} values", self.count());
        for into in into.chunks_mut(PIECE_VALUES) {
            self.piece.resize(into.len(), 0.0);
            self.values.read(self.next, &mut self.piece)?;
            into.iter_mut().zip(&self.piece).for_each(|(to, &from)| *to = convert(from));
            self.next += into.len() as u64;
        }
        Ok(())
    }

    /// Reads the next values as [`pixel_type`](Self::pixel_type), into bytes aligned for it.
    pub fn read_pixels(&mut self, into: &mut [u8]) -> Result<()> {
        use bytemuck::cast_slice_mut as typed;
        match self.pixel_type() {
            PixelType::U8 => self.read(into, |value| value as u8),
            PixelType::U16 => self.read(typed(into), |value| value as u16),
            PixelType::I16 => self.read(typed(into), |value| value as i16),
            PixelType::F32 => self.read(typed(into), |value| value as f32),
        }
    }

    /// Reads the whole image. Check its shape first.
    pub fn read_all<T: Clone + Default>(mut self, convert: impl Fn(f64) -> T) -> Result<Vec<T>> {
        let len = self.count() as usize;
        let mut values = reserve(len)?;
        // Only reading shows that a compressed file is as long as it says, so memory is touched as it is
        // needed.
        while let done = values.len()
            && done < len
        {
            values.resize(len.min(done + PIECE_VALUES), T::default());
            self.read(&mut values[done..], &convert)?;
        }
        Ok(values)
    }
}

/// Reads the primary header of a FITS file, which may be gzipped, without reading its data. A selector after
/// the path is ignored. Returns `None` for a folder, another format, or a file that cannot be read.
pub fn read_primary_header(path: &Path) -> Option<FitsHeader> {
    let (path, _selector) = Selector::split(path);
    let mut bytes = Bytes::open(path).ok()?;
    if fits::recognises(&bytes.first_bytes().ok()?) { FitsHeader::read(bytes).ok() } else { None }
}

/// Returns the number of values in a shape, or `u64::MAX` if that number overflows.
fn count(shape: &[usize]) -> u64 {
    shape.iter().fold(1, |count, &side| count.saturating_mul(side as u64))
}

#[cfg(test)]
mod tests;
