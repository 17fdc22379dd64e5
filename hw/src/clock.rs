//! The one clock that every time stamp uses.

use std::time::Duration;

/// Reads `CLOCK_MONOTONIC` in nanoseconds. Linux serves it from the vDSO, with no system call.
pub fn now_ns() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC)
}

/// Reads one of the clocks that every Linux has, in nanoseconds.
#[allow(unsafe_code)]
pub(crate) fn read_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place to write.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Spins until `due_ns`, and returns the time then.
pub fn spin_until(due_ns: u64) -> u64 {
    loop {
        let now = now_ns();
        if now >= due_ns {
            return now;
        }
        std::hint::spin_loop();
    }
}

/// Waits until `due_ns`, and returns the time then. It sleeps for most of a long wait and spins for the
/// end, so the loop thread must not call it.
pub fn wait_until(due_ns: u64) -> u64 {
    const WAKE_EARLY_NS: u64 = 1_000_000;
    if let Some(sleep_ns) = due_ns.checked_sub(now_ns() + WAKE_EARLY_NS) {
        std::thread::sleep(Duration::from_nanos(sleep_ns));
    }
    spin_until(due_ns)
}
