//! The control matrix, and how it is rounded for storage.

use std::path::Path;

use half::f16;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::Stamp;
use super::arrays::{check_finite, subject};
use super::{ActuatorMap, MatrixLayout, Role};
use crate::config::{ControlConfig, Precision, SlopeOrder, key};
use crate::error::{About, Result, ensure};
use crate::formats::reserve;

/// A control matrix of `[actuators, slopes]`, all of whose values are finite.
#[derive(Debug)]
pub struct Matrix {
    values: Vec<f32>,
    slopes: usize,
    precision: Precision,
    /// Each row's scale, by which the stored row is multiplied to give the true one. In f16 it is the power
    /// of two that puts the row's largest value near the top of the format, so that no row underflows. In f32
    /// it is 1.
    scales: Vec<f32>,
}

impl Matrix {
    pub fn new(mut values: Vec<f32>, slopes: usize, precision: Precision) -> Result<Self> {
        let shape = [values.len() / slopes, slopes];
        check_finite(&mut values, &shape)?;
        let scale = |row: &[f32]| match precision {
            Precision::F32 => 1.0,
            Precision::F16 => {
                let largest = row.iter().fold(super::TINY, |largest, value| value.abs().max(largest));
                f32::from_bits(largest.to_bits() & 0x7f80_0000) / 16384.0
            }
        };
        let scales = values.chunks_exact(slopes).map(scale).collect();
        Ok(Self { values, slopes, precision, scales })
    }

    /// Reads `control.matrix`, which is `path`. `actuators` is the mirror's count, if that is known.
    pub fn load(
        path: &Path,
        control: &ControlConfig,
        map: Option<&ActuatorMap>,
        slopes: usize,
        actuators: Option<usize>,
    ) -> Result<Self> {
        let subject = subject(key::control::matrix.name, path);
        let is_plain = control.slope_order.is_none_or(|order| order == SlopeOrder::Blocks)
            && control.slope_mask.is_none();
        ensure!(
            is_plain || Stamp::read(path).about(&subject)?.actuators.is_none(),
            "{subject} was written by strehl, with all x and then all y, but control.slope_order or control.slope_mask is set";
            "unset them with it, as in `strehl ctl set matrix=FILE slope_order= slope_mask=`"
        );
        let layout = MatrixLayout {
            transpose: control.transpose,
            slope_order: control.slope_order,
            slope_mask: control.slope_mask.as_deref(),
            map,
            slopes: Some(slopes),
            actuators,
        };
        Self::new(layout.read(Role::Control, path, &subject)?.values, slopes, control.precision)
            .about(subject)
    }

    /// Makes a matrix of random values, which corrects nothing. They are small enough that slopes of one
    /// pixel saturate no actuator.
    pub fn seeded(actuators: usize, slopes: usize, precision: Precision, seed: u64) -> Result<Self> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let size = 0.02 / (slopes as f32).sqrt();
        let mut values = reserve(actuators * slopes).about("the seeded matrix")?;
        values.extend((0..actuators * slopes).map(|_| size * (random.random::<f32>() - 0.5)));
        Self::new(values, slopes, precision)
    }

    /// The same values, to be stored in another precision.
    pub fn with_precision(&self, precision: Precision) -> Result<Self> {
        let mut values = reserve(self.values.len()).about("the control matrix")?;
        values.extend_from_slice(&self.values);
        Self::new(values, self.slopes, precision)
    }

    pub fn actuators(&self) -> usize {
        self.scales.len()
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The values as they were given, before any rounding.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn row(&self, actuator: usize) -> &[f32] {
        &self.values[actuator * self.slopes..][..self.slopes]
    }

    pub fn scale(&self, actuator: usize) -> f32 {
        self.scales[actuator]
    }

    /// The size of one stored value.
    pub fn value_bytes(&self) -> usize {
        match self.precision {
            Precision::F32 => 4,
            Precision::F16 => 2,
        }
    }

    /// The row that the engines really apply.
    pub fn rounded_row(&self, actuator: usize) -> impl Iterator<Item = f32> {
        let scale = self.scale(actuator);
        self.row(actuator).iter().map(move |&value| match self.precision {
            Precision::F32 => value,
            Precision::F16 => f16::from_f32(value / scale).to_f32() * scale,
        })
    }

    /// The norm of the rounding error over the norm of the row, for the worst row.
    pub fn rounding_error(&self) -> f64 {
        let error = |actuator| {
            let pairs = self.row(actuator).iter().zip(self.rounded_row(actuator));
            let (lost, all) = pairs.fold((0.0, f64::MIN_POSITIVE), |(lost, all), (&given, rounded)| {
                (lost + f64::from(given - rounded).powi(2), all + f64::from(given).powi(2))
            });
            (lost / all).sqrt()
        };
        (0..self.actuators()).map(error).fold(0.0, f64::max)
    }
}
