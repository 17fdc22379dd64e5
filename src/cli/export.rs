//! `strehl export`

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::replay::range;
use super::terminal::fields;
use super::{Exit, Terminal, signals};
use crate::error::Result;
use crate::telemetry::RecordingReader;
use crate::telemetry::aot::{self, Exported};

/// Write a recording as one file of the Adaptive Optics Telemetry standard (AOT), which aotpy reads
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  strehl export night-1 --aot night-1.fits\n  strehl export night-1 --aot part.fits --range 2000..6000 --metres-per-unit 3.5e-6"
)]
pub struct Export {
    /// A recording's folder
    recording: PathBuf,
    /// The new file
    #[arg(long, value_name = "FILE")]
    aot: PathBuf,
    /// Only these frames: FIRST..END, without END itself. Either may be left out
    #[arg(long, value_name = "FIRST..END", value_parser = range, default_value = "..", hide_default_value = true)]
    range: RangeInclusive<u64>,
    /// The optical path that a command of 1 adds. Without it, a real mirror's commands stay in its own units
    #[arg(long, value_name = "METRES", value_parser = metres, allow_hyphen_values = true, alias = "meters-per-unit")]
    metres_per_unit: Option<f64>,
}

fn metres(text: &str) -> Result<f64, String> {
    let metres = text.parse().ok().filter(|metres: &f64| (1e-15..=1.0).contains(&metres.abs()));
    metres.ok_or("give a length from 1e-15 to 1, as in 3.5e-6".into())
}

impl Export {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let (recording, interrupted) = (RecordingReader::open(&self.recording)?, signals::stop_flag()?);
        let options = aot::ExportOptions {
            range: self.range,
            metres_per_unit: self.metres_per_unit,
            interrupted: &interrupted,
            progress: &mut terminal.progress("exporting"),
        };
        let exported = aot::export(&recording, &self.aot, options)?;
        let Exported { frames, first_frame, last_frame, missing_frames, slopes, actuators, .. } = exported;
        let pixels = if exported.pixels { "with" } else { "without" };
        let lines = [
            (
                "frames",
                format!("{frames}, from {first_frame} to {last_frame}, with {missing_frames} missing"),
            ),
            ("loop", format!("{slopes} slopes and {actuators} actuators, {pixels} pixels")),
            ("written", self.aot.display().to_string()),
        ];
        let notes = exported.notes.iter().map(|note| ("note", note.clone()));
        terminal.result(&exported, fields(lines.into_iter().chain(notes)))?;
        Ok(Exit::Success)
    }
}
