//! `analyze` and the status speak in metres and seconds, and tell the truth.

use std::fs;

use serde_json::Value;

use super::{bench, number, start, stop};
use crate::shell::Shell;

#[test]
fn the_estimates_meet_the_simulators_truth() {
    for (seed, (r0_m, photons, wind)) in
        [(0.08, 2000, 14.0), (0.25, 150, 20.0), (0.14, 300, 8.0)].into_iter().enumerate()
    {
        let air = format!(
            "r0_m = {r0_m}\nphotons_per_window = {photons}\nlayer_weights = [0.5, 0.5]\nwind_m_per_s = [{wind}, {wind}]\nwind_deg = [20, 130]"
        );
        let shell = bench(&format!("seed = {seed}\n{air}\n[pixels]\nthreshold = 18\n"));
        let true_ratio = number(
            &shell.json(
                "run --config rig.toml --lockstep --frames 8000 --record night --set record.pixels=false",
            )["strehl"]["closed"],
        );
        let group = shell.json("analyze night --out results")["groups"][0].take();
        assert!((number(&group["r0_m"]) / r0_m - 1.0).abs() < 0.1, "{group}");
        assert!((number(&group["tau0_ms"]) / (314.0 * r0_m / wind) - 1.0).abs() < 0.3, "{group}");
        assert!((number(&group["strehl_estimate"]) - true_ratio).abs() < 0.05, "{true_ratio}: {group}");
        assert!(
            (number(&group["members"][0]["residual_nm"]) / number(&group["residual_nm"]) - 1.0).abs() < 1e-9
        );
    }
}

#[test]
#[ignore = "takes ten seconds"]
fn dead_actuators_do_not_pass_for_turbulence() {
    let (shell, page) = (Shell::unhurried(), fs::read_to_string("docs/commissioning.md").unwrap());
    let rig = page.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    assert!(rig.contains("dead_actuators"));
    fs::write(shell.path("rig.toml"), format!("{rig}r0_m = 0.12")).unwrap();
    shell.json("calibrate all --config rig.toml");
    shell.json("run --config rig.toml --lockstep --frames 8000 --record night --set record.pixels=false");
    let r0_m = number(&shell.json("analyze night --out results")["groups"][0]["r0_m"]);
    assert!((r0_m / 0.12 - 1.0).abs() < 0.06, "{r0_m}");
}

#[test]
#[ignore = "takes some seconds"]
fn a_vibration_has_its_own_part_of_the_budget() {
    // The mirror is shaken, and the recording is told nothing of it but the slopes.
    let shell = bench("");
    let job = start(&shell, "--set control.gain=0.1");
    let calm = shell.await_status(|status| status["estimate"].is_object())["estimate"]["budget_nm"].clone();
    let sine = |frame: usize| 0.01 * (std::f64::consts::TAU * frame as f64 / 8.0).sin();
    shell.write_fits(
        "shake.fits",
        &[8, 68],
        (0..8 * 68).map(|at| sine(at / 68) * ((at % 68) as f64 / 34.0 - 1.0)),
    );
    shell.json("ctl play shake.fits --repeat");
    shell.json("ctl record night --no-pixels");
    shell.await_status(|status| status["recording"]["written"].as_u64() > Some(2000));
    stop(&shell, job);
    let shaken = shell.json("analyze night --out results")["groups"][0]["budget_nm"].take();
    assert!(number(&calm["vibration"]) < 5.0 && number(&shaken["vibration"]) > 40.0, "{calm} {shaken}");
}

#[test]
fn a_recording_without_scales_says_what_it_lacks_and_takes_them_afterwards() {
    let shell = Shell::unhurried();
    let result = shell.json("analyze data/recording-v1 --out results");
    assert!(
        result["groups"][0]["r0_m"].is_null() && result["notes"].to_string().contains("no r0"),
        "{result}"
    );

    let shell = bench("");
    shell.json("run --config rig.toml --lockstep --frames 1000 --record night");
    let r0_m = |more: &str, out| {
        number(&shell.json(&format!("analyze night --out {out} {more}"))["groups"][0]["r0_m"])
    };
    assert!((r0_m("--set optics.diameter_m=4", "wide") / r0_m("", "own") - 2.0).abs() < 0.1);
}

#[test]
fn the_rate_is_that_of_the_timestamps_unless_the_loop_was_in_lockstep() {
    const PERIOD_NS: f64 = (1 << 25) as f64;
    let shell = bench("");
    shell.json("run --config rig.toml --lockstep --frames 300 --record night --set loop.rate_hz=100");
    let (shape, mut times) = shell.read_fits("night/segment-000000/times.fits");
    times.chunks_mut(7).for_each(|row| (row[5], row[6]) = (row[1] * PERIOD_NS, row[1] * PERIOD_NS));
    shell.write_fits("night/segment-000000/times.fits", &shape, times);
    let mut manifest: Value =
        serde_json::from_slice(&fs::read(shell.path("night/manifest.json")).unwrap()).unwrap();
    manifest["checksums"].as_object_mut().unwrap().remove("segment-000000/times.fits");
    for (is_lockstep, rate_hz) in [(true, 100.0), (false, 29.8)] {
        manifest["lockstep"] = is_lockstep.into();
        fs::write(shell.path("night/manifest.json"), manifest.to_string()).unwrap();
        let group =
            shell.json(&format!("analyze night --out results-{is_lockstep} --window 64"))["groups"][0].take();
        assert_eq!(group["rig"]["rate_hz"], rate_hz);
        assert!((number(&group["members"][0]["duration_s"]) - 300.0 / rate_hz).abs() < 1e-9);
        let notes = shell.json(&format!("export night --aot {is_lockstep}.fits"))["notes"].to_string();
        assert_eq!(notes.contains("29.8 Hz"), !is_lockstep);
    }
}

#[test]
fn open_and_closed_stretches_are_kept_apart() {
    let shell = bench("");
    let job = start(&shell, "--record night --set record.pixels=false --set record.segment_frames=1000000");
    let opened = shell.json("ctl flatten")["frame"].as_u64().unwrap();
    shell.await_status(|status| status["frame"].as_u64() > Some(opened + 500));
    stop(&shell, job);
    let group = shell.json("analyze night --out results --window 64")["groups"][0].take();
    let (_, slopes) = shell.read_fits("night/segment-000000/slopes.fits");
    let (closed, open) = slopes.split_at(104 * opened as usize);
    for (figures, slopes) in [(&group, closed), (&group["open"], open)] {
        let rms = (slopes.iter().map(|slope| slope * slope).sum::<f64>() / slopes.len() as f64).sqrt();
        assert!((number(&figures["residual_rms"]) / rms - 1.0).abs() < 1e-9, "{rms}: {figures}");
        assert_eq!(figures["windows"], slopes.len() / 104 / 32 - 1);
    }
}

#[test]
fn a_scale_that_is_corrected_during_a_recording_holds_for_all_of_it() {
    let shell = bench("");
    let job = start(&shell, "--record night --set record.pixels=false --set mirror.metres_per_unit=4e-6");
    let frame = shell.json("ctl set metres_per_unit=8e-6")["frame"].as_u64().unwrap();
    shell.await_status(|status| status["frame"].as_u64() > Some(frame + 600));
    stop(&shell, job);
    let r0_m = |more: &str| number(&shell.json(&format!("analyze night {more}"))["groups"][0]["r0_m"]);
    assert_eq!(r0_m("--out plain"), r0_m("--out stated --set mirror.metres_per_unit=8e-6"));
    assert!(
        shell.json("export night --aot night.fits")["notes"].to_string().contains("metres_per_unit changes")
    );
}
