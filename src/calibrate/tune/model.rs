//! The theoretical model of one mode's loop. Frequencies are in cycles per frame.

use std::f64::consts::{FRAC_PI_2, TAU};

use rustfft::num_complex::Complex64;

use crate::pipeline::modal::delay_response;

/// The number of frequencies at which a curve is searched.
const STEPS: usize = 20_000;

/// `c[t] = leak * c[t-1] - gain * s[t]`, where `s[t]` sees `c[t - delay_frames]`.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub gain: f64,
    pub leak: f64,
    pub delay_frames: f64,
}

/// Returns the ages, in frames, of the two commands that a frame sees, each with its share. A mirror that
/// moves during an exposure is seen partly in each shape.
pub fn ages(delay_frames: f64) -> [(usize, f64); 2] {
    let (whole, fraction) = (delay_frames as usize, delay_frames.fract());
    [(whole, 1.0 - fraction), (whole + 1, fraction)]
}

/// Returns the gain under which the loop is stable. It is exact for a delay of whole frames and no leak, and
/// otherwise errs on the safe side.
pub fn critical_gain(delay_frames: f64) -> f64 {
    2.0 * (FRAC_PI_2 / (2.0 * delay_frames - 1.0)).sin()
}

pub fn decibels(amplitude: f64) -> f64 {
    20.0 * amplitude.log10()
}

impl Model {
    /// Returns the share of a disturbance's amplitude that the loop leaves at this frequency.
    pub fn rejection(&self, frequency: f64) -> f64 {
        let difference = 1.0 - self.leak * Complex64::cis(-TAU * frequency);
        (difference / (difference + self.gain * delay_response(self.delay_frames, frequency))).norm()
    }

    fn curve(&self) -> impl Iterator<Item = (f64, f64)> {
        let frequencies = (1..=STEPS).map(|step| 0.5 * step as f64 / STEPS as f64);
        frequencies.map(|frequency| (frequency, self.rejection(frequency)))
    }

    /// Returns the frequency at which the rejection first reaches 0 dB.
    pub fn crossover(&self) -> f64 {
        self.curve().find(|&(_, left)| left >= 1.0).map_or(0.5, |(frequency, _)| frequency)
    }

    /// Returns the frequency at which a disturbance is amplified most, and the factor.
    pub fn peak(&self) -> (f64, f64) {
        self.curve().fold((0.0, 0.0), |peak, point| if point.1 > peak.1 { point } else { peak })
    }
}
