//! The guard's pass over a command, which keeps each actuator within its own range and slew limit.
//!
//! Real-time contract: nothing here allocates. Run it within `Simd::run`, so that it is vectorised.

use crate::engine::cpu::prefetch_all;
use crate::engine::limit::{is_saturated, limit, reach};
use crate::pipeline::{Limits, flush};

/// The command is taken in blocks of this many actuators. Few blocks have an actuator at a limit, and the others
/// are only checked and copied.
const BLOCK: usize = 256;
/// A GPU's command comes from outside this core's cache, so it is asked for this many actuators ahead.
const AHEAD: usize = 4 * BLOCK;

pub struct Clamped {
    /// Whether any value was changed.
    pub altered: bool,
    /// Whether every value was strictly within its limits.
    pub is_clear: bool,
}

/// Limits one actuator. One that is wanted at no finite value stays where it is.
#[inline(always)]
pub fn limit_one(wanted: f32, last: f32, min: f32, max: f32, slew: f32) -> f32 {
    limit(if wanted.is_finite() { wanted } else { last }, last, min, max, slew)
}

/// Whether `wanted` is strictly within its limits, and is a value that [`limit_one`] leaves as it is.
#[inline(always)]
fn is_clear(wanted: f32, last: f32, min: f32, max: f32, slew: f32) -> bool {
    let reach = reach(last, slew);
    let is_normal = flush(wanted).to_bits() == wanted.to_bits();
    (wanted > min) & (wanted < max) & (wanted > last - reach) & (wanted < last + reach) & is_normal
}

/// Sets `next` to `wanted`, with [`limit_one`] applied to each actuator.
#[inline(always)]
pub fn limit_each(next: &mut [f32], wanted: &[f32], last: &[f32], limits: &Limits) -> Clamped {
    assert_eq!(wanted.len(), next.len());
    let (mut clamped, slew) = (Clamped { altered: false, is_clear: true }, limits.slew);
    let (first, rest) = wanted.split_at(AHEAD.min(wanted.len()));
    let mut unfetched = rest.chunks(BLOCK);
    prefetch_all(first);
    for (start, next) in (0..).step_by(BLOCK).zip(next.chunks_mut(BLOCK)) {
        prefetch_all(unfetched.next().unwrap_or_default());
        let length = next.len();
        let (wanted, last) = (&wanted[start..][..length], &last[start..][..length]);
        let (min, max) = (&limits.min[start..][..length], &limits.max[start..][..length]);
        let mut unclear = 0u32;
        for i in 0..length {
            next[i] = wanted[i];
            unclear |= u32::from(!is_clear(next[i], last[i], min[i], max[i], slew));
        }
        if unclear != 0 {
            let mut differing = 0;
            for i in 0..length {
                let limited = limit_one(next[i], last[i], min[i], max[i], slew);
                differing |= limited.to_bits() ^ next[i].to_bits();
                next[i] = limited;
            }
            clamped.altered |= differing != 0;
            clamped.is_clear = false;
        }
    }
    clamped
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
    use crate::engine::cpu::Simd;
    use crate::testing::random;

    #[test]
    fn a_block_is_passed_over_only_if_no_actuator_in_it_is_changed_or_at_a_limit() {
        let mirror = Config::parse("[mirror]\nmin = -1\nmax = 1\nslew = 0.25", "".as_ref()).unwrap().mirror;
        let limits = Limits::load(&mirror, 2 * BLOCK + 19, None).unwrap();
        for (seed, simd) in (0..3000).zip(Simd::available().into_iter().cycle()) {
            let mut random = random(seed);
            let odd = random.random_range(0..limits.flat.len());
            let mut last = vec![0.5; limits.flat.len()];
            last[odd] = [0.0, 0.9, -0.9, 1.1][random.random_range(0..4)];
            let (mut wanted, reach) = (last.clone(), reach(last[odd], limits.slew));
            let edges =
                [-1.0, 1.0, last[odd] - reach, last[odd] + reach, -0.0, 1e-35, f32::NAN, f32::INFINITY];
            let edge = edges[random.random_range(0..edges.len())];
            wanted[odd] = [edge.next_down(), edge, edge.next_up()][random.random_range(0..3)];

            let (mut next, mut expected) = (vec![0.0; last.len()], wanted.clone());
            expected[odd] = limit_one(wanted[odd], last[odd], -1.0, 1.0, limits.slew);
            let clamped = simd.run(
                #[inline(always)]
                || limit_each(&mut next, &wanted, &last, &limits),
            );
            assert!(next == expected && next[odd].to_bits() == expected[odd].to_bits(), "seed {seed}");
            assert_eq!(clamped.altered, next[odd].to_bits() != wanted[odd].to_bits(), "seed {seed}");
            assert!(!clamped.is_clear || count_saturated(&next, &last, &limits) == 0, "seed {seed}");
        }
    }
}
