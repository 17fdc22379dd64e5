use std::fs;

use serde_json::{Value, json};

use crate::api::Api;
use crate::control::start;
use crate::run::QUICK;
use crate::shell::{Shell, binary, eventually};

fn manifest(shell: &Shell, folder: &str) -> Value {
    serde_json::from_slice(&fs::read(shell.path(folder).join("manifest.json")).unwrap()).unwrap()
}

fn events(shell: &Shell, folder: &str, kind: &str) -> Vec<Value> {
    let log = fs::read_to_string(shell.path(folder).join("events.jsonl")).unwrap();
    log.lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|event| event["kind"] == kind)
        .collect()
}

pub fn verifies_exactly(shell: &Shell, line: &str) -> Value {
    let result = shell.json(&format!("replay {line} --verify"));
    assert!(
        result["verified"] == true && result["tolerance"] == 0.0 && result["largest_difference"] == 0.0,
        "{result}"
    );
    result
}

/// Records a loop while everything that can change does, with a trip in the middle.
fn record_an_eventful_run(shell: &Shell, options: &str) {
    let limits = "--set mirror.slew=0.05 --set mirror.neighbour=0.3 --set mirror.dead=[5] --set record.segment_frames=70";
    let job = start(shell, &format!("--record whole {limits} {options}"));
    shell.write_fits("wave.fits", &[8, 228], (0..8 * 228).map(|index| 0.02 * f64::from(index / 228).sin()));
    shell.write_fits("offset.fits", &[408], [0.05; 408]);
    let ctl = |lines: &[&str]| lines.iter().for_each(|line| _ = shell.json(&format!("ctl {line}")));
    ctl(&[
        "set gain=0.3",
        "play wave.fits --repeat",
        "record --stop",
        "record late",
        "load offset offset.fits",
        "hold",
        "close",
    ]);
    ctl(&[
        "load matrix whole/arrays/0000-control.matrix.fits",
        "set flat=0.1 slew=0.03",
        "poke 40 0.1",
        "set threshold=1e6",
    ]);
    shell.await_status(|status| status["state"] == "parked");
    ctl(&[
        "set threshold=20",
        "reset",
        "close",
        "load dark whole/arrays/0000-pixels.dark.fits",
        "flatten",
        "stop",
    ]);
    job.wait().json(0);
}

#[test]
fn changes_and_trips_replay_bit_for_bit_from_any_start() {
    let shell = Shell::new();
    record_an_eventful_run(&shell, "");
    verifies_exactly(&shell, "whole");
    let result = verifies_exactly(&shell, "late --set loop.workers=2");
    assert!(
        result["trip"]["reason"] == "lost-light"
            && result["trip"]["frame"] == events(&shell, "late", "trip")[0]["frame"]
    );
    let trip = result["trip"]["frame"].as_u64().unwrap();
    assert_eq!(verifies_exactly(&shell, &format!("late --range {}..{}", trip - 2, trip + 3))["frames"], 5);
    assert_eq!(events(&shell, "late", "set").len(), 6);
}

#[test]
#[ignore = "needs a GPU"]
fn what_was_recorded_on_a_gpu_replays_bit_for_bit_on_both_engines() {
    let shell = Shell::new();
    record_an_eventful_run(&shell, "--engine gpu");
    assert_eq!(manifest(&shell, "late")["engine"]["kind"], "gpu");
    ["gpu", "cpu"].iter().for_each(|engine| _ = verifies_exactly(&shell, &format!("late --engine {engine}")));
}

#[test]
fn without_pixels_a_recording_verifies_from_its_slopes() {
    let shell = Shell::unhurried();
    shell.json(&format!("run {QUICK} --frames 100 --record spots --set record.pixels=false"));
    assert!(
        verifies_exactly(&shell, "spots")["frames"] == 100
            && !shell.path("spots/segment-000000/frames.fits").exists()
    );
    shell.refuses("replay spots --out other --set pixels.threshold=5", &["no pixels"]);
    shell.json("run --preset pyramid --lockstep --frames 50 --record pyramid --set record.pixels=false");
    assert!(shell.json("replay pyramid --verify")["tolerance"].as_f64() > Some(0.0));
}

#[test]
fn a_failed_camera_engine_or_mirror_replays_too() {
    let shell = Shell::new();
    for fault in ["camera-silence", "engine-hang", "mirror-error"] {
        let job = start(
            &shell,
            &format!(
                "--record {fault} --set sim.fault={fault} --set sim.fault_frame=50 --set mirror.slew=0.05"
            ),
        );
        shell.await_status(|status| {
            status["state"] == if fault == "mirror-error" { "tripped" } else { "parked" }
        });
        shell.json("ctl stop");
        assert_eq!(job.wait().json(1)["trip"], verifies_exactly(&shell, fault)["trip"]);
    }
}

#[test]
fn what_the_disk_cannot_take_is_listed_exactly_and_the_replay_picks_up_after_it() {
    let shell = Shell::new();
    // Room for a few frames of these, while the recorder looks only every 2 ms.
    let line = "run --preset elt --set sim.actuators=100 --set sim.actuators_across=12 --set record.buffer_mb=1 --set loop.rate_hz=5000";
    let recorded =
        shell.json(&format!(
            "{line} --engine cpu --frames 400 --record gaps --set trip.silence_frames=1000000"
        ))["recording"]
            .clone();
    let manifest = manifest(&shell, "gaps");
    let spans = |list: &str, length: &str| -> Vec<_> {
        manifest[list]
            .as_array()
            .unwrap()
            .iter()
            .map(|span| (span["first_tick"].as_u64().unwrap(), span[length].as_u64().unwrap()))
            .collect()
    };
    let mut turns = [spans("segments", "rows"), spans("gaps", "ticks")].concat();
    turns.sort_unstable();
    assert_eq!(
        turns.iter().try_fold(0, |next, &(first, length)| (first == next).then_some(first + length)),
        Some(400)
    );
    assert!(
        recorded["dropped"].as_u64() > Some(0)
            && recorded["dropped"] == spans("gaps", "ticks").iter().map(|gap| gap.1).sum::<u64>()
    );
    assert!(verifies_exactly(&shell, "gaps")["gaps"].as_u64() > Some(0));
}

#[test]
fn the_last_seconds_are_written_on_a_trip() {
    let shell = Shell::new();
    let fault = "--set sim.fault=lost-light --set sim.fault_frame=700 --set record.last_seconds=0.05";
    shell.run(&format!("run {QUICK} --frames 1000 --json --record last {fault}")).json(1);
    let result = verifies_exactly(&shell, "last");
    assert!(
        (100..=107).contains(&result["frames"].as_u64().unwrap()) && result["trip"]["frame"] == 719,
        "{result}"
    );
}

#[test]
fn the_last_seconds_keep_their_options_when_older_changes_drop_out() {
    let shell = Shell::new();
    let _job = start(&shell, "");
    shell.json("ctl record last --last 0.01 --no-pixels");
    let changed = shell.json("ctl set gain=0.3")["frame"].as_u64().unwrap();
    shell.await_status(|status| status["frame"].as_u64() > Some(changed + 100));
    shell.json("ctl record --stop");
    assert!(
        verifies_exactly(&shell, "last")["frames"].as_u64() >= Some(20)
            && events(&shell, "last", "set").is_empty()
    );
}

#[test]
fn a_killed_recording_opens() {
    let shell = Shell::new();
    let job = start(&shell, "--record killed");
    // A header counts its rows only once they are on the disk.
    let frames = shell.path("killed/segment-000000/frames.fits");
    let is_empty = |header: &[u8]| header[400..430].ends_with(b" 0");
    eventually("a row", || fs::read(&frames).is_ok_and(|bytes| bytes.len() > 2880 && !is_empty(&bytes)));
    drop(job);
    assert_eq!(verifies_exactly(&shell, "killed")["complete"], false);
}

/// A loop so small that a segment of one frame is little more than its files' headers.
const TINY_SEGMENTS: &str = "--set record.pixels=false --set record.segment_frames=1 --set sim.frame_px=32 \
    --set sim.windows_across=4 --set sim.windows=12 --set sim.actuators_across=5 --set sim.actuators=21";

#[test]
fn what_is_written_grows_with_the_segments_and_not_with_their_square() {
    let (shell, binary) = (Shell::unhurried(), binary());
    let written_bytes = |frames: u32| -> u64 {
        let run = format!("run {QUICK} {TINY_SEGMENTS} --frames {frames} --record {frames}");
        // A process's count takes in that of each child that has ended.
        let script = format!("\"$0\" {run} >&2 && grep wchar /proc/$$/io; true");
        let ran = shell.spawn("sh", ["-c", &script, binary.to_str().unwrap()]).wait();
        ran.stdout.trim().strip_prefix("wchar: ").expect(&ran.stderr).parse().unwrap()
    };
    let (few, many) = (written_bytes(100), written_bytes(400));
    assert!(many < 5 * few, "{few} bytes for 100 segments, and {many} for 400");
    let segments = manifest(&shell, "400")["segments"].as_array().unwrap().len();
    assert!(segments > 0 && verifies_exactly(&shell, "400")["frames"] == segments);
    assert!(!shell.path("400/journal.jsonl").exists());
}

#[test]
fn a_killed_recording_has_every_segment_even_if_its_manifest_lags() {
    let shell = Shell::new();
    let job = start(&shell, &format!("--record killed {TINY_SEGMENTS}"));
    shell.await_status(|status| status["recording"]["written"].as_u64() > Some(200));
    drop(job);
    let frames = verifies_exactly(&shell, "killed")["frames"].clone();
    assert!(frames.as_u64() >= Some(200));

    let mut lagging = manifest(&shell, "killed");
    (lagging["segments"], lagging["gaps"], lagging["checksums"]) = (json!([]), json!([]), json!({}));
    fs::write(shell.path("killed/manifest.json"), lagging.to_string()).unwrap();
    let journal = shell.path("killed/journal.jsonl");
    let lines = fs::read_to_string(&journal).unwrap();
    fs::write(&journal, format!("{lines}{{\"version\":1,\"num")).unwrap();
    assert_eq!(verifies_exactly(&shell, "killed")["frames"], frames);
    fs::write(&journal, lines.split_once('\n').unwrap().1).unwrap();
    shell.refuses("replay killed --verify", &["journal.jsonl", "lost a segment"]);
}

#[test]
fn every_reader_refuses_a_manifest_that_has_lost_a_segment() {
    let shell = Shell::unhurried();
    shell.json(&format!("run {QUICK} --frames 30 --record kept --set record.segment_frames=10"));
    let whole = manifest(&shell, "kept");
    for (lost, keeps_checksums) in [(2, true), (1, true), (2, false)] {
        let mut edited = whole.clone();
        edited["segments"].as_array_mut().unwrap().remove(lost);
        if !keeps_checksums {
            edited["checksums"] = json!({});
        }
        fs::write(shell.path("kept/manifest.json"), edited.to_string()).unwrap();
        for line in ["export kept --aot out", "analyze kept --out out"] {
            shell.refuses(line, &["kept/manifest.json", "lost a segment"]);
        }
        let replayed = shell.run("replay kept --out out --json").json(2);
        assert!(
            replayed["damage"].as_str().unwrap().contains("lost a segment") && !shell.path("out").exists()
        );
    }
}

#[test]
fn a_recording_replaces_nothing_whatever_its_name_leads_to() {
    let shell = Shell::new();
    fs::write(shell.path("rig.toml"), "mine").unwrap();
    for name in ["new/..", "new/../.", "new/../rig.toml"] {
        shell.refuses(&format!("run {QUICK} --frames 5 --record {name}"), &["never overwritten"]);
    }
    assert!(!shell.path("new").exists() && !shell.path("arrays").exists());

    let job = start(&shell, "");
    for route in ["record", "snapshot"] {
        let (status, body) = Api::of(&shell, &job).post(route, &json!({ "out": "" }));
        assert!(status == 400 && String::from_utf8_lossy(&body).contains("empty"), "{route}");
    }
    // The last seconds are written long after their folder was found to be free.
    shell.json("ctl record late --last 0.01");
    fs::write(shell.path("late/rig.toml"), "mine").unwrap();
    shell.refuses("ctl record --stop", &["rig.toml already exists"]);
    for name in ["rig.toml", "late/rig.toml"] {
        assert_eq!(fs::read_to_string(shell.path(name)).unwrap(), "mine");
    }
}

#[test]
fn a_full_disk_stops_the_recording_and_not_the_loop() {
    let (shell, binary) = (Shell::new(), binary());
    let script = format!(
        "ulimit -f 8000; exec \"$0\" run {QUICK} --frames 600 --json --record full --set record.buffer_mb=2"
    );
    let result = shell.spawn("sh", ["-c", &script, binary.to_str().unwrap()]).wait().json(2);
    assert!(result["frames"] == 600 && result["state"] == "closed", "{result}");
    assert!(result["recording"]["error"].as_str().unwrap().contains("frames.fits"));
    assert!(verifies_exactly(&shell, "full")["frames"].as_u64() > Some(50));
}

#[test]
fn damage_is_named_by_its_file_and_a_difference_by_its_frame() {
    let shell = Shell::unhurried();
    shell.json(&format!("run {QUICK} --frames 60 --record kept --set record.segment_frames=25"));
    let tamper = |name: &str, offset: usize| {
        let mut bytes = fs::read(shell.path(name)).unwrap();
        bytes[offset] ^= 1;
        fs::write(shell.path(name), bytes).unwrap();
    };
    let commands = "segment-000001/commands.fits";
    for (name, offset) in
        [("arrays/0000-control.matrix.fits", 5000), (commands, 2880 + 4 * (228 * 7 + 9) + 3)]
    {
        tamper(&format!("kept/{name}"), offset);
        assert!(shell.run("replay kept --verify --json").json(2)["damage"].as_str().unwrap().contains(name));
        if name != commands {
            tamper(&format!("kept/{name}"), offset);
        }
    }
    let mut edited = manifest(&shell, "kept");
    edited["checksums"].as_object_mut().unwrap().remove(commands);
    fs::write(shell.path("kept/manifest.json"), edited.to_string()).unwrap();
    let difference = &shell.run("replay kept --verify --json").json(1)["first_difference"];
    assert_eq!([&difference["frame"], &difference["actuator"]], [32, 9]);
    edited["version"] = 3.into();
    fs::write(shell.path("kept/manifest.json"), edited.to_string()).unwrap();
    shell.refuses("replay kept --verify", &["manifest.json", "version is 3"]);
}

#[test]
fn other_settings_show_what_would_have_been_commanded() {
    let shell = Shell::unhurried();
    shell.json(&format!("run {QUICK} --frames 30 --record kept --set record.segment_frames=10"));
    let ran = shell.run("replay kept --out halved --set control.gain=0.2");
    assert!(ran.code == Some(0) && ran.stdout.contains("cannot respond"), "{ran:?}");
    let (halved, last) =
        (shell.read_fits("halved/commands.fits").1, shell.read_fits("kept/segment-000002/commands.fits").1);
    assert!(
        halved.len() == 30 * 228
            && halved[20 * 228..].iter().zip(last).all(|(halved, sent)| 2.0 * halved == sent)
    );
}

#[test]
#[ignore = "needs Python with astropy"]
fn astropy_opens_a_recording_and_numpy_agrees_with_it() {
    let shell = Shell::unhurried();
    shell.json(&format!("run {QUICK} --frames 40 --record kept --set record.segment_frames=15"));
    shell.python("recording.py", "kept");
}
