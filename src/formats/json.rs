//! JSON files that say which format they are.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{Result, ensure};

/// Reads a JSON document, and fails unless its `format` and `version` fields have the given values.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, format: &str, version: u32) -> Result<T> {
    read_any_version(path, format, version..=version)
}

/// Does so for a format of which several versions are read.
pub fn read_any_version<T: DeserializeOwned>(
    path: &Path,
    format: &str,
    versions: std::ops::RangeInclusive<u32>,
) -> Result<T> {
    let version = versions.end();
    let document: serde_json::Value = serde_json::from_reader(BufReader::new(File::open(path)?))?;
    ensure!(document["format"] == format, "its format is not {format}");
    let found = &document["version"];
    ensure!(
        versions.clone().any(|known| *found == known),
        "its version is {found}, and this strehl reads version {version}";
        "use a newer strehl"
    );
    Ok(serde_json::from_value(document)?)
}
