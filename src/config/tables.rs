//! From the tables of a rig to a [`Config`], one key at a time.
//!
//! The table of keys finds each key's field. So the code that reads a value is compiled once for each type, and not
//! for each table, which would take several seconds of every build.

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::known::{known_keys, unknown_in_part, unknown_key};
use super::parts::NAMED_TABLES;
use super::{Config, Key};
use crate::error::{Error, Result};

/// Reads the value of the key `name`. An error names the place within it, as in `modal.reject[0].hz`.
pub(super) fn read_value<T: DeserializeOwned>(name: &str, value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| wrong_value(name, error))
}

#[inline(never)]
fn wrong_value(name: &str, error: serde_path_to_error::Error<toml::de::Error>) -> Error {
    let (within, message) = (error.path().to_string(), error.inner().message());
    let place = match within.as_str() {
        "." => name.into(),
        index if index.starts_with('[') => format!("{name}{index}"),
        field => format!("{name}.{field}"),
    };
    let error = Error::new(in_plain_words(message)).about(place);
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

/// Whether `value` is of a type that the key can have.
pub(super) fn takes(key: &str, value: Value) -> bool {
    let Some((table, name)) = Key::named(key).map_or(key, |key| key.plain_name).split_once('.') else {
        return false;
    };
    Config::default().read_table(table, Table::from_iter([(name.into(), value)]).into()).is_ok()
}

impl Config {
    pub(super) fn from_table(tables: Table) -> Result<Self> {
        let mut config = Self::default();
        for (name, table) in tables {
            config.read_table(&name, table)?;
        }
        config.add_missing_sensors();
        config.check()?;
        Ok(config)
    }

    /// Reads what stands under one name at the top of a rig.
    fn read_table(&mut self, name: &str, value: Value) -> Result<()> {
        match name {
            "version" => self.version = read_value(name, value)?,
            "offload" => self.offload = read_value(name, value)?,
            _ if NAMED_TABLES.iter().any(|(parts, _)| *parts == name) => {
                for (part, keys) in keys_of(name, value)? {
                    self.read_part(name, part, keys)?;
                }
            }
            _ => {
                let known = known_keys();
                let inner =
                    value.as_table().into_iter().flat_map(Table::keys).map(|own| format!("{name}.{own}"));
                let is_table = known.iter().any(|key| key.split('.').next() == Some(name));
                if let Some(key) =
                    inner.filter(|key| !known.contains(key)).chain((!is_table).then(|| name.into())).next()
                {
                    return Err(unknown_key(&key, known));
                }
                if name == "sim" {
                    return read_value(name, value).map(|design| self.sim = design);
                }
                for (own, value) in keys_of(name, value)? {
                    let key = Key::named(&format!("{name}.{own}")).expect("the name is known");
                    key.set(self, None, key.name, value)?;
                }
            }
        }
        Ok(())
    }

    /// Reads one table of `[cameras]`, `[sensors]` or `[mirrors]`. The part's own name is checked later.
    fn read_part(&mut self, parts: &str, part: String, keys: Value) -> Result<()> {
        let keys = keys_of(&format!("{parts}.{part}"), keys)
            .map_err(|error| error.help(format!("each of the {parts} has a name, as in [{parts}.NAME]")))?;
        match parts {
            "cameras" => _ = self.cameras.insert(part.clone(), Default::default()),
            "sensors" => _ = self.sensors.insert(part.clone(), Default::default()),
            _ => _ = self.mirrors.insert(part.clone(), Default::default()),
        }
        for (own, value) in keys {
            let key = Key::named(&format!("{parts}.any.{own}"))
                .ok_or_else(|| unknown_in_part(parts, &part, &own))?;
            key.set(self, Some(&part), &format!("{parts}.{part}.{own}"), value)?;
        }
        Ok(())
    }
}

fn keys_of(name: &str, value: Value) -> Result<Table> {
    match value {
        Value::Table(keys) => Ok(keys),
        other => Err(Error::new(format!("{name} is not a table, but has the type {}", other.type_str()))),
    }
}
