//! Reads a FITS image in pieces, so that a cube of any length takes constant memory.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use strehl_hw::PixelType;

use super::header::{BLOCK, Header};
use super::{reserve, shape_text};
use crate::error::{Error, Result, ensure};

const PIECE: usize = 1 << 14;

/// The first image of a file. Its errors do not name the file: the caller knows what it is for.
pub struct ImageReader {
    file: BufReader<File>,
    shape: Vec<usize>,
    start: u64,
    bitpix: i64,
    zero: f64,
    scale: f64,
    blank: Option<i64>,
    piece: Vec<u8>,
}

impl ImageReader {
    /// The message for a sound file with nothing to read.
    pub const EMPTY: &str = "it holds no image: only a table, a bare header, or an axis of length 0";

    /// Reads the header, and checks that the file holds all that it promises.
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
        let length = file.get_ref().metadata()?.len();
        ensure!(length > 0, "the file is empty");
        let mut magic = Vec::new();
        file.by_ref().take(6).read_to_end(&mut magic)?;
        ensure!(!magic.starts_with(&[0x1f, 0x8b]), "it is compressed with gzip"; "unpack it with gunzip");
        ensure!(magic == b"SIMPLE", "it is not a FITS file");
        let mut position = 0;
        while position < length {
            file.seek(SeekFrom::Start(position))?;
            let header = Header::read(&mut file)?;
            let (start, bitpix) = (position + header.bytes, header.integer("BITPIX")?);
            ensure!(
                [8, 16, 32, 64, -32, -64].contains(&bitpix),
                "its header says BITPIX = {bitpix}, which FITS does not define"
            );
            let axes = header.count("NAXIS")?;
            ensure!(axes <= 999, "its header says NAXIS = {axes}");
            let shape = (1..=axes)
                .rev()
                .map(|axis| header.count(&format!("NAXIS{axis}")))
                .collect::<Result<Vec<_>>>()?;
            let values =
                shape.iter().fold(u64::from(axes > 0), |count, &side| count.saturating_mul(side as u64));
            let bytes = values.saturating_mul(bitpix.unsigned_abs() / 8);
            ensure!(
                bytes <= length - start,
                "it is truncated: {} values need {bytes} bytes, and {} are there",
                shape_text(&shape),
                length - start
            );
            ensure!(header.text("ZIMAGE") != Some("T"), "its image is tile-compressed"; "unpack it with funpack");
            ensure!(header.text("GROUPS") != Some("T"), "it holds random groups, not an image");
            if values > 0 && header.text("XTENSION").is_none_or(|kind| kind == "IMAGE") {
                let (zero, scale) = (header.real_or("BZERO", 0.0)?, header.real_or("BSCALE", 1.0)?);
                file.seek(SeekFrom::Start(start + bytes.next_multiple_of(BLOCK as u64)))?;
                if Header::read(&mut file).is_ok_and(|next| next.text("XTENSION") == Some("IMAGE")) {
                    tracing::warn!("{} has more than one image, and only the first is read", path.display());
                }
                file.seek(SeekFrom::Start(start))?;
                let blank = header.integer("BLANK").ok().filter(|_| bitpix > 0);
                return Ok(Self {
                    file,
                    shape,
                    start,
                    bitpix,
                    zero,
                    scale,
                    blank,
                    piece: vec![0; PIECE * 8],
                });
            }
            let heap = (header.count("PCOUNT").unwrap_or(0) as u64).min(length);
            position = start + (bytes + heap).next_multiple_of(BLOCK as u64);
        }
        Err(Error::new(Self::EMPTY))
    }

    /// In NumPy order: the last axis varies fastest.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The camera pixel type that holds these values as they are, or else f32.
    pub fn pixel_type(&self) -> PixelType {
        match (self.bitpix, self.zero, self.scale, self.blank) {
            (8, 0.0, 1.0, None) => PixelType::U8,
            (16, 32768.0, 1.0, None) => PixelType::U16,
            (16, 0.0, 1.0, None) => PixelType::I16,
            _ => PixelType::F32,
        }
    }

    fn value_bytes(&self) -> usize {
        self.bitpix.unsigned_abs() as usize / 8
    }

    /// Moves to the value with this index.
    pub fn seek(&mut self, index: u64) -> Result<()> {
        self.file.seek(SeekFrom::Start(self.start + index * self.value_bytes() as u64))?;
        Ok(())
    }

    /// Reads the next values, scaled as the header says. Undefined ones are NaN.
    pub fn read<T>(&mut self, into: &mut [T], convert: impl Fn(f64) -> T) -> Result<()> {
        fn decode<const N: usize, T>(bytes: &[u8], into: &mut [T], value: impl Fn([u8; N]) -> T) {
            into.iter_mut().zip(bytes.as_chunks().0).for_each(|(to, from)| *to = value(*from));
        }
        let (zero, scale, blank, size) = (self.zero, self.scale, self.blank, self.value_bytes());
        let real =
            |stored: f64| convert(if (zero, scale) == (0.0, 1.0) { stored } else { zero + scale * stored });
        let whole = |stored: i64| real(if blank == Some(stored) { f64::NAN } else { stored as f64 });
        for into in into.chunks_mut(PIECE) {
            let bytes = &mut self.piece[..into.len() * size];
            self.file.read_exact(bytes)?;
            match self.bitpix {
                8 => decode(bytes, into, |raw| whole(u8::from_be_bytes(raw).into())),
                16 => decode(bytes, into, |raw| whole(i16::from_be_bytes(raw).into())),
                32 => decode(bytes, into, |raw| whole(i32::from_be_bytes(raw).into())),
                64 => decode(bytes, into, |raw| whole(i64::from_be_bytes(raw))),
                -32 => decode(bytes, into, |raw| real(f32::from_be_bytes(raw).into())),
                _ => decode(bytes, into, |raw| real(f64::from_be_bytes(raw))),
            }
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
        let len = self.shape.iter().product();
        let mut values = reserve(len)?;
        values.resize(len, T::default());
        self.read(&mut values, convert)?;
        Ok(values)
    }
}
