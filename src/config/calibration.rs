//! `calibration.json`: what a calibration folder holds, and which keys of a rig that fills in.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{KEYS, Key, Liveness, key, path_text};
use crate::error::{About, Result, ensure};
use crate::formats::read_versioned;
use crate::sorting::Sort;

/// The steps of a calibration, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Step {
    /// Measures each pixel's level and noise without light.
    Dark,
    /// Measures each pixel's response to uniform light.
    FlatField,
    /// Finds a Shack-Hartmann sensor's windows.
    Spots,
    /// Finds a pyramid's pupils.
    Pupils,
    /// Takes the scene that a correlating sensor compares its windows with.
    Scene,
    /// Measures the slopes of the calibration source, with the mirror flat.
    Reference,
    /// Measures the delay from a command to the frame that shows it.
    Latency,
    /// Measures how the slopes answer each actuator.
    Interaction,
    /// Turns the interaction matrix into a control matrix.
    Invert,
    /// Gives each mode of a closed loop its best gain.
    Tune,
    /// Keeps a running loop's live values. [`Request::Save`](crate::Request::Save) takes this step.
    Save,
    /// Says what has changed since the calibration, and keeps nothing.
    Check,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What one step left in the folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// When, in RFC 3339.
    pub made: String,
    pub figures: serde_json::Map<String, serde_json::Value>,
    /// Values for keys of the rig.
    pub settings: BTreeMap<String, toml::Value>,
    /// Each file's CRC-32.
    pub files: BTreeMap<String, String>,
    /// The same for files that the user had taken out of the folder. One that is put back is used again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub removed: BTreeMap<String, String>,
}

impl Entry {
    /// The keys that it gives a value or a file.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.settings.keys().map(String::as_str).chain(self.files.keys().filter_map(|name| key_of_file(name)))
    }

    /// Its value for each key, where its files are at `paths`.
    pub(super) fn values(
        &self,
        paths: &BTreeMap<String, PathBuf>,
    ) -> impl Iterator<Item = (&str, toml::Value)> {
        let of_file = |name: &String| Some((key_of_file(name)?, path_text::encode(paths.get(name)?).into()));
        let files = self.files.keys().chain(self.removed.keys()).filter_map(of_file);
        self.settings.iter().map(|(key, value)| (key.as_str(), value.clone())).chain(files)
    }

    /// Drops its value or its file for each key that `is_dropped`.
    pub fn drop_keys(&mut self, is_dropped: impl Fn(&str) -> bool) {
        self.settings.retain(|key, _| !is_dropped(key));
        for files in [&mut self.files, &mut self.removed] {
            files.retain(|name, _| !key_of_file(name).is_some_and(&is_dropped));
        }
    }
}

/// One revision of a folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    format: String,
    version: u32,
    /// Counts from 1. An empty folder has 0.
    pub revision: u32,
    /// The revision that this one replaced.
    pub previous: Option<u32>,
    /// Steps that were dropped when the sensor's sites changed, and have not been run since.
    pub stale: Vec<Step>,
    pub steps: BTreeMap<Step, Entry>,
    /// The revision that goes with this one in each folder of `parts`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parts: BTreeMap<String, u32>,
}

impl Default for Calibration {
    fn default() -> Self {
        let (previous, stale, steps, parts) = Default::default();
        Self {
            format: Self::FORMAT.into(),
            version: Self::VERSION,
            revision: 0,
            previous,
            stale,
            steps,
            parts,
        }
    }
}

/// A file's CRC-32, in hexadecimal.
pub fn checksum(path: &Path) -> Result<String> {
    // A pipe or a device may never end.
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    let (mut file, mut hasher, mut piece) = (File::open(path)?, crc32fast::Hasher::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut piece)? {
            0 => return Ok(format!("{:08x}", hasher.finalize())),
            length => hasher.update(&piece[..length]),
        }
    }
}

/// The key that a file of the folder stands for.
pub fn key_of_file(name: &str) -> Option<&'static str> {
    let saved = || Key::named(name.strip_prefix("saved-")?.strip_suffix(".fits")?);
    KEYS.iter().copied().find(|key| key.calibration_file == Some(name)).or_else(saved).map(|key| key.name)
}

impl Calibration {
    pub const FILE: &str = "calibration.json";
    /// The folder, within a calibration folder, of its revisions.
    pub const HISTORY: &str = "history";
    /// The folder, within the history, of the revision that is being made or is being made current.
    pub const DRAFT: &str = "revision-draft";
    const FORMAT: &str = "strehl-calibration";
    const VERSION: u32 = 1;

    /// That of `folder`, or of one of its revisions. `None` if it has none.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(Self::FILE);
        if !path.is_file() {
            return Ok(None);
        }
        let read = || {
            let calibration: Self = read_versioned(&path, Self::FORMAT, Self::VERSION)?;
            for name in calibration.names().chain(calibration.parts.keys().map(String::as_str)) {
                ensure!(Path::new(name).file_name() == Some(name.as_ref()), "{name:?} is not a file's name");
            }
            for (&step, entry) in &calibration.steps {
                for key in entry.settings.keys() {
                    let measured = [
                        "pixels.",
                        "sensor.",
                        "control.",
                        "modal.",
                        key::mirror::dead.name,
                        key::mirror::slaves.name,
                    ];
                    let is_live = Key::named(key).is_some_and(|key| key.live != Liveness::Fixed);
                    let is_measured = measured.iter().any(|start| {
                        Key::named(key).map_or(key.as_str(), |key| key.plain_name).starts_with(start)
                    });
                    ensure!(is_measured || is_live && step == Step::Save, "no step sets {key}");
                }
            }
            Ok(Some(calibration))
        };
        read().about(path.display())
    }

    /// Whether `folder` has a `calibration.json` that some other program wrote.
    pub fn is_foreign(folder: &Path) -> bool {
        let file = folder.join(Self::FILE);
        let is_ours = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(Self::FORMAT);
        file.exists() && !fs::read(file).is_ok_and(is_ours) && Self::history(folder).is_empty()
    }

    /// Where `folder` keeps a revision.
    pub fn revision_folder(folder: &Path, revision: u32) -> PathBuf {
        folder.join(Self::HISTORY).join(format!("revision-{revision:04}"))
    }

    /// The revisions that `folder` keeps, oldest first.
    pub fn history(folder: &Path) -> Vec<Self> {
        let kept = fs::read_dir(folder.join(Self::HISTORY)).into_iter().flatten().flatten();
        let read = |path: PathBuf| {
            let calibration = Self::read(&path).ok()??;
            (path == Self::revision_folder(folder, calibration.revision)).then_some(calibration)
        };
        let mut history: Vec<_> = kept.filter_map(|entry| read(entry.path())).collect();
        history.order_by_key(|calibration| calibration.revision);
        history
    }

    /// Each file's name and checksum.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.steps.values().flat_map(|entry| &entry.files).map(|(name, sum)| (name.as_str(), sum.as_str()))
    }

    /// The names of its files, with those that the user had removed.
    fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.steps.values().flat_map(|entry| entry.files.keys().chain(entry.removed.keys()));
        names.map(String::as_str)
    }

    /// Whether `file` has what this revision's step wrote under `name`.
    pub fn matches(&self, name: &str, file: &Path) -> bool {
        let listed = self.files().find(|(listed, _)| *listed == name);
        listed.is_some_and(|(_, sum)| checksum(file).is_ok_and(|found| found == sum))
    }

    /// The revision that an update of `folder` is making current, or was when it was cut short.
    pub fn arriving(folder: &Path) -> Option<Self> {
        Self::read(&folder.join(Self::HISTORY).join(Self::DRAFT)).ok()?
    }

    /// Whether an update that has not ended has already moved its file of this name into `folder`.
    pub fn has_arrived(folder: &Path, name: &str) -> bool {
        let has_left_draft = !folder.join(Self::HISTORY).join(Self::DRAFT).join(name).exists();
        has_left_draft && Self::arriving(folder).is_some_and(|next| next.matches(name, &folder.join(name)))
    }

    /// Whether the file of this name in `folder` is this revision's, or that of an update that has not ended.
    /// Any other is the user's, even if it is a copy of what another revision wrote.
    pub fn wrote(&self, folder: &Path, name: &str) -> bool {
        self.matches(name, &folder.join(name)) || Self::has_arrived(folder, name)
    }

    /// Where to read each file. A revision's own copy never changes, so it is preferred: an update
    /// cannot then mix two revisions. A file that the user has replaced or removed is taken as it is.
    pub fn locate(&self, folder: &Path) -> BTreeMap<String, PathBuf> {
        self.names().filter_map(|name| Some((name.into(), self.locate_file(folder, name)?))).collect()
    }

    /// Does so for one file, and reads no other.
    pub fn locate_file(&self, folder: &Path, name: &str) -> Option<PathBuf> {
        let (plain, kept) = (folder.join(name), Self::revision_folder(folder, self.revision).join(name));
        let is_there = self.names().any(|own| own == name) && plain.exists();
        // The history's copy is of the user's file, if that was in place when the revision was made.
        is_there.then(|| if self.matches(name, &kept) && self.wrote(folder, name) { kept } else { plain })
    }

    /// The values that the steps' figures give to keys: the delay that was measured last, and the mean optical gain.
    pub fn measured_values(&self) -> impl Iterator<Item = (&'static str, toml::Value)> {
        let figure =
            |step, name| Some((self.steps.get(&step)?.figures.get(name)?.as_f64()?, &self.steps[&step].made));
        let delays = [Step::Latency, Step::Tune].into_iter().filter_map(|step| figure(step, "delay_frames"));
        let found = [
            (key::calibration::delay_frames, delays.max_by_key(|&(_, made)| made)),
            (key::calibration::optical_gain, figure(Step::Tune, "mean_optical_gain")),
        ];
        let within_range = |(key, found): (&'static Key, Option<(f64, _)>)| {
            let range = key.range.as_ref()?;
            Some((key.name, found?.0.clamp(*range.start(), *range.end()).into()))
        };
        found.map(within_range).into_iter().flatten()
    }

    /// Whether its tuning has left filters for the modal law.
    pub fn has_predictors(&self) -> bool {
        self.steps.get(&Step::Tune).is_some_and(|tune| tune.keys().any(|key| key == key::modal::taps.name))
    }

    /// The commands that would renew the stale steps, in words.
    pub fn renewal(&self) -> Option<String> {
        let commands: Vec<_> = self.stale.iter().map(|step| format!("`strehl calibrate {step}`")).collect();
        (!commands.is_empty()).then(|| format!("run {}", commands.join(", then ")))
    }
}
