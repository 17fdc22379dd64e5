//! Compares a run with an earlier one.

use std::path::Path;

use strehl_hw::Landing;

use super::report::{Baseline, Compared, FORMAT, Report, Run, VERSION};
use crate::error::{About, Result};
use crate::formats::read_versioned;

pub struct BaselineReport {
    file: String,
    report: Report,
}

impl BaselineReport {
    pub fn load(path: &Path) -> Result<Self> {
        Ok(Self {
            file: path.display().to_string(),
            report: read_versioned(path, FORMAT, VERSION).about(path.display())?,
        })
    }

    pub fn compare(&self, now: &Report) -> Baseline {
        let figures = |report: &Report| {
            let latency = report
                .latency_us
                .iter()
                .flat_map(|latency| latency.points())
                .map(|(name, us)| (format!("{name} latency, µs"), us));
            let jitter = report.interval_us.map(|interval| ("jitter, µs".into(), interval.std));
            let misses = 1e6 * report.frames.misses() as f64 / report.frames.offered.max(1) as f64;
            latency
                .chain(jitter)
                .chain([("misses in a million frames".into(), misses)])
                .collect::<Vec<(String, f64)>>()
        };
        let before = figures(&self.report);
        let paired = |(name, now): (String, f64)| {
            Some(Compared { before: before.iter().find(|figure| figure.0 == name)?.1, name, now })
        };
        let conditions = |Report { run, host, rate_hz, deadline_us, .. }: &Report| {
            [
                ("rig", format!("{} ({} x {})", run.rig, run.slopes, run.actuators)),
                ("rate", format!("{rate_hz} Hz")),
                ("deadline", format!("{deadline_us} µs")),
                ("engine", format!("{} ({})", run.engine.kind, run.engine.detail)),
                ("calibration", format!("{:.12}", run.calibration_sha256)),
                ("pixels", pixels_in_words(run).into()),
                ("strehl", run.strehl.clone()),
                ("scheduling", run.scheduling.to_string()),
                ("machine", host.to_string()),
                ("kernel", host.kernel.clone()),
                ("driver", host.driver.clone().unwrap_or("none".into())),
            ]
        };
        let differing =
            conditions(&self.report).into_iter().zip(conditions(now)).filter(|(before, now)| before != now);
        Baseline {
            file: self.file.clone(),
            verdict: self.report.verdict,
            rows: figures(now).into_iter().filter_map(paired).collect(),
            differences: differing
                .map(|((name, before), (_, now))| format!("{name}: {before} before, {now} now"))
                .collect(),
        }
    }
}

/// Where a run's pixels were left. Before reports said so, a simulated camera always left them in its cache.
pub fn pixels_in_words(run: &Run) -> &'static str {
    match run.landing {
        _ if !run.camera.simulated => "left by the camera",
        Some(Landing::Memory) => "left in memory",
        _ => "left in the writer's cache",
    }
}
