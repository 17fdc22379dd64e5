//! What the loop reports about each of its turns.

use serde::{Deserialize, Serialize};

use super::{Health, Mode};

/// What became of a turn. The numbers are stored in recordings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    /// A frame was measured.
    #[default]
    Measured = 0,
    /// The frame was overwritten or abandoned. Nothing was sent.
    Torn = 1,
    /// The engine gave no answer. Nothing was sent.
    Unanswered = 2,
    /// No frame came in time. Nothing was sent.
    Silent = 3,
    /// The guard took a step of its own, with no frame.
    Blind = 4,
    /// A frame was overdue, and a change could not wait for it. Nothing was sent.
    Waiting = 5,
}

/// Why a loop tripped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "reason", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// Too many sites were dark, or the flux fell to a tenth.
    #[error("the light was lost")]
    LostLight,
    /// Too many actuators stayed at a limit.
    #[error("the mirror stayed saturated")]
    Saturation,
    /// The loop became unstable.
    #[error("the loop diverged: {symptom}")]
    Divergence {
        /// How the divergence showed. A recording of version 1 may lack this field, and then means the wrong
        /// sign.
        #[serde(default)]
        symptom: Symptom,
    },
    /// No frame came for too long.
    #[error("the camera fell silent")]
    CameraSilence,
    /// The mirror's driver gave an error.
    #[error("the mirror refused a command")]
    MirrorError,
    /// More frames were late than on time, for too long.
    #[error("too many deadlines were missed")]
    MissedDeadlines,
    /// The engine gave no command in time.
    #[error("the engine stopped answering")]
    EngineFailure,
}

/// How a loop diverged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Symptom {
    /// The loop drove the mirror outward while the residual rose.
    #[default]
    #[error(
        "it drove the mirror away, so the matrix or the gain may have the wrong sign, or the mirror may have moved against the sensor"
    )]
    WrongSign,
    /// Large steps kept undoing each other.
    #[error(
        "it oscillated, so the gain may be too high for its delay, or the mirror may have moved against the sensor"
    )]
    Oscillation,
}

/// A loop's own decision to stop driving its mirror.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trip {
    /// Why it tripped.
    #[serde(flatten)]
    pub reason: Reason,
    /// The frame that it tripped at.
    pub frame: u64,
}

impl std::fmt::Display for Trip {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "tripped at frame {}: {}", self.frame, self.reason)
    }
}

/// When a frame passed each point of the loop, in nanoseconds of the monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// When the source meant to publish the frame.
    pub due_ns: Option<u64>,
    pub published_ns: Option<u64>,
    /// When the loop had finished with the frame before.
    pub ready_ns: u64,
    /// When the loop saw the last row.
    pub noticed_ns: u64,
    /// When the engine gave the command.
    pub answered_ns: u64,
    /// When the guard had passed the command.
    pub guarded_ns: u64,
    /// When the mirror's driver had taken the command.
    pub sent_ns: u64,
    /// How long the loop thread did not run while it waited for the engine.
    pub stalled_ns: u64,
    /// How long the slopes, the product and the output took, by the engine's own clock.
    pub stages_ns: [u32; 3],
}

impl Times {
    /// The time that latency is counted from. It is when the frame was published or, if the camera does not
    /// say, when the loop saw it.
    pub fn start_ns(&self) -> u64 {
        self.published_ns.map_or(self.noticed_ns, |published_ns| published_ns.min(self.noticed_ns))
    }

    pub fn latency_ns(&self) -> u64 {
        self.sent_ns.saturating_sub(self.start_ns())
    }
}

/// What became of the parts of a rig that has several. Each field has a bit for each part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PartFlags {
    /// The sensors whose slopes were taken as zero, since they had no frame, or were dark in their last one.
    pub left_out: u8,
    /// The cameras that had no frame, and those that should have had one.
    pub absent: u8,
    pub late: u8,
    /// The mirrors that refused their commands.
    pub refused: u8,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tick {
    /// The number of the turn.
    pub number: u64,
    /// The source's id of this frame or, in a turn without one, of the last.
    pub frame: u64,
    /// How many frames the camera offered between the last one that was taken and this one.
    pub skipped: u64,
    pub fate: Fate,
    /// The mode that the turn began in.
    pub mode: Mode,
    /// The mode that the turn ended in, and the trip that then stood.
    pub after: (Mode, Option<Trip>),
    /// Whether the turn ended with a disturbance playing, or still on the mirror.
    pub disturbed: bool,
    /// Whether the mirror took a command.
    pub sent: bool,
    /// Whether a stage's answer took the place of the engine's command.
    pub is_staged: bool,
    /// How many changes had been applied before the turn.
    pub changes: u64,
    /// How often the lead has passed to the other thread since the last turn.
    pub takeovers: u32,
    /// For how long the leader has worked since the last turn, which is when the lead cannot pass.
    pub worked_ns: u64,
    /// The trip, if the loop tripped on this turn.
    pub trip: Option<Trip>,
    pub parts: PartFlags,
    pub times: Times,
    pub health: Health,
}

impl Tick {
    pub fn has_frame(&self) -> bool {
        matches!(self.fate, Fate::Measured | Fate::Torn | Fate::Unanswered)
    }

    /// The time from the frame to its command, if a command was sent.
    pub fn latency_ns(&self) -> Option<u64> {
        (self.fate == Fate::Measured && self.sent).then(|| self.times.latency_ns())
    }
}
