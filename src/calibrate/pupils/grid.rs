//! Pairs the pixels of the four pupils, which seldom lie a whole number of pixels apart.

use std::f64::consts::TAU;
use std::ops::RangeInclusive;

use crate::calibrate::image::{Image, Point};
use crate::error::{Error, Result, ensure};

pub struct PupilGrid<'a> {
    frame: &'a Image,
    /// A pixel near each pupil's centre. The four pixels of a pupil point have the same offset from their
    /// anchors.
    anchors: [Point; 4],
    /// The mean offset from an anchor to its pupil's centre.
    centre_offset: Point,
    /// The most by which one pupil's own offset differs from that mean.
    pub misregistration_px: f64,
}

fn nearest_pixel(place: Point) -> Point {
    Point::new(place.re.round(), place.im.round())
}

impl<'a> PupilGrid<'a> {
    pub fn new(frame: &'a Image, centres: [Point; 4]) -> Self {
        // Fractional parts of 0.49 and 0.51 are close, and must round the same way, so their circular mean is
        // subtracted first.
        let usual_fraction =
            |along: [f64; 4]| along.map(|at| Point::cis(TAU * at)).iter().sum::<Point>().arg() / TAU;
        let usual =
            Point::new(usual_fraction(centres.map(|at| at.re)), usual_fraction(centres.map(|at| at.im)));
        let anchors = centres.map(|centre| nearest_pixel(centre - usual));
        let steps = [0, 1, 2, 3].map(|pupil| centres[pupil] - anchors[pupil]);
        let centre_offset = steps.iter().sum::<Point>() / 4.0;
        let misregistration_px = steps.iter().map(|step| (step - centre_offset).norm()).fold(0.0, f64::max);
        Self { frame, anchors, centre_offset, misregistration_px }
    }

    fn point(&self, step: Point) -> Option<[u32; 4]> {
        let pixels = self.anchors.map(|anchor| anchor + step);
        let index = |pixel: Point| (pixel.im as usize * self.frame.width + pixel.re as usize) as u32;
        pixels.iter().all(|&pixel| self.frame.contains(pixel)).then(|| pixels.map(index))
    }

    /// Returns the points at these distances from the centre, row by row, and the number of points that were
    /// left out because they have a pixel outside the frame or in another pupil.
    pub fn ring(&self, radii_px: RangeInclusive<f64>) -> (Vec<[u32; 4]>, usize) {
        let reach = radii_px.end().ceil() as i32 + 1;
        let steps =
            (-reach..=reach).flat_map(|y| (-reach..=reach).map(move |x| Point::new(x.into(), y.into())));
        let steps: Vec<_> =
            steps.filter(|step| radii_px.contains(&(step - self.centre_offset).norm())).collect();
        let owners = |pixel: Point| {
            self.anchors
                .iter()
                .filter(|&anchor| (pixel - anchor - self.centre_offset).norm() <= *radii_px.end())
                .count()
        };
        let apart = steps.iter().filter(|&step| self.anchors.iter().all(|anchor| owners(anchor + step) <= 1));
        let points: Vec<_> = apart.filter_map(|&step| self.point(step)).collect();
        let lost = steps.len() - points.len();
        (points, lost)
    }

    /// Adds and drops points by hand. Each place names the point that has that pixel in the nearest pupil.
    pub fn edit(&self, points: &mut Vec<[u32; 4]>, add: &[Point], drop: &[Point]) -> Result<()> {
        let named = |flag: &str, place: &Point| {
            let steps = self.anchors.iter().map(|anchor| nearest_pixel(*place) - anchor);
            let step = steps.min_by(|a, b| a.norm_sqr().total_cmp(&b.norm_sqr()));
            step.and_then(|step| self.point(step)).ok_or_else(|| {
                Error::new(format!(
                    "{flag} {},{}: that point has a pixel outside the frame",
                    place.re, place.im
                ))
            })
        };
        for place in add {
            points.push(named("--add", place)?);
        }
        points.sort_unstable();
        points.dedup();
        let before = points.clone();
        for place in drop {
            let point = named("--drop", place)?;
            ensure!(
                before.contains(&point),
                "--drop {},{}: no point is there", place.re, place.im;
                "give the column, then the row, from zero"
            );
            points.retain(|other| *other != point);
        }
        Ok(())
    }
}
