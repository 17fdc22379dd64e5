//! Fits a predictor to one mode's pseudo open-loop signal. Frequencies are in cycles per frame.
//!
//! The predictor is the newest value, plus a weighted sum of the last steps between values, plus what a resonance at
//! each vibration line makes of those steps. It is linear in the weights, so least squares find them. Working on steps
//! keeps the large, slow part of the turbulence out of the fit, and fixes what the predictor does with a constant.
//!
//! A penalty on the predictor's own response gives it its margins. Each strength of the penalty, and each width of
//! the resonances, gives a candidate. The one that does best on frames that it was not fitted on wins, if it is stable.

use rustfft::num_complex::Complex64;
use strehl_linalg::{Dense, convolve, dot, gram, solve};

use crate::calibrate::tune::model::ages;
use crate::pipeline::modal::{ModeFilter, Plant, Section};
use crate::sorting::Sort;

/// How many of the last steps have a weight. The filter then has one tap more.
const STEPS: usize = 31;
/// The distances from the unit circle at which the resonances' poles are tried.
const DAMPINGS: [f64; 3] = [0.08, 0.03, 0.01];
/// The strengths of the penalty, as multiples of the noise's variance.
const PENALTIES: [f64; 8] = [0.03, 0.5, 1.5, 4.0, 12.0, 40.0, 150.0, 1000.0];
/// An error in the loop's gain acts on the response itself, and one in its delay on the response's steps.
const PENALTY_WEIGHTS: [f64; 2] = [0.3, 1.0];
/// Each step to a stronger penalty may cost this share of the variance, since it buys margin.
const PRICE_OF_MARGIN: f64 = 0.004;
/// A filter has forgotten how it was started after so many frames.
pub const SETTLING_FRAMES: usize = 384;
/// A predictor lets go of a constant by as much as this share of the noise, so that nothing builds up on the mirror.
const LEAK_OVER_NOISE: f64 = 0.07;
const LEAST_LEAK: f64 = 1e-4;

/// What is known of one mode's loop.
pub struct ModeLoop<'a> {
    pub plant: Plant<'a>,
    /// The share of a constant that the mode's integrator leaves.
    pub static_share: f64,
}

fn mean_square(values: &[f64]) -> f64 {
    dot(values, values) / values.len() as f64
}

/// The steps between a signal's values. The first is zero.
fn steps(signal: &[f64]) -> Vec<f64> {
    [0.0].into_iter().chain(signal.array_windows().map(|[before, now]| now - before)).collect()
}

/// The variance of a signal's white part. Its third differences hold little else.
fn noise_variance(signal: &[f64]) -> f64 {
    mean_square(&steps(&steps(&steps(signal)))[3..]) / 20.0
}

fn add(sum: &mut [f64], terms: &[f64]) {
    sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

/// Divides a polynomial in `1/z` by the pair of its roots that Newton's method finds from `near`. Returns that pair's
/// own polynomial, or `None` if there is no such pair.
fn split_off_roots(polynomial: &mut Vec<f64>, near: Complex64) -> Option<[f64; 3]> {
    let newton = |root: Complex64| {
        let horner =
            |(value, slope): (Complex64, Complex64), &next: &f64| (value * root + next, slope * root + value);
        let (value, slope) = polynomial.iter().fold((Complex64::ZERO, Complex64::ZERO), horner);
        root - value / slope
    };
    let root = (0..60).fold(near, |root, _| newton(root));
    let pair = [1.0, -2.0 * root.re, root.norm_sqr()];
    for at in 0..polynomial.len() - 2 {
        polynomial[at + 1] -= pair[1] * polynomial[at];
        polynomial[at + 2] -= pair[2] * polynomial[at];
    }
    let remainder = polynomial.split_off(polynomial.len() - 2);
    (mean_square(&remainder) < 1e-14 * mean_square(polynomial)).then_some(pair)
}

/// The fixed part of a predictor.
struct Form {
    /// What it makes of a constant.
    constant: f64,
    /// The poles of each resonance.
    poles: Vec<[f32; 2]>,
}

impl Form {
    /// The sums of products of the signals that get a weight and, last, of what they must add up to, for the
    /// predictor to give `wanted`. They leave out the first frames.
    fn products(&self, signal: &[f64], wanted: &[f64], first: usize) -> Dense {
        let (steps, frames) = (steps(signal), wanted.len() - first);
        let mut rows: Vec<f64> = Vec::with_capacity((STEPS + 2 * self.poles.len() + 1) * frames);
        (0..STEPS).for_each(|age| rows.extend(&steps[first - age..][..frames]));
        for &a in &self.poles {
            let resonance = ModeFilter {
                sections: vec![Section { a, ..Section::PLAIN }],
                ..ModeFilter::integrator(1.0, 0.0)
            };
            let ringing = resonance.filtered(&steps);
            (0..2).for_each(|age| rows.extend(&ringing[first - age..][..frames]));
        }
        rows.extend((first..wanted.len()).map(|frame| wanted[frame] - self.constant * signal[frame]));
        gram(Dense::new(rows, frames).view())
    }

    /// The taps and the sections of the predictor with these weights. Each section gets the zeros that lie next to its
    /// poles, which keeps every number in it moderate enough for single precision.
    fn filter(&self, weights: &[f64]) -> Option<ModeFilter> {
        let (mut numerator, mut denominator) = (weights[..STEPS].to_vec(), vec![1.0]);
        for (&[a1, a2], weights) in self.poles.iter().zip(weights[STEPS..].chunks(2)) {
            let own = [1.0, a1.into(), a2.into()];
            numerator = convolve(&numerator, &own);
            add(&mut numerator, &convolve(&denominator, weights));
            denominator = convolve(&denominator, &own);
        }
        let mut taps = convolve(&numerator, &[1.0, -1.0]);
        add(&mut taps, &convolve(&denominator, &[self.constant]));
        let section = |&a: &[f32; 2]| {
            let zeros = split_off_roots(&mut taps, Section { a, ..Section::PLAIN }.outer_pole())?;
            Some(Section { b: zeros.map(|value| value as f32), a })
        };
        let sections = self.poles.iter().map(section).collect::<Option<_>>()?;
        let taps = taps.into_iter().map(|tap| tap as f32).collect();
        let mut filter = ModeFilter { taps, sections, ..ModeFilter::integrator(1.0, 0.0) };
        let rounding = self.constant / filter.response(0.0).re;
        filter.taps.iter_mut().for_each(|tap| *tap = (f64::from(*tap) * rounding) as f32);
        Some(filter)
    }
}

/// The weights that minimise the misfit plus `strength` times the penalty. Both are as [`Form::products`] gives them.
fn weights(misfit: &Dense, penalty: &Dense, strength: f64) -> Option<Vec<f64>> {
    let count = misfit.rows() - 1;
    let row = |row: usize| (0..count).map(move |at| misfit.row(row)[at] + strength * penalty.row(row)[at]);
    let solved =
        solve(Dense::new((0..count).flat_map(row).collect(), count), Dense::new(row(count).collect(), count));
    Some(solved.ok()?.values().to_vec())
}

impl ModeLoop<'_> {
    /// The mean square that the sensor would measure of `open` under a predictor, from frame `first` on.
    pub fn variance_under(&self, predictor: &ModeFilter, open: &[f64], first: usize) -> f64 {
        let open = &open[first - SETTLING_FRAMES..];
        let (predicted, ages) = (predictor.filtered(open), ages(self.plant.delay_frames));
        let left = |frame: usize| {
            open[frame] - ages.iter().map(|(age, share)| share * predicted[frame - age]).sum::<f64>()
        };
        mean_square(&(SETTLING_FRAMES..open.len()).map(left).collect::<Vec<_>>())
    }

    fn candidates(
        &self,
        fitted: &[f64],
        form: &Form,
        noise_variance: f64,
    ) -> impl Iterator<Item = (usize, ModeFilter)> {
        let ages = ages(self.plant.delay_frames);
        let ahead = |frame: usize| ages.iter().map(|(age, share)| share * fitted[frame + age]).sum();
        let wanted: Vec<f64> = (0..fitted.len() - ages[1].0).map(ahead).collect();
        let misfit = form.products(fitted, &wanted, SETTLING_FRAMES);

        // An impulse and its steps, side by side, with room for each to die away.
        let mut impulses = vec![0.0; 2 * (STEPS + SETTLING_FRAMES)];
        let [plain, stepped] = PENALTY_WEIGHTS.map(f64::sqrt);
        impulses[STEPS] = plain;
        impulses[2 * STEPS + SETTLING_FRAMES..][..2].copy_from_slice(&[stepped, -stepped]);
        let penalty = form.products(&impulses, &vec![0.0; impulses.len()], STEPS);

        let unit = noise_variance * (wanted.len() - SETTLING_FRAMES) as f64;
        PENALTIES.into_iter().enumerate().filter_map(move |(rank, strength)| {
            let filter = form.filter(&weights(&misfit, &penalty, strength * unit)?)?;
            let gain = self.plant.gain;
            Some((rank, ModeFilter { gain: gain.recip() as f32, pseudo_open_loop: gain as f32, ..filter }))
        })
    }

    /// Fits predictors on the frames before `held_out`, with a resonance at each of `lines`, and judges them on the
    /// rest. Returns the best that is stable and leaves less variance than `to_beat`, with the variance that it leaves.
    pub fn best_predictor(
        &self,
        open: &[f64],
        held_out: usize,
        lines: &[f64],
        to_beat: f64,
    ) -> Option<(ModeFilter, f64)> {
        let (fitted, noise_variance) = (&open[..held_out], noise_variance(open));
        let leak = (LEAK_OVER_NOISE * (noise_variance / mean_square(open)).sqrt())
            .min(self.static_share)
            .max(LEAST_LEAK);
        let with_lines = DAMPINGS.iter().filter(|_| !lines.is_empty());
        let poles =
            with_lines.map(|damping| lines.iter().map(|&line| Section::poles(line, 1.0 - damping)).collect());
        let mut judged = Vec::new();
        for form in [Vec::new()].into_iter().chain(poles).map(|poles| Form { constant: 1.0 - leak, poles }) {
            for (rank, filter) in self.candidates(fitted, &form, noise_variance) {
                let variance = self.variance_under(&filter, open, held_out);
                if variance < to_beat {
                    judged.push((variance * (1.0 - PRICE_OF_MARGIN * rank as f64), filter, variance));
                }
            }
        }
        judged.order_by(|a, b| a.0.total_cmp(&b.0));
        let mut best_first = judged.into_iter().map(|(_, filter, variance)| (filter, variance));
        best_first.find(|(filter, _)| filter.weak_point(self.plant.delay_frames, &self.plant).is_none())
    }
}
