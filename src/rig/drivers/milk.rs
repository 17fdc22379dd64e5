//! Opens the camera and the mirror of `driver = "milk"`.

use std::path::PathBuf;

use strehl_hw::milk::{self, Channel, MilkCamera, MilkMirror};
use strehl_hw::{Camera, FrameRing, Mirror};

use super::required;
use crate::config::{Config, key};
use crate::error::{About, Result, ensure};
use crate::pipeline::ActuatorMap;

/// The file of the stream that `key` names.
pub fn path(config: &Config, key: &str, name: &str) -> Result<PathBuf> {
    milk::path(&config.milk.folder.clone().unwrap_or_else(milk::folder), name).about(key)
}

fn channel(ActuatorMap { width, height, cells, .. }: ActuatorMap) -> Channel {
    Channel { width, height, cells }
}

/// The grid of a stream of commands that strehl creates. It is that of the map, or else one row.
pub fn grid(map: Option<ActuatorMap>, actuators: usize) -> Channel {
    map.map_or(Channel { width: actuators, height: 1, cells: (0..actuators).collect() }, channel)
}

const HELP: &str = "name a stream; `strehl devices` lists them";

pub fn camera(config: &Config) -> Result<Box<dyn Camera>> {
    const KEY: &str = key::camera::stream.name;
    let path = path(config, KEY, required(key::camera::stream, &config.camera.stream, HELP)?)?;
    let camera = MilkCamera::open(&path).about(KEY)?;
    if camera.copies() {
        tracing::warn!(
            "each frame is copied, because {} has over {} slices",
            path.display(),
            FrameRing::MAX_SLOTS
        );
    }
    Ok(Box::new(camera))
}

pub fn mirror(config: &Config) -> Result<Box<dyn Mirror>> {
    const KEY: &str = key::mirror::stream.name;
    let path = path(config, KEY, required(key::mirror::stream, &config.mirror.stream, HELP)?)?;
    let camera = config
        .camera
        .stream
        .as_ref()
        .and_then(|name| self::path(config, KEY, name).ok()?.canonicalize().ok());
    ensure!(
        camera.is_none() || camera != path.canonicalize().ok(),
        "mirror.stream and camera.stream are the same stream"
    );
    let channel = ActuatorMap::load(&config.mirror)?.map(channel);
    Ok(Box::new(MilkMirror::open(&path, channel).about(KEY)?))
}
