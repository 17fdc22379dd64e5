//! A real-time controller for adaptive optics.

mod config;
mod engine;
mod error;
mod formats;
mod pipeline;
