//! Tells whether the sensor's image has moved on the detector, as it does while a bench warms up.

use super::image::{Image, Point};
use super::{Outcome, Poker};
use crate::error::Result;
use crate::pipeline::SensorPlan;

/// A view is so many glimpses of so many frames each.
const GLIMPSES: usize = 8;
const FRAMES: usize = 2;

/// The image with the mirror flat. Its glimpses are spread over a time, so that their scatter shows how far the image
/// sways by itself.
pub struct FlatView(Vec<Image>);

/// Returns how far the second image has moved from the first, whatever its brightness. Up to a pixel or two the
/// result is true, and beyond that it is too small.
fn shift_px(first: &Image, second: &Image) -> Point {
    let light =
        |image: &Image| image.pixels.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    let gain = light(first) / light(second);
    let (mut xx, mut xy, mut yy, mut moved) = (0.0, 0.0, 0.0, Point::ZERO);
    for (x, y) in (0..first.height).flat_map(|y| (0..first.width).map(move |x| (x, y))) {
        let [one, other] = [first, second].map(|image| {
            let [left, right, below, above, ..] = image.around(x, y).map(f64::from);
            Point::new(right - left, above - below) / 2.0
        });
        let slope = (one + gain * other) / 2.0;
        xx += slope.re * slope.re;
        xy += slope.re * slope.im;
        yy += slope.im * slope.im;
        moved += slope * (f64::from(first.at(x, y)) - gain * f64::from(second.at(x, y)));
    }
    Point::new(yy * moved.re - xy * moved.im, xx * moved.im - xy * moved.re) / (xx * yy - xy * xy)
}

impl FlatView {
    /// `pause_frames` go by before each glimpse.
    pub fn take(probe: &mut dyn Poker, sensor: &SensorPlan, pause_frames: usize) -> Result<Self> {
        let format = sensor.geometry.format;
        let glimpse = |_| {
            let frames = probe.frames_at_flat(pause_frames, FRAMES)?;
            let calibrated = |pixel: usize| {
                frames.iter().map(|raw| (raw[pixel] - sensor.dark[pixel]) * sensor.flat_field[pixel]).sum()
            };
            // Hot pixels stay where they are, and would hide a shift.
            Ok(Image::new(format.width, format.height, (0..format.pixels()).map(calibrated).collect())
                .despiked()
                .blurred(1.0))
        };
        (0..GLIMPSES).map(glimpse).collect::<Result<_>>().map(Self)
    }

    /// Makes the outcome bad if the image has clearly moved by more than `most_px` between this view and a later one.
    pub fn judge_drift(&self, later: &Self, most_px: f64, outcome: &mut Outcome) {
        let shifts: Vec<_> = self.0.iter().zip(&later.0).map(|(then, now)| shift_px(then, now)).collect();
        let drift_px = (shifts.iter().sum::<Point>() / GLIMPSES as f64).norm();
        let swaying = [self, later]
            .into_iter()
            .flat_map(|view| view.0[1..].iter().map(|other| shift_px(&view.0[0], other).norm_sqr()));
        let sway_px = (swaying.sum::<f64>() / (2 * (GLIMPSES - 1)) as f64).sqrt();
        // A frame without light gives no number, and is another fault's matter.
        let is_drifting = drift_px > most_px + sway_px;
        outcome.figure("drift_px", drift_px).require(
            !is_drifting,
            format!(
                "the image moved by {drift_px:.2} px on the detector while the mirror was poked: let the bench settle, or \
                 poke for less long, with Hadamard patterns or fewer frames. calibration.drift_px allows more"
            ),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shift_is_measured_whatever_the_lamp_does() {
        let spots = |shift: Point, level: f64| {
            let light = |at: usize, moved: f64| (-((at as f64 % 10.0 - 4.5 - moved) / 2.0).powi(2)).exp();
            Image::from_fn(40, 30, |x, y| (level * light(x, shift.re) * light(y, shift.im)) as f32)
                .blurred(1.0)
        };
        for shift in [Point::ZERO, Point::new(0.2, 0.0), Point::new(-0.3, 0.5)] {
            let found = shift_px(&spots(Point::ZERO, 100.0), &spots(shift, 170.0));
            assert!((found - shift).norm() <= 0.15 * shift.norm() + 1e-5, "{found} for {shift}");
        }
    }
}
