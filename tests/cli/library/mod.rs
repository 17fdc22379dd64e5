//! The library, used as another program would: through its public interface alone.

mod acquiring;
mod calibrating;
mod looping;
mod stepping;

use std::process::ExitCode;

use strehl::{ErrorKind, Rig, Settings};

use crate::shell::{Shell, binary};

fn small_rig() -> Rig {
    Rig::load("tests/data/small.toml").unwrap()
}

fn kind_of<T>(result: strehl::Result<T>) -> ErrorKind {
    result.err().expect("it should have failed").kind
}

#[test]
fn the_command_returns_where_it_would_have_exited() {
    let run = |words: &[&str]| strehl::main(["strehl"].iter().chain(words).map(Into::into));
    assert_eq!(run(&["--version"]), ExitCode::SUCCESS);
    assert_eq!(run(&["--no-such-flag"]), ExitCode::from(2));
}

#[test]
fn a_rigs_errors_have_kinds() {
    let with = |settings| small_rig().with(&settings);
    assert_eq!(kind_of(Rig::load("no-such-rig.toml")), ErrorKind::Io);
    assert_eq!(kind_of(with(Settings::new().set("leak", 2))), ErrorKind::Input);
    assert_eq!(kind_of(with(Settings::new().set("gain", None::<f64>))), ErrorKind::Input);
    let unknown = with(Settings::new().set("control.gian", 1)).unwrap_err();
    assert_eq!(unknown.help.unwrap(), "the nearest known key is control.gain");
    assert_eq!(small_rig().get("loop.rate_hz"), Ok(Some(2000.0)));
    assert_eq!(kind_of(small_rig().get::<String>("gain")), ErrorKind::Input);
}

#[test]
fn a_rig_whose_calibration_folder_is_unset_takes_the_one_beside_its_file() {
    let shell = Shell::unhurried();
    std::fs::write(shell.path("rig.toml"), "calibration.folder = 'elsewhere'").unwrap();
    let rig = Rig::load(shell.path("rig.toml")).unwrap().with(&Settings::new().unset("calibration.folder"));
    let drivers = strehl::Drivers::new();
    let _locked = strehl::Calibrator::open(&rig.unwrap(), None, &drivers, &strehl::Unattended).unwrap();
    assert!(shell.path("calibration").is_dir() && !shell.path("elsewhere").exists());
}

#[test]
fn the_example_with_a_loop_inside_finds_that_more_gain_leaves_less() {
    let (shell, example) = (Shell::unhurried(), binary().with_file_name("examples").join("embedded_loop"));
    assert!(example.is_file(), "`cargo test` builds the examples, but not if it is given --test");
    let ran = shell.spawn(&example, []).wait();
    let residual = |line: &str| line.split_whitespace().nth(3).unwrap().parse().unwrap();
    let residuals: Vec<f32> = ran.stdout.lines().map(residual).collect();
    assert!(ran.code == Some(0) && residuals.len() == 4 && residuals[3] < 0.7 * residuals[0], "{ran:#?}");
}
