//! Frames from a file, a folder of files or a recording.

use std::path::Path;

use strehl_hw::{Device, DeviceError, Exposure, FrameFormat, FrameSource};

use super::RecordingReader;
use super::manifest::segment_folder;
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::formats::ImageReader;
use crate::pipeline::Geometry;
use crate::realtime::Fate;

/// A cube of `[frames, height, width]`, or a single frame, which is read one frame at a time.
pub struct Cube {
    pub name: String,
    reader: Option<ImageReader>,
    recorded: Option<RecordedFrames>,
    format: FrameFormat,
    pub frames: u64,
}

/// The measured frames of a recording. Its other turns have no pixels worth reading.
struct RecordedFrames {
    recording: RecordingReader,
    /// The segment and the row of each frame that has yet to be read.
    left: std::vec::IntoIter<(usize, u64)>,
    open_segment: Option<usize>,
}

impl Cube {
    pub fn open(path: &Path) -> Result<Self> {
        if RecordingReader::is_in(path) {
            return Self::of_recording(RecordingReader::open(path)?);
        }
        Self::of(ImageReader::open_frames(path).about(path.display())?, path.display().to_string())
    }

    pub fn of(reader: ImageReader, name: String) -> Result<Self> {
        let [frames, height, width] = reader.cube_shape().about(&name)?;
        let format = FrameFormat { width, height, pixel: reader.pixel_type() };
        Geometry::check_format(format).about(&name)?;
        Ok(Self { name, reader: Some(reader), recorded: None, format, frames: frames as u64 })
    }

    fn of_recording(recording: RecordingReader) -> Result<Self> {
        let (name, mut rows) = (recording.folder.display().to_string(), Vec::new());
        ensure!(recording.manifest.pixels, "{name} was recorded without pixels, so it has no frames");
        for segment in 0..recording.manifest.segments.len() {
            if let Some(damage) = recording.first_damaged(&segment_folder(segment)) {
                return Err(Error::of(ErrorKind::Damaged, damage));
            }
            let Some(mut turns) = recording.turns(segment)? else { continue };
            for row in 0..turns.left {
                rows.extend(
                    turns.next()?.filter(|turn| turn.row.fate == Fate::Measured).map(|_| (segment, row)),
                );
            }
        }
        ensure!(!rows.is_empty(), "{name} has no measured frame");
        let (format, frames) = (recording.manifest.frame, rows.len() as u64);
        let recorded = RecordedFrames { recording, left: rows.into_iter(), open_segment: None };
        Ok(Self { name, reader: None, recorded: Some(recorded), format, frames })
    }

    /// Returns a cube of this format that has no frames.
    pub fn empty(format: FrameFormat) -> Self {
        Self { name: String::new(), reader: None, recorded: None, format, frames: 0 }
    }

    /// Goes to a frame of the file that is open.
    pub fn seek(&mut self, frame: u64) -> Result<()> {
        if let Some(reader) = &mut self.reader {
            reader.seek(frame * self.format.pixels() as u64).about(&self.name)?;
        }
        Ok(())
    }

    fn read(&mut self, pixels: &mut [u8]) -> Result<Exposure> {
        if let Some(RecordedFrames { recording, left, open_segment }) = &mut self.recorded {
            let Some((segment, row)) = left.next() else { return Ok(Exposure::Ended) };
            if open_segment.replace(segment) != Some(segment) {
                self.reader = Some(recording.frames(segment)?);
            }
            self.seek(row)?;
        }
        let Some(reader) = &mut self.reader else { return Ok(Exposure::Ended) };
        reader.read_pixels(pixels).about(&self.name).map(|()| Exposure::Taken)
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
        self.read(pixels).map_err(|error| DeviceError::new(error.message))
    }
}
