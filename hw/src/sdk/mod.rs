//! What the drivers that load a C library share.

mod library;
mod message;
mod mirror;

pub use library::Loaded;
pub(crate) use library::{SharedLibrary, c_string, calls, text};
pub(crate) use message::{Printable, SdkError};
pub(crate) use mirror::SdkMirror;
