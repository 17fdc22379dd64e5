//! All that a controller carries from one frame to the next.

use serde::{Deserialize, Serialize};

use super::Trip;
use crate::engine::State;

/// The numbers are stored in recordings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Measuring only: the integrator is frozen, while the flat and disturbances still act.
    #[default]
    Open = 0,
    Closed = 1,
    /// The mirror keeps its last command.
    Held = 2,
    /// Held, or on the way to the safe shape, until a reset.
    Tripped = 3,
    /// At the safe shape, or sent there on request.
    Parked = 4,
}

impl Mode {
    /// Each at its number.
    pub const ALL: [Self; 5] = [Self::Open, Self::Closed, Self::Held, Self::Tripped, Self::Parked];

    /// Whether the engine's commands go to the mirror.
    pub fn is_driving(self) -> bool {
        matches!(self, Self::Open | Self::Closed)
    }
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["open", "closed", "held", "tripped", "parked"][*self as usize])
    }
}

/// The controller's whole state.
#[derive(Clone, Debug, PartialEq)]
pub struct Memory {
    pub state: State,
    /// How far each ramp has come. The state's base is their sum.
    pub flat: Vec<f32>,
    pub disturbance: Vec<f32>,
    /// The next shape of the disturbance, while one is playing.
    pub cursor: Option<usize>,
    pub mode: Mode,
    pub trip: Option<Trip>,
    /// The mirror was found outside the limits, and the guard is still bringing it in.
    pub entering: bool,
    /// The ramps have not moved since the last command.
    pub ramps_due: bool,
}

impl Memory {
    pub fn at(shape: &[f32]) -> Self {
        let (state, flat, disturbance) = (State::at(shape, false), shape.to_vec(), vec![0.0; shape.len()]);
        Self {
            state,
            flat,
            disturbance,
            cursor: None,
            mode: Mode::Open,
            trip: None,
            entering: false,
            ramps_due: true,
        }
    }

    /// `clone_from`, which is sure not to allocate.
    pub fn copy_from(&mut self, other: &Self) {
        self.state.copy_from(&other.state);
        self.flat.copy_from_slice(&other.flat);
        self.disturbance.copy_from_slice(&other.disturbance);
        (self.cursor, self.mode, self.trip) = (other.cursor, other.mode, other.trip);
        (self.entering, self.ramps_due) = (other.entering, other.ramps_due);
    }
}
