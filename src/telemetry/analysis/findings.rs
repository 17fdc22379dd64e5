//! The results of an analysis: for one recording, for a group of recordings, and for all of them.

use serde::Serialize;

use super::source::AnalysedRig;
use super::trace::Trace;
use crate::error::Error;
use crate::realtime::Trip;
use crate::spectrum::Spectrum;
use crate::spectrum::lines::{self, VibrationLine};
use crate::telemetry::Durations;
use crate::telemetry::Percentiles;
use crate::telemetry::estimate::Estimate;

/// The two signals that have a spectrum. Every pair of spectra in the analysis is in this order.
pub const SIGNALS: [&str; 2] = ["slopes", "commands"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct FrameCensus {
    /// Frames that were measured and recorded. Apart from the counts in this structure, every result is about
    /// these frames alone.
    pub frames: u64,
    /// Frames that the loop never took.
    pub skipped: u64,
    pub torn: u64,
    /// Frames that the engine did not answer, or that left a value that is not finite.
    pub unmeasured: u64,
    /// Runs of turns that the recorder had no room for.
    pub gaps: u64,
    /// The turns in those gaps.
    pub dropped: u64,
    /// Places where a measured frame does not follow the one before, for any of those reasons.
    pub breaks: u64,
    pub trips: u64,
}

/// The running totals of a recording, which can be added to those of other recordings.
#[derive(Clone, Debug)]
pub struct Sums {
    pub census: FrameCensus,
    /// The sums of the frames in which the loop was closed, and those of all the others.
    pub closed: SignalSums,
    pub open: SignalSums,
    /// For each actuator, the number of frames at its minimum and the number at its maximum.
    pub at_limit: Vec<[u64; 2]>,
    /// Each site's flux, summed over the frames.
    pub flux: Vec<f64>,
    pub latencies: Durations,
}

/// The totals of the slopes and the commands, which mean little unless closed and open frames are kept apart.
#[derive(Clone, Debug, Default)]
pub struct SignalSums {
    pub frames: u64,
    /// The sum over the frames of each frame's mean squared slope.
    pub squares: f64,
    pub spectra: [Spectrum; 2],
}

/// The figures of the frames in which a loop was not closed, where it was closed in others.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OpenFigures {
    pub frames: u64,
    pub windows: u64,
    pub residual_rms: Option<f64>,
    pub slope_lines: Vec<VibrationLine>,
}

/// The figures of a recording or of a group. The residual and the lines are those of the closed frames, if it has any.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub census: FrameCensus,
    pub windows: u64,
    pub residual_rms: Option<f64>,
    /// The fraction of the frames that an actuator spent at a limit, averaged over the actuators.
    pub saturation: Option<f64>,
    pub latency_us: Option<Percentiles>,
    pub slope_lines: Vec<VibrationLine>,
    pub command_lines: Vec<VibrationLine>,
    pub closed_frames: u64,
    pub open: Option<OpenFigures>,
    #[serde(flatten, serialize_with = "estimate_or_nulls")]
    pub estimate: Option<Estimate>,
}

/// The results for one recording of a group.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Member {
    /// The recording's place among the folders that were given, counted from 1.
    pub number: usize,
    pub path: String,
    pub complete: bool,
    pub pixels: bool,
    pub origin_unix_s: f64,
    pub duration_s: f64,
    /// The rig's `loop.rate_hz`, and the rate by the timestamps.
    pub nominal_rate_hz: f64,
    pub rate_hz: f64,
    /// What the recording lacks for an estimate.
    #[serde(skip)]
    pub estimate_needs: Option<String>,
    pub first_trip: Option<Trip>,
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(skip)]
    pub trace: Trace,
}

/// The recordings of one rig at one rate.
#[derive(Debug, Serialize)]
pub struct Group {
    pub rig: AnalysedRig,
    #[serde(flatten)]
    pub figures: Figures,
    pub members: Vec<Member>,
    #[serde(skip)]
    pub sums: Sums,
}

/// A folder that could not be analysed. It contributes nothing to the results.
#[derive(Clone, Debug, Serialize)]
pub struct UnreadRecording {
    pub number: usize,
    pub path: String,
    #[serde(serialize_with = "as_text")]
    pub error: Error,
}

#[derive(Debug, Serialize)]
pub struct Analysis {
    pub format: &'static str,
    pub version: u32,
    /// The number of recordings that were analysed.
    pub recordings: usize,
    #[serde(flatten)]
    pub census: FrameCensus,
    pub window: usize,
    pub notes: Vec<String>,
    pub failures: Vec<UnreadRecording>,
    pub groups: Vec<Group>,
}

fn as_text<S: serde::Serializer>(error: &Error, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&error.message)
}

fn estimate_or_nulls<S: serde::Serializer>(
    estimate: &Option<Estimate>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match estimate {
        Some(estimate) => estimate.serialize(serializer),
        None => {
            serializer.collect_map(["r0_m", "tau0_ms", "residual_nm", "strehl_estimate"].map(|key| (key, ())))
        }
    }
}

impl SignalSums {
    fn merge(&mut self, other: &Self) {
        self.frames += other.frames;
        self.squares += other.squares;
        self.spectra.iter_mut().zip(&other.spectra).for_each(|(sum, other)| sum.merge(other));
    }

    fn residual_rms(&self) -> Option<f64> {
        (self.frames > 0).then(|| (self.squares / self.frames as f64).sqrt())
    }
}

impl FrameCensus {
    pub const NAMES: [&str; 8] =
        ["FRAMES", "SKIPPED", "TORN", "UNMEASURED", "GAPS", "DROPPED", "BREAKS", "TRIPS"];

    /// Returns the counts in the order of [`NAMES`](Self::NAMES).
    pub fn counts(&self) -> [u64; 8] {
        [
            self.frames,
            self.skipped,
            self.torn,
            self.unmeasured,
            self.gaps,
            self.dropped,
            self.breaks,
            self.trips,
        ]
    }

    pub fn join(self, other: Self) -> Self {
        let [frames, skipped, torn, unmeasured, gaps, dropped, breaks, trips] =
            std::array::from_fn(|at| self.counts()[at].saturating_add(other.counts()[at]));
        Self { frames, skipped, torn, unmeasured, gaps, dropped, breaks, trips }
    }
}

impl std::fmt::Display for FrameCensus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { frames, skipped, torn, unmeasured, gaps, dropped, trips, .. } = self;
        write!(f, "{frames} measured, {skipped} skipped, {torn} torn, {unmeasured} unmeasured; ")?;
        write!(f, "recorder gaps: {gaps} ({dropped} turns); trips: {trips}")
    }
}

impl Sums {
    pub fn new(rig: &AnalysedRig) -> Self {
        let (census, closed, open, latencies) = Default::default();
        let (at_limit, flux) = (vec![[0; 2]; rig.actuators], vec![0.0; rig.sites.len()]);
        Self { census, closed, open, at_limit, flux, latencies }
    }

    /// The sums that the main figures are of: the closed frames' if there are any.
    pub fn main(&self) -> &SignalSums {
        if self.closed.frames > 0 { &self.closed } else { &self.open }
    }

    /// The open frames' sums, if they are not the main ones.
    pub fn open_too(&self) -> Option<&SignalSums> {
        (self.closed.frames > 0 && self.open.frames > 0).then_some(&self.open)
    }

    pub fn merge(&mut self, other: &Self) {
        self.census = self.census.join(other.census);
        self.closed.merge(&other.closed);
        self.open.merge(&other.open);
        let at_limit = self.at_limit.as_flattened_mut().iter_mut();
        at_limit.zip(other.at_limit.as_flattened()).for_each(|(sum, other)| *sum += other);
        self.flux.iter_mut().zip(&other.flux).for_each(|(sum, other)| *sum += other);
        self.latencies.merge(&other.latencies);
    }

    /// Returns, for each actuator, the fraction of the frames at its minimum and the fraction at its maximum.
    pub fn saturation(&self) -> impl Iterator<Item = [f64; 2]> {
        self.at_limit.iter().map(|counts| counts.map(|count| count as f64 / self.census.frames as f64))
    }

    pub fn mean_flux(&self) -> impl Iterator<Item = f64> {
        self.flux.iter().map(|sum| sum / self.census.frames as f64)
    }

    pub fn figures(&self, rate_hz: f64) -> Figures {
        let [slope_lines, command_lines] =
            self.main().spectra.each_ref().map(|spectrum| lines::find(spectrum, rate_hz));
        let measured = self.census.frames > 0;
        Figures {
            census: self.census,
            windows: self.main().spectra[0].windows,
            residual_rms: self.main().residual_rms(),
            closed_frames: self.closed.frames,
            open: self.open_too().map(|open| OpenFigures {
                frames: open.frames,
                windows: open.spectra[0].windows,
                residual_rms: open.residual_rms(),
                slope_lines: lines::find(&open.spectra[0], rate_hz),
            }),
            estimate: None,
            saturation: measured
                .then(|| self.saturation().flatten().sum::<f64>() / self.at_limit.len() as f64),
            latency_us: (self.latencies.count() > 0).then(|| self.latencies.percentiles()),
            slope_lines,
            command_lines,
        }
    }
}

impl Figures {
    /// Says which frames the main figures leave out, if any.
    pub fn open_line(&self, rig: &AnalysedRig) -> Option<(&'static str, String)> {
        let OpenFigures { frames, residual_rms, .. } = self.open.as_ref()?;
        let (rms, unit) = (residual_rms.unwrap_or(f64::NAN), rig.slope_unit());
        Some((
            "not closed",
            format!("{rms:.4} {unit} rms in {frames} frames, which the residual and the lines leave out"),
        ))
    }

    /// Returns each vibration line, with the name of the signal that it is in.
    pub fn lines(&self) -> impl Iterator<Item = (&'static str, VibrationLine)> {
        let both = SIGNALS.into_iter().zip([&self.slope_lines, &self.command_lines]);
        both.flat_map(|(signal, lines)| lines.iter().map(move |&line| (signal, line)))
    }
}

/// Returns the caveats about the recordings, for whoever reads the results.
pub fn notes(groups: &[Group], window: usize) -> Vec<String> {
    type Case = fn(&Member) -> bool;
    const NAMED: usize = 3;
    let short = format!("no spectrum, for want of {window} frames in a row (--window takes fewer)");
    let cases: [(&str, Case); 4] = [
        ("the frames did not come at loop.rate_hz, so the rate is that of their timestamps", |member| {
            member.rate_hz != member.nominal_rate_hz
        }),
        ("not ended, so the last moments may be missing", |member| !member.complete),
        (&short, |member| member.figures.windows == 0),
        ("without pixels, which the analysis does not need", |member| !member.pixels),
    ];
    let note = |(what, holds): (&str, Case)| {
        let members = groups.iter().flat_map(|group| &group.members).filter(|member| holds(member));
        let paths: Vec<_> = members.map(|member| member.path.as_str()).collect();
        let (named, others) = paths.split_at(paths.len().min(NAMED));
        let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        (!paths.is_empty()).then(|| format!("{what}: {}{more}", named.join(", ")))
    };
    let apart = (groups.len() > 1)
        .then(|| format!("the rigs or rates differ, so {} groups are averaged apart", groups.len()));
    let lacking = groups.iter().flat_map(|group| &group.members).find_map(|member| {
        Some(format!(
            "no r0 or Strehl ratio is estimated for {}: {}",
            member.path,
            member.estimate_needs.as_ref()?
        ))
    });
    apart.into_iter().chain(cases.into_iter().filter_map(note)).chain(lacking).collect()
}
