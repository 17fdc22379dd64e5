//! The delay from a command to the frame that shows it.

use std::path::{Path, PathBuf};

use super::Calibrator;
use super::saved::SavedSlopes;
use crate::calibrate::{Meter, Outcome, SquareWave, Steps};
use crate::config::Values;
use crate::error::{About, Result, ensure};
use crate::formats::ImageReader;
use crate::pipeline::{Stamp, load_values};

const CYCLES: usize = 16;

#[derive(Default)]
pub struct LatencyOptions {
    /// Saved data to use in place of the devices: a file of slopes or frames, and one of the commands that
    /// were sent meanwhile.
    pub saved: Option<(PathBuf, PathBuf)>,
    /// How far each actuator steps to either side of the flat.
    pub amplitude: Option<f32>,
    /// How many pairs of steps are averaged.
    pub repeats: Option<usize>,
}

impl LatencyOptions {
    pub(super) fn measure(&self, calibrator: &mut Calibrator) -> Result<Outcome> {
        let nominal_us = 1e6 / calibrator.rig.config.r#loop.rate_hz;
        if let Some((file, commands)) = &self.saved {
            return Ok(saved_steps(calibrator, file, commands)?
                .latency()
                .outcome(nominal_us, Stamp::default()));
        }
        let (format, mut progress) = (calibrator.format(None)?, calibrator.operator.progress("stepping"));
        let mut meter = Meter::new(&calibrator.sensor(format)?)?;
        let equipment = calibrator.equipment()?;
        let limits = equipment.limits()?;
        let stepper = self
            .amplitude
            .map_or_else(|| SquareWave::up_to(&limits, None), |size| SquareWave::exactly(&limits, size))?;
        let cycles = self.repeats.unwrap_or(CYCLES);
        let latency = stepper.measure(&mut *equipment.poker(None)?, &mut meter, cycles, &mut progress)?;
        // In lockstep, frames come as fast as they are computed.
        let period_us = latency.period_us.filter(|_| !equipment.is_simulated()).unwrap_or(nominal_us);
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

fn saved_steps(calibrator: &Calibrator, file: &Path, commands: &Path) -> Result<Steps> {
    let mut saved = SavedSlopes::open(file, calibrator)?;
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
