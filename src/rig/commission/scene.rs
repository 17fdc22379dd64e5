//! The scene of a correlating sensor.

use std::path::Path;

use super::{Calibrator, Lighting};
use crate::calibrate::{Outcome, Scene};
use crate::error::Result;
use crate::pipeline::Stamp;

/// Takes the scene from the first frames of a file or, with no file, from the camera's.
pub fn measure(calibrator: &mut Calibrator, file: Option<&Path>) -> Result<Outcome> {
    calibrator.folder.claim(["scene.fits"])?;
    let format = calibrator.format(file)?;
    let (plan, has_old) = calibrator.sensor_before_its_scene(format)?;
    Scene::of(&plan)?;
    let wanted = Scene::frames_wanted(&plan);
    let frames = calibrator
        .view(file, Lighting::Source, wanted, |viewer, frames| viewer.raw_frames(frames.min(wanted)))?;
    Ok(Scene::take(&plan, &frames, has_old)?
        .outcome(&plan, calibrator.sign(Stamp::of_sensor(&plan.sensor().geometry))))
}
