//! A calibration works through the loop that has the devices, or on a recording's frames.

use super::{bench, calibrated_bench, closed_strehl, number, start, stop};
use crate::shell::Shell;

fn relative_difference(shell: &Shell, name: &str) -> f64 {
    let [(_, own), (_, through)] = ["history/revision-0001/", ""]
        .map(|folder| shell.read_fits(&format!("calibration/{folder}{name}.fits")));
    let squares = own.iter().zip(&through).map(|(own, through)| (own - through).powi(2)).sum::<f64>();
    (squares / own.iter().map(|value| value * value).sum::<f64>()).sqrt()
}

#[test]
fn steps_through_a_loop_give_what_the_devices_do_and_take_effect_in_it() {
    let shell = calibrated_bench("delay_frames = 2.5\n");
    let before = closed_strehl(&shell, "");
    let job = start(&shell, "--set mirror.ramp=0.02");
    shell.json("ctl set dark=0 reference=0 gain=0.1");
    for step in ["dark", "reference", "latency", "interaction"] {
        let result = shell.json(&format!("calibrate {step}"));
        assert!(result["frame"].is_u64() || result["invert"]["frame"].is_u64(), "{result}");
        assert!(step != "latency" || (number(&result["delay_frames"]) - 2.5).abs() < 0.05, "{result}");
        let status = shell.await_status(|status| status["disturbed"] == false);
        assert_eq!(status["state"], "closed", "{step}");
    }
    for (name, most) in [("dark", 0.01), ("reference", 0.1), ("interaction_matrix", 0.08)] {
        assert!(relative_difference(&shell, name) < most, "{name}: {}", relative_difference(&shell, name));
    }
    shell.json("ctl set gain=0.4");
    shell.json("ctl record now --no-pixels");
    assert!(!stop(&shell, job).contains("not saved"));
    for (key, name) in
        [("pixels.dark", "dark"), ("sensor.reference", "reference"), ("control.matrix", "control_matrix")]
    {
        assert!(
            shell.read_fits(&format!("now/arrays/0000-{key}.fits"))
                == shell.read_fits(&format!("calibration/{name}.fits")),
            "{key}"
        );
    }
    assert!((closed_strehl(&shell, "") - before).abs() < 0.01);
}

#[test]
fn a_mirror_at_rest_is_not_moved_for_a_calibration() {
    let shell = bench("");
    let _job = start(&shell, "");
    shell.json("ctl park");
    shell.refuses("calibrate reference", &["parked", "strehl ctl open"]);
    shell.json("calibrate dark");
    assert_eq!(shell.json("ctl status")["state"], "parked");
    shell.json("ctl open");
    shell.json("ctl poke 3 0.1");
    shell.refuses("calibrate latency", &["disturbance"]);
}

#[test]
fn a_step_through_a_loop_replaces_what_it_has_measured_and_nothing_else() {
    let shell = calibrated_bench("");
    shell.write_fits("mine.fits", &[76, 76], (0..76 * 76).map(|at| 1.0 + f64::from(at % 3) / 64.0));
    let in_force = |name: &str| {
        shell.json(&format!("ctl record {name} --no-pixels"));
        shell.json("ctl record --stop");
        ["dark", "flat_field"].map(|key| shell.read_fits(&format!("{name}/arrays/0000-pixels.{key}.fits")))
    };
    let expected = || [shell.read_fits("calibration/dark.fits"), shell.read_fits("mine.fits")];

    let rig = std::fs::read_to_string(shell.path("rig.toml")).unwrap();
    let own = "[pixels]\ndark = 99\nflat_field = 'mine.fits'\n";
    std::fs::write(shell.path("rig.toml"), format!("{rig}{own}")).unwrap();
    let job = start(&shell, "");
    shell.json("calibrate dark");
    assert!(in_force("named") == expected());
    stop(&shell, job);

    std::fs::write(shell.path("rig.toml"), rig).unwrap();
    let job = start(&shell, "");
    shell.json("ctl set flat_field=mine.fits threshold=31");
    assert!(shell.json("calibrate dark")["notes"].to_string().contains("is not the folder's"));
    assert!(in_force("loaded") == expected());
    ["ctl save", "calibrate dark", "calibrate spots"].into_iter().for_each(|line| _ = shell.json(line));
    stop(&shell, job);
    let _job = start(&shell, "");
    assert!(in_force("saved") == expected());
    assert_eq!(shell.json("ctl status")["threshold"], 31.0);
}

#[test]
fn a_recording_serves_as_frames() {
    let shell = bench("");
    let dark_run = "run --config rig.toml --lockstep --frames 50 --set sim.light=off --set trip.dark_frames=0 --set record.segment_frames=20";
    shell.json(&format!("{dark_run} --record dark"));
    assert_eq!(shell.json("calibrate dark dark --out found")["frames"], 50);
    let frames: Vec<f64> = (0..3)
        .flat_map(|segment| shell.read_fits(&format!("dark/segment-00000{segment}/frames.fits")).1)
        .collect();
    let (_, dark) = shell.read_fits("found/dark.fits");
    for pixel in [0, 1234, dark.len() - 1] {
        assert!((dark[pixel] - frames[pixel..].iter().step_by(dark.len()).sum::<f64>() / 50.0).abs() < 1e-3);
    }
    shell.json(&format!("{dark_run} --record bare --set record.pixels=false"));
    shell.refuses("calibrate dark bare --out found", &["without pixels"]);
}

#[test]
fn a_check_names_the_step_that_each_change_calls_for() {
    let shell = calibrated_bench("");
    assert_eq!(shell.json("calibrate check --config rig.toml")["revision"], 1);
    let changes = [
        ("dark_counts=110", "calibrate dark"),
        ("lenslet_shift_px=[1.2,0]", "moved by 1.2 px: run `strehl calibrate spots"),
        ("sensor_aberration_nm=120", "calibrate reference"),
        ("delay_frames=3", "calibrate latency"),
        ("mirror_shift_pitches=[0.55,0]", "the mirror has moved by 0.5"),
        ("dead_actuators=[21]", "[21] no longer respond"),
        ("stroke_um=5", "times as strongly"),
        ("mirror_responds=false", "does not answer the mirror"),
    ];
    for (change, words) in changes {
        let result =
            shell.run(&format!("calibrate check --config rig.toml --json --set sim.{change}")).json(1);
        assert!(
            result["reasons"][0].as_str().unwrap().contains(words) && result["revision"] == 1,
            "{change}: {result}"
        );
    }
}

#[test]
#[ignore = "takes some seconds"]
fn tuning_measures_the_mirrors_shift_in_closed_loop() {
    let shell = calibrated_bench("");
    for [x, y] in [[0.3, -0.1], [0.0, 0.0], [-0.15, 0.25]] {
        let shifted = format!("--set sim.mirror_shift_pitches=[{x},{y}] --set control.gain=0.15");
        let result = shell.json(&format!(
            "calibrate tune --config rig.toml --lockstep --measure-only --frames 4096 {shifted}"
        ));
        let found = &result["mirror_shift_pitches"];
        assert!((number(&found[0]) - x).hypot(number(&found[1]) - y) < 0.05, "{found} for {x}, {y}");
        assert_eq!(result["notes"].to_string().contains("the mirror has moved"), x != 0.0);
    }
}

#[test]
#[ignore = "takes ten seconds"]
fn a_tuning_replaces_a_saved_optical_gain_and_its_gain_goes_with_its_matrix() {
    let shell = calibrated_bench("");
    let job = start(&shell, "");
    shell.json("ctl set calibration.optical_gain=0.3");
    shell.json("ctl save");
    stop(&shell, job);
    let notes = &shell.json("calibrate tune --config rig.toml --lockstep --frames 4096")["notes"];
    assert!(notes.to_string().contains("the saved calibration.optical_gain"), "{notes}");

    let job = start(&shell, "");
    assert!(number(&shell.json("ctl status")["gain"]) > 0.45);
    shell.json("calibrate interaction --method hadamard");
    assert_eq!(shell.json("ctl status")["gain"], 0.4);
    shell.json("ctl poke 30 0.01");
    assert!(shell.json("ctl close")["warning"].as_str().unwrap().contains("a disturbance"));
    stop(&shell, job);
}
