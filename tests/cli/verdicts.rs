//! Calibrations that are wrong must not be called good.

use std::fs;

use serde_json::Value;

use crate::shell::Shell;

/// A shell with a small Shack-Hartmann bench as `rig.toml`, whose `[sim]` table ends in `more`.
fn bench(more: &str) -> Shell {
    let shell = Shell::unhurried();
    let rig = "camera.driver = 'sim'\nmirror = { driver = 'sim', min = -1.0, max = 1.0 }\n[sim]\ndiameter_m = 2.0\n\
               windows_across = 8\nwindows = 52\nactuators_across = 9\nactuators = 68\nlamp_noise = true\n";
    fs::write(shell.path("rig.toml"), format!("{rig}{more}")).unwrap();
    shell
}

fn reasons(shell: &Shell, line: &str) -> String {
    let result = shell.run(&format!("{line} --json")).json(1);
    assert_eq!(result["verdict"], "bad");
    result["reasons"].to_string()
}

fn noise(count: u64) -> impl Iterator<Item = f64> {
    use rand::{Rng, SeedableRng};
    let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
    (0..count).map(move |_| (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0)
}

#[test]
fn a_drifting_image_and_stray_light_are_named() {
    let shell = bench("frame_px = 72\nlenslet_pitch_px = 8\n");
    let all = "calibrate all --config rig.toml --set";
    assert!(reasons(&shell, &format!("{all} sim.lamp_drift_px=[0.3,0.0]")).contains("the image moved by"));
    let stray = format!("{all} sim.stray_light_counts=600 --set sim.lamp_counts=2000");
    assert!(reasons(&shell, &stray).contains("cover the stray light"));
    let notes = |more: &str| {
        shell.json(&format!("calibrate dark --config rig.toml {more}"));
        shell.json(&format!("calibrate spots --config rig.toml --set sim.lamp_counts=1e5 {more}"))["notes"]
            .to_string()
    };
    assert!(
        notes("--set sim.stray_light_counts=200").contains("a fainter star") && !notes("").contains("star")
    );
}

#[test]
fn a_good_calibration_is_not_replaced_by_a_worse_one_or_used_with_another_centroid() {
    let shell = bench("frame_px = 64\n");
    shell.json("calibrate all --config rig.toml");
    let record = || fs::read(shell.path("calibration/calibration.json")).unwrap();
    let before = record();

    shell.json("run --config rig.toml --lockstep --frames 100 --set control.gain=0 --record sky");
    let turbulent = "calibrate reference sky/segment-000000/frames.fits --config rig.toml";
    assert!(reasons(&shell, turbulent).contains("take turbulence and vibration out"));
    shell.write_fits("noise.fits", &[104, 68], noise(104 * 68));
    assert!(
        reasons(&shell, "calibrate invert noise.fits --config rig.toml")
            .contains("cannot be told from noise")
    );
    shell.write_fits("other.fits", &[104, 60], noise(104 * 60));
    shell.refuses("calibrate invert other.fits --config rig.toml", &["other.fits", "68 actuators", "60"]);
    let unknown_mirror = "calibrate invert other.fits --config rig.toml --set mirror.driver=";
    shell.refuses(unknown_mirror, &["is of 60 actuators, but the folder's calibration is of 68"]);
    assert!(record() == before);

    for centroid in ["sensor.peak_fraction=0.1", "sensor.weight_fwhm_px=6"] {
        let run = format!("run --config rig.toml --lockstep --frames 5 --set {centroid}");
        shell.refuses(&run, &["reference.fits", "was measured with another sensor.weights"]);
        shell.json(&format!("calibrate reference --config rig.toml --set {centroid}"));
        shell.refuses(&run, &["control_matrix.fits", "was measured with another sensor.weights"]);
        shell.json("calibrate undo --config rig.toml");
    }
}

#[test]
fn noise_that_is_inverted_into_a_file_draws_a_warning() {
    let shell = Shell::unhurried();
    shell.write_fits("noise.fits", &[200, 40], noise(8000));
    let ran = shell.run("calibrate invert noise.fits --out control.fits --json");
    assert!(ran.stderr.contains("cannot be told from noise"), "{ran:#?}");
    assert!(ran.json(0)["notes"].to_string().contains("do not close a loop"));
}

#[test]
fn quad_cells_without_guard_pixels_are_found_wherever_they_begin() {
    for (seed, [x0, y0]) in [[0, 0], [1, 0], [0, 1], [1, 1]].into_iter().enumerate() {
        let shell = bench(&format!(
            "seed = {seed}\nframe_px = 24\nlenslet_pitch_px = 2\nlenslet_shift_px = [{x0}, {y0}]\nsensor_aberration_nm = 100\n"
        ));
        let found: Value = shell.json("calibrate spots --config rig.toml");
        assert!(found["count"].as_u64().unwrap().abs_diff(52) <= 4, "{found}");
        for window in shell.read_fits("calibration/subapertures.fits").1.chunks(4) {
            assert_eq!(
                [window[0] % 2.0, window[1] % 2.0, window[2], window[3]],
                [f64::from(x0), f64::from(y0), 2.0, 2.0]
            );
        }
    }
}

#[test]
#[ignore = "needs Python, and takes a minute"]
fn flawed_benches_are_calibrated_well_or_called_bad() {
    let program = crate::shell::binary();
    Shell::unhurried().python("calibrations.py", &format!("--strehl {} --seeds 16 24", program.display()));
}

#[test]
#[ignore = "needs ../shared, and Python with astropy"]
fn the_files_that_labs_have_give_the_right_results() {
    let check = std::path::absolute("../shared/data/files/check.py").unwrap();
    let ran = std::process::Command::new("python3")
        .arg(check)
        .env("STREHL", crate::shell::binary())
        .output()
        .unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stdout));
}

#[test]
fn a_first_reference_through_turbulence_is_bad_and_wide_spots_are_no_stray_light() {
    let shell = bench("frame_px = 40\nlenslet_pitch_px = 4\npixel_lambda_over_d = 0.3\n");
    shell.json("calibrate dark --config rig.toml");
    shell.json("calibrate spots --config rig.toml");
    shell.json(
        "run --preset lab --lockstep --frames 100 --set control.gain=0 --set sim.spots=gaussian --record sky",
    );
    assert!(reasons(&shell, "calibrate reference sky --preset lab --out first").contains("wander"));
}

#[test]
fn a_lit_square_has_no_quad_cells() {
    let shell = Shell::unhurried();
    let is_lit = |px: usize| (12..52).contains(&px);
    let pixel =
        |at: usize| (at * 7919 % 5) as f64 + if is_lit(at % 64) && is_lit(at / 64) { 1000.0 } else { 0.0 };
    shell.write_fits("square.fits", &[64, 64], (0..64 * 64).map(pixel));
    shell.refuses("calibrate spots square.fits --out found", &["no lattice"]);
}

#[test]
fn pupils_in_another_order_draw_a_warning_unless_the_rig_sorts_them() {
    let shell = Shell::unhurried();
    let (shape, mut points) = shell.read_fits("data/pyr/pupils.fits");
    points.chunks_mut(4).for_each(|point| point.swap(1, 2));
    shell.write_fits("swapped.fits", &shape, points);
    let replay = |out: &str, more: &str| {
        let ran =
            shell.run(&format!("replay data/pyr/frames.fits --config data/pyr/rig.toml --out {out} {more}"));
        (ran.stderr.contains("sensor.sort_pupils"), shell.read_fits(&format!("{out}/slopes.fits")))
    };
    let (right, swapped) = (replay("right", ""), "--set sensor.pupils=swapped.fits");
    assert!(!right.0 && replay("sorted", &format!("{swapped} --set sensor.sort_pupils=true")) == right);
    let unsorted = replay("unsorted", swapped);
    assert!(unsorted.0 && unsorted.1 != right.1);
}
