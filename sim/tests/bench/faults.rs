//! Each fault starts at its frame, and does what it says.

use strehl_hw::Mirror;
use strehl_sim::{Design, Fault, Light, Spots};

use crate::controller::SimpleController;
use crate::rig::{DrivenBench, assert_near, small};

fn sound() -> Design {
    Design { delay_frames: 1.0, ..small(Spots::Gaussian) }
}

/// Returns a bench whose next frame is its first faulty one, and its twin without the fault. Until then the
/// two must give the same frames.
fn at_first_faulty_frame(fault: Fault) -> [DrivenBench; 2] {
    let faulty = Design { fault: Some(fault), fault_frame: 3, ..sound() };
    let mut rigs = [faulty, sound()].map(|design| DrivenBench::new(&design, Light::Star));
    for light in [Light::Off, Light::Star, Light::Lamp, Light::Star, Light::Flat, Light::Star] {
        let [ours, twins] = rigs.each_mut().map(|rig| {
            rig.bench.panel.set_light(light);
            let frame = rig.frame();
            rig.bend(|[x, _]| 0.001 * x);
            frame
        });
        assert!(ours == twins);
    }
    rigs
}

#[test]
fn lost_light_leaves_only_the_dark() {
    let [mut rig, _] = at_first_faulty_frame(Fault::LostLight);
    let frame = rig.frame();
    assert_near(frame.iter().sum::<f64>() / frame.len() as f64, 100.0, 0.5);
}

#[test]
fn a_silent_camera_withholds_every_star_frame() {
    let [mut rig, _] = at_first_faulty_frame(Fault::CameraSilence);
    assert!((0..5).all(|_| rig.try_frame().is_none()));
}

#[test]
fn a_wrong_sign_makes_a_command_act_as_its_opposite() {
    let [mut rig, mut twin] = at_first_faulty_frame(Fault::WrongSign);
    twin.bend(|[x, _]| -0.001 * x);
    assert!(rig.frame() == twin.frame());
}

#[test]
fn a_failed_mirror_refuses_commands() {
    let [mut rig, _] = at_first_faulty_frame(Fault::MirrorError);
    rig.frame();
    assert!(rig.bench.mirror.send(&[0.0; 69]).is_err());
}

#[test]
fn a_slow_mirror_still_obeys_and_an_engine_hang_is_not_the_benchs_business() {
    for fault in [Fault::SlowMirror, Fault::EngineHang] {
        let [ours, twins] = at_first_faulty_frame(fault).map(|mut rig| {
            rig.frame();
            rig.bend(|[_, y]| 0.002 * y);
            rig.frame()
        });
        assert!(ours == twins);
    }
}

#[test]
fn the_overload_saturates_many_actuators_where_turbulence_saturates_none() {
    let design = Design {
        fault: Some(Fault::Saturation),
        fault_frame: 100,
        spots: Spots::Gaussian,
        ..Design::default()
    };
    let (mut controller, mut rig) =
        (SimpleController::calibrated(&design), DrivenBench::new(&design, Light::Star));
    let mut saturated_after = |frames| {
        controller.run(&mut rig, frames);
        controller.command.iter().filter(|value| value.abs() > 0.99).count() as f64 / 228.0
    };
    assert_eq!(saturated_after(100), 0.0);
    assert_near(saturated_after(250), 0.5, 0.2);
}
