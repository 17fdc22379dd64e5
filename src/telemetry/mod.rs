//! What the loop leaves behind: counts, recordings, and their replay. docs/recording.md has the format.

pub mod analysis;
pub mod aot;
mod cube;
mod event;
mod journal;
mod manifest;
mod reader;
mod recorder;
mod replay;
mod results;
mod row;
mod snapshot;
mod stepper;
mod store;
mod tally;
mod writer;

pub use cube::{Cube, replay_cube};
pub use event::{Action, Notice, Setup};
pub use manifest::Provenance;
pub use reader::Recording;
pub use recorder::{Recorder, RecordingStatus};
pub use replay::{Comparison, ReplayOptions, replay_recording};
pub use results::{Offline, Replayed};
pub use row::Row;
pub use snapshot::save_snapshot;
pub use stepper::Stepper;
pub use store::save_rig;
pub use tally::{Bar, Counts, Durations, Percentiles, Tally};
