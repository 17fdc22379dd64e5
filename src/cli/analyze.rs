//! `strehl analyze`

use std::num::NonZero;
use std::path::PathBuf;

use super::terminal::fields;
use super::{Exit, Terminal, signals};
use crate::error::Result;
use crate::telemetry::analysis::{self, Analysis, AnalysisOptions, Group, PAGE};

/// Turn recordings into a page of plots and FITS tables: residual, spectra, vibration, maps and latency
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  strehl analyze night-1 --out results\n  strehl analyze nights --out results --window 4096"
)]
pub struct Analyze {
    /// A recording's folder, or a folder that holds recordings
    #[arg(value_name = "RECORDING", required = true)]
    recordings: Vec<PathBuf>,
    /// Write analysis.html and the tables into this folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The frames in one window of a spectrum. A bin is the frame rate over N wide
    #[arg(long, value_name = "N", value_parser = window, default_value_t = 1024)]
    window: usize,
    /// How many threads to use; one for each core by default. The results are the same with any number
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Give the recordings' rigs a fact that they lack, as in --set optics.diameter_m=1.5. It can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

fn window(text: &str) -> Result<usize, String> {
    let frames = text.parse().ok().filter(|frames| (16..=65_536).contains(frames) && frames % 2 == 0);
    frames.ok_or("give an even number of frames, from 16 to 65536".into())
}

impl Analyze {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        analysis::check_out(&self.out)?;
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let (threads, interrupted) = (self.threads.map_or_else(cores, usize::from), signals::stop_flag()?);
        let options =
            AnalysisOptions { window: self.window, threads, settings: &self.set, interrupted: &interrupted };
        let found = analysis::analyze(&self.recordings, &options, &mut terminal.progress("analysing"))?;
        found.failures.iter().for_each(|failure| terminal.error(&failure.error));
        if found.recordings == 0 {
            return Ok(Exit::Invalid);
        }
        analysis::write(&found, &self.out, &options)?;
        let written = ("written", format!("{}, and FITS tables beside it", self.out.join(PAGE).display()));
        terminal.result(&found, fields(describe(&found).into_iter().chain([written])))?;
        Ok(if found.failures.is_empty() { Exit::Success } else { Exit::Invalid })
    }
}

fn describe(found: &Analysis) -> Vec<(&'static str, String)> {
    let mut lines = vec![("recordings", found.recordings.to_string()), ("frames", found.census.to_string())];
    for (group, number) in found.groups.iter().zip(1..) {
        lines.push(match found.groups.len() {
            1 => ("rig", group.rig.to_string()),
            _ => {
                ("group", format!("{number}, with {} of the recordings: {}", group.members.len(), group.rig))
            }
        });
        lines.extend(describe_group(group));
    }
    lines.extend(found.notes.iter().map(|note| ("note", note.clone())));
    lines.extend(found.failures.iter().map(|failure| ("left out", failure.path.clone())));
    lines
}

fn describe_group(Group { rig, figures, .. }: &Group) -> impl Iterator<Item = (&'static str, String)> {
    const LINES: usize = 3;
    let unit = rig.slope_unit();
    let lines = [("slopes", unit, &figures.slope_lines), ("commands", "units", &figures.command_lines)];
    let vibration = lines.map(|(signal, unit, lines)| {
        let largest = lines
            .iter()
            .take(LINES)
            .map(|line| format!("{:.1} Hz ({:.2e} {unit} rms)", line.frequency_hz, line.rms));
        let list = if lines.is_empty() { "no line".into() } else { largest.collect::<Vec<_>>().join(", ") };
        ("vibration", (figures.windows > 0).then(|| format!("in the {signal}: {list}")))
    });
    let rest = [
        ("residual", figures.residual_rms.map(|rms| format!("{rms:.4} {unit} rms"))),
        (
            "saturation",
            figures
                .saturation
                .map(|part| format!("{:.3}% of the frames, for the mean actuator", 100.0 * part)),
        ),
        ("latency", figures.latency_us.map(|latency| latency.to_string())),
    ];
    let known = rest.into_iter().chain(vibration).filter_map(|(label, text)| Some((label, text?)));
    known.chain(figures.open_line(rig)).chain(figures.estimate.iter().flat_map(|estimate| estimate.lines()))
}
