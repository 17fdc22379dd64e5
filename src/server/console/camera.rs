//! A raw frame, made small enough to send.

use serde::Serialize;
use strehl_hw::{FrameFormat, PixelType};

use crate::formats::pixel_values;

const LARGEST_SIDE: usize = 400;

/// A reduced frame, in which a pixel's value is `low + step * level`. That is exact for a camera with integer
/// pixels.
#[derive(Serialize)]
pub struct Thumbnail {
    /// The side of the square of camera pixels that one level stands for. The level is the brightest of them,
    /// so that no spot or hot pixel is lost.
    bin: usize,
    low: f32,
    high: f32,
    step: f32,
    #[serde(skip)]
    pub shape: [usize; 2],
    #[serde(skip)]
    pub levels: Vec<u16>,
}

impl Thumbnail {
    pub fn new(format: FrameFormat, pixels: &[u8]) -> Self {
        let bin = format.width.max(format.height).div_ceil(LARGEST_SIDE);
        let shape = [format.height, format.width].map(|side| side.div_ceil(bin));
        let mut brightest = vec![f32::NAN; shape[0] * shape[1]];
        for (y, row) in pixels.chunks(format.row_bytes()).enumerate() {
            let values = pixel_values(format.pixel, row);
            for (kept, values) in brightest[y / bin * shape[1]..].iter_mut().zip(values.chunks(bin)) {
                *kept = values.iter().copied().filter(|value| value.is_finite()).fold(*kept, f32::max);
            }
        }
        let [low, high] = [f32::min, f32::max].map(|pick| brightest.iter().copied().fold(f32::NAN, pick));
        let [low, high] = if low.is_nan() { [0.0; 2] } else { [low, high] };
        let step = match format.pixel {
            PixelType::F32 => (high / 65_535.0 - low / 65_535.0).max(f32::MIN_POSITIVE),
            _ => 1.0,
        };
        let levels = brightest.iter().map(|value| ((value - low) / step + 0.5) as u16).collect();
        Self { bin, low, high, step, shape, levels }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::cast_slice;

    use super::*;

    #[test]
    fn a_large_frame_keeps_its_one_bright_pixel() {
        let mut pixels = vec![-7i16; 4 * 1000];
        pixels[3 * 1000 + 999] = i16::MAX;
        let format = FrameFormat { width: 1000, height: 4, pixel: PixelType::I16 };
        let Thumbnail { bin, low, step, shape, levels, .. } = Thumbnail::new(format, cast_slice(&pixels));
        assert_eq!((bin, shape, low, step), (3, [2, 334], -7.0, 1.0));
        assert_eq!(levels.split_last(), Some((&32_774, &[0; 667][..])));
    }

    #[test]
    fn pixels_that_are_not_finite_spoil_no_scale() {
        let format = FrameFormat { width: 5, height: 1, pixel: PixelType::F32 };
        let thumbnail = Thumbnail::new(format, cast_slice(&[f32::NAN, 1.0, f32::INFINITY, 2.0, 6.0]));
        assert_eq!(thumbnail.levels, [0, 0, 0, 13_107, 65_535]);
    }
}
