//! What the first release stored must open whole, and give the same bits. `tests/data/released` was written by
//! its binary, and is never made again.

use crate::recording::verifies_exactly;
use crate::shell::Shell;

#[test]
fn every_recording_of_the_first_release_verifies_bit_for_bit() {
    let shell = Shell::unhurried();
    for (name, frames) in [
        ("recording-v1", 12),
        ("released/pyramid", 16),
        ("released/pixels", 16),
        ("released/f16", 16),
        ("released/weights", 16),
        ("released/slaves", 16),
        ("released/neighbour", 60),
        ("released/stroke", 60),
        ("released/parked", 100),
        ("released/calibrated", 16),
    ] {
        assert_eq!(verifies_exactly(&shell, &format!("data/{name}"))["frames"], frames, "{name}");
    }
}

#[test]
fn the_limits_of_those_recordings_act() {
    let shell = Shell::unhurried();
    for key in ["neighbour", "stroke"] {
        let line = format!("replay data/released/{key} --set mirror.{key}=100 --out {key}");
        assert!(shell.json(&line)["largest_difference"].as_f64() > Some(0.01), "{key}");
    }
}

#[test]
fn a_calibration_folder_of_the_first_release_gives_the_loop_the_same_arrays() {
    let shell = Shell::unhurried();
    shell.json("run --config data/released/bench/rig.toml --lockstep --no-api --frames 1 --record now");
    for key in
        ["pixels.dark", "pixels.flat_field", "sensor.subapertures", "sensor.reference", "control.matrix"]
    {
        let [now, then] = ["now", "data/released/calibrated"]
            .map(|folder| shell.read_fits(&format!("{folder}/arrays/0000-{key}.fits")));
        assert_eq!(now, then, "{key}");
    }
}
