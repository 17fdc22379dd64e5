//! `strehl calibrate`: each step's flags, turned into a request to the library's calibrator.

mod interaction;
mod invert;
mod latency;
mod layout;
mod operator;
mod print;
mod sites;
mod tune;

use std::path::PathBuf;

use clap::Subcommand;
use operator::TerminalOperator;

use super::options::RigOptions;
use super::{Exit, Terminal};
use crate::config::CameraDriver;
use crate::error::{Result, ensure};
use crate::rig::Drivers;
use crate::rig::commission::{Calibrator, FrameChoice, Operator, PartChoice, StepRequest};
use crate::server::Client;

/// Commission a bench, step by step, on its devices or on saved files
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  strehl calibrate all --config rig.toml\n  strehl calibrate spots frame.fits --out calibration"
)]
pub struct Calibrate {
    #[command(subcommand)]
    step: StepCommand,
}

#[derive(Subcommand)]
enum StepCommand {
    /// Run the series, from the dark to the control matrix, and keep it as one revision
    #[command(after_help = "Examples:\n  strehl calibrate all --config rig.toml\n  \
    strehl calibrate all --preset lab --out calibration")]
    All {
        #[command(flatten)]
        place: RigAndFolder,
        #[command(flatten)]
        pokes: interaction::PokeFlags,
    },
    /// Measure each pixel's level and noise without light, and find the bad ones
    #[command(after_help = "Examples:\n  strehl calibrate dark --config rig.toml\n  \
    strehl calibrate dark darks.fits --out calibration")]
    Dark(AveragingStep),
    /// Measure each pixel's response to uniform light, and find the blind ones
    #[command(after_help = "Examples:\n  strehl calibrate flat-field --config rig.toml\n  \
    strehl calibrate flat-field flats.fits --out calibration")]
    FlatField(AveragingStep),
    Spots(sites::SpotsCommand),
    Pupils(sites::PupilsCommand),
    /// Take the scene that a correlating sensor compares its windows with
    #[command(after_help = "Examples:\n  strehl calibrate scene --config rig.toml\n  \
                            strehl calibrate scene target.fits --config rig.toml")]
    Scene {
        /// Saved frames, in place of the camera's
        #[arg(value_name = "FRAMES")]
        file: Option<PathBuf>,
        #[command(flatten)]
        place: RigAndFolder,
    },
    /// Measure the slopes of the calibration source with the mirror flat. sensor.offset is left alone
    #[command(after_help = "Examples:\n  strehl calibrate reference --config rig.toml\n  \
    strehl calibrate reference lamp.fits --out calibration")]
    Reference(AveragingStep),
    Latency(latency::LatencyCommand),
    Interaction(interaction::InteractionCommand),
    Invert(invert::InvertCommand),
    Tune(tune::TuneCommand),
    /// Say what has changed on the bench since the calibration, and which step to repeat
    #[command(after_help = "Example:\n  strehl calibrate check --config rig.toml")]
    Check(RigAndFolder),
    /// Go back to the calibration folder's previous revision
    #[command(after_help = "Example:\n  strehl calibrate undo --config rig.toml")]
    Undo(RigAndFolder),
}

// The flags that choose the rig and the calibration folder.
#[derive(clap::Args)]
pub struct RigAndFolder {
    #[command(flatten)]
    pub rig: RigOptions,
    /// The calibration folder, in place of the rig's
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// The process id of the loop to measure through, if several are running
    #[arg(long)]
    pub pid: Option<u32>,
    /// Calibrate only this sensor, of a rig that names its parts
    #[arg(long, value_name = "NAME")]
    pub sensor: Option<String>,
    /// Calibrate only this mirror, of a rig that names its parts
    #[arg(long, value_name = "NAME")]
    pub mirror: Option<String>,
}

// The flags of a step that averages frames.
#[derive(clap::Args)]
struct AveragingStep {
    /// Saved frames, in place of the camera's
    #[arg(value_name = "FRAMES")]
    file: Option<PathBuf>,
    /// How many of the camera's frames to average [default: 100]
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "file")]
    frames: Option<usize>,
    #[command(flatten)]
    place: RigAndFolder,
}

impl RigAndFolder {
    /// Finds the running loop that has this rig's devices. If the command line names no rig, that is the user's only
    /// loop, and this sets `--config` to its file.
    fn own_loop(&mut self) -> Result<Option<Client>> {
        let is_unnamed = self.rig.origin().is_err() && self.rig.overrides.set.is_empty();
        if self.pid.is_some() || is_unnamed && Client::is_any_running().unwrap_or(false) {
            let client = Client::find(self.pid)?;
            if self.rig.origin().is_err() {
                self.rig.config = client.rig().1;
            }
            return Ok(Some(client));
        }
        let Some(client) = self.rig.config.as_deref().and_then(Client::of_rig) else { return Ok(None) };
        // With other keys, a simulated bench is another bench, and a real one is taken.
        if self.rig.overrides.set.is_empty() {
            return Ok(Some(client));
        }
        ensure!(
            self.rig.read()?.config.camera_at(0).driver.is_none_or(CameraDriver::is_simulated),
            "a loop of this rig is running, and --set would not change it";
            "use `strehl ctl set`, or stop the loop"
        );
        Ok(None)
    }

    fn open<'a>(&self, drivers: &'a Drivers, operator: &'a dyn Operator) -> Result<Calibrator<'a>> {
        let rig = self.rig.read_if_any()?;
        ensure!(
            self.out.is_some() || rig.folder.is_some(),
            "there is nowhere to put the result"; "add --out DIR, or --config FILE"
        );
        let choice = PartChoice { sensor: self.sensor.clone(), mirror: self.mirror.clone() };
        Calibrator::open(&rig, self.out.as_deref(), drivers, operator)?.only(&choice)
    }
}

impl AveragingStep {
    fn into_request(self, step: fn(FrameChoice) -> StepRequest) -> (RigAndFolder, StepRequest) {
        (self.place, step(FrameChoice { file: self.file, count: self.frames }))
    }
}

impl Calibrate {
    pub fn run(self, terminal: &Terminal, drivers: &Drivers) -> Result<Exit> {
        let operator = TerminalOperator::new(terminal);
        let run = |request| run_step(request, terminal, drivers);
        match self.step {
            StepCommand::All { place, pokes } => {
                place.rig.origin()?;
                print::series(&place.open(drivers, &operator)?.run_series(&pokes.into())?, terminal)
            }
            StepCommand::Dark(command) => run(command.into_request(StepRequest::Dark)),
            StepCommand::FlatField(command) => run(command.into_request(StepRequest::FlatField)),
            StepCommand::Spots(command) => run(command.into_request()),
            StepCommand::Pupils(command) => run(command.into_request()?),
            StepCommand::Scene { file, place } => run((place, StepRequest::Scene(file))),
            StepCommand::Reference(command) => run(command.into_request(StepRequest::Reference)),
            StepCommand::Latency(command) => run(command.into_request()),
            StepCommand::Interaction(command) => run(command.into_request()),
            StepCommand::Invert(command) => command.run(terminal, drivers),
            StepCommand::Tune(command) => command.run(terminal, drivers),
            StepCommand::Check(place) => run((place, StepRequest::Check)),
            StepCommand::Undo(place) => {
                let report = place.open(drivers, &operator)?.undo()?;
                if place.rig.config.as_deref().and_then(Client::of_rig).is_some() {
                    tracing::warn!(
                        "the running loop keeps its values: only its next start has this revision"
                    );
                }
                print::one_step(&report, terminal)
            }
        }
    }
}

fn run_step(
    (mut place, request): (RigAndFolder, StepRequest),
    terminal: &Terminal,
    drivers: &Drivers,
) -> Result<Exit> {
    let client = if request.needs_devices() { place.own_loop()? } else { None };
    let (running, mut operator) = (client.map(Client::into_loop), TerminalOperator::new(terminal));
    operator.may_hold_mirror = running.is_none();
    let mut calibrator = place.open(drivers, &operator)?;
    if let Some(running) = &running {
        tracing::info!("measuring through the loop that is running");
        calibrator = calibrator.through(running)?;
    }
    print::one_step(&calibrator.carry_out(&request)?, terminal)
}

/// Parses a number of frames or repeats.
fn count(text: &str) -> Result<usize, &'static str> {
    text.parse()
        .ok()
        .filter(|count| (1..=1_000_000).contains(count))
        .ok_or("give a whole number from 1 to a million")
}

/// Parses the size of a poke, in the mirror's units.
fn amplitude(text: &str) -> Result<f32, &'static str> {
    text.parse()
        .ok()
        .filter(|size| (1e-12..=1e12).contains(size))
        .ok_or("give a number above zero, in the mirror's units")
}
