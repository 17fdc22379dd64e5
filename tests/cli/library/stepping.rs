//! A controller, and a recording.

use std::fs;

use strehl::{Controller, Mode, Recording, Request};

use super::*;

#[test]
fn a_controller_gives_the_commands_that_outside_optics_expect() {
    let shell = Shell::unhurried();
    let mut controller = Controller::new(&Rig::load(shell.path("data/sh16/rig.toml")).unwrap()).unwrap();
    let [(shape, frames), (_, expected)] =
        ["frames", "expected_commands"].map(|name| shell.read_fits(&format!("data/sh16/{name}.fits")));
    assert_eq!(controller.frame_shape(), shape[1..]);
    let frames: Vec<u16> = frames.into_iter().map(|pixel| pixel as u16).collect();
    for (frame, expected) in
        frames.chunks(shape[1] * shape[2]).zip(expected.chunks(controller.command().len()))
    {
        let command = controller.step(frame).unwrap();
        assert!(command.iter().zip(expected).all(|(&ours, theirs)| (f64::from(ours) - theirs).abs() < 1e-5));
    }
    assert_eq!(controller.frames(), shape[0] as u64);
}

#[test]
fn a_matrix_and_a_disturbance_can_come_from_memory() {
    let mut controller =
        Controller::new(&small_rig().with(&Settings::new().set("leak", 0)).unwrap()).unwrap();
    // Only actuator 5 is driven, by minus twice the gain times slope 3.
    let mut matrix = vec![vec![0.0; 64]; 37];
    matrix[5][3] = 2.0;
    controller.request(Request::SetMatrix { matrix, settings: Settings::new().set("gain", 0.125) }).unwrap();
    assert_eq!((controller.get("gain"), controller.get::<f64>("slew")), (Ok(Some(0.125)), Ok(None)));
    assert_eq!(controller.array("matrix").unwrap().unwrap()[5 * 64 + 3], 2.0);
    let shapes = [0.25, -0.125].map(|size| vec![size; 37]).into();
    controller.request(Request::Play { shapes, repeat: false }).unwrap();

    let frame: Vec<u16> = (0..36 * 36).map(|pixel| 1000 + pixel % 36 % 6 * 300).collect();
    for added in [0.25, -0.125, 0.0] {
        let command = controller.step(&frame).unwrap().to_vec();
        assert!(controller.slopes()[3].abs() > 0.1);
        assert_eq!((command[4], command[5]), (added, added - 0.25 * controller.slopes()[3]));
    }
}

#[test]
fn a_request_that_fails_has_a_kind_and_changes_nothing() {
    let [mut controller, mut untouched] = [(); 2].map(|()| Controller::new(&small_rig()).unwrap());
    let matrix = |matrix| Request::SetMatrix { matrix, settings: Settings::new().set("gain", 0.1) };
    let play = |shapes| Request::Play { shapes, repeat: true };
    for (request, kind, words) in [
        (
            matrix(vec![vec![0.0; 37]; 64]),
            ErrorKind::Input,
            "row 0 of the matrix has 37 values, but needs 64",
        ),
        (matrix(vec![vec![0.0; 64]; 36]), ErrorKind::Input, "needs 37 actuators x 64 slopes"),
        (matrix(vec![vec![f32::NAN; 64]; 37]), ErrorKind::Input, "is NaN"),
        (play(vec![]), ErrorKind::Input, "the disturbance is empty"),
        (play(vec![vec![f32::INFINITY; 37]]), ErrorKind::Input, "is inf"),
        (play(vec![vec![2.0; 37]]), ErrorKind::Input, "breaks the limits"),
        (Request::Poke { actuator: 0, amplitude: f32::NAN }, ErrorKind::Input, "must be finite"),
        (Request::Set(Settings::new().set("camera.width", 100)), ErrorKind::Input, "cannot change"),
        (Request::PlayFile { file: "no-such.fits".into(), repeat: false }, ErrorKind::Io, "no-such.fits"),
        (Request::StopRecording, ErrorKind::Refused, "only a running loop"),
    ] {
        let error = controller.request(request).unwrap_err();
        assert!(error.kind == kind && error.message.contains(words), "{error:?}");
    }
    assert_eq!(kind_of(controller.step(&[0u8; 5])), ErrorKind::Input);
    let frame: Vec<f32> = (0..36 * 36).map(|pixel| (pixel * 37 % 1000) as f32).collect();
    assert_eq!(controller.step(&frame).unwrap(), untouched.step(&frame).unwrap());

    controller.request(Request::Hold).unwrap();
    assert_eq!(controller.request(Request::OpenIfClosed).unwrap().state, Mode::Held);
    assert_eq!(
        kind_of(controller.request(Request::Poke { actuator: 0, amplitude: 0.1 })),
        ErrorKind::Refused
    );
}

#[test]
fn a_recording_of_version_1_is_read_across_its_segments() {
    let shell = Shell::unhurried();
    let recording = Recording::open(shell.path("data/recording-v1")).unwrap();
    let stored = |name| -> Vec<f32> {
        let segment =
            |number| shell.read_fits(&format!("data/recording-v1/segment-00000{number}/{name}.fits")).1;
        (0..2).flat_map(segment).map(|value| value as f32).collect()
    };
    assert_eq!(recording.rows(), 12);
    assert_eq!(recording.commands(6..11).unwrap().concat(), stored("commands")[6 * 21..11 * 21]);
    assert_eq!(recording.slopes(0..12).unwrap().concat(), stored("slopes"));
    assert_eq!(
        recording.frames(9..12).unwrap().concat(),
        stored("frames")[9 * recording.frame_format().pixels()..]
    );
    let turns: Vec<_> = recording.turns(7..10).unwrap().iter().map(|turn| (turn.tick, turn.state)).collect();
    assert_eq!(turns, [(7, Mode::Closed), (8, Mode::Held), (9, Mode::Closed)]);
    let trip = recording.events().unwrap().pop().unwrap();
    assert_eq!(
        (trip.tick, &trip.kind[..], trip.details["reason"].as_str()),
        (11, "trip", Some("lost-light"))
    );
    assert_eq!((recording.check(), kind_of(recording.flux(11..13))), (Ok(()), ErrorKind::Input));

    shell.spawn("cp", ["-rL", "data/recording-v1", "damaged"]).wait();
    fs::write(shell.path("damaged/events.jsonl"), "").unwrap();
    assert_eq!(kind_of(Recording::open(shell.path("damaged")).unwrap().check()), ErrorKind::Damaged);
}
