//! Chooses a poke's amplitude from the sensor's answer: as large as it stays linear for.

use crate::calibrate::probe::{Effort, Response};
use crate::calibrate::room::{room, span};
use crate::calibrate::statistics::dot;
use crate::calibrate::{Meter, Patterns, Probe};
use crate::error::Result;
use crate::pipeline::Limits;

/// The largest poke that is ever chosen, as a share of the actuators' range.
const LARGEST: f32 = 0.04;
/// How many times the first trial may be doubled to reach it.
const DOUBLINGS: i32 = 6;
/// The loss of response from one amplitude to its double that still counts as linear.
const LINEAR: f64 = 0.03;
/// The signal to noise that the averaging aims at, and the least at which linearity can be told.
const WANTED_SNR: f64 = 30.0;
const CLEAR_SNR: f64 = 2.0;
const TRIAL: Effort = Effort { frames: 4, repeats: 2 };
const MOST_FRAMES: f64 = 32.0;

fn snr(responses: &[Response]) -> f64 {
    let signal: f64 = responses.iter().map(Response::signal_power).sum();
    let noise: f64 = responses.iter().map(|response| response.noise_power).sum();
    if signal > 0.0 { (signal / noise).sqrt() } else { 0.0 }
}

/// How much larger the responses to small pokes are than those to large ones. `None` if noise hides it.
pub(super) fn nonlinearity(small: &[Response], large: &[Response]) -> Option<f64> {
    let shared: f64 = small.iter().zip(large).map(|(small, large)| dot(&small.slopes, &large.slopes)).sum();
    let own: f64 = large.iter().map(Response::signal_power).sum();
    (snr(small).min(snr(large)) >= CLEAR_SNR).then(|| shared / own - 1.0)
}

/// How far the two differ in size and shape, beyond all that noise could do, against the large ones.
pub(super) fn distortion(small: &[Response], large: &[Response]) -> f64 {
    let excess = |(small, large): (&Response, &Response)| {
        let apart: f64 = small.slopes.iter().zip(&large.slopes).map(|(a, b)| f64::from(a - b).powi(2)).sum();
        apart - 2.0 * (small.noise_power + large.noise_power)
    };
    let own: f64 = large.iter().map(Response::signal_power).sum();
    (small.iter().zip(large).map(excess).sum::<f64>() / own).max(0.0).sqrt()
}

/// The most that [`Choice::climb`] may try. Sends nothing.
pub fn ceiling(limits: &Limits, patterns: &Patterns) -> Result<f32> {
    room(limits, patterns.all(), LARGEST * span(limits))
}

/// An amplitude, and what a trial of a few patterns showed at it.
pub struct Choice {
    pub amplitude: f32,
    pub snr: f64,
    responses: Vec<Response>,
}

impl Choice {
    pub fn try_out(
        probe: &mut Probe,
        meter: &mut Meter,
        patterns: &Patterns,
        amplitude: f32,
    ) -> Result<Self> {
        let poke = |index| probe.push_pull(meter, &patterns.pattern(index), amplitude, TRIAL);
        let responses = patterns.sample().into_iter().map(poke).collect::<Result<Vec<_>>>()?;
        Ok(Self { amplitude, snr: snr(&responses), responses })
    }

    /// Doubles a very small poke until the response falls short of doubling, or it reaches `ceiling`.
    pub fn climb(probe: &mut Probe, meter: &mut Meter, patterns: &Patterns, ceiling: f32) -> Result<Self> {
        let mut chosen = Self::try_out(probe, meter, patterns, ceiling / 2f32.powi(DOUBLINGS))?;
        for _ in 0..DOUBLINGS {
            let next = Self::try_out(probe, meter, patterns, 2.0 * chosen.amplitude)?;
            let doubt = 0.1 / chosen.snr;
            if nonlinearity(&chosen.responses, &next.responses).is_some_and(|loss| loss > LINEAR + doubt) {
                break;
            }
            chosen = next;
        }
        Ok(chosen)
    }

    /// Whether the matrix will be clear without long averaging.
    pub fn is_ample(&self) -> bool {
        self.snr >= WANTED_SNR / 2.0
    }

    /// How many frames to average at each push and pull.
    pub fn frames(&self, repeats: usize) -> usize {
        let tried = (TRIAL.frames * TRIAL.repeats) as f64;
        (tried * (WANTED_SNR / self.snr).powi(2) / repeats as f64).ceil().clamp(1.0, MOST_FRAMES) as usize
    }
}
