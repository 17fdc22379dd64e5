//! The registry in which `strehl ctl` finds a loop. Each loop has a file in the runtime folder, which only
//! its owner can read.
//!
//! A loop keeps its file locked. A killed one leaves it unlocked, and the next search removes it.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{About, Result};
use crate::realtime::runtime_folder;
use crate::sorting::Sort;

pub const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct LoopEntry {
    pub version: u32,
    pub pid: u32,
    pub url: String,
    pub token: String,
    pub rig: String,
}

impl LoopEntry {
    /// Returns the link that opens the console. A browser does not send a link's fragment, so the token is in
    /// no request's address.
    pub fn link(&self) -> String {
        format!("{}/#token={}", self.url, self.token)
    }
}

pub struct Registration {
    path: PathBuf,
    _locked: File,
}

impl Registration {
    pub fn new(entry: &LoopEntry) -> Result<Self> {
        running()?;
        let path = runtime_folder()?.join(format!("loop-{}.json", entry.pid));
        let temporary = path.with_extension("partial");
        let write = || {
            _ = fs::remove_file(&temporary);
            let file = File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
            file.lock()?;
            serde_json::to_writer(&file, entry)?;
            fs::rename(&temporary, &path).map(|()| file)
        };
        let locked = write().inspect_err(|_| _ = fs::remove_file(&temporary));
        Ok(Self { _locked: locked.about(path.display())?, path })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Returns this user's loops in the order of their process ids, and removes the files of loops that were
/// killed.
pub fn running() -> Result<Vec<LoopEntry>> {
    let folder = runtime_folder()?;
    let mut entries: Vec<LoopEntry> = Vec::new();
    for file in fs::read_dir(&folder).about(folder.display())?.flatten() {
        let is_entry = file
            .file_name()
            .to_str()
            .is_some_and(|name| name.starts_with("loop-") && name.ends_with(".json"));
        if !is_entry {
            continue;
        }
        let Ok(opened) = File::open(file.path()) else { continue };
        if opened.try_lock_shared().is_ok() {
            _ = fs::remove_file(file.path());
        } else {
            entries.extend(serde_json::from_reader::<_, LoopEntry>(std::io::BufReader::new(opened)));
        }
    }
    entries.order_by_key(|entry| entry.pid);
    Ok(entries)
}
