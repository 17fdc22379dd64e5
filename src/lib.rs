//! A real-time controller for adaptive optics.
//!
//! This library is the `strehl` command, and [`main`] is all of its public interface. Cameras and
//! mirrors are defined in the `strehl-hw` crate.
//!
//! Each module uses only those that are listed after it: `cli`, `server`, `acceptance`, `rig`,
//! `calibrate`, `telemetry`, `realtime`, `engine`, `pipeline`, `config`, `page`, `formats`.

mod acceptance;
mod calibrate;
mod cli;
mod config;
mod engine;
mod error;
mod formats;
mod page;
mod pipeline;
mod realtime;
mod rig;
mod server;
mod telemetry;
#[cfg(test)]
mod testing;

pub use cli::main;
