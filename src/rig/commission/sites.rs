//! The sensor's sites: a Shack-Hartmann sensor's windows, or a pyramid's pupil points.

use std::path::PathBuf;

use strehl_hw::FrameFormat;

use super::inputs::AVERAGED;
use super::{Calibrator, Lighting};
use crate::calibrate::image::{Image, quantile};
use crate::calibrate::{Outcome, pupils, spots};
use crate::config::{SensorKind, key};
use crate::error::{About, Result, ensure};

/// More background than this would raise the gain of a loop on a star by over 2.5, which few loops bear.
const MOST_BACKGROUND_SHARE: f64 = 0.6;

/// The image that is searched. By default it is the camera's, of the calibration source.
#[derive(Default)]
pub struct SensorImage {
    /// A frame, or frames to average.
    pub image: Option<PathBuf>,
    /// A dark frame, or frames to average, in place of the rig's or the folder's.
    pub dark: Option<PathBuf>,
}

/// A frame as the loop will see it, but for the threshold.
pub struct SearchedFrame {
    frame: Image,
    format: FrameFormat,
    /// What to call the frame in an error.
    name: String,
    /// The noise of a dim pixel from frame to frame, if there were enough frames to tell.
    noise: Option<f64>,
    /// The highest threshold to set. The lamp scatters light that a fainter star will not, so once a dark is
    /// subtracted, the threshold has only to remove the noise.
    most_threshold: f64,
}

impl SensorImage {
    fn view(&self, calibrator: &mut Calibrator) -> Result<SearchedFrame> {
        let (file, pixels) = (self.image.as_deref(), calibrator.config()?.pixels);
        let mean = match &self.dark {
            None => calibrator.sensor_image(file)?,
            Some(path) => {
                let dark = calibrator.mean_frame(Some(path), Lighting::Source, AVERAGED)?;
                let mut lit = calibrator.mean_frame(file, Lighting::Source, AVERAGED)?;
                let [size, wanted] =
                    [dark.format, lit.format].map(|format| format!("{} x {}", format.height, format.width));
                ensure!(
                    size == wanted,
                    "the dark ({}) is {size}, but the frames are {wanted}",
                    path.display()
                );
                lit.mean.iter_mut().zip(dark.mean).for_each(|(value, dark)| *value -= dark);
                let factors =
                    calibrator.pixel_array(key::pixels::flat_field.name, &pixels.flat_field, lit.format)?;
                lit.mean
                    .iter_mut()
                    .zip(factors.iter().flatten())
                    .for_each(|(value, factor)| *value *= factor);
                lit
            }
        };
        let varying = mean.noise.iter().copied().filter(|&noise| noise > 0.0);
        let noise = Some(f64::from(quantile(varying, 0.1))).filter(|_| mean.frames >= 10);
        let is_lamp_over_dark = file.is_none() && (self.dark.is_some() || pixels.dark.is_some());
        Ok(SearchedFrame {
            frame: Image::new(mean.format.width, mean.format.height, mean.mean),
            format: mean.format,
            name: file.map_or("the camera's frame".into(), |file| file.display().to_string()),
            noise,
            most_threshold: noise.filter(|_| is_lamp_over_dark).map_or(f64::INFINITY, |noise| 3.0 * noise),
        })
    }

    pub(super) fn measure(
        &self,
        calibrator: &mut Calibrator,
        search: impl FnOnce(&SearchedFrame) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let mut outcome = search(&self.view(calibrator)?)?;
        // The threshold counts from the dark, so the loop must take off the same one.
        if let Some(dark) = &self.dark {
            outcome
                .notes
                .push(format!("the threshold holds where pixels.dark is that of {}", dark.display()));
        }
        Ok(outcome)
    }
}

impl SearchedFrame {
    /// A threshold that is kept low for a faint star lets the lamp's background through. The slopes then move less
    /// under the lamp than they will on a star, and the loop's gain is higher than it seems.
    fn judge_stray_light(&self, share: f64, mut outcome: Outcome) -> Outcome {
        let percent = 100.0 * share;
        outcome.require(
            share <= MOST_BACKGROUND_SHARE || self.most_threshold.is_infinite(),
            format!(
                "up to {percent:.0}% of the light that is measured is background, which the dark did not have: \
                 cover the stray light, or brighten the source"
            ),
        );
        outcome
    }

    pub fn find_spots(&self, hints: &spots::SpotHints) -> Result<Outcome> {
        let hints = spots::SpotHints { noise: self.noise, ..hints.clone() };
        let mut spots = spots::find(&self.frame, &hints).about(&self.name)?;
        spots.levels.threshold = spots.levels.threshold.min(self.most_threshold);
        Ok(self
            .judge_stray_light(spots.background_share(&self.frame), spots.outcome(&self.frame, self.format)?))
    }

    pub fn find_pupils(&self, hints: &pupils::PupilHints) -> Result<Outcome> {
        let hints = pupils::PupilHints { noise: self.noise, ..hints.clone() };
        let mut pupils = pupils::find(&self.frame, &hints).about(&self.name)?;
        pupils.threshold = pupils.threshold.min(self.most_threshold);
        Ok(self.judge_stray_light(pupils.background_share(), pupils.outcome(&self.frame, self.format)?))
    }
}

/// Finds spots or pupils: whichever `sensor.kind` calls for or, without it, whichever the camera's frame shows.
pub fn measure(calibrator: &mut Calibrator) -> Result<Outcome> {
    let view = SensorImage::default().view(calibrator)?;
    let has_pupils = match calibrator.rig.config.sensor.kind {
        Some(SensorKind::ShackHartmann) => false,
        Some(SensorKind::Pyramid) => true,
        _ => pupils::locate(&view.frame.despiked(), None).is_some(),
    };
    if has_pupils { view.find_pupils(&Default::default()) } else { view.find_spots(&Default::default()) }
}
