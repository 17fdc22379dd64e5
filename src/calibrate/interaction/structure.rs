//! Tells a saved matrix from noise where there is no repeat to compare it with.
//!
//! The condition number cannot do that, since a matrix of noise is well conditioned. But an actuator usually
//! moves few slopes, so most of a real matrix is its noise floor; and where an actuator moves them all, its
//! response resembles its neighbours'.

use crate::calibrate::statistics::{dot, robust_rms};

/// The number of actuators whose responses are compared with each other.
const COMPARED: usize = 128;
/// At most this many actuators are used to estimate a slope's noise floor.
const SAMPLED: usize = 1024;

/// Returns the power of the noise floor in one actuator's response, and the mean square correlation between
/// two responses divided by its value for noise. `responses` is `[actuators, slopes]`.
pub fn examine(responses: &[f32], slopes: usize) -> (f64, f64) {
    let rows: Vec<_> = responses.chunks(slopes).filter(|row| row.iter().any(|&value| value != 0.0)).collect();
    let sample: Vec<_> = rows.iter().step_by(rows.len() / SAMPLED + 1).collect();
    let column = |slope: usize| sample.iter().map(move |row| row[slope]);
    let noise_power = (0..slopes).map(|slope| f64::from(robust_rms(column(slope))).powi(2)).sum();

    // Slopes with little light are noisier than the rest, and must not count for more.
    let sizes: Vec<f32> =
        (0..slopes).map(|slope| column(slope).map(|value| value * value).sum::<f32>().sqrt()).collect();
    let levelled = |row: &&[f32]| -> Vec<f32> {
        row.iter().zip(&sizes).filter(|(_, size)| **size > 0.0).map(|(value, size)| value / size).collect()
    };
    let compared: Vec<_> =
        rows[rows.len().saturating_sub(COMPARED) / 2..].iter().take(COMPARED).map(levelled).collect();
    let powers: Vec<f64> = compared.iter().map(|row| dot(row, row).max(f64::MIN_POSITIVE)).collect();
    let pairs = (0..compared.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
    let squares: Vec<_> =
        pairs.map(|(a, b)| dot(&compared[a], &compared[b]).powi(2) / powers[a] / powers[b]).collect();
    let live = compared.first().map_or(0, Vec::len) as f64;
    (noise_power, live * squares.iter().sum::<f64>() / squares.len().max(1) as f64)
}
