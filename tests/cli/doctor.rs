//! `strehl doctor`

use serde_json::{Value, json};

use crate::shell::Shell;

const OF_THE_HOST: &str = "cores isolation tickless smt governor idle_states interrupts rt_throttling memlock cpu_quota stalls standby fair_server";

fn names(diagnosis: &Value) -> String {
    let findings = diagnosis["findings"].as_array().unwrap();
    findings.iter().map(|finding| finding["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_finding_that_is_not_ok_has_a_remedy() {
    let diagnosis = Shell::new().json("doctor");
    assert!(names(&diagnosis).starts_with(&format!("{OF_THE_HOST} gpu_driver nvrtc")), "{diagnosis}");
    for finding in diagnosis["findings"].as_array().unwrap() {
        assert!(["ok", "warning", "unknown"].contains(&finding["status"].as_str().unwrap()));
        assert_eq!(finding["remedy"].is_null(), finding["status"] == "ok", "{finding}");
    }
    assert!(diagnosis["stalls"].as_array().unwrap().iter().any(|on| on["core"] == diagnosis["loop_core"]));
}

#[test]
fn rig_decides_the_core_and_whether_a_gpu_is_judged() {
    let diagnosis = Shell::new().json("doctor --preset lab --engine cpu --set loop.core=0");
    assert_eq!((names(&diagnosis).as_str(), &diagnosis["loop_core"]), (OF_THE_HOST, &json!(0)));
}

#[test]
fn warnings_are_printed_with_help_and_do_not_fail() {
    let ran = Shell::new().run("doctor --engine cpu --set loop.deadline_us=0.001");
    let mut lines = ran.stdout.lines().skip_while(|line| !line.starts_with("warning  stalls"));
    assert!(ran.code == Some(0) && lines.nth(1).is_some_and(|line| line.contains("help: ")), "{ran:#?}");
}

#[test]
fn the_script_is_one_that_a_shell_can_read() {
    let shell = Shell::new();
    let script = shell.run("doctor --engine cpu --set loop.deadline_us=0.001 --script").stdout;
    assert!(script.starts_with("#!/bin/sh\n") && script.contains("\n# stalls (warning): "), "{script}");
    // With -n the shell only parses, and runs nothing.
    assert!(std::process::Command::new("sh").args(["-n", "-c", &script]).status().unwrap().success());
}

#[test]
fn bad_rig_is_refused() {
    let shell = Shell::new();
    shell.refuses("doctor --config absent.toml", &["absent.toml"]);
    shell.refuses("doctor --set loop.core=99999", &["loop.core", "99999"]);
}
