//! Gives each mode a predictor in place of its integrator, where that is shown to help.
//!
//! A predictor must pass three tests: it is stable with the margins of [`ModeFilter::weak_point`], it beats the tuned
//! integrator on frames that it was not fitted on, and it beats it again on the running loop.

mod fit;
mod page;
#[cfg(test)]
mod tests;

use self::fit::{ModeLoop, SETTLING_FRAMES};
use super::gains::{pseudo_open_loop, variance_under};
use super::model::Model;
use super::{ModalSeries, RunningLoop, Survey, Tuner, Tuning, rms};
use crate::calibrate::Array;
use crate::config::{Key, key};
use crate::error::Result;
use crate::pipeline::modal::{ModeFilter, Plant, Section};
use crate::spectrum::lines::{self, VibrationLine};
use crate::spectrum::{Spectrum, Transform, Welch};

/// On frames that it was not fitted on, a predictor may leave this share of the integrator's variance at most.
const MOST_VARIANCE: f64 = 0.9;
/// A predictor in force gives way only to one that leaves this share of its variance at most.
const WORTH_A_CHANGE: f64 = 0.93;
/// On the running loop, a mode's variance may be so many times what its integrator was expected to leave, since a
/// vibration swells and fades. The first is for a short look, which must only catch a mode that runs away.
const MOST_GROWTH: [f64; 2] = [12.0, 4.0];
const SHORT_LOOK_FRAMES: usize = 256;
/// The whole residual may grow by this factor, since the seeing changes too.
const MOST_TOTAL_GROWTH: f64 = 1.1;
/// The most times that predictors are tried, each time without those that have failed.
const ROUNDS: usize = 4;
const MOST_LINES: usize = 4;
const WINDOW_FRAMES: usize = 1024;
/// A mode's own command must be measured as this mode to within this share, or the pseudo open loop would be wrong.
const SENSITIVITY_TOLERANCE: f64 = 0.02;

/// The keys whose arrays hold a tuned law.
pub const PREDICTOR_KEYS: [&Key; 5] = [
    key::modal::gain,
    key::modal::leak,
    key::modal::pseudo_open_loop,
    key::modal::taps,
    key::modal::sections,
];

/// What prediction needs of a running loop, beyond what tuning does.
pub trait ModalLoop: RunningLoop {
    /// Puts a modal law in force.
    fn set_law(&mut self, law: &TunedLaw) -> Result<()>;

    /// Says how many of the modes have been fitted. It is an error if tuning is to end.
    fn note_fitted(&mut self, done: usize, total: usize) -> Result<()>;
}

/// A modal law as its keys give it.
pub struct TunedLaw {
    /// It is zero if no mode has a predictor.
    pub count: usize,
    pub delay_frames: f64,
    /// The files of [`PREDICTOR_KEYS`], with a row for every mode.
    pub arrays: [Array; 5],
}

#[derive(Clone)]
struct Predictor {
    filter: ModeFilter,
    /// The variance that the mode's integrator leaves, by the model.
    integrator_variance: f64,
    lines: Vec<VibrationLine>,
}

/// The predictors that a loop has been given.
pub struct Prediction {
    /// Each mode's predictor, if it has one.
    predictors: Vec<Option<Predictor>>,
    /// How many modes the law has. It never falls, since a change of it would restart every filter.
    count: usize,
    /// How many predictors have failed on the running loop.
    withdrawn: usize,
    /// Whether the loop as a whole was worse with them, so that it has none.
    taken_back: bool,
    /// The last frames under the law in force.
    after: Option<ModalSeries>,
}

fn spectrum(signal: &[f64]) -> Result<Spectrum> {
    let transform = Transform::new(WINDOW_FRAMES);
    let mut welch = Welch::new(&transform, 1, 1)?;
    signal.iter().for_each(|&value| welch.add(&[value as f32]));
    Ok(welch.finish())
}

/// The strongest vibration lines of a signal. They are looked for in its steps, where the turbulence does not leak
/// over them, and their sizes are then given for the signal itself.
fn find_lines(open: &[f64], rate_hz: f64) -> Result<Vec<VibrationLine>> {
    let steps: Vec<_> = open.array_windows().map(|[before, now]| now - before).collect();
    let mut lines = lines::find(&spectrum(&steps)?, rate_hz);
    lines.truncate(MOST_LINES);
    lines
        .iter_mut()
        .for_each(|line| line.rms /= 2.0 * (std::f64::consts::PI * line.frequency_hz / rate_hz).sin());
    Ok(lines)
}

impl Prediction {
    pub fn modes_predicted(&self) -> usize {
        self.predictors.iter().flatten().count()
    }
}

/// A tuned loop, whose modes may be given predictors.
pub struct Predicting<'a> {
    pub tuner: &'a Tuner,
    pub survey: &'a Survey,
    pub tuning: &'a Tuning,
    /// No mode after the first so many gets a predictor.
    pub most_modes: usize,
}

impl Predicting<'_> {
    fn delay_frames(&self) -> f64 {
        self.survey.rejection.model.delay_frames
    }

    fn mode_loop(&self, mode: usize) -> ModeLoop<'_> {
        let Model { gain, leak, delay_frames } = self.integrator(mode);
        let plant = Plant {
            gain: self.tuning.optical_gains[mode],
            delay_frames,
            deviation: &self.survey.rejection.deviation,
        };
        ModeLoop { plant, static_share: (1.0 - leak) / (1.0 - leak + gain) }
    }

    /// A mode's loop under its tuned integrator.
    fn integrator(&self, mode: usize) -> Model {
        Model {
            gain: self.tuning.gains[mode] * self.tuning.optical_gains[mode],
            ..self.survey.rejection.model
        }
    }

    fn open_loop(&self, amounts: &ModalSeries, mode: usize) -> Vec<f64> {
        pseudo_open_loop(
            amounts.seen.row(mode),
            amounts.sent.row(mode),
            self.tuning.optical_gains[mode],
            self.delay_frames(),
        )
    }

    /// The best predictor for a mode, if any beats its integrator. The `present` one stays unless another is clearly
    /// better.
    fn identify(
        &self,
        amounts: &ModalSeries,
        mode: usize,
        present: Option<Predictor>,
    ) -> Result<Option<Predictor>> {
        let (open, mode_loop, rate_hz) =
            (self.open_loop(amounts, mode), self.mode_loop(mode), self.tuner.rate_hz);
        let held_out = open.len() * 3 / 4;
        let integrator_variance = variance_under(&open[held_out - SETTLING_FRAMES..], self.integrator(mode));
        let lines = find_lines(&open[..held_out], rate_hz)?;
        let present = present
            .map(|present| (mode_loop.variance_under(&present.filter, &open, held_out), present.filter));
        let present = present.filter(|(variance, _)| *variance < integrator_variance);
        let to_beat = present.as_ref().map_or(f64::MAX, |(variance, _)| WORTH_A_CHANGE * variance);
        let frequencies: Vec<_> = lines.iter().map(|line| line.frequency_hz / rate_hz).collect();
        let best = mode_loop.best_predictor(
            &open,
            held_out,
            &frequencies,
            to_beat.min(MOST_VARIANCE * integrator_variance),
        );
        let filter = best.map(|(filter, _)| filter).or(present.map(|(_, filter)| filter));
        let integrator_variance = integrator_variance.max(variance_under(&open, self.integrator(mode)));
        Ok(filter.map(|filter| Predictor { filter, integrator_variance, lines }))
    }

    fn identify_all(
        &self,
        running: &mut dyn ModalLoop,
        amounts: &ModalSeries,
        prediction: &mut Prediction,
    ) -> Result<()> {
        let control = &self.tuner.control;
        let is_exact = |&mode: &usize| (control.sensitivity(mode) - 1.0).abs() < SENSITIVITY_TOLERANCE;
        let modes: Vec<_> =
            control.in_use().filter(|&mode| mode < self.most_modes).filter(is_exact).collect();
        // An interruption leaves `prediction` with the predictors that are in force.
        let mut predictors = prediction.predictors.clone();
        for (done, &mode) in (1..).zip(&modes) {
            predictors[mode] = self.identify(amounts, mode, predictors[mode].take())?;
            running.note_fitted(done, modes.len())?;
        }
        prediction.predictors = predictors;
        let needed = prediction.predictors.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        prediction.count = prediction.count.max(needed);
        Ok(())
    }

    /// The law in which each mode has its predictor, or else its tuned integrator.
    pub fn law(&self, prediction: &Prediction) -> TunedLaw {
        let filter = |(mode, predictor): (usize, &Option<Predictor>)| match predictor {
            Some(predictor) => predictor.filter.clone(),
            // What a regularised mode does not see of itself stays with the matrix, and has its gain there.
            None => {
                let gain = self.tuning.gains[mode] * self.tuner.control.sensitivity(mode);
                ModeFilter::integrator(gain as f32, self.tuner.leak as f32)
            }
        };
        let filters: Vec<_> = prediction.predictors.iter().enumerate().map(filter).collect();
        let most = |length: fn(&ModeFilter) -> usize| filters.iter().map(length).fold(1, usize::max);
        let (taps, sections) = (most(|filter| filter.taps.len()), most(|filter| filter.sections.len()));
        let row = |key: &Key, filter: &ModeFilter| match key {
            _ if key == key::modal::gain => vec![filter.gain],
            _ if key == key::modal::leak => vec![filter.leak],
            _ if key == key::modal::pseudo_open_loop => vec![filter.pseudo_open_loop],
            _ if key == key::modal::taps => {
                (0..taps).map(|age| filter.taps.get(age).copied().unwrap_or(0.0)).collect()
            }
            _ => (0..sections)
                .flat_map(|number| filter.sections.get(number).unwrap_or(&Section::PLAIN).row())
                .collect(),
        };
        let shapes: [&[usize]; 5] = [&[], &[], &[], &[taps], &[sections, 6]];
        let arrays = std::array::from_fn(|at| {
            let (key, shape) = (PREDICTOR_KEYS[at], [&[filters.len()], shapes[at]].concat());
            Array::real(
                key.calibration_file.unwrap_or_default(),
                &shape,
                filters.iter().flat_map(|filter| row(key, filter)).collect(),
            )
        });
        let count = if prediction.modes_predicted() > 0 { prediction.count } else { 0 };
        TunedLaw { count, delay_frames: self.delay_frames(), arrays }
    }

    /// Withdraws each predictor that `has_failed`, given its mode. Returns whether there was any.
    fn withdraw(prediction: &mut Prediction, has_failed: impl Fn(usize, &Predictor) -> bool) -> bool {
        let places = prediction.predictors.iter_mut().enumerate();
        let failed =
            places.filter_map(|(mode, place)| place.take_if(|predictor| has_failed(mode, predictor))).count();
        prediction.withdrawn += failed;
        failed > 0
    }

    /// Puts the predictors in force and takes a short look. Returns false if any had to be withdrawn.
    fn starts_well(&self, running: &mut dyn ModalLoop, prediction: &mut Prediction) -> Result<bool> {
        running.set_law(&self.law(prediction))?;
        let look = self.tuner.capture(running, 2 * SHORT_LOOK_FRAMES)?;
        Ok(!Self::withdraw(prediction, |mode, predictor| {
            rms(&look.seen.row(mode)[SHORT_LOOK_FRAMES..]).powi(2)
                > MOST_GROWTH[0] * predictor.integrator_variance
        }))
    }

    /// Withdraws the predictors that did worse in these frames than their integrators would have. Returns whether
    /// there was any.
    fn withdraw_worse(&self, amounts: &ModalSeries, prediction: &mut Prediction) -> bool {
        Self::withdraw(prediction, |mode, predictor| {
            // A mode that oscillates spoils its own pseudo open loop, so it is held to the earlier variance too.
            let integrator = variance_under(&self.open_loop(amounts, mode), self.integrator(mode));
            rms(amounts.seen.row(mode)).powi(2)
                > integrator.min(MOST_GROWTH[1] * predictor.integrator_variance)
        })
    }

    fn take_back(&self, running: &mut dyn ModalLoop, prediction: &mut Prediction) -> Result<()> {
        Self::withdraw(prediction, |_, _| true);
        prediction.taken_back = true;
        prediction.after = None;
        running.set_law(&self.law(prediction))
    }

    /// Fits predictors to the survey's frames, and keeps those that prove themselves on the loop.
    pub fn predict(&self, running: &mut dyn ModalLoop) -> Result<Prediction> {
        let predictors = vec![None; self.tuning.gains.len()];
        let mut prediction =
            Prediction { predictors, count: 0, withdrawn: 0, taken_back: false, after: None };
        tracing::info!("fitting a predictor to each mode");
        self.identify_all(running, &self.survey.undisturbed, &mut prediction)?;
        for _ in 0..ROUNDS {
            if prediction.modes_predicted() == 0 {
                prediction.after = None;
                return running.set_law(&self.law(&prediction)).map(|()| prediction);
            }
            tracing::info!("trying the predictors of {} modes on the loop", prediction.modes_predicted());
            if !self.starts_well(running, &mut prediction)? {
                continue;
            }
            let after = self.tuner.capture(running, self.tuner.frames / 2)?;
            let is_better = self.tuner.residual(&after) <= MOST_TOTAL_GROWTH * self.tuning.residuals[1];
            let has_withdrawn = self.withdraw_worse(&after, &mut prediction);
            if is_better && prediction.modes_predicted() > 0 {
                prediction.after = Some(after);
                return running.set_law(&self.law(&prediction)).map(|()| prediction);
            }
            if !has_withdrawn {
                break;
            }
        }
        self.take_back(running, &mut prediction).map(|()| prediction)
    }

    /// Judges the predictors in force on new frames, and fits them again.
    pub(super) fn follow(
        &self,
        running: &mut dyn ModalLoop,
        amounts: ModalSeries,
        prediction: &mut Prediction,
    ) -> Result<()> {
        let mut next = Prediction {
            predictors: prediction.predictors.clone(),
            after: None,
            taken_back: false,
            ..*prediction
        };
        self.identify_all(running, &amounts, &mut next)?;
        for _ in 0..ROUNDS {
            // New predictors count only once they have started well. Until then, the old ones are those to keep.
            if self.starts_well(running, &mut next)? {
                *prediction = Prediction { after: Some(amounts), ..next };
                return Ok(());
            }
        }
        self.take_back(running, prediction)
    }
}
