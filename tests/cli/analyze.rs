use std::f64::consts::TAU;
use std::fs;

use serde_json::{Value, json};

use crate::shell::Shell;

/// Records the simulated bench, in segments of 100 frames.
fn record(shell: &Shell, name: &str, frames: u64, more: &str) {
    let run = "run --preset lab --lockstep --no-api --set sim.spots=gaussian --set record.segment_frames=100";
    shell.json(&format!("{run} --frames {frames} --record {name} {more}"));
}

fn copy(shell: &Shell, from: &str, to: &str) {
    assert_eq!(shell.spawn("cp", ["-r", from, to]).wait().code, Some(0));
}

fn edit_manifest(shell: &Shell, name: &str, edit: impl FnOnce(&mut Value)) {
    let path = shell.path(name).join("manifest.json");
    let mut manifest = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    edit(&mut manifest);
    fs::write(path, manifest.to_string()).unwrap();
}

/// Lets a test rewrite a recording's files.
fn unseal(shell: &Shell, name: &str) {
    edit_manifest(shell, name, |manifest| manifest["checksums"] = json!({}));
}

/// The name and content of each file in a folder.
fn files(shell: &Shell, folder: &str) -> Vec<(String, Vec<u8>)> {
    let entries = fs::read_dir(shell.path(folder)).unwrap().map(Result::unwrap);
    let mut files: Vec<_> = entries
        .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap()))
        .collect();
    files.sort();
    files
}

#[test]
fn a_vibration_is_found_across_segments_without_the_pixels_or_the_matrix() {
    let shell = Shell::unhurried();
    record(&shell, "night", 400, "");
    unseal(&shell, "night");
    fs::remove_file(shell.path("night/arrays/0000-control.matrix.fits")).unwrap();
    for segment in 0..4 {
        let name = format!("night/segment-{segment:06}/slopes.fits");
        let (shape, slopes) = shell.read_fits(&name);
        let shake = |index: usize| 2.0 * (TAU * 310.0 * (100 * segment + index / 408) as f64 / 2000.0).sin();
        shell.write_fits(&name, &shape, slopes.iter().enumerate().map(|(index, slope)| slope + shake(index)));
        fs::remove_file(shell.path(name.replace("slopes", "frames"))).unwrap();
    }
    let found = shell.json("analyze night --out out --window 128");
    assert_eq!(
        [&found["recordings"], &found["frames"], &found["breaks"], &found["groups"][0]["windows"]],
        [1, 400, 0, 5]
    );
    let line = &found["groups"][0]["slope_lines"][0];
    let [hz, rms] = ["frequency_hz", "rms"].map(|key| line[key].as_f64().unwrap());
    assert!((hz - 310.0).abs() < 1.0 && (rms - 2f64.sqrt()).abs() < 0.02, "{line}");
    let written = files(&shell, "out");
    assert_eq!((written.len(), written[0].0.as_str()), (9, "analysis.html"));
    assert!(String::from_utf8_lossy(&written[0].1).contains(&format!("{hz:.1} Hz")));
    shell.refuses("analyze night --out out", &["analysis.html already exists"]);
    assert!(files(&shell, "out") == written);
}

#[test]
fn rates_are_grouped_apart_and_the_threads_change_no_byte() {
    let shell = Shell::unhurried();
    fs::create_dir(shell.path("all")).unwrap();
    record(&shell, "all/a", 70, "--set record.pixels=false");
    record(&shell, "all/c", 250, "--set sim.seed=2");
    for name in ["all/b", "all/d", "all/e", "all/f", "all/g"] {
        copy(&shell, "all/a", name);
    }
    edit_manifest(&shell, "all/b", |manifest| manifest["rate_hz"] = json!(500.0));
    let found = shell.json("analyze all all/c --out all/one --window 64 --threads 1");
    assert_eq!([&found["recordings"], &found["frames"]], [7, 670]);
    let groups = found["groups"].as_array().unwrap().iter();
    let groups: Vec<_> =
        groups.map(|group| json!([group["rig"]["rate_hz"], group["frames"], group["windows"]])).collect();
    assert_eq!(groups, [json!([2000.0, 600, 11]), json!([500.0, 70, 1])]);
    assert!(found["notes"][0].as_str().unwrap().contains("2 groups"));
    shell.json("analyze all --out four --window 64 --threads 4");
    assert!(files(&shell, "all/one") == files(&shell, "four"));
}

#[test]
fn saturation_follows_the_limits_in_the_log_and_its_gaps_and_trips_are_counted() {
    let shell = Shell::unhurried();
    record(&shell, "night", 100, "");
    unseal(&shell, "night");
    shell.write_fits("night/segment-000000/commands.fits", &[100, 228], vec![0.5; 22_800]);
    shell.write_fits("night/arrays/low.fits", &[228], vec![0.5; 228]);
    let first = shell.read_fits("night/segment-000000/times.fits").1[0] as u64;
    let events = [
        json!({"tick": first + 20, "frame": 20, "kind": "set", "values": {"mirror.max": "arrays/low.fits"}}),
        json!({"tick": first + 45, "frame": 45, "kind": "set", "values": {"mirror.max": ""}}),
        json!({"tick": first + 500, "frame": 500, "kind": "gap", "ticks": 30, "last_frame": 529}),
        json!({"tick": first + 510, "frame": 510, "kind": "trip", "reason": "lost-light"}),
    ];
    fs::write(shell.path("night/events.jsonl"), events.map(|event| format!("{event}\n")).concat()).unwrap();
    let found = shell.json("analyze night --out out");
    assert_eq!(found["groups"][0]["saturation"], 0.25);
    assert_eq!([&found["gaps"], &found["dropped"], &found["trips"]], [1, 30, 1]);
}

#[test]
fn a_killed_short_recording_without_pixels_is_analysed_and_all_three_are_said() {
    let shell = Shell::unhurried();
    let job = shell.start("run --preset lab --lockstep --set sim.spots=gaussian --set record.pixels=false --set record.segment_frames=50 --record cut");
    shell.await_status(|_| shell.path("cut/segment-000002").exists());
    job.signal("KILL");
    job.wait();
    let found = shell.json("analyze cut --out out --window 65536");
    assert!(found["frames"].as_u64().unwrap() >= 50, "{found}");
    for (at, words) in ["not ended", "no spectrum", "without pixels"].into_iter().enumerate() {
        assert!(found["notes"][at].as_str().unwrap().starts_with(words), "{found}");
    }
}

#[test]
fn damaged_and_foreign_folders_are_named_and_the_rest_are_analysed() {
    let shell = Shell::unhurried();
    fs::create_dir_all(shell.path("all/foreign")).unwrap();
    record(&shell, "all/sound", 150, "--set record.pixels=false");
    copy(&shell, "all/sound", "all/damaged");
    let file = "all/damaged/segment-000001/slopes.fits";
    let mut bytes = fs::read(shell.path(file)).unwrap();
    bytes[4000] ^= 1;
    fs::write(shell.path(file), bytes).unwrap();
    shell.refuses("analyze all/damaged --out out", &[file, "checksum"]);
    shell.refuses("analyze all/foreign --out out", &["all/foreign", "manifest.json"]);
    shell.refuses("analyze absent --out out", &["absent"]);
    shell.refuses("analyze all/sound --out all/sound/rig.toml/out", &["rig.toml is not a folder"]);
    shell.refuses("analyze all/sound --out out --window 33", &["even"]);
    assert!(!shell.path("out").exists());
    let found = shell.run("analyze all --out out --json").json(2);
    assert_eq!([&found["recordings"], &found["frames"]], [1, 150]);
    assert_eq!(
        [&found["failures"][0]["path"], &found["failures"][1]["path"]],
        ["all/damaged", "all/foreign"]
    );
    assert!(fs::read_to_string(shell.path("out/analysis.html")).unwrap().contains(file));
}

#[test]
fn an_interrupted_analysis_writes_nothing() {
    let shell = Shell::unhurried();
    record(&shell, "night", 20, "");
    unseal(&shell, "night");
    // With a pipe for its log, the analysis waits in mid-pass until the pipe is closed.
    let log = shell.path("night/events.jsonl");
    fs::remove_file(&log).unwrap();
    assert_eq!(shell.spawn("mkfifo", log.to_str()).wait().code, Some(0));
    let job = shell.start("analyze night --out out");
    let pipe = fs::File::options().write(true).open(log).unwrap();
    job.signal("INT");
    drop(pipe);
    let ran = job.wait();
    assert!(
        ran.code == Some(2) && ran.stderr.contains("interrupted") && !shell.path("out").exists(),
        "{ran:#?}"
    );
}

#[test]
#[ignore = "needs Python with astropy and scipy"]
fn the_spectra_are_scipys_and_astropy_opens_every_table() {
    let shell = Shell::unhurried();
    record(
        &shell,
        "long",
        700,
        "--set record.pixels=false --set mirror.max=0.1 --set trip.saturated_frames=0",
    );
    record(&shell, "broken", 500, "--set record.pixels=false --set sim.seed=2");
    fs::remove_dir_all(shell.path("broken/segment-000002")).unwrap();
    for segment in [3, 4] {
        let [from, to] =
            [segment, segment - 1].map(|number| shell.path(format!("broken/segment-{number:06}")));
        fs::rename(from, to).unwrap();
    }
    edit_manifest(&shell, "broken", |manifest| {
        let segments = manifest["segments"].as_array_mut().unwrap();
        segments.truncate(5);
        segments.remove(2);
    });
    unseal(&shell, "broken");
    assert_eq!(shell.json("analyze long broken --out out --window 128")["breaks"], 1);
    shell.python("welch.py", "out");
}
