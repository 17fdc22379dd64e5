//! The dark and the flat field.

use strehl_hw::FrameFormat;

use super::{Calibrator, FrameChoice, Lighting};
use crate::calibrate::{Outcome, dark_outcome, flat_field_outcome};
use crate::config::{Step, Values, key};
use crate::error::{Error, Result};
use crate::pipeline::Stamp;

/// Whether the flat field in force was loaded into a loop or saved from one, and so is not the folder's to replace.
fn has_users_flat_field(calibrator: &Calibrator, format: FrameFormat) -> bool {
    let key = key::pixels::flat_field;
    let is_live = calibrator.through.as_ref().is_some_and(|through| {
        let folders = calibrator.file("flat_field.fits").cloned().map_or(Values::Uniform(1.0), Values::File);
        let folders = calibrator.pixel_array(key.name, &Some(folders), format).unwrap_or_default();
        folders.is_some_and(|folders| *through.found.plan.sensor().flat_field != *folders)
    });
    !calibrator.rig.gives(key.name) && (is_live || calibrator.has_saved(key))
}

pub fn dark(calibrator: &mut Calibrator, frames: &FrameChoice) -> Result<Outcome> {
    calibrator.folder.claim(["dark.fits", "dark_noise.fits", "flat_field.fits", "bad_pixels.fits"])?;
    let dark = calibrator.mean_frame(frames.file.as_deref(), Lighting::Off, frames.count())?;
    let is_measured = calibrator.folder.calibration.steps.contains_key(&Step::FlatField);
    let file = calibrator.file("flat_field.fits").filter(|_| is_measured).cloned().map(Values::File);
    let flat_field = calibrator.pixel_array("the flat field", &file, dark.format);
    let (lost, stamp) = (flat_field.clone().err(), calibrator.sign(Stamp::of_frames(dark.format)));
    let is_users = has_users_flat_field(calibrator, dark.format);
    let mut outcome =
        dark_outcome(dark, flat_field.unwrap_or_default(), calibrator.rig.config.sensor.method, stamp);
    if is_users {
        outcome.incidental = Some(key::pixels::flat_field);
        outcome
            .notes
            .push("the flat field in force is not the folder's, and stays: it does not leave out the bad pixels found here".into());
    }
    outcome.notes.extend(lost.map(|error| format!("{}, so it must be measured again", error.message)));
    let has = |step| calibrator.folder.calibration.steps.contains_key(&step);
    if !has(Step::Dark) && (has(Step::Spots) || has(Step::Pupils)) {
        outcome.notes.push("the threshold was found before this dark: find the spots or pupils again".into());
    }
    Ok(outcome)
}

pub fn flat_field(calibrator: &mut Calibrator, frames: &FrameChoice) -> Result<Outcome> {
    calibrator.folder.claim(["flat_field.fits", "bad_pixels.fits"])?;
    let format = calibrator.format(frames.file.as_deref())?;
    let dark = calibrator
        .pixel_array(key::pixels::dark.name, &calibrator.pixels()?.dark, format)?
        .ok_or_else(|| {
            Error::new("a flat field needs a dark")
                .help("run `strehl calibrate dark` first; for frames that have none, add --set pixels.dark=0")
        })?;
    let known = calibrator.file("bad_pixels.fits").cloned().map(Values::File);
    let known = calibrator.pixel_array("the bad pixels", &known, format)?;
    let lit = calibrator.mean_frame(frames.file.as_deref(), Lighting::Uniform, frames.count())?;
    let (method, stamp) = (calibrator.rig.config.sensor.method, calibrator.sign(Stamp::of_frames(format)));
    Ok(flat_field_outcome(&lit, &dark, known, method, stamp))
}
