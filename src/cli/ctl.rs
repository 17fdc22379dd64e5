//! `strehl ctl`

use std::path::PathBuf;
use std::time::Duration;

use clap::{Subcommand, ValueEnum};
use serde_json::json;
use strehl_sim::Light;

use super::options::{duration, word};
use super::{Exit, Terminal, run};
use crate::config::{Settings, full_key, key, parse_value, split_setting};
use crate::error::{Error, Result, ensure};
use crate::rig::{Answer, LoopLink, ModeMix, Request, Saved};
use crate::server::Client;

/// Operate a running loop. A change is answered with the first frame that it applies to
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  strehl ctl status\n  strehl ctl set gain=0.3 leak=0.995\n  strehl ctl load matrix cm.fits"
)]
pub struct Ctl {
    /// The loop's process, if several are running
    #[arg(long, global = true, display_order = 99)]
    pid: Option<u32>,
    #[command(subcommand)]
    request: CtlCommand,
}

#[derive(Subcommand)]
enum CtlCommand {
    /// Show the state, the counts and the latency
    #[command(after_help = "Example:\n  strehl ctl status --json")]
    Status,
    /// Print the link to the console
    #[command(after_help = "Example:\n  strehl ctl console")]
    Console,
    /// Freeze the integrator, and go on measuring
    #[command(after_help = "Example:\n  strehl ctl open")]
    Open,
    /// Close the loop
    #[command(after_help = "Example:\n  strehl ctl close")]
    Close,
    /// Keep the mirror exactly where it is
    #[command(after_help = "Example:\n  strehl ctl hold")]
    Hold,
    /// Open the loop, and ramp to the flat
    #[command(after_help = "Example:\n  strehl ctl flatten")]
    Flatten,
    /// Clear a trip, the integrator and any disturbance. A closed loop stays closed
    #[command(after_help = "Example:\n  strehl ctl reset")]
    Reset,
    /// Ramp to the safe shape, and stay there
    #[command(after_help = "Example:\n  strehl ctl park")]
    Park,
    /// Change keys of the rig, all in the same frame: gain=0.3, leak, threshold, min, max, slew, stroke...
    #[command(after_help = "Example:\n  strehl ctl set gain=0.3 leak=0.995")]
    Set {
        /// A key is written in full (control.gain) or without its table (gain)
        #[arg(value_name = "KEY=VALUE", required = true, allow_negative_numbers = true)]
        settings: Vec<String>,
    },
    /// Load an array from a file
    #[command(after_help = "Example:\n  strehl ctl load matrix cm.fits")]
    Load {
        what: LoadedArray,
        file: PathBuf,
        /// The matrix is [slopes, actuators]
        #[arg(long)]
        transpose: bool,
    },
    /// Push one actuator, in place of any other disturbance
    #[command(after_help = "Example:\n  strehl ctl poke 17 0.05")]
    Poke {
        /// Numbered from 0
        actuator: usize,
        /// Zero ends the poke
        #[arg(allow_negative_numbers = true)]
        amplitude: f32,
    },
    /// Push the mirror into modes, in nm rms, in place of any other disturbance
    #[command(after_help = "Example:\n  strehl ctl poke-modes focus=100")]
    PokeModes(ModeFlags),
    /// Have the closed loop hold modes on the mirror, in nm rms, against an error that the sensor does not see
    #[command(
        after_help = "Examples:\n  strehl ctl offset focus=40 astigmatism-0=-25\n  strehl ctl offset --add 11=10\n  strehl ctl offset --clear"
    )]
    Offset {
        #[command(flatten)]
        modes: ModeFlags,
        /// Add to the offset that is in force, in place of replacing it
        #[arg(long)]
        add: bool,
        /// Make the offset zero
        #[arg(long, conflicts_with_all = ["add", "amounts"])]
        clear: bool,
    },
    /// Move the windows or the pupils after an image that has moved. The matrices stay as they are
    #[command(after_help = "Example:\n  strehl ctl move 2 -0.5", allow_negative_numbers = true)]
    Move {
        /// Pixels towards +x
        dx: f64,
        /// Pixels towards +y
        dy: f64,
    },
    /// Take a correlating sensor's scene anew, without moving the image
    #[command(after_help = "Example:\n  strehl ctl scene")]
    Scene,
    /// Make the mirror's mean shape its flat, without moving it
    #[command(after_help = "Example:\n  strehl ctl adopt-flat --over 10s")]
    AdoptFlat {
        /// The time to average over
        #[arg(long, value_name = "TIME", value_parser = duration, default_value = "1s")]
        over: Duration,
    },
    /// Keep the live values in the calibration folder, for the next run. `calibrate undo` takes that back
    #[command(after_help = "Example:\n  strehl ctl save")]
    Save,
    /// Take up the live values that an earlier run did not save
    #[command(after_help = "Example:\n  strehl ctl restore")]
    Restore {
        /// The folder that the run named as it ended [default: the last run's]
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
    },
    /// Switch a simulated bench's light
    #[command(after_help = "Example:\n  strehl ctl light off")]
    Light {
        /// off, flat, lamp or star
        #[arg(value_parser = word::<Light>)]
        light: Light,
    },
    /// Add the shapes of a file of [frames, actuators] to the command, one in each frame
    #[command(after_help = "Example:\n  strehl ctl play shapes.fits --repeat")]
    Play {
        #[arg(required_unless_present = "stop")]
        file: Option<PathBuf>,
        /// Play it round and round
        #[arg(long)]
        repeat: bool,
        /// Ramp the present disturbance away
        #[arg(long, conflicts_with = "file")]
        stop: bool,
    },
    /// Save the next frame, with its slopes, flux and command
    #[command(after_help = "Example:\n  strehl ctl snapshot frame-1")]
    Snapshot {
        #[arg(value_name = "DIR")]
        out: PathBuf,
    },
    /// Start a recording in a new folder, or stop one
    #[command(after_help = "Example:\n  strehl ctl record night-1 --last 5")]
    Record {
        #[arg(value_name = "DIR", required_unless_present = "stop")]
        out: Option<PathBuf>,
        /// Leave the pixels out
        #[arg(long)]
        no_pixels: bool,
        /// Keep only this many seconds, in memory, and write them on a trip
        #[arg(long, value_name = "SECONDS")]
        last: Option<f64>,
        /// End the recording
        #[arg(long, conflicts_with_all = ["out", "no_pixels", "last"])]
        stop: bool,
    },
    /// Park the mirror and end the loop
    #[command(after_help = "Example:\n  strehl ctl stop")]
    Stop,
}

#[derive(Clone, Copy, ValueEnum)]
enum LoadedArray {
    Dark,
    /// The pixels' gains
    FlatField,
    Reference,
    Offset,
    /// The mirror's flat shape
    Flat,
    Matrix,
    /// What a correlating sensor compares its windows with
    Scene,
}

#[derive(clap::Args)]
struct ModeFlags {
    /// A Zernike mode by Noll's number or by its name, such as tip, focus or coma-x, and its amount
    #[arg(value_name = "MODE=AMOUNT")]
    amounts: Vec<String>,
    /// Take the modes from this file of [modes, actuators], numbered from 0
    #[arg(long, value_name = "FILE")]
    modes: Option<PathBuf>,
    /// The amounts are in the mirror's own units
    #[arg(long)]
    raw: bool,
}

impl ModeFlags {
    fn into_mix(self) -> Result<ModeMix> {
        ensure!(!self.amounts.is_empty(), "no mode is given"; "write MODE=AMOUNT, as in focus=50");
        self.amounts.iter().try_fold(
            ModeMix { amounts: Vec::new(), file: self.modes, raw: self.raw },
            |mix, word| {
                let parsed = word
                    .split_once('=')
                    .and_then(|(name, amount)| Some((name.trim(), amount.trim().parse().ok()?)));
                let (name, amount) = parsed.ok_or_else(|| {
                    Error::new(format!("{word:?} is not MODE=AMOUNT")).help("write it as in focus=50")
                })?;
                mix.with_named(name, amount)
            },
        )
    }
}

/// Reads `KEY=VALUE...`, or one `KEY VALUE`.
fn settings(words: &[String]) -> Result<Settings> {
    let pairs = match words {
        [key, value] if !key.contains('=') => vec![(key.as_str(), value.as_str())],
        _ => words.iter().map(|word| split_setting(word)).collect::<Result<_>>()?,
    };
    let mut settings = Settings::new();
    for (key, text) in pairs {
        let value = parse_value(full_key(key), text);
        ensure!(value.as_float().is_none_or(f64::is_finite), "{key} is {text}, but must be finite");
        settings.push(full_key(key), if value.as_str() == Some("null") { "".into() } else { value });
    }
    Ok(settings)
}

fn load(what: LoadedArray, file: PathBuf, transpose: bool) -> Result<Settings> {
    let key = match what {
        LoadedArray::Dark => key::pixels::dark,
        LoadedArray::FlatField => key::pixels::flat_field,
        LoadedArray::Reference => key::sensor::reference,
        LoadedArray::Offset => key::sensor::offset,
        LoadedArray::Flat => key::mirror::flat,
        LoadedArray::Scene => key::sensor::scene,
        LoadedArray::Matrix => key::control::matrix,
    };
    ensure!(!transpose || key == key::control::matrix, "only a matrix can be transposed");
    let settings = Settings::new().file(key.name, std::path::absolute(file)?);
    Ok(if transpose { settings.set(key::control::transpose.name, true) } else { settings })
}

fn print(answer: &Answer, terminal: &Terminal) -> Result<()> {
    if let Some(warning) = &answer.warning {
        tracing::warn!("{warning}");
    }
    let text = match &answer.saved {
        Some(saved) if saved.keys.is_empty() => {
            "there is nothing to save: the next run will have every change that was made to this one".into()
        }
        Some(Saved { folder, revision, keys }) => {
            format!("saved {} as revision {revision} of {folder}", keys.join(", "))
        }
        None if !answer.restored.is_empty() => {
            format!("restored {} at frame {}", answer.restored.join(", "), answer.frame)
        }
        None => format!("done at frame {}; the loop is {}", answer.frame, answer.state),
    };
    terminal.result(answer, text)?;
    answer.check_recording()
}

impl Ctl {
    pub(super) fn run(self, terminal: &Terminal) -> Result<Exit> {
        let client = || Client::find(self.pid);
        let change = |request: Request| print(&client()?.request(&request)?, terminal);
        match self.request {
            CtlCommand::Status => {
                let status = client()?.status_json()?;
                terminal.result(&status, run::describe(&serde_json::from_value(status.clone())?))
            }
            CtlCommand::Console => {
                let link = client()?.link();
                terminal.result(&json!({ "link": link }), &link)
            }
            CtlCommand::Snapshot { out } => print(&client()?.snapshot(&out)?, terminal),
            CtlCommand::Stop => {
                let answer = client()?.stop()?;
                terminal.result(&answer, format!("done at frame {}", answer["frame"]))
            }
            CtlCommand::Open => change(Request::Open),
            CtlCommand::Close => change(Request::Close),
            CtlCommand::Hold => change(Request::Hold),
            CtlCommand::Flatten => change(Request::Flatten),
            CtlCommand::Reset => change(Request::Reset),
            CtlCommand::Park => change(Request::Park),
            CtlCommand::Set { settings: words } => change(Request::Set(settings(&words)?)),
            CtlCommand::Load { what, file, transpose } => change(Request::Set(load(what, file, transpose)?)),
            CtlCommand::Poke { actuator, amplitude } => change(Request::Poke { actuator, amplitude }),
            CtlCommand::PokeModes(modes) => change(Request::PokeModes(modes.into_mix()?)),
            CtlCommand::Offset { clear: true, .. } => {
                change(Request::OffsetModes { modes: ModeMix::zernike(), add: false })
            }
            CtlCommand::Offset { modes, add, .. } => {
                change(Request::OffsetModes { modes: modes.into_mix()?, add })
            }
            CtlCommand::Move { dx, dy } => change(Request::MoveSites { shift_px: [dx, dy] }),
            CtlCommand::AdoptFlat { over } => change(Request::AdoptFlat { over }),
            CtlCommand::Scene => change(Request::RenewScene),
            CtlCommand::Save => change(Request::Save),
            CtlCommand::Restore { folder } => change(Request::Restore { folder }),
            CtlCommand::Light { light } => {
                terminal.result(&json!({ "before": client()?.set_light(light)? }), "done")
            }
            CtlCommand::Play { file: Some(file), repeat, .. } => change(Request::PlayFile { file, repeat }),
            CtlCommand::Play { file: None, .. } => change(Request::StopPlaying),
            CtlCommand::Record { out: Some(folder), no_pixels, last, .. } => {
                change(Request::Record { folder, pixels: no_pixels.then_some(false), last_seconds: last })
            }
            CtlCommand::Record { out: None, .. } => change(Request::StopRecording),
        }?;
        Ok(Exit::Success)
    }
}
