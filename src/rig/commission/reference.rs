//! The reference slopes.

use super::{Calibrator, FrameChoice, Lighting};
use crate::calibrate::{self, Outcome};
use crate::config::Step;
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
    let stamp = Stamp::of_slopes(plan.sensor());
    // A reference of another centroid has another noise.
    let earlier = calibrator.file("reference.fits").filter(|file| stamp.admit("", file).is_ok());
    let earlier_noise = earlier.and_then(|_| calibrator.figure(Step::Reference, "noise")?.as_f64());
    Ok(reference.outcome(&plan, calibrator.sign(stamp), earlier_noise))
}
