//! Cameras and mirrors behind milk's ImageStreamIO streams, as CACAO, MagAO-X and SCExAO use them.
//!
//! A stream is a file that every party maps. This is an implementation of its own, of structure
//! versions 2.00 and 2.01, and needs no library.

mod camera;
mod follow;
mod layout;
mod mirror;
mod shared;

mod unmarked;
mod writer;

use std::path::{Path, PathBuf};

pub use camera::MilkCamera;
pub use layout::{Layout, VERSIONS};
pub use mirror::{Channel, MilkMirror};
#[doc(hidden)]
pub use writer::StreamWriter;

use crate::DeviceError;

const SUFFIX: &str = ".im.shm";
const LONGEST_NAME: usize = 79;

/// Where milk's own programs look: the first of `$MILK_SHM_DIR`, `/milk/shm` and `/tmp` that exists.
pub fn folder() -> PathBuf {
    let named = std::env::var_os("MILK_SHM_DIR").map(PathBuf::from);
    named.into_iter().chain(["/milk/shm".into()]).find(|folder| folder.is_dir()).unwrap_or("/tmp".into())
}

/// The file of the stream `name`.
pub fn path(folder: &Path, name: &str) -> Result<PathBuf, DeviceError> {
    let name = name.strip_suffix(SUFFIX).unwrap_or(name);
    if name.is_empty()
        || name.len() > LONGEST_NAME
        || name.contains(|letter: char| letter == '/' || letter.is_control())
    {
        let rule = format!("1 to {LONGEST_NAME} bytes and no folder");
        return Err(DeviceError::new(format!("{name:?} is not the name of a stream, which has {rule}")));
    }
    Ok(folder.join(format!("{name}{SUFFIX}")))
}

/// The names of the streams in `folder`, in order.
pub fn names(folder: &Path) -> std::io::Result<Vec<String>> {
    let files = folder.read_dir()?.flatten().map(|entry| entry.file_name());
    let mut names: Vec<_> =
        files.filter_map(|file| Some(file.to_str()?.strip_suffix(SUFFIX)?.to_owned())).collect();
    names.sort();
    Ok(names)
}

fn failure(path: &Path, cause: impl std::fmt::Display) -> DeviceError {
    DeviceError::new(format!("{}: {cause}", path.display()))
}
