//! The wavefront that a tip-tilt stage adds: a plane, which is the same in every direction.

use crate::Design;
use crate::geometry::BenchGeometry;

#[derive(Clone)]
pub(crate) struct TipTiltStage {
    /// For each actuator at 1, the optical path at the pupil's edge of high x and at that of high y.
    edges_um: [[f32; 2]; Self::ACTUATORS],
    /// The place of each column or row, in pupil radii from the centre.
    radii: Vec<f32>,
}

impl TipTiltStage {
    pub(crate) const ACTUATORS: usize = 2;

    pub(crate) fn new(design: &Design, geometry: &BenchGeometry) -> Self {
        let edge_um = |(actuator, axis): (usize, [f64; 2])| {
            let works = design.mirror_responds && !design.dead_actuators.contains(&actuator);
            let stroke_um = if works { design.stroke_um } else { 0.0 };
            design.flip_and_turn(axis).map(|part| (part * stroke_um) as f32)
        };
        Self {
            edges_um: [(0, [1.0, 0.0]), (1, [0.0, 1.0])].map(edge_um),
            radii: geometry.points().take(geometry.samples).map(|[x, _]| x as f32).collect(),
        }
    }

    /// Adds the plane for `command`, times `sign`. An actuator stops at -1 and at 1.
    pub(crate) fn add_to(&self, wavefront: &mut [f32], command: &[f32], sign: f32) {
        let [first, second] = [0, 1].map(|actuator| command[actuator].clamp(-1.0, 1.0) * sign);
        let [tip_um, tilt_um] =
            [0, 1].map(|axis| first * self.edges_um[0][axis] + second * self.edges_um[1][axis]);
        for (row, y) in wavefront.chunks_exact_mut(self.radii.len()).zip(&self.radii) {
            row.iter_mut().zip(&self.radii).for_each(|(path, x)| *path += tip_um * x + tilt_um * y);
        }
    }
}
