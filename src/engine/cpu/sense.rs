//! Pixels to slopes, in the order of kernels/sense.cuh.

use bytemuck::Pod;
use strehl_hw::PixelType;

use super::simd::{Lanes, Simd};
use crate::engine::tables::LANES;
use crate::pipeline::{Geometry, Plan, Sites};

/// Window columns that are summed side by side.
const ABREAST: usize = 8;

/// Sites whose columns make one group.
pub const GROUP_SITES: usize = LANES / 2;

/// What a group of sites measured, by rank.
#[derive(Default)]
pub struct Group {
    /// Slopes or, from a pyramid, differences that are not yet divided by the mean flux.
    pub signal: Lanes,
    pub flux: [f32; GROUP_SITES],
}

/// How many groups are complete once `rows` rows have landed.
pub fn groups_ready(geometry: &Geometry, rows: usize) -> usize {
    let sites = geometry.sites_ready(rows);
    if sites == geometry.site_count() { sites.div_ceil(GROUP_SITES) } else { sites / GROUP_SITES }
}

/// Measures one group. `zero` is reference plus offset, by column.
pub fn measure(simd: Simd, plan: &Plan, zero: &[f32], frame: &[u8], group: usize) -> Group {
    simd.run(
        #[inline(always)]
        || match plan.geometry.format.pixel {
            PixelType::U8 => measure_as::<u8>(plan, zero, frame, group),
            PixelType::U16 => measure_as::<u16>(plan, zero, frame, group),
            PixelType::I16 => measure_as::<i16>(plan, zero, frame, group),
            PixelType::F32 => measure_as::<f32>(plan, zero, frame, group),
        },
    )
}

#[inline(always)]
fn measure_as<P: Pod + Into<f32>>(plan: &Plan, zero: &[f32], frame: &[u8], group: usize) -> Group {
    let raw: &[P] = bytemuck::cast_slice(frame);
    let (dark, flat_field) = (&plan.dark[..raw.len()], &plan.flat_field[..raw.len()]);
    let pixels =
        Pixels { raw, dark, flat_field, threshold: plan.threshold, width: plan.geometry.format.width };
    let mut out = Group::default();
    let ranks = plan.geometry.order[group * GROUP_SITES..].iter().zip(zero[group * LANES..].as_chunks().0);
    for (k, (&site, &zero)) in (0..GROUP_SITES).zip(ranks) {
        let measured = match &plan.geometry.sites {
            Sites::Windows(windows) => pixels.centroid(windows[site as usize], zero),
            Sites::Pupils(points) => pixels.compare_pupils(points[site as usize]),
        };
        [out.signal.0[2 * k], out.signal.0[2 * k + 1], out.flux[k]] = measured.unwrap_or_default();
    }
    out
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

/// The pyramid's m, or zero if there is no light. `flux` is by rank.
pub fn mean_flux(flux: &[f32]) -> f32 {
    let mut lanes = Lanes::default();
    flux.iter().enumerate().for_each(|(rank, flux)| lanes.0[rank % LANES] += flux);
    let mean = lanes.sum() / flux.len() as f32;
    if mean.is_finite() { mean } else { 0.0 }
}
