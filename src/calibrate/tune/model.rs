//! The loop of one mode, in theory. Frequencies are in cycles a frame.

use std::f64::consts::{FRAC_PI_2, TAU};

use rustfft::num_complex::Complex64;

/// The frequencies at which a curve is searched.
const STEPS: usize = 20_000;

/// `c[t] = leak * c[t-1] - gain * s[t]`, where `s[t]` sees `c[t - delay_frames]`.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub gain: f64,
    pub leak: f64,
    pub delay_frames: f64,
}

/// The two ages of command that a frame sees, each with its share: a mirror that moves during an
/// exposure is seen partly in each shape.
pub fn ages(delay_frames: f64) -> [(usize, f64); 2] {
    let (whole, fraction) = (delay_frames as usize, delay_frames.fract());
    [(whole, 1.0 - fraction), (whole + 1, fraction)]
}

/// What the sensor sees of a command.
pub fn lag(delay_frames: f64, frequency: f64) -> Complex64 {
    let part = |(age, share): (usize, f64)| Complex64::from_polar(share, -TAU * frequency * age as f64);
    ages(delay_frames).map(part).iter().sum()
}

/// Under this gain the loop is stable. That is exact for whole frames and no leak, and else on the safe side.
pub fn critical_gain(delay_frames: f64) -> f64 {
    2.0 * (FRAC_PI_2 / (2.0 * delay_frames - 1.0)).sin()
}

pub fn decibels(amplitude: f64) -> f64 {
    20.0 * amplitude.log10()
}

impl Model {
    /// The amplitude that is left of a disturbance.
    pub fn rejection(&self, frequency: f64) -> f64 {
        let difference = 1.0 - self.leak * Complex64::cis(-TAU * frequency);
        (difference / (difference + self.gain * lag(self.delay_frames, frequency))).norm()
    }

    fn curve(&self) -> impl Iterator<Item = (f64, f64)> {
        let frequencies = (1..=STEPS).map(|step| 0.5 * step as f64 / STEPS as f64);
        frequencies.map(|frequency| (frequency, self.rejection(frequency)))
    }

    /// Where the rejection first reaches 0 dB.
    pub fn crossover(&self) -> f64 {
        self.curve().find(|&(_, left)| left >= 1.0).map_or(0.5, |(frequency, _)| frequency)
    }

    /// Where a disturbance is amplified most, and by what factor.
    pub fn peak(&self) -> (f64, f64) {
        self.curve().fold((0.0, 0.0), |peak, point| if point.1 > peak.1 { point } else { peak })
    }
}
