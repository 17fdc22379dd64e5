//! Live values outlast their run.

use std::fs;

use serde_json::json;

use super::{bench, calibrated_bench, closed_strehl, start, stop};

#[test]
fn the_next_run_has_every_saved_array_and_number_until_an_undo() {
    let shell = calibrated_bench("");
    let written = fs::read(shell.path("rig.toml")).unwrap();
    let job = start(&shell, "--set control.leak=0.97");
    for line in [
        "set gain=0.25 threshold=31 dark_frames=40 ramp=0.05",
        "offset focus=50",
        "move 1 0.25",
        "adopt-flat --over 0.05",
    ] {
        shell.json(&format!("ctl {line}"));
    }
    assert_eq!(shell.json("ctl save")["saved"]["revision"], 2);
    assert_eq!(shell.json("ctl save")["saved"]["keys"], json!([]));
    assert!(
        shell.run("calibrate undo --config rig.toml").stderr.contains("the running loop keeps its values")
    );
    assert!(shell.json("ctl save")["saved"]["keys"].as_array().unwrap().contains(&json!("control.gain")));
    shell.json("ctl record before --no-pixels");
    assert!(!stop(&shell, job).contains("not saved"));

    let ran = shell.run("run --config rig.toml --lockstep --frames 20 --record after --json");
    assert!(ran.stderr.contains("live values that were saved"), "{ran:#?}");
    let status = ran.json(0);
    assert_eq!([&status["gain"], &status["leak"], &status["threshold"]], [0.25, 0.97, 31.0]);
    for key in ["sensor.offset", "sensor.reference", "sensor.subapertures", "mirror.flat"] {
        let [before, after] =
            ["before", "after"].map(|run| shell.read_fits(&format!("{run}/arrays/0000-{key}.fits")));
        assert!(before == after && before.1.iter().any(|&value| value != 0.0), "{key}");
    }
    assert_eq!(fs::read(shell.path("rig.toml")).unwrap(), written);

    // What is measured again replaces what was saved, and leaves the rest.
    let notes = &shell.json("calibrate reference --config rig.toml --set mirror.flat=0")["notes"];
    assert!(notes.to_string().contains("the place of the saved sensor.reference"), "{notes}");
    assert!(!shell.path("calibration/saved-sensor.reference.fits").exists());
    assert!(shell.path("calibration/saved-sensor.offset.fits").exists());
    for _ in 0..2 {
        shell.json("calibrate undo --config rig.toml");
    }
    assert_eq!(shell.json("run --config rig.toml --lockstep --frames 1")["gain"], 0.4);
}

#[test]
fn a_saved_value_that_the_rig_hides_is_named_twice_and_a_first_save_can_be_undone() {
    let shell = bench("[control]\ngain = 0.3\n");
    let job = start(&shell, "");
    shell.json("ctl set gain=0.2 leak=0.9");
    assert!(
        shell.json("ctl save")["warning"]
            .as_str()
            .unwrap()
            .starts_with("the rig sets control.gain, which hides")
    );
    stop(&shell, job);
    let ran = shell.run("run --config rig.toml --lockstep --frames 1 --json");
    assert!(ran.stderr.contains("control.gain, which hides"), "{ran:#?}");
    assert_eq!([&ran.json(0)["gain"], &ran.json(0)["leak"]], [0.3, 0.9]);
    shell.json("calibrate undo --config rig.toml");
    assert_eq!(shell.json("run --config rig.toml --lockstep --frames 1")["leak"], 0.99);
}

#[test]
fn unsaved_changes_are_kept_aside_and_come_back_only_on_request() {
    let shell = bench("");
    let job = start(&shell, "");
    shell.refuses("ctl restore", &["keeps no unsaved values"]);
    shell.json("ctl set gain=0.2 leak=0.5");
    shell.json("ctl set leak=0.99");
    shell.json("ctl offset 5=40");
    let log = stop(&shell, job);
    assert!(
        log.contains("sensor.offset, control.gain were not saved") && log.contains("strehl ctl restore"),
        "{log}"
    );

    let job = start(&shell, "");
    assert_eq!(shell.json("ctl status")["gain"], 0.4);
    shell.json("ctl restore");
    assert_eq!(shell.json("ctl status")["gain"], 0.2);
    shell.json("ctl save");
    let offset = |folder: &str| shell.read_fits(&format!("calibration/{folder}saved-sensor.offset.fits"));
    assert_eq!(offset(""), offset("history/unsaved-0001/"));
    stop(&shell, job);
}

#[test]
fn a_saved_offset_outlasts_the_next_mornings_steps_and_is_never_counted_twice() {
    let shell = calibrated_bench("");
    let job = start(&shell, "");
    for line in ["offset focus=150", "save"] {
        shell.json(&format!("ctl {line}"));
    }
    stop(&shell, job);
    assert_eq!(shell.json("calibrate check --config rig.toml")["verdict"], "good");
    assert_eq!(shell.json("calibrate spots --config rig.toml")["stale"], json!([]));
    assert!(shell.path("calibration/saved-sensor.offset.fits").exists());

    let job = start(&shell, "");
    for line in ["adopt-flat --over 1", "save"] {
        shell.json(&format!("ctl {line}"));
    }
    stop(&shell, job);
    let reasons = &shell.run("calibrate reference --config rig.toml --json").json(1)["reasons"];
    assert!(reasons[0].as_str().unwrap().contains("count twice"), "{reasons}");

    // The mirror is still parked where it was before the flat was adopted.
    shell.json("run --config rig.toml --lockstep --frames 5 --record next");
    let is_zero = |key| {
        shell.read_fits(&format!("next/arrays/0000-mirror.{key}.fits")).1.iter().all(|&value| value == 0.0)
    };
    assert_eq!(["flat", "safe"].map(is_zero), [false, true]);
}

#[test]
fn the_windows_and_their_reference_are_kept_hidden_and_restored_only_together() {
    let shell = calibrated_bench("");
    let before = closed_strehl(&shell, "");
    let is_as_good = |more| closed_strehl(&shell, more) > 0.97 * before;

    let job = start(&shell, "");
    shell.json("ctl move 1 0");
    shell.json("calibrate reference");
    assert!(!stop(&shell, job).contains("not saved") && is_as_good(""));
    shell.json("calibrate undo --config rig.toml");

    let job = start(&shell, "");
    shell.json("ctl move 0.6 0");
    shell.json("ctl set leak=0.995");
    stop(&shell, job);
    shell.json("calibrate reference --config rig.toml --frames 60");
    let job = start(&shell, "");
    let answer = shell.json("ctl restore");
    assert_eq!(answer["restored"], json!(["control.leak"]));
    assert!(
        answer["warning"].as_str().unwrap().starts_with("sensor.reference, sensor.subapertures have been")
    );

    shell.json("ctl move 0.6 0");
    shell.json("ctl save");
    stop(&shell, job);
    assert!(is_as_good("--set sensor.subapertures=calibration/subapertures.fits"));
}

#[test]
fn a_flat_that_the_rig_hid_does_not_become_the_safe_shape_once_it_is_in_use() {
    let shell = bench("");
    let plain = fs::read_to_string(shell.path("rig.toml")).unwrap();
    let with_flat = |flat: &str| {
        fs::write(shell.path("rig.toml"), plain.replace("min = ", &format!("{flat}min = "))).unwrap()
    };
    with_flat("flat = 0.0625, ");
    let job = start(&shell, "");
    ["adopt-flat --over 0.05", "save"].into_iter().for_each(|line| _ = shell.json(&format!("ctl {line}")));
    stop(&shell, job);
    for (name, flat, safe) in [("removed", "", 0.0625), ("changed", "flat = 0.125, ", 0.125)] {
        with_flat(flat);
        shell.json(&format!("run --config rig.toml --lockstep --frames 5 --record {name}"));
        assert_eq!(shell.read_fits(&format!("{name}/arrays/0000-mirror.safe.fits")).1, [safe; 68], "{name}");
    }
}

#[test]
fn a_save_does_not_bring_back_a_matrix_that_has_been_calibrated_since() {
    let shell = calibrated_bench("");
    let _job = start(&shell, "");
    fs::copy(shell.path("calibration/control_matrix.fits"), shell.path("old.fits")).unwrap();
    shell.json("ctl load matrix old.fits");
    // A step's time is kept to the second.
    std::thread::sleep(std::time::Duration::from_secs(1));
    shell.json("calibrate invert --config rig.toml --modes 10");
    let answer = shell.json("ctl save");
    assert!(
        answer["saved"]["keys"] == json!([]) && answer["warning"].to_string().contains("control.matrix"),
        "{answer}"
    );
    shell.json("ctl load matrix old.fits");
    assert_eq!(shell.json("ctl save")["saved"]["keys"], json!(["control.matrix"]));
}

#[test]
fn a_restored_flat_does_not_move_a_closed_loops_mirror() {
    let shell = bench("turbulence = false\npointing_arcsec = [0.2, 0.0]\n[control]\nleak = 1.0\n");
    let job = start(&shell, "");
    shell.json("ctl adopt-flat --over 0.05");
    stop(&shell, job);
    let job = start(&shell, "--record next --set record.pixels=false --set record.segment_frames=1000000");
    let frame = shell.json("ctl restore")["frame"].as_u64().unwrap();
    shell.await_status(|status| status["frame"].as_u64() > Some(frame + 50));
    stop(&shell, job);
    let commands =
        strehl::Recording::open(shell.path("next")).unwrap().commands(frame - 1..frame + 50).unwrap();
    let peaks: Vec<_> =
        commands.iter().map(|shape| shape.iter().fold(0.0, |peak, value| value.abs().max(peak))).collect();
    assert!(peaks[0] > 0.05 && peaks.iter().all(|peak| (peak / peaks[0] - 1.0).abs() < 0.15), "{peaks:?}");
    assert_eq!(shell.json("replay next --verify")["verified"], true);
}
