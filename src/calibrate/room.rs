//! Finds how large a poke the mirror's limits allow. Nothing here sends anything to the mirror.

use super::poker::poked;
use crate::error::{Error, Result};
use crate::pipeline::{Limits, UNLIMITED};

/// Returns the narrowest range of any driven actuator. If none has a range, it returns 2, that of a simulated
/// mirror.
pub fn span(limits: &Limits) -> f32 {
    let ranges = limits.min.iter().zip(&limits.max).zip(limits.driven()).filter(|(_, driven)| *driven);
    let spans = ranges.map(|((min, max), _)| max - min).filter(|&span| span < UNLIMITED / 2.0);
    spans.reduce(f32::min).unwrap_or(2.0)
}

/// Converts `amplitude` to the f64 that prints the same: 0.1, and not 0.10000000149.
pub fn as_typed(amplitude: f32) -> f64 {
    amplitude.to_string().parse().unwrap_or(f64::NAN)
}

/// Rounds `value` to three significant digits with `round`.
fn three_digits(value: f32, round: fn(f64) -> f64) -> f32 {
    let unit = 10f64.powf(f64::from(value).log10().floor() - 2.0);
    if value > 0.0 { (round(f64::from(value) / unit) * unit) as f32 } else { 0.0 }
}

/// Returns the reason why the limits would alter this push or its pull, if they would.
fn limit_violation(limits: &Limits, pattern: &[f32], amplitude: f32) -> Option<Error> {
    [amplitude, -amplitude]
        .into_iter()
        .find_map(|amplitude| limits.admit(&poked(limits, pattern, amplitude)).err())
}

/// Returns the largest amplitude up to `wanted` at which the limits alter no pattern, and the error that
/// prevents a larger one.
fn largest_fit(
    limits: &Limits,
    patterns: impl Iterator<Item = Vec<f32>>,
    wanted: f32,
) -> (f32, Option<Error>) {
    let (mut largest, mut reason) = (wanted, None);
    for pattern in patterns {
        if limit_violation(limits, &pattern, largest).is_none() {
            continue;
        }
        reason = limit_violation(limits, &pattern, wanted);
        // Positive floats are ordered as their bits are, so this bisection ends on the largest float that
        // fits.
        let (mut fits, mut breaks) = (0, largest.to_bits());
        while breaks - fits > 1 {
            let middle = fits.midpoint(breaks);
            if limit_violation(limits, &pattern, f32::from_bits(middle)).is_none() {
                fits = middle;
            } else {
                breaks = middle;
            }
        }
        let [nearest, under] =
            [f64::round, f64::floor].map(|round| three_digits(f32::from_bits(fits), round));
        let nearest_fits = nearest < largest && limit_violation(limits, &pattern, nearest).is_none();
        largest = if nearest_fits { nearest } else { under };
    }
    (largest, reason)
}

/// Returns `wanted`, or as much of it as the limits allow. It is an error if they allow almost nothing.
pub fn room(limits: &Limits, patterns: impl Iterator<Item = Vec<f32>>, wanted: f32) -> Result<f32> {
    match largest_fit(limits, patterns, wanted) {
        (largest, Some(reason)) if largest < 1e-5 * span(limits) => Err(reason
            .about("the limits leave no room for a poke")
            .help("pokes go both ways from mirror.flat: move it off the limit, or list the actuator in mirror.dead")),
        (largest, _) => Ok(largest),
    }
}

/// Refuses an amplitude at which the limits would alter a poke.
pub fn admit(
    limits: &Limits,
    patterns: impl Iterator<Item = Vec<f32>> + Clone,
    amplitude: f32,
) -> Result<()> {
    let (largest, Some(reason)) = largest_fit(limits, patterns.clone(), amplitude) else { return Ok(()) };
    room(limits, patterns, amplitude)?;
    let error = reason.about(format!("the limits would alter a poke of {amplitude}"));
    Err(error.help(format!("the largest amplitude that fits is {largest}")))
}
