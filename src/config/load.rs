//! From text to a checked [`Config`].

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::known::check_known;
use super::tables::takes;
use super::windows;
use super::{CONFIG_VERSION, Config, KEYS, Key, Preset, key};
use crate::error::{Error, Result, ensure};
use crate::formats::decode_text;

const MAX_BYTES: u64 = 1 << 20;
const BACKSLASH: &str = "a backslash between double quotes is an escape; write paths with /";

/// Where a rig's description comes from.
#[derive(Clone, Debug)]
pub enum Origin {
    File(PathBuf),
    Preset(Preset),
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Preset(preset) => f.write_str(preset.name()),
        }
    }
}

impl Config {
    /// Parses `rig.toml`, whose paths are relative to `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
            let plain = Error::new(error.to_string().trim_end());
            if text.contains('\\') { plain.help(BACKSLASH) } else { plain }
        })?;
        if let Some(version) = table.get("version").and_then(Value::as_integer) {
            ensure!(
                (1..=CONFIG_VERSION.into()).contains(&version),
                "version is {version}, and this strehl reads version {CONFIG_VERSION}"; "use a newer strehl"
            );
        }
        // A `[modal]` that sets nothing still asks for the law. One of its defaults stands for that.
        if let Some(Value::Table(modal)) = table.get_mut("modal")
            && modal.is_empty()
        {
            modal.insert("pseudo_open_loop".into(), 0.into());
        }
        let mut config = Self::from_table(table)?;
        config.visit_files(|key, path| {
            let name = path.to_string_lossy();
            ensure!(!name.is_empty(), "{key} is an empty name"; "give a file, or leave the key out");
            ensure!(
                !name.contains(char::is_control),
                "{key} is {name:?}, with a control character";
                "{BACKSLASH}"
            );
            *path = windows::resolve(key.name, path, folder)?;
            Ok(())
        })?;
        for key in config.keys().into_iter().filter(|key| !key.takes_array()) {
            if let Some(path) = key.path_mut(&mut config) {
                *path = folder.join(&path);
            }
        }
        Ok(config)
    }

    /// The value of a key, whose table may be left out as in [`full_key`]. It is `None` if the key is unset.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let key = full_key(key);
        check_known(key)?;
        let tables = Value::Table(self.to_table()?);
        let value = key.split('.').try_fold(&tables, |table, name| table.get(name)).cloned();
        value.map(Value::try_into).transpose().map_err(|cause| Error::new(cause.message()).about(key))
    }

    /// This rig with other values for some keys. An empty string restores a key's default.
    pub fn with_values<'a>(&self, values: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Self> {
        let mut table = self.to_table()?;
        for (key, value) in values {
            check_known(key)?;
            let (section, name) = key.rsplit_once('.').unwrap_or(("", key));
            let found = section
                .split_terminator('.')
                .try_fold(&mut table, |table, name| table.get_mut(name)?.as_table_mut());
            let section = found.ok_or_else(|| Error::new(format!("{key}: the rig has no [{section}]")))?;
            _ = if value.as_str() == Some("") {
                section.remove(name)
            } else {
                section.insert(name.into(), value)
            };
        }
        Self::from_table(table)
    }

    /// The rig as `rig.toml`.
    pub fn to_text(&self) -> Result<String> {
        toml::to_string(&self.to_table()?).map_err(Error::new)
    }

    fn to_table(&self) -> Result<Table> {
        Table::try_from(self).map_err(Error::new)
    }
}

/// The two sides of `key=value`.
pub fn split_setting(setting: &str) -> Result<(&str, &str)> {
    let sides = setting.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
    sides.ok_or_else(|| {
        Error::new(format!("{setting:?} sets nothing")).help("write key=value, as in control.gain=0.3")
    })
}

/// The value of `key` as typed: TOML, a number such as `.5`, or else a word or a file name. A key that takes
/// text gets the very characters, even if they look like a number, a date or `true`.
pub fn parse_value(key: &str, text: &str) -> Value {
    let value = text.parse().or_else(|_| text.parse().map(Value::Float)).unwrap_or_else(|_| text.into());
    let is_bare = !matches!(value, Value::String(_) | Value::Array(_) | Value::Table(_));
    if is_bare && !takes(key, value.clone()) && takes(key, text.into()) { text.into() } else { value }
}

pub(super) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "a configuration may be 1 MiB at most");
    let text = windows::escape_backslashes(&decode_text(&bytes)?);
    ensure!(!text.contains('\0'), "it is not UTF-8 text"; "save it as UTF-8");
    ensure!(!text.trim().is_empty(), "the file is empty"; "`strehl init` writes one to start from");
    Ok(text)
}

/// A key of a table that has live keys may be given without its table. This adds the table.
pub fn full_key(name: &str) -> &str {
    let in_table = |table| Key::named(&format!("{table}.{name}"));
    ["pixels", "sensor", "control", "mirror", "trip", "camera", "loop", "optics"]
        .into_iter()
        .find_map(in_table)
        .map_or(name, |key| key.name)
}

/// The values that say that the matrix's file is plain: `[actuators, slopes]`, with all x and then all y.
pub fn plain_matrix_layout() -> impl Iterator<Item = (&'static str, Value)> {
    // Left unset, `transpose` would draw a warning for a square matrix.
    let value = |key| if key == key::control::transpose { false.into() } else { "".into() };
    KEYS.iter().filter(|key| key.is_layout).map(move |&key| (key.name, value(key)))
}
