//! A loop closes again by itself after lost light, and after nothing else.

use std::fs;

use serde_json::Value;

use super::{bench, start, stop};
use crate::shell::Shell;

const TRIES: &str = "[trip]\nresume_tries = 2\nresume_frames = 50\n";

fn after_more_frames(shell: &Shell) -> Value {
    let frames = shell.json("ctl status")["frames"].as_u64().unwrap();
    shell.await_status(|status| status["frames"].as_u64() > Some(frames + 2000))
}

#[test]
fn the_gain_is_ramped_in_after_a_cloud_and_the_night_replays() {
    let shell = bench(TRIES);
    let job = start(&shell, "--record night --set record.pixels=false --set trip.resume_ramp_frames=3000");
    shell.json("ctl light off");
    shell.await_status(|status| status["resuming"] == "waiting");
    assert_eq!(after_more_frames(&shell)["state"], "parked");
    shell.json("ctl light star");
    let status = shell.await_status(|status| status["resumptions"] == 1 && status["resuming"].is_null());
    assert_eq!((&status["state"], &status["gain"]), (&"closed".into(), &0.4.into()));
    assert!(!stop(&shell, job).contains("not saved"));

    let events = fs::read_to_string(shell.path("night/events.jsonl")).unwrap();
    let gain = |line| serde_json::from_str::<Value>(line).unwrap()["values"]["control.gain"].as_f64();
    let gains: Vec<_> = events.lines().filter_map(gain).collect();
    assert!(gains.is_sorted() && gains[0] < 0.05 && gains.last() == Some(&0.4), "{gains:?}");
    assert_eq!(shell.json("replay night --verify")["verified"], true);
}

#[test]
fn an_operator_who_steps_in_ends_the_waiting() {
    let shell = bench(TRIES);
    let _job = start(&shell, "");
    // Opening a tripped loop is refused, and shows that nobody wants it closed all the same.
    for request in ["park", "open"] {
        shell.json("ctl light off");
        shell.await_status(|status| status["resuming"] == "waiting");
        shell.run(&format!("ctl {request}"));
        shell.json("ctl light star");
        let status = after_more_frames(&shell);
        assert_eq!((&status["state"], &status["resumptions"]), (&"parked".into(), &0.into()), "{request}");
        shell.json("ctl reset");
        shell.json("ctl close");
    }
}

#[test]
fn no_other_trip_is_resumed() {
    let shell = bench(&format!("fault = 'wrong-sign'\nfault_frame = 100\n{TRIES}"));
    let _job = start(&shell, "");
    shell.await_status(|status| status["trip"].is_object());
    let status = after_more_frames(&shell);
    assert!(
        status["trip"].is_object() && status["resuming"].is_null() && status["resumptions"] == 0,
        "{status}"
    );
}
