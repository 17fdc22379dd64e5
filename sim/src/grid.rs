//! The square grids of lenslets and actuators: their cells, which of those are used, and their rotation.

use crate::{Design, Flip, MirrorKind};

/// A column and a row of a square grid.
pub(crate) type GridCell = [usize; 2];

/// A rotation from +x towards +y.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rotation {
    sin: f64,
    cos: f64,
}

impl Rotation {
    pub(crate) const NONE: Self = Self { sin: 0.0, cos: 1.0 };

    pub(crate) fn by(degrees: f64) -> Self {
        let (sin, cos) = degrees.to_radians().sin_cos();
        Self { sin, cos }
    }

    pub(crate) fn apply(self, [x, y]: [f64; 2]) -> [f64; 2] {
        [self.cos * x - self.sin * y, self.sin * x + self.cos * y]
    }

    pub(crate) fn undo(self, point: [f64; 2]) -> [f64; 2] {
        Self { sin: -self.sin, ..self }.apply(point)
    }
}

/// How far inside the pupil a point is, in radii. It is negative for a point outside.
pub(crate) fn depth(radius: f64, obscuration: f64) -> f64 {
    let from_hole = if obscuration > 0.0 { radius - obscuration } else { 1.0 };
    from_hole.min(1.0 - radius)
}

/// The `count` cells that lie deepest within a pupil `diameter` cells wide, in row-major order.
fn deepest(count: usize, across: usize, diameter: usize, obscuration: f64) -> Vec<GridCell> {
    // Distances are whole numbers of half cells, so that cells at one radius tie exactly.
    let square = |index: usize| (2 * index + 1).abs_diff(across).pow(2);
    let radius = |index: usize| ((square(index % across) + square(index / across)) as f64).sqrt();
    let mut ranked: Vec<_> = (0..across * across)
        .map(|index| (depth(radius(index) / diameter as f64, obscuration), index))
        .collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.truncate(count);
    ranked.sort_by_key(|&(_, index)| index);
    ranked.into_iter().map(|(_, index)| [index % across, index / across]).collect()
}

impl Design {
    pub(crate) fn window_cells(&self) -> Vec<GridCell> {
        deepest(self.windows, self.windows_across, self.windows_across, self.obscuration)
    }

    pub(crate) fn actuator_cells(&self) -> Vec<GridCell> {
        if self.mirror_kind == MirrorKind::TipTilt {
            return vec![[0, 0], [1, 0]];
        }
        // At altitude, the hole is only what is dark from every direction of the field.
        let spread = self.mirror_spread();
        let obscuration = (self.obscuration - spread).max(0.0) / (1.0 + spread);
        deepest(self.actuators, self.actuators_across, self.actuators_across - 1, obscuration)
    }

    /// Where the sensor sees a point of the mirror, which is measured from the mirror's middle.
    pub(crate) fn flip_and_turn(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let flipped = match self.mirror_flip {
            Flip::None => [x, y],
            Flip::X => [-x, y],
            Flip::Y => [x, -y],
        };
        Rotation::by(self.mirror_rotation_deg).apply(flipped)
    }
}
