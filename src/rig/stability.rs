//! The gains at which a rig's loop is stable, by theory. Others are allowed, since a matrix can make up for
//! them, but they draw a warning.

use crate::calibrate::critical_gain;
use crate::config::Config;

#[derive(Clone, Copy, Debug)]
pub struct Stability {
    delay_frames: f64,
}

impl Stability {
    pub fn of(config: &Config, paced: bool) -> Self {
        Self { delay_frames: config.delay_frames(paced) }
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
