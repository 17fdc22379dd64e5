//! Frames from a file or a folder.

use std::path::Path;

use strehl_hw::{Device, DeviceError, Exposure, FrameFormat, FrameSource};

use crate::error::{About, Result};
use crate::formats::ImageReader;
use crate::pipeline::Geometry;

/// A streamed `[frames, height, width]`, or one frame.
pub struct Cube {
    pub name: String,
    reader: Option<ImageReader>,
    format: FrameFormat,
    pub frames: u64,
}

impl Cube {
    pub fn open(path: &Path) -> Result<Self> {
        Self::of(ImageReader::open(path).about(path.display())?, path.display().to_string())
    }

    pub fn of(reader: ImageReader, name: String) -> Result<Self> {
        let [frames, height, width] = reader.cube_shape().about(&name)?;
        let format = FrameFormat { width, height, pixel: reader.pixel_type() };
        Geometry::check_format(format).about(&name)?;
        Ok(Self { name, reader: Some(reader), format, frames: frames as u64 })
    }

    /// No frames yet, of this format.
    pub fn empty(format: FrameFormat) -> Self {
        Self { name: String::new(), reader: None, format, frames: 0 }
    }

    pub fn seek(&mut self, frame: u64) -> Result<()> {
        self.reader
            .iter_mut()
            .try_for_each(|reader| reader.seek(frame * self.format.pixels() as u64))
            .about(&self.name)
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
