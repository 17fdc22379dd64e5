//! Everything that turns frames into commands: the sensors, the matrix, the law and the mirrors.

use std::ops::Range;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use strehl_hw::{FrameFormat, PixelType};

use super::modal::{ModalLaw, StatedArrays};
use super::{Estimator, Geometry, Limits, Matrix, Measured, Offloads, OpenLoop};
use crate::config::{Config, Precision};

/// A whole parameter set. Clones share the arrays, and a live change makes a new plan.
///
/// Code that is for one sensor or one mirror says so by calling [`sensor`](Self::sensor) or [`mirror`](Self::mirror), and
/// is given a [`part`](Self::part) of a plan that has several.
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
    pub open_loop: Option<Arc<OpenLoop>>,
    pub offloads: Offloads,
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
    /// Its sites, among those of all the sensors.
    pub sites: Range<usize>,
    /// The number of the camera that it reads.
    pub camera: usize,
    /// Whether the loop carries on without it while it is late or dark.
    pub is_optional: bool,
    /// Its camera gives one frame for so many of the loop's.
    pub every: u32,
}

#[derive(Clone, Debug)]
pub struct MirrorPlan {
    pub limits: Arc<Limits>,
    /// The rows of the matrix that drive this mirror.
    pub rows: Range<usize>,
    /// Its own gain and leak, where it does not take the plan's.
    pub gain: Option<f32>,
    pub leak: Option<f32>,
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

impl MirrorPlan {
    /// A first mirror, with the plan's gain and leak.
    pub fn first(limits: Arc<Limits>) -> Self {
        Self { rows: 0..limits.flat.len(), limits, gain: None, leak: None }
    }
}

/// Counts the `rows` that have landed of a frame of this `height` as rows of a frame of the `common` height, which
/// is no less. Cameras of different sizes can then share one count.
pub fn common_rows(rows: usize, height: usize, common: usize) -> usize {
    (rows * common).div_ceil(height)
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
        Self::of_parts(vec![sensor], matrix, law, vec![MirrorPlan::first(limits)])
    }

    /// Joins sensors and mirrors, and gives each its place after those before it.
    pub fn of_parts(
        mut sensors: Vec<SensorPlan>,
        matrix: Arc<Matrix>,
        law: Law,
        mut mirrors: Vec<MirrorPlan>,
    ) -> Self {
        let take = |end: &mut usize, count: usize| std::mem::replace(end, *end + count)..*end;
        let [mut columns, mut sites, mut rows] = [0; 3];
        for sensor in &mut sensors {
            sensor.columns = take(&mut columns, sensor.geometry.slopes());
            sensor.sites = take(&mut sites, sensor.geometry.site_count());
        }
        for mirror in &mut mirrors {
            mirror.rows = take(&mut rows, mirror.limits.flat.len());
        }
        Self {
            sensors: sensors.into(),
            matrix,
            law,
            modal: None,
            stated_modal: StatedArrays::default(),
            mirrors: mirrors.into(),
            open_loop: None,
            offloads: Offloads::default(),
            measured: Measured::default(),
        }
    }

    /// The plan of one of its sensors and one of its mirrors, with their blocks of the matrices.
    pub fn part(&self, sensor: usize, mirror: usize) -> Self {
        if !self.has_several() {
            return self.clone();
        }
        let (sensor, mirror) = (&self.sensors[sensor], &self.mirrors[mirror]);
        let values =
            mirror.rows.clone().flat_map(|row| &self.matrix.row(row)[sensor.columns.clone()]).copied();
        let matrix = Matrix::new(values.collect(), sensor.columns.len(), self.matrix.precision())
            .expect("a part of a matrix is finite");
        let alone = SensorPlan { camera: 0, is_optional: false, every: 1, ..sensor.clone() };
        let mut part = Self::single(alone, matrix.into(), self.law_of(mirror), mirror.limits.clone());
        part.measured.interaction = self.measured.interaction.as_ref().map(|whole| {
            sensor
                .columns
                .clone()
                .flat_map(|slope| &whole[slope * self.actuators()..][mirror.rows.clone()])
                .copied()
                .collect()
        });
        part
    }

    pub fn has_several(&self) -> bool {
        self.sensors.len() > 1 || self.mirrors.len() > 1
    }

    /// The numbers of the mirrors that no offload drives.
    pub fn correcting_mirrors(&self) -> impl Iterator<Item = usize> {
        (0..self.mirrors.len())
            .filter(|&mirror| self.offloads.list.iter().all(|offload| offload.to != mirror))
    }

    /// See [`Config::finest_mirror`].
    pub fn finest_mirror(&self, config: &Config) -> usize {
        config.finest_mirror(|mirror| self.mirrors[mirror].rows.len())
    }

    pub fn law_of(&self, mirror: &MirrorPlan) -> Law {
        Law { gain: mirror.gain.unwrap_or(self.law.gain), leak: mirror.leak.unwrap_or(self.law.leak) }
    }

    /// Whether the sums of the matrix product are divided by `m`. With several sensors, each one's signal is divided
    /// by its own before the product.
    pub fn divides_sums(&self) -> bool {
        self.sensors.len() == 1 && self.sensors[0].flux_shares().is_some()
    }

    /// The format of each camera's frames.
    pub fn formats(&self) -> Vec<FrameFormat> {
        let reader = |camera| self.sensors.iter().find(|sensor| sensor.camera == camera);
        (0..).map_while(reader).map(|sensor| sensor.geometry.format).collect()
    }

    /// The size of one frame of every camera together.
    pub fn frame_bytes(&self) -> usize {
        self.formats().iter().map(|format| format.bytes()).sum()
    }

    /// How many [`common_rows`] a whole frame has.
    #[inline]
    pub fn height(&self) -> usize {
        self.sensors.iter().map(|sensor| sensor.geometry.format.height).max().unwrap_or(0)
    }

    /// How many sites all the sensors have together.
    pub fn sites(&self) -> usize {
        self.sensors.last().map_or(0, |sensor| sensor.sites.end)
    }

    /// Lays an array of each mirror's limits end to end.
    pub fn joined(&self, array: impl Fn(&Limits) -> &[f32]) -> Vec<f32> {
        self.mirrors.iter().flat_map(|mirror| array(&mirror.limits)).copied().collect()
    }

    pub fn flat(&self) -> Vec<f32> {
        self.joined(|limits| &limits.flat)
    }

    /// See [`Limits::driven`].
    pub fn driven(&self) -> Vec<bool> {
        self.mirrors.iter().flat_map(|mirror| mirror.limits.driven()).collect()
    }

    /// Whether every mirror may stand in its part of `shape`. Allocates nothing.
    pub fn allows(&self, shape: &[f32]) -> bool {
        self.mirrors.iter().all(|mirror| mirror.limits.allows(&shape[mirror.rows.clone()]))
    }

    /// The rig's one sensor.
    #[inline]
    pub fn sensor(&self) -> &SensorPlan {
        debug_assert_eq!(self.sensors.len(), 1);
        &self.sensors[0]
    }

    /// The rig's one mirror.
    #[inline]
    pub fn mirror(&self) -> &MirrorPlan {
        debug_assert_eq!(self.mirrors.len(), 1);
        &self.mirrors[0]
    }

    pub fn sensor_mut(&mut self) -> &mut SensorPlan {
        &mut Arc::make_mut(&mut self.sensors)[0]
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
        if let Some(open_loop) = &self.open_loop {
            hash.update(bytemuck::cast_slice(&open_loop.product));
        }
        hash.update(bytemuck::cast_slice(&self.offloads.matrix));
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
