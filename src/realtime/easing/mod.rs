//! Keeps the two limits that no actuator can keep by itself: `mirror.neighbour` and `mirror.stroke`.
//!
//! An actuator only ever gives back a part of its own step. The last command is allowed, so that always
//! succeeds, and it cannot break an actuator's range or slew. Nothing here allocates, once it is made.

mod neighbours;
mod stroke;

use self::neighbours::SteepPairs;
use self::stroke::Summation;
use crate::engine::cpu::Simd;
use crate::engine::limit::clamp;
use crate::pipeline::{ARITHMETIC_VERSION, Limits, flush};

/// An actuator that gives way can put its next neighbour over the limit, so the pairs are swept again and
/// again. This bounds the time that a frame can take.
const MOST_SWEEPS: usize = 24;

pub struct Easing {
    simd: Simd,
    steep: SteepPairs,
    /// The step as it was before it was eased.
    wanted: Vec<f32>,
    /// The version of the arithmetic to follow. In version 1 the whole step is shortened, and a ramp is not
    /// checked. Before version 3, the stroke is summed one actuator after another.
    pub arithmetic: u32,
}

impl Easing {
    pub fn new(simd: Simd, actuators: usize) -> Self {
        Self {
            simd,
            steep: SteepPairs::new(actuators),
            wanted: vec![0.0; actuators],
            arithmetic: ARITHMETIC_VERSION,
        }
    }

    fn summation(&self) -> Summation {
        if self.arithmetic < 3 { Summation::InOrder } else { Summation::InLanes(self.simd) }
    }

    fn allows(&mut self, limits: &Limits, shape: &[f32]) -> bool {
        !self.steep.find(self.simd, limits, shape) && self.summation().excess(limits, shape) <= 0.0
    }

    /// Brings `next` within both limits, given that `last` is within them. Returns false if `next` already
    /// was.
    pub fn ease(&mut self, limits: &Limits, last: &[f32], next: &mut [f32]) -> bool {
        let is_steep = self.steep.find(self.simd, limits, next);
        // The excess of stroke is worked out once for each shape.
        let mut excess = (!is_steep).then(|| self.summation().excess(limits, next));
        if excess.is_some_and(|excess| excess <= 0.0) {
            return false;
        }
        self.wanted.copy_from_slice(next);
        for sweep in 0..if self.arithmetic == 1 { 0 } else { MOST_SWEEPS } {
            if self.steep.sweep(limits, last, next, sweep % 2 == 1) {
                continue;
            }
            let excess = excess.take().unwrap_or_else(|| self.summation().excess(limits, next));
            if excess <= 0.0 {
                return true;
            }
            self.summation().give_back(excess, last, next);
            self.steep.find(self.simd, limits, next);
        }
        if !self.allows(limits, next) {
            self.shorten(limits, last, next);
        }
        true
    }

    /// Eases one step of a ramp. The straight path between two allowed shapes is allowed, but rounding can
    /// take a step past a limit.
    pub fn ease_ramp(&mut self, limits: &Limits, last: &[f32], next: &mut [f32]) {
        if self.arithmetic > 1 && self.allows(limits, last) {
            self.ease(limits, last, next);
        }
    }

    /// How many actuators gave way in `sent`, which is the command that was eased last.
    #[inline(always)]
    pub fn count_eased(&self, sent: &[f32]) -> u32 {
        sent.iter()
            .zip(&self.wanted)
            .fold(0, |count, (sent, wanted)| count.wrapping_add(u32::from(sent != wanted)))
    }

    /// Cuts the whole step short, by one factor. Rounding can leave it just over a limit, so it is checked.
    fn shorten(&mut self, limits: &Limits, last: &[f32], next: &mut [f32]) {
        let mut fraction = limits.fraction_allowed(last, next).clamp(0.0, 1.0) as f32;
        for margin in [1.0, 0.9999, 0.99, 0.0] {
            fraction *= margin;
            for (next, &last) in next.iter_mut().zip(last) {
                *next = flush(clamp(last + fraction * (*next - last), last.min(*next), last.max(*next)));
            }
            if self.allows(limits, next) {
                return;
            }
            fraction = 1.0;
        }
    }
}
