//! New values for some of a rig's keys.

use std::path::Path;

use serde::Serialize;
use toml::Value;

use super::{Config, Key, full_key, parse_value, path_text, split_setting};
use crate::error::{Error, Result, ensure};

/// New values for some of a rig's keys, which are checked when they are used.
///
/// A key is written in full, as in `control.gain`. A live key may leave its table out, and `gain` is then
/// the control law's. Of two values for one key, the later counts.
///
/// ```
/// let settings = strehl::Settings::new()
///     .set("gain", 0.3)
///     .set("mirror.dead", [4, 17])
///     .file("pixels.dark", "dark.fits")
///     .unset("mirror.stroke");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// An empty string unsets its key.
    values: Vec<(String, Value)>,
    /// The first value that no key can have.
    error: Option<Error>,
}

impl Settings {
    /// Settings that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a key a number, a word, a list or a table. An array for each pixel, slope or actuator is one flat
    /// list, row by row. The matrix, the sensor's sites and the mirror's positions need a [`file`](Self::file).
    pub fn set(mut self, key: &str, value: impl Serialize) -> Self {
        let key = full_key(key);
        match Value::try_from(value) {
            Ok(value @ (Value::String(_) | Value::Array(_) | Value::Table(_))) => self.push(key, value),
            // A key that takes text, such as a serial number, takes a number as its characters.
            Ok(bare) => self.push(key, parse_value(key, &bare.to_string())),
            Err(cause) => _ = self.error.get_or_insert(Error::new(cause).about(key)),
        }
        self
    }

    /// Gives a key a file or a folder. A relative path starts from the working folder.
    pub fn file(self, key: &str, path: impl AsRef<Path>) -> Self {
        self.set(key, path_text::encode(path.as_ref()))
    }

    /// Gives a key its default again.
    pub fn unset(self, key: &str) -> Self {
        self.set(key, "")
    }

    /// Reads each `key=value`, as `--set` takes it.
    pub(crate) fn parse(words: &[String]) -> Result<Self> {
        let mut settings = Self::new();
        for word in words {
            let (key, text) = split_setting(word)?;
            settings.push(key, parse_value(key, text));
        }
        Ok(settings)
    }

    /// Adds a value as it is, under a key's whole name.
    pub(crate) fn push(&mut self, key: &str, value: Value) {
        self.values.push((key.into(), value));
    }

    /// Whether it sets this key, for any part.
    pub(crate) fn names(&self, key: &Key) -> bool {
        self.values.iter().any(|(name, _)| Key::named(name).is_some_and(|named| named.plain_name == key.name))
    }

    /// The values of a live change. A number that is not finite is refused here, since JSON could not carry it.
    pub(crate) fn live_values(&self) -> Result<Vec<(&str, Value)>> {
        let values = self.values()?;
        for (key, value) in &values {
            ensure!(value.as_float().is_none_or(f64::is_finite), "{key} is {value}, but must be finite");
        }
        Ok(values)
    }

    pub(crate) fn values(&self) -> Result<Vec<(&str, Value)>> {
        let values = self.values.iter().map(|(key, value)| (key.as_str(), value.clone()));
        self.error.clone().map_or_else(|| Ok(values.collect()), Err)
    }
}

impl Config {
    /// This rig with each `key=value` applied. Their paths are relative to the working folder.
    pub fn with(&self, settings: &[String]) -> Result<Self> {
        self.with_values(Settings::parse(settings)?.values()?)
    }
}
