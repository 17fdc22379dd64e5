//! Calibration through a camera and a guarded mirror, with no other knowledge of the bench.

mod invert;
mod probe;

pub use invert::truncated_inverse;
pub use probe::Probe;
