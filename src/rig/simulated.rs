//! The simulated bench: its calibration, and movies made on it.

use std::sync::Arc;
use std::time::Duration;

use strehl_hw::{Camera, Delivery, SteppedCamera};
use strehl_linalg::{Dense, product};
use strehl_sim::{Bench, Design, Instrument, Light, Movie, Panel, Sensor, Spots, Timing};

use super::stepper::Stepper;
use crate::calibrate::{
    FlatField, Joint, JointMatrix, JointResponses, Modal, ModalControl, Probe, Reach, Recipe, Reference,
    Scene, Viewer, transposed, truncated_inverse,
};
use crate::config::{Config, EngineChoice, LoopConfig};
use crate::error::{About, Result, ensure};
use crate::pipeline::{Estimator, Matrix, Places, Plan, SensorPlan, Sites};
use crate::realtime::{Guard, Switch};

/// How many frames are averaged for a dark or a flat field.
const AVERAGED: usize = 32;
/// Sorting more modes than this would slow the start, so it is done only for a rig that uses them.
const FEW_MODES: usize = 500;

/// A function that is told how many actuators have been poked, and of how many.
pub type PokeProgress<'a> = &'a mut dyn FnMut(u64, u64);

/// Converts the sites of a simulated bench's design to those of a plan.
pub fn sites_of(drawn: strehl_sim::Sites) -> Sites {
    match drawn {
        strehl_sim::Sites::Windows(windows) => Sites::Windows(windows),
        strehl_sim::Sites::Pupils(points) => Sites::Pupils(points),
    }
}

/// The same bench without faults, with the spots that a paced or unpaced run has.
fn faultless(config: &Config, paced: bool) -> Design {
    let spots = if config.sim.spots == Spots::Auto && paced { Spots::Gaussian } else { config.sim.spots };
    Design { spots, fault: None, ..config.sim.clone() }
}

/// Builds a separate bench of this design, in lockstep.
fn twin(design: &Design, config: &Config, plan: &Plan) -> Result<(SteppedCamera<Sensor>, Guard, Panel)> {
    let Bench { sensor, mirror, panel } = Bench::new(design, config.r#loop.period(), Timing::Lockstep)?;
    Ok((
        SteppedCamera::new(sensor, Delivery::default())?,
        Guard::new(Box::new(mirror), plan.mirror().limits.clone(), Duration::ZERO)?,
        panel,
    ))
}

/// Which slopes each actuator can change, if they are the x and y of the bench's own windows.
fn reach(design: &Design, plan: &Plan) -> Result<Option<Reach>> {
    let own = plan.sensor().geometry.sites == sites_of(design.layout()?.sites)
        && plan.slopes() == 2 * design.windows;
    Ok(design
        .reach()?
        .filter(|_| own)
        .map(|reached| Reach::new(reached, design.windows, &plan.mirror().limits)))
}

/// Measures whatever the rig does not give, as one would on a bench: with the shutter, two lamps, and
/// push-pull pokes through the guard.
pub fn calibrate(config: &Config, plan: &mut Plan, paced: bool, progress: PokeProgress) -> Result<()> {
    if config.has_parts() {
        return calibrate_parts(config, plan, paced, progress);
    }
    let Some(responses) = measure(config, plan, paced, config.control.matrix.is_none().then_some(progress))?
    else {
        return Ok(());
    };
    let modal = truncated_inverse(&responses, plan.slopes(), config.calibration.cutoff)?;
    let (inverse, modes) = (modal.plain_control(), modal.modes.rows());
    plan.matrix =
        Arc::new(Matrix::new(inverse, plan.slopes(), config.control.precision).about("the measured matrix")?);
    if plan.measured.interaction.is_none() {
        plan.measured.interaction = Some(transposed(&responses, plan.slopes())?.into());
    }
    if plan.measured.modes.is_none() && (modes <= FEW_MODES || config.modal.is_on() || config.record.modes) {
        keep_modes(plan, modal, &responses)?;
    }
    tracing::info!("calibrated with push-pull pokes: {modes} of {} modes kept", plan.actuators());
    Ok(())
}

/// Measures each sensor with each mirror, and inverts what that gives as `calibrate invert` would.
fn calibrate_parts(config: &Config, plan: &mut Plan, paced: bool, progress: PokeProgress) -> Result<()> {
    let needs_matrix = config.control.matrix.is_none()
        || !plan.offloads.list.is_empty() && config.control.offload_matrix.is_none();
    let mut responses = vec![0.0; if needs_matrix { plan.actuators() * plan.slopes() } else { 0 }];
    for sensor in 0..plan.sensors.len() {
        for mirror in 0..if needs_matrix { plan.mirrors.len() } else { 1 } {
            let (mut part, own) = (plan.part(sensor, mirror), plan.sensors[sensor].clone());
            let block = measure(
                &config.part(sensor, mirror),
                &mut part,
                paced,
                needs_matrix.then_some(&mut *progress),
            )?;
            for (row, block) in
                plan.mirrors[mirror].rows.clone().zip(block.unwrap_or_default().chunks(own.columns.len()))
            {
                responses[row * plan.slopes()..][own.columns.clone()].copy_from_slice(block);
            }
            if mirror == 0 {
                let SensorPlan { dark, flat_field, estimator, reference, .. } = part.sensor().clone();
                Arc::make_mut(&mut plan.sensors)[sensor] =
                    SensorPlan { dark, flat_field, estimator, reference, ..own };
            }
        }
    }
    if !needs_matrix {
        return Ok(());
    }
    let measured =
        JointResponses { values: Dense::widen(&responses, plan.slopes()), unseen: Vec::new(), noise: None };
    let recipe = Recipe { ratio: config.calibration.cutoff, ..Recipe::default() };
    let Joint { matrix, offload_matrix, outcome } = Joint::new(config, plan, &measured, (recipe, None))?;
    ensure!(outcome.is_good(), "the simulated bench cannot be calibrated: {}", outcome.faults.join("; "));
    plan.offloads.matrix = offload_matrix.into();
    let store = |values| {
        Matrix::new(values, measured.values.columns(), config.control.precision).about("the measured matrix")
    };
    match matrix {
        _ if config.control.matrix.is_some() => {}
        JointMatrix::Modal(ModalControl { modal, sensed, .. }) => {
            plan.matrix = store(modal.plain_control())?.into();
            plan.measured.modes = Some(modal.modes.narrow().into());
            plan.measured.commands_to_modes = Some(sensed.narrow().into());
            plan.measured.slopes_to_modes = Some(modal.projector.narrow().into());
        }
        JointMatrix::OpenLoop { matrix, interaction } => {
            plan.matrix = store(matrix)?.into();
            plan.set_open_loop(interaction.into(), config)?;
        }
    }
    let interaction = transposed(&responses, plan.slopes())?.into();
    plan.measured.interaction.get_or_insert(interaction);
    Ok(())
}

/// Measures the sensor of a rig with one of each. Given `progress`, it also pokes, and returns the responses as
/// `[actuators, slopes]`.
fn measure(
    config: &Config,
    plan: &mut Plan,
    paced: bool,
    progress: Option<PokeProgress>,
) -> Result<Option<Vec<f32>>> {
    let own_pixel = plan.sensor().geometry.format.pixel;
    plan.set_pixel(config.sim.pixel);
    // A lamp without noise needs no averaging, and it shows nothing of the air or of the delay.
    let design = Design {
        lamp_noise: false,
        turbulence: false,
        delay_frames: 1.0,
        mirror_rise_us: 0.0,
        mirror_resonance_hz: None,
        ..faultless(config, paced)
    };
    let (mut camera, mut guard, panel) = twin(&design, config, plan)?;
    let mut probe = Probe::new(Viewer::new(&mut camera), &mut guard, plan.mirror().limits.clone(), 1);
    let mut mean_under = |light| {
        panel.set_light(light);
        probe.viewer.mean(AVERAGED, &mut |_, _| ()).map(|frame| frame.mean)
    };
    if config.pixels.dark.is_none() {
        plan.sensor_mut().dark = mean_under(Light::Off)?.into();
    }
    if config.pixels.flat_field.is_none() {
        let flat_field = FlatField::new(&mean_under(Light::Flat)?, &plan.sensor().dark, config.sensor.method);
        ensure!(flat_field.level > 0.0, "the flat field has no light");
        plan.sensor_mut().flat_field = flat_field.factors.into();
    }
    panel.set_light(Light::Lamp);
    probe.flatten()?;
    if plan.sensor().estimator.correlation().is_some() && config.sensor.scene.is_none() {
        let scene = Scene::take(plan, &probe.viewer.raw_frames(1)?, false).about("the simulated sensor")?;
        plan.sensor_mut().estimator = Estimator::Correlation(scene.correlation.into());
    }
    if config.sensor.reference.is_none() {
        plan.sensor_mut().reference =
            Reference::measure(&mut probe.viewer, plan, 1, &mut |_, _| ())?.slopes.into();
    }
    let mut responses = None;
    if let Some(progress) = progress {
        let (mut poked, actuators) = (0, plan.actuators() as u64);
        let mut count = || {
            poked += 1;
            progress(poked, actuators);
        };
        let (poke, reach) = (config.calibration.poke as f32, reach(&design, plan)?);
        responses = Some(probe.responses(plan, poke, reach.as_ref(), &mut count)?);
    }
    plan.set_pixel(own_pixel);
    Ok(responses)
}

/// Gives a plan the modes that `calibrate invert` would have kept. `responses` is `[actuators, slopes]`.
fn keep_modes(plan: &mut Plan, mut modal: Modal, responses: &[f32]) -> Result<()> {
    if let Some(positions) = &plan.mirror().limits.positions {
        modal = modal.sorted_by_turbulence(&Places::given(positions))?;
    }
    let sensed = product(modal.projector.view(), Dense::widen(responses, plan.slopes()).t());
    plan.measured.modes = Some(modal.modes.narrow().into());
    plan.measured.commands_to_modes = Some(sensed.narrow().into());
    plan.measured.slopes_to_modes = Some(modal.projector.narrow().into());
    Ok(())
}

/// Films the loop once it has settled. Played back, the frames lead to the commands that they were made with,
/// so they saturate nothing although they cannot respond.
pub fn film(config: &Config, plan: &Plan) -> Result<Vec<Movie>> {
    const SETTLING: usize = 100;
    const FRAMES: usize = 500;
    let mut design = faultless(config, true);
    for camera in &mut design.cameras {
        camera.spots.take_if(|spots| *spots == Spots::Auto);
    }
    let Instrument { sensors, mirrors, .. } =
        Instrument::new(&design, config.r#loop.period(), Timing::Lockstep)?;
    let mirrors = mirrors.into_iter().map(|mirror| Box::new(mirror) as _).collect();
    let mut on_cpu = config.clone();
    on_cpu.r#loop =
        LoopConfig { engine: EngineChoice::Cpu, rate_hz: config.r#loop.rate_hz, ..Default::default() };
    let mut stepper = Stepper::new(sensors, mirrors, &on_cpu, plan)?;
    stepper.switch(Switch::Close)?;
    let mut frames = vec![Vec::new(); stepper.cameras.len()];
    for number in 0..SETTLING + FRAMES {
        stepper.servo.prepare();
        let (_, set) = stepper.take_frames(0)?;
        for ((frames, camera), slot) in
            frames.iter_mut().zip(&stepper.cameras).zip(set.slots).filter(|_| number >= SETTLING)
        {
            frames.push(camera.ring().view(slot.into()).to_vec());
        }
    }
    Ok(plan.formats().into_iter().zip(frames).map(|(format, frames)| Movie::new(format, frames)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Origin, Preset};
    use crate::rig::{nominal_format, seeded_plan};

    #[test]
    fn poking_far_apart_actuators_at_once_measures_exactly_what_single_pokes_do() {
        let settings = [
            "sim.frame_px=72",
            "sim.lenslet_pitch_px=4.2",
            "sim.lenslet_rotation_deg=3",
            "sim.mirror_flip=y",
            "sim.mirror_rotation_deg=20",
            "sim.dead_actuators=[50]",
            "sim.light=lamp",
            "sim.turbulence=false",
            "mirror.dead=[7]",
            "mirror.slaves=[{ actuator = 0, masters = [1, 200] }]",
        ];
        let config = Config::load(&Origin::Preset(Preset::Lab), &settings.map(String::from)).unwrap();
        let plan = seeded_plan(&config, &[nominal_format(&config).unwrap()]).unwrap();
        let design = faultless(&config, true);
        let measure = |reach: Option<&Reach>| {
            let (mut camera, mut guard, _) = twin(&design, &config, &plan).unwrap();
            let mut probe = Probe::new(Viewer::new(&mut camera), &mut guard, plan.mirror().limits.clone(), 2);
            probe.responses(&plan, 0.005, reach, &mut || ()).unwrap()
        };
        let singly = measure(None);
        assert!(measure(Some(&reach(&design, &plan).unwrap().unwrap())) == singly);
        let silent = |actuator: &usize| singly[actuator * 408..][..408].iter().all(|&slope| slope == 0.0);
        assert_eq!((0..228).filter(silent).collect::<Vec<_>>(), [0, 7, 50]);
    }
}
