use std::fs;

use serde_json::json;

use crate::run::QUICK;
use crate::shell::Shell;

/// Twelve frames in two segments. The gain changes at frame 5 and the offset at 7, and frame 8 is held.
const EVENTFUL: &str = "data/recording-v1";

/// A copy of it that can be changed.
fn copy(shell: &Shell, name: &str) {
    assert_eq!(shell.spawn("cp", ["-r", EVENTFUL, name]).wait().code, Some(0));
}

#[test]
fn an_export_holds_the_recorded_frames_and_only_the_settings_that_lasted() {
    let shell = Shell::unhurried();
    let whole = shell.json(&format!("export {EVENTFUL} --aot whole.fits"));
    let has = |image: &str| whole["images"].as_array().unwrap().contains(&image.into());
    assert!(has("CONTROL_MATRIX") && !has("TIME_FILTER_NUM") && !has("REF_MEASUREMENTS"), "{whole}");
    assert!(whole["notes"].to_string().contains("control.gain changes at frame 5"), "{whole}");
    assert_eq!(shell.json("inspect whole.fits[MEASUREMENTS]")["shape"], json!([12, 2, 12]));

    shell.json(&format!("export {EVENTFUL} --aot late.fits --range 8.. --metres-per-unit 0.5"));
    let [exported, recorded] =
        ["late.fits[COMMANDS]".into(), format!("{EVENTFUL}/segment-000001/commands.fits")]
            .map(|file: String| shell.json(&format!("inspect {file}")));
    assert_eq!(exported["shape"], recorded["shape"]);
    assert_eq!(exported["mean"], recorded["mean"].as_f64().unwrap() / 2.0);
    assert_eq!(shell.json("inspect late.fits[TIME_FILTER_NUM]")["max"], f64::from(0.3f32));
}

#[test]
fn an_export_that_cannot_be_right_writes_nothing() {
    let shell = Shell::unhurried();
    fs::write(shell.path("mine.fits"), "mine").unwrap();
    shell.refuses(&format!("export {EVENTFUL} --aot mine.fits"), &["mine.fits already exists"]);
    assert_eq!(fs::read(shell.path("mine.fits")).unwrap(), b"mine");
    shell.refuses(&format!("export {EVENTFUL} --aot out/a.fits --range 50.."), &["no measured frame"]);
    shell.refuses("export data/sh16 --aot out/a.fits", &["not a recording"]);
    copy(&shell, "damaged");
    let frames = shell.path("damaged/segment-000001/frames.fits");
    let mut bytes = fs::read(&frames).unwrap();
    bytes[3000] ^= 1;
    fs::write(frames, bytes).unwrap();
    shell.refuses("export damaged --aot out/a.fits", &["segment-000001/frames.fits is damaged"]);
    assert!(!shell.path("out").exists());
}

#[test]
#[ignore = "needs Python with aotpy"]
fn aotpy_at_its_strictest_reads_what_was_recorded() {
    let shell = Shell::unhurried();
    shell.json(&format!(
        "run {QUICK} --frames 30 --record spots --set record.segment_frames=20 --set sim.stroke_um=4"
    ));
    shell.json("run --preset pyramid --lockstep --frames 20 --record pyramid --set record.pixels=false");
    shell.json("run --preset pyramid --lockstep --frames 5 --record pixels --set sensor.kind=pixels");
    // The rig of a real bench does not say how far its mirror moves.
    copy(&shell, "real");
    let manifest = fs::read_to_string(shell.path("real/manifest.json")).unwrap();
    fs::write(shell.path("real/manifest.json"), manifest.replace("is_real\": false", "is_real\": true"))
        .unwrap();
    for (number, (recording, options, expected)) in [
        ("spots", "", "4e-6"),
        ("pyramid", "--metres-per-unit 2e-6", "2e-6"),
        ("pixels", "--metres-per-unit 2e-6", "2e-6"),
        ("real", "", "0"),
        ("real", "--range 7..11", "0 7 11"),
    ]
    .into_iter()
    .enumerate()
    {
        shell.json(&format!("export {recording} --aot {number}.fits {options}"));
        shell.python("aot.py", &format!("{number}.fits {recording} {expected}"));
    }
}
