//! The operator's side of a bench: the light switch and the score.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::Score;
use crate::score::Scoreboard;

/// What the sensor looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Light {
    /// The shutter is closed.
    Off,
    /// Uniform light falls straight on the detector.
    Flat,
    /// A calibration point source shines by way of the mirror, without turbulence. Its frames are ideal
    /// long exposures: they have the detector's patterns, but no photon or read noise.
    Lamp,
    /// The star shines through the atmosphere.
    Star,
}

struct Controls {
    light: AtomicU8,
    /// Only readers of the score take this lock; the sensor never does.
    scoreboard: Mutex<Scoreboard>,
}

/// Switches the light of a [`Bench`](crate::Bench) and reads its score, from any thread.
#[derive(Clone)]
pub struct Panel(Arc<Controls>);

impl Panel {
    pub(crate) fn new(scoreboard: Scoreboard) -> Self {
        Self(Arc::new(Controls {
            light: AtomicU8::new(Light::Star as u8),
            scoreboard: Mutex::new(scoreboard),
        }))
    }

    /// Takes effect with the next exposure.
    pub fn set_light(&self, light: Light) {
        self.0.light.store(light as u8, Ordering::Relaxed);
    }

    pub(crate) fn light(&self) -> Light {
        [Light::Off, Light::Flat, Light::Lamp, Light::Star][usize::from(self.0.light.load(Ordering::Relaxed))]
    }

    /// The score so far, or `None` before the first star frame.
    pub fn score(&self) -> Option<Score> {
        self.0.scoreboard.lock().unwrap_or_else(PoisonError::into_inner).read()
    }
}
