//! Frames from a file or a folder.

use std::path::Path;

use strehl_hw::{Device, DeviceError, Exposure, FrameFormat, FrameSource};

use crate::error::{About, Result};
use crate::formats::ImageReader;
use crate::pipeline::Geometry;

/// A cube of `[frames, height, width]`, or a single frame, which is read one frame at a time.
pub struct Cube {
    pub name: String,
    reader: Option<ImageReader>,
    format: FrameFormat,
    pub frames: u64,
}

impl Cube {
    pub fn open(path: &Path) -> Result<Self> {
        Self::of(ImageReader::open_frames(path).about(path.display())?, path.display().to_string())
    }

    pub fn of(reader: ImageReader, name: String) -> Result<Self> {
        let [frames, height, width] = reader.cube_shape().about(&name)?;
        let format = FrameFormat { width, height, pixel: reader.pixel_type() };
        Geometry::check_format(format).about(&name)?;
        Ok(Self { name, reader: Some(reader), format, frames: frames as u64 })
    }

    /// Returns a cube of this format that has no frames.
    pub fn empty(format: FrameFormat) -> Self {
        Self { name: String::new(), reader: None, format, frames: 0 }
    }

    pub fn seek(&mut self, frame: u64) -> Result<()> {
        if let Some(reader) = &mut self.reader {
            reader.seek(frame * self.format.pixels() as u64).about(&self.name)?;
        }
        Ok(())
    }
}

impl FrameSource for Cube {
    fn device(&self) -> Device {
        Device::simulated(&self.name)
    }

    fn format(&self) -> FrameFormat {
        self.format
    }

    fn expose(&mut self, _: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        let Some(reader) = &mut self.reader else { return Ok(Exposure::Ended) };
        reader
            .read_pixels(pixels)
            .map_err(|error| DeviceError::new(format!("{}: {}", self.name, error.message)))?;
        Ok(Exposure::Taken)
    }
}
