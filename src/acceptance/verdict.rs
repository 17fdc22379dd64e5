//! Derives the criteria, the verdict and the caveats from a report's figures.

use super::report::{AcceptanceVerdict, Criterion, Report, StallSummary};
use crate::config::AcceptConfig;
use crate::realtime::Reason;

pub fn criteria(report: &Report, config: &AcceptConfig) -> Vec<Criterion> {
    let (latency, check) = (report.latency_us, &report.check);
    let misses = format!("misses of the {} µs deadline", report.deadline_us);
    let all = [
        (
            misses.as_str(),
            "frames",
            Some(config.allowed_misses as f64),
            (report.frames.offered > 0).then_some(report.frames.misses() as f64),
        ),
        (
            "wrong commands, of those checked",
            "frames",
            Some(0.0),
            (check.frames > 0).then_some(check.wrong_frames as f64),
        ),
        ("median latency", "µs", config.p50_us, latency.map(|latency| latency.p50)),
        ("p99 latency", "µs", config.p99_us, latency.and_then(|latency| latency.p99)),
        ("p99.9 latency", "µs", config.p999_us, latency.and_then(|latency| latency.p999)),
        ("p99.99 latency", "µs", config.p9999_us, latency.and_then(|latency| latency.p9999)),
        (
            "jitter of the output interval",
            "µs",
            config.jitter_us,
            report.interval_us.map(|interval| interval.std),
        ),
    ];
    let asked =
        all.into_iter().filter_map(|(name, unit, limit, measured)| Some((name, unit, limit?, measured)));
    asked
        .map(|(name, unit, limit, measured)| Criterion {
            name: name.into(),
            unit: unit.into(),
            limit,
            measured,
        })
        .collect()
}

/// Returns the one-sided 95% Poisson limit on the miss rate. For N frames without a miss it is 3/N.
pub fn miss_rate_bound(misses: u64, offered: u64) -> Option<f64> {
    // This is Wilson and Hilferty's approximation, which is within 1% for one miss or more.
    let n = misses as f64 + 1.0;
    let expected = if misses == 0 {
        -f64::ln(0.05)
    } else {
        n * (1.0 - 1.0 / (9.0 * n) + 1.645 / (3.0 * n.sqrt())).powi(3)
    };
    (offered > 0).then(|| (expected / offered as f64).min(1.0))
}

/// Returns the verdict and its reasons. The first of these rules that applies decides:
///
/// 1. A wrong command fails the run, as does any trip but that for a silent camera.
/// 2. A run is invalid if it was cut short, had too few or unmeasured frames, or had a far too slow source.
/// 3. A criterion that is not met fails the run.
/// 4. A run is invalid if a criterion could not be judged, or if the source was somewhat slow.
///
/// A somewhat slow source makes the test easier, so it can prevent a pass but cannot excuse a failure.
pub fn judge(
    report: &Report,
    config: &AcceptConfig,
    interrupted: bool,
    unreported: u64,
) -> (AcceptanceVerdict, Vec<String>) {
    let (frames, source) = (report.frames, &report.source);
    let shortfall = source.forfeited as f64 / (source.forfeited + frames.offered).max(1) as f64;
    let slow_source = || {
        format!(
            "The source could not hold {} Hz: it offered no frame in {:.1}% of the periods.",
            report.rate_hz,
            100.0 * shortfall
        )
    };
    let trip = |of_source: bool| {
        let trip = report.run.trip.filter(|trip| (trip.reason == Reason::CameraSilence) == of_source);
        trip.map(|trip| format!("The loop {trip}."))
    };
    let criteria =
        |met: Option<bool>| report.criteria.iter().filter(move |criterion| criterion.is_met() == met);

    let failures = [
        report.check.mismatch.as_ref().map(|mismatch| format!("A result was wrong, in {mismatch}.")),
        trip(false),
    ];
    let invalidating = [
        interrupted.then(|| "The run was interrupted.".into()),
        trip(true),
        (unreported > 0).then(|| {
            format!(
                "{unreported} frames went unmeasured, because their times were not collected soon enough."
            )
        }),
        (frames.offered < config.min_frames).then(|| {
            format!("There were too few frames: {} of the {} needed.", frames.offered, config.min_frames)
        }),
        (shortfall > config.source_slack.max(0.5)).then(slow_source),
    ];
    let unmet = criteria(Some(false)).map(|Criterion { name, unit, limit, measured }| {
        format!(
            "Not met: {name}: {} {unit}, against a limit of {limit}.",
            (measured.unwrap_or_default() * 100.0).round() / 100.0
        )
    });
    let has_too_many_misses = frames.misses() > config.allowed_misses;
    let stall_explanations =
        report.stalls.iter().filter(|_| has_too_many_misses).flat_map(StallSummary::explanations);
    let unjudged =
        criteria(None).map(|criterion| format!("There were too few frames to judge: {}.", criterion.name));
    let steps: [(AcceptanceVerdict, Vec<String>); 4] = [
        (AcceptanceVerdict::Fail, failures.into_iter().flatten().collect()),
        (AcceptanceVerdict::Invalid, invalidating.into_iter().flatten().collect()),
        (AcceptanceVerdict::Fail, unmet.chain(stall_explanations).collect()),
        (
            AcceptanceVerdict::Invalid,
            unjudged.chain((shortfall > config.source_slack).then(slow_source)).collect(),
        ),
    ];
    let passed = format!(
        "{} of {} frames at {} Hz met the {} µs deadline.",
        frames.on_time, frames.offered, report.rate_hz, report.deadline_us
    );
    steps
        .into_iter()
        .find(|(_, reasons)| !reasons.is_empty())
        .unwrap_or((AcceptanceVerdict::Pass, vec![passed]))
}

pub fn caveats(report: &Report) -> Vec<String> {
    let run = &report.run;
    let simulated = match (run.camera.simulated, run.mirror.simulated) {
        (true, true) => Some(
            "The camera and the mirror were simulated: this tests the controller and the machine, not a rig's drivers.",
        ),
        (true, false) => Some("The camera was simulated."),
        (false, true) => Some("The mirror was simulated."),
        (false, false) => None,
    };
    let no_publish_time = "The camera gives no publish time. Latency runs from when the loop noticed each frame, and leaves out any delay in noticing.";
    let changes = (run.changes > 0)
        .then(|| format!("{} changes were made through the control API during the run.", run.changes));
    let unrecorded = run
        .recording
        .as_ref()
        .and_then(|recording| recording.error.as_ref())
        .map(|error| format!("The recording stopped early: {error}."));
    let watched = run.console.filter(|console| console.read_only || console.viewers > 0).map(|console| {
        let rights = if console.read_only { "read-only" } else { "with its controls" };
        format!("The console was served {rights}. Viewers at once, at most: {}.", console.viewers)
    });
    let unchecked = (report.check.unchecked_frames > 0).then(|| {
        format!(
            "{} of the {} sampled frames could not be checked against the reference: the guard altered \
             most of their commands, or all their light was lost in rounding.",
            report.check.unchecked_frames,
            report.check.unchecked_frames + report.check.frames
        )
    });
    let fixed = [(!report.source.has_publish_time).then_some(no_publish_time), simulated];
    fixed
        .into_iter()
        .flatten()
        .map(String::from)
        .chain(unchecked)
        .chain(changes)
        .chain(watched)
        .chain(unrecorded)
        .collect()
}
