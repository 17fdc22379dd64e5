//! Fits the four pupils together, since they are images of one pupil.
//!
//! An aberration moves light from one pupil to another. Where that leaves a rim dim, the light falls most steeply
//! well inside the rim, and a circle that is fitted alone shrinks and moves. Here the circles share one radius, and
//! an edge counts by its contrast, so a dim part of a rim holds its circle nearly as firmly as a bright one.

use super::circles::rays;
use crate::calibrate::image::{Image, Point, quantile};

/// The light is compared this far inside and outside a circle.
const REACH_PX: f64 = 0.5;
/// An edge's contrast is taken against its own light plus this share of the pupils' level, which keeps noise and
/// stray light from counting as edges.
const PEDESTAL: f64 = 0.3;
/// The steps of the search, each of which may be taken several times.
const STEPS_PX: [f64; 5] = [0.5, 0.25, 0.12, 0.06, 0.03];
const MOST_ROUNDS: usize = 4;

/// The centres that share a radius, and how far the fit disagrees with itself.
pub struct JointFit {
    pub centres: [Point; 4],
    /// The radius of the best contrast, which lies some half a pixel outside the rim.
    pub radius_px: f64,
    /// The most that a centre moves, or its radius changes, when its circle is let go of the others.
    pub disagreement_px: f64,
}

struct Rims<'a> {
    image: &'a Image,
    rays: Vec<Point>,
    background: f64,
    pedestal: f64,
}

impl Rims<'_> {
    fn contrast(&self, centre: Point, radius_px: f64) -> f64 {
        let light = |place: Point| (self.image.between(place) - self.background).max(0.0);
        let edge = |ray: &Point| {
            let (inside, outside) =
                (centre + ray * (radius_px - REACH_PX), centre + ray * (radius_px + REACH_PX));
            let contrast =
                (light(inside) - light(outside)) / (light(inside) + light(outside) + self.pedestal);
            if self.image.contains(outside) { contrast } else { 0.0 }
        };
        self.rays.iter().map(edge).sum()
    }

    /// Returns the best centre within two steps of `near`, and its contrast.
    fn best_centre(&self, near: Point, radius_px: f64, step_px: f64) -> (Point, f64) {
        let places =
            (0..25).map(|at| near + Point::new(f64::from(at % 5 - 2), f64::from(at / 5 - 2)) * step_px);
        let tried = places.map(|centre| (centre, self.contrast(centre, radius_px)));
        tried.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((near, 0.0))
    }

    /// Moves circles of one radius uphill in their summed contrast.
    fn climb(&self, centres: &mut [Point], radius_px: &mut f64, steps_px: &[f64]) {
        for &step_px in steps_px {
            for _ in 0..MOST_ROUNDS {
                let tried = [-step_px, step_px, 0.0].map(|growth| {
                    let best =
                        centres.iter().map(|&centre| self.best_centre(centre, *radius_px + growth, step_px));
                    let (centres, contrasts): (Vec<_>, Vec<f64>) = best.unzip();
                    (contrasts.iter().sum::<f64>(), growth, centres)
                });
                let Some((_, growth, best)) = tried.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)) else {
                    return;
                };
                centres.copy_from_slice(&best);
                *radius_px += growth;
                if growth == 0.0 {
                    break;
                }
            }
        }
    }
}

/// Improves centres that are within some two pixels of the truth.
pub fn fit(image: &Image, mut centres: [Point; 4], mut radius_px: f64, background: f64) -> JointFit {
    let inside = centres.iter().flat_map(|centre| rays().map(move |ray| centre + ray * 0.75 * radius_px));
    let level = quantile(inside.map(|place| image.between(place)), 0.75) - background;
    let rims = Rims {
        image,
        rays: rays().collect(),
        background,
        pedestal: (PEDESTAL * level).max(f64::MIN_POSITIVE),
    };
    rims.climb(&mut centres, &mut radius_px, &STEPS_PX);
    let disagreement = |centre: Point| {
        let (mut alone, mut own_radius_px) = ([centre], radius_px);
        rims.climb(&mut alone, &mut own_radius_px, &STEPS_PX);
        (alone[0] - centre).norm().max((own_radius_px - radius_px).abs())
    };
    JointFit {
        centres,
        radius_px,
        disagreement_px: centres.map(disagreement).into_iter().fold(0.0, f64::max),
    }
}

/// Returns the sum of the four pupils, laid over the first. An aberration leaves it nearly as it is.
pub fn overlaid(image: &Image, centres: [Point; 4]) -> Image {
    Image::from_fn(image.width, image.height, |x, y| {
        let step = Point::new(x as f64, y as f64) - centres[0];
        centres.iter().map(|centre| image.between(centre + step)).sum::<f64>() as f32
    })
}
