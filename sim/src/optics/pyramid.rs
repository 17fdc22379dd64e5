//! A modulated pyramid, by Fourier optics.
//!
//! A four-sided pyramid is a roof along x times a roof along y, and a modulation tilt factors likewise.
//! So each point of the modulation circle is two passes of one-dimensional filters, and the points'
//! intensities add. The frame is the whole transform: light that leaves at one edge enters at the other.

use std::f64::consts::TAU;
use std::sync::Arc;

use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};

use super::SensorOptics;
use crate::Design;
use crate::geometry::BenchGeometry;
use crate::phasor::phasor;

fn turned(turns: f64) -> Complex32 {
    Complex32::cis((TAU * turns.rem_euclid(1.0)) as f32)
}

/// Splits a line of the pupil into two images: one of its negative slopes, and one of its positive.
struct Roof {
    forward: Arc<dyn Fft<f32>>,
    inverse: Arc<dyn Fft<f32>>,
    faces: Vec<Complex32>,
    scratch: Vec<Complex32>,
}

impl Roof {
    fn new(geometry: &BenchGeometry) -> Self {
        let length = geometry.frame_px * geometry.samples_per_window;
        let face = |bin: usize| {
            // The bins are offset by half a step, so that the ridge falls between two of them.
            let (frequency, image_px) = if 2 * bin < length {
                (bin as f64 + 0.5, geometry.margin_px + geometry.frame_px / 2)
            } else {
                (bin as f64 + 0.5 - length as f64, geometry.margin_px)
            };
            turned(-frequency * image_px as f64 / geometry.frame_px as f64) / length as f32
        };
        let mut planner = FftPlanner::new();
        let (forward, inverse) = (planner.plan_fft_forward(length), planner.plan_fft_inverse(length));
        let scratch = forward.get_inplace_scratch_len().max(inverse.get_inplace_scratch_len());
        Self {
            forward,
            inverse,
            faces: (0..length).map(face).collect(),
            scratch: vec![Complex32::ZERO; scratch],
        }
    }

    /// Tilts `field`, and writes both its images into `line`.
    fn split<'a>(
        &mut self,
        field: impl Iterator<Item = &'a Complex32>,
        tilt: &[Complex32],
        line: &mut [Complex32],
    ) {
        line[tilt.len()..].fill(Complex32::ZERO);
        line.iter_mut().zip(field.zip(tilt)).for_each(|(out, (field, tilt))| *out = field * tilt);
        self.forward.process_with_scratch(line, &mut self.scratch);
        line.iter_mut().zip(&self.faces).for_each(|(wave, face)| *wave *= face);
        self.inverse.process_with_scratch(line, &mut self.scratch);
    }
}

pub(super) struct Pyramid {
    geometry: BenchGeometry,
    pupil: Vec<f32>,
    turns_per_um: f32,
    /// The factors along x and y of each point of the modulation.
    tilts: Vec<[Vec<Complex32>; 2]>,
    roof: Roof,
    /// The pupil's field as `[x][y]`, and the same after the roof along y.
    field: Vec<Complex32>,
    halfway: Vec<Complex32>,
    line: Vec<Complex32>,
    /// The light summed over the modulation, as `[pixel row][sample column]`.
    intensity: Vec<f32>,
    image: Vec<f32>,
}

impl Pyramid {
    pub(super) fn new(design: &Design, geometry: &BenchGeometry) -> Self {
        let (samples, length) = (geometry.samples, geometry.frame_px * geometry.samples_per_window);
        let radius = design.modulation_lambda_over_d;
        // The points are at most lambda/D apart, and each face has the same number of them.
        let points = ((TAU * radius).ceil() as usize).next_multiple_of(4).max(1);
        let tilt = |point: usize| {
            let (sin, cos) = (TAU * (point as f64 + 0.5) / points as f64).sin_cos();
            [cos, sin].map(|part| {
                let turns_per_sample = radius * part / samples as f64 - 0.5 / length as f64;
                (0..samples).map(|sample| turned(turns_per_sample * sample as f64)).collect()
            })
        };
        Self {
            geometry: *geometry,
            pupil: geometry.pupil(),
            turns_per_um: (1000.0 / design.sensor_wavelength_nm) as f32,
            tilts: (0..points).map(tilt).collect(),
            roof: Roof::new(geometry),
            field: vec![Complex32::ZERO; samples * samples],
            halfway: vec![Complex32::ZERO; samples * length],
            line: vec![Complex32::ZERO; length],
            intensity: vec![0.0; geometry.frame_px * length],
            image: vec![0.0; geometry.frame_px.pow(2)],
        }
    }
}

impl SensorOptics for Pyramid {
    fn form(&mut self, wavefront: &[f32]) {
        let (samples, per_px, length) =
            (self.geometry.samples, self.geometry.samples_per_window, self.line.len());
        for (index, (path, open)) in wavefront.iter().zip(&self.pupil).enumerate() {
            let (re, im) = phasor(path * self.turns_per_um);
            self.field[index % samples * samples + index / samples] = Complex32::new(re, im) * open;
        }
        self.intensity.fill(0.0);
        for [tilt_x, tilt_y] in &self.tilts {
            for (column, line) in self.field.chunks_exact(samples).zip(self.halfway.chunks_exact_mut(length))
            {
                self.roof.split(column.iter(), tilt_y, line);
            }
            for y in 0..length {
                self.roof.split(self.halfway[y..].iter().step_by(length), tilt_x, &mut self.line);
                let row = &mut self.intensity[y / per_px * length..];
                row.iter_mut().zip(&self.line).for_each(|(light, field)| *light += field.norm_sqr());
            }
        }
        let scale = 1.0 / (self.tilts.len() * per_px * per_px) as f32;
        for (pixel, samples) in self.image.iter_mut().zip(self.intensity.chunks_exact(per_px)) {
            *pixel = scale * samples.iter().sum::<f32>();
        }
    }

    fn image(&self) -> &[f32] {
        &self.image
    }
}
