//! Saves the arrays that are in force, and rewrites the rig to name them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use toml::Value;

use super::Setup;
use super::event::EventKind;
use super::manifest::{ARRAYS, RIG};
use crate::config::{Key, Liveness, SensorKind, key, plain_matrix_layout};
use crate::error::{Error, Result, ensure};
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
        let (sensor, limits) = (
            setup.plan.sensor_of(key, &setup.config),
            &setup.plan.mirrors[setup.config.mirror_of(key)].limits,
        );
        if let Some((shape, values)) = setup.plan.array(key, &setup.config) {
            return Ok(self.save_array(key, Sample::F32, &shape, values)?.into());
        }
        if sensor.sites_key() == Some(key.plain()) {
            let table = sensor.geometry.table();
            return Ok(self.save_array(key, Sample::I32, &[table.len(), 4], table)?.into());
        }
        if let Some((_, plain)) = plain_matrix_layout().find(|(name, _)| *name == key.name) {
            return Ok(plain);
        }
        match &limits.map {
            // The map is saved too, because a milk channel is written through it.
            Some(map) if key.plain() == key::mirror::map => {
                let mut numbers = vec![-1; map.height * map.width];
                map.cells.iter().zip(0i32..).for_each(|(&cell, actuator)| numbers[cell] = actuator);
                Ok(self.save_array(key, Sample::I32, &[map.height, map.width], &numbers)?.into())
            }
            Some(_) if key.plain() == key::mirror::numbering => Ok("from-0".into()),
            // The plan's list is saved, because the actuator map may mark one more actuator as dead than the
            // rig lists.
            _ if key.plain() == key::mirror::dead => Value::try_from(&limits.dead).map_err(Error::new),
            _ if key.takes_array() => Ok("".into()),
            _ => Ok(setup.config.get(key.name)?.unwrap_or("".into())),
        }
    }

    /// Saves the arrays in force, and returns the text of a `rig.toml` that needs nothing outside the folder.
    pub fn rig(&mut self, setup @ Setup { config, plan, .. }: &Setup) -> Result<String> {
        ensure!(
            plan.open_loop.as_ref().is_none_or(|open_loop| open_loop.interaction.is_some()),
            "a seeded pseudo open loop cannot be recorded";
            "unset control.delay_frames"
        );
        let is_saved = |key: &&Key| {
            key.live != Liveness::Fixed || [key::mirror::map, key::mirror::numbering].contains(&key.plain())
        };
        let values =
            config.keys().into_iter().filter(is_saved).map(|key| Ok((key.name, self.value(setup, key)?)));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        for (number, sensor) in plan.sensors.iter().enumerate() {
            let named = |key| config.key_in_part(key, number, 0);
            values.extend(
                self.sensor_values(sensor, named)?.into_iter().map(|(key, value)| (named(key).name, value)),
            );
        }
        for (name, mirror) in
            config.mirror_names().into_iter().zip(plan.mirrors.iter()).filter(|(name, _)| name.is_some())
        {
            values.push((key::mirror::actuators.of_part(name).name, (mirror.rows.len() as i64).into()));
        }
        values.extend(
            plan.open_loop
                .iter()
                .map(|open_loop| (key::control::delay_frames.name, open_loop.delay_frames.into())),
        );
        values.push((key::calibration::folder.name, "".into()));
        config.with_values(values)?.to_text()
    }

    /// The values of a sensor's keys that cannot change, and of its camera's. `named` gives what the rig calls a key.
    fn sensor_values(
        &mut self,
        sensor: &SensorPlan,
        named: impl Fn(&'static Key) -> &'static Key,
    ) -> Result<Vec<(&'static Key, Value)>> {
        let (geometry, format) = (&sensor.geometry, sensor.geometry.format);
        let frame = [format.height, format.width];
        let mut values = vec![
            (key::sensor::kind, Value::try_from(geometry.kind()).map_err(Error::new)?),
            (key::sensor::slope_mask, "".into()),
            (key::camera::file, "".into()),
            (key::camera::width, (format.width as i64).into()),
            (key::camera::height, (format.height as i64).into()),
            (key::camera::pixel, Value::try_from(format.pixel).map_err(Error::new)?),
        ];
        if geometry.kind() == SensorKind::Pixels {
            let mut mask = vec![0; format.pixels()];
            geometry.window_pixels().for_each(|pixel| mask[pixel] = 1i32);
            values.push((
                key::sensor::mask,
                self.save_array(named(key::sensor::mask), Sample::I32, &frame, &mask)?.into(),
            ));
        }
        if let Some(weighting) = sensor.estimator.weighting() {
            let file =
                self.save_array(named(key::sensor::weights), Sample::F32, &frame, &weighting.weights)?;
            values.extend([(key::sensor::weights, file.into()), (key::sensor::weight_fwhm_px, "".into())]);
        }
        Ok(values)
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
