//! A rig as its user stated it, and how a calibration folder completes it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::calibration::{Calibration, Step};
use super::load::read_text;
use super::{
    Config, KEYS, Key, Origin, Preset, SensorKind, SensorMethod, Settings, key, plain_matrix_layout,
};
use crate::error::{About, Error, Result, ensure};

/// The keys of which a rig may have one.
const SITES: [&str; 3] = [key::sensor::subapertures.name, key::sensor::pupils.name, key::sensor::mask.name];

/// A rig as its user has described it: the keys of `rig.toml`, and the calibration folder that supplies the rest.
///
/// Its keys have been checked. Its files are read, and its devices opened, only by what is made from it. The
/// default is a rig whose every key has its default.
#[derive(Clone, Debug, Default)]
pub struct Rig {
    pub(crate) config: Config,
    /// The keys that the file or a setting gave a value, even if that is the default.
    pub(super) given: BTreeSet<String>,
    /// `calibration.folder`, or else `calibration` beside the rig's file. It need not exist.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) origin: Option<Origin>,
    /// The rig as its file has it, before any setting.
    pub(super) written: Option<Arc<Rig>>,
}

impl Rig {
    /// Reads a `rig.toml`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(&Origin::File(path.as_ref().into()), &[])
    }

    /// A simulated rig that is built in.
    pub fn preset(preset: Preset) -> Self {
        Self::read(&Origin::Preset(preset), &[]).expect("every preset is valid")
    }

    /// This rig with other values for some of its keys.
    pub fn with(mut self, settings: &Settings) -> Result<Self> {
        let values = settings.values()?;
        for (key, value) in &values {
            if value.as_str() == Some("") {
                self.given.remove(*key);
            } else {
                self.given.insert((*key).into());
            }
        }
        let config = self.config.with_values(values)?;
        let beside_file = match &self.origin {
            Some(Origin::File(path)) => path.parent().map(|beside| beside.join("calibration")),
            _ => None,
        };
        Ok(Self { folder: config.calibration.folder.clone().or(beside_file), config, ..self })
    }

    /// The value of a key, or `None` if it is unset. What the calibration folder supplies is not included.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.config.get(key)
    }

    /// Reads a rig, then applies each `key=value` of `settings`. No calibration folder is read.
    pub(crate) fn read(origin: &Origin, settings: &[String]) -> Result<Self> {
        let (text, beside) = match origin {
            Origin::Preset(preset) => (preset.text().into(), None),
            Origin::File(path) => (read_text(path).about(origin)?, path.parent()),
        };
        let config = Config::parse(&text, beside.unwrap_or(Path::new(""))).about(origin)?;
        let mut given = BTreeSet::new();
        for (section, keys) in text.parse::<Table>().map_err(Error::new)? {
            for (key, value) in keys.as_table().into_iter().flatten() {
                given.insert(format!("{section}.{key}"));
                given.extend(
                    value
                        .as_table()
                        .into_iter()
                        .flat_map(Table::keys)
                        .map(|inner| format!("{section}.{key}.{inner}")),
                );
            }
        }
        let written = Self { config, given, folder: None, origin: Some(origin.clone()), written: None };
        Self { written: Some(Arc::new(written.clone())), ..written }.with(&Settings::parse(settings)?)
    }
}

impl Config {
    /// Reads a rig, applies each `key=value` of `settings`, and takes what is still unset from its
    /// calibration folder.
    pub fn load(origin: &Origin, settings: &[String]) -> Result<Self> {
        Rig::read(origin, settings)?.calibrated()
    }
}

impl Rig {
    pub(crate) fn gives(&self, key: &str) -> bool {
        self.given.contains(key)
    }

    /// The rig that the next start has if it is given no settings, but the same calibration folder.
    pub(crate) fn as_written(&self) -> Self {
        Self { folder: self.folder.clone(), ..self.written.as_deref().unwrap_or(self).clone() }
    }

    /// Whether a setting has given the key another value than the rig's file does.
    pub(crate) fn overrides(&self, key: &str) -> bool {
        let differs = |written: &Self| {
            written.gives(key) != self.gives(key) || written.get::<Value>(key) != self.get(key)
        };
        self.written.as_deref().is_some_and(differs)
    }

    /// The key, if any, with which the rig says where its sensor measures.
    pub(crate) fn sites_key(&self) -> Option<&'static str> {
        SITES.into_iter().find(|key| self.gives(key))
    }

    /// Whether its sensor compares each window with a scene.
    pub(crate) fn correlates(&self) -> bool {
        self.config.sensor.method == SensorMethod::Correlation
    }

    /// The key, if any, with which the rig gives a modal law of its own. Tuned filters hold only as a whole, so
    /// such a key hides them all. A count or a limit can be added to them.
    pub(crate) fn own_modal_key(&self) -> Option<&'static str> {
        let mut keys =
            KEYS.iter().filter(|key| key.is_modal() && ![key::modal::count, key::modal::limit].contains(key));
        keys.find(|key| self.gives(key.name)).map(|key| key.name)
    }

    /// The key of the rig, if any, that keeps a calibration's value for `key` from being used.
    pub(crate) fn shadow<'a>(&self, key: &'a str) -> Option<&'a str> {
        let kinds: &[_] = match key {
            _ if key == key::sensor::subapertures.name => &[SensorKind::ShackHartmann],
            _ if key == key::sensor::pupils.name => &[SensorKind::Pyramid, SensorKind::Pixels],
            _ if key == key::sensor::scene.name && !self.correlates() => {
                return Some(key::sensor::method.name);
            }
            _ => return self.gives(key).then_some(key),
        };
        let other_kind = self.config.sensor.kind.is_some_and(|stated| !kinds.contains(&stated));
        self.sites_key().or(other_kind.then_some(key::sensor::kind.name))
    }

    /// The rig with what it leaves unset taken from `calibration`, whose files are at `paths`.
    pub(crate) fn completed(
        &self,
        calibration: &Calibration,
        paths: &BTreeMap<String, PathBuf>,
    ) -> Result<Config> {
        Ok(self.completed_with_reason(calibration, paths)?.0)
    }

    /// Does what [`completed`](Self::completed) does, and says why it has left out the tuned predictors, if they are
    /// outdated.
    fn completed_with_reason(
        &self,
        calibration: &Calibration,
        paths: &BTreeMap<String, PathBuf>,
    ) -> Result<(Config, Option<String>)> {
        let whole = self.completed_where(calibration, paths, |_| true)?;
        let Some(why) = self.outdated_predictors(calibration, &whole) else { return Ok((whole, None)) };
        let without =
            self.completed_where(calibration, paths, |key| !Key::named(key).is_some_and(Key::is_modal))?;
        Ok((without, Some(why)))
    }

    /// Whether a calibration has tuned predictors that no key of the rig hides.
    pub(crate) fn takes_predictors_of(&self, calibration: &Calibration) -> bool {
        calibration.has_predictors() && self.own_modal_key().is_none()
    }

    /// Why the filters of `calibrate tune --predict` do not fit the rig that they would complete, if they do not.
    fn outdated_predictors(&self, calibration: &Calibration, config: &Config) -> Option<String> {
        let delays = config.modal.delay_frames.zip(config.calibration.delay_frames);
        let by_delay = delays
            .filter(|(then, now)| (then - now).abs() > 0.5)
            .map(|(then, now)| format!("a delay of {then:.2} frames, and it is now {now:.2}"));
        let by_rate = config
            .modal
            .other_rate_hz(config.r#loop.rate_hz)
            .map(|then| format!("{then} Hz, and loop.rate_hz is {}", config.r#loop.rate_hz));
        by_rate.or(by_delay).filter(|_| self.takes_predictors_of(calibration))
    }

    /// Does what [`completed`](Self::completed) does, for only the keys that are `chosen`.
    pub(crate) fn completed_where(
        &self,
        calibration: &Calibration,
        paths: &BTreeMap<String, PathBuf>,
        chosen: impl Fn(&str) -> bool,
    ) -> Result<Config> {
        let mut values: Vec<_> = calibration.measured_values().collect();
        // The saved live values come last, and so stand above what was measured.
        for (&step, entry) in &calibration.steps {
            if step == Step::Save {
                values.extend(self.saved_values(calibration, paths));
            } else {
                values.extend(entry.values(paths));
                values.retain(|(key, _)| {
                    self.own_modal_key().is_none() || !Key::named(key).is_some_and(Key::is_modal)
                });
            }
        }
        values.retain(|(key, _)| chosen(key) && self.shadow(key).is_none());
        if values.iter().any(|(key, _)| *key == key::control::matrix.name) {
            // The rig's layout keys describe a file of its own.
            for (key, value) in plain_matrix_layout() {
                values.push((key, value));
            }
            values.push((key::control::slope_order.name, "blocks".into()));
        }
        self.config.with_values(values)
    }

    /// The rig, completed from its folder if that holds a calibration.
    pub(crate) fn calibrated(&self) -> Result<Config> {
        self.with_parts_calibrated()?.calibrated_as_whole()
    }

    fn calibrated_as_whole(&self) -> Result<Config> {
        let Some(folder) = &self.folder else { return Ok(self.config.clone()) };
        let is_named = self.gives(key::calibration::folder.name);
        let Some(calibration) = read_unless_foreign(folder, is_named)? else {
            ensure!(
                !is_named || self.has_calibrated_parts(),
                "calibration.folder ({}) holds no calibration", folder.display();
                "`strehl calibrate all` makes one"
            );
            return Ok(self.config.clone());
        };
        for (step, key) in
            [(Step::Reference, key::sensor::reference.name), (Step::Invert, key::control::matrix.name)]
        {
            ensure!(
                self.gives(key) || !calibration.stale.contains(&step),
                "{}: {key} is stale, since the sensor's sites were found anew", folder.display();
                "{}; or go back with `strehl calibrate undo`", calibration.renewal().unwrap_or_default()
            );
        }
        let paths = calibration.locate(folder);
        if Calibration::read(folder)?.is_some_and(|now| now.revision != calibration.revision) {
            // An update has ended meanwhile, and its files may have been taken for the user's.
            return self.calibrated_as_whole();
        }
        let (config, outdated) = self.completed_with_reason(&calibration, &paths).about(folder.display())?;
        tracing::info!("using revision {} of {}", calibration.revision, folder.display());
        self.tell_of_users_files(&calibration, folder, &paths);
        if let Some(key) = self.own_modal_key()
            && calibration.has_predictors()
        {
            tracing::warn!("the rig sets {key}, so the filters of `calibrate tune --predict` are not used");
        }
        if let Some(why) = outdated {
            tracing::warn!(
                "the filters of `calibrate tune --predict` are not used, since they were made for {why}"
            );
        }
        self.tell_of_saved_values(&calibration, &paths);
        Ok(config)
    }

    /// The saved live values that a start takes. A reference that was saved with moved sites holds only with them,
    /// and the safe shape that a flat has brought along only with that flat.
    pub(crate) fn saved_values<'a>(
        &self,
        calibration: &'a Calibration,
        paths: &BTreeMap<String, PathBuf>,
    ) -> Vec<(&'a str, Value)> {
        let Some(saved) = calibration.steps.get(&Step::Save) else { return Vec::new() };
        let hides_sites = |part| {
            let sites = saved
                .keys()
                .filter_map(Key::named)
                .filter(|key| key.part == part && SITES.contains(&key.plain_name));
            sites.map(|key| self.shadow(key.name)).any(|hiding| hiding.is_some())
        };
        let hides_flat = |part| {
            let flat = key::mirror::flat.of_part(part).name;
            saved.keys().any(|key| key == flat) && self.gives(flat)
        };
        let is_orphan = |key: &Key| {
            key.plain() == key::sensor::reference && hides_sites(key.part)
                || key.plain() == key::mirror::safe
                    && saved.files.contains_key(key.saved_file)
                    && hides_flat(key.part)
        };
        saved
            .values(paths)
            .filter(|(key, _)| self.shadow(key).is_none() && !Key::named(key).is_some_and(is_orphan))
            .collect()
    }

    /// Says which of `keys` the rig hides, in a sentence, if it hides any.
    pub(crate) fn hiding_warning<'a>(&self, keys: impl Iterator<Item = &'a str>) -> Option<String> {
        let hiding: Vec<_> = keys.filter_map(|key| self.shadow(key)).collect();
        (!hiding.is_empty()).then(|| {
            format!(
                "the rig sets {}, which hides what was saved; remove that from the rig to use it",
                hiding.join(", ")
            )
        })
    }

    fn tell_of_saved_values(&self, calibration: &Calibration, paths: &BTreeMap<String, PathBuf>) {
        let Some(saved) = calibration.steps.get(&Step::Save) else { return };
        let used: Vec<_> = self.saved_values(calibration, paths).into_iter().map(|(key, _)| key).collect();
        if !used.is_empty() {
            tracing::info!("using the live values that were saved at {}: {}", saved.made, used.join(", "));
        }
        if let Some(warning) = self.hiding_warning(saved.keys()) {
            tracing::warn!("{warning}");
        }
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
