//! Power spectra, and the vibration lines in them.

pub mod lines;
mod welch;

pub use welch::{Spectrum, Transform, Welch};
