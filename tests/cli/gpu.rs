//! Several processes and one card.

use serde_json::Value;

use crate::shell::{Job, Shell};

/// A loop that keeps time, and that no stall of a test machine can trip.
const LIVE: &str =
    "run --preset lab --set loop.rate_hz=100 --set loop.deadline_us=1e6 --set loop.realtime=false";
const REPLAY: &str = "replay data/sh16/frames.fits --config data/sh16/rig.toml --out results";
const HELD: &str = "a running loop or benchmark holds";

fn start_on_the_card(shell: &Shell, line: &str) -> (Job, String) {
    let job = shell.start(&format!("{line} --engine gpu --json"));
    let status = shell.await_status(|status| status["frames"].as_u64() > Some(10));
    let detail = status["engine_detail"].as_str().unwrap();
    (job, detail.split(',').next().unwrap().into())
}

fn finding(shell: &Shell, name: &str) -> Value {
    let diagnosis = shell.json("doctor");
    diagnosis["findings"].as_array().unwrap().iter().find(|finding| finding["name"] == name).unwrap().clone()
}

#[test]
#[ignore = "needs a GPU"]
fn a_running_loop_keeps_every_other_command_off_its_gpu() {
    let shell = Shell::new();
    let (running, card) = start_on_the_card(&shell, LIVE);
    let (held, address) = (format!("{HELD} {card}"), card.split_once(" at PCI ").unwrap().1);
    for line in [
        format!("{REPLAY} --engine gpu"),
        format!("{REPLAY} --engine gpu --set loop.gpu={address}"),
        format!("{LIVE} --frames 5 --no-api --engine gpu"),
        "accept --preset lab --engine gpu --out report".into(),
        "bench --preset lab --method cublas".into(),
        "bench --transport".into(),
    ] {
        shell.refuses(&line, &[&held]);
    }
    let ran = shell.run(&format!("{REPLAY} --json"));
    assert!(
        ran.json(0)["engine"] == "cpu" && ran.stderr.contains("WARN") && ran.stderr.contains(&held),
        "{ran:#?}"
    );
    assert_eq!(finding(&shell, "gpu_users")["found"], held);
    // Even a loop that is killed leaves the card free.
    drop(running);
    std::fs::remove_dir_all(shell.path("results")).unwrap();
    assert_eq!(shell.json(&format!("{REPLAY} --engine gpu --set loop.gpu={address}"))["engine"], "gpu");
}

#[test]
#[ignore = "needs a GPU"]
fn a_loop_does_not_join_the_replays_that_share_a_gpu() {
    let shell = Shell::new();
    let (_lockstep, card) = start_on_the_card(&shell, "run --preset lab --lockstep");
    assert_eq!(shell.json(&format!("{REPLAY} --engine gpu"))["engine"], "gpu");
    shell.refuses(&format!("{LIVE} --frames 5 --no-api --engine gpu"), &[&format!("is using {card}")]);
}

#[test]
#[ignore = "needs a GPU"]
fn auto_warns_when_it_cannot_use_the_machines_gpu() {
    let ran = Shell::new().run(&format!("{REPLAY} --set loop.gpu=999"));
    let warning = ran.stderr.lines().find(|line| line.contains("using the CPU engine")).unwrap();
    assert!(ran.code == Some(0) && warning.contains("WARN") && warning.contains("at PCI"), "{ran:#?}");
}
