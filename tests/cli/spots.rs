//! `strehl calibrate spots` and `strehl calibrate pupils`

use std::fs;

use crate::shell::Shell;

#[test]
fn spots_recover_the_windows_that_made_the_frames() {
    let shell = Shell::unhurried();
    let found = shell.json("calibrate spots data/sh16/frames.fits --dark data/sh16/dark.fits --out found");
    assert_eq!((&found["count"], &found["lattice"]), (&204.into(), &"square".into()));
    assert!((found["pitch_px"].as_f64().unwrap() - 8.0).abs() < 0.05, "{found}");
    assert!(found["rotation_deg"].as_f64().unwrap().abs() < 0.1, "{found}");
    assert_eq!(shell.read_fits("found/subapertures.fits"), shell.read_fits("data/sh16/subapertures.fits"));
    assert!(fs::read(shell.path("found/overlay.png")).unwrap().starts_with(b"\x89PNG"));

    // Without the dark, the threshold has to cover it.
    let raw = shell.json("calibrate spots data/sh16/frames.fits --out raw --drop 43,3 --window 6");
    let dark = shell.read_fits("data/sh16/dark.fits").1;
    let rise = raw["background"].as_f64().unwrap() - found["background"].as_f64().unwrap();
    assert!(rise > 0.9 * dark.iter().sum::<f64>() / dark.len() as f64, "{rise}");
    assert_eq!(shell.read_fits("raw/subapertures.fits").1[..4], [49.0, 1.0, 6.0, 6.0]);
}

#[test]
fn pupils_write_their_points_and_a_mask_of_them() {
    let shell = Shell::unhurried();
    let found =
        shell.json("calibrate pupils data/pyr/frames.fits --out found --radius 12 --drop 45,4 --add 15,47");
    for (pupil, [x, y]) in [[15.5, 15.5], [47.5, 15.5], [15.5, 47.5], [47.5, 47.5]].into_iter().enumerate() {
        let miss = |key: &str, truth: f64| (found["pupils"][pupil][key].as_f64().unwrap() - truth).abs();
        assert!(miss("x_px", x) < 0.1 && miss("y_px", y) < 0.1 && miss("radius_px", 12.0) < 0.3, "{found}");
    }
    let ((_, points), (shape, mask)) =
        (shell.read_fits("found/pupils.fits"), shell.read_fits("found/mask.fits"));
    let truth = shell.read_fits("data/pyr/pupils.fits").1;
    assert_eq!(points[..40], truth[4..44]);
    assert!(points.chunks(4).any(|point| point == [975.0, 1007.0, 3023.0, 3055.0]));
    assert_eq!((shape, mask.iter().sum::<f64>()), (vec![64, 64], points.len() as f64));
    assert!(points.iter().all(|&index| mask[index as usize] == 1.0));
}

#[test]
fn a_rigs_camera_gives_the_sites_of_its_bench() {
    let shell = Shell::unhurried();
    let spots = shell.json("calibrate spots --preset lab --out lab");
    assert_eq!((&spots["count"], &spots["window_px"]), (&204.into(), &8.into()), "{spots}");
    let pupils = shell.json("calibrate pupils --preset pyramid --out pyramid");
    assert!(pupils["count"].as_u64().unwrap().abs_diff(432) < 26, "{pupils}");
}

#[test]
fn a_frame_without_sites_is_refused_and_nothing_is_written() {
    let shell = Shell::unhurried();
    let spots = "calibrate spots data/sh16/frames.fits --out out";
    shell.refuses("calibrate spots data/sh16/dark.fits --out out", &["dark.fits", "no lattice"]);
    shell.refuses("calibrate spots data/pyr/frames.fits --out out", &["no lattice", "calibrate pupils"]);
    shell.refuses("calibrate pupils data/sh16/frames.fits --out out", &["four pupils", "calibrate spots"]);
    shell.refuses(&format!("{spots} --dark data/pyr/dark.fits"), &["64 x 64", "128 x 128"]);
    shell.refuses(&format!("{spots} --lattice hexagonal"), &["hints"]);
    shell.refuses(&format!("{spots} --pitch nan"), &["--pitch"]);
    shell.refuses(&format!("{spots} --drop 3"), &["a column and a row"]);
    shell.refuses("calibrate pupils data/pyr/frames.fits --out out --radius 12 --centre 1,1", &["four"]);
    assert!(!shell.path("out").exists());
}
