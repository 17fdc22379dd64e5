//! The scene that a correlating sensor compares its windows with, and the rules of that comparison.

use super::arrays::subject;
use super::{Geometry, flush, load_values};
use crate::config::{SensorConfig, Values, key};
use crate::error::{About, Error, Result, ensure};

/// The template is at least so many pixels across.
const LEAST_TEMPLATE_PX: usize = 4;
const MOST_WINDOW_PX: usize = 128;

/// How a window is compared with the scene.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    /// The size of every window, and of the scene.
    pub width: usize,
    pub height: usize,
    /// The largest whole shift that is tried along each axis.
    pub reach_px: usize,
    /// A window is unlit if, at its best shift, its rms is under this share of its mean.
    pub contrast_floor: f32,
    /// It is also unlit if its best correlation coefficient is under this.
    pub correlation_floor: f32,
}

#[derive(Clone, Debug)]
pub struct Correlation {
    pub search: Search,
    pub scene: Vec<f32>,
    /// The scene without a margin of `reach_px`, less its mean, and divided by its norm.
    pub template: Vec<f32>,
}

impl Search {
    pub fn load(sensor: &SensorConfig, geometry: &Geometry) -> Result<Self> {
        let windows = geometry.table();
        let [.., width, height] = windows[0].map(|px| px as usize);
        if let Some(other) = windows.iter().position(|window| window[2..] != windows[0][2..]) {
            let [.., other_width, other_height] = windows[other];
            return Err(Error::new(format!(
                "correlation needs windows of one size, but window 0 is {height} x {width} and window {other} is \
                 {other_height} x {other_width}"
            ))
            .help("run `strehl calibrate spots` with sensor.method = \"correlation\""));
        }
        let reach_px = sensor.search_px.unwrap_or(3);
        let least_px = 2 * reach_px + LEAST_TEMPLATE_PX;
        ensure!(
            width.min(height) >= least_px,
            "sensor.search_px is {reach_px}, which needs windows of {least_px} x {least_px}, but they are {height} x {width}";
            "lower it, or use larger windows"
        );
        ensure!(
            width.max(height) <= MOST_WINDOW_PX,
            "the windows are {height} x {width}, and correlation takes {MOST_WINDOW_PX} x {MOST_WINDOW_PX} at most"
        );
        Ok(Self {
            width,
            height,
            reach_px,
            contrast_floor: sensor.contrast_floor.unwrap_or(0.002) as f32,
            correlation_floor: sensor.correlation_floor.unwrap_or(0.35) as f32,
        })
    }

    /// How many shifts are tried along each axis.
    #[inline(always)]
    pub fn shifts(&self) -> usize {
        2 * self.reach_px + 1
    }

    /// The template's width and height.
    #[inline(always)]
    pub fn template_px(&self) -> [usize; 2] {
        [self.width - 2 * self.reach_px, self.height - 2 * self.reach_px]
    }

    /// The least sum of squares about their mean that the pixels under the template must have.
    #[inline(always)]
    pub fn least_spread(&self) -> f32 {
        let [width, height] = self.template_px();
        (width * height) as f32 * self.contrast_floor * self.contrast_floor
    }

    /// The least square of the best correlation coefficient.
    #[inline(always)]
    pub fn least_score(&self) -> f32 {
        self.correlation_floor * self.correlation_floor
    }

    /// The template-sized part of a window whose corner is at this x and y, row by row.
    pub fn cut<T: Copy>(&self, window: &[T], [x, y]: [usize; 2]) -> impl Iterator<Item = T> + Clone {
        let [width, height] = self.template_px();
        window.chunks(self.width).skip(y).take(height).flat_map(move |row| &row[x..x + width]).copied()
    }
}

impl Correlation {
    pub fn new(search: Search, scene: Vec<f32>) -> Result<Self> {
        let middle = search.cut(&scene, [search.reach_px; 2]).map(f64::from);
        let count = middle.clone().count() as f64;
        let mean = middle.clone().sum::<f64>() / count;
        let norm = middle.clone().map(|value| (value - mean).powi(2)).sum::<f64>().sqrt();
        ensure!(
            norm > 1e-6 * mean.abs() * count.sqrt(),
            "it has no contrast, once a margin of sensor.search_px is left out"
        );
        let template = middle.map(|value| flush(((value - mean) / norm) as f32)).collect();
        Ok(Self { search, scene, template })
    }

    /// Reads `sensor.scene`.
    pub fn load(search: Search, scene: Option<&Values>) -> Result<Self> {
        let name = key::sensor::scene.name;
        let scene = scene.ok_or_else(|| {
            Error::new(format!("{name} is not set"))
                .help("name an image of one window's size, or take one with `strehl calibrate scene`")
        })?;
        let subject = if let Values::File(path) = scene { subject(name, path) } else { name.into() };
        Self::new(search, load_values(name, scene, &[search.height, search.width])?).about(subject)
    }

    /// A spot in the middle, which stands in until a scene has been taken.
    pub fn stand_in(search: Search) -> Result<Self> {
        let bell = |at: usize, side: usize| {
            (-(5.0 * (at as f32 + 0.5 - side as f32 / 2.0) / side as f32).powi(2)).exp()
        };
        let pixel = |index: usize| {
            bell(index % search.width, search.width) * bell(index / search.width, search.height)
        };
        Self::new(search, (0..search.width * search.height).map(pixel).collect())
    }
}
