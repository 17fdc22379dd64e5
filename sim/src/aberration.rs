//! Wavefronts that do not move with the wind.

use std::f64::consts::PI;

use crate::Design;
use crate::geometry::BenchGeometry;
use crate::random::{Random, RandomStream, normal};

/// The aberration that only the sensor sees.
pub(crate) fn of_sensor(design: &Design, geometry: &BenchGeometry) -> Vec<f32> {
    second_order(RandomStream::Aberration.seeded(design.seed), design.sensor_aberration_nm, geometry)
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
