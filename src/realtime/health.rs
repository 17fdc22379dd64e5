//! The few numbers that the trips and the status line need from each frame.

use crate::engine::cpu::Simd;

/// A summary of one measured frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    /// The root mean square of the slopes.
    pub residual: f32,
    pub mean_flux: f32,
    pub dark_sites: u32,
    /// How many actuators are at a limit.
    pub saturated: u32,
    /// With several sensors, a bit for each that was dark in its last frame, and whether the loop lacks light for that.
    pub dark_sensors: u8,
    pub is_unlit: bool,
}

/// Adds up `values`, or their squares, in sixteen lanes.
#[inline(always)]
fn sum(simd: Simd, values: &[f32], squared: bool) -> f32 {
    let ((vectors, rest), mut lanes) = (values.as_chunks(), [0.0; 16]);
    for &vector in vectors {
        lanes = simd.plus(lanes, if squared { simd.times(vector, vector) } else { vector });
    }
    lanes.into_iter().chain(rest.iter().map(|&value| if squared { value * value } else { value })).sum()
}

impl Health {
    /// Summarises a frame. Every site counts as dark if their summed flux is under `least_total`.
    pub fn of(slopes: &[f32], flux: &[f32], min_flux: f32, least_total: f32) -> Self {
        Simd::best().run_with(
            #[inline(always)]
            |simd| {
                let total = sum(simd, flux, false);
                let (min_flux, mut dark_sites) =
                    (if total < least_total { f32::INFINITY } else { min_flux }, 0u32);
                for &flux in flux {
                    dark_sites = dark_sites.wrapping_add(u32::from(flux <= min_flux));
                }
                let residual = (sum(simd, slopes, true) / slopes.len() as f32).sqrt();
                Self { residual, mean_flux: total / flux.len() as f32, dark_sites, ..Self::default() }
            },
        )
    }
}
