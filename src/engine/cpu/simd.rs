//! The instruction sets, chosen at run time. All of them give the same bits.
#![allow(unsafe_code)]

use std::ops::Range;

use half::f16;

use crate::engine::tables::LANES;

/// Rows that are multiplied side by side. They lie far apart: no sum then waits for its own last step,
/// and three streams of memory come faster than one.
pub const TILE: usize = 3;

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

/// Some columns of every row of a matrix, to be multiplied.
pub struct ProductPass<'a, T> {
    /// `[row][group]`, with a multiple of [`TILE`] rows.
    pub matrix: &'a [[T; LANES]],
    pub signal: &'a [Lanes],
    pub groups: Range<usize>,
    pub backwards: bool,
    /// For each row: where a pass that is not the last leaves it, and where the last does.
    pub sums: &'a mut [Lanes],
    pub totals: &'a mut [f32],
}

impl<T: Stored> ProductPass<'_, T> {
    /// Each instruction set supplies how to add a product to some sums, and how to total them.
    #[inline(always)]
    fn run(self, add: impl Fn(Lanes, &[T; LANES], &Lanes) -> Lanes, total: impl Fn(Lanes) -> f32) {
        let Self { matrix, signal, groups, backwards, sums, totals } = self;
        let (stride, tiles, signal) = (signal.len(), totals.len() / TILE, &signal[groups.clone()]);
        for turn in 0..tiles {
            let tile = if backwards { tiles - 1 - turn } else { turn };
            let (a, b, c) = (tile, tile + tiles, tile + 2 * tiles);
            let values = |row: usize| &matrix[row * stride + groups.start..][..signal.len()];
            let mut running =
                if groups.start == 0 { [Lanes::default(); TILE] } else { [sums[a], sums[b], sums[c]] };
            for (((signal, a), b), c) in signal.iter().zip(values(a)).zip(values(b)).zip(values(c)) {
                running =
                    [add(running[0], a, signal), add(running[1], b, signal), add(running[2], c, signal)];
            }
            if groups.end == stride {
                [totals[a], totals[b], totals[c]] = [total(running[0]), total(running[1]), total(running[2])];
            } else {
                [sums[a], sums[b], sums[c]] = running;
            }
        }
    }
}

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

    pub fn multiply<T: Stored>(self, pass: ProductPass<T>) {
        match self.0 {
            Level::Portable => pass.run(
                |sums, values, signal| {
                    Lanes(std::array::from_fn(|k| values[k].into().mul_add(signal.0[k], sums.0[k])))
                },
                Lanes::sum,
            ),
            // SAFETY: `available` saw these features before it made this value.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { x86::multiply_avx2(pass) },
            // SAFETY: likewise.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { x86::multiply_avx512(pass) },
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::{bytes_of, cast, pod_read_unaligned};

    use super::{LANES, Lanes, ProductPass, Stored};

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
        ($features:literal, $run:ident, $multiply:ident, $vector:ty, $fma:ident, $widen:ident) => {
            #[target_feature(enable = $features)]
            pub fn $run<R>(work: impl FnOnce() -> R) -> R {
                work()
            }

            #[target_feature(enable = $features)]
            pub fn $multiply<T: Stored>(pass: ProductPass<T>) {
                const WIDTH: usize = size_of::<$vector>() / 4;
                let add = |sums: Lanes, values: &[T; LANES], signal: &Lanes| {
                    let [mut sums, signal]: [[$vector; LANES / WIDTH]; 2] = [cast(sums), cast(*signal)];
                    for k in 0..LANES / WIDTH {
                        let bytes = &bytes_of(values)[k * WIDTH * size_of::<T>()..][..WIDTH * size_of::<T>()];
                        let values = match T::IS_HALF {
                            true => $widen(pod_read_unaligned(bytes)),
                            false => pod_read_unaligned(bytes),
                        };
                        sums[k] = $fma(values, signal[k], sums[k]);
                    }
                    cast(sums)
                };
                pass.run(add, |lanes| sum(lanes));
            }
        };
    }

    instruction_set!("avx2,fma,f16c", run_avx2, multiply_avx2, __m256, _mm256_fmadd_ps, _mm256_cvtph_ps);
    instruction_set!("avx512f", run_avx512, multiply_avx512, __m512, _mm512_fmadd_ps, _mm512_cvtph_ps);
}
