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

pub struct Store {
    pub folder: PathBuf,
    pub checksums: BTreeMap<String, String>,
    /// Numbers the files, so that each version of an array has its own.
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

    pub fn note(&mut self, name: &str, checksum: u32) {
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
        self.note(name, checksum);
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

    /// What `key` must be for a replay to find the value in force. An empty string is "not set".
    fn value(&mut self, setup: &Setup, key: &Key) -> Result<Value> {
        let limits = &setup.plan.mirror().limits;
        if let Some((shape, values)) = setup.plan.array(key, &setup.config) {
            return Ok(self.save_array(key, Sample::F32, &shape, values)?.into());
        }
        if let Some((_, plain)) = plain_matrix_layout().find(|(name, _)| *name == key.name) {
            return Ok(plain);
        }
        match &limits.map {
            // A milk channel is written through the map.
            Some(map) if key == key::mirror::map => {
                let mut numbers = vec![-1; map.height * map.width];
                map.cells.iter().zip(0i32..).for_each(|(&cell, actuator)| numbers[cell] = actuator);
                Ok(self.save_array(key, Sample::I32, &[map.height, map.width], &numbers)?.into())
            }
            Some(_) if key == key::mirror::numbering => Ok("from-0".into()),
            // The map may have struck out one more.
            _ if key == key::mirror::dead => Value::try_from(&limits.dead).map_err(Error::new),
            _ => {
                let table = Table::try_from(&setup.config).map_err(Error::new)?;
                let value =
                    key.name.split_once('.').and_then(|(section, name)| table.get(section)?.get(name));
                Ok(value.cloned().unwrap_or("".into()))
            }
        }
    }

    /// A `rig.toml` that needs nothing outside the folder.
    pub fn rig(&mut self, setup: &Setup) -> Result<String> {
        let of_the_map = [key::mirror::map, key::mirror::numbering];
        let live = KEYS.iter().copied().filter(|key| key.live != Liveness::Fixed);
        let values = live.chain(of_the_map).map(|key| Ok((key.name, self.value(setup, key)?)));
        let values = values.collect::<Result<Vec<_>>>()?;
        let (mut config, geometry) = (setup.config.with_values(values)?, &setup.plan.sensor().geometry);
        self.save_sensor(&mut config.sensor, setup.plan.sensor())?;
        (config.sensor.kind, config.camera.file) = (Some(geometry.kind()), None);
        config.calibration.folder = None;
        let (camera, format) = (&mut config.camera, geometry.format);
        (camera.width, camera.height, camera.pixel) =
            (Some(format.width), Some(format.height), Some(format.pixel));
        config.to_text()
    }

    fn save_sensor(&mut self, sensor: &mut SensorConfig, plan: &SensorPlan) -> Result<()> {
        let geometry = &plan.geometry;
        let (frame, table) = ([geometry.format.height, geometry.format.width], geometry.table());
        let mut save_table =
            |key| self.save_array(key, Sample::I32, &[table.len(), 4], table).map(|name| Some(name.into()));
        match geometry.kind() {
            SensorKind::ShackHartmann => sensor.subapertures = save_table(key::sensor::subapertures)?,
            SensorKind::Pyramid => sensor.pupils = save_table(key::sensor::pupils)?,
            SensorKind::Pixels => {
                let mut mask = vec![0; geometry.format.pixels()];
                table.iter().for_each(|&[x, y, ..]| mask[y as usize * frame[1] + x as usize] = 1i32);
                let name = self.save_array(key::sensor::mask, Sample::I32, &frame, &mask)?;
                (sensor.mask, sensor.pupils) = (Some(Values::File(name.into())), None);
            }
        }
        if let Some(weighting) = plan.estimator.weighting() {
            let name = self.save_array(key::sensor::weights, Sample::F32, &frame, &weighting.weights)?;
            (sensor.weights, sensor.weight_fwhm_px) = (Some(Values::File(name.into())), None);
        }
        Ok(())
    }

    /// The event that sets `keys` to what they are in `setup`.
    pub fn set(&mut self, setup: &Setup, keys: &[&Key]) -> Result<EventKind> {
        self.version += 1;
        let values = keys.iter().map(|key| Ok((key.name.into(), self.value(setup, key)?)));
        Ok(EventKind::Set { values: values.collect::<Result<_>>()? })
    }

    /// The event that starts the disturbance of `setup`.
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
