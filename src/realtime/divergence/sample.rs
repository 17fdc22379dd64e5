//! The few actuators that stand for the whole mirror, and arithmetic on their values.

/// This many actuators, spread over the mirror, stand for all of them.
pub const WATCHED: usize = 128;

/// A value for each watched actuator. A small mirror leaves the rest at zero.
pub type WatchedValues = [f32; WATCHED];

pub fn dot(a: &WatchedValues, b: &WatchedValues) -> f32 {
    // The sum is split into lanes so that it vectorises.
    let mut lanes = [0.0; 8];
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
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
    std::array::from_fn(|index| a[index] - b[index])
}

/// Where the loop and the mirror stood after a frame.
#[derive(Clone, Copy)]
pub struct Position {
    pub integrator: WatchedValues,
    /// The flat and the disturbance, as far as their ramps have come.
    pub base: WatchedValues,
    /// The mirror's shape, less the flat.
    pub deformation: WatchedValues,
}
