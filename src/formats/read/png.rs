//! Reads a PNG's samples as they are stored. No gamma is applied, and a picture with a palette gives its
//! indices.

use std::io::BufReader;

use png::{ColorType, Decoder};

use super::ImageReader;
use super::bytes::{Bytes, MAX_DEFLATE_RATIO};
use super::encoding::{NumberType, ValueEncoding};
use super::picture::{Picture, look_up, palette_greys};
use super::selector::Selector;
use super::values::{BlockValues, decode};
use crate::error::{Result, ensure};

fn start_decoder(bytes: &Bytes) -> Result<png::Reader<BufReader<Bytes>>> {
    let mut decoder = Decoder::new(BufReader::new(bytes.clone()));
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    decode("PNG", || decoder.read_info())
}

pub fn open(bytes: Bytes, mut selector: Selector) -> Result<ImageReader> {
    let reader = start_decoder(&bytes)?;
    let info = reader.info();
    let (width, height, bits) = (info.width as usize, info.height as usize, info.bit_depth as usize);
    let encoding = ValueEncoding::new(if bits == 16 { NumberType::U16 } else { NumberType::U8 }, true);
    let picture =
        Picture { width, height, channels: info.color_type.samples(), planar: false, bits, encoding };
    picture.check()?;
    ensure!(
        picture.bytes() as u64 / MAX_DEFLATE_RATIO <= bytes.max_length(),
        "it is truncated: {height} x {width} pixels cannot be packed into {} bytes",
        bytes.max_length()
    );
    ensure!(
        info.animation_control.is_none_or(|animation| animation.num_frames <= 1),
        "it is an animation";
        "save it as a TIFF stack"
    );
    let colour = picture.colour(&mut selector);
    let mut reading = encoding.reading("PNG");
    reading.notes.extend(picture.note(colour));

    let palette = info.palette.as_deref().filter(|_| info.color_type == ColorType::Indexed);
    let greys = palette.and_then(|palette| palette_greys(palette.as_chunks().0, &mut selector, &mut reading));
    selector.refuse("this PNG")?;

    let unpack = move |_, into: &mut [f64]| {
        let mut reader = start_decoder(&bytes)?;
        let mut samples = picture.buffer()?;
        decode("PNG", || reader.next_frame(&mut samples))?;
        picture.values(&samples, colour, into)?;
        if let Some(greys) = &greys {
            look_up(greys, into);
        }
        Ok(())
    };
    let pixels = (width * height) as u64;
    Ok(ImageReader::new(
        vec![height, width],
        encoding.pixel_type(),
        reading,
        BlockValues::new(pixels, pixels, unpack),
    ))
}
