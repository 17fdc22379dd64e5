//! The loop's status in Prometheus's text format. docs/control.md lists the metrics.

use std::fmt::Write;

use crate::realtime::Mode;
use crate::rig::LoopHandle;
use crate::telemetry::Durations;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// The latency's buckets run from 1 µs, in so many for each decade, for so many decades.
const BUCKETS_PER_DECADE: u32 = 4;
const DECADES: u32 = 5;

#[derive(Default)]
struct Metrics(String);

impl Metrics {
    /// Each sample has what follows the family's name: a suffix and labels, or nothing.
    fn family(
        &mut self,
        kind: &str,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, f64)>,
    ) {
        _ = writeln!(self.0, "# HELP strehl_{name} {help}\n# TYPE strehl_{name} {kind}");
        for (labels, value) in samples.into_iter().filter(|(_, value)| value.is_finite()) {
            _ = writeln!(self.0, "strehl_{name}{labels} {value}");
        }
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) {
        self.family("gauge", name, help, value.into().map(|value| (String::new(), value)));
    }

    fn counter(&mut self, name: &str, help: &str, count: u64) {
        self.family("counter", name, help, [(String::new(), count as f64)]);
    }
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> String {
    let escaped = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("{{{}}}", pairs.map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).join(","))
}

fn histogram(latencies: &Durations) -> Vec<(String, f64)> {
    let (bars, count) = (latencies.bars(BUCKETS_PER_DECADE), latencies.count() as f64);
    let bucket = |step: u32| {
        let edge_us = 10f64.powf(f64::from(step) / f64::from(BUCKETS_PER_DECADE));
        let below = bars.iter().filter(|bar| bar.to_us < 1.001 * edge_us).map(|bar| bar.frames).sum::<u64>();
        (format!("_bucket{}", labels([("le", &format!("{:.3e}", edge_us / 1e6))])), below as f64)
    };
    let ends = [
        ("_bucket{le=\"+Inf\"}", count),
        ("_sum", count * latencies.moments_us().0 / 1e6),
        ("_count", count),
    ];
    (0..=DECADES * BUCKETS_PER_DECADE)
        .map(bucket)
        .chain(ends.map(|(suffix, value)| (suffix.into(), value)))
        .collect()
}

pub fn text(handle: &LoopHandle) -> String {
    let (status, mut metrics) = (handle.status(), Metrics::default());
    let (counts, estimate, flag) =
        (status.counts, status.estimate.as_ref(), |holds: bool| f64::from(u8::from(holds)));
    let names = [
        ("version", env!("CARGO_PKG_VERSION")),
        ("engine", &status.engine),
        ("camera", &status.camera),
        ("mirror", &status.mirror),
    ];
    metrics.family("gauge", "info", "The program and its devices.", [(labels(names), 1.0)]);
    let states = Mode::ALL.map(|mode| (labels([("state", &mode.to_string())]), flag(mode == status.state)));
    metrics.family("gauge", "state", "1 for the state that the loop is in.", states);
    metrics.gauge("tripped", "1 while a trip stands.", flag(status.trip.is_some()));
    metrics.counter(
        "resumptions_total",
        "How often the loop has closed again by itself.",
        status.resumptions,
    );

    let fates = [
        ("on_time", counts.on_time),
        ("late", counts.late),
        ("skipped", counts.skipped),
        ("torn", counts.torn),
    ];
    let fates = fates.map(|(fate, count)| (labels([("fate", fate)]), count as f64));
    metrics.family("counter", "frames_total", "The camera's frames, by what became of them.", fates);
    metrics.counter(
        "takeovers_total",
        "How often one of the loop's threads took over from the other.",
        status.takeovers,
    );
    let counted = status.camera_counts.iter().map(|(name, &count)| (labels([("event", name)]), count as f64));
    metrics.family("counter", "camera_events_total", "What the camera's driver counts.", counted);
    metrics.family(
        "histogram",
        "latency_seconds",
        "The time from a frame to its command.",
        histogram(&handle.latencies()),
    );
    metrics.gauge("latency_max_seconds", "The longest latency of the run.", status.latency_us.max / 1e6);

    let modal_modes = status.modal.map_or(0, |modal| modal.modes);
    metrics.gauge("modal_modes", "How many modes the modal law controls.", modal_modes as f64);
    if let Some(stage) = &status.stage {
        metrics.gauge("stage_attached", "1 while a stage is attached.", flag(stage.attached));
        let fates = [("answered", stage.answered), ("late", stage.late), ("not_finite", stage.not_finite)];
        let fates = fates.map(|(fate, count)| (labels([("fate", fate)]), count as f64));
        metrics.family(
            "counter",
            "stage_frames_total",
            "The frames that the stage was asked for, by their fate.",
            fates,
        );
    }

    if !status.sensors.is_empty() {
        let counted = status.sensors.iter().flat_map(|sensor| {
            [("late", sensor.late), ("dark", sensor.dark), ("left_out", sensor.left_out)]
                .map(|(fate, count)| (labels([("sensor", &sensor.name), ("fate", fate)]), count as f64))
        });
        metrics.family(
            "counter",
            "sensor_frames_total",
            "The frames that a named sensor was missing from, by the cause.",
            counted,
        );
    }
    metrics.gauge("residual_rms", "The rms of the last frame's slopes.", status.residual.map(f64::from));
    metrics.gauge("flux", "The mean flux of the last frame's sites.", status.flux.map(f64::from));
    metrics.gauge("dark_sites", "The sites without light in the last frame.", f64::from(status.dark_sites));
    metrics.gauge("saturated_actuators", "The actuators at a limit.", f64::from(status.saturated));
    metrics.gauge("gain", "The control law's gain.", status.gain);
    metrics.gauge("leak", "The control law's leak.", status.leak);
    let recording = status.recording.as_ref();
    metrics.gauge(
        "recording",
        "1 while a recording is running.",
        flag(recording.is_some_and(|recording| recording.running)),
    );
    metrics.gauge(
        "recording_dropped_turns",
        "The turns that the last recording dropped.",
        recording.map(|recording| recording.dropped as f64),
    );

    metrics.gauge(
        "r0_meters",
        "The estimated Fried parameter at 500 nm.",
        estimate.map(|estimate| estimate.r0_m),
    );
    metrics.gauge(
        "tau0_seconds",
        "The estimated coherence time at 500 nm.",
        estimate.and_then(|estimate| Some(estimate.tau0_ms? / 1e3)),
    );
    metrics.gauge(
        "wavefront_meters",
        "The estimated rms of the residual wavefront.",
        estimate.map(|estimate| estimate.residual_nm / 1e9),
    );
    let parts = estimate
        .into_iter()
        .flat_map(|estimate| estimate.budget_nm.parts())
        .map(|(part, nm)| (labels([("part", part)]), nm / 1e9));
    metrics.family("gauge", "wavefront_part_meters", "The parts of that residual.", parts);
    metrics.gauge(
        "estimate_ratio",
        "The estimated Strehl ratio.",
        estimate.map(|estimate| estimate.strehl_estimate),
    );
    metrics.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_devices_name_stays_within_its_label() {
        assert_eq!(labels([("camera", "a\"} 1\nb\\")]), r#"{camera="a\"} 1\nb\\"}"#);
    }
}
