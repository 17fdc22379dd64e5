//! Windows on the lattice's nodes, and the threshold that leaves only the spots in them.

use std::collections::BTreeMap;

use super::Spots;
use super::lattice::Node;
use super::patch::Patch;
use crate::calibrate::image::{Image, Point, median, quantile};

/// x0, y0, width and height.
pub type Window = [u32; 4];

/// Where a node's window is centred: on the lattice, unless the spots around it are all well off to one side.
pub fn centre(patch: &Patch, node: Node) -> Point {
    let mean_displacement = patch.mean_displacement(node, 1).unwrap_or_default();
    let slack_px = patch.lattice.pitch_px() / 8.0;
    patch.lattice.place(node) + mean_displacement * (1.0 - slack_px / mean_displacement.norm().max(slack_px))
}

/// Returns the window around `centre`. At the frame's edge a window is cut on both sides, to keep its spot in
/// the middle. A spot that the frame cuts within `radius_px` of its middle gets no window.
pub fn window(centre: Point, side: usize, radius_px: f64, frame: &Image) -> Option<Window> {
    let reach = Point::new(radius_px, radius_px);
    let span = |centre: f64, length: usize| {
        let (side, length) = (side as i64, length as i64);
        let start = (centre - (side - 1) as f64 / 2.0).round() as i64;
        let cut = ((-start).max(start + side - length) - 1).max(0);
        let (from, to) = ((start + cut).max(0), (start + side - cut).min(length));
        (to - from >= 2).then_some((from as u32, (to - from) as u32))
    };
    let ((x0, width), (y0, height)) = (span(centre.re, frame.width)?, span(centre.im, frame.height)?);
    (frame.contains(centre - reach) && frame.contains(centre + reach)).then_some([x0, y0, width, height])
}

pub fn any_overlap(patch: &Patch, windows: &BTreeMap<Node, Window>) -> bool {
    let meet = |a: &Window, b: &Window| (0..2).all(|x| a[x] < b[x] + b[x + 2] && b[x] < a[x] + a[x + 2]);
    windows.iter().any(|(&node, window)| {
        patch
            .lattice
            .symmetry
            .neighbours(node)
            .filter_map(|node| windows.get(&node))
            .any(|other| meet(window, other))
    })
}

/// Stray light may be so many times as bright in the pupil as around it.
const GLOW_RATIO: f64 = 30.0;

pub fn pixels<'a>(
    frame: &'a Image,
    &[x0, y0, width, height]: &Window,
) -> impl Iterator<Item = f64> + Clone + use<'a> {
    let row = move |y: u32| &frame.pixels[y as usize * frame.width + x0 as usize..][..width as usize];
    (y0..y0 + height).flat_map(row).map(|&value| f64::from(value))
}

impl Spots {
    /// Whether most pixels of a usual window are nearly as bright as its brightest.
    pub fn fill_windows(&self, frame: &Image) -> bool {
        let dark = f64::from(quantile(frame.sample(), 0.02));
        let share = |window: &Window| {
            (median(pixels(frame, window)) - dark) / (quantile(pixels(frame, window), 1.0) - dark)
        };
        self.window_px >= 5 && median(self.windows.iter().map(share)) > 0.7
    }

    /// The share of a window's light above the threshold that is mere background, in the worst tenth of the windows.
    /// `threshold` stands in for the one that was found.
    pub fn background_share(&self, frame: &Image, threshold: Option<f64>) -> f64 {
        let threshold = threshold.unwrap_or(self.levels.threshold);
        // Wide spots light the whole of their windows too, but not what lies well outside the pupil.
        let mut outside: Vec<_> =
            frame.pixels.iter().map(|&value| Some(f64::from(value) - threshold)).collect();
        for window in &self.windows {
            let [x0, y0, width, height] = window.map(|px| px as usize);
            let widened = |from: usize, side: usize, end: usize| {
                from.saturating_sub(side / 2)..(from + side + side / 2).min(end)
            };
            for y in widened(y0, height, frame.height) {
                outside[y * frame.width..][widened(x0, width, frame.width)].fill(None);
            }
        }
        let outside: Vec<_> = outside.into_iter().flatten().collect();
        let most_background = match outside.is_empty() {
            true => f64::INFINITY,
            false => GLOW_RATIO * quantile(outside, 0.9).max(0.0),
        };
        let share = |window: &Window| {
            let passed = pixels(frame, window).map(|value| (value - threshold).max(0.0));
            let light = passed.clone().sum::<f64>().max(f64::MIN_POSITIVE);
            quantile(passed, 0.1).min(most_background) * f64::from(window[2] * window[3]) / light
        };
        quantile(self.windows.iter().filter(|window| window[2].min(window[3]) > 3).map(share), 0.9)
    }
}

/// The light in the windows, in the frame's units.
#[derive(Clone, Debug)]
pub struct Levels {
    /// The median of the windows' backgrounds.
    pub background: f64,
    /// The median spot's height above its background.
    pub peak: f64,
    pub threshold: f64,
    /// How many windows have a background so far above the threshold that it weighs on their slopes.
    pub flooded: usize,
}

impl Levels {
    /// Measures the levels. The threshold is three times the noise above the background of nearly every
    /// window, but leaves nearly every spot its upper half. `frame_noise` is the noise of `frame`, which may
    /// be a mean, and `noise` is that of the loop's single frames.
    pub fn measure(frame: &Image, windows: &[Window], frame_noise: f64, noise: f64) -> Self {
        let levels = |window: &Window| {
            let pixels = pixels(frame, window);
            // The spot may fill most of a window. A tenth of the noise lies 1.28 sigma below its mean.
            let background = quantile(pixels.clone(), 0.1) + 1.28 * frame_noise;
            (background, pixels.fold(f64::MIN, f64::max))
        };
        let levels: Vec<_> = windows.iter().map(levels).collect();
        let clear = quantile(levels.iter().map(|level| level.0), 0.95) + 3.0 * noise;
        let half_way = quantile(levels.iter().map(|level| level.0.midpoint(level.1)), 0.02);
        let threshold = clear.min(half_way);
        Self {
            background: median(levels.iter().map(|level| level.0)),
            peak: median(levels.iter().map(|level| level.1 - level.0)),
            threshold,
            flooded: levels.iter().filter(|level| level.0 - threshold > 0.1 * (level.1 - level.0)).count(),
        }
    }
}
