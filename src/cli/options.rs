//! Options that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use serde::de::DeserializeOwned;

use crate::config::{Config, Origin, Preset, Rig, Settings};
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
#[derive(Args)]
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

#[derive(Args)]
pub struct RigOptions {
    /// The rig's file
    #[arg(long, value_name = "FILE", conflicts_with = "preset")]
    pub config: Option<PathBuf>,
    /// A simulated rig that is built in
    #[arg(long, value_name = "NAME", value_parser = preset())]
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
        self.read()?.calibrated()
    }

    /// Reads the rig as it is written, without applying its calibration folder.
    pub fn read(&self) -> Result<Rig> {
        Rig::read(&self.origin()?, &self.overrides.settings())
    }

    /// Reads the rig as [`read`](Self::read) does. If no rig is given, it returns the defaults with `--set`
    /// applied.
    pub fn read_if_any(&self) -> Result<Rig> {
        match self.origin() {
            Ok(_) => self.read(),
            Err(_) => Rig::default().with(&Settings::parse(&self.overrides.settings())?),
        }
    }

    /// Loads the rig with its calibration. If no rig is given, it returns the defaults with `--set` applied.
    pub fn load_if_any(&self) -> Result<Config> {
        if self.origin().is_ok() { self.load() } else { Ok(self.read_if_any()?.config) }
    }
}

/// Parses a time such as `10s`, `5m` or `1h 30m`, or a number of seconds.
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

/// Reads a preset's name.
pub fn preset() -> impl TypedValueParser<Value = Preset> {
    let help = |preset| match preset {
        Preset::Lab => "A bench: 408 slopes x 228 actuators",
        Preset::Xao => "Extreme AO on an 8 m telescope: 2,480 x 1,377",
        Preset::Elt => "A 39 m telescope: 9,600 x 5,316, with seeded frames and matrix",
        Preset::Max => "128 KB in, 64 KB out: 8,192 x 16,384, with seeded frames and matrix",
        Preset::Mcao => "Six sensors and three mirrors: 34,800 x 7,602, with seeded frames and matrices",
        Preset::Pyramid => "A small modulated pyramid",
        Preset::Solar => "A solar telescope: 1,457 correlated windows x 1,600, with seeded frames and matrix",
    };
    let names = Preset::ALL.map(|preset| PossibleValue::new(preset.name()).help(help(preset)));
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Preset>())
}

/// Parses a flag's value, which is one of the words that the rig's key of the same name takes.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(text.into())
}
