//! What a calibration measures with: the rig's own devices, or a running loop that has them.

use std::sync::Arc;

use strehl_hw::FrameFormat;
use strehl_sim::Light;

use super::Lighting;
use crate::calibrate::{Poker, Viewer};
use crate::config::Config;
use crate::error::Result;
use crate::pipeline::{Limits, Stamp};

/// The fewest and the most frames to let pass after the light has changed, or after the mirror has moved
/// while its delay is unknown. Within these bounds, the wait is one second.
const LONG_WAIT: (f64, f64) = (8.0, 100.0);

pub fn long_wait(config: &Config) -> u64 {
    config.r#loop.rate_hz.clamp(LONG_WAIT.0, LONG_WAIT.1) as u64
}

pub fn simulated_light(light: Lighting) -> Light {
    match light {
        Lighting::Off => Light::Off,
        Lighting::Uniform => Light::Flat,
        Lighting::Source => Light::Lamp,
    }
}

/// In each method, `settle_frames` comes from the measured latency, if there is one.
pub trait Equipment {
    fn format(&self) -> FrameFormat;

    fn is_simulated(&self) -> bool;

    /// Adds the devices' names, the camera's settings and the mirror's wiring to `stamp`.
    fn sign(&self, stamp: Stamp) -> Stamp;

    /// Returns the mirror's limits, and sends nothing.
    fn limits(&mut self) -> Result<Arc<Limits>>;

    /// Switches to this light, and returns a viewer of the camera. Under the calibration source the mirror is
    /// flat, and otherwise it is left alone.
    fn viewer(&mut self, light: Lighting, settle_frames: Option<u64>) -> Result<Viewer<'_>>;

    /// Switches to the calibration source, and ramps the mirror to its flat.
    fn poker(&mut self, settle_frames: Option<u64>) -> Result<Box<dyn Poker + '_>>;

    /// Brings the mirror to rest. Nothing is measured after this.
    fn rest(&mut self) -> Result<()>;
}
