//! What a step works with: the rig as calibrated so far, saved files and, once they are asked for, the devices.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use strehl_hw::{Delivery, FrameFormat, FrameSource, SteppedCamera};

use super::borrowed_loop::BorrowedLoop;
use super::hardware::Hardware;
use super::{Calibrator, Equipment, Lighting};
use crate::calibrate::{Latency, MeanFrame, Viewer};
use crate::config::{CameraDriver, Config, Key, PixelsConfig, Step, Values, key};
use crate::error::{Result, ensure};
use crate::pipeline::{Plan, Stamp, Supplied, load_values};
use crate::rig::simulated::sites_of;
use crate::telemetry::Cube;

/// How many frames are averaged, unless a step asks for another number.
pub const AVERAGED: usize = 100;

/// Which frames a step averages.
#[derive(Default)]
pub struct FrameChoice {
    /// A file of saved frames, to use in place of the camera's.
    pub file: Option<PathBuf>,
    /// How many of the camera's frames to average.
    pub count: Option<usize>,
}

impl FrameChoice {
    pub(super) fn count(&self) -> usize {
        self.count.unwrap_or(AVERAGED)
    }
}

impl<'a> Calibrator<'a> {
    /// The rig, completed with what the steps so far have found.
    pub(super) fn config(&self) -> Result<Config> {
        let config =
            self.rig.with_parts_calibrated()?.completed(&self.folder.calibration, &self.folder.paths)?;
        config.with_values(self.saved_in_rig.iter().map(|(key, value)| (key.plain().name, value.clone())))
    }

    /// The rig with the flat, the limits and the camera's settings that were saved from a loop.
    pub(super) fn config_of_devices(&self) -> Result<Config> {
        let is_of_devices = |name: &str| {
            Key::named(name).is_some_and(|key| ["mirror", "camera", "loop"].contains(&key.table()))
        };
        self.rig.completed_where(&self.folder.calibration, &self.folder.paths, is_of_devices)
    }

    /// Where to read a file of the calibration, such as `interaction_matrix.fits`.
    pub(super) fn file(&self, name: &str) -> Option<&PathBuf> {
        self.folder.paths.get(name)
    }

    /// A figure of an earlier step, such as `dead_actuators` of the interaction.
    pub(super) fn figure(&self, step: Step, key: &str) -> Option<&serde_json::Value> {
        self.folder.calibration.steps.get(&step)?.figures.get(key)
    }

    pub(super) fn check_interrupt(&self) -> Result<()> {
        ensure!(kind = Interrupted, !self.stop.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }

    /// The loop that is calibrated through or else the rig's devices, which the first call opens.
    pub(super) fn equipment(&mut self) -> Result<&mut (dyn Equipment + 'a)> {
        let has_devices = self.rig.origin.is_some() || self.rig.config.camera.driver.is_some();
        let equipment: Box<dyn Equipment + 'a> = match (self.equipment.take(), &self.through) {
            (Some(equipment), _) => equipment,
            (None, Some(through)) => {
                self.stop = self.operator.stop_flag()?;
                Box::new(BorrowedLoop::new(through, self.operator, self.stop.clone())?)
            }
            (None, None) => {
                ensure!(
                    has_devices,
                    "there is nothing to measure";
                    "name a saved file, or add --config FILE to use a rig's devices"
                );
                let hardware = Hardware::open(
                    &self.config_of_devices()?,
                    &self.other_mirrors,
                    self.drivers,
                    self.operator,
                )?;
                self.stop = hardware.stop.clone();
                Box::new(hardware)
            }
        };
        Ok(&mut **self.equipment.insert(equipment))
    }

    /// Adds the names of the devices to `stamp`, if they were used.
    pub(super) fn sign(&self, stamp: Stamp) -> Stamp {
        match &self.equipment {
            Some(equipment) => equipment.sign(stamp),
            None => stamp,
        }
    }

    /// The keys that have a saved live value.
    pub(super) fn saved_keys(&self) -> Vec<String> {
        let saved = self.folder.calibration.steps.get(&Step::Save);
        let in_rig = self.saved_in_rig.iter().map(|(key, _)| key.name);
        saved.into_iter().flat_map(|saved| saved.keys()).chain(in_rig).map(String::from).collect()
    }

    /// Whether this key has a saved live value, under its own name or under a part's.
    pub(super) fn has_saved(&self, plain: &Key) -> bool {
        self.saved_keys().iter().filter_map(|name| Key::named(name)).any(|key| key.plain() == plain)
    }

    /// A simulated bench that has no calibration has sites of its own, which no start could compare with live ones.
    pub(super) fn has_found_sites(&self) -> bool {
        [Step::Spots, Step::Pupils].iter().any(|step| self.folder.calibration.steps.contains_key(step))
    }

    /// Whether a mirror's flat comes from a running loop, and not from the rig.
    pub(super) fn has_adopted_flat(&self) -> bool {
        let flat = key::mirror::flat;
        let is_live = |config: &Config| {
            matches!(config.mirror.flat, Some(Values::List(_)))
                && config.mirror.flat != self.rig.config.mirror.flat
        };
        self.has_saved(flat) && !self.rig.gives(flat.name)
            || self.through.as_ref().is_some_and(|through| is_live(&through.found.config))
            || self.any_flat_is_adopted
    }

    /// The pixels' keys that the loop has, or would start with.
    pub(super) fn pixels(&self) -> Result<PixelsConfig> {
        let Some(through) = &self.through else { return Ok(self.config()?.pixels) };
        let (sensor, list) = (through.found.plan.sensor(), |values: &[f32]| Some(Values::list(values)));
        Ok(PixelsConfig {
            dark: list(&sensor.dark),
            flat_field: list(&sensor.flat_field),
            threshold: sensor.threshold.into(),
        })
    }

    /// How many frames to wait after a command, if the latency has been measured.
    pub(super) fn settle_frames(&self) -> Option<u64> {
        self.figure(Step::Latency, "settle_frames")?.as_u64().map(Latency::wait_after)
    }

    /// Calls `view` with a file's frames and their number or, with no file, with the camera under this
    /// light and `frames`. Under the calibration source the mirror is flat.
    pub(super) fn view<T>(
        &mut self,
        file: Option<&Path>,
        light: Lighting,
        frames: usize,
        view: impl FnOnce(&mut Viewer, usize) -> Result<T>,
    ) -> Result<T> {
        if let Some(file) = file {
            let cube = Cube::open(file)?;
            let frames = cube.frames as usize;
            return view(&mut Viewer::new(&mut SteppedCamera::new(cube, Delivery::default())?), frames);
        }
        let settle_frames = self.settle_frames();
        view(&mut self.equipment()?.viewer(light, settle_frames)?, frames)
    }

    /// Averages the frames that [`view`](Self::view) gives.
    pub(super) fn mean_frame(
        &mut self,
        file: Option<&Path>,
        light: Lighting,
        frames: usize,
    ) -> Result<MeanFrame> {
        let mut progress = self.operator.progress("averaging");
        self.view(file, light, frames, |viewer, frames| viewer.mean(frames, &mut progress))
    }

    /// The format of a file's frames or, with no file, of the camera's.
    pub(super) fn format(&mut self, file: Option<&Path>) -> Result<FrameFormat> {
        match file {
            Some(file) => Ok(Cube::open(file)?.format()),
            None => Ok(self.equipment()?.format()),
        }
    }

    /// A plan that turns the rig's pixels into slopes, without its reference, matrix or mirror. Until its
    /// sites have been found, a simulated bench uses those of its design.
    pub(super) fn sensor(&self, format: FrameFormat) -> Result<Plan> {
        self.sensor_plan(format, false)
    }

    /// Does what [`sensor`](Self::sensor) does, with the reference and the offset that are in force.
    pub(super) fn sensor_with_reference(&self, format: FrameFormat) -> Result<Plan> {
        self.sensor_plan(format, true)
    }

    /// A sensor whose scene is about to be taken, and whether it has one already. That one may be unfit for use.
    pub(super) fn sensor_before_its_scene(&self, format: FrameFormat) -> Result<(Plan, bool)> {
        match self.sensor_with_reference(format) {
            Ok(plan) => Ok((plan, true)),
            Err(error) => {
                let mut config = self.config()?;
                if config.sensor.scene.take().is_some() {
                    tracing::warn!("the new scene is not laid over the old one, since {}", error.message);
                }
                // A reference that was measured by another method is about to be measured again.
                let plan = sensor_of(&config, format, true).or_else(|_| sensor_of(&config, format, false))?;
                Ok((plan, false))
            }
        }
    }

    fn sensor_plan(&self, format: FrameFormat, has_reference: bool) -> Result<Plan> {
        if let Some(through) = &self.through {
            return Ok(through.found.plan.clone());
        }
        let config = self.config()?;
        ensure!(
            !self.rig.correlates() || config.sensor.scene.is_some(),
            "the sensor has no scene yet";
            "run `strehl calibrate scene`"
        );
        sensor_of(&config, format, has_reference)
    }

    /// Loads an array with a value for each pixel, such as `pixels.dark`, if `values` is set.
    pub(super) fn pixel_array(
        &self,
        key: &str,
        values: &Option<Values>,
        format: FrameFormat,
    ) -> Result<Option<Vec<f32>>> {
        values.as_ref().map(|values| load_values(key, values, &[format.height, format.width])).transpose()
    }

    /// The sensor's image as the loop will see it, but for the threshold: `(raw - dark) * flat_field`.
    /// From the camera, it is that of the calibration source with the mirror flat.
    pub(super) fn sensor_image(&mut self, file: Option<&Path>, frames: usize) -> Result<MeanFrame> {
        let (mut image, pixels) = (self.mean_frame(file, Lighting::Source, frames)?, self.pixels()?);
        if let Some(dark) = self.pixel_array(key::pixels::dark.name, &pixels.dark, image.format)? {
            image.mean.iter_mut().zip(dark).for_each(|(mean, dark)| *mean -= dark);
        }
        if let Some(factors) =
            self.pixel_array(key::pixels::flat_field.name, &pixels.flat_field, image.format)?
        {
            for ((mean, noise), factor) in image.mean.iter_mut().zip(&mut image.noise).zip(factors) {
                *mean *= factor;
                *noise *= factor.abs();
            }
        }
        Ok(image)
    }
}

/// A plan that has only the rig's sensor.
fn sensor_of(config: &Config, format: FrameFormat, has_reference: bool) -> Result<Plan> {
    let (mirror, control, calibration) = Default::default();
    let mut config = Config { mirror, control, calibration, ..config.clone() };
    config.sensor.reference.take_if(|_| !has_reference);
    config.sensor.offset.take_if(|_| !has_reference);
    let layout =
        (config.camera.driver == Some(CameraDriver::Sim)).then(|| config.sim.layout()).transpose()?;
    let sites = layout
        .filter(|layout| layout.format.pixels() == format.pixels())
        .map(|layout| sites_of(layout.sites));
    Plan::load(&config, format, Supplied { sites, positions: None, actuators: Some(1), seed: Some(0) })
}
