//! Calibration through a camera and a guarded mirror, with no other knowledge of the bench.

mod folder;
mod groups;
pub mod image;
mod invert;
mod modal;
mod outcome;
mod probe;
pub mod pupils;
pub mod spots;
mod tune;
mod viewer;

pub use folder::Folder;
pub use groups::Reach;
pub use invert::{Basis, Interaction, Places, Recipe, check_room, invert, truncated_inverse};
pub use modal::{Modal, ModalControl};
pub use outcome::{Array, Outcome};
pub use probe::Probe;
pub use tune::{FEWEST_FRAMES, RunningLoop, Stretch, Survey, Tuner, Tuning};
pub use viewer::{MeanFrame, Viewer};
