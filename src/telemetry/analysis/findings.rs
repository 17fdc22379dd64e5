//! The results of an analysis: for one recording, for a group of recordings, and for all of them.

use serde::Serialize;

use super::lines::{self, VibrationLine};
use super::source::AnalysedRig;
use super::trace::Trace;
use super::welch::Spectrum;
use crate::error::Error;
use crate::realtime::Trip;
use crate::telemetry::Durations;
use crate::telemetry::Percentiles;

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
    /// The sum over the frames of each frame's mean squared slope.
    pub squares: f64,
    pub spectra: [Spectrum; 2],
    /// For each actuator, the number of frames at its minimum and the number at its maximum.
    pub at_limit: Vec<[u64; 2]>,
    /// Each site's flux, summed over the frames.
    pub flux: Vec<f64>,
    pub latencies: Durations,
}

/// The figures of a recording or of a group.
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
        let (census, squares, spectra, latencies) = Default::default();
        let (at_limit, flux) = (vec![[0; 2]; rig.actuators], vec![0.0; rig.sites.len()]);
        Self { census, squares, spectra, at_limit, flux, latencies }
    }

    pub fn merge(&mut self, other: &Self) {
        self.census = self.census.join(other.census);
        self.squares += other.squares;
        self.spectra.iter_mut().zip(&other.spectra).for_each(|(sum, other)| sum.merge(other));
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
            self.spectra.each_ref().map(|spectrum| lines::find(spectrum, rate_hz));
        let measured = self.census.frames > 0;
        Figures {
            census: self.census,
            windows: self.spectra[0].windows,
            residual_rms: measured.then(|| (self.squares / self.census.frames as f64).sqrt()),
            saturation: measured
                .then(|| self.saturation().flatten().sum::<f64>() / self.at_limit.len() as f64),
            latency_us: (self.latencies.count() > 0).then(|| self.latencies.percentiles()),
            slope_lines,
            command_lines,
        }
    }
}

impl Figures {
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
    let cases: [(&str, Case); 3] = [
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
    apart.into_iter().chain(cases.into_iter().filter_map(note)).collect()
}
