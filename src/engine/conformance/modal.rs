//! What every engine must do with the modal law.

use super::*;
use crate::engine::Continuity;
use crate::pipeline::modal::{ModeFilter, Section};

fn trial_of(make: &Make, rig: RandomRig, blocks: usize) -> EngineTrial {
    let plan = rig.plan();
    let modes = 1 + rig.seed as usize * 7 % rig.actuators.min(70);
    EngineTrial::of(make, rig, plan.with_random_modal_law(modes, rig.seed), blocks)
}

/// The largest move of an actuator in each of some steps on one frame.
fn moves(trial: &mut EngineTrial, pixels: &[u8], steps: usize) -> Vec<f32> {
    let step = |_| {
        let before = trial.state.sent.clone();
        trial.step_on(pixels);
        before.iter().zip(&trial.state.sent).map(|(before, after)| (after - before).abs()).fold(0.0, f32::max)
    };
    (0..steps).map(step).collect()
}

pub fn modal_laws_match_the_reference(make: &Make) {
    for seed in 0..16 {
        let rig = RandomRig { followers: seed % 3 == 0, sites: 40 + seed as usize, ..RandomRig::new(seed) };
        let mut trial = trial_of(make, rig, 1 + seed as usize % 3);
        trial.steps(6);
        trial.alter = |command| command.iter_mut().step_by(3).for_each(|value| *value = 0.3 + 0.4 * *value);
        trial.steps(6);
    }
}

/// The reference takes each step's memory from the engine. This holds that memory to the filters' own definition.
pub fn the_filters_remember_what_their_definition_says(make: &Make) {
    let rig = RandomRig { actuators: 30, sites: 20, ..RandomRig::new(3) };
    let unlimited = Limits::load(&Default::default(), rig.actuators, None).unwrap();
    let mut trial =
        EngineTrial::of(make, rig, rig.plan().with_limits(unlimited.into()).with_random_modal_law(12, 3), 1);
    let law = trial.plan.modal.clone().unwrap();
    let (count, delay) = (law.basis.count, law.delay_frames.unwrap());
    let measure = |matrix: &[f32], values: &[f32]| -> Vec<f64> {
        let row = |row: &[f32]| row.iter().zip(values).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
        matrix.chunks(values.len()).map(row).collect()
    };
    // Frames before the first are at rest.
    let (mut inputs, mut amounts) = (vec![vec![0.0]; count], vec![vec![0.0; count]; 8]);
    for frame in 0..200 {
        let slopes = trial.step_on(&trial.rig.frame(&mut random(frame)));
        let (seen, ago) =
            (measure(&law.basis.from_slopes, &slopes), |age: usize| &amounts[amounts.len() - age]);
        let now = measure(&law.basis.from_commands, &trial.state.integrator);
        for (mode, filter) in law.filters.iter().enumerate() {
            let delayed = (1.0 - delay.fract()) * ago(delay as usize)[mode]
                + delay.fract() * ago(delay as usize + 1)[mode];
            inputs[mode].push(seen[mode] - f64::from(filter.pseudo_open_loop) * delayed);
            let kept =
                f64::from(filter.leak) * ago(1)[mode].clamp((-filter.limit).into(), filter.limit.into());
            let wanted = kept - f64::from(filter.gain) * filter.filtered(&inputs[mode]).last().unwrap();
            assert!(
                (now[mode] - wanted).abs() < 1e-5,
                "mode {mode} is {} in frame {frame}, and not {wanted}",
                now[mode]
            );
        }
        amounts.push(now);
    }
}

pub fn a_modal_law_comes_changes_and_goes_between_two_frames(make: &Make) {
    let rig = RandomRig { sites: 50, ..RandomRig::new(5) };
    let mut trial = EngineTrial::new(make, rig, 2);
    for (seed, modes) in [3, 1, 0, 9, 9].into_iter().enumerate() {
        trial.steps(3);
        let plain = Plan { modal: None, matrix: rig.matrix(seed as u64), ..trial.plan.clone() };
        trial.adopt(if modes == 0 {
            plain
        } else {
            plain.with_random_modal_law(modes.min(rig.actuators), seed as u64)
        });
        trial.steps(3);
        trial.feed(&rig.frame(&mut random(99)));
        finish(&mut *trial.engines[0].0);
        trial.engines[0].0.settle(Verdict::Discarded);
        trial.engines.iter_mut().for_each(|(engine, _)| engine.lose_frames(13 * seed as u64 + 1));
    }
}

pub fn a_new_filter_takes_over_without_a_jump(make: &Make) {
    let rig = RandomRig { actuators: 20, sites: 20, ..RandomRig::new(0) };
    let (plan, dark) = (rig.plan().with_law(0.0, 1.0), vec![0; rig.format().bytes()]);
    let resonance = Section { b: [1.0, -1.8, 0.9], a: Section::poles(0.03, 0.99) };
    let predictor =
        ModeFilter { pseudo_open_loop: 1.0, taps: vec![2.5, -1.0, -0.5], ..ModeFilter::integrator(1.0, 0.0) };
    let with_resonance = ModeFilter { sections: vec![resonance], ..predictor.clone() };
    let exact = ModeFilter { gain: with_resonance.response(0.0).re.recip() as f32, ..with_resonance };
    let mut trial = EngineTrial::of(make, rig, plan.clone(), 1);
    trial.state.integrator.fill(0.05);
    trial.state.sent.iter_mut().for_each(|sent| *sent += 0.05);
    trial.restore();
    trial.step_on(&dark);
    // With no residual, a predictor that passes a constant has no reason to move the mirror.
    for filter in [predictor, exact] {
        trial.adopt(plan.with_modal_law(vec![filter; 4]));
        assert!(moves(&mut trial, &dark, 100).iter().all(|&moved| moved < 1e-5));
    }
    // A limit of zero takes all 0.05 away, but only by degrees.
    trial.adopt(plan.with_modal_law(vec![ModeFilter { limit: 0.0, ..ModeFilter::integrator(0.3, 1.0) }; 4]));
    assert!(moves(&mut trial, &dark, 64).iter().all(|&moved| moved < 0.1 * 0.05));
    assert!(trial.state.integrator.iter().all(|value| value.abs() < 1e-6));
}

pub fn a_memory_that_overflows_starts_afresh(make: &Make) {
    let rig = RandomRig { actuators: 20, sites: 20, ..RandomRig::new(0) };
    let filter = ModeFilter { taps: vec![1.0, 1e9], ..ModeFilter::integrator(1e-9, 1.0) };
    let mut trial = EngineTrial::of(make, rig, rig.plan().with_modal_law(vec![filter; 4]), 1);
    trial.steps(3);
    trial.state.modal.memory.fill(3e38);
    trial.restore();
    let slot = trial.feed(&rig.frame(&mut random(1)));
    trial.engines[1].0.ring(slot, rig.height);
    for (engine, _) in &mut trial.engines {
        finish(&mut **engine);
        engine.settle(Verdict::AsComputed);
        engine.await_state(&mut patience()).unwrap();
        assert_eq!(engine.state().integrator, trial.state.integrator);
        assert_eq!(engine.state().modal.progress.continuity, Continuity::Interrupted);
    }
    trial.state = trial.engines[1].0.state().clone();
    trial.steps(3);
}

/// It has more modes than a small card has warps, and goes several times round the ring of its memory.
pub fn a_large_modal_law_stays_right_for_long(make: &Make) {
    for (actuators, modes, steps) in [(1_100, 700, 3), (2_100, 130, 3), (150, 129, 300)] {
        let rig =
            RandomRig { width: 99, height: 80, sites: 300, actuators, followers: true, ..RandomRig::new(0) };
        let mut trial = EngineTrial::of(make, rig, rig.plan().with_random_modal_law(modes, 1), 2);
        for lost in [0, 1, 5] {
            trial.engines.iter_mut().filter(|_| lost > 0).for_each(|(engine, _)| engine.lose_frames(lost));
            trial.steps(steps);
        }
    }
}
