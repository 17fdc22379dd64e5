//! A PNG of a frame in grey, with coloured marks. x runs right and y up, as in the other plots.

use super::{Image, Point, quantile};
use crate::error::{Error, Result};

/// The palette's first entries are greys, and the inks follow.
const GREYS: u8 = 250;
/// A small frame is enlarged to about this many pixels, and one with small details up to `MOST_SIDE`.
const USUAL_SIDE: usize = 1000;
const MOST_SIDE: usize = 4096;

/// The colours of the marks, chosen to be distinguishable with any colour vision.
#[derive(Clone, Copy)]
pub enum Ink {
    Green,
    Orange,
    Blue,
}

const INKS: [[u8; 3]; 3] = [[0, 200, 130], [255, 140, 0], [90, 170, 255]];

pub struct Overlay {
    width: usize,
    height: usize,
    zoom: usize,
    shades: Vec<u8>,
}

impl Overlay {
    /// Draws `dark` as black and `bright` as white, on a square-root scale. The picture is enlarged so that a
    /// detail `detail_px` wide stays legible.
    pub fn new(frame: &Image, [dark, bright]: [f64; 2], detail_px: f64) -> Self {
        let side = frame.width.max(frame.height);
        let zoom = (USUAL_SIDE / side).max((16.0 / detail_px).ceil() as usize).min(MOST_SIDE / side).max(1);
        let dark = dark.min(quantile(frame.sample(), 0.1).into());
        let shade = |value: &f32| {
            (((f64::from(*value) - dark) / (bright - dark)).clamp(0.0, 1.0).sqrt() * f64::from(GREYS - 1))
                as u8
        };
        let mut shades = Vec::with_capacity(frame.pixels.len() * zoom * zoom);
        for row in frame.pixels.chunks(frame.width).rev() {
            let row: Vec<_> = row.iter().flat_map(|value| std::iter::repeat_n(shade(value), zoom)).collect();
            (0..zoom).for_each(|_| shades.extend(&row));
        }
        Self { width: frame.width * zoom, height: frame.height * zoom, zoom, shades }
    }

    fn dot(&mut self, x: usize, y: usize, ink: Ink) {
        if x < self.width && y < self.height {
            self.shades[(self.height - 1 - y) * self.width + x] = GREYS + ink as u8;
        }
    }

    /// Colours the dot at a place of the frame, if that is in the picture.
    fn mark(&mut self, place: Point, ink: Ink) {
        let [x, y] = [place.re, place.im].map(|at| (at + 0.5) * self.zoom as f64);
        if x >= 0.0 && y >= 0.0 {
            self.dot(x as usize, y as usize, ink);
        }
    }

    /// Draws a rectangle just inside a window, which is given as x0, y0, width and height.
    pub fn window(&mut self, window: [u32; 4], ink: Ink) {
        let [x0, y0, width, height] = window.map(|value| value as usize * self.zoom);
        let (x1, y1) = (x0 + width - 1, y0 + height - 1);
        let rim =
            (x0..=x1).flat_map(|x| [(x, y0), (x, y1)]).chain((y0..=y1).flat_map(|y| [(x0, y), (x1, y)]));
        rim.for_each(|(x, y)| self.dot(x, y, ink));
    }

    pub fn cross(&mut self, centre: Point, reach_px: f64, ink: Ink) {
        let steps = (reach_px * self.zoom as f64) as i32 * 2;
        for step in -steps..=steps {
            let along = f64::from(step) / (2 * self.zoom) as f64;
            self.mark(centre + Point::new(along, along), ink);
            self.mark(centre + Point::new(along, -along), ink);
        }
    }

    pub fn circle(&mut self, centre: Point, radius_px: f64, ink: Ink) {
        let radius = radius_px * self.zoom as f64;
        for step in 0..(std::f64::consts::TAU * radius * 2.0) as u32 {
            self.mark(centre + Point::from_polar(radius_px, f64::from(step) / (2.0 * radius)), ink);
        }
    }

    /// Draws the outline of the frame's pixels that are not zero in `mask`.
    pub fn outline(&mut self, mask: &[u8], ink: Ink) {
        let (width, height, zoom) = (self.width, self.height, self.zoom);
        let is_in =
            |x: usize, y: usize| x < width && y < height && mask[y / zoom * (width / zoom) + x / zoom] != 0;
        for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))).filter(|&(x, y)| is_in(x, y))
        {
            if !(is_in(x + 1, y)
                && is_in(x, y + 1)
                && is_in(x.wrapping_sub(1), y)
                && is_in(x, y.wrapping_sub(1)))
            {
                self.dot(x, y, ink);
            }
        }
    }

    pub fn png(&self) -> Result<Vec<u8>> {
        let greys = (0..GREYS).map(|shade| [(u32::from(shade) * 255 / u32::from(GREYS - 1)) as u8; 3]);
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.width as u32, self.height as u32);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(greys.chain(INKS).flatten().collect::<Vec<_>>());
        let mut writer = encoder.write_header().map_err(Error::new)?;
        writer.write_image_data(&self.shades).and_then(|()| writer.finish()).map_err(Error::new)?;
        Ok(bytes)
    }
}
