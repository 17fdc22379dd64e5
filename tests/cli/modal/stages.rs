use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use strehl::{Drivers, Error, ErrorKind, Loop, LoopOptions, Recording, Rig, Stage, StageInput, StageOptions};

use super::*;

/// A stage that is given the number of its turn, and is served for so many turns.
struct Scripted<'a, F> {
    script: F,
    turns: std::ops::Range<u32>,
    stop: &'a AtomicBool,
}

impl<F: FnMut(u32, &StageInput, &mut [f32])> Stage for Scripted<'_, F> {
    fn step(&mut self, input: &StageInput<'_>, command: &mut [f32]) -> strehl::Result<()> {
        (self.script)(self.turns.next().ok_or(Error::of(ErrorKind::Input, "it has ended"))?, input, command);
        self.stop.fetch_or(self.turns.is_empty(), Relaxed);
        Ok(())
    }
}

fn serve(
    running: &Loop,
    options: &StageOptions,
    turns: u32,
    script: impl FnMut(u32, &StageInput, &mut [f32]),
) -> strehl::Result<()> {
    let stop = AtomicBool::new(false);
    running.attach(options)?.serve(&mut Scripted { script, turns: 0..turns, stop: &stop }, &stop)
}

/// Runs a recorded loop for as long as `work` takes, and a little longer. The recording must verify.
fn recorded(shell: &Shell, work: impl FnOnce(&Loop)) -> Recording {
    let mut options = LoopOptions::default();
    options.lockstep = true;
    options.record = Some(shell.path("night"));
    let running =
        Loop::start(&Rig::load(shell.path("rig.toml")).unwrap(), &Drivers::new(), &options).unwrap();
    running.capture(50, false).unwrap();
    work(&running);
    running.capture(50, false).unwrap();
    running.stop().unwrap();
    assert_eq!(shell.json("replay night --verify --engine cpu")["tolerance"], 0.0);
    Recording::open(shell.path("night")).unwrap()
}

#[test]
fn a_stage_sees_its_frame_and_its_answer_is_sent_at_once_or_in_the_next_frame() {
    answer_from_a_stage("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn a_stage_does_the_same_on_a_gpu() {
    answer_from_a_stage("gpu");
}

fn answer_from_a_stage(engine: &str) {
    for (after_send, more) in [(false, ""), (true, ""), (false, "[modal]\ntaps = [0.7, 0.3]")] {
        let (shell, mut seen) = (bench(&format!("[record]\nsegment_frames = 64\n{more}")), Vec::new());
        let rig = fs::read_to_string(shell.path("rig.toml")).unwrap();
        fs::write(shell.path("rig.toml"), rig.replace("engine = \"cpu\"", &format!("engine = \"{engine}\"")))
            .unwrap();
        let mut options = StageOptions::default();
        options.after_send = after_send;
        options.pixels = true;
        let recording = recorded(&shell, |running| {
            let script = |_, input: &StageInput, command: &mut [f32]| {
                command
                    .iter_mut()
                    .zip(input.last)
                    .for_each(|(command, last)| *command = (*command + last) / 2.0 + 1e-4);
                let pixels: Vec<f32> = input
                    .pixels
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&bytes| u16::from_ne_bytes(bytes).into())
                    .collect();
                seen.push((input.frame_id, [pixels, input.slopes.into(), input.last.into(), command.into()]));
            };
            serve(running, &options, 150, script).unwrap();
        });
        for (frame, arrays) in seen {
            let (at, sent) = (frame..frame + 1, frame + u64::from(after_send));
            let read = [
                recording.frames(at.clone()),
                recording.slopes(at),
                recording.commands(sent - 1..sent),
                recording.commands(sent..sent + 1),
            ];
            assert!(
                read.map(|rows| rows.unwrap().remove(0)) == arrays,
                "frame {frame}, after the send: {after_send}"
            );
        }
    }
}

#[test]
fn a_stage_that_returns_the_built_in_command_changes_no_bit() {
    for after_send in [false, true] {
        let (shell, mut options) = (bench(""), StageOptions::default());
        options.after_send = after_send;
        let recording = recorded(&shell, |running| serve(running, &options, 100, |_, _, _| ()).unwrap());
        shell.json(&format!(
            "run --config rig.toml --lockstep --no-api --frames {} --record plain",
            recording.rows()
        ));
        let rows = 0..recording.rows();
        assert!(
            Recording::open(shell.path("plain")).unwrap().commands(rows.clone()).unwrap()
                == recording.commands(rows).unwrap()
        );
    }
}

#[test]
fn the_built_in_command_keeps_the_loop_stable_when_it_is_sent_a_frame_later() {
    for law in ["", "[modal]\ncount = 20\nleak = 0\ngain = 1\npseudo_open_loop = 1\ntaps = [0.6, 0.4]"] {
        let mut options = StageOptions::default();
        options.after_send = true;
        recorded(&bench(law), |running| {
            serve(running, &options, 2000, |_, _, command| command[0] += 1e-6).unwrap();
            let status = running.status().unwrap();
            assert!(
                status.trip.is_none() && status.strehl.as_ref().unwrap().latest > 0.8,
                "{law}: {status:?}"
            );
        });
    }
}

#[test]
fn a_stage_that_truncates_its_file_leaves_the_loop_running() {
    let shell = bench("");
    let running = start_loop(&shell, "");
    let (_, ticket) = crate::api::Api::of(&shell, &running).post("stage", &serde_json::json!({}));
    fs::write(serde_json::from_slice::<Value>(&ticket).unwrap()["file"].as_str().unwrap(), "").unwrap();
    assert_eq!(await_frames(&shell, 100)["state"], "closed");
}

#[test]
fn wild_answers_meet_the_guard_and_the_law_takes_over_from_where_they_left_the_mirror() {
    let shell = bench("[trip]\ndivergence_frames = 0\n");
    fs::write(
        shell.path("rig.toml"),
        fs::read_to_string(shell.path("rig.toml")).unwrap().replace("max = 1.0", "max = 0.3\nslew = 0.02"),
    )
    .unwrap();
    let mut last_frame = 0;
    let recording = recorded(&shell, |running| {
        let script = |turn, input: &StageInput, command: &mut [f32]| {
            last_frame = input.frame_id as usize;
            // The sensor cannot see this piston, so the law has no reason to undo it quickly.
            command.fill(if turn < 40 { 1e38 } else { 0.25 });
            command[3] = if turn % 10 == 5 { f32::NAN } else { command[3] };
        };
        serve(running, &StageOptions::default(), 60, script).unwrap();
        running.capture(2, false).unwrap();
        let stage = running.status().unwrap().stage.unwrap();
        assert_eq!(
            (stage.attached, stage.failed, stage.answered, stage.late, stage.not_finite),
            (false, false, 54, 0, 6)
        );
    });
    let commands = recording.commands(0..recording.rows()).unwrap();
    for [before, now] in commands.array_windows() {
        assert!(before.iter().zip(now).all(|(before, now)| *now <= 0.3 && (now - before).abs() <= 0.02));
    }
    let mean = |frame: usize| commands[frame].iter().sum::<f32>() / 37.0;
    // A law that went back to its own shape would fall at the slew, to 0.15. The air decides how far this one falls.
    assert!(
        (mean(last_frame) - 0.25).abs() < 1e-6 && mean(last_frame + 5) > 0.165,
        "{}",
        mean(last_frame + 5)
    );
}

#[test]
fn a_stage_with_the_wrong_sign_trips_a_loop_whose_own_gain_is_zero() {
    for sign in [1.0, -1.0] {
        let shell = bench("[control]\ngain = 0\n");
        let controller = strehl::Controller::new(&Rig::load(shell.path("rig.toml")).unwrap()).unwrap();
        let matrix = controller.array("control.matrix").unwrap().unwrap();
        recorded(&shell, |running| {
            let stop = AtomicBool::new(false);
            let script = |_, input: &StageInput, command: &mut [f32]| {
                for (command, row) in command.iter_mut().zip(matrix.chunks(input.slopes.len())) {
                    *command -= sign * 0.4 * row.iter().zip(input.slopes).map(|(a, b)| a * b).sum::<f32>();
                }
            };
            let (mut stage, attached) = (
                Scripted { script, turns: 0..3000, stop: &stop },
                running.attach(&StageOptions::default()).unwrap(),
            );
            let trip = std::thread::scope(|scope| {
                // A loop that has tripped asks its stage nothing more.
                let watcher = scope.spawn(|| {
                    while !stop.load(Relaxed) && running.status().unwrap().trip.is_none() {
                        std::thread::sleep(std::time::Duration::from_millis(5));
                    }
                    stop.store(true, Relaxed);
                    running.status().unwrap().trip
                });
                let served = attached.serve(&mut stage, &stop);
                stop.store(true, Relaxed);
                served.map(|()| watcher.join().unwrap()).unwrap()
            });
            assert_eq!(
                serde_json::json!(trip)["symptom"].as_str(),
                (sign < 0.0).then_some("wrong-sign"),
                "{trip:?}"
            );
        });
    }
}

#[test]
fn a_stage_that_stalls_is_left_behind_and_then_detached() {
    recorded(&bench(""), |running| {
        let mut options = StageOptions::default();
        options.most_misses = 30;
        let port = running.attach(&options).unwrap();
        assert_eq!(running.attach(&options).err().unwrap().kind, ErrorKind::Busy);
        drop(port);
        let stall = |turn, _: &StageInput, _: &mut [f32]| {
            _ = (turn == 20).then(|| running.capture(100, false).unwrap())
        };
        let error = serve(running, &options, 1000, stall).unwrap_err();
        assert!(
            error.kind == ErrorKind::Refused && error.message.contains("30 answers were late"),
            "{error}"
        );
        assert!(running.status().unwrap().stage.is_some_and(|stage| stage.failed && !stage.attached));

        options.budget_us = Some(-1.0);
        assert!(running.attach(&options).err().unwrap().message.contains("budget"));
    });
}

#[test]
fn a_c_plug_in_takes_a_place_in_a_running_loop_and_killing_it_loses_nothing() {
    let (shell, root) = (bench(""), std::env::current_dir().unwrap().display().to_string());
    let build = format!(
        "-shared -fPIC -Wall -Wextra -Werror -I {root}/hw/include {root}/examples/plugin/stage.c -o libstage.so"
    );
    assert_eq!(shell.spawn("cc", build.split(' ')).wait().code, Some(0));
    let _running = start_loop(&shell, "--record night");
    shell.refuses("stage libstage.so --option shear=1", &["strehl_stage_open", "shear=1"]);
    shell.refuses("stage missing.so", &["missing.so"]);
    let has_answered = |status: &Value| {
        status["stage"]["attached"] == true && status["stage"]["answered"].as_u64() > Some(100)
    };

    let stage = shell.start("stage libstage.so --option share=0.5");
    assert_eq!(shell.await_status(has_answered)["stage"]["name"], "libstage.so");
    shell.refuses("stage libstage.so", &["already has the stage libstage.so"]);
    stage.kill();
    let status = shell.await_status(|status| status["stage"]["failed"] == true);
    assert!(status["state"] == "closed" && number(&status["strehl"]["closed"]) > 0.85, "{status:#}");

    let stage = shell.start("stage libstage.so --after-send --option share=0.5");
    shell.await_status(has_answered);
    shell.json("ctl stop");
    assert_eq!(stage.wait().code, Some(0));
    assert!(fs::read_to_string(shell.path("night/manifest.json")).unwrap().contains("answers.fits"));
    assert_eq!(shell.json("replay night --verify")["tolerance"], 0.0);
}
