//! An extended scene that changes slowly. Each window shows it, moved by its lenslet's mean slope.

use std::f32::consts::TAU;

use rand::Rng;

use super::SensorOptics;
use super::tilts::Tilts;
use crate::Design;
use crate::geometry::BenchGeometry;
use crate::random::RandomStream;

/// The scene is a sum of so many patterns, each of which comes and goes at a pace of its own.
const PATTERNS: usize = 32;
/// Each pattern is a sum of so many plane waves.
const WAVES: usize = 8;
/// The scene reaches so far beyond a window on each side. An image that would move further stops there.
const MARGIN_PX: usize = 16;

struct Pattern {
    pixels: Vec<f32>,
    turns_per_s: f64,
    phase: f32,
}

pub(super) struct Granulation {
    frame_px: usize,
    window_px: usize,
    tilts: Tilts,
    patterns: Vec<Pattern>,
    /// The scene as it is now, with its margins.
    scene: Vec<f32>,
    /// One row of it, between two of its own.
    row: Vec<f32>,
    image: Vec<f32>,
}

/// The first of the four pixels that make pixel 0 of an image which has moved so far, and their weights in a cubic spline.
fn taps(shift_px: f32) -> (usize, [f32; 4]) {
    let place = (MARGIN_PX as f32 - shift_px).max(1.0).min(2.0 * MARGIN_PX as f32 - 2.0);
    let (t, s) = (place.fract(), 1.0 - place.fract());
    (
        place as usize - 1,
        [-0.5 * t * s * s, s * (1.0 + t - 1.5 * t * t), t * (1.0 + s - 1.5 * s * s), -0.5 * s * t * t],
    )
}

impl Granulation {
    pub(super) fn new(design: &Design, geometry: &BenchGeometry) -> Self {
        let (mut random, side) =
            (RandomStream::Scene.seeded(design.seed_of_camera()), geometry.window_px + 2 * MARGIN_PX);
        let height = 2.0 * design.scene_contrast as f32 / ((PATTERNS * WAVES) as f32).sqrt();
        let pattern = |_| {
            let mut pixels = vec![0.0; side * side];
            for _ in 0..WAVES {
                let (angle, phase) = (random.random_range(0.0..TAU), random.random_range(0.0..TAU));
                let pace = TAU / design.scene_grain_px as f32 * random.random_range(0.3..1.5);
                let (along, down) = (pace * angle.cos(), pace * angle.sin());
                for (index, pixel) in pixels.iter_mut().enumerate() {
                    *pixel +=
                        height * (along * (index % side) as f32 + down * (index / side) as f32 + phase).cos();
                }
            }
            // With paces spread evenly up to this one, the scene's likeness to itself first vanishes after a lifetime.
            let turns_per_s = random.random_range(0.0..0.5) / design.scene_lifetime_s;
            Pattern { pixels, turns_per_s, phase: random.random_range(0.0..TAU) }
        };
        let mut optics = Self {
            frame_px: geometry.frame_px,
            window_px: geometry.window_px,
            tilts: Tilts::new(design, geometry),
            patterns: (0..PATTERNS).map(pattern).collect(),
            scene: vec![0.0; side * side],
            row: vec![0.0; geometry.window_px + 3],
            image: vec![0.0; geometry.frame_px.pow(2)],
        };
        optics.age(0.0);
        optics
    }
}

impl SensorOptics for Granulation {
    fn form(&mut self, wavefront: &[f32]) {
        let (window_px, side) = (self.window_px, self.window_px + 2 * MARGIN_PX);
        for lenslet in &self.tilts.lenslets {
            let [(left, across), (top, down)] = self.tilts.shift_px(lenslet, wavefront).map(taps);
            let across = across.map(|weight| weight * lenslet.light / (window_px * window_px) as f32);
            for y in 0..window_px {
                self.row.fill(0.0);
                for (tap, weight) in down.into_iter().enumerate() {
                    let scene = &self.scene[(top + y + tap) * side + left..];
                    self.row.iter_mut().zip(scene).for_each(|(sum, light)| *sum += weight * light);
                }
                let pixels = &mut self.image[lenslet.corner + y * self.frame_px..][..window_px];
                for (pixel, row) in pixels.iter_mut().zip(self.row.windows(4)) {
                    *pixel =
                        (across[0] * row[0] + across[1] * row[1] + across[2] * row[2] + across[3] * row[3])
                            .max(0.0);
                }
            }
        }
    }

    fn age(&mut self, time_s: f64) {
        self.scene.fill(1.0);
        for Pattern { pixels, turns_per_s, phase } in &self.patterns {
            let amount = (TAU * (turns_per_s * time_s).fract() as f32 + phase).cos();
            self.scene.iter_mut().zip(pixels).for_each(|(light, pixel)| *light += amount * pixel);
        }
    }

    fn image(&self) -> &[f32] {
        &self.image
    }
}
