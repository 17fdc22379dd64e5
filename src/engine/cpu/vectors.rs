//! Operations on short vectors, for loops that the compiler does not vectorise by itself. Every instruction set
//! gives the same bits. Call them within [`Simd::run_with`], on the instruction set that it hands over.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, _CMP_GE_OQ};
use std::array::from_fn;

use bytemuck::Pod;

#[cfg(target_arch = "x86_64")]
use bytemuck::cast;
#[cfg(target_arch = "x86_64")]
use pulp::core_arch::x86::{Avx, Avx2, Fma};

use super::Simd;

pub type Eight = [f32; 8];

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

/// Declares operations that act on each lane alone, by their instruction and by their meaning.
macro_rules! by_lane {
    ($($(#[$doc:meta])* $name:ident = $instruction:ident, $meaning:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(self, a: Eight, b: Eight) -> Eight {
            #[cfg(target_arch = "x86_64")]
            if let Some((avx, ..)) = self.avx() {
                return cast(avx.$instruction(cast(a), cast(b)));
            }
            let meaning: fn(f32, f32) -> f32 = $meaning;
            from_fn(|k| meaning(a[k], b[k]))
        }
    )*};
}

impl Simd {
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn avx(self) -> Option<(Avx, Avx2, Fma)> {
        match self {
            Self::Portable => None,
            Self::Avx2(simd) => Some((simd.avx, simd.avx2, simd.fma)),
            Self::Avx512(simd) => Some((simd.avx, simd.avx2, simd.fma)),
        }
    }

    by_lane! {
        plus = _mm256_add_ps, |a, b| a + b;
        minus = _mm256_sub_ps, |a, b| a - b;
        times = _mm256_mul_ps, |a, b| a * b;
        over = _mm256_div_ps, |a, b| a / b;
        /// The larger of the two, or `b` if either is NaN.
        larger = _mm256_max_ps, |a, b| if a > b { a } else { b };
        /// The bits that both have.
        and = _mm256_and_ps, |a, b| f32::from_bits(a.to_bits() & b.to_bits());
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

    /// Returns a bit for each lane in which `a` and `b` differ by `least` or more, once that is rounded.
    #[inline(always)]
    pub fn lanes_apart(self, a: &[f32; 16], b: &[f32; 16], least: f32) -> u16 {
        #[cfg(target_arch = "x86_64")]
        if let Self::Avx512(simd) = self {
            let apart = simd.avx512f._mm512_abs_ps(simd.avx512f._mm512_sub_ps(cast(*a), cast(*b)));
            return simd.avx512f._mm512_cmp_ps_mask::<_CMP_GE_OQ>(apart, cast([least; 16]));
        } else if let Some((avx, ..)) = self.avx() {
            let ([a, b], mut lanes): ([[Eight; 2]; 2], u16) = (cast([*a, *b]), 0);
            for half in 0..2 {
                let apart = self.and(self.minus(a[half], b[half]), [f32::from_bits(u32::MAX >> 1); 8]);
                let is_apart = avx._mm256_cmp_ps::<_CMP_GE_OQ>(cast(apart), cast([least; 8]));
                lanes |= (avx._mm256_movemask_ps(is_apart) as u16) << (8 * half);
            }
            return lanes;
        }
        (0..16).fold(0, |lanes, k| lanes | u16::from((a[k] - b[k]).abs() >= least) << k)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_transposes_and_compares_alike() {
        for simd in Simd::available() {
            let rows = from_fn(|row| from_fn(|column| (10 * row + column) as f32));
            assert_eq!(simd.transpose(rows), from_fn(|row| from_fn(|column| (10 * column + row) as f32)));
            let rising = from_fn(|k| k as f32);
            assert_eq!(simd.lanes_apart(&rising, &[5.0; 16], 4.0), 0b1111_1110_0000_0011);
            assert_eq!(simd.larger([f32::NAN; 8], [0.0; 8]), [0.0; 8]);
        }
    }
}
