//! Seeded frames for tests, and ways to change one whose effect on a lattice is known.

use std::f64::consts::TAU;
use std::ops::Range;
use std::path::Path;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{Image, Point};
use crate::formats::ImageReader;

pub struct Painter {
    pub frame: Image,
    random: Xoshiro256PlusPlus,
}

impl Painter {
    pub fn new(seed: u64) -> Self {
        Self { frame: Image::new(0, 0, Vec::new()), random: Xoshiro256PlusPlus::seed_from_u64(seed) }
    }

    /// Returns the mean of a file's frames.
    pub fn read(path: &Path) -> Image {
        let reader = ImageReader::open(path).unwrap();
        let [.., height, width] = *reader.shape() else { panic!("{} is not a frame", path.display()) };
        let values = reader.read_all(|value| value as f32).unwrap();
        let frames = values.chunks(width * height);
        Image::from_fn(width, height, |x, y| {
            frames.clone().map(|frame| frame[y * width + x]).sum::<f32>() / frames.len() as f32
        })
    }

    pub fn blank(&mut self, width: usize, height: usize) {
        self.frame = Image::from_fn(width, height, |_, _| 0.0);
    }

    pub fn uniform(&mut self, range: Range<f64>) -> f64 {
        self.random.random_range(range)
    }

    /// Draws a log-uniform value: each octave of the range is as likely as the next.
    pub fn scale(&mut self, range: Range<f64>) -> f64 {
        self.uniform(range.start.ln()..range.end.ln()).exp()
    }

    /// Draws a value in the range half of the time, and otherwise returns zero.
    pub fn sometimes(&mut self, range: Range<f64>) -> f64 {
        if self.random.random() { self.uniform(range) } else { 0.0 }
    }

    /// Draws a normally distributed point, with a standard deviation of 1 along each axis.
    pub fn gaussian(&mut self) -> Point {
        Point::from_polar((-2.0 * self.uniform(1e-12..1.0).ln()).sqrt(), self.uniform(0.0..TAU))
    }

    pub fn anywhere(&mut self) -> Point {
        let (width, height) = (self.frame.width as f64, self.frame.height as f64);
        Point::new(self.uniform(0.0..width - 1.0), self.uniform(0.0..height - 1.0))
    }

    pub fn add(&mut self, light: impl Fn(Point) -> f64) {
        let width = self.frame.width;
        for (index, value) in self.frame.pixels.iter_mut().enumerate() {
            *value += light(Point::new((index % width) as f64, (index / width) as f64)) as f32;
        }
    }

    /// Adds a Gaussian spot, integrated over each pixel.
    pub fn spot(&mut self, centre: Point, sigma_px: f64, peak: f64) {
        let profile = |centre: f64, length: usize| -> Vec<_> {
            let bell = |at: f64| (-0.5 * ((at - centre) / sigma_px).powi(2)).exp() / 4.0;
            let reach = 4.0 * sigma_px + 1.0;
            let pixels = (centre - reach) as usize..((centre + reach + 1.0) as usize).min(length);
            let sum = |pixel: usize| {
                [-0.375, -0.125, 0.125, 0.375].map(|part| bell(pixel as f64 + part)).iter().sum::<f64>()
            };
            pixels.map(|pixel| (pixel, sum(pixel))).collect()
        };
        let columns = profile(centre.re, self.frame.width);
        for (y, up) in profile(centre.im, self.frame.height) {
            for &(x, along) in &columns {
                self.frame.pixels[y * self.frame.width + x] += (peak * along * up) as f32;
            }
        }
    }

    pub fn noise(&mut self, sigma: f64) {
        for index in 0..self.frame.pixels.len() {
            self.frame.pixels[index] += (sigma * self.gaussian().re) as f32;
        }
    }

    /// Sets this share of the pixels to values in the range.
    pub fn hot_pixels(&mut self, share: f64, values: Range<f64>) {
        for _ in 0..(share * self.frame.pixels.len() as f64) as usize {
            let (place, value) = (self.anywhere(), self.scale(values.clone()));
            self.set(place, value);
        }
    }

    pub fn cosmic_ray(&mut self, value: f64) {
        let (start, way) = (self.anywhere(), Point::cis(self.uniform(0.0..TAU)));
        (0..self.random.random_range(2..12)).for_each(|step| self.set(start + way * f64::from(step), value));
    }

    pub fn set(&mut self, place: Point, value: f64) {
        if self.frame.contains(place) {
            let index = (place.im + 0.5) as usize * self.frame.width + (place.re + 0.5) as usize;
            self.frame.pixels[index] = value as f32;
        }
    }

    /// Adds an evenly lit ring, with a cross of spiders that are `spider_px` wide.
    pub fn pupil(&mut self, centre: Point, radii_px: Range<f64>, spider_px: f64, level: f64) {
        let inside = |distance: f64| (distance + 0.5).clamp(0.0, 1.0);
        self.add(|place| {
            let from = place - centre;
            let hole = if radii_px.start > 0.0 { inside(from.norm() - radii_px.start) } else { 1.0 };
            let spider = spider_px.min(1.0) * inside(spider_px / 2.0 - from.re.abs().min(from.im.abs()));
            level * inside(radii_px.end - from.norm()) * hole * (1.0 - spider)
        });
    }
}
