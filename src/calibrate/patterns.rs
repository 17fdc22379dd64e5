//! The shapes that a mirror is poked with, and the conversion of their responses to those of single
//! actuators.

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use strehl_linalg::{Dense, product};

use super::truncated_inverse;
use crate::error::{Result, ensure};
use crate::formats::reserve;

/// The singular-value cutoff for the modes: a mode that is a mix of the others to within this adds nothing to
/// them.
const INDEPENDENCE: f64 = 1e-3;

enum PatternKind {
    Single,
    /// The rows of Sylvester's matrix, with each column multiplied by its sign.
    Hadamard {
        signs: Vec<f32>,
    },
    /// The modes, as `[modes, actuators]`, and their pseudo-inverse in the same shape.
    Modal {
        modes: Vec<f32>,
        inverse: Vec<f32>,
    },
}

/// A set of poke patterns. Each pattern's largest magnitude is 1, so an amplitude is the largest move of any
/// actuator.
pub struct Patterns {
    kind: PatternKind,
    pub actuators: usize,
    /// The actuators that are neither dead nor slaved.
    pub driven: Vec<usize>,
}

impl Patterns {
    pub fn single(is_driven: &[bool]) -> Result<Self> {
        let driven: Vec<_> = (0..is_driven.len()).filter(|&actuator| is_driven[actuator]).collect();
        ensure!(!driven.is_empty(), "every actuator is dead or slaved, so there is nothing to poke");
        Ok(Self { kind: PatternKind::Single, actuators: is_driven.len(), driven })
    }

    /// Makes Hadamard patterns over the driven actuators, as `scipy.linalg.hadamard` gives them.
    pub fn plain_hadamard(is_driven: &[bool]) -> Result<Self> {
        let single = Self::single(is_driven)?;
        Ok(Self { kind: PatternKind::Hadamard { signs: vec![1.0; single.driven.len()] }, ..single })
    }

    /// Makes Hadamard patterns with a random sign for each actuator, which makes all the rows alike. The
    /// plain rows include piston, which no sensor sees, and broad stripes, which saturate a sensor.
    pub fn hadamard(is_driven: &[bool]) -> Result<Self> {
        let (single, mut random) = (Self::single(is_driven)?, Xoshiro256PlusPlus::seed_from_u64(1));
        let signs = single.driven.iter().map(|_| if random.random() { 1.0 } else { -1.0 }).collect();
        Ok(Self { kind: PatternKind::Hadamard { signs }, ..single })
    }

    /// `modes` is `[modes, actuators]`. Their scale does not matter.
    pub fn modal(is_driven: &[bool], mut modes: Vec<f32>) -> Result<Self> {
        let single = Self::single(is_driven)?;
        for (index, mode) in modes.chunks_mut(single.actuators).enumerate() {
            mode.iter_mut().zip(is_driven).filter(|(_, driven)| !**driven).for_each(|(part, _)| *part = 0.0);
            let peak = mode.iter().fold(0f32, |peak, part| peak.max(part.abs()));
            ensure!(peak > 0.0, "mode {index} moves no actuator that is driven");
            mode.iter_mut().for_each(|part| *part /= peak);
        }
        let inverse = truncated_inverse(&modes, single.actuators, INDEPENDENCE)?.plain_control();
        Ok(Self { kind: PatternKind::Modal { modes, inverse }, ..single })
    }

    pub fn method(&self) -> &'static str {
        match self.kind {
            PatternKind::Single => "push-pull",
            PatternKind::Hadamard { .. } => "hadamard",
            PatternKind::Modal { .. } => "modal",
        }
    }

    pub fn count(&self) -> usize {
        match &self.kind {
            PatternKind::Single => self.driven.len(),
            PatternKind::Hadamard { .. } => self.driven.len().next_power_of_two(),
            PatternKind::Modal { modes, .. } => modes.len() / self.actuators,
        }
    }

    pub fn pattern(&self, index: usize) -> Vec<f32> {
        let mut pattern = vec![0.0; self.actuators];
        match &self.kind {
            PatternKind::Single => pattern[self.driven[index]] = 1.0,
            PatternKind::Hadamard { signs } => {
                for (column, (&actuator, &sign)) in self.driven.iter().zip(signs).enumerate() {
                    pattern[actuator] =
                        if (index & column).count_ones().is_multiple_of(2) { sign } else { -sign };
                }
            }
            PatternKind::Modal { modes, .. } => {
                pattern.copy_from_slice(&modes[index * self.actuators..][..self.actuators])
            }
        }
        pattern
    }

    pub fn all(&self) -> impl Iterator<Item = Vec<f32>> + Clone {
        (0..self.count()).map(|index| self.pattern(index))
    }

    /// Returns the indices of a few representative patterns. Golden-ratio steps keep them off the lines of
    /// any grid.
    pub fn sample(&self) -> Vec<usize> {
        let mut sample: Vec<_> =
            (1..=8).map(|turn| ((turn as f64 * 0.618_034).fract() * self.count() as f64) as usize).collect();
        sample.sort_unstable();
        sample.dedup();
        sample
    }

    /// How much of each actuator's own poke the patterns span, from 0 to 1.
    pub fn coverage(&self) -> Vec<f64> {
        let mut coverage = vec![0.0; self.actuators];
        match &self.kind {
            PatternKind::Modal { modes, inverse } => {
                (modes.iter().zip(inverse).enumerate()).for_each(|(index, (mode, inverse))| {
                    coverage[index % self.actuators] += f64::from(mode * inverse)
                })
            }
            _ => self.driven.iter().for_each(|&actuator| coverage[actuator] = 1.0),
        }
        coverage
    }

    /// Allocates room for the patterns' responses, and for the actuators' responses that later replace them.
    pub fn reserve(&self, slopes: usize) -> Result<Vec<f32>> {
        reserve(self.count().max(self.actuators) * slopes)
            .map_err(|error| error.about("the interaction matrix"))
    }

    /// Converts the patterns' responses, `[patterns, slopes]`, to the actuators', `[actuators, slopes]`.
    pub fn unmix(&self, mut responses: Vec<f32>, slopes: usize) -> Vec<f32> {
        match &self.kind {
            PatternKind::Single => {}
            PatternKind::Hadamard { signs } => {
                hadamard_transform(&mut responses, slopes);
                for (row, sign) in responses.chunks_mut(slopes).zip(signs) {
                    let factor = sign / self.count() as f32;
                    row.iter_mut().for_each(|value| *value *= factor);
                }
            }
            PatternKind::Modal { inverse, .. } => {
                let (inverse, responses) =
                    (Dense::widen(inverse, self.actuators), Dense::widen(&responses, slopes));
                return product(inverse.t(), responses.view()).narrow();
            }
        }
        responses.truncate(self.driven.len() * slopes);
        responses.resize(self.actuators * slopes, 0.0);
        for (row, &actuator) in
            self.driven.iter().enumerate().rev().filter(|(row, actuator)| row != *actuator)
        {
            responses.copy_within(row * slopes..(row + 1) * slopes, actuator * slopes);
            responses[row * slopes..][..slopes].fill(0.0);
        }
        responses
    }

    /// Converts the noise powers of the patterns' responses to those of the actuators'.
    pub fn unmix_noise(&self, powers: &[f64]) -> Vec<f64> {
        let (mut unmixed, shared) =
            (vec![0.0; self.actuators], powers.iter().sum::<f64>() / (powers.len() as f64).powi(2));
        match &self.kind {
            PatternKind::Single => {
                self.driven.iter().zip(powers).for_each(|(&actuator, &power)| unmixed[actuator] = power)
            }
            PatternKind::Hadamard { .. } => {
                self.driven.iter().for_each(|&actuator| unmixed[actuator] = shared)
            }
            PatternKind::Modal { inverse, .. } => {
                for (weights, power) in inverse.chunks(self.actuators).zip(powers) {
                    unmixed
                        .iter_mut()
                        .zip(weights)
                        .for_each(|(sum, &weight)| *sum += power * f64::from(weight * weight));
                }
            }
        }
        unmixed
    }
}

/// Applies the fast Hadamard transform across rows of `width` values. The number of rows must be a power of
/// two.
fn hadamard_transform(rows: &mut [f32], width: usize) {
    if rows.len() > width {
        let (first, second) = rows.split_at_mut(rows.len() / 2);
        hadamard_transform(first, width);
        hadamard_transform(second, width);
        for (a, b) in first.iter_mut().zip(second) {
            let difference = *a - *b;
            *a += *b;
            *b = difference;
        }
    }
}
