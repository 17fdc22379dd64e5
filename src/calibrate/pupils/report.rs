//! The pupils as a step of the calibration: figures, verdict, picture and files.

use serde_json::json;
use strehl_hw::{FrameFormat, Readout};

use super::Pupils;
use crate::calibrate::image::{Image, Ink, Overlay};
use crate::calibrate::{Array, Outcome};
use crate::config::{Step, key};
use crate::error::{About, Result};
use crate::page::{grouped, significant};
use crate::pipeline::{Geometry, Sites, Stamp};

const NAMES: [&str; 4] = ["A", "B", "C", "D"];
/// A pupil with less than this share of the light means that the star is off the tip.
const LEAST_SHARE: f64 = 0.15;
/// Past these limits, the pixels of a point see different places of the pupil, or x and y mix.
const MISREGISTRATION_PX: f64 = 0.25;
const ROTATION_DEG: f64 = 5.0;
/// A fit may disagree with itself by half a pixel, or by this share of the radius if that is more.
const MOST_DISAGREEMENT_PX: f64 = 0.5;
const MOST_DISAGREEMENT_SHARE: f64 = 0.02;

impl Pupils {
    /// Judges and draws the pupils. `frame` is the frame in which they were found.
    pub fn outcome(&self, frame: &Image, format: FrameFormat) -> Result<Outcome> {
        let Self { circles, points, radius_px, obscuration, lost, .. } = self;
        let geometry =
            Geometry::new(format, Readout::TopDown, Sites::Pupils(points.clone())).about("the pupils")?;
        let mut outcome = Outcome::new(Step::Pupils, Stamp::of_sensor(&geometry));
        let pupil = |index: usize| {
            let (circle, flux) = (circles[index], self.flux[index]);
            json!({"x_px": circle.centre.re, "y_px": circle.centre.im, "radius_px": circle.radius_px, "flux": flux})
        };
        outcome
            .figure("count", points.len())
            .figure("pupils", [0, 1, 2, 3].map(pupil))
            .figure("radius_px", radius_px)
            .figure("obscuration", obscuration)
            .figure("rotation_deg", self.rotation_deg())
            .figure("misregistration_px", self.misregistration_px)
            .figure("disagreement_px", self.disagreement_px)
            .figure("background", self.background)
            .figure("noise", self.noise)
            .figure("threshold", self.threshold);
        let count = grouped(points.len() as u64);
        outcome.line(
            "points",
            format!("{count}, in a radius of {radius_px:.2} px with an obscuration of {obscuration:.2}"),
        );
        for ((name, circle), flux) in NAMES.into_iter().zip(circles).zip(self.flux) {
            let (x, y, radius_px, percent) =
                (circle.centre.re, circle.centre.im, circle.radius_px, 100.0 * flux);
            outcome.line(
                name,
                format!("centre {x:.2}, {y:.2}, radius {radius_px:.2} px, {percent:.0}% of the light"),
            );
        }
        let [level, background, noise] =
            [self.level, self.background, self.noise].map(|value| significant(value, 4));
        outcome
            .line("light", format!("pupils {level} above a background of {background}, noise {noise}"))
            .line("threshold", significant(self.threshold, 4))
            .require(
                4 * lost < points.len(),
                format!(
                    "{lost} points lie outside the frame or in two pupils; move the camera, or lower --radius"
                ),
            );
        let disagreement_px = self.disagreement_px.unwrap_or(0.0);
        outcome.require(
            disagreement_px <= MOST_DISAGREEMENT_PX.max(MOST_DISAGREEMENT_SHARE * radius_px),
            format!(
                "the four pupils do not have one shape: a circle that is fitted alone differs by {disagreement_px:.2} px \
                 from the common fit. Modulate more widely, flatten the beam, or look for what cuts a pupil"
            ),
        );
        outcome.notes = self.notes();

        let mask = self.mask(format.pixels());
        self.draw(frame, &mask, &mut outcome)?;
        let mask = mask.into_iter().map(u32::from).collect();
        outcome.arrays.push(Array::whole("pupils.fits", &[points.len(), 4], points.concat()));
        outcome.arrays.push(Array::whole("mask.fits", &[format.height, format.width], mask));
        outcome.settings.push((key::pixels::threshold.name, self.threshold.into()));
        Ok(outcome)
    }

    fn notes(&self) -> Vec<String> {
        let Self { lost, misregistration_px: off_px, .. } = *self;
        let (rotation_deg, is_uneven) =
            (self.rotation_deg(), self.flux.iter().any(|&flux| flux < LEAST_SHARE));
        let notes = [
            (lost > 0, format!("{lost} points are left out, as they lie outside the frame or in two pupils")),
            (is_uneven, "the pupils are unevenly lit; centre the light on the pyramid's tip".into()),
            (
                off_px > MISREGISTRATION_PX,
                format!("the pupils are up to {off_px:.2} px from whole pixels apart"),
            ),
            (
                rotation_deg.abs() > ROTATION_DEG,
                format!("the pyramid's x and y are turned by {rotation_deg:+.1}°"),
            ),
        ];
        notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect()
    }

    fn draw(&self, frame: &Image, mask: &[u8], outcome: &mut Outcome) -> Result<()> {
        let mut overlay =
            Overlay::new(frame, [self.background, self.background + 2.0 * self.level], self.radius_px);
        for circle in self.circles {
            overlay.circle(circle.centre, circle.radius_px, Ink::Orange);
            overlay.cross(circle.centre, circle.radius_px / 20.0, Ink::Orange);
        }
        overlay.outline(mask, Ink::Green);
        let png = overlay.png()?;
        outcome.picture.photo("The frame and its pupils", &png, (frame.width, frame.height)).note(
            "Orange: the circles fitted to the pupils. Green: the edge of the pixels that are used. A is at the \
             lower left, B to its right, and C above it.",
        );
        outcome.attachments.push(("overlay.png", png));
        Ok(())
    }
}
