//! The delay, and what stays the same from run to run.

use strehl_hw::{FrameSource, Mirror};
use strehl_sim::{Design, Light, Spots, Timing};

use crate::rig::{DrivenBench, assert_near, ideal, pyramid, small};

/// How many exposures it takes until a command shows.
fn exposures_until_seen(delay_frames: u8, timing: Timing) -> usize {
    let design = Design { delay_frames: delay_frames.into(), ..small(Spots::Auto) };
    let mut rig = DrivenBench::timed(&design, Light::Lamp, timing);
    let still = rig.frame();
    rig.bend(|[x, _]| 0.01 * x);
    1 + rig.frames(10).iter().position(|frame| *frame != still).unwrap()
}

#[test]
fn in_lockstep_a_command_shows_after_the_whole_delay() {
    assert_eq!([1, 2, 5].map(|delay| exposures_until_seen(delay, Timing::Lockstep)), [1, 2, 5]);
}

#[test]
fn a_paced_bench_adds_only_the_delay_that_the_camera_does_not() {
    let seen =
        |expose_ahead| [1, 2, 3, 5].map(|delay| exposures_until_seen(delay, Timing::Paced { expose_ahead }));
    assert_eq!(seen(false), [1, 1, 2, 4]);
    assert_eq!(seen(true), [1, 1, 1, 3]);
}

#[test]
fn a_fraction_of_a_frames_delay_splits_a_step_between_two_frames() {
    let mut rig =
        DrivenBench::new(&Design { delay_frames: 2.3, ..ideal(small(Spots::Gaussian)) }, Light::Lamp);
    rig.bend(|[x, _]| 0.01 * x);
    let moved: Vec<_> = rig.frames(5).iter().map(|frame| rig.signals(frame)[25][0]).collect();
    for (now, share) in moved.iter().zip([0.0, 0.7, 1.0, 1.0]) {
        assert_near(now / moved[4], share, 0.003);
    }
}

#[test]
fn a_seed_decides_every_frame() {
    for design in [small(Spots::Diffractive), small(Spots::Gaussian), pyramid()] {
        let run = |seed| {
            let mut rig = DrivenBench::new(&Design { seed, ..design.clone() }, Light::Star);
            rig.bend(|[_, y]| 0.01 * y);
            (rig.frames(4), rig.bench.panel.score())
        };
        assert!(run(7) == run(7) && run(7).0 != run(8).0);
    }
}

#[test]
fn the_timing_chooses_the_spots_unless_the_design_does() {
    let paced = Timing::Paced { expose_ahead: false };
    for (design, timing, model, name) in [
        (small(Spots::Auto), Timing::Lockstep, "diffractive", "sim (diffractive spots)"),
        (small(Spots::Auto), paced, "gaussian", "sim (gaussian spots)"),
        (small(Spots::Diffractive), paced, "diffractive", "sim (diffractive spots)"),
        (Design { spots: Spots::Gaussian, ..pyramid() }, paced, "diffractive", "sim (pyramid)"),
    ] {
        let sensor = DrivenBench::timed(&design, Light::Star, timing).bench.sensor;
        assert_eq!((sensor.spot_model(), sensor.device().name.as_str()), (model, name));
    }
}

#[test]
fn the_mirror_keeps_its_last_good_command() {
    let mut mirror = DrivenBench::new(&small(Spots::Auto), Light::Star).bench.mirror;
    let mut shape = [1.0; 69];
    assert_eq!((mirror.read_back(&mut shape), shape), (Ok(true), [0.0; 69]));
    mirror.send(&[0.25; 69]).unwrap();
    assert!(mirror.send(&[f32::NAN; 69]).is_err() && mirror.send(&[0.0; 68]).is_err());
    assert_eq!((mirror.read_back(&mut shape), shape), (Ok(true), [0.25; 69]));
}

#[test]
fn the_sparse_score_of_a_paced_bench_agrees_with_the_full_one() {
    let [full, sparse] = [Timing::Lockstep, Timing::Paced { expose_ahead: false }].map(|timing| {
        let mut rig =
            DrivenBench::timed(&Design { r0_m: 0.5, ..small(Spots::Gaussian) }, Light::Star, timing);
        rig.frames(400);
        rig.bench.panel.score().unwrap()
    });
    assert_near(sparse.open, full.open, 0.01);
    assert_near(sparse.open_rms_nm / full.open_rms_nm, 1.0, 0.02);
}
