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
