//! Tells a loop that has gone unstable from one that is only hard at work.
//!
//! A loop has the *wrong sign* when its own steps carry the mirror outward until the deformation has more
//! than doubled, and the residual rises on the way instead of falling. It *oscillates* when its own steps
//! are large and keep undoing each other.
//!
//! Its own steps are the integrator's. While a flat, a reset or a disturbance moves the mirror too, neither
//! is judged. The constants are set by the campaign in `rig/tests/divergence.rs`.
//! Real-time contract: nothing here allocates, and the work does not grow with the mirror.

mod runaway;
mod sample;
mod swing;

use self::runaway::Runaway;
use self::sample::{Position, WATCHED, WatchedValues, length, minus};
use self::swing::Swing;
use super::{Servo, Symptom};
use crate::pipeline::{Plan, UNLIMITED, flush};

/// The range that a mirror without limits is taken to have.
const NOMINAL_RANGE: f32 = 2.0;
/// A movement counts as the loop's own if everything else moved the mirror by less than this share of it.
const FOREIGN_SHARE: f32 = 0.3;

/// The most that a mode's gain counts as, since a predictor's gain of 1 says nothing of its pace. A stage that works alone
/// is taken to have this gain.
const USUAL_GAIN: f32 = 0.5;

/// The share of a peak that is remembered from one frame to the next.
const PEAK_KEPT: f32 = 0.999;

pub struct Divergence {
    /// The fewest frames for which either symptom must last. Zero turns both tests off.
    frames: u32,
    /// How many times the residual must grow in a runaway.
    ratio: f32,
    /// The mirror that it judges, and some of its actuators.
    mirror: usize,
    watched: Vec<usize>,
    /// The last frame's position and residual.
    last: Option<(Position, f32)>,
    runaway: Option<Runaway>,
    swing: Swing,
}

impl Divergence {
    pub fn new(plan: &Plan, mirror: usize, frames: u32, ratio: f32) -> Self {
        let actuators = plan.mirrors[mirror].rows.len();
        // Steps of the golden ratio fall into no row or column of a grid.
        let scattered =
            |index: usize| ((index as f64 * 0.618_033_988_75).fract() * actuators as f64) as usize;
        let watched = if actuators <= WATCHED {
            (0..actuators).collect()
        } else {
            (0..WATCHED).map(scattered).collect()
        };
        Self { frames, ratio, mirror, watched, last: None, runaway: None, swing: Swing::STILL }
    }

    pub fn set_rule(&mut self, frames: u32, ratio: f32) {
        self.frames = frames;
        self.ratio = ratio;
    }

    fn sample(&self, value: impl Fn(usize) -> f32) -> WatchedValues {
        let mut values = [0.0; WATCHED];
        for (place, &actuator) in values.iter_mut().zip(&self.watched) {
            *place = value(actuator);
        }
        values
    }

    /// Examines the state that a measured frame left, and returns the symptom that it shows, if any.
    /// `is_judged` is true only for a closed loop that has light.
    pub fn judge(&mut self, servo: &Servo, residual: f32, is_judged: bool) -> Option<Symptom> {
        let (plan, mirror) = (servo.plan(), &servo.plan().mirrors[self.mirror]);
        let [integrator, base, sent] =
            [&servo.law_state().integrator, &servo.state().inputs.base, servo.sent()]
                .map(|values| &values[mirror.rows.clone()]);
        let limits = &mirror.limits;
        let deformation = self.sample(|actuator| sent[actuator] - limits.flat[actuator]);
        let earlier = self.last.as_ref().filter(|_| is_judged).map_or([0.0; 2], |(last, _)| last.peaks);
        let peak = |now: f32, earlier: f32| {
            if now.is_finite() { flush(now.max(PEAK_KEPT * earlier)) } else { earlier }
        };
        let now = Position {
            integrator: self.sample(|actuator| integrator[actuator]),
            base: self.sample(|actuator| base[actuator]),
            peaks: [peak(length(&deformation), earlier[0]), peak(residual, earlier[1])],
            deformation,
        };
        let (last, last_residual) = self.last.replace((now, residual)).unwrap_or((now, residual));
        if !is_judged || self.frames == 0 || !residual.is_finite() {
            if self.runaway.take().is_some() {
                self.swing = Swing::STILL;
            }
            return None;
        }
        // No range is negative, so comparing their bits compares their values.
        let ranges = self
            .watched
            .iter()
            .map(|&actuator| (limits.max[actuator] - limits.min[actuator]).abs().to_bits());
        let widest = f32::from_bits(ranges.fold(0, u32::max));
        let range = if widest < UNLIMITED / 2.0 { widest } else { NOMINAL_RANGE };
        let step = minus(&now.integrator, &last.integrator);
        let foreign = length(&minus(&now.base, &last.base));

        let swinging = self.swing.follow(step, self.watched.len(), foreign, limits.slew, range);
        if swinging.is_some_and(|frames| frames >= self.frames) {
            return Some(Symptom::Oscillation);
        }
        let runaway = self.runaway.get_or_insert_with(|| Runaway::closing(last, residual));
        runaway.note_jump(last, [last_residual, residual], !self.swing.is_own());
        // A modal law or a stage may move the mirror whatever `control.gain` is.
        let of_modes = plan.modal.as_ref().map_or(0.0, |law| law.largest_gain.min(USUAL_GAIN));
        let built_in = plan.law_of(mirror).gain.abs().max(of_modes);
        let gain = if built_in == 0.0 && servo.has_stage() { USUAL_GAIN } else { built_in };
        let (frames, ratio) = runaway.follow(&now, residual, foreign, (gain, limits.slew), range)?;
        (frames >= self.frames && ratio > self.ratio).then_some(Symptom::WrongSign)
    }
}
