//! Means, spreads and products of long vectors.

use super::image::quantile;
use crate::error::Result;
use crate::formats::reserve;

/// Running sums over vectors of one length.
pub struct Moments {
    sums: Vec<[f64; 2]>,
    count: usize,
}

impl Moments {
    pub fn new(len: usize) -> Self {
        Self { sums: vec![[0.0; 2]; len], count: 0 }
    }

    pub fn add<T: Into<f64>>(&mut self, values: impl IntoIterator<Item = T>) {
        for ([sum, squares], value) in self.sums.iter_mut().zip(values) {
            let value = value.into();
            *sum += value;
            *squares += value * value;
        }
        self.count += 1;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn means(&self) -> Vec<f32> {
        self.sums.iter().map(|[sum, _]| (sum / self.count as f64) as f32).collect()
    }

    /// Returns each element's standard deviation, which is zero if only one vector was added.
    pub fn deviations(&self) -> Vec<f32> {
        let count = self.count as f64;
        let variance =
            |[sum, squares]: &[f64; 2]| (squares - sum * sum / count).max(0.0) / (count - 1.0).max(1.0);
        self.sums.iter().map(|sums| variance(sums).sqrt() as f32).collect()
    }
}

pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

pub fn rms(values: &[f32]) -> f64 {
    (dot(values, values) / values.len() as f64).sqrt()
}

/// Returns the quantiles of the finite values at these shares, or zeros if no value is finite.
pub fn quantiles<const N: usize>(values: impl IntoIterator<Item = f32>, shares: [f64; N]) -> [f32; N] {
    let finite: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
    shares.map(|share| quantile(finite.iter().copied(), share))
}

pub fn median(values: impl IntoIterator<Item = f32>) -> f32 {
    quantiles(values, [0.5])[0]
}

/// Estimates the standard deviation of normal values about zero, in a way that a few outliers do not affect.
pub fn robust_rms(values: impl IntoIterator<Item = f32>) -> f32 {
    median(values.into_iter().map(f32::abs)) / 0.6745
}

/// The same values with the two axes exchanged.
pub fn transposed(values: &[f32], columns: usize) -> Result<Vec<f32>> {
    const BAND: usize = 64;
    let (rows, mut turned) = (values.len() / columns, reserve(values.len())?);
    turned.resize(values.len(), 0.0);
    for (band, first) in values.chunks(BAND * columns).zip((0..).step_by(BAND)) {
        for (column, line) in turned.chunks_mut(rows).enumerate() {
            line[first..]
                .iter_mut()
                .zip(band[column..].iter().step_by(columns))
                .for_each(|(to, &from)| *to = from);
        }
    }
    Ok(turned)
}
