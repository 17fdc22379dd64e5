//! Finds the libraries of the CUDA toolkit: on the loader's path, and among pip's packages.
#![allow(unsafe_code)]

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::error::{Error, Result};

static PACKAGE_FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// A release of CUDA, such as 12.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: i32,
    pub minor: i32,
}

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Says where Python has its packages. Only the first call counts.
pub fn set_package_folders(folders: Vec<PathBuf>) {
    _ = PACKAGE_FOLDERS.set(folders);
}

/// The files that may be `lib{name}`, in the order to try them. pip keeps that of CUDA 12 in
/// `nvidia/{package}`, and every library of CUDA 13 in one folder.
pub fn candidates(name: &str, package: &str) -> Vec<PathBuf> {
    let on_the_path = ["", ".12", ".13", ".11.2", ".11"].map(|suffix| format!("lib{name}.so{suffix}").into());
    let from_pip =
        [format!("nvidia/{package}/lib/lib{name}.so.12"), format!("nvidia/cu13/lib/lib{name}.so.13")];
    let folders = PACKAGE_FOLDERS.get().into_iter().flatten();
    let installed = folders.flat_map(|folder| from_pip.iter().map(|file| folder.join(file)));
    on_the_path.into_iter().chain(installed).collect()
}

/// A library that is never unloaded, since NVIDIA's leave handlers behind for the end of the process.
pub struct Library {
    handle: &'static libloading::Library,
    pub file: PathBuf,
}

impl Library {
    pub fn load(file: PathBuf) -> Option<Self> {
        // SAFETY: this runs the initialisers of a library that the user installed under NVIDIA's name.
        let handle = unsafe { libloading::Library::new(&file) }.ok()?;
        Some(Self { handle: Box::leak(Box::new(handle)), file })
    }

    /// # Safety
    ///
    /// `F` must be a pointer to a function of the signature that `name` has.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let symbol = unsafe { self.handle.get::<F>(name.as_bytes()) };
        let missing = |_| Error::new(format!("{} has no function {name}", self.file.display()));
        symbol.map(|symbol| *symbol).map_err(missing)
    }
}
