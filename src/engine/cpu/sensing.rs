//! Gives each group of columns its signal, from whichever sensor it belongs to.

use strehl_hw::{FrameRing, SlotView};

use super::Prepared;
use super::sense::{self, SensedGroup, Unfetched, Workspace};
use super::simd::Simd;
use crate::config::MOST_PARTS;
use crate::engine::Sources;
use crate::engine::columns::{Group, divides_signal};
use crate::engine::tables::LANES;
use crate::pipeline::Plan;

/// The cameras' frames, and one thread's memory for sensing them.
pub struct Sensing {
    simd: Simd,
    rings: Vec<FrameRing>,
    workspaces: Vec<Workspace>,
    pub sources: Sources,
    /// The `m` of each sensor for which this step has needed it.
    means: [Option<f32>; MOST_PARTS],
}

impl Sensing {
    pub fn new(plan: &Plan, rings: &[FrameRing], simd: Simd) -> Self {
        let workspaces = plan.sensors.iter().map(Workspace::for_sensor).collect();
        Self { simd, rings: rings.into(), workspaces, sources: Sources::default(), means: [None; MOST_PARTS] }
    }

    #[inline]
    fn frame(rings: &[FrameRing], sources: Sources, camera: usize) -> SlotView<'_> {
        rings[camera].view(sources.slots[camera].into())
    }

    /// The cache lines that a group will read.
    #[inline]
    pub fn lines<'a>(&self, prepared: &'a Prepared, group: usize) -> Unfetched<'a> {
        let Group { sensor, number, .. } = prepared.columns.groups[group];
        prepared.lines[sensor]
            .of_group(Self::frame(&self.rings, self.sources, prepared.plan.sensors[sensor].camera), number)
    }

    /// Measures a group. The lines of `ahead` are prefetched meanwhile.
    #[inline]
    pub fn measure(&mut self, prepared: &Prepared, group: usize, ahead: Unfetched) -> SensedGroup {
        let Group { sensor: index, number, .. } = prepared.columns.groups[group];
        let (sensor, zero) = (&prepared.plan.sensors[index], &prepared.tables.zeros[index]);
        let (frame, workspace) =
            (Self::frame(&self.rings, self.sources, sensor.camera), &mut self.workspaces[index]);
        let mut measure =
            |number, ahead| sense::measure(self.simd, sensor, zero, frame, number, ahead, workspace);
        let mut sensed = measure(number, ahead);
        if divides_signal(&prepared.plan, sensor) {
            // Each thread finds `m` for itself, which costs less than waiting for the others' flux would.
            let mean = *self.means[index].get_or_insert_with(|| {
                sense::mean_flux(sensor, |number| measure(number, Unfetched::NONE).flux)
            });
            for (signal, zero) in sensed.signal.0.iter_mut().zip(&zero[number * LANES..]) {
                *signal = if mean > 0.0 { *signal / mean - zero } else { 0.0 };
            }
        }
        if self.sources.leaves_out(index) {
            sensed.signal = Default::default();
        }
        sensed
    }

    /// Gets ready for the next step.
    pub fn clear(&mut self) {
        self.means = [None; MOST_PARTS];
    }
}
