//! Which keys belong to which drivers.

use super::{CameraDriver, Config, MirrorDriver};
use crate::error::{Result, ensure};

/// Each key that only some drivers read, with those drivers.
const OWNERS: &[(&str, &[&str])] = &[
    ("camera.stream", &["milk"]),
    ("camera.listen", &["udp"]),
    ("camera.sender", &["udp"]),
    ("camera.library", &["aravis", "plugin"]),
    ("camera.name", &["rust"]),
    ("camera.options", &["plugin", "rust"]),
    ("camera.device", &["aravis"]),
    ("camera.region", &["aravis"]),
    ("camera.pixel_format", &["aravis"]),
    ("camera.exposure_us", &["aravis"]),
    ("camera.trigger", &["aravis"]),
    ("camera.features", &["aravis"]),
    ("mirror.stream", &["milk"]),
    ("mirror.address", &["udp"]),
    ("mirror.encoding", &["udp"]),
    ("mirror.scale", &["udp"]),
    ("mirror.packet_bytes", &["udp"]),
    ("mirror.library", &["alpao", "bmc", "plugin"]),
    ("mirror.name", &["rust"]),
    ("mirror.options", &["alpao", "plugin", "rust"]),
    ("mirror.serial", &["alpao", "bmc"]),
    ("mirror.channel_map", &["bmc"]),
    ("mirror.square_root", &["bmc"]),
    ("mirror.reset_on_exit", &["alpao", "bmc", "plugin"]),
];

/// These stand in for any driver, so that `--set mirror.driver=none` makes a dry run of any rig.
const STAND_INS: [&str; 3] = ["sim", "movie", "none"];

impl CameraDriver {
    /// Whether its frames are computed in this process.
    pub fn is_simulated(self) -> bool {
        matches!(self, Self::Sim | Self::Movie)
    }
}

impl MirrorDriver {
    /// Whether its commands stay in this process.
    pub fn is_simulated(self) -> bool {
        matches!(self, Self::Sim | Self::None)
    }
}

impl Config {
    /// Whether a key says which device is opened, or how, and so cannot change while it is open.
    pub fn is_driver_key(key: &str) -> bool {
        key.ends_with(".driver") || key == "mirror.actuators" || OWNERS.iter().any(|(owned, _)| *owned == key)
    }

    /// A key that the chosen driver would ignore is a mistake.
    pub(super) fn check_driver_keys(&self) -> Result<()> {
        let (tree, defaults) = (serde_json::to_value(self), serde_json::to_value(Self::default()));
        let (Ok(tree), Ok(defaults)) = (tree, defaults) else { return Ok(()) };
        for (key, owners) in OWNERS {
            let (section, name) = key.split_once('.').unwrap_or_default();
            let driver = tree[section]["driver"].as_str();
            ensure!(
                tree[section][name] == defaults[section][name]
                    || driver.is_some_and(|driver| owners.contains(&driver) || STAND_INS.contains(&driver)),
                "{key} is set, but {section}.driver is {}", driver.map_or("not".into(), |driver| format!("{driver:?}"));
                "that key is for {section}.driver = \"{}\"", owners.join("\" or \"")
            );
        }
        Ok(())
    }
}
