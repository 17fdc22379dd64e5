//! The discrete Fourier transform.

use std::sync::Arc;

use rustfft::{Fft, FftPlanner};

/// A forward transform of `length` points. It is not normalised.
#[inline(never)]
pub fn forward_fft(length: usize) -> Arc<dyn Fft<f64>> {
    FftPlanner::new().plan_fft_forward(length)
}
