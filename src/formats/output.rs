//! Results appear whole or not at all, and never in place of a file that is already there.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::error::{About, Result, ensure};
use crate::lock::lock;

/// Folders that were made for drafts.
static MADE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Fails if something is at `path`.
pub fn refuse_existing(path: &Path) -> Result<()> {
    ensure!(
        path.symlink_metadata().is_err(),
        "{} already exists", path.display(); "nothing is overwritten: choose another name, or move it away"
    );
    Ok(())
}

/// Makes `folder` and those above it. True if it was not there.
pub fn make_folder(folder: &Path) -> Result<bool> {
    let is_new = !folder.exists() && folder != Path::new("");
    ensure!(
        is_new || folder.is_dir() || folder == Path::new(""),
        "{} is a file, where a folder is needed",
        folder.display()
    );
    fs::create_dir_all(folder).about(folder.display()).map(|()| is_new)
}

/// A file being written under a temporary name, and removed unless it is published.
pub struct Draft {
    temporary: PathBuf,
    path: PathBuf,
}

impl Draft {
    /// Starts the file that will be `path`, making its folder if need be.
    pub fn create(path: &Path) -> Result<(Self, File)> {
        refuse_existing(path)?;
        let folder = path.parent().unwrap_or(path);
        if make_folder(folder)? {
            lock(&MADE).push(folder.into());
        }
        let mut temporary = path.as_os_str().to_owned();
        temporary.push(format!(".{}.partial", std::process::id()));
        let file = File::create(&temporary).about(path.display())?;
        Ok((Self { temporary: temporary.into(), path: path.to_owned() }, file))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn publish(self) -> Result<()> {
        // Unlike a rename, a link never replaces a file. Not every file system has links.
        if fs::hard_link(&self.temporary, &self.path).is_ok() {
            return Ok(());
        }
        refuse_existing(&self.path)?;
        fs::rename(&self.temporary, &self.path).about(self.path.display())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.temporary);
        // The last draft out removes a folder that one of them made, unless anything was published there.
        let mut made = lock(&MADE);
        made.retain(|folder| Some(folder.as_path()) != self.path.parent() || fs::remove_dir(folder).is_err());
    }
}

/// Writes a small new file.
pub fn write_new(path: &Path, content: &[u8]) -> Result<()> {
    let (draft, mut file) = Draft::create(path)?;
    file.write_all(content).about(path.display())?;
    draft.publish()
}
