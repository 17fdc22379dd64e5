//! Independent random streams from one seed, so that no part of a bench disturbs another's draws.

use rand::{Rng, SeedableRng};
use rand_distr::{Poisson, StandardNormal};

pub(crate) type Random = rand_xoshiro::Xoshiro256PlusPlus;

/// What a stream is for. Its place in this list decides its draws, so add new ones at the end.
#[derive(Clone, Copy)]
pub(crate) enum RandomStream {
    Turbulence,
    Aberration,
    Patterns,
    Noise,
    Movie,
    HotPixels,
    ScienceAberration,
    Flicker,
    Vibration,
    Scene,
}

impl RandomStream {
    pub(crate) fn seeded(self, seed: u64) -> Random {
        let mut random = Random::seed_from_u64(seed);
        (0..self as usize).for_each(|_| random.jump());
        random
    }
}

/// A draw with mean 0 and variance 1.
#[inline]
pub(crate) fn normal(random: &mut Random) -> f32 {
    random.sample(StandardNormal)
}

/// A draw from Poisson's law.
#[inline]
pub(crate) fn poisson(mean: f32, random: &mut Random) -> f32 {
    // Most pixels are faint, and for those one uniform draw against the law's terms is quickest.
    const FAINT: f32 = 16.0;
    if mean >= FAINT {
        return Poisson::new(f64::from(mean)).map_or(mean, |law| random.sample(law) as f32);
    }
    let (mut count, mut term, mut rest) = (0.0, (-f64::from(mean)).exp(), random.random::<f64>());
    // The terms end at zero, which stops a draw that rounding has left above their sum.
    while rest >= term && term > 0.0 {
        rest -= term;
        count += 1.0;
        term *= f64::from(mean) / count;
    }
    count as f32
}
