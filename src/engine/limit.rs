//! The limits that one actuator can keep by itself. kernels/limit.cuh is its twin.

use crate::pipeline::{UNLIMITED, flush};

/// Clamps a value, and turns NaN into `low`. Unlike `f32::clamp` it cannot panic, and it compiles to two
/// instructions.
#[inline(always)]
pub fn clamp(value: f32, low: f32, high: f32) -> f32 {
    let value = if value > low { value } else { low };
    if value < high { value } else { high }
}

/// How far from `last` a command may be: `slew`, less what rounding the sum could add.
#[inline(always)]
pub fn reach(last: f32, slew: f32) -> f32 {
    let reach = slew - (last.abs() + slew) * f32::EPSILON;
    if reach > 0.0 { reach } else { 0.0 }
}

/// Clamps to the range, then to the slew.
#[inline(always)]
pub fn limit(wanted: f32, last: f32, min: f32, max: f32, slew: f32) -> f32 {
    let reach = reach(last, slew);
    flush(clamp(clamp(wanted, min, max), last - reach, last + reach))
}

/// Whether `sent` is as far as the range or the slew let it go.
#[inline(always)]
pub fn is_saturated(sent: f32, last: f32, min: f32, max: f32, slew: f32) -> bool {
    let (low, high) = (limit(-UNLIMITED, last, min, max, slew), limit(UNLIMITED, last, min, max, slew));
    (low < high) & ((sent <= low) | (sent >= high))
}
