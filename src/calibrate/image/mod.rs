//! Image operations for finding spots and pupils in a frame: smoothing, binning, noise estimation and the
//! removal of spikes.
//!
//! A place is a complex number, x + iy, in pixels from the centre of pixel (0, 0).

mod overlay;
#[cfg(test)]
pub mod painter;
mod spikes;

pub use overlay::{Ink, Overlay};
pub use rustfft::num_complex::Complex64 as Point;

/// The median absolute value of a Gaussian of unit width.
const MEDIAN_DEVIATION: f32 = 0.6745;
/// Statistics of a whole frame are taken from about this many of its pixels.
const SAMPLES: usize = 200_000;

/// A frame in which every pixel is finite.
#[derive(Clone, Debug)]
pub struct Image {
    pub width: usize,
    pub height: usize,
    pub pixels: Vec<f32>,
}

/// As a named function, this is shared by every caller of [`quantile`], and so is the selection's long code.
fn by_value<T: Copy + Into<f64>>(a: &T, b: &T) -> std::cmp::Ordering {
    f64::total_cmp(&(*a).into(), &(*b).into())
}

/// Returns the value below which `share` of the values lie, or zero if there are no values.
pub fn quantile<T: Copy + Default + Into<f64>>(values: impl IntoIterator<Item = T>, share: f64) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    let Some(last) = values.len().checked_sub(1) else { return T::default() };
    let rank = (share * last as f64).round() as usize;
    *values.select_nth_unstable_by(rank, by_value).1
}

pub fn median<T: Copy + Default + Into<f64>>(values: impl IntoIterator<Item = T>) -> T {
    quantile(values, 0.5)
}

impl Image {
    /// Replaces each pixel that is NaN or huge with the median of its usable neighbours or, if it has none,
    /// of the frame.
    pub fn new(width: usize, height: usize, pixels: Vec<f32>) -> Self {
        assert_eq!(pixels.len(), width * height);
        // Larger values would overflow when they are summed.
        let is_usable = |value: &f32| value.abs() < 1e30;
        let given = Self { width, height, pixels };
        if given.pixels.iter().all(is_usable) {
            return given;
        }
        let usual = median(given.sample().filter(is_usable));
        Self::from_fn(width, height, |x, y| match given.at(x, y) {
            value if is_usable(&value) => value,
            _ if given.around(x, y).iter().any(is_usable) => {
                median(given.around(x, y).into_iter().filter(is_usable))
            }
            _ => usual,
        })
    }

    pub fn from_fn(width: usize, height: usize, mut value: impl FnMut(usize, usize) -> f32) -> Self {
        let mut pixels = Vec::with_capacity(width * height);
        for y in 0..height {
            pixels.extend((0..width).map(|x| value(x, y)));
        }
        Self { width, height, pixels }
    }

    pub fn at(&self, x: usize, y: usize) -> f32 {
        self.pixels[y * self.width + x]
    }

    /// Returns the neighbours to the left, right, below and above, then the diagonal ones. The frame is
    /// reflected at its edges.
    pub fn around(&self, x: usize, y: usize) -> [f32; 8] {
        let sides = |at: usize, length: usize| {
            (at.abs_diff(1).min(length - 1), if at + 1 < length { at + 1 } else { at.saturating_sub(1) })
        };
        let ((x0, x1), (y0, y1)) = (sides(x, self.width), sides(y, self.height));
        [(x0, y), (x1, y), (x, y0), (x, y1), (x0, y0), (x1, y0), (x0, y1), (x1, y1)]
            .map(|(x, y)| self.at(x, y))
    }

    pub fn contains(&self, place: Point) -> bool {
        (-0.5..self.width as f64 - 0.5).contains(&place.re)
            && (-0.5..self.height as f64 - 0.5).contains(&place.im)
    }

    /// Interpolates between pixels. Past an edge it gives the edge's value.
    pub fn between(&self, place: Point) -> f64 {
        let split = |at: f64, length: usize| {
            let at = at.clamp(0.0, (length - 1) as f64);
            (at as usize, (at as usize + 1).min(length - 1), at.fract())
        };
        let ((x0, x1, along), (y0, y1, up)) = (split(place.re, self.width), split(place.im, self.height));
        let row = |y| f64::from(self.at(x0, y)) * (1.0 - along) + f64::from(self.at(x1, y)) * along;
        row(y0) * (1.0 - up) + row(y1) * up
    }

    /// Returns pixel indices spread over the frame, in golden-ratio steps so that they line up with no
    /// lattice.
    fn sample_indices(&self) -> impl Iterator<Item = usize> {
        let (count, golden) = (self.pixels.len(), (5f64.sqrt() - 1.0) / 2.0);
        (0..count.min(SAMPLES)).map(move |sample| {
            if count <= SAMPLES { sample } else { ((sample as f64 * golden).fract() * count as f64) as usize }
        })
    }

    /// Returns enough of the pixels to estimate a quantile.
    pub fn sample(&self) -> impl Iterator<Item = f32> {
        self.sample_indices().map(|index| self.pixels[index])
    }

    /// Estimates a pixel's noise in the darkest parts of the frame. It uses the difference between the
    /// diagonals of 2 x 2 blocks, which is zero for a linear gradient.
    pub fn noise(&self) -> f32 {
        let has_block =
            |&index: &usize| index % self.width + 1 < self.width && index / self.width + 1 < self.height;
        let block = |index: usize| {
            let [a, b, c, d] = [0, 1, self.width, self.width + 1].map(|step| self.pixels[index + step]);
            (a + b + c + d, (a - b - c + d).abs() / 2.0)
        };
        let blocks: Vec<_> = self.sample_indices().filter(has_block).map(block).collect();
        let dim = quantile(blocks.iter().map(|block| block.0), 0.25);
        median(blocks.iter().filter(|block| block.0 <= dim).map(|block| block.1)) / MEDIAN_DEVIATION
    }

    /// Returns the places of enough pixels to estimate a quantile.
    pub fn places(&self) -> impl Iterator<Item = Point> {
        self.sample_indices()
            .map(|index| Point::new((index % self.width) as f64, (index / self.width) as f64))
    }

    /// Corrects an `estimate` from [`noise`](Self::noise), which is blind if most pixels hold one value, as in a dim
    /// frame of whole counts or one that is clipped at zero. The noise then shows only in how far the few others stand
    /// above their neighbours. The frame must still have its spikes, and the places must be unlit.
    pub fn noise_seen_in(&self, estimate: f32, unlit: impl Iterator<Item = Point>) -> f32 {
        let height = |place: Point| {
            let (x, y) = (place.re as usize, place.im as usize);
            self.at(x, y) - median(self.around(x, y))
        };
        let heights: Vec<_> = unlit.map(height).collect();
        // Of a Gaussian, 2% lies beyond 2.05 sigma. Rarer pixels may be hot, and count for no more than one count.
        let [tail, rare] = [0.98, 0.999].map(|share| quantile(heights.iter().copied(), share));
        let one_count = if self.is_counted() { rare.min(1.0) } else { 0.0 };
        let seen = (tail / 2.05).max(one_count / 3.0);
        if seen > 2.0 * estimate { seen } else { estimate }
    }

    fn is_counted(&self) -> bool {
        self.sample().any(|value| value.abs() > 1.0) && self.sample().all(|value| value.fract() == 0.0)
    }

    /// Returns the smallest difference that is not due to rounding, either to whole counts or to a float's
    /// precision.
    pub fn resolution(&self) -> f32 {
        let largest = self.sample().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        (largest * 1e-5).max(if self.is_counted() { 0.25 } else { 0.0 })
    }

    /// Returns the means of blocks of `factor` x `factor` pixels. Rows and columns left over are dropped.
    pub fn binned(&self, factor: usize) -> Self {
        Self::from_fn(self.width / factor, self.height / factor, |x, y| {
            let row = |row: usize| &self.pixels[(y * factor + row) * self.width + x * factor..][..factor];
            (0..factor).flat_map(row).sum::<f32>() / (factor * factor) as f32
        })
    }

    /// Converts a place in the frame binned by `factor` to a place in the original frame.
    pub fn unbinned(place: Point, factor: usize) -> Point {
        place * factor as f64 + Point::new(0.5, 0.5) * (factor - 1) as f64
    }

    /// Returns the frame moved towards +x and +y, by a cubic spline. Past an edge it takes the edge's value.
    pub fn moved(&self, shift_px: Point) -> Self {
        let along_rows = |image: &Self, shift_px: f64| {
            let (first, t) = ((-shift_px).floor() as isize - 1, (-shift_px).rem_euclid(1.0) as f32);
            let s = 1.0 - t;
            let weights = [
                -0.5 * t * s * s,
                s * (1.0 + t - 1.5 * t * t),
                t * (1.0 + s - 1.5 * s * s),
                -0.5 * s * t * t,
            ];
            // The result is transposed, so that a second pass moves the other axis.
            Self::from_fn(image.height, image.width, |y, x| {
                let pixel =
                    |tap: usize| image.at((x + tap).saturating_add_signed(first).min(image.width - 1), y);
                (0..4).map(|tap| weights[tap] * pixel(tap)).sum()
            })
        };
        along_rows(&along_rows(self, shift_px.re), shift_px.im)
    }

    /// Returns the frame smoothed by a Gaussian. The frame is reflected at its edges.
    pub fn blurred(&self, sigma_px: f64) -> Self {
        let Self { width, height, .. } = *self;
        let reach = (3.0 * sigma_px).ceil() as usize;
        let gaussian = |tap: usize| (-0.5 * (tap.abs_diff(reach) as f64 / sigma_px).powi(2)).exp();
        let total: f64 = (0..=2 * reach).map(gaussian).sum();
        let weights: Vec<_> = (0..=2 * reach).map(|tap| (gaussian(tap) / total) as f32).collect();
        let mirrored = |padded: usize, length: usize| {
            let at = (padded as isize - reach as isize).rem_euclid(2 * length as isize) as usize;
            at.min(2 * length - 1 - at)
        };
        let add = |sums: &mut [f32], values: &[f32], weight: f32| {
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
        };
        let (mut pixels, mut line) = (vec![0.0; width * height], vec![0.0; width + 2 * reach]);
        for (y, row) in pixels.chunks_mut(width.max(1)).enumerate() {
            line.fill(0.0);
            for (tap, &weight) in weights.iter().enumerate() {
                add(&mut line[reach..], &self.pixels[mirrored(y + tap, height) * width..][..width], weight);
            }
            for margin in (0..reach).chain(width + reach..width + 2 * reach) {
                line[margin] = line[reach + mirrored(margin, width)];
            }
            weights.iter().enumerate().for_each(|(tap, &weight)| add(row, &line[tap..], weight));
        }
        Self { width, height, pixels }
    }
}
