//! The calibration of a rig that names its parts.
//!
//! Each sensor is calibrated with each mirror as a rig with one of each, in a folder of its own within `parts`. The folder
//! of a sensor with the first mirror also has all that belongs to the sensor alone. What spans the parts, such as the control
//! matrix, is in the calibration folder itself.

use std::path::PathBuf;

use super::{Config, Key, Rig, SensorConfig, in_part, key};
use crate::error::Result;

impl Rig {
    const PARTS: &str = "parts";

    /// Where a sensor is calibrated with a mirror.
    fn part_folder(&self, sensor: usize, mirror: usize) -> Option<PathBuf> {
        Some(Self::folder_of_part(self.folder.as_ref()?, &self.part_name(sensor, mirror)))
    }

    pub(crate) fn folder_of_part(folder: &std::path::Path, name: &str) -> PathBuf {
        folder.join(Self::PARTS).join(name)
    }

    /// The name of that folder, such as `high.tilt`.
    pub(crate) fn part_name(&self, sensor: usize, mirror: usize) -> String {
        let sensor = self.config.sensor_names()[sensor].unwrap_or("sensor");
        format!("{sensor}.{}", self.config.mirror_names()[mirror].unwrap_or("mirror"))
    }

    pub(super) fn has_calibrated_parts(&self) -> bool {
        self.config.has_parts()
            && self.folder.as_ref().is_some_and(|folder| folder.join(Self::PARTS).is_dir())
    }

    /// The rig of one sensor and one mirror, with its own folder.
    pub(crate) fn part(&self, sensor: usize, mirror: usize) -> Self {
        let (mut config, folder) = (self.config.part(sensor, mirror), self.part_folder(sensor, mirror));
        config.calibration.folder = folder.clone();
        let is_kept = |key: &&Key| match key.is_of_part() {
            true => self.config.key_in_part(key, sensor, mirror) == *key,
            false => !key.takes_array() && !key.is_modal() && *key != key::calibration::folder,
        };
        let given = self.given.iter().filter_map(|name| Key::named(name)).filter(is_kept);
        Self {
            config,
            given: given.map(|key| key.plain_name.into()).collect(),
            folder,
            origin: self.origin.clone(),
            written: None,
        }
    }

    /// Gives the rig of a part what the calibration of its sensor with the first mirror has found.
    pub(crate) fn take_sensor_of(&mut self, found: Config) {
        let of_sensor = super::KEYS.iter().filter(|key| ["pixels", "sensor"].contains(&key.table()));
        let is_found = |key: &&&Key| key.values(&found).is_some() || key.path(&found).is_some();
        self.given
            .extend(of_sensor.filter(is_found).chain([&key::pixels::threshold]).map(|key| key.name.into()));
        self.config.pixels = found.pixels;
        self.config.sensor = found.sensor;
    }

    /// This rig with what its sensors' own calibrations have found, and the delay of its leading sensor and mirror.
    pub(crate) fn with_parts_calibrated(&self) -> Result<Self> {
        if !self.has_calibrated_parts() {
            return Ok(self.clone());
        }
        self.with_sensors(|sensor, mirror| self.part(sensor, mirror).calibrated())
    }

    /// The same, where `calibrated` gives the completed rig of a sensor with a mirror.
    pub(crate) fn with_sensors(&self, calibrated: impl Fn(usize, usize) -> Result<Config>) -> Result<Self> {
        let mut rig = self.clone();
        // Of the sensors on one camera, the first has the last word on its pixels.
        for (sensor, name) in self.config.sensor_names().into_iter().enumerate().rev() {
            let (found, config) = (in_part("sensors", name, calibrated(sensor, 0))?, &mut rig.config);
            let camera = config.camera_of(sensor);
            *config
                .cameras
                .get_index_mut(camera)
                .map_or(&mut config.pixels, |(_, named)| &mut named.pixels) = found.pixels;
            let own = config.sensors.get_index_mut(sensor).map_or(&mut config.sensor, |(_, named)| named);
            *own = SensorConfig { camera: own.camera.take(), optional: own.optional, ..found.sensor };
            if sensor == self.config.leading_sensor() {
                config.calibration.delay_frames = match self.config.leading_mirror() {
                    0 => found.calibration.delay_frames,
                    mirror => calibrated(sensor, mirror)?.calibration.delay_frames,
                };
            }
        }
        Ok(rig)
    }
}
