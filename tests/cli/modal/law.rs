use std::fs;

use strehl::{Controller, Drivers, Loop, LoopOptions, Recording, Request, Rig, Settings};

use super::*;

const PREDICTOR: &str = "
[modal]
count = 12
gain = 1
leak = 0
pseudo_open_loop = 1
taps = [0.9, 0.3, 0.1, -0.1, -0.2]
sections = [[1.02, -1.9, 0.9, 1, -1.88, 0.9]]
";

const REJECT: &str = "
[[modal.reject]]
modes = [0, 1, 5, 6, 7, 8, 9]
hz = 48
width_hz = 12
[[modal.reject]]
modes = [2, 3, 4]
hz = 130
width_hz = 24
";

fn largest_difference(one: &[f32], other: &[f32]) -> f32 {
    one.iter().zip(other).map(|(one, other)| (one - other).abs()).fold(0.0, f32::max)
}

#[test]
fn the_worked_case_gives_its_commands() {
    let shell = Shell::unhurried();
    let within = |folder: &str, file: &str| {
        let text = fs::read_to_string(shell.path(format!("data/{folder}/{file}"))).unwrap();
        let place = |line: &str| {
            if line.contains(".fits") {
                line.replacen('"', &format!("\"data/{folder}/"), 1)
            } else {
                line.into()
            }
        };
        text.lines().map(|line| place(line) + "\n").collect::<String>()
    };
    fs::write(shell.path("rig.toml"), within("sh16", "rig.toml") + &within("modal", "modal.toml")).unwrap();
    shell.json("replay data/sh16/frames.fits --config rig.toml --out out");
    let [(shape, found), (expected_shape, expected)] =
        ["out/commands.fits", "data/modal/expected_commands.fits"].map(|name| shell.read_fits(name));
    assert_eq!(shape, expected_shape);
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 2e-6));
}

#[test]
fn a_table_that_sets_nothing_is_an_integrator_for_each_mode() {
    let commands = |more| {
        let shell = bench(more);
        let status = shell.json("run --config rig.toml --lockstep --no-api --frames 200 --record night");
        (
            status["modal"].clone(),
            Recording::open(shell.path("night")).unwrap().commands(0..200).unwrap().concat(),
        )
    };
    let ((none, plain), (modal, by_mode)) = (commands(""), commands("[modal]"));
    assert!(none.is_null() && modal["modes"].as_u64() > Some(30) && modal["filtered_modes"] == 0, "{modal}");
    // A last bit can tip the rounding of a pixel's count.
    assert!(largest_difference(&plain, &by_mode) < 2e-4);
}

#[test]
fn rejected_lines_give_the_image_back() {
    let (calm, shaken) = (strehl(&bench(""), ""), strehl(&bench(VIBRATIONS), ""));
    let rejected = strehl(&bench(&[VIBRATIONS, REJECT].concat()), "");
    assert!(shaken < 0.8 * calm && rejected - shaken > 0.8 * (calm - shaken), "{calm}, {shaken}, {rejected}");
}

#[test]
fn a_strong_vibration_is_not_taken_for_divergence() {
    let shell = bench(VIBRATIONS);
    for seed in [3, 8, 12] {
        shell.json(&format!(
            "run --config rig.toml --lockstep --no-api --frames 25000 {REAL_MIRROR} --set sim.seed={seed}"
        ));
    }
}

#[test]
fn a_wrong_sign_trips_a_modal_law_too() {
    let trip = |more| {
        let line =
            "run --config rig.toml --lockstep --no-api --frames 1040 --set sim.fault=wrong-sign --json";
        bench(more).run(line).json(1)["trip"].take()
    };
    assert_eq!(trip("[control]\ngain = 0\n[modal]\ngain = 0.4")["reason"], "divergence");
    // A predictor throws the spots out of their windows at once, so any rule may be the first.
    assert!(trip(PREDICTOR)["frame"].as_u64() >= Some(1000));
}

#[test]
fn a_law_that_cannot_be_is_refused_with_its_key_and_its_figures() {
    let shell = bench("");
    for (setting, words) in [
        ("sections=[1,0,0,1,-2.1,1.1025]", &["modal.sections", "unstable", "radius 1.05"][..]),
        ("sections=[1,0,0,1,-1,0]", &["modal.sections", "radius 1.0000"]),
        ("sections=[[1,0,0,0,0,0]]", &["a0"]),
        ("sections=[[1,0,0,1,0]]", &["1 x 5", "[sections, 6]"]),
        ("taps=[[1,2],[3]]", &["modal.taps", "lists of one length"]),
        (&format!("taps={:?}", [0.01; 65]).replace(' ', ""), &["65 taps"]),
        ("taps=[]", &["modal.taps is empty"]),
        ("gain=[0.1,0.2]", &["modal.gain is 2", "modes"]),
        ("gain=nan", &["modal.gain", "NaN"]),
        ("leak=1.5", &["modal.leak is 1.5"]),
        ("limit=-1", &["modal.limit"]),
        ("count=38", &["modal.count is 38, but there are only"]),
        ("delay_frames=0.5", &["modal.delay_frames"]),
        ("modes=data/modal/modes.fits", &["modal.modes", "x 228", "x 37"]),
        ("reject=[{modes=[99],hz=40,width_hz=4}]", &["modal.reject at 40 Hz", "no mode 99"]),
        ("reject=[{modes=[0],hz=300,width_hz=250}]", &["too little margin", "mode 0", "lower width_hz"]),
        ("reject=[{modes=[0],hz=40}]", &["modal.reject", "width_hz"]),
    ] {
        shell.refuses(&format!("run --config rig.toml --lockstep --frames 1 --set modal.{setting}"), words);
    }
    let too_fast = "--set loop.rate_hz=1e6 --set modal.taps=[0.5,0.5] --set sim.spots=gaussian --set loop.realtime=false";
    shell.refuses(
        &format!("run --preset lab --engine cpu --frames 1 {too_fast}"),
        &["modes take", "the period is 1 µs"],
    );
    let own_matrix =
        "replay data/sh16/frames.fits --config data/sh16/rig.toml --out out --set modal.gain=0.3";
    shell.refuses(own_matrix, &["modal.modes is not set", "calibrate invert"]);
}

#[test]
fn no_change_of_the_law_or_of_the_mode_makes_the_command_jump() {
    let shell = bench(&format!("{PREDICTOR}[record]\npixels = false"));
    let (rig, mut options) = (Rig::load(shell.path("rig.toml")).unwrap(), LoopOptions::default());
    options.lockstep = true;
    options.record = Some(shell.path("night"));
    let running =
        Loop::start(&rig.with(&Settings::new().set("mirror.ramp", 2e-4)).unwrap(), &Drivers::new(), &options)
            .unwrap();
    let set = |key: &str, value: f64| Request::Set(Settings::new().set(key, value));
    let count = |count: u32| Request::Set(Settings::new().set("modal.count", count));
    let requests = [
        count(0),
        count(20),
        set("modal.delay_frames", 2.2),
        set("modal.gain", 0.9),
        set("modal.gain", 1.0),
        set("modal.limit", 0.02),
        Request::Set(Settings::new().unset("modal.limit").set("modal.taps", [0.7, 0.4, -0.1])),
        set("control.gain", 0.2),
        Request::Open,
        Request::Close,
        Request::Hold,
        Request::Close,
        Request::Reset,
        Request::AdoptFlat { over: std::time::Duration::from_millis(10) },
    ];
    for request in requests {
        running.capture(150, false).unwrap();
        running.request(request).unwrap();
    }
    running.capture(150, false).unwrap();
    running.stop().unwrap();

    let recording = Recording::open(shell.path("night")).unwrap();
    let commands = recording.commands(0..recording.rows()).unwrap();
    let step = |row: usize| largest_difference(&commands[row], &commands[row - 1]);
    let (usual, shape) =
        ((100..150).map(step).fold(0.0, f32::max), largest_difference(&commands[149], &[0.0; 37]));
    assert!(shape > 15.0 * usual, "a jump would not show: {shape} and {usual}");
    for event in recording.events().unwrap() {
        let first = step(event.tick as usize);
        assert!(first < 2.0 * usual, "{first} and not {usual} at {event:?}");
    }
    assert!((100..commands.len()).map(step).all(|step| step < 0.2 * shape));
    assert_eq!(shell.json("replay night --verify")["tolerance"], 0.0);
}

#[test]
fn a_recording_of_a_changing_law_verifies_from_any_segment_and_holds_its_modes() {
    record_a_changing_law("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn a_changing_law_and_skipped_frames_verify_on_both_engines_when_recorded_on_a_gpu() {
    for record in [record_a_changing_law, record_skipped_frames] {
        let shell = record("gpu");
        assert_eq!(shell.json("replay night --verify --engine gpu")["tolerance"], 0.0);
    }
}

fn record_a_changing_law(engine: &str) -> Shell {
    let shell = bench(&format!("{VIBRATIONS}[record]\nsegment_frames = 97\nmodes = true"));
    let _running = start_loop(&shell, &format!("--record night --engine {engine}"));
    shell.write_fits("taps.fits", &[3, 2], [0.6, 0.4, 0.8, 0.2, 1.0, 0.0]);
    for change in
        ["modal.reject=[{modes=[0,1],hz=48,width_hz=8}]", "modal.count=3 modal.taps=taps.fits", "gain=0.3"]
    {
        shell.json(&format!("ctl set {change}"));
        await_frames(&shell, 200);
    }
    for line in ["hold", "close", "move 0.3 0", "move -0.3 0", "open", "close"] {
        shell.json(&format!("ctl {line}"));
    }
    shell.refuses("ctl set modal.count=5", &["modal.taps", "3 x 2"]);
    fs::remove_file(shell.path("taps.fits")).unwrap();
    let from = number(&shell.json("ctl set modal.leak=0.98")["frame"]) as u64;
    assert_eq!(await_frames(&shell, 400)["modal"]["filtered_modes"], 2);
    let saved = shell.json("ctl save");
    assert!(
        saved.to_string().contains("modal.taps") && saved.to_string().contains("modal.reject"),
        "{saved}"
    );
    shell.json("ctl stop");
    assert_eq!(shell.json("replay night --verify --engine cpu")["tolerance"], 0.0);
    shell.json(&format!("replay night --verify --range {}..{}", from + 150, from + 300));

    let recording = Recording::open(shell.path("night")).unwrap();
    let (slopes, modes) =
        (recording.slopes(9..10).unwrap().remove(0), recording.modes(9..10).unwrap().remove(0));
    let (shape, from_slopes) = shell.read_fits("night/arrays/0000-calibration.slopes_to_modes.fits");
    assert_eq!(modes.len(), 2 * shape[0]);
    for (row, &found) in from_slopes.chunks(shape[1]).zip(&modes) {
        let expected: f64 = row.iter().zip(&slopes).map(|(weight, &slope)| weight * f64::from(slope)).sum();
        assert!((f64::from(found) - expected).abs() < 1e-6);
    }

    shell.json(&format!("export night --aot late.fits --range {from}..{}", from + 300));
    assert_eq!(shell.json("inspect late.fits[TIME_FILTER_NUM]")["shape"][0], 3);
    let next = shell.json("run --config rig.toml --lockstep --no-api --frames 10");
    assert_eq!((&next["modal"]["modes"], &next["modal"]["filtered_modes"]), (&3.into(), &2.into()));
    shell
}

#[test]
fn a_controller_that_is_given_a_law_before_its_first_frame_starts_from_rest() {
    let shell = bench(PREDICTOR);
    shell.json("run --config rig.toml --lockstep --no-api --frames 40 --record night");
    let (recording, rig) =
        (Recording::open(shell.path("night")).unwrap(), Rig::load(shell.path("rig.toml")).unwrap());
    let mut controller = Controller::new(&rig.with(&Settings::new().set("modal.count", 0)).unwrap()).unwrap();
    controller.request(Request::Set(Settings::new().set("modal.count", 12))).unwrap();
    for (frame, command) in recording.frames(0..40).unwrap().iter().zip(recording.commands(0..40).unwrap()) {
        assert_eq!(controller.step(frame).unwrap(), command);
    }
}

#[test]
fn the_last_moments_of_a_loop_that_skips_frames_verify() {
    record_skipped_frames("cpu");
}

fn record_skipped_frames(engine: &str) -> Shell {
    let shell = Shell::new();
    fs::write(shell.path("rig.toml"), [include_str!("../../data/small.toml"), PREDICTOR].concat()).unwrap();
    let slow_mirror = "--set sim.fault=slow-mirror --set sim.fault_frame=100 --set trip.missed_frames=0 \
                       --set trip.silence_frames=100000";
    let lenient = "--set trip.divergence_frames=0 --set trip.dark_frames=0 --set trip.saturated_frames=0 --set loop.realtime=false";
    let small_buffer = "--set record.buffer_mb=1 --set record.last_seconds=0.2";
    let status = shell.json(&format!(
        "run --config rig.toml --no-api --frames 1500 --engine {engine} --record night {slow_mirror} {lenient} {small_buffer}"
    ));
    assert!(status["counts"]["skipped"].as_u64() > Some(50), "{status:#}");
    assert_eq!(shell.json("replay night --verify --engine cpu")["tolerance"], 0.0);
    shell
}
