//! The instruction sets, chosen at run time. All of them give the same bits.
#![allow(unsafe_code)]

use half::f16;

use crate::engine::tables::LANES;

pub type Lanes = [f32; LANES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// An instruction set that this processor has: [`Simd::available`] is the only way to get one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd(Level);

/// A type that a matrix is stored in.
pub trait Stored: bytemuck::Pod + Into<f32> + Send + Sync {
    const IS_HALF: bool;
}

impl Stored for f32 {
    const IS_HALF: bool = false;
}

impl Stored for f16 {
    const IS_HALF: bool = true;
}

impl Simd {
    /// From the slowest to the fastest.
    pub fn available() -> Vec<Self> {
        let mut levels = vec![Self(Level::Portable)];
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
        {
            levels.push(Self(Level::Avx2));
            levels.extend(is_x86_feature_detected!("avx512f").then_some(Self(Level::Avx512)));
        }
        levels
    }

    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self(Level::Portable))
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Level::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "AVX-512",
        }
    }

    /// Runs `work`, compiled for this instruction set. Mark it and what it calls `#[inline(always)]`.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        match self.0 {
            Level::Portable => work(),
            // SAFETY: `available` saw these features before it made this value.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { x86::run_avx2(work) },
            // SAFETY: likewise.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { x86::run_avx512(work) },
        }
    }

    /// For each row of `block`, which is `[sums.len()][signal.len()]`, adds row times signal to its sums.
    pub fn accumulate<T: Stored>(self, block: &[[T; LANES]], signal: &[Lanes], sums: &mut [Lanes]) {
        match self.0 {
            Level::Portable => {
                for (row, sums) in block.chunks_exact(signal.len()).zip(sums) {
                    for (values, signal) in row.iter().zip(signal) {
                        *sums =
                            std::array::from_fn(|lane| values[lane].into().mul_add(signal[lane], sums[lane]));
                    }
                }
            }
            // SAFETY: `available` saw these features before it made this value.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { x86::accumulate_avx2(block, signal, sums) },
            // SAFETY: likewise.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { x86::accumulate_avx512(block, signal, sums) },
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::{bytes_of, cast, pod_read_unaligned};

    use super::{LANES, Lanes, Stored};

    macro_rules! instruction_set {
        ($features:literal, $run:ident, $accumulate:ident, $vector:ty, $fma:ident, $widen:ident) => {
            #[target_feature(enable = $features)]
            pub fn $run<R>(work: impl FnOnce() -> R) -> R {
                work()
            }

            #[target_feature(enable = $features)]
            pub fn $accumulate<T: Stored>(block: &[[T; LANES]], signal: &[Lanes], sums: &mut [Lanes]) {
                const WIDTH: usize = size_of::<$vector>() / 4;
                for (row, sums) in block.chunks_exact(signal.len()).zip(sums) {
                    let mut vectors: [$vector; LANES / WIDTH] = cast(*sums);
                    for (values, signal) in row.iter().zip(signal) {
                        let signal: [$vector; LANES / WIDTH] = cast(*signal);
                        for (k, vector) in vectors.iter_mut().enumerate() {
                            let bytes =
                                &bytes_of(values)[k * WIDTH * size_of::<T>()..][..WIDTH * size_of::<T>()];
                            let values = if T::IS_HALF {
                                $widen(pod_read_unaligned(bytes))
                            } else {
                                pod_read_unaligned(bytes)
                            };
                            *vector = $fma(values, signal[k], *vector);
                        }
                    }
                    *sums = cast(vectors);
                }
            }
        };
    }

    instruction_set!("avx2,fma,f16c", run_avx2, accumulate_avx2, __m256, _mm256_fmadd_ps, _mm256_cvtph_ps);
    instruction_set!("avx512f", run_avx512, accumulate_avx512, __m512, _mm512_fmadd_ps, _mm512_cvtph_ps);
}
