//! Fits the square grid of subapertures that AOT requires to sites that may lie anywhere.

use rustfft::num_complex::Complex64 as Point;

const MAX_SIDE: f64 = 4096.0;
/// How far from its cell's centre a site may lie, in pitches.
const TOLERANCE: f64 = 0.3;

#[derive(Debug, PartialEq)]
pub struct SiteGrid {
    pub side: usize,
    /// An array of `[side, side]` with the number of the site in each cell, or -1 for an empty cell.
    pub mask: Vec<i32>,
    pub pitch_px: f64,
    /// The x and y of the grid's first pixel, for each image of the pupil. The list is empty unless the cells
    /// lie exactly on pixels.
    pub offsets: Vec<[f64; 2]>,
}

impl SiteGrid {
    /// Fits a grid to windows. Returns `None` unless they lie on a square lattice, which may be rotated and
    /// of any pitch.
    pub fn of_windows(windows: &[[u32; 4]]) -> Option<Self> {
        let centre = |window: &[u32; 4]| {
            let [x, y, width, height] = window.map(f64::from);
            Point::new(x + width / 2.0, y + height / 2.0)
        };
        let centres: Vec<_> = windows.iter().map(centre).collect();
        let step = step(&centres).unwrap_or(Point::new(windows[0][2].into(), 0.0));
        let (mut grid, origin) = Self::fit(&centres, step)?;
        let corner = origin
            .filter(|_| step.im == 0.0)
            .map(|origin| [origin.re, origin.im].map(|at| at - step.re / 2.0));
        grid.offsets.extend(corner);
        Some(grid)
    }

    /// Fits a grid to a pyramid's pupil points. A point's cell is its pixel in the first pupil.
    pub fn of_pupils(points: &[[u32; 4]], width: usize) -> Option<Self> {
        let pixel = |index: u32| Point::new((index as usize % width) as f64, (index as usize / width) as f64);
        let first: Vec<_> = points.iter().map(|point| pixel(point[0])).collect();
        let (mut grid, origin) = Self::fit(&first, Point::new(1.0, 0.0))?;
        let shifts = |point: &[u32; 4]| point.map(|index| pixel(index) - pixel(point[0]));
        if let Some(origin) =
            origin.filter(|_| points.iter().all(|point| shifts(point) == shifts(&points[0])))
        {
            grid.offsets.extend(shifts(&points[0]).map(|shift| [origin.re + shift.re, origin.im + shift.im]));
        }
        Some(grid)
    }

    /// Assigns each place to a cell of the lattice that has this `step`. Returns the grid and, if every site
    /// is exactly in its cell's centre, the centre of the first cell.
    fn fit(places: &[Point], step: Point) -> Option<(Self, Option<Point>)> {
        let round = |point: Point| Point::new(point.re.round(), point.im.round());
        let in_steps = places.iter().map(|place| (place - places[places.len() / 2]) / step);
        let drift = in_steps.clone().map(|point| point - round(point)).sum::<Point>() / places.len() as f64;
        let cells: Vec<_> = in_steps.clone().map(|point| round(point - drift)).collect();
        let worst =
            in_steps.zip(&cells).map(|(point, cell)| (point - drift - cell).norm()).fold(0.0, f64::max);
        let low =
            cells.iter().fold(cells[0], |low, cell| Point::new(low.re.min(cell.re), low.im.min(cell.im)));
        let side =
            cells.iter().map(|cell| (cell.re - low.re).max(cell.im - low.im) + 1.0).fold(1.0, f64::max);
        if worst > TOLERANCE || side > MAX_SIDE {
            return None;
        }
        let mut mask = vec![-1; (side * side) as usize];
        for (cell, site) in cells.iter().zip(0..) {
            let index = ((cell.im - low.im) * side + cell.re - low.re) as usize;
            if std::mem::replace(&mut mask[index], site) >= 0 {
                return None;
            }
        }
        let origin = (worst < 1e-9).then(|| places[0] - (cells[0] - low) * step);
        Some((Self { side: side as usize, mask, pitch_px: step.norm(), offsets: Vec::new() }, origin))
    }
}

/// Returns the mean step from a site to its neighbours. Each step is first rotated by quarter turns to lie
/// along +x.
fn step(places: &[Point]) -> Option<Point> {
    const SAMPLES: usize = 400;
    let (mut sum, mut count) = (Point::ZERO, 0.0);
    for place in places.iter().step_by(places.len().div_ceil(SAMPLES)) {
        let steps = places.iter().map(|other| other - place).filter(|step| *step != Point::ZERO);
        let nearest = steps.clone().map(|step| step.norm_sqr()).reduce(f64::min)?;
        for step in steps.filter(|step| step.norm_sqr() < 1.7 * nearest) {
            let along = if count > 0.0 { sum.conj() } else { Point::ONE };
            let turns = [step, step * Point::I, -step, -step * Point::I];
            sum += turns.into_iter().max_by(|a, b| (a * along).re.total_cmp(&(b * along).re))?;
            count += 1.0;
        }
    }
    Some(sum / count)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn windows(centres: impl Iterator<Item = Point>) -> Vec<[u32; 4]> {
        centres.map(|centre| [centre.re.round() as u32, centre.im.round() as u32, 8, 8]).collect()
    }

    fn square(side: u32) -> impl Iterator<Item = Point> {
        (0..side * side).map(move |site| Point::new((site % side).into(), (site / side).into()))
    }

    #[test]
    fn windows_with_a_margin_give_the_pitch_and_the_corner() {
        let grid = SiteGrid::of_windows(&[[21, 5, 8, 8], [11, 15, 8, 8], [21, 15, 8, 8]]).unwrap();
        assert_eq!(
            grid,
            SiteGrid { side: 2, mask: vec![-1, 0, 1, 2], pitch_px: 10.0, offsets: vec![[10.0, 4.0]] }
        );
    }

    #[test]
    fn a_rotated_lattice_of_fractional_pitch_has_a_mask_and_no_corner() {
        let step = Point::from_polar(9.37, 0.05);
        let grid = SiteGrid::of_windows(&windows(square(12).map(|cell| cell * step + 20.0))).unwrap();
        assert_eq!((grid.mask, grid.offsets), ((0..144).collect(), vec![]));
        assert!((grid.pitch_px - 9.37).abs() < 0.05, "{}", grid.pitch_px);
    }

    #[test]
    fn a_hexagonal_lattice_has_no_grid() {
        let slanted = |cell: Point| 20.0 * Point::new(cell.re + cell.im % 2.0 / 2.0, 0.866 * cell.im);
        assert_eq!(SiteGrid::of_windows(&windows(square(8).map(slanted))), None);
    }
}
