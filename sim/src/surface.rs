//! The wavefront that a deformable mirror adds: a sum of Gaussian influence functions.
//!
//! An actuator at 1 adds `stroke * coupling^(r^2)` at `r` pitches from it. That is a product of one
//! profile along x and one along y, so each row of actuators is summed along x first and then spread. In
//! a turned mirror no two actuators share their y, and each is a row by itself.

use std::collections::HashMap;
use std::ops::Range;

use crate::Design;
use crate::field::offset;
use crate::geometry::BenchGeometry;
use crate::grid::GridCell;

/// A profile ends below this, so that a poke leaves the rest of the pupil exactly as it was.
const FAINTEST: f64 = 1e-4;

/// One factor of an influence function, from sample `first` on.
#[derive(Clone)]
struct Profile {
    first: usize,
    values: Vec<f32>,
}

impl Profile {
    fn new(design: &Design, samples: usize, pitches: f64) -> Self {
        let pitches_per_sample =
            (design.actuators_across - 1) as f64 / samples as f64 / (1.0 + design.mirror_spread());
        let at = |sample: usize| {
            design.coupling.powf(((sample as f64 + 0.5) * pitches_per_sample - pitches).powi(2))
        };
        let first = (0..samples).position(|sample| at(sample) >= FAINTEST).unwrap_or(0);
        let values = (first..samples).map(at).take_while(|&value| value >= FAINTEST);
        Self { first, values: values.map(|value| value as f32).collect() }
    }

    fn span(&self) -> Range<usize> {
        self.first..self.first + self.values.len()
    }
}

/// An actuator that is not dead.
#[derive(Clone, Copy)]
struct WorkingActuator {
    index: usize,
    /// The indices of its profiles along x and along y.
    across: usize,
    down: usize,
}

#[derive(Clone)]
pub(crate) struct Surface {
    profiles: Vec<Profile>,
    actuators: Vec<WorkingActuator>,
    stroke_um: f32,
    /// Room for the sum of one row of actuators along x. It is all zeros between rows.
    line: Vec<f32>,
}

/// Where the actuator in `cell` acts for a direction, in pitches from the corner of the pupil's square.
fn place(design: &Design, cell: GridCell, direction_arcsec: [f64; 2]) -> [f64; 2] {
    let middle = (design.actuators_across - 1) as f64 / 2.0;
    let turned = design.flip_and_turn(cell.map(|index| index as f64 - middle));
    let pupil_radius = middle / (1.0 + design.mirror_spread());
    let aside = offset(direction_arcsec, design.mirror_altitude_m)
        .map(|metres| metres / design.diameter_m * 2.0 * pupil_radius);
    [0, 1].map(|axis| pupil_radius + turned[axis] + design.mirror_shift_pitches[axis] - aside[axis])
}

impl Surface {
    /// The part of the mirror that a direction sees.
    pub(crate) fn new(design: &Design, geometry: &BenchGeometry, direction_arcsec: [f64; 2]) -> Self {
        let mut works = vec![design.mirror_responds; design.actuators];
        design.dead_actuators.iter().for_each(|&dead| works[dead] = false);
        let (mut profiles, mut numbers) = (Vec::new(), HashMap::new());
        let actuator = |(index, cell): (usize, GridCell)| {
            let [across, down] = place(design, cell, direction_arcsec).map(|pitches| {
                *numbers.entry(pitches.to_bits()).or_insert_with(|| {
                    profiles.push(Profile::new(design, geometry.samples, pitches));
                    profiles.len() - 1
                })
            });
            WorkingActuator { index, across, down }
        };
        let cells = design.actuator_cells().into_iter().enumerate();
        let actuators = cells.filter(|&(index, _)| works[index]).map(actuator).collect();
        Self { profiles, actuators, stroke_um: design.stroke_um as f32, line: vec![0.0; geometry.samples] }
    }

    /// Adds the shape for `command`, times `sign`. An actuator stops at -1 and at 1.
    pub(crate) fn add_to(&mut self, wavefront: &mut [f32], command: &[f32], sign: f32) {
        let samples = self.line.len();
        for actuators in self.actuators.chunk_by(|a, b| a.down == b.down) {
            let (mut first, mut end) = (samples, 0);
            for actuator in actuators.iter().filter(|actuator| command[actuator.index] != 0.0) {
                let across = &self.profiles[actuator.across];
                let peak_um = command[actuator.index].clamp(-1.0, 1.0) * sign * self.stroke_um;
                add_scaled(&mut self.line[across.first..], &across.values, peak_um);
                first = first.min(across.first);
                end = end.max(across.span().end);
            }
            let Some(line) = self.line.get_mut(first..end) else { continue };
            let down = &self.profiles[actuators[0].down];
            for (row, &weight) in
                wavefront[down.first * samples..].chunks_exact_mut(samples).zip(&down.values)
            {
                add_scaled(&mut row[first..], line, weight);
            }
            line.fill(0.0);
        }
    }

    /// The number of each actuator that works, and the columns and rows of the samples that it moves.
    pub(crate) fn footprints(&self) -> impl Iterator<Item = (usize, [Range<usize>; 2])> {
        let spans =
            |actuator: &WorkingActuator| [actuator.across, actuator.down].map(|at| self.profiles[at].span());
        self.actuators.iter().map(move |actuator| (actuator.index, spans(actuator)))
    }
}

fn add_scaled(sums: &mut [f32], values: &[f32], scale: f32) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use crate::atmosphere::Atmosphere;
    use crate::field::AXIS;

    /// A design with pitches of 0.5 m and 9 samples, and with actuators in the corners too.
    fn square() -> Design {
        Design {
            obscuration: 0.0,
            frame_px: 64,
            windows_across: 8,
            windows: 52,
            samples_per_window: Some(9),
            actuators_across: 9,
            actuators: 81,
            outer_scale_m: 10.0,
            ..Design::default()
        }
    }

    fn shape(design: &Design, actuator: usize, value: f32) -> Vec<f32> {
        let geometry = design.check().unwrap();
        let (mut wavefront, mut command) = (geometry.plane(), vec![0.0; design.actuators]);
        command[actuator] = value;
        Surface::new(design, &geometry, AXIS).add_to(&mut wavefront, &command, 1.0);
        wavefront
    }

    #[test]
    fn an_actuator_adds_a_gaussian_at_its_position_and_stops_at_one() {
        let design = square();
        for (at, path) in shape(&design, 2 * 9 + 5, -3.0).into_iter().enumerate() {
            let [x, y] = [at % 72, at / 72].map(|sample| (sample as f64 + 0.5) / 9.0);
            let expected = -design.stroke_um * design.coupling.powf((x - 5.0).powi(2) + (y - 2.0).powi(2));
            assert!((f64::from(path) - expected).abs() < 1.1 * FAINTEST * design.stroke_um);
        }
    }

    /// A mirror that removed exactly the frequencies below its Nyquist would leave `0.23 (pitch/r0)^(5/3)`
    /// square radians. Gaussian influence functions come close to that. The rim is left out: it has
    /// more than its share of actuators.
    #[test]
    fn the_best_fit_to_turbulence_leaves_the_fitting_error() {
        const SEEDS: u64 = 24;
        let design = square();
        let geometry = design.check().unwrap();
        let pupil = geometry.pupil();
        let lit = |all: &[f32]| -> Vec<f64> {
            all.iter()
                .zip(&pupil)
                .filter(|(_, open)| **open > 0.0)
                .map(|(path, _)| f64::from(*path))
                .collect()
        };
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let left_by = |basis: &[Vec<f64>], mut rest: Vec<f64>| {
            for mode in basis {
                let share = dot(&rest, mode) / dot(mode, mode);
                rest.iter_mut().zip(mode).for_each(|(rest, mode)| *rest -= share * mode);
            }
            rest
        };
        let mut basis = vec![lit(&pupil)];
        for actuator in 0..design.actuators {
            basis.push(left_by(&basis, lit(&shape(&design, actuator, 1.0))));
        }
        let radii = lit(&geometry.points().map(|[x, y]| x.hypot(y) as f32).collect::<Vec<_>>());
        let variance_rad2 = |seed: u64| {
            let mut wavefront = geometry.plane();
            Atmosphere::new(&Design { seed, ..square() }, &geometry).sample(0.0, &mut wavefront);
            let rest = left_by(&basis, lit(&wavefront));
            let rest: Vec<_> =
                rest.iter().zip(&radii).filter(|(_, r)| **r < 0.7).map(|(path, _)| *path).collect();
            dot(&rest, &rest) / rest.len() as f64 * (TAU / 0.5).powi(2)
        };
        let mean = (0..SEEDS).map(variance_rad2).sum::<f64>() / SEEDS as f64;
        let coefficient = mean / (0.5 / design.r0_m).powf(5.0 / 3.0);
        assert!((0.20..0.26).contains(&coefficient), "{coefficient}");
    }
}
