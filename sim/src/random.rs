//! Independent random streams from one seed, so that no part of a bench disturbs another's draws.

use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

pub(crate) type Random = rand_xoshiro::Xoshiro256PlusPlus;

#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Turbulence,
    Aberration,
    Patterns,
    Noise,
    Movie,
}

impl Stream {
    pub(crate) fn seeded(self, seed: u64) -> Random {
        let mut random = Random::seed_from_u64(seed);
        (0..self as usize).for_each(|_| random.jump());
        random
    }
}

/// A draw with mean 0 and variance 1.
pub(crate) fn normal(random: &mut Random) -> f32 {
    random.sample(StandardNormal)
}
