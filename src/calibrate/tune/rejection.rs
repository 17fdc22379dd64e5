//! Measures the rejection curve and the delay, from the loop's response to a sum of sines.
//!
//! The sum repeats, and whole periods are transformed, so each sine is one spectral line. What repeats with
//! the sum is the response, and what scatters from period to period is turbulence and noise, which gives
//! every figure its error. At low frequencies the command is nearly all turbulence, which can repeat for a
//! while by chance. The slopes have little of it there, so they decide which lines count, and give those
//! points of the curve.

use std::f64::consts::{PI, TAU};

use rustfft::num_complex::Complex64;
use serde::Serialize;

use super::model::{Model, decibels};
use crate::error::{Result, ensure};
use crate::pipeline::modal::delay_response;

/// The period of the sum of sines, in frames.
pub const PERIOD: usize = 256;
const LONGEST_DELAY: f64 = 64.0;
/// A line counts if it stands this many standard errors above zero.
const LEAST_STANDARD_ERRORS: f64 = 4.0;
const FEWEST_LINES: usize = 10;
/// The least relative error of a line. No real mirror follows the model more closely than this.
const TOLERANCE: f64 = 0.02;

/// Returns each sine's number of cycles in a period. They are about evenly spaced in their logarithm, up to
/// 0.4 of the frame rate.
fn cycles() -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), |&cycles| Some(cycles + 1 + cycles / 10))
        .take_while(|&cycles| 5 * cycles <= 2 * PERIOD)
}

/// Returns one period of the sum, scaled to a peak of 1. Schroeder's phases keep the peak low relative to the
/// sines.
pub fn sines() -> Vec<f64> {
    let count = cycles().count() as f64;
    let at = |frame: usize| {
        let phase = |(line, cycles)| {
            TAU * (cycles * frame) as f64 / PERIOD as f64 + PI * (line * line) as f64 / count
        };
        cycles().enumerate().map(|(line, cycles): (usize, usize)| phase((line, cycles)).sin()).sum::<f64>()
    };
    let peak = (0..PERIOD).map(|frame| at(frame).abs()).fold(0.0, f64::max);
    (0..PERIOD).map(|frame| at(frame) / peak).collect()
}

/// Returns the spectrum of each whole period of a signal's frame-to-frame differences. Differencing keeps a
/// drift out of the lines.
fn spectra(signal: &[f64]) -> Vec<Vec<Complex64>> {
    let fft = strehl_linalg::forward_fft(PERIOD);
    let steps: Vec<Complex64> = signal.windows(2).map(|pair| (pair[1] - pair[0]).into()).collect();
    let mut spectra: Vec<_> = steps.chunks_exact(PERIOD).map(<[_]>::to_vec).collect();
    spectra.iter_mut().for_each(|spectrum| fft.process(spectrum));
    spectra
}

/// One sine in the command sent and in what the sensor measured, as fractions of the disturbance.
struct ProbeLine {
    frequency: f64,
    sent: Complex64,
    seen: Complex64,
    /// The variances and the covariance are those of `sent` and `seen`, which are means over the periods.
    sent_variance: f64,
    seen_variance: f64,
    covariance: Complex64,
}

impl ProbeLine {
    fn new(frequency: f64, periods: &[(Complex64, Complex64)]) -> Self {
        let count = periods.len() as f64;
        let sent = periods.iter().map(|period| period.0).sum::<Complex64>() / count;
        let seen = periods.iter().map(|period| period.1).sum::<Complex64>() / count;
        let scatter = |product: fn(Complex64, Complex64) -> Complex64| {
            periods.iter().map(|period| product(period.0 - sent, period.1 - seen)).sum::<Complex64>()
                / (count * (count - 1.0))
        };
        Self {
            frequency,
            sent,
            seen,
            sent_variance: scatter(|sent, _| sent * sent.conj()).re,
            seen_variance: scatter(|_, seen| seen * seen.conj()).re,
            covariance: scatter(|sent, seen| seen * sent.conj()),
        }
    }

    /// Returns one over the variance of `seen - response * sent`. The covariance matters, because the loop
    /// feeds the noise of one into the other.
    fn weight(&self, response: Complex64) -> f64 {
        let noise = self.seen_variance + response.norm_sqr() * self.sent_variance
            - 2.0 * (self.covariance * response.conj()).re;
        1.0 / (noise.max(0.0) + TOLERANCE.powi(2) * self.seen.norm_sqr()).max(f64::MIN_POSITIVE)
    }

    /// Whether the command shows the disturbance. The slopes must confirm it, or else a line would count just
    /// when turbulence had enlarged it.
    fn is_clear_in_command(&self, optical_gain: f64) -> bool {
        self.sent.norm().min(self.seen.norm() / optical_gain)
            > LEAST_STANDARD_ERRORS * self.sent_variance.sqrt()
    }

    fn is_clear_in_slopes(&self) -> bool {
        self.seen.norm() > LEAST_STANDARD_ERRORS * self.seen_variance.sqrt()
    }

    /// Measures the rejection from the command or from the slopes, whichever has the smaller variance.
    /// `response` is what the sensor sees of a command at this frequency.
    fn rejection(&self, response: f64) -> Option<MeasuredRejection> {
        let from_command = (self.sent.norm(), self.sent_variance);
        let from_slopes = (self.seen.norm() / response, self.seen_variance / response.powi(2));
        let (left, variance) = if from_slopes.1 < from_command.1 { from_slopes } else { from_command };
        let error = (variance / 2.0).sqrt() / left;
        (left > LEAST_STANDARD_ERRORS * variance.sqrt()).then_some(MeasuredRejection {
            frequency: self.frequency,
            left,
            error,
        })
    }
}

/// What is left of one sine, and its standard error as a fraction of that.
struct MeasuredRejection {
    frequency: f64,
    left: f64,
    error: f64,
}

/// Returns the value from `low` to `high` at which `cost` is least. It searches a grid, and then two finer
/// ones.
fn minimise(low: f64, high: f64, steps: usize, cost: impl Fn(f64) -> f64) -> f64 {
    let (mut from, mut to, mut best) = (low, high, low);
    for steps in [steps, 20, 20] {
        let step = (to - from) / steps as f64;
        let costs = (0..=steps).map(|index| from + index as f64 * step).map(|value| (value, cost(value)));
        best = costs.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(best, |lowest| lowest.0);
        from = (best - step).max(low);
        to = (best + step).min(high);
    }
    best
}

/// Returns the optical gain that fits best for this delay, and the misfit that it leaves.
fn fit_optical_gain(lines: &[&ProbeLine], delay_frames: f64) -> (f64, f64) {
    let (mut along, mut power, mut total) = (0.0, 0.0, 0.0);
    for line in lines {
        let (weight, expected) =
            (line.weight(line.seen / line.sent), delay_response(delay_frames, line.frequency) * line.sent);
        along += weight * (line.seen * expected.conj()).re;
        power += weight * expected.norm_sqr();
        total += weight * line.seen.norm_sqr();
    }
    (along / power, 1.0 - along * along / (power * total))
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct RejectionPoint {
    pub frequency_hz: f64,
    pub rejection_db: f64,
    /// One standard error.
    pub error_db: f64,
    pub model_db: f64,
}

#[derive(Clone, Debug)]
pub struct Rejection {
    pub rate_hz: f64,
    /// The fitted model. Its gain is that of the whole loop, the optical gain included.
    pub model: Model,
    /// What the sensor sees of a command, divided by what the calibration expects.
    pub optical_gain: f64,
    /// The fraction of the sensor's answer, in power, that a delay does not explain.
    pub unexplained: f64,
    /// The sensor's answer divided by what the gain and the delay explain, at some rising frequencies.
    pub deviation: Vec<(f64, Complex64)>,
    pub points: Vec<RejectionPoint>,
}

impl Rejection {
    /// Fits the model to consecutive frames in which [`sines`] times `amplitude` was played. `sent` and
    /// `seen` are the amount of one mode in the command and in the slopes.
    pub fn fit(sent: &[f64], seen: &[f64], amplitude: f64, leak: f64, rate_hz: f64) -> Result<Self> {
        let played: Vec<f64> =
            sines().iter().cycle().take(PERIOD + 1).map(|value| value * amplitude).collect();
        let (played, sent, seen) = (spectra(&played).remove(0), spectra(sent), spectra(seen));
        let line = |cycles: usize| {
            let size = played[cycles].norm();
            let periods: Vec<_> = sent
                .iter()
                .zip(&seen)
                .map(|(sent, seen)| (sent[cycles] / size, seen[cycles] / size))
                .collect();
            ProbeLine::new(cycles as f64 / PERIOD as f64, &periods)
        };
        let all: Vec<ProbeLine> = cycles().map(line).collect();
        let mut ratios: Vec<f64> = all.iter().map(|line| line.seen.norm() / line.sent.norm()).collect();
        ratios.sort_by(f64::total_cmp);
        let rough_optical_gain = ratios[ratios.len() / 2];
        let lines: Vec<&ProbeLine> =
            all.iter().filter(|line| line.is_clear_in_command(rough_optical_gain)).collect();
        let answers = lines.iter().filter(|line| line.is_clear_in_slopes()).count();
        ensure!(
            answers >= FEWEST_LINES,
            "the sensor shows only {answers} of the disturbance's {} frequencies above its noise", cycles().count();
            "raise --amplitude or --frames; if the sensor cannot see the mirror, neither helps"
        );
        let delay_frames = minimise(1.0, LONGEST_DELAY, 630, |delay| fit_optical_gain(&lines, delay).1);
        let (optical_gain, unexplained) = fit_optical_gain(&lines, delay_frames);
        let response =
            |line: &ProbeLine| (optical_gain * delay_response(delay_frames, line.frequency)).norm();
        let measured: Vec<MeasuredRejection> =
            all.iter().filter_map(|line| line.rejection(response(line))).collect();
        let misfit = |gain| {
            let model = Model { gain, leak, delay_frames };
            let square = |sine: &MeasuredRejection| {
                (sine.left / model.rejection(sine.frequency)).ln().powi(2)
                    / (sine.error.powi(2) + TOLERANCE.powi(2))
            };
            measured.iter().map(square).sum()
        };
        let model = Model { gain: minimise(0.0, 2.0, 400, misfit), leak, delay_frames };
        let point = |sine: &MeasuredRejection| RejectionPoint {
            frequency_hz: sine.frequency * rate_hz,
            rejection_db: decibels(sine.left),
            error_db: decibels(1.0 + sine.error),
            model_db: decibels(model.rejection(sine.frequency)),
        };
        // Only what exceeds twice a line's error is taken for the mirror's own.
        let deviation = |line: &&ProbeLine| {
            let (response, expected) =
                (line.seen / line.sent, optical_gain * delay_response(delay_frames, line.frequency));
            let (off, error) = (response - expected, line.weight(response).sqrt().recip() / line.sent.norm());
            (line.frequency, 1.0 + off * (1.0 - 2.0 * error / off.norm()).max(0.0) / expected)
        };
        let deviation = lines.iter().map(deviation).filter(|(_, ratio)| ratio.is_finite()).collect();
        Ok(Self {
            rate_hz,
            model,
            optical_gain,
            unexplained,
            deviation,
            points: measured.iter().map(point).collect(),
        })
    }

    /// Returns the rms distance of the points from the model, counting only what exceeds twice their errors.
    ///
    /// The point furthest above the model is left out. A vibration or a line of the wind can fall on one sine and repeat
    /// with it, whereas a fault of the loop shows in several.
    pub fn misfit_db(&self) -> f64 {
        let excess = |point: &RejectionPoint| {
            ((point.rejection_db - point.model_db).abs() - 2.0 * point.error_db).max(0.0).powi(2)
        };
        let above = self.points.iter().filter(|point| point.rejection_db > point.model_db);
        let squares = self.points.iter().map(excess).sum::<f64>() - above.map(excess).fold(0.0, f64::max);
        (squares.max(0.0) / self.points.len() as f64).sqrt()
    }

    pub fn crossover_hz(&self) -> f64 {
        self.model.crossover() * self.rate_hz
    }

    /// The peak's frequency, and its height in dB.
    pub fn peak(&self) -> (f64, f64) {
        let (frequency, factor) = self.model.peak();
        (frequency * self.rate_hz, decibels(factor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn misfit_db(off_db: &[f64]) -> f64 {
        let point = |number| RejectionPoint {
            frequency_hz: number as f64,
            rejection_db: off_db.get(number).copied().unwrap_or(0.0),
            error_db: 1.0,
            model_db: 0.0,
        };
        let (model, points) =
            (Model { gain: 0.4, leak: 1.0, delay_frames: 2.0 }, (0..25).map(point).collect());
        Rejection { rate_hz: 1e3, model, optical_gain: 1.0, unexplained: 0.0, deviation: Vec::new(), points }
            .misfit_db()
    }

    #[test]
    fn one_sine_that_the_air_has_enlarged_is_no_misfit_but_two_are() {
        assert_eq!(misfit_db(&[12.0]), 0.0);
        assert_eq!(misfit_db(&[12.0, 12.0]), 2.0);
        assert_eq!(misfit_db(&[-12.0]), 2.0);
    }
}
