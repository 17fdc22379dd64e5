//! Shack-Hartmann spots as the far field of each lenslet.
//!
//! The Fourier transform is two small matrix products, which allows any pixel scale. It is sampled at
//! Nyquist or finer, and summed into pixels. Light that misses its own window is lost.

use std::f64::consts::TAU;
use std::ops::Range;

use wide::f32x8;

use super::SensorOptics;
use super::rebin::Rebin;
use crate::Design;
use crate::geometry::BenchGeometry;
use crate::grid::{GridCell, Rotation};
use crate::lanes::eight;
use crate::phasor::phasor;

const LANES: usize = 8;

/// Complex amplitudes at neighbouring angles.
#[derive(Clone, Copy, Default)]
struct Strip {
    re: f32x8,
    im: f32x8,
}

impl Strip {
    /// The sum of `strips`, each times its complex weight.
    #[inline(always)]
    fn combine(strips: &[Self], weights: &[(f32, f32)]) -> Self {
        let mut sum = Self { re: f32x8::ZERO, im: f32x8::ZERO };
        for (strip, &(re, im)) in strips.iter().zip(weights) {
            let (re, im) = (eight(re), eight(im));
            sum.re += re * strip.re - im * strip.im;
            sum.im += re * strip.im + im * strip.re;
        }
        sum
    }
}

pub(super) struct DiffractiveSpots {
    geometry: BenchGeometry,
    cells: Vec<GridCell>,
    pupil: Vec<f32>,
    turns_per_um: f32,
    /// The pixel that each sampled angle falls in: of a window, or of the far field in `rebin`.
    pixel_of_angle: Vec<usize>,
    /// Sums the far field into pixels, if the lenslet array is rotated on the detector.
    rebin: Option<Rebin>,
    /// The transform's matrix, `[angle][sample]`.
    kernel: Vec<(f32, f32)>,
    /// The same matrix, laid out as `[strip of angles][sample]`.
    kernel_strips: Vec<Strip>,
    /// One lenslet's field, `[y][x]`, and its transform along x for one strip of angles, `[y]`.
    field: Vec<(f32, f32)>,
    halfway: Vec<Strip>,
    /// The wavefront that `image` shows. A window in which it has not changed is left alone.
    shown: Vec<f32>,
    image: Vec<f32>,
}

impl DiffractiveSpots {
    pub(super) fn new(design: &Design, geometry: &BenchGeometry) -> Self {
        let side = geometry.samples_per_window;
        let angles_per_px = (2.0 * design.pixel_lambda_over_d).ceil() as usize;
        let rotation = geometry.rotation();
        let rebin =
            (rotation != Rotation::NONE).then(|| Rebin::new(rotation, geometry.window_px, angles_per_px));
        let (angles, binning) = rebin
            .as_ref()
            .map_or((geometry.window_px * angles_per_px, angles_per_px), |rebin| (rebin.angles, 1));
        let step = design.pixel_lambda_over_d / angles_per_px as f64;
        // The kernel is scaled so that a whole spot from a fully lit lenslet sums to 1.
        let scale = step.sqrt() / side as f64;
        let mut kernel = Vec::with_capacity(angles * side);
        let mut kernel_strips = vec![Strip::default(); angles.div_ceil(LANES) * side];
        for angle in 0..angles {
            let lambda_over_d = (angle as f64 + 0.5 - angles as f64 / 2.0) * step;
            for sample in 0..side {
                let (sin, cos) = (-TAU * lambda_over_d * sample as f64 / side as f64).sin_cos();
                let weight = ((scale * cos) as f32, (scale * sin) as f32);
                let strip = &mut kernel_strips[angle / LANES * side + sample];
                strip.re.as_array_mut()[angle % LANES] = weight.0;
                strip.im.as_array_mut()[angle % LANES] = weight.1;
                kernel.push(weight);
            }
        }
        Self {
            geometry: *geometry,
            cells: design.window_cells(),
            pupil: geometry.pupil(),
            turns_per_um: (1000.0 / design.sensor_wavelength_nm) as f32,
            pixel_of_angle: (0..angles).map(|angle| angle / binning).collect(),
            rebin,
            kernel,
            kernel_strips,
            field: vec![(0.0, 0.0); side * side],
            halfway: vec![Strip::default(); side],
            shown: vec![f32::NAN; geometry.samples.pow(2)],
            image: vec![0.0; geometry.frame_px.pow(2)],
        }
    }

    /// The samples of the lenslet in `cell`, row by row.
    fn rows(&self, [column, row]: GridCell) -> impl Iterator<Item = Range<usize>> + use<> {
        let (side, stride) = (self.geometry.samples_per_window, self.geometry.samples);
        (row * side..(row + 1) * side).map(move |y| y * stride + column * side).map(move |at| at..at + side)
    }

    fn illuminate(&mut self, cell: GridCell, wavefront: &[f32]) {
        for (row, field) in self.rows(cell).zip(self.field.chunks_exact_mut(self.halfway.len())) {
            let samples = wavefront[row.clone()].iter().zip(&self.pupil[row]);
            for (amplitude, (path, open)) in field.iter_mut().zip(samples) {
                let (re, im) = phasor(path * self.turns_per_um);
                *amplitude = (open * re, open * im);
            }
        }
    }

    fn focus(&mut self, cell: GridCell) {
        let BenchGeometry { frame_px, window_px, samples_per_window: side, .. } = self.geometry;
        let [x0, y0] = self.geometry.corner_px(cell);
        let corner = y0 * frame_px + x0;
        let (window, width, stride) = match &mut self.rebin {
            Some(rebin) => (&mut rebin.far_field[..], rebin.angles, rebin.angles),
            None => (&mut self.image[corner..], window_px, frame_px),
        };
        window.chunks_mut(stride).take(width).for_each(|row| row[..width].fill(0.0));
        for (strips, columns) in self.kernel_strips.chunks_exact(side).zip(self.pixel_of_angle.chunks(LANES))
        {
            for (halfway, field) in self.halfway.iter_mut().zip(self.field.chunks_exact(side)) {
                *halfway = Strip::combine(strips, field);
            }
            for (weights, y) in self.kernel.chunks_exact(side).zip(&self.pixel_of_angle) {
                let Strip { re, im } = Strip::combine(&self.halfway, weights);
                let intensity = (re * re + im * im).to_array();
                let row = &mut window[y * stride..];
                for (&x, light) in columns.iter().zip(&intensity) {
                    row[x] += light;
                }
            }
        }
        if let Some(rebin) = &self.rebin {
            rebin.write(&mut self.image[corner..], frame_px);
        }
    }
}

impl SensorOptics for DiffractiveSpots {
    fn form(&mut self, wavefront: &[f32]) {
        for window in 0..self.cells.len() {
            let cell = self.cells[window];
            if self.rows(cell).any(|row| wavefront[row.clone()] != self.shown[row]) {
                self.illuminate(cell, wavefront);
                self.focus(cell);
            }
        }
        self.shown.copy_from_slice(wavefront);
    }

    fn image(&self) -> &[f32] {
        &self.image
    }
}
