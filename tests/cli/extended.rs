//! Extended sources: the methods `correlation` and `brightest`, their windows and their scene.

use std::f64::consts::TAU;
use std::fs;

use serde_json::Value;

use crate::shell::Shell;

/// A small bench that looks at granulation.
const SUN: &str = r#"
[loop]
engine = "cpu"
[camera]
driver = "sim"
[sensor]
method = "correlation"
[mirror]
min = -1.0
max = 1.0
slew = 0.05
neighbour = 0.4
[calibration]
poke = 0.03
[sim]
spots = "granulation"
diameter_m = 0.9
obscuration = 0.0
outer_scale_m = 10.0
science_wavelength_nm = 1000.0
frame_px = 104
windows_across = 6
windows = 32
lenslet_pitch_px = 16
actuators_across = 7
actuators = 37
photons_per_window = 3e6
lamp_counts = 3e6
counts_per_electron = 1.0
"#;
const RUN: &str = "run --config rig.toml --lockstep";

fn bench(rig: &str) -> Shell {
    let shell = Shell::unhurried();
    fs::write(shell.path("rig.toml"), rig).unwrap();
    shell
}

fn worked_case() -> Shell {
    let shell = Shell::unhurried();
    for file in fs::read_dir("tests/data/correlation").unwrap().map(Result::unwrap) {
        fs::copy(file.path(), shell.path(file.file_name())).unwrap();
    }
    shell
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

/// The true Strehl ratio of a run, which must not trip.
fn strehl(shell: &Shell, options: &str) -> f64 {
    number(&shell.json(&format!("{RUN} --no-api {options}"))["strehl"]["closed"])
}

#[test]
fn the_worked_case_is_measured_to_a_fiftieth_of_a_pixel_with_no_pull_towards_whole_ones() {
    let shell = worked_case();
    shell.json("replay frames.fits --config rig.toml --out result");
    let (found, truth) = (shell.read_fits("result/slopes.fits").1, shell.read_fits("true_slopes.fits").1);
    let errors = || found.iter().zip(&truth).map(|(found, truth)| (found - truth, truth));
    let rms_px = mean(errors().map(|(error, _)| error * error)).sqrt();
    let pull_px = 2.0 * mean(errors().map(|(error, truth)| error * (TAU * truth).sin()));
    assert!(found.len() == 384 && rms_px < 0.021 && pull_px.abs() < 0.003, "{rms_px} and {pull_px}");
}

#[test]
fn its_windows_and_its_scene_are_found_from_its_frames_alone() {
    let shell = worked_case();
    let found = shell.json("calibrate spots frames.fits --out found");
    assert!(found["extended"] == true && found["notes"].to_string().contains("sensor.method"), "{found:#}");
    assert_eq!(shell.read_fits("found/subapertures.fits"), shell.read_fits("subapertures.fits"));

    let rig = "[sensor]\nmethod = \"correlation\"\n[control]\nmatrix = \"matrix.fits\"\n[calibration]\nfolder = \"found\"";
    fs::write(shell.path("rig.toml"), rig).unwrap();
    shell.refuses("calibrate reference frames.fits --config rig.toml", &["calibrate scene"]);
    assert_eq!(shell.json("calibrate scene frames.fits --config rig.toml")["lit_sites"], 16);
    shell.json("replay frames.fits --config rig.toml --out result");
    // The new scene lies where the windows do on average, and so each axis has an offset.
    let (found, truth) = (shell.read_fits("result/slopes.fits").1, shell.read_fits("true_slopes.fits").1);
    for axis in 0..2 {
        let errors: Vec<_> =
            (0..384).filter(|at| at / 16 % 2 == axis).map(|at| found[at] - truth[at]).collect();
        let offset = mean(errors.iter().copied());
        assert!(offset.abs() < 0.3 && errors.iter().all(|error| (error - offset).abs() < 0.1), "{errors:?}");
    }
}

#[test]
fn light_is_no_dark_and_a_dead_pixel_and_another_scene_are_named() {
    let shell = worked_case();
    let dark = shell.run("calibrate dark frames.fits --config rig.toml --json").json(1);
    assert!(dark["reasons"][0].as_str().unwrap().contains("lenslets' images"), "{dark}");

    let scene = |more: &str| shell.json(&format!("calibrate scene frames.fits --config rig.toml {more}"));
    assert_eq!(scene("--out same")["follows_old"], true);
    // This one passes the floor in nearly every window.
    let (shape, pixels) = shell.read_fits("scene.fits");
    shell.write_fits("flipped.fits", &shape, pixels.rchunks(shape[1]).flatten().copied());
    assert_eq!(scene("--out other --set sensor.scene=flipped.fits")["follows_old"], false);

    shell.write_fits("flat.fits", &[87, 86], (0..87 * 86).map(|at| f64::from(at != 30 * 86 + 31)));
    let holed = scene("--out holed --set pixels.flat_field=flat.fits");
    assert!(holed["sites_with_holes"] == 1 && holed["notes"].to_string().contains("--drop 31,30"), "{holed}");
}

#[test]
fn a_flat_field_through_the_lenslets_spoils_no_window() {
    let shell = worked_case();
    let windows = shell.read_fits("subapertures.fits").1;
    let is_lit = |at: u32| {
        let within = |place: u32, first: f64| (first..first + 20.0).contains(&place.into());
        windows.chunks(4).any(|window| within(at % 86, window[0]) && within(at / 86, window[1]))
    };
    shell.write_fits("even.fits", &[87, 86], (0..87 * 86).map(|at| if is_lit(at) { 3e4 } else { 20.0 }));
    shell.json("calibrate flat-field even.fits --config rig.toml --set pixels.dark=0");
    let scene = shell.json("calibrate scene frames.fits --config rig.toml");
    assert!(scene["sites_with_holes"] == 0 && scene["lit_sites"] == 16, "{scene}");
}

#[test]
fn a_shading_without_detail_is_no_scene() {
    let shell = worked_case();
    let shade = |at: u32| 1.0 - 0.003 * (f64::from(at % 21) - 9.5).powi(2);
    shell.write_fits(
        "hazy.fits",
        &[87, 86],
        (0..87 * 86).map(|at| 3e4 * shade(at % 86 + 20) * shade(at / 86 + 19)),
    );
    shell.refuses("calibrate scene hazy.fits --config rig.toml", &["hardly any detail"]);
}

#[test]
fn keys_that_do_not_fit_the_method_or_the_windows_are_refused() {
    let shell = worked_case();
    shell.write_fits("small.fits", &[8, 8], (0..64).map(f64::from));
    shell.write_fits("uneven.fits", &[2, 4], [0.0, 0.0, 20.0, 20.0, 21.0, 0.0, 19.0, 20.0]);
    for (setting, words) in [
        ("sensor.method=gravity", &["sensor.scene needs", "correlation"][..]),
        ("sensor.scene=", &["sensor.scene is not set", "calibrate scene"]),
        ("sensor.scene=7", &["sensor.scene", "no contrast"]),
        ("sensor.scene=small.fits", &["small.fits", "20 x 20"]),
        ("sensor.search_px=9", &["sensor.search_px", "22 x 22"]),
        ("sensor.peak_fraction=0.2", &["sensor.peak_fraction needs", "gravity"]),
        ("sensor.brightest_pixels=5", &["sensor.brightest_pixels needs", "brightest"]),
        ("sensor.subapertures=uneven.fits", &["one size", "window 1"]),
    ] {
        shell.refuses(&format!("replay frames.fits --config rig.toml --out result --set {setting}"), words);
    }
    shell.refuses("run --preset lab --frames 1 --set sensor.method=brightest", &["sensor.brightest_pixels"]);
    shell.refuses("run --preset pyramid --frames 1 --set sensor.method=correlation", &["Shack-Hartmann"]);
}

#[test]
fn the_brightest_pixels_close_a_loop_that_a_plain_centroid_loses_in_the_noise() {
    let shell = bench(include_str!("../data/small.toml"));
    let noisy = "--frames 600 --set sim.frame_px=96 --set sim.photons_per_window=300 --set sim.read_noise_e=5 --set trip.divergence_frames=0";
    let brightest =
        format!("{noisy} --set sensor.method=brightest --set sensor.brightest_pixels=5 --record night");
    let (plain, brightest) = (strehl(&shell, noisy), strehl(&shell, &brightest));
    assert!(brightest > 0.7 && brightest > plain + 0.1, "{brightest} and {plain}");
    assert_eq!(shell.json("replay night --verify")["tolerance"], 0.0);
}

#[test]
fn a_bench_with_gaps_or_without_is_commissioned_as_well_as_its_design_would_do() {
    let turned = "--set sim.lenslet_pitch_px=17.3 --set sim.field_px=15 --set sim.lenslet_rotation_deg=1.5 --set sim.frame_px=112";
    for options in ["--set sim.lenslet_shift_px=[3,-2]", turned] {
        let shell = bench(SUN);
        let designed = strehl(&shell, &format!("--frames 500 {options}"));
        shell.json(&format!("calibrate all --config rig.toml {options} --set sim.lamp_noise=true"));
        let commissioned = strehl(&shell, &format!("--frames 500 {options}"));
        assert!(
            designed > 0.7 && commissioned > 0.95 * designed,
            "{commissioned} for {designed} with {options}"
        );
        shell.json(&format!("calibrate check --config rig.toml {options}"));
        let by_gravity = shell.run(&format!("{RUN} --frames 1 {options} --set sensor.method=gravity"));
        assert!(by_gravity.stderr.contains("another sensor.method"), "{by_gravity:#?}");
    }
}

#[test]
fn a_new_scene_leaves_the_slopes_where_they_were_and_is_saved_and_replayed() {
    renew_the_scene("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn a_new_scene_does_the_same_on_a_gpu() {
    renew_the_scene("gpu");
}

fn renew_the_scene(engine: &str) {
    let shell = bench(SUN);
    let still = "--set sim.turbulence=false --set control.gain=0 --set sim.scene_lifetime_s=1e9";
    let _running = shell.start(&format!(
        "{RUN} {still} --engine {engine} --set sensor.offset=0.7 --record night --set record.segment_frames=100"
    ));
    shell.await_status(|status| status["state"] == "closed");
    // Chance decides which frame a snapshot gets, and one frame's tilt has 0.007 px rms of noise.
    let tilt = |name: &str| {
        mean((0..6).map(|number| {
            shell.json(&format!("ctl snapshot {name}-{number}"));
            mean(shell.read_fits(&format!("{name}-{number}/slopes.fits")).1.into_iter())
        }))
    };
    let before = tilt("before");
    (0..10).for_each(|_| assert!(shell.json("ctl scene")["warning"].is_null()));
    let after = tilt("after");
    assert!((before + 0.7).abs() < 0.03 && (after - before).abs() < 0.03, "{before} and {after}");
    assert_eq!(shell.json("ctl save")["saved"]["keys"][0], "sensor.scene");

    // A scene that nothing matches is replaced by one that holds the image where it is.
    shell.json("ctl open");
    shell.write_fits("other.fits", &[16, 16], (0..256).map(|at| f64::from((at + at / 16) % 2)));
    shell.json("ctl set sensor.scene=other.fits");
    assert!(shell.json("ctl scene")["warning"].to_string().contains("where it is now"));
    // Which frames it is taken from moves it by 0.01 px rms. Without it, the offset would show as 0.7.
    assert!(tilt("anew").abs() < 0.08);
    shell.json("ctl light off");
    shell.await_status(|status| status["dark_sites"] == 32);
    shell.refuses("ctl scene", &["common scene"]);
    shell.json("ctl stop");
    assert_eq!(shell.json("replay night --verify --engine cpu")["tolerance"], 0.0);
}

#[test]
#[ignore = "takes some seconds"]
fn the_timer_follows_a_scene_that_a_fixed_one_loses_and_adds_no_drift() {
    let shell = bench(SUN);
    let changing = format!("{RUN} --no-api --frames 20000 --set sim.scene_lifetime_s=6");
    assert!(shell.run(&format!("{changing} --json")).json(1)["trip"]["frame"].as_u64() > Some(2000));
    // The simulator's Strehl ratio counts the tilt with which the loop follows the scene's features, so it says nothing here.
    let renewed = shell.json(&format!("{changing} --set sensor.scene_every_s=0.1"));
    assert!(renewed["dark_sites"] == 0 && number(&renewed["residual"]) < 0.3, "{renewed:#}");

    let steady = "--frames 10000 --set sim.scene_lifetime_s=1e9";
    let (fixed, renewed) =
        (strehl(&shell, steady), strehl(&shell, &format!("{steady} --set sensor.scene_every_s=0.02")));
    assert!(renewed > 0.95 * fixed, "{renewed} for {fixed}");
}
