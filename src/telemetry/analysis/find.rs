//! Turns the paths on the command line into the list of folders to analyse.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::output::PAGE;
use crate::telemetry::RecordingReader;

/// Lists each folder once, in the order given. A folder that holds recordings is replaced by its subfolders,
/// sorted by name. A path that is not a recording stays in the list, and is refused when it is opened.
pub fn folders(paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    let all = paths.iter().flat_map(|path| subfolders(path).unwrap_or_else(|| vec![path.clone()]));
    all.filter(|folder| seen.insert(fs::canonicalize(folder).unwrap_or_else(|_| folder.clone()))).collect()
}

/// Lists the subfolders of `path`, except for hidden ones and earlier analyses. Returns `None` if `path` is
/// itself a recording, or holds none.
fn subfolders(path: &Path) -> Option<Vec<PathBuf>> {
    if RecordingReader::is_in(path) {
        return None;
    }
    let shown = fs::read_dir(path)
        .ok()?
        .flatten()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let wanted =
        |folder: &PathBuf| folder.is_dir() && (RecordingReader::is_in(folder) || !folder.join(PAGE).exists());
    let mut folders: Vec<_> = shown.map(|entry| entry.path()).filter(wanted).collect();
    folders.sort();
    folders.iter().any(|folder| RecordingReader::is_in(folder)).then_some(folders)
}
