//! Keeps `mirror.stroke`.

use crate::engine::cpu::Simd;
use crate::pipeline::{Limits, flush};

const LANES: usize = 128;

/// The order in which a sum over the actuators is added up. Either is in f64.
#[derive(Clone, Copy)]
pub enum Summation {
    /// One actuator after another. Each addition waits for the last, so a large mirror takes tens of microseconds.
    InOrder,
    /// Actuator `a` is added into lane `a % LANES`, and the lanes are then added by halves.
    InLanes(Simd),
}

/// By how much an actuator's magnitude has grown.
#[inline(always)]
fn growth(last: f32, next: f32) -> f64 {
    let growth = f64::from(next.abs()) - f64::from(last.abs());
    if growth > 0.0 { growth } else { 0.0 }
}

impl Summation {
    #[inline(always)]
    fn sum(self, last: &[f32], next: &[f32], term: impl Fn(f32, f32) -> f64) -> f64 {
        let Self::InLanes(simd) = self else {
            return last.iter().zip(next).map(|(&last, &next)| term(last, next)).sum();
        };
        simd.run(
            #[inline(always)]
            || {
                let mut lanes = [0.0; LANES];
                for start in (0..next.len()).step_by(LANES) {
                    let n = LANES.min(next.len() - start);
                    let (last, next) = (&last[start..][..n], &next[start..][..n]);
                    for k in 0..n {
                        lanes[k] += term(last[k], next[k]);
                    }
                }
                for half in [64, 32, 16, 8, 4, 2, 1] {
                    for k in 0..half {
                        lanes[k] += lanes[k + half];
                    }
                }
                lanes[0]
            },
        )
    }

    /// How far the total stroke of `shape` is over its limit. It is not positive if the limit holds.
    pub fn excess(self, limits: &Limits, shape: &[f32]) -> f64 {
        limits.stroke.map_or(0.0, |limit| self.sum(shape, shape, |_, value| value.abs().into()) - limit)
    }

    /// Takes `excess` off the stroke of `next`. The actuators that move outward have their steps scaled by one
    /// factor, so that they share the stroke that is left. Those that move inward are left alone.
    pub fn give_back(self, excess: f64, last: &[f32], next: &mut [f32]) {
        let kept = (1.0 - excess / self.sum(last, next, growth)).max(0.0);
        let simd = if let Self::InLanes(simd) = self { simd } else { Simd::Portable };
        simd.run(
            #[inline(always)]
            move || {
                for (next, &last) in next.iter_mut().zip(last) {
                    // No size is negative, so its bits have the order of its value, and one less is the next lower size.
                    let (before, wanted) = (last.abs().to_bits() as i32, next.abs().to_bits() as i32);
                    let exact = f64::from(last.abs()) + kept * growth(last, *next);
                    let nearest = exact as f32;
                    let at_most =
                        (nearest.to_bits() as i32).wrapping_sub(i32::from(f64::from(nearest) > exact));
                    // An actuator that has not grown gets its last size for `at_most`, and so keeps the one it wants. With
                    // no branch, the loop is vectorised.
                    let size = at_most.min(wanted.wrapping_sub(i32::from(wanted > before)));
                    *next = flush(f32::from_bits(size as u32).copysign(*next));
                }
            },
        );
    }
}
