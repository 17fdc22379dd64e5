//! A real-time controller for adaptive optics.
//!
//! A [`Rig`] describes a bench, as `rig.toml` does. From it you can make:
//!
//! - a [`Controller`], which turns each frame that you hand it into a command, and opens no device;
//! - a [`Loop`], which runs the rig's camera and mirror on a pinned thread, and takes [`Request`]s meanwhile;
//! - a [`Calibrator`], which measures the rig and keeps the result in its calibration folder.
//!
//! A [`Stage`] puts your own code into a running loop, and a [`Recording`] reads what a loop has recorded. Every
//! failure is an [`Error`], whose [`ErrorKind`] a program can match on.
//!
//! This closes a small simulated loop and records it. It then steps a controller through the recorded frames,
//! which gives the same commands, bit for bit:
//!
//! ```
//! use strehl::{Controller, ErrorKind, Loop, LoopOptions, Preset, Recording, Request, Rig, Settings};
//!
//! let rig = Rig::preset(Preset::Lab).with(&Settings::new().set("sim.spots", "gaussian").set("gain", 0.3))?;
//! let scratch = tempfile::tempdir()?;
//! let night = scratch.path().join("night");
//!
//! let mut options = LoopOptions::default();
//! options.lockstep = true;
//! options.frames = Some(50);
//! options.record = Some(night.clone());
//! let running = Loop::start(&rig, &strehl::Drivers::new(), &options)?;
//! running.wait()?;
//! let strehl = running.status()?.strehl.expect("a simulated bench knows its image");
//! assert!(strehl.latest > 0.5 && strehl.open < 0.1);
//!
//! let recording = Recording::open(&night)?;
//! let mut controller = Controller::new(&rig)?;
//! for (frame, command) in recording.frames(0..50)?.iter().zip(recording.commands(0..50)?) {
//!     assert_eq!(controller.step(frame)?, command);
//! }
//!
//! controller.request(Request::Park)?;
//! assert_eq!(controller.request(Request::Close).unwrap_err().kind, ErrorKind::Refused);
//! # Ok::<(), strehl::Error>(())
//! ```
//!
//! Cameras and mirrors are defined in the `strehl-hw` crate, and [`Drivers`] brings yours to a rig.
//! `examples/embedded_loop.rs` runs a loop inside another program.
//!
//! The library never ends the process, and installs no panic hook. It logs through `tracing`. Only
//! [`park_on_crash`] and the command itself, which [`main`] runs, install signal handlers.

// Each folder uses only those that docs/architecture.md lists below it.
mod acceptance;
#[doc(hidden)]
pub mod binding;
mod calibrate;
mod cli;
mod config;
mod engine;
mod error;
mod formats;
mod lock;
mod machine_lock;
mod page;
mod pipeline;
mod realtime;
mod rig;
mod server;
mod sorting;
mod spectrum;
mod telemetry;
#[cfg(test)]
mod testing;
mod thread_id;

pub use cli::{main, main_with};
pub use config::{Preset, Rig, Settings, Step};
pub use error::{Error, ErrorKind, Result};
pub use realtime::{Mode, Reason, StageInput, Symptom, Trip, park_on_crash};
pub use rig::commission::{CalibrationReport, Calibrator, Lighting, Operator, StepReport, Unattended};
pub use rig::{
    Answer, Capture, Controller, Drivers, Loop, LoopOptions, MirrorStatus, ModalStatus, ModeMix,
    OutsideOffload, Request, Resuming, Saved, SensorStatus, Stage, StageOptions, StagePort, StageStatus,
    Status, Strehl,
};
pub use strehl_hw::{FrameFormat, PixelType};
pub use telemetry::estimate::{ErrorBudget, Estimate};
pub use telemetry::{Counts, Percentiles, RecordedEvent, RecordedTurn, Recording, RecordingStatus};
