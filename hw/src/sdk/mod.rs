//! What the drivers that load a C library share.

mod failure;
mod library;
mod travel;

pub(crate) use failure::{Failures, Words};
pub use library::Loaded;
pub(crate) use library::{Library, c_string, calls, text};
pub(crate) use travel::Travel;
