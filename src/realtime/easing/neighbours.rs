//! Keeps `mirror.neighbour`.
//!
//! One vector pass finds the pairs that are too far apart. A sweep then visits only those, and any that it puts
//! too far apart on its way, in the order of `Limits::pairs`. Every other pair is within the limit, so the result
//! is that of a sweep over them all.

use crate::engine::cpu::Simd;
use crate::engine::cpu::vectors::Sixteen;
use crate::engine::limit::clamp;
use crate::pipeline::{Limits, MOST_PAIRS_EACH, PairRun, RUN_LANES, at_most, flush};

/// This many runs of pairs are measured before the widest gap among them is judged.
const RUNS_AT_ONCE: usize = 8;

/// The pairs that may be too far apart.
pub struct SteepPairs {
    /// A bit for each pair. There is room for as many pairs as any limits can have.
    marks: Vec<u64>,
    /// How many of the bits are set.
    marked: usize,
}

fn apart(shape: &[f32], [a, b]: [u32; 2]) -> f64 {
    f64::from(shape[a as usize]) - f64::from(shape[b as usize])
}

/// How far apart the pairs of a run are, once that is rounded. Its other lanes give zeros.
#[inline(always)]
fn gaps(simd: Simd, shape: &[f32], &PairRun { low, high, lanes }: &PairRun) -> Sixteen {
    let from = |first: u16| shape[usize::from(first)..usize::from(first) + RUN_LANES].as_chunks().0[0];
    simd.keep(lanes, simd.apart(from(low), from(high)))
}

impl SteepPairs {
    pub fn new(actuators: usize) -> Self {
        // Filling with ones first touches every page, which zeros would not.
        let mut marks = vec![u64::MAX; (MOST_PAIRS_EACH * actuators).div_ceil(64)];
        std::hint::black_box(&mut marks).fill(0);
        Self { marks, marked: 0 }
    }

    pub fn clear(&mut self) {
        for word in &mut self.marks {
            if self.marked == 0 {
                return;
            }
            self.marked -= std::mem::take(word).count_ones() as usize;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.marked == 0
    }

    /// Marks a pair if it is too far apart, and returns how far apart it is.
    #[inline(always)]
    fn mark_if_steep(&mut self, limits: &Limits, shape: &[f32], pair: u32) -> f64 {
        let gap = apart(shape, limits.pairs[pair as usize]).abs();
        if gap > limits.neighbour {
            let (word, bit) = (&mut self.marks[pair as usize / 64], 1 << (pair % 64));
            self.marked += usize::from(*word & bit == 0);
            *word |= bit;
        }
        gap
    }

    /// Marks exactly those pairs that are too far apart in `shape`, which must be finite. Returns a distance that
    /// no pair exceeds.
    pub fn find(&mut self, simd: Simd, limits: &Limits, shape: &[f32]) -> f64 {
        self.clear();
        let index = &*limits.pair_index;
        // Rounding keeps the order of values, so a gap that rounds to less than this is within the limit.
        let least = [at_most(limits.neighbour); RUN_LANES];
        let widest = simd.run_with(
            #[inline(always)]
            |simd| {
                let mut widest = [0.0; RUN_LANES];
                for (batch, runs) in index.runs.chunks(RUNS_AT_ONCE).enumerate() {
                    let mut in_batch = [0.0; RUN_LANES];
                    for run in runs {
                        in_batch = simd.larger(gaps(simd, shape, run), in_batch);
                    }
                    widest = simd.larger(widest, in_batch);
                    if simd.less(in_batch, least) == u16::MAX {
                        continue;
                    }
                    for (place, run) in runs.iter().enumerate() {
                        let mut lanes = run.lanes & !simd.less(gaps(simd, shape, run), least);
                        while lanes != 0 {
                            let pairs = &index.pairs_in_runs[batch * RUNS_AT_ONCE + place];
                            self.mark_if_steep(limits, shape, pairs[lanes.trailing_zeros() as usize]);
                            lanes &= lanes - 1;
                        }
                    }
                }
                widest
            },
        );
        let widest = f32::from_bits(widest.iter().fold(0, |most, gap| gap.to_bits().max(most)));
        let loose = index.loose.iter().map(|&pair| self.mark_if_steep(limits, shape, pair));
        loose.fold(widest.next_up().into(), f64::max).next_up()
    }

    /// Sweeps once over the marked pairs. Returns false if none was too far apart.
    pub fn sweep(&mut self, limits: &Limits, last: &[f32], next: &mut [f32], backwards: bool) -> bool {
        let words = if self.is_empty() { 0 } else { limits.pairs.len().div_ceil(64) };
        let mut was_steep = false;
        for word in (0..words).map(|turn| if backwards { words - 1 - turn } else { turn }) {
            // A mark that is made ahead of the sweep is met in this sweep, and one behind it in the next.
            let mut ahead = u64::MAX;
            while self.marks[word] & ahead != 0 {
                let marks = self.marks[word] & ahead;
                let bit = if backwards { marks.ilog2() } else { marks.trailing_zeros() };
                ahead = if backwards { (1 << bit) - 1 } else { u64::MAX << bit << 1 };
                self.marks[word] &= !(1 << bit);
                self.marked -= 1;
                let pair = limits.pairs[64 * word + bit as usize];
                if ease_pair(pair, limits.neighbour, last, next) {
                    was_steep = true;
                    for actuator in pair {
                        for &other in limits.pair_index.pairs_of(actuator as usize) {
                            self.mark_if_steep(limits, next, other);
                        }
                    }
                }
            }
        }
        was_steep
    }
}

/// In a pair that is too far apart, the two share the excess in proportion to how far each has moved away from the
/// other. Returns false if the pair was within the limit.
fn ease_pair(pair: [u32; 2], limit: f64, last: &[f32], next: &mut [f32]) -> bool {
    let (apart, [a, b]) = (apart(next, pair), pair.map(|actuator| actuator as usize));
    if apart.abs() <= limit {
        return false;
    }
    let (high, low) = if apart > 0.0 { (a, b) } else { (b, a) };
    let rise = (f64::from(next[high]) - f64::from(last[high])).max(0.0);
    let fall = (f64::from(last[low]) - f64::from(next[low])).max(0.0);
    if fall > 0.0 {
        let share = (apart.abs() - limit) * fall / (rise + fall);
        let raised = -at_most(-(f64::from(next[low]) + share));
        next[low] = flush(clamp(raised, next[low].next_up(), last[low]));
    }
    if rise > 0.0 {
        let lowered = at_most(f64::from(next[low]) + limit);
        next[high] = flush(clamp(lowered, last[high], next[high]));
    }
    true
}

#[cfg(test)]
mod tests {
    use rand::Rng;
    use rand::seq::SliceRandom;

    use super::*;
    use crate::config::MirrorConfig;
    use crate::testing::random;

    /// A round mirror, numbered row by row or at random.
    fn limits(seed: u64) -> Limits {
        let (across, mut random) = (2 + seed as i32 % 23, random(seed));
        let grid = (0..across).flat_map(|y| (0..across).map(move |x| [x, y]));
        let is_inside = |place: &[i32; 2]| {
            place.iter().map(|at| (2 * at + 1 - across).pow(2)).sum::<i32>() <= across.pow(2)
        };
        let mut positions: Vec<_> = grid.filter(is_inside).map(|place| place.map(|at| at as f32)).collect();
        if seed.is_multiple_of(5) {
            positions.shuffle(&mut random);
        }
        let neighbour_radius = Some([1.2, 1.5, 2.3][seed as usize % 3]);
        let mirror = MirrorConfig {
            neighbour: Some([0.1, 0.125][seed as usize % 2]),
            neighbour_radius,
            ..Default::default()
        };
        Limits::load(&mirror, positions.len(), Some(positions)).unwrap()
    }

    #[test]
    fn a_sweep_of_the_marked_pairs_gives_the_bits_of_a_sweep_of_all() {
        let mut sweeps_that_moved = 0;
        for (seed, simd) in (0..300).zip(Simd::available().into_iter().cycle()) {
            let (limits, mut random) = (limits(seed), random(seed));
            let (mut steep, size) = (SteepPairs::new(limits.flat.len()), random.random_range(0.002..0.15));
            let last: Vec<f32> = limits.flat.iter().map(|_| random.random_range(0.0..0.099)).collect();
            let mut marked: Vec<f32> =
                last.iter().map(|last| last + random.random_range(-size..size)).collect();
            let mut all = marked.clone();
            let widest = limits.pairs.iter().map(|&pair| apart(&all, pair).abs()).fold(0.0, f64::max);
            assert!((widest..widest + 1e-6).contains(&steep.find(simd, &limits, &marked)), "seed {seed}");
            assert_eq!(steep.is_empty(), limits.allows(&all), "seed {seed}");
            for backwards in [false, true].repeat(3) {
                let mut pairs = limits.pairs.clone();
                if backwards {
                    pairs.reverse();
                }
                let moved = pairs
                    .into_iter()
                    .filter(|&pair| ease_pair(pair, limits.neighbour, &last, &mut all))
                    .count();
                assert_eq!(steep.sweep(&limits, &last, &mut marked, backwards), moved > 0, "seed {seed}");
                assert!(marked == all, "seed {seed}");
                sweeps_that_moved += u32::from(moved > 0);
            }
        }
        assert!(sweeps_that_moved > 200, "{sweeps_that_moved}");
    }

    #[test]
    fn every_pair_is_found_as_soon_as_it_is_one_bit_too_far_apart() {
        for (seed, simd) in (0..46).zip(Simd::available().into_iter().cycle()) {
            let limits = limits(seed);
            let (mut steep, mut shape) = (SteepPairs::new(limits.flat.len()), limits.flat.clone());
            let half = at_most(limits.neighbour) / 2.0;
            for &[a, b] in &limits.pairs {
                for (value, is_steep) in [(half, false), (half.next_up(), true), (0.0, false)] {
                    (shape[a as usize], shape[b as usize]) = (value, -value);
                    steep.find(simd, &limits, &shape);
                    assert_eq!(!steep.is_empty(), is_steep, "seed {seed}, {a} and {b}");
                }
            }
        }
    }
}
