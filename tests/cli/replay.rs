use std::fs;

use crate::shell::Shell;

fn gives_the_expected_results(engine: &str) {
    let shell = Shell::unhurried();
    for case in ["sh16", "pyr"] {
        let result = shell.json(&format!(
            "replay data/{case}/frames.fits --config data/{case}/rig.toml --out {case} --engine {engine}"
        ));
        assert_eq!(result["engine"], engine);
        for (name, tolerance) in [("slopes", 2e-5), ("commands", 1e-5)] {
            let (ours, expected) = (
                shell.read_fits(&format!("{case}/{name}.fits")),
                shell.read_fits(&format!("data/{case}/expected_{name}.fits")),
            );
            assert_eq!(ours.0, expected.0);
            assert!(
                ours.1.iter().zip(&expected.1).all(|(ours, expected)| (ours - expected).abs() <= tolerance),
                "{case} {name}"
            );
        }
    }
}

#[test]
fn outside_frames_give_the_expected_results_on_the_cpu() {
    gives_the_expected_results("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn outside_frames_give_the_expected_results_on_a_gpu() {
    gives_the_expected_results("gpu");
}

const SH16: &str = "replay data/sh16/frames.fits --config data/sh16/rig.toml";

#[test]
fn limits_apply_but_trips_only_if_they_are_configured() {
    let (shell, tight) = (Shell::unhurried(), "--set mirror.min=-0.001 --set mirror.max=0.001");
    shell.json(&format!("{SH16} --out limited {tight}"));
    let largest =
        shell.read_fits("limited/commands.fits").1.into_iter().fold(0.0, |most, value| value.abs().max(most));
    assert_eq!(largest as f32, 0.001);
    let result =
        shell.run(&format!("{SH16} --out tripped {tight} --set trip.saturated_frames=5 --json")).json(1);
    assert_eq!(result["trip"], serde_json::json!({ "reason": "saturation", "frame": 4 }));
    assert!(shell.read_fits("tripped/commands.fits").1[5 * 228..].iter().all(|&value| value == 0.0));
}

#[test]
fn a_simulated_rig_takes_frames_of_another_pixel_type_than_its_own() {
    let shell = Shell::unhurried();
    let (shape, pixels) = shell.read_fits("data/recording-v1/segment-000000/frames.fits");
    shell.write_fits("floats.fits", &shape, pixels);
    let rig = "--config data/recording-v1/rig.toml --set control.matrix=";
    shell.json(&format!("replay floats.fits {rig} --out floats"));
    shell.json(&format!("replay data/recording-v1/segment-000000/frames.fits {rig} --out words"));
    assert_eq!(shell.read_fits("floats/commands.fits"), shell.read_fits("words/commands.fits"));
}

#[test]
fn frames_without_light_are_counted() {
    let shell = Shell::unhurried();
    let dark = ["--out lit", "--out dark --set pixels.threshold=1e9"]
        .map(|options| shell.json(&format!("{SH16} {options}"))["dark_frames"].clone());
    assert_eq!(dark, [0, 50]);
}

#[test]
fn a_range_gives_just_its_frames() {
    let shell = Shell::unhurried();
    shell.json(&format!("{SH16} --out part --range 10..13"));
    let (part, expected) =
        (shell.read_fits("part/slopes.fits"), shell.read_fits("data/sh16/expected_slopes.fits").1);
    assert!(
        part.0 == [3, 408] && part.1.iter().zip(&expected[10 * 408..]).all(|(a, b)| (a - b).abs() < 2e-5)
    );
}

#[test]
fn bad_files_are_refused_by_name_and_nothing_is_written() {
    let shell = Shell::unhurried();
    let frames = fs::read(shell.path("data/sh16/frames.fits")).unwrap();
    fs::write(shell.path("cut.fits"), &frames[..frames.len() / 2]).unwrap();
    fs::write(shell.path("empty.fits"), "").unwrap();
    shell.write_fits(
        "nan.fits",
        &[128, 128],
        (0..128 * 128).map(|index| if index == 130 { f64::NAN } else { 0.0 }),
    );
    shell.write_fits("outside.fits", &[1, 4], [124.0, 0.0, 8.0, 8.0]);
    shell.write_fits("half.fits", &[1, 4], [0.5, 0.0, 8.0, 8.0]);
    for (setting, words) in [
        ("pixels.dark=nan.fits", &["pixels.dark (nan.fits)", "[1, 2] is NaN"][..]),
        ("pixels.dark=data/pyr/dark.fits", &["64 x 64", "128 x 128"]),
        ("pixels.flat_field=empty.fits", &["pixels.flat_field (empty.fits)", "empty"]),
        ("sensor.subapertures=outside.fits", &["outside.fits", "window 0", "outside the frame"]),
        ("sensor.subapertures=half.fits", &["half.fits", "whole pixels"]),
        ("sensor.reference=data/pyr/reference_slopes.fits", &["864", "408"]),
        ("control.matrix=data/sh16/interaction_matrix.fits", &["408 x 228", "control.transpose = true"]),
        ("control.matrix=data/sh16/reference_slopes.fits", &["is a vector"]),
        ("control.matrix=nowhere.fits", &["control.matrix (nowhere.fits)"]),
    ] {
        shell.refuses(&format!("{SH16} --out result --set {setting}"), words);
    }
    shell.refuses("replay cut.fits --config data/sh16/rig.toml --out result", &["cut.fits", "truncated"]);
    shell.refuses(
        "replay data/pyr/frames.fits --config data/sh16/rig.toml --out result",
        &["outside the frame"],
    );
    assert!(!shell.path("result").exists());
    shell.json(&format!("{SH16} --out result"));
    shell.refuses(&format!("{SH16} --out result"), &["result/slopes.fits already exists"]);
}
