//! Rigs with several sensors and mirrors.

use std::fs;

use serde_json::Value;

use crate::shell::{Shell, binary, eventually};

const STAGE: &str = "--config data/stage.toml";
const FIELD: &str = "--config data/field.toml";

fn closed(result: &Value) -> f64 {
    result["strehl"]["closed"].as_f64().unwrap()
}

/// The rig of both outside cases at once, with a block matrix.
fn join_cases(shell: &Shell) {
    let (mut rig, mut blocks) = (String::from("[control]\nmatrix = \"matrix.fits\"\n"), Vec::new());
    for (case, threshold, sites, law) in [
        ("sh16", 400, "subapertures", "gain = 0.4\nleak = 0.99"),
        ("pyr", 30, "pupils", "gain = 0.6\nleak = 0.995"),
    ] {
        let (shape, values) = shell.read_fits(&format!("data/{case}/control_matrix.fits"));
        rig += &format!(
            "[cameras.{case}]\ndark = 'data/{case}/dark.fits'\nflat_field = 'data/{case}/flat.fits'\nthreshold = {threshold}\n\
    [sensors.{case}]\n{sites} = 'data/{case}/{sites}.fits'\nreference = 'data/{case}/reference_slopes.fits'\n\
    [mirrors.{case}]\nactuators = {}\nmin = -1.0\nmax = 1.0\n{law}\n",
            shape[0]
        );
        blocks.push((shape, values));
    }
    let [rows, columns] = [0, 1].map(|axis| blocks[0].0[axis] + blocks[1].0[axis]);
    let upper =
        blocks[0].1.chunks(blocks[0].0[1]).flat_map(|row| [row, &vec![0.0; columns - row.len()]].concat());
    let lower =
        blocks[1].1.chunks(blocks[1].0[1]).flat_map(|row| [&vec![0.0; columns - row.len()], row].concat());
    shell.write_fits("matrix.fits", &[rows, columns], upper.chain(lower));
    fs::write(shell.path("both.toml"), rig).unwrap();
}

fn joined_cases_give_both_results(engine: &str) {
    let shell = Shell::unhurried();
    join_cases(&shell);
    let frames = "sh16=data/sh16/frames.fits pyr=data/pyr/frames.fits";
    assert_eq!(
        shell.json(&format!("replay {frames} --config both.toml --out both --engine {engine}"))["engine"],
        engine
    );
    for (name, tolerance) in [("slopes", 2e-5), ("commands", 1e-5)] {
        let ((shape, ours), mut first) = (shell.read_fits(&format!("both/{name}.fits")), 0);
        for case in ["sh16", "pyr"] {
            let (own, expected) = shell.read_fits(&format!("data/{case}/expected_{name}.fits"));
            assert!(shape[0] > 5);
            for (ours, expected) in ours.chunks(shape[1]).zip(expected.chunks(own[1])) {
                assert!(
                    ours[first..]
                        .iter()
                        .zip(expected)
                        .all(|(ours, expected)| (ours - expected).abs() <= tolerance),
                    "{case} {name}"
                );
            }
            first += own[1];
        }
        assert_eq!(first, shape[1]);
    }
    shell.refuses("replay data/sh16/frames.fits --config both.toml --out one", &["sh16=", "pyr="]);
}

#[test]
fn two_outside_cases_in_one_rig_give_both_results_on_the_cpu() {
    joined_cases_give_both_results("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn two_outside_cases_in_one_rig_give_both_results_on_a_gpu() {
    joined_cases_give_both_results("gpu");
}

#[test]
fn a_stage_takes_a_pointing_error_off_the_mirror() {
    let shell = Shell::unhurried();
    let run = |more: &str| shell.run(&format!("run {STAGE} --lockstep --frames 900 --no-api --json {more}"));
    let (calm, held) = (run("--set sim.pointing_arcsec=[0,0]").json(0), run("--record held").json(0));
    assert!(closed(&calm) > 0.6 && closed(&calm) - closed(&held) < 0.02, "{calm} {held}");
    let (shape, commands) = shell.read_fits("held/segment-000000/commands.fits");
    assert!(shape[1] == 71 && commands[commands.len() - 2].abs() > 0.2);
    let alone = run("--set offload=[] --set mirrors.tilt.gain=0 --set trip.saturated_frames=0 --set trip.divergence_frames=0").json(0);
    assert!(closed(&alone) < closed(&held) - 0.1, "{alone}");
}

fn recordings_replay_bit_for_bit(engine: &str) {
    let shell = Shell::unhurried();
    let slow_star = "--set cameras.south.every=3 --set sensors.south.optional=true";
    for (name, rig) in [
        ("stage", STAGE),
        ("modal", &format!("{STAGE} --set modal.count=20")),
        ("field", &format!("{FIELD} {slow_star}")),
    ] {
        shell.json(&format!("run {rig} --lockstep --frames 120 --no-api --record {name} --engine {engine} --set record.segment_frames=50"));
        for replayer in ["cpu", engine] {
            assert_eq!(
                shell.json(&format!("replay {name} --verify --engine {replayer}"))["verified"],
                true,
                "{name}"
            );
        }
    }
    let cubes = "east=field/segment-000000/frames.fits north=field/segment-000000/frames-1.fits \
                 south=field/segment-000000/frames-2.fits";
    shell.refuses(
        &format!("replay {cubes} --config field/rig.toml --out cubes"),
        &["frames-2.fits", "one in 3"],
    );
    let analysis = shell.json("analyze field --out analysis --window 32");
    assert_eq!(analysis["groups"][0]["rig"]["parts"]["sensors"][2]["name"], "south");
}

#[test]
fn an_offload_a_pseudo_open_loop_and_a_slower_camera_replay_bit_for_bit() {
    recordings_replay_bit_for_bit("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn an_offload_a_pseudo_open_loop_and_a_slower_camera_replay_bit_for_bit_on_a_gpu() {
    recordings_replay_bit_for_bit("gpu");
}

#[test]
#[ignore = "takes some seconds"]
fn tomography_beats_a_ground_layer_matrix_and_one_star() {
    let shell = Shell::unhurried();
    let text = fs::read_to_string(shell.path("data/field.toml")).unwrap();
    let bench = text[text.find("[sim]").unwrap()..text.find("cameras = ").unwrap()].to_owned();
    fs::write(shell.path("one.toml"), format!("[camera]\ndriver = 'sim'\n[pixels]\nthreshold = 10\n{bench}"))
        .unwrap();
    let at_edge = |rig: &str| {
        let result = shell.json(&format!("run {rig} --lockstep --frames 500 --no-api"));
        (2..6).map(|direction| result["field"][direction]["closed"].as_f64().unwrap()).sum::<f64>() / 4.0
    };
    let ground =
        at_edge(&format!("{FIELD} --set calibration.reconstructor=ground-layer --set control.leak=0.99"));
    let (tomographic, one_star) = (at_edge(FIELD), at_edge("--config one.toml"));
    assert!(tomographic > ground + 0.1 && tomographic > one_star + 0.1, "{tomographic} {ground} {one_star}");
}

#[test]
#[ignore = "takes some seconds"]
fn a_rig_with_a_stage_is_calibrated_tuned_and_taken_back_as_a_whole() {
    let shell = Shell::unhurried();
    fs::copy(shell.path("data/stage.toml"), shell.path("rig.toml")).unwrap();
    let all = shell.json("calibrate all --config rig.toml");
    let delay =
        |mirror: &str| all["steps"][format!("sensor.{mirror}/latency")]["delay_frames"].as_f64().unwrap();
    assert!(delay("tilt") > delay("deformable") + 0.5, "{all}");
    assert!(closed(&shell.json("run --config rig.toml --lockstep --frames 700 --no-api")) > 0.6);
    assert_eq!(shell.json("calibrate check --config rig.toml")["verdict"], "good");
    let read = |name: &str| fs::read(shell.path(format!("calibration/parts/sensor.tilt/{name}"))).unwrap();
    let before = read("calibration.json");
    assert_eq!(shell.json("calibrate interaction --config rig.toml --mirror tilt")["revision"], 2);
    assert_ne!(read("calibration.json"), before);
    shell.json("calibrate undo --config rig.toml");
    assert_eq!(read("calibration.json"), before);
    shell.refuses("calibrate latency --config rig.toml --mirror tip", &["[mirrors.tip]"]);
    assert_eq!(shell.json("calibrate tune --config rig.toml --lockstep --frames 4096")["verdict"], "good");

    // The delay that was measured last is in force, although the tuning's is kept in another folder.
    shell.json("calibrate latency --config rig.toml --mirror deformable --set sim.delay_frames=5");
    assert!((recorded_delay(&shell) - 5.0).abs() < 0.3);
}

#[test]
#[ignore = "takes some seconds"]
fn a_slower_camera_is_calibrated_and_a_matrix_is_refused_once_the_tables_are_reordered() {
    let shell = Shell::unhurried();
    let text = fs::read_to_string(shell.path("data/field.toml"))
        .unwrap()
        .replace("[cameras.south]", "[cameras.south]\nevery = 2");
    fs::write(shell.path("rig.toml"), &text).unwrap();
    assert_eq!(
        shell.json("calibrate all --config rig.toml")["steps"]["invert"]["reconstructor"],
        "minimum-variance"
    );
    assert!(closed(&shell.json("run --config rig.toml --lockstep --frames 300 --no-api")) > 0.6);
    let swapped = text
        .replace("cameras.east", "cameras.?")
        .replace("cameras.north", "cameras.east")
        .replace("cameras.?", "cameras.north");
    fs::write(shell.path("swapped.toml"), swapped).unwrap();
    shell.refuses("run --config swapped.toml --lockstep --frames 1", &["control.matrix", "another order"]);
}

#[test]
#[ignore = "takes some seconds"]
fn a_sensor_of_one_window_need_not_see_most_of_the_mirror() {
    let shell = Shell::unhurried();
    let rig = "loop.engine = 'cpu'\nmirror = { min = -1.0, max = 1.0 }\n\
               [cameras.high]\ndriver = 'sim'\n[cameras.faint]\ndriver = 'sim'\nevery = 4\n\
               [sensors.faint]\nsubapertures = 'one.txt'\n\
               [sim]\nspots = 'gaussian'\nobscuration = 0.0\nlamp_noise = true\nlamp_counts = 2000\n\
               cameras = [{}, { windows_across = 1, windows = 1, frame_px = 16, samples_per_window = 64 }]";
    fs::write(shell.path("rig.toml"), rig).unwrap();
    fs::write(shell.path("one.txt"), "0 0 16 16").unwrap();
    let all = shell.json("calibrate all --config rig.toml");
    let pair = &all["steps"]["faint.mirror/interaction"];
    assert!(
        Some(2 * pair["dead_actuators"].as_array().unwrap().len() as u64) > pair["actuators"].as_u64(),
        "{pair}"
    );
    assert!(closed(&shell.json("run --config rig.toml --lockstep --frames 300 --no-api")) > 0.7);
}

#[test]
#[ignore = "needs Python with aotpy"]
fn aotpy_finds_each_sensor_and_each_mirror() {
    let shell = Shell::unhurried();
    shell.json(&format!("run {FIELD} --lockstep --frames 20 --no-api --record field"));
    shell.json("export field --aot field.fits");
    shell.python("aot_parts.py", "field.fits field");
}

#[test]
fn a_new_rig_can_have_a_stage_and_a_bench_with_one_is_served_and_accepted() {
    let shell = Shell::new();
    shell.json("init new.toml --camera udp --mirror udp --tip-tilt udp");
    assert_eq!(strehl::Rig::load(shell.path("new.toml")).unwrap().get("mirrors.tilt.actuators"), Ok(Some(2)));

    let accept = crate::accept::EASY.replace("--preset lab", STAGE).replace("1s", "0.3s");
    assert_eq!(shell.json(&format!("{accept} --out report"))["verdict"], "pass");

    let lenient = "--set milk.folder=. --set loop.realtime=false --set loop.deadline_us=1e7 --set trip.missed_frames=0 \
                   --set trip.silence_frames=100000";
    let bench = shell.start(&format!("sim {STAGE} {lenient} --lockstep --out served --json"));
    eventually("the served rig", || shell.path("served/rig.toml").exists());
    shell.json("run --config served/rig.toml --closed --frames 900 --no-api");
    bench.signal("TERM");
    // Without its stage, the mirror cannot reach this.
    assert!(bench.wait().json(0)["best_strehl"].as_f64() > Some(0.6));
}

#[test]
fn saturation_is_judged_for_each_mirror_but_not_for_one_that_is_offloaded_to() {
    let shell = Shell::unhurried();
    let run = format!(
        "run {STAGE} --lockstep --frames 400 --no-api --json --set sim.pointing_arcsec=[0.1,0.1] --set mirrors.tilt.min=-0.006 \
         --set mirrors.tilt.max=0.006 --set trip.divergence_frames=0"
    );
    // The stage has 2 of the 71 actuators.
    assert_eq!(shell.run(&format!("{run} --set offload=[]")).json(1)["trip"]["reason"], "saturation");
    let offloaded =
        shell.run(&format!("{run} --set trip.saturated_fraction=0.02 --set sim.turbulence=false")).json(0);
    assert!(closed(&offloaded) > 0.9, "{offloaded}");
}

#[test]
fn a_mirror_with_a_stage_has_estimates() {
    let shell = Shell::unhurried();
    let run = "--lockstep --frames 4000 --no-api --record night --set record.pixels=false --set sim.r0_m=0.15 \
               --set mirrors.deformable.altitude_m=100";
    let truth = closed(&shell.json(&format!("run {STAGE} {run}")));
    let group = shell.json("analyze night --out results")["groups"][0].take();
    let [r0_m, estimate] = ["r0_m", "strehl_estimate"].map(|figure| group[figure].as_f64().unwrap());
    assert!((r0_m / 0.15 - 1.0).abs() < 0.1 && (estimate - truth).abs() < 0.05, "{truth}: {group}");
}

/// The stage's bench, calibrated, with room for its image to move.
fn calibrated_stage() -> Shell {
    let shell = Shell::unhurried();
    let rig = fs::read_to_string(shell.path("data/stage.toml")).unwrap();
    fs::write(shell.path("rig.toml"), rig.replace("frame_px = 64", "frame_px = 76\nlenslet_pitch_px = 8"))
        .unwrap();
    shell.json("calibrate all --config rig.toml");
    shell
}

fn next_run(shell: &Shell, more: &str) -> f64 {
    closed(&shell.json(&format!("run --config rig.toml --lockstep --frames 900 --no-api {more}")))
}

#[test]
#[ignore = "takes some seconds"]
fn a_pair_is_measured_with_the_sites_that_were_moved_and_saved() {
    let (shell, moved) = (calibrated_stage(), "--set sim.lenslet_shift_px=[2,0]");
    let before = next_run(&shell, "");
    let running = shell.start(&format!("run --config rig.toml --lockstep {moved}"));
    shell.await_status(|status| status["frames"].as_u64() > Some(10));
    ["move 2 0", "save", "stop"].into_iter().for_each(|line| _ = shell.json(&format!("ctl {line}")));
    running.wait();
    for step in ["check", "reference", "interaction", "invert", "check", "all"] {
        shell.json(&format!("calibrate {step} --config rig.toml {moved}"));
        assert!((next_run(&shell, moved) - before).abs() < 0.02, "{step}");
    }
    assert!(!shell.path("calibration/saved-sensor.subapertures.fits").exists());
}

/// The stage's rig with its two mirrors' tables the other way round.
fn with_the_stage_first(rig: &str) -> String {
    rig.replace("[mirrors.tilt]", "[stage]")
        .replace("[mirrors.deformable]", "[mirrors.tilt]")
        .replace("[stage]", "[mirrors.deformable]")
        .replace("[{ stroke_um = 2.0 }, ", "[")
        .replace("3000.0 }]", "3000.0 }, { stroke_um = 2.0 }]")
}

fn recorded_delay(shell: &Shell) -> f64 {
    shell.json("run --config rig.toml --lockstep --frames 10 --no-api --record later");
    let rig: toml::Table = fs::read_to_string(shell.path("later/rig.toml")).unwrap().parse().unwrap();
    rig["calibration"]["delay_frames"].as_float().unwrap()
}

#[test]
fn a_mirror_gives_up_to_its_stage_only_shapes_that_the_loop_controls() {
    let shell = calibrated_stage();
    shell.json("calibrate invert --config rig.toml --basis kl --modes 40");
    let read = |name: &str| shell.read_fits(&format!("calibration/{name}.fits")).1;
    let (modes, to_modes, offload) = (read("modes"), read("commands_to_modes"), read("offload_matrix"));
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    for shape in offload.chunks(71).skip(2) {
        let mut rest = shape.to_vec();
        for (mode, measure) in modes.chunks(71).zip(to_modes.chunks(71)) {
            rest.iter_mut().zip(mode).for_each(|(rest, value)| *rest -= dot(measure, shape) * value);
        }
        assert!(dot(&rest, &rest) < 1e-6 * dot(shape, shape), "{rest:?}");
    }
}

#[test]
fn a_stage_that_is_listed_first_does_not_give_the_loop_its_delay() {
    let shell = Shell::unhurried();
    let rig = fs::read_to_string(shell.path("data/stage.toml")).unwrap();
    fs::write(shell.path("rig.toml"), with_the_stage_first(&rig)).unwrap();
    let all = shell.json("calibrate all --config rig.toml");
    let delay =
        |mirror: &str| all["steps"][format!("sensor.{mirror}/latency")]["delay_frames"].as_f64().unwrap();
    assert!(delay("tilt") > delay("deformable") + 0.5, "{all}");
    assert_eq!(recorded_delay(&shell), delay("deformable"));

    let _running = shell.start("run --config rig.toml --lockstep");
    shell.await_status(|status| status["state"] == "closed");
    fs::write(shell.path("rig.toml"), rig).unwrap();
    shell.refuses("calibrate latency", &["in the same order"]);
}

#[test]
fn a_rig_without_a_simulator_may_list_its_stage_first() {
    let shell = Shell::unhurried();
    let run = "--lockstep --frames 10 --no-api --record night --set modal.count=20";
    let rig = with_the_stage_first(&fs::read_to_string(shell.path("data/stage.toml")).unwrap());
    fs::write(shell.path("rig.toml"), rig).unwrap();
    shell.json(&format!("run --config rig.toml {run}"));
    let mut rig: toml::Table = fs::read_to_string(shell.path("night/rig.toml")).unwrap().parse().unwrap();
    rig.remove("sim");
    rig["camera"].as_table_mut().unwrap().remove("driver");
    for (_, mirror) in rig["mirrors"].as_table_mut().unwrap() {
        mirror.as_table_mut().unwrap().remove("driver");
    }
    fs::write(shell.path("night/real.toml"), rig.to_string()).unwrap();
    let replay = "replay night/segment-000000/frames.fits --config night/real.toml --out result";
    shell.json(&format!("{replay} --set modal.delay_frames=2"));
    assert_eq!(shell.read_fits("result/commands.fits").0[1], 71);
}

#[test]
fn shapes_by_mode_go_to_the_mirror_at_the_ground_though_another_has_more_actuators() {
    let shell = Shell::unhurried();
    let _running = shell.start(&format!("run {FIELD} --lockstep --set control.gain=0"));
    shell.await_status(|status| status["state"] == "closed");
    ["open", "poke-modes focus=40", "snapshot poked"]
        .into_iter()
        .for_each(|line| _ = shell.json(&format!("ctl {line}")));
    let command = shell.read_fits("poked/command.fits").1;
    let is_moved = |rows: &[f64]| rows.iter().any(|&value| value != 0.0);
    assert!(is_moved(&command[..69]) && !is_moved(&command[69..]), "{command:?}");
}

#[test]
#[ignore = "takes some seconds"]
fn a_mirror_and_a_stage_are_calibrated_through_their_running_loop() {
    let shell = calibrated_stage();
    let before = next_run(&shell, "");
    let running = shell.start("run --config rig.toml --lockstep --set mirrors.tilt.ramp=0.01");
    shell.await_status(|status| status["estimate"].is_object());
    shell.json("ctl set gain=0.3 reference=0");
    for step in ["dark", "reference", "latency", "interaction", "check"] {
        shell.json(&format!("calibrate {step}"));
        assert_eq!(shell.await_status(|status| status["disturbed"] == false)["state"], "closed", "{step}");
    }
    ["set gain=0.4", "record now --no-pixels", "stop"]
        .into_iter()
        .for_each(|line| _ = shell.json(&format!("ctl {line}")));
    running.wait();
    for (key, file) in [
        ("pixels.dark", "parts/sensor.deformable/dark"),
        ("sensor.reference", "parts/sensor.deformable/reference"),
        ("control.matrix", "control_matrix"),
    ] {
        assert!(
            shell.read_fits(&format!("now/arrays/0000-{key}.fits"))
                == shell.read_fits(&format!("calibration/{file}.fits")),
            "{key}"
        );
    }
    for mirror in ["deformable", "tilt"] {
        let [own, through] = ["history/revision-0001/", ""].map(|folder| {
            shell.read_fits(&format!("calibration/parts/sensor.{mirror}/{folder}interaction_matrix.fits")).1
        });
        let error: f64 = own.iter().zip(&through).map(|(own, through)| (own - through).powi(2)).sum();
        assert!(error < 0.01 * own.iter().map(|value| value * value).sum::<f64>(), "{mirror}");
    }
    assert!((next_run(&shell, "") - before).abs() < 0.02);
}

#[test]
fn a_running_loop_takes_a_named_key_and_publishes_its_slow_offload() {
    let shell = Shell::new();
    fs::copy(shell.path("data/stage.toml"), shell.path("rig.toml")).unwrap();
    let outside = "offload=[{from='deformable',to='tilt',hz=10},{from='tilt',to='outside',hz=2}]";
    let running = shell.start(&format!("run --config rig.toml --lockstep --set {outside}"));
    shell.await_status(|status| {
        status["outside"][0]["command"][0].as_f64().is_some_and(|slow| slow.abs() > 0.2)
    });
    shell.json("ctl set mirrors.deformable.gain=0.25");
    assert_eq!(shell.json("ctl status")["mirrors"][0]["gain"], 0.25);
    assert_ne!(shell.run("ctl set offload=[]").code, Some(0));
    shell.refuses("ctl set mirrors.tilt.altitude_m=1", &["cannot change", "mirrors.tilt.gain"]);
    shell.json("ctl stop");
    assert_eq!(running.wait().code, Some(0));
}

#[test]
fn a_sensor_that_loses_its_light_trips_the_loop_or_is_left_out() {
    let shell = Shell::unhurried();
    // The first camera's read noise still passes its threshold.
    let run = format!(
        "run {FIELD} --lockstep --frames 300 --no-api --json --set sim.fault=lost-light --set sim.fault_frame=100"
    );
    assert_eq!(shell.run(&run).json(1)["trip"]["reason"], "lost-light");
    let result = shell.run(&format!("{run} --set sensors.east.optional=true --record kept")).json(0);
    let count = |sensor: usize, what: &str| result["sensors"][sensor][what].as_u64().unwrap();
    assert!(
        count(0, "dark") >= 195 && count(0, "left_out") + 1 == count(0, "dark") && count(1, "left_out") == 0,
        "{result}"
    );
    assert!(closed(&result) > 0.4, "{result}");
    assert_eq!(shell.json("replay kept --verify")["verified"], true);
}

#[test]
fn a_mistake_in_a_rigs_parts_is_named() {
    let shell = Shell::unhurried();
    for (rig, setting, words) in [
        (STAGE, "mirror.min=0", "mirrors.deformable.KEY"),
        (STAGE, "offload=[{from='tilt',to='tilt',hz=1}]", "come back"),
        (STAGE, "offload=[{from='tilt',to='woofer',hz=1}]", "[mirrors.woofer]"),
        (STAGE, "offload=[{from='deformable',to='tilt',hz=400}]", "a fortieth"),
        (STAGE, "offload=[{from='tilt',to='deformable',hz=1}]", "cannot make the shapes"),
        (FIELD, "control.leak=0.99", "set control.leak to 0.600"),
        (FIELD, "cameras.east.every=2", "fastest camera first"),
        (FIELD, "sensors.east.camera=west", "[cameras.west]"),
    ] {
        shell.refuses(&format!("run {rig} --lockstep --frames 1 --set {setting}"), &[words]);
    }
}

#[test]
#[ignore = "needs Python with HCIPy, and takes half a minute"]
fn a_stage_holds_the_strehl_ratio_on_hcipys_bench() {
    Shell::new().python("hcipy_stage.py", &binary().display().to_string());
}
