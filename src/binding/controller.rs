//! The engine and the guard, stepped by their caller. No device is opened.

use std::path::PathBuf;
use std::sync::Arc;

use clap::ValueEnum;
use serde::Deserialize;
use serde_json::{Value, json};
use strehl_hw::{Device, DeviceError, Exposure, FrameFormat, FrameSource, PixelType};

use super::{Array, request};
use crate::cli::ctl::{Message, Request};
use crate::config::{Config, Origin, Preset, SensorKind};
use crate::error::{Error, Result, ensure};
use crate::realtime::{Change, Disturbance, Switch};
use crate::rig::{nominal_format, plan_for};
use crate::telemetry::{Setup, Stepper};

/// The frame that the caller last handed in.
struct Handed {
    format: FrameFormat,
    pixels: Vec<u8>,
}

impl FrameSource for Handed {
    fn device(&self) -> Device {
        Device::simulated("python")
    }

    fn format(&self) -> FrameFormat {
        self.format
    }

    fn expose(&mut self, _: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        pixels.copy_from_slice(&self.pixels);
        Ok(Exposure::Taken)
    }
}

pub struct Controller {
    stepper: Stepper<Handed>,
    setup: Setup,
    engine: String,
    frames: u64,
}

fn vector(values: &[f32]) -> Result<Array> {
    Array::of("float32", &[values.len()], values)
}

fn preset_named(name: &str) -> Result<Preset> {
    Preset::from_str(name, false).map_err(|_| {
        let names: Vec<_> = Preset::value_variants().iter().map(|preset| preset.name()).collect();
        Error::new(format!("there is no preset {name:?}"))
            .help(format!("the presets are {}", names.join(", ")))
    })
}

impl Controller {
    /// From a file, a preset or the defaults, with each `key=value` of `settings`.
    pub fn new(file: Option<PathBuf>, preset: Option<&str>, settings: &[String]) -> Result<Self> {
        ensure!(file.is_none() || preset.is_none(), "a rig comes from a file or a preset, not from both");
        let config =
            match file.map(Origin::File).or(preset.map(preset_named).transpose()?.map(Origin::Preset)) {
                Some(origin) => Config::load(&origin, settings)?,
                None => Config::default().with(settings)?,
            };
        // The engines begin by turning each pixel into an f32, so this takes any camera's frames and
        // changes no bit of the result.
        let format = FrameFormat { pixel: PixelType::F32, ..nominal_format(&config)? };
        let plan = plan_for(&config, format, false, &mut |_, _| ())?;
        let (stepper, summary) =
            Stepper::new(Handed { format, pixels: vec![0; format.bytes()] }, &config, &plan)?;
        Ok(Self {
            stepper,
            setup: Setup { config, plan, disturbance: None },
            engine: summary.engine,
            frames: 0,
        })
    }

    /// Takes the bytes of a frame of f32, and returns the mirror's shape after it.
    pub fn step(&mut self, pixels: &[u8]) -> Result<Array> {
        let frame = &mut self.stepper.camera.source().pixels;
        ensure!(pixels.len() == frame.len(), "the frame has {} bytes, not {}", pixels.len(), frame.len());
        frame.copy_from_slice(pixels);
        self.stepper.step(self.frames)?;
        self.frames += 1;
        vector(self.stepper.servo.sent())
    }

    /// The last frame's `slopes`, `flux` or `command`, or the array that a key has put in force.
    pub fn array(&self, name: &str) -> Result<Option<Array>> {
        let (servo, geometry) = (&self.stepper.servo, &self.setup.plan.sensor().geometry);
        let array = match (name, geometry.kind()) {
            ("slopes", _) => vector(servo.measured().0),
            ("flux", _) => vector(servo.measured().1),
            ("command", _) => vector(servo.sent()),
            ("sensor.subapertures", SensorKind::ShackHartmann) | ("sensor.pupils", SensorKind::Pyramid) => {
                Array::of("int32", &[geometry.site_count(), 4], geometry.table().as_flattened())
            }
            _ => {
                return crate::config::Key::named(name)
                    .and_then(|key| self.setup.plan.array(key, &self.setup.config))
                    .map(|(shape, values)| Array::of("float32", &shape, values))
                    .transpose();
            }
        };
        array.map(Some)
    }

    /// Every key, by its table.
    pub fn rig(&self) -> Result<String> {
        Ok(serde_json::to_string(&self.setup.config)?)
    }

    /// Does what a running loop would for `strehl ctl --json WORDS`.
    pub fn ask(&mut self, words: &[String]) -> Result<String> {
        let request = request(words)?;
        let Message { route, body } = request.message()?;
        match request {
            Request::Status => {}
            Request::Set { .. } => self.set(body)?,
            Request::Poke { actuator, amplitude } => self.disturb(Some(Disturbance::poke(
                actuator,
                amplitude as f32,
                &self.setup.plan.mirror().limits,
            )?))?,
            Request::Play { file, repeat, .. } => {
                let load = |file: PathBuf| Disturbance::load(&file, self.setup.plan.actuators(), repeat);
                self.disturb(file.map(load).transpose()?)?
            }
            _ => self.apply(Change::Switch(Switch::deserialize(Value::from(route))?))?,
        }
        let (memory, format) = (self.stepper.servo.state(), self.setup.plan.sensor().geometry.format);
        let status = json!({
            "frame": self.frames,
            "state": memory.mode,
            "trip": memory.trip,
            "engine": self.engine,
            "frame_shape": [format.height, format.width],
        });
        Ok(status.to_string())
    }

    fn apply(&mut self, mut change: Change) -> Result<()> {
        let servo = &mut self.stepper.servo;
        servo.request(&mut change).map_err(Error::new)
    }

    fn set(&mut self, values: Value) -> Result<()> {
        let values = toml::Table::deserialize(values)?;
        let keys: Vec<_> = values.keys().map(String::as_str).collect();
        let config = self.setup.config.with_values(keys.iter().copied().zip(values.values().cloned()))?;
        let plan = self.setup.plan.revised(&config, &keys, None)?;
        let staged = self.stepper.stager.stage(&plan)?;
        self.apply(Change::Plan(plan.clone(), staged))?;
        self.stepper.stager.adopted();
        (self.setup.config, self.setup.plan) = (config, plan);
        Ok(())
    }

    fn disturb(&mut self, disturbance: Option<Disturbance>) -> Result<()> {
        disturbance.iter().try_for_each(|disturbance| disturbance.check(&self.setup.plan.mirror().limits))?;
        self.apply(Change::Disturb(disturbance.map(Arc::new)))
    }
}
