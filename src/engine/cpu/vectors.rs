//! Operations on short vectors, for loops that the compiler does not vectorise by itself. Every instruction set
//! gives the same bits. Call them within [`Simd::run_with`], on the instruction set that it hands over. Anywhere else
//! each instruction becomes a call, and rustc 1.95 may misalign the place for such a call's result, which crashes.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, _CMP_LT_OQ};
use std::array::from_fn;

use bytemuck::Pod;

#[cfg(target_arch = "x86_64")]
use bytemuck::cast;
#[cfg(target_arch = "x86_64")]
use pulp::core_arch::x86::{Avx, Avx2, Fma};

use super::Simd;

pub type Eight = [f32; 8];
pub type Sixteen = [f32; 16];

/// Has every bit of a number but its sign.
pub const MAGNITUDE: f32 = f32::from_bits(u32::MAX >> 1);

/// Entry `n` has every bit in the lanes whose bit `n` has, and none in the others.
pub static LANE_MASKS: [Eight; 256] = {
    let (mut masks, mut index) = ([[0.0; 8]; 256], 0);
    while index < 256 * 8 {
        let (entry, lane) = (index / 8, index % 8);
        masks[entry][lane] = f32::from_bits(if entry >> lane & 1 == 1 { u32::MAX } else { 0 });
        index += 1;
    }
    masks
};

/// A type of pixel.
pub trait Pixel: Pod + Into<f32> {
    fn widen(simd: Simd, pixels: [Self; 8]) -> Eight;
}

impl Pixel for f32 {
    #[inline(always)]
    fn widen(_: Simd, pixels: Eight) -> Eight {
        pixels
    }
}

/// Declares whole-numbered pixels, by the instruction that widens them and by how many eights of them it is given.
macro_rules! whole_pixels {
    ($($pixel:ty = $instruction:ident, $eights:literal;)*) => {$(
        impl Pixel for $pixel {
            #[inline(always)]
            fn widen(simd: Simd, pixels: [Self; 8]) -> Eight {
                #[cfg(target_arch = "x86_64")]
                if let Some((avx, avx2, _)) = simd.avx() {
                    return cast(avx._mm256_cvtepi32_ps(avx2.$instruction(cast([pixels; $eights]))));
                }
                _ = simd;
                pixels.map(Into::into)
            }
        }
    )*};
}

whole_pixels! {
    u8 = _mm256_cvtepu8_epi32, 2;
    u16 = _mm256_cvtepu16_epi32, 1;
    i16 = _mm256_cvtepi16_epi32, 1;
}

/// A vector of eight or of sixteen numbers.
pub trait Vector: Pod + AsRef<[f32]> + AsMut<[f32]> {}

impl Vector for Eight {}
impl Vector for Sixteen {}

/// Declares operations that act on each lane alone, by their instructions for eight and for sixteen lanes, and by
/// their meaning.
macro_rules! by_lane {
    ($($(#[$doc:meta])* $name:ident = $narrow:ident, $wide:ident, $meaning:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name<V: Vector>(self, mut a: V, b: V) -> V {
            #[cfg(target_arch = "x86_64")]
            if let (Self::Avx512(simd), 64) = (self, size_of::<V>()) {
                return cast(simd.$wide(cast(a), cast(b)));
            } else if let Some((avx, ..)) = self.avx() {
                if size_of::<V>() == 32 {
                    return cast(avx.$narrow(cast(a), cast(b)));
                }
                let [a, b]: [[__m256; 2]; 2] = [cast(a), cast(b)];
                return cast([avx.$narrow(a[0], b[0]), avx.$narrow(a[1], b[1])]);
            }
            let meaning: fn(f32, f32) -> f32 = $meaning;
            a.as_mut().iter_mut().zip(b.as_ref()).for_each(|(a, &b)| *a = meaning(*a, b));
            a
        }
    )*};
}

impl Simd {
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn avx(self) -> Option<(Avx, Avx2, Fma)> {
        let simd = match self {
            Self::Portable => return None,
            Self::Avx2(simd) => simd,
            Self::Avx512(simd) => simd.avx2(),
        };
        Some((simd.avx, simd.avx2, simd.fma))
    }

    by_lane! {
        plus = _mm256_add_ps, _mm512_add_ps, |a, b| a + b;
        minus = _mm256_sub_ps, _mm512_sub_ps, |a, b| a - b;
        times = _mm256_mul_ps, _mm512_mul_ps, |a, b| a * b;
        over = _mm256_div_ps, _mm512_div_ps, |a, b| a / b;
        /// The larger of the two, or `b` if either is NaN.
        larger = _mm256_max_ps, _mm512_max_ps, |a, b| if a > b { a } else { b };
        /// The smaller of the two, or `b` if either is NaN.
        smaller = _mm256_min_ps, _mm512_min_ps, |a, b| if a < b { a } else { b };
        /// The bits that both have.
        and = _mm256_and_ps, _mm512_and_si512, |a, b| f32::from_bits(a.to_bits() & b.to_bits());
        /// The bits that either has.
        or = _mm256_or_ps, _mm512_or_si512, |a, b| f32::from_bits(a.to_bits() | b.to_bits());
    }

    /// How far apart `a` and `b` are.
    #[inline(always)]
    pub fn apart(self, a: Sixteen, b: Sixteen) -> Sixteen {
        self.and(self.minus(a, b), [MAGNITUDE; 16])
    }

    /// Returns a bit for each lane in which `a` is less than `b`. NaN is neither less nor more than anything.
    #[inline(always)]
    pub fn less(self, a: Sixteen, b: Sixteen) -> u16 {
        #[cfg(target_arch = "x86_64")]
        if let Self::Avx512(simd) = self {
            return simd.less(cast(a), cast(b));
        } else if let Some((avx, ..)) = self.avx() {
            let [a, b]: [[__m256; 2]; 2] = [cast(a), cast(b)];
            let low = avx._mm256_movemask_ps(avx._mm256_cmp_ps::<_CMP_LT_OQ>(a[0], b[0]));
            let high = avx._mm256_movemask_ps(avx._mm256_cmp_ps::<_CMP_LT_OQ>(a[1], b[1]));
            return (high << 8 | low) as u16;
        }
        (0..16).fold(0, |lanes, k| lanes | u16::from(a[k] < b[k]) << k)
    }

    /// Keeps the lanes whose bit is set, and clears the others.
    #[inline(always)]
    pub fn keep(self, lanes: u16, values: Sixteen) -> Sixteen {
        #[cfg(target_arch = "x86_64")]
        if let Self::Avx512(simd) = self {
            return cast(simd._mm512_maskz_mov_ps(lanes, cast(values)));
        }
        let masks = [LANE_MASKS[usize::from(lanes as u8)], LANE_MASKS[usize::from(lanes >> 8)]];
        self.and(values, bytemuck::cast(masks))
    }

    /// Eight copies of a number.
    #[inline(always)]
    pub fn splat(self, value: f32) -> Eight {
        #[cfg(target_arch = "x86_64")]
        if let Some((avx, ..)) = self.avx() {
            return cast(avx._mm256_set1_ps(value));
        }
        [value; 8]
    }

    /// Computes `a * b + c` with one rounding.
    #[inline(always)]
    pub fn mul_add(self, a: Eight, b: Eight, c: Eight) -> Eight {
        #[cfg(target_arch = "x86_64")]
        if let Some((.., fma)) = self.avx() {
            return cast(fma._mm256_fmadd_ps(cast(a), cast(b), cast(c)));
        }
        from_fn(|k| a[k].mul_add(b[k], c[k]))
    }

    #[inline(always)]
    pub fn transpose(self, rows: [Eight; 8]) -> [Eight; 8] {
        #[cfg(target_arch = "x86_64")]
        if let Some((avx, ..)) = self.avx() {
            let mut halves: [__m256; 8] = cast(rows);
            // Interleaving rows twice transposes each square of four, and the squares then change places.
            for _ in 0..2 {
                let before = halves;
                for (to, from) in [(0, 0), (2, 1), (4, 4), (6, 5)] {
                    halves[to] = avx._mm256_unpacklo_ps(before[from], before[from + 2]);
                    halves[to + 1] = avx._mm256_unpackhi_ps(before[from], before[from + 2]);
                }
            }
            let mut columns = halves;
            for k in 0..4 {
                columns[k] = avx._mm256_permute2f128_ps::<0x20>(halves[k], halves[k + 4]);
                columns[k + 4] = avx._mm256_permute2f128_ps::<0x31>(halves[k], halves[k + 4]);
            }
            return cast(columns);
        }
        from_fn(|column| from_fn(|row| rows[row][column]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_transposes_and_compares_alike() {
        for simd in Simd::available() {
            let rows = from_fn(|row| from_fn(|column| (10 * row + column) as f32));
            let rising = from_fn(|k| k as f32);
            let (columns, far, kept, larger) = simd.run_with(
                #[inline(always)]
                |simd| {
                    let far = simd.less([3.0; 16], simd.apart(rising, [5.0; 16]));
                    (
                        simd.transpose(rows),
                        far,
                        simd.keep(0x8106, rising),
                        simd.larger([f32::NAN; 8], [0.0; 8]),
                    )
                },
            );
            assert_eq!(columns, from_fn(|row| from_fn(|column| (10 * column + row) as f32)));
            assert_eq!((far, larger), (0b1111_1110_0000_0011, [0.0; 8]));
            assert_eq!(kept, from_fn(|k| if [1, 2, 8, 15].contains(&k) { k as f32 } else { 0.0 }));
        }
    }
}
