//! Replays a cube of frames.

use super::results::{Offline, Replayed, Results};
use crate::config::Config;
use crate::error::{Result, ensure};
use crate::pipeline::Plan;
use crate::rig::stepper::Stepper;
use crate::telemetry::Cube;

/// Closes the loop on a cube's frames, from rest. The limits apply, but a trip rule applies only if the rig
/// sets it.
pub fn replay_cube(mut cube: Cube, config: &Config, plan: &Plan, offline: Offline) -> Result<Replayed> {
    let (first, last) = (*offline.range.start(), (*offline.range.end()).min(cube.frames - 1));
    ensure!(
        first <= last,
        "{} has no frame in the range: its frames run from 0 to {}",
        cube.name,
        cube.frames - 1
    );
    cube.seek(first)?;
    let mut stepper = Stepper::closed(cube, config, plan)?;
    let mut replayed = Replayed::none_yet(&stepper);
    let mut results = Results::new(offline, config, plan)?;
    for frame in first..=last {
        results.carry_on(frame - first, last + 1 - first)?;
        replayed.trip = replayed.trip.or(stepper.step(frame)?);
        results.add(&stepper.servo, &mut replayed)?;
    }
    results.publish().map(|()| replayed)
}
