//! Drivers that load a library, and drivers in Rust, through the whole command.

#[path = "../../hw/tests/drivers/stand_in/mod.rs"]
mod stand_in;

use std::fs;

use stand_in::StandIn;

use crate::shell::{Shell, binary};

/// No noise of a test machine trips this loop.
const PATIENT: &str = "--engine cpu --set loop.realtime=false --set trip.missed_frames=0 \
    --set trip.silence_frames=30000 --set camera.slots=128";
const SLEW: f64 = 0.05;

/// The example plug-in and its rig, in `bench/`. `mirror` puts a stand-in, with these keys, in its mirror's place.
fn bench(mirror: Option<(&StandIn, &str)>) -> Shell {
    let (shell, example) = (Shell::new(), StandIn::new("bench.c", ""));
    fs::create_dir(shell.path("bench")).unwrap();
    fs::copy(&example.library, shell.path("bench/libbench.so")).unwrap();
    for file in ["rig.toml", "windows.fits", "matrix.fits"] {
        fs::copy(format!("examples/plugin/{file}"), shell.path("bench").join(file)).unwrap();
    }
    if let Some((sdk, keys)) = mirror {
        let rig = fs::read_to_string(shell.path("bench/rig.toml")).unwrap();
        let (start, library) = (rig.split("[mirror]").next().unwrap(), &sdk.library);
        let rig =
            format!("{start}[mirror]\nlibrary = {library:?}\nslew = {SLEW}\n{}\n", keys.replace("; ", "\n"));
        fs::write(shell.path("bench/rig.toml"), rig).unwrap();
    }
    shell
}

/// A mirror's name is claimed for the whole machine, so each run of the tests has serials of its own.
fn alpao() -> String {
    format!("driver = 'alpao'; serial = 'BAL{}'; min = -1; max = 1; flat = 0.3", std::process::id())
}

fn bmc() -> String {
    format!("driver = 'bmc'; serial = '{:011}'; min = 0; max = 1; flat = 0.25", std::process::id())
}

fn run(more: &str) -> String {
    format!("run --config bench/rig.toml {PATIENT} {more}")
}

/// Checks that no step from `start` on was longer than the slew, and returns the last command.
fn walk(start: f64, commands: &[Vec<f64>]) -> Vec<f64> {
    commands.iter().fold(vec![start; 8], |last, next| {
        assert!(last.iter().zip(next).all(|(a, b)| (a - b).abs() <= SLEW + 1e-7), "{last:?} to {next:?}");
        next.clone()
    })
}

/// The toy bench moves spot `i` by cos(i) pixels, and by two for each unit of its command.
fn assert_corrected(shell: &Shell) {
    let (shape, commands) = shell.read_fits("night/segment-000000/commands.fits");
    assert_eq!(shape, [100, 8]);
    for (actuator, command) in commands[99 * 8..].iter().enumerate() {
        assert!((command + (actuator as f64).cos() / 2.0).abs() < 0.01, "{actuator}: {command}");
    }
}

#[test]
fn the_example_plug_in_closes_its_loop_and_the_recording_needs_no_library() {
    let shell = bench(None);
    let result = shell.json(&run("--closed --frames 100 --record night"));
    assert_eq!([&result["camera"], &result["mirror"]], ["plugin toy camera", "plugin toy mirror"]);
    assert_corrected(&shell);
    shell.refuses(&run("--set camera.options={tint=3}"), &["strehl_camera_open: there is no option tint"]);
    fs::remove_dir_all(shell.path("bench")).unwrap();
    assert!(shell.json("replay night --verify")["frames"].as_u64() > Some(90));
}

#[test]
fn the_example_in_rust_closes_its_loop_and_plain_strehl_replays_it() {
    let (shell, example) = (Shell::new(), binary().with_file_name("examples").join("own_drivers"));
    assert!(example.is_file(), "`cargo test` builds the examples, but not if it is given --test");
    std::os::unix::fs::symlink(fs::canonicalize("examples").unwrap(), shell.path("examples")).unwrap();
    let line = format!("run --config examples/own_drivers.toml {PATIENT} --closed --frames 100 --json");
    let run =
        |more: &str| shell.spawn(&example, line.split_whitespace().chain(more.split_whitespace())).wait();
    assert_eq!(run("--record night").json(0)["mirror"], "toy mirror A1");
    assert_corrected(&shell);
    assert!(shell.json("replay night --verify")["frames"].as_u64() > Some(90));

    for (setting, words) in [
        ("camera.name=other", "it has [\"toy\"]"),
        ("mirror.options={serial=3}", "mirror.options.serial: invalid type"),
        ("mirror.max=2", "-1 to 1"),
    ] {
        let ran = run(&format!("--set {setting}"));
        assert!(ran.code == Some(2) && ran.stderr.contains(words), "{ran:#?}");
    }
    shell.refuses(&line, &["camera.name is \"toy\"", "strehl::main_with"]);
}

#[test]
fn a_vendors_mirror_is_parked_and_released_without_a_reset() {
    let sdk = StandIn::new("alpao.c", "");
    let shell = bench(Some((&sdk, &format!("{}; safe = 0.1", alpao()))));
    assert_eq!(shell.json(&run("--frames 30"))["parked"], true);
    assert_eq!(sdk.calls()[1..], ["send", "release"]);
    assert!(sdk.commands().contains(&vec![0.3f32.into(); 8]));
    assert_eq!(walk(0.0, &sdk.commands()), [f64::from(0.1f32); 8]);
}

#[test]
fn after_a_signal_the_reset_follows_a_ramp_to_zero() {
    for (source, keys) in [("alpao.c", alpao()), ("bmc.c", bmc() + "; square_root = true")] {
        let sdk = StandIn::new(source, "");
        let shell = bench(Some((&sdk, &format!("{keys}; reset_on_exit = true"))));
        let job = shell.start(&run(""));
        shell.await_status(|status| status["frames"].as_u64() > Some(20));
        shell.refuses("ctl set mirror.max=1.5", &["beyond what the mirror can take"]);
        shell.refuses("ctl set mirror.reset_on_exit=false", &["cannot change while the loop runs"]);
        shell.refuses(&run(""), &["another loop holds the mirror"]);
        job.signal("TERM");
        assert_eq!(job.wait().code, Some(0));
        assert_eq!(sdk.calls()[1..], ["send", "reset", "release"]);
        let mut commands = sdk.commands();
        if source == "bmc.c" {
            assert!(commands.contains(&vec![0.5; 8]));
            commands.iter_mut().flatten().for_each(|voltage| *voltage *= *voltage);
        }
        assert_eq!(walk(0.0, &commands), [0.0; 8]);
    }
}

#[test]
fn a_restart_takes_a_vendors_mirror_from_where_the_last_run_left_it() {
    for (source, keys) in [("alpao.c", alpao()), ("bmc.c", bmc())] {
        let sdk = StandIn::new(source, "");
        let shell = bench(Some((&sdk, &format!("{keys}; safe = 0.5"))));
        for _ in 0..2 {
            assert_eq!(shell.json(&run("--frames 30"))["parked"], true);
        }
        assert_eq!(sdk.calls().iter().filter(|call| *call == "send").count(), 2);
        assert_eq!(walk(0.0, &sdk.commands()), [0.5; 8]);
    }
}

#[test]
fn an_alpao_sdk_that_refuses_reset_on_close_draws_a_warning() {
    for (defines, warns) in [("", true), ("RESETS_ON_CLOSE", false)] {
        let sdk = StandIn::new("alpao.c", defines);
        let ran = bench(Some((&sdk, &alpao()))).run(&run("--frames 5"));
        let has_warned = ["may jump to zero", "Unknown parameter"].map(|words| ran.stderr.contains(words));
        assert_eq!((ran.code, has_warned), (Some(0), [warns; 2]), "{ran:#?}");
    }
}

#[test]
fn a_signal_while_the_sdk_opens_still_releases_the_mirror() {
    let sdk = StandIn::new("alpao.c", "SIGNALLED");
    let shell = bench(Some((&sdk, &alpao())));
    assert_eq!(shell.json(&run(""))["stopped"], true);
    assert_eq!(sdk.calls()[1..], ["release"]);
}

#[test]
fn a_mirror_that_fails_trips_the_loop_in_the_vendors_words_and_is_not_reset() {
    let sdk = StandIn::new("bmc.c", "FAIL=\"BMCSetArray\" FAIL_AFTER=4");
    let shell = bench(Some((&sdk, &format!("{}; reset_on_exit = true", bmc()))));
    let result = shell.run(&run("--frames 100 --json")).json(1);
    assert_eq!(result["trip"]["reason"], "mirror-error");
    assert_eq!(result["device_error"], "BMCSetArray: PCIe write failed (error 17)");
    assert_eq!(sdk.calls()[1..], ["send", "release"]);
}

#[test]
fn a_rig_that_does_not_fit_the_mirror_sends_it_nothing() {
    let sdk = StandIn::new("bmc.c", "");
    let shell = bench(Some((&sdk, &bmc())));
    let wider = StandIn::new("bmc.c", "COUNT=140");
    for (settings, words) in [
        ("mirror.min=-0.1".into(), &["mirror.min", "-0.1", "0 to 1"][..]),
        ("mirror.slew=".into(), &["explicit limits"]),
        (format!("mirror.library={}", wider.library.display()), &["140 actuators", "8"]),
        ("mirror.library=absent.so".into(), &["absent.so", "set mirror.library"]),
        ("mirror.serial=".into(), &["mirror.serial is not set"]),
        ("mirror.options={SyncMode=1}".into(), &["mirror.options", "\"bmc\""]),
        ("mirror.reset_on_exit=true --set mirror.safe=0.2".into(), &["mirror.safe must be 0"]),
        ("mirror.reset_on_exit=true --set mirror.min=0.1".into(), &["mirror.reset_on_exit", "mirror.min"]),
        ("camera.driver=movie".into(), &["real mirror"]),
    ] {
        shell.refuses(&run(&format!("--frames 5 --set {settings}")), words);
    }
    for calls in [sdk.calls(), wider.calls()] {
        assert!(!calls.is_empty() && calls.chunks(2).all(|calls| calls[1] == "release"), "{calls:?}");
    }
}

const ARAVIS: &str =
    "--set camera.library= --set camera.options= --set camera.driver=aravis --set mirror.driver=none";

#[test]
fn an_aravis_camera_is_never_opened_without_a_name() {
    // With no library to load, even a fault here could not reach a network.
    let line = run(&format!("{ARAVIS} --set camera.library=absent.so"));
    bench(None).refuses(&line, &["camera.device is not set"]);
}

#[test]
#[ignore = "needs libaravis"]
fn aravis_is_set_from_the_rig_and_its_counts_are_shown() {
    let shell = bench(None);
    let fake =
        run(&format!("{ARAVIS} --set camera.device=Fake_1 --set camera.region=[0,0,32,32] --frames 150"));
    let result =
        shell.json(&format!("{fake} --set trip.saturated_frames=0 --set camera.pixel_format=Mono16"));
    assert_eq!(
        (&result["camera"], &result["camera_counts"]["id_wraps"]),
        (&"aravis Fake_1".into(), &1.into())
    );
    shell.refuses(&format!("{fake} --set loop.rate_hz=2000"), &["asked for 2000 Hz, and gives 1000.0 Hz"]);
    shell.refuses(&format!("{fake} --set mirror.driver=plugin"), &["real mirror"]);
}

/// A USB3 camera under Aravis 0.8.`micro`, which gives 100 frames a second at most.
fn usb_camera(micro: u32) -> (StandIn, String) {
    let link = "-Wl,--no-as-needed -l:libaravis-0.8.so.0";
    let aravis = StandIn::new("aravis.c", &format!("MICRO={micro} CAP_HZ=100 {link}"));
    let camera = "--set camera.device=Stand-in --set camera.region=[0,0,32,32] --set camera.pixel=u16";
    let line =
        run(&format!("{ARAVIS} {camera} --set camera.library={} --frames 3", aravis.library.display()));
    (aravis, line)
}

#[test]
#[ignore = "needs libaravis"]
fn usb_is_asynchronous_only_under_an_aravis_that_then_announces_its_frames() {
    for (micro, mode) in [(26, "usb synchronous"), (28, "usb synchronous"), (29, "usb asynchronous")] {
        let (aravis, line) = usb_camera(micro);
        // With a trigger no rate is refused, so a busy machine cannot fail this.
        let result = bench(None).json(&format!("{line} --set camera.trigger=Line0"));
        assert_eq!((&result["frames"], aravis.calls()), (&3.into(), vec![mode.to_owned()]));
    }
}

#[test]
#[ignore = "needs libaravis"]
fn an_aravis_camera_that_says_it_keeps_the_rate_and_is_slower_is_refused() {
    let (shell, (_aravis, line)) = (bench(None), usb_camera(26));
    shell.refuses(&line, &["loop.rate_hz is 500", "aravis Stand-in", "really come at"]);
    let ran = shell.run(&format!("{line} --set camera.trigger=Line0"));
    assert!(ran.code == Some(0) && ran.stderr.contains("really come at"), "{ran:#?}");
}
