//! The guard's one pass over a command, which keeps each actuator within its own range and slew limit.
//!
//! The pass copies the command in blocks, and measures each on the way. If a block's values and steps lie well
//! within bounds that were worked out beforehand, no limit can act on it. Only the other blocks are limited
//! actuator by actuator. The same measures tell [`Easing`](super::easing::Easing) whether it has anything to do.
//!
//! Real-time contract: nothing here allocates.

use crate::engine::cpu::vectors::{MAGNITUDE, Sixteen};
use crate::engine::cpu::{Simd, prefetch_all};
use crate::engine::limit::{is_saturated, limit};
use crate::pipeline::{BLOCK_ACTUATORS, Limits, TINY};

/// A GPU's command comes from outside this core's cache, so it is asked for this many actuators ahead.
const AHEAD: usize = 512;
/// A step of up to `CLEAR_STEP` slew limits is sure to be allowed, in spite of rounding, at values of up to
/// `CLEAR_VALUE` slew limits.
const CLEAR_STEP: f32 = 0.9;
const CLEAR_VALUE: f32 = 1e5;
/// This factor covers the rounding of a sum in f32, over as many actuators as a mirror can have.
const SUM_MARGIN: f64 = 1.001;

/// What the pass found.
#[derive(Clone, Copy, Debug)]
pub struct Clamped {
    /// Whether any value was changed.
    pub altered: bool,
    /// Whether it is sure that no actuator is at its range or its slew limit.
    pub is_clear: bool,
    /// No actuator has moved further than this.
    pub longest_step: f64,
    /// The total stroke is no larger than this.
    pub most_stroke: f64,
}

/// The measures of some actuators, lane by lane.
#[derive(Clone, Copy)]
struct Measures {
    lowest: Sixteen,
    highest: Sixteen,
    longest_step: Sixteen,
    /// The sum of the magnitudes, which is not finite if any value is not.
    stroke: Sixteen,
    /// The bits of all the values that must be flushed to zero.
    tiny_bits: Sixteen,
}

impl Measures {
    const NONE: Self = Self {
        lowest: [f32::MAX; 16],
        highest: [f32::MIN; 16],
        longest_step: [0.0; 16],
        stroke: [0.0; 16],
        tiny_bits: [0.0; 16],
    };

    #[inline(always)]
    fn add(&mut self, simd: Simd, values: Sixteen, last: Sixteen, new_lanes: u16) {
        let magnitudes = simd.and(values, [MAGNITUDE; 16]);
        self.lowest = simd.smaller(self.lowest, values);
        self.highest = simd.larger(self.highest, values);
        self.longest_step = simd.larger(self.longest_step, simd.apart(values, last));
        self.stroke = simd.plus(
            self.stroke,
            if new_lanes == u16::MAX { magnitudes } else { simd.keep(new_lanes, magnitudes) },
        );
        self.tiny_bits = simd.or(self.tiny_bits, simd.keep(simd.less(magnitudes, [TINY; 16]), values));
    }

    /// Copies a block to `next`, and measures the copy. It prefetches `ahead` meanwhile.
    #[inline(always)]
    fn of_copy(simd: Simd, next: &mut [f32], wanted: &[f32], last: &[f32], ahead: &[f32]) -> Self {
        let (mut measures, whole) = (Self::NONE, next.len() / 16);
        let (wanted_vectors, last_vectors) = (&wanted.as_chunks().0[..whole], &last.as_chunks().0[..whole]);
        let (next_vectors, next_rest) = next.as_chunks_mut();
        for index in 0..whole {
            prefetch_all(ahead.get(16 * index..16 * index + 1).unwrap_or_default());
            next_vectors[index] = wanted_vectors[index];
            measures.add(simd, next_vectors[index], last_vectors[index], u16::MAX);
        }
        if !next_rest.is_empty() {
            // The last actuator fills the lanes that are left, where it changes no measure but the sum.
            let (mut values, mut last_values) = ([0.0; 16], [0.0; 16]);
            for lane in 0..16 {
                let place = lane.min(next_rest.len() - 1);
                values[lane] = wanted[16 * whole + place];
                last_values[lane] = last[16 * whole + place];
            }
            next_rest.copy_from_slice(&values[..next_rest.len()]);
            measures.add(simd, values, last_values, (1 << next_rest.len()) - 1);
        }
        measures
    }

    /// Whether no limit can act on these actuators, whose ranges all include `[low, high]`.
    #[inline(always)]
    fn are_clear(&self, simd: Simd, [low, high]: [f32; 2], slew: f32) -> bool {
        let (low, high) = (low.max(-CLEAR_VALUE * slew), high.min(CLEAR_VALUE * slew));
        let lanes = simd.less([low; 16], self.lowest)
            & simd.less(self.highest, [high; 16])
            & simd.less(self.longest_step, [CLEAR_STEP * slew; 16])
            & simd.less(self.stroke, [f32::MAX; 16]);
        lanes == u16::MAX && self.tiny_bits.iter().fold(0, |bits, value| bits | value.to_bits()) == 0
    }
}

/// Limits one actuator. One that is wanted at no finite value stays where it is.
#[inline(always)]
fn limit_one(wanted: f32, last: f32, min: f32, max: f32, slew: f32) -> f32 {
    limit(if wanted.is_finite() { wanted } else { last }, last, min, max, slew)
}

/// Sets `next` to `wanted`, with each actuator within its own limits. Dead and slaved actuators are placed relative
/// to `flat`.
pub fn limit_each(
    simd: Simd,
    next: &mut [f32],
    wanted: &[f32],
    last: &[f32],
    flat: &[f32],
    limits: &Limits,
) -> Clamped {
    assert!(wanted.len() == next.len() && last.len() == next.len());
    let (mut altered, mut is_clear, slew) = (false, true, limits.slew);
    let (steps, strokes) = simd.run_with(
        #[inline(always)]
        |simd| {
            let (mut steps, mut strokes) = ([0.0; 16], [0.0; 16]);
            prefetch_all(&wanted[..AHEAD.min(wanted.len())]);
            for (block, next) in next.chunks_mut(BLOCK_ACTUATORS).enumerate() {
                let (start, length) = (block * BLOCK_ACTUATORS, next.len());
                let (last, ahead) =
                    (&last[start..][..length], wanted.get(start + AHEAD..).unwrap_or_default());
                let mut measures = Measures::of_copy(simd, next, &wanted[start..][..length], last, ahead);
                if !measures.are_clear(simd, limits.common_ranges[block], slew) {
                    let (min, max) = (&limits.min[start..][..length], &limits.max[start..][..length]);
                    let (limited, mut differing) = (&mut [0.0; BLOCK_ACTUATORS][..length], 0);
                    for i in 0..length {
                        limited[i] = limit_one(next[i], last[i], min[i], max[i], slew);
                        differing |= limited[i].to_bits() ^ next[i].to_bits();
                    }
                    measures = Measures::of_copy(simd, next, limited, last, &[]);
                    altered |= differing != 0;
                    is_clear = false;
                }
                steps = simd.larger(steps, measures.longest_step);
                strokes = simd.plus(strokes, measures.stroke);
            }
            (steps, strokes)
        },
    );
    // No step is negative, so comparing their bits compares their values.
    let mut longest_step = f32::from_bits(steps.iter().fold(0, |most, step| step.to_bits().max(most)));
    let mut stroke: f32 = strokes.iter().sum();
    for (actuator, value) in limits.followed(wanted, flat) {
        let (last, min, max) = (last[actuator], limits.min[actuator], limits.max[actuator]);
        let limited = limit_one(value, last, min, max, slew);
        next[actuator] = limited;
        altered |= limited.to_bits() != wanted[actuator].to_bits();
        is_clear &= !is_saturated(limited, last, min, max, slew);
        longest_step = longest_step.max((limited - last).abs());
        stroke += limited.abs();
    }
    let sum_margin = SUM_MARGIN + (limits.dead.len() + limits.slaves.len()) as f64 * f64::from(f32::EPSILON);
    Clamped {
        altered,
        is_clear,
        longest_step: longest_step.next_up().into(),
        most_stroke: sum_margin * f64::from(stroke),
    }
}

#[inline(always)]
pub fn count_saturated(sent: &[f32], last: &[f32], limits: &Limits) -> u32 {
    let (mut count, slew) = (0u32, limits.slew);
    for (((&sent, &last), &min), &max) in sent.iter().zip(last).zip(&limits.min).zip(&limits.max) {
        count = count.wrapping_add(u32::from(is_saturated(sent, last, min, max, slew)));
    }
    count
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;
    use crate::config::Config;
    use crate::engine::limit::reach;
    use crate::testing::random;

    #[test]
    fn a_block_is_passed_over_only_if_no_actuator_in_it_is_changed_or_at_a_limit() {
        let mirror = Config::parse("[mirror]\nmin = -1\nmax = 1\nslew = 0.25", "".as_ref()).unwrap().mirror;
        let limits = Limits::load(&mirror, 2 * BLOCK_ACTUATORS + 19, None).unwrap();
        for (seed, simd) in (0..3000).zip(Simd::available().into_iter().cycle()) {
            let mut random = random(seed);
            let odd = random.random_range([0, 2 * BLOCK_ACTUATORS][seed as usize % 2]..limits.flat.len());
            let mut last = vec![0.5; limits.flat.len()];
            last[odd] = [0.0, 0.9, -0.9, 1.1][random.random_range(0..4)];
            let (mut wanted, reach) = (last.clone(), reach(last[odd], limits.slew));
            let edges =
                [-1.0, 1.0, last[odd] - reach, last[odd] + reach, -0.0, 1e-35, f32::NAN, f32::INFINITY];
            let edge = edges[random.random_range(0..edges.len())];
            wanted[odd] = [edge.next_down(), edge, edge.next_up()][random.random_range(0..3)];

            let (mut next, mut expected) = (vec![0.0; last.len()], wanted.clone());
            expected[odd] = limit_one(wanted[odd], last[odd], -1.0, 1.0, limits.slew);
            let clamped = limit_each(simd, &mut next, &wanted, &last, &limits.flat, &limits);
            assert!(next == expected && next[odd].to_bits() == expected[odd].to_bits(), "seed {seed}");
            assert_eq!(clamped.altered, next[odd].to_bits() != wanted[odd].to_bits(), "seed {seed}");
            assert!(!clamped.is_clear || count_saturated(&next, &last, &limits) == 0, "seed {seed}");
            let (step, stroke) = (
                f64::from(next[odd]) - f64::from(last[odd]),
                next.iter().map(|value| f64::from(value.abs())).sum::<f64>(),
            );
            assert!((step.abs()..step.abs() + 1e-6).contains(&clamped.longest_step), "seed {seed}");
            assert!((stroke..1.002 * stroke).contains(&clamped.most_stroke), "seed {seed}");
        }
    }
}
