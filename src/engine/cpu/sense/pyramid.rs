//! The differences between a pyramid's four pupils.

use bytemuck::Pod;

use super::{CalibratedFrame, SensedGroup};

/// The mean flux is not known until the last row, so the differences are not yet divided by it.
#[inline(always)]
pub(super) fn differences<P: Pod + Into<f32>>(
    frame: &CalibratedFrame<P>,
    points: &[[u32; 4]],
) -> SensedGroup {
    let mut group = SensedGroup::default();
    for (k, &[a, b, c, d]) in points.iter().enumerate() {
        let [a, b, c, d] =
            [frame.at(a as usize), frame.at(b as usize), frame.at(c as usize), frame.at(d as usize)];
        let flux = (a + b) + (c + d);
        if flux.is_finite() {
            group.signal.0[2 * k] = (b - a) + (d - c);
            group.signal.0[2 * k + 1] = (c - a) + (d - b);
            group.flux[k] = flux;
        }
    }
    group
}
