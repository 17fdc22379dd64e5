//! Frozen flow: screens that the wind carries across the pupil.

use crate::Design;
use crate::geometry::Geometry;
use crate::screen::Screen;

struct Layer {
    screen: Screen,
    /// The square root of the layer's share of the turbulence.
    amplitude: f32,
    samples_per_s: [f64; 2],
}

pub(crate) struct Atmosphere {
    layers: Vec<Layer>,
    samples: usize,
}

impl Atmosphere {
    pub(crate) fn new(design: &Design, geometry: &Geometry) -> Self {
        let total: f64 = design.layer_weights.iter().sum();
        let layer = |(index, screen): (usize, Screen)| {
            let (sin, cos) = design.wind_deg[index].to_radians().sin_cos();
            Layer {
                screen,
                amplitude: (design.layer_weights[index] / total).sqrt() as f32,
                samples_per_s: [cos, sin].map(|part| part * design.wind_m_per_s[index] / geometry.sample_m),
            }
        };
        let layers = Screen::for_layers(design, geometry).into_iter().enumerate().map(layer).collect();
        Self { layers, samples: geometry.samples }
    }

    /// Writes the wavefront at `time_s`, interpolating each screen bilinearly.
    pub(crate) fn sample(&self, time_s: f64, wavefront: &mut [f32]) {
        let width = self.samples;
        wavefront.fill(0.0);
        for Layer { screen, amplitude, samples_per_s } in &self.layers {
            let [(x, dx), (y, dy)] = samples_per_s.map(|speed| {
                let place = (-speed * time_s).rem_euclid(screen.side() as f64);
                (place as usize, place.fract() as f32)
            });
            let [a, b, c, d] =
                [(1.0 - dx) * (1.0 - dy), dx * (1.0 - dy), (1.0 - dx) * dy, dx * dy].map(|w| w * amplitude);
            for (row, paths) in wavefront.chunks_exact_mut(width).enumerate() {
                let [above, below] = [0, 1].map(|next| {
                    let row = screen.row(x, y + row + next);
                    row[..width].iter().zip(&row[1..=width])
                });
                for (path, (above, below)) in paths.iter_mut().zip(above.zip(below)) {
                    *path += (a * above.0 + b * above.1) + (c * below.0 + d * below.1);
                }
            }
        }
    }
}
