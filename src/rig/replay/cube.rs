//! Replays a cube of frames.

use super::results::{Offline, Replayed, Results};
use crate::config::Config;
use crate::error::{Result, ensure};
use crate::pipeline::Plan;
use crate::rig::stepper::Stepper;
use crate::telemetry::Cube;

/// Closes the loop on a cube's frames, from rest. The limits apply, but a trip rule applies only if the rig
/// sets it.
/// `cubes` has one for each camera. A slower camera's has only the frames that it took.
pub fn replay_cube(mut cubes: Vec<Cube>, config: &Config, plan: &Plan, offline: Offline) -> Result<Replayed> {
    let (first, last) = (*offline.range.start(), (*offline.range.end()).min(cubes[0].frames - 1));
    ensure!(
        first <= last,
        "{} has no frame in the range: its frames run from 0 to {}",
        cubes[0].name,
        cubes[0].frames - 1
    );
    let turns = cubes[0].frames;
    for (cube, camera) in cubes.iter_mut().zip(config.all_cameras()) {
        let every = camera.every.unwrap_or(1).into();
        ensure!(
            every == 1 || turns == 1 || cube.frames != turns,
            "{} has as many frames as the first camera's, though its camera takes only one in {every}", cube.name;
            "give only the frames that it took: a recording's file has blank ones between them"
        );
        ensure!(
            cube.frames > last / every,
            "{} has {} frames, and the first camera's need {}", cube.name, cube.frames, last / every + 1;
            "--range takes fewer"
        );
        cube.seek(first.div_ceil(every).min(cube.frames - 1))?;
    }
    let mut stepper = Stepper::closed(cubes, config, plan)?;
    let mut replayed = Replayed::none_yet(&stepper);
    let mut results = Results::new(offline, config, plan)?;
    for frame in first..=last {
        results.carry_on(frame - first, last + 1 - first)?;
        replayed.trip = replayed.trip.or(stepper.step(frame)?);
        results.add(&stepper.servo, &mut replayed)?;
    }
    results.publish().map(|()| replayed)
}
