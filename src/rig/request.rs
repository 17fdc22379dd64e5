//! What can be asked of a loop, and what it answers. The command, the API and Python all come through these.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ModeMix, Saved};
use crate::config::Settings;
use crate::error::{Error, ErrorKind, Result};
use crate::realtime::{Applied, Mode, Switch};
use crate::telemetry::RecordingStatus;

/// A change to a [`Loop`](crate::Loop) or a [`Controller`](crate::Controller).
///
/// A request is applied whole between two frames. One that fails changes nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Request {
    /// Freezes the integrator, and goes on measuring.
    Open,
    /// Opens a closed loop, and leaves any other as it is.
    OpenIfClosed,
    /// Lets the law drive the mirror.
    Close,
    /// Keeps the mirror exactly where it is.
    Hold,
    /// Opens the loop, and ramps to the flat.
    Flatten,
    /// Clears a trip, the integrator and any disturbance. A closed loop stays closed.
    Reset,
    /// Ramps to the safe shape, and stays there.
    Park,
    /// Changes live keys of the rig, all in the same frame.
    Set(Settings),
    /// Swaps in a control matrix, and changes other keys in the same frame.
    SetMatrix {
        /// A row of slopes for each actuator.
        matrix: Vec<Vec<f32>>,
        /// The other keys, if any.
        settings: Settings,
    },
    /// Pushes one actuator, in place of any other disturbance.
    Poke {
        /// Actuators are numbered from 0.
        actuator: usize,
        /// How far to push the actuator. Zero ends the poke.
        amplitude: f32,
    },
    /// Adds shapes to the command, one in each frame, in place of any other disturbance.
    Play {
        /// Each shape has a value for each actuator.
        shapes: Vec<Vec<f32>>,
        /// Whether to play the shapes again and again.
        repeat: bool,
    },
    /// Plays the shapes of a file.
    PlayFile {
        /// The file, which holds `[frames, actuators]`.
        file: PathBuf,
        /// Whether to play the shapes again and again.
        repeat: bool,
    },
    /// Ramps the present disturbance away.
    StopPlaying,
    /// Starts a recording. A `Controller` makes none.
    Record {
        /// The folder to record into, which must be new or empty.
        folder: PathBuf,
        /// A value to use in place of the rig's `record.pixels`.
        pixels: Option<bool>,
        /// A value to use in place of the rig's `record.last_seconds`.
        last_seconds: Option<f64>,
    },
    /// Ends the recording.
    StopRecording,
    /// Makes the mirror's mean shape its flat, without moving it. A `Controller` takes its present shape.
    AdoptFlat {
        /// The time to average over.
        over: Duration,
    },
    /// Moves the sensor's windows or pupils after an image that has moved. The matrices stay as they are.
    MoveSites {
        /// How far the image has moved towards +x and +y. A pyramid's must be whole pixels.
        shift_px: [f64; 2],
    },
    /// Takes a correlating sensor's scene anew from the next frames, without moving the image. A `Controller` takes it
    /// from its last frame.
    RenewScene,
    /// Sets `sensor.offset` so that the closed loop holds these modes on the mirror.
    OffsetModes {
        /// The modes. With none, the offset is zero.
        modes: ModeMix,
        /// Whether to add them to the offset that is in force.
        add: bool,
    },
    /// Pushes the mirror into these modes, in place of any other disturbance.
    PokeModes(ModeMix),
    /// Keeps the live values as a revision of the calibration folder, for the next start. A `Controller` cannot.
    Save,
    /// Takes up the live values that an earlier run did not save. A `Controller` cannot.
    Restore {
        /// The folder that the run named as it ended. The default is the last run's.
        folder: Option<PathBuf>,
    },
}

/// What a [`Request`] has led to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// The first frame that the change applies to.
    pub frame: u64,
    /// The mode that the change has left the loop in.
    pub state: Mode,
    /// Something that the user should know, although the change was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// How the recording stands, if the request started or ended one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording: Option<RecordingStatus>,
    /// What a save has kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<Saved>,
    /// The keys that a restore has brought back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restored: Vec<String>,
}

impl Request {
    /// The change of mode that it asks for, whatever the present mode.
    pub(crate) fn switch(&self) -> Option<Switch> {
        match self {
            Self::Open => Some(Switch::Open),
            Self::Close => Some(Switch::Close),
            Self::Hold => Some(Switch::Hold),
            Self::Flatten => Some(Switch::Flatten),
            Self::Reset => Some(Switch::Reset),
            Self::Park => Some(Switch::Park),
            _ => None,
        }
    }
}

impl Answer {
    pub(crate) fn at(frame: u64, state: Mode) -> Self {
        Self { frame, state, warning: None, recording: None, saved: None, restored: Vec::new() }
    }

    /// Fails if the answer tells of a recording that was cut short.
    pub(crate) fn check_recording(&self) -> Result<()> {
        match self.recording.as_ref().and_then(|recording| recording.error.as_ref()) {
            Some(error) => Err(Error::of(ErrorKind::Io, format!("the recording had stopped early: {error}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn of(applied: Applied) -> Self {
        Self::at(applied.frame, applied.mode)
    }
}
