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
    /// The rms variation of the responses.
    spread: f32,
    responses: Vec<f32>,
}

impl FlatField {
    pub fn new(lit: &[f32], dark: &[f32], method: SensorMethod) -> Self {
        let light: Vec<f32> = lit.iter().zip(dark).map(|(lit, dark)| lit - dark).collect();
        // A sensor that correlates is lit through its lenslets, and so is dark between their images and outside the pupil.
        let least_lit = (method == SensorMethod::Correlation).then(|| {
            let [bright] = quantiles(light.iter().copied(), [0.9]);
            bright.min(USABLE.start() * bright)
        });
        let is_lit = |light: &f32| least_lit.is_none_or(|least| *light >= least);
        let lit = || light.iter().copied().filter(is_lit);
        let level = median(lit());
        let is_usable = |light: f32| level > 0.0 && USABLE.contains(&(light / level));
        let usable: Vec<f64> =
            light.iter().filter(|&&light| is_usable(light)).map(|&light| light.into()).collect();
        let mean = (usable.iter().sum::<f64>() / usable.len() as f64) as f32;
        Self {
            factors: light.iter().map(|&light| if is_usable(light) { mean / light } else { 0.0 }).collect(),
            level,
            spread: robust_rms(lit().map(|light| light / level - 1.0)),
            responses: light.iter().map(|light| light / level).collect(),
        }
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
    let FlatField { factors, level, spread, responses } = FlatField::new(&lit.mean, dark, method);
    let noise = median(lit.noise.iter().copied());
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
    let bad_share = record_flaws(&mut outcome, lit.format, factors, &flaws, method);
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
