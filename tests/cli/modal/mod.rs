//! The modal law, its tuning, and stages, on a small simulated bench in lockstep.

mod law;
mod predict;
mod stages;

use std::fs;

use serde_json::Value;

use crate::shell::{Job, Shell};

/// A line in tip, and one in focus. Together they take about a third off the Strehl ratio of a plain integrator.
const VIBRATIONS: &str = "
[[sim.vibrations]]
mode = 2
hz = 48
width_hz = 0.5
rms_nm = 350
[[sim.vibrations]]
mode = 4
hz = 130
width_hz = 1
rms_nm = 110
";

/// A mirror that has limits, lags, rings, and is shifted against the sensor.
const REAL_MIRROR: &str = "--set mirror.slew=0.08 --set mirror.neighbour=0.4 --set sim.mirror_rise_us=300 \
    --set sim.mirror_resonance_hz=1400 --set sim.mirror_shift_pitches=[0.2,-0.1]";

/// A folder whose `rig.toml` is the small bench with `more` added.
fn bench(more: &str) -> Shell {
    let shell = Shell::unhurried();
    fs::write(shell.path("rig.toml"), [include_str!("../../data/small.toml"), more].concat()).unwrap();
    shell
}

fn start_loop(shell: &Shell, options: &str) -> Job {
    let job = shell.start(&format!("run --config rig.toml --lockstep {options}"));
    shell.await_status(|status| status["state"] == "closed");
    job
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// The true Strehl ratio of a run, which must not trip.
fn strehl(shell: &Shell, options: &str) -> f64 {
    number(
        &shell.json(&format!("run --config rig.toml --lockstep --no-api --frames 4000 {options}"))["strehl"]
            ["closed"],
    )
}

fn await_frames(shell: &Shell, frames: u32) -> Value {
    let first = number(&shell.json("ctl status")["frames"]);
    shell.await_status(|status| number(&status["frames"]) > first + f64::from(frames))
}
