//! `driver = "rust"`: the drivers that a program of the user's brings to the command.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use strehl_hw::plugin::CameraSettings;
use strehl_hw::{Camera, DeviceError, Mirror};

use super::plugin::camera_settings;
use crate::config::{Config, MirrorConfig, key};
use crate::error::{About, Error, Result};

type OpenCamera = Box<dyn Fn(toml::Table, &CameraSettings) -> Result<Box<dyn Camera>>>;
type OpenMirror = Box<dyn Fn(toml::Table) -> Result<Box<dyn Mirror>>>;

/// Cameras and mirrors of your own, for a [`Loop`](crate::Loop), a [`Calibrator`](crate::Calibrator) or
/// [`main_with`](crate::main_with).
///
/// A rig chooses one with `driver = "rust"` and its `name`. The rig's `options` table is handed over as
/// any type that serde can make of it.
#[derive(Default)]
pub struct Drivers {
    cameras: BTreeMap<String, OpenCamera>,
    mirrors: BTreeMap<String, OpenMirror>,
}

impl Drivers {
    /// Makes a set that has no drivers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a camera. `open` gets `camera.options`, and the rate, size, slots and core that the rig asks for.
    pub fn camera<Options: DeserializeOwned, C: Camera + 'static>(
        mut self,
        name: impl Into<String>,
        open: impl Fn(Options, &CameraSettings) -> Result<C, DeviceError> + 'static,
    ) -> Self {
        let open: OpenCamera = Box::new(move |options, settings| {
            Ok(Box::new(open(parse(key::camera::options.name, options)?, settings)?))
        });
        self.cameras.insert(name.into(), open);
        self
    }

    /// Adds a mirror. `open` gets `mirror.options`, and must not move the mirror.
    pub fn mirror<Options: DeserializeOwned, M: Mirror + 'static>(
        mut self,
        name: impl Into<String>,
        open: impl Fn(Options) -> Result<M, DeviceError> + 'static,
    ) -> Self {
        let open: OpenMirror =
            Box::new(move |options| Ok(Box::new(open(parse(key::mirror::options.name, options)?)?)));
        self.mirrors.insert(name.into(), open);
        self
    }

    pub(super) fn open_camera(&self, config: &Config, core: Option<usize>) -> Result<Box<dyn Camera>> {
        let (name, open) = find("camera", &self.cameras, &config.camera.name)?;
        open(config.camera.options.clone().unwrap_or_default(), &camera_settings(config, core)).about(name)
    }

    pub(super) fn open_mirror(&self, mirror: &MirrorConfig) -> Result<Box<dyn Mirror>> {
        let (name, open) = find("mirror", &self.mirrors, &mirror.name)?;
        open(mirror.options.clone().unwrap_or_default()).about(name)
    }
}

fn parse<Options: DeserializeOwned>(key: &str, options: toml::Table) -> Result<Options> {
    serde_path_to_error::deserialize(toml::Value::Table(options)).map_err(|error| {
        let place = error.path().iter().fold(key.to_owned(), |place, part| format!("{place}.{part}"));
        Error::new(error.inner().message()).about(place)
    })
}

fn find<'a, T>(
    section: &str,
    drivers: &'a BTreeMap<String, T>,
    name: &Option<String>,
) -> Result<(&'a String, &'a T)> {
    name.as_ref().and_then(|name| drivers.get_key_value(name)).ok_or_else(|| {
        let error = Error::new(match name {
            Some(name) => format!("{section}.name is {name:?}, but this program has no such {section}"),
            None => format!("{section}.name is not set"),
        });
        match drivers.is_empty() {
            true => error.help("run the program that passes your drivers to strehl::main_with"),
            false => error.help(format!("it has {:?}", drivers.keys())),
        }
    })
}
