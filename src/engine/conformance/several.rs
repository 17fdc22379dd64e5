//! What every engine must do with several sensors and mirrors.

use super::*;
use crate::config::Config;
use crate::pipeline::{MirrorPlan, Offloads, OpenLoop};

/// Joins the sensors and the mirrors of some rigs. Each sensor reads the camera that `camera` gives it.
fn joined(rigs: &[RandomRig], camera: fn(usize) -> usize) -> Plan {
    let plans: Vec<_> = rigs.iter().map(RandomRig::plan).collect();
    let sensors = plans
        .iter()
        .enumerate()
        .map(|(number, plan)| SensorPlan { camera: camera(number), ..plan.sensor().clone() });
    let own_law = |(number, plan): (usize, &Plan)| MirrorPlan {
        gain: (number > 0).then_some(0.2 * number as f32),
        leak: (number == 1).then_some(1.0),
        ..plan.mirror().clone()
    };
    let (slopes, actuators) =
        (plans.iter().map(Plan::slopes).sum::<usize>(), plans.iter().map(Plan::actuators).sum());
    let whole = RandomRig { faint: true, pyramid: true, sites: slopes, actuators, ..rigs[0] };
    Plan::of_parts(
        sensors.collect(),
        whole.matrix(1),
        plans[0].law,
        plans.iter().enumerate().map(own_law).collect(),
    )
}

pub fn several_sensors_and_mirrors_match_the_reference(make: &Make) {
    for seed in 0..6 {
        let rig = |part: u64| RandomRig {
            faint: (seed + part).is_multiple_of(3),
            followers: part == 1,
            ..RandomRig::new(3 * seed + 5 * part)
        };
        let rigs: Vec<_> = (0..[2, 3, 8][seed as usize % 3]).map(rig).collect();
        let mut plan = joined(&rigs, |sensor| sensor);
        // An engine need take a push only if its plan has an offload.
        let offload = "offload = [{ from = 'a', to = 'b', hz = 1 }]\n[mirrors.a]\n[mirrors.b]";
        plan.offloads.list = Offloads::listed(&Config::parse(offload, "".as_ref()).unwrap());
        let mut trial = EngineTrial::of_several(make, &rigs, plan, 1 + seed as usize);
        trial.steps(2);
        trial.left_out = 2;
        let slopes = trial.step_on(&rigs[0].frame(&mut random(seed)));
        assert!(slopes[trial.plan.sensors[1].columns.clone()].iter().all(|&slope| slope == 0.0));
        trial.left_out = 0;
        trial.alter = |command| command.iter_mut().step_by(3).for_each(|value| *value = 0.3 + 0.4 * *value);
        for frame in 0..3 {
            trial.inputs.push.iter_mut().zip(frame..).for_each(|(push, at)| *push = 0.001 * (at % 7) as f32);
            trial.set_inputs();
            trial.steps(1);
        }
        let mut mirrors = trial.plan.mirrors.to_vec();
        mirrors[0].gain = Some(0.05);
        trial.adopt(Plan { mirrors: mirrors.into(), ..trial.plan.clone() });
        trial.steps(2);
    }
}

pub fn sensors_that_share_a_camera_match_the_reference(make: &Make) {
    let rig = RandomRig { sites: 60, ..RandomRig::new(1) };
    let rigs = [
        rig,
        RandomRig { seed: 2, pyramid: true, ..rig },
        RandomRig { seed: 3, faint: true, actuators: 2, ..rig },
    ];
    let mut trial = EngineTrial::of_several(make, &rigs[..1], joined(&rigs, |_| 0), 3);
    trial.steps(3);
    let mut mirrors = trial.plan.mirrors.to_vec();
    mirrors.iter_mut().for_each(|mirror| (mirror.gain, mirror.leak) = (None, None));
    trial.adopt(Plan { mirrors: mirrors.into(), ..trial.plan.clone() }.with_random_modal_law(9, 1));
    trial.steps(4);
}

pub fn a_pseudo_open_loop_matches_the_reference(make: &Make) {
    for (seed, delay_frames) in [(0, 1.0), (1, 2.3), (2, 5.5)] {
        let rigs = [0, 4].map(|part| RandomRig {
            followers: seed == 1,
            actuators: 30 + 290 * seed as usize,
            ..RandomRig::new(seed + part)
        });
        let rigs = &rigs[..if seed == 0 { 1 } else { 2 }];
        let (mut plan, mut random) = (joined(rigs, |sensor| sensor), random(seed));
        let interaction =
            (0..plan.slopes() * plan.actuators()).map(|_| random.random_range(-0.2..0.2)).collect();
        plan.open_loop = Some(OpenLoop::new(&plan, interaction, delay_frames).into());
        let mut trial = EngineTrial::of_several(make, rigs, plan, 2);
        trial.steps(8);
        trial.alter = |command| command.iter_mut().step_by(3).for_each(|value| *value = 0.3 + 0.4 * *value);
        trial.steps(3);
        trial.engines.iter_mut().for_each(|(engine, _)| engine.lose_frames(2));
        trial.steps(3);
    }
}
