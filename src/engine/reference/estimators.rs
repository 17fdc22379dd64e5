//! Each estimator in f64. Every slope is a ratio of two sums of pixels.

use super::correlation::shift;
use super::{EPSILON, Expected, raw};
use crate::pipeline::{Estimator, SensorPlan, Weighting};

/// A slope before the reference is taken off. Each of its two sums says how far off it may be.
#[derive(Clone, Copy)]
pub struct Ratio {
    pub numerator: Expected,
    pub denominator: Expected,
    /// Whatever the light, the ratio is no larger than this.
    pub most: f64,
}

/// Returns a ratio for each slope, in the order of the slopes.
pub fn ratios(sensor: &SensorPlan, frame: &[u8]) -> Vec<Ratio> {
    match &sensor.estimator {
        Estimator::Gravity | Estimator::WeightedGravity(_) => gravity(sensor, frame),
        Estimator::Correlation(correlation) => {
            by_window(sensor, |place| shift(correlation, &window(sensor, frame, place)))
        }
        Estimator::Pyramid => pyramid(sensor, frame),
        Estimator::Pixels => pixels(sensor, frame),
    }
}

fn gravity(sensor: &SensorPlan, frame: &[u8]) -> Vec<Ratio> {
    let centroid = |[x0, y0, width, height]: [u32; 4]| {
        let ([mut x, mut y, mut flux], roundings) = ([Expected::default(); 3], f64::from(width + height));
        let (half_width, half_height) = (f64::from(width - 1) / 2.0, f64::from(height - 1) / 2.0);
        let places = (0..height).flat_map(|row| (0..width).map(move |column| (row, column)));
        for ((row, column), p) in places.zip(window(sensor, frame, [x0, y0, width, height])) {
            add(&mut flux, p, 1.0, roundings);
            add(&mut x, p, f64::from(column) - half_width, roundings);
            add(&mut y, p, f64::from(row) - half_height, roundings);
        }
        (
            Ratio { numerator: x, denominator: flux, most: half_width },
            Ratio { numerator: y, denominator: flux, most: half_height },
        )
    };
    by_window(sensor, centroid)
}

fn by_window(sensor: &SensorPlan, measure: impl Fn([u32; 4]) -> (Ratio, Ratio)) -> Vec<Ratio> {
    let (x, y): (Vec<_>, Vec<_>) = sensor.geometry.table().iter().copied().map(measure).unzip();
    [x, y].concat()
}

fn pyramid(sensor: &SensorPlan, frame: &[u8]) -> Vec<Ratio> {
    let sites = sensor.geometry.site_count() as f64;
    let read = |point: &[u32; 4]| {
        let pupils = point.map(|index| pixel(sensor, frame, index as usize));
        let overflows = pupils.iter().map(|p| p.value).sum::<f64>() > f32::MAX.into();
        if overflows { Default::default() } else { pupils }
    };
    let points: Vec<[Expected; 4]> = sensor.geometry.table().iter().map(read).collect();
    let mut mean = Expected::default();
    for &p in points.as_flattened() {
        add(&mut mean, p, 1.0 / sites, 8.0 + sites / 32.0);
    }
    let mut ratios = Vec::new();
    for signs in [[-1.0, 1.0, -1.0, 1.0], [-1.0, -1.0, 1.0, 1.0]] {
        for point in &points {
            let mut difference = Expected::default();
            point.iter().zip(signs).for_each(|(&p, sign)| add(&mut difference, p, sign, 2.0));
            ratios.push(Ratio { numerator: difference, denominator: mean, most: sites });
        }
    }
    ratios
}

fn pixels(sensor: &SensorPlan, frame: &[u8]) -> Vec<Ratio> {
    let read = |&[x, y, ..]: &[u32; 4]| {
        let p = pixel(sensor, frame, y as usize * sensor.geometry.format.width + x as usize);
        if p.value <= f32::MAX.into() { p } else { Expected::default() }
    };
    let pixels: Vec<_> = sensor.geometry.table().iter().map(read).collect();
    let mut total = Expected::default();
    for &p in &pixels {
        add(&mut total, p, 1.0, 8.0 + pixels.len() as f64 / 32.0);
    }
    pixels.into_iter().map(|p| Ratio { numerator: p, denominator: total, most: 1.0 }).collect()
}

/// Adds a weighted pixel to a sum, and widens the sum's tolerance for an engine that rounds the pixel
/// `roundings` times.
fn add(sum: &mut Expected, p: Expected, weight: f64, roundings: f64) {
    sum.value += weight * p.value;
    sum.tolerance += weight.abs() * (p.tolerance + 0.5 * roundings * EPSILON * p.value);
}

fn pixel(sensor: &SensorPlan, frame: &[u8], index: usize) -> Expected {
    let raw = raw(sensor.geometry.format.pixel, frame, index);
    let light = (raw - f64::from(sensor.dark[index])) * f64::from(sensor.flat_field[index]);
    let (value, doubt) = (light - f64::from(sensor.threshold), 2.0 * EPSILON * light.abs());
    Expected {
        value: value.max(0.0),
        tolerance: if value > -doubt { doubt + EPSILON * value.abs() } else { 0.0 },
    }
}

/// A window's pixels, row by row, as its centre of gravity takes them.
fn window(sensor: &SensorPlan, frame: &[u8], window: [u32; 4]) -> Vec<Expected> {
    let [x0, y0, width, height] = window.map(|value| value as usize);
    let indices = (y0..y0 + height)
        .map(|y| y * sensor.geometry.format.width + x0)
        .flat_map(|start| start..start + width);
    let pixels: Vec<_> = indices.clone().map(|index| pixel(sensor, frame, index)).collect();
    let Some(Weighting { weights, peak_fraction, brightest_pixels }) = sensor.estimator.weighting() else {
        return pixels;
    };
    let largest = |part: fn(&Expected) -> f64| pixels.iter().map(part).fold(0.0, f64::max);
    if largest(|p| p.value) > f32::MAX.into() {
        return vec![Expected::default(); pixels.len()];
    }
    let mut falling: Vec<_> = pixels.iter().map(|p| p.value).collect();
    falling.sort_by(|a, b| b.total_cmp(a));
    let of_the_rest = brightest_pixels.and_then(|count| falling.get(count).copied()).unwrap_or(0.0);
    let cut = of_the_rest.max(f64::from(*peak_fraction) * falling[0]);
    let share = if brightest_pixels.is_some() { 1.0 } else { f64::from(*peak_fraction) };
    let cut_doubt = share * largest(|p| p.tolerance) + EPSILON * cut;
    let cut_and_weight = |(p, index): (&Expected, usize)| {
        let (left, doubt, weight) =
            (p.value - cut, p.tolerance + cut_doubt + EPSILON * p.value, f64::from(weights[index]));
        Expected {
            value: left.max(0.0) * weight,
            tolerance: if left > -doubt { doubt * weight } else { 0.0 },
        }
    };
    pixels.iter().zip(indices).map(cut_and_weight).collect()
}
