//! A shared library, loaded at run time.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};

use crate::DeviceError;

/// A driver's library that loads, and has every call that the driver makes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loaded {
    /// The library's file.
    pub path: PathBuf,
    /// The library's version, if it gives one without a device being opened.
    pub version: Option<String>,
}

/// A loaded library. It is never unloaded, since an SDK's threads and GLib's types outlive their devices.
pub(crate) struct SharedLibrary {
    handle: ManuallyDrop<unix::Library>,
    path: PathBuf,
}

/// The start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    address: usize,
    name: *const c_char,
}

impl SharedLibrary {
    /// Loads `file`, or else the first of `usual` that loads. Every symbol is bound at once, so that
    /// none is looked up on the loop thread.
    pub(crate) fn load(what: &str, file: Option<&Path>, usual: &[&str]) -> Result<Self, DeviceError> {
        // A name without a slash would be searched for on the library path.
        let given = file.map(|file| std::path::absolute(file).unwrap_or_else(|_| file.into()));
        let candidates = given.map_or_else(|| usual.iter().map(PathBuf::from).collect(), |file| vec![file]);
        let mut reasons = Vec::new();
        for candidate in candidates {
            match Self::open(&candidate, RTLD_NOW | RTLD_LOCAL) {
                Ok(library) => return Ok(library),
                Err(reason) => reasons.push(reason),
            }
        }
        Err(DeviceError::new(format!("cannot load {what}: {}", reasons.join("; "))))
    }

    /// Loads the first of `files` that can be loaded, for a library that uses its symbols without naming it.
    pub(crate) fn preload(files: impl IntoIterator<Item = PathBuf>) {
        _ = files.into_iter().find(|file| Self::open(file, RTLD_LAZY | RTLD_GLOBAL).is_ok());
    }

    fn open(file: &Path, flags: c_int) -> Result<Self, String> {
        // SAFETY: this runs the library's initialisers. It is one that the user named or installed.
        let opened = unsafe { unix::Library::open(Some(file.as_os_str()), flags) };
        let raw = opened.map_err(|error| error.source().unwrap_or(&error).to_string())?.into_raw();
        let mut map: *const LinkMap = std::ptr::null();
        // SAFETY: `raw` is an open handle, and on success `map` points to the loader's own record of it.
        unsafe {
            let known = libc::dlinfo(raw, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0;
            let name = known.then(|| std::ffi::OsStr::from_bytes(CStr::from_ptr((*map).name).to_bytes()));
            let path = name.map_or(file, Path::new).into();
            Ok(Self { handle: ManuallyDrop::new(unix::Library::from_raw(raw)), path })
        }
    }

    /// # Safety
    ///
    /// `F` must be a pointer to a function of the signature that `name` has.
    pub(crate) unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, DeviceError> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let symbol = unsafe { self.handle.get::<F>(name.as_bytes()) };
        let missing = |_| DeviceError::new(format!("{} has no function {name}", self.path.display()));
        symbol.map(|symbol| *symbol).map_err(missing)
    }

    pub(crate) fn loaded(&self, version: Option<String>) -> Loaded {
        Loaded { path: self.path.clone(), version }
    }
}

/// Declares a table of C functions under their own names, and `bind`, which finds them all.
macro_rules! calls {
    ($table:ident { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[derive(Clone, Copy)]
        #[allow(non_snake_case)]
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            pub(crate) fn bind(library: &$crate::sdk::SharedLibrary) -> Result<Self, $crate::DeviceError> {
                // SAFETY: each signature is declared as the library's header has it.
                unsafe { Ok(Self { $($name: library.function(stringify!($name))?,)* }) }
            }
        }
    };
}
pub(crate) use calls;

pub(crate) fn c_string(text: impl AsRef<std::ffi::OsStr>) -> Result<CString, DeviceError> {
    let text = text.as_ref();
    CString::new(text.as_bytes()).map_err(|_| DeviceError::new(format!("{text:?} has a NUL character")))
}

/// Copies a library's string. A null pointer gives an empty one.
///
/// # Safety
///
/// `string` must be null, or end with a NUL.
pub(crate) unsafe fn text(string: *const c_char) -> String {
    // SAFETY: as the caller promises.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into() }
}
