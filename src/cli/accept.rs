//! `strehl accept`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::options::{RigOptions, duration};
use super::terminal::fields;
use super::{Exit, Terminal, run, signals};
use crate::acceptance::{AcceptanceVerdict, Audience, Report, Trial, TrialOptions};
use crate::config::{Config, Rig, key};
use crate::error::{Result, ensure};
use crate::rig::{Drivers, OpenRig, Pace};
use crate::server::Listener;
use crate::telemetry::Recorder;

/// Say, with evidence, whether this machine holds the deadline
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  strehl accept --preset xao --duration 60s --out acceptance\n\nExit status: 0 pass, 1 fail, 2 invalid."
)]
pub struct Accept {
    #[command(flatten)]
    rig: RigOptions,
    /// How long to measure, after the warm-up (60s, 5m, 24h)
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "60s")]
    duration: Duration,
    /// The folder for report.html and report.json
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The deadline, in place of loop.deadline_us
    #[arg(long, value_name = "µs")]
    deadline_us: Option<f64>,
    /// How many frames may miss, in place of accept.allowed_misses
    #[arg(long, value_name = "N")]
    allowed_misses: Option<u32>,
    /// A limit on the 99th percentile. --set reaches the others, under [accept]
    #[arg(long, value_name = "µs")]
    p99_us: Option<f64>,
    /// A limit on the standard deviation of the time between commands
    #[arg(long, value_name = "µs")]
    jitter_us: Option<f64>,
    /// Keep every frame's times, in samples.fits
    #[arg(long)]
    samples: bool,
    /// Compare with an earlier report.json
    #[arg(long, value_name = "OLD.json")]
    baseline: Option<PathBuf>,
    /// Close a real loop at its first frame
    #[arg(long)]
    closed: bool,
    /// Record into this new folder meanwhile
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    /// Serve the control API and the console meanwhile, as `run` does
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
    /// Serve the console meanwhile, to watch only: on a free local port, or at this address
    #[arg(long, value_name = "ADDRESS:PORT", num_args = 0..=1, default_missing_value = "127.0.0.1:0", conflicts_with = "listen")]
    console: Option<SocketAddr>,
}

impl Accept {
    fn config(&self, stated: &Rig) -> Result<Config> {
        let flags = [
            (key::r#loop::deadline_us.name, self.deadline_us.map(Into::into)),
            (key::accept::allowed_misses.name, self.allowed_misses.map(Into::into)),
            (key::accept::p99_us.name, self.p99_us.map(Into::into)),
            (key::accept::jitter_us.name, self.jitter_us.map(Into::into)),
        ];
        stated.calibrated()?.with_values(flags.into_iter().filter_map(|(key, value)| Some((key, value?))))
    }

    pub fn run(self, terminal: &Terminal, drivers: &Drivers) -> Result<Exit> {
        let stated = self.rig.read()?;
        let (config, name) = (self.config(&stated)?, self.rig.origin()?.to_string());
        let Self { duration, out, samples, baseline, closed, record, .. } = self;
        if let Some(folder) = &record {
            Recorder::check_folder(folder)?;
        }
        ensure!(
            record.as_ref().is_none_or(|record| !out.starts_with(record)),
            "--out and --record need folders of their own"
        );
        let options = TrialOptions { rig: name.clone(), duration, out: out.clone(), samples, closed, record };
        let earlier = options.check(baseline.as_deref())?;
        // A preset plays a film, unless `sim.fault` is set: only the live simulator can produce a fault.
        let pace =
            if self.rig.preset.is_some() && config.sim.fault.is_none() { Pace::Filmed } else { Pace::Clock };
        let (rig, stop) = signals::open_rig(config, |config| {
            OpenRig::open(config, pace, drivers, &mut terminal.progress("poking"))
        })?;

        let read_only = self.console.is_some();
        let listener =
            self.listen.or(self.console).map(|address| Listener::bind(address, name)).transpose()?;
        let listener = if read_only { listener.map(Listener::read_only) } else { listener };
        let trial = Trial::start(rig, options, earlier, stop)?;
        let server = listener.map(|listener| listener.serve(trial.handle())).transpose()?;
        if let Some(server) = &server {
            tracing::info!("console: {}", server.link);
        }

        let mut line = terminal.status_line();
        let audience =
            || server.as_ref().map(|server| Audience { read_only, viewers: server.most_viewers() });
        let report = trial.run(audience, |handle, left| {
            line.show(|| format!("{} s left  {}", left.as_secs(), run::status_line(&handle.status())))
        })?;
        drop(line);
        terminal.result(
            &report,
            describe(&report) + &fields([("report", out.join("report.html").display().to_string())]),
        )?;
        Ok(match report.verdict {
            AcceptanceVerdict::Pass => Exit::Success,
            AcceptanceVerdict::Fail => Exit::Failed,
            AcceptanceVerdict::Invalid => Exit::Invalid,
        })
    }
}

fn describe(report: &Report) -> String {
    let (frames, blamed) = (report.frames, report.misses_by);
    let mut lines = vec![("verdict", report.verdict.to_string().to_uppercase())];
    lines.extend(report.reasons.iter().chain(&report.caveats).map(|reason| ("", reason.clone())));
    lines.push(("engine", format!("{} ({})", report.run.engine.kind, report.run.engine.detail)));
    lines.push((
        "frames",
        format!(
            "{} offered = {} on time + {} late + {} skipped + {} torn",
            frames.offered, frames.on_time, frames.late, frames.skipped, frames.torn
        ),
    ));
    lines.extend(report.latency_us.map(|latency| ("latency", latency.to_string())));
    if frames.misses() > 0 {
        lines.push((
            "misses",
            format!(
                "{} host thread, {} engine, {} mirror, {} source",
                blamed.host, blamed.engine, blamed.mirror, blamed.source
            ),
        ));
    }
    if let Some(stalls) = report.stalls.as_ref().filter(|stalls| stalls.count() > 0) {
        let (count, shortest_us, takeovers) = (stalls.count(), stalls.shortest_us, report.takeovers);
        lines.push((
            "stalls",
            format!("{count} over {shortest_us} µs, and {takeovers} takeovers. The worst:"),
        ));
        lines.extend(stalls.worst.iter().take(3).map(|stall| {
            let (length_us, time_s, cause, misses) =
                (stall.length_us, stall.time_s, stall.cause_in_words(), stall.misses);
            ("", format!("{length_us:.0} µs at {time_s:.1} s, {misses} missed: {cause}"))
        }));
    }
    lines.extend(report.periodic.iter().map(|stall| ("periodic", stall.to_string())));
    lines.extend(
        report
            .baseline
            .iter()
            .flat_map(|baseline| &baseline.differences)
            .map(|difference| ("not alike", difference.clone())),
    );
    let compared = report.baseline.iter().flat_map(|baseline| &baseline.rows);
    lines.extend(
        compared
            .map(|row| ("baseline", format!("{}: {:.1} before, {:.1} now", row.name, row.before, row.now))),
    );
    fields(lines)
}
