//! A real-time controller for adaptive optics.

mod config;
mod error;
mod formats;
mod pipeline;
