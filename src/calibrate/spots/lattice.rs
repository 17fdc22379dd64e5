//! A lattice in the frame, and its least-squares fit to spots.

use serde::Serialize;

use crate::calibrate::image::Point;

/// A node's indices: the number of steps along the lattice's rows, then from row to row.
pub type Node = [i32; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Symmetry {
    Square,
    Hexagonal,
}

impl Symmetry {
    pub fn name(self) -> &'static str {
        match self {
            Self::Square => "square",
            Self::Hexagonal => "hexagonal",
        }
    }

    /// The smallest rotation that maps the lattice on to itself.
    pub fn turn_deg(self) -> f64 {
        match self {
            Self::Square => 90.0,
            Self::Hexagonal => 60.0,
        }
    }

    fn turn(self) -> Point {
        Point::cis(self.turn_deg().to_radians())
    }

    /// The equivalent angle that is nearest to zero.
    pub fn reduce(self, angle_deg: f64) -> f64 {
        angle_deg - (angle_deg / self.turn_deg()).round() * self.turn_deg()
    }

    /// The nodes whose cells touch that of `[i, j]`, if only at a corner.
    pub fn neighbours(self, [i, j]: Node) -> impl ExactSizeIterator<Item = Node> {
        const STEPS: [Node; 8] = [[1, 0], [0, 1], [-1, 0], [0, -1], [-1, 1], [1, -1], [1, 1], [-1, -1]];
        let count = if self == Self::Square { 8 } else { 6 };
        STEPS[..count].iter().map(move |step| [i + step[0], j + step[1]])
    }
}

/// The nodes up to `reach` steps from `[i, j]` along each axis, and that node itself.
pub fn block([i, j]: Node, reach: i32) -> impl Iterator<Item = Node> {
    (j - reach..=j + reach).flat_map(move |j| (i - reach..=i + reach).map(move |i| [i, j]))
}

/// A lattice whose two step vectors are independent, so that it can absorb astigmatism and a tilted camera.
#[derive(Clone, Copy, Debug)]
pub struct Lattice {
    pub symmetry: Symmetry,
    origin: Point,
    steps: [Point; 2],
}

fn cross(a: Point, b: Point) -> f64 {
    (a.conj() * b).im
}

impl Lattice {
    /// The perfect lattice with a node at `origin` and a neighbour `step` from it. Its rows run nearest to +x.
    pub fn regular(symmetry: Symmetry, origin: Point, step: Point) -> Self {
        let step = Point::from_polar(step.norm(), symmetry.reduce(step.arg().to_degrees()).to_radians());
        Self { symmetry, origin, steps: [step, step * symmetry.turn()] }
    }

    pub fn moved(&self, shift_px: Point) -> Self {
        Self { origin: self.origin + shift_px, ..*self }
    }

    pub fn place(&self, [i, j]: Node) -> Point {
        self.origin + self.steps[0] * f64::from(i) + self.steps[1] * f64::from(j)
    }

    pub fn nearest(&self, place: Point) -> Node {
        let ([a, b], from) = (self.steps, place - self.origin);
        let rounded = [cross(from, b), cross(a, from)].map(|area| (area / cross(a, b)).round() as i32);
        let distance = |node: &Node| (self.place(*node) - place).norm_sqr();
        block(rounded, 1).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(rounded)
    }

    /// Splits the step along a row into that of the nearest perfect lattice and a remainder, which is a
    /// stretch.
    fn parts(&self) -> (Point, Point) {
        let ([a, b], turn) = (self.steps, self.symmetry.turn());
        let step = (b - a * turn.conj()) / (turn - turn.conj());
        (step, a - step)
    }

    pub fn pitch_px(&self) -> f64 {
        self.parts().0.norm()
    }

    /// Returns the rotation of the rows, from +x toward +y.
    pub fn rotation_deg(&self) -> f64 {
        self.symmetry.reduce(self.parts().0.arg().to_degrees())
    }

    /// Returns the share by which the pitch differs from its mean, in the direction where it differs most.
    pub fn stretch(&self) -> f64 {
        self.parts().1.norm() / self.pitch_px()
    }

    pub fn cell_area(&self) -> f64 {
        cross(self.steps[0], self.steps[1]).abs()
    }

    /// The side of the largest upright squares that can lie on the nodes without overlapping.
    pub fn clearance_px(&self) -> f64 {
        let steps = self.symmetry.neighbours([0, 0]).map(|node| self.place(node) - self.origin);
        steps.map(|step| step.re.abs().max(step.im.abs())).fold(f64::INFINITY, f64::min)
    }

    /// Returns the lattice that best fits these places, or this lattice unchanged if they lie in a line.
    pub fn fitted(&self, spots: impl Iterator<Item = (Node, Point)> + Clone) -> Self {
        let spots = spots.map(|([i, j], place)| (Point::new(i.into(), j.into()), place));
        let count = spots.clone().count() as f64;
        let middle = spots.clone().map(|spot| spot.0).sum::<Point>() / count;
        let centre = spots.clone().map(|spot| spot.1).sum::<Point>() / count;
        let (mut ii, mut ij, mut jj, mut along, mut up) = (0.0, 0.0, 0.0, Point::ZERO, Point::ZERO);
        for (node, place) in spots {
            let (Point { re: i, im: j }, place) = (node - middle, place - centre);
            ii += i * i;
            ij += i * j;
            jj += j * j;
            along += place * i;
            up += place * j;
        }
        let determinant = ii * jj - ij * ij;
        if determinant < 0.1 {
            return *self;
        }
        let steps = [(along * jj - up * ij) / determinant, (up * ii - along * ij) / determinant];
        Self { origin: centre - steps[0] * middle.re - steps[1] * middle.im, steps, ..*self }
    }
}
