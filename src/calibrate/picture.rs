//! Maps of frames, sites and slopes, for the steps' pictures.

use super::statistics::quantiles;
use crate::page::{Axis, Html, Map};
use crate::pipeline::{Geometry, Sites};

/// The largest number of squares along the longer side of a map of an array.
const SQUARES: usize = 128;

/// Returns the squares of a map of an array whose rows have `width` values. Each square stands for a block of
/// values, which `merge` reduces to one.
pub fn binned(values: &[f32], width: usize, merge: impl Fn(f32, f32) -> f32) -> Vec<(f64, f64, f64)> {
    let side = width.max(values.len() / width).div_ceil(SQUARES);
    let mut squares = Vec::new();
    for (y, band) in values.chunks(side * width).enumerate() {
        for (x, first) in (0..width).step_by(side).enumerate() {
            let block = band.chunks(width).flat_map(|row| &row[first..width.min(first + side)]);
            squares.push((x as f64, y as f64, block.copied().reduce(&merge).unwrap_or(f32::NAN).into()));
        }
    }
    squares
}

/// Draws a frame, with a colour scale that a few outlying pixels do not stretch.
pub fn frame_map(title: &str, unit: &str, values: &[f32], width: usize) -> Map {
    let [low, high] = quantiles(values.iter().copied(), [0.005, 0.995]).map(f64::from);
    let squares = binned(values, width, |first, _| first).into_iter();
    Map::new(title, Axis::linear(unit), squares.map(|(x, y, value)| (x, y, value.clamp(low, high))))
}

/// Draws a value for each site, at the site's place in the frame.
pub fn site_map(title: &str, unit: &str, geometry: &Geometry, values: &[f32]) -> Map {
    let width = geometry.format.width as u32;
    let place = |&[first, second, wide, high]: &[u32; 4]| match geometry.sites {
        Sites::Windows(_) => (first + wide / 2, second + high / 2),
        _ => (first % width, first / width),
    };
    let squares = geometry.table().iter().map(place).zip(values);
    Map::new(title, Axis::linear(unit), squares.map(|((x, y), &value)| (x.into(), y.into(), value.into())))
}

/// Draws a map of the x slopes and one of the y slopes, or a single map if each site has one signal.
pub fn slope_maps(picture: &mut Html, title: &str, unit: &str, geometry: &Geometry, slopes: &[f32]) {
    let axes: &[&str] = if slopes.len() > geometry.site_count() { &[" in x", " in y"] } else { &[""] };
    for (part, axis) in slopes.chunks(geometry.site_count()).zip(axes) {
        picture.map(&site_map(&format!("{title}{axis}"), unit, geometry, part));
    }
}
