//! `strehl ctl`

use std::path::{Path, PathBuf};

use clap::{Subcommand, ValueEnum};
use serde_json::{Map, Value, json};

use super::{Exit, Terminal, run};
use crate::config::full_key;
use crate::error::{Error, Result, ensure};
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
    request: Request,
}

#[derive(Subcommand)]
pub enum Request {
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
        what: Array,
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
        amplitude: f64,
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
pub enum Array {
    Dark,
    /// The pixels' gains
    FlatField,
    Reference,
    Offset,
    /// The mirror's flat shape
    Flat,
    Matrix,
}

/// The loop has its own working folder.
fn absolute(path: &Path) -> Result<Value> {
    Ok(crate::config::path_text::encode(&std::path::absolute(path)?).into())
}

fn settings(words: &[String]) -> Result<Value> {
    let pairs = match words {
        [key, value] if !key.contains('=') => vec![(key.as_str(), value.as_str())],
        _ => words.iter().map(|word| crate::config::split_setting(word)).collect::<Result<_>>()?,
    };
    let mut values = Map::new();
    for (key, text) in pairs {
        let value = match crate::config::parse_value(full_key(key), text) {
            toml::Value::String(word) if word.is_empty() || word == "null" => "".into(),
            toml::Value::String(file) if Path::new(&file).exists() || file.contains(['.', '/']) => {
                absolute(file.as_ref())?
            }
            value => serde_json::to_value(value)?,
        };
        // JSON has no NaN, and null would restore the default.
        ensure!(!value.is_null(), "{key} is {text}, but must be finite");
        values.insert(full_key(key).into(), value);
    }
    Ok(values.into())
}

/// A request as the API takes it.
pub struct Message {
    pub route: &'static str,
    pub body: Value,
}

impl Message {
    /// A loop that is told to stop has gone when this returns.
    pub fn send(self, client: &Client) -> Result<Value> {
        if self.route == "console" {
            return Ok(json!({ "link": client.link() }));
        }
        let answer = client.ask(self.route, (self.route != "status").then_some(self.body))?;
        if self.route == "stop" {
            client.await_end()?;
        }
        Ok(answer)
    }
}

/// Fails if the answer to a change tells of a recording that was cut short.
pub fn check_recording(answer: &Value) -> Result<()> {
    match answer["recording"]["error"].as_str() {
        Some(error) => Err(Error::new(format!("the recording had stopped early: {error}"))),
        None => Ok(()),
    }
}

impl Request {
    pub fn message(&self) -> Result<Message> {
        let optional = |path: &Option<PathBuf>| path.as_deref().map(absolute).transpose();
        let (route, body) = match self {
            Request::Status => ("status", json!({})),
            Request::Console => ("console", json!({})),
            Request::Open => ("open", json!({})),
            Request::Close => ("close", json!({})),
            Request::Hold => ("hold", json!({})),
            Request::Flatten => ("flatten", json!({})),
            Request::Reset => ("reset", json!({})),
            Request::Park => ("park", json!({})),
            Request::Stop => ("stop", json!({})),
            Request::Set { settings: words } => ("set", settings(words)?),
            Request::Load { what, file, transpose } => {
                let name = what
                    .to_possible_value()
                    .ok_or_else(|| Error::new("no such array"))?
                    .get_name()
                    .replace('-', "_");
                ensure!(!transpose || name == "matrix", "only a matrix can be transposed");
                let mut values = json!({ full_key(&name): absolute(file)? });
                if *transpose {
                    values["control.transpose"] = true.into();
                }
                ("set", values)
            }
            Request::Poke { actuator, amplitude } => {
                ensure!(amplitude.is_finite(), "the amplitude is {amplitude}, but must be finite");
                ("poke", json!({ "actuator": actuator, "amplitude": amplitude }))
            }
            Request::Play { file, repeat, .. } => {
                ("play", json!({ "file": optional(file)?, "repeat": repeat }))
            }
            Request::Snapshot { out } => ("snapshot", json!({ "out": absolute(out)? })),
            Request::Record { stop: true, .. } => ("record/stop", json!({})),
            Request::Record { out, no_pixels, last, .. } => {
                ensure!(last.is_none_or(f64::is_finite), "--last must be finite");
                (
                    "record",
                    json!({ "out": optional(out)?, "pixels": no_pixels.then_some(false), "last_seconds": last }),
                )
            }
        };
        Ok(Message { route, body })
    }
}

impl Ctl {
    pub(super) fn run(self, terminal: &Terminal) -> Result<Exit> {
        let answer = self.request.message()?.send(&Client::find(self.pid)?)?;
        if let Request::Status = self.request {
            terminal.result(&answer, run::describe(&serde_json::from_value(answer.clone())?))?;
            return Ok(Exit::Success);
        }
        if let Some(link) = answer["link"].as_str() {
            return terminal.result(&answer, link).map(|()| Exit::Success);
        }
        if let Some(warning) = answer["warning"].as_str() {
            tracing::warn!("{warning}");
        }
        let state = answer["state"].as_str().map_or(String::new(), |state| format!("; the loop is {state}"));
        terminal.result(&answer, format!("done at frame {}{state}", answer["frame"]))?;
        check_recording(&answer).map(|()| Exit::Success)
    }
}
