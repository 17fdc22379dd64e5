//! Wavefronts that do not move with the wind.

use std::f64::consts::PI;

use crate::Design;
use crate::field::RADIANS_PER_ARCSEC;
use crate::geometry::BenchGeometry;
use crate::random::{Random, RandomStream, normal};

/// The aberration that only the sensor sees.
pub(crate) fn of_sensor(design: &Design, geometry: &BenchGeometry) -> Vec<f32> {
    second_order(
        RandomStream::Aberration.seeded(design.seed_of_camera()),
        design.sensor_aberration_nm,
        geometry,
    )
}

/// The aberration that only the science camera sees, if there is one.
pub(crate) fn of_science(design: &Design, geometry: &BenchGeometry) -> Option<Vec<f32>> {
    let rms_nm = design.science_aberration_nm;
    (rms_nm > 0.0)
        .then(|| second_order(RandomStream::ScienceAberration.seeded(design.seed), rms_nm, geometry))
}

/// A random mix of focus and both astigmatisms.
fn second_order(mut random: Random, rms_nm: f64, geometry: &BenchGeometry) -> Vec<f32> {
    let mix = [(); 3].map(|()| f64::from(normal(&mut random)));
    let norm = mix.iter().map(|part| part * part).sum::<f64>().sqrt();
    let [focus, upright, oblique] = mix.map(|part| part / norm * rms_nm / 1000.0);
    let zernikes = |[x, y]: [f64; 2]| {
        focus * 3f64.sqrt() * (2.0 * (x * x + y * y) - 1.0)
            + 6f64.sqrt() * (upright * (x * x - y * y) + oblique * 2.0 * x * y)
    };
    geometry.points().map(|point| zernikes(point) as f32).collect()
}

/// The tilt of a pointing error, which grows linearly to its full size.
pub(crate) struct PointingError {
    full_um: Vec<f32>,
    ramp_s: f64,
}

impl PointingError {
    /// Returns `None` if the telescope points true.
    pub(crate) fn of(design: &Design, geometry: &BenchGeometry) -> Option<Self> {
        let radius_um = design.diameter_m / 2.0 * 1e6;
        let [tip_um, tilt_um] = design.pointing_arcsec.map(|arcsec| arcsec * RADIANS_PER_ARCSEC * radius_um);
        (design.pointing_arcsec != [0.0; 2]).then(|| Self {
            full_um: geometry.points().map(|[x, y]| (tip_um * x + tilt_um * y) as f32).collect(),
            ramp_s: design.pointing_ramp_s,
        })
    }

    /// Adds the tilt, at the size that it has at `time_s`.
    pub(crate) fn add_to(&self, wavefront: &mut [f32], time_s: f64) {
        let grown = if time_s < self.ramp_s { (time_s / self.ramp_s) as f32 } else { 1.0 };
        wavefront.iter_mut().zip(&self.full_um).for_each(|(path, full)| *path += grown * full);
    }
}

/// A smooth step across the pupil that grows until both its sides are out of the mirror's reach. The
/// sides are level, so the actuators there saturate while the spots stay in their windows.
pub(crate) struct SaturatingStep {
    full_um: Vec<f32>,
}

impl SaturatingStep {
    const GROWTH_FRAMES: u64 = 200;

    pub(crate) fn new(design: &Design, geometry: &BenchGeometry) -> Self {
        // The reach is the sum of the influence functions, with every actuator at 1.
        let reach_um = design.stroke_um * (PI / -design.coupling.ln()).max(1.0);
        Self { full_um: geometry.points().map(|[x, _]| (1.3 * reach_um * (3.0 * x).tanh()) as f32).collect() }
    }

    /// Adds the step, at the height that it has after growing for `frames` frames.
    pub(crate) fn add_to(&self, wavefront: &mut [f32], frames: u64) {
        let grown = frames.min(Self::GROWTH_FRAMES) as f32 / Self::GROWTH_FRAMES as f32;
        wavefront.iter_mut().zip(&self.full_um).for_each(|(path, full)| *path += grown * full);
    }
}
