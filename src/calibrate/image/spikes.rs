//! Hot pixels, dead pixels and cosmic rays: what is sharper than optics can make it.

use super::Image;

/// A spike stands this many times the noise from its neighbours.
const LEAST_HEIGHT: f32 = 5.0;
/// Along each axis, light that came through a lens gives a neighbour at least this share of a pixel's value.
const LEAST_SPILL: f32 = 0.15;

impl Image {
    /// The frame with the neighbours' median in place of each spike. A spot under a pixel wide may go too.
    pub fn despiked(&self) -> Self {
        let least = LEAST_HEIGHT * self.noise().max(self.resolution());
        // The bend of a track passes for a spot until its arms are gone.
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
