//! Sines, cosines and rounding in plain arithmetic, which the compiler can vectorise on any x86-64.

use std::f32::consts::PI;

/// Added to a number under 2^22, this rounds it and leaves the whole number in the low bits.
pub(crate) const ROUNDER: f32 = (3 << 22) as f32;

/// The cosine and the sine of `turns` whole circles, to within 6e-5.
#[inline(always)]
pub(crate) fn phasor(turns: f32) -> (f32, f32) {
    // The Taylor series are taken at half the angle, where they converge fast.
    let half = PI * (turns - ((turns + ROUNDER) - ROUNDER));
    let q = half * half;
    let sin =
        half * (1.0 + q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * (-1.0 / 5040.0 + q * (1.0 / 362_880.0)))));
    let cos = 1.0 + q * (-0.5 + q * (1.0 / 24.0 + q * (-1.0 / 720.0 + q * (1.0 / 40_320.0))));
    (1.0 - 2.0 * sin * sin, 2.0 * sin * cos)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phasor_is_the_cosine_and_the_sine() {
        for turns in (-5000..5000).map(|step| step as f32 * 0.0037) {
            let (sin, cos) = (f64::from(turns) * std::f64::consts::TAU).sin_cos();
            let (re, im) = phasor(turns);
            assert!((f64::from(re) - cos).hypot(f64::from(im) - sin) < 6e-5, "{turns}");
        }
    }
}
