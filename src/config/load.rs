//! From text to a checked [`Config`].

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::parts::NAMED_TABLES;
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

    fn from_table(table: Table) -> Result<Self> {
        let known = known_keys();
        for (section, value) in table.iter().filter(|(section, _)| *section != "offload") {
            if NAMED_TABLES.iter().any(|(parts, _)| parts == section) {
                check_named_parts(section, value)?;
                continue;
            }
            let is_section = known.iter().any(|key| key.split('.').next() == Some(section));
            let inner =
                value.as_table().into_iter().flat_map(Table::keys).map(|name| format!("{section}.{name}"));
            let mut unknown = inner.filter(|key| !known.contains(key));
            if let Some(key) =
                unknown.next().or_else(|| (!is_section && section != "version").then(|| section.clone()))
            {
                return Err(unknown_key(&key, known));
            }
        }
        let mut config = deserialize(Value::Table(table))?;
        config.add_missing_sensors();
        config.check()?;
        Ok(config)
    }
}

/// Checks the names and the types of the keys in each table of `[cameras]`, `[sensors]` or `[mirrors]`.
fn check_named_parts(parts: &str, tables: &Value) -> Result<()> {
    for (part, keys) in tables.as_table().into_iter().flatten() {
        let keys = keys.as_table().ok_or_else(|| {
            Error::new(format!("{parts}.{part} is not a table"))
                .help(format!("each of the {parts} has a name, as in [{parts}.NAME]"))
        })?;
        for (own, value) in keys {
            // The part's own name is checked later.
            let plain = Key::named(&format!("{parts}.any.{own}"))
                .ok_or_else(|| unknown_in_part(parts, part, own))?
                .plain_name;
            deserialize(lone_key(plain, value.clone())).map_err(|error| Error {
                message: error.message.replacen(plain, &format!("{parts}.{part}.{own}"), 1),
                ..error
            })?;
        }
    }
    Ok(())
}

fn unknown_in_part(parts: &str, part: &str, own: &str) -> Error {
    let tables = NAMED_TABLES.iter().filter(|(plural, _)| *plural == parts).map(|(_, table)| table);
    let known = tables.flat_map(|table| {
        known_keys().iter().filter_map(move |key| key.strip_prefix(table)?.strip_prefix('.'))
    });
    unknown_key(
        &format!("{parts}.{part}.{own}"),
        &known.map(|key| format!("{parts}.{part}.{key}")).collect::<Vec<_>>(),
    )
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

/// Whether `value` is of a type that `section.name` can have.
fn takes(key: &str, value: Value) -> bool {
    key.contains('.')
        && deserialize(lone_key(Key::named(key).map_or(key, |key| key.plain_name), value)).is_ok()
}

/// The tables of a rig that sets only this key.
fn lone_key(key: &str, value: Value) -> Value {
    key.rsplit('.').fold(value, |value, name| Value::Table(Table::from_iter([(name.into(), value)])))
}

fn deserialize(tables: Value) -> Result<Config> {
    serde_path_to_error::deserialize(tables)
        .map_err(|error| wrong_value(error.inner().message()).about(error.path()))
}

fn wrong_value(message: &str) -> Error {
    let error = Error::new(in_plain_words(message));
    let wants_text = ["expected a string", "expected path string"].iter().any(|end| message.ends_with(end));
    if wants_text { error.help("write it between quotes") } else { error }
}

/// serde names the types of Rust.
fn in_plain_words(message: &str) -> String {
    let whole = ["usize", "u64", "u32", "u16"].map(|name| (name, "a whole number, not negative"));
    let names = whole.into_iter().chain([("f64", "a number"), ("f32", "a number")]);
    names.fold(message.into(), |message, (name, words)| {
        message.replace(&format!("expected {name}"), &format!("expected {words}"))
    })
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

/// Every `table.key`, with the simulator's.
pub(super) fn known_keys() -> &'static [String] {
    static KNOWN: LazyLock<Vec<String>> = LazyLock::new(|| {
        let simulators = serde_json::to_value(Config::default().sim).unwrap_or_default();
        let simulators = simulators.as_object().into_iter().flatten().map(|(name, _)| format!("sim.{name}"));
        KEYS.iter().map(|key| key.name.into()).chain(simulators).collect()
    });
    &KNOWN
}

/// Refuses a name that is no key's, and names the nearest key.
pub fn check_known(name: &str) -> Result<()> {
    // The list of offloads is set as a whole.
    if name == "offload" {
        return Ok(());
    }
    if known_keys().iter().any(|key| key == name) || Key::named(name).is_some() {
        return Ok(());
    }
    Err(match name.splitn(3, '.').collect::<Vec<_>>()[..] {
        [parts, part, own] if NAMED_TABLES.iter().any(|(plural, _)| *plural == parts) => {
            unknown_in_part(parts, part, own)
        }
        _ => unknown_key(name, known_keys()),
    })
}

/// A key of a table that has live keys may be given without its table. This adds the table.
pub fn full_key(name: &str) -> &str {
    let in_table = |table| Key::named(&format!("{table}.{name}"));
    ["pixels", "sensor", "control", "mirror", "trip", "camera", "loop", "optics"]
        .into_iter()
        .find_map(in_table)
        .map_or(name, |key| key.name)
}

fn unknown_key(key: &str, known: &[String]) -> Error {
    // Comparing takes time for each character, and no known key is nearly this long.
    const LONGEST: usize = 100;
    let key = &key.char_indices().nth(LONGEST).map_or(key.into(), |(end, _)| format!("{}...", &key[..end]));
    // The name counts for more than the table, since a key may be spelt right and stand in the wrong one.
    let name = |key: &str| key.rsplit('.').next().unwrap_or(key).to_lowercase();
    let nearness = |other: &str| {
        strsim::jaro_winkler(key, other)
            + 4.0 * strsim::normalized_damerau_levenshtein(&name(key), &name(other))
    };
    let nearest = known.iter().max_by(|a, b| nearness(a).total_cmp(&nearness(b))).map_or("", String::as_str);
    // Of two keys with one name, a key without a table means the one that its short form stands for.
    let short = Key::named(full_key(&name(nearest))).filter(|_| !key.contains('.'));
    let nearest = short.map_or(nearest, |key| key.name);
    Error::new(format!("unknown key {key}")).help(format!("the nearest known key is {nearest}"))
}

/// The values that say that the matrix's file is plain: `[actuators, slopes]`, with all x and then all y.
pub fn plain_matrix_layout() -> impl Iterator<Item = (&'static str, Value)> {
    // Left unset, `transpose` would draw a warning for a square matrix.
    let value = |key| if key == key::control::transpose { false.into() } else { "".into() };
    KEYS.iter().filter(|key| key.is_layout).map(move |&key| (key.name, value(key)))
}
