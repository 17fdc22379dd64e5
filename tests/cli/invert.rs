//! `strehl calibrate invert`

use std::fs;

use crate::shell::Shell;

fn distance(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

#[test]
fn a_count_alone_gives_numpys_pseudo_inverse_and_overwrites_nothing() {
    let shell = Shell::unhurried();
    for (case, modes) in [("sh16", 227), ("pyr", 95)] {
        let line =
            format!("calibrate invert data/{case}/interaction_matrix.fits --modes {modes} --out {case}.fits");
        let result = shell.json(&line);
        assert_eq!((&result["verdict"], &result["kept"]), (&"good".into(), &modes.into()));
        let (ours, theirs) = (
            shell.read_fits(&format!("{case}.fits")),
            shell.read_fits(&format!("data/{case}/control_matrix.fits")),
        );
        assert!(ours.0 == theirs.0 && distance(&ours.1, &theirs.1) < 1e-6);
        assert!(fs::read_to_string(shell.path(format!("{case}.html"))).unwrap().contains("Singular values"));
        shell.refuses(&line, &["already exists"]);
    }
    fs::remove_file(shell.path("pyr.fits")).unwrap();
    let again = shell.json("calibrate invert data/pyr/interaction_matrix.fits --ratio 0.1 --out pyr.fits");
    assert_eq!((&again["picture"], &again["kept"]), (&"pyr.2.html".into(), &95.into()));
}

#[test]
fn a_singular_cube_of_slope_maps_is_inverted_up_to_its_rank() {
    let shell = Shell::unhurried();
    // Planes of 2 x 4, with x and y side by side. Actuator 0 gives the first x, 1 is dead, and 2 gives the last y.
    let mut cube = [0.0; 24];
    (cube[0], cube[23]) = (2.0, 4.0);
    shell.write_fits("cube.fits", &[3, 2, 4], cube);
    shell.refuses("calibrate invert cube.fits --modes 3 --out new/cm.fits", &["cube.fits", "rank 2"]);
    assert!(!shell.path("new").exists());
    assert_eq!(
        shell.json("calibrate invert cube.fits --modes 2 --out cm.fits")["unseen"],
        serde_json::json!([1])
    );
    (cube[0], cube[23]) = (0.5, 0.25);
    assert_eq!(shell.read_fits("cm.fits"), (vec![3, 8], cube.to_vec()));
}

#[test]
fn the_users_modes_get_their_gains() {
    let shell = Shell::unhurried();
    shell.write_fits("im.fits", &[2, 3], [2.0, 0.0, 0.0, 0.0, 2.0, 0.0]);
    shell.write_fits("modes.fits", &[2, 2], [1.0, 1.0, 3.0, -3.0]);
    shell.json("calibrate invert im.fits --transpose --basis modes.fits --gains 1,0.5 --out cm.fits");
    assert!(distance(&shell.read_fits("cm.fits").1, &[0.375, 0.125, 0.0, 0.125, 0.375, 0.0]) < 1e-7);
}

#[test]
fn an_ill_conditioned_result_is_written_and_called_bad() {
    let shell = Shell::unhurried();
    shell.write_fits("im.fits", &[3, 2], [1.0, 0.0, 0.0, 1e-4, 0.0, 0.0]);
    assert_eq!(
        shell.run("calibrate invert im.fits --modes 2 --out cm.fits --json").json(1)["verdict"],
        "bad"
    );
    shell.json("calibrate invert im.fits --regularise 0.01 --out damped.fits");
    assert!(distance(&shell.read_fits("damped.fits").1, &[0.9999, 0.0, 0.0, 0.0, 0.9999, 0.0]) < 1e-5);
}

#[test]
fn bad_requests_are_refused_by_name() {
    let shell = Shell::unhurried();
    shell.write_fits("im.fits", &[3, 2], [1.0, 0.0, 0.0, 1.0, 0.0, 0.0]);
    shell.write_fits("nan.fits", &[3, 2], [1.0, 0.0, 0.0, f64::NAN, 0.0, 0.0]);
    shell.write_fits("zero.fits", &[3, 2], [0.0; 6]);
    shell.write_fits("wide.fits", &[2, 3], [1.0; 6]);
    for (arguments, words) in [
        ("nan.fits", &["nan.fits", "[1, 1]"][..]),
        ("zero.fits", &["zero.fits", "does not respond"]),
        ("im.fits --modes 0", &["--modes"]),
        ("im.fits --ratio 2", &["--ratio", "fraction"]),
        ("im.fits --basis zernike", &["Zernike", "--positions"]),
        ("im.fits --remove-waffle", &["waffle", "--positions"]),
        ("im.fits --basis fourier", &["no basis", "kl"]),
        ("im.fits --basis wide.fits", &["wide.fits", "2 actuators"]),
        ("im.fits --gains 1,1,1", &["--gains", "2 modes"]),
        ("im.fits --gains 1,3", &["mode 1", "from 0 to 1"]),
        ("im.fits --config data/sh16/rig.toml", &["408 slopes"]),
    ] {
        shell.refuses(&format!("calibrate invert {arguments} --out cm.fits"), words);
    }
    shell.refuses("calibrate invert im.fits", &["--out FILE"]);
    shell.refuses("calibrate invert --out empty", &["no interaction matrix"]);
    assert!(!shell.path("cm.fits").exists() && !shell.path("empty").exists());
}

#[test]
fn a_rigs_folder_gets_a_matrix_that_replays_as_numpys_does() {
    let shell = Shell::unhurried();
    let rig = "--config data/sh16/rig.toml --set control.matrix= --set calibration.folder=cal";
    let result =
        shell.json(&format!("calibrate invert data/sh16/interaction_matrix.fits {rig} --ratio 0.06"));
    assert_eq!(
        (&result["basis"], &result["modes"], &result["revision"]),
        (&"kl".into(), &227.into(), &1.into())
    );
    assert_eq!(shell.read_fits("cal/modes.fits").0, [227, 228]);
    assert_eq!(shell.read_fits("cal/slopes_to_modes.fits").0, [227, 408]);
    shell.json(&format!("replay data/sh16/frames.fits {rig} --out replayed"));
    assert!(
        distance(
            &shell.read_fits("replayed/commands.fits").1,
            &shell.read_fits("data/sh16/expected_commands.fits").1
        ) < 1e-5
    );
}
