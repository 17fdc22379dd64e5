//! A real-time controller for adaptive optics.

mod calibrate;
mod config;
mod engine;
mod error;
mod formats;
mod pipeline;
mod realtime;
mod rig;
mod telemetry;
