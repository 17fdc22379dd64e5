//! The pixels themselves as the signal.

use bytemuck::Pod;

use super::{CalibratedFrame, SensedGroup};
use crate::engine::tables::LANES;
use crate::pipeline::Geometry;

/// Returns one group's pixels. The sum of all pixels is not known until the last row, so they are not yet
/// divided by it.
#[inline(always)]
pub(super) fn values<P: Pod + Into<f32>>(
    frame: &CalibratedFrame<P>,
    geometry: &Geometry,
    group: usize,
) -> SensedGroup {
    let mut out = SensedGroup::default();
    for (signal, &site) in out.signal.0.iter_mut().zip(&geometry.order[group * LANES..]) {
        let [x, y, ..] = geometry.table()[site as usize];
        let pixel = frame.at(y as usize * frame.width + x as usize);
        *signal = if pixel.is_finite() { pixel } else { 0.0 };
    }
    SensedGroup { flux: out.signal.0, ..out }
}
