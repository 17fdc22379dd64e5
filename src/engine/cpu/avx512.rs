//! The few instructions of AVX-512 that strehl uses, behind a proof that the processor has them.
//!
//! pulp has these too, but its feature would also turn them on in faer. A calibration would then differ in its last
//! bits from one machine to the next.
#![allow(unsafe_code)]

use std::arch::x86_64::{self, __m256i, __m512, __m512i, _CMP_LT_OQ};

use super::simd::x86::Avx2;

/// Only [`try_new`](Self::try_new) can make one.
#[derive(Clone, Copy, Debug)]
pub struct Avx512 {
    avx2: Avx2,
}

macro_rules! instructions {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        pub fn $name(self, $($argument: $kind),*) -> $result {
            // SAFETY: `self` proves that the processor has the instruction, which touches no memory.
            unsafe { x86_64::$name($($argument),*) }
        }
    )*};
}

impl Avx512 {
    pub fn try_new() -> Option<Self> {
        Avx2::try_new().filter(|_| is_x86_feature_detected!("avx512f")).map(|avx2| Self { avx2 })
    }

    #[inline(always)]
    pub fn avx2(self) -> Avx2 {
        self.avx2
    }

    /// Runs `work`, compiled for this instruction set.
    #[inline(always)]
    pub fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f")]
        fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the processor has the feature.
        unsafe { with_avx512(work) }
    }

    instructions! {
        _mm512_add_ps(a: __m512, b: __m512) -> __m512;
        _mm512_sub_ps(a: __m512, b: __m512) -> __m512;
        _mm512_mul_ps(a: __m512, b: __m512) -> __m512;
        _mm512_div_ps(a: __m512, b: __m512) -> __m512;
        _mm512_max_ps(a: __m512, b: __m512) -> __m512;
        _mm512_min_ps(a: __m512, b: __m512) -> __m512;
        _mm512_and_si512(a: __m512i, b: __m512i) -> __m512i;
        _mm512_or_si512(a: __m512i, b: __m512i) -> __m512i;
        _mm512_fmadd_ps(a: __m512, b: __m512, c: __m512) -> __m512;
        _mm512_cvtph_ps(halves: __m256i) -> __m512;
        _mm512_maskz_mov_ps(lanes: u16, a: __m512) -> __m512;
    }

    #[inline(always)]
    pub fn less(self, a: __m512, b: __m512) -> u16 {
        // SAFETY: `self` proves that the processor has the instruction, which touches no memory.
        unsafe { x86_64::_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b) }
    }
}
