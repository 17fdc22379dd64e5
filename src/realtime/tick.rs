//! What the loop says of each of its turns.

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
        /// How it showed. Version 1 of a recording may have none, and then means the wrong sign.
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
    #[error("it drove the mirror away, so the matrix or the gain may have the wrong sign")]
    WrongSign,
    /// Large steps kept undoing each other.
    #[error("it oscillated, so the gain may be too high for its delay")]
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

/// A frame's way through the loop, in nanoseconds of the monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// When the source meant to publish.
    pub due_ns: Option<u64>,
    pub published_ns: Option<u64>,
    /// The loop had done with the frame before.
    pub ready_ns: u64,
    /// The loop saw the last row.
    pub noticed_ns: u64,
    /// The engine had the command.
    pub answered_ns: u64,
    /// The guard had passed it.
    pub guarded_ns: u64,
    /// The mirror's driver had it.
    pub sent_ns: u64,
    /// How long the loop thread did not run while it waited for the engine.
    pub stalled_ns: u64,
    /// By the engine's own clock.
    pub stages_ns: [u32; 3],
}

impl Times {
    /// Where latency is counted from: the publish time or, if the camera gives none, when it was seen.
    pub fn start_ns(&self) -> u64 {
        self.published_ns.map_or(self.noticed_ns, |published_ns| published_ns.min(self.noticed_ns))
    }

    pub fn latency_ns(&self) -> u64 {
        self.sent_ns.saturating_sub(self.start_ns())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tick {
    /// Counts the turns.
    pub number: u64,
    /// The source's id of this frame or, in a turn without one, of the last.
    pub frame: u64,
    /// Frames that were offered since the last one taken.
    pub skipped: u64,
    pub fate: Fate,
    /// The state that the turn began in.
    pub mode: Mode,
    /// The state that it ended in, and the trip that then stood.
    pub after: (Mode, Option<Trip>),
    /// Whether it ended with a disturbance playing, or still on the mirror.
    pub disturbed: bool,
    /// Whether the mirror took a command.
    pub sent: bool,
    /// How many changes had been applied before it.
    pub changes: u64,
    /// Set if the loop tripped on this turn.
    pub trip: Option<Trip>,
    pub times: Times,
    pub health: Health,
}

impl Tick {
    pub fn has_frame(&self) -> bool {
        matches!(self.fate, Fate::Measured | Fate::Torn | Fate::Unanswered)
    }

    /// From the frame to its command, if there was one.
    pub fn latency_ns(&self) -> Option<u64> {
        (self.fate == Fate::Measured && self.sent).then(|| self.times.latency_ns())
    }
}
