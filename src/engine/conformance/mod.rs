//! One suite for every engine. Each step is held to the f64 reference, and to the bits of the portable
//! CPU engine fed with whole frames.

mod methods;
mod modal;
mod several;
mod strictness;
mod trial;

use std::time::{Duration, Instant};

use methods::*;
use modal::*;
use rand::Rng;
use several::*;
use strehl_hw::{Camera, FrameFormat, FrameRing, PixelType, Progress, Readout, SteppedCamera};
use trial::{EngineTrial, finish, patience};

use super::reference::{self, first_mismatch};
use super::{Built, Engine, LawInputs, LawState, Verdict, Wait, cpu, gpu};
use crate::config::Precision;
use crate::pipeline::{Estimator, Geometry, Limits, Plan, SensorPlan, Sites, Weighting};
use crate::testing::{RandomRig, Slide, projector, random, show, sole_use_of_gpu};

type Make = dyn Fn(&Plan, &[FrameRing]) -> Built;

fn random_rigs_match_the_reference(make: &Make) {
    (0..32).for_each(|seed| EngineTrial::new(make, RandomRig::new(seed), 1).steps(4));
}

fn rigs_with_slaves_and_dead_actuators_match_the_reference(make: &Make) {
    for seed in 64..72 {
        let rig =
            RandomRig { followers: true, actuators: 10 + 37 * (seed as usize % 8), ..RandomRig::new(seed) };
        let mut trial = EngineTrial::of(make, rig, rig.plan().with_gain(20.0), 1 + seed as usize % 3);
        trial.steps(3);
        // Other actuators become the slaves and their masters.
        let limits =
            Limits::load(&RandomRig { seed: seed + 100, ..rig }.mirror(), rig.actuators, None).unwrap();
        trial.state = LawState::at(&limits.flat);
        trial.inputs = LawInputs::at(&limits.flat, true);
        trial.adopt(trial.plan.with_limits(limits.into()));
        trial.restore();
        trial.set_inputs();
        trial.steps(3);
    }
}

fn masters_are_left_for_the_guard_to_limit_and_followers_do_not_integrate(make: &Make) {
    let rig = RandomRig { followers: true, actuators: 100, ..RandomRig::new(0) };
    let mut trial = EngineTrial::of(make, rig, rig.plan().with_gain(1e5), 1);
    trial.steps(1);
    let (limits, state) = (&trial.plan.mirror().limits, &trial.state);
    assert_eq!((limits.slaves.len(), limits.dead.len()), (20, 10));
    for (actuator, is_driven) in limits.driven().into_iter().enumerate() {
        let is_master = limits.slaves.iter().any(|slave| slave.masters.contains(&actuator));
        let moved = (state.sent[actuator] - limits.flat[actuator]).abs();
        assert_eq!((moved > limits.slew, state.integrator[actuator] != 0.0), (is_master, is_driven));
    }
}

/// A plan whose first window has so little light that single precision cannot tell whether it has any.
fn at_the_edge_of_darkness() -> (RandomRig, Plan, Vec<u8>) {
    let rig = RandomRig { width: 9, height: 1, pixel: PixelType::U8, sites: 3, ..RandomRig::new(0) };
    let windows = Sites::Windows(vec![[0, 0, 3, 1], [3, 0, 3, 1], [6, 0, 3, 1]]);
    let sensor = SensorPlan::plain(Geometry::new(rig.format(), rig.readout, windows).unwrap());
    let plan = rig.plan();
    let SensorPlan { reference, offset, .. } = plan.sensor().clone();
    let plan = plan.with_sensor(SensorPlan { threshold: 10f32.next_down(), reference, offset, ..sensor });
    (rig, plan, vec![10, 0, 0, 50, 90, 20, 30, 40, 200])
}

fn a_window_at_the_edge_of_darkness_matches_the_reference(make: &Make) {
    let (rig, plan, pixels) = at_the_edge_of_darkness();
    EngineTrial::of(make, rig, plan, 1).step_on(&pixels);
}

fn the_result_does_not_depend_on_when_rows_arrive(make: &Make) {
    (32..48).for_each(|seed| {
        EngineTrial::new(make, RandomRig::new(seed), [2, 3, 7, 16, 4096][seed as usize % 5]).steps(6)
    });
}

fn the_smallest_and_the_most_lopsided_rigs_work(make: &Make) {
    let rig = RandomRig::new(0);
    for rig in [
        RandomRig { width: 1, height: 1, sites: 1, actuators: 1, ..rig },
        RandomRig { width: 301, height: 203, sites: 3, largest_window: 300, ..rig },
        RandomRig { sites: 1, actuators: 65_536, ..rig },
        RandomRig { width: 509, height: 511, sites: 65_536, largest_window: 3, actuators: 3, ..rig },
        RandomRig { width: 509, height: 511, sites: 9_001, actuators: 5, pyramid: true, ..rig },
    ] {
        EngineTrial::new(make, rig, 3).steps(2);
    }
}

fn a_matrix_too_large_for_any_cache_works(make: &Make) {
    for precision in [Precision::F32, Precision::F16] {
        let rig = RandomRig {
            width: 250,
            height: 199,
            sites: 3_001,
            largest_window: 5,
            actuators: 4_099,
            precision,
            ..RandomRig::new(0)
        };
        EngineTrial::new(make, rig, 5).steps(2);
    }
}

fn a_centroid_is_counted_from_the_windows_centre(make: &Make) {
    let rig = RandomRig { width: 7, height: 5, pixel: PixelType::U8, sites: 2, ..RandomRig::new(0) };
    let windows = Sites::Windows(vec![[1, 1, 4, 3], [3, 0, 4, 3]]);
    let sensor = SensorPlan::plain(Geometry::new(rig.format(), rig.readout, windows).unwrap());
    let plan = rig.plan().with_sensor(SensorPlan { reference: [0.25; 4].into(), ..sensor });
    let mut pixels = [0; 35];
    pixels[3 * 7 + 1] = 200;
    // The second window has no light, so its slopes are zero whatever the reference.
    assert_eq!(EngineTrial::of(make, rig, plan, 1).step_on(&pixels), [-1.5 - 0.25, 0.0, 1.0 - 0.25, 0.0]);
}

fn rigs_for_faint_light_match_the_reference(make: &Make) {
    for seed in 48..64 {
        EngineTrial::new(make, RandomRig { faint: true, ..RandomRig::new(seed) }, 1 + seed as usize % 5)
            .steps(3);
    }
}

/// The signal of a row of six pixels, with no dark, flat field, threshold or reference.
fn signal_of(
    make: &Make,
    pyramid: bool,
    sites: usize,
    sensor: impl Fn(FrameFormat) -> SensorPlan,
    pixels: [u8; 6],
) -> Vec<f32> {
    let rig = RandomRig {
        width: 6,
        height: 1,
        pixel: PixelType::U8,
        sites,
        pyramid,
        faint: true,
        ..RandomRig::new(0)
    };
    EngineTrial::of(make, rig, rig.plan().with_sensor(sensor(rig.format())), 1).step_on(&pixels)
}

fn the_cut_the_weights_and_the_floor_are_as_stated(make: &Make) {
    let sensor = |format| {
        let geometry =
            Geometry::new(format, Readout::TopDown, Sites::Windows(vec![[0, 0, 3, 1], [3, 0, 3, 1]]));
        let weighting = Weighting {
            weights: vec![1.0, 1.0, 2.0, 1.0, 1.0, 1.0],
            peak_fraction: 0.25,
            brightest_pixels: None,
        };
        let estimator = Estimator::WeightedGravity(weighting.into());
        SensorPlan { estimator, flux_floor: 10.0, ..SensorPlan::plain(geometry.unwrap()) }
    };
    // The first window becomes 0, 30, 10 and the second 9, 0, 0, which is under the floor.
    assert_eq!(signal_of(make, false, 2, sensor, [8, 40, 15, 12, 0, 0]), [0.25, 0.0, 0.0, 0.0]);
}

fn pixels_are_shares_of_their_sum(make: &Make) {
    let sensor = |format| {
        let geometry = Geometry::of_pixels(format, Readout::TopDown, [0, 2, 5].into_iter()).unwrap();
        SensorPlan { flux_floor: 10.0, ..SensorPlan::plain(geometry) }
    };
    assert_eq!(signal_of(make, true, 3, sensor, [2, 99, 6, 99, 99, 8]), [0.125, 0.375, 0.5]);
    assert_eq!(signal_of(make, true, 3, sensor, [2, 99, 6, 99, 99, 1]), [0.0; 3]);
}

fn a_frame_without_usable_light_gives_zero_slopes(make: &Make) {
    for (seed, faint) in [(3, false), (7, false), (3, true), (7, true)] {
        let rig = RandomRig { faint, ..RandomRig::new(seed) };
        let mut trial = EngineTrial::new(make, rig, 2);
        for value in [0.0, -1.0, f32::NAN, f32::INFINITY] {
            let slopes = trial.step_on(bytemuck::cast_slice(&vec![value; rig.format().pixels()]));
            assert!(slopes.iter().all(|&slope| slope == 0.0), "{value} in {rig:?}");
        }
    }
}

fn a_saturated_actuator_recovers_in_one_frame(make: &Make) {
    let rig = RandomRig::new(0);
    let mut trial = EngineTrial::of(make, rig, rig.plan().with_law(1e3, 1.0), 1);
    let (pixels, limits) = (rig.frame(&mut random(1)), trial.plan.mirror().limits.clone());
    let saturated = |sent: &[f32]| {
        (0..sent.len()).filter(|&i| sent[i] == limits.min[i] || sent[i] == limits.max[i]).count()
    };
    (0..50).for_each(|_| _ = trial.step_on(&pixels));
    assert_eq!(saturated(&trial.state.sent), rig.actuators);
    trial.adopt(trial.plan.with_gain(-1.0));
    trial.step_on(&pixels);
    assert_eq!(saturated(&trial.state.sent), 0);
}

fn a_discarded_frame_leaves_no_trace(make: &Make) {
    for seed in [0, 5] {
        let mut trial = EngineTrial::new(make, RandomRig::new(seed), 4);
        for _ in 0..5 {
            // Only the engine on trial sees this frame.
            trial.feed(&trial.rig.frame(&mut random(99)));
            finish(&mut *trial.engines[0].0);
            trial.engines[0].0.settle(Verdict::Discarded);
            trial.steps(2);
        }
    }
}

fn an_altered_command_is_absorbed_while_the_base_moves(make: &Make) {
    for rig in [RandomRig::new(1), RandomRig { actuators: 3_001, ..RandomRig::new(4) }] {
        let mut trial = EngineTrial::new(make, rig, 2);
        trial.alter = |command| command.iter_mut().step_by(3).for_each(|value| *value = 0.3 + 0.4 * *value);
        for frame in 0..12 {
            // The engine may see any number of these changes between two frames.
            for _ in 0..frame % 4 {
                trial.inputs.base.rotate_left(1);
                trial.set_inputs();
            }
            trial.steps(1);
        }
    }
}

fn the_law_carries_on_from_a_command_that_replaced_its_own(make: &Make) {
    let (rig, plan) = (RandomRig::new(1), RandomRig::new(1).plan());
    let mut trial = EngineTrial::new(make, rig, 2);
    for frame in 0..8 {
        if frame == 4 {
            trial.adopt(plan.with_random_modal_law(3, 1));
        }
        trial.steps(2);
        let slot = trial.feed(&trial.rig.frame(&mut random(frame)));
        trial.engines[1].0.ring(slot, trial.rig.height);
        let sent: Vec<_> = trial.inputs.base.iter().map(|base| base + 0.0625).collect();
        for (engine, _) in &mut trial.engines {
            finish(&mut **engine);
            engine.settle(Verdict::Replaced(&sent));
            engine.await_state(&mut patience()).unwrap();
        }
        trial.state = trial.engines[0].0.state().clone();
        assert!(
            trial.state.sent == sent
                && trial.state.integrator.iter().all(|value| (value - 0.0625).abs() < 1e-7)
        );
    }
    trial.steps(2);
}

fn a_restored_state_is_carried_on_and_an_open_loop_is_frozen(make: &Make) {
    let mut trial = EngineTrial::new(make, RandomRig::new(1), 1);
    trial.steps(3);
    trial.state.integrator.rotate_left(1);
    trial.restore();
    // This pokes one actuator far into its limit.
    trial.inputs.base[0] += 5.0;
    trial.inputs.closed = false;
    let integrator = trial.state.integrator.clone();
    trial.set_inputs();
    trial.steps(8);
    assert_eq!(
        (&trial.state.integrator, trial.state.sent[0]),
        (&integrator, trial.plan.mirror().limits.max[0])
    );
}

fn a_new_plan_is_used_whole_from_the_next_frame(make: &Make) {
    for rig in [RandomRig::new(2), RandomRig::new(12)] {
        let mut trial = EngineTrial::new(make, rig, 2);
        for seed in 1..7 {
            let other = RandomRig { seed: rig.seed + 100 * seed, ..rig }.plan();
            // A plan that is staged and never adopted changes nothing.
            drop(trial.engines[0].1.stage(&Plan { matrix: rig.matrix(0), ..trial.plan.clone() }));
            trial.steps(1);
            let sensor = trial.plan.sensor().clone();
            let SensorPlan { dark, reference, .. } = other.sensor().clone();
            trial.adopt(match seed % 3 {
                0 => trial
                    .plan
                    .with_gain(0.1 * seed as f32)
                    .with_sensor(SensorPlan { threshold: seed as f32, ..sensor }),
                1 => trial.plan.with_sensor(SensorPlan { dark, reference, ..sensor }),
                _ => Plan { matrix: other.matrix, ..trial.plan.clone() },
            });
            trial.steps(2);
        }
    }
}

fn sites_move_and_the_flux_floor_changes_between_two_frames(make: &Make) {
    for seed in 0..8 {
        let rig = RandomRig {
            sites: 40 + 90 * seed as usize,
            pyramid: seed % 4 == 1,
            faint: seed % 4 == 0,
            ..RandomRig::new(seed)
        };
        let (mut trial, mut random) = (EngineTrial::new(make, rig, 1 + seed as usize % 3), random(seed));
        for _ in 0..4 {
            // Each site goes anywhere, which is more than a loop allows, and changes the order of the columns.
            let (sensor, mut table) =
                (trial.plan.sensor().clone(), trial.plan.sensor().geometry.table().to_vec());
            for site in &mut table {
                *site = match *site {
                    _ if rig.pyramid => {
                        [(); 4].map(|()| random.random_range(0..rig.format().pixels() as u32))
                    }
                    [_, _, width, height] => [
                        random.random_range(0..=rig.width as u32 - width),
                        random.random_range(0..=rig.height as u32 - height),
                        width,
                        height,
                    ],
                };
            }
            let geometry = sensor.geometry.with_table(table, rig.readout).unwrap().into();
            trial.adopt(trial.plan.with_sensor(SensorPlan { geometry, ..sensor }));
            trial.steps(2);
        }
        let (sensor, pixels) = (trial.plan.sensor().clone(), rig.frame(&mut random));
        assert!(trial.step_on(&pixels).iter().any(|&slope| slope != 0.0));
        trial.adopt(trial.plan.with_sensor(SensorPlan { flux_floor: 1e12, ..sensor }));
        assert!(trial.step_on(&pixels).iter().all(|&slope| slope == 0.0));
    }
}

fn an_engine_that_is_revived_in_the_middle_of_a_step_keeps_its_state(make: &Make) {
    let mut trial = EngineTrial::new(make, RandomRig::new(0), 2);
    for rows in [trial.rig.height / 2, trial.rig.height] {
        trial.steps(2);
        let engine = &mut trial.engines[0].0;
        engine.ring(0, rows);
        engine.revive(&mut patience()).unwrap();
    }
    trial.steps(2);
}

/// A small rig with enough sites and actuators for each of several workers to have some of both.
fn long_run_rig() -> RandomRig {
    RandomRig {
        width: 23,
        height: 11,
        sites: 50,
        largest_window: 2,
        actuators: 21,
        followers: true,
        ..RandomRig::new(0)
    }
}

fn a_hundred_thousand_frames_through_reused_buffers_are_all_right(make: &Make) {
    EngineTrial::new(make, RandomRig { sites: 9, ..long_run_rig() }, 1).steps(100_000);
}

macro_rules! suite {
    ($($(#[$attribute:meta])? $engine:ident => $run:expr $(, and $($more:ident)+)?;)*) => {$(
        mod $engine {
            use super::*;
            suite!(@each [$(#[$attribute])?] $run;
                random_rigs_match_the_reference
                rigs_with_slaves_and_dead_actuators_match_the_reference
                masters_are_left_for_the_guard_to_limit_and_followers_do_not_integrate
                a_window_at_the_edge_of_darkness_matches_the_reference
                the_result_does_not_depend_on_when_rows_arrive
                the_smallest_and_the_most_lopsided_rigs_work
                a_matrix_too_large_for_any_cache_works
                a_centroid_is_counted_from_the_windows_centre
                rigs_for_faint_light_match_the_reference
                the_cut_the_weights_and_the_floor_are_as_stated
                pixels_are_shares_of_their_sum
                a_frame_without_usable_light_gives_zero_slopes
                a_saturated_actuator_recovers_in_one_frame
                a_discarded_frame_leaves_no_trace
                an_altered_command_is_absorbed_while_the_base_moves
                the_law_carries_on_from_a_command_that_replaced_its_own
                a_restored_state_is_carried_on_and_an_open_loop_is_frozen
                a_new_plan_is_used_whole_from_the_next_frame
                sites_move_and_the_flux_floor_changes_between_two_frames
                an_engine_that_is_revived_in_the_middle_of_a_step_keeps_its_state
                modal_laws_match_the_reference
                the_filters_remember_what_their_definition_says
                a_modal_law_comes_changes_and_goes_between_two_frames
                a_new_filter_takes_over_without_a_jump
                a_memory_that_overflows_starts_afresh
                brightest_pixels_match_the_reference
                only_the_brightest_pixels_count
                correlations_match_the_reference
                a_new_scene_is_used_from_the_next_frame
                a_window_that_shows_no_clear_shift_is_unlit
                several_sensors_and_mirrors_match_the_reference
                sensors_that_share_a_camera_match_the_reference
                a_pseudo_open_loop_matches_the_reference
                $($($more)+)?
            );
        }
    )*};
    (@each $attributes:tt $run:expr; $($fact:ident)*) => { $(suite!(@one $attributes $run; $fact);)* };
    (@one [$($attribute:tt)*] $run:expr; $fact:ident) => {
        #[test]
        $($attribute)*
        fn $fact() {
            $run(super::$fact)
        }
    };
}

fn on_every_instruction_set(fact: fn(&Make)) {
    for simd in cpu::Simd::available() {
        fact(&move |plan, rings| cpu::build(plan, rings, simd, &[]).unwrap());
    }
}

fn with_workers(fact: fn(&Make)) {
    fact(&|plan, rings| cpu::build(plan, rings, cpu::Simd::best(), &[None; 3]).unwrap());
}

fn on_gpu(multiprocessors: usize) -> impl Fn(fn(&Make)) {
    move |fact| {
        let _gpu = sole_use_of_gpu();
        fact(&move |plan, rings| {
            gpu::build(plan, rings, gpu::GpuOptions { multiprocessors, ..gpu::GpuOptions::on(0) }).unwrap()
        });
    }
}

suite! {
    on_cpu => on_every_instruction_set, and a_hundred_thousand_frames_through_reused_buffers_are_all_right;
    on_cpu_workers => with_workers;
    #[ignore = "needs a GPU"] on_a_gpu => on_gpu(usize::MAX), and a_hundred_thousand_frames_through_reused_buffers_are_all_right
        a_large_modal_law_stays_right_for_long;
    #[ignore = "needs a GPU"] on_a_quarter_of_a_gpu => on_gpu(31), and a_hundred_thousand_frames_through_reused_buffers_are_all_right
        a_large_modal_law_stays_right_for_long;
}

#[test]
#[ignore = "takes some seconds"]
fn a_long_run_with_several_workers_is_all_right() {
    for workers in [2, 3] {
        let make = move |plan: &Plan, rings: &[FrameRing]| {
            cpu::build(plan, rings, cpu::Simd::best(), &vec![None; workers]).unwrap()
        };
        let (mut trial, start) = (EngineTrial::new(&make, long_run_rig(), 2), Instant::now());
        // Where workers must take turns on a core, a frame takes milliseconds, and the run is cut short.
        for _ in 0..1000 {
            trial.steps(100);
            if start.elapsed() > Duration::from_secs(3) {
                break;
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu_the_kernel_exits_without_a_heartbeat_and_is_relaunched_with_its_state() {
    let _gpu = sole_use_of_gpu();
    let heartbeat = Duration::from_millis(20);
    let make = move |plan: &Plan, rings: &[FrameRing]| {
        gpu::build(plan, rings, gpu::GpuOptions { heartbeat, ..gpu::GpuOptions::on(0) }).unwrap()
    };
    let mut trial = EngineTrial::new(&make, RandomRig::new(0), 2);
    for _ in 0..3 {
        trial.steps(3);
        // This returns only when no kernel is running.
        gpu::wait_until_idle(0);
    }
    trial.steps(3);

    // The kernel now exits before each of the modal law's jobs: the start, and the one that follows a verdict.
    trial.adopt(trial.plan.with_random_modal_law(3, 0));
    gpu::wait_until_idle(0);
    trial.alter = |_| gpu::wait_until_idle(0);
    trial.steps(3);
    trial.alter = |_| ();
    gpu::wait_until_idle(0);
    trial.steps(3);
}
