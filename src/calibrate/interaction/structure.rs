//! Tells a saved matrix from noise where there is no repeat to compare it with.
//!
//! The condition number cannot do that, since a matrix of noise is well conditioned. But an actuator usually
//! moves few slopes, so most of a real matrix is its noise floor. Where an actuator moves them all, its response
//! resembles its neighbours'. The responses of modes do neither, but they are smooth across the pupil, or more
//! nearly orthogonal than chance makes them.

use crate::calibrate::statistics::{dot, robust_rms};
use crate::sorting::Sort;

/// The number of actuators whose responses are compared with each other.
const COMPARED: usize = 128;
/// At most this many actuators are used to estimate a slope's noise floor.
const SAMPLED: usize = 1024;
/// A matrix is no noise if it stands this many times above its noise floor,
const LEAST_CONTRAST: f64 = 1.5;
/// or if its responses are this many times more, or less, correlated than noise,
const LEAST_CORRELATION: f64 = 3.0;
/// or if its neighbouring slopes are this many times as alike as those of noise.
const LEAST_SMOOTHNESS: f64 = 4.0;
/// With fewer responses or slopes than these, a true matrix may look like noise.
const FEWEST_RESPONSES: usize = 8;
const FEWEST_SLOPES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resemblance {
    Responses,
    Noise,
    /// The matrix is too small to tell.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Structure {
    /// The power of the noise floor in one actuator's response.
    pub floor_power: f64,
    /// The mean square correlation between two responses, divided by its value for noise.
    pub correlation: f64,
    pub resemblance: Resemblance,
}

/// The mean square correlation between a response and itself one slope on, divided by its value for noise. Only the
/// slopes' signs count, so that a few large ones cannot decide it.
fn smoothness(rows: &[&[f32]]) -> f64 {
    let of_row = |row: &&[f32]| {
        let products = row.windows(2).map(|pair| f64::from(pair[0]) * f64::from(pair[1]));
        let signs = products.filter(|&product| product != 0.0).map(f64::signum);
        signs.clone().sum::<f64>().powi(2) / signs.count().max(1) as f64
    };
    rows.iter().map(of_row).sum::<f64>() / rows.len().max(1) as f64
}

/// `responses` is `[actuators, slopes]`.
pub fn examine(responses: &[f32], slopes: usize) -> Structure {
    let rows: Vec<_> = responses.chunks(slopes).filter(|row| row.iter().any(|&value| value != 0.0)).collect();
    let sample: Vec<_> = rows.iter().step_by(rows.len() / SAMPLED + 1).collect();
    let column = |slope: usize| sample.iter().map(move |row| row[slope]);
    let floor_power: f64 = (0..slopes).map(|slope| f64::from(robust_rms(column(slope))).powi(2)).sum();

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
    let live = compared.first().map_or(0, Vec::len);
    let correlation = live as f64 * squares.iter().sum::<f64>() / squares.len().max(1) as f64;

    // A stray value or two in a response, or a few strong responses, must not vouch for the whole matrix.
    let without_peaks = |row: &&[f32]| {
        let mut squares: Vec<_> = row.iter().map(|&value| f64::from(value).powi(2)).collect();
        squares.order_by(|a, b| b.total_cmp(a));
        squares[if slopes < FEWEST_SLOPES { 0 } else { 2 }..].iter().sum::<f64>()
    };
    let power = crate::calibrate::image::median(sample.iter().copied().map(without_peaks));
    let is_large = rows.len() >= FEWEST_RESPONSES && live >= FEWEST_SLOPES;
    let has_structure = power > floor_power * (1.0 + LEAST_CONTRAST.powi(2))
        || smoothness(&rows[..rows.len().min(COMPARED)])
            >= LEAST_SMOOTHNESS * (1.0 + 3.0 / rows.len().max(1) as f64)
        || is_large && !(1.0 / LEAST_CORRELATION..LEAST_CORRELATION).contains(&correlation);
    let resemblance = match () {
        () if rows.is_empty() => Resemblance::Noise,
        () if has_structure => Resemblance::Responses,
        () if is_large => Resemblance::Noise,
        () => Resemblance::Unknown,
    };
    Structure { floor_power, correlation, resemblance }
}

impl Resemblance {
    /// What to tell the user, unless the matrix looks as it should.
    pub fn doubt(self) -> Option<&'static str> {
        match self {
            Self::Responses => None,
            Self::Noise => Some(
                "the matrix cannot be told from noise: no response stands out, is smooth or resembles another. \
                 The mirror may have ignored its commands; `strehl calibrate interaction MATRIX --repeat MATRIX2` \
                 judges it by a second measurement",
            ),
            Self::Unknown => {
                Some("the matrix is too small to be told from noise by itself, and is accepted unjudged")
            }
        }
    }
}
