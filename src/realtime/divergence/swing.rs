//! Detects an oscillation, which consists of large steps that keep undoing each other.

use super::FOREIGN_SHARE;
use super::sample::{WATCHED, WatchedValues, dot};
use crate::pipeline::flush;

/// The longest half period of an oscillation, in frames. A delay of `d` frames gives `2d - 1`.
const LAGS: usize = 16;
/// The time constant of the running means, in frames.
const MEMORY_FRAMES: f32 = 16.0;
/// The fewest frames for which an oscillation must last.
const SWING_FRAMES: u32 = 16;
/// Steps undo each other if those half a period apart have this correlation, with the sign reversed.
const REVERSAL: f32 = 0.65;
/// Steps count as large if their rms exceeds `SLEW_SHARE` of the slew limit. That threshold is kept between
/// these two shares of the range.
const SWING_SHARES: [f32; 2] = [0.005, 0.035];
const SLEW_SHARE: f32 = 0.6;
/// Steps of this share of the range throw the spots so far that they follow no period, so they count as an
/// oscillation even if they do not reverse.
const THRASHING_SHARE: f32 = 0.1;

pub struct Swing {
    /// A ring of the last steps, and the index at which the next one goes.
    steps: [WatchedValues; LAGS],
    next: usize,
    /// These three are running means. `products[k]` is that of a step's product with the step `k + 1` frames
    /// before. `powers[k]` is that of a step's square, as it stood `k` frames ago. `foreign_power` is that of
    /// the square of whatever else moved the mirror.
    products: [f32; LAGS],
    powers: [f32; LAGS + 1],
    foreign_power: f32,
    /// For how many frames in a row the loop has been oscillating.
    frames: u32,
}

impl Swing {
    pub const STILL: Self = Self {
        steps: [[0.0; WATCHED]; LAGS],
        next: 0,
        products: [0.0; LAGS],
        powers: [0.0; LAGS + 1],
        foreign_power: 0.0,
        frames: 0,
    };

    /// Whether the mirror's recent movement has been the loop's own.
    pub fn is_own(&self) -> bool {
        self.foreign_power < FOREIGN_SHARE.powi(2) * self.powers[0]
    }

    /// Takes the integrator's step at the watched `actuators`. Returns for how many frames the loop has been
    /// oscillating, once that is long enough to tell.
    pub fn follow(
        &mut self,
        step: WatchedValues,
        actuators: usize,
        foreign: f32,
        slew: f32,
        range: f32,
    ) -> Option<u32> {
        let update = |mean: &mut f32, value: f32| {
            *mean = if value.is_finite() { flush(*mean + (value - *mean) / MEMORY_FRAMES) } else { 0.0 };
        };
        self.powers.copy_within(..LAGS, 1);
        update(&mut self.powers[0], dot(&step, &step));
        update(&mut self.foreign_power, foreign * foreign);
        let mut is_reversing = false;
        for lag in 1..=LAGS {
            let product = &mut self.products[lag - 1];
            update(product, dot(&step, &self.steps[(self.next + LAGS - lag) % LAGS]));
            is_reversing |= -2.0 * *product > REVERSAL * (self.powers[0] + self.powers[lag]);
        }
        self.steps[self.next] = step;
        self.next = (self.next + 1) % LAGS;

        let rms = (self.powers[0] / actuators as f32).sqrt();
        let large = (SLEW_SHARE * slew).clamp(SWING_SHARES[0] * range, SWING_SHARES[1] * range);
        let swings = self.is_own() && (is_reversing && rms > large || rms > THRASHING_SHARE * range);
        self.frames = if swings { self.frames.saturating_add(1) } else { 0 };
        (self.frames >= SWING_FRAMES).then_some(self.frames)
    }
}
