use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use crate::api::{Api, read_head};
use crate::run::QUICK;
use crate::shell::{Job, Shell, eventually};

pub fn start(shell: &Shell, options: &str) -> Job {
    let job = shell.start(&format!("run {QUICK} --json {options}"));
    shell.await_status(|status| status["frames"].as_u64() > Some(20));
    job
}

fn command(shell: &Shell, name: &str) -> Vec<f64> {
    shell.json(&format!("ctl snapshot {name}"));
    shell.read_fits(&format!("{name}/command.fits")).1
}

#[test]
fn ctl_finds_the_loop_and_each_change_is_answered_with_its_frame() {
    let shell = Shell::new();
    shell.refuses("ctl status", &["no loop"]);
    let job = start(&shell, "");
    let mut frames = Vec::new();
    for (line, state) in [
        ("hold", "held"),
        ("open", "open"),
        ("park", "parked"),
        ("reset", "open"),
        ("close", "closed"),
        ("flatten", "open"),
    ] {
        let answer = shell.json(&format!("ctl {line}"));
        assert_eq!([&answer["state"], &shell.json("ctl status")["state"]], [state; 2]);
        frames.push(answer["frame"].as_u64().unwrap());
    }
    assert!(frames.is_sorted() && frames[0] > 20 && frames[0] < frames[5]);

    shell.write_fits("flat.fits", &[228], [0.25; 228]);
    shell.json("ctl load flat flat.fits");
    shell.json("ctl poke 7 -0.125");
    assert_eq!(command(&shell, "poked")[6..9], [0.25, 0.125, 0.25]);
    ["park", "set flat=0.5"].iter().for_each(|line| _ = shell.json(&format!("ctl {line}")));
    assert_eq!(command(&shell, "parked"), [0.0; 228]);
    shell.json("ctl set gain=.3 pixels.threshold=25");
    let status = shell.json("ctl status");
    assert_eq!([&status["gain"], &status["threshold"]], [0.3, 25.0]);
    shell.json("ctl stop");
    assert_eq!(job.wait().json(0)["parked"], true);
    shell.refuses("ctl status", &["no loop"]);
}

#[test]
fn a_bad_change_changes_nothing() {
    let shell = Shell::new();
    let _job = start(&shell, "");
    shell.json("ctl open");
    let before = command(&shell, "before");
    shell.write_fits("wild.fits", &[2, 228], [2.0; 456]);
    for (line, words) in [
        ("set gain=0.1 leak=2", &["control.leak"][..]),
        ("set gain=nan", &["finite"]),
        ("set gain=0.1 max=0.0001", &["present shape"]),
        ("set gain=0.1 loop.rate_hz=5", &["cannot change"]),
        ("set gian=0.1", &["control.gain"]),
        ("set leek=0.1", &["control.leak"]),
        ("set gain=high", &["\"high\"", "expected a number"]),
        ("load matrix data/pyr/control_matrix.fits", &["96 x 864", "228 actuators x 408 slopes"]),
        ("load dark nowhere.fits", &["nowhere.fits"]),
        ("poke 228 0.1", &["no actuator 228"]),
        ("poke 3 5", &["actuator 3", "mirror.max"]),
        ("play wild.fits", &["breaks the limits"]),
        ("snapshot before", &["already exists"]),
        ("record --stop", &["not recording"]),
    ] {
        shell.refuses(&format!("ctl {line}"), words);
    }
    assert_eq!((command(&shell, "after"), &shell.json("ctl status")["gain"]), (before, &0.4.into()));
}

#[test]
fn a_tripped_loop_waits_for_a_reset() {
    let shell = Shell::new();
    let job = start(&shell, "--set trip.action=hold");
    shell.json("ctl set threshold=1e6");
    let status = shell.await_status(|status| status["state"] == "tripped");
    assert_eq!(status["trip"]["reason"], "lost-light");
    shell.refuses("ctl close", &["reset"]);
    ["set threshold=20", "reset", "close"].iter().for_each(|line| _ = shell.json(&format!("ctl {line}")));
    shell.await_status(|status| status["strehl"]["latest"].as_f64() > Some(0.7) && status["trip"].is_null());
    shell.json("ctl stop");
    assert_eq!(job.wait().json(0)["first_trip"], status["trip"]);
}

#[test]
fn two_loops_are_told_apart_and_a_killed_one_needs_no_clean_up() {
    let shell = Shell::new();
    let first = start(&shell, "");
    let second = shell.start(&format!("run {QUICK} --set control.gain=0.2"));
    eventually("the second loop", || shell.run(&format!("ctl status --pid {}", second.id())).code == Some(0));
    shell.refuses("ctl open", &["several loops", "--pid"]);
    drop(first);
    assert_eq!(shell.json("ctl status")["gain"], 0.2);
}

#[test]
fn the_api_answers_only_its_owner() {
    let shell = Shell::new();
    let job = start(&shell, "");
    let path = shell.path(format!("runtime/loop-{}.json", job.id()));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let api = Api::of(&shell, &job);
    let address = &api.address;
    assert!(address.starts_with("127.0.0.1:"));

    // A client that never finishes its request holds up no other.
    let mut stalled = TcpStream::connect(address).unwrap();
    stalled.write_all(b"POST /v1/open HTTP/1.1\r\nHo").unwrap();
    let post = |route: &str, headers: &str, body: &[u8]| {
        read_head(&mut api.begin(&format!("POST /v1/{route}"), headers, body)).0
    };
    let (host, token) = (format!("Host: {address}\r\n"), format!("Authorization: Bearer {}\r\n", api.token));
    let owner = format!("{host}{token}");
    assert_eq!(post("open", &host, b""), 401);
    assert_eq!(post("open", &format!("{host}Authorization: Bearer guess\r\n"), b""), 401);
    assert_eq!(post("open", &format!("Host: rebound.example\r\n{token}"), b""), 403);
    assert_eq!(post("open", &format!("{owner}Origin: http://other.example\r\n"), b""), 403);
    assert_eq!(post("open", &owner, &vec![b' '; (4 << 20) + 1]), 413);
    assert_eq!([post("open", &owner, b"{"), post("poke", &owner, br#"{"actuator": 1}"#)], [400; 2]);
    assert_eq!(shell.json("ctl status")["state"], "closed");
    assert_eq!(post("open", &format!("{owner}Origin: http://{address}\r\n"), b""), 200);
    assert_eq!(shell.json("ctl status")["state"], "open");
    shell.json("ctl stop");
    job.wait().json(0);
}
