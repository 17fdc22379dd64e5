//! The sites follow the image, and the flat follows the mirror, with no jump in the slopes or the command.

use std::time::Duration;

use serde_json::json;
use strehl::{Controller, ModeMix, Request, Rig, Settings};

use super::{bench, calibrated_bench, closed_strehl, number, start, stop};
use crate::shell::Shell;

const SIDE: usize = 76;

/// Some frames of the bench's closed loop.
fn frames(shell: &Shell) -> Vec<Vec<f32>> {
    shell.json("run --config rig.toml --lockstep --frames 60 --record film");
    strehl::Recording::open(shell.path("film")).unwrap().frames(0..60).unwrap()
}

fn controller(shell: &Shell, settings: Settings) -> Controller {
    Controller::new(&Rig::load(shell.path("rig.toml")).unwrap().with(&settings).unwrap()).unwrap()
}

fn farthest(one: &[f32], other: &[f32]) -> f32 {
    one.iter().zip(other).map(|(one, other)| (one - other).abs()).fold(0.0, f32::max)
}

#[test]
fn windows_that_move_with_the_image_give_the_same_commands() {
    let shell = bench("");
    let (frames, plain) =
        (frames(&shell), Settings::new().set("dark", 100).set("flat_field", 1).set("threshold", 30));
    let weighted =
        plain.clone().set("weight_fwhm_px", 5).set("loop.workers", 2).set("camera.readout", "both-edges");
    for settings in [plain, weighted] {
        let [mut still, mut moved] = [(); 2].map(|()| controller(&shell, settings.clone()));
        for (number, frame) in frames.iter().enumerate() {
            let mut shifted = frame.clone();
            if number == 20 {
                moved.request(Request::MoveSites { shift_px: [2.0, -3.0] }).unwrap();
            }
            shifted.rotate_left(if number < 20 { 0 } else { 3 * SIDE - 2 });
            assert!(
                farthest(still.step(frame).unwrap(), moved.step(&shifted).unwrap()) < 1e-5,
                "frame {number}"
            );
            assert_eq!(still.slopes(), moved.slopes());
        }
        let refusal = moved.request(Request::MoveSites { shift_px: [9.0, 0.0] }).unwrap_err();
        assert!(refusal.message.contains("out of the frame"), "{refusal}");
    }
}

#[test]
fn adopting_the_flat_does_not_move_the_mirror() {
    let shell = bench("");
    let settings = Settings::new()
        .set("leak", 1)
        .set("dead", [3])
        .set("slaves", json!([{ "actuator": 0, "masters": [1, 5] }]));
    let [mut plain, mut adopting] = [(); 2].map(|()| controller(&shell, settings.clone()));
    for (number, frame) in frames(&shell).iter().enumerate() {
        if number == 30 {
            let shape = adopting.command().to_vec();
            adopting.request(Request::AdoptFlat { over: Duration::ZERO }).unwrap();
            assert!(
                adopting.array("mirror.flat") == Ok(Some(&shape[..])) && farthest(&shape, &[0.0; 68]) > 0.05
            );
        }
        assert!(farthest(plain.step(frame).unwrap(), adopting.step(frame).unwrap()) < 1e-5, "frame {number}");
    }
    adopting.request(Request::PokeModes(ModeMix::zernike().with(4, 20.0))).unwrap();
    assert!(
        adopting
            .request(Request::AdoptFlat { over: Duration::ZERO })
            .unwrap_err()
            .message
            .contains("disturbance")
    );
}

#[test]
fn every_new_change_replays_bit_for_bit() {
    let shell = bench("[sensor]\nweight_fwhm_px = 6\n");
    let job = start(&shell, "--record night");
    for line in [
        "move -1.5 2",
        "adopt-flat --over 0.05",
        "offset --add coma-x=30",
        "set flux_floor=900 action=hold",
        "poke-modes tip=40",
        "play --stop",
    ] {
        shell.json(&format!("ctl {line}"));
    }
    shell.json("ctl snapshot now");
    shell.json("ctl light off");
    assert_eq!(shell.await_status(|status| status["trip"].is_object())["state"], "tripped");
    shell.refuses("ctl set action=park", &["while a trip stands"]);
    stop(&shell, job);
    assert_eq!(shell.json("replay night --verify")["verified"], true);
}

#[test]
fn a_snapshot_that_is_loaded_as_the_flat_draws_a_warning() {
    let shell = bench("");
    let _job = start(&shell, "");
    shell.json("ctl open");
    shell.json("ctl snapshot now");
    assert!(shell.json("ctl load flat now/command.fits")["warning"].as_str().unwrap().contains("adopt-flat"));
}

#[test]
fn the_same_lenslets_in_new_places_keep_their_matrices() {
    let shell = calibrated_bench("");
    let before = closed_strehl(&shell, "");
    for [x, y] in [[2.3, -1.0], [-3.0, 0.6]] {
        let moved = format!("--set sim.lenslet_shift_px=[{x},{y}]");
        let found = shell.json(&format!("calibrate spots --config rig.toml {moved}"));
        assert_eq!(found["stale"], json!([]));
        assert!((closed_strehl(&shell, &moved) - before).abs() < 0.02, "{found}");
        shell.json(&format!("calibrate check --config rig.toml {moved}"));
    }
    // A few lenslets at the rim have lost their light.
    let dimmed = "calibrate spots --config rig.toml --set sim.vignetting=1";
    assert!(number(&shell.json(&format!("{dimmed} --out fresh"))["count"]) < 52.0);
    assert_eq!(shell.json(dimmed)["stale"], json!([]));
    shell.json("calibrate undo --config rig.toml");

    // Through a loop, the windows come back to where the bench's own design has the image.
    let job = start(&shell, "--set trip.dark_frames=0 --set control.gain=0");
    let found = shell.json("calibrate spots");
    assert!(
        (number(&found["moved_px"][0]) - 3.0).hypot(number(&found["moved_px"][1]) + 0.6) < 0.1,
        "{found}"
    );
    stop(&shell, job);
    assert!((closed_strehl(&shell, "") - before).abs() < 0.02);

    let fewer = shell.json("calibrate spots --config rig.toml --drop 34,34");
    assert_eq!(fewer["stale"], json!(["reference", "interaction", "invert"]));
    shell.refuses("calibrate check --config rig.toml", &["stale", "strehl calibrate reference"]);
}

#[test]
fn an_offset_in_nanometres_costs_what_marechal_says() {
    let shell = bench("turbulence = false\n");
    let _job = start(&shell, "--set control.leak=1");
    shell.write_fits("modes.fits", &[2, 68], (0..136).map(|at| f64::from(at % 68 - 34).powi(at / 68 + 1)));
    for (modes, rms_nm) in [
        ("focus=150", 150.0),
        ("2=90 astigmatism-0=-120", 150.0),
        ("--modes modes.fits 0=100", 100.0),
        ("--clear", 0.0),
    ] {
        let frame = shell.json(&format!("ctl offset {modes}"))["frame"].as_u64().unwrap();
        let status = shell.await_status(|status| status["frame"].as_u64() > Some(frame + 1000));
        let found_nm = (-number(&status["strehl"]["latest"]).ln()).sqrt() * 1650.0 / std::f64::consts::TAU;
        assert!(
            (found_nm - rms_nm).abs() < 0.07 * rms_nm + 5.0 + if rms_nm == 0.0 { 15.0 } else { 0.0 },
            "{modes}: {found_nm}"
        );
    }
    shell.refuses("ctl offset focus=1e5", &["breaks the limits"]);
    shell.refuses("ctl offset piston=1", &["not a mode"]);
    shell.refuses("ctl poke-modes 60=1", &["from 2 to 22"]);
}
