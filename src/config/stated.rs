//! A rig as its user stated it, and how a calibration folder completes it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use toml::Value;

use super::calibration::{Calibration, Step, key_of_file};
use super::{Config, KEYS, Origin, SensorKind, key, path_text, plain_matrix_layout};
use crate::error::{About, Result, ensure};

/// The keys of which a rig may have one.
const SITES: [&str; 3] = ["sensor.subapertures", "sensor.pupils", "sensor.mask"];

#[derive(Clone, Debug, Default)]
pub struct Stated {
    pub config: Config,
    /// The keys that the file or `--set` gave a value, even if that is the default.
    pub(super) given: BTreeSet<String>,
    /// `calibration.folder`, or else `calibration` beside the rig's file. It need not exist.
    pub folder: Option<PathBuf>,
}

impl Config {
    /// Reads a rig, applies each `key=value` of `settings`, and takes what is still unset from its
    /// calibration folder.
    pub fn load(origin: &Origin, settings: &[String]) -> Result<Self> {
        Stated::read(origin, settings)?.calibrated()
    }
}

impl Stated {
    pub fn gives(&self, key: &str) -> bool {
        self.given.contains(key)
    }

    /// The key, if any, with which the rig says where its sensor measures.
    pub fn sites_key(&self) -> Option<&'static str> {
        SITES.into_iter().find(|key| self.gives(key))
    }

    /// The key of the rig, if any, that keeps a calibration's value for `key` from being used.
    pub fn shadow<'a>(&self, key: &'a str) -> Option<&'a str> {
        let kinds: &[_] = match key {
            "sensor.subapertures" => &[SensorKind::ShackHartmann],
            "sensor.pupils" => &[SensorKind::Pyramid, SensorKind::Pixels],
            _ => return self.gives(key).then_some(key),
        };
        let other_kind = self.config.sensor.kind.is_some_and(|stated| !kinds.contains(&stated));
        self.sites_key().or(other_kind.then_some("sensor.kind"))
    }

    /// The rig with what it leaves unset taken from `calibration`, whose files are at `paths`.
    pub fn completed(&self, calibration: &Calibration, paths: &BTreeMap<String, PathBuf>) -> Result<Config> {
        let settings = calibration.steps.values().flat_map(|entry| &entry.settings);
        let mut values: Vec<_> = settings.map(|(key, value)| (key.as_str(), value.clone())).collect();
        for (name, path) in paths {
            values.extend(key_of_file(name).map(|key| (key, Value::from(path_text::encode(path)))));
        }
        values.retain(|(key, _)| self.shadow(key).is_none());
        if values.iter().any(|(key, _)| *key == "control.matrix") {
            // The rig's layout keys describe a file of its own.
            for (key, value) in plain_matrix_layout() {
                values.push((key, value));
            }
            values.push((key::control::slope_order.name, "blocks".into()));
        }
        self.config.with_values(values)
    }

    /// The rig, completed from its folder if that holds a calibration.
    pub fn calibrated(self) -> Result<Config> {
        let Some(folder) = &self.folder else { return Ok(self.config) };
        let is_named = self.gives("calibration.folder");
        let Some(calibration) = read_unless_foreign(folder, is_named)? else {
            ensure!(
                !is_named,
                "calibration.folder ({}) holds no calibration", folder.display(); "`strehl calibrate all` makes one"
            );
            return Ok(self.config);
        };
        for (step, key) in [(Step::Reference, "sensor.reference"), (Step::Invert, "control.matrix")] {
            ensure!(
                self.gives(key) || !calibration.stale.contains(&step),
                "{}: {key} is stale, since the sensor's sites were found anew", folder.display();
                "{}; or go back with `strehl calibrate undo`", calibration.renewal().unwrap_or_default()
            );
        }
        let paths = calibration.locate(folder);
        if Calibration::read(folder)?.is_some_and(|now| now.revision != calibration.revision) {
            // An update has ended meanwhile, and its files may have been taken for the user's.
            return self.calibrated();
        }
        let config = self.completed(&calibration, &paths).about(folder.display())?;
        tracing::info!("using revision {} of {}", calibration.revision, folder.display());
        self.tell_of_users_files(&calibration, folder, &paths);
        Ok(config)
    }

    /// Says what becomes of each file that the user has put into the folder under a step's name.
    fn tell_of_users_files(
        &self,
        calibration: &Calibration,
        folder: &Path,
        paths: &BTreeMap<String, PathBuf>,
    ) {
        let files = KEYS.iter().filter_map(|key| Some((key.calibration_file?, key.name)));
        for (name, key) in files.filter(|(_, key)| self.shadow(key).is_none()) {
            let plain = folder.join(name);
            let is_used = paths.get(name) == Some(&plain);
            if (is_used || !paths.contains_key(name)) && plain.exists() && !calibration.wrote(folder, name) {
                let file = plain.display();
                match is_used {
                    true => tracing::info!("using your own {file} in place of the revision's"),
                    false => tracing::warn!("{file} is not used, since no step made it; set {key} to use it"),
                }
            }
        }
    }
}

/// A folder that merely has the usual name may belong to another program.
fn read_unless_foreign(folder: &Path, is_named: bool) -> Result<Option<Calibration>> {
    if !is_named && Calibration::is_foreign(folder) { Ok(None) } else { Calibration::read(folder) }
}
