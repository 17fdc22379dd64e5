//! `open`, `park` and `stop` answer whatever else is asked of the loop, and its answers say what is so.

use std::fs;
use std::io::Read;
use std::net::TcpStream;

use serde_json::{Value, json};

use super::bench::{Bench, Light};
use crate::api::{Api, read_head};
use crate::shell::binary;
use crate::shell::eventually;

fn ask(api: &Api, route: &str, body: Value) -> Value {
    let (status, answer) = api.post(route, &body);
    let answer = serde_json::from_slice(&answer).unwrap();
    assert_eq!(status, 200, "{route}: {answer}");
    answer
}

#[test]
fn slow_requests_that_were_abandoned_take_one_thread_and_hold_up_no_change_of_state() {
    let bench = Bench::new();
    let (job, api) = bench.start("--closed");
    bench.await_correction();
    let threads = || fs::read_dir(format!("/proc/{}/task", job.id())).unwrap().count();
    let at_first = threads();
    // A snapshot waits a second for a frame.
    bench.state().light = Light::Silent;
    for route in ["snapshot", "close"].repeat(100) {
        let _abandoned = api.begin(&format!("POST /v1/{route}"), &api.owner(), b"");
        api.status();
    }
    assert!(threads() < at_first + 10, "{} threads, from {at_first}", threads());
    // This one waits for the last that was abandoned, which could otherwise land after the next.
    ask(&api, "close", json!({}));
    for (route, state) in [("open", "open"), ("park", "parked")] {
        assert_eq!(ask(&api, route, json!({}))["state"], state);
    }
    ask(&api, "stop", json!({}));
    assert_eq!(job.wait().json(0)["parked"], true);
}

#[test]
fn idle_connections_lock_nobody_out_and_end_no_recording() {
    let bench = Bench::new();
    let script = format!(
        "ulimit -n 330; exec {} run --config rig.toml --json --closed --record kept --set record.segment_frames=10",
        binary().display()
    );
    let (job, api) = bench.attach(bench.shell.spawn("sh", ["-c", &script]));
    let count = json!({ "count": 100, "slopes": true }).to_string();
    let mut capture = api.begin("POST /v1/capture", &api.owner(), count.as_bytes());
    api.status();
    let mut idle = Vec::new();
    for _ in 0..340 {
        idle.push(TcpStream::connect(&api.address).unwrap());
        let mut client = api.begin("GET /v1/status", &api.owner(), b"");
        assert_eq!(read_head(&mut client).0, 200);
        idle.push(client);
    }
    assert_eq!((idle[0].read(&mut [0]).unwrap(), read_head(&mut capture).0), (0, 200));
    let written = || api.status()["recording"]["written"].as_u64().unwrap();
    let before = written();
    eventually("a new segment", || written() > before + 20);
    bench.shell.json("ctl open");
    bench.shell.json("ctl stop");
    assert_eq!(job.wait().json(0)["recording"]["error"], Value::Null);
}

#[test]
fn opening_only_if_closed_leaves_a_parked_or_held_mirror_alone() {
    let bench = Bench::new();
    let (_job, api) = bench.start("--closed");
    for (route, state) in [("close", "open"), ("hold", "held"), ("park", "parked")] {
        ask(&api, route, json!({}));
        assert_eq!(ask(&api, "open", json!({ "if_closed": true }))["state"], state);
        assert_eq!(api.status()["state"], state);
    }
}

#[test]
fn the_status_says_whether_a_poke_is_on_the_mirror() {
    let bench = Bench::new();
    let (_job, api) = bench.start("");
    let poke = || {
        ask(&api, "poke", json!({ "actuator": 3, "amplitude": 0.125 }));
        eventually("the poke", || bench.shape()[3] == 0.125);
        assert_eq!(api.status()["disturbed"], true);
    };
    poke();
    ask(&api, "hold", json!({}));
    assert!(ask(&api, "play", json!({}))["warning"].as_str().unwrap().contains("held"));
    assert_eq!((&api.status()["disturbed"], bench.shape()[3]), (&json!(true), 0.125));
    ask(&api, "open", json!({}));
    eventually("the poke's end", || api.status()["disturbed"] == false && bench.is_parked());
    for route in ["flatten", "reset", "park"] {
        poke();
        ask(&api, route, json!({}));
        assert_eq!(api.status()["disturbed"], false, "{route}");
        eventually("the flat", || bench.is_parked());
    }
}

#[test]
fn a_gain_that_theory_calls_unstable_is_taken_with_a_warning() {
    let bench = Bench::new();
    let (job, api) = bench.start("--set control.gain=-0.1");
    assert_eq!(api.status()["gain_limit"], 1.0);
    for (gain, words) in [(0.3, ""), (3.0, "oscillates above 1.00"), (-0.3, "negative")] {
        let ran = bench.shell.run(&format!("ctl set gain={gain}"));
        assert!(ran.stderr.contains(words) && ran.stderr.is_empty() == words.is_empty(), "{ran:#?}");
        assert_eq!(api.status()["gain"], gain);
    }
    job.signal("TERM");
    assert!(job.wait().stderr.contains("control.gain is -0.1"));

    let calibration = json!({
        "format": "strehl-calibration", "version": 1, "revision": 1, "previous": null, "stale": [],
        "steps": { "latency": { "made": "", "figures": { "delay_frames": 3.0 }, "settings": {}, "files": {} } },
    });
    fs::create_dir_all(bench.shell.path("calibration")).unwrap();
    fs::write(bench.shell.path("calibration/calibration.json"), calibration.to_string()).unwrap();
    let (_job, api) = bench.start("");
    assert_eq!(api.status()["gain_limit"], 0.618034);
}

#[test]
fn a_tilde_is_the_home_folder() {
    let bench = Bench::new();
    let script = format!("HOME=$PWD/home exec {} run --config rig.toml", binary().display());
    let (_job, api) = bench.attach(bench.shell.spawn("sh", ["-c", &script]));
    let here = bench.shell.path("").canonicalize().unwrap();
    let answer = ask(&api, "record", json!({ "out": "~/night" }));
    assert_eq!(answer["recording"]["folder"], json!(here.join("home/night")));
    ask(&api, "record/stop", json!({}));
    assert!(here.join("home/night/manifest.json").exists() && !here.join("~").exists());
}
