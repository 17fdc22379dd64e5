//! Opens the real camera or mirror that a rig's keys describe. There is a file for each driver.

mod aravis;
pub(super) mod milk;
mod plugin;
mod rust;
pub(super) mod udp;
mod vendors;

pub use rust::Drivers;
use strehl_hw::{Acquisition, Camera, CameraControls, Mirror};

use crate::config::{CameraDriver, Config, Key, MirrorDriver};
use crate::error::{About, Error, Result, ensure};
use crate::pipeline::Geometry;

/// Returns the value of a key that the driver cannot do without, or an error with this help.
fn required<'a, T>(key: &Key, value: &'a Option<T>, help: &str) -> Result<&'a T> {
    value.as_ref().ok_or_else(|| Error::new(format!("{key} is not set")).help(help))
}

/// Opens the rig's real camera. `core` is for the driver's thread, if it has one.
pub fn camera(config: &Config, own: &Drivers, core: Option<usize>) -> Result<Box<dyn Camera>> {
    let camera = match config.camera.driver {
        Some(CameraDriver::Milk) => milk::camera(config)?,
        Some(CameraDriver::Udp) => udp::camera(config, core)?,
        Some(CameraDriver::Aravis) => aravis::camera(config, core)?,
        Some(CameraDriver::Plugin) => plugin::camera(config, core)?,
        Some(CameraDriver::Rust) => own.open_camera(config, core)?,
        None | Some(CameraDriver::Sim | CameraDriver::Movie) => {
            return Err(Error::new("the camera is not real"));
        }
    };
    let (name, format) = (camera.device().name, camera.ring().format());
    Geometry::check_format(format).map_err(|error| error.about(&name))?;
    let sides =
        [("width", config.camera.width, format.width), ("height", config.camera.height, format.height)];
    for (key, set, found) in sides {
        let set = set.unwrap_or(found);
        ensure!(set == found, "camera.{key} is {set}, but the frames of {name} have a {key} of {found}");
    }
    let set = config.camera.pixel.unwrap_or(format.pixel);
    ensure!(set == format.pixel, "camera.pixel is {set}, but the pixels of {name} are {}", format.pixel);
    // Aravis has set the exposure before the rate, which depends on it.
    let mut wanted = Acquisition::default();
    wanted.exposure_us =
        config.camera.exposure_us.filter(|_| config.camera.driver != Some(CameraDriver::Aravis));
    wanted.gain = config.camera.gain;
    if wanted != Acquisition::default() {
        let controls = camera.controls().ok_or_else(|| {
            Error::new(format!("the driver of {name} cannot set camera.exposure_us or camera.gain"))
        })?;
        controls.apply(wanted).about(name)?;
    }
    Ok(camera)
}

/// What a camera says of its settings, as far as its driver can tell.
pub fn acquisition_of(controls: Option<&dyn CameraControls>) -> Acquisition {
    controls.and_then(|controls| controls.apply(Acquisition::default()).ok()).unwrap_or_default()
}

/// Opens the rig's real mirror, if it has one. Nothing is sent to it.
pub fn mirror(config: &Config, own: &Drivers) -> Result<Option<Box<dyn Mirror>>> {
    let mirror = match config.mirror.driver {
        Some(MirrorDriver::Milk) => milk::mirror(config)?,
        Some(MirrorDriver::Udp) => udp::mirror(config)?,
        Some(MirrorDriver::Alpao) => vendors::alpao(&config.mirror)?,
        Some(MirrorDriver::Bmc) => vendors::bmc(&config.mirror)?,
        Some(MirrorDriver::Plugin) => plugin::mirror(&config.mirror)?,
        Some(MirrorDriver::Rust) => own.open_mirror(&config.mirror)?,
        None | Some(MirrorDriver::Sim | MirrorDriver::None) => return Ok(None),
    };
    let (name, found) = (mirror.device().name, mirror.actuators());
    let set = config.mirror.actuators.unwrap_or(found);
    ensure!(set == found, "mirror.actuators is {set}, but {name} has {found}");
    Ok(Some(mirror))
}
