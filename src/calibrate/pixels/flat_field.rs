//! Makes and judges the flat field, from frames under uniform light.

use std::ops::RangeInclusive;

use super::{Flaw, MOST_BAD_SHARE, record_flaws};
use crate::calibrate::picture::frame_map;
use crate::calibrate::statistics::{median, quantiles, robust_rms};
use crate::calibrate::{MeanFrame, Outcome};
use crate::config::{SensorMethod, Step};
use crate::page::significant;
use crate::pipeline::Stamp;

/// The range of responses, relative to the median, that a factor can correct.
const USABLE: RangeInclusive<f32> = 0.3..=2.0;
/// The largest allowed rms variation of the responses.
const MOST_SPREAD: f32 = 0.2;
/// The largest allowed relative error of one pixel's response.
const MOST_ERROR: f32 = 0.03;

pub struct FlatField {
    /// The factors that make every pixel read the mean. A pixel that is not usable gets zero.
    pub factors: Vec<f32>,
    /// The median counts above the dark.
    pub level: f32,
    responses: Vec<f32>,
}

impl FlatField {
    pub fn new(lit: &[f32], dark: &[f32]) -> Self {
        let light: Vec<f32> = lit.iter().zip(dark).map(|(lit, dark)| lit - dark).collect();
        let level = median(light.iter().copied());
        let is_usable = |light: f32| level > 0.0 && USABLE.contains(&(light / level));
        let usable: Vec<f64> =
            light.iter().filter(|&&light| is_usable(light)).map(|&light| light.into()).collect();
        let mean = (usable.iter().sum::<f64>() / usable.len() as f64) as f32;
        let factors = light.iter().map(|&light| if is_usable(light) { mean / light } else { 0.0 }).collect();
        Self { factors, level, responses: light.iter().map(|light| light / level).collect() }
    }

    /// The same for light that has come through the lenslets. What lies between their images, or outside the pupil,
    /// counts as if it had the usual light. A dim pixel is blind only if those beside it are lit.
    fn through_lenslets(lit: &[f32], dark: &[f32], width: usize) -> Self {
        let light: Vec<f32> = lit.iter().zip(dark).map(|(lit, dark)| lit - dark).collect();
        let [bright] = quantiles(light.iter().copied(), [0.9]);
        let is_dim = |at: usize| light.get(at).is_some_and(|&light| light < USABLE.start() * bright);
        let is_gap = |at: usize| {
            is_dim(at)
                && [at + 1, at + width, at.wrapping_sub(1), at.wrapping_sub(width)].into_iter().any(is_dim)
        };
        let usual = median((0..light.len()).filter(|&at| !is_gap(at)).map(|at| light[at]));
        let filled: Vec<_> =
            (0..light.len()).map(|at| if is_gap(at) { dark[at] + usual } else { lit[at] }).collect();
        Self::new(&filled, dark)
    }
}

/// Judges a flat field. `known` is the existing `bad_pixels.fits`, if there is one.
pub fn flat_field_outcome(
    lit: &MeanFrame,
    dark: &[f32],
    known: Option<Vec<f32>>,
    method: SensorMethod,
    stamp: Stamp,
) -> Outcome {
    let FlatField { factors, level, responses } = match method {
        SensorMethod::Correlation => FlatField::through_lenslets(&lit.mean, dark, lit.format.width),
        _ => FlatField::new(&lit.mean, dark),
    };
    let (noise, spread) =
        (median(lit.noise.iter().copied()), robust_rms(responses.iter().map(|response| response - 1.0)));
    let error = noise / (lit.frames as f32).sqrt() / level;
    let flaw = |index: usize| {
        let code = known.as_ref().map_or(0.0, |known| known[index]);
        let of_dark =
            [Flaw::Hot, Flaw::Noisy, Flaw::Stuck].into_iter().find(|&flaw| f32::from(flaw as u8) == code);
        of_dark.unwrap_or(if factors[index] == 0.0 { Flaw::Blind } else { Flaw::None })
    };
    let flaws: Vec<_> = (0..factors.len()).map(flaw).collect();

    let mut outcome = Outcome::new(Step::FlatField, stamp);
    outcome
        .figure("frames", lit.frames)
        .figure("mean_counts", level)
        .figure("noise_counts", (lit.frames > 1).then_some(noise));
    outcome.figure("response_rms", spread);
    outcome.line(
        "level",
        format!("{} counts above the dark, from {} frames", significant(level.into(), 4), lit.frames),
    );
    outcome.line("response", format!("varies by {}% rms", significant((100.0 * spread).into(), 2)));
    if lit.frames > 1 {
        outcome.line("noise", format!("{} counts rms in one frame", significant(noise.into(), 3)));
    }
    outcome.picture.columns(|picture| {
        picture.map(&frame_map("Each pixel's response", "against the usual", &responses, lit.format.width));
        picture.map(&frame_map("Noise in one frame", "counts, rms", &lit.noise, lit.format.width));
    });
    let bad_share = record_flaws(&mut outcome, lit.format, factors, &flaws);
    outcome.require(lit.saturated() <= 0.01, "the frames are saturated: dim the light");
    outcome.require(
        level > 0.0 && error <= MOST_ERROR,
        "most pixels have too little light: light the whole detector evenly, or take more frames",
    );
    if outcome.is_good() {
        outcome.require(
            spread <= MOST_SPREAD && bad_share <= MOST_BAD_SHARE,
            "the light is not uniform: it must reach the detector without forming spots or pupils",
        );
    }
    outcome
}
