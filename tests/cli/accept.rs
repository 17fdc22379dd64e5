use std::fs;

use serde_json::Value;

use crate::shell::Shell;

/// Criteria that a noisy machine meets too. Its source may forfeit most periods, so the warm-up is short.
pub const EASY: &str = "accept --preset lab --engine cpu --duration 1s --deadline-us 1e6 --allowed-misses 1000000 --set accept.source_slack=1 \
    --set accept.warm_up_frames=2 --set accept.min_frames=2 --set trip.silence_frames=100000";

fn report(shell: &Shell, folder: &str) -> Value {
    serde_json::from_slice(&fs::read(shell.path(folder).join("report.json")).unwrap()).unwrap()
}

#[test]
fn a_pass_comes_with_its_evidence_and_can_be_compared_with() {
    let shell = Shell::new();
    let result = shell.json(&format!("{EASY} --out first --samples --record kept"));
    assert!(result == report(&shell, "first") && result["verdict"] == "pass", "{result}");
    let count = |name| result["frames"][name].as_u64().unwrap();
    assert_eq!(count("offered"), count("on_time") + count("late") + count("skipped") + count("torn"));
    assert!(result["check"]["frames"].as_u64() > Some(0) && result["check"]["saturated_frames"] == 0);
    assert!(
        fs::read_to_string(shell.path("first/report.html"))
            .unwrap()
            .contains(result["run"]["calibration_sha256"].as_str().unwrap())
    );

    let (shape, samples) = shell.read_fits("first/samples.fits");
    assert_eq!(shape, [(count("offered") - count("skipped")) as usize, 13]);
    let longest_ns = samples.chunks(13).map(|row| row[8] - row[4]).fold(0.0, f64::max);
    assert_eq!(result["latency_us"]["max"], longest_ns / 1e3);
    assert_eq!(shell.json("replay kept --verify")["verified"], true);

    let rows = &shell.json(&format!("{EASY} --out second --baseline first/report.json"))["baseline"]["rows"];
    assert_eq!(rows[1]["before"], result["latency_us"]["p50"]);
    shell.refuses(&format!("{EASY} --out first"), &["already exists"]);
    shell.refuses(&format!("{EASY} --out third --baseline data/sh16/rig.toml"), &["rig.toml"]);
}

#[test]
fn a_report_of_format_version_1_is_still_a_baseline() {
    let result = Shell::new().json(&format!("{EASY} --out new --baseline data/report-v1.json"));
    assert!(result["baseline"]["rows"].as_array().unwrap().len() > 3);
}

#[test]
fn an_impossible_deadline_fails_without_a_trip() {
    let line = EASY.replace("--deadline-us 1e6 --allowed-misses 1000000", "--set loop.deadline_us=1");
    let result = Shell::new().run(&format!("{line} --out report --json")).json(1);
    assert!(
        result["verdict"] == "fail" && result["frames"]["on_time"] == 0 && result["run"]["state"] == "closed"
    );
}

#[test]
fn an_interrupted_run_is_invalid() {
    let shell = Shell::new();
    let job = shell.start(&format!("{} --out report --json --listen 127.0.0.1:0", EASY.replace("1s", "24h")));
    shell.await_status(|status| status["frames"].as_u64() > Some(300));
    job.signal("INT");
    assert_eq!([&job.wait().json(2)["verdict"], &report(&shell, "report")["verdict"]], ["invalid"; 2]);
}

#[test]
fn accept_never_falls_back_from_the_gpu() {
    let shell = Shell::new();
    shell.refuses(
        "accept --preset lab --out report --engine gpu --set loop.gpu=999",
        &["the GPU engine cannot run"],
    );
    assert!(!shell.path("report/report.json").exists());
}

#[test]
fn bench_times_and_verifies_a_preset_or_a_rig() {
    let shell = Shell::new();
    let result = shell
        .json("bench --config data/pyr/rig.toml --preset lab --method cpu,cpu-f16,cpu-streamed --frames 20");
    let rows = result["rows"].as_array().unwrap();
    assert!(rows.len() == 6 && rows.iter().all(|row| row["verified"] == true && row["frames"] == 20));
    assert_eq!(
        [&rows[4]["preset"], &rows[4]["method"], &result["recommended"][1]["engine"]],
        ["lab", "cpu-f16", "cpu"]
    );
    let result = shell.json("bench --preset lab --frames 20 --set loop.gpu=999");
    assert!(result["rows"].as_array().unwrap().len() == 1 && result["skipped"][0].is_string());
    shell.refuses("bench --transport --set loop.gpu=999", &["help:"]);
}

#[test]
#[ignore = "needs a GPU"]
fn every_method_and_route_is_verified_on_a_gpu() {
    let shell = Shell::new();
    for (line, count) in [("--config data/pyr/rig.toml", 6), ("--transport --in 1000 --out 48KB", 4)] {
        let rows = shell.json(&format!("bench {line} --frames 20"))["rows"].as_array().unwrap().clone();
        assert!(rows.len() == count && rows.iter().all(|row| row["verified"] == true));
    }
}

#[test]
fn a_pair_at_its_limit_leaves_the_other_actuators_to_be_checked() {
    let shell = Shell::new();
    // The turbulence keeps some pair at this limit in nearly every frame.
    let limits = "--set mirror.neighbour=0.15 --set trip.saturated_frames=0 --set trip.divergence_frames=0";
    let lenient = "--set loop.rate_hz=200 --set loop.realtime=false --set accept.warm_up_frames=10 \
                   --set camera.slots=256 --set trip.silence_frames=100000";
    shell.run(&format!("accept --preset lab --engine cpu --duration 1s --out report {limits} {lenient}"));
    let report = std::fs::read(shell.path("report/report.json")).unwrap();
    let check = &serde_json::from_slice::<serde_json::Value>(&report).unwrap()["check"];
    assert!(check["frames"].as_u64() > Some(0) && check["saturated_frames"].as_u64() > Some(0), "{check}");
    assert_eq!(check["wrong_frames"], 0);
}

/// Every limit is set, and the neighbour limit acts.
const WITH_LIMITS: &str = "--set mirror.neighbour=0.25 --set mirror.stroke=100 --set mirror.slew=0.5 --set mirror.dead=[7] \
    --set trip.saturated_frames=0 --set trip.divergence_frames=0 --set loop.rate_hz=200 --set camera.slots=256";

#[test]
fn a_stopped_process_is_reported_as_a_stall_of_a_thread_that_was_switched_out() {
    let shell = Shell::new();
    let line = format!(
        "{} {WITH_LIMITS} --out report --json --listen 127.0.0.1:0 --set loop.standby=true",
        EASY.replace("1s", "24h")
    );
    let job = shell.start(&format!("{line} --record kept"));
    let frames = shell
        .await_status(|status| status["frames"].as_u64() > Some(20) && status["takeovers"].is_u64())["frames"]
        .as_u64();
    job.signal("STOP");
    std::thread::sleep(std::time::Duration::from_millis(300));
    job.signal("CONT");
    shell.await_status(|status| status["frames"].as_u64() > frames.map(|frames| frames + 100));
    job.signal("INT");
    let result = job.wait().json(2);
    let is_the_stop =
        |stall: &Value| stall["length_us"].as_f64() > Some(2e5) && stall["cause"] != "core-stood-still";
    assert!(result["stalls"]["worst"].as_array().unwrap().iter().any(is_the_stop), "{}", result["stalls"]);
    assert!(result["run"]["scheduling"]["standby"] == true && result["takeovers"].is_u64());
    assert_eq!(shell.json("replay kept --verify")["verified"], true);
}

#[test]
#[ignore = "needs Python"]
fn a_loop_whose_threads_are_stalled_at_random_counts_takeovers_and_replays_bit_for_bit() {
    let shell = Shell::new();
    let line = format!(
        "{} {WITH_LIMITS} --out report --record kept --set loop.standby=true",
        EASY.replace("1s", "3s")
    );
    shell.python("stalls.py", &format!("--length-us 20000 -- {} {line}", crate::shell::binary().display()));
    let result = report(&shell, "report");
    let is_relieved = |stall: &Value| stall["taken_over"] == true && stall["cause"] == "switched-out";
    assert!(
        result["takeovers"].as_u64() > Some(0)
            && result["stalls"]["worst"].as_array().unwrap().iter().any(is_relieved)
    );
    assert_eq!(result["check"]["wrong_frames"], 0);
    let replay = shell.json("replay kept --verify");
    assert!(replay["verified"] == true && replay["largest_difference"] == 0.0, "{replay}");
}
