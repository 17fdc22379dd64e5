//! A result appears whole or not at all, and never replaces a file that is already there.
//!
//! The `refuse_` functions only spare the user a long wait for an error. The real protection is that each
//! file gets its name from a system call that fails if the name exists.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use tempfile::TempPath;

use crate::error::{About, Error, Result, ensure};
use crate::lock::lock;

/// The folders that were made for drafts. The last draft to be dropped in one removes it, if it is empty.
static FOLDERS_MADE_FOR_DRAFTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn refuse_empty(path: &Path) -> Result<()> {
    ensure!(!path.as_os_str().is_empty(), "the name of the output is empty"; "give it a name");
    Ok(())
}

/// Returns where `path` will lead once its folders have been made. Until then, the system cannot resolve a
/// path such as `new/../old`.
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

/// Makes `folder` and those above it. Returns true if it did not exist before.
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

/// Moves a file to a name that must be free. After a failure the file is still at `from`.
pub fn rename_new(from: &Path, to: &Path) -> Result<()> {
    let mut from = TempPath::try_from_path(from).about(to.display())?;
    from.disable_cleanup(true);
    persist_new(from, to)
}

fn persist_new(from: TempPath, to: &Path) -> Result<()> {
    from.persist_noclobber(to).map_err(|failure| match failure.error.kind() {
        ErrorKind::AlreadyExists => already_exists(to),
        _ => Error::from(failure.error).about(to.display()),
    })
}

/// A file that is being written under a temporary name. It is removed unless it is published.
pub struct Draft {
    // Fields are dropped in this order, so the file is gone before its folder is removed.
    temporary: TempPath,
    destination: DraftDestination,
}

/// The path that a draft will be published at. Dropping it removes the path's folder, if that was made for a
/// draft and is now empty.
struct DraftDestination(PathBuf);

impl Drop for DraftDestination {
    fn drop(&mut self) {
        let mut made = lock(&FOLDERS_MADE_FOR_DRAFTS);
        made.retain(|folder| Some(folder.as_path()) != self.0.parent() || fs::remove_dir(folder).is_err());
    }
}

impl Draft {
    /// Starts the file that will be `path`, making its folder if need be.
    pub fn create(path: &Path) -> Result<(Self, File)> {
        refuse_existing(path)?;
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty())
            && make_folder(folder)?
        {
            lock(&FOLDERS_MADE_FOR_DRAFTS).push(folder.into());
        }
        Self::beside(path)
    }

    /// Creates the file `NAME.XXXXXXXX.partial` in the folder of `path`.
    fn beside(path: &Path) -> Result<(Self, File)> {
        // `Path::file_name` would take `new/` for `new`, and that mistake would show only on publishing.
        let bytes = path.as_os_str().as_bytes();
        let name_start = bytes.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let (folder, name) = bytes.split_at(name_start);
        // `tempfile_in` would make the file private to its owner, and put the temporary name into errors.
        let (file, temporary) = tempfile::Builder::new()
            .prefix(OsStr::from_bytes(&[name, b"."].concat()))
            .rand_bytes(8)
            .suffix(".partial")
            .make_in(OsStr::from_bytes(folder), |temporary| File::create_new(temporary))
            .about(path.display())?
            .into_parts();
        Ok((Self { temporary, destination: DraftDestination(path.to_owned()) }, file))
    }

    pub fn path(&self) -> &Path {
        &self.destination.0
    }

    /// The path that the file has until it is published.
    pub fn temporary(&self) -> &Path {
        &self.temporary
    }

    /// Gives the file its final name, or fails if that name has been taken in the meantime.
    pub fn publish(self) -> Result<()> {
        persist_new(self.temporary, &self.destination.0)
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
    file.write_all(content).about(path.display())?;
    draft.temporary.persist(path).map_err(|failure| failure.error).about(path.display())
}
