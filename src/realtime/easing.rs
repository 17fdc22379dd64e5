//! Keeps the two limits that no actuator can keep by itself: `mirror.neighbour` and `mirror.stroke`.
//!
//! An actuator only ever gives back a part of its own step. The last command is allowed, so that always
//! succeeds, and it cannot break an actuator's range or slew. Nothing here allocates, once it is made.

use crate::engine::limit::clamp;
use crate::pipeline::{ARITHMETIC_VERSION, Limits, at_most, flush};

/// An actuator that gives way can put its next neighbour over the limit, so the pairs are swept again and
/// again. This bounds the time that a frame can take.
const MOST_SWEEPS: usize = 24;

pub struct Easing {
    /// The step as it was before it was eased.
    wanted: Vec<f32>,
    /// The version of the arithmetic to follow. In version 1 the whole step is shortened, and a ramp is not
    /// checked.
    pub arithmetic: u32,
}

impl Easing {
    pub fn new(actuators: usize) -> Self {
        Self { wanted: vec![0.0; actuators], arithmetic: ARITHMETIC_VERSION }
    }

    /// Brings `next` within both limits, given that `last` is within them. Returns false if `next` already
    /// was.
    pub fn ease(&mut self, limits: &Limits, last: &[f32], next: &mut [f32]) -> bool {
        if limits.allows_as_a_whole(next) {
            return false;
        }
        self.wanted.copy_from_slice(next);
        let mut sweeps = 0..if self.arithmetic == 1 { 0 } else { MOST_SWEEPS };
        let is_settled = sweeps.any(|sweep| {
            let pairs_moved = ease_pairs(limits, last, next, sweep % 2 == 1);
            !pairs_moved && !ease_stroke(limits, last, next)
        });
        if !is_settled && !limits.allows_as_a_whole(next) {
            shorten(limits, last, next);
        }
        true
    }

    /// Eases one step of a ramp. The straight path between two allowed shapes is allowed, but rounding can
    /// take a step past a limit.
    pub fn ease_ramp(&mut self, limits: &Limits, last: &[f32], next: &mut [f32]) {
        if self.arithmetic > 1 && limits.allows_as_a_whole(last) {
            self.ease(limits, last, next);
        }
    }

    /// How many actuators gave way in `sent`, which is the command that was eased last.
    pub fn count_eased(&self, sent: &[f32]) -> u32 {
        sent.iter().zip(&self.wanted).map(|(sent, wanted)| u32::from(sent != wanted)).sum()
    }
}

/// Sweeps once over the pairs of neighbours. In a pair that is too far apart, the two share the excess in
/// proportion to how far each has moved away from the other. Returns false if no pair was too far apart.
fn ease_pairs(limits: &Limits, last: &[f32], next: &mut [f32], backwards: bool) -> bool {
    let mut moved = false;
    let ease_pair = |&[a, b]: &[u32; 2]| {
        let (a, b) = (a as usize, b as usize);
        let apart = f64::from(next[a]) - f64::from(next[b]);
        if apart.abs() <= limits.neighbour {
            return;
        }
        moved = true;
        let (high, low) = if apart > 0.0 { (a, b) } else { (b, a) };
        let rise = (f64::from(next[high]) - f64::from(last[high])).max(0.0);
        let fall = (f64::from(last[low]) - f64::from(next[low])).max(0.0);
        if fall > 0.0 {
            let share = (apart.abs() - limits.neighbour) * fall / (rise + fall);
            let raised = -at_most(-(f64::from(next[low]) + share));
            next[low] = flush(clamp(raised, next[low].next_up(), last[low]));
        }
        if rise > 0.0 {
            let lowered = at_most(f64::from(next[low]) + limits.neighbour);
            next[high] = flush(clamp(lowered, last[high], next[high]));
        }
    };
    if backwards {
        limits.pairs.iter().rev().for_each(ease_pair);
    } else {
        limits.pairs.iter().for_each(ease_pair);
    }
    moved
}

/// Keeps the stroke limit. The actuators that move outward have their steps scaled by one factor, so that
/// they share the stroke that is left. Those that move inward are left alone. Returns false if the stroke was
/// within its limit.
fn ease_stroke(limits: &Limits, last: &[f32], next: &mut [f32]) -> bool {
    let excess = limits.excess_stroke(next);
    if excess <= 0.0 {
        return false;
    }
    let growth = |last: f32, next: f32| (f64::from(next.abs()) - f64::from(last.abs())).max(0.0);
    let total: f64 = last.iter().zip(&*next).map(|(&last, &next)| growth(last, next)).sum();
    let kept = (1.0 - excess / total).max(0.0);
    for (next, &last) in next.iter_mut().zip(last).filter(|(next, last)| next.abs() > last.abs()) {
        let size = at_most(f64::from(last.abs()) + kept * growth(last, *next));
        *next = flush(size.min(next.abs().next_down()).copysign(*next));
    }
    true
}

/// Cuts the whole step short, by one factor. Rounding can leave it just over a limit, so it is checked.
fn shorten(limits: &Limits, last: &[f32], next: &mut [f32]) {
    let mut fraction = limits.fraction_allowed(last, next).clamp(0.0, 1.0) as f32;
    for margin in [1.0, 0.9999, 0.99, 0.0] {
        fraction *= margin;
        for (next, &last) in next.iter_mut().zip(last) {
            *next = flush(clamp(last + fraction * (*next - last), last.min(*next), last.max(*next)));
        }
        if limits.allows_as_a_whole(next) {
            return;
        }
        fraction = 1.0;
    }
}
