//! The wavefront that the mirror adds: a sum of Gaussian influence functions.
//!
//! An actuator at 1 adds `stroke * coupling^(r^2)` at `r` pitches from it. That is a product of one
//! profile along x and one along y, so each row of actuators is summed along x first and then spread.

use crate::Design;
use crate::geometry::{Cell, Geometry};

/// A profile ends below this, so that a poke leaves the rest of the pupil exactly as it was.
const FAINTEST: f64 = 1e-4;

/// One factor of an influence function, from sample `first` on.
struct Profile {
    first: usize,
    values: Vec<f32>,
}

pub(crate) struct Surface {
    /// For each column of actuators, and equally for each row.
    profiles: Vec<Profile>,
    cells: Vec<Cell>,
    stroke_um: f32,
    line: Vec<f32>,
}

impl Surface {
    pub(crate) fn new(design: &Design, geometry: &Geometry) -> Self {
        let samples = geometry.samples;
        let pitches_per_sample = (design.actuators_across - 1) as f64 / samples as f64;
        let profile = |actuator: usize| {
            let at = |sample: usize| {
                design.coupling.powf(((sample as f64 + 0.5) * pitches_per_sample - actuator as f64).powi(2))
            };
            let first = (0..samples).position(|sample| at(sample) >= FAINTEST).unwrap_or(0);
            let values = (first..samples).map(at).take_while(|&value| value >= FAINTEST);
            Profile { first, values: values.map(|value| value as f32).collect() }
        };
        Self {
            profiles: (0..design.actuators_across).map(profile).collect(),
            cells: design.actuator_cells(),
            stroke_um: design.stroke_um as f32,
            line: vec![0.0; samples],
        }
    }

    /// Adds the shape for `command`, times `sign`. An actuator stops at -1 and at 1.
    pub(crate) fn add_to(&mut self, wavefront: &mut [f32], mut command: &[f32], sign: f32) {
        let samples = self.line.len();
        for cells in self.cells.chunk_by(|a, b| a[1] == b[1]) {
            let values;
            (values, command) = command.split_at(cells.len());
            if values.iter().all(|&value| value == 0.0) {
                continue;
            }
            self.line.fill(0.0);
            for (cell, value) in cells.iter().zip(values) {
                let across = &self.profiles[cell[0]];
                let peak_um = value.clamp(-1.0, 1.0) * sign * self.stroke_um;
                add_scaled(&mut self.line[across.first..], &across.values, peak_um);
            }
            let down = &self.profiles[cells[0][1]];
            for (row, &weight) in
                wavefront[down.first * samples..].chunks_exact_mut(samples).zip(&down.values)
            {
                add_scaled(row, &self.line, weight);
            }
        }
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

    /// Pitches of 0.5 m and 9 samples, with actuators in the corners too.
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
        Surface::new(design, &geometry).add_to(&mut wavefront, &command, 1.0);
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
