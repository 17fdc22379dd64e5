//! Removes spikes, which are features sharper than optics can make: hot pixels, dead pixels and cosmic rays.

use super::Image;

/// A spike differs from its neighbours by at least this many times the noise.
const LEAST_HEIGHT: f32 = 5.0;
/// Along each axis, light that came through a lens gives a neighbour at least this share of a pixel's value.
const LEAST_SPILL: f32 = 0.15;

impl Image {
    /// Returns the frame with each spike replaced by the median of its neighbours. A spot under a pixel wide
    /// may be removed too.
    pub fn despiked(&self) -> Self {
        let least = LEAST_HEIGHT * self.noise().max(self.resolution());
        // It takes two passes, because the bend in a cosmic ray's track looks like a spot until the rest of
        // the track is gone.
        self.without_spikes(least).without_spikes(least)
    }

    fn without_spikes(&self, least: f32) -> Self {
        Self::from_fn(self.width, self.height, |x, y| {
            let (value, mut around) = (self.at(x, y), self.around(x, y));
            let spill = around[0].max(around[1]).min(around[2].max(around[3]));
            if (value - spill).abs() <= 0.5 * least {
                return value;
            }
            around.sort_unstable_by(f32::total_cmp);
            let (low, high) = (around[1], around[6]);
            let is_hot = value - low > least && spill - low < LEAST_SPILL * (value - low);
            let is_dead = low - value > least.max(2.0 * (high - low));
            if is_hot || is_dead { around[3] } else { value }
        })
    }
}
