//! A simulated adaptive-optics bench: atmosphere, deformable mirror, wavefront sensor and detector.
//!
//! A [`Design`] becomes a [`Bench`], which a controller sees as a frame source and a mirror and nothing
//! more. The [`Panel`] beside them switches the light and reports a [`Score`] and a [`StarImage`] from
//! the true wavefront. A [`Movie`] stands in for the bench where only the timing matters. A design with
//! several cameras or mirrors becomes an [`Instrument`].
//!
//! ```
//! use std::time::Duration;
//! use strehl_hw::{FrameSource, Mirror};
//! use strehl_sim::{Bench, Design, Timing};
//!
//! let mut bench = Bench::new(&Design::default(), Duration::from_micros(500), Timing::Lockstep)?;
//! let mut pixels = vec![0; bench.sensor.format().bytes()];
//! bench.sensor.expose(0, &mut pixels)?;
//! bench.mirror.send(&[0.0; 228])?;
//! let score = bench.panel.score().unwrap();
//! assert_eq!(score.closed, score.open);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Inside, a wavefront is a row-major square of optical path differences in micrometres.
#![forbid(unsafe_code)]

mod aberration;
mod actuators;
mod atmosphere;
mod beam;
mod bench;
mod check;
mod delay;
mod design;
mod detector;
mod entries;
mod field;
mod geometry;
mod glare;
mod grid;
mod lanes;
mod layout;
mod lenslets;
mod mailbox;
mod mirror;
mod movie;
mod optics;
mod panel;
mod phasor;
mod pixels;
mod random;
mod science;
mod science_arm;
mod score;
mod screen;
mod sensor;
mod stage;
mod surface;
mod timeline;
mod vibration;

pub use bench::{Bench, Instrument, Timing};
pub use check::DesignError;
pub use design::{Design, Fault, Flip, MirrorKind, SensorKind, Spots, Vibration};
pub use entries::{CameraDesign, MirrorDesign};
pub use layout::{Layout, Sites};
pub use mirror::SimMirror;
pub use movie::Movie;
pub use panel::{Light, Panel};
pub use science::StarImage;
pub use score::Score;
pub use sensor::Sensor;
