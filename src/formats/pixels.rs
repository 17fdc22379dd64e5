//! Turns a camera's raw pixels into numbers.

use strehl_hw::PixelType;

/// The bytes are in the host's order, and need not be aligned.
pub fn pixel_values(pixel: PixelType, bytes: &[u8]) -> Vec<f32> {
    let pairs = bytes.as_chunks().0.iter().copied();
    match pixel {
        PixelType::U8 => bytes.iter().copied().map(f32::from).collect(),
        PixelType::U16 => pairs.map(u16::from_ne_bytes).map(f32::from).collect(),
        PixelType::I16 => pairs.map(i16::from_ne_bytes).map(f32::from).collect(),
        PixelType::F32 => bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect(),
    }
}
