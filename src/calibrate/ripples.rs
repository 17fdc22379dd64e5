//! Measures how far the mirror has moved against the sensor since its calibration.
//!
//! A ripple is a cosine or a sine across the mirror. On a mirror that has moved, the sensor sees each as a mixture
//! of the two, and the mixture's angle is the shift. No derivative of the interaction matrix is needed, so this
//! holds for either sensor, and up to two pitches.

use std::f64::consts::TAU;

use rustfft::num_complex::Complex64;

use super::Outcome;
use crate::pipeline::{Limits, Places};

const CYCLES_PER_PITCH: f64 = 0.2;
/// A smaller shift costs no Strehl ratio that anyone would notice.
const HARMLESS_PITCHES: f64 = 0.1;

/// The cosine and the sine along x, and then along y. Each has a value for each actuator.
pub struct Ripples(pub [Vec<f64>; 4]);

#[derive(Clone, Copy, Debug)]
pub struct Registration {
    /// The shift along the x and y of the actuators' places.
    pub shift_pitches: [f64; 2],
    /// The size of the sensor's answer, divided by what the calibration expects.
    pub gain: f64,
}

/// One ripple as it was played: the signal that the calibration expects, and the one that was measured.
pub type Answer = [Vec<Complex64>; 2];

impl Ripples {
    pub fn new(places: &Places, limits: &Limits) -> Self {
        let (pitch, is_driven) = (places.mean_pitch(), limits.driven());
        let ripple = |index: usize| {
            let phase = |place: [f64; 2]| {
                TAU * (CYCLES_PER_PITCH * place[index / 2] / pitch - (index % 2) as f64 / 4.0)
            };
            let height = |actuator| {
                places.of(actuator).filter(|_| is_driven[actuator]).map_or(0.0, |place| phase(place).cos())
            };
            (0..places.len()).map(height).collect()
        };
        Self(std::array::from_fn(ripple))
    }
}

impl Registration {
    /// `signals` has what the calibration expects of each ripple by itself. In a closed loop, the ripple that was
    /// played comes with whatever the loop made of it, so each answer has an expected signal of its own.
    pub fn fit(signals: &[Vec<f64>; 4], answers: &[Answer; 4]) -> Self {
        let along = |axis: usize| {
            let [cosine, sine] = [&signals[2 * axis], &signals[2 * axis + 1]];
            let dot = strehl_linalg::dot;
            let (cc, cs, ss) = (dot(cosine, cosine), dot(cosine, sine), dot(sine, sine));
            let mixture = |signal: &[Complex64]| {
                let [c, s] = [cosine, sine]
                    .map(|ripple| signal.iter().zip(ripple).map(|(a, b)| a * b).sum::<Complex64>());
                [ss * c - cs * s, cc * s - cs * c]
            };
            let [[first, first_seen], [second, second_seen]] = [2 * axis, 2 * axis + 1]
                .map(|ripple| answers[ripple].each_ref().map(|signal| mixture(signal)));
            // These are the columns of the matrix that takes the expected mixtures to the measured ones.
            let determinant = first[0] * second[1] - second[0] * first[1];
            let of_cosine = [0, 1]
                .map(|part| ((first_seen[part] * second[1] - second_seen[part] * first[1]) / determinant).re);
            let of_sine = [0, 1]
                .map(|part| ((second_seen[part] * first[0] - first_seen[part] * second[0]) / determinant).re);
            Complex64::new(of_cosine[0] + of_sine[1], of_cosine[1] - of_sine[0]) / 2.0
        };
        let turns = [0, 1].map(along);
        Self {
            shift_pitches: turns.map(|turn| turn.arg() / (TAU * CYCLES_PER_PITCH)),
            gain: turns[0].norm().midpoint(turns[1].norm()),
        }
    }

    /// Adds the shift to an outcome. Returns what to do about it, if it does harm.
    pub fn describe(&self, outcome: &mut Outcome) -> Option<String> {
        let [x, y] = self.shift_pitches;
        outcome.figure("mirror_shift_pitches", self.shift_pitches);
        outcome.line("mirror", format!("shifted by {x:+.2}, {y:+.2} pitches against the sensor"));
        (x.hypot(y) > HARMLESS_PITCHES).then(|| {
            format!("the mirror has moved by {:.2} pitches against the sensor: realign it, or run `strehl calibrate interaction`", x.hypot(y))
        })
    }
}
