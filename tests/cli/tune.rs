//! `strehl calibrate tune`, on a small simulated bench in lockstep.

use std::fs;

use serde_json::Value;

use crate::shell::{Job, Shell};

const RIG: &str = include_str!("../data/small.toml");

fn bench() -> Shell {
    let shell = Shell::unhurried();
    fs::write(shell.path("rig.toml"), RIG).unwrap();
    shell
}

fn start_loop(shell: &Shell, options: &str) -> Job {
    let job = shell.start(&format!("run --config rig.toml --lockstep {options}"));
    shell.await_status(|status| status["state"] == "closed");
    job
}

fn number(result: &Value, key: &str) -> f64 {
    result[key].as_f64().unwrap()
}

#[test]
fn the_measured_rejection_is_that_of_theory() {
    let shell = bench();
    for (delay, crossover_hz, peak_hz, peak_db) in [(2.0, 119.7, 260.0, 5.1), (3.0, 94.5, 177.0, 10.1)] {
        let result = shell.json(&format!(
            "calibrate tune --config rig.toml --set control.leak=1 --set sim.delay_frames={delay} --lockstep --measure-only --frames 4096 --amplitude 0.02"
        ));
        let expected = [
            ("delay_frames", delay, 0.05),
            ("crossover_hz", crossover_hz, 2.5),
            ("peak_hz", peak_hz, 6.0),
            ("peak_db", peak_db, 0.6),
        ];
        for (key, value, tolerance) in expected {
            assert!((number(&result, key) - value).abs() < tolerance, "{key} is not {value}: {result:#}");
        }
    }
    assert!(!shell.path("calibration/control_matrix.fits").exists());
}

#[test]
fn on_a_faint_star_tuned_gains_beat_the_best_single_gain() {
    let shell = bench();
    let rig = "--config rig.toml --set sim.photons_per_window=10 --set loop.rate_hz=250 --set sim.r0_m=0.2";
    let strehl = |options: &str| {
        let result = shell.json(&format!("run {rig} --lockstep --no-api --frames 2000 {options}"));
        number(&result["strehl"], "closed")
    };
    let scan =
        [0.06, 0.09, 0.12, 0.15, 0.19, 0.24, 0.32].map(|gain| strehl(&format!("--set control.gain={gain}")));
    let best = scan.into_iter().fold(0.0, f64::max);
    assert!(scan[0] < best && scan[6] < best, "the best gain lies outside the scan: {scan:?}");

    let result = shell.json(&format!("calibrate tune {rig} --lockstep --frames 4096"));
    assert!(result["gains"].as_array().unwrap().iter().all(|gain| gain.as_f64() < Some(0.52)));
    let tuned = strehl("");
    assert!(tuned > best + 0.015, "{tuned} does not beat {scan:?}");
}

#[test]
fn noise_on_a_faint_star_is_not_taken_for_divergence() {
    let faint = "--set sim.photons_per_window=10 --set loop.rate_hz=250 --set sim.r0_m=0.2 --set sim.seed=3";
    let run = format!("run --config rig.toml {faint} --lockstep --no-api --frames 10000 --json");
    let shell = bench();
    assert_eq!(shell.run(&run).json(0)["state"], "closed");
    assert_eq!(shell.run(&format!("{run} --set control.gain=-0.4")).json(1)["trip"]["reason"], "divergence");
}

#[test]
fn a_running_loop_is_found_tuned_until_an_interrupt_and_left_closed() {
    let shell = bench();
    shell.refuses("calibrate tune", &["no loop of yours is running"]);
    let _running = start_loop(&shell, "--set sim.delay_frames=3");
    shell.refuses("calibrate tune --preset lab --out other", &["rig.toml, not lab", "--pid"]);
    shell.refuses("calibrate tune --amplitude 3", &["largest --amplitude that fits"]);
    shell.json("ctl poke 18 0.01");
    shell.refuses("calibrate tune", &["has a disturbance"]);
    shell.json("ctl play --stop");

    let tune = shell.start("calibrate tune --continuous --frames 4096 --json");
    let swapped = shell.await_status(|status| status["gain"] != 0.4);
    shell.await_status(|status| number(status, "frames") > number(&swapped, "frames") + 12_000.0);
    tune.signal("INT");
    let (result, status) = (tune.wait().json(0), shell.json("ctl status"));
    // Half of 0.618, at which a delay of three frames is unstable.
    assert!((number(&result, "gain_limit") - 0.3).abs() < 0.02, "{result:#}");
    assert_eq!((&status["state"], &status["gain"]), (&"closed".into(), &result["control_gain"]));
    assert_eq!(shell.json("run --config rig.toml --lockstep --no-api --frames 10")["gain"], status["gain"]);

    shell.json("ctl open");
    shell.refuses("calibrate tune", &["the loop is open"]);
}

#[test]
fn an_interrupt_or_a_trip_stores_nothing() {
    let shell = bench();
    let tripped = shell.run("calibrate tune --config rig.toml --lockstep --set sim.fault=lost-light --set sim.fault_frame=3000 --json");
    assert!(tripped.json(1)["reasons"][0].as_str().unwrap().contains("light"));

    let tune = shell.start("calibrate tune --config rig.toml --lockstep --frames 200000");
    shell.await_status(|status| number(status, "frames") > 500.0);
    tune.signal("INT");
    let ran = tune.wait();
    assert!(ran.code == Some(2) && ran.stderr.contains("interrupted"), "{ran:#?}");
    assert!(!shell.path("calibration/calibration.json").exists());
}

#[test]
#[ignore = "takes some seconds"]
fn a_pyramids_optical_gain_is_measured_for_each_mode() {
    let shell = bench();
    let rig = "--config rig.toml --set sim.sensor=pyramid --set sim.frame_px=32 --set sim.windows_across=12 --set sim.windows=112";
    shell.json(&format!("calibrate all {rig}"));
    let gains = |more: &str| -> Vec<f64> {
        let result =
            shell.json(&format!("calibrate tune {rig} --lockstep --measure-only --frames 4096 {more}"));
        serde_json::from_value(result["optical_gains"].clone()).unwrap()
    };
    // The mirror has lost half of its stroke. The sensor hardly sees the last modes.
    let halved = gains("--set sim.turbulence=false --set sim.stroke_um=4");
    assert!(halved.len() == 37 && halved[..32].iter().all(|gain| (gain - 0.5).abs() < 0.1), "{halved:?}");
    let in_seeing = gains("--set sim.r0_m=0.08");
    assert!(in_seeing[..32].iter().all(|gain| (0.7..0.95).contains(gain)), "{in_seeing:?}");
}
