//! Keeps a loop's live values for its next start: in the calibration folder, or aside if nobody saved them.
//!
//! Only a value that the next start would not have anyway is kept. The rig's own file is never written.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use toml::Value;

use crate::calibrate::{Array, Folder, Outcome};
use crate::config::{
    Calibration, Config, Key, Liveness, Rig, Settings, Shape, Step, Values, key, key_of_file,
    plain_matrix_layout,
};
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::formats::{read_versioned, write_new};
use crate::pipeline::{Stamp, StandIns};
use crate::telemetry::Setup;

/// Stands, among a calibration's values, for all that the folders of named parts hold.
const PARTS: &str = "parts";

const UNSAVED_FORMAT: &str = "strehl-unsaved";
const UNSAVED_VERSION: u32 = 1;
const UNSAVED_FILE: &str = "unsaved.json";
/// Each run's unsaved values have a folder in the history, with this and a number as its name.
const UNSAVED_PREFIX: &str = "unsaved-";
const KEPT_UNSAVED: usize = 8;

/// What a [`Request::Save`](crate::Request::Save) has kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Saved {
    /// The calibration folder.
    pub folder: String,
    /// The revision that is now in force.
    pub revision: u32,
    /// The keys that this save has added or changed. With none, it made no revision.
    pub keys: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Unsaved {
    format: String,
    version: u32,
    /// An array's value is the name of a file beside this one, and an empty string unsets its key.
    values: BTreeMap<String, Value>,
    /// What the calibration gave each key when the run ended: a file's checksum, or a value.
    calibrated: BTreeMap<String, String>,
}

/// What a run did not save.
pub struct Restoration {
    pub settings: Settings,
    pub keys: Vec<String>,
    /// The keys that are left out, since they have been calibrated or saved since.
    pub outdated: Vec<String>,
}

fn calibrated_values(calibration: &Calibration) -> BTreeMap<String, String> {
    let mut values: BTreeMap<_, _> =
        calibration.measured_values().map(|(key, value)| (key.into(), value.to_string())).collect();
    if !calibration.parts.is_empty() {
        values.insert(PARTS.into(), serde_json::json!(calibration.parts).to_string());
    }
    for entry in calibration.steps.values() {
        values.extend(entry.settings.iter().map(|(key, value)| (key.clone(), value.to_string())));
        values.extend(
            entry.files.iter().filter_map(|(name, sum)| Some((key_of_file(name)?.into(), sum.clone()))),
        );
    }
    values
}

/// A loop as it is to be kept.
pub struct LiveValues<'a> {
    pub rig: &'a Rig,
    pub setup: Setup,
    /// The stamp of the dark that is in force.
    pub dark: Stamp,
    /// The keys that may differ from the next start's.
    pub keys: BTreeSet<&'static str>,
    /// When the loop last had each key changed.
    pub changed: BTreeMap<&'static str, SystemTime>,
}

fn folder_of(rig: &Rig) -> Result<&Path> {
    rig.folder.as_deref().ok_or_else(|| {
        Error::of(ErrorKind::Refused, "the rig has no calibration folder to keep its live values in")
            .help("run it from a file, which `strehl init` writes")
    })
}

/// The numbers of the runs whose unsaved values the folder keeps, in order, each with its folder.
fn unsaved_runs(folder: &Path) -> BTreeMap<u32, PathBuf> {
    let entries = fs::read_dir(folder.join(Calibration::HISTORY)).into_iter().flatten().flatten();
    let numbered = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.strip_prefix(UNSAVED_PREFIX)?.parse().ok()?, entry.path()))
    };
    entries.filter_map(numbered).collect()
}

fn read_unsaved(folder: &Path) -> Result<Unsaved> {
    let file = folder.join(UNSAVED_FILE);
    read_versioned(&file, UNSAVED_FORMAT, UNSAVED_VERSION).about(file.display())
}

/// Reads what a run did not save. By default that is the last such run.
pub fn restoration(rig: &Rig, folder: Option<&Path>) -> Result<Restoration> {
    let folder = match folder {
        Some(folder) => folder.to_owned(),
        None => {
            let own = folder_of(rig)?;
            let none = || Error::of(ErrorKind::Refused, format!("{} keeps no unsaved values", own.display()));
            unsaved_runs(own).pop_last().ok_or_else(none)?.1
        }
    };
    let Unsaved { values, calibrated: then, .. } = read_unsaved(&folder)?;
    let now = rig.folder.as_deref().map(Calibration::read).transpose()?.flatten().unwrap_or_default();
    let now = calibrated_values(&now);
    // The sites and their reference hold only together.
    let pair = [key::sensor::subapertures, key::sensor::pupils, key::sensor::reference];
    let has_changed = |name: &str| then.get(name) != now.get(name);
    let is_with_outdated = |key: &Key| {
        pair.contains(&key.plain()) && pair.iter().any(|other| has_changed(other.of_part(key.part).name))
            || ["pixels", "sensor"].contains(&key.table()) && has_changed(PARTS)
    };
    let is_outdated = |name: &str| has_changed(name) || Key::named(name).is_some_and(is_with_outdated);
    let (outdated, keys): (Vec<_>, Vec<_>) = values.keys().cloned().partition(|name| is_outdated(name));
    ensure!(
        kind = Refused,
        !keys.is_empty(),
        "{} has nothing to restore: {} have been calibrated or saved since",
        folder.display(),
        outdated.join(", ")
    );
    let mut settings = Settings::new();
    for (name, value) in values.into_iter().filter(|(name, _)| keys.contains(name)) {
        match Key::named(&name).filter(|key| value.as_str() == Some(key.saved_file)) {
            Some(key) => settings = settings.file(key.name, folder.join(key.saved_file)),
            None => settings.push(&name, value),
        }
        if name == key::control::matrix.name {
            plain_matrix_layout().for_each(|(name, value)| settings.push(name, value));
        }
    }
    Ok(Restoration { settings, keys, outdated })
}

impl LiveValues<'_> {
    /// Whether a start with `next` would have what is in force now.
    fn is_kept_by(&self, next: &Config, key: &Key) -> bool {
        let Setup { config, plan, .. } = &self.setup;
        if !key.takes_array() {
            return config.get::<Value>(key.name) == next.get(key.name);
        }
        let [now, then] = [config, next].map(|config| config.mirror_at(config.mirror_of(key)));
        if key.plain() == key::mirror::safe && now.safe.is_none() && then.safe.is_none() {
            return then.reset_on_exit || self.is_kept_by(next, key::mirror::flat.of_part(key.part));
        }
        plan.revised(next, &[key.name], StandIns::default()).is_ok_and(|then| {
            then.array(key, next) == plan.array(key, config)
                && then.sensor_of(key, next).geometry.sites == plan.sensor_of(key, config).geometry.sites
        })
    }

    /// Whether a step has measured an array after the loop's last change of it, as `invert` can beside a running loop.
    fn is_calibrated_since(&self, key: &Key, calibration: &Calibration) -> bool {
        let Some((file, changed)) = key.calibration_file.zip(self.changed.get(key.name)) else {
            return false;
        };
        // A dark has a flat field only to mark its bad pixels.
        let measures = |step: Step| step != Step::Dark || key == key::pixels::dark;
        let mut makers = calibration
            .steps
            .iter()
            .filter(|&(&step, entry)| measures(step) && entry.files.contains_key(file));
        makers.any(|(_, entry)| humantime::parse_rfc3339(&entry.made).is_ok_and(|made| made > *changed))
    }

    /// Returns the values that the next start would lack, given this revision of the folder.
    fn outcome(&self, calibration: &Calibration, paths: &BTreeMap<String, PathBuf>) -> Result<Outcome> {
        let Setup { config, plan, .. } = &self.setup;
        let next = self.rig.as_written().with_parts_calibrated()?.completed(calibration, paths)?;
        let stamp = Stamp {
            exposure_us: self.dark.exposure_us,
            camera_gain: self.dark.camera_gain,
            ..Stamp::of_plan(plan, config)
        };
        // One stamp cannot fit the files of several sensors.
        let stamp = if plan.sensors.len() > 1 { Stamp::default() } else { stamp };
        let mut outcome = Outcome::new(Step::Save, stamp);
        let keys = self
            .keys
            .iter()
            .filter_map(|name| Key::named(name))
            .filter(|key| matches!(key.live, Liveness::Live(_)));
        for key in keys.filter(|key| !self.is_kept_by(&next, key)) {
            if self.is_calibrated_since(key, calibration) {
                outcome
                    .notes
                    .push(format!("{key} has been calibrated since the loop got it, and is not saved"));
                continue;
            }
            let (table, is_one_number) = (
                plan.sensor_of(key, config).geometry.table(),
                matches!(key.values(config), Some(Values::Uniform(_))),
            );
            if key.shape == Some(Shape::Sites) {
                outcome.arrays.push(Array::whole(
                    key.saved_file,
                    &[table.len(), 4],
                    table.as_flattened().into(),
                ));
                outcome.line(key.name, key.saved_file);
            } else if let Some((shape, values)) = plan.array(key, config).filter(|_| !is_one_number) {
                outcome.arrays.push(Array::real(key.saved_file, &shape, values.into()));
                outcome.line(key.name, key.saved_file);
            } else {
                let value = config.get(key.name)?.unwrap_or(Value::from(""));
                outcome.line(key.name, &value);
                outcome.settings.push((key.name, value));
            }
        }
        Ok(outcome)
    }

    /// Returns the values that a revision of `folder` must have, for the next start to be as this loop is.
    pub fn for_revision(mut self, folder: &Folder) -> Result<Outcome> {
        // The safe shape defaults to the flat, and must not follow one that was taken on a star.
        for name in self.setup.config.mirror_names() {
            if self.keys.contains(key::mirror::flat.of_part(name).name) {
                self.keys.insert(key::mirror::safe.of_part(name).name);
            }
        }
        self.outcome(&folder.calibration, &folder.paths)
    }

    /// Makes a revision of the calibration folder. Returns it, with a warning if the rig hides any of it, or if
    /// any value is left out.
    pub fn save(self) -> Result<(Saved, Option<String>)> {
        let (rig, mut folder) = (self.rig, Folder::open(folder_of(self.rig)?)?);
        let outcome = self.for_revision(&folder)?;
        if outcome.keys().next().is_some() {
            // An empty first revision gives `undo` somewhere to go back to.
            if folder.committed().revision == 0 {
                folder.commit()?;
            }
            folder.stage(&outcome)?;
            folder.commit()?;
        }
        let saved = Saved {
            folder: std::path::absolute(folder.path())?.display().to_string(),
            revision: folder.committed().revision,
            keys: outcome.keys().map(String::from).collect(),
        };
        let warnings: Vec<_> =
            rig.as_written().hiding_warning(outcome.keys()).into_iter().chain(outcome.notes).collect();
        Ok((saved, (!warnings.is_empty()).then(|| warnings.join("; "))))
    }

    /// Writes the values where no start reads them. Returns their folder and their keys, if there are any.
    pub fn set_aside(&self) -> Result<Option<(PathBuf, Vec<&'static str>)>> {
        let Some(folder) = self.rig.folder.as_deref().filter(|_| !self.keys.is_empty()) else {
            return Ok(None);
        };
        ensure!(!Calibration::is_foreign(folder), "{} belongs to another program", folder.display());
        let calibration = Calibration::read(folder)?.unwrap_or_default();
        let outcome = self.outcome(&calibration, &calibration.locate(folder))?;
        if outcome.keys().next().is_none() {
            return Ok(None);
        }
        let earlier = unsaved_runs(folder);
        let number = earlier.last_key_value().map_or(1, |(last, _)| last.saturating_add(1));
        let aside = folder.join(Calibration::HISTORY).join(format!("{UNSAVED_PREFIX}{number:04}"));
        fs::create_dir_all(&aside).about(aside.display())?;
        outcome.arrays.iter().try_for_each(|array| array.write(&aside.join(array.name), &outcome.stamp))?;
        let values = outcome
            .arrays
            .iter()
            .map(|array| array.name.into())
            .chain(outcome.settings.iter().map(|(_, value)| value.clone()));
        let values = outcome.keys().map(String::from).zip(values).collect();
        let calibrated = calibrated_values(&calibration);
        let unsaved = Unsaved { format: UNSAVED_FORMAT.into(), version: UNSAVED_VERSION, values, calibrated };
        write_new(&aside.join(UNSAVED_FILE), &serde_json::to_vec_pretty(&unsaved)?)?;

        for old in earlier.values().rev().skip(KEPT_UNSAVED - 1) {
            let keys = read_unsaved(old).into_iter().flat_map(|unsaved| unsaved.values.into_keys());
            let files = keys.filter_map(|name| Some(Key::named(&name)?.saved_file)).chain([UNSAVED_FILE]);
            files.for_each(|name| _ = fs::remove_file(old.join(name)));
            _ = fs::remove_dir(old);
        }
        Ok(Some((aside, outcome.keys().collect())))
    }
}
