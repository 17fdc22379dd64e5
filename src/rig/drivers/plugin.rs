//! Opens the camera and the mirror of `driver = "plugin"`.

use std::path::PathBuf;

use strehl_hw::plugin::{CameraSettings, Plugin};
use strehl_hw::{Camera, Mirror};

use super::required;
use crate::config::{Config, Key, MirrorConfig, key};
use crate::error::{About, Result};

fn plugin(key: &Key, library: &Option<PathBuf>, options: &Option<toml::Table>) -> Result<Plugin> {
    let library = required(key, library, "name the plug-in's shared library")?.clone();
    let text = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    Ok(Plugin {
        library,
        options: options.iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect(),
    })
}

/// What the rig asks of a camera whose driver is the user's.
pub fn camera_settings(config: &Config, core: Option<usize>) -> CameraSettings {
    let (camera, mut settings) = (&config.camera, CameraSettings::at(config.r#loop.rate_hz));
    settings.width = camera.width.unwrap_or(0) as u32;
    settings.height = camera.height.unwrap_or(0) as u32;
    settings.slots = camera.slots;
    settings.core = core;
    settings
}

pub fn camera(config: &Config, core: Option<usize>) -> Result<Box<dyn Camera>> {
    let plugin = plugin(key::camera::library, &config.camera.library, &config.camera.options)?;
    Ok(Box::new(plugin.camera(&camera_settings(config, core)).about(key::camera::library.name)?))
}

pub fn mirror(mirror: &MirrorConfig) -> Result<Box<dyn Mirror>> {
    let plugin = plugin(key::mirror::library, &mirror.library, &mirror.options)?;
    Ok(Box::new(plugin.mirror(mirror.reset_on_exit).about(key::mirror::library.name)?))
}
