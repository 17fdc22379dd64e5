//! A loop in one process, and `strehl sim` in another.

use std::fs;
use std::net::UdpSocket;
use std::time::Duration;

use serde_json::{Value, json};

use crate::shell::{Job, Shell};

/// A small bench, and limits on time that a busy machine can keep.
const BENCH: &str = "--preset lab --set milk.folder=. --set loop.realtime=false --set loop.deadline_us=1e7 \
                     --set trip.missed_frames=0 --set trip.silence_frames=4000";

/// `--udp` with two ports that were free just now.
fn udp() -> String {
    let free = |port: u16| UdpSocket::bind(("127.0.0.1", port)).and_then(|socket| socket.local_addr());
    let mut ports = std::iter::repeat_with(|| free(0).unwrap().port());
    format!(
        "--udp {}",
        ports.find(|port| port.checked_add(1).is_some_and(|next| free(next).is_ok())).unwrap()
    )
}

fn await_file(shell: &Shell, name: &str) {
    assert!((0..6000).any(|_| {
        std::thread::sleep(Duration::from_millis(20));
        shell.path(name).exists()
    }));
}

/// Serves the bench, and waits for its rig.
fn serve(shell: &Shell, options: &str) -> Job {
    let job = shell.start(&format!("sim {BENCH} --lockstep --out rig --json {options}"));
    await_file(shell, "rig/rig.toml");
    job
}

fn await_frames(shell: &Shell, more: u64) -> Value {
    let frames = |status: &Value| status["frames"].as_u64().unwrap();
    let before = frames(&shell.await_status(|_| true));
    shell.await_status(|status| frames(status) > before + more)
}

fn closes_and_trips_when_the_bench_goes(shell: &Shell, options: &str) -> Value {
    let bench = serve(shell, options);
    let running = shell.start("run --config rig/rig.toml --closed --duration 1h --record night --json");
    await_frames(shell, 400);
    bench.signal("TERM");
    let (served, ran) = (bench.wait().json(0), running.wait().json(1));
    let strehl = |which: &str| served["strehl"][which].as_f64().unwrap();
    assert!(strehl("open") < 0.3 && served["best_strehl"].as_f64() > Some(0.7), "{served}");
    assert!(shell.json("replay night --verify")["frames"].as_u64() > Some(10));
    ran
}

#[test]
fn a_loop_closes_over_milk_and_parks_when_the_bench_goes() {
    let shell = Shell::new();
    let ran = closes_and_trips_when_the_bench_goes(&shell, "--set milk.publish=seen");
    assert_eq!((&ran["trip"]["reason"], &ran["parked"]), (&"camera-silence".into(), &true.into()));
    let stream = |name: &str, bytes: usize| {
        fs::read(shell.path(format!("{name}.im.shm"))).unwrap()[384..384 + bytes].to_vec()
    };
    assert_eq!(stream("strehl_mirror", 4 * 228), [0; 4 * 228]);
    assert_eq!(stream("seen_frame", 2 * 128 * 128), stream("strehl_camera", 2 * 128 * 128));
    assert_ne!(stream("seen_slopes", 4 * 408), [0; 4 * 408]);
}

#[test]
#[ignore = "takes some seconds"]
fn a_saved_rig_writes_through_its_map_and_a_matrix_keeps_to_the_map_it_was_measured_with() {
    let shell = Shell::new();
    shell.write_fits("backwards.fits", &[12, 19], (1..=228).rev().map(f64::from));
    shell.write_fits("forwards.fits", &[12, 19], (1..=228).map(f64::from));
    let options = "--set mirror.map=backwards.fits --set sim.spots=gaussian";
    let served = closes_and_trips_when_the_bench_goes(&shell, options);
    assert_eq!(served["trip"]["reason"], "camera-silence");

    let _bench =
        shell.start(&format!("sim {BENCH} {options} --lockstep --light lamp --set sim.delay_frames=1"));
    let is_live = || shell.json("devices --set milk.folder=.")["streams"][0]["live"] == true;
    assert!((0..300).any(|_| is_live()));
    let rig = "--config rig/rig.toml --set control.matrix=";
    shell.json(&format!(
        "calibrate interaction {rig} --amplitude 0.01 --frames 1 --settle 3 --method hadamard"
    ));
    shell.json(&format!("calibrate invert {rig}"));
    let other_map = "--set mirror.map=forwards.fits --set mirror.numbering=from-1";
    shell.refuses(
        &format!("run {rig} {other_map} --frames 1"),
        &["control_matrix.fits", "another mirror.map"],
    );
    shell.refuses(&format!("run {rig} --set control.matrix=rig/calibration/control_matrix.fits --set control.slope_order=interleaved --frames 1"), &["written by strehl"]);
}

#[test]
fn a_loop_closes_over_udp_and_trips_when_the_bench_goes() {
    let options = "--set camera.readout_us=300 --set mirror.encoding=u16 --set mirror.scale=[-1,1]";
    let ran = closes_and_trips_when_the_bench_goes(&Shell::new(), &format!("{} {options}", udp()));
    assert!(["camera-silence", "mirror-error"].contains(&ran["trip"]["reason"].as_str().unwrap()), "{ran}");
    assert_eq!(ran["camera_counts"]["foreign_packets"], 0);
}

#[test]
fn a_udp_mirror_is_held_under_any_spelling_and_a_limit_past_its_scale_is_refused() {
    let (shell, ports) = (Shell::new(), udp());
    let _bench = serve(&shell, &format!("{ports} --set mirror.encoding=u16 --set mirror.scale=[-1,1]"));
    let running = shell.start("run --config rig/rig.toml --json");
    let status = await_frames(&shell, 5);
    let port = status["mirror"].as_str().unwrap().strip_prefix("udp 127.0.0.1:").unwrap();
    let mapped = format!("--set mirror.address=[::ffff:127.0.0.1]:{port} --set camera.listen=127.0.0.1:0");
    shell.refuses(
        &format!("run --config rig/rig.toml --frames 1 {mapped}"),
        &["another loop holds the mirror"],
    );
    for limit in ["max=1.5", "min=-1.5"] {
        shell.refuses(&format!("ctl set mirror.{limit}"), &["beyond what the mirror can take"]);
    }
    shell.json("ctl set mirror.max=0.9");
    running.signal("INT");
    assert_eq!(running.wait().json(0)["trip"], Value::Null);
}

#[test]
fn the_bench_trips_when_its_controller_is_killed() {
    for over in ["--slices 4".into(), udp()] {
        let shell = Shell::new();
        let bench = serve(&shell, &format!("{over} --duration 1h"));
        let running = shell.start("run --config rig/rig.toml --closed");
        await_frames(&shell, 20);
        running.signal("KILL");
        assert_eq!(bench.wait().json(1)["tripped"], true);
    }
}

#[test]
#[ignore = "takes some seconds"]
fn a_killed_writer_can_come_back_but_not_with_another_size() {
    let shell = Shell::new();
    let bench = serve(&shell, "");
    let running = shell
        .start("run --config rig/rig.toml --closed --set mirror.driver=none --set control.gain=0 --json");
    await_frames(&shell, 5);
    drop(bench);
    let other = shell.start(&format!("sim {BENCH} --lockstep --set sim.frame_px=144"));
    let status = shell.await_status(|status| {
        status["device_error"].as_str().is_some_and(|error| error.contains("144 x 144"))
    });
    assert_eq!(status["trip"]["reason"], "camera-silence");
    drop(other);
    let _bench = shell.start(&format!("sim {BENCH} --lockstep"));
    await_frames(&shell, 5);
    shell.json("ctl reset");
    let status = await_frames(&shell, 5);
    assert_eq!((&status["state"], &status["device_error"]), (&"open".into(), &Value::Null));
    running.signal("INT");
    assert_eq!(running.wait().json(0)["camera_counts"]["stream_restarts"], 1);
}

#[test]
fn a_rig_that_does_not_fit_its_streams_is_refused_and_nothing_is_sent() {
    let shell = Shell::new();
    serve(&shell, "--frames 1").wait().json(0);
    let channel = fs::read(shell.path("strehl_mirror.im.shm")).unwrap();
    fs::write(shell.path("notes.im.shm"), "my notes").unwrap();
    let cases: [(_, &[_]); 10] = [
        ("--set camera.stream=nothing", &["camera.stream", "nothing.im.shm", "no such stream"]),
        ("--set camera.stream=notes", &["notes.im.shm", "not a stream"]),
        ("--set camera.stream=../up", &["camera.stream", "no folder"]),
        ("--set camera.pixel=u8", &["camera.pixel is u8", "are u16"]),
        ("--set mirror.stream=strehl_camera", &["the same stream"]),
        ("--set mirror.slew=", &["mirror.slew"]),
        ("--set camera.driver=movie", &["real mirror"]),
        ("--set camera.listen=127.0.0.1:0", &["camera.listen is set", "\"udp\""]),
        ("--set milk.publish=a/b", &["milk.publish"]),
        ("--lockstep", &["simulated camera"]),
    ];
    cases.iter().for_each(|(options, words)| {
        shell.refuses(&format!("run --config rig/rig.toml --closed --frames 1 {options}"), words)
    });
    shell.refuses(&format!("sim {BENCH} --set camera.stream=notes"), &["notes.im.shm", "did not make it"]);
    assert_eq!(fs::read(shell.path("strehl_mirror.im.shm")).unwrap(), channel);
}

#[test]
fn devices_lists_the_drivers_and_the_streams_and_searches_for_nothing() {
    let shell = Shell::new();
    shell.json(&format!("sim {BENCH} --frames 3 --slices 2"));
    fs::write(shell.path("notes.im.shm"), "my notes").unwrap();
    let found =
        shell.json("devices --set milk.folder=. --set mirror.driver=alpao --set mirror.library=absent.so");
    let driver = |name: &str| {
        found["drivers"].as_array().unwrap().iter().find(|driver| driver["name"] == name).unwrap()
    };
    assert_eq!((&driver("milk")["available"], &driver("alpao")["available"]), (&true.into(), &false.into()));
    assert!(driver("alpao")["error"].as_str().unwrap().contains("absent.so") && found["cameras"].is_null());
    let camera = json!({"name": "strehl_camera", "shape": [2, 128, 128], "type": "u16", "frames": 3, "live": false, "error": null});
    assert_eq!(found["streams"][1], camera);
    assert!(found["streams"][0]["error"].as_str().unwrap().contains("not a stream"));
    shell.refuses("devices --set milk.folder=nowhere", &["milk.folder (nowhere)"]);
}

#[test]
#[ignore = "needs libaravis"]
fn devices_finds_the_fake_camera_when_it_is_asked_to() {
    let found = Shell::new().json("devices --set milk.folder=. --search fake");
    assert_eq!(found["cameras"][0]["device"], "Fake_1");
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu_a_stream_is_followed_when_it_is_made_anew() {
    // A ring of frames that are no multiple of 16 bytes has to be copied.
    for (options, copied) in [("", false), ("--slices 3", false), ("--slices 3 --set sim.frame_px=131", true)]
    {
        let (shell, streams) = (Shell::new(), tempfile::tempdir_in("/dev/shm").unwrap());
        let options = format!("{options} --set milk.folder={}", streams.path().display());
        let bench = serve(&shell, &options);
        let running = shell.start("run --config rig/rig.toml --engine gpu --set mirror.driver=none --set control.gain=0 --record night --json");
        await_frames(&shell, 50);
        drop(bench);
        let _bench = shell.start(&format!("sim {BENCH} --lockstep {options} --set sim.seed=2"));
        shell.await_status(|status| status["camera_counts"]["stream_restarts"] == 1);
        await_frames(&shell, 50);
        running.signal("INT");
        let ran = running.wait().json(0);
        assert_eq!(ran["engine_detail"].as_str().unwrap().contains("copied"), copied, "{ran}");
        // The CPU makes the same slopes of the recorded pixels, so the GPU did not read the old pages.
        assert!(shell.json("replay night --verify --engine cpu")["frames"].as_u64() > Some(50));
    }
}
