//! What a step works with: the rig, its calibration folder and, once they are asked for, its devices.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use strehl_hw::{Delivery, FrameFormat, SteppedCamera};
use strehl_sim::Light;

use super::Place;
use crate::calibrate::{Folder, MeanFrame, Viewer};
use crate::cli::{Terminal, signals};
use crate::config::{Config, Stated, Step, Values};
use crate::error::{Error, Result, ensure};
use crate::pipeline::load_values;
use crate::rig::{Pace, Rig};
use crate::telemetry::Cube;

/// Frames in a mean, unless a step asks for another number.
pub const AVERAGED: usize = 100;

pub struct Station<'a> {
    pub terminal: &'a Terminal,
    /// The rig as its user wrote it. With no rig, every key has its default.
    pub stated: Stated,
    pub folder: Folder,
    has_rig: bool,
    devices: Option<Rig>,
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
        Ok(Self { terminal, stated, folder, has_rig: origin.is_some(), devices: None, stop: Arc::default() })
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

    /// The mean of a file's frames or, with no file, of `frames` from the camera under this light.
    pub fn mean_frame(&mut self, file: Option<&Path>, light: Light, frames: usize) -> Result<MeanFrame> {
        let mut progress = self.terminal.progress("averaging");
        if let Some(file) = file {
            let cube = Cube::open(file)?;
            let frames = cube.frames as usize;
            return Viewer::new(&mut SteppedCamera::new(cube, Delivery::default())?)
                .mean(frames, &mut progress);
        }
        ensure!(self.has_rig, "there are no frames"; "name a file of them, or add --config FILE to use a camera");
        if self.devices.is_none() {
            self.devices = Some(Rig::open(self.stated.config.clone(), Pace::Lockstep, &mut |_, _| ())?);
            self.stop = signals::stop_flag()?;
        }
        let devices = self.devices.as_mut().unwrap();
        devices.panel.iter().for_each(|panel| panel.set_light(light));
        let mut viewer = Viewer::new(&mut *devices.camera);
        viewer.stop = self.stop.clone();
        viewer.mean(frames, &mut progress)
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
        self.devices = None;
        Ok(())
    }
}
