//! Saves the arrays that are in force, and rewrites the rig to name them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::Setup;
use super::event::EventKind;
use super::manifest::{ARRAYS, RIG};
use crate::config::{KEYS, Key, Liveness, SensorConfig, SensorKind, Values, key, plain_matrix_layout};
use crate::error::{Error, Result};
use crate::formats::{Sample, make_folder, refuse_used_folder, write_image, write_new};
use crate::pipeline::SensorPlan;

/// Writes arrays into a recording's folder, and collects the checksums of files for the manifest.
pub struct Store {
    pub folder: PathBuf,
    pub checksums: BTreeMap<String, String>,
    /// The number that starts the arrays' file names, so that each version of an array has a file of its own.
    version: usize,
}

/// Writes `rig.toml`, with every array that it needs, into a folder that is new or empty.
pub fn save_rig(folder: &Path, setup: &Setup) -> Result<PathBuf> {
    let file = folder.join(RIG);
    refuse_used_folder(folder)?;
    make_folder(&folder.join(ARRAYS))?;
    write_new(&file, Store::new(folder.into()).rig(setup)?.as_bytes()).map(|()| file)
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, checksums: BTreeMap::new(), version: 0 }
    }

    pub fn add_checksum(&mut self, name: &str, checksum: u32) {
        self.checksums.insert(name.into(), format!("{checksum:08x}"));
    }

    pub fn save<T: bytemuck::Pod>(
        &mut self,
        name: &str,
        sample: Sample,
        shape: &[usize],
        values: &[T],
    ) -> Result<()> {
        let checksum = write_image(&self.folder.join(name), sample, shape, values)?;
        self.add_checksum(name, checksum);
        Ok(())
    }

    fn save_array<T: bytemuck::Pod>(
        &mut self,
        key: impl Display,
        sample: Sample,
        shape: &[usize],
        values: &[T],
    ) -> Result<String> {
        let name = format!("{ARRAYS}{:04}-{key}.fits", self.version);
        self.save(&name, sample, shape, values).map(|()| name)
    }

    /// Returns the value that `key` must have for a replay to find what is in force. An array is saved, and
    /// the value names its file. An empty string means "not set".
    fn value(&mut self, setup: &Setup, key: &Key) -> Result<Value> {
        let limits = &setup.plan.mirror().limits;
        if let Some((shape, values)) = setup.plan.array(key, &setup.config) {
            return Ok(self.save_array(key, Sample::F32, &shape, values)?.into());
        }
        if setup.plan.sites_key() == Some(key) {
            let table = setup.plan.sensor().geometry.table();
            return Ok(self.save_array(key, Sample::I32, &[table.len(), 4], table)?.into());
        }
        if let Some((_, plain)) = plain_matrix_layout().find(|(name, _)| *name == key.name) {
            return Ok(plain);
        }
        match &limits.map {
            // The map is saved too, because a milk channel is written through it.
            Some(map) if key == key::mirror::map => {
                let mut numbers = vec![-1; map.height * map.width];
                map.cells.iter().zip(0i32..).for_each(|(&cell, actuator)| numbers[cell] = actuator);
                Ok(self.save_array(key, Sample::I32, &[map.height, map.width], &numbers)?.into())
            }
            Some(_) if key == key::mirror::numbering => Ok("from-0".into()),
            // The plan's list is saved, because the actuator map may mark one more actuator as dead than the
            // rig lists.
            _ if key == key::mirror::dead => Value::try_from(&limits.dead).map_err(Error::new),
            _ if key.takes_array() => Ok("".into()),
            _ => {
                let table = Table::try_from(&setup.config).map_err(Error::new)?;
                let value =
                    key.name.split_once('.').and_then(|(section, name)| table.get(section)?.get(name));
                Ok(value.cloned().unwrap_or("".into()))
            }
        }
    }

    /// Saves the arrays in force, and returns the text of a `rig.toml` that needs nothing outside the folder.
    pub fn rig(&mut self, setup: &Setup) -> Result<String> {
        let map_keys = [key::mirror::map, key::mirror::numbering];
        let live = KEYS.iter().copied().filter(|key| key.live != Liveness::Fixed);
        let values = live.chain(map_keys).map(|key| Ok((key.name, self.value(setup, key)?)));
        let values = values.collect::<Result<Vec<_>>>()?;
        let (mut config, geometry) = (setup.config.with_values(values)?, &setup.plan.sensor().geometry);
        self.save_sensor(&mut config.sensor, setup.plan.sensor())?;
        config.sensor.kind = Some(geometry.kind());
        config.camera.file = None;
        config.calibration.folder = None;
        let (camera, format) = (&mut config.camera, geometry.format);
        camera.width = Some(format.width);
        camera.height = Some(format.height);
        camera.pixel = Some(format.pixel);
        config.to_text()
    }

    fn save_sensor(&mut self, sensor: &mut SensorConfig, plan: &SensorPlan) -> Result<()> {
        let geometry = &plan.geometry;
        let frame = [geometry.format.height, geometry.format.width];
        if geometry.kind() == SensorKind::Pixels {
            let mut mask = vec![0; geometry.format.pixels()];
            geometry.window_pixels().for_each(|pixel| mask[pixel] = 1i32);
            let name = self.save_array(key::sensor::mask, Sample::I32, &frame, &mask)?;
            sensor.mask = Some(Values::File(name.into()));
        }
        sensor.slope_mask = None;
        if let Some(weighting) = plan.estimator.weighting() {
            let name = self.save_array(key::sensor::weights, Sample::F32, &frame, &weighting.weights)?;
            sensor.weights = Some(Values::File(name.into()));
            sensor.weight_fwhm_px = None;
        }
        Ok(())
    }

    /// Returns the event that sets `keys` to their values in `setup`, and saves any arrays that it names.
    pub fn set(&mut self, setup: &Setup, keys: &[&Key], keeps_shape: bool) -> Result<EventKind> {
        self.version += 1;
        let values = keys.iter().map(|key| Ok((key.name.into(), self.value(setup, key)?)));
        Ok(EventKind::Set { values: values.collect::<Result<_>>()?, keeps_shape })
    }

    /// Returns the event that starts the disturbance of `setup`, and saves the disturbance's shapes.
    pub fn disturb(&mut self, setup: &Setup) -> Result<EventKind> {
        let Some(disturbance) = &setup.disturbance else {
            return Ok(EventKind::Disturb { file: None, repeat: false });
        };
        self.version += 1;
        let shape = [disturbance.frames(), setup.plan.actuators()];
        let file = self.save_array("disturbance", Sample::F32, &shape, disturbance.shapes())?;
        Ok(EventKind::Disturb { file: Some(file), repeat: disturbance.repeat })
    }
}
