//! The path that the sensor and the science camera share: the atmosphere, and then the mirror.

use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::aberration::SaturatingStep;
use crate::atmosphere::Atmosphere;
use crate::geometry::BenchGeometry;
use crate::surface::Surface;
use crate::vibration::{Amounts, zernike};
use crate::{Design, Fault};

/// Everything but the command that decides the wavefront of a star frame.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct StarConditions {
    pub(crate) period: u64,
    /// How long the step of [`Fault::Saturation`] has grown.
    pub(crate) overload_frames: u64,
    /// This is -1 under [`Fault::WrongSign`], and otherwise 1.
    pub(crate) mirror_sign: f64,
    pub(crate) vibrations: Amounts,
}

/// Computes the star's wavefront. A clone shares the turbulence, and so gives the same wavefronts on
/// another thread.
#[derive(Clone)]
pub(crate) struct Beam {
    pub(crate) period_s: f64,
    atmosphere: Arc<Atmosphere>,
    overload: Option<Arc<SaturatingStep>>,
    /// Each vibration's mode.
    shapes: Arc<[Vec<f32>]>,
    pub(crate) surface: Surface,
}

impl Beam {
    pub(crate) fn new(design: &Design, geometry: &BenchGeometry, period: Duration) -> Self {
        let saturates = design.fault == Some(Fault::Saturation);
        Self {
            period_s: period.as_secs_f64(),
            atmosphere: Arc::new(Atmosphere::new(design, geometry)),
            overload: saturates.then(|| Arc::new(SaturatingStep::new(design, geometry))),
            shapes: design.vibrations.iter().map(|line| zernike(line.mode, geometry)).collect(),
            surface: Surface::new(design, geometry),
        }
    }

    /// Writes the star's wavefront before the mirror, and after it.
    pub(crate) fn trace(
        &mut self,
        conditions: StarConditions,
        command: &[f32],
        incoming: &mut [f32],
        residual: &mut [f32],
    ) {
        self.atmosphere.sample(conditions.period as f64 * self.period_s, incoming);
        if let Some(overload) = self.overload.as_ref().filter(|_| conditions.overload_frames > 0) {
            overload.add_to(incoming, conditions.overload_frames);
        }
        for (shape, amount) in self.shapes.iter().zip(conditions.vibrations) {
            incoming.iter_mut().zip(shape).for_each(|(path, shape)| *path += amount * shape);
        }
        residual.copy_from_slice(incoming);
        self.surface.add_to(residual, command, conditions.mirror_sign as f32);
    }
}
