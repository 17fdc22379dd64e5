//! Reads TIFF and BigTIFF: one picture, or a stack that is read a page at a time.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::RangeInclusive;

use tiff::ColorType;
use tiff::decoder::{Decoder, Limits};
use tiff::tags::Tag;

use super::ImageReader;
use super::bytes::Bytes;
use super::encoding::{NumberType, ValueEncoding};
use super::picture::Picture;
use super::selector::Selector;
use super::values::{BlockValues, decode};
use crate::error::{About, Error, Result, ensure};

/// The tags that describe a picture's layout, which the decoder reads whole.
const LAYOUT_TAGS: RangeInclusive<u64> = 256..=347;
const PHOTOMETRIC: u64 = 262;
const WHITE_IS_ZERO: u64 = 0;
const BLACK_IS_ZERO: u8 = 1;
const PALETTE: u64 = 3;
/// An upper bound on how many bytes LZW, deflate or PackBits can pack into one.
const MAX_PACKING_RATIO: u64 = 4096;
/// How many pixels wider than its picture a tile may be.
const MAX_OVERHANG: u64 = 1 << 16;

/// The file with its pages relabelled as plain grey. The decoder would refuse a palette, and would invert a
/// picture whose zero is white, but we need the stored numbers, because those are what the camera measured.
struct RelabelledTiff {
    bytes: Bytes,
    /// The offsets of the bytes that are replaced by [`BLACK_IS_ZERO`].
    labels: BTreeSet<u64>,
}

impl Read for RelabelledTiff {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let from = self.bytes.position;
        let read = self.bytes.read(into)?;
        for at in self.labels.range(from..self.bytes.position) {
            into[(at - from) as usize] = BLACK_IS_ZERO;
        }
        Ok(read)
    }
}

impl Seek for RelabelledTiff {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.bytes.seek(to)
    }
}

/// Follows the chain of pages. Returns how many there are, and the offsets of the labels that must be
/// changed.
fn scan_pages(mut bytes: Bytes, big_endian: bool) -> Result<(usize, BTreeSet<u64>)> {
    bytes.position = 2;
    let (count_size, offset_size) = if bytes.unsigned(2, big_endian)? == 43 { (8, 8) } else { (2, 4) };
    let (mut seen, mut labels) = (HashSet::new(), BTreeSet::new());
    // If the pages' tags could overlap, the time taken could grow with the square of the file's length.
    let mut tags_left = bytes.max_length() / 12;
    bytes.position = offset_size as u64;
    while let page @ 1.. = bytes.unsigned(offset_size, big_endian)? {
        ensure!(seen.insert(page), "it is damaged: its pages run in a circle");
        bytes.position = page;
        for _ in 0..bytes.unsigned(count_size, big_endian)? {
            let tag = bytes.unsigned(2, big_endian)?;
            let size = if bytes.unsigned(2, big_endian)? == 4 { 4 } else { 2 };
            let values = bytes.unsigned(offset_size, big_endian)?;
            ensure!(
                values <= bytes.max_length() || !LAYOUT_TAGS.contains(&tag),
                "it is damaged: its tag {tag} claims {values} values"
            );
            ensure!(tags_left > 0, "it is damaged: its pages overlap");
            tags_left -= 1;
            let low_byte = bytes.position + if big_endian { size as u64 - 1 } else { 0 };
            let value = bytes.unsigned(size, big_endian)?;
            bytes.unsigned(offset_size - size, big_endian)?;
            if tag == PHOTOMETRIC && [WHITE_IS_ZERO, PALETTE].contains(&value) {
                labels.insert(low_byte);
            }
        }
    }
    ensure!(!seen.is_empty(), "{}", ImageReader::EMPTY);
    Ok((seen.len(), labels))
}

fn tag(decoder: &mut Decoder<RelabelledTiff>, tag: Tag, default: u64) -> Result<u64> {
    let values = decode("TIFF", || decoder.find_tag_unsigned_vec::<u64>(tag))?;
    Ok(values.and_then(|values| values.first().copied()).unwrap_or(default))
}

/// Moves to a page, and returns its layout. Returns `None` if the page is only a preview of another.
fn select_page(decoder: &mut Decoder<RelabelledTiff>, page: usize) -> Result<Option<Picture>> {
    decode("TIFF", || decoder.seek_to_image(page))?;
    if page > 0 && tag(decoder, Tag::NewSubfileType, 0)? & 1 == 1 {
        return Ok(None);
    }
    let (width, height) = decode("TIFF", || decoder.dimensions())?;
    let (channels, bits) = match decode("TIFF", || decoder.colortype())? {
        ColorType::Gray(bits @ (1 | 2 | 4 | 8 | 16 | 32 | 64)) => (1, usize::from(bits)),
        ColorType::RGB(bits @ (8 | 16 | 32 | 64)) => (3, bits.into()),
        ColorType::RGBA(bits @ (8 | 16 | 32 | 64)) => (4, bits.into()),
        other => {
            return Err(Error::new(format!("its pixels are {other:?}, which strehl does not read"))
                .help("save it in grey, with 8, 16 or 32 bits"));
        }
    };
    let kind = match tag(decoder, Tag::SampleFormat, 1)? {
        2 => 'i',
        3 => 'f',
        _ => 'u',
    };
    let number = NumberType::of(kind, bits.div_ceil(8))
        .ok_or_else(|| Error::new(format!("it has floats of {bits} bits")))?;
    let planar = channels > 1 && tag(decoder, Tag::PlanarConfiguration, 1)? == 2;
    // The decoder makes room for a whole row of a tile, even where that lies outside the picture.
    let tile_width = tag(decoder, Tag::TileWidth, 0)?;
    ensure!(
        tile_width <= u64::from(width) + MAX_OVERHANG,
        "it is damaged: its tiles are {tile_width} pixels wide, and the picture only {width}"
    );
    let (width, height) = (width as usize, height as usize);
    let picture = Picture { width, height, channels, planar, bits, encoding: ValueEncoding::native(number) };
    picture.check().map(|()| Some(picture))
}

/// Returns the number of frames that ImageJ's description claims. ImageJ writes a stack of over 4 GB as one
/// page, and puts the other frames straight after that page's data.
fn imagej_frames(decoder: &mut Decoder<RelabelledTiff>) -> Option<usize> {
    let text = decode("TIFF", || decoder.get_tag_ascii_string(Tag::ImageDescription)).ok()?;
    text.strip_prefix("ImageJ=")?.lines().find_map(|line| line.strip_prefix("images=")?.parse().ok())
}

pub fn open(mut bytes: Bytes, mut selector: Selector) -> Result<ImageReader> {
    let big_endian = bytes.first_bytes()?.starts_with(b"MM");
    let (count, labels) = scan_pages(bytes.clone(), big_endian)?;
    let note =
        (!labels.is_empty()).then(|| "its palette is ignored, and the stored numbers are read".to_owned());
    let mut limits = Limits::default();
    limits.intermediate_buffer_size = limits.intermediate_buffer_size.max(bytes.max_length() as usize);
    let mut decoder =
        decode("TIFF", || Decoder::new(RelabelledTiff { bytes: bytes.clone(), labels }))?.with_limits(limits);

    let wanted = selector.0.iter().position(|word| word.parse::<usize>().is_ok());
    let wanted = wanted.and_then(|word| selector.0.remove(word).parse::<usize>().ok());
    ensure!(wanted.is_none_or(|page| page < count), "its pages run from [0] to [{}]", count - 1);
    let first = wanted.unwrap_or(0);
    let picture = select_page(&mut decoder, first)?
        .ok_or_else(|| Error::new(format!("[{first}] is only a preview")))?;
    let Picture { width, height, encoding, .. } = picture;
    let colour = picture.colour(&mut selector);
    selector.refuse("this TIFF")?;
    let is_plain = tag(&mut decoder, Tag::Compression, 1)? == 1;
    if let Some(frames) =
        imagej_frames(&mut decoder).filter(|&frames| frames > 1 && count == 1 && wanted.is_none())
    {
        ensure!(is_plain && picture.channels == 1, "it says that it has {frames} frames, but has one page");
        bytes.position = tag(&mut decoder, Tag::StripOffsets, 0)?;
        return ValueEncoding { big_endian, ..encoding }.open(bytes, vec![frames, height, width], "TIFF");
    }

    let mut pages = vec![first];
    for page in (1..count).filter(|_| wanted.is_none()) {
        let Some(other) = select_page(&mut decoder, page).about(format_args!("page {page}"))? else {
            continue;
        };
        let describe = |picture: Picture| {
            format!("{} x {} of {}", picture.height, picture.width, picture.encoding.number.name())
        };
        ensure!(other == picture, "page {page} ({}) is not like page 0 ({})", describe(other), describe(picture); "add [0] to the name to read one page");
        pages.push(page);
    }
    let length = picture.bytes() as u64;
    let least = if is_plain { length.saturating_mul(pages.len() as u64) } else { length / MAX_PACKING_RATIO };
    bytes.require(least, format_args!("{} pages of {height} x {width}", pages.len()))?;

    let mut reading = encoding.reading("TIFF");
    reading.part = wanted.map(|page| page.to_string());
    reading.notes.extend(note.into_iter().chain(picture.note(colour)));
    let shape = if pages.len() > 1 { vec![pages.len(), height, width] } else { vec![height, width] };
    let unpack = move |frame: u64, into: &mut [f64]| {
        let page = pages[frame as usize];
        let mut samples = picture.buffer()?;
        let read = || decoder.seek_to_image(page).and_then(|()| decoder.read_image_bytes(&mut samples));
        decode("TIFF", read)
            .and_then(|()| picture.values(&samples, colour, into))
            .about(format_args!("page {page}"))
    };
    let values = BlockValues::new((height * width) as u64, super::count(&shape), unpack);
    Ok(ImageReader::new(shape, encoding.pixel_type(), reading, values))
}
