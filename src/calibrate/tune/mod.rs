//! Modal gains for a loop that is running.
//!
//! `control.gain` stays the gain of the fastest mode, and the matrix holds a factor of at most 1 for
//! each. So a gain that is safe for the plain matrix is safe for the tuned one.

mod gains;
mod model;
mod page;
mod predict;
mod rejection;
mod response;
#[cfg(test)]
mod tests;

use strehl_linalg::{Dense, dot, product};

use self::gains::{GainSearch, pseudo_open_loop};
use self::model::Model;
pub use self::model::critical_gain;
pub use self::predict::{ModalLoop, PREDICTOR_KEYS, Predicting, Prediction, TunedLaw};
use self::rejection::{PERIOD, Rejection, sines};
use self::response::SensorResponse;
use super::ModalControl;
use crate::error::{Error, Result, ensure};
use crate::page::significant;
use crate::pipeline::MirrorPlan;

/// The fewest frames in a stretch: half of them must still hold eight periods of the disturbance.
pub const FEWEST_FRAMES: usize = 16 * PERIOD;
/// Unless its amplitude is given, the disturbance has about this share of the rms of all the modes together.
const SHARE_OF_RESIDUAL: f64 = 0.33;
/// The bounds on that disturbance, as multiples of the rms of its own mode.
const EXCITATION: [f64; 2] = [1.5, 4.0];
/// That disturbance takes no more than this share of what the limits allow.
const SHARE_OF_LIMITS: f64 = 0.25;
/// New gains are taken back if the residual grows by more than this factor.
const WORST_GROWTH: f64 = 1.5;
/// The gain margin that is left if the seeing improves until the sensor is as sensitive as it was under the lamp.
const LEAST_MARGIN: f64 = 1.15;

/// Consecutive frames of a closed loop.
pub struct Stretch {
    /// The slopes, as `[frames, slopes]`.
    pub slopes: Vec<f32>,
    /// The mirror's shape after each frame, as `[frames, actuators]`.
    pub commands: Vec<f32>,
}

/// What tuning needs of a running loop.
pub trait RunningLoop {
    /// Captures the next frames. It is an error unless the loop stays closed.
    fn capture(&mut self, frames: usize) -> Result<Stretch>;
    /// Plays `shapes`, `[frames, actuators]`, as a repeating disturbance. `None` ends the disturbance.
    fn play(&mut self, shapes: Option<&[f32]>) -> Result<()>;
    /// Swaps in a matrix and `control.gain`, in the same frame.
    fn swap(&mut self, matrix: &[f32], gain: f64) -> Result<()>;
    /// Swaps back what the loop had before the first swap.
    fn restore(&mut self) -> Result<()>;
}

pub struct Tuner {
    pub control: ModalControl,
    pub mirrors: Vec<MirrorPlan>,
    pub leak: f64,
    pub rate_hz: f64,
    /// The number of frames in a stretch.
    pub frames: usize,
    /// The mode to disturb, if the user chose one.
    pub mode: Option<usize>,
    /// The disturbance's largest excursion of an actuator, if the user chose it.
    pub amplitude: Option<f64>,
    /// The factor by which every gain could grow before its mode became unstable.
    pub margin: f64,
    /// `control.gain`, if the rig fixes it.
    pub ceiling: Option<f64>,
    /// Whether each mode's gain makes up for its optical gain, as a pyramid needs.
    pub compensates: bool,
}

/// The measurements of the loop before it was tuned.
pub struct Survey {
    mode: usize,
    amplitude: f64,
    rejection: Rejection,
    undisturbed: ModalSeries,
    response: Option<SensorResponse>,
}

/// The gains that a loop has been given.
pub struct Tuning {
    /// Each mode's gain, with `control.gain` included.
    pub gains: Vec<f64>,
    pub control_gain: f64,
    /// The highest gain that the margin allows.
    limit: f64,
    /// The rms residual before and after tuning.
    residuals: [f64; 2],
    updates: u64,
    /// Whether the new gains made the loop worse, so that it was given the old ones again.
    taken_back: bool,
    search: GainSearch,
    /// Each mode's optical gain, and the share of the search's gains that the margin therefore leaves it.
    optical_gains: Vec<f64>,
    shares: Vec<f64>,
}

/// The amount of each mode in each frame of a stretch, as `[modes, frames]`. `seen` is what the sensor
/// measured, and `sent` is what the calibration expects it to see of the command.
struct ModalSeries {
    seen: Dense,
    sent: Dense,
}

fn rms(values: &[f64]) -> f64 {
    (dot(values, values) / values.len() as f64).sqrt()
}

impl Tuning {
    /// Returns each mode's factor in the matrix: its gain divided by `control.gain`.
    pub fn factors(&self) -> Vec<f64> {
        self.gains.iter().map(|gain| gain / self.control_gain).collect()
    }
}

impl Tuner {
    fn capture(&self, running: &mut dyn RunningLoop, frames: usize) -> Result<ModalSeries> {
        let (Stretch { slopes, mut commands }, flat) =
            (running.capture(frames)?, self.mirrors.iter().flat_map(|mirror| &mirror.limits.flat));
        commands.iter_mut().zip(flat.cycle()).for_each(|(command, flat)| *command -= flat);
        let amounts = |matrix: &Dense, values: Vec<f32>| {
            product(matrix.view(), Dense::widen(&values, matrix.columns()).t())
        };
        Ok(ModalSeries {
            seen: amounts(&self.control.modal.projector, slopes),
            sent: amounts(&self.control.sensed, commands),
        })
    }

    /// The rms command that the slopes of the modes in use stand for, their noise included.
    fn residual(&self, amounts: &ModalSeries) -> f64 {
        let squares = self.control.in_use().map(|mode| rms(amounts.seen.row(mode)).powi(2));
        (squares.sum::<f64>() / self.control.sensed.columns() as f64).sqrt()
    }

    /// Plays one period of a disturbance again and again, and captures half a stretch after a first period.
    fn capture_playing(&self, running: &mut dyn RunningLoop, shapes: &[f32]) -> Result<ModalSeries> {
        let disturbed =
            running.play(Some(shapes)).and_then(|()| self.capture(running, self.frames / 2 + PERIOD + 1));
        let ended = running.play(None);
        disturbed.and_then(|disturbed| ended.map(|()| disturbed))
    }

    fn well_seen_modes(&self) -> Vec<usize> {
        self.control.in_use().filter(|&mode| self.control.sensitivity(mode) > 0.5).collect()
    }

    /// Returns the mode that the user named, or else a mode of middling order, which is well seen and has
    /// little turbulence.
    fn mode_to_disturb(&self) -> Result<usize> {
        let (count, seen) = (self.control.factors.len(), self.well_seen_modes());
        let Some(mode) = self.mode else {
            return seen
                .get(seen.len() / 4)
                .copied()
                .ok_or(Error::new("the loop controls no mode that it sees well"));
        };
        ensure!(mode < count, "--mode is {mode}, but the modes run from 0 to {}", count - 1);
        ensure!(seen.contains(&mode), "mode {mode} has no gain, or is hardly seen"; "choose another --mode");
        Ok(mode)
    }

    /// Whether every mirror may stand at its flat plus `factor` times its part of `shape`.
    fn fits(&self, shape: &[f64], factor: f64) -> bool {
        self.mirrors.iter().all(|MirrorPlan { limits, rows, .. }| {
            let mut command: Vec<_> = limits
                .flat
                .iter()
                .zip(&shape[rows.clone()])
                .map(|(flat, added)| flat + (factor * added) as f32)
                .collect();
            limits.enslave(&mut command, &limits.flat);
            limits.allows(&command)
        })
    }

    /// The largest multiple of `step` that every mirror's ramp can make in one frame.
    fn fastest(&self, step: &[f64]) -> f64 {
        let of_mirror = |MirrorPlan { limits, rows, .. }: &MirrorPlan| {
            f64::from(limits.ramp) / step[rows.clone()].iter().fold(0.0, |peak, value| value.abs().max(peak))
        };
        self.mirrors.iter().map(of_mirror).fold(f64::INFINITY, f64::min)
    }

    /// The largest amplitude at which no limit alters `shape` times the sines, with the loop at rest.
    fn largest_amplitude(&self, shape: &[f64], sines: &[f64]) -> f64 {
        let steps = sines.iter().zip(sines.iter().cycle().skip(1)).map(|(now, next)| (next - now).abs());
        let fits = |amplitude: f64| self.fits(shape, amplitude);
        // The amplitudes start from the most that the ramp can follow, and fall by half a percent at a time,
        // far enough for a mirror in any units.
        let ramp = self.fastest(shape).min(1e9) / steps.fold(0.0, f64::max);
        let tried: Vec<f64> = (0..8000).map(|step| ramp * 0.995f64.powi(step)).collect();
        tried
            .get(tried.partition_point(|&amplitude| !(fits(amplitude) && fits(-amplitude))))
            .copied()
            .unwrap_or(0.0)
    }

    /// Watches the loop, and then measures its rejection. The disturbance ends whatever happens.
    pub fn survey(&self, running: &mut dyn RunningLoop) -> Result<Survey> {
        let (mode, sines) = (self.mode_to_disturb()?, sines());
        let (shape, sensitivity) = (self.control.modal.modes.row(mode), self.control.sensitivity(mode));
        let peak = shape.iter().fold(0.0, |peak, value| value.abs().max(peak));
        let shape: Vec<f64> = shape.iter().map(|value| value / peak).collect();
        let largest = self.largest_amplitude(&shape, &sines);
        ensure!(largest > 0.0, "the flat lies on the mirror's limits, and leaves no room for a disturbance");
        ensure!(
            self.amplitude.is_none_or(|amplitude| amplitude <= largest),
            "the mirror's limits would alter a disturbance of {}", self.amplitude.unwrap_or_default();
            "the largest --amplitude that fits is {:.2e}", 0.995 * largest
        );

        tracing::info!("watching the loop for {} frames", self.frames);
        let undisturbed = self.capture(running, self.frames)?;
        let modes = self.control.in_use().count() as f64;
        let excitation = (SHARE_OF_RESIDUAL * modes.sqrt()).clamp(EXCITATION[0], EXCITATION[1]);
        let fitting = excitation * peak * rms(undisturbed.seen.row(mode)) / (sensitivity * rms(&sines));
        // A bench with neither noise nor turbulence must still be disturbed by more than rounding.
        let amplitude =
            self.amplitude.unwrap_or(fitting.max(1e-4 * largest.min(1.0)).min(SHARE_OF_LIMITS * largest));
        let shapes: Vec<f32> = sines
            .iter()
            .flat_map(|sine| shape.iter().map(move |value| (amplitude * sine * value) as f32))
            .collect();
        tracing::info!("measuring the delay and the optical gains, with a small disturbance");
        let disturbed = self.capture_playing(running, &shapes)?;

        // The loop settles in the first period.
        let (sent, seen) = (&disturbed.sent.row(mode)[PERIOD..], &disturbed.seen.row(mode)[PERIOD..]);
        let rejection = Rejection::fit(sent, seen, amplitude * sensitivity / peak, self.leak, self.rate_hz)?;
        Ok(Survey { mode, amplitude, rejection, undisturbed, response: None })
    }

    /// Combines a stretch with the earlier ones, and swaps in the best gains.
    fn update(
        &self,
        running: &mut dyn RunningLoop,
        survey: &Survey,
        amounts: &ModalSeries,
        tuning: &mut Tuning,
    ) -> Result<()> {
        let model = survey.rejection.model;
        for mode in self.control.in_use() {
            let optical_gain = tuning.optical_gains[mode];
            let open = pseudo_open_loop(
                amounts.seen.row(mode),
                amounts.sent.row(mode),
                optical_gain,
                model.delay_frames,
            );
            tuning.search.add(
                mode,
                &open,
                Model { gain: tuning.shares[mode] * optical_gain * self.control.sensitivity(mode), ..model },
            );
        }
        tuning.gains =
            tuning.search.best().iter().zip(&tuning.shares).map(|(gain, share)| gain * share).collect();
        tuning.updates += 1;
        running.swap(&self.control.modal.control(&tuning.factors()), tuning.control_gain)
    }

    /// Sets the gains once and checks the residual. If it grew too much or cannot be measured, the loop gets
    /// its old gains back.
    pub fn tune(&self, running: &mut dyn RunningLoop, survey: &Survey) -> Result<Tuning> {
        let Rejection { model, optical_gain, .. } = survey.rejection;
        let response = survey.response.as_ref().filter(|_| self.compensates);
        let of_mode = |mode| response.map_or(optical_gain, |response| response.optical_gain(mode));
        let optical_gains: Vec<_> = (0..self.control.factors.len()).map(of_mode).collect();
        // A sensor that sees less than it did may see it all again when the seeing improves.
        let least_margin = if response.is_some() { LEAST_MARGIN } else { self.margin };
        let limit_of = |optical_gain: f64| {
            critical_gain(model.delay_frames) / (self.margin * optical_gain).max(least_margin)
        };
        let limit = self.control.in_use().map(|mode| limit_of(optical_gains[mode])).fold(0.0, f64::max);
        let control_gain = self.ceiling.unwrap_or(limit);
        let highest = limit.min(control_gain);
        let mut tuning = Tuning {
            gains: Vec::new(),
            control_gain,
            limit,
            residuals: [self.residual(&survey.undisturbed); 2],
            updates: 0,
            taken_back: false,
            search: GainSearch::new(self.control.factors.len(), highest),
            shares: optical_gains.iter().map(|&gain| limit_of(gain).min(highest) / highest).collect(),
            optical_gains,
        };
        tracing::info!("trying a gain for each mode");
        let after = self
            .update(running, survey, &survey.undisturbed, &mut tuning)
            .and_then(|()| self.capture(running, self.frames / 2));
        tuning.residuals[1] = after.as_ref().map_or(f64::INFINITY, |after| self.residual(after));
        tuning.taken_back = tuning.residuals[1] > WORST_GROWTH * tuning.residuals[0];
        let restored = if tuning.taken_back { running.restore() } else { Ok(()) };
        after.and(restored).map(|()| tuning)
    }

    /// Watches another stretch, sets the gains again, and fits the first `most_modes` predictors again.
    pub fn follow_predicting(
        &self,
        running: &mut dyn ModalLoop,
        (survey, most_modes): (&Survey, usize),
        tuning: &mut Tuning,
        prediction: &mut Prediction,
    ) -> Result<()> {
        let amounts = self.capture(running, self.frames)?;
        self.update(running, survey, &amounts, tuning)?;
        Predicting { tuner: self, survey, tuning, most_modes }.follow(running, amounts, prediction)
    }

    /// Watches another stretch, and sets the gains again.
    pub fn follow(&self, running: &mut dyn RunningLoop, survey: &Survey, tuning: &mut Tuning) -> Result<()> {
        let amounts = self.capture(running, self.frames)?;
        tuning.residuals[1] = self.residual(&amounts);
        self.update(running, survey, &amounts, tuning)
    }
}

impl Survey {
    /// Returns the reasons, if any, why no gain can be based on this survey.
    pub fn faults(&self) -> Vec<String> {
        let Rejection { optical_gain, unexplained, .. } = self.rejection;
        let misfit_db = self.rejection.misfit_db();
        let faults = [
            (!(0.1..=10.0).contains(&optical_gain)).then(|| {
                let seen = significant(optical_gain, 2);
                format!("the sensor sees {seen} times what the calibration expects of the mirror: calibrate again")
            }),
            (unexplained > 0.25 || misfit_db > 1.5).then(|| {
                format!(
                    "the loop does not answer as an integrator with a delay ({misfit_db:.1} dB rms from its curve, and \
                     {:.0}% of the sensor's answer unexplained): look for saturation, a slew limit or a resonance",
                    100.0 * unexplained
                )
            }),
        ];
        faults.into_iter().flatten().collect()
    }
}
