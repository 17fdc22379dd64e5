//! `strehl run`

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::options::{RigOptions, duration};
use super::terminal::fields;
use super::{Exit, Terminal, signals};

use crate::error::Result;
use crate::realtime::Mode;
use crate::rig::{
    Drivers, MirrorStatus, OpenRig, Pace, Resuming, SensorStatus, Session, SessionOptions, Status, Summary,
};
use crate::server::Listener;
use crate::telemetry::Recorder;

/// Run the loop until it is stopped, and then park the mirror
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  strehl run --preset lab --duration 5s\n  strehl run --config rig.toml --record night-1"
)]
pub struct RunCommand {
    #[command(flatten)]
    rig: RigOptions,
    /// Stop after this many frames, or at a trip
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    frames: Option<u64>,
    /// Stop after this long (10s, 5m, 2h), or at a trip
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Simulate each frame when the loop is ready for it, not by the clock: deterministic, at any size
    #[arg(long)]
    lockstep: bool,
    /// Close a real loop at its first frame. A simulated loop starts closed anyway
    #[arg(long)]
    closed: bool,
    /// Record into this new folder
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    /// Where the control API and the console listen. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Serve no control API, and no console
    #[arg(long, conflicts_with = "listen")]
    no_api: bool,
}

#[derive(Serialize)]
struct RunResult {
    #[serde(flatten)]
    summary: Summary,
    lockstep: bool,
    seeded_matrix: bool,
}

impl RunCommand {
    pub fn run(self, terminal: &Terminal, drivers: &Drivers) -> Result<Exit> {
        let stated = self.rig.read()?;
        let config = stated.calibrated()?;
        if let Some(folder) = &self.record {
            Recorder::check_folder(folder)?;
        }
        let rate_hz = config.r#loop.rate_hz;
        let pace = if self.lockstep { Pace::Lockstep } else { Pace::Clock };
        let (rig, stop) = signals::open_rig(config, |config| {
            OpenRig::open(config, pace, drivers, &mut terminal.progress("poking"))
        })?;
        let seeded_matrix = rig.seeded_matrix;
        if seeded_matrix {
            tracing::info!(
                "the frames and the matrix are seeded: the timing is real, but nothing is corrected"
            );
        }

        let listener = (!self.no_api)
            .then(|| Listener::bind(self.listen, self.rig.origin()?.to_string()))
            .transpose()?;
        let options = SessionOptions {
            frames: self.frames,
            duration: self.duration,
            closed: self.closed,
            record: self.record,
            rig: Some(stated),
            stop,
            ..Default::default()
        };
        let session = Session::start(rig, options)?;
        session.scheduling().notes.iter().for_each(|note| tracing::info!("{note}"));
        let server = listener.map(|listener| listener.serve(session.handle.clone())).transpose()?;
        if let Some(server) = &server {
            tracing::info!("running; `strehl ctl` reaches it at {}", server.url);
            tracing::info!("console: {}", server.link);
        }

        let (mut line, handle) = (terminal.status_line(), session.handle.clone());
        let summary = session.run(|_| (), |handle| line.show(|| status_line(&handle.status())));
        drop(line);
        handle.set_unsaved_aside();
        let summary = summary?;
        if let Some(reached) =
            summary.status.rate_hz.filter(|&reached| !self.lockstep && reached < 0.9 * rate_hz)
        {
            tracing::warn!(
                "frames came at {reached:.0} Hz, not {rate_hz} Hz; set loop.rate_hz to the camera's, or give a slow simulator --lockstep"
            );
        }
        let recording_failed =
            summary.status.recording.as_ref().is_some_and(|recording| recording.error.is_some());
        let tripped = summary.status.trip.is_some() || summary.parking_error.is_some();
        let text = describe(&summary.status) + &describe_ending(&summary, self.lockstep);
        terminal.result(&RunResult { summary, lockstep: self.lockstep, seeded_matrix }, text)?;
        Ok(if recording_failed && !tripped { Exit::Invalid } else { Exit::failed_if(tripped) })
    }
}

pub fn status_line(status: &Status) -> String {
    let strehl = status.strehl.map_or(String::new(), |strehl| format!("  Strehl {:.2}", strehl.latest));
    let Status { state, frames, latency_us, counts, .. } = status;
    let takeovers =
        if status.takeovers > 0 { format!("  {} takeovers", status.takeovers) } else { String::new() };
    format!(
        "{state}  {frames} frames{strehl}  p50 {:.1} µs  max {:.0} µs  {} missed{takeovers}",
        latency_us.p50,
        latency_us.max,
        counts.misses()
    )
}

/// Lists those of a driver's counters that are above zero. Returns `None` if there are none.
pub fn describe_counts(counts: &BTreeMap<String, u64>) -> Option<String> {
    let counted = counts.iter().filter(|(_, count)| **count > 0);
    let words: Vec<_> = counted.map(|(name, count)| format!("{count} {}", name.replace('_', " "))).collect();
    (!words.is_empty()).then(|| words.join(", "))
}

pub fn describe(status: &Status) -> String {
    let Status { counts, gain, leak, threshold, .. } = status;
    let rounded = |measured: f64| (measured * 1e4).round() / 1e4;
    let rate = status.rate_hz.map_or(String::new(), |rate_hz| format!(" at {rate_hz:.0} Hz"));
    let mut lines = vec![
        (
            "state",
            status.trip.map_or(status.state.to_string(), |trip| {
                if status.state == Mode::Tripped {
                    trip.to_string()
                } else {
                    format!("{}; {trip}", status.state)
                }
            }),
        ),
        ("engine", format!("{} ({})", status.engine, status.engine_detail)),
        ("law", status.law()),
        ("devices", format!("camera: {}; mirror: {}", status.camera, status.mirror)),
        ("control", format!("gain {}, leak {leak}, threshold {}", rounded(*gain), rounded(*threshold))),
        (
            "frames",
            format!(
                "{}{rate}: {} late, {} torn; {} more skipped",
                status.frames, counts.late, counts.torn, counts.skipped
            ),
        ),
        (
            "latency",
            if status.latency_us.max > 0.0 {
                status.latency_us.to_string()
            } else {
                "no command was sent".into()
            },
        ),
    ];
    let resuming = status.resuming.map(|resuming| match resuming {
        Resuming::Waiting => "it waits for the light",
        Resuming::Ramping => "its gain is being ramped in",
        Resuming::GivenUp => "it has given up",
    });
    if resuming.is_some() || status.resumptions > 0 {
        let now = resuming.map_or(String::new(), |words| format!("; {words}"));
        lines.push(("resumed", format!("{} times by itself{now}", status.resumptions)));
    }
    let gain = status.camera_gain.map_or(String::new(), |gain| format!(", at a gain of {gain}"));
    lines.extend(status.exposure_us.map(|exposure_us| ("exposure", format!("{exposure_us} µs{gain}"))));
    if status.takeovers > 0 {
        lines.push(("takeovers", format!("{}, each from a thread that had stalled", status.takeovers)));
    }
    lines.extend(status.trip.and(status.device_error.clone()).map(|error| ("device", error)));
    lines.extend(describe_counts(&status.camera_counts).map(|counts| ("camera", counts)));
    lines.extend(status.residual.map(|residual| {
        let digits = if residual < 0.01 { 6 } else { 3 };
        (
            "last frame",
            format!(
                "slopes {residual:.digits$} rms, {} sites dark, {} actuators at a limit",
                status.dark_sites, status.saturated
            ),
        )
    }));
    lines.extend(
        status
            .strehl
            .map(|strehl| ("Strehl", format!("{:.3} open, {:.3} closed", strehl.open, strehl.closed))),
    );
    lines.extend(status.sensors.iter().map(|sensor| {
        let SensorStatus { name, late, dark, left_out, .. } = sensor;
        (
            "sensor",
            format!(
                "{name}{}: {late} frames late, {dark} dark, left out of {left_out}",
                if sensor.is_dark { " (dark)" } else { "" }
            ),
        )
    }));
    lines.extend(status.mirrors.iter().map(|MirrorStatus { name, rows, gain, leak, .. }| {
        ("mirror", format!("{name}: actuators {} to {}, gain {gain}, leak {leak}", rows.start, rows.end - 1))
    }));
    if !status.field.is_empty() {
        let ratios: Vec<_> = status.field.iter().map(|strehl| format!("{:.3}", strehl.closed)).collect();
        lines.push(("field", format!("Strehl {}", ratios.join(", "))));
    }
    lines.extend(status.estimate.iter().flat_map(|estimate| estimate.lines()));
    lines.extend(status.recording.iter().map(|recording| {
        let ending = recording
            .error
            .as_ref()
            .map_or(if recording.running { "running" } else { "ended" }, String::as_str);
        (
            "recording",
            format!(
                "{}: {} written, {} dropped; {ending}",
                recording.folder.display(),
                recording.written,
                recording.dropped
            ),
        )
    }));
    fields(lines)
}

fn describe_ending(summary: &Summary, lockstep: bool) -> String {
    let untouched = "never sent anything, and left as it was found";
    let mirror = if summary.parked {
        "parked at its safe shape"
    } else {
        summary.parking_error.as_deref().unwrap_or(untouched)
    };
    let thread = if lockstep { "in lockstep, not pinned".into() } else { summary.scheduling.to_string() };
    fields([("thread", thread), ("mirror", mirror.into())])
}
