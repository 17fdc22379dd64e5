//! Writes a FITS file of extensions whose sizes are known, so that several can be streamed at once.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::header::{BLOCK, encode, primary, quoted};
use super::{Sample, Table};
use crate::error::{Result, ensure};

const BUFFER_BYTES: usize = 1 << 20;

/// A FITS file to which extensions are added one after another.
pub struct Extensions<'a> {
    file: &'a File,
    end: u64,
}

/// The part of the file that is reserved for an extension's values. It must be filled in order, from start
/// to end.
pub struct Region<'a> {
    file: &'a File,
    sample: Sample,
    at: u64,
    end: u64,
    buffer: Vec<u8>,
}

impl<'a> Extensions<'a> {
    /// Writes the primary header, with these cards, to an empty file. Each value must be spelt as FITS
    /// spells it.
    pub fn new(file: &'a File, cards: &[(&str, String)]) -> Result<Self> {
        let mut extensions = Self { file, end: 0 };
        extensions.add(&primary(cards), Sample::U8, 0)?;
        Ok(extensions)
    }

    fn add(&mut self, head: &[u8], sample: Sample, values: usize) -> Result<Region<'a>> {
        self.file.write_all_at(head, self.end)?;
        let at = self.end + head.len() as u64;
        let end = at + (values * sample.bytes()) as u64;
        self.end = end.next_multiple_of(BLOCK as u64);
        self.file.set_len(self.end)?;
        Ok(Region { file: self.file, sample, at, end, buffer: Vec::new() })
    }

    /// Adds an image extension with `more` cards, and returns the region for its values.
    pub fn image(
        &mut self,
        name: &str,
        sample: Sample,
        shape: &[usize],
        more: &[(&str, String)],
    ) -> Result<Region<'a>> {
        let mut cards = vec![("XTENSION".into(), quoted("IMAGE"))];
        cards.extend(sample.cards(shape, &[("PCOUNT", "0"), ("GCOUNT", "1")]));
        cards.push(("EXTNAME".into(), quoted(name)));
        cards.extend(more.iter().map(|(keyword, value)| (keyword.to_string(), value.clone())));
        self.add(&encode(&cards), sample, shape.iter().product())
    }

    /// Adds a table extension, and returns the region for the f64 values of the table's lists.
    pub fn table(&mut self, table: &Table) -> Result<Region<'a>> {
        self.add(&table.encode(&[])?, Sample::F64, table.list_values)
    }
}

impl Region<'_> {
    /// Shortens this region to its next `values` values, and returns the rest as a region of its own.
    pub fn split_off(&mut self, values: usize) -> Self {
        let at = self.at + (self.buffer.len() + values * self.sample.bytes()) as u64;
        let rest = Self { at, buffer: Vec::new(), ..*self };
        self.end = at;
        rest
    }

    /// Appends values of the region's own type.
    pub fn append<T: bytemuck::Pod>(&mut self, values: &[T]) -> Result<()> {
        for piece in bytemuck::cast_slice::<T, u8>(values).chunks(BUFFER_BYTES) {
            self.buffer.extend_from_slice(piece);
            if self.buffer.len() >= BUFFER_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        ensure!(self.at + self.buffer.len() as u64 <= self.end, "an array is longer than its header says");
        self.sample.store(&mut self.buffer);
        self.file.write_all_at(&self.buffer, self.at)?;
        self.at += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Writes what is still buffered, and fails unless the region is now full.
    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        ensure!(self.at == self.end, "an array is shorter than its header says");
        Ok(())
    }

    /// Appends the last values, and finishes.
    pub fn fill<T: bytemuck::Pod>(mut self, values: &[T]) -> Result<()> {
        self.append(values).and_then(|()| self.finish())
    }
}
