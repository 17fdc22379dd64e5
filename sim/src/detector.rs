//! From light to raw pixels: `counts = gain * (photons(light * flat + hot) + read noise) + dark`.

use rand::Rng;
use strehl_hw::FrameFormat;
use wide::f32x4;

use crate::lanes::four;
use crate::random::{Random, RandomStream, normal, poisson};
use crate::{Design, pixels};

/// The number of places in the table at which a row's noise can start.
const TABLE_STARTS: usize = 1 << 15;

/// How noise is drawn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Noise {
    /// There is no noise, as in an ideal long exposure.
    None,
    /// Poisson photons and normal read noise, afresh for each pixel.
    Exact,
    /// One normal draw with the variance of both, from a random stretch of a table for each row.
    Tabulated,
}

/// What falls on the detector, in photons.
#[derive(Clone, Copy)]
pub(crate) enum Illumination<'a> {
    Uniform(f32),
    Image { shares: &'a [f32], photons: f32 },
}

pub(crate) struct Detector {
    format: FrameFormat,
    dark: Vec<f32>,
    flat: Vec<f32>,
    /// The columns of the hot pixels in each row, and the dark current of each.
    hot: Vec<Vec<usize>>,
    hot_e: f32,
    counts_per_electron: f32,
    read_noise_e: f32,
    random: Random,
    table: Vec<f32>,
    /// One row, in electrons and then in counts, padded to whole vectors.
    row: Vec<f32>,
}

impl Detector {
    pub(crate) fn new(design: &Design) -> Self {
        let format = design.format();
        let mut random = RandomStream::Patterns.seeded(design.seed_of_camera());
        let mut pattern = |mean: f64, rms: f64| -> Vec<f32> {
            (0..format.pixels()).map(|_| (mean as f32 + rms as f32 * normal(&mut random)).max(0.0)).collect()
        };
        let (dark, flat) =
            (pattern(design.dark_counts, design.dark_rms_counts), pattern(1.0, design.flat_rms));
        let mut hot = vec![Vec::new(); format.height];
        let mut random = RandomStream::HotPixels.seeded(design.seed_of_camera());
        let mut left = design.hot_pixels;
        while left > 0 {
            let (x, y) = (random.random_range(0..format.width), random.random_range(0..format.height));
            if !hot[y].contains(&x) {
                hot[y].push(x);
                left -= 1;
            }
        }
        let padded = format.width.next_multiple_of(4);
        let mut random = RandomStream::Noise.seeded(design.seed_of_camera());
        Self {
            format,
            dark,
            flat,
            hot,
            hot_e: (design.hot_pixel_counts / design.counts_per_electron) as f32,
            counts_per_electron: design.counts_per_electron as f32,
            read_noise_e: design.read_noise_e as f32,
            table: (0..TABLE_STARTS + padded).map(|_| normal(&mut random)).collect(),
            random,
            row: vec![0.0; padded],
        }
    }

    pub(crate) fn format(&self) -> FrameFormat {
        self.format
    }

    /// The photons that give `counts` above the dark.
    pub(crate) fn photons_for(&self, counts: f32) -> f32 {
        counts / self.counts_per_electron
    }

    pub(crate) fn read(&mut self, flux: Illumination, noise: Noise, frame: &mut [u8]) {
        let (width, gain) = (self.format.width, self.counts_per_electron);
        for (y, bytes) in frame.chunks_exact_mut(self.format.row_bytes()).enumerate() {
            self.row[width..].fill(0.0);
            let responses = self.row[..width].iter_mut().zip(&self.flat[y * width..]);
            match flux {
                Illumination::Uniform(photons) => {
                    responses.for_each(|(electrons, flat)| *electrons = flat * photons)
                }
                Illumination::Image { shares, photons } => (responses.zip(&shares[y * width..]))
                    .for_each(|((electrons, flat), share)| *electrons = flat * share * photons),
            }
            self.hot[y].iter().for_each(|&x| self.row[x] += self.hot_e);
            match noise {
                Noise::None => {}
                Noise::Exact => self.add_exact_noise(),
                Noise::Tabulated => self.add_tabulated_noise(),
            }
            self.row
                .iter_mut()
                .zip(&self.dark[y * width..])
                .for_each(|(value, dark)| *value = *value * gain + dark);
            pixels::encode(&self.row, self.format.pixel, bytes);
        }
    }

    fn add_exact_noise(&mut self) {
        for electrons in &mut self.row {
            *electrons = poisson(*electrons, &mut self.random) + self.read_noise_e * normal(&mut self.random);
        }
    }

    fn add_tabulated_noise(&mut self) {
        let draws = &self.table[self.random.random_range(0..TABLE_STARTS)..];
        let read_variance = four(self.read_noise_e * self.read_noise_e);
        for (electrons, &draws) in self.row.as_chunks_mut().0.iter_mut().zip(draws.as_chunks().0) {
            let mean = f32x4::new(*electrons);
            *electrons = (mean + (mean + read_variance).sqrt() * f32x4::new(draws)).to_array();
        }
    }
}
