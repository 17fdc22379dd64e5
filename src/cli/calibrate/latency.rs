//! `strehl calibrate latency`

use std::path::{Path, PathBuf};

use super::saved::Slopes;
use super::{Place, Station, amplitude, conduct, count};
use crate::calibrate::{Meter, Outcome, Stepper, Steps};
use crate::cli::{Exit, Terminal};
use crate::config::Values;
use crate::error::{About, Result, ensure};
use crate::formats::ImageReader;
use crate::pipeline::{Stamp, load_values};

const CYCLES: usize = 16;

/// Measure the delay from a command to the frame that shows it
#[derive(clap::Args, Default)]
#[command(after_help = "Examples:\n  strehl calibrate latency --config rig.toml\n  \
    strehl calibrate latency slopes.fits --commands commands.fits --set loop.rate_hz=1000 --out calibration")]
pub struct Latency {
    /// Saved slopes or frames of an open loop, one for each row of --commands
    #[arg(value_name = "SLOPES|FRAMES", requires = "commands")]
    file: Option<PathBuf>,
    /// The square wave that was sent meanwhile, as [frames, actuators]
    #[arg(long, value_name = "FILE", requires = "file")]
    commands: Option<PathBuf>,
    #[command(flatten)]
    place: Place,
    /// How far each actuator steps to either side of the flat [default: the smallest that shows clearly]
    #[arg(long, value_name = "SIZE", value_parser = amplitude, conflicts_with = "file")]
    amplitude: Option<f32>,
    /// How many pairs of steps to average [default: 16]
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "file")]
    repeats: Option<usize>,
}

impl Latency {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        conduct(&self.place, terminal, |station| self.measure(station))
    }

    pub fn measure(&self, station: &mut Station) -> Result<Outcome> {
        let nominal_us = 1e6 / station.stated.config.r#loop.rate_hz;
        if let Some((file, commands)) = self.file.as_ref().zip(self.commands.as_ref()) {
            return Ok(saved_steps(station, file, commands)?.latency().outcome(nominal_us, Stamp::default()));
        }
        let (format, mut progress) = (station.format(None)?, station.terminal.progress("stepping"));
        let mut meter = Meter::new(&station.sensor(format)?)?;
        let hardware = station.hardware()?;
        let limits = hardware.limits()?;
        let stepper = self
            .amplitude
            .map_or_else(|| Stepper::up_to(&limits, None), |size| Stepper::exactly(&limits, size))?;
        let cycles = self.repeats.unwrap_or(CYCLES);
        let latency = stepper.measure(&mut hardware.probe(None)?, &mut meter, cycles, &mut progress)?;
        // In lockstep, frames come as fast as they are computed.
        let period_us = latency.period_us.filter(|_| !hardware.is_simulated()).unwrap_or(nominal_us);
        let mut outcome = latency.outcome(period_us, Stamp::default());
        if (period_us / nominal_us - 1.0).abs() > 0.1 {
            let (rate_hz, nominal_hz) = (1e6 / period_us, 1e6 / nominal_us);
            outcome
                .notes
                .push(format!("frames came at {rate_hz:.0} Hz, but loop.rate_hz is {nominal_hz:.0}"));
        }
        Ok(outcome)
    }
}

fn saved_steps(station: &Station, file: &Path, commands: &Path) -> Result<Steps> {
    let mut saved = Slopes::open(file, station)?;
    let shape = ImageReader::open(commands).about(commands.display())?.shape().to_vec();
    ensure!(
        shape[0] == saved.rows,
        "{} has {} commands, but {} has {} frames",
        commands.display(),
        shape[0],
        file.display(),
        saved.rows
    );
    let sent = load_values("--commands", &Values::File(commands.into()), &shape)?;
    Steps::saved(&sent.chunks(sent.len() / saved.rows).collect::<Vec<_>>(), saved.width, || saved.next_row())
        .about(commands.display())
}
