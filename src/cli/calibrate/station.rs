//! What a step works with: the rig, its calibration folder and, once they are asked for, its devices.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use strehl_hw::{Delivery, FrameFormat, FrameSource, SteppedCamera};
use strehl_sim::Light;

use super::Place;
use super::hardware::Hardware;
use crate::calibrate::{Folder, Latency, MeanFrame, Viewer};
use crate::cli::Terminal;
use crate::config::{CameraDriver, Config, MirrorConfig, Stated, Step, Values};
use crate::error::{Error, Result, ensure};
use crate::pipeline::{Plan, Stamp, Supplied, load_values};
use crate::telemetry::Cube;

/// Frames in a mean, unless a step asks for another number.
pub const AVERAGED: usize = 100;

pub struct Station<'a> {
    pub terminal: &'a Terminal,
    /// The rig as its user wrote it. With no rig, every key has its default.
    pub stated: Stated,
    pub folder: Folder,
    pub has_rig: bool,
    hardware: Option<Hardware>,
    stop: Arc<AtomicBool>,
}

impl<'a> Station<'a> {
    /// Locks the folder. No device is opened yet.
    pub fn open(place: &Place, terminal: &'a Terminal) -> Result<Self> {
        let (origin, settings) = (place.rig.origin().ok(), place.rig.overrides.settings());
        let stated = match &origin {
            Some(origin) => Stated::read(origin, &settings)?,
            None => Stated::default().with(&settings)?,
        };
        let path = place.out.as_ref().or(stated.folder.as_ref()).ok_or_else(|| {
            Error::new("there is nowhere to put the result").help("add --out DIR, or --config FILE")
        })?;
        let folder = Folder::open(path)?;
        Ok(Self { terminal, stated, folder, has_rig: origin.is_some(), hardware: None, stop: Arc::default() })
    }

    /// The rig, completed with what the steps so far have found.
    pub fn config(&self) -> Result<Config> {
        self.stated.completed(&self.folder.calibration, &self.folder.paths)
    }

    /// Where to read a file of the calibration, such as `interaction_matrix.fits`.
    pub fn file(&self, name: &str) -> Option<&PathBuf> {
        self.folder.paths.get(name)
    }

    /// A figure of an earlier step, such as `dead_actuators` of the interaction.
    pub fn figure(&self, step: Step, key: &str) -> Option<&serde_json::Value> {
        self.folder.calibration.steps.get(&step)?.figures.get(key)
    }

    pub fn check_interrupt(&self) -> Result<()> {
        ensure!(!self.stop.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }

    /// The rig's devices, which the first call opens.
    pub fn hardware(&mut self) -> Result<&mut Hardware> {
        ensure!(self.has_rig, "there is nothing to measure"; "name a saved file, or add --config FILE to use a rig's devices");
        let hardware = match self.hardware.take() {
            Some(hardware) => hardware,
            None => Hardware::open(&self.stated.config)?,
        };
        self.stop = hardware.stop.clone();
        Ok(self.hardware.insert(hardware))
    }

    /// `stamp`, with the names of the devices if they were used.
    pub fn sign(&self, stamp: Stamp) -> Stamp {
        self.hardware.iter().fold(stamp, |stamp, hardware| hardware.sign(stamp))
    }

    /// How many frames to wait after a command, if the latency has been measured.
    pub fn settle_frames(&self) -> Option<u64> {
        self.figure(Step::Latency, "settle_frames")?.as_u64().map(Latency::wait_after)
    }

    /// Calls `view` with a file's frames and their number or, with no file, with the camera under this
    /// light and `frames`. Under the calibration source the mirror is flat.
    pub fn view<T>(
        &mut self,
        file: Option<&Path>,
        light: Light,
        frames: usize,
        view: impl FnOnce(&mut Viewer, usize) -> Result<T>,
    ) -> Result<T> {
        if let Some(file) = file {
            let cube = Cube::open(file)?;
            let frames = cube.frames as usize;
            return view(&mut Viewer::new(&mut SteppedCamera::new(cube, Delivery::default())?), frames);
        }
        let (settle_frames, hardware) = (self.settle_frames(), self.hardware()?);
        if light == Light::Lamp && hardware.has_mirror() {
            return view(&mut hardware.probe(settle_frames)?.into_viewer(), frames);
        }
        view(&mut hardware.viewer(light)?, frames)
    }

    /// The mean of those frames.
    pub fn mean_frame(&mut self, file: Option<&Path>, light: Light, frames: usize) -> Result<MeanFrame> {
        let mut progress = self.terminal.progress("averaging");
        self.view(file, light, frames, |viewer, frames| viewer.mean(frames, &mut progress))
    }

    /// The format of a file's frames or, with no file, of the camera's.
    pub fn format(&mut self, file: Option<&Path>) -> Result<FrameFormat> {
        match file {
            Some(file) => Ok(Cube::open(file)?.format()),
            None => Ok(self.hardware()?.format()),
        }
    }

    /// The rig's way from pixels to slopes, with no reference, matrix or mirror. Until its sites have
    /// been found, a simulated bench has those of its drawings.
    pub fn sensor(&self, format: FrameFormat) -> Result<Plan> {
        let mut config =
            Config { mirror: MirrorConfig::default(), control: Default::default(), ..self.config()? };
        (config.sensor.reference, config.sensor.offset) = (None, None);
        let layout =
            (config.camera.driver == Some(CameraDriver::Sim)).then(|| config.sim.layout()).transpose()?;
        let sites = layout
            .filter(|layout| layout.format.pixels() == format.pixels())
            .map(|layout| crate::rig::sites_of(layout.sites));
        Plan::load(&config, format, Supplied { sites, positions: None, actuators: Some(1), seed: Some(0) })
    }

    /// `pixels.dark` or `pixels.flat_field`, if the rig or its folder has it.
    pub fn pixel_array(
        &self,
        key: &str,
        values: &Option<Values>,
        format: FrameFormat,
    ) -> Result<Option<Vec<f32>>> {
        values.as_ref().map(|values| load_values(key, values, &[format.height, format.width])).transpose()
    }

    /// The sensor's image as the loop will see it, but for the threshold: `(raw - dark) * flat_field`.
    /// From the camera, it is that of the calibration source with the mirror flat.
    pub fn sensor_image(&mut self, file: Option<&Path>) -> Result<MeanFrame> {
        let (mut image, pixels) = (self.mean_frame(file, Light::Lamp, AVERAGED)?, self.config()?.pixels);
        if let Some(dark) = self.pixel_array("pixels.dark", &pixels.dark, image.format)? {
            image.mean.iter_mut().zip(dark).for_each(|(mean, dark)| *mean -= dark);
        }
        if let Some(factors) = self.pixel_array("pixels.flat_field", &pixels.flat_field, image.format)? {
            for ((mean, noise), factor) in image.mean.iter_mut().zip(&mut image.noise).zip(factors) {
                (*mean, *noise) = (*mean * factor, *noise * factor.abs());
            }
        }
        Ok(image)
    }

    /// Lets go of the devices, which parks the mirror.
    pub fn release(&mut self) -> Result<()> {
        self.hardware.take().map_or(Ok(()), |mut hardware| hardware.park())
    }

    /// The same, at the end of some work. Neither's failure hides the other's.
    pub fn release_after<T>(&mut self, work: Result<T>) -> Result<T> {
        match (work, self.release()) {
            (Err(error), Err(parking)) => {
                self.terminal.error(&error);
                Err(parking)
            }
            (Err(_), Ok(())) if self.check_interrupt().is_err() => {
                Err(Error::new("interrupted: the mirror is at rest, and the calibration is as it was"))
            }
            (work, parking) => parking.and(work),
        }
    }
}
