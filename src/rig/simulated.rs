//! The simulated bench: its calibration, and movies made on it.

use std::sync::Arc;
use std::time::Duration;

use strehl_hw::{Arrival, Camera, Delivery, SteppedCamera};
use strehl_sim::{Bench, Design, Light, Movie, Panel, Sensor, Spots, Timing};

use crate::calibrate::{Probe, truncated_inverse};
use crate::config::Config;
use crate::engine::{Wait, cpu};
use crate::error::{About, Error, Result};
use crate::pipeline::{Matrix, Plan};
use crate::realtime::{Change, Controller, Guard, Switch};

/// Told how many actuators have been poked, of how many.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);

/// The same bench in lockstep and without faults, with the spots that a paced or unpaced run has.
fn twin(config: &Config, plan: &Plan, paced: bool) -> Result<(SteppedCamera<Sensor>, Guard, Panel)> {
    let spots = if config.sim.spots == Spots::Auto && paced { Spots::Gaussian } else { config.sim.spots };
    let design = Design { spots, fault: None, ..config.sim.clone() };
    let Bench { sensor, mirror, panel } = Bench::new(&design, config.r#loop.period(), Timing::Lockstep)?;
    Ok((
        SteppedCamera::new(sensor, Delivery::default())?,
        Guard::new(Box::new(mirror), plan.limits.clone(), Duration::ZERO)?,
        panel,
    ))
}

/// Measures whatever the rig does not give, as one would on a bench: with the shutter, two lamps, and
/// push-pull pokes through the guard.
pub fn calibrate(config: &Config, plan: &mut Plan, paced: bool, progress: Progress) -> Result<()> {
    let (mut camera, mut guard, panel) = twin(config, plan, paced)?;
    let mut probe = Probe { camera: &mut camera, guard: &mut guard };
    if config.pixels.dark.is_none() {
        panel.set_light(Light::Off);
        plan.dark = probe.mean_frame()?;
    }
    if config.pixels.flat_field.is_none() {
        panel.set_light(Light::Flat);
        plan.flat_field = probe.flat_field(&plan.dark)?;
    }
    panel.set_light(Light::Lamp);
    let reference = probe.reference(plan)?;
    if config.sensor.reference.is_none() {
        plan.reference = reference;
    }
    if config.control.matrix.is_none() {
        let (mut poked, actuators) = (0, plan.actuators() as u64);
        let mut count = || {
            poked += 1;
            progress(poked, actuators);
        };
        let responses = probe.responses(plan, config.calibration.poke as f32, &mut count)?;
        let (inverse, modes) = truncated_inverse(&responses, plan.slopes(), config.calibration.cutoff)?;
        plan.matrix = Arc::new(
            Matrix::new(inverse, plan.slopes(), config.control.precision).about("the measured matrix")?,
        );
        tracing::info!("calibrated with push-pull pokes: {modes} of {actuators} modes kept");
    }
    Ok(())
}

/// Frames of the loop once it has closed. Played back they ask for the commands that they were made
/// with, so they saturate nothing though they cannot respond.
pub fn film(config: &Config, plan: &Plan) -> Result<Movie> {
    const SETTLING: usize = 100;
    const FRAMES: usize = 500;
    let (mut camera, guard, _) = twin(config, plan, true)?;
    let (engine, _) = cpu::build(plan, camera.ring(), cpu::Simd::best(), &[])?;
    let mut controller = Controller::new(guard, engine, plan.clone(), &config.trip, Duration::MAX);
    controller.apply(&mut Change::Switch(Switch::Close)).map_err(Error::new)?;
    let mut frames = Vec::new();
    for number in 0..SETTLING + FRAMES {
        let Arrival::Frame(frame) = camera.newest()? else {
            return Err(Error::new("the simulator gave no frame"));
        };
        controller.prepare();
        controller.step(&mut camera, frame, Wait::at_most(Duration::MAX));
        frames.extend((number >= SETTLING).then(|| camera.ring().pixels(frame.slot).to_vec()));
    }
    Ok(Movie::new(plan.geometry.format, frames))
}
