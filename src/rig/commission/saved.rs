//! Slopes from a saved file: as it holds them, or measured in its frames.

use std::path::Path;

use strehl_hw::{Delivery, FrameSource, SteppedCamera};

use super::Calibrator;
use crate::calibrate::{Meter, Viewer};
use crate::error::{About, Result, ensure};
use crate::formats::ImageReader;
use crate::pipeline::Plan;
use crate::telemetry::{Cube, RecordingReader};

const MAX_SLOPES: usize = 131_072;

enum SlopeSource {
    Rows(Box<ImageReader>),
    Frames(Box<SteppedCamera<Cube>>, Box<Meter>),
}

/// A file of `[rows, slopes]`, or of `[rows, height, width]`. It is read a row at a time.
pub struct SavedSlopes {
    source: SlopeSource,
    name: String,
    pub rows: usize,
    pub width: usize,
    /// The plan that measures the frames, if the file holds frames.
    pub sensor: Option<Plan>,
}

impl SavedSlopes {
    pub fn open(path: &Path, calibrator: &Calibrator) -> Result<Self> {
        let name = path.display().to_string();
        let reader =
            (!RecordingReader::is_in(path)).then(|| ImageReader::open(path)).transpose().about(&name)?;
        if let Some(reader) = reader
            && let [rows, width] = *reader.shape()
        {
            ensure!(width <= MAX_SLOPES, "{name} has {width} slopes, and the limit is {MAX_SLOPES}");
            return Ok(Self { source: SlopeSource::Rows(reader.into()), name, rows, width, sensor: None });
        }
        let cube = Cube::open(path)?;
        let (rows, plan) = (cube.frames as usize, calibrator.sensor(cube.format())?);
        let camera = SteppedCamera::new(cube, Delivery::default())?;
        let source = SlopeSource::Frames(camera.into(), Meter::new(&plan)?.into());
        Ok(Self { source, name, rows, width: plan.slopes(), sensor: Some(plan) })
    }

    pub fn next_row(&mut self) -> Result<Vec<f32>> {
        match &mut self.source {
            SlopeSource::Rows(reader) => {
                let mut row = vec![0.0; self.width];
                reader.read(&mut row, |value| value as f32).about(&self.name)?;
                ensure!(
                    row.iter().all(|slope| slope.is_finite()),
                    "{} has a slope that is not finite",
                    self.name
                );
                Ok(row)
            }
            SlopeSource::Frames(camera, meter) => {
                let mut viewer = Viewer::new(&mut **camera);
                viewer.look()?;
                Ok(meter.measure(viewer.pixels())?.to_vec())
            }
        }
    }
}
