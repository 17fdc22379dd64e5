//! A real-time controller for adaptive optics.
//!
//! This library is the `strehl` command, which [`main`] runs. Cameras and mirrors are defined in the
//! `strehl-hw` crate, and [`main_with`] runs the command with yours.
//!
//! This closes a small simulated loop, records it, and checks that a replay gives the same commands:
//!
//! ```
//! use std::process::ExitCode;
//!
//! let folder = tempfile::tempdir()?;
//! std::env::set_current_dir(&folder)?;
//! let strehl = |line: &str| strehl::main(line.split(' ').map(Into::into));
//!
//! let run = "strehl run --preset lab --set sim.spots=gaussian --lockstep --frames 20 --no-api --record night";
//! assert_eq!(strehl(run), ExitCode::SUCCESS);
//! assert_eq!(strehl("strehl replay night --verify"), ExitCode::SUCCESS);
//! assert_eq!(strehl("strehl replay no-such-night --verify"), ExitCode::from(2));
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Each module uses only those that are listed after it: `binding`, `cli`, `server`, `acceptance`, `rig`,
//! `calibrate`, `telemetry`, `realtime`, `engine`, `pipeline`, `config`, `page`, `formats`.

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
mod telemetry;
#[cfg(test)]
mod testing;

pub use cli::{main, main_with};
pub use rig::Drivers;
