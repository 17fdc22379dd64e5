//! Options that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::config::{Config, Origin, Preset};
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum EngineFlag {
    /// The faster of the two for this rig
    Auto,
    Cpu,
    /// Never falls back to the CPU
    Gpu,
}

/// What changes a rig from the command line.
#[derive(Args, Default)]
pub struct Overrides {
    /// The engine, in place of loop.engine
    #[arg(long)]
    pub engine: Option<EngineFlag>,
    /// Give a key of the rig another value, as in --set control.gain=0.3. It can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

impl Overrides {
    pub fn settings(&self) -> Vec<String> {
        let engine = self.engine.and_then(|engine| engine.to_possible_value());
        self.set
            .iter()
            .cloned()
            .chain(engine.map(|engine| format!("loop.engine={}", engine.get_name())))
            .collect()
    }
}

#[derive(Args, Default)]
pub struct RigOptions {
    /// The rig's file
    #[arg(long, value_name = "FILE", conflicts_with = "preset")]
    pub config: Option<PathBuf>,
    /// A simulated rig that is built in
    #[arg(long, value_name = "NAME")]
    pub preset: Option<Preset>,
    #[command(flatten)]
    pub overrides: Overrides,
}

impl RigOptions {
    pub fn origin(&self) -> Result<Origin> {
        let origin = self.config.clone().map(Origin::File).or(self.preset.map(Origin::Preset));
        origin.ok_or_else(|| {
            Error::new("no rig is given").help("add --config FILE, or --preset lab for a simulated one")
        })
    }

    pub fn load(&self) -> Result<Config> {
        Config::load(&self.origin()?, &self.overrides.settings())
    }
}

/// `10s`, `5m`, `1h 30m`, or a number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let year = Duration::from_secs(366 * 86_400);
    duration
        .filter(|duration| !duration.is_zero() && *duration <= year)
        .ok_or("give a time above zero and up to a year, such as 10s, 5m or 24h".into())
}
