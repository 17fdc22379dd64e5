//! Finds a pyramid's four pupils, the points that are lit in all of them, and a threshold.

mod circles;
mod grid;
mod joint;
mod report;

pub use circles::{Circle, locate};
use circles::{LEAST_RADIUS_PX, rays};
use grid::PupilGrid;

use super::image::{Image, Point, median, quantile};
use crate::error::{Error, Result, ensure};

/// A point is lit if it has this share of the median point's flux, unless a hint says otherwise.
pub const LEAST_FLUX: f64 = 0.5;

/// What the user knows about the pupils, and the points to add or drop by hand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PupilHints {
    /// The pupils' radius, which guides the search and bounds the points.
    pub radius_px: Option<f64>,
    /// The four centres, in any order. Together with a radius, they replace the search.
    pub centres: Option<[Point; 4]>,
    /// The radius of the central obscuration, as a share of the pupil's.
    pub obscuration: Option<f64>,
    pub least_flux: Option<f64>,
    /// The noise of one frame, where the image is a mean of several.
    pub noise: Option<f64>,
    /// The points that have these pixels are taken, lit or not.
    pub add: Vec<Point>,
    /// The points that have these pixels are left out.
    pub drop: Vec<Point>,
}

#[derive(Clone, Debug)]
pub struct Pupils {
    /// The pupils A (low x, low y), B (high x, low y), C (low x, high y) and D.
    pub circles: [Circle; 4],
    /// The most by which a circle that is fitted alone differs from the common fit, unless the user gave the circles.
    pub disagreement_px: Option<f64>,
    /// The radius that bounds the points.
    pub radius_px: f64,
    pub obscuration: f64,
    /// The indices of each point's pixels in A, B, C and D, row by row.
    pub points: Vec<[u32; 4]>,
    /// The share of the points' light that each pupil has.
    pub flux: [f64; 4],
    /// The largest distance between where a point's pixel lies in its own pupil and the mean of that place
    /// over the four pupils.
    pub misregistration_px: f64,
    /// The number of points left out because they have a pixel outside the frame or in two pupils.
    pub lost: usize,
    pub background: f64,
    /// The median lit pixel, above the background.
    pub level: f64,
    pub noise: f64,
    pub threshold: f64,
}

/// Finds the pupils in `frame`, from which the dark must already have been subtracted if there is one.
pub fn find(frame: &Image, hints: &PupilHints) -> Result<Pupils> {
    check(frame, hints)?;
    let (raw, frame) = (frame, &frame.despiked());
    let (circles, disagreement_px) = match hints.centres.zip(hints.radius_px) {
        Some((centres, radius_px)) => {
            (circles::in_order(centres).map(|centre| Circle { centre, radius_px }), None)
        }
        None => {
            let rough = locate(frame, hints.radius_px).ok_or_else(|| {
                Error::new("it does not have the four pupils of a pyramid").help(
                    "modulate, flatten the beam or average more frames; or give --radius and four times --centre. \
                     For a Shack-Hartmann sensor use `strehl calibrate spots`",
                )
            })?;
            let fit = circles::fit_together(frame, rough, background(frame, &rough));
            (fit.circles, Some(fit.disagreement_px))
        }
    };
    let (radius_px, background) =
        (hints.radius_px.unwrap_or(circles[0].radius_px), background(frame, &circles));
    let obscuration =
        hints.obscuration.unwrap_or_else(|| obscuration(frame, &circles, radius_px, background));

    let grid = PupilGrid::new(frame, circles.map(|circle| circle.centre));
    let (mut points, lost) = grid.ring(obscuration * radius_px..=radius_px);
    // An aberration moves light between a point's four pixels, but leaves their sum nearly alone.
    let light = |index: u32| f64::from(frame.pixels[index as usize]) - background;
    let mean = |point: &[u32; 4]| point.map(light).iter().sum::<f64>() / 4.0;
    let (level, least_flux) = (median(points.iter().map(mean)), hints.least_flux.unwrap_or(LEAST_FLUX));
    points.retain(|point| least_flux == 0.0 || mean(point) >= least_flux * level);
    grid.edit(&mut points, &hints.add, &hints.drop)?;
    ensure!(
        level > 0.0 && !points.is_empty(),
        "no point of the pupils is lit";
        "check the hints, and the light"
    );

    let flux = [0, 1, 2, 3].map(|pupil| points.iter().map(|point| light(point[pupil])).sum::<f64>());
    let is_dark =
        |place: Point| circles.iter().all(|circle| (place - circle.centre).norm() > 1.2 * radius_px);
    let noise = hints.noise.unwrap_or_else(|| {
        raw.noise_seen_in(frame.noise(), raw.places().filter(|&place| is_dark(place))).into()
    });
    Ok(Pupils {
        circles,
        disagreement_px,
        radius_px,
        obscuration,
        flux: flux.map(|one| one / flux.iter().sum::<f64>()),
        points,
        misregistration_px: grid.misregistration_px,
        lost,
        background,
        level,
        noise,
        // The threshold is kept low, because a pyramid's signal is in its dim pixels as much as in its bright
        // ones.
        threshold: background + (3.0 * noise).min(0.05 * level),
    })
}

impl Pupils {
    /// Returns the rotation of the square that the pupils form, from +x toward +y.
    pub fn rotation_deg(&self) -> f64 {
        let [a, b, c, d] = self.circles.map(|circle| circle.centre);
        (b - a + d - c + (c - a + d - b) / Point::I).arg().to_degrees()
    }

    /// The share of a lit pixel's light above the threshold that is mere background.
    pub fn background_share(&self, threshold: Option<f64>) -> f64 {
        let passed = (self.background - threshold.unwrap_or(self.threshold)).max(0.0);
        passed / (passed + self.level)
    }

    /// Returns a mask of the frame, with 1 at each pixel of a point and 0 elsewhere.
    pub fn mask(&self, pixels: usize) -> Vec<u8> {
        let mut mask = vec![0; pixels];
        self.points.iter().flatten().for_each(|&index| mask[index as usize] = 1);
        mask
    }
}

fn check(frame: &Image, hints: &PupilHints) -> Result<()> {
    let side = frame.width.min(frame.height);
    ensure!(side >= 12, "a frame of {} x {} is too small to hold four pupils", frame.height, frame.width);
    ensure!(
        hints.radius_px.is_none_or(|radius_px| (LEAST_RADIUS_PX..=side as f64 / 3.0).contains(&radius_px)),
        "--radius must be from {LEAST_RADIUS_PX} to {} pixels in this frame",
        side / 3
    );
    ensure!(hints.centres.is_none() || hints.radius_px.is_some(), "--centre needs --radius");
    for centre in hints.centres.iter().flatten() {
        ensure!(
            frame.contains(*centre),
            "--centre {},{} is outside the frame, which is {} wide and {} high",
            centre.re,
            centre.im,
            frame.width,
            frame.height
        );
    }
    ensure!(
        hints.obscuration.is_none_or(|share| (0.0..1.0).contains(&share)),
        "--obscuration must be from 0 to below 1"
    );
    ensure!(
        hints.least_flux.is_none_or(|share| (0.0..=1.0).contains(&share)),
        "--min-flux must be from 0 to 1"
    );
    Ok(())
}

/// Returns the level of the darkest parts outside the pupils. The other parts are lit by diffraction.
fn background(frame: &Image, circles: &[Circle; 4]) -> f64 {
    let smooth = frame.blurred(1.0);
    let apart_px = (circles[1].centre - circles[0].centre).norm();
    let ring = |circle: Circle| rays().map(move |ray| circle.centre + ray * 0.65 * apart_px);
    let places = circles.iter().copied().flat_map(ring);
    quantile(places.map(|place| smooth.between(place)), 0.15)
}

/// Returns the radius at which the light has risen half way from a dark middle, as a share of the pupil's. It
/// is zero if the middle is not dark.
fn obscuration(frame: &Image, circles: &[Circle; 4], radius_px: f64, background: f64) -> f64 {
    let ring = |share: f64| {
        let light = |ray: Point| {
            circles.iter().map(|circle| frame.between(circle.centre + ray * share * radius_px)).sum()
        };
        median::<f64>(rays().map(light)) / 4.0 - background
    };
    let profile: Vec<_> = (0..90).map(|percent| ring(f64::from(percent) / 100.0)).collect();
    let (middle, lit) = (profile[0], quantile(profile.iter().copied(), 0.8));
    let edge = profile.iter().position(|&light| light > middle.midpoint(lit));
    edge.filter(|_| middle < 0.7 * lit).map_or(0.0, |percent| (percent as f64 - 0.5) / 100.0)
}

#[cfg(test)]
mod tests;
