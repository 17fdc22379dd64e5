//! Saves the arrays that are in force, and rewrites the rig to name them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::Setup;
use super::event::Kind;
use super::manifest::{ARRAYS, RIG};
use crate::config::{SensorConfig, SensorKind, Values};
use crate::error::{Error, Result};
use crate::formats::{Sample, make_folder, refuse_used_folder, write_image, write_new};
use crate::pipeline::Geometry;

pub struct Store {
    pub folder: PathBuf,
    pub checksums: BTreeMap<String, String>,
    /// Numbers the files, so that each version of an array has its own.
    version: usize,
}

impl Setup {
    /// The shape and the values of the array that `key` has put in force, if it stands for one.
    pub fn array(&self, key: &str) -> Option<(Vec<usize>, &[f32])> {
        let (plan, limits, mirror) = (&self.plan, &self.plan.limits, &self.config.mirror);
        let frame = [plan.geometry.format.height, plan.geometry.format.width];
        let (slopes, actuators) = ([plan.slopes()], [plan.actuators()]);
        let (shape, values): (&[usize], &[f32]) = match key {
            "pixels.dark" => (&frame, &plan.dark),
            "pixels.flat_field" => (&frame, &plan.flat_field),
            "sensor.reference" => (&slopes, &plan.reference),
            "sensor.offset" => (&slopes, &plan.offset),
            "control.matrix" => (&[plan.actuators(), plan.slopes()], plan.matrix.values()),
            "mirror.flat" => (&actuators, &limits.flat),
            "mirror.safe" => (&actuators, &limits.safe),
            "mirror.min" if mirror.min.is_some() => (&actuators, &limits.min),
            "mirror.max" if mirror.max.is_some() => (&actuators, &limits.max),
            "mirror.positions" if limits.positions.is_some() => {
                (&[plan.actuators(), 2], limits.positions.as_deref().unwrap_or_default().as_flattened())
            }
            _ => return None,
        };
        Some((shape.into(), values))
    }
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
        key: &str,
        sample: Sample,
        shape: &[usize],
        values: &[T],
    ) -> Result<String> {
        let name = format!("{ARRAYS}{:04}-{key}.fits", self.version);
        self.save(&name, sample, shape, values).map(|()| name)
    }

    /// What `key` must be for a replay to find the value in force. An empty string is "not set".
    fn value(&mut self, setup: &Setup, key: &str) -> Result<Value> {
        if let Some((shape, values)) = setup.array(key) {
            return Ok(self.save_array(key, Sample::F32, &shape, values)?.into());
        }
        match (key, &setup.plan.limits.map) {
            // A milk channel is written through it.
            ("mirror.map", Some(map)) => {
                let mut numbers = vec![-1; map.height * map.width];
                map.cells.iter().zip(0i32..).for_each(|(&cell, actuator)| numbers[cell] = actuator);
                Ok(self.save_array(key, Sample::I32, &[map.height, map.width], &numbers)?.into())
            }
            ("mirror.numbering", Some(_)) => Ok("from-0".into()),
            ("control.transpose", _) => Ok(false.into()),
            // What is saved is plain: in the actuators' order, with all x and then all y.
            ("control.slope_order" | "control.slope_mask", _) => Ok("".into()),
            ("mirror.dead", _) => Value::try_from(&setup.plan.limits.dead).map_err(Error::new),
            _ => {
                let table = Table::try_from(&setup.config).map_err(Error::new)?;
                let value = key.split_once('.').and_then(|(section, name)| table.get(section)?.get(name));
                Ok(value.cloned().unwrap_or("".into()))
            }
        }
    }

    /// A `rig.toml` that needs nothing outside the folder.
    pub fn rig(&mut self, setup: &Setup) -> Result<String> {
        const KEYS: &[&str] = &[
            "pixels.dark",
            "pixels.flat_field",
            "sensor.reference",
            "sensor.offset",
            "control.matrix",
            "control.transpose",
            "control.slope_order",
            "control.slope_mask",
            "mirror.map",
            "mirror.numbering",
            "mirror.dead",
            "mirror.flat",
            "mirror.safe",
            "mirror.min",
            "mirror.max",
            "mirror.positions",
        ];
        let values =
            KEYS.iter().map(|&key| Ok((key, self.value(setup, key)?))).collect::<Result<Vec<_>>>()?;
        let (mut config, geometry) = (setup.config.with_values(values)?, &setup.plan.geometry);
        self.save_sensor(&mut config.sensor, geometry)?;
        (config.sensor.kind, config.camera.file) = (Some(geometry.kind()), None);
        config.calibration.folder = None;
        let (camera, format) = (&mut config.camera, geometry.format);
        (camera.width, camera.height, camera.pixel) =
            (Some(format.width), Some(format.height), Some(format.pixel));
        config.to_text()
    }

    fn save_sensor(&mut self, sensor: &mut SensorConfig, geometry: &Geometry) -> Result<()> {
        let (frame, table) = ([geometry.format.height, geometry.format.width], geometry.table());
        let mut save_table =
            |key| self.save_array(key, Sample::I32, &[table.len(), 4], table).map(|name| Some(name.into()));
        match geometry.kind() {
            SensorKind::ShackHartmann => sensor.subapertures = save_table("sensor.subapertures")?,
            SensorKind::Pyramid => sensor.pupils = save_table("sensor.pupils")?,
            SensorKind::Pixels => {
                let mut mask = vec![0; geometry.format.pixels()];
                table.iter().for_each(|&[x, y, ..]| mask[y as usize * frame[1] + x as usize] = 1i32);
                let name = self.save_array("sensor.mask", Sample::I32, &frame, &mask)?;
                (sensor.mask, sensor.pupils) = (Some(Values::File(name.into())), None);
            }
        }
        if let Some(refinement) = &geometry.refinement {
            let name = self.save_array("sensor.weights", Sample::F32, &frame, &refinement.weights)?;
            (sensor.weights, sensor.weight_fwhm_px) = (Some(Values::File(name.into())), None);
        }
        Ok(())
    }

    /// The event that sets `keys` to what they are in `setup`.
    pub fn set(&mut self, setup: &Setup, keys: &[String]) -> Result<Kind> {
        self.version += 1;
        let values = keys.iter().map(|key| Ok((key.clone(), self.value(setup, key)?)));
        Ok(Kind::Set { values: values.collect::<Result<_>>()? })
    }

    /// The event that starts the disturbance of `setup`.
    pub fn disturb(&mut self, setup: &Setup) -> Result<Kind> {
        let Some(disturbance) = &setup.disturbance else {
            return Ok(Kind::Disturb { file: None, repeat: false });
        };
        self.version += 1;
        let shape = [disturbance.frames(), setup.plan.actuators()];
        let file = self.save_array("disturbance", Sample::F32, &shape, disturbance.shapes())?;
        Ok(Kind::Disturb { file: Some(file), repeat: disturbance.repeat })
    }
}
