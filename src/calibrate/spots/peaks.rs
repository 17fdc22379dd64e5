//! Finds the round bright features of one size in a frame. They are the maxima of a difference of Gaussians,
//! which is insensitive to the background's level and slope.

use crate::calibrate::image::{Image, Point};

/// The most peaks that are kept: three for each window that a rig may have.
const MOST_PEAKS: usize = 200_000;
/// A peak that curves this many times more across than along is on a stripe, an edge or a spike.
const RIDGE: f64 = 8.0;
/// The side of a cell of the index, in units of the scale.
const CELL: f64 = 8.0;

#[derive(Clone, Copy, Debug)]
pub struct Peak {
    pub place: Point,
    /// The peak's height in the filtered frame. Among spots of one shape, it is proportional to the flux.
    pub strength: f64,
}

/// The peaks of one scale, strongest first, with an index by place.
pub struct Peaks {
    pub all: Vec<Peak>,
    pub scale_px: f64,
    columns: usize,
    cells: Vec<Vec<u32>>,
}

/// A frame and its copies binned by 2, 4, 8 and so on, so that a wide filter costs no more than a narrow one.
pub struct Octaves {
    levels: Vec<Image>,
    resolution: f32,
}

impl Octaves {
    pub fn new(frame: Image) -> Self {
        let resolution = frame.resolution();
        let halve = |image: &Image| (image.width.min(image.height) >= 16).then(|| image.binned(2));
        Self { levels: std::iter::successors(Some(frame), halve).collect(), resolution }
    }

    pub fn frame(&self) -> &Image {
        &self.levels[0]
    }

    /// `scale_px` is the width (sigma) of the narrower Gaussian.
    pub fn peaks(&self, scale_px: f64) -> Peaks {
        let level = ((scale_px / 1.3).log2().max(0.0) as usize).min(self.levels.len() - 1);
        let (image, factor) = (&self.levels[level], 1 << level);
        let sigma = scale_px / factor as f64;
        let mut band = image.blurred(sigma);
        band.pixels.iter_mut().zip(image.blurred(2.0 * sigma).pixels).for_each(|(near, far)| *near -= far);

        let mut all = Vec::new();
        for y in 1..band.height.saturating_sub(1) {
            let rows = [y - 1, y, y + 1].map(|y| &band.pixels[y * band.width..][..band.width]);
            for x in 1..band.width - 1 {
                let value = rows[1][x];
                // Of equal neighbours, the first is the peak.
                if value > self.resolution
                    && value > rows[1][x - 1]
                    && value >= rows[1][x + 1]
                    && rows[0][x - 1..=x + 1].iter().all(|&other| value > other)
                    && rows[2][x - 1..=x + 1].iter().all(|&other| value >= other)
                {
                    let place = |peak: Peak| Peak { place: Image::unbinned(peak.place, factor), ..peak };
                    all.extend(interpolate_peak(&band, x, y).map(place));
                }
            }
        }
        all.sort_unstable_by(|a, b| b.strength.total_cmp(&a.strength));
        all.truncate(MOST_PEAKS);
        Peaks::new(all, scale_px, self.frame())
    }
}

/// The top of the parabola through a maximum and its neighbours, unless that is a ridge.
fn interpolate_peak(band: &Image, x: usize, y: usize) -> Option<Peak> {
    let [left, right, below, above, a, b, c, d] = band.around(x, y).map(f64::from);
    let value = f64::from(band.at(x, y));
    let (xx, yy, xy) = (2.0 * value - left - right, 2.0 * value - below - above, (a - b - c + d) / 4.0);
    let is_round = (xx + yy).powi(2) * RIDGE < (RIDGE + 1.0).powi(2) * (xx * yy - xy * xy);
    let slope = Point::new(right - left, above - below) / 2.0;
    let step = Point::new(slope.re / xx, slope.im / yy);
    is_round.then(|| Peak {
        place: Point::new(x as f64, y as f64) + step,
        strength: value + (slope.re * step.re + slope.im * step.im) / 2.0,
    })
}

impl Peaks {
    fn new(all: Vec<Peak>, scale_px: f64, frame: &Image) -> Self {
        let cell = |at: f64| (at / (CELL * scale_px)) as usize;
        let columns = cell(frame.width as f64) + 1;
        let mut cells = vec![Vec::new(); columns * (cell(frame.height as f64) + 1)];
        for (peak, rank) in all.iter().zip(0..) {
            cells[cell(peak.place.im) * columns + cell(peak.place.re)].push(rank);
        }
        Self { all, scale_px, columns, cells }
    }

    /// Returns the number of peaks whose strength is at least `least`.
    pub fn count(&self, least: f64) -> usize {
        self.all.partition_point(|peak| peak.strength >= least)
    }

    /// Returns the indices in `all` of the peaks within `radius_px` of a place whose strength is at least
    /// `least`.
    pub fn near(&self, place: Point, radius_px: f64, least: f64) -> impl Iterator<Item = usize> {
        let span = move |at: f64, cells: usize| {
            let cell = |at: f64| (at / (CELL * self.scale_px)) as usize;
            cell(at - radius_px)..=cell(at + radius_px).min(cells - 1)
        };
        let row =
            move |row: usize| span(place.re, self.columns).map(move |column| row * self.columns + column);
        let strong = move |cell: usize| {
            let ranks = self.cells[cell].iter().map(|&rank| rank as usize);
            ranks.take_while(move |&rank| self.all[rank].strength >= least)
        };
        let ranks = span(place.im, self.cells.len() / self.columns).flat_map(row).flat_map(strong);
        ranks.filter(move |&rank| (self.all[rank].place - place).norm_sqr() <= radius_px * radius_px)
    }
}
