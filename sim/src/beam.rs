//! The path that light takes from one direction: the atmosphere, and then the mirrors.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::aberration::{PointingError, SaturatingStep};
use crate::atmosphere::Atmosphere;
use crate::geometry::BenchGeometry;
use crate::stage::TipTiltStage;
use crate::surface::Surface;
use crate::vibration::{Amounts, zernike};
use crate::{Design, Fault, MirrorKind};

/// Everything but the command that decides the wavefront of a star frame.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct StarConditions {
    pub(crate) period: u64,
    /// How long the step of [`Fault::Saturation`] has grown.
    pub(crate) overload_frames: u64,
    /// The sign of the first mirror's response: -1 under [`Fault::WrongSign`], and otherwise 1.
    pub(crate) mirror_sign: f64,
    pub(crate) vibrations: Amounts,
}

#[derive(Clone)]
enum MirrorShape {
    Deformable(Surface),
    TipTilt(TipTiltStage),
}

/// Each mirror as a direction sees it, and where its actuators lie among those of all mirrors.
fn mirror_shapes(
    design: &Design,
    geometry: &BenchGeometry,
    direction_arcsec: [f64; 2],
) -> Vec<(MirrorShape, Range<usize>)> {
    let mut end = 0;
    let mirror = |part: Design| {
        let shape = match part.mirror_kind {
            MirrorKind::Deformable => {
                MirrorShape::Deformable(Surface::new(&part, geometry, direction_arcsec))
            }
            MirrorKind::TipTilt => MirrorShape::TipTilt(TipTiltStage::new(&part, geometry)),
        };
        end += part.actuators;
        (shape, end - part.actuators..end)
    };
    design.mirror_parts().map(mirror).collect()
}

/// Computes a star's wavefront. A clone shares the turbulence, and so gives the same wavefronts on
/// another thread.
#[derive(Clone)]
pub(crate) struct Beam {
    pub(crate) period_s: f64,
    atmosphere: Atmosphere,
    overload: Option<Arc<SaturatingStep>>,
    pointing: Option<Arc<PointingError>>,
    /// Each vibration's mode.
    shapes: Arc<[Vec<f32>]>,
    mirrors: Vec<(MirrorShape, Range<usize>)>,
}

impl Beam {
    /// The beam from a direction by way of all the mirrors of `design`, with the sampling of `geometry`.
    pub(crate) fn new(
        design: &Design,
        geometry: &BenchGeometry,
        direction_arcsec: [f64; 2],
        atmosphere: &Atmosphere,
        period: Duration,
    ) -> Self {
        let saturates = design.fault == Some(Fault::Saturation);
        Self {
            period_s: period.as_secs_f64(),
            atmosphere: atmosphere.view(geometry, direction_arcsec),
            overload: saturates.then(|| Arc::new(SaturatingStep::new(&design.part(0, 0), geometry))),
            pointing: PointingError::of(design, geometry).map(Arc::new),
            shapes: design.vibrations.iter().map(|line| zernike(line.mode, geometry)).collect(),
            mirrors: mirror_shapes(design, geometry, direction_arcsec),
        }
    }

    /// The beam from another direction. `design` and `geometry` are those that this one was made with.
    pub(crate) fn towards(
        &self,
        design: &Design,
        geometry: &BenchGeometry,
        direction_arcsec: [f64; 2],
    ) -> Self {
        Self {
            atmosphere: self.atmosphere.view(geometry, direction_arcsec),
            mirrors: mirror_shapes(design, geometry, direction_arcsec),
            ..self.clone()
        }
    }

    /// Whether another beam of this instrument gives the same wavefronts.
    pub(crate) fn coincides_with(&self, other: &Self) -> bool {
        self.atmosphere.coincides_with(&other.atmosphere)
    }

    /// How many actuators the mirrors have in all.
    pub(crate) fn actuators(&self) -> usize {
        self.mirrors.last().map_or(0, |(_, actuators)| actuators.end)
    }

    /// Writes the star's wavefront before the mirrors, and after them. `places` holds the places of all
    /// actuators, one mirror after another.
    pub(crate) fn trace(
        &mut self,
        conditions: StarConditions,
        places: &[f32],
        incoming: &mut [f32],
        residual: &mut [f32],
    ) {
        let time_s = conditions.period as f64 * self.period_s;
        self.atmosphere.sample(time_s, incoming);
        if let Some(overload) = self.overload.as_ref().filter(|_| conditions.overload_frames > 0) {
            overload.add_to(incoming, conditions.overload_frames);
        }
        if let Some(pointing) = &self.pointing {
            pointing.add_to(incoming, time_s);
        }
        for (shape, amount) in self.shapes.iter().zip(conditions.vibrations) {
            incoming.iter_mut().zip(shape).for_each(|(path, shape)| *path += amount * shape);
        }
        residual.copy_from_slice(incoming);
        self.add_mirrors(residual, places, conditions.mirror_sign as f32);
    }

    /// Adds the shapes of the mirrors, that of the first times `first_sign`.
    pub(crate) fn add_mirrors(&mut self, wavefront: &mut [f32], places: &[f32], first_sign: f32) {
        for (number, (shape, actuators)) in self.mirrors.iter_mut().enumerate() {
            let (places, sign) = (&places[actuators.clone()], if number == 0 { first_sign } else { 1.0 });
            match shape {
                MirrorShape::Deformable(surface) => surface.add_to(wavefront, places, sign),
                MirrorShape::TipTilt(stage) => stage.add_to(wavefront, places, sign),
            }
        }
    }
}
