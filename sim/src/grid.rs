//! The square grids of lenslets and actuators: their cells, which of those are used, and their rotation.

use crate::Design;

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
        deepest(self.actuators, self.actuators_across, self.actuators_across - 1, self.obscuration)
    }
}
