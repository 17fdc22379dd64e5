use serde_json::json;

use crate::api::{Api, Packet};
use crate::control::start;
use crate::shell::Shell;

#[test]
fn a_capture_holds_the_consecutive_frames_that_the_recording_holds() {
    let shell = Shell::new();
    let job = start(&shell, "--record run");
    let wanted = json!({ "count": 40, "frames": true, "slopes": true, "commands": true });
    let (status, body) = Api::of(&shell, &job).post("capture", &wanted);
    assert_eq!(status, 200);
    shell.json("ctl stop");
    job.wait().json(0);

    let capture = Packet::new(&body);
    let (shape, ids) = capture.array("ids");
    assert!(shape == [40] && ids.windows(2).all(|pair| pair[1] == pair[0] + 1.0));
    assert_eq!(capture.array("frames").0, [40, 128, 128]);
    assert_eq!(capture.array("states").1, [1.0; 40]);
    for (name, width) in [("slopes", 408), ("commands", 228)] {
        let segments = (0..).map(|segment| format!("run/segment-{segment:06}/{name}.fits"));
        let files = segments.take_while(|file| shell.path(file).exists());
        let recorded: Vec<_> = files.flat_map(|file| shell.read_fits(&file).1).collect();
        assert_eq!(capture.array(name).1, recorded[ids[0] as usize * width..][..40 * width]);
    }
}

#[test]
fn a_long_capture_holds_up_no_change_and_ends_with_its_client() {
    let shell = Shell::new();
    let job = start(&shell, "");
    let api = Api::of(&shell, &job);
    let endless = api.begin("POST /v1/capture", &api.owner(), br#"{"count": 30000000}"#);
    for line in ["set gain=0.2", "poke 3 0.1", "snapshot now", "open"] {
        shell.json(&format!("ctl {line}"));
    }
    drop(endless);
    let capture = Packet::new(&api.post("capture", &json!({ "count": 2 })).1);
    assert_eq!((capture.array("states").1, capture.array("slopes").0), (vec![0.0; 2], vec![0, 408]));

    for (wanted, words) in [(json!({ "count": 0 }), "1 or more"), (json!({ "count": u64::MAX }), "1 GiB")] {
        let (status, body) = api.post("capture", &wanted);
        assert!(status == 400 && String::from_utf8_lossy(&body).contains(words));
    }
}
