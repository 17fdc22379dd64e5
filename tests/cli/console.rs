use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;

use crate::accept::EASY;
use crate::api::{Api, Packet, read_head};
use crate::control::start;
use crate::shell::{Job, Shell, binary};

const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: c3RyZWhsIHN0cmVobCAxNg==\r\n";

const EMPTY_MESSAGE: [u8; 6] = [0x81, 0x80, 0, 0, 0, 0];

struct Viewer(TcpStream);

impl Viewer {
    /// Connects as a browser does through a tunnel, and reads no more than the handshake.
    fn connect(api: &Api) -> Self {
        let headers = format!(
            "Host: localhost:9\r\nOrigin: http://localhost:9\r\n{UPGRADE}Sec-WebSocket-Protocol: strehl-console, token.{}\r\n",
            api.token
        );
        let mut stream = api.begin("GET /v1/console", &headers, b"");
        let (status, head) = read_head(&mut stream);
        assert!(status == 101 && head.contains("strehl-console") && !head.contains(&api.token), "{head}");
        Self(stream)
    }

    /// `None` once the server has gone.
    fn packet(&mut self) -> Option<Packet> {
        let mut take = |len| {
            let mut bytes = vec![0; len];
            self.0.read_exact(&mut bytes).ok().map(|()| bytes)
        };
        let length = match take(2)?[..] {
            [0x82, 126] => take(2)?,
            [0x82, 127] => take(8)?,
            ref other => panic!("a message that starts with {other:?}"),
        };
        Some(Packet::new(&take(length.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))?))
    }

    /// Answers packets until one of this kind is as wanted.
    #[track_caller]
    fn await_packet(&mut self, kind: &str, wanted: impl Fn(&Packet) -> bool) -> Packet {
        let mut packets = (0..600).map(|_| {
            let packet = self.packet().unwrap();
            self.0.write_all(&EMPTY_MESSAGE).unwrap();
            packet
        });
        packets.find(|packet| packet.header["kind"] == kind && wanted(packet)).unwrap()
    }

    #[track_caller]
    fn await_picture(&mut self, wanted: impl Fn(&Packet) -> bool) -> Packet {
        self.await_packet("picture", wanted)
    }
}

/// How often the thread that paints has gone to sleep.
fn picture_thread_sleeps(job: &Job) -> String {
    let threads = std::fs::read_dir(format!("/proc/{}/task", job.id())).unwrap();
    let mut states =
        threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("status")).ok());
    let state = states.find(|state| state.contains("strehl-console")).unwrap();
    state.lines().find(|line| line.starts_with("voluntary_ctxt_switches")).unwrap().into()
}

#[test]
fn a_picture_shows_the_mirror_the_frame_and_the_counts_as_they_are() {
    let shell = Shell::new();
    let job = start(&shell, "--set mirror.min=-0.5 --set mirror.max=0.5 --set loop.rate_hz=100");
    let mut viewer = Viewer::connect(&Api::of(&shell, &job));
    let layout = viewer.packet().unwrap();
    assert_eq!([layout.array("sites").0, layout.array("positions").0], [[204, 4], [228, 2]]);
    viewer.await_picture(|picture| picture.array("closed_spectrum").0 == [33]);

    ["flatten", "poke 100 0.5"].iter().for_each(|line| _ = shell.json(&format!("ctl {line}")));
    let picture = viewer.await_picture(|picture| {
        picture.array("disturbed").1 == [100.0] && picture.array("open_spectrum").0 == [33]
    });
    let only_poked =
        |value| (0..228).map(|actuator| if actuator == 100 { value } else { 0.0 }).collect::<Vec<_>>();
    assert_eq!(
        [picture.array("command").1, picture.array("saturated").1],
        [only_poked(0.5), only_poked(1.0)]
    );
    assert_eq!((picture.array("pixels").0, picture.array("slopes").0), (vec![128, 128], vec![408]));
    let [latency, residuals] = ["latency", "residuals"].map(|name| picture.array(name).1);
    let timed: f64 = latency.chunks(3).map(|bar| bar[2]).sum();
    assert!(timed > 128.0 && Some(timed) <= picture.header["status"]["frames"].as_f64());
    assert!(residuals.chunks(5).all(|row| row[0] <= 0.0 && row[1..4].is_sorted()));

    shell.json("ctl set flat=0.125 max=1");
    assert_eq!(viewer.await_packet("layout", |_| true).array("flat").1, [0.125; 228]);

    // The turbulence asks for far more than this neighbour limit in every frame, which must not trip the loop.
    shell.json("ctl flatten");
    let tight = "ctl set neighbour=0.02 gain=0.1 trip.saturated_frames=0 trip.divergence_frames=0";
    shell.await_status(|_| shell.run(tight).code == Some(0));
    shell.json("ctl close");

    viewer.await_picture(|picture| picture.header["held_back"].as_u64() > Some(0));
}

#[test]
fn a_stalled_viewer_loses_pictures_and_holds_up_nobody() {
    let shell = Shell::new();
    let job = start(&shell, "--set trip.action=hold");
    let api = Api::of(&shell, &job);
    let (mut stalled, mut lively) = (Viewer::connect(&api), Viewer::connect(&api));
    (0..6).for_each(|_| _ = lively.await_picture(|picture| picture.header["viewers"] == 2));
    shell.json("ctl set threshold=1e6");
    lively.await_picture(|picture| picture.header["trip_reason"] == "the light was lost");
    shell.json("ctl stop");
    let ran = job.wait();
    assert!(ran.stderr.contains(&format!("http://{}/#token={}", api.address, api.token)));
    assert_eq!(ran.json(1)["counts"]["skipped"], 0);

    // It was sent the layout, two pictures, and the last one.
    let packets: Vec<_> = std::iter::from_fn(|| stalled.packet()).map(|packet| packet.header).collect();
    assert_eq!(packets.len(), 4);
    assert!(packets[2]["ended"] == false && packets[3]["ended"] == true);
    assert_eq!(packets[3]["status"]["trip"]["reason"], "lost-light");
}

#[test]
fn nothing_is_painted_without_a_viewer() {
    let shell = Shell::new();
    let job = start(&shell, "");
    let api = Api::of(&shell, &job);
    let is_asleep = || {
        let before = picture_thread_sleeps(&job);
        std::thread::sleep(Duration::from_millis(200));
        picture_thread_sleeps(&job) == before
    };
    let mut frames = Vec::new();
    for _ in 0..2 {
        assert!((0..50).any(|_| is_asleep()));
        let picture = Viewer::connect(&api).await_picture(|picture| picture.header["frame"].is_u64());
        frames.push(picture.header["frame"].as_u64());
    }
    assert!(frames[0] < frames[1]);
}

#[test]
fn the_socket_needs_the_token_and_the_page_its_own_origin() {
    let shell = Shell::new();
    let job = start(&shell, "");
    let api = Api::of(&shell, &job);
    let ask = |request, headers: &str| read_head(&mut api.begin(request, headers, b""));
    let socket = |headers: String| ask("GET /v1/console", &(headers + UPGRADE)).0;
    let host = format!("Host: {}\r\n", api.address);
    let token = format!("Sec-WebSocket-Protocol: strehl-console, token.{}\r\n", api.token);
    assert_eq!(socket(host.clone()), 401);
    assert_eq!(socket(format!("{host}Sec-WebSocket-Protocol: strehl-console, token.00\r\n")), 401);
    for origin in ["http://other.example", "http://127.0.0.1:9", "null"] {
        assert_eq!(socket(format!("{host}{token}Origin: {origin}\r\n")), 403);
    }
    assert_eq!(socket(format!("Host: rebound.example\r\nOrigin: http://rebound.example\r\n{token}")), 403);
    assert_eq!(ask("GET /v1/console", &api.owner()).0, 400);

    let (status, head) = ask("GET /", &host);
    assert!(status == 200 && head.contains("default-src 'none'") && !head.contains("unsafe"), "{head}");
    assert_eq!([ask("GET /", "Host: rebound.example\r\n").0, ask("GET /v1/status", &host).0], [403, 401]);
    let _viewers: Vec<_> = (0..32).map(|_| Viewer::connect(&api)).collect();
    assert_eq!(socket(api.owner()), 503);
}

#[test]
fn an_acceptance_run_can_be_watched_but_not_changed_and_its_report_says_so() {
    let shell = Shell::new();
    let job = shell.start(&format!("{} --out report --json --console", EASY.replace("1s", "24h")));
    shell.await_status(|_| true);
    let api = Api::of(&shell, &job);
    assert_eq!(shell.json("ctl console")["link"], format!("http://{}/#token={}", api.address, api.token));
    let (mut viewer, _stalled) = (Viewer::connect(&api), Viewer::connect(&api));
    assert_eq!(viewer.packet().unwrap().header["read_only"], true);
    viewer.await_picture(|picture| picture.header["frame"].is_u64());
    ["open", "set gain=0", "stop"]
        .iter()
        .for_each(|line| shell.refuses(&format!("ctl {line}"), &["watched"]));
    assert_eq!(api.post("capture", &json!({ "count": 1 })).0, 403);
    job.signal("INT");
    let report = job.wait().json(2);
    assert_eq!(report["run"]["console"], json!({ "read_only": true, "viewers": 2 }));
    assert!(report["run"]["changes"] == 0 && report["caveats"].to_string().contains("read-only"));
}

#[test]
#[ignore = "needs Python with playwright, and Chromium"]
fn the_page_operates_the_loop_and_shows_what_is_out_of_date() {
    Shell::new().python("console.py", binary().to_str().unwrap());
}

#[test]
#[ignore = "needs Python with playwright, and Chromium"]
fn no_text_of_the_page_is_cut_off_or_collides_on_a_small_screen() {
    Shell::new().python("console_layout.py", binary().to_str().unwrap());
}
