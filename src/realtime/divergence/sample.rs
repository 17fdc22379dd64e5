//! The few actuators that stand for the whole mirror, and arithmetic on their values.

use crate::engine::cpu::Simd;

/// This many actuators, spread over the mirror, stand for all of them.
pub const WATCHED: usize = 128;

/// A value for each watched actuator. A small mirror leaves the rest at zero.
pub type WatchedValues = [f32; WATCHED];

pub fn dot(a: &WatchedValues, b: &WatchedValues) -> f32 {
    let lanes = Simd::best().run_with(
        #[inline(always)]
        |simd| {
            let (a, b, mut lanes) = (a.as_chunks::<8>().0, b.as_chunks::<8>().0, [0.0; 8]);
            for index in 0..WATCHED / 8 {
                lanes = simd.plus(lanes, simd.times(a[index], b[index]));
            }
            lanes
        },
    );
    lanes.iter().sum()
}

pub fn length(a: &WatchedValues) -> f32 {
    dot(a, a).sqrt()
}

/// The cosine of the angle between two vectors. It is NaN if either is zero.
pub fn cosine(a: &WatchedValues, b: &WatchedValues) -> f32 {
    dot(a, b) / (length(a) * length(b))
}

pub fn minus(a: &WatchedValues, b: &WatchedValues) -> WatchedValues {
    let mut difference = *a;
    for index in 0..WATCHED {
        difference[index] -= b[index];
    }
    difference
}

/// Where the loop and the mirror stood after a frame.
#[derive(Clone, Copy)]
pub struct Position {
    pub integrator: WatchedValues,
    /// The flat and the disturbance, as far as their ramps have come.
    pub base: WatchedValues,
    /// The mirror's shape, less the flat.
    pub deformation: WatchedValues,
    /// The largest length of the deformation, and the largest residual, of the last thousand frames or so.
    pub peaks: [f32; 2],
}
