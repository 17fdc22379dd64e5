//! The gains at which a rig's loop is stable, by theory. Others are allowed, since a matrix can make up for
//! them, but they draw a warning.

use std::path::Path;

use crate::calibrate::critical_gain;
use crate::config::{Calibration, CameraDriver, Config, Step};

/// The delay that stands in for an unknown one. No camera that reads out while it exposes the next frame has
/// less.
const LEAST_DELAY_FRAMES: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub struct Stability {
    delay_frames: f64,
}

impl Stability {
    /// Takes the delay of a simulated bench, or else the one that was measured into the calibration folder.
    pub fn of(config: &Config, folder: Option<&Path>, paced: bool) -> Self {
        let delay_frames = if config.camera.driver == Some(CameraDriver::Sim) {
            Some(config.sim.delay_frames.max(if paced { LEAST_DELAY_FRAMES } else { 1.0 }))
        } else {
            folder.and_then(measured_delay_frames)
        };
        Self { delay_frames: delay_frames.unwrap_or(LEAST_DELAY_FRAMES) }
    }

    pub fn gain_limit(self) -> f64 {
        // The sine of a sixth of pi comes out a hair under a half.
        (critical_gain(self.delay_frames) * 1e6).round() / 1e6
    }

    pub fn warning(self, gain: f64) -> Option<String> {
        let (limit, delay) = (self.gain_limit(), self.delay_frames);
        if gain < 0.0 {
            return Some(format!(
                "control.gain is {gain}: a negative gain drives the mirror away, unless the matrix has the other sign"
            ));
        }
        (gain > limit).then(|| {
            format!("control.gain is {gain}: with a delay of {delay:.1} frames, a loop oscillates above {limit:.2}")
        })
    }
}

/// Reads the measured delay from a calibration folder. Tuning measures it on the running loop, so its figure
/// is preferred.
fn measured_delay_frames(folder: &Path) -> Option<f64> {
    let steps = Calibration::read(folder).ok()??.steps;
    let delay = |step| steps.get(step)?.figures.get("delay_frames")?.as_f64();
    [Step::Tune, Step::Latency].iter().find_map(delay).map(|delay| delay.max(1.0))
}
