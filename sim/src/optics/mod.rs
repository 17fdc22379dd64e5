//! From a wavefront to the light on the detector.
//!
//! An optical path that rises with x moves a spot towards high x, and brightens a pyramid's pupils at
//! high x. The same goes for y. A turned lenslet array turns those directions with it.

mod diffractive;
mod gaussian;
mod granulation;
mod pyramid;
mod rebin;
mod tilts;

use crate::Design;
use crate::geometry::BenchGeometry;

pub(crate) trait SensorOptics: Send {
    /// Forms the image of `wavefront`, without allocating.
    fn form(&mut self, wavefront: &[f32]);

    /// Lets a source that changes become what it is at this time.
    fn age(&mut self, _time_s: f64) {}

    /// The light in each pixel, as a share of what passes through one fully lit window.
    fn image(&self) -> &[f32];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpticsModel {
    Diffractive,
    Gaussian,
    Granulation,
    Pyramid,
}

impl OpticsModel {
    pub(crate) fn build(self, design: &Design, geometry: &BenchGeometry) -> Box<dyn SensorOptics> {
        match self {
            Self::Diffractive => Box::new(diffractive::DiffractiveSpots::new(design, geometry)),
            Self::Gaussian => Box::new(gaussian::GaussianSpots::new(design, geometry)),
            Self::Granulation => Box::new(granulation::Granulation::new(design, geometry)),
            Self::Pyramid => Box::new(pyramid::Pyramid::new(design, geometry)),
        }
    }
}
