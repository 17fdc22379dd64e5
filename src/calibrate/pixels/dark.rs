//! Makes and judges the dark, from frames without light.

use strehl_hw::PixelType;

use super::{Flaw, MOST_BAD_SHARE, record_flaws};
use crate::calibrate::image::Image;
use crate::calibrate::picture::frame_map;
use crate::calibrate::statistics::{median, quantiles, robust_rms};
use crate::calibrate::{Array, MeanFrame, Outcome, spots};
use crate::config::{SensorMethod, Step};
use crate::page::significant;
use crate::pipeline::Stamp;

/// How far a hot pixel stands above its neighbours, and light above the floor, in units of the dark's spread.
const OUTLIER_SPREADS: f32 = 10.0;
/// A noisy pixel has this many times the usual noise.
const NOISY_RATIO: f32 = 5.0;
/// With fewer frames than this, a pixel's noise cannot be judged.
const ENOUGH_FRAMES: usize = 16;

/// Returns how far each pixel is above both its horizontal and its vertical neighbours. A column or an
/// amplifier with a level of its own, which the dark removes well, therefore does not stand out.
fn excesses(mean: &[f32], width: usize) -> Vec<f32> {
    let height = mean.len() / width;
    let excess = |index: usize| {
        let (x, y) = (index % width, index / width);
        let around = |at: usize, side: usize| {
            (at.saturating_sub(2)..side.min(at + 3)).filter(move |&other| other != at)
        };
        let beside = median(around(x, width).map(|x| mean[y * width + x]));
        mean[index] - beside.max(median(around(y, height).map(|y| mean[y * width + x])))
    };
    (0..mean.len()).map(excess).collect()
}

/// The sizes of the patches above `level` that are wider and higher than a pixel, and clear of the frame's
/// edge. Spots and pupils are such patches. Hot pixels, bright columns and an amplifier's glow are not.
fn patch_sizes(mean: &[f32], width: usize, level: f32) -> Vec<usize> {
    let (height, mut unvisited) =
        (mean.len() / width, mean.iter().map(|&value| value > level).collect::<Vec<_>>());
    let mut sizes = Vec::new();
    for start in 0..mean.len() {
        let mut patch =
            Vec::from_iter(std::mem::take(&mut unvisited[start]).then_some((start % width, start / width)));
        let mut visited = 0;
        while let Some(&(x, y)) = patch.get(visited) {
            let around = [(x.wrapping_sub(1), y), (x + 1, y), (x, y.wrapping_sub(1)), (x, y + 1)].into_iter();
            patch.extend(
                around.filter(|&(x, y)| {
                    x < width && y < height && std::mem::take(&mut unvisited[y * width + x])
                }),
            );
            visited += 1;
        }
        let is_inside = patch.iter().all(|&(x, y)| x > 0 && y > 0 && x + 1 < width && y + 1 < height);
        let is_broad = patch.iter().any(|place| place.0 != patch[0].0)
            && patch.iter().any(|place| place.1 != patch[0].1);
        if is_inside && is_broad {
            sizes.push(patch.len());
        }
    }
    sizes
}

/// Whether the frame has spots or pupils in it. `least_spread` is a lower bound on the spread of its floor.
fn shows_light(mean: &[f32], width: usize, least_spread: f32) -> bool {
    // The faint pixels of a lit frame are still its floor. For normally distributed values, the first two of
    // these quantiles are one standard deviation apart.
    let [lowest, floor, top] = quantiles(mean.iter().copied(), [0.05, 0.25, 0.995]);
    let clear = floor + OUTLIER_SPREADS * (floor - lowest).max(least_spread);
    [0.0, 0.1, 0.3, 0.5].into_iter().any(|share| {
        let sizes = patch_sizes(mean, width, clear.max(floor + share * (top - floor)));
        let area: usize = sizes.iter().sum();
        sizes.len() >= 3 && 500 * area >= mean.len() || 20 * area >= mean.len()
    })
}

/// Judges a dark. `measured` is the existing flat field, if there is one for these frames.
pub fn dark_outcome(
    dark: MeanFrame,
    measured: Option<Vec<f32>>,
    method: SensorMethod,
    stamp: Stamp,
) -> Outcome {
    let MeanFrame { format, frames, mut mean, noise, .. } = dark;
    let (level, usual_noise) = (median(mean.iter().copied()), median(noise.iter().copied()));
    let least_spread = usual_noise.max(if format.pixel == PixelType::F32 { 1e-6 * level.abs() } else { 0.5 });
    let excesses = excesses(&mean, format.width);
    let spread = robust_rms(excesses.iter().copied()).max(least_spread);
    let factors = measured.unwrap_or_else(|| vec![1.0; mean.len()]);
    let is_noise_known = frames >= ENOUGH_FRAMES;
    // A pixel that is left out is a hole in an image, which misleads a correlation far more than a hot or a noisy one.
    let correlates = method == SensorMethod::Correlation;
    let flaw = |index: usize| {
        let signs = [
            (Flaw::Stuck, !mean[index].is_finite()),
            (Flaw::Hot, !correlates && excesses[index] > OUTLIER_SPREADS * spread),
            (Flaw::Noisy, !correlates && is_noise_known && noise[index] > NOISY_RATIO * least_spread),
            (Flaw::Stuck, is_noise_known && noise[index] == 0.0 && usual_noise > 1.0),
            (Flaw::Blind, factors[index] == 0.0),
        ];
        signs.into_iter().find(|sign| sign.1).map_or(Flaw::None, |sign| sign.0)
    };
    let flaws: Vec<_> = (0..mean.len()).map(flaw).collect();

    let mut outcome = Outcome::new(Step::Dark, stamp);
    outcome
        .figure("frames", frames)
        .figure("mean_counts", level)
        .figure("noise_counts", (frames > 1).then_some(usual_noise));
    outcome.line(
        "level",
        format!(
            "{} counts, from {frames} frames of {} x {}",
            significant(level.into(), 4),
            format.height,
            format.width
        ),
    );
    if frames > 1 {
        outcome.line("noise", format!("{} counts rms in one frame", significant(usual_noise.into(), 3)));
    }
    if !is_noise_known {
        outcome.notes.push(format!("it takes {ENOUGH_FRAMES} frames to tell noisy and stuck pixels"));
    }
    outcome.picture.columns(|picture| {
        picture.map(&frame_map("The dark", "counts", &mean, format.width));
        picture.map(&frame_map("Noise in one frame", "counts, rms", &noise, format.width));
    });
    let bad_share = record_flaws(&mut outcome, format, factors, &flaws, method);
    outcome.require(
        !shows_light(&mean, format.width, least_spread),
        "the frames show spots or pupils: turn the light off, or close the shutter",
    );
    mean.iter_mut().filter(|mean| !mean.is_finite()).for_each(|mean| *mean = level);
    // Images leave too little of the frame dark for the first test.
    if outcome.is_good() && correlates {
        let found = spots::find(&Image::new(format.width, format.height, mean.clone()), &Default::default());
        outcome.require(
            !found.is_ok_and(|found| found.is_extended),
            "the frames show the lenslets' images: turn the light off, or close the shutter",
        );
    }
    if outcome.is_good() {
        outcome.require(
            bad_share <= MOST_BAD_SHARE,
            "too many pixels are bad: check that no light reaches the camera",
        );
    }
    let shape = [format.height, format.width];
    outcome.arrays.insert(0, Array::real("dark.fits", &shape, mean));
    outcome.arrays.push(Array::real("dark_noise.fits", &shape, noise));
    outcome
}
