use std::fs;

use serde_json::json;

use crate::shell::{Shell, binary, eventually};

const WALKTHROUGH: &str = include_str!("../../docs/commissioning.md");

const PYRAMID_HEADING: &str = "## A pyramid";

/// The code in this language in a part of the walkthrough.
fn blocks_of(part: &'static str, language: &str) -> impl Iterator<Item = &'static str> {
    part.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

/// The same for the Shack-Hartmann bench.
fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    blocks_of(WALKTHROUGH.split_once(PYRAMID_HEADING).unwrap().0, language)
}

/// A shell with the walkthrough's crooked bench as `rig.toml`.
fn bench() -> Shell {
    let shell = Shell::unhurried();
    fs::write(shell.path("rig.toml"), blocks("toml").next().unwrap()).unwrap();
    shell
}

#[test]
fn the_first_day_closes_a_crooked_bench_within_five_percent_of_its_true_calibration() {
    let shell = bench();
    let strehl = |more: &str| {
        let result = shell.json(&format!("run --config rig.toml --lockstep --frames 300 {more}"));
        result["strehl"]["closed"].as_f64().unwrap()
    };
    // With no folder, the simulator calibrates itself from its drawings and a lamp without noise.
    let truth = strehl("--set pixels.threshold=20");
    let script = format!("strehl() {{ \"$0\" \"$@\"; }}\n{}", blocks("sh").collect::<String>());
    let ran = shell.spawn("sh", ["-ec", &script, binary().to_str().unwrap()]).wait();
    assert_eq!(ran.code, Some(0), "{ran:#?}");

    let record: serde_json::Value =
        serde_json::from_slice(&fs::read(shell.path("calibration/calibration.json")).unwrap()).unwrap();
    let figure = |step: &str, key: &str| &record["steps"][step]["figures"][key];
    assert_eq!(
        [figure("dark", "hot_pixels"), figure("interaction", "dead_actuators")],
        [&json!(6), &json!([20, 45])]
    );
    assert!((figure("latency", "delay_frames").as_f64().unwrap() - 2.4).abs() < 0.05, "{record}");
    let ours = strehl("--record night");
    assert!(truth > 0.6 && ours > 0.95 * truth, "{ours} against {truth}");

    // A mirror that has stopped answering replaces nothing, and a recording needs no folder.
    let before = fs::read(shell.path("calibration/calibration.json")).unwrap();
    let failed = shell.run("calibrate all --config rig.toml --set sim.mirror_responds=false --json").json(1);
    assert_eq!(failed["failed"], "latency");
    assert!(fs::read(shell.path("calibration/calibration.json")).unwrap() == before);
    fs::remove_dir_all(shell.path("calibration")).unwrap();
    assert_eq!(shell.json("replay night --verify")["frames"], 300);
}

#[test]
#[ignore = "takes some seconds"]
fn an_aberrated_pyramid_closes_within_three_percent_of_its_true_calibration() {
    let (shell, part) = (Shell::unhurried(), WALKTHROUGH.split_once(PYRAMID_HEADING).unwrap().1);
    fs::write(shell.path("pyramid.toml"), blocks_of(part, "toml").next().unwrap()).unwrap();
    let strehl = |more: &str| {
        let result = shell.json(&format!("run --config pyramid.toml --lockstep --frames 300 {more}"));
        result["strehl"]["closed"].as_f64().unwrap()
    };
    let truth = strehl("--set pixels.threshold=20");
    let script = format!("strehl() {{ \"$0\" \"$@\"; }}\n{}", blocks_of(part, "sh").collect::<String>());
    let ran = shell.spawn("sh", ["-ec", &script, binary().to_str().unwrap()]).wait();
    assert_eq!(ran.code, Some(0), "{ran:#?}");
    let ours = strehl("");
    assert!(truth > 0.8 && ours > 0.97 * truth, "{ours} against {truth}");
}

#[test]
fn a_poke_that_the_limits_would_alter_is_refused_and_leaves_no_folder() {
    let shell = bench();
    for step in ["all", "interaction"] {
        let line = format!("calibrate {step} --config rig.toml --set mirror.flat=0.75 --amplitude 0.5");
        shell.refuses(&line, &["mirror.max", "the largest amplitude that fits is 0.25"]);
    }
    shell.refuses("calibrate latency --config rig.toml --amplitude 0.5", &["mirror.slew", "fits is 0.049"]);
    assert!(!shell.path("calibration").exists());
}

#[test]
fn ctrl_c_leaves_the_folder_as_it_was() {
    let shell = bench();
    let job = shell.start("calibrate all --config rig.toml --frames 100000");
    eventually("the reference", || shell.path("calibration/history/revision-draft/reference.fits").exists());
    shell.refuses("calibrate dark --config rig.toml", &["another calibration is under way"]);
    job.signal("INT");
    let ran = job.wait();
    assert!(ran.code == Some(2) && ran.stderr.contains("interrupted"), "{ran:#?}");
    assert!(!shell.path("calibration").exists());
}

const SH16: &str = "--config data/sh16/rig.toml --out found";

#[test]
fn a_reference_is_the_mean_of_the_frames_slopes_whatever_the_offset() {
    let shell = Shell::unhurried();
    let result =
        shell.json(&format!("calibrate reference data/sh16/frames.fits {SH16} --set sensor.offset=0.5"));
    assert!(result["notes"][0].as_str().unwrap().contains("the rig sets sensor.reference"), "{result}");
    let [ours, slopes, old] = ["found/reference", "data/sh16/expected_slopes", "data/sh16/reference_slopes"]
        .map(|name| shell.read_fits(&format!("{name}.fits")).1);
    let expected = |slope: usize| old[slope] + slopes[slope..].iter().step_by(408).sum::<f64>() / 50.0;
    assert!((0..408).all(|slope| (ours[slope] - expected(slope)).abs() < 2e-5));
}

#[test]
fn a_file_for_other_windows_is_refused_though_its_size_fits() {
    let shell = Shell::unhurried();
    shell.json(&format!("calibrate reference data/sh16/frames.fits {SH16}"));
    shell.json(&format!("calibrate interaction data/sh16/interaction_matrix.fits {SH16}"));
    shell.json(&format!("calibrate invert --modes 227 {SH16}"));
    let windows = |shift: f64| {
        (0..204).flat_map(move |site| [f64::from(site % 15 * 8) + shift, f64::from(site / 15 * 8), 8.0, 8.0])
    };
    shell.write_fits("other.fits", &[204, 4], windows(1.0));
    for setting in ["sensor.reference=found/reference.fits", "control.matrix=found/control_matrix.fits"] {
        let replay =
            format!("replay data/sh16/frames.fits --config data/sh16/rig.toml --out result --set {setting}");
        shell.refuses(
            &format!("{replay} --set sensor.subapertures=other.fits"),
            &["found/", "another geometry"],
        );
        shell.json(&replay);
        fs::remove_dir_all(shell.path("result")).unwrap();
    }
    let _loop = shell.start("run --preset lab --lockstep --set control.gain=0 --set sensor.subapertures=other.fits --set control.matrix=data/sh16/control_matrix.fits");
    shell.await_status(|_| true);
    shell.refuses("ctl load matrix found/control_matrix.fits", &["another geometry"]);
}

#[test]
fn found_pupils_serve_a_sensor_of_raw_pixels_too() {
    let shell = Shell::unhurried();
    let points =
        shell.json("calibrate pupils data/pyr/frames.fits --dark data/pyr/dark.fits --out found")["count"]
            .as_u64()
            .unwrap();
    let result = shell.json("calibrate reference data/pyr/frames.fits --out found --set sensor.kind=pixels");
    assert_eq!(result["slopes"], 4 * points);
}

#[test]
fn whatever_a_hot_pixel_reads_it_moves_no_slope() {
    let shell = Shell::unhurried();
    let hot = 4 * 16 + 5;
    let frame = |spot: f64, hot_counts: f64| {
        (0..256).map(move |index| {
            10.0 + if index == hot {
                hot_counts
            } else if index == hot - 2 {
                spot
            } else {
                0.0
            }
        })
    };
    shell.write_fits("dark.fits", &[16, 16], frame(0.0, 500.0));
    shell.write_fits("lit.fits", &[16, 16], frame(100.0, 3000.0));
    shell.write_fits("windows.fits", &[1, 4], [0.0, 0.0, 9.0, 9.0]);
    assert_eq!(shell.json("calibrate dark dark.fits --out found")["hot_pixels"], 1);
    shell.json("calibrate reference lit.fits --out found --set sensor.subapertures=windows.fits");
    assert_eq!(shell.read_fits("found/reference.fits").1, [-1.0, 0.0]);
}

#[test]
fn saved_pokes_give_their_matrix_and_saved_steps_their_delay() {
    let shell = Shell::unhurried();
    let matrix = shell.read_fits("data/pyr/interaction_matrix.fits").1;
    let sign = |pattern: usize, actuator: usize| {
        if (pattern & actuator).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 }
    };
    let answer = |pattern, slope: usize| {
        (0..96).map(|actuator| sign(pattern, actuator) * matrix[slope * 96 + actuator]).sum::<f64>()
    };
    let rows = (0..256).flat_map(|row| (0..864).map(move |slope| (row, slope)));
    shell.write_fits(
        "pokes.fits",
        &[256, 864],
        rows.map(|(row, slope)| 0.25 + [0.01, -0.01][row % 2] * answer(row / 2, slope)),
    );
    shell.json("calibrate interaction --pokes pokes.fits --amplitude 0.01 --method hadamard --actuators 96 --out found");
    let (shape, ours) = shell.read_fits("found/interaction_matrix.fits");
    assert!(
        shape == [864, 96]
            && ours.iter().zip(&matrix).all(|(ours, true_value)| (ours - true_value).abs() < 1e-4)
    );
    shell.refuses(
        "calibrate interaction --pokes pokes.fits --amplitude 0.01 --actuators 96 --out found",
        &["256 rows", "need 192"],
    );

    let command = |frame: i32| f64::from(frame.max(0) / 20 % 2);
    shell.write_fits("commands.fits", &[200, 1], (0..200).map(command));
    shell.write_fits(
        "slopes.fits",
        &[200, 2],
        (0..200).flat_map(|frame| [0.75 * command(frame - 3) + 0.25 * command(frame - 4), 1.0]),
    );
    let result = shell
        .json("calibrate latency slopes.fits --commands commands.fits --set loop.rate_hz=500 --out found");
    assert_eq!([&result["delay_frames"], &result["delay_us"]], [3.25, 6500.0]);
}
