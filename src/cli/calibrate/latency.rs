//! `strehl calibrate latency`

use std::path::PathBuf;

use super::{RigAndFolder, amplitude, count};
use crate::rig::commission::{LatencyOptions, StepRequest};

/// Measure the delay from a command to the frame that shows it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  strehl calibrate latency --config rig.toml\n  \
    strehl calibrate latency slopes.fits --commands commands.fits --set loop.rate_hz=1000 --out calibration")]
pub struct LatencyCommand {
    /// Saved slopes or frames of an open loop, one for each row of --commands
    #[arg(value_name = "SLOPES|FRAMES", requires = "commands")]
    file: Option<PathBuf>,
    /// The square wave that was sent meanwhile, as [frames, actuators]
    #[arg(long, value_name = "FILE", requires = "file")]
    commands: Option<PathBuf>,
    #[command(flatten)]
    place: RigAndFolder,
    /// How far each actuator steps to either side of the flat [default: the smallest that shows clearly]
    #[arg(long, value_name = "SIZE", value_parser = amplitude, conflicts_with = "file")]
    amplitude: Option<f32>,
    /// How many pairs of steps to average [default: 16]
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "file")]
    repeats: Option<usize>,
}

impl LatencyCommand {
    pub fn into_request(self) -> (RigAndFolder, StepRequest) {
        let Self { file, commands, place, amplitude, repeats } = self;
        (place, StepRequest::Latency(LatencyOptions { saved: file.zip(commands), amplitude, repeats }))
    }
}
