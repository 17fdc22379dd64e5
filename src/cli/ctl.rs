//! `strehl ctl`

use std::path::PathBuf;

use clap::{Subcommand, ValueEnum};
use serde_json::json;

use super::{Exit, Terminal, run};
use crate::config::{Settings, full_key, key, parse_value, split_setting};
use crate::error::{Result, ensure};
use crate::rig::{Answer, LoopLink, Request};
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
    terminal.result(answer, format!("done at frame {}; the loop is {}", answer.frame, answer.state))?;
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
