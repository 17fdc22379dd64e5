//! Wavefronts that do not move with the wind.

use std::f64::consts::PI;

use crate::Design;
use crate::geometry::Geometry;
use crate::random::{Stream, normal};

/// The sensor's own aberration: a seeded mix of focus and both astigmatisms.
pub(crate) fn of_sensor(design: &Design, geometry: &Geometry) -> Vec<f32> {
    let mut random = Stream::Aberration.seeded(design.seed);
    let mix = [(); 3].map(|()| f64::from(normal(&mut random)));
    let norm = mix.iter().map(|part| part * part).sum::<f64>().sqrt();
    let [focus, upright, oblique] = mix.map(|part| part / norm * design.sensor_aberration_nm / 1000.0);
    let zernikes = |[x, y]: [f64; 2]| {
        focus * 3f64.sqrt() * (2.0 * (x * x + y * y) - 1.0)
            + 6f64.sqrt() * (upright * (x * x - y * y) + oblique * 2.0 * x * y)
    };
    geometry.points().map(|point| zernikes(point) as f32).collect()
}

/// A smooth step across the pupil that grows until both its sides are out of the mirror's reach. They
/// are level, so the actuators there saturate while the spots stay in their windows.
pub(crate) struct Overload {
    full_um: Vec<f32>,
}

impl Overload {
    const GROWTH_FRAMES: u64 = 200;

    pub(crate) fn new(design: &Design, geometry: &Geometry) -> Self {
        // The sum of the influence functions, with every actuator at 1.
        let reach_um = design.stroke_um * (PI / -design.coupling.ln()).max(1.0);
        Self { full_um: geometry.points().map(|[x, _]| (1.3 * reach_um * (3.0 * x).tanh()) as f32).collect() }
    }

    /// Adds what has grown in `frames` frames.
    pub(crate) fn add_to(&self, wavefront: &mut [f32], frames: u64) {
        let grown = frames.min(Self::GROWTH_FRAMES) as f32 / Self::GROWTH_FRAMES as f32;
        wavefront.iter_mut().zip(&self.full_um).for_each(|(path, full)| *path += grown * full);
    }
}
