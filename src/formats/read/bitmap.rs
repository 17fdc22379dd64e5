//! Reads BMP, and PGM with its relatives, as the numbers that the camera gave.

use std::io::{BufReader, Read, Seek};

use image::ImageDecoder;
use image::codecs::bmp::BmpDecoder;
use image::codecs::pnm::{PnmDecoder, PnmSubtype, SampleEncoding};

use super::bytes::Bytes;
use super::encoding::{NumberType, ValueEncoding};
use super::picture::{Picture, look_up, palette_greys};
use super::selector::{AS_IS, Selector};
use super::values::{BlockValues, decode};
use super::{ImageReader, Reading, text};
use crate::error::Result;

/// The lengths of the headers that the versions of BMP have.
const BMP_HEADERS: [u8; 7] = [12, 40, 52, 56, 64, 108, 124];
/// A run of a compressed BMP packs at most this many pixels into a byte.
const MAX_RUN_RATIO: u64 = 128;

pub fn is_bmp(start: &[u8]) -> bool {
    let header = start.get(14..18);
    start.starts_with(b"BM") && matches!(header, Some([length, 0, 0, 0]) if BMP_HEADERS.contains(length))
}

/// Whether a file is PGM or PPM. A table of text may be headed `P2` too, so a file that looks like text must be
/// such a picture from its first byte to its last.
pub fn is_pnm(bytes: &Bytes, start: &[u8]) -> bool {
    let is_whole_picture = || -> Result<bool> {
        let decoder = start_pnm(bytes)?;
        let picture = picture_of(&decoder)?;
        let (rest, header) = decoder.into_inner();
        let samples = picture.width * picture.height * picture.channels;
        if header.subtype().sample_encoding() == SampleEncoding::Binary {
            return Ok(rest.bytes().count() == picture.bytes());
        }
        let are_digits = rest.bytes().map_while(Result::ok).map(|byte| !byte.is_ascii_whitespace());
        let (words, _) =
            are_digits.fold((0, false), |(words, was), is| (words + usize::from(is && !was), is));
        Ok(words == samples)
    };
    matches!(start, [b'P', b'2' | b'3' | b'5' | b'6', space, ..] if space.is_ascii_whitespace())
        && (!text::recognises(start) || is_whole_picture().unwrap_or(false))
}

fn picture_of(decoder: &impl ImageDecoder) -> Result<Picture> {
    let ((width, height), colour) = (decoder.dimensions(), decoder.color_type());
    let channels = usize::from(colour.channel_count());
    let bits = usize::from(colour.bits_per_pixel()) / channels;
    let encoding = ValueEncoding::native(if bits == 16 { NumberType::U16 } else { NumberType::U8 });
    let picture =
        Picture { width: width as usize, height: height as usize, channels, planar: false, bits, encoding };
    picture.check().map(|()| picture)
}

fn reader_of(
    picture: Picture,
    reading: Reading,
    unpack: impl Fn(&mut [f64]) -> Result<()> + Send + Sync + 'static,
) -> ImageReader {
    let pixels = (picture.width * picture.height) as u64;
    let values = BlockValues::new(pixels, pixels, move |_, into: &mut [f64]| unpack(into));
    ImageReader::new(vec![picture.height, picture.width], picture.encoding.pixel_type(), reading, values)
}

fn start_bmp(bytes: &Bytes) -> Result<BmpDecoder<BufReader<Bytes>>> {
    let mut decoder = decode("BMP", || BmpDecoder::new(BufReader::new(bytes.clone())))?;
    // The decoder can give the indices only of plain bytes. For any other palette it gives the colours.
    let has_plain_bytes = bytes.clone().has_at(28, &[8, 0, 0, 0, 0, 0]);
    decoder.set_indexed_color(has_plain_bytes && decoder.get_palette().is_some());
    Ok(decoder)
}

pub fn open_bmp(bytes: Bytes, mut selector: Selector) -> Result<ImageReader> {
    let decoder = start_bmp(&bytes)?;
    let picture = picture_of(&decoder)?;
    let (width, height) = (picture.width, picture.height);
    // The oldest header has its bits in another place, and no compression.
    let is_oldest = bytes.clone().has_at(14, &[12]);
    let mut header = bytes.clone();
    header.position = if is_oldest { 24 } else { 28 };
    let (bits, has_runs) =
        (header.unsigned(2, false)?, !is_oldest && matches!(header.unsigned(4, false)?, 1 | 2));
    let pixels = (width * height) as u64;
    bytes.require(
        if has_runs { pixels / MAX_RUN_RATIO } else { pixels * bits / 8 },
        format_args!("{height} x {width} pixels"),
    )?;
    let (colour, mut reading) = (picture.colour(&mut selector), picture.encoding.reading("BMP"));
    reading.notes.extend(picture.note(colour));
    // The decoder pads a short palette with black.
    let palette = decoder.get_palette().filter(|_| picture.channels == 1).map(|palette| {
        &palette[..palette.iter().rposition(|&colour| colour != [0; 3]).map_or(1, |last| last + 1)]
    });
    let greys = palette.and_then(|palette| palette_greys(palette, &mut selector, &mut reading));
    selector.refuse("this BMP")?;
    Ok(reader_of(picture, reading, move |into| {
        let (decoder, mut samples) = (start_bmp(&bytes)?, picture.buffer()?);
        decode("BMP", || decoder.read_image(&mut samples))?;
        picture.values(&samples, colour, into)?;
        if let Some(greys) = &greys {
            look_up(greys, into);
        }
        Ok(())
    }))
}

fn start_pnm(bytes: &Bytes) -> Result<PnmDecoder<BufReader<Bytes>>> {
    decode("PGM", || PnmDecoder::new(BufReader::new(bytes.clone())))
}

pub fn open_pnm(bytes: Bytes, mut selector: Selector) -> Result<ImageReader> {
    let decoder = start_pnm(&bytes)?;
    let (picture, is_grey) = (picture_of(&decoder)?, matches!(decoder.subtype(), PnmSubtype::Graymap(_)));
    let (colour, as_is) = (picture.colour(&mut selector), selector.take_flag(AS_IS));
    selector.refuse("this picture")?;
    let mut reading = picture.encoding.reading(if is_grey { "PGM" } else { "PPM" });
    reading.notes.extend(picture.note(colour));
    let (width, height) = (picture.width, picture.height);
    let (mut rest, header) = decoder.into_inner();
    let is_binary = header.subtype().sample_encoding() == SampleEncoding::Binary;
    let mut samples = bytes.clone();
    samples.position = rest.stream_position()?;
    let least = if is_binary { picture.bytes() } else { width * height * picture.channels };
    samples.require(least as u64, format_args!("{height} x {width} pixels"))?;
    if is_binary && !as_is && samples.clone().has_at(samples.position + least as u64, b"P") {
        let doubt = format!(
            "more pictures follow, and only the first is read; split the file, or add [{AS_IS}] to the name"
        );
        reading.warnings.push(doubt);
    }
    if is_binary {
        // The decoder would stretch the samples to the range of their type.
        let picture = Picture { encoding: ValueEncoding { big_endian: true, ..picture.encoding }, ..picture };
        return Ok(reader_of(picture, reading, move |into| {
            let mut stored = picture.buffer()?;
            samples.clone().fill(&mut stored)?;
            picture.values(&stored, colour, into)
        }));
    }
    let (stored_most, stretched_most) =
        (f64::from(header.maximal_sample()), f64::from((1 << picture.bits) - 1));
    Ok(reader_of(picture, reading, move |into| {
        let (decoder, mut stretched) = (start_pnm(&bytes)?, picture.buffer()?);
        decode("PGM", || decoder.read_image(&mut stretched))?;
        picture.values(&stretched, colour, into)?;
        into.iter_mut().for_each(|value| *value = (*value * stored_most / stretched_most).round());
        Ok(())
    }))
}
