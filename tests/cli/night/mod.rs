//! What keeps a loop going through a night: saving, calibrating through it, following the image, coming back, and
//! the estimates.

mod estimates;
mod following;
mod resuming;
mod saving;
mod through_loop;

use std::fs;

use serde_json::Value;

use crate::shell::{Job, Shell, binary};

/// A small bench with a real mirror's limits, and with room for its image to move. Its `[sim]` table ends in `more`.
fn bench(more: &str) -> Shell {
    let shell = Shell::unhurried();
    let rig = "camera.driver = 'sim'\nloop.engine = 'cpu'\n\
               mirror = { driver = 'sim', min = -0.8, max = 0.8, slew = 0.1, neighbour = 0.6, stroke = 30.0 }\n\
               [sim]\ndiameter_m = 2.0\nwindows_across = 8\nwindows = 52\nactuators_across = 9\nactuators = 68\n\
               frame_px = 76\nlenslet_pitch_px = 8\nspots = 'gaussian'\nlamp_noise = true\n";
    fs::write(shell.path("rig.toml"), format!("{rig}{more}")).unwrap();
    shell
}

fn calibrated_bench(more: &str) -> Shell {
    let shell = bench(more);
    shell.json("calibrate all --config rig.toml");
    shell
}

/// Starts the bench's loop, and waits for its first frames.
fn start(shell: &Shell, more: &str) -> Job {
    let job = shell.start(&format!("run --config rig.toml --lockstep {more}"));
    shell.await_status(|status| status["frames"].as_u64() > Some(200));
    job
}

/// Stops the loop, and returns its log.
fn stop(shell: &Shell, job: Job) -> String {
    shell.json("ctl stop");
    job.wait().stderr
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn closed_strehl(shell: &Shell, more: &str) -> f64 {
    number(&shell.json(&format!("run --config rig.toml --lockstep --frames 1500 {more}"))["strehl"]["closed"])
}

#[test]
#[ignore = "needs Python with HCIPy, and takes two minutes"]
fn the_manuals_night_ends_at_the_strehl_ratio_that_it_began_with() {
    Shell::new().python("night.py", &binary().display().to_string());
}

#[test]
#[ignore = "needs Python with HCIPy, and takes two minutes"]
fn an_aberrated_pyramid_of_hcipy_is_commissioned_as_well_as_by_the_true_matrix() {
    Shell::new().python("hcipy_pyramid.py", &binary().display().to_string());
}

#[test]
#[ignore = "needs Python with prometheus-client"]
fn prometheus_reads_the_metrics() {
    let shell = bench("");
    let _job = start(&shell, "");
    shell.await_status(|status| status["estimate"].is_object());
    shell.python("metrics.py", "");
}

#[test]
fn a_new_rig_hides_nothing_that_a_calibration_finds() {
    let shell = Shell::unhurried();
    shell.json("init");
    let rig = strehl::Rig::load(shell.path("rig.toml")).unwrap();
    assert_eq!(rig.get("pixels.threshold"), Ok(Some(0.0)));
    assert!(!fs::read_to_string(shell.path("rig.toml")).unwrap().contains("\ngain"));

    let drivers = [
        ("aravis", "alpao"),
        ("milk", "milk"),
        ("udp", "udp"),
        ("plugin", "bmc"),
        ("rust", "plugin"),
        ("udp", "rust"),
    ];
    for (camera, mirror) in drivers {
        let name = format!("{camera}-{mirror}.toml");
        shell.json(&format!("init {name} --camera {camera} --mirror {mirror}"));
        let text = fs::read_to_string(shell.path(&name)).unwrap();
        assert_eq!(strehl::Rig::load(shell.path(&name)).unwrap().get::<f64>("mirror.slew"), Ok(None));
        // Every key that the file suggests is a key, and one of these drivers'.
        let filled: String = text
            .lines()
            .map(|line| {
                line.strip_prefix("# ").filter(|rest| rest.contains(" = ")).unwrap_or(line).to_owned() + "\n"
            })
            .collect();
        fs::write(shell.path(&name), filled).unwrap();
        assert_eq!(
            strehl::Rig::load(shell.path(&name)).unwrap().get("mirror.slew"),
            Ok(Some(0.05)),
            "{name}"
        );
    }
    shell.refuses("init other.toml --camera sim --mirror udp", &["--preset"]);
}
