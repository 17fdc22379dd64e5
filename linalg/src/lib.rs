//! Dense linear algebra in f64, for calibration. It is internal to strehl, and never on a frame's way.
//!
//! faer does the work. Its generics are slow to compile, so they are instantiated here, once.
//!
//! A large operation uses every core that the calling thread is allowed, and no other. Its threads
//! end before it returns, so none is left on a core that a loop takes later. The work is divided by
//! the number of cores alone, so a result does not depend on timing.

mod dense;
mod factor;
mod svd;

pub use dense::{Dense, View, dot};
pub use factor::{Eigen, Undecomposable, eigen, gram, product, solve};
pub use svd::{Factors, Svd};

#[cfg(test)]
mod tests;
