//! Tells whether the sensor's image has moved on the detector, as it does while a bench warms up.

use super::image::{Image, Point};
use super::{Outcome, Probe};
use crate::error::Result;
use crate::pipeline::SensorPlan;

/// The frames in each half of a view.
const FRAMES: usize = 8;
/// Past this, a Shack-Hartmann sensor's reference has a tilt that shows in the image, and a pyramid's pixels no
/// longer see what they saw when they were poked.
const MOST_DRIFT_PX: f64 = 0.2;

/// The image with the mirror flat. It has two halves, whose difference shows how well a shift can be measured.
pub struct FlatView([Image; 2]);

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
    pub fn take(probe: &mut Probe, sensor: &SensorPlan) -> Result<Self> {
        probe.flatten()?;
        let format = probe.viewer.format();
        let mut half = || -> Result<Image> {
            let mut sums = vec![0.0; format.pixels()];
            for _ in 0..FRAMES {
                probe.look()?;
                let pixels = probe.viewer.counts().zip(&*sensor.dark).zip(&*sensor.flat_field);
                sums.iter_mut()
                    .zip(pixels)
                    .for_each(|(sum, ((raw, dark), factor))| *sum += (raw as f32 - dark) * factor);
            }
            Ok(Image::new(format.width, format.height, sums).blurred(1.0))
        };
        Ok(Self([half()?, half()?]))
    }

    /// Makes the outcome bad if the image has clearly moved by too much between this view and a later one.
    pub fn judge_drift(&self, later: &Self, outcome: &mut Outcome) {
        let drift_px = (shift_px(&self.0[0], &later.0[0]) + shift_px(&self.0[1], &later.0[1])).norm() / 2.0;
        let jitter_px: f64 =
            [self, later].iter().map(|Self([first, second])| shift_px(first, second).norm()).sum();
        // A frame without light gives no number, and is another fault's matter.
        let is_drifting = drift_px > MOST_DRIFT_PX + 2.0 * jitter_px;
        outcome.figure("drift_px", drift_px).require(
            !is_drifting,
            format!(
                "the image moved by {drift_px:.2} px on the detector while the mirror was poked: let the bench \
                 settle, or poke for less long, with Hadamard patterns or fewer frames"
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
