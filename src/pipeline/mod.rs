//! What to compute: a [`Plan`], checked once when it is built and immutable afterwards.

mod arrays;
mod correlation;
mod estimator;
mod geometry;
mod layout;
mod limits;
mod load;
mod map;
mod matrix;
mod measured;
pub mod modal;
mod moving;
mod offload;
mod open_loop;
mod pairs;
pub mod places;
mod plan;
mod pupil;
mod pupil_order;
mod revise;
mod slope_map;
mod stamp;
pub mod zernike;

pub use arrays::{check_finite, load_values};
pub use correlation::{Correlation, Search};
pub use estimator::{Estimator, Weighting};
pub use geometry::{Geometry, Sites};
pub use layout::{MatrixLayout, PlainMatrix, Role};
pub use limits::{BLOCK_ACTUATORS, Limits, at_most};
pub use load::Supplied;
pub use map::ActuatorMap;
pub use matrix::Matrix;
pub use measured::Measured;
pub use offload::Offloads;
pub use open_loop::OpenLoop;
pub use pairs::{MOST_PAIRS_EACH, PairRun, RUN_LANES};
pub use places::Places;
pub use plan::{Law, MirrorPlan, Plan, SensorPlan, common_rows};
pub use pupil::{MirrorSurface, Pupil};
pub use revise::StandIns;
pub use stamp::Stamp;

/// Names the order and the rounding of every sum. Two runs with the same number, on any engines,
/// give the same bits; whatever changes a bit of any result must raise it, and keep the older rule
/// for replays. Versions 1 and 2 differ only in how the neighbour and stroke limits are kept.
pub const ARITHMETIC_VERSION: u32 = 3;

pub const MAX_ACTUATORS: usize = 65_536;

/// Stands for a limit that is not set. Sums of a few such values are still finite.
pub const UNLIMITED: f32 = 1e30;

/// Smaller magnitudes are stored as zero, so that a decaying state never turns subnormal.
pub const TINY: f32 = 1e-30;

/// `value`, or zero if it is smaller than [`TINY`].
#[inline(always)]
pub fn flush(value: f32) -> f32 {
    if value.abs() < TINY { 0.0 } else { value }
}

#[cfg(test)]
mod layout_tests;
#[cfg(test)]
mod tests;
