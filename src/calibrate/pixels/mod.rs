//! The dark and the flat field, and the bad pixels that they show.
//!
//! A bad pixel gets a flat field of zero, so that whatever it reads counts as no light.

mod dark;
mod flat_field;

pub use dark::dark_outcome;
pub use flat_field::{FlatField, flat_field_outcome};
use strehl_hw::FrameFormat;

use super::picture::binned;
use super::{Array, Outcome};
use crate::config::{SensorMethod, Step};
use crate::page::{Axis, Map};

/// More bad pixels than this share mean that the frames are not what the step needs.
const MOST_BAD_SHARE: f64 = 0.05;

/// The values of `bad_pixels.fits`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flaw {
    None = 0,
    Hot = 1,
    Noisy = 2,
    /// The pixel never changes, or is not a number.
    Stuck = 3,
    /// The pixel's response to light is far from the others'.
    Blind = 4,
}

/// Adds to the outcome the flat field, with zero at each bad pixel, and the bad pixels' map and counts.
/// Returns the share of the pixels that are bad. The blind ones of a sensor that correlates do not count, since they
/// take in the gaps between its images. Its scene judges those that lie in a window.
fn record_flaws(
    outcome: &mut Outcome,
    format: FrameFormat,
    mut factors: Vec<f32>,
    flaws: &[Flaw],
    method: SensorMethod,
) -> f64 {
    factors
        .iter_mut()
        .zip(flaws)
        .filter(|(_, flaw)| **flaw != Flaw::None)
        .for_each(|(factor, _)| *factor = 0.0);
    let [hot, noisy, stuck, blind] = [Flaw::Hot, Flaw::Noisy, Flaw::Stuck, Flaw::Blind]
        .map(|kind| flaws.iter().filter(|&&flaw| flaw == kind).count());
    let (bad, shape) = (hot + noisy + stuck + blind, [format.height, format.width]);
    outcome.figure("bad_pixels", bad).figure("hot_pixels", hot).figure("noisy_pixels", noisy);
    outcome.figure("stuck_pixels", stuck).figure("blind_pixels", blind);
    outcome.line("bad pixels", format!("{bad}: {hot} hot, {noisy} noisy, {stuck} stuck, {blind} blind"));
    let codes: Vec<f32> = flaws.iter().map(|&flaw| (flaw as u8).into()).collect();
    let bar = Axis::linear("1 hot, 2 noisy, 3 stuck, 4 blind").including(0.0).including(4.0);
    let squares = binned(&codes, format.width, f32::max).into_iter();
    outcome.picture.map(&Map::new(
        "Bad pixels",
        bar,
        squares.map(|(x, y, code)| (x, y, if code > 0.0 { code } else { f64::NAN })),
    ));
    outcome.arrays.push(Array::real("flat_field.fits", &shape, factors));
    outcome.arrays.push(Array::whole(
        "bad_pixels.fits",
        &shape,
        flaws.iter().map(|&flaw| flaw as u32).collect(),
    ));
    if method != SensorMethod::Correlation {
        return bad as f64 / flaws.len() as f64;
    }
    if blind > 0 && outcome.step == Step::FlatField {
        let percent = 100 * blind / flaws.len();
        outcome.notes.push(format!(
            "{percent}% of the pixels had no light, and are left out: `strehl calibrate scene` says if any lie in a window"
        ));
    }
    (bad - blind) as f64 / flaws.len() as f64
}
