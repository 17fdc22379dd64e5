//! Keeps the two limits that no actuator can keep by itself: `mirror.neighbour` and `mirror.stroke`.
//!
//! An actuator only ever gives back a part of its own step. The last command is allowed, so that always
//! succeeds, and it cannot break an actuator's range or slew. Nothing here allocates, once it is made.
//!
//! Most steps need no look at the pairs at all: no pair can move further apart than twice the longest step, and
//! how far apart they are in the last command is found after the send.

mod neighbours;
mod stroke;

use self::neighbours::SteepPairs;
use self::stroke::Summation;
use super::clamping::Clamped;
use crate::engine::cpu::Simd;
use crate::engine::limit::clamp;
use crate::pipeline::{ARITHMETIC_VERSION, Limits, flush};

/// An actuator that gives way can put its next neighbour over the limit, so the pairs are swept again and
/// again. This bounds the time that a frame can take.
const MOST_SWEEPS: usize = 24;

/// What is known of the pairs in the command that was eased last.
#[derive(Clone, Copy)]
struct GapBound {
    /// No pair is further apart than this.
    widest_gap: f64,
    /// By how much that grew in the last step. It is zero if measuring the pairs would tell nothing of use.
    growth: f64,
}

impl GapBound {
    const UNKNOWN: Self = Self { widest_gap: f64::INFINITY, growth: 0.0 };

    fn measured(widest_gap: f64) -> Self {
        Self { widest_gap, growth: 0.0 }
    }
}

pub struct Easing {
    simd: Simd,
    steep: SteepPairs,
    bound: GapBound,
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
            bound: GapBound::UNKNOWN,
            wanted: vec![0.0; actuators],
            arithmetic: ARITHMETIC_VERSION,
        }
    }

    fn summation(&self) -> Summation {
        if self.arithmetic < 3 { Summation::InOrder } else { Summation::InLanes(self.simd) }
    }

    fn allows(&mut self, limits: &Limits, shape: &[f32]) -> bool {
        self.steep.find(self.simd, limits, shape);
        self.steep.is_empty() && self.summation().excess(limits, shape) <= 0.0
    }

    /// Says that the last command is not the one that was eased last, or that the limits have changed.
    pub fn forget_bound(&mut self) {
        self.bound = GapBound::UNKNOWN;
    }

    /// Measures the pairs of the last command, if a next step that is twice as long would otherwise have to.
    pub fn renew_bound(&mut self, limits: &Limits, last: &[f32]) {
        let GapBound { widest_gap: bound, growth } = self.bound;
        if growth > 0.0 && bound + 2.0 * growth >= limits.neighbour {
            self.bound = GapBound::measured(self.steep.find(self.simd, limits, last));
        }
    }

    /// Brings `next` within both limits, given that `last` is within them. `clamped` describes the step between
    /// them. Returns false if `next` already was within them.
    pub fn ease_step(&mut self, limits: &Limits, last: &[f32], next: &mut [f32], clamped: Clamped) -> bool {
        let growth = 2.0 * clamped.longest_step;
        self.bound = GapBound { widest_gap: (self.bound.widest_gap + growth).next_up(), growth };
        let are_pairs_sure = self.bound.widest_gap <= limits.neighbour;
        let spare_stroke = limits.stroke.map_or(f64::INFINITY, |limit| limit - clamped.most_stroke);
        // An actuator that gives way to its neighbour may move outward again, by as much as its step.
        let is_stroke_sure =
            spare_stroke >= if are_pairs_sure { 0.0 } else { next.len() as f64 * clamped.longest_step };
        !(are_pairs_sure && is_stroke_sure) && self.ease(limits, last, next, are_pairs_sure, is_stroke_sure)
    }

    /// Eases one step of a ramp. The straight path between two allowed shapes is allowed, but rounding can
    /// take a step past a limit.
    pub fn ease_ramp(&mut self, limits: &Limits, last: &[f32], next: &mut [f32]) {
        if self.arithmetic > 1 && self.allows(limits, last) {
            self.ease(limits, last, next, false, false);
        }
        self.forget_bound();
    }

    /// The two flags say which limit is sure to hold however the step is eased, which never makes an actuator's step
    /// longer.
    fn ease(
        &mut self,
        limits: &Limits,
        last: &[f32],
        next: &mut [f32],
        are_pairs_sure: bool,
        is_stroke_sure: bool,
    ) -> bool {
        if !are_pairs_sure {
            self.bound = GapBound::measured(self.steep.find(self.simd, limits, next));
        } else {
            self.steep.clear();
        }
        let summation = self.summation();
        // The excess of stroke is worked out once for each shape.
        let excess_of = |next: &[f32]| if is_stroke_sure { 0.0 } else { summation.excess(limits, next) };
        let mut excess = self.steep.is_empty().then(|| excess_of(next));
        if excess.is_some_and(|excess| excess <= 0.0) {
            return false;
        }
        self.wanted.copy_from_slice(next);
        if !are_pairs_sure {
            // A pair that is at its limit now is likely to be so again, and measuring early would gain nothing.
            self.bound = GapBound {
                growth: if self.steep.is_empty() { f64::INFINITY } else { 0.0 },
                ..GapBound::UNKNOWN
            };
        }
        for sweep in 0..if self.arithmetic == 1 { 0 } else { MOST_SWEEPS } {
            if self.steep.sweep(limits, last, next, sweep % 2 == 1) {
                continue;
            }
            let excess = excess.take().unwrap_or_else(|| excess_of(next));
            if excess <= 0.0 {
                return true;
            }
            summation.give_back(excess, last, next);
            if !are_pairs_sure {
                self.steep.find(self.simd, limits, next);
            }
        }
        if !self.allows(limits, next) {
            self.shorten(limits, last, next);
        }
        true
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
