//! `report.json`. Times are in microseconds unless their names say otherwise.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::host::Host;
use crate::engine::Description;
use crate::realtime::{Mode, Scheduling, Trip, Usage};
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
    /// Why it is that verdict, in sentences.
    pub reasons: Vec<String>,
    /// What belongs beside the verdict: a camera without publish times, simulated devices.
    pub caveats: Vec<String>,
    pub criteria: Vec<Criterion>,
    pub rate_hz: f64,
    pub deadline_us: f64,
    /// Offered before the measurement began. Only the reference check may sample them.
    pub warm_up_frames: u64,
    /// From the first frame measured to the last.
    pub duration_s: f64,
    pub frames: Counts,
    pub misses_by: MissesBy,
    pub longest_miss_run: u64,
    /// With 95% confidence the chance that a frame misses is below this, if misses are independent.
    pub miss_rate_bound: Option<f64>,
    /// From a frame's publication until the mirror's driver has its command.
    pub latency_us: Option<Spread>,
    /// Between the commands of frames in a row. Its standard deviation is the jitter.
    pub interval_us: Option<Spread>,
    /// Each stage's median.
    pub stages_us: Stages,
    pub source: Source,
    /// The worst first.
    pub worst: Vec<BadFrame>,
    pub periodic: Vec<Periodic>,
    pub check: Check,
    pub histogram: Histogram,
    pub timeline: Timeline,
    pub baseline: Option<Baseline>,
    pub run: Run,
    pub host: Host,
}

/// One thing that was asked beforehand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Criterion {
    pub name: String,
    pub unit: String,
    /// The most that is allowed.
    pub limit: f64,
    /// Missing if there were too few frames to tell.
    pub measured: Option<f64>,
}

impl Criterion {
    pub fn is_met(&self) -> Option<bool> {
        self.measured.map(|measured| measured <= self.limit)
    }
}

/// A percentile is left out unless at least three values lie beyond it.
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

    /// From the least to the most, with their names.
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

/// They add up to the misses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissesBy {
    pub source: u64,
    pub host: u64,
    pub engine: u64,
    pub mirror: u64,
}

/// For one frame, the first four add up to its latency, and the last five to `engine`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stages {
    /// Until the loop saw the frame.
    pub pickup: f64,
    pub engine: f64,
    pub guard: f64,
    pub mirror: f64,
    /// By the engine's own clock.
    pub slopes: f64,
    pub product: f64,
    pub output: f64,
    /// What is left of `engine` while the loop thread did not run.
    pub stalled: f64,
    /// The rest: on a GPU, the doorbell's way in and the flag's way out.
    pub transit: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub has_publish_time: bool,
    /// The rate at which it offered frames.
    pub rate_hz: Option<f64>,
    /// Periods in which it offered none. They are not misses.
    pub forfeited: u64,
    /// From when a frame was due until it was published. It is no part of the latency.
    pub lateness_us: Option<Spread>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BadFrame {
    pub frame: u64,
    pub time_s: f64,
    /// Missing if it made no command: it was torn, or the engine or the mirror failed.
    pub latency_us: Option<f64>,
    /// Frames that were skipped just before it.
    pub skipped: u64,
    /// It and those skipped that missed the deadline.
    pub misses: u64,
    pub stages_us: Stages,
    pub source_late_us: f64,
    pub blame: Party,
    /// The loop was still busy with the frame before, and the blame is that one's.
    pub inherited: bool,
}

/// Stalls that come at even intervals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Periodic {
    pub period_ms: f64,
    /// How many were seen in the stretch that was examined.
    pub count: usize,
    /// Their median, over the usual latency.
    pub size_us: f64,
    pub blame: Party,
    /// What is known to have this period.
    pub suspect: Option<String>,
}

impl Display for Periodic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the {} stalls for about {:.0} µs every {:.1} ms",
            self.blame, self.size_us, self.period_ms
        )?;
        self.suspect.iter().try_for_each(|suspect| write!(f, ", as {suspect} does"))
    }
}

/// Sampled frames against the f64 reference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// Those whose command was held to the reference, and any others that were found wrong.
    pub frames: u64,
    /// Samples whose command the reference could not judge. They are not among `frames`.
    #[serde(default)]
    pub unchecked_frames: u64,
    pub wrong_frames: u64,
    /// In the mirror's units.
    pub largest_error: f64,
    /// The first that was wrong.
    pub mismatch: Option<String>,
    /// Measured frames in which any actuator was at a limit.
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
    /// How the two runs were not alike.
    pub differences: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compared {
    /// With its unit.
    pub name: String,
    pub before: f64,
    pub now: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub strehl: String,
    pub command: Vec<String>,
    /// UTC, as RFC 3339.
    pub started: String,
    /// The preset or the file.
    pub rig: String,
    pub frame: strehl_hw::FrameFormat,
    pub slopes: usize,
    pub actuators: usize,
    pub precision: crate::config::Precision,
    /// Zero for whole frames.
    pub readout_us: f64,
    pub calibration_sha256: String,
    pub seeded_matrix: bool,
    pub engine: Description,
    pub camera: DeviceUsed,
    pub mirror: DeviceUsed,
    /// The loop's state at the end, and its first trip.
    pub state: Mode,
    pub trip: Option<Trip>,
    /// Made through the control API.
    pub changes: u64,
    pub recording: Option<RecordingStatus>,
    /// If the console was served.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub console: Option<Audience>,
    pub scheduling: Scheduling,
    /// Of the loop thread.
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audience {
    /// Nothing could be changed.
    pub read_only: bool,
    /// The most at once.
    pub viewers: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceUsed {
    pub name: String,
    pub simulated: bool,
}
