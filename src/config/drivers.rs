//! Which keys belong to which drivers.

use super::{CameraDriver, Config, KEYS, MirrorDriver};
use crate::error::{Result, ensure};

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
    /// A key that the chosen driver would ignore is a mistake.
    pub(super) fn check_driver_keys(&self) -> Result<()> {
        let (tree, defaults) = (serde_json::to_value(self), serde_json::to_value(Self::default()));
        let (Ok(tree), Ok(defaults)) = (tree, defaults) else { return Ok(()) };
        for key in KEYS.iter().filter(|key| !key.drivers.is_empty()) {
            let owners = key.drivers;
            let (section, name) = key.name.split_once('.').unwrap_or_default();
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
