//! The rigs that `strehl init` writes. They leave out whatever a calibration finds, since a rig's own value hides it.

use super::{CameraDriver, MirrorDriver, Preset};
use crate::error::{Error, Result};

/// The keys of a preset that a calibration finds, each with the line that takes its place.
const FOUND: [(&str, &str); 2] = [
    (
        "threshold =",
        "# threshold = 20        # `strehl calibrate` measures it; a value here would hide that one",
    ),
    (
        "gain =",
        "# gain = 0.4            # `strehl calibrate tune` finds it; a value here would cap every mode",
    ),
];

pub fn of_preset(preset: Preset) -> String {
    let replaced = |line| {
        FOUND.iter().find(|(start, _)| str::starts_with(line, start)).map_or(line, |(_, comment)| comment)
    };
    preset.text().lines().map(|line| format!("{}\n", replaced(line))).collect()
}

fn camera_keys(driver: CameraDriver) -> Result<&'static str> {
    Ok(match driver {
        CameraDriver::Aravis => {
            r#"driver = "aravis"                   # docs/drivers/aravis.md
# device = "192.168.7.2"            # yours: a GigE camera's address, or a USB camera's name
# region = [0, 0, 128, 128]         # x, y, width, height
# exposure_us = 400"#
        }
        CameraDriver::Milk => {
            r#"driver = "milk"                     # docs/drivers/milk.md
# stream = "wfs"                    # yours"#
        }
        CameraDriver::Udp => {
            r#"driver = "udp"                      # docs/drivers/udp.md
# listen = "192.168.7.1:5005"       # yours: this machine's address
# width = 128                       # yours
# height = 128                      # yours
pixel = "u16""#
        }
        CameraDriver::Plugin => {
            r#"driver = "plugin"                   # docs/drivers/plugins.md
# library = "./libcamera.so"        # yours"#
        }
        CameraDriver::Rust => {
            r#"driver = "rust"                     # docs/drivers/plugins.md
# name = "my-camera"                # yours"#
        }
        CameraDriver::Sim | CameraDriver::Movie => {
            return Err(
                Error::new("--camera takes a real camera's driver").help("--preset writes a simulated rig")
            );
        }
    })
}

fn mirror_keys(driver: MirrorDriver) -> Result<&'static str> {
    Ok(match driver {
        MirrorDriver::Alpao => {
            r#"driver = "alpao"                    # docs/drivers/alpao.md
# serial = "BAX000"                 # yours"#
        }
        MirrorDriver::Bmc => {
            r#"driver = "bmc"                      # docs/drivers/bmc.md
# serial = "00AA000#000"            # yours
# flat = "flat.fits"                # yours: zero is not flat on this kind of mirror"#
        }
        MirrorDriver::Milk => {
            r#"driver = "milk"                     # docs/drivers/milk.md
# stream = "dm00disp03"             # yours"#
        }
        MirrorDriver::Udp => {
            r#"driver = "udp"                      # docs/drivers/udp.md
# address = "192.168.7.2:5006"      # yours
# actuators = 97                    # yours"#
        }
        MirrorDriver::Plugin => {
            r#"driver = "plugin"                   # docs/drivers/plugins.md
# library = "./libmirror.so"        # yours"#
        }
        MirrorDriver::Rust => {
            r#"driver = "rust"                     # docs/drivers/plugins.md
# name = "my-mirror"                # yours"#
        }
        MirrorDriver::None => r#"driver = "none"                     # takes commands, and does nothing"#,
        MirrorDriver::Sim => {
            return Err(Error::new("--mirror takes a real mirror's driver, or none")
                .help("--preset writes a simulated rig"));
        }
    })
}

/// No address and no limit is given a value, so that nothing is reached or moved on the strength of an example.
pub fn of_drivers(camera: CameraDriver, mirror: MirrorDriver, stage: Option<MirrorDriver>) -> Result<String> {
    let stage = stage.map(mirror_keys).transpose()?.map(|keys| {
        let keys: Vec<_> = keys
            .lines()
            .filter(|line| !line.starts_with("# actuators"))
            .map(|line| line.replace(":5006", ":5007"))
            .collect();
        format!(include_str!("presets/stage.toml.in"), driver = keys.join("\n"))
    });
    Ok(format!(
        include_str!("presets/own.toml.in"),
        camera = camera_keys(camera)?,
        mirror = mirror_keys(mirror)?,
        table = if stage.is_some() { "mirrors.deformable" } else { "mirror" },
        stage = stage.unwrap_or_default()
    ))
}
