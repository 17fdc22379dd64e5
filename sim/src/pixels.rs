//! Turns counts into raw pixels.

use strehl_hw::PixelType;

use crate::phasor::ROUNDER;

/// A `u8` pixel holds the top eight bits of a twelve-bit count.
const COUNTS_PER_U8: f32 = 16.0;

/// Stores `counts` as `pixel`s. Whole-number types round, and stop at the ends of their range.
pub(crate) fn encode(counts: &[f32], pixel: PixelType, bytes: &mut [u8]) {
    let whole = |count: f32, low: f32, high: f32| (count.clamp(low, high) + ROUNDER).to_bits();
    match pixel {
        PixelType::U8 => store(counts, bytes, |count| [whole(count / COUNTS_PER_U8, 0.0, 255.0) as u8]),
        PixelType::U16 => store(counts, bytes, |count| (whole(count, 0.0, 65_535.0) as u16).to_ne_bytes()),
        PixelType::I16 => {
            store(counts, bytes, |count| (whole(count, -32_768.0, 32_767.0) as i16).to_ne_bytes())
        }
        PixelType::F32 => store(counts, bytes, f32::to_ne_bytes),
    }
}

fn store<const N: usize>(counts: &[f32], bytes: &mut [u8], convert: impl Fn(f32) -> [u8; N]) {
    bytes.as_chunks_mut().0.iter_mut().zip(counts).for_each(|(pixel, &count)| *pixel = convert(count));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded<T: bytemuck::Pod>(pixel: PixelType) -> [T; 5] {
        let mut pixels = [T::zeroed(); 5];
        encode(&[-1e9, -3.4, 31.6, 3200.0, 1e9], pixel, bytemuck::cast_slice_mut(&mut pixels));
        pixels
    }

    #[test]
    fn whole_number_pixels_round_and_saturate() {
        assert_eq!(encoded::<u8>(PixelType::U8), [0, 0, 2, 200, 255]);
        assert_eq!(encoded::<u16>(PixelType::U16), [0, 0, 32, 3200, 65_535]);
        assert_eq!(encoded::<i16>(PixelType::I16), [-32_768, -3, 32, 3200, 32_767]);
        assert_eq!(encoded::<f32>(PixelType::F32), [-1e9, -3.4, 31.6, 3200.0, 1e9]);
    }
}
