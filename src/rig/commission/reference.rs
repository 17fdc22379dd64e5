//! The reference slopes.

use super::{Calibrator, FrameChoice, Lighting};
use crate::calibrate::{self, Outcome};
use crate::config::Step;
use crate::error::Result;
use crate::pipeline::Stamp;
use crate::telemetry::RecordingReader;

pub fn measure(calibrator: &mut Calibrator, frames: &FrameChoice) -> Result<Outcome> {
    calibrator.folder.claim(["reference.fits"])?;
    let (file, frames) = (frames.file.as_deref(), frames.count());
    let (format, mut progress) = (calibrator.format(file)?, calibrator.operator.progress("averaging"));
    let plan = calibrator.sensor(format)?;
    let mut reference = calibrator.view(file, Lighting::Source, frames, |viewer, frames| {
        calibrate::Reference::measure(viewer, &plan, frames, &mut progress)
    })?;
    // Frames from elsewhere may be all that their owner has.
    reference.may_wander = file.is_some_and(|file| !RecordingReader::is_in(file));
    let stamp = Stamp::of_slopes(plan.sensor());
    // A reference of another centroid has another noise.
    let (folder, in_force) = (calibrator.folder.path(), calibrator.folder.committed());
    let earlier = in_force.locate_file(folder, "reference.fits").filter(|file| stamp.admit("", file).is_ok());
    let earlier_noise =
        earlier.and_then(|_| in_force.steps.get(&Step::Reference)?.figures.get("noise")?.as_f64());
    // A series that has found the sites again starts afresh, perhaps with another lamp.
    reference.may_be_noisier = calibrator.file("reference.fits").is_none();
    let is_flat_adopted = file.is_none() && calibrator.has_adopted_flat();
    let holds_offset = is_flat_adopted
        && calibrator.sensor_with_reference(format).is_ok_and(|old| reference.holds_offset(old.sensor()));
    let mut outcome = reference.outcome(&plan, calibrator.sign(stamp), earlier_noise);
    outcome.require(
        !holds_offset,
        "the flat was adopted while the loop held sensor.offset, which this reference would count twice: first run \
         `strehl ctl offset --clear` and `strehl ctl save`, or measure at another flat with --set mirror.flat",
    );
    if is_flat_adopted {
        outcome.notes.push("the flat was set in a running loop, so this reference takes in any turbulence or offset that it holds".into());
    }
    Ok(outcome)
}
