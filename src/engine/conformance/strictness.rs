//! Tests that the reference is strict enough to reject wrong results.

use super::*;

/// The portable engine's command and slopes, in a first step.
fn first_step(rig: RandomRig, plan: &Plan, pixels: &[u8]) -> (Vec<f32>, Vec<f32>) {
    let make =
        |plan: &Plan, rings: &[FrameRing]| cpu::build(plan, rings, cpu::Simd::available()[0], &[]).unwrap();
    let mut trial = EngineTrial::of(&make, rig, plan.clone(), 1);
    let slopes = trial.step_on(pixels);
    (trial.state.sent, slopes)
}

fn expected_first_step(plan: &Plan, pixels: &[u8], slopes: &[f32]) -> reference::ExpectedStep {
    let flat = &plan.mirror().limits.flat;
    reference::step(plan, (pixels, 0), &LawState::at(flat), &LawInputs::at(flat, true), slopes)
}

#[test]
fn the_reference_is_strict_enough_to_see_one_wrong_column() {
    let (rig, plan) = (RandomRig::new(0), RandomRig::new(0).plan());
    let pixels = rig.frame(&mut random(1));
    let (_, slopes) = first_step(rig, &plan, &pixels);
    let lit = slopes.iter().position(|&slope| slope != 0.0).unwrap();
    let mut offset = plan.sensor().offset.to_vec();
    offset[lit] += 0.1;
    let (wrong, wrong_slopes) = first_step(
        rig,
        &plan.with_sensor(SensorPlan { offset: offset.into(), ..plan.sensor().clone() }),
        &pixels,
    );
    // The command is seen to be wrong whichever slopes the engine reports.
    for told in [&slopes, &wrong_slopes] {
        assert!(first_mismatch(&expected_first_step(&plan, &pixels, told).command, &wrong).is_some());
    }
}

#[test]
fn a_window_at_the_edge_of_darkness_excuses_no_command_and_no_slope_beyond_its_window() {
    let (rig, plan, pixels) = at_the_edge_of_darkness();
    let (command, slopes) = first_step(rig, &plan, &pixels);
    let expected = expected_first_step(&plan, &pixels, &slopes);
    assert!(expected.slopes[0].tolerance > 0.5 && !expected.is_vague);
    let first_wrong = |expected, right: &[f32], index: usize, error: f32| {
        let mut wrong = right.to_vec();
        wrong[index] += error;
        first_mismatch(expected, &wrong).map(|mismatch| mismatch.0)
    };
    for actuator in 0..command.len() {
        assert_eq!(first_wrong(&expected.command, &command, actuator, 1e-5), Some(actuator));
    }
    assert_eq!(first_wrong(&expected.slopes, &slopes, 1, 1e-4), Some(1));
    // The spot is on the first pixel of its window, and this puts it outside.
    assert_eq!(first_wrong(&expected.slopes, &slopes, 0, -0.1), Some(0));
    assert!(expected_first_step(&plan, &[10; 9], &slopes).is_vague);
}

#[test]
fn a_window_at_the_flux_floor_may_be_dark_or_right_and_nothing_else() {
    let (rig, plan, _) = at_the_edge_of_darkness();
    let geometry = Geometry::new(rig.format(), rig.readout, plan.sensor().geometry.sites.clone()).unwrap();
    let plan = plan.with_sensor(SensorPlan { flux_floor: 100.0, ..SensorPlan::plain(geometry) });
    let pixels = [25, 0, 75, 0, 0, 0, 0, 0, 0];
    let admitted = [0.5, 0.0, 0.25].map(|slope| {
        let slopes = [slope, 0.0, 0.0, 0.0, 0.0, 0.0];
        first_mismatch(&expected_first_step(&plan, &pixels, &slopes).slopes, &slopes).is_none()
    });
    assert_eq!(admitted, [true, true, false]);
}
