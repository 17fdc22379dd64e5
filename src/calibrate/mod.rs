//! Calibration through a camera and a guarded mirror, with no other knowledge of the bench.

mod folder;
mod groups;
mod invert;
mod outcome;
mod probe;
mod viewer;

pub use folder::Folder;
pub use groups::Reach;
pub use invert::truncated_inverse;
pub use outcome::{Array, Outcome};
pub use probe::Probe;
pub use viewer::{MeanFrame, Viewer};
