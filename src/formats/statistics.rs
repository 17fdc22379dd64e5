//! The range and the mean of an array of any length.

use serde::Serialize;

use super::ImageReader;
use crate::error::Result;

const PIECE_VALUES: u64 = 1 << 16;

/// The statistics of an array's finite values. The figures are `None` if it has no finite value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Statistics {
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub mean: Option<f64>,
    pub not_finite: u64,
}

impl Statistics {
    pub fn of(mut reader: ImageReader, progress: &mut dyn FnMut(u64, u64)) -> Result<Self> {
        let (total, mut piece) = (reader.count(), Vec::new());
        let (mut min, mut max) = (f64::INFINITY, f64::NEG_INFINITY);
        let (mut sum, mut finite) = (0.0, 0u64);
        // Each value is scaled before it is summed, so that even the largest values cannot overflow the sum.
        // The weight is a power of two, so the scaling rounds nothing.
        let weight = 0.5f64.powi(total.ilog2() as i32 + 1);
        for first in (0..total).step_by(PIECE_VALUES as usize) {
            piece.resize(PIECE_VALUES.min(total - first) as usize, 0.0);
            reader.read(&mut piece, |value| value)?;
            let mut part = 0.0;
            for &value in piece.iter().filter(|value| value.is_finite()) {
                min = min.min(value);
                max = max.max(value);
                part += weight * value;
                finite += 1;
            }
            sum += part;
            progress(first + piece.len() as u64, total);
        }
        let [min, max, mean] =
            [min, max, sum / finite as f64 / weight].map(|figure| (finite > 0).then_some(figure));
        Ok(Self { min, max, mean, not_finite: total - finite })
    }
}
