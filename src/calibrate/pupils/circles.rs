//! Finds four discs of one size at the corners of a square. Edge pixels vote for the centres, as in a Hough
//! transform. A circle is then fitted to each disc, and at last to all four together.

use std::f64::consts::TAU;

use super::joint;
use crate::calibrate::image::{Image, Point, median, quantile};
use crate::sorting::Sort;

pub const LEAST_RADIUS_PX: f64 = 3.0;
/// The longest side of a frame in which edges vote. A larger frame is binned.
const MOST_SIDE: usize = 512;
const RAYS: usize = 120;
/// Any four small blobs add up to something like a disc.
const LEAST_SUMMED_RADIUS_PX: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
pub struct Circle {
    pub centre: Point,
    pub radius_px: f64,
}

/// Finds the pupils A, B, C and D in a frame without spikes. A radius, if given, must be right to 20%.
pub fn locate(frame: &Image, radius_px: Option<f64>) -> Option<[Circle; 4]> {
    let mut proposals = Vec::new();
    let finest = frame.width.max(frame.height).div_ceil(MOST_SIDE);
    let factors = std::iter::successors(Some(finest), |factor| Some(2 * factor));
    for factor in factors.take_while(|factor| frame.width.min(frame.height) / factor >= 12) {
        let image = frame.binned(factor).blurred(0.7);
        let (edges, first) = (edges(&image), if factor == finest { LEAST_RADIUS_PX } else { 8.0 });
        let most = (image.width.min(image.height) as f64 / 3.0).min(16.0);
        let radii = std::iter::successors(Some(first), |radius| Some(radius * 1.1));
        let suits =
            |radius: &f64| radius_px.is_none_or(|hint| (radius * factor as f64 / hint - 1.0).abs() < 0.25);
        for radius in radii.take_while(|&radius| radius < most).filter(suits) {
            let circle = |centre| Circle {
                centre: Image::unbinned(centre, factor),
                radius_px: radius * factor as f64,
            };
            proposals.extend(
                vote_for_centres(&image, &edges, radius).map(|(votes, centres)| (votes, centres.map(circle))),
            );
        }
    }
    proposals.order_by(|a, b| b.0.total_cmp(&a.0));
    let best = || proposals.iter().take(4).map(|(_, circles)| circles);
    // Where the rims are dim, the votes favour too small a radius.
    let grown = |growth: f64| {
        best().map(move |circles| {
            circles.map(|circle| Circle { radius_px: growth * circle.radius_px, ..circle })
        })
    };
    let by_their_sum =
        || [1.0, 1.25].into_iter().flat_map(grown).find_map(|circles| measure_by_sum(frame, circles));
    best().find_map(|circles| measure_all(frame, circles)).or_else(by_their_sum)
}

/// Returns, for each edge pixel, its place, the direction toward more light, and the weight of its vote. The
/// weight is the square root of the gradient, so that a bright pupil cannot dominate.
fn edges(image: &Image) -> Vec<(Point, Point, f32)> {
    let edge = |index: usize| {
        let (x, y) = (index % image.width, index / image.width);
        let [left, right, below, above, ..] = image.around(x, y).map(f64::from);
        (Point::new(x as f64, y as f64), Point::new(right - left, above - below))
    };
    let edges: Vec<_> = (0..image.pixels.len()).map(edge).collect();
    let usual = median(edges.iter().map(|edge| edge.1.norm_sqr()));
    let steep = edges.into_iter().filter(|edge| edge.1.norm_sqr() > usual);
    steep.map(|(place, slope)| (place, slope / slope.norm(), slope.norm().sqrt() as f32)).collect()
}

/// Returns the four most likely centres of discs of this radius, with the votes of the weakest of them
/// divided by the radius.
fn vote_for_centres(image: &Image, edges: &[(Point, Point, f32)], radius: f64) -> Option<(f32, [Point; 4])> {
    let mut votes = Image::from_fn(image.width, image.height, |_, _| 0.0);
    for &(place, inward, vote) in edges {
        let centre = place + inward * radius;
        if image.contains(centre) {
            votes.pixels[(centre.im + 0.5) as usize * image.width + (centre.re + 0.5) as usize] += vote;
        }
    }
    let mut votes = votes.blurred(1.0);
    let mut winners = [(0.0, Point::ZERO); 5];
    for winner in &mut winners {
        let (index, &count) = votes.pixels.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
        let (x, y, reach) = (index % image.width, index / image.width, (1.4 * radius) as usize);
        *winner = (count, Point::new(x as f64, y as f64));
        for row in votes.pixels.chunks_mut(image.width).take(y + reach + 1).skip(y.saturating_sub(reach)) {
            row[x.saturating_sub(reach)..(x + reach + 1).min(image.width)].fill(0.0);
        }
    }
    let [a, b, c, d, fifth] = winners;
    let centres = in_order([a.1, b.1, c.1, d.1]);
    (fifth.0 < 0.8 * d.0 && is_square(centres, radius)).then_some((d.0 / radius as f32, centres))
}

/// Sorts the centres into the order A, B, C, D.
pub fn in_order(mut centres: [Point; 4]) -> [Point; 4] {
    let middle = centres.iter().sum::<Point>() / 4.0;
    centres.order_by(|a, b| (a - middle).arg().total_cmp(&(b - middle).arg()));
    // In the order of their angles around the middle, starting from -x, D comes before C.
    centres.swap(2, 3);
    centres
}

/// Whether the centres form roughly a square. The test is loose, because a pyramid's faces are not perfect,
/// and a camera may read out only strips of its chip.
fn is_square([a, b, c, d]: [Point; 4], radius: f64) -> bool {
    let (along, up) = ((b - a + d - c) / 2.0, (c - a + d - b) / 2.0);
    let shape = up / along;
    along.norm().min(up.norm()) > 1.6 * radius
        && (a + d - b - c).norm() < 0.25 * along.norm()
        && (0.6..1.7).contains(&shape.im)
        && shape.re.abs() < 0.25
}

fn measure_all(frame: &Image, proposed: &[Circle; 4]) -> Option<[Circle; 4]> {
    // An edge is looked for at a scale that suits the pupil, whatever the number of pixels across it.
    let factor = (proposed[0].radius_px / 32.0).max(1.0) as usize;
    let sharp = frame.binned(factor);
    let image = sharp.blurred(0.6);
    let mut circles = *proposed;
    for circle in &mut circles {
        let centre = (circle.centre - Image::unbinned(Point::ZERO, factor)) / factor as f64;
        let rough = measure(&image, Circle { centre, radius_px: circle.radius_px / factor as f64 }, 0.25)?;
        let fine = measure(&image, rough, 0.12)
            .filter(|circle| is_disc(&image, circle) && is_even(&sharp, circle))?;
        *circle = Circle {
            centre: Image::unbinned(fine.centre, factor),
            radius_px: fine.radius_px * factor as f64,
        };
    }
    let radius_px = median(circles.map(|circle| circle.radius_px));
    let are_alike = circles.iter().all(|circle| (circle.radius_px / radius_px - 1.0).abs() < 0.15);
    (are_alike && is_square(circles.map(|circle| circle.centre), radius_px)).then_some(circles)
}

/// The result of fitting circles of one radius to the four pupils.
pub struct CommonFit {
    pub circles: [Circle; 4],
    /// How far the fit disagrees with itself.
    pub disagreement_px: f64,
    /// Whether the sum of the four is an evenly lit disc.
    is_sum_a_pupil: bool,
}

pub fn fit_together(frame: &Image, circles: [Circle; 4], background: f64) -> CommonFit {
    let factor = (circles[0].radius_px / 32.0).max(1.0) as usize;
    let (image, scale) = (frame.binned(factor), factor as f64);
    let centres = circles.map(|circle| (circle.centre - Image::unbinned(Point::ZERO, factor)) / scale);
    // A dim rim only ever shrinks a circle.
    let widest_px = circles.iter().map(|circle| circle.radius_px / scale).fold(0.0, f64::max);
    let fit = joint::fit(&image, centres, widest_px, background);
    let sharp_sum = joint::overlaid(&image, fit.centres);
    let sum = sharp_sum.blurred(0.6);
    let rim = measure(&sum, Circle { centre: fit.centres[0], radius_px: fit.radius_px }, 0.12);
    let radius_px = rim.map_or(widest_px, |rim| rim.radius_px) * scale;
    CommonFit {
        circles: fit.centres.map(|centre| Circle { centre: Image::unbinned(centre, factor), radius_px }),
        disagreement_px: fit.disagreement_px * scale,
        is_sum_a_pupil: rim
            .is_some_and(|rim| is_disc(&sum, &rim) && is_even(&sharp_sum, &rim) && is_whole(&sum, &rim)),
    }
}

/// A strong aberration leaves no single pupil evenly lit, but it does leave their sum so.
fn measure_by_sum(frame: &Image, proposed: [Circle; 4]) -> Option<[Circle; 4]> {
    let background = quantile(frame.sample(), 0.05).into();
    let CommonFit { circles, disagreement_px, is_sum_a_pupil } = fit_together(frame, proposed, background);
    let are_alike =
        disagreement_px < 0.05 * circles[0].radius_px && circles[0].radius_px >= LEAST_SUMMED_RADIUS_PX;
    (is_sum_a_pupil && are_alike && is_square(circles.map(|circle| circle.centre), circles[0].radius_px))
        .then_some(circles)
}

pub fn rays() -> impl Iterator<Item = Point> + Clone {
    (0..RAYS).map(|ray| Point::cis(TAU * ray as f64 / RAYS as f64))
}

/// Fits a circle to where the light falls most steeply on each ray, within `search_range` radii of a guess.
fn measure(image: &Image, guess: Circle, search_range: f64) -> Option<Circle> {
    let steps = ((search_range * guess.radius_px).max(1.5) * 10.0) as i32;
    let edge = |ray: Point| {
        let light = |radius: f64| image.between(guess.centre + ray * radius);
        let fall = |radius: &f64| light(radius - 0.7) - light(radius + 0.7);
        let radii = (-steps..=steps).map(|step| guess.radius_px + f64::from(step) / 10.0);
        let steepest = radii.max_by(|a, b| fall(a).total_cmp(&fall(b)))?;
        // The centroid of the fall is more precise than its steepest point, which is biased toward the pixel
        // grid.
        let near = (-10..=10).map(|step| steepest + f64::from(step) / 10.0);
        let weight = |radius: &f64| (fall(radius) - 0.5 * fall(&steepest)).max(0.0);
        let total: f64 = near.clone().map(|radius| weight(&radius)).sum();
        let place = guess.centre + ray * near.map(|radius| radius * weight(&radius)).sum::<f64>() / total;
        (total > 0.0 && image.contains(place + ray * 0.5)).then_some(place)
    };
    let edge: Vec<_> = rays().filter_map(edge).collect();
    let radial_error = |circle: &Circle, place: &Point| (place - circle.centre).norm() - circle.radius_px;
    let mut circle = guess;
    // Each iteration moves the circle toward the edge points that are close to it. The far ones come from
    // spiders and neighbouring pupils.
    for _ in 0..30 {
        let far = 3.0 * median(edge.iter().map(|place| radial_error(&circle, place).abs())) + 0.05;
        let (mut shift, mut growth, mut count) = (Point::ZERO, 0.0, 0.0);
        for place in edge.iter().filter(|place| radial_error(&circle, place).abs() < far) {
            shift += Point::from_polar(radial_error(&circle, place), (place - circle.centre).arg());
            growth += radial_error(&circle, place);
            count += 1.0;
        }
        circle.centre += shift / f64::max(count, 1.0);
        circle.radius_px += growth / f64::max(count, 1.0) / 2.0;
    }
    let is_on_it = |place: &&Point| radial_error(&circle, place).abs() < (0.06 * circle.radius_px).max(0.4);
    (2 * edge.iter().filter(is_on_it).count() > RAYS && circle.radius_px > 0.8 * LEAST_RADIUS_PX)
        .then_some(circle)
}

/// Whether the circle's outer half is lit throughout, as a pupil's is. A group of spots leaves gaps.
fn is_even(image: &Image, circle: &Circle) -> bool {
    let light = |radii: [f64; 3], share: f64| {
        let places =
            rays().flat_map(|ray| radii.map(|radius| circle.centre + ray * radius * circle.radius_px));
        quantile(places.map(|place| image.between(Point::new(place.re.round(), place.im.round()))), share)
    };
    let (inside, dark) = ([0.6, 0.7, 0.8], light([1.3, 1.4, 1.5], 0.1));
    light(inside, 0.3) - dark > 0.4 * (light(inside, 0.8) - dark)
}

/// Whether no side of the disc reaches beyond the circle. A small circle can settle against one side of a pupil.
fn is_whole(image: &Image, circle: &Circle) -> bool {
    let ring = |radius_px: f64, share| {
        quantile(rays().map(|ray| image.between(circle.centre + ray * radius_px)), share)
    };
    let (dark, lit) = (ring(1.5 * circle.radius_px, 0.1), ring(0.75 * circle.radius_px, 0.5));
    ring(circle.radius_px + 1.5, 0.9) - dark < 0.25 * (lit - dark)
}

/// Whether the circle is lit all round up to its edge, as a pupil is. A star fades from its middle.
fn is_disc(image: &Image, circle: &Circle) -> bool {
    let ring =
        |radius: f64, share| quantile(rays().map(|ray| image.between(circle.centre + ray * radius)), share);
    let step = (0.15 * circle.radius_px).max(1.2);
    let (inside, outside) = (circle.radius_px - step, ring(circle.radius_px + step, 0.4));
    let brightest =
        (0..=8).map(|eighth| ring(inside * f64::from(eighth) / 8.0, 0.5)).fold(f64::MIN, f64::max);
    let dark = ring(1.5 * circle.radius_px, 0.25).min(outside);
    ring(inside, 0.5) - outside > 0.45 * (brightest - dark)
        && ring(inside, 0.25) > ring(circle.radius_px + step, 0.6)
}
