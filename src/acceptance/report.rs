//! The contents of `report.json`. Times are in microseconds unless their names say otherwise.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::host::Host;
use crate::engine::Description;
use crate::realtime::{Activity, Mode, Scheduling, Trip, Usage};
use crate::telemetry::{Counts, Durations, RecordingStatus};

pub const FORMAT: &str = "strehl-acceptance";
pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AcceptanceVerdict {
    Pass,
    Fail,
    /// The run proves nothing either way.
    Invalid,
}

impl Display for AcceptanceVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["pass", "fail", "invalid"][*self as usize])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub format: String,
    pub version: u32,
    pub verdict: AcceptanceVerdict,
    /// The reasons for the verdict, as sentences.
    pub reasons: Vec<String>,
    /// What a reader should know beside the verdict, such as that the devices were simulated or that the
    /// camera gives no publish times.
    pub caveats: Vec<String>,
    pub criteria: Vec<Criterion>,
    pub rate_hz: f64,
    pub deadline_us: f64,
    /// The number of frames offered before the measurement began. Only the reference check may sample them.
    pub warm_up_frames: u64,
    /// The time from the first measured frame to the last.
    pub duration_s: f64,
    pub frames: Counts,
    pub misses_by: MissesBy,
    pub longest_miss_run: u64,
    /// With 95% confidence the chance that a frame misses is below this, if misses are independent.
    pub miss_rate_bound: Option<f64>,
    /// The time from a frame's publication until the mirror's driver has its command.
    pub latency_us: Option<Spread>,
    /// The time between the commands of consecutive frames. Its standard deviation is the jitter.
    pub interval_us: Option<Spread>,
    /// Each stage's median.
    pub stages_us: Stages,
    pub source: Source,
    /// The worst frames, worst first.
    pub worst: Vec<BadFrame>,
    pub periodic: Vec<Periodic>,
    /// How often one of the loop's threads took over from the other.
    #[serde(default)]
    pub takeovers: u64,
    /// The stalls of the loop's threads. Older reports do not have them.
    #[serde(default)]
    pub stalls: Option<StallSummary>,
    pub check: Check,
    pub histogram: Histogram,
    pub timeline: Timeline,
    pub baseline: Option<Baseline>,
    pub run: Run,
    pub host: Host,
}

/// One requirement that was fixed before the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Criterion {
    pub name: String,
    pub unit: String,
    /// The most that is allowed.
    pub limit: f64,
    /// The measured value. There is none if there were too few frames to tell.
    pub measured: Option<f64>,
}

impl Criterion {
    pub fn is_met(&self) -> Option<bool> {
        self.measured.map(|measured| measured <= self.limit)
    }
}

/// A summary of a distribution of times. A tail percentile is left out unless at least three values lie
/// beyond it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub min: f64,
    pub p50: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p999: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p9999: Option<f64>,
    pub max: f64,
    pub mean: f64,
    pub std: f64,
}

impl Spread {
    pub fn of(times: &Durations) -> Option<Self> {
        let tail =
            |one_in: u64| (times.count() >= 3 * one_in).then(|| times.quantile_us(1.0 - 1.0 / one_in as f64));
        let ([min, p50, max], (mean, std)) =
            ([0.0, 0.5, 1.0].map(|quantile| times.quantile_us(quantile)), times.moments_us());
        (times.count() > 0).then(|| Self {
            min,
            p50,
            p99: tail(100),
            p999: tail(1000),
            p9999: tail(10_000),
            max,
            mean,
            std,
        })
    }

    /// Returns the minimum, the known percentiles and the maximum, in that order and with their names.
    pub fn points(&self) -> impl Iterator<Item = (&'static str, f64)> + use<> {
        let all = [
            ("min", Some(self.min)),
            ("p50", Some(self.p50)),
            ("p99", self.p99),
            ("p99.9", self.p999),
            ("p99.99", self.p9999),
            ("max", Some(self.max)),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

impl Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.points().try_for_each(|(name, value)| write!(f, "{name} {value:.1}  "))?;
        write!(f, "std {:.1} µs", self.std)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Party {
    Source,
    /// The loop thread did not run, or ran slowly.
    #[default]
    Host,
    Engine,
    Mirror,
}

impl Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["source", "host thread", "engine", "mirror"][*self as usize])
    }
}

/// The number of misses blamed on each party. The four add up to all the misses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissesBy {
    pub source: u64,
    pub host: u64,
    pub engine: u64,
    pub mirror: u64,
}

/// The time spent in each stage. For one frame, the first four add up to its latency, and the last five to
/// `engine`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stages {
    /// The time until the loop saw the frame.
    pub pickup: f64,
    pub engine: f64,
    pub guard: f64,
    pub mirror: f64,
    /// This stage and the next two are timed by the engine's own clock.
    pub slopes: f64,
    pub product: f64,
    pub output: f64,
    /// The part of `engine`, outside those three stages, during which the loop thread did not run.
    pub stalled: f64,
    /// The rest of `engine`. On a GPU, it is the time for the doorbell to reach the kernel and for the
    /// completion flag to come back.
    pub transit: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub has_publish_time: bool,
    /// The rate at which the source offered frames.
    pub rate_hz: Option<f64>,
    /// The number of periods in which the source offered no frame. They are not misses.
    pub forfeited: u64,
    /// The time from when a frame was due until it was published. It is not part of the latency.
    pub lateness_us: Option<Spread>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BadFrame {
    pub frame: u64,
    pub time_s: f64,
    /// A frame that made no command has no latency: it was torn, or the engine or the mirror failed.
    pub latency_us: Option<f64>,
    /// The number of frames that were skipped just before this one.
    pub skipped: u64,
    /// The number of misses among this frame and those skipped just before it.
    pub misses: u64,
    pub stages_us: Stages,
    pub source_late_us: f64,
    pub blame: Party,
    /// Whether the loop was still busy with the previous frame, whose blame this one then takes over.
    pub inherited: bool,
}

/// Stalls that come at even intervals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Periodic {
    pub period_ms: f64,
    /// The number of these stalls in the part of the run that was examined.
    pub count: usize,
    /// The median time that they added to the usual latency.
    pub size_us: f64,
    pub blame: Party,
    /// A known cause that has this period, if there is one.
    pub suspect: Option<String>,
}

impl Display for Periodic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the {} stalls for about {:.0} µs every {:.1} ms",
            self.blame, self.size_us, self.period_ms
        )?;
        if let Some(suspect) = &self.suspect {
            write!(f, ", as {suspect} does")?;
        }
        Ok(())
    }
}

/// The times in which one of the loop's threads did not run, whether or not they cost a frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StallSummary {
    /// Shorter stalls are not counted.
    pub shortest_us: f64,
    /// These three count the stalls by their cause.
    pub switched_out: u64,
    pub core_stood_still: u64,
    pub unknown: u64,
    /// The share of the time in which the leader was working, so that a stall would have been beyond help.
    pub working_share: f64,
    /// The misses that fell in a stall, by the reason why no standby prevented them.
    pub misses: BTreeMap<Unhelped, u64>,
    /// The stalls that cost the most frames, and then the longest.
    pub worst: Vec<ExplainedStall>,
}

impl StallSummary {
    pub fn count(&self) -> u64 {
        self.switched_out + self.core_stood_still + self.unknown
    }

    /// A sentence for each reason why stalls cost frames.
    pub fn explanations(&self) -> impl Iterator<Item = String> {
        self.misses.iter().map(|(why, misses)| format!("{misses} of the misses fell in a stall, and {why}."))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExplainedStall {
    pub time_s: f64,
    pub length_us: f64,
    /// The core of the thread that stalled, if it was pinned.
    pub core: Option<usize>,
    pub activity: Activity,
    pub cause: StallCause,
    /// The task that had the core instead, if the system shows it.
    pub task: Option<String>,
    /// Whether the other thread took the lead meanwhile.
    pub taken_over: bool,
    pub misses: u64,
    /// Why no standby prevented those misses, if there were any.
    pub unhelped: Option<Unhelped>,
}

impl ExplainedStall {
    /// The cause and the task, in words.
    pub fn cause_in_words(&self) -> String {
        match (self.cause, &self.task) {
            (StallCause::SwitchedOut, Some(task)) => format!("switched out for {task}"),
            (StallCause::SwitchedOut, None) => "switched out".into(),
            (StallCause::CoreStoodStill, _) if self.activity == Activity::Working => {
                "the core stood still, or the work was slow".into()
            }
            (StallCause::CoreStoodStill, _) => "the core stood still".into(),
            (StallCause::Unknown, _) => "the system does not say".into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StallCause {
    /// The kernel gave the thread's core to another task, or the thread slept.
    SwitchedOut,
    /// The kernel saw the thread run throughout, so a hypervisor, the firmware or an interrupt had the core.
    CoreStoodStill,
    Unknown,
}

/// Why a stall cost frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unhelped {
    NoStandby,
    LeaderWasWorking,
    BothStalled,
    TooLittleTime,
    StandbyHadNoCore,
}

impl Display for Unhelped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoStandby => "the loop had no standby thread",
            Self::LeaderWasWorking => "the standby could not take over in the middle of the leader's work",
            Self::BothStalled => "the standby had stalled too",
            Self::TooLittleTime => "the deadline left too little time for a takeover",
            Self::StandbyHadNoCore => "the standby had no core to itself",
        })
    }
}

/// The result of checking sampled frames against the f64 reference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// The number of samples whose command was compared with the reference, plus any others that were found
    /// wrong.
    pub frames: u64,
    /// The number of samples whose command the reference could not judge. They are not among `frames`.
    #[serde(default)]
    pub unchecked_frames: u64,
    pub wrong_frames: u64,
    /// The largest error of a command, in the mirror's units.
    pub largest_error: f64,
    /// A description of the first wrong value.
    pub mismatch: Option<String>,
    /// The number of measured frames in which any actuator was at a limit.
    pub saturated_frames: u64,
}

/// Latencies in bins of equal ratio. `counts[i]` lie between `edges_us[i]` and `edges_us[i + 1]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    pub edges_us: Vec<f64>,
    pub counts: Vec<u64>,
}

/// The run in bins of equal length. A bin without a command has no times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    pub bin_s: f64,
    pub max_us: Vec<Option<f64>>,
    pub mean_us: Vec<Option<f64>>,
    pub misses: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub file: String,
    pub verdict: AcceptanceVerdict,
    pub rows: Vec<Compared>,
    /// The conditions in which the two runs differed.
    pub differences: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compared {
    /// The figure's name, with its unit.
    pub name: String,
    pub before: f64,
    pub now: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub strehl: String,
    pub command: Vec<String>,
    /// The start time in UTC, in the format of RFC 3339.
    pub started: String,
    /// The name of the preset, or of the rig's file.
    pub rig: String,
    pub frame: strehl_hw::FrameFormat,
    pub slopes: usize,
    pub actuators: usize,
    pub precision: crate::config::Precision,
    /// The camera's readout time, or zero if frames arrive whole.
    pub readout_us: f64,
    /// Where a simulated camera left its pixels. Older reports do not say.
    #[serde(default)]
    pub landing: Option<strehl_hw::Landing>,
    pub calibration_sha256: String,
    pub seeded_matrix: bool,
    pub engine: Description,
    pub camera: DeviceUsed,
    pub mirror: DeviceUsed,
    /// The loop's state at the end of the run.
    pub state: Mode,
    /// The loop's first trip, if it tripped.
    pub trip: Option<Trip>,
    /// The number of changes made through the control API.
    pub changes: u64,
    pub recording: Option<RecordingStatus>,
    /// How the console was used, if it was served.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub console: Option<Audience>,
    pub scheduling: Scheduling,
    /// The page faults and context switches of the loop's threads.
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audience {
    /// Whether the console was served without its controls.
    pub read_only: bool,
    /// The largest number of viewers at one time.
    pub viewers: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceUsed {
    pub name: String,
    pub simulated: bool,
}
