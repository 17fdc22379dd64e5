//! `strehl calibrate interaction`, and the flags for pokes that it shares with `all`

use std::path::PathBuf;

use super::layout::LayoutFlags;
use super::{RigAndFolder, amplitude, count};
use crate::rig::commission::{InteractionOptions, InteractionSource, PokeMethod, PokeOptions, StepRequest};

/// Measure how the slopes answer each actuator, or judge saved pokes or a saved matrix
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  strehl calibrate interaction --config rig.toml\n  \
    strehl calibrate interaction --config rig.toml --method hadamard --amplitude 0.02\n  \
    strehl calibrate interaction --pokes frames.fits --amplitude 0.05 --out calibration\n  \
    strehl calibrate interaction matrix.fits --out calibration")]
pub struct InteractionCommand {
    /// A saved matrix of [slopes, actuators], to judge and to keep
    #[arg(conflicts_with_all = ["saved", "PokeFlags"])]
    matrix: Option<PathBuf>,
    /// A second measurement of MATRIX, which tells its noise
    #[arg(long, value_name = "FILE", requires = "matrix")]
    repeat: Option<PathBuf>,
    /// Saved frames or slopes: a push and then its pull, --repeats times, for each pattern in turn
    #[arg(long = "pokes", value_name = "FILE", requires = "amplitude", conflicts_with_all = ["frames", "settle"])]
    saved: Option<PathBuf>,
    /// How many actuators saved Hadamard pokes are of [default: as many as there are patterns]
    #[arg(long, value_name = "N", value_parser = count, requires = "saved")]
    actuators: Option<usize>,
    #[command(flatten)]
    place: RigAndFolder,
    #[command(flatten)]
    pokes: PokeFlags,
    #[command(flatten)]
    layout: LayoutFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum PokeMethodFlag {
    /// One actuator at a time
    PushPull,
    /// All actuators at once, for much less noise in the same time
    Hadamard,
    /// The shapes of --modes
    Modal,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Pokes")]
pub struct PokeFlags {
    /// [default: push-pull, or hadamard where single pokes show faintly]
    #[arg(long)]
    method: Option<PokeMethodFlag>,
    /// The shapes of modal pokes, as [modes, actuators]
    #[arg(long, value_name = "FILE", required_if_eq("method", "modal"))]
    modes: Option<PathBuf>,
    /// The largest move of an actuator from the flat [default: calibration.poke, or as large as stays linear]
    #[arg(long, value_name = "SIZE", value_parser = amplitude)]
    amplitude: Option<f32>,
    /// Frames to average at each push and pull [default: as the noise calls for, up to 32]
    #[arg(long, value_name = "N", value_parser = count)]
    frames: Option<usize>,
    /// Pairs of a push and a pull for each pattern [default: 2, and 1 in a saved file]
    #[arg(long, value_name = "N", value_parser = count)]
    repeats: Option<usize>,
    /// Frames to wait after each command [default: from the latency]
    #[arg(long, value_name = "N", value_parser = count)]
    settle: Option<usize>,
}

impl From<PokeFlags> for PokeOptions {
    fn from(PokeFlags { method, modes, amplitude, frames, repeats, settle }: PokeFlags) -> Self {
        let method = method.map(|method| match method {
            PokeMethodFlag::PushPull => PokeMethod::PushPull,
            PokeMethodFlag::Hadamard => PokeMethod::Hadamard,
            PokeMethodFlag::Modal => PokeMethod::Modal,
        });
        Self { method, modes, amplitude, frames, repeats, settle }
    }
}

impl InteractionCommand {
    pub fn into_request(self) -> (RigAndFolder, StepRequest) {
        let Self { matrix, repeat, saved, actuators, place, pokes, layout } = self;
        let source = match (matrix, saved.zip(pokes.amplitude)) {
            (Some(file), _) => InteractionSource::Matrix { file, repeat },
            (_, Some((file, amplitude))) => InteractionSource::Pokes { file, amplitude, actuators },
            _ => InteractionSource::Devices,
        };
        (
            place,
            StepRequest::Interaction(InteractionOptions {
                source,
                pokes: pokes.into(),
                layout: layout.into(),
            }),
        )
    }
}
