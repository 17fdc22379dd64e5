//! Periodic screens of von Karman turbulence, made by filtering white noise.

use std::f64::consts::TAU;

use rustfft::FftPlanner;
use rustfft::num_complex::Complex32;

use crate::Design;
use crate::geometry::BenchGeometry;
use crate::random::{RandomStream, normal};

/// The wavelength at which the Fried parameter is given.
const R0_WAVELENGTH_UM: f64 = 0.5;

/// A square of optical path differences whose opposite edges join.
pub(crate) struct Screen {
    side: usize,
    /// Each row runs on into a copy of its start, so that a pupil's width of it is always one slice.
    stride: usize,
    path_um: Vec<f32>,
}

impl Screen {
    /// An independent screen for each layer, each as strong as the whole atmosphere.
    pub(crate) fn for_layers(design: &Design, geometry: &BenchGeometry) -> Vec<Self> {
        let (side, layers) = (geometry.screen_samples, design.layer_weights.len());
        let amplitudes = amplitudes_um(design, geometry);
        let fft = FftPlanner::new().plan_fft_forward(side);
        let mut random = RandomStream::Turbulence.seeded(design.seed);
        let mut field = vec![Complex32::ZERO; side * side];
        let mut screens = Vec::with_capacity(layers);
        while screens.len() < layers {
            for (y, row) in field.chunks_exact_mut(side).enumerate() {
                let amplitudes = &amplitudes[y.min(side - y)];
                for (x, wave) in row.iter_mut().enumerate() {
                    let noise = Complex32::new(normal(&mut random), normal(&mut random));
                    *wave = noise * amplitudes[x.min(side - x)];
                }
            }
            fft.process(&mut field);
            transpose(&mut field, side);
            fft.process(&mut field);
            // The real and the imaginary part are independent, and each has the whole spectrum.
            screens.push(Self::new(&field, geometry, |value| value.re));
            if screens.len() < layers {
                screens.push(Self::new(&field, geometry, |value| value.im));
            }
        }
        screens
    }

    fn new(field: &[Complex32], geometry: &BenchGeometry, part: impl Fn(&Complex32) -> f32) -> Self {
        let side = geometry.screen_samples;
        let stride = side + geometry.samples;
        let mut path_um = Vec::with_capacity(side * stride);
        for row in field.chunks_exact(side) {
            path_um.extend(row.iter().chain(&row[..geometry.samples]).map(&part));
        }
        Self { side, stride, path_um }
    }

    pub(crate) fn side(&self) -> usize {
        self.side
    }

    /// Row `y` from column `x` on: at least one sample more than the pupil is wide.
    pub(crate) fn row(&self, x: usize, y: usize) -> &[f32] {
        &self.path_um[y % self.side * self.stride..][x % self.side..self.stride]
    }
}

/// The rms of each spatial frequency from zero to Nyquist in y and x, from the phase spectrum
/// `0.0229 r0^(-5/3) (f^2 + 1/L0^2)^(-11/6)`. Piston is left out.
fn amplitudes_um(design: &Design, geometry: &BenchGeometry) -> Vec<Vec<f32>> {
    let step = 1.0 / (geometry.screen_samples as f64 * geometry.sample_m);
    let scale = (0.0229 * design.r0_m.powf(-5.0 / 3.0)).sqrt() * step * R0_WAVELENGTH_UM / TAU;
    let amplitude = |x: usize, y: usize| {
        let squared = (x * x + y * y) as f64 * step * step + design.outer_scale_m.powi(-2);
        if x + y == 0 { 0.0 } else { (scale * squared.powf(-11.0 / 12.0)) as f32 }
    };
    let nyquist = geometry.screen_samples / 2;
    (0..=nyquist).map(|y| (0..=nyquist).map(|x| amplitude(x, y)).collect()).collect()
}

/// Transposes a square in place. It works in bands of columns, which stay in the cache.
fn transpose(square: &mut [Complex32], side: usize) {
    const BAND: usize = 8;
    for first in (0..side).step_by(BAND) {
        for y in first..side {
            for x in first..y.min(first + BAND) {
                square.swap(y * side + x, x * side + y);
            }
        }
    }
}
