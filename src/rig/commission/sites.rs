//! The sensor's sites: a Shack-Hartmann sensor's windows, or a pyramid's pupil points.

use std::path::PathBuf;

use strehl_hw::{FrameFormat, Readout};

use super::inputs::AVERAGED;
use super::{Calibrator, Lighting};
use crate::calibrate::image::{Image, quantile};
use crate::calibrate::{Array, Displacement, MeanFrame, Outcome, pupils, spots};
use crate::config::{SensorKind, Step, Values, key};
use crate::error::{About, Result, ensure};
use crate::pipeline::{Geometry, Plan, Stamp};

/// More background than this would raise the gain of a loop on a star by over 2.5, which few loops bear.
const MOST_BACKGROUND_SHARE: f64 = 0.6;
/// More than this draws a note, since the share grows as the source dims unless the background dims with it.
const NOTED_BACKGROUND_SHARE: f64 = 0.01;
/// A running loop keeps its sites if so many of them are found again. Those at the rim come and go with the light.
const LEAST_MATCHED: f64 = 0.9;
/// Two mean frames in a row that differ by more than this share of their light are a star's, and not a lamp's.
const MOST_LAMP_CHANGE: f32 = 0.03;
/// The air's own tilt takes so long to average out of a star's image.
const STAR_SECONDS: f64 = 5.0;

const FILLED_WINDOWS: &str = "light fills the windows: if the source is extended, these are wrong, and the rig needs \
                              sensor.method = \"correlation\"";
const NEEDS_CORRELATION: &str = "the source is extended, so the rig needs sensor.method = \"correlation\"";

/// The image that is searched. By default it is the camera's, of the calibration source.
#[derive(Default)]
pub struct SensorImage {
    /// A frame, or frames to average.
    pub image: Option<PathBuf>,
    /// A dark frame, or frames to average, in place of the rig's or the folder's.
    pub dark: Option<PathBuf>,
    /// How many of the camera's frames to average.
    pub frames: Option<usize>,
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
    /// How many frames were averaged, if they were a star's.
    star_frames: Option<usize>,
    /// The rig's own threshold, which stands in place of the one that is found.
    stated_threshold: Option<f64>,
    /// Whether the rig correlates its windows with a scene.
    correlates: bool,
}

/// The noise of a dim pixel in one frame, if the mean frame alone would not show it.
fn noise_of(frames: &MeanFrame) -> Option<f64> {
    let varying = frames.noise.iter().copied().filter(|&noise| noise > 0.0);
    let in_time = Some(f64::from(quantile(varying, 0.1))).filter(|_| frames.frames >= 10);
    let image = |pixels: &Vec<f32>| Image::new(frames.format.width, frames.format.height, pixels.clone());
    let last = image(&frames.last);
    if frames.frames == 1 || last.noise() > 0.0 {
        return in_time;
    }
    // Most dim pixels hold one value, so the noise shows only in the few that do not.
    let smooth = image(&frames.mean).blurred(1.5);
    let dim = f64::from(quantile(smooth.sample(), 0.5));
    let in_frame = last.noise_seen_in(0.0, last.places().filter(|&place| smooth.between(place) <= dim));
    Some(in_time.unwrap_or(0.0).max(in_frame.into()))
}

/// Returns how many frames to average, if a running loop's image sways as a star's does.
fn star_frames(calibrator: &mut Calibrator) -> Result<Option<usize>> {
    let Some(through) = &calibrator.through else { return Ok(None) };
    let frames = ((STAR_SECONDS * through.found.config.r#loop.rate_hz) as usize).max(AVERAGED);
    let mut shares = || -> Result<Vec<f32>> {
        let MeanFrame { format, mean, .. } = calibrator.sensor_image(None, AVERAGED / 2)?;
        let pixels = Image::new(format.width, format.height, mean).blurred(0.7).pixels;
        let norm = pixels.iter().map(|value| value * value).sum::<f32>().sqrt();
        Ok(pixels.into_iter().map(|value| value / norm).collect())
    };
    let change = shares()?.iter().zip(shares()?).map(|(one, other)| (one - other).powi(2)).sum::<f32>();
    Ok((change.sqrt() > MOST_LAMP_CHANGE).then_some(frames))
}

impl SensorImage {
    pub(super) fn view(&self, calibrator: &mut Calibrator) -> Result<SearchedFrame> {
        let (file, pixels) = (self.image.as_deref(), calibrator.pixels()?);
        let star_frames = if file.is_none() { star_frames(calibrator)? } else { None };
        let frames = self.frames.or(star_frames).unwrap_or(AVERAGED);
        let mean = match &self.dark {
            None => calibrator.sensor_image(file, frames)?,
            Some(path) => {
                let dark = calibrator.mean_frame(Some(path), Lighting::Source, AVERAGED)?;
                let mut lit = calibrator.mean_frame(file, Lighting::Source, frames)?;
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
        let noise = noise_of(&mean);
        let is_lamp_over_dark = file.is_none() && (self.dark.is_some() || pixels.dark.is_some());
        Ok(SearchedFrame {
            frame: Image::new(mean.format.width, mean.format.height, mean.mean),
            format: mean.format,
            name: file.map_or("the camera's frame".into(), |file| file.display().to_string()),
            noise,
            star_frames: star_frames.and(Some(frames)),
            correlates: calibrator.rig.correlates(),
            stated_threshold: calibrator.rig.gives(key::pixels::threshold.name).then_some(pixels.threshold),
            most_threshold: noise.filter(|_| is_lamp_over_dark).map_or(f64::INFINITY, |noise| 3.0 * noise),
        })
    }

    pub(super) fn measure(
        &self,
        calibrator: &mut Calibrator,
        has_hints: bool,
        search: impl FnOnce(&SearchedFrame) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let view = self.view(calibrator)?;
        let mut outcome = search(&view)?;
        if outcome.is_good() {
            view.follow_old_sites(calibrator, has_hints, &mut outcome)?;
        }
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
        let found = format!(
            "up to {:.0}% of the light that is measured is background, which the dark did not have",
            100.0 * share
        );
        match share {
            _ if self.most_threshold.is_infinite() => {}
            _ if share > MOST_BACKGROUND_SHARE => {
                outcome.faults.push(format!("{found}: cover the stray light, or brighten the source"));
            }
            _ if share > NOTED_BACKGROUND_SHARE => outcome.notes.push(format!(
                "{found}. Unless it dims with the source, it will bias the slopes of a fainter star: cover it, or take \
                 the dark with only the source turned off"
            )),
            _ => {}
        }
        outcome
    }

    /// Compares the sites in an outcome with the plan's.
    fn displacement(&self, plan: &Plan, outcome: &Outcome) -> Option<(Displacement, Geometry)> {
        let (old, found) = (&plan.sensor().geometry, outcome.arrays.first()?);
        let table = found.sites().filter(|_| {
            plan.sensor().sites_key().is_some_and(|key| key.calibration_file == Some(found.name))
        })?;
        let new = old.with_table(table, Readout::TopDown).ok()?;
        Some((Displacement::between(old, &new), new))
    }

    /// Returns how far the image has moved from the plan's sites, or `None` if it shows other sites.
    pub(super) fn shift_from(&self, plan: &Plan) -> Result<Option<[f64; 2]>> {
        let is_pyramid = plan.sensor().geometry.kind() == SensorKind::Pyramid;
        let found = if is_pyramid {
            self.find_pupils(&Default::default())
        } else {
            self.find_spots(&Default::default())
        }?;
        // The rig may have chosen its sites by another rule than this search's.
        let same = self.displacement(plan, &found).filter(|(displacement, _)| displacement.matched >= 0.75);
        same.map(|(displacement, _)| Ok(displacement.follow(plan, &self.frame)?.1)).transpose()
    }

    /// If the sites that were found are the old ones in a new place, puts those into the outcome, moved and with
    /// their reference carried over. A running loop can take no others.
    fn follow_old_sites(
        &self,
        calibrator: &Calibrator,
        has_hints: bool,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let (steps, is_live) = (&calibrator.folder.calibration.steps, calibrator.through.is_some());
        let has_reference = is_live || calibrator.file("reference.fits").is_some();
        let is_worth_keeping = steps.contains_key(&outcome.step)
            && (has_reference || steps.contains_key(&Step::Interaction))
            && calibrator.rig.sites_key().is_none()
            && matches!(calibrator.rig.config.sensor.weights, None | Some(Values::Uniform(_)));
        let old = (is_live || is_worth_keeping)
            .then(|| calibrator.sensor_with_reference(self.format).ok())
            .flatten();
        let same = old.as_ref().and_then(|plan| {
            let (displacement, new) = self.displacement(plan, outcome)?;
            let has_old_size =
                outcome.step == Step::Pupils || new.table()[0][2..] == plan.sensor().geometry.table()[0][2..];
            // After a night, the flat and the image are no longer those that the sites were chosen with.
            let is_after_night = calibrator.has_adopted_flat() || plan.sensor().geometry.identity.is_some();
            let is_same = if is_live || is_after_night && !has_hints {
                displacement.matched >= LEAST_MATCHED
            } else {
                displacement.matched == 1.0 && has_old_size
            };
            is_same.then(|| displacement.follow(plan, &self.frame))
        });
        let (sensor, [x, y]) = match same {
            Some(Ok(followed)) => followed,
            Some(Err(error)) if is_live => return Err(error),
            _ => {
                outcome.require(!is_live, "these are not the loop's own sites in a new place: stop the loop, and run `strehl calibrate all`");
                return Ok(());
            }
        };
        let table = sensor.geometry.table();
        outcome.arrays[0] =
            Array::whole(outcome.arrays[0].name, &[table.len(), 4], table.as_flattened().into());
        if has_reference && outcome.step == Step::Spots {
            outcome.arrays.push(Array::real(
                "reference.fits",
                &[sensor.reference.len()],
                sensor.reference.to_vec(),
            ));
        }
        if is_live {
            // The frame may be a star's, and the threshold in force is the one that the matrices were measured with.
            let earlier =
                steps.get(&outcome.step).and_then(|entry| entry.settings.get(key::pixels::threshold.name));
            outcome.settings =
                earlier.map(|value| (key::pixels::threshold.name, value.clone())).into_iter().collect();
            outcome.incidental = Some(key::pixels::threshold);
            outcome.lines.retain(|(label, _)| *label != "threshold");
        }
        if let Some(frames) = self.star_frames.filter(|_| outcome.step == Step::Spots) {
            outcome.notes.push(format!(
                "the spots sway as a star's do, so the move includes the air's mean tilt over {frames} frames. That only \
                 displaces the star on the science camera: --frames averages for longer"
            ));
        }
        outcome.stamp = Stamp::of_slopes(&sensor);
        outcome.has_same_sites = true;
        outcome.figure("count", table.len()).figure("moved_px", [x, y]);
        outcome.line(
            "moved",
            format!(
                "by {x:+.2}, {y:+.2} px; the {} sites keep their matrices and their reference",
                table.len()
            ),
        );
        Ok(())
    }

    pub fn find_spots(&self, hints: &spots::SpotHints) -> Result<Outcome> {
        let hints = spots::SpotHints { noise: self.noise, ..hints.clone() };
        let find = if self.correlates { spots::find_fields } else { spots::find };
        let mut spots = find(&self.frame, &hints).about(&self.name)?;
        if spots.is_extended {
            let mut outcome = spots.outcome(&self.frame, self.format)?;
            outcome.notes.extend((!self.correlates).then(|| NEEDS_CORRELATION.into()));
            return Ok(outcome);
        }
        spots.levels.threshold = spots.levels.threshold.min(self.most_threshold);
        let mut outcome = spots.outcome(&self.frame, self.format)?;
        outcome.notes.extend(spots.fill_windows(&self.frame).then(|| FILLED_WINDOWS.into()));
        Ok(self.judge_stray_light(spots.background_share(&self.frame, self.stated_threshold), outcome))
    }

    pub fn find_pupils(&self, hints: &pupils::PupilHints) -> Result<Outcome> {
        let hints = pupils::PupilHints { noise: self.noise, ..hints.clone() };
        let mut pupils = pupils::find(&self.frame, &hints).about(&self.name)?;
        pupils.threshold = pupils.threshold.min(self.most_threshold);
        Ok(self.judge_stray_light(
            pupils.background_share(self.stated_threshold),
            pupils.outcome(&self.frame, self.format)?,
        ))
    }
}

/// Finds spots or pupils: whichever `sensor.kind` calls for or, without it, whichever the camera's frame shows.
pub fn measure(calibrator: &mut Calibrator) -> Result<Outcome> {
    let view = SensorImage::default().view(calibrator)?;
    let has_pupils = match calibrator.rig.config.sensor.kind {
        Some(SensorKind::ShackHartmann) => false,
        Some(SensorKind::Pyramid) => true,
        _ => !view.correlates && pupils::locate(&view.frame.despiked(), None).is_some(),
    };
    let mut outcome = if has_pupils {
        view.find_pupils(&Default::default())
    } else {
        view.find_spots(&Default::default())
    }?;
    // The centre of gravity of a scene answers the mirror too, but it drifts as the scene changes.
    outcome.faults.extend(outcome.notes.extract_if(.., |note| note == NEEDS_CORRELATION));
    Ok(outcome)
}
