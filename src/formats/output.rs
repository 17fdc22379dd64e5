//! Results appear whole or not at all, and never in place of a file that is already there.
//!
//! The `refuse_` functions only spare the user a long wait for an error. What protects a file is that
//! each name is taken by a system call that fails if the name exists.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use crate::error::{About, Error, Result, ensure};
use crate::lock::lock;

/// Folders that were made for drafts.
static MADE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn refuse_empty(path: &Path) -> Result<()> {
    ensure!(!path.as_os_str().is_empty(), "the name of the output is empty"; "give it a name");
    Ok(())
}

/// Where `path` will lead once its folders have been made. `new/../old` leads nowhere before that.
fn destination(path: &Path) -> PathBuf {
    let mut place = PathBuf::from(".");
    for component in path.components() {
        if component == Component::ParentDir && place.symlink_metadata().is_err() {
            place.pop();
        } else {
            place.push(component);
        }
    }
    place
}

fn already_exists(path: &Path) -> Error {
    Error::new(format!("{} already exists", path.display()))
        .help("nothing is overwritten: choose another name, or move it away")
}

/// Fails if something is at `path`.
pub fn refuse_existing(path: &Path) -> Result<()> {
    refuse_empty(path)?;
    if destination(path).symlink_metadata().is_ok() { Err(already_exists(path)) } else { Ok(()) }
}

/// Fails unless `folder` is new or empty.
pub fn refuse_used_folder(folder: &Path) -> Result<()> {
    refuse_empty(folder)?;
    let place = destination(folder);
    let is_empty = || fs::read_dir(&place).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        place.symlink_metadata().is_err() || is_empty(),
        "{} already exists, and is not an empty folder", folder.display();
        "what is there is never overwritten: choose another name"
    );
    Ok(())
}

/// Makes `folder` and those above it. True if it was not there.
pub fn make_folder(folder: &Path) -> Result<bool> {
    refuse_empty(folder)?;
    let is_new = !destination(folder).exists();
    ensure!(
        is_new || destination(folder).is_dir(),
        "{} is a file, where a folder is needed",
        folder.display()
    );
    fs::create_dir_all(folder).about(folder.display()).map(|()| is_new)
}

/// Moves a file to a name that must be free.
pub fn rename_new(from: &Path, to: &Path) -> Result<()> {
    let rename = || -> io::Result<()> {
        // Unlike a rename, a link never replaces a file.
        if fs::hard_link(from, to).is_ok() {
            return fs::remove_file(from);
        }
        // Not every file system has links. There an empty file takes the name first.
        File::create_new(to)?;
        fs::rename(from, to).inspect_err(|_| _ = fs::remove_file(to))
    };
    rename().map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => already_exists(to),
        _ => Error::from(cause).about(to.display()),
    })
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
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty())
            && make_folder(folder)?
        {
            lock(&MADE).push(folder.into());
        }
        Self::beside(path)
    }

    fn beside(path: &Path) -> Result<(Self, File)> {
        let mut temporary = path.as_os_str().to_owned();
        temporary.push(format!(".{:08x}.partial", getrandom::u32().map_err(Error::new)?));
        let file = File::create_new(&temporary).about(path.display())?;
        Ok((Self { temporary: temporary.into(), path: path.to_owned() }, file))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the file is until it is published.
    pub fn temporary(&self) -> &Path {
        &self.temporary
    }

    pub fn publish(self) -> Result<()> {
        rename_new(&self.temporary, &self.path)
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

/// Replaces, in one step, a file that the caller has itself made with [`write_new`].
pub fn rewrite_own(path: &Path, content: &[u8]) -> Result<()> {
    let (draft, mut file) = Draft::beside(path)?;
    file.write_all(content).and_then(|()| fs::rename(&draft.temporary, path)).about(path.display())
}
