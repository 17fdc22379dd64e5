//! What a running loop says of itself.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use strehl_sim::Score;

use super::{Resuming, StageStatus};
use crate::config::Config;
use crate::pipeline::Plan;
use crate::pipeline::modal::ModalLaw;
use crate::realtime::{Mode, Trip};
use crate::telemetry::estimate::Estimate;
use crate::telemetry::{Counts, Percentiles, RecordingStatus};

/// A loop as it is now. `strehl ctl status --json` prints the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The loop's mode.
    pub state: Mode,
    /// The trip that stands, until a reset.
    pub trip: Option<Trip>,
    /// The engine, which is `cpu` or `gpu`.
    pub engine: String,
    /// The instruction set or the card, in words.
    pub engine_detail: String,
    /// The camera's name.
    pub camera: String,
    /// The mirror's name.
    pub mirror: String,
    /// The camera's id of the last frame.
    pub frame: u64,
    /// How many frames the loop has taken.
    pub frames: u64,
    /// What became of the frames that the camera offered.
    pub counts: Counts,
    /// How often one of the loop's threads has taken over from the other, which had stalled. It stays zero in a
    /// loop that has no standby thread.
    #[serde(default)]
    pub takeovers: u64,
    /// The rate at which frames have really come.
    pub rate_hz: Option<f64>,
    /// The time from a frame to its command, over the whole run.
    pub latency_us: Percentiles,
    /// The rms of the last frame's slopes.
    pub residual: Option<f32>,
    /// How many sites had no light in the last frame.
    pub dark_sites: u32,
    /// How many actuators the last command left at a limit.
    pub saturated: u32,
    /// Whether a poke or a disturbance is playing, or is still on the mirror.
    #[serde(default)]
    pub disturbed: bool,
    /// The `control.gain` in force.
    pub gain: f64,
    /// The gain above which the loop oscillates, by theory.
    #[serde(default)]
    pub gain_limit: f64,
    /// The `control.leak` in force.
    pub leak: f64,
    /// The modal law, if one is in force.
    #[serde(default)]
    pub modal: Option<ModalStatus>,
    /// The stage that is attached, or else the last one.
    #[serde(default)]
    pub stage: Option<StageStatus>,
    /// The `pixels.threshold` in force.
    pub threshold: f64,
    /// The camera's exposure time, if its driver can tell.
    #[serde(default)]
    pub exposure_us: Option<f64>,
    /// The camera's gain, if its driver can tell.
    #[serde(default)]
    pub camera_gain: Option<f64>,
    /// The mean flux of the last frame's sites, in counts.
    #[serde(default)]
    pub flux: Option<f32>,
    /// How far the loop has come in closing again after its light was lost, while it is at that.
    #[serde(default)]
    pub resuming: Option<Resuming>,
    /// How often the loop has closed again by itself.
    #[serde(default)]
    pub resumptions: u64,
    /// The seeing and the wavefront of the last seconds, while the loop is closed and the rig has its scales.
    #[serde(default)]
    pub estimate: Option<Estimate>,
    /// The image's true quality, which only a simulated bench knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strehl: Option<Strehl>,
    /// The recording that is running, or else the last one.
    pub recording: Option<RecordingStatus>,
    /// What a device said was wrong, if that tripped the loop.
    #[serde(default)]
    pub device_error: Option<String>,
    /// What the camera's driver counts, such as lost packets.
    #[serde(default)]
    pub camera_counts: BTreeMap<String, u64>,
    /// The sensors, if the rig names them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sensors: Vec<SensorStatus>,
    /// The mirrors, if the rig names them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mirrors: Vec<MirrorStatus>,
    /// The rig's offloads to the outside.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outside: Vec<OutsideOffload>,
    /// The image's true quality in each direction of `sim.science_arcsec`, if that has several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub field: Vec<Strehl>,
}

/// One of a rig's named sensors.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SensorStatus {
    /// What the rig calls it.
    pub name: String,
    /// Its camera's device.
    pub camera: String,
    /// Its part of the slopes.
    pub columns: Range<usize>,
    /// Whether it was dark in its last frame.
    pub is_dark: bool,
    /// How many of its camera's frames did not come in time.
    pub late: u64,
    /// For how many of the loop's frames it has been dark.
    pub dark: u64,
    /// How many of the loop's frames it had no part in: it was late, dark and optional, or between two of its own frames.
    pub left_out: u64,
}

/// One of a rig's named mirrors.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MirrorStatus {
    /// What the rig calls it.
    pub name: String,
    /// Its device.
    pub device: String,
    /// Its part of a command.
    pub rows: Range<usize>,
    /// The gain that it has.
    pub gain: f64,
    /// The leak that it has.
    pub leak: f64,
}

/// The slow part of what a mirror does, for something that strehl does not drive to take over.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OutsideOffload {
    /// The mirror's name.
    pub from: String,
    /// Its command less its flat, after a low-pass filter. It is zero unless the loop is closed.
    pub command: Vec<f64>,
}

/// A modal law, in brief.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModalStatus {
    /// How many modes it controls.
    pub modes: usize,
    /// How many of them have more than an integrator.
    pub filtered_modes: usize,
}

impl ModalStatus {
    pub(super) fn of(law: &ModalLaw) -> Self {
        Self {
            modes: law.basis.count,
            filtered_modes: law.filters.iter().filter(|filter| filter.has_memory()).count(),
        }
    }
}

impl Status {
    /// What makes the loop's commands, in words.
    pub(crate) fn law(&self) -> String {
        let built_in = self.modal.map_or("integrator".into(), |ModalStatus { modes, filtered_modes }| {
            format!("modal, with filters on {filtered_modes} of {modes} modes")
        });
        let Some(stage) = &self.stage else { return built_in };
        let (name, missed) = (&stage.name, stage.late + stage.not_finite);
        match stage.attached {
            true => format!("stage {name} ({} answers, {missed} missed), over {built_in}", stage.answered),
            false if stage.failed => format!("{built_in}; stage {name} was detached after {missed} misses"),
            false => built_in,
        }
    }
}

/// Strehl ratios and wavefront errors, from a simulator's true wavefront.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Strehl {
    /// The Strehl ratio that there would have been without the mirror.
    pub open: f64,
    /// The Strehl ratio with the mirror.
    pub closed: f64,
    /// The Strehl ratio with the mirror, just now.
    pub latest: f64,
    /// The wavefront's rms error without the mirror.
    pub open_rms_nm: f64,
    /// The wavefront's rms error with the mirror.
    pub closed_rms_nm: f64,
}

impl From<Score> for Strehl {
    fn from(Score { open, closed, latest, open_rms_nm, closed_rms_nm, .. }: Score) -> Self {
        Self { open, closed, latest, open_rms_nm, closed_rms_nm }
    }
}

/// What a loop is running with just now, for calibrating through it.
pub struct InForce {
    /// The rig, with every live change. The files that it names may be gone, so its arrays are in the plan.
    pub config: Config,
    pub plan: Plan,
    /// Whether a poke or a repeating disturbance is playing.
    pub disturbed: bool,
}
