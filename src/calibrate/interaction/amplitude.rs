//! Chooses the largest poke amplitude at which the sensor's response is still linear.

use crate::calibrate::poker::{Effort, Response};
use crate::calibrate::room::{room, span};
use crate::calibrate::statistics::dot;
use crate::calibrate::{Meter, Patterns, Poker};
use crate::error::Result;
use crate::pipeline::Limits;

/// The largest poke that is ever chosen, as a share of the actuators' range.
const LARGEST_SHARE: f32 = 0.04;
/// The number of doublings from the first trial to the largest poke.
const DOUBLINGS: i32 = 6;
/// The loss of response from one amplitude to its double that still counts as linear.
const LINEAR_LOSS: f64 = 0.03;
/// The signal-to-noise ratio that the averaging aims at.
const WANTED_SNR: f64 = 30.0;
/// The lowest signal-to-noise ratio at which linearity can be judged.
const CLEAR_SNR: f64 = 2.0;
const TRIAL: Effort = Effort { frames: 4, repeats: 2 };
const MOST_FRAMES: f64 = 32.0;

fn snr(responses: &[Response]) -> f64 {
    let signal: f64 = responses.iter().map(Response::signal_power).sum();
    let noise: f64 = responses.iter().map(|response| response.noise_power).sum();
    if signal > 0.0 { (signal / noise).sqrt() } else { 0.0 }
}

/// Returns the fraction by which the responses to small pokes exceed those to large ones, or `None` if noise
/// hides it.
pub(super) fn nonlinearity(small: &[Response], large: &[Response]) -> Option<f64> {
    let shared: f64 = small.iter().zip(large).map(|(small, large)| dot(&small.slopes, &large.slopes)).sum();
    let own: f64 = large.iter().map(Response::signal_power).sum();
    (snr(small).min(snr(large)) >= CLEAR_SNR).then(|| shared / own - 1.0)
}

/// Returns how far the two sets of responses differ in size and shape, beyond what noise could explain,
/// relative to the responses to large pokes.
pub(super) fn distortion(small: &[Response], large: &[Response]) -> f64 {
    let excess = |(small, large): (&Response, &Response)| {
        let apart: f64 = small.slopes.iter().zip(&large.slopes).map(|(a, b)| f64::from(a - b).powi(2)).sum();
        apart - 2.0 * (small.noise_power + large.noise_power)
    };
    let own: f64 = large.iter().map(Response::signal_power).sum();
    (small.iter().zip(large).map(excess).sum::<f64>() / own).max(0.0).sqrt()
}

/// Returns the largest amplitude that [`Choice::climb`] may try. It sends nothing to the mirror.
pub fn ceiling(limits: &Limits, patterns: &Patterns) -> Result<f32> {
    room(limits, patterns.all(), LARGEST_SHARE * span(limits))
}

/// An amplitude, and what a trial of a few patterns showed at it.
pub struct Choice {
    pub amplitude: f32,
    pub snr: f64,
    responses: Vec<Response>,
}

impl Choice {
    pub fn try_out(
        probe: &mut dyn Poker,
        meter: &mut Meter,
        patterns: &Patterns,
        amplitude: f32,
    ) -> Result<Self> {
        let poke = |index| probe.push_pull(meter, &patterns.pattern(index), amplitude, TRIAL);
        let responses = patterns.sample().into_iter().map(poke).collect::<Result<Vec<_>>>()?;
        Ok(Self { amplitude, snr: snr(&responses), responses })
    }

    /// Doubles a very small poke until the response falls short of doubling, or it reaches `ceiling`.
    pub fn climb(
        probe: &mut dyn Poker,
        meter: &mut Meter,
        patterns: &Patterns,
        ceiling: f32,
    ) -> Result<Self> {
        let mut chosen = Self::try_out(probe, meter, patterns, ceiling / 2f32.powi(DOUBLINGS))?;
        for _ in 0..DOUBLINGS {
            let next = Self::try_out(probe, meter, patterns, 2.0 * chosen.amplitude)?;
            let uncertainty = 0.1 / chosen.snr;
            if nonlinearity(&chosen.responses, &next.responses)
                .is_some_and(|loss| loss > LINEAR_LOSS + uncertainty)
            {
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
