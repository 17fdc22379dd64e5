//! Frames from a file or a folder, and their replay.

use std::path::Path;

use strehl_hw::{Device, DeviceError, Exposure, FrameFormat, FrameSource};

use super::Stepper;
use super::results::{Offline, Replayed, Results};
use crate::config::Config;
use crate::error::{About, Result, ensure};
use crate::formats::ImageReader;
use crate::pipeline::{Geometry, Plan};

/// A streamed `[frames, height, width]`, or one frame.
pub struct Cube {
    name: String,
    reader: Option<ImageReader>,
    format: FrameFormat,
    pub frames: u64,
}

impl Cube {
    pub fn open(path: &Path) -> Result<Self> {
        Self::of(ImageReader::open(path).about(path.display())?, path.display().to_string())
    }

    pub(super) fn of(reader: ImageReader, name: String) -> Result<Self> {
        let [frames, height, width] = reader.cube_shape().about(&name)?;
        let format = FrameFormat { width, height, pixel: reader.pixel_type() };
        Geometry::check_format(format).about(&name)?;
        Ok(Self { name, reader: Some(reader), format, frames: frames as u64 })
    }

    /// No frames yet, of this format.
    pub(super) fn empty(format: FrameFormat) -> Self {
        Self { name: String::new(), reader: None, format, frames: 0 }
    }

    pub(super) fn seek(&mut self, frame: u64) -> Result<()> {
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

/// Closes the loop on a cube's frames, from rest. Limits apply; trips only if the rig sets them.
pub fn replay_cube(mut cube: Cube, config: &Config, plan: &Plan, offline: Offline) -> Result<Replayed> {
    let (first, last) = (*offline.range.start(), (*offline.range.end()).min(cube.frames - 1));
    ensure!(
        first <= last,
        "{} has no frame in the range: its frames run from 0 to {}",
        cube.name,
        cube.frames - 1
    );
    cube.seek(first)?;
    let (mut stepper, mut replayed) = Stepper::new(cube, config, plan)?;
    let mut results = Results::new(offline, config, plan)?;
    for frame in first..=last {
        results.carry_on(frame - first, last + 1 - first)?;
        replayed.trip = replayed.trip.or(stepper.step(frame)?);
        results.add(&stepper.servo, &mut replayed)?;
    }
    results.publish().map(|()| replayed)
}
