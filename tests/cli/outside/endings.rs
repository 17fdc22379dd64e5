//! However the process ends, the mirror is parked or, after `kill -9`, taken up again gently.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use super::bench::Bench;
use crate::shell::binary;
use crate::shell::eventually;

/// Every signal that ends a process and can be caught, but for SIGPIPE and SIGXFSZ, which become errors.
/// The shell knows SIGSTKFLT only as 16.
pub const ENDING_SIGNALS: [&str; 22] = [
    "TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "VTALRM", "XCPU", "PWR", "PROF", "IO", "16",
    "RTMIN", "RTMAX", "ABRT", "SYS", "TRAP", "SEGV", "BUS", "FPE", "ILL",
];

#[test]
fn every_signal_that_ends_a_process_parks_the_mirror() {
    let bench = Bench::new();
    for signal in ENDING_SIGNALS {
        let (job, _) = bench.start("--closed");
        bench.await_correction();
        job.signal(signal);
        let summary = job.wait().json(0);
        assert!(bench.is_parked() && summary["parked"] == true && summary["stopped"] == true, "{signal}");
    }
}

#[test]
fn no_signal_that_can_be_caught_suspends_the_loop() {
    let bench = Bench::new();
    let (job, api) = bench.start("--closed");
    for signal in ["TSTP", "TTIN", "TTOU"] {
        job.signal(signal);
        let frames = api.status()["frames"].as_u64().unwrap();
        eventually(signal, || api.status()["frames"].as_u64() > Some(frames + 20));
    }
}

#[test]
fn a_failed_allocation_parks_the_mirror_before_it_ends_the_process() {
    let bench = Bench::new();
    let (job, api) = bench.start("--closed");
    bench.await_correction();
    // This starts the thread that takes the next request.
    api.post("close", &json!({}));
    let limit =
        Command::new("prlimit").args([&format!("--pid={}", job.id()), "--data=1", "--core=0"]).status();
    assert!(limit.unwrap().success());
    let _request = api.begin("POST /v1/set", &api.owner(), &vec![b' '; 4_000_000]);
    let ran = job.wait();
    assert!(ran.code.is_none() && ran.stderr.contains("memory allocation") && bench.is_parked(), "{ran:#?}");
}

#[test]
fn a_restart_after_a_kill_keeps_the_slew() {
    let bench = Bench::new();
    for _ in 0..15 {
        let (job, api) = bench.start("");
        eventually("the flat", || bench.is_parked());
        assert_eq!(api.post("poke", &json!({ "actuator": 12, "amplitude": 0.24 })).0, 200);
        let start = Instant::now();
        // Spinning, so that the kill follows a command as closely as it can.
        while bench.state().shape[12] < 0.05 {
            assert!(start.elapsed() < Duration::from_secs(60));
        }
        job.kill();
        assert!(!bench.is_parked());
    }
}

#[test]
#[ignore = "needs unshare"]
fn a_full_runtime_folder_is_an_error_before_anything_is_sent() {
    let bench = Bench::new();
    fs::create_dir(bench.shell.path("runtime")).unwrap();
    for line in ["run --no-api", "run", "calibrate latency --out found"] {
        let script = format!(
            "mount -t tmpfs -o size=16k,mode=700 tmpfs runtime; cat /dev/zero >runtime/full 2>/dev/null; \
             exec {} {line} --config rig.toml",
            binary().display()
        );
        let ran = bench.shell.spawn("unshare", ["--map-root-user", "--mount", "sh", "-c", &script]).wait();
        assert!(ran.code == Some(2) && ran.stderr.contains("No space left"), "{line}: {ran:#?}");
    }
    bench.shape();
    assert_eq!(bench.state().commands, 0);
}
