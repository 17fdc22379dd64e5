//! Frozen flow: screens that the wind carries across the pupil.

use std::sync::Arc;

use crate::Design;
use crate::field::{AXIS, offset};
use crate::geometry::BenchGeometry;
use crate::screen::Screen;

struct Layer {
    screen: Screen,
    /// The square root of the layer's share of the turbulence.
    amplitude: f32,
    samples_per_s: [f64; 2],
    /// The altitude, with the distance between two samples of the screen as its unit.
    altitude_samples: f64,
}

/// The layers, as one direction sees them at one sampling. All views of an atmosphere share its screens.
#[derive(Clone)]
pub(crate) struct Atmosphere {
    layers: Arc<[Layer]>,
    /// The screens' samples across the pupil, and the wavefront's, which are no more.
    screen_samples_across: usize,
    samples: usize,
    direction_arcsec: [f64; 2],
}

impl Atmosphere {
    /// Makes screens with the sampling of `geometry`, and views them along the axis.
    pub(crate) fn new(design: &Design, geometry: &BenchGeometry) -> Self {
        let total: f64 = design.layer_weights.iter().sum();
        let layer = |(index, screen): (usize, Screen)| {
            let (sin, cos) = design.wind_deg[index].to_radians().sin_cos();
            Layer {
                screen,
                amplitude: (design.layer_weights[index] / total).sqrt() as f32,
                samples_per_s: [cos, sin].map(|part| part * design.wind_m_per_s[index] / geometry.sample_m),
                altitude_samples: design.layer_altitudes_m.get(index).unwrap_or(&0.0) / geometry.sample_m,
            }
        };
        let screens = if design.turbulence { Screen::for_layers(design, geometry) } else { Vec::new() };
        let layers = screens.into_iter().enumerate().map(layer).collect();
        Self {
            layers,
            screen_samples_across: geometry.samples,
            samples: geometry.samples,
            direction_arcsec: AXIS,
        }
    }

    /// The same air from a direction, with a sampling that is no finer than that of the screens.
    pub(crate) fn view(&self, geometry: &BenchGeometry, direction_arcsec: [f64; 2]) -> Self {
        Self { samples: geometry.samples, direction_arcsec, ..self.clone() }
    }

    /// Whether another view of this atmosphere has the same direction and the same sampling.
    pub(crate) fn coincides_with(&self, other: &Self) -> bool {
        self.samples == other.samples && self.direction_arcsec == other.direction_arcsec
    }

    /// Writes the wavefront at `time_s`, interpolating each screen bilinearly.
    pub(crate) fn sample(&self, time_s: f64, wavefront: &mut [f32]) {
        wavefront.fill(0.0);
        for layer in self.layers.iter() {
            let aside = offset(self.direction_arcsec, layer.altitude_samples);
            let corner = [0, 1].map(|axis| {
                (aside[axis] - layer.samples_per_s[axis] * time_s).rem_euclid(layer.screen.side() as f64)
            });
            if self.samples == self.screen_samples_across {
                layer.add_shifted(corner, self.samples, wavefront);
            } else {
                let step = self.screen_samples_across as f64 / self.samples as f64;
                layer.add_resampled(corner, step, self.samples, wavefront);
            }
        }
    }
}

/// The sample before a place on a screen, and how far beyond it the place is.
fn split(place: f64) -> (usize, f32) {
    let before = place as usize;
    (before, (place - before as f64) as f32)
}

impl Layer {
    /// Adds the square of the screen that starts at `corner` and is `width` samples wide.
    fn add_shifted(&self, corner: [f64; 2], width: usize, wavefront: &mut [f32]) {
        let [(x, dx), (y, dy)] = corner.map(split);
        let [a, b, c, d] =
            [(1.0 - dx) * (1.0 - dy), dx * (1.0 - dy), (1.0 - dx) * dy, dx * dy].map(|w| w * self.amplitude);
        for (row, paths) in wavefront.chunks_exact_mut(width).enumerate() {
            let [above, below] = [0, 1].map(|next| {
                let row = self.screen.row(x, y + row + next);
                row[..width].iter().zip(&row[1..=width])
            });
            for (path, (above, below)) in paths.iter_mut().zip(above.zip(below)) {
                *path += (a * above.0 + b * above.1) + (c * below.0 + d * below.1);
            }
        }
    }

    /// Does the same for a wavefront whose samples are `step` of the screen's apart, where `step` is over 1.
    fn add_resampled(&self, corner: [f64; 2], step: f64, width: usize, wavefront: &mut [f32]) {
        let middle = |sample: usize| (sample as f64 + 0.5) * step - 0.5;
        let (left, beyond_left) = (corner[0] as usize, corner[0].fract());
        for (row, paths) in wavefront.chunks_exact_mut(width).enumerate() {
            let (y, dy) = split(corner[1] + middle(row));
            let rows = [0, 1].map(|next| self.screen.row(left, y + next));
            for (column, path) in paths.iter_mut().enumerate() {
                let (x, dx) = split(beyond_left + middle(column));
                let [above, below] = rows.map(|row| row[x] + dx * (row[x + 1] - row[x]));
                *path += self.amplitude * (above + dy * (below - above));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::{PI, TAU};

    use super::*;

    /// A design with 32 samples of 1/8 m across the pupil, and screens of 128.
    fn coarse() -> Design {
        Design {
            windows_across: 4,
            windows: 12,
            frame_px: 32,
            samples_per_window: Some(8),
            outer_scale_m: 10.0,
            ..Design::default()
        }
    }

    /// The wavefronts at `times_s` of one layer.
    fn layer_wavefronts<const N: usize>(m_per_s: f64, deg: f64, times_s: [f64; N]) -> [Vec<f32>; N] {
        let design =
            Design { layer_weights: vec![1.0], wind_m_per_s: vec![m_per_s], wind_deg: vec![deg], ..coarse() };
        let geometry = design.check().unwrap();
        let atmosphere = Atmosphere::new(&design, &geometry);
        times_s.map(|time_s| {
            let mut wavefront = geometry.plane();
            atmosphere.sample(time_s, &mut wavefront);
            wavefront
        })
    }

    /// The mean squared difference between `a` and the point of `b` that is `dx` and `dy` further on.
    fn mean_square(a: &[f32], b: &[f32], [dx, dy]: [usize; 2]) -> f64 {
        let pairs =
            (0..32 - dy).flat_map(|y| (0..32 - dx).map(move |x| (y * 32 + x, (y + dy) * 32 + x + dx)));
        pairs.map(|(from, to)| f64::from(a[from] - b[to]).powi(2)).sum::<f64>()
            / ((32 - dx) * (32 - dy)) as f64
    }

    /// The structure function in theory:
    /// `0.17253 (L0/r0)^(5/3) (1 - 2^(1/6) / Gamma(5/6) x^(5/6) K_5/6(x))` with `x = 2 pi r / L0`.
    fn von_karman_rad2(r_m: f64, design: &Design) -> f64 {
        const GAMMA_5_6: f64 = 1.128_787;
        let x = 2.0 * PI * r_m / design.outer_scale_m;
        let integrand = |t: f64| (-x * t.cosh()).exp() * (t * 5.0 / 6.0).cosh();
        let bessel_k: f64 = (0..2000).map(|step| 0.01 * integrand((f64::from(step) + 0.5) * 0.01)).sum();
        let correlation = 2f64.powf(1.0 / 6.0) / GAMMA_5_6 * x.powf(5.0 / 6.0) * bessel_k;
        0.17253 * (design.outer_scale_m / design.r0_m).powf(5.0 / 3.0) * (1.0 - correlation)
    }

    #[test]
    fn the_layers_together_have_the_von_karman_structure_function() {
        const SEEDS: u64 = 400;
        let steps = [[2, 0], [0, 2], [4, 4], [10, 0], [0, 24]];
        let mut measured = [0.0; 5];
        for seed in 0..SEEDS {
            let design = Design { seed, ..coarse() };
            let geometry = design.check().unwrap();
            let mut wavefront = geometry.plane();
            Atmosphere::new(&design, &geometry).sample(0.0, &mut wavefront);
            for (sum, step) in measured.iter_mut().zip(steps) {
                *sum += mean_square(&wavefront, &wavefront, step) * (TAU / 0.5).powi(2) / SEEDS as f64;
            }
        }
        for (measured, [dx, dy]) in measured.into_iter().zip(steps) {
            let ratio = measured / von_karman_rad2((dx as f64).hypot(dy as f64) / 8.0, &coarse());
            assert!((ratio - 1.0).abs() < 0.07, "{ratio} of the theory at {dx}, {dy}");
        }
    }

    #[test]
    fn the_wind_carries_a_layer_along_unchanged() {
        // The layer moves 3/8 m along x and 4/8 m along y in a tenth of a second.
        let [before, after] = layer_wavefronts(6.25, 4f64.atan2(3.0).to_degrees(), [0.013, 0.113]);
        assert!(mean_square(&before, &after, [3, 4]) < 1e-10);
        assert!(mean_square(&before, &after, [0, 0]) > 0.01);
    }

    #[test]
    fn a_view_with_half_the_samples_has_the_mean_of_each_four() {
        let geometry = coarse().check().unwrap();
        let halved = Design { samples_per_window: Some(4), frame_px: 16, ..coarse() }.check().unwrap();
        let atmosphere = Atmosphere::new(&coarse(), &geometry);
        let (mut fine, mut wavefront) = (geometry.plane(), halved.plane());
        atmosphere.sample(0.0, &mut fine);
        atmosphere.view(&halved, AXIS).sample(0.0, &mut wavefront);
        for (at, path) in wavefront.into_iter().enumerate() {
            let sum: f32 = [0, 1, 32, 33].map(|step| fine[at / 16 * 64 + at % 16 * 2 + step]).iter().sum();
            assert!((path - sum / 4.0).abs() < 1e-5, "{at}");
        }
    }

    #[test]
    fn a_shift_of_half_a_sample_lies_halfway() {
        let [start, half, whole] = layer_wavefronts(1.0, 0.0, [0.0, 0.0625, 0.125]);
        let between: Vec<_> = start.iter().zip(&whole).map(|(start, whole)| (start + whole) / 2.0).collect();
        assert!(mean_square(&half, &between, [0, 0]) < 1e-10);
    }

    #[test]
    fn a_layer_never_jumps_even_after_a_year() {
        // The layer moves in steps of 0.4 samples, twice round the screen.
        let frames =
            layer_wavefronts::<700>(10.0, 30.0, std::array::from_fn(|frame| 3.2e7 + frame as f64 * 0.005));
        let changes: Vec<_> = frames.windows(2).map(|pair| mean_square(&pair[0], &pair[1], [0, 0])).collect();
        let mean = changes.iter().sum::<f64>() / changes.len() as f64;
        assert!(changes.iter().all(|change| (0.4..2.5).contains(&(change / mean))));
    }
}
