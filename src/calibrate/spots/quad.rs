//! Finds quad cells that have no guard pixels between them.
//!
//! Each spot lights the four pixels of its cell, so the frame shows one evenly lit pupil and no spots. But the light
//! at the pupil's rim changes from cell to cell, and hardly within one. That tells where the cells begin.

use super::{Lattice, Levels, SpotHints, Spots, Symmetry, Window};
use crate::calibrate::image::{Image, Point, median, quantile};

pub const PITCH_PX: f64 = 2.0;
/// The light must change this many times as much between cells as within them, in the sum of squares.
const LEAST_PREFERENCE: f64 = 2.5;
/// Light below this share of the pupil's counts as none.
const FAINTEST_SHARE: f64 = 0.1;
/// The pupil must stand this many times the noise above the background.
const LEAST_CONTRAST: f64 = 10.0;

/// Returns whether the cells begin at pixel 0 or 1 along the direction `step`, if the rim shows that.
fn first_pixel(frame: &Image, is_on_rim: &dyn Fn(usize, usize) -> bool, step: [usize; 2]) -> Option<usize> {
    let mut changes = [0.0; 2];
    for (x, y) in (step[1]..frame.height).flat_map(|y| (step[0]..frame.width).map(move |x| (x, y))) {
        let before = (x - step[0], y - step[1]);
        if is_on_rim(x, y) && is_on_rim(before.0, before.1) {
            changes[(x * step[0] + y * step[1]) % 2] +=
                f64::from(frame.at(x, y) - frame.at(before.0, before.1)).powi(2);
        }
    }
    (0..2).find(|&first| changes[first] > LEAST_PREFERENCE * changes[1 - first])
}

pub fn find(frame: &Image, hints: &SpotHints) -> Option<Spots> {
    let (frame, raw) = (&frame.despiked(), frame);
    let smooth = frame.blurred(1.5);
    let [dark, bright] = [0.02, 0.98].map(|share| f64::from(quantile(smooth.sample(), share)));
    let share = |x: usize, y: usize| (f64::from(smooth.at(x, y)) - dark) / (bright - dark);
    let unlit = || frame.places().filter(|place| share(place.re as usize, place.im as usize) < 0.05);
    let background = median(unlit().map(|place| frame.between(place)));
    let noise = hints.noise.unwrap_or_else(|| raw.noise_seen_in(frame.noise(), unlit()).into());
    let is_on_rim = |x, y| (0.05..0.7).contains(&share(x, y));
    // A spot that is off its cell's middle changes the light within the cell too, but by a far smaller factor.
    let floor = FAINTEST_SHARE * (bright - dark);
    let factors = Image::from_fn(frame.width, frame.height, |x, y| {
        (f64::from(frame.at(x, y)) - background).max(floor).ln() as f32
    });
    let [x0, y0] = [first_pixel(&factors, &is_on_rim, [1, 0])?, first_pixel(&factors, &is_on_rim, [0, 1])?];

    let corners =
        (y0..frame.height - 1).step_by(2).flat_map(|y| (x0..frame.width - 1).step_by(2).map(move |x| (x, y)));
    let centre = |(x, y): (usize, usize)| Point::new(x as f64 + 0.5, y as f64 + 0.5);
    let light = |corner| frame.between(centre(corner)) - background;
    let level = median(corners.clone().map(light).filter(|&light| light > (bright - dark) / 2.0));
    let is_at = |places: &[Point], corner| {
        places
            .iter()
            .map(|place| place - centre(corner))
            .any(|step| step.re.abs() < 1.0 && step.im.abs() < 1.0)
    };
    // A cell has all of its lenslet's flux, of which a spot's brightness is the square.
    let least = hints.least_flux.unwrap_or(super::LEAST_FLUX).sqrt() * level;
    let is_lit = |corner| light(corner) >= least;
    let (kept, others): (Vec<_>, Vec<_>) = corners
        .partition(|&corner| (is_lit(corner) || is_at(&hints.add, corner)) && !is_at(&hints.drop, corner));
    let window = |&(x, y): &(usize, usize)| -> Window { [x as u32, y as u32, 2, 2] };
    // A lit rectangle has edges that fall between pixels too, but it is no pupil.
    let cells_along = |axis: fn(&(usize, usize)) -> usize| {
        Some((kept.iter().map(axis).max()? - kept.iter().map(axis).min()?) / 2 + 1)
    };
    let is_round =
        hints.pitch_px.is_some() || kept.len() < cells_along(|cell| cell.0)? * cells_along(|cell| cell.1)?;
    (is_round && kept.len() >= super::FEWEST_SPOTS && level > LEAST_CONTRAST * f64::from(frame.noise())).then(
        || Spots {
            lattice: Lattice::regular(Symmetry::Square, centre((x0, y0)), Point::new(PITCH_PX, 0.0)),
            residual_px: 0.0,
            windows: kept.iter().map(window).collect(),
            window_px: 2,
            overlap: false,
            added: kept.iter().filter(|&&corner| !is_lit(corner)).map(window).collect(),
            left_out: others.into_iter().filter(|&corner| light(corner) > least / 4.0).map(centre).collect(),
            measured: kept.iter().map(|&corner| (centre(corner), light(corner) / level, 0.0)).collect(),
            // A threshold takes the same off all four pixels, which raises the cell's gain, so it is kept low.
            levels: Levels {
                background,
                peak: level,
                threshold: background + (3.0 * noise).min(0.05 * level),
                flooded: 0,
            },
            noise,
            is_extended: false,
        },
    )
}
