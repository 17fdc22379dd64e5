//! What the controller needs from a camera and a deformable mirror.
//!
//! A driver implements [`Camera`] or [`Mirror`]. Anything that computes its frames (a simulator, a
//! movie, a file) implements the simpler [`FrameSource`], and becomes a camera through
//! [`SteppedCamera`] or [`PacedCamera`].

mod camera;
pub mod clock;
mod device;
mod feed;
mod format;
mod mirror;
mod paced;
mod ring;
mod source;
mod stepped;

pub use camera::{Arrival, Camera, Frame, Progress, Stamps};
pub use device::{Device, DeviceError};
pub use format::{FrameFormat, PixelType, Readout};
pub use mirror::{Mirror, NullMirror};
pub use paced::{PacedCamera, Pacing};
pub use ring::FrameRing;
pub use source::{Delivery, Exposure, FrameSource};
pub use stepped::SteppedCamera;
