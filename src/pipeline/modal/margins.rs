//! Whether one mode's closed loop is stable, also when the bench is not quite as its filter assumes.
//!
//! With `G` for the gain times F, `A = 1 - leak/z`, the plant `H` and the filter's model of it `D`, a disturbance is
//! left multiplied by `(A - G D) / (A + G (H - D))`. F is stable, so the loop is stable just if the denominator does
//! not wind round zero on the unit circle. That needs no roots, which a polynomial of this degree would lose.

use std::f64::consts::{FRAC_PI_4, PI, TAU};

use rustfft::num_complex::Complex64;
use serde::Serialize;

use super::{ModeFilter, delay_response};

/// A filter must be stable with each of these factors on the loop's gain, at each of these errors in its delay.
const GAIN_FACTORS: [f64; 3] = [1.0, 1.3, 0.7];
const DELAY_ERRORS_FRAMES: [f64; 3] = [0.5, -0.5, 0.0];
const EVEN_STEPS: usize = 512;
/// A curve that still turns quickly after so many halvings of a step passes through zero, as near as matters.
const MOST_HALVINGS: u32 = 24;

/// What the sensor really sees of a mode's command.
#[derive(Clone, Copy, Debug)]
pub struct Plant<'a> {
    pub gain: f64,
    pub delay_frames: f64,
    /// The mirror's measured response divided by that of the gain and the delay, at some rising frequencies.
    pub deviation: &'a [(f64, Complex64)],
}

/// How far a loop is from being unstable.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Margins {
    /// The factor by which the loop's gain can grow, to a tenth, up to 4.
    pub gain: f64,
    /// How far its delay can be off either way, to a tenth of a frame, up to 2.
    pub delay_frames: f64,
}

impl Plant<'_> {
    /// The plant that a filter's pseudo open loop is exact for. Without one, that is a gain of 1.
    pub fn assumed_by(filter: &ModeFilter, delay_frames: f64) -> Self {
        let gain = if filter.pseudo_open_loop == 0.0 { 1.0 } else { filter.pseudo_open_loop.into() };
        Self { gain, delay_frames, deviation: &[] }
    }

    pub fn response(&self, frequency: f64) -> Complex64 {
        let next = self.deviation.partition_point(|&(at, _)| at < frequency);
        let (from, low) = next.checked_sub(1).map_or((0.0, Complex64::ONE), |last| self.deviation[last]);
        let (to, high) = self.deviation.get(next).copied().unwrap_or((0.5, Complex64::ONE));
        let deviation = low + (high - low) * ((frequency - from) / (to - from));
        self.gain * delay_response(self.delay_frames, frequency) * deviation
    }

    /// No loop has a delay of under one frame.
    fn altered(&self, gain_factor: f64, delay_error_frames: f64) -> Self {
        Self {
            gain: self.gain * gain_factor,
            delay_frames: (self.delay_frames + delay_error_frames).max(1.0),
            ..*self
        }
    }
}

/// The angle through which `curve` turns between two frequencies, at which it has these values.
fn turn(
    curve: &impl Fn(f64) -> Complex64,
    from: (f64, Complex64),
    to: (f64, Complex64),
    halvings: u32,
) -> f64 {
    let angle = (to.1 * from.1.conj()).arg();
    if angle.abs() < FRAC_PI_4 || angle.is_nan() {
        return angle;
    }
    if halvings == 0 {
        return f64::NAN;
    }
    let frequency = (from.0 + to.0) / 2.0;
    let middle = (frequency, curve(frequency));
    turn(curve, from, middle, halvings - 1) + turn(curve, middle, to, halvings - 1)
}

impl ModeFilter {
    /// The numerator and the denominator of the share of a disturbance that the loop leaves. `delay_frames` is the
    /// law's own.
    pub fn rejection(&self, delay_frames: f64, plant: &Plant, frequency: f64) -> [Complex64; 2] {
        let response = self.response(frequency);
        let model = f64::from(self.pseudo_open_loop) * delay_response(delay_frames, frequency);
        let numerator = 1.0 - f64::from(self.leak) * Complex64::cis(-TAU * frequency) - response * model;
        [numerator, numerator + response * plant.response(frequency)]
    }

    /// Rising frequencies between which no resonance can hide.
    fn frequencies(&self) -> Vec<f64> {
        let mut frequencies: Vec<_> =
            (0..=EVEN_STEPS).map(|step| 0.5 * step as f64 / EVEN_STEPS as f64).collect();
        for pole in self.sections.iter().map(|section| section.outer_pole()) {
            let (centre, width) = (pole.arg().abs() / TAU, (1.0 - pole.norm()) / TAU);
            let offsets = (-2..16).map(|doublings| width * 2f64.powi(doublings));
            let around = offsets.flat_map(|offset| [centre - offset, centre + offset]).chain([centre]);
            frequencies.extend(around.filter(|frequency| (0.0..0.5).contains(frequency)));
        }
        frequencies.sort_by(f64::total_cmp);
        frequencies
    }

    pub fn is_stable_with(&self, delay_frames: f64, plant: &Plant) -> bool {
        let curve = |frequency| self.rejection(delay_frames, plant, frequency)[1];
        let points: Vec<_> =
            self.frequencies().into_iter().map(|frequency| (frequency, curve(frequency))).collect();
        let angle: f64 =
            points.array_windows().map(|&[from, to]| turn(&curve, from, to, MOST_HALVINGS)).sum();
        points[0].1.re > 0.0 && angle.abs() < PI / 2.0
    }

    /// Looks for a loop gain from 0.7 to 1.3 times the plant's, and a delay within half a frame of the plant's, at
    /// which the loop is unstable. Returns that factor and that delay.
    pub fn weak_point(&self, delay_frames: f64, plant: &Plant) -> Option<(f64, f64)> {
        let corners =
            DELAY_ERRORS_FRAMES.into_iter().flat_map(|error| GAIN_FACTORS.map(|factor| (factor, error)));
        corners
            .map(|(factor, error)| (factor, plant.altered(factor, error)))
            .find(|(_, altered)| !self.is_stable_with(delay_frames, altered))
            .map(|(factor, altered)| (factor, altered.delay_frames))
    }

    pub fn margins(&self, delay_frames: f64, plant: &Plant) -> Margins {
        let holds = |factor, error| self.is_stable_with(delay_frames, &plant.altered(factor, error));
        let tenths = |from: u32, to: u32| (from..=to).map(|tenths| f64::from(tenths) / 10.0);
        Margins {
            gain: tenths(10, 40).take_while(|&factor| holds(factor, 0.0)).last().unwrap_or(0.0),
            delay_frames: tenths(0, 20)
                .take_while(|&error| holds(1.0, error) && holds(1.0, -error))
                .last()
                .unwrap_or(0.0),
        }
    }
}
