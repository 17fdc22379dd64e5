//! Layers and mirrors at altitude, seen from several directions.

use strehl_hw::Mirror;
use strehl_sim::{CameraDesign, Design, Light};

use crate::controller::SimpleController;
use crate::rig::{ARCSEC, DrivenBench, DrivenInstrument, assert_near, bright};

const ALTITUDE_M: f64 = 10_000.0;
/// The angle that moves the pupil by one lenslet of 0.25 m at that altitude.
const LENSLET_ARCSEC: f64 = 0.25 / ALTITUDE_M / ARCSEC;

/// One camera looks along the axis, and the other two lenslets along x and one back along y.
fn two_stars() -> Design {
    let aside =
        CameraDesign { star_arcsec: Some([2.0 * LENSLET_ARCSEC, -LENSLET_ARCSEC]), ..Default::default() };
    Design { cameras: vec![CameraDesign::default(), aside], ..bright() }
}

fn one_layer(altitude_m: f64, design: Design) -> Design {
    Design {
        layer_weights: vec![1.0],
        layer_altitudes_m: vec![altitude_m],
        wind_m_per_s: vec![10.0],
        wind_deg: vec![30.0],
        ..design
    }
}

/// The most by which a fully lit window of the second camera differs from the first camera's `dx` and `dy` on.
fn mismatch_px(signals: &[Vec<[f64; 2]>], [dx, dy]: [isize; 2]) -> f64 {
    let difference = |(x, y): (isize, isize)| {
        let [axis, aside] = [signals[0][((y + dy) * 8 + x + dx) as usize], signals[1][(y * 8 + x) as usize]];
        (axis[0] - aside[0]).hypot(axis[1] - aside[1])
    };
    (1..4).flat_map(|x| (3..6).map(move |y| (x, y))).map(difference).fold(0.0, f64::max)
}

#[test]
fn a_star_off_the_axis_sees_a_high_layer_shifted_and_the_ground_layer_in_place() {
    for (altitude_m, right, wrong) in [(ALTITUDE_M, [2, -1], [0, 0]), (0.0, [0, 0], [2, -1])] {
        let mut rig = DrivenInstrument::new(&one_layer(altitude_m, two_stars()), Light::Star);
        rig.frames();
        let signals = rig.signals();
        assert_near(mismatch_px(&signals, right), 0.0, 1e-3);
        assert!(mismatch_px(&signals, wrong) > 0.3);
    }
}

#[test]
fn a_poke_of_a_high_mirror_lies_on_the_metapupil_and_shifts_with_the_star() {
    // The metapupil is 2 m + 2 * 0.75 m wide, so its eight actuators are 0.5 m apart.
    let design = Design {
        mirror_altitude_m: ALTITUDE_M,
        field_arcsec: 3.0 * LENSLET_ARCSEC,
        actuators_across: 8,
        actuators: 64,
        ..two_stars()
    };
    let mut rig = DrivenInstrument::new(&design, Light::Lamp);
    let mut command = [0.0; 64];
    command[3 * 8 + 4] = 0.2;
    rig.instrument.mirrors[0].send(&command).unwrap();
    let signals = rig.signals();
    assert_near(mismatch_px(&signals, [2, -1]), 0.0, 1e-3);
    // The actuator is at (0.25 m, -0.25 m): the corner between columns 4 and 5 and between rows 2 and 3.
    let (before, after) = (signals[0][2 * 8 + 4], signals[0][3 * 8 + 5]);
    assert!(before[0] > 0.3);
    for other in [before[1], -after[0], -after[1]] {
        assert_near(other, before[0], 1e-3);
    }
    let reach = design.part(1, 0).reach().unwrap().unwrap();
    let mut moved = (0..64).filter(|&window| signals[1][window][0].abs() > 1e-4);
    assert!(moved.all(|window| reach[3 * 8 + 4].contains(&window)));
}

/// Over 1 m, von Karman turbulence with r0 = 0.5 m and L0 = 10 m has a structure function of 7.3 square radians
/// at 500 nm, or (215 nm)². That is all that a correction of the axis can leave 1 m aside; piston takes some of it.
#[test]
fn correcting_the_axis_leaves_more_error_further_from_it() {
    let design = Design {
        r0_m: 0.5,
        windows: 52,
        science_arcsec: [0.0, 1.0, 4.0].map(|lenslets| [lenslets * LENSLET_ARCSEC, 0.0]).into(),
        ..bright()
    };
    let scores = |altitude_m: f64| {
        let design = one_layer(altitude_m, design.clone());
        let mut rig = DrivenBench::new(&design, Light::Star);
        assert_eq!(rig.bench.panel.scores(), []);
        SimpleController::calibrated(&design).run(&mut rig, 1000);
        assert_eq!(rig.bench.panel.score(), Some(rig.bench.panel.scores()[0]));
        rig.bench.panel.scores()
    };
    let (high, ground) = (scores(ALTITUDE_M), scores(0.0));
    assert!(high[0].closed > high[1].closed && high[1].closed > high[2].closed + 0.1, "{high:?}");
    assert_near(high[2].closed_rms_nm, 185.0, 45.0);
    assert_eq!(ground, [high[0]; 3]);
}
