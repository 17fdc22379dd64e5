//! Maps values to positions along an axis, and chooses the axis's ticks.

use super::significant;

/// Larger values are not drawn, so that no difference of two overflows.
const LARGEST: f64 = 1e300;

#[derive(Clone, Debug)]
pub struct Axis {
    pub(super) label: String,
    pub(super) is_log: bool,
    included: Vec<f64>,
}

impl Axis {
    /// The label carries the unit, as in `time (s)`.
    pub fn linear(label: impl Into<String>) -> Self {
        Self { label: label.into(), is_log: false, included: Vec::new() }
    }

    /// A logarithmic axis. Values of zero or less have no place on it, and count as missing.
    pub fn log(label: impl Into<String>) -> Self {
        Self { is_log: true, ..Self::linear(label) }
    }

    /// Makes the axis reach at least to this value, whatever the data.
    pub fn including(mut self, value: f64) -> Self {
        self.included.push(value);
        self
    }

    /// Returns the value, or its logarithm on a logarithmic axis. Returns `None` if the value cannot be
    /// drawn.
    pub(super) fn level(&self, value: f64) -> Option<f64> {
        let level = if self.is_log { value.log10() } else { value };
        (level.is_finite() && value.abs() <= LARGEST).then_some(level)
    }

    /// Lays the values out from pixel `from` to pixel `to`, with `margin` of their span to spare at each end.
    pub(super) fn fit(
        &self,
        values: impl Iterator<Item = f64>,
        margin: f64,
        from: f64,
        to: f64,
    ) -> FittedAxis<'_> {
        let levels = values.chain(self.included.iter().copied()).filter_map(|value| self.level(value));
        let ends = levels.map(|level| (level, level)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (least, most) = ends.unwrap_or((0.0, 1.0));
        let is_constant = most - least <= (1e-9 * most.abs()).max(1.0 / LARGEST);
        let spare = match is_constant {
            false => margin * (most - least),
            true if self.is_log => 0.5,
            true if most.abs() < 1.0 / LARGEST => 1.0,
            true => 0.1 * most.abs(),
        };
        let starts_at_zero = !self.is_log && least == 0.0;
        FittedAxis {
            axis: self,
            low: if starts_at_zero { 0.0 } else { least - spare },
            high: most + spare,
            from,
            to,
        }
    }
}

/// An axis that has been fitted to its data.
pub(super) struct FittedAxis<'a> {
    axis: &'a Axis,
    low: f64,
    high: f64,
    from: f64,
    to: f64,
}

impl FittedAxis<'_> {
    /// Returns the value's position in pixels, or `None` if the value cannot be drawn.
    pub fn place(&self, value: f64) -> Option<f64> {
        let share = (self.axis.level(value)? - self.low) / (self.high - self.low);
        Some(self.from + share * (self.to - self.from))
    }

    /// Returns the positions and the labels of ticks at round values. There are at most about `wanted` of
    /// them.
    pub fn ticks(&self, wanted: usize) -> Vec<(f64, String)> {
        let decades = self.high - self.low;
        let values = if !self.axis.is_log {
            round_values(self.low, self.high, wanted)
        } else if decades < 1.0 {
            round_values(10f64.powf(self.low), 10f64.powf(self.high), wanted)
        } else {
            let stride = (decades / wanted as f64).ceil() as i32;
            let factors: &[f64] = if 3.0 * decades <= wanted as f64 { &[1.0, 2.0, 5.0] } else { &[1.0] };
            let powers =
                (self.low.floor() as i32..=self.high.ceil() as i32).filter(|power| power % stride == 0);
            powers.flat_map(|power| factors.iter().map(move |factor| factor * 10f64.powi(power))).collect()
        };
        let slack = 1e-9 * decades;
        let is_inside = |level: f64| (self.low - slack..=self.high + slack).contains(&level);
        let inside = values.into_iter().filter(|&value| self.axis.level(value).is_some_and(is_inside));
        inside.filter_map(|value| Some((self.place(value)?, significant(value, 12)))).collect()
    }
}

/// Returns evenly spaced values that cover the range. Their step is 1, 2 or 5 times a power of ten.
fn round_values(low: f64, high: f64, wanted: usize) -> Vec<f64> {
    let least_step = (high - low) / wanted as f64;
    let power = 10f64.powf(least_step.log10().floor());
    let step =
        [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= least_step).unwrap_or(10.0) * power;
    (0..wanted + 3).map(|index| ((low / step).floor() + index as f64) * step).collect()
}
