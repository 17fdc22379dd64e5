//! The operator's side of a bench: the light switch, the score and the star's image.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::science::ScienceCamera;
use crate::score::ScoreReader;
use crate::{Score, StarImage};

/// What the sensor looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Light {
    /// The shutter is closed.
    Off,
    /// Uniform light falls straight on the detector.
    Flat,
    /// A calibration point source shines by way of the mirror, without turbulence. Unless
    /// [`Design::lamp_noise`](crate::Design::lamp_noise) is set, its frames are ideal long exposures: they
    /// have the detector's patterns, but no photon or read noise.
    Lamp,
    /// The star shines through the atmosphere.
    Star,
}

struct PanelState {
    light: AtomicU8,
    /// Only readers take these locks; the sensor never does.
    score_readers: Mutex<Vec<ScoreReader>>,
    science: Mutex<ScienceCamera>,
}

/// Switches the light of a [`Bench`](crate::Bench) or an [`Instrument`](crate::Instrument) and reads its scores,
/// from any thread.
#[derive(Clone)]
pub struct Panel(Arc<PanelState>);

impl Panel {
    pub(crate) fn new(light: Light, score_readers: Vec<ScoreReader>, science: ScienceCamera) -> Self {
        Self(Arc::new(PanelState {
            light: AtomicU8::new(light as u8),
            score_readers: Mutex::new(score_readers),
            science: Mutex::new(science),
        }))
    }

    /// Switches the light of every camera, from the next exposure on.
    pub fn set_light(&self, light: Light) {
        self.0.light.store(light as u8, Ordering::Relaxed);
    }

    /// What the next exposure will see.
    pub fn light(&self) -> Light {
        [Light::Off, Light::Flat, Light::Lamp, Light::Star][usize::from(self.0.light.load(Ordering::Relaxed))]
    }

    /// The score of the first science direction so far, or `None` before the first star frame.
    pub fn score(&self) -> Option<Score> {
        self.0.score_readers.lock().unwrap_or_else(PoisonError::into_inner)[0].read()
    }

    /// The score of each science direction so far. The list is empty before the first star frame.
    pub fn scores(&self) -> Vec<Score> {
        let mut readers = self.0.score_readers.lock().unwrap_or_else(PoisonError::into_inner);
        readers.iter_mut().map(ScoreReader::read).collect::<Option<_>>().unwrap_or_default()
    }

    /// The image of the star, or of the lamp, in the first science direction and the newest frame; `None` if
    /// that frame had neither.
    ///
    /// It takes some milliseconds on the calling thread, and none of the sensor's time.
    pub fn star_image(&self) -> Option<StarImage> {
        self.0.science.lock().unwrap_or_else(PoisonError::into_inner).image()
    }
}
