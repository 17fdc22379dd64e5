//! The tip-tilt stage and the pointing error.

use strehl_hw::Mirror;
use strehl_sim::{Design, Flip, Light, MirrorDesign, MirrorKind};

use crate::rig::{ARCSEC, DrivenBench, DrivenInstrument, PERIOD, assert_near, bright};

/// A pixel is 0.75 lambda/d, with lenslets of 0.25 m.
const PIXEL_RAD: f64 = 0.75 * 700e-9 / 0.25;

fn stage() -> Design {
    Design { mirror_kind: MirrorKind::TipTilt, stroke_um: 2.0, windows: 52, turbulence: false, ..bright() }
}

#[track_caller]
fn assert_all_moved(signals: &[[f64; 2]], radians: [f64; 2]) {
    for signal in signals {
        assert_near(signal[0], radians[0] / PIXEL_RAD, 0.005);
        assert_near(signal[1], radians[1] / PIXEL_RAD, 0.005);
    }
}

#[test]
fn a_stage_moves_every_spot_by_its_stroke_over_the_radius() {
    let turned = Design { mirror_flip: Flip::X, mirror_rotation_deg: 90.0, ..stage() };
    for (design, radians) in [(stage(), [1e-6, -0.5e-6]), (turned, [0.5e-6, -1e-6])] {
        let mut rig = DrivenInstrument::new(&design, Light::Lamp);
        rig.instrument.mirrors[0].send(&[0.5, -0.25]).unwrap();
        assert_all_moved(&rig.signals()[0], radians);
    }
}

#[test]
fn a_stage_has_two_actuators_whatever_the_grid_says() {
    let design = Design { actuators: 0, actuators_across: 0, ..stage() };
    assert_eq!(design.layout().unwrap().positions.len(), 2);
    assert_eq!(design.reach(), Ok(None));
    assert_eq!(DrivenBench::new(&design, Light::Lamp).bench.mirror.actuators(), 2);
}

#[test]
fn each_mirror_has_its_own_rise_time_and_delay() {
    let slow = MirrorDesign { mirror_rise_us: Some(3000.0), delay_frames: Some(2.0), ..Default::default() };
    let design = Design { mirrors: vec![MirrorDesign::default(), slow], ..stage() };
    let mut rig = DrivenInstrument::new(&design, Light::Lamp);
    rig.instrument.mirrors[0].send(&[0.5, 0.0]).unwrap();
    rig.instrument.mirrors[1].send(&[0.0, 0.5]).unwrap();
    assert_all_moved(&rig.signals()[0], [1e-6, 0.0]);
    let rate = 9f64.ln() * PERIOD.as_secs_f64() / 3e-3;
    for frame in 0..6 {
        let mean_left = (-rate * f64::from(frame)).exp() * (1.0 - (-rate).exp()) / rate;
        assert_all_moved(&rig.signals()[0], [1e-6, 1e-6 * (1.0 - mean_left)]);
    }
}

#[test]
fn a_pointing_error_ramps_up_and_moves_the_star_but_not_the_lamp() {
    let design = Design { pointing_arcsec: [0.2, -0.1], pointing_ramp_s: 0.002, ..stage() };
    let mut rig = DrivenInstrument::new(&design, Light::Star);
    for share in [0.0, 0.25, 0.5, 0.75, 1.0, 1.0] {
        assert_all_moved(&rig.signals()[0], design.pointing_arcsec.map(|arcsec| share * arcsec * ARCSEC));
    }
    rig.instrument.panel.set_light(Light::Lamp);
    assert_all_moved(&rig.signals()[0], [0.0; 2]);
}

#[test]
fn a_stage_cancels_a_pointing_error_in_the_score() {
    let mut rig = DrivenBench::new(&Design { pointing_arcsec: [0.0, 1e-6 / ARCSEC], ..stage() }, Light::Star);
    rig.bench.mirror.send(&[0.0, -0.5]).unwrap();
    rig.frames(2);
    let score = rig.bench.panel.score().unwrap();
    // The rms of a tilt over a circle is half of its height at the edge.
    assert_near(score.open_rms_nm, 500.0, 2.0);
    assert_near(score.closed, 1.0, 1e-4);
}
