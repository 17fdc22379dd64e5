use serde_json::Value;

use crate::shell::Shell;

pub const QUICK: &str = "--preset lab --lockstep --set loop.engine=cpu --set sim.spots=gaussian";

fn strehl(result: &Value) -> (f64, f64) {
    (result["strehl"]["open"].as_f64().unwrap(), result["strehl"]["closed"].as_f64().unwrap())
}

#[test]
#[ignore = "takes some seconds"]
fn every_simulated_bench_calibrates_itself_and_closes() {
    let shell = Shell::unhurried();
    for preset in ["lab", "xao", "pyramid"] {
        let result = shell.json(&format!("run --preset {preset} --lockstep --frames 200"));
        let (open, closed) = strehl(&result);
        assert!(open < 0.25 && closed > 0.7 && result["frames"] == 200, "{preset}: {result}");
    }
}

#[test]
fn the_largest_presets_close_on_a_pupil_of_sixteen_windows() {
    let shell = Shell::unhurried();
    for (preset, diameter_m, windows, across, actuators) in
        [("elt", 7.8, 192, 17, 224), ("max", 4.0, 256, 32, 1024)]
    {
        let result = shell.json(&format!(
            "run --preset {preset} --lockstep --frames 150 --set camera.driver=sim --set mirror.driver=sim \
             --set sim.frame_px=64 --set sim.windows_across=16 --set sim.windows={windows} --set sim.diameter_m={diameter_m} \
             --set sim.actuators_across={across} --set sim.actuators={actuators}"
        ));
        let (open, closed) = strehl(&result);
        assert!(open < 0.25 && closed > 0.8, "{preset}: {result}");
    }
}

#[test]
fn with_no_gain_nothing_improves() {
    let (open, closed) =
        strehl(&Shell::unhurried().json(&format!("run {QUICK} --frames 200 --set control.gain=0")));
    assert!(open == closed && open < 0.25);
}

#[test]
fn a_neighbour_limit_that_acts_costs_little_strehl() {
    let shell = Shell::unhurried();
    let [free, limited] = ["", "--set mirror.neighbour=0.3"]
        .map(|limit| strehl(&shell.json(&format!("run {QUICK} --frames 3000 --no-api {limit}"))).1);
    assert!(limited != free && limited > free - 0.02, "{limited} against {free}");
}

#[test]
fn lockstep_gives_the_same_result_however_the_work_is_done() {
    let shell = Shell::new();
    let run = |settings| {
        strehl(&shell.json(&format!("run {QUICK} --frames 150 --set camera.readout=both-edges {settings}")))
    };
    let plain = run("");
    assert_eq!([run("--set camera.readout_us=400"), run("--set loop.workers=2")], [plain; 2]);
}

#[test]
fn an_f16_matrix_reports_its_error_and_costs_no_strehl() {
    let shell = Shell::unhurried();
    let [single, half] = ["f32", "f16"].map(|precision| {
        shell.run(&format!("run {QUICK} --frames 300 --json --set control.precision={precision}"))
    });
    let difference = strehl(&single.json(0)).1 - strehl(&half.json(0)).1;
    assert!(
        difference != 0.0 && difference.abs() < 1e-3 && half.stderr.contains("worst row is off by"),
        "{half:?}"
    );
}

#[test]
fn a_paced_loop_accounts_for_every_frame() {
    let result = Shell::new()
        .json("run --preset lab --frames 1000 --set trip.missed_frames=0 --set trip.silence_frames=100000");
    let count = |name| result["counts"][name].as_u64().unwrap();
    assert_eq!(
        (count("on_time") + count("late") + count("torn"), count("offered") - count("skipped")),
        (1000, 1000)
    );
    let latencies = ["p50", "p99", "p999", "max"].map(|name| result["latency_us"][name].as_f64().unwrap());
    assert!(latencies.is_sorted() && latencies[0] > 0.0 && result["scheduling"]["core"].is_u64(), "{result}");
}

#[test]
fn a_seeded_preset_says_so() {
    let ran = Shell::unhurried().run("run --preset elt --lockstep --frames 3 --engine cpu --json");
    assert!(
        ran.json(0)["seeded_matrix"] == true
            && ran.json(0).get("strehl").is_none()
            && ran.stderr.contains("seeded")
    );
}

#[test]
fn each_fault_trips_the_loop_for_its_own_reason_and_in_time() {
    let shell = Shell::new();
    for (fault, reason, frames) in [
        ("lost-light", "lost-light", 119..=119),
        ("saturation", "saturation", 200..=400),
        ("wrong-sign", "divergence", 105..=105),
        ("camera-silence", "camera-silence", 99..=99),
        ("mirror-error", "mirror-error", 100..=100),
        ("engine-hang", "engine-failure", 100..=100),
    ] {
        let result = shell
            .run(&format!(
                "run {QUICK} --frames 1000 --json --set sim.fault={fault} --set sim.fault_frame=100"
            ))
            .json(1);
        assert!(
            result["trip"]["reason"] == reason && frames.contains(&result["trip"]["frame"].as_u64().unwrap()),
            "{fault}: {result}"
        );
        assert_eq!(result["parked"], fault != "mirror-error");
    }
    let slow = "run --preset lab --frames 5000 --json --set sim.fault=slow-mirror --set sim.fault_frame=0 --set trip.missed_frames=10";
    assert_eq!(shell.run(slow).json(1)["trip"]["reason"], "missed-deadlines");
}

#[test]
fn a_matrix_of_the_wrong_sign_trips_either_sensor_from_the_start() {
    let shell = Shell::unhurried();
    for preset in ["lab", "pyramid"] {
        let result = shell
            .run(&format!("run --preset {preset} --lockstep --frames 500 --json --set control.gain=-0.4"))
            .json(1);
        assert!(
            result["trip"]["reason"] == "divergence" && result["trip"]["frame"].as_u64() < Some(40),
            "{result}"
        );
    }
}

#[test]
fn too_much_gain_trips_either_sensor_as_an_oscillation() {
    let shell = Shell::unhurried();
    for rig in [QUICK, "--preset pyramid --lockstep"] {
        let ran = shell
            .run(&format!("run {rig} --frames 500 --json --set control.gain=1.5 --set mirror.slew=0.05"));
        let trip = &ran.json(1)["trip"];
        assert!(trip["reason"] == "divergence" && trip["symptom"] == "oscillation", "{trip}");
        assert!(ran.stderr.contains("it oscillated"));
    }
}

#[test]
fn each_signal_parks_the_mirror() {
    let shell = Shell::unhurried();
    for signal in ["INT", "TERM", "HUP", "USR1"] {
        let job = shell.start(&format!("run {QUICK} --json"));
        shell.await_status(|status| status["frames"].as_u64() > Some(10));
        job.signal(signal);
        let result = job.wait().json(0);
        assert!(result["parked"] == true && result["stopped"] == true);
    }
}

#[test]
fn a_mirror_that_was_never_sent_anything_is_not_called_parked() {
    let silent = "--set mirror.safe=0.3 --set sim.fault=camera-silence --set sim.fault_frame=0";
    assert_eq!(
        Shell::unhurried().run(&format!("run {QUICK} --frames 5 --json {silent}")).json(1)["parked"],
        false
    );
}

#[test]
fn init_writes_a_rig_that_runs_and_overwrites_nothing() {
    let shell = Shell::unhurried();
    shell.json("init");
    assert_eq!(shell.json("run --config rig.toml --lockstep --frames 5")["frames"], 5);
    shell.refuses("init", &["rig.toml already exists"]);
}

#[test]
fn bad_input_is_refused_before_the_loop_starts() {
    let shell = Shell::unhurried();
    for (line, words) in [
        ("run", &["--preset"][..]),
        ("run --config missing.toml", &["missing.toml", "No such file"]),
        ("run --config data/sh16/rig.toml", &["camera.driver"]),
        ("run --preset lab --set control.gian=1", &["control.gian", "control.gain"]),
        ("run --preset lab --set sim.r0_m=-1", &["sim.r0_m"]),
        ("run --preset lab --set loop.core=99999", &["loop.core"]),
        ("run --preset lab --set mirror.safe=3", &["mirror.safe breaks the limits"]),
        ("run --preset lab --record data", &["never overwritten"]),
        ("run --preset lab --duration 0s", &["above zero"]),
    ] {
        shell.refuses(line, words);
    }
}

#[test]
fn a_gpu_that_cannot_be_used_is_an_error_only_when_it_is_asked_for() {
    let (shell, line) = (Shell::new(), "run --preset lab --lockstep --frames 5 --set loop.gpu=999");
    shell.refuses(&format!("{line} --engine gpu"), &["the GPU engine cannot run", "help:"]);
    let ran = shell.run(&format!("{line} --json"));
    assert!(ran.json(0)["engine"] == "cpu" && ran.stderr.contains("using the CPU engine: "));
}
