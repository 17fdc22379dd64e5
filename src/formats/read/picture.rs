//! What the formats of pictures share: rows of samples, which may be packed into bits or be in colour.

use super::Reading;
use super::encoding::ValueEncoding;
use super::selector::Selector;
use super::values::check_block;
use crate::error::{Result, ensure};
use crate::formats::reserve;

const COLOURS: [&str; 3] = ["red", "green", "blue"];

/// Decides whether a picture with a palette gives its indices, or the greys that they stand for. Returns the greys
/// in the second case.
pub fn palette_greys(palette: &[[u8; 3]], selector: &mut Selector, reading: &mut Reading) -> Option<Vec<u8>> {
    let levels = palette.iter().map(|&[red, green, blue]| (red == green && red == blue).then_some(red));
    let levels: Option<Vec<u8>> = levels.collect();
    // Programs that shrink files may give a grey picture a palette whose indices differ from its greys.
    let is_shuffled = levels
        .as_ref()
        .is_some_and(|levels| levels.iter().zip(0..=255).any(|(&level, index)| level != index));
    let greys = levels.filter(|_| selector.take_flag("grey"));
    if !selector.take_flag("index") && is_shuffled && greys.is_none() {
        let doubt = "it has a palette of greys, and is read by index; add [grey] to the name for the greys, or [index]";
        reading.warnings.push(doubt.into());
    }
    reading
        .notes
        .push(format!("it has a palette, and is read by {}", if greys.is_some() { "grey" } else { "index" }));
    greys
}

/// Replaces indices into a palette by their greys.
pub fn look_up(greys: &[u8], values: &mut [f64]) {
    values.iter_mut().for_each(|value| *value = greys.get(*value as usize).map_or(0.0, |&grey| grey.into()));
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Picture {
    pub width: usize,
    pub height: usize,
    /// The number of samples in a pixel: 1 for grey, 2 for grey and alpha, 3 for colour, and 4 for colour
    /// and alpha.
    pub channels: usize,
    /// Whether each channel is stored as a whole picture of its own.
    pub planar: bool,
    /// The number of bits in a sample. If they are not whole bytes, there is only one channel, and each row
    /// is a stream of bits that begins with the highest.
    pub bits: usize,
    pub encoding: ValueEncoding,
}

impl Picture {
    /// Returns the channel that the selector names, and removes that name from the selector.
    pub fn colour(&self, selector: &mut Selector) -> Option<usize> {
        COLOURS.iter().position(|colour| self.channels >= 3 && selector.take_flag(colour))
    }

    pub fn check(&self) -> Result<()> {
        check_block(&[self.height, self.width])
    }

    pub fn note(&self, colour: Option<usize>) -> Option<String> {
        match (self.channels, colour) {
            (_, Some(colour)) => Some(format!("only its {} channel is read", COLOURS[colour])),
            (3.., None) => Some("it is stored in colour, with red, green and blue equal".into()),
            (2, None) => Some("its alpha channel is ignored".into()),
            _ => None,
        }
    }

    pub fn row_bytes(&self) -> usize {
        (self.width * self.channels * self.bits).div_ceil(8)
    }

    pub fn bytes(&self) -> usize {
        self.height * self.row_bytes()
    }

    /// Allocates a buffer for the samples.
    pub fn buffer(&self) -> Result<Vec<u8>> {
        let mut buffer = reserve(self.bytes())?;
        buffer.resize(self.bytes(), 0);
        Ok(buffer)
    }

    /// Decodes `samples` into one value for each pixel. If no `colour` is chosen, red, green and blue must
    /// be equal.
    pub fn values(&self, samples: &[u8], colour: Option<usize>, into: &mut [f64]) -> Result<()> {
        let Self { width, height, channels, bits, encoding, .. } = *self;
        if bits % 8 != 0 {
            for (row, into) in samples.chunks(self.row_bytes()).zip(into.chunks_mut(width)) {
                for (bit, to) in (0..).step_by(bits).zip(into) {
                    let end = bit + bits;
                    let word = row[bit / 8..end.div_ceil(8)]
                        .iter()
                        .fold(0, |word, &byte| word << 8 | u32::from(byte));
                    *to = f64::from(word >> (end.next_multiple_of(8) - end) & ((1 << bits) - 1));
                }
            }
            return Ok(());
        }
        if channels == 1 {
            encoding.decode(samples, into);
            return Ok(());
        }
        let (size, mut pixel) = (bits / 8, [0.0; 4]);
        let (pixel_step, channel_step) = if self.planar { (1, width * height) } else { (channels, 1) };
        for (index, to) in into.iter_mut().enumerate() {
            for (channel, value) in pixel[..channels].chunks_mut(1).enumerate() {
                encoding.decode(&samples[(index * pixel_step + channel * channel_step) * size..], value);
            }
            ensure!(
                channels < 3 || colour.is_some() || pixel[1..3].iter().all(|other| other.total_cmp(&pixel[0]).is_eq()),
                "it is in colour, first at x {}, y {}", index % width, index / width;
                "say which channel holds the light, by adding [red], [green] or [blue] to the name"
            );
            *to = pixel[colour.unwrap_or(0)];
        }
        Ok(())
    }
}
