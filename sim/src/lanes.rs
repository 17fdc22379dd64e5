//! One number in every lane of a vector.
//!
//! At `opt-level = 2`, `wide`'s own `splat`, which its products with a scalar also use, is built on the
//! stack and stalls the loop around it. The functions here stay in registers.

use wide::{f32x4, f32x8};

#[inline(always)]
pub(crate) fn four(value: f32) -> f32x4 {
    f32x4::new([value, value, value, value])
}

#[inline(always)]
pub(crate) fn eight(value: f32) -> f32x8 {
    bytemuck::cast([four(value), four(value)])
}
