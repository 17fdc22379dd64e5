//! The interaction matrix: measured by pokes or read from saved ones, and judged.

mod amplitude;
mod judge;
mod structure;

pub use amplitude::{Choice, ceiling};
use structure::Structure;
pub use structure::{Resemblance, examine};

use super::poker::{Effort, Response};
use super::statistics::Moments;
use super::{Meter, Patterns, Poker, ProgressReport};
use crate::error::Result;

/// Each actuator's response, with what is known of its quality.
pub struct Responses {
    /// The responses, as `[actuators, slopes]`.
    pub values: Vec<f32>,
    pub slopes: usize,
    /// For each actuator, the expected sum of the squares of its response's errors.
    noise_powers: Vec<f64>,
    /// How much of each actuator's own poke was measured, from 0 to 1.
    coverage: Vec<f64>,
    /// If linearity was measured: how much larger the response is at half the amplitude, and how far it
    /// differs in size and shape together.
    nonlinearity: Option<[f64; 2]>,
    /// Only a saved matrix without a repeated measurement is judged by this.
    structure: Option<Structure>,
    /// Whether the sensor may miss most actuators, as one that only measures a star's tilt does.
    pub may_miss_most: bool,
}

impl Responses {
    /// Calls `response` for each pattern in turn, and converts the results to the actuators' responses.
    fn collect(
        patterns: &Patterns,
        slopes: usize,
        mut response: impl FnMut(usize) -> Result<Response>,
    ) -> Result<Self> {
        let (mut values, mut powers) = (patterns.reserve(slopes)?, Vec::new());
        for index in 0..patterns.count() {
            let Response { slopes, noise_power } = response(index)?;
            values.extend(slopes);
            powers.push(noise_power);
        }
        Ok(Self {
            values: patterns.unmix(values, slopes),
            slopes,
            noise_powers: patterns.unmix_noise(&powers),
            coverage: patterns.coverage(),
            nonlinearity: None,
            structure: None,
            may_miss_most: false,
        })
    }

    /// Pokes every pattern, and a few of them again at half the amplitude.
    pub fn measure(
        probe: &mut dyn Poker,
        meter: &mut Meter,
        patterns: &Patterns,
        (amplitude, effort): (f32, Effort),
        report: ProgressReport,
    ) -> Result<Self> {
        let (sample, mut full, mut half) = (patterns.sample(), Vec::new(), Vec::new());
        let responses = Self::collect(patterns, meter.slopes.len(), |index| {
            let pattern = patterns.pattern(index);
            let response = probe.push_pull(meter, &pattern, amplitude, effort)?;
            if sample.contains(&index) {
                half.push(probe.push_pull(
                    meter,
                    &pattern,
                    amplitude / 2.0,
                    Effort { frames: 4 * effort.frames, ..effort },
                )?);
                full.push(response.clone());
            }
            report(index as u64 + 1, patterns.count() as u64);
            Ok(response)
        })?;
        let loss = amplitude::nonlinearity(&half, &full);
        Ok(Self { nonlinearity: loss.map(|loss| [loss, amplitude::distortion(&half, &full)]), ..responses })
    }

    /// Builds the responses from saved pokes. `next` gives the slopes at a push and then at its pull,
    /// `repeats` times for each pattern in turn.
    pub fn of_pokes(
        patterns: &Patterns,
        slopes: usize,
        (amplitude, repeats): (f32, usize),
        mut next: impl FnMut() -> Result<Vec<f32>>,
    ) -> Result<Self> {
        let mut last_middle: Option<Vec<f32>> = None;
        Self::collect(patterns, slopes, |_| {
            let (mut differences, mut middle) = (Moments::new(slopes), Vec::new());
            for _ in 0..repeats {
                let (pushed, pulled) = (next()?, next()?);
                let pairs = pushed.iter().zip(&pulled);
                differences.add(pairs.clone().map(|(pushed, pulled)| (pushed - pulled) / (2.0 * amplitude)));
                middle = pairs.map(|(pushed, pulled)| (pushed + pulled) / (2.0 * amplitude)).collect();
            }
            let mut response = Response::of(&differences);
            // Half the sum of a push and its pull has the noise of half their difference, and no signal.
            if let Some(last) = last_middle.replace(middle.clone()).filter(|_| repeats == 1) {
                let changes = middle.iter().zip(last).map(|(now, last)| f64::from(now - last).powi(2));
                response.noise_power = changes.sum::<f64>() / 2.0;
            }
            Ok(response)
        })
    }

    /// Builds the responses from a saved matrix, `[actuators, slopes]`. Given a second measurement, it takes
    /// the mean of the two, and their difference gives the noise. Otherwise the noise is estimated from the
    /// matrix's own structure.
    pub fn of_matrix(
        mut values: Vec<f32>,
        repeat: Option<Vec<f32>>,
        slopes: usize,
        is_driven: &[bool],
    ) -> Self {
        let (noise_powers, structure) = match repeat {
            Some(repeat) => {
                let rows = values.chunks_mut(slopes).zip(repeat.chunks(slopes));
                let merge = |(value, &other): (&mut f32, &f32)| {
                    *value = value.midpoint(other);
                    f64::from(*value - other).powi(2)
                };
                (rows.map(|(row, other)| row.iter_mut().zip(other).map(merge).sum()).collect(), None)
            }
            None => {
                let structure = examine(&values, slopes);
                (vec![structure.floor_power; is_driven.len()], Some(structure))
            }
        };
        let coverage = is_driven.iter().map(|&driven| u8::from(driven).into()).collect();
        Self { values, slopes, noise_powers, coverage, nonlinearity: None, structure, may_miss_most: false }
    }
}
