//! The bytes of a file or of a compressed part of one, read from any position.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use crate::error::{Error, Result, ensure};

/// Deflate cannot pack more bytes than this into one.
pub const MAX_DEFLATE_RATIO: u64 = 1032;
/// The most unwanted bytes that are unpacked just to reach a checksum or another header.
pub const MAX_DISCARDED_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    None,
    Gzip,
    Zlib,
    /// A member of a zip archive. Its checksum is stored apart from its data, so it is given here.
    Zip {
        deflated: bool,
        crc: u32,
    },
}

/// A range of bytes in a file. Reading advances `from`, and does not move the file's own position.
#[derive(Clone)]
struct FileRange {
    file: Arc<File>,
    from: u64,
    to: u64,
}

impl Read for FileRange {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let limit = self.to.saturating_sub(self.from).min(into.len() as u64) as usize;
        if limit == 0 {
            return Ok(0);
        }
        self.file.read_at(&mut into[..limit], self.from).inspect(|&read| self.from += read as u64)
    }
}

/// A reader of the unpacked bytes that only moves forward.
struct OpenReader {
    reader: Box<dyn Read + Send + Sync>,
    position: u64,
    /// The checksum of what has been read so far. It is computed only for a member of a zip archive.
    checksum: crc32fast::Hasher,
}

/// A reader of bytes that may be packed. Setting `position` costs nothing until the next read. If the bytes
/// are packed, reading from an earlier position unpacks them again from the beginning.
pub struct Bytes {
    range: FileRange,
    packing: Packing,
    /// The reader that the last read used. It is kept for the next read.
    stream: Option<OpenReader>,
    pub position: u64,
}

impl Clone for Bytes {
    fn clone(&self) -> Self {
        Self { range: self.range.clone(), stream: None, ..*self }
    }
}

impl Bytes {
    /// Opens a file. If it is gzipped, the bytes are what it unpacks to.
    pub fn open(path: &Path) -> Result<Self> {
        let mut bytes = Self::open_as_stored(path)?;
        let is_gzip = bytes.first_bytes()?.starts_with(&[0x1f, 0x8b]);
        Ok(if is_gzip { bytes.part(0, u64::MAX, Packing::Gzip) } else { bytes })
    }

    pub fn open_as_stored(path: &Path) -> Result<Self> {
        // Opening a pipe would wait for its writer.
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        let file = Arc::new(File::open(path)?);
        let range = FileRange { from: 0, to: file.metadata()?.len(), file };
        Ok(Self { range, packing: Packing::None, stream: None, position: 0 })
    }

    /// Returns what `length` bytes at the offset `from` unpack to. The file as a whole must not be packed.
    pub fn part(&self, from: u64, length: u64, packing: Packing) -> Self {
        let range = FileRange {
            file: self.range.file.clone(),
            from,
            to: from.saturating_add(length).min(self.range.to),
        };
        Self { range, packing, stream: None, position: 0 }
    }

    pub fn is_packed(&self) -> bool {
        !matches!(self.packing, Packing::None | Packing::Zip { deflated: false, .. })
    }

    /// Returns the number of bytes or, if they are packed, the most that they can unpack to.
    pub fn max_length(&self) -> u64 {
        let length = self.range.to.saturating_sub(self.range.from);
        if self.is_packed() { length.saturating_mul(MAX_DEFLATE_RATIO) } else { length }
    }

    /// Fails unless `length` more bytes can follow. `what` tells the message what needs them.
    pub fn require(&self, length: u64, what: impl std::fmt::Display) -> Result<()> {
        let left = self.max_length().saturating_sub(self.position);
        let at_most = if self.is_packed() { "at most " } else { "" };
        ensure!(length <= left, "it is truncated: {what} need {length} bytes, and {at_most}{left} are there");
        Ok(())
    }

    /// Returns enough of the first bytes to recognise the format, and moves back to the start.
    pub fn first_bytes(&mut self) -> Result<Vec<u8>> {
        let mut start = Vec::new();
        self.position = 0;
        self.by_ref().take(512).read_to_end(&mut start).map_err(read_error)?;
        self.position = 0;
        Ok(start)
    }

    pub fn fill(&mut self, into: &mut [u8]) -> Result<()> {
        self.read_exact(into).map_err(read_error)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        self.fill(&mut array).map(|()| array)
    }

    /// Whether `word` stands at the offset `at`. The position is left there.
    pub fn has_at(&mut self, at: u64, word: &[u8]) -> bool {
        let mut found = vec![0; word.len()];
        self.position = at;
        let has = at < self.max_length() && self.fill(&mut found).is_ok() && found == word;
        self.position = at;
        has
    }

    /// Reads an unsigned integer of `size` bytes, from 1 to 8.
    pub fn unsigned(&mut self, size: usize, big_endian: bool) -> Result<u64> {
        let bytes = &mut [0; 8][..size];
        self.fill(bytes)?;
        if !big_endian {
            bytes.reverse();
        }
        Ok(bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Reads and discards `limit` bytes, or fewer if the end comes first, and returns how many it read. The
    /// checksum of packed bytes is checked on reaching the end.
    pub fn drain(&mut self, limit: u64) -> Result<u64> {
        io::copy(&mut self.by_ref().take(limit), &mut io::sink()).map_err(read_error)
    }

    /// Reads on to the checksum and checks it, if there is one and it is within [`MAX_DISCARDED_BYTES`]
    /// bytes.
    pub fn verify(&mut self) -> Result<()> {
        if self.packing == Packing::None { Ok(()) } else { self.drain(MAX_DISCARDED_BYTES).map(drop) }
    }

    fn restart(&self) -> OpenReader {
        let at = if self.packing == Packing::None { self.position } else { 0 };
        let range = FileRange { from: self.range.from.saturating_add(at), ..self.range.clone() };
        let reader: Box<dyn Read + Send + Sync> = match self.packing {
            Packing::None | Packing::Zip { deflated: false, .. } => {
                Box::new(BufReader::with_capacity(1 << 14, range))
            }
            Packing::Gzip => Box::new(MultiGzDecoder::new(range)),
            Packing::Zlib => Box::new(ZlibDecoder::new(range)),
            Packing::Zip { deflated: true, .. } => Box::new(DeflateDecoder::new(range)),
        };
        OpenReader { reader, position: at, checksum: crc32fast::Hasher::new() }
    }
}

impl Read for Bytes {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (position, packing) = (self.position, self.packing);
        let can_reach_position = |at: u64| at == position || at < position && packing != Packing::None;
        let stream = self
            .stream
            .take()
            .filter(|open| can_reach_position(open.position))
            .unwrap_or_else(|| self.restart());
        let OpenReader { reader, position: at, checksum } = self.stream.insert(stream);
        let mut advance = |into: &mut [u8], at: &mut u64| {
            let read = reader.read(into)?;
            *at += read as u64;
            if let Packing::Zip { crc, .. } = packing {
                checksum.update(&into[..read]);
                if read == 0 && !into.is_empty() && checksum.clone().finalize() != crc {
                    return Err(io::Error::new(ErrorKind::InvalidData, "its checksum is wrong"));
                }
            }
            Ok(read)
        };
        while *at < position {
            let unwanted = &mut [0; 1 << 14][..(position - *at).min(1 << 14) as usize];
            if advance(unwanted, at)? == 0 {
                return Ok(0);
            }
        }
        advance(into, at).inspect(|&read| self.position += read as u64)
    }
}

impl Seek for Bytes {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.max_length().checked_add_signed(step),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

fn read_error(cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::UnexpectedEof => Error::new("it is truncated: the file ends too soon"),
        ErrorKind::InvalidData | ErrorKind::InvalidInput => Error::new(format!("it is damaged: {cause}")),
        _ => cause.into(),
    }
}
