//! The instruction sets, of which the best is chosen at run time. All of them give the same bits.

use std::ops::Range;
use std::sync::OnceLock;

use half::f16;

use crate::engine::tables::LANES;

/// Rows that are multiplied side by side. They lie far apart: no sum then waits for its own last step,
/// and three streams of memory come faster than one.
pub const TILE: usize = 3;

pub const LINE_BYTES: usize = 64;

/// A value for each lane, on cache lines of its own.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Lanes(pub [f32; LANES]);

impl Lanes {
    /// Adds the lanes by halves, as a warp's shuffles do.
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
    /// Where a pass that is not the last leaves each row's running sums.
    pub sums: &'a mut [Lanes],
    /// Where the last pass leaves each row's total.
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
            // Unless a whole crate is one unit of code, `zip` costs a call, which a short row would feel.
            let rows = [values(a), values(b), values(c)];
            for (group, signal) in signal.iter().enumerate() {
                running = [
                    add(running[0], &rows[0][group], signal),
                    add(running[1], &rows[1][group], signal),
                    add(running[2], &rows[2][group], signal),
                ];
            }
            if groups.end == stride {
                [totals[a], totals[b], totals[c]] = [total(running[0]), total(running[1]), total(running[2])];
            } else {
                [sums[a], sums[b], sums[c]] = running;
            }
        }
    }
}

/// An instruction set that this processor has. The tokens, which only detection can make, are the proof.
#[derive(Clone, Copy, Debug)]
pub enum Simd {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
}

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
    /// All that this processor has, from the slowest to the fastest.
    pub fn available() -> Vec<Self> {
        let levels = [Self::Portable].into_iter();
        #[cfg(target_arch = "x86_64")]
        let levels = levels
            .chain(x86::Avx2::try_new().map(Self::Avx2))
            .chain(x86::Avx512::try_new().map(Self::Avx512));
        levels.collect()
    }

    /// Only the first call allocates, and a guard makes that before its loop starts.
    pub fn best() -> Self {
        static BEST: OnceLock<Simd> = OnceLock::new();
        *BEST.get_or_init(|| Self::available().pop().unwrap_or(Self::Portable))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "AVX-512",
        }
    }

    /// Runs `work`, compiled for this instruction set. Mark it and what it calls `#[inline(always)]`.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        self.run_with(
            #[inline(always)]
            |_| work(),
        )
    }

    /// Does what [`run`](Self::run) does, and hands `work` the instruction set as a constant. The
    /// [vector operations](super::vectors) on that constant then compile to their bare instructions.
    #[inline(always)]
    pub fn run_with<R>(self, work: impl FnOnce(Self) -> R) -> R {
        match self {
            Self::Portable => work(Self::Portable),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => simd.vectorize(
                #[inline(always)]
                || work(Self::Avx2(simd)),
            ),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => simd.vectorize(
                #[inline(always)]
                || work(Self::Avx512(simd)),
            ),
        }
    }

    pub fn multiply<T: Stored>(self, pass: ProductPass<T>) {
        match self {
            Self::Portable => pass.run(
                |sums, values, signal| {
                    Lanes(std::array::from_fn(|k| values[k].into().mul_add(signal.0[k], sums.0[k])))
                },
                Lanes::sum,
            ),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => simd.multiply(pass),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => simd.multiply(pass),
        }
    }
}

/// Asks the processor to bring the cache line at `address` near, and does not wait for it.
#[inline(always)]
#[allow(unsafe_code)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing that the program can see, and faults at no address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    _ = address;
}

/// Prefetches every line of `values`. Many lines then travel at once, which the processor's own prefetching
/// achieves only well into a long array.
#[inline(always)]
pub fn prefetch_all<T>(values: &[T]) {
    let start = values.as_ptr().cast::<u8>();
    (0..size_of_val(values)).step_by(LINE_BYTES).for_each(|offset| prefetch(start.wrapping_add(offset)));
}

#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::x86_64::{__m128, __m128i, __m256, __m256i, __m512, _mm256_cvtph_ps};

    use bytemuck::{bytes_of, cast, pod_read_unaligned};
    use pulp::core_arch::x86::Sse;

    pub use super::super::avx512::Avx512;
    use super::{LANES, Lanes, ProductPass, Stored};

    pulp::simd_type! {
        pub struct Avx2 { pub sse: "sse", pub avx: "avx", pub avx2: "avx2", pub fma: "fma", pub f16c: "f16c" }
    }

    impl Avx2 {
        #[inline(always)]
        fn avx2(self) -> Self {
            self
        }

        /// Adds the lanes by halves, until eight sums are left.
        #[inline(always)]
        fn fold(self, lanes: Lanes) -> __m256 {
            let [a, b, c, d]: [__m256; 4] = cast(lanes);
            self.avx._mm256_add_ps(self.avx._mm256_add_ps(a, c), self.avx._mm256_add_ps(b, d))
        }

        #[inline(always)]
        fn mul_add(self, a: __m256, b: __m256, c: __m256) -> __m256 {
            self.fma._mm256_fmadd_ps(a, b, c)
        }

        #[inline(always)]
        #[allow(unsafe_code)]
        fn widen(self, halves: __m128i) -> __m256 {
            // SAFETY: `self` proves that the processor has F16C. pulp does not wrap this one instruction.
            unsafe { _mm256_cvtph_ps(halves) }
        }
    }

    impl Avx512 {
        /// Reading the lanes as narrower vectors would make the compiler split them in every step of the product.
        #[inline(always)]
        fn fold(self, lanes: Lanes) -> __m256 {
            let [low, high]: [__m512; 2] = cast(lanes);
            let [low, high]: [__m256; 2] = cast(self._mm512_add_ps(low, high));
            self.avx2().avx._mm256_add_ps(low, high)
        }

        #[inline(always)]
        fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
            self._mm512_fmadd_ps(a, b, c)
        }

        #[inline(always)]
        fn widen(self, halves: __m256i) -> __m512 {
            self._mm512_cvtph_ps(halves)
        }
    }

    /// Adds the last eight sums in the same order as [`Lanes::sum`].
    #[inline(always)]
    fn sum(sse: Sse, eight: __m256) -> f32 {
        let [low, high]: [__m128; 2] = cast(eight);
        let [a, b, c, d]: [f32; 4] = cast(sse._mm_add_ps(low, high));
        (a + c) + (b + d)
    }

    macro_rules! multiply {
        ($($simd:ident in $vector:ty),*) => {$(
            impl $simd {
                #[inline(always)]
                fn add_products<T: Stored>(self, sums: Lanes, values: &[T; LANES], signal: &Lanes) -> Lanes {
                    const WIDTH: usize = size_of::<$vector>() / 4;
                    let [mut sums, signal]: [[$vector; LANES / WIDTH]; 2] = [cast(sums), cast(*signal)];
                    for k in 0..LANES / WIDTH {
                        let bytes = &bytes_of(values)[k * WIDTH * size_of::<T>()..][..WIDTH * size_of::<T>()];
                        let values = match T::IS_HALF {
                            true => self.widen(pod_read_unaligned(bytes)),
                            false => pod_read_unaligned(bytes),
                        };
                        sums[k] = self.mul_add(values, signal[k], sums[k]);
                    }
                    cast(sums)
                }

                pub fn multiply<T: Stored>(self, pass: ProductPass<T>) {
                    self.vectorize(#[inline(always)] || {
                        pass.run(
                            #[inline(always)] |sums, values, signal| self.add_products(sums, values, signal),
                            #[inline(always)] |lanes| sum(self.avx2().sse, self.fold(lanes)),
                        )
                    })
                }
            }
        )*};
    }
    multiply!(Avx2 in __m256, Avx512 in __m512);
}
