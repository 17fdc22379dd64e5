//! Zernike and Karhunen-Loeve modes, at the actuators.
//!
//! A mode's command is the mode's value at each actuator. The influence functions smooth that shape, but they
//! are not known here.

use strehl_linalg::{Dense, eigen, product};

use crate::calibrate::Modal;
use crate::error::Result;
use crate::pipeline::places::{Places, distance};
use crate::pipeline::zernike;

/// Returns `count` Zernike modes as `[count, actuators]`, starting from tip, on the circle that holds all the
/// actuators. They are not normalised.
pub fn zernike(places: &Places, count: usize) -> Dense {
    let centre = places.centre();
    let radius = places.known().map(|(_, place)| distance(place, centre)).fold(f64::MIN_POSITIVE, f64::max);
    let on_circle =
        |actuator| places.of(actuator).map(|[x, y]| [(x - centre[0]) / radius, (y - centre[1]) / radius]);
    zernike::values(&Places::new((0..places.len()).map(on_circle).collect()), count)
}

/// Returns the rotation of the orthonormal `shapes` into modes that are uncorrelated in Kolmogorov
/// turbulence, with the strongest first. Each row is a mixture of the shapes.
fn turbulent_rotation(shapes: &Dense, places: &Places) -> Result<Dense> {
    /// The covariance is computed this many rows at a time, so that a large mirror's is never held whole.
    const BLOCK: usize = 1024;
    let known: Vec<_> = places.known().collect();
    // With piston removed, the covariance is proportional to minus the structure function.
    let mut centred = Dense::zeros(shapes.rows(), known.len());
    for shape in 0..shapes.rows() {
        let values = known.iter().map(|&(actuator, _)| shapes.row(shape)[actuator]);
        let mean = values.clone().sum::<f64>() / known.len() as f64;
        centred.row_mut(shape).iter_mut().zip(values).for_each(|(centred, value)| *centred = value - mean);
    }
    let mut covariant = Dense::zeros(known.len(), shapes.rows());
    for (block, first) in known.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
        let pairs = block.iter().flat_map(|a| known.iter().map(|b| -distance(a.1, b.1).powf(5.0 / 3.0)));
        let part = product(Dense::new(pairs.collect(), known.len()).view(), centred.t());
        (0..block.len()).for_each(|row| covariant.row_mut(first + row).copy_from_slice(part.row(row)));
    }
    let covariance = product(centred.view(), covariant.view());
    drop((centred, covariant));
    Ok(eigen(&covariance)?.vectors)
}

impl Modal {
    /// Expresses the same matrix in Karhunen-Loeve modes. The present modes must be orthonormal.
    pub fn sorted_by_turbulence(self, places: &Places) -> Result<Self> {
        let rotation = turbulent_rotation(&self.modes, places)?;
        let rotated = |rows: Dense| product(rotation.view(), rows.view());
        Ok(Self { modes: rotated(self.modes), projector: rotated(self.projector) })
    }
}
