//! Writes a FITS image that grows along its first axis.
//!
//! The header counts only what [`ImageWriter::checkpoint`] has seen, so the file is valid at every
//! moment, whatever happens to the process.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use strehl_hw::PixelType;

use super::header::{BLOCK, encode};
use crate::error::{About, Result};

const BUFFER_BYTES: usize = 1 << 20;

/// The type of the values in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sample {
    U8,
    U16,
    I16,
    I32,
    I64,
    F32,
    F64,
}

impl From<PixelType> for Sample {
    fn from(pixel: PixelType) -> Self {
        match pixel {
            PixelType::U8 => Self::U8,
            PixelType::U16 => Self::U16,
            PixelType::I16 => Self::I16,
            PixelType::F32 => Self::F32,
        }
    }
}

impl Sample {
    fn bitpix(self) -> i32 {
        match self {
            Self::U8 => 8,
            Self::U16 | Self::I16 => 16,
            Self::I32 => 32,
            Self::I64 => 64,
            Self::F32 => -32,
            Self::F64 => -64,
        }
    }

    pub(super) fn bytes(self) -> usize {
        self.bitpix().unsigned_abs() as usize / 8
    }

    /// Returns the cards that describe an image of this shape. `after_axes` are the cards that an extension
    /// must have straight after its axes.
    pub(super) fn cards(self, shape: &[usize], after_axes: &[(&str, &str)]) -> Vec<(String, String)> {
        let mut cards =
            vec![("BITPIX".into(), self.bitpix().to_string()), ("NAXIS".into(), shape.len().to_string())];
        cards.extend(
            shape.iter().rev().zip(1..).map(|(side, axis)| (format!("NAXIS{axis}"), side.to_string())),
        );
        let offset: &[_] = if self == Self::U16 { &[("BSCALE", "1"), ("BZERO", "32768")] } else { &[] };
        cards.extend(after_axes.iter().chain(offset).map(|&(keyword, value)| (keyword.into(), value.into())));
        cards
    }

    /// Converts values in place, from the host's byte order to the form that FITS stores.
    pub(super) fn store(self, bytes: &mut [u8]) {
        fn each<const N: usize>(bytes: &mut [u8], stored: impl Fn([u8; N]) -> [u8; N]) {
            bytes.as_chunks_mut().0.iter_mut().for_each(|value| *value = stored(*value));
        }
        match self {
            Self::U8 => {}
            Self::U16 => each(bytes, |value| (u16::from_ne_bytes(value) ^ 0x8000).to_be_bytes()),
            Self::I16 => each(bytes, |value| u16::from_ne_bytes(value).to_be_bytes()),
            Self::I32 | Self::F32 => each(bytes, |value| u32::from_ne_bytes(value).to_be_bytes()),
            Self::I64 | Self::F64 => each(bytes, |value| u64::from_ne_bytes(value).to_be_bytes()),
        }
    }
}

/// Writes an image of shape `[items, ...item_shape]`, to which items are appended.
pub struct ImageWriter {
    file: File,
    sample: Sample,
    item_shape: Vec<usize>,
    buffer: Vec<u8>,
    written: u64,
    checksum: crc32fast::Hasher,
}

impl ImageWriter {
    /// Starts an image in an empty file.
    pub fn new(file: File, sample: Sample, item_shape: &[usize]) -> Result<Self> {
        let (item_shape, checksum) = (item_shape.to_vec(), crc32fast::Hasher::new());
        let mut writer = Self { file, sample, item_shape, buffer: Vec::new(), written: 0, checksum };
        writer.checkpoint()?;
        Ok(writer)
    }

    /// Appends values of the file's own type.
    pub fn append<T: bytemuck::Pod>(&mut self, values: &[T]) -> Result<()> {
        for piece in bytemuck::cast_slice::<T, u8>(values).chunks(BUFFER_BYTES) {
            let start = self.buffer.len();
            self.buffer.extend_from_slice(piece);
            self.sample.store(&mut self.buffer[start..]);
            if self.buffer.len() >= BUFFER_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.file.write_all_at(&self.buffer, BLOCK as u64 + self.written)?;
        self.checksum.update(&self.buffer);
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Recovers from a failed write by keeping the whole items that reached the disk. It needs no more disk
    /// space.
    pub fn salvage(&mut self) -> Result<()> {
        let reached = self.file.metadata()?.len().saturating_sub(BLOCK as u64);
        self.written = reached.min(self.written + self.buffer.len() as u64);
        self.buffer.clear();
        self.written -= self.written % self.item_bytes();
        self.file.set_len(BLOCK as u64 + self.written)?;
        self.checkpoint().map(drop)
    }

    fn item_bytes(&self) -> u64 {
        (self.item_shape.iter().product::<usize>() * self.sample.bytes()) as u64
    }

    /// Makes everything appended so far part of the image. Returns the file's CRC-32.
    pub fn checkpoint(&mut self) -> Result<u32> {
        self.flush()?;
        let padding = &[0; BLOCK][..(self.written.next_multiple_of(BLOCK as u64) - self.written) as usize];
        self.file.write_all_at(padding, BLOCK as u64 + self.written)?;
        let items = (self.written / self.item_bytes()) as usize;
        let mut cards = vec![("SIMPLE".to_owned(), "T".to_owned())];
        cards.extend(self.sample.cards(&[&[items], &self.item_shape[..]].concat(), &[]));
        let (header, mut checksum) = (encode(&cards), crc32fast::Hasher::new());
        self.file.write_all_at(&header, 0)?;
        checksum.update(&header);
        checksum.combine(&self.checksum);
        checksum.update(padding);
        Ok(checksum.finalize())
    }
}

/// Writes a whole image to a new file. Returns the file's CRC-32.
pub fn write_image<T: bytemuck::Pod>(
    path: &Path,
    sample: Sample,
    shape: &[usize],
    values: &[T],
) -> Result<u32> {
    let write = || {
        let mut writer = ImageWriter::new(File::create_new(path)?, sample, &shape[1..])?;
        writer.append(values)?;
        writer.checkpoint()
    };
    write().about(path.display())
}
