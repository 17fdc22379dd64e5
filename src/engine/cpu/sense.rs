//! Pixels to slopes, in the order of kernels/sense.cuh.

use std::ops::Range;

use bytemuck::Pod;
use strehl_hw::PixelType;

use super::reconstruct::sum_lanes;
use crate::engine::tables::LANES;
use crate::pipeline::{Plan, Sites};

/// Window columns that are summed side by side.
const ABREAST: usize = 8;

/// Where one frame's measurements go.
pub struct Measurements<'a> {
    /// By column: a slope or, from a pyramid, a difference that is not yet divided by the mean flux.
    pub signal: &'a mut [f32],
    /// By site.
    pub flux: &'a mut [f32],
}

/// Measures the sites of these ranks. `zero` is reference plus offset, by column.
#[inline(always)]
pub fn measure(plan: &Plan, zero: &[f32], frame: &[u8], ranks: Range<usize>, out: Measurements) {
    match plan.geometry.format.pixel {
        PixelType::U8 => measure_as::<u8>(plan, zero, frame, ranks, out),
        PixelType::U16 => measure_as::<u16>(plan, zero, frame, ranks, out),
        PixelType::I16 => measure_as::<i16>(plan, zero, frame, ranks, out),
        PixelType::F32 => measure_as::<f32>(plan, zero, frame, ranks, out),
    }
}

#[inline(always)]
fn measure_as<P: Pod + Into<f32>>(
    plan: &Plan,
    zero: &[f32],
    frame: &[u8],
    ranks: Range<usize>,
    out: Measurements,
) {
    let raw: &[P] = bytemuck::cast_slice(frame);
    let (dark, flat_field) = (&plan.dark[..raw.len()], &plan.flat_field[..raw.len()]);
    let pixels =
        Pixels { raw, dark, flat_field, threshold: plan.threshold, width: plan.geometry.format.width };
    for rank in ranks {
        let site = plan.geometry.order[rank] as usize;
        let measured = match &plan.geometry.sites {
            Sites::Windows(windows) => pixels.centroid(windows[site], [zero[2 * rank], zero[2 * rank + 1]]),
            Sites::Pupils(points) => pixels.compare_pupils(points[site]),
        };
        [out.signal[2 * rank], out.signal[2 * rank + 1], out.flux[site]] = measured.unwrap_or_default();
    }
}

struct Pixels<'a, P> {
    raw: &'a [P],
    dark: &'a [f32],
    flat_field: &'a [f32],
    threshold: f32,
    width: usize,
}

impl<P: Pod + Into<f32>> Pixels<'_, P> {
    #[inline(always)]
    fn calibrate(&self, raw: P, dark: f32, flat_field: f32) -> f32 {
        let p = (raw.into() - dark) * flat_field - self.threshold;
        if p > 0.0 { p } else { 0.0 }
    }

    #[inline(always)]
    fn at(&self, i: usize) -> f32 {
        self.calibrate(self.raw[i], self.dark[i], self.flat_field[i])
    }

    /// Down some columns: each one's sum, and its moment in y. Those past the window's edge are
    /// computed too, which costs nothing, and ignored.
    #[inline(always)]
    fn columns<const N: usize>(&self, first: usize, height: usize) -> ([f32; N], [f32; N]) {
        let (mut sums, mut moments, mut dy) = ([0.0; N], [0.0; N], -0.5 * (height - 1) as f32);
        for row in 0..height {
            let span = first + row * self.width..first + row * self.width + N;
            let (raw, dark, flat_field) =
                (&self.raw[span.clone()], &self.dark[span.clone()], &self.flat_field[span]);
            for k in 0..N {
                let p = self.calibrate(raw[k], dark[k], flat_field[k]);
                sums[k] += p;
                moments[k] = p.mul_add(dy, moments[k]);
            }
            dy += 1.0;
        }
        (sums, moments)
    }

    #[inline(always)]
    fn centroid(&self, window: [u32; 4], zero: [f32; 2]) -> Option<[f32; 3]> {
        let [x0, y0, width, height] =
            [window[0] as usize, window[1] as usize, window[2] as usize, window[3] as usize];
        let (mut flux, mut x, mut y, mut dx) = (0f32, 0f32, 0f32, -0.5 * (width - 1) as f32);
        let mut column = 0;
        while column < width {
            let first = y0 * self.width + x0 + column;
            let (mut sums, mut moments, mut count) = ([0.0; ABREAST], [0.0; ABREAST], 1);
            if first + (height - 1) * self.width + ABREAST <= self.raw.len() {
                ((sums, moments), count) = (self.columns(first, height), ABREAST.min(width - column));
            } else {
                ([sums[0]], [moments[0]]) = self.columns(first, height);
            }
            for (sum, moment) in sums.iter().zip(&moments).take(count) {
                (flux, x, y, dx) = (flux + sum, sum.mul_add(dx, x), y + moment, dx + 1.0);
            }
            column += count;
        }
        let (x, y) = (x / flux, y / flux);
        (flux.is_finite() && x.is_finite() && y.is_finite()).then_some([x - zero[0], y - zero[1], flux])
    }

    #[inline(always)]
    fn compare_pupils(&self, [a, b, c, d]: [u32; 4]) -> Option<[f32; 3]> {
        let [a, b, c, d] =
            [self.at(a as usize), self.at(b as usize), self.at(c as usize), self.at(d as usize)];
        let flux = (a + b) + (c + d);
        flux.is_finite().then_some([(b - a) + (d - c), (c - a) + (d - b), flux])
    }
}

/// The pyramid's m, or zero if there is no light.
pub fn mean_flux(order: &[u32], flux: &[f32]) -> f32 {
    let mut lanes = [0.0; LANES];
    order.iter().enumerate().for_each(|(rank, &site)| lanes[rank % LANES] += flux[site as usize]);
    let mean = sum_lanes(&lanes) / order.len() as f32;
    if mean.is_finite() { mean } else { 0.0 }
}
