//! Everything that turns frames into commands: the sensors, the matrix, the law and the mirrors.

use std::ops::Range;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use strehl_hw::PixelType;

use super::modal::{ModalLaw, StatedArrays};
use super::{Estimator, Geometry, Limits, Matrix, Measured};
use crate::config::Precision;

/// A whole parameter set. Clones share the arrays, and a live change makes a new plan.
///
/// A rig describes one sensor and one mirror, so both lists have one entry. The code that relies on this
/// says so by calling [`sensor`](Self::sensor) or [`mirror`](Self::mirror).
#[derive(Clone, Debug)]
pub struct Plan {
    /// The sensors, in the order of the matrix's columns.
    pub sensors: Arc<[SensorPlan]>,
    pub matrix: Arc<Matrix>,
    pub law: Law,
    /// The modal law, if there is one. The integrator of `law` keeps whatever its modes leave.
    pub modal: Option<Arc<ModalLaw>>,
    pub stated_modal: StatedArrays,
    /// The mirrors, in the order of the matrix's rows.
    pub mirrors: Arc<[MirrorPlan]>,
    pub measured: Measured,
}

/// One sensor's way from raw pixels to its signal.
#[derive(Clone, Debug)]
pub struct SensorPlan {
    pub geometry: Arc<Geometry>,
    pub dark: Arc<[f32]>,
    pub flat_field: Arc<[f32]>,
    pub threshold: f32,
    pub estimator: Estimator,
    /// A window with less flux than this counts as dark. Any other kind of sensor counts as dark if its `m`
    /// is less.
    pub flux_floor: f32,
    pub reference: Arc<[f32]>,
    pub offset: Arc<[f32]>,
    /// The columns of the matrix that this sensor's signal feeds.
    pub columns: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct MirrorPlan {
    pub limits: Arc<Limits>,
    /// The rows of the matrix that drive this mirror.
    pub rows: Range<usize>,
}

/// The control law's parameters: `c[t] = leak * c[t-1] - gain * (matrix @ slopes)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Law {
    pub gain: f32,
    pub leak: f32,
}

impl Law {
    /// The law in force: an open loop leaves the integrator as it is.
    pub fn when(self, closed: bool) -> Self {
        if closed { self } else { Self { gain: 0.0, leak: 1.0 } }
    }
}

impl SensorPlan {
    /// The arrays that have a value for each pixel: the dark, the flat field and, if there are any, the weights.
    pub fn pixel_maps(&self) -> [&[f32]; 3] {
        let weights = if let Estimator::WeightedGravity(weighting) = &self.estimator {
            &weighting.weights[..]
        } else {
            &[]
        };
        [&self.dark, &self.flat_field, weights]
    }

    /// See [`Estimator::flux_shares`].
    pub fn flux_shares(&self) -> Option<usize> {
        self.estimator.flux_shares(self.geometry.site_count())
    }

    /// The size of a large slope, which is about 1 unless the signal is the pixels' shares of the flux.
    pub fn slope_scale(&self) -> f64 {
        if let Estimator::Pixels = self.estimator { 2.0 / self.geometry.site_count() as f64 } else { 1.0 }
    }

    /// The reference plus the offset.
    pub fn zero(&self) -> impl Iterator<Item = f32> {
        self.reference.iter().zip(&*self.offset).map(|(reference, offset)| reference + offset)
    }
}

impl Plan {
    /// The plan of a rig with one sensor and one mirror.
    pub fn single(sensor: SensorPlan, matrix: Arc<Matrix>, law: Law, limits: Arc<Limits>) -> Self {
        let mirror = MirrorPlan { rows: 0..limits.flat.len(), limits };
        Self {
            sensors: [sensor].into(),
            matrix,
            law,
            modal: None,
            stated_modal: StatedArrays::default(),
            mirrors: [mirror].into(),
            measured: Measured::default(),
        }
    }

    /// The rig's one sensor.
    #[inline]
    pub fn sensor(&self) -> &SensorPlan {
        &self.sensors[0]
    }

    /// The rig's one mirror.
    #[inline]
    pub fn mirror(&self) -> &MirrorPlan {
        &self.mirrors[0]
    }

    pub fn sensor_mut(&mut self) -> &mut SensorPlan {
        &mut Arc::make_mut(&mut self.sensors)[0]
    }

    pub fn mirror_mut(&mut self) -> &mut MirrorPlan {
        &mut Arc::make_mut(&mut self.mirrors)[0]
    }

    /// Makes it a plan for frames of another pixel type. Nothing that was calibrated depends on that.
    pub fn set_pixel(&mut self, pixel: PixelType) {
        Arc::make_mut(&mut self.sensor_mut().geometry).format.pixel = pixel;
    }

    /// The length of all the sensors' signals together.
    #[inline]
    pub fn slopes(&self) -> usize {
        self.sensors.last().map_or(0, |sensor| sensor.columns.end)
    }

    /// How many actuators all the mirrors have together.
    #[inline]
    pub fn actuators(&self) -> usize {
        self.mirrors.last().map_or(0, |mirror| mirror.rows.end)
    }

    /// The reference plus the offset of every slope.
    pub fn zero(&self) -> Vec<f32> {
        self.sensors.iter().flat_map(SensorPlan::zero).collect()
    }

    /// Logs and returns the error of storing the matrix in f16, if it is stored so.
    pub fn report_rounding(&self) -> Option<f64> {
        let error = (self.matrix.precision() == Precision::F16).then(|| self.matrix.rounding_error())?;
        tracing::info!("the matrix is stored in f16: its worst row is off by {error:.1e} of its norm");
        Some(error)
    }

    /// The SHA-256 of the geometry and of every array of the calibration, in hexadecimal.
    pub fn hash(&self) -> String {
        let mut hash = Sha256::new();
        for sensor in self.sensors.iter() {
            hash.update(bytemuck::cast_slice(sensor.geometry.table()));
            for array in [&sensor.dark, &sensor.flat_field, &sensor.reference, &sensor.offset] {
                hash.update(bytemuck::cast_slice(array));
            }
        }
        hash.update(bytemuck::cast_slice(self.matrix.values()));
        for mirror in self.mirrors.iter() {
            hash.update(bytemuck::cast_slice(&mirror.limits.flat));
        }
        for weighting in self.sensors.iter().filter_map(|sensor| sensor.estimator.weighting()) {
            hash.update(bytemuck::cast_slice(&weighting.weights));
        }
        for correlation in self.sensors.iter().filter_map(|sensor| sensor.estimator.correlation()) {
            hash.update(bytemuck::cast_slice(&correlation.scene));
        }
        if let Some(modal) = &self.modal {
            hash.update(bytemuck::cast_slice(modal.newest.values()));
            for filter in &modal.filters {
                hash.update(bytemuck::cast_slice(&[
                    filter.gain,
                    filter.leak,
                    filter.limit,
                    filter.pseudo_open_loop,
                ]));
                hash.update(bytemuck::cast_slice(&filter.taps));
                filter.sections.iter().for_each(|section| hash.update(bytemuck::cast_slice(&section.row())));
            }
        }
        format!("{:x}", hash.finalize())
    }
}
