//! Several cameras and mirrors in one design.

use std::collections::HashSet;

use strehl_hw::{FrameSource, Mirror};
use strehl_sim::{
    Bench, CameraDesign, Design, Fault, Light, MirrorDesign, MirrorKind, SensorKind, Spots, Timing, Vibration,
};

use crate::rig::{DrivenBench, DrivenInstrument, PERIOD, assert_near, bright, small};

fn quad_cell() -> CameraDesign {
    CameraDesign { frame_px: Some(24), windows_across: Some(2), windows: Some(4), ..Default::default() }
}

/// Four cameras of three kinds, a mirror at the ground, a mirror at altitude and a stage.
fn mixed() -> Design {
    let aside = CameraDesign { star_arcsec: Some([6.0, 8.0]), ..Default::default() };
    let pyramid =
        CameraDesign { sensor: Some(SensorKind::Pyramid), frame_px: Some(32), ..Default::default() };
    let high = MirrorDesign { mirror_altitude_m: Some(8000.0), actuators: Some(61), ..Default::default() };
    let stage = MirrorDesign { mirror_kind: Some(MirrorKind::TipTilt), ..Default::default() };
    Design {
        field_arcsec: 10.0,
        delay_frames: 1.0,
        outer_scale_m: 4.0,
        cameras: vec![quad_cell(), CameraDesign::default(), aside, pyramid],
        mirrors: vec![MirrorDesign::default(), high, stage],
        ..small(Spots::Gaussian)
    }
}

#[test]
fn a_part_has_the_lamp_frames_of_its_camera() {
    let design = mixed();
    for mirror in 0..design.mirror_count() {
        let mut whole = DrivenInstrument::new(&design, Light::Lamp);
        let actuators = whole.instrument.mirrors[mirror].actuators();
        let command: Vec<_> = (0..actuators).map(|actuator| 0.02 * (actuator as f32).cos()).collect();
        whole.instrument.mirrors[mirror].send(&command).unwrap();
        for (camera, frame) in whole.frames().into_iter().enumerate() {
            let mut part = DrivenBench::new(&design.part(camera, mirror), Light::Lamp);
            part.bench.mirror.send(&command).unwrap();
            assert!(part.frame() == frame, "camera {camera} and mirror {mirror}");
        }
    }
}

#[test]
fn each_device_has_its_own_name_and_each_camera_its_own_patterns() {
    let mut rig = DrivenInstrument::new(&mixed(), Light::Lamp);
    let frames = rig.frames();
    assert!(frames[1] != frames[2]);
    let cameras = rig.instrument.sensors.iter().map(|sensor| sensor.device().name);
    let names: HashSet<_> =
        cameras.chain(rig.instrument.mirrors.iter().map(|mirror| mirror.device().name)).collect();
    assert_eq!(names.len(), 7);
}

#[test]
fn cameras_of_different_sampling_see_the_same_air() {
    let finer = CameraDesign { samples_per_window: Some(12), ..Default::default() };
    let design = Design { cameras: vec![CameraDesign::default(), finer], windows: 32, ..bright() };
    let mut rig = DrivenInstrument::new(&design, Light::Star);
    rig.frames();
    let signals = rig.signals();
    let dot = |a: usize, b: usize| -> f64 {
        signals[a].as_flattened().iter().zip(signals[b].as_flattened()).map(|(a, b)| a * b).sum()
    };
    assert_near(dot(0, 1) / dot(0, 0), 1.0, 0.05);
    assert_near(dot(0, 1) / dot(1, 1), 1.0, 0.05);
}

#[test]
fn a_camera_that_lags_and_skips_sees_the_mirror_and_the_vibrations_of_each_frame_number() {
    let line = Vibration { mode: 2, hz: 100.0, width_hz: 200.0, rms_nm: 300.0, drift_hz_per_s: 0.0 };
    let design = Design {
        cameras: vec![CameraDesign::default(); 2],
        mirror_kind: MirrorKind::TipTilt,
        mirror_rise_us: 1000.0,
        vibrations: vec![line],
        ..bright()
    };
    let mut rig = DrivenInstrument::new(&design, Light::Star);
    let mut ahead = Vec::new();
    for period in 0..6 {
        rig.instrument.mirrors[0].send(&[0.03 * period as f32, 0.0]).unwrap();
        ahead.push(rig.expose(0, period));
    }
    for period in [1, 2, 5] {
        let frame = rig.expose(1, period as u64);
        let difference: f64 = frame.iter().zip(&ahead[period]).map(|(a, b)| (a - b).abs()).sum();
        assert_near(difference / frame.iter().sum::<f64>(), 0.0, 1e-3);
    }
}

#[test]
fn a_dark_star_or_a_fault_takes_the_light_of_one_camera_only() {
    let two = |first| Design { cameras: vec![first, CameraDesign::default()], ..bright() };
    let dark = two(CameraDesign { light: Some(Light::Off), ..Default::default() });
    let faulty = Design { fault: Some(Fault::LostLight), fault_frame: 0, ..two(CameraDesign::default()) };
    let lit = |frames: Vec<Vec<f64>>| [0, 1].map(|camera| frames[camera].iter().sum::<f64>() > 1.0);
    for design in [dark, faulty] {
        let mut rig = DrivenInstrument::new(&design, Light::Star);
        assert_eq!(lit(rig.frames()), [false, true]);
        assert_eq!(rig.instrument.panel.scores().len(), 1);
        rig.instrument.panel.set_light(Light::Lamp);
        assert_eq!(lit(rig.frames()), [true, true]);
    }
}

#[test]
fn a_bad_entry_or_direction_is_refused_by_its_name() {
    let refused = |change: fn(&mut Design), start: &str| {
        let mut design = mixed();
        change(&mut design);
        let message = design.layout().unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    };
    refused(|design| design.mirrors[1].stroke_um = Some(0.0), "sim.mirrors[1]: stroke_um is 0");
    refused(|design| design.mirrors[1].mirror_altitude_m = Some(-1.0), "sim.mirrors[1]: mirror_altitude_m");
    refused(|design| design.mirrors[2].dead_actuators = Some(vec![2]), "sim.mirrors[2]: dead_actuators");
    refused(|design| design.cameras[0].windows = None, "sim.cameras[0]: windows is 52");
    refused(|design| design.cameras[1].star_arcsec = Some([f64::NAN, 0.0]), "sim.cameras[1]: star_arcsec");
    refused(
        |design| design.field_arcsec = 9.0,
        "sim.cameras[2]: star_arcsec has [6, 8], which leaves the meta",
    );
    refused(|design| design.field_arcsec = f64::NAN, "sim.field_arcsec");
    refused(|design| design.science_arcsec = vec![[11.0, 0.0]], "sim.science_arcsec has [11, 0]");
    refused(|design| design.science_arcsec = vec![[0.0; 2]; 65], "sim.science_arcsec has 65");
    refused(|design| design.layer_altitudes_m = vec![0.0], "sim.layer_altitudes_m has 1");
    refused(|design| design.layer_altitudes_m = vec![-1.0; 3], "sim.layer_altitudes_m holds -1");
    refused(|design| design.pointing_arcsec = [f64::INFINITY, 0.0], "sim.pointing_arcsec");
    refused(|design| design.pointing_ramp_s = -1.0, "sim.pointing_ramp_s");
    refused(|design| design.cameras = vec![quad_cell(); 9], "sim.cameras has 9");

    let far = Design { star_arcsec: [0.0, 300.0], layer_altitudes_m: vec![1e4; 3], ..bright() };
    assert!(far.layout().unwrap_err().to_string().contains("leaves the screen"));
    assert!(Design { field_arcsec: 300.0, ..far }.layout().is_ok());
    assert_eq!(Bench::new(&mixed(), PERIOD, Timing::Lockstep).err().unwrap().key, "cameras");
}
