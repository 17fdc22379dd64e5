//! The loop's counts and recordings, and the analysis and export of recordings. docs/recording.md has the
//! format.

pub mod analysis;
pub mod aot;
mod cube;
pub mod estimate;
mod event;
mod journal;
pub mod manifest;
mod mode_meter;
mod rate;
mod reader;
mod recorder;
mod recording;
mod row;
mod snapshot;

mod store;
mod tally;
mod writer;

pub use cube::Cube;
pub use event::{Action, Event, EventKind, Notice, Setup};
pub use manifest::Provenance;
pub use rate::median_rate_hz;
pub use reader::{RecordingReader, SegmentTurn};
pub use recorder::{Recorder, RecordingStatus};
pub use recording::{RecordedEvent, RecordedTurn, Recording};
pub use row::Row;
pub use snapshot::save_snapshot;

pub use store::save_rig;
pub use tally::{Bar, Counts, Durations, Percentiles, Tally};
