//! Rigs with several cameras, sensors or mirrors, each of which has a name.
//!
//! Most code needs only one sensor and one mirror at a time. [`Config::part`] gives it those as a rig with one of each.

use std::collections::BTreeMap;
use std::sync::Mutex;

use indexmap::IndexMap;
use serde::Serialize;

use super::Key;
use super::schema::*;
use crate::error::{About, Result};
use crate::lock::lock;

/// A rig can have so many cameras, so many sensors and so many mirrors. A set of them fits in a `u8`.
pub const MOST_PARTS: usize = 8;
pub(super) const LONGEST_NAME: usize = 24;

/// The tables that have a named form, each after the name of that form.
pub(super) const NAMED_TABLES: [(&str, &str); 4] =
    [("cameras", "camera"), ("cameras", "pixels"), ("sensors", "sensor"), ("mirrors", "mirror")];

/// `[cameras.NAME]`, which has the keys of two tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct NamedCamera {
    #[serde(flatten)]
    pub camera: CameraConfig,
    #[serde(flatten)]
    pub pixels: PixelsConfig,
}

/// Finds the named form of a table, if it has one.
pub(super) trait Named: Sized {
    fn named<'a>(_: &'a Config, _name: &str) -> Option<&'a Self> {
        None
    }

    fn named_mut<'a>(_: &'a mut Config, _name: &str) -> Option<&'a mut Self> {
        None
    }
}

macro_rules! named {
    ($($table:ty: $parts:ident $(.$field:ident)?),*; $($plain:ty),*) => {
        $(impl Named for $table {
            fn named<'a>(config: &'a Config, name: &str) -> Option<&'a Self> {
                config.$parts.get(name)$(.map(|part| &part.$field))?
            }

            fn named_mut<'a>(config: &'a mut Config, name: &str) -> Option<&'a mut Self> {
                config.$parts.get_mut(name)$(.map(|part| &mut part.$field))?
            }
        })*
        $(impl Named for $plain {})*
    };
}

named!(
    CameraConfig: cameras.camera, PixelsConfig: cameras.pixels, SensorConfig: sensors, MirrorConfig: mirrors;
    LoopConfig, ControlConfig, ModalConfig, OpticsConfig, MilkConfig, TripConfig, CalibrationConfig, AcceptConfig, RecordConfig
);

/// Names the part that an error is about, if that has a name.
pub fn in_part<T>(parts: &str, name: Option<&str>, result: Result<T>) -> Result<T> {
    match name {
        Some(name) => result.about(format_args!("{parts}.{name}")),
        None => result,
    }
}

/// A name goes into keys and into the names of files.
pub(super) fn is_name(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl Key {
    /// The key that a name such as `mirrors.tilt.min` stands for. It is made when it is first asked for, and kept.
    pub(super) fn of_named_part(name: &str) -> Option<&'static Self> {
        static MADE: Mutex<BTreeMap<&str, &Key>> = Mutex::new(BTreeMap::new());
        let (parts, rest) = name.split_once('.')?;
        let (part, own) = rest.split_once('.').filter(|(part, _)| is_name(part))?;
        let mut tables = NAMED_TABLES.iter().filter(|(plural, _)| *plural == parts);
        let plain = tables
            .find_map(|(_, table)| KEYS.iter().find(|key| key.name.split_once('.') == Some((table, own))))?;
        let mut made = lock(&MADE);
        if let Some(key) = made.get(name) {
            return Some(key);
        }
        let mut key = Key::clone(plain);
        key.name = String::leak(name.into());
        key.part = Some(String::leak(part.into()));
        key.saved_file = format!("saved-{name}.fits").leak();
        key.calibration_file = None;
        let key = &*Box::leak(Box::new(key));
        made.insert(key.name, key);
        Some(key)
    }

    /// The same key in a rig with one of each.
    pub fn plain(&self) -> &'static Self {
        Self::named(self.plain_name).expect("every key has a plain form")
    }

    /// The table that it has in a rig with one of each.
    pub fn table(&self) -> &'static str {
        self.plain_name.split_once('.').unwrap_or_default().0
    }

    /// Whether it is a key of a camera, a sensor or a mirror, and not of the whole rig.
    pub fn is_of_part(&self) -> bool {
        NAMED_TABLES.iter().any(|(_, table)| *table == self.table())
    }

    /// This key of the part that has this name. Without a name, or for a key of the whole rig, it is the plain key.
    pub fn of_part(&self, name: Option<&str>) -> &'static Self {
        let parts = NAMED_TABLES.iter().find(|(_, table)| *table == self.table());
        let own = &self.plain_name[self.table().len()..];
        name.zip(parts)
            .and_then(|(name, (parts, _))| Self::named(&format!("{parts}.{name}{own}")))
            .unwrap_or(self.plain())
    }
}

/// The names of some parts, or one `None` for a part that has none.
fn names<T>(parts: &IndexMap<String, T>) -> Vec<Option<&str>> {
    if parts.is_empty() { vec![None] } else { parts.keys().map(|name| Some(name.as_str())).collect() }
}

impl Config {
    /// Whether any of its cameras, sensors or mirrors has a name.
    pub fn has_parts(&self) -> bool {
        !(self.cameras.is_empty() && self.sensors.is_empty() && self.mirrors.is_empty())
    }

    pub fn camera_names(&self) -> Vec<Option<&str>> {
        names(&self.cameras)
    }

    pub fn sensor_names(&self) -> Vec<Option<&str>> {
        names(&self.sensors)
    }

    pub fn mirror_names(&self) -> Vec<Option<&str>> {
        names(&self.mirrors)
    }

    pub fn camera_at(&self, camera: usize) -> &CameraConfig {
        self.cameras.get_index(camera).map_or(&self.camera, |(_, named)| &named.camera)
    }

    pub fn sensor_at(&self, sensor: usize) -> &SensorConfig {
        self.sensors.get_index(sensor).map_or(&self.sensor, |(_, named)| named)
    }

    pub fn mirror_at(&self, mirror: usize) -> &MirrorConfig {
        self.mirrors.get_index(mirror).map_or(&self.mirror, |(_, named)| named)
    }

    pub fn camera_at_mut(&mut self, camera: usize) -> &mut CameraConfig {
        self.cameras.get_index_mut(camera).map_or(&mut self.camera, |(_, named)| &mut named.camera)
    }

    pub fn mirror_at_mut(&mut self, mirror: usize) -> &mut MirrorConfig {
        self.mirrors.get_index_mut(mirror).map_or(&mut self.mirror, |(_, named)| named)
    }

    pub fn all_cameras(&self) -> impl Iterator<Item = &CameraConfig> + Clone {
        (0..self.cameras.len().max(1)).map(|camera| self.camera_at(camera))
    }

    pub fn all_mirrors(&self) -> impl Iterator<Item = &MirrorConfig> + Clone {
        (0..self.mirrors.len().max(1)).map(|mirror| self.mirror_at(mirror))
    }

    /// The number of the camera that a sensor reads.
    pub fn camera_of(&self, sensor: usize) -> usize {
        let named = self.sensors.get_index(sensor);
        named
            .and_then(|(own, sensor)| self.cameras.get_index_of(sensor.camera.as_ref().unwrap_or(own)))
            .unwrap_or(0)
    }

    /// The name of the part whose table has `key`, for this sensor and this mirror.
    fn owner(&self, key: &Key, sensor: usize, mirror: usize) -> Option<&str> {
        match key.table() {
            "camera" | "pixels" => self.camera_names()[self.camera_of(sensor)],
            "sensor" => self.sensor_names()[sensor],
            "mirror" => self.mirror_names()[mirror],
            _ => None,
        }
    }

    /// What this rig calls a key of its [`part`](Self::part) of that sensor and that mirror.
    pub fn key_in_part(&self, key: &Key, sensor: usize, mirror: usize) -> &'static Key {
        key.of_part(self.owner(key, sensor, mirror))
    }

    /// The sensors that a key of a camera or of a sensor acts on.
    pub fn sensors_of(&self, key: &Key) -> Vec<usize> {
        (0..self.sensors.len().max(1)).filter(|&sensor| self.owner(key, sensor, 0) == key.part).collect()
    }

    /// The mirror that a key of a mirror acts on.
    pub fn mirror_of(&self, key: &Key) -> usize {
        key.part.and_then(|name| self.mirrors.get_index_of(name)).unwrap_or(0)
    }

    /// Every key that this rig can set, but the simulator's.
    pub fn keys(&self) -> Vec<&'static Key> {
        let owners = |key: &Key| match key.table() {
            "camera" | "pixels" => self.camera_names(),
            "sensor" => self.sensor_names(),
            "mirror" => self.mirror_names(),
            _ => vec![None],
        };
        KEYS.iter()
            .flat_map(|&key| owners(key).into_iter().map(move |name| name.map_or(key, |_| key.of_part(name))))
            .collect()
    }

    /// The rig that has only this sensor, its camera and this mirror. It has nothing that spans several of them, such
    /// as the control matrix. It runs at that camera's rate.
    pub fn part(&self, sensor: usize, mirror: usize) -> Self {
        if !self.has_parts() {
            return self.clone();
        }
        let camera = self.camera_of(sensor);
        let own = self.camera_at(camera);
        let calibration = CalibrationConfig {
            interaction: None,
            modes: None,
            commands_to_modes: None,
            slopes_to_modes: None,
            reconstructor: None,
            ..self.calibration.clone()
        };
        let (cameras, sensors, mirrors, offload, modal) = Default::default();
        let ControlConfig { gain, leak, precision, .. } = self.control;
        Self {
            camera: CameraConfig { every: None, offset_us: None, match_us: None, ..own.clone() },
            r#loop: LoopConfig {
                rate_hz: self.r#loop.rate_hz / f64::from(own.every.unwrap_or(1)),
                ..self.r#loop.clone()
            },
            pixels: self.cameras.get_index(camera).map_or(&self.pixels, |(_, named)| &named.pixels).clone(),
            sensor: SensorConfig { camera: None, optional: None, ..self.sensor_at(sensor).clone() },
            mirror: self.mirror_at(mirror).clone(),
            control: ControlConfig { gain, leak, precision, ..Default::default() },
            // A rig that is not simulated need not describe its parts to the simulator.
            sim: self
                .sim
                .part(camera.min(self.sim.camera_count() - 1), mirror.min(self.sim.mirror_count() - 1)),
            calibration,
            cameras,
            sensors,
            mirrors,
            offload,
            modal,
            ..self.clone()
        }
    }

    /// The part that has this camera.
    pub fn camera_part(&self, camera: usize) -> Self {
        self.part(self.first_sensor_of(camera), 0)
    }

    fn first_sensor_of(&self, camera: usize) -> usize {
        (0..self.sensors.len()).find(|&sensor| self.camera_of(sensor) == camera).unwrap_or(0)
    }

    /// Whether a mirror takes another's slow part.
    pub fn is_offloaded_to(&self, mirror: usize) -> bool {
        self.offload.iter().any(|offload| self.mirrors.get_index_of(&offload.to) == Some(mirror))
    }

    /// The mirror whose delay is the loop's: the first that is not offloaded to.
    pub fn leading_mirror(&self) -> usize {
        (0..self.mirrors.len()).find(|&mirror| !self.is_offloaded_to(mirror)).unwrap_or(0)
    }

    /// The first mirror that has the most `actuators`. One at an altitude comes last, since each direction sees another
    /// part of it, but still before a stage, which makes next to no shapes.
    pub fn finest_mirror(&self, actuators: impl Fn(usize) -> usize) -> usize {
        const MOST_STAGE_AXES: usize = 6;
        let rank = |&mirror: &usize| {
            (actuators(mirror) > MOST_STAGE_AXES, self.altitude_m(mirror) == 0.0, actuators(mirror))
        };
        (0..self.mirrors.len()).rev().max_by_key(rank).unwrap_or(0)
    }

    /// A mirror's own gain and leak, or else those of `[control]`. A leak would hand back a part of what a mirror has been
    /// handed, so one that is offloaded to has none by default.
    pub fn gain_and_leak(&self, mirror: usize) -> [f64; 2] {
        let (own, leak) =
            (self.mirror_at(mirror), if self.is_offloaded_to(mirror) { 1.0 } else { self.control.leak });
        [own.gain.unwrap_or(self.control.gain), own.leak.unwrap_or(leak)]
    }

    /// The sensor whose delay is the loop's: the first that reads the camera which paces it.
    pub fn leading_sensor(&self) -> usize {
        self.first_sensor_of(0)
    }

    /// Gives each camera that no sensor reads a sensor of its own name, which a calibration can then complete. The
    /// sensors are then in their cameras' order, so that writing a table for one of them moves no column of the matrix.
    pub(super) fn add_missing_sensors(&mut self) {
        let written = self.sensors.len();
        for name in self.cameras.keys() {
            if self.sensors.iter().all(|(own, sensor)| own != name && sensor.camera.as_ref() != Some(name)) {
                self.sensors.insert(name.clone(), SensorConfig::default());
            }
        }
        if self.sensors.len() > written {
            // A sensor that names no camera of the rig comes last, and is refused later.
            self.sensors.sort_by_cached_key(|own, sensor| {
                self.cameras.get_index_of(sensor.camera.as_ref().unwrap_or(own)).unwrap_or(usize::MAX)
            });
        }
    }
}
