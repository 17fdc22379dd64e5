//! Draws values at places in a plane, such as actuators or subapertures, as coloured squares.

use std::fmt::Write;

use super::Axis;
use super::svg::{drawing, label, vertical_label};

const MAX_SQUARES: usize = 65_536;
const SHADES: usize = 64;
const SIDE: f64 = 256.0;
const TOP: f64 = 8.0;
const MISSING: &str = "#d5d9de";

/// The viridis colour map, sampled at even steps. Its lightness rises evenly, so it also prints well in
/// grey.
const VIRIDIS: [[u8; 3]; 9] = [
    [68, 1, 84],
    [71, 45, 123],
    [59, 82, 139],
    [44, 114, 142],
    [33, 145, 140],
    [40, 174, 128],
    [94, 201, 98],
    [173, 220, 48],
    [253, 231, 37],
];

fn colour(shade: usize) -> String {
    let along = (shade * (VIRIDIS.len() - 1)) as f64 / (SHADES - 1) as f64;
    let below = (along as usize).min(VIRIDIS.len() - 2);
    let [red, green, blue] = std::array::from_fn(|channel| {
        let [from, to] = [below, below + 1].map(|stop| f64::from(VIRIDIS[stop][channel]));
        (from + (to - from) * (along - below as f64)).round() as u8
    });
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// A map that takes half the page's width. x runs to the right and y runs up, at the same scale.
#[derive(Clone, Debug)]
pub struct Map {
    pub(super) title: String,
    bar: Axis,
    squares: Vec<(f64, f64, f64)>,
}

impl Map {
    /// `bar` is the colour scale, and the squares are (x, y, value). A missing value is grey. Squares
    /// past the first 65,536 are left out, and the map says so.
    pub fn new(
        title: impl Into<String>,
        bar: Axis,
        squares: impl IntoIterator<Item = (f64, f64, f64)>,
    ) -> Self {
        let placed = squares.into_iter().filter(|square| square.0.abs() < 1e300 && square.1.abs() < 1e300);
        let mut title: String = title.into();
        let mut squares: Vec<_> = placed.take(MAX_SQUARES + 1).collect();
        if squares.len() > MAX_SQUARES {
            squares.pop();
            title += " (the first 65,536)";
        }
        Self { title, bar, squares }
    }

    /// Returns the side at which the squares just touch, and the angle by which they are turned. They are turned
    /// with their lattice, if it is a square one.
    fn tile(&self) -> (f64, f64) {
        let nearest = |from: &(f64, f64, f64)| {
            let steps = self.squares.iter().map(|to| (to.0 - from.0, to.1 - from.1));
            let length = |step: &(f64, f64)| step.0.hypot(step.1);
            steps.filter(|step| length(step) > 1e-300).min_by(|a, b| length(a).total_cmp(&length(b)))
        };
        let steps: Vec<_> =
            self.squares.iter().step_by(self.squares.len() / 32 + 1).filter_map(nearest).collect();
        // Four times the angle is the same towards each of a square's neighbours.
        let turns = steps.iter().map(|(x, y)| (4.0 * y.atan2(*x)).sin_cos());
        let (sines, cosines) = turns.fold((0.0, 0.0), |sum, turn| (sum.0 + turn.0, sum.1 + turn.1));
        let angle = if f64::hypot(sines, cosines) > 0.7 * steps.len() as f64 {
            f64::atan2(sines, cosines) / 4.0
        } else {
            0.0
        };
        let (sine, cosine) = angle.sin_cos();
        let apart = |(x, y): &(f64, f64)| (x * cosine + y * sine).abs().max((y * cosine - x * sine).abs());
        let mut sides: Vec<_> = steps.iter().map(apart).collect();
        sides.sort_by(f64::total_cmp);
        (sides.get(sides.len() / 10).copied().unwrap_or(1.0), angle)
    }

    pub(super) fn svg(&self) -> String {
        let mut svg = String::new();
        let size = (360.0, SIDE + 2.0 * TOP);
        let ends = |of: fn(&(f64, f64, f64)) -> f64| {
            self.squares
                .iter()
                .map(|square| (of(square), of(square)))
                .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
        };
        let Some((xs, ys)) = ends(|square| square.0).zip(ends(|square| square.1)) else {
            label(&mut svg, (size.0 / 2.0, size.1 / 2.0), "middle", "no data");
            return drawing(&self.title, true, size, &svg);
        };
        let ((pitch, angle), bottom) = (self.tile(), TOP + SIDE);
        let (sine, cosine) = angle.sin_cos();
        let span = (xs.1 - xs.0).max(ys.1 - ys.0) + pitch * (cosine + sine.abs());
        let side = (pitch / span * SIDE).max(1.0);
        let corner = |from_centre: f64| SIDE * (0.5 + from_centre / span) - side / 2.0;
        let bar = self.bar.fit(self.squares.iter().map(|square| square.2), 0.0, bottom, TOP);

        // All the squares of a shade share one path, which keeps the largest map near two megabytes.
        let mut paths = vec![String::new(); SHADES + 1];
        for &(x, y, value) in &self.squares {
            let shade = |at: f64| (((bottom - at) / SIDE * SHADES as f64) as usize).min(SHADES - 1);
            let (x, y) = (corner(x - xs.0.midpoint(xs.1)), TOP + corner(ys.0.midpoint(ys.1) - y));
            let path = &mut paths[bar.place(value).map_or(SHADES, shade)];
            if angle.abs() < 0.01 {
                _ = write!(path, "M{x:.2} {y:.2}h{0:.2}v{0:.2}h-{0:.2}z", side + 0.02);
            } else {
                // The page's y runs downwards.
                let (along, up) = (side * cosine, -side * sine);
                let (x, y) = (x + (side - along + up) / 2.0, y + (side - along - up) / 2.0);
                _ = write!(
                    path,
                    "M{x:.2} {y:.2}l{along:.2} {up:.2} {:.2} {along:.2} {:.2} {:.2}z",
                    -up, -along, -up
                );
            }
        }
        svg += "<g shape-rendering=\"crispEdges\">\n";
        for (shade, path) in paths.iter().enumerate().filter(|(_, path)| !path.is_empty()) {
            let fill = if shade < SHADES { colour(shade) } else { MISSING.into() };
            _ = writeln!(svg, r#"<path class="squares" fill="{fill}" d="{path}"/>"#);
        }
        let (left, step) = (SIDE + 26.0, SIDE / SHADES as f64);
        for shade in 0..SHADES {
            let (fill, from) = (colour(shade), bottom - step * shade as f64);
            _ = writeln!(svg, r#"<path fill="{fill}" d="M{left} {from}h12V{TOP}h-12z"/>"#);
        }
        svg += "</g>\n";
        for (at, text) in bar.ticks(6) {
            _ = writeln!(svg, r#"<path class="frame" d="M{} {at:.1}h4"/>"#, left + 12.0);
            label(&mut svg, (left + 18.0, at + 4.0), "start", &text);
        }
        vertical_label(&mut svg, (left - 6.0, TOP + SIDE / 2.0), &self.bar.label);
        drawing(&self.title, true, size, &svg)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn squares_turn_with_their_lattice_and_just_touch() {
        for angle in [0.0, 0.35, -0.6] {
            let (sine, cosine) = f64::sin_cos(angle);
            let grid = (0..100).map(|at| (f64::from(at % 10) * 9.0, f64::from(at / 10) * 9.0));
            let map = Map::new(
                "",
                Axis::linear(""),
                grid.map(|(x, y)| (x * cosine - y * sine, x * sine + y * cosine, 0.0)),
            );
            let (side, found) = map.tile();
            assert!((side - 9.0).abs() < 1e-9 && (found - angle).abs() < 1e-9, "{side} at {found}");
        }
    }
}
