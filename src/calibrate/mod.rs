//! Calibration through a camera and a guarded mirror, with no other knowledge of the bench.

mod check;
mod drift;
mod folder;
mod follow;
mod groups;
pub mod image;
mod interaction;
mod invert;
mod joint;
mod latency;
mod meter;
mod modal;
mod outcome;
mod patterns;
mod picture;
mod pixels;
mod poker;
mod probe;
pub mod pupils;
mod reference;
mod ripples;
pub mod room;
mod scene;
pub mod spots;
mod statistics;
mod tune;
mod viewer;

pub use check::MirrorCheck;
pub use drift::FlatView;
pub use folder::Folder;
pub use follow::Displacement;
pub use groups::Reach;
pub use interaction::{Choice, Resemblance, Responses, ceiling, examine};
pub use invert::{Basis, Interaction, Recipe, check_room, invert, truncated_inverse};
pub use joint::{Joint, JointMatrix, JointResponses};
pub use latency::{Latency, SquareWave, Steps};
pub use meter::Meter;
pub use modal::{Modal, ModalControl};
pub use outcome::{Array, Outcome};
pub use patterns::Patterns;
pub use pixels::{FlatField, dark_outcome, flat_field_outcome};
pub use poker::{Effort, Poker};
pub use probe::Probe;
pub use reference::Reference;
pub use ripples::{Registration, Ripples};
pub use scene::Scene;
pub use statistics::transposed;
pub use tune::{
    FEWEST_FRAMES, ModalLoop, PREDICTOR_KEYS, Predicting, RunningLoop, Stretch, TunedLaw, Tuner, Tuning,
    critical_gain,
};
pub use viewer::{MeanFrame, ProgressReport, Viewer};

#[cfg(test)]
mod tests;
