//! The discrete Fourier transform.

use std::sync::Arc;

use rustfft::algorithm::{BluesteinsAlgorithm, Radix4};
use rustfft::{Fft, FftDirection};

/// A forward transform of `length` points. It is not normalised, and is fastest for a power of two.
///
/// rustfft's planner is not used, since it doubles the time that this crate takes to build.
#[inline(never)]
pub fn forward_fft(length: usize) -> Arc<dyn Fft<f64>> {
    let radix_4 = |length| Arc::new(Radix4::new(length, FftDirection::Forward));
    if length.is_power_of_two() {
        return radix_4(length);
    }
    Arc::new(BluesteinsAlgorithm::new(length, radix_4((2 * length).next_power_of_two())))
}
