//! Shack-Hartmann spots as Gaussians at each lenslet's mean slope: fast, but without speckle or wings.

use std::f64::consts::TAU;

use wide::f32x4;

use super::SensorOptics;
use super::tilts::Tilts;
use crate::Design;
use crate::geometry::BenchGeometry;

use crate::lanes::four;

/// The standard deviation of a spot, in lambda/d: a little wider than the diffraction core.
const SIGMA_LAMBDA_OVER_D: f64 = 0.45;
/// The narrowest spot whose centre of gravity follows it smoothly from pixel to pixel.
const LEAST_SIGMA_PX: f64 = 0.65;
const STEPS_PER_PX: usize = 32;
const LANES: usize = 4;

/// A spot's cross-section in one window, tabulated against its displacement.
struct Profiles {
    /// The table is laid out as `[step][group of pixels]`. Its steps run from one side of the window to the
    /// other. Both ends are dark.
    table: Vec<f32x4>,
    centre_step: f32,
}

impl Profiles {
    fn new(window_px: usize, sigma_px: f64) -> Self {
        const TAIL_SIGMAS: f64 = 5.0;
        let half_steps = (window_px.div_ceil(2) + (TAIL_SIGMAS * sigma_px).ceil() as usize) * STEPS_PER_PX;
        let light = |step: usize, pixel: usize| {
            let shift_px = (step as f64 - half_steps as f64) / STEPS_PER_PX as f64;
            let sigmas = (pixel as f64 + 0.5 - window_px as f64 / 2.0 - shift_px) / sigma_px;
            // The Gaussian is cut off, since products of the far tails would be subnormal and slow.
            let height = if sigmas.abs() < TAIL_SIGMAS { (-0.5 * sigmas * sigmas).exp() } else { 0.0 };
            (height / (sigma_px * TAU.sqrt())) as f32
        };
        let group = |step, first| f32x4::new(std::array::from_fn(|lane| light(step, first + lane)));
        let row = |step| (0..window_px).step_by(LANES).map(move |first| group(step, first));
        let table = (0..2 * half_steps + 2).flat_map(row).collect();
        Self { table, centre_step: half_steps as f32 }
    }

    #[inline(always)]
    fn write(&self, shift_px: f32, profile: &mut [f32x4]) {
        let place = (self.centre_step + shift_px * STEPS_PER_PX as f32).max(0.0).min(2.0 * self.centre_step);
        let (step, groups) = (place as i32, profile.len());
        let (before, after) = self.table[step as usize * groups..][..2 * groups].split_at(groups);
        for group in 0..groups {
            profile[group] = before[group] + four(place - step as f32) * (after[group] - before[group]);
        }
    }
}

pub(super) struct GaussianSpots {
    frame_px: usize,
    window_px: usize,
    tilts: Tilts,
    profiles: Profiles,
    image: Vec<f32>,
}

impl GaussianSpots {
    pub(super) fn new(design: &Design, geometry: &BenchGeometry) -> Self {
        // A pixel's own width adds a variance of 1/12.
        let sigma_px = ((SIGMA_LAMBDA_OVER_D / design.pixel_lambda_over_d).powi(2) + 1.0 / 12.0).sqrt();
        Self {
            frame_px: geometry.frame_px,
            window_px: geometry.window_px,
            tilts: Tilts::new(design, geometry),
            profiles: Profiles::new(geometry.window_px, sigma_px.max(LEAST_SIGMA_PX)),
            image: vec![0.0; geometry.frame_px.pow(2)],
        }
    }

    #[inline(always)]
    fn draw(&mut self, wavefront: &[f32], window_px: usize) {
        let mut profiles = [[f32x4::ZERO; BenchGeometry::MAX_WINDOW_PX / LANES]; 2];
        for lenslet in &self.tilts.lenslets {
            for (shift_px, profile) in self.tilts.shift_px(lenslet, wavefront).into_iter().zip(&mut profiles)
            {
                self.profiles.write(shift_px, &mut profile[..window_px.div_ceil(LANES)]);
            }
            let [across, down] = &profiles;
            for (y, down) in bytemuck::cast_slice::<_, f32>(down)[..window_px].iter().enumerate() {
                let row = &mut self.image[lenslet.corner + y * self.frame_px..][..window_px];
                let light = four(lenslet.light * down);
                let (groups, rest) = row.as_chunks_mut::<LANES>();
                for (pixels, across) in groups.iter_mut().zip(across) {
                    *pixels = (light * across).to_array();
                }
                if !rest.is_empty() {
                    rest.copy_from_slice(&(light * across[groups.len()]).to_array()[..rest.len()]);
                }
            }
        }
    }
}

impl SensorOptics for GaussianSpots {
    fn form(&mut self, wavefront: &[f32]) {
        // The usual sizes get their own copies, with the short loops unrolled.
        match self.window_px {
            4 => self.draw(wavefront, 4),
            6 => self.draw(wavefront, 6),
            8 => self.draw(wavefront, 8),
            other => self.draw(wavefront, other),
        }
    }

    fn image(&self) -> &[f32] {
        &self.image
    }
}
