//! Dense linear algebra and Fourier transforms in f64, for calibration and analysis. It is internal to
//! strehl, and the loop never uses it to process a frame.
//!
//! faer and rustfft do the work. Their generics are slow to compile, so they are instantiated here, once.
//!
//! A large operation uses every core that the calling thread is allowed, and no other. Its threads
//! end before it returns, so none is left on a core that a loop takes later. The work is divided by
//! the number of cores alone, so a result does not depend on timing.

mod dense;
mod factor;
mod fourier;
mod ordered;
mod svd;

pub use dense::{Dense, View, convolve, dot};
pub use factor::{Eigen, Undecomposable, eigen, gram, product, solve};
pub use fourier::forward_fft;
pub use ordered::add_product_in_order;
pub use svd::{Factors, Svd};
