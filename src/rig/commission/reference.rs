//! The reference slopes.

use super::{Calibrator, FrameChoice, Lighting};
use crate::calibrate::{self, Outcome};
use crate::error::Result;
use crate::pipeline::Stamp;

pub fn measure(calibrator: &mut Calibrator, frames: &FrameChoice) -> Result<Outcome> {
    calibrator.folder.claim(["reference.fits"])?;
    let (file, frames) = (frames.file.as_deref(), frames.count());
    let (format, mut progress) = (calibrator.format(file)?, calibrator.operator.progress("averaging"));
    let plan = calibrator.sensor(format)?;
    let reference = calibrator.view(file, Lighting::Source, frames, |viewer, frames| {
        calibrate::Reference::measure(viewer, &plan, frames, &mut progress)
    })?;
    Ok(reference.outcome(&plan, calibrator.sign(Stamp::of_sensor(&plan.sensor().geometry))))
}
