//! A bench with flaws in its lenslets, its mirror and its detector.

use strehl_hw::Mirror;
use strehl_sim::{Design, Flip, Light, Sites, Spots};

use crate::rig::{DrivenBench, assert_near, crooked, ideal, small};

const MODELS: [Spots; 2] = [Spots::Diffractive, Spots::Gaussian];

fn turned([x, y]: [f64; 2], degrees: f64) -> [f64; 2] {
    let (sin, cos) = degrees.to_radians().sin_cos();
    [cos * x - sin * y, sin * x + cos * y]
}

fn windows(rig: &DrivenBench) -> Vec<[u32; 4]> {
    let Sites::Windows(windows) = &rig.layout.sites else { panic!("not windows") };
    windows.clone()
}

/// The middle 4 x 4 of 8 x 8 lenslets, which are fully lit.
fn inner(spots: Spots, lenslet_rotation_deg: f64) -> Design {
    ideal(Design {
        frame_px: 80,
        windows: 16,
        actuators: 81,
        lenslet_pitch_px: Some(10.37),
        lenslet_rotation_deg,
        lenslet_shift_px: [3.2, -1.7],
        ..small(spots)
    })
}

#[test]
fn spots_lie_on_the_turned_lattice_each_in_a_window_of_its_own() {
    for (spots, degrees) in MODELS.into_iter().flat_map(|spots| [0.0, 3.0, -31.0].map(|deg| (spots, deg))) {
        let mut rig = DrivenBench::new(&inner(spots, degrees), Light::Lamp);
        let (frame, windows) = (rig.frame(), windows(&rig));
        for (number, (signal, &[x0, y0, side, _])) in rig.signals(&frame).iter().zip(&windows).enumerate() {
            let [x, y] = turned([number % 4, number / 4].map(|cell| (cell as f64 - 1.5) * 10.37), degrees);
            let middle = f64::from(side - 1) / 2.0;
            // A window cuts off the wings of a diffractive spot, which takes a tenth off its offset.
            let tolerance = if spots == Spots::Gaussian { 0.003 } else { 0.05 };
            assert_near(f64::from(x0) + middle + signal[0], 39.5 + 3.2 + x, tolerance);
            assert_near(f64::from(y0) + middle + signal[1], 39.5 - 1.7 + y, tolerance);
            let overlapping =
                windows.iter().filter(|[x, y, ..]| x.abs_diff(x0) < side && y.abs_diff(y0) < side);
            assert_eq!(overlapping.count(), 1);
        }
        assert_near(frame.iter().sum::<f64>() / (16.0 * 8000.0), 0.98, 0.03);
    }
}

#[test]
fn a_turned_array_turns_the_motion_of_its_spots() {
    for spots in MODELS {
        let [straight, crooked] = [0.0, 20.0].map(|degrees| {
            let mut rig = DrivenBench::new(&inner(spots, degrees), Light::Lamp);
            let [push, pull] = [0.01, -0.01].map(|tip| {
                rig.bend(|[x, _]| tip * (x - 4.0));
                let frame = rig.frame();
                rig.signals(&frame)
            });
            [0, 1].map(|axis| push.iter().zip(&pull).map(|(a, b)| a[axis] - b[axis]).sum::<f64>() / 16.0)
        });
        assert!(straight[0] > 0.5);
        (0..2).for_each(|axis| assert_near(crooked[axis], turned(straight, 20.0)[axis], 0.02));
    }
}

/// Where the sensor sees the actuator at `[5, 3]`, in pitches from the middle of the pupil. The squared
/// slopes of a round bump are centred on its top.
fn seen_at(design: Design) -> [f64; 2] {
    let fine = Design { frame_px: 128, windows_across: 16, windows: 208, ..design };
    let mut rig = DrivenBench::new(&ideal(fine), Light::Lamp);
    rig.bend(|at| if at == [5.0, 3.0] { 0.02 } else { 0.0 });
    let frame = rig.frame();
    let weights: Vec<_> = rig.signals(&frame).iter().map(|[x, y]| x * x + y * y).collect();
    [0, 1].map(|axis| {
        let places = windows(&rig).into_iter().map(|window| f64::from(window[axis]) / 16.0 - 3.75);
        places.zip(&weights).map(|(place, weight)| place * weight).sum::<f64>() / weights.iter().sum::<f64>()
    })
}

#[test]
fn the_mirror_is_flipped_then_turned_then_shifted() {
    for (mirror_flip, flipped) in [(Flip::None, [1.0, -1.0]), (Flip::X, [-1.0, -1.0]), (Flip::Y, [1.0, 1.0])]
    {
        for (mirror_rotation_deg, mirror_shift_pitches) in [(0.0, [0.3, -0.6]), (70.0, [-0.4, 0.2])] {
            let design =
                Design { mirror_flip, mirror_rotation_deg, mirror_shift_pitches, ..small(Spots::Gaussian) };
            let (seen, expected) = (seen_at(design), turned(flipped, mirror_rotation_deg));
            (0..2)
                .for_each(|axis| assert_near(seen[axis], expected[axis] + mirror_shift_pitches[axis], 0.05));
        }
    }
}

/// For each actuator, the windows whose spots its poke moves.
fn moved_windows(design: &Design) -> Vec<Vec<usize>> {
    let mut rig = DrivenBench::new(&ideal(design.clone()), Light::Lamp);
    let frame = rig.frame();
    let still = rig.signals(&frame);
    let moved = |actuator: usize| {
        let command: Vec<_> =
            (0..design.actuators).map(|at| if at == actuator { 0.02 } else { 0.0 }).collect();
        rig.bench.mirror.send(&command).unwrap();
        let frame = rig.frame();
        let signals = rig.signals(&frame);
        (0..still.len()).filter(|&window| signals[window] != still[window]).collect()
    };
    (0..design.actuators).map(moved).collect()
}

#[test]
fn only_dead_actuators_move_nothing_and_none_moves_a_spot_beyond_its_reach() {
    let design = crooked(Spots::Gaussian);
    let (moved, reach) = (moved_windows(&design), design.reach().unwrap().unwrap());
    let still: Vec<_> = (0..design.actuators).filter(|&actuator| moved[actuator].is_empty()).collect();
    assert_eq!(still, design.dead_actuators);
    for (moved, reach) in moved.iter().zip(&reach) {
        assert!(reach.len() <= 49 && moved.iter().all(|window| reach.contains(window)));
    }
}

#[test]
fn a_mirror_that_does_not_respond_takes_commands_and_moves_nothing() {
    let design = Design { mirror_responds: false, ..small(Spots::Gaussian) };
    assert!(moved_windows(&design).iter().all(Vec::is_empty));
}

#[test]
fn hot_pixels_have_their_dark_current_and_its_shot_noise() {
    let design = Design { hot_pixels: 400, read_noise_e: 0.0, ..ideal(small(Spots::Diffractive)) };
    let frames = DrivenBench::new(&design, Light::Off).frames(10);
    let places = |frame: &[f64]| (0..frame.len()).filter(|&at| frame[at] > 0.0).collect::<Vec<_>>();
    assert_eq!((places(&frames[0]).len(), places(&frames[0])), (400, places(&frames[9])));
    let hot: Vec<_> = frames.concat().into_iter().filter(|&counts| counts > 0.0).collect();
    assert_near(hot.iter().sum::<f64>() / 4000.0, 2000.0, 5.0);
    // A hot pixel has 500 electrons of 4 counts each.
    assert_near(
        hot.iter().map(|counts| (counts - 2000.0).powi(2)).sum::<f64>() / 4000.0,
        16.0 * 500.0,
        600.0,
    );
}

#[test]
fn a_noisy_lamp_has_the_variance_of_its_photons() {
    let design = Design { lamp_noise: true, read_noise_e: 0.0, ..ideal(small(Spots::Diffractive)) };
    let exact = DrivenBench::new(&Design { lamp_noise: false, ..design.clone() }, Light::Lamp).frame();
    let noisy = DrivenBench::new(&design, Light::Lamp).frames(40).concat();
    let squares: f64 =
        noisy.iter().zip(exact.iter().cycle()).map(|(noisy, exact)| (noisy - exact).powi(2)).sum();
    assert_near(squares / 40.0 / exact.iter().sum::<f64>(), 4.0, 0.2);
}
