//! The few numbers that the trips and the status line need from each frame.

/// A summary of one measured frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    /// The root mean square of the slopes.
    pub residual: f32,
    pub mean_flux: f32,
    pub dark_sites: u32,
    /// How many actuators are at a limit.
    pub saturated: u32,
}

/// The sum of `term` over two slices, in lanes so that it vectorises.
fn sum(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut lanes = [0.0; 16];
    for (a, b) in a.iter().zip(b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + term(a[lane], b[lane]));
    }
    lanes.into_iter().chain(a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b))).sum()
}

impl Health {
    /// Summarises a frame. Every site counts as dark if their summed flux is under `least_total`.
    pub fn of(slopes: &[f32], flux: &[f32], min_flux: f32, least_total: f32) -> Self {
        let total = sum(flux, flux, |flux, _| flux);
        let min_flux = if total < least_total { f32::INFINITY } else { min_flux };
        Self {
            residual: (sum(slopes, slopes, |a, b| a * b) / slopes.len() as f32).sqrt(),
            mean_flux: total / flux.len() as f32,
            dark_sites: flux.iter().map(|&flux| u32::from(flux <= min_flux)).sum(),
            saturated: 0,
        }
    }
}
