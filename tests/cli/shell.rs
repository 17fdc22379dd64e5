//! A scratch folder in which to run the command.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::turn::Turn;

/// A command that runs for this long has hung. The slowest, a tuning on HCIPy's optics, takes a few minutes.
const HUNG: Duration = Duration::from_secs(600);

pub struct Shell {
    folder: tempfile::TempDir,
    _turn: Turn,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A command in the background. It is killed if the test ends first.
pub struct Job(Option<Child>);

/// The binary lies beside the test, or in the folder above it.
pub fn binary() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    test.ancestors().skip(1).map(|folder| folder.join("strehl")).find(|path| path.is_file()).unwrap()
}

/// Waits for something that must come.
pub fn eventually(what: &str, mut has_come: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_come() {
        assert!(start.elapsed() < Duration::from_secs(60), "{what} did not come");
        std::thread::sleep(Duration::from_millis(1));
    }
}

impl Shell {
    /// Has `tests/data` as `data`.
    pub fn new() -> Self {
        Self::holding(Turn::alone())
    }

    /// The same for a test in which nothing keeps a clock. Such tests run side by side.
    pub fn unhurried() -> Self {
        Self::holding(Turn::shared())
    }

    fn holding(_turn: Turn) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(fs::canonicalize("tests/data").unwrap(), folder.path().join("data"))
            .unwrap();
        Self { folder, _turn }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts any program in the folder.
    pub fn spawn<'a>(&self, program: impl AsRef<Path>, arguments: impl IntoIterator<Item = &'a str>) -> Job {
        let mut command = Command::new(program.as_ref());
        command.args(arguments).current_dir(self.path("")).env("STREHL_RUNTIME_DIR", self.path("runtime"));
        Job(Some(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    /// Starts `strehl` with these words.
    pub fn start(&self, line: &str) -> Job {
        self.spawn(binary(), line.split_whitespace())
    }

    pub fn run(&self, line: &str) -> Ran {
        self.start(line).wait()
    }

    /// The result of a command that must succeed.
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).json(0)
    }

    /// Checks that a command is refused, with each of these words.
    pub fn refuses(&self, line: &str, words: &[&str]) {
        let ran = self.run(line);
        let says_why = words.iter().all(|word| ran.stderr.contains(word));
        assert!(ran.code == Some(2) && says_why && !ran.stderr.contains("panicked"), "{line}: {ran:#?}");
    }

    /// Runs a script of `tests/python`, which must succeed.
    pub fn python(&self, script: &str, arguments: &str) {
        let script = fs::canonicalize(format!("tests/python/{script}")).unwrap();
        let ran =
            self.spawn("python3", script.to_str().into_iter().chain(arguments.split_whitespace())).wait();
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    }

    /// Asks the running loop for its status until that is as wanted.
    pub fn await_status(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let start = Instant::now();
        loop {
            let ran = self.run("ctl status --json");
            if ran.code == Some(0) && wanted(&ran.json(0)) {
                return ran.json(0);
            }
            assert!(start.elapsed() < Duration::from_secs(60), "{ran:#?}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// The shape and values of a FITS file of floats or of 16- to 64-bit integers, read without the product's help.
    pub fn read_fits(&self, name: &str) -> (Vec<usize>, Vec<f64>) {
        let bytes = fs::read(self.path(name)).unwrap();
        let cards: Vec<_> = bytes[..2880].chunks(80).map(|card| std::str::from_utf8(card).unwrap()).collect();
        let number = |key: &str| -> i64 {
            cards.iter().find(|card| card[..8].trim() == key).unwrap()[10..30].trim().parse().unwrap()
        };
        let shape: Vec<_> =
            (1..=number("NAXIS")).rev().map(|axis| number(&format!("NAXIS{axis}")) as usize).collect();
        let bitpix = number("BITPIX");
        let values = bytes[2880..].chunks(bitpix.unsigned_abs() as usize / 8).map(|value| match bitpix {
            -32 => f32::from_be_bytes(value.try_into().unwrap()).into(),
            -64 => f64::from_be_bytes(value.try_into().unwrap()),
            16 => f64::from(i16::from_be_bytes(value.try_into().unwrap())) + number("BZERO") as f64,
            32 => i32::from_be_bytes(value.try_into().unwrap()).into(),
            _ => i64::from_be_bytes(value.try_into().unwrap()) as f64,
        });
        let values = values.take(shape.iter().product()).collect();
        (shape, values)
    }

    pub fn write_fits(&self, name: &str, shape: &[usize], values: impl IntoIterator<Item = f64>) {
        let axes = shape.iter().rev().zip(1..).map(|(side, axis)| (format!("NAXIS{axis}"), side.to_string()));
        let first = [("SIMPLE", "T".into()), ("BITPIX", "-32".into()), ("NAXIS", shape.len().to_string())];
        let cards = first.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(axes);
        let header: String = cards.map(|(key, value)| format!("{key:<8}= {value:>20}{:50}", "")).collect();
        let mut bytes = format!("{:2880}", header + "END").into_bytes();
        bytes.extend(values.into_iter().flat_map(|value| (value as f32).to_be_bytes()));
        bytes.resize(bytes.len().next_multiple_of(2880), 0);
        fs::write(self.path(name), bytes).unwrap();
    }
}

impl Ran {
    /// The one document on standard output, after checking the exit status.
    pub fn json(&self, code: i32) -> Value {
        assert_eq!(self.code, Some(code), "{self:#?}");
        serde_json::from_str(&self.stdout).unwrap()
    }
}

fn signal(process: u32, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success());
}

impl Job {
    pub fn id(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    /// Sends a signal, such as `INT`.
    pub fn signal(&self, name: &str) {
        signal(self.id(), name);
    }

    /// Ends it at once, as `kill -9` does.
    pub fn kill(self) {
        drop(self);
    }

    /// Waits for its end. One that hangs is killed, and fails the test.
    pub fn wait(mut self) -> Ran {
        let id = self.id();
        let child = self.0.take().unwrap();
        let (sender, ended) = mpsc::channel();
        std::thread::spawn(move || _ = sender.send(child.wait_with_output()));
        let Ok(output) = ended.recv_timeout(HUNG) else {
            let words =
                fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap_or_default().replace('\0', " ");
            signal(id, "KILL");
            panic!("{words}has not ended after {HUNG:?}");
        };
        let Output { status, stdout, stderr } = output.unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ran { code: status.code(), stdout, stderr }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }
}
