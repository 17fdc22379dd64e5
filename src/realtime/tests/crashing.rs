//! Each crash needs a process of its own, so the test runs its own binary again.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use super::*;
use crate::realtime::claim::saved_path;
use crate::realtime::commands::{Certainty, Commands};

const CRASH: &str = "STREHL_TEST_CRASH";

fn overflow_the_stack(depth: u64) -> u64 {
    let frame = std::hint::black_box([depth; 64]);
    if frame[0] == u64::MAX { 0 } else { overflow_the_stack(depth + 1) + frame[63] }
}

/// Deforms a real mirror, and crashes on the thread that holds it, as a calibration might.
fn crash(how: &str, name: String) {
    park_on_crash().unwrap();
    let limits = limits("flat = 0.5\nmin = 0\nmax = 1\nslew = 0.1");
    let mirror = StrictMirror { device: Device::real(name), ..StrictMirror::at(&[0.9; 9], &limits) };
    let mut guard = guarding::guard(&mirror).unwrap();
    guard.hold();
    match how {
        "allocation" => drop(std::hint::black_box(vec![1u8; isize::MAX as usize])),
        "stack" => _ = overflow_the_stack(0),
        _ => signal_hook::low_level::raise(libc::SIGFPE).unwrap(),
    }
}

#[test]
fn a_crash_parks_the_mirror_and_then_ends_the_process_as_it_would_have() {
    if let Ok(how) = std::env::var(CRASH) {
        return crash(&how, format!("crashing {}", std::os::unix::process::parent_id()));
    }
    let path = saved_path(&format!("crashing {}", std::process::id()), 9).unwrap();
    for (how, signal, words) in [
        ("allocation", libc::SIGABRT, "memory allocation"),
        ("stack", libc::SIGABRT, "overflowed its stack"),
        ("arithmetic", libc::SIGFPE, ""),
    ] {
        let mut command = Command::new("sh");
        command.args(["-c", "ulimit -c 0; exec \"$0\" a_crash_parks_the_mirror"]);
        let output = command.arg(std::env::current_exe().unwrap()).env(CRASH, how).output().unwrap();
        let left = Commands::left_in(&path, 9);
        std::fs::remove_file(&path).unwrap();
        let says_why = String::from_utf8_lossy(&output.stderr).contains(words);
        assert!(output.status.signal() == Some(signal) && says_why, "{how}: {output:?}");
        assert_eq!(
            left.map(|left| (left.shape, left.certainty)),
            Some((vec![0.5; 9], Certainty::Known)),
            "{how}"
        );
    }
}
