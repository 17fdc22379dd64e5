//! Zernike and Karhunen-Loeve modes, at the actuators.
//!
//! A mode's command is the mode's value at each actuator. The influence functions smooth that shape, but they
//! are not known here.

use strehl_linalg::{Dense, eigen, product};

use super::places::{Places, distance};
use crate::calibrate::Modal;
use crate::error::Result;

/// Returns the radial and the azimuthal order of Noll's `index`, which is 1 for piston.
fn orders(index: usize) -> (usize, usize) {
    let radial = ((8 * index - 7).isqrt() - 1) / 2;
    let within = index - radial * (radial + 1) / 2;
    (radial, if radial.is_multiple_of(2) { within / 2 * 2 } else { (within - 1) / 2 * 2 + 1 })
}

/// Returns `count` Zernike modes as `[count, actuators]`, starting from tip, on the circle that holds all the
/// actuators. They are not normalised.
pub fn zernike(places: &Places, count: usize) -> Dense {
    let centre = places.centre();
    let radius = places.known().map(|(_, place)| distance(place, centre)).fold(f64::MIN_POSITIVE, f64::max);
    let top = orders(count + 1).0;
    let mut values = Dense::zeros(places.len(), count);
    // R(n, m) is in row n + 1, and stays zero where m > n or n - m is odd.
    let mut radials = vec![vec![0.0; top + 2]; top + 2];
    radials[1][0] = 1.0;
    for (actuator, place) in places.known() {
        let (rho, angle) =
            (distance(place, centre) / radius, (place[1] - centre[1]).atan2(place[0] - centre[0]));
        // Unlike the explicit sum of powers, this recurrence stays accurate at any order.
        for n in 1..=top {
            for m in (n % 2..=n).step_by(2) {
                radials[n + 1][m] = rho * (radials[n][m.abs_diff(1)] + radials[n][m + 1]) - radials[n - 1][m];
            }
        }
        let sines_and_cosines: Vec<_> = (0..=top).map(|m| (m as f64 * angle).sin_cos()).collect();
        for (index, value) in (2..).zip(values.row_mut(actuator)) {
            let (n, m) = orders(index);
            *value = radials[n + 1][m]
                * if m > 0 && index % 2 == 1 { sines_and_cosines[m].0 } else { sines_and_cosines[m].1 };
        }
    }
    values.transposed()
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
