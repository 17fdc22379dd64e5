//! Reads TIFF and BigTIFF: one picture, or a stack that is read a page at a time.

mod description;
mod pages;
mod stack;

use tiff::ColorType;
use tiff::decoder::{Decoder, Limits};
use tiff::tags::Tag;

use self::description::Description;
use self::pages::{Chain, RelabelledTiff, scan_pages};
use super::bytes::Bytes;
use super::encoding::{NumberType, ValueEncoding};
use super::picture::Picture;
use super::selector::{AS_IS, Selector};
use super::values::{BlockValues, decode};
use super::{ImageReader, Reading};
use crate::error::{About, Error, Result, ensure};

/// An upper bound on how many bytes LZW, deflate or PackBits can pack into one.
const MAX_PACKING_RATIO: u64 = 4096;
/// How many pixels wider than its picture a tile may be.
const MAX_OVERHANG: u64 = 1 << 16;

fn tag(decoder: &mut Decoder<RelabelledTiff>, tag: Tag, default: u64) -> Result<u64> {
    let values = decode("TIFF", || decoder.find_tag_unsigned_vec::<u64>(tag))?;
    Ok(values.and_then(|values| values.first().copied()).unwrap_or(default))
}

/// Moves to a page, and returns its layout. Returns `None` if the page is only a preview of another.
fn select_page(
    decoder: &mut Decoder<RelabelledTiff>,
    page: usize,
    packed_bits: Option<u8>,
) -> Result<Option<Picture>> {
    decode("TIFF", || decoder.seek_to_image(page))?;
    if page > 0 && tag(decoder, Tag::NewSubfileType, 0)? & 1 == 1 {
        return Ok(None);
    }
    let (width, height) = decode("TIFF", || decoder.dimensions())?;
    let (channels, bits) = match decode("TIFF", || decoder.colortype())? {
        ColorType::Gray(bits @ (1..=8 | 16 | 32 | 64)) => (1, usize::from(packed_bits.unwrap_or(bits))),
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
    ensure!(
        packed_bits.is_none() || kind == 'u',
        "its {bits}-bit pixels are signed, which strehl does not read";
        "save it with 16 bits"
    );
    let planar = channels > 1 && tag(decoder, Tag::PlanarConfiguration, 1)? == 2;
    // The decoder makes room for a whole row of a tile, even where that lies outside the picture.
    let tile_width = tag(decoder, Tag::TileWidth, 0)?;
    ensure!(
        tile_width <= u64::from(width) + MAX_OVERHANG,
        "it is damaged: its tiles are {tile_width} pixels wide, and the picture only {width}"
    );
    let (width, height) = (width as usize / usize::from(packed_bits.unwrap_or(1)), height as usize);
    let picture = Picture { width, height, channels, planar, bits, encoding: ValueEncoding::native(number) };
    picture.check().map(|()| Some(picture))
}

/// Applies ImageJ's offset for signed pixels. Any other calibration is applied only if the user asks for it.
fn calibrated(
    encoding: ValueEncoding,
    description: &Description,
    selector: &mut Selector,
) -> (ValueEncoding, Option<String>) {
    let Some(line) = description.calibration.filter(|_| !selector.take_flag("stored")) else {
        return (encoding, None);
    };
    let is_signed = line == Some((-32768.0, 1.0)) && encoding.number == NumberType::U16;
    let doubt = "ImageJ's calibration of its values is not applied; add [stored] to the name to say so";
    match line {
        Some((zero, scale)) if selector.take_flag("calibrated") || is_signed => {
            (ValueEncoding { zero, scale, ..encoding }, None)
        }
        Some(_) => (encoding, Some(format!("{doubt}, or [calibrated] to apply it"))),
        None => (encoding, Some(doubt.into())),
    }
}

/// A TIFF whose first page, or the page that was asked for, has been looked at.
struct TiffFile {
    bytes: Bytes,
    big_endian: bool,
    decoder: Decoder<RelabelledTiff>,
    picture: Picture,
    is_compressed: bool,
    reading: Reading,
}

impl TiffFile {
    /// Some programs write one page, and put the other frames straight after its data. Returns how many frames
    /// would exactly fill the file, or 1.
    fn frames_that_fit(&mut self) -> Result<usize> {
        let start = tag(&mut self.decoder, Tag::StripOffsets, u64::MAX)?;
        let (left, each) = (self.bytes.max_length().saturating_sub(start), self.picture.bytes() as u64);
        let is_directory_before = self.decoder.ifd_pointer().is_some_and(|directory| directory.0 < start);
        let fits = self.is_streamable() && is_directory_before && left.is_multiple_of(each);
        Ok(if fits { (left / each).max(1) as usize } else { 1 })
    }

    fn is_streamable(&self) -> bool {
        !self.is_compressed && self.picture.channels == 1 && self.picture.bits.is_multiple_of(8)
    }

    fn open_frames_after_one_page(mut self, frames: usize) -> Result<ImageReader> {
        ensure!(
            self.is_streamable(),
            "it says that it has {frames} frames, but has one page";
            "add [0] to the name to read that page"
        );
        self.bytes.position = tag(&mut self.decoder, Tag::StripOffsets, 0)?;
        let Picture { width, height, encoding, .. } = self.picture;
        let encoding = ValueEncoding { big_endian: self.big_endian, ..encoding };
        Ok(ImageReader {
            reading: self.reading,
            ..encoding.open(self.bytes, vec![frames, height, width], "TIFF")?
        })
    }

    /// Lists the pages that are not previews. All must be like the first, whose layout is `first`.
    fn like_pages(&mut self, packed_bits: &[Option<u8>], first: Picture) -> Result<Vec<usize>> {
        let describe = |picture: Picture| {
            format!("{} x {} of {}", picture.height, picture.width, picture.encoding.number.name())
        };
        let mut pages = vec![0];
        for (page, &bits) in packed_bits.iter().enumerate().skip(1) {
            if let Some(other) =
                select_page(&mut self.decoder, page, bits).about(format_args!("page {page}"))?
            {
                ensure!(
                    other == first,
                    "page {page} ({}) is not like page 0 ({})", describe(other), describe(first);
                    "add [0] to the name to read one page"
                );
                pages.push(page);
            }
        }
        Ok(pages)
    }

    fn open_pages(self, pages: Vec<usize>, colour: Option<usize>) -> Result<ImageReader> {
        let Self { bytes, mut decoder, picture, is_compressed, reading, .. } = self;
        let (Picture { width, height, encoding, .. }, length) = (picture, picture.bytes() as u64);
        let least = if is_compressed {
            length / MAX_PACKING_RATIO
        } else {
            length.saturating_mul(pages.len() as u64)
        };
        bytes.require(least, format_args!("{} pages of {height} x {width}", pages.len()))?;
        let shape = if pages.len() > 1 { vec![pages.len(), height, width] } else { vec![height, width] };
        let unpack = move |frame: u64, into: &mut [f64]| {
            let (page, mut samples) = (pages[frame as usize], picture.buffer()?);
            let read = || decoder.seek_to_image(page).and_then(|()| decoder.read_image_bytes(&mut samples));
            decode("TIFF", read)
                .and_then(|()| picture.values(&samples, colour, into))
                .about(format_args!("page {page}"))
        };
        let values = BlockValues::new((height * width) as u64, super::count(&shape), unpack);
        Ok(ImageReader::new(shape, encoding.pixel_type(), reading, values))
    }
}

pub fn open(mut bytes: Bytes, mut selector: Selector) -> Result<ImageReader> {
    let big_endian = bytes.first_bytes()?.starts_with(b"MM");
    let Chain { packed_bits, changes, has_palette, descriptions, metamorph_frames } =
        scan_pages(bytes.clone(), big_endian)?;
    let count = packed_bits.len();
    let note = has_palette.then(|| "its palette is ignored, and the stored numbers are read".to_owned());
    let mut limits = Limits::default();
    limits.intermediate_buffer_size = limits.intermediate_buffer_size.max(bytes.max_length() as usize);
    let mut decoder = decode("TIFF", || Decoder::new(RelabelledTiff { bytes: bytes.clone(), changes }))?
        .with_limits(limits);
    let description = Description::read(&bytes, &descriptions, count)?;

    let wanted = selector.take_first(|word| word.parse::<usize>().ok());
    ensure!(wanted.is_none_or(|page| page < count), "its pages run from [0] to [{}]", count - 1);
    let first = wanted.unwrap_or(0);
    let stored = select_page(&mut decoder, first, packed_bits[first])?
        .ok_or_else(|| Error::new(format!("[{first}] is only a preview")))?;
    let (encoding, doubt) = calibrated(stored.encoding, &description, &mut selector);
    let (picture, colour) = (Picture { encoding, ..stored }, stored.colour(&mut selector));
    let mut reading = Reading { part: wanted.map(|page| page.to_string()), ..encoding.reading("TIFF") };
    reading.notes.extend(note.into_iter().chain(picture.note(colour)));
    reading.warnings.extend(doubt);
    let is_compressed = tag(&mut decoder, Tag::Compression, 1)? != 1;
    let mut file = TiffFile { bytes, big_endian, decoder, picture, is_compressed, reading };
    if wanted.is_some() {
        selector.refuse("one page of this TIFF")?;
        return file.open_pages(vec![first], colour);
    }

    let declared = description.frames.or(metamorph_frames).filter(|_| count == 1);
    let fitting = if count == 1 && declared.is_none() { file.frames_that_fit()? } else { 1 };
    let frames = declared.unwrap_or(if selector.take_flag("all-frames") { fitting } else { 1 });
    if frames < fitting {
        file.reading.warnings.push(format!(
            "it has one page, and data for {fitting} frames; add [all-frames] to the name to read them, or [0] for the page"
        ));
    }
    let (reader, pages) = if frames > 1 {
        (file.open_frames_after_one_page(frames)?, None)
    } else {
        let pages = file.like_pages(&packed_bits, stored)?;
        (file.open_pages(pages.clone(), colour)?, Some(pages))
    };
    let as_is = selector.take_flag(AS_IS);
    let page_of = |frame: usize| pages.as_ref().map_or(frame, |pages| pages[frame]);
    let reader = stack::select(reader, description.axes, page_of, &mut selector, as_is)?;
    selector.refuse("this TIFF")?;
    Ok(if description.is_numpy_array { reader } else { reader.frames_first() })
}
