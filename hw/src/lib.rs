//! What the controller needs from a camera and a deformable mirror.
//!
//! A driver implements [`Camera`] or [`Mirror`]. One whose SDK waits for frames is best written as a
//! function that fills a [`Feed`], which [`FedCamera`] runs on a thread of its own. Anything that computes
//! its frames (a simulator, a movie, a file) implements the simpler [`FrameSource`], and becomes a camera
//! through [`SteppedCamera`] or [`PacedCamera`].

pub mod alpao;
pub mod aravis;
pub mod bmc;
mod camera;
pub mod clock;
mod controls;
mod device;
mod fed;
mod feed;
mod format;
mod frame;
pub mod milk;
mod mirror;
mod paced;
pub mod plugin;
mod ring;
mod sdk;
mod source;
mod stepped;
mod truncation;
pub mod udp;
mod view;
mod watch;

pub use camera::{Arrival, Camera};
pub use controls::{Acquisition, CameraControls};
pub use device::{Counter, Device, DeviceError};
pub use fed::FedCamera;
pub use feed::Feed;
pub use format::{FrameFormat, Landing, PixelType, Readout};
pub use frame::{Frame, Progress, Stamps};
pub use mirror::{Mirror, NullMirror};
pub use paced::{PacedCamera, Pacing};
pub use ring::FrameRing;
pub use sdk::Loaded;
pub use source::{Delivery, Exposure, FrameSource};
pub use stepped::SteppedCamera;
#[doc(hidden)]
pub use truncation::TruncationGuard;
pub use view::SlotView;
pub use watch::Watch;
