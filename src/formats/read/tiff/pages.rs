//! Checks the chain of a TIFF's pages before the decoder sees it, and relabels what the decoder would refuse or alter.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{Range, RangeInclusive};

use crate::error::{Result, ensure};
use crate::formats::read::ImageReader;
use crate::formats::read::bytes::Bytes;

/// The tags that describe a picture's layout, which the decoder reads whole.
const LAYOUT_TAGS: RangeInclusive<u64> = 256..=347;
const WIDTH: u64 = 256;
const BITS_PER_SAMPLE: u64 = 258;
const PHOTOMETRIC: u64 = 262;
const DESCRIPTION: u64 = 270;
const TILE_WIDTH: u64 = 322;
/// MetaMorph's tag that has an entry for each frame of a stack.
const METAMORPH_TIMES: u64 = 33629;
/// The type of a tag whose values have 32 bits.
const LONG: u64 = 4;
const WHITE_IS_ZERO: u64 = 0;
const BLACK_IS_ZERO: u64 = 1;
const PALETTE: u64 = 3;
/// The sizes of samples that are packed across bytes, which the decoder does not know.
const PACKED_BITS: Range<u64> = 9..16;

/// The file with some of its tags changed, so that the decoder gives the numbers that the camera measured.
///
/// Every page is plain grey, since the decoder would refuse a palette, and would invert a picture whose zero is
/// white. A page of 12-bit samples is one of single bits that is 12 times as wide, and so on.
pub struct RelabelledTiff {
    pub bytes: Bytes,
    /// The bytes that are replaced, by their offsets.
    pub changes: BTreeMap<u64, u8>,
}

impl Read for RelabelledTiff {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let from = self.bytes.position;
        let read = self.bytes.read(into)?;
        for (at, &byte) in self.changes.range(from..self.bytes.position) {
            into[(at - from) as usize] = byte;
        }
        Ok(read)
    }
}

impl Seek for RelabelledTiff {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.bytes.seek(to)
    }
}

/// What a walk along the chain of pages has found.
#[derive(Default)]
pub struct Chain {
    /// For each page, the bits of a sample if they are packed across bytes.
    pub packed_bits: Vec<Option<u8>>,
    pub changes: BTreeMap<u64, u8>,
    pub has_palette: bool,
    /// The offset and the length of each of the first page's descriptions. Micro-Manager writes two.
    pub descriptions: Vec<(u64, u64)>,
    /// The number of frames, if it is a stack of MetaMorph's.
    pub metamorph_frames: Option<usize>,
}

/// A tag that has one whole number.
#[derive(Clone, Copy)]
struct Entry {
    tag: u64,
    value: u64,
    type_at: u64,
    value_at: u64,
}

impl Chain {
    fn relabel(&mut self, entry: Entry, value: u64, big_endian: bool) {
        for (at, size, number) in [(entry.type_at, 2, LONG), (entry.value_at, 4, value.min(u32::MAX.into()))]
        {
            for byte in 0..size {
                let shift = 8 * if big_endian { size - 1 - byte } else { byte };
                self.changes.insert(at + byte, (number >> shift) as u8);
            }
        }
    }

    fn add_page(&mut self, entries: &[Entry], big_endian: bool) {
        let bits = entries.iter().find(|entry| entry.tag == BITS_PER_SAMPLE).map(|entry| entry.value);
        let packed = bits.filter(|bits| PACKED_BITS.contains(bits));
        for &entry in entries {
            match (entry.tag, entry.value, packed) {
                (PHOTOMETRIC, WHITE_IS_ZERO | PALETTE, _) => {
                    self.has_palette = true;
                    self.relabel(entry, BLACK_IS_ZERO, big_endian);
                }
                (BITS_PER_SAMPLE, _, Some(_)) => self.relabel(entry, 1, big_endian),
                (WIDTH | TILE_WIDTH, width, Some(bits)) => self.relabel(entry, width * bits, big_endian),
                _ => {}
            }
        }
        self.packed_bits.push(packed.map(|bits| bits as u8));
    }
}

pub fn scan_pages(mut bytes: Bytes, big_endian: bool) -> Result<Chain> {
    bytes.position = 2;
    let (count_size, offset_size) = if bytes.unsigned(2, big_endian)? == 43 { (8, 8) } else { (2, 4) };
    let (mut seen, mut chain) = (HashSet::new(), Chain::default());
    // If the pages' tags could overlap, the time taken could grow with the square of the file's length.
    let mut tags_left = bytes.max_length() / 12;
    bytes.position = offset_size as u64;
    while let page @ 1.. = bytes.unsigned(offset_size, big_endian)? {
        ensure!(seen.insert(page), "it is damaged: its pages run in a circle");
        bytes.position = page;
        let mut entries = Vec::new();
        for _ in 0..bytes.unsigned(count_size, big_endian)? {
            let (tag, type_at) = (bytes.unsigned(2, big_endian)?, bytes.position);
            let size = if bytes.unsigned(2, big_endian)? == LONG { 4 } else { 2 };
            let (values, value_at) = (bytes.unsigned(offset_size, big_endian)?, bytes.position);
            ensure!(
                values <= bytes.max_length() || !LAYOUT_TAGS.contains(&tag),
                "it is damaged: its tag {tag} claims {values} values"
            );
            ensure!(tags_left > 0, "it is damaged: its pages overlap");
            tags_left -= 1;
            let value = bytes.unsigned(size, big_endian)?;
            bytes.unsigned(offset_size - size, big_endian)?;
            if tag == DESCRIPTION
                && seen.len() == 1
                && values > offset_size as u64
                && chain.descriptions.len() < 2
            {
                bytes.position = value_at;
                chain.descriptions.push((bytes.unsigned(offset_size, big_endian)?, values));
            } else if tag == METAMORPH_TIMES {
                chain.metamorph_frames = Some(values as usize);
            } else if values == 1 && LAYOUT_TAGS.contains(&tag) {
                entries.push(Entry { tag, value, type_at, value_at });
            }
        }
        chain.add_page(&entries, big_endian);
    }
    ensure!(!seen.is_empty(), "{}", ImageReader::EMPTY);
    Ok(chain)
}
