//! The instruction sets, chosen at run time. All of them give the same bits.
#![allow(unsafe_code)]

use half::f16;

use crate::engine::tables::LANES;

/// Rows that are multiplied side by side, so that no sum waits for its own last step.
pub const TILE: usize = 2;

/// A value for each lane, on cache lines of its own.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Lanes(pub [f32; LANES]);

impl Lanes {
    /// By halves, as a warp's shuffles do it.
    pub fn sum(mut self) -> f32 {
        for half in [16, 8, 4, 2, 1] {
            (0..half).for_each(|lane| self.0[lane] += self.0[lane + half]);
        }
        self.0[0]
    }
}

/// One group of columns of a tile's rows.
pub type Piece<T> = [[T; LANES]; TILE];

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

    /// Adds a tile's `pieces` times `signal` to its `sums`, and returns their totals.
    #[inline]
    pub fn accumulate<T: Stored>(
        self,
        pieces: &[Piece<T>],
        signal: &[Lanes],
        sums: &mut [Lanes; TILE],
    ) -> [f32; TILE] {
        match self.0 {
            Level::Portable => {
                for (piece, Lanes(signal)) in pieces.iter().zip(signal) {
                    for (values, Lanes(sums)) in piece.iter().zip(&mut *sums) {
                        *sums =
                            std::array::from_fn(|lane| values[lane].into().mul_add(signal[lane], sums[lane]));
                    }
                }
                sums.map(Lanes::sum)
            }
            // SAFETY: `available` saw these features before it made this value.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { x86::accumulate_avx2(pieces, signal, sums) },
            // SAFETY: likewise.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { x86::accumulate_avx512(pieces, signal, sums) },
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::{bytes_of, cast, pod_read_unaligned};

    use super::{LANES, Lanes, Piece, Stored, TILE};

    /// [`Lanes::sum`].
    #[inline]
    #[target_feature(enable = "avx")]
    fn sum(lanes: Lanes) -> f32 {
        let [a, b, c, d]: [__m256; 4] = cast(lanes);
        let [low, high]: [__m128; 2] = cast(_mm256_add_ps(_mm256_add_ps(a, c), _mm256_add_ps(b, d)));
        let [a, b, c, d]: [f32; 4] = cast(_mm_add_ps(low, high));
        (a + c) + (b + d)
    }

    macro_rules! instruction_set {
        ($features:literal, $run:ident, $accumulate:ident, $vector:ty, $fma:ident, $widen:ident) => {
            #[target_feature(enable = $features)]
            pub fn $run<R>(work: impl FnOnce() -> R) -> R {
                work()
            }

            #[target_feature(enable = $features)]
            pub fn $accumulate<T: Stored>(
                pieces: &[Piece<T>],
                signal: &[Lanes],
                sums: &mut [Lanes; TILE],
            ) -> [f32; TILE] {
                const WIDTH: usize = size_of::<$vector>() / 4;
                let mut vectors: [[$vector; LANES / WIDTH]; TILE] = cast(*sums);
                for (piece, signal) in pieces.iter().zip(signal) {
                    let signal: [$vector; LANES / WIDTH] = cast(*signal);
                    for row in 0..TILE {
                        for k in 0..LANES / WIDTH {
                            let bytes = &bytes_of(&piece[row])[k * WIDTH * size_of::<T>()..]
                                [..WIDTH * size_of::<T>()];
                            let values = match T::IS_HALF {
                                true => $widen(pod_read_unaligned(bytes)),
                                false => pod_read_unaligned(bytes),
                            };
                            vectors[row][k] = $fma(values, signal[k], vectors[row][k]);
                        }
                    }
                }
                *sums = cast(vectors);
                [sum(sums[0]), sum(sums[1])]
            }
        };
    }

    instruction_set!("avx2,fma,f16c", run_avx2, accumulate_avx2, __m256, _mm256_fmadd_ps, _mm256_cvtph_ps);
    instruction_set!("avx512f", run_avx512, accumulate_avx512, __m512, _mm512_fmadd_ps, _mm512_cvtph_ps);
}
