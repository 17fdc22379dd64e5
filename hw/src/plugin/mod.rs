//! Cameras, mirrors and stages in shared libraries that implement `include/strehl_plugin.h`.
#![allow(unsafe_code)]
#![expect(
    clippy::result_large_err,
    reason = "to box the plug-in's message would allocate on the loop thread"
)]

mod camera;
mod mirror;
mod stage;

use std::ffi::{CString, c_char, c_int, c_void};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::ptr::null;

pub use camera::CameraSettings;
pub use mirror::PluginMirror;
#[doc(hidden)]
pub use stage::PluginStage;

use crate::sdk::{Printable, SharedLibrary, c_string, calls};
use crate::{DeviceError, Loaded};

/// The version of the interface.
pub const VERSION: u32 = 1;

const OK: c_int = 0;

calls! { VersionCall {
    fn strehl_plugin_version() -> u32;
}}

/// A plug-in, and the options that it is opened with.
#[derive(Clone, Debug)]
pub struct Plugin {
    /// The shared library.
    pub library: PathBuf,
    /// Keys and values for its `open`.
    pub options: Vec<(String, String)>,
}

/// Loads a plug-in and checks its version. Opens no device.
pub fn probe(file: &Path) -> Result<Loaded, DeviceError> {
    load(file).map(|library| library.loaded(Some(format!("interface {VERSION}"))))
}

fn load(file: &Path) -> Result<SharedLibrary, DeviceError> {
    let library = SharedLibrary::load("the plug-in", Some(file), &[])?;
    let version = VersionCall::bind(&library)
        .map_err(|error| DeviceError::new(format!("{error}, so it is not a strehl plug-in")))?;
    // SAFETY: every version of the interface has this function.
    match unsafe { (version.strehl_plugin_version)() } {
        VERSION => Ok(library),
        other => Err(DeviceError::new(format!(
            "{} has version {other} of the plug-in interface, and this strehl has version {VERSION}; \
             build it with this strehl's strehl_plugin.h",
            file.display()
        ))),
    }
}

/// The header's `strehl_option`.
#[repr(C)]
struct PluginOption {
    key: *const c_char,
    value: *const c_char,
}

impl Plugin {
    /// Calls one of the plug-in's `open` functions, with the options as a list for C and with room for its
    /// error.
    fn open_with(
        &self,
        call: &str,
        open: impl FnOnce(*const c_void, *mut c_char) -> c_int,
    ) -> Result<(), DeviceError> {
        let strings = self.options.iter().map(|(key, value)| Ok((c_string(key)?, c_string(value)?)));
        let strings: Vec<(CString, CString)> = strings.collect::<Result<_, DeviceError>>()?;
        let entries =
            strings.iter().map(|(key, value)| PluginOption { key: key.as_ptr(), value: value.as_ptr() });
        let entries: Vec<_> = entries.chain([PluginOption { key: null(), value: null() }]).collect();
        attempt(call, |error| open(entries.as_ptr().cast(), error))
    }

    /// Names a device by what the plug-in calls it, or else by the plug-in's file.
    fn name(&self, given: &TextBuffer) -> String {
        match given.0[0] {
            0 => format!("plugin {}", self.library.file_name().unwrap_or_default().display()),
            _ => format!("plugin {given}"),
        }
    }
}

/// Makes a call that can fail, and gives it room for its error. This allocates nothing.
fn with_error_text(make: impl FnOnce(*mut c_char) -> c_int) -> Result<(), TextBuffer> {
    let mut error = TextBuffer::new();
    if make(error.room()) == OK { Ok(()) } else { Err(error) }
}

/// Makes the call named `call`. Its error allocates, so this is not for the loop thread.
fn attempt(call: &str, make: impl FnOnce(*mut c_char) -> c_int) -> Result<(), DeviceError> {
    with_error_text(make).map_err(|error| DeviceError::new(format!("{call}: {error}")))
}

/// The header's `char[STREHL_TEXT_SIZE]`, into which a plug-in writes a name or an error.
#[repr(transparent)]
struct TextBuffer([u8; 256]);

impl TextBuffer {
    fn new() -> Self {
        Self([0; 256])
    }

    fn room(&mut self) -> *mut c_char {
        self.0.as_mut_ptr().cast()
    }
}

impl Display for TextBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.0).fmt(f)
    }
}
