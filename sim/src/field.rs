//! Directions on the sky, and where they cross an altitude.
//!
//! At the pupil's point `(x, y)`, the direction `(tx, ty)` sees altitude `h` at `(x + tx h, y + ty h)`.

use std::f64::consts::PI;

use crate::Design;

pub(crate) const RADIANS_PER_ARCSEC: f64 = PI / (180.0 * 3600.0);

/// The direction of the telescope's axis.
pub(crate) const AXIS: [f64; 2] = [0.0; 2];

/// How far from the axis a direction has come at an altitude, along x and y, in the altitude's unit.
pub(crate) fn offset(direction_arcsec: [f64; 2], altitude: f64) -> [f64; 2] {
    direction_arcsec.map(|arcsec| arcsec * RADIANS_PER_ARCSEC * altitude)
}

impl Design {
    /// How much wider than the pupil the metapupil is: the circle that the whole field lights at an altitude.
    pub(crate) fn field_spread_m(&self, altitude_m: f64) -> f64 {
        2.0 * self.field_arcsec * RADIANS_PER_ARCSEC * altitude_m
    }

    /// The same at the mirror's altitude, as a share of the pupil's diameter.
    pub(crate) fn mirror_spread(&self) -> f64 {
        self.field_spread_m(self.mirror_altitude_m) / self.diameter_m
    }

    pub(crate) fn highest_layer_m(&self) -> f64 {
        self.layer_altitudes_m.iter().copied().fold(0.0, f64::max)
    }

    /// The directions that are scored. There is at least one.
    pub(crate) fn science_directions(&self) -> &[[f64; 2]] {
        if self.science_arcsec.is_empty() { &[AXIS] } else { &self.science_arcsec }
    }
}
