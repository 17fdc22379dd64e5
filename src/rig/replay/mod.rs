//! Runs saved frames through a servo again, with no device: a cube of frames, or a whole recording.

mod cube;
mod recording;
mod results;

pub use cube::replay_cube;
pub use recording::{Comparison, ReplayOptions, replay_recording};
pub use results::{Offline, Replayed};
