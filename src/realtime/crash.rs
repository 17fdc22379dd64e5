//! Parks the real mirrors of a process that is crashing.
//!
//! A failed allocation, a failed assertion in a vendor's library and a bad address all end a process
//! without unwinding. The handler keeps the thread that crashed where it is, and wakes a thread that has
//! waited for this. That thread takes each mirror from its guard for good, and parks it without allocating.
//! Then the signal takes its course. A mirror whose own driver crashed is never released, and stays as it is.
#![allow(unsafe_code)]

use std::io::{PipeWriter, Read};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, TryLockError, Weak};
use std::time::{Duration, Instant};

use super::guarded_mirror::{GuardedMirror, park_together};
use crate::config::MOST_PARTS;
use crate::error::{About, Result};
use crate::lock::lock;

const SIGNALS: [libc::c_int; 7] =
    [libc::SIGABRT, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSYS, libc::SIGTRAP];
/// How long a guard may take over one command.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
/// The thread that crashed waits this long after the last sign that parking is still making progress.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(1);

static MIRRORS: Mutex<Vec<Weak<Mutex<GuardedMirror>>>> = Mutex::new(Vec::new());
/// The pipe that wakes the parking thread.
static WAKE_PIPE: OnceLock<PipeWriter> = OnceLock::new();
/// The action that each of [`SIGNALS`] had before.
static EARLIER: [OnceLock<libc::sigaction>; SIGNALS.len()] = [const { OnceLock::new() }; SIGNALS.len()];
static PARKING_STEPS: AtomicU64 = AtomicU64::new(0);
static PARKING_IS_OVER: AtomicBool = AtomicBool::new(false);

/// Registers a mirror to be parked in a crash, for as long as it is open.
pub(super) fn protect(guarded: &Arc<Mutex<GuardedMirror>>) {
    let mut mirrors = lock(&MIRRORS);
    mirrors.retain(|guarded| guarded.strong_count() > 0);
    mirrors.push(Arc::downgrade(guarded));
}

/// Has every real mirror of this process parked if the process crashes, as on a bad address or an abort.
///
/// It installs handlers for the signals of a crash, which is why only a program should call it, and starts a
/// thread that waits. One of those signals that another process sends is no crash, and is turned into SIGTERM.
/// A second call does nothing.
pub fn park_on_crash() -> Result<()> {
    let (mut wake_reader, wake_writer) = std::io::pipe()?;
    if WAKE_PIPE.set(wake_writer).is_err() {
        return Ok(());
    }
    let work = move || {
        if wake_reader.read_exact(&mut [0]).is_ok() {
            lock(&MIRRORS).chunks(MOST_PARTS).for_each(seize_and_park);
        }
        PARKING_IS_OVER.store(true, SeqCst);
        // Ending the thread would free memory, and the crash may have left the allocator locked.
        loop {
            std::thread::park();
        }
    };
    std::thread::Builder::new().name("strehl-crash".into()).spawn(work).about("cannot start a thread")?;
    for (signal, earlier) in SIGNALS.into_iter().zip(&EARLIER) {
        // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
        earlier.get_or_init(|| unsafe {
            let [mut ours, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
            ours.sa_sigaction = on_signal as *const () as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
            libc::sigaction(signal, &ours, &mut earlier);
            earlier
        });
    }
    Ok(())
}

fn seize_and_park(mirrors: &[Weak<Mutex<GuardedMirror>>]) {
    // The guards must never send again, and no driver may be closed on this thread.
    let guarded: ManuallyDrop<[_; MOST_PARTS]> =
        ManuallyDrop::new(std::array::from_fn(|number| mirrors.get(number)?.upgrade()));
    let mut seized = ManuallyDrop::new(guarded.each_ref().map(|guarded| seize(guarded.as_ref()?)));
    _ = park_together(seized.each_mut().map(|seized| seized.as_deref_mut()), note_progress);
}

fn seize(guarded: &Mutex<GuardedMirror>) -> Option<MutexGuard<'_, GuardedMirror>> {
    let (mut asked, mut steps) = (Instant::now(), PARKING_STEPS.load(SeqCst));
    loop {
        match guarded.try_lock() {
            Ok(seized) => return Some(seized),
            Err(TryLockError::Poisoned(poisoned)) => return Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => std::thread::sleep(POLL / 10),
        }
        // A guard that is parking holds the lock until it has finished, so each of its steps restarts the
        // wait.
        if steps != PARKING_STEPS.load(SeqCst) {
            asked = Instant::now();
            steps = PARKING_STEPS.load(SeqCst);
        } else if asked.elapsed() > LOCK_PATIENCE {
            note_progress();
            return None;
        }
    }
}

/// Tells a thread that has crashed that parking is still making progress.
pub(super) fn note_progress() {
    PARKING_STEPS.fetch_add(1, SeqCst);
}

/// The signal handler. It uses only atomics, the clock, and system calls that are safe in a handler.
extern "C" fn on_signal(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, which names a sender if its code is not positive.
    let (code, sender) = unsafe { ((*info).si_code, (*info).si_pid()) };
    if code <= 0 && sender as u32 != std::process::id() {
        // SAFETY: the call takes no pointer.
        unsafe { libc::kill(libc::getpid(), libc::SIGTERM) };
        return;
    }
    if let Some(wake_writer) = WAKE_PIPE.get() {
        // SAFETY: the pipe stays open, and the byte is live.
        unsafe { libc::write(wake_writer.as_raw_fd(), [0u8].as_ptr().cast(), 1) };
    }
    let (mut waited, mut steps) = (Duration::ZERO, 0);
    while !PARKING_IS_OVER.load(SeqCst) && waited < PATIENCE {
        std::thread::sleep(POLL);
        let before = std::mem::replace(&mut steps, PARKING_STEPS.load(SeqCst));
        waited = if steps == before { waited + POLL } else { Duration::ZERO };
    }
    // All our handlers are removed, because Rust's own handler answers a stack overflow with an abort, on a
    // stack that is too small for ours.
    for (&signal, earlier) in SIGNALS.iter().zip(&EARLIER) {
        // SAFETY: this restores an action that the kernel gave us, or else the default, which is all zeros.
        unsafe { libc::sigaction(signal, &earlier.get().copied().unwrap_or(std::mem::zeroed()), null_mut()) };
    }
    // A bad memory access happens again when this returns, and then meets the earlier handler. Any other
    // signal has to be raised again.
    if code <= 0 || !matches!(signal, libc::SIGSEGV | libc::SIGBUS) {
        // SAFETY: neither call takes a pointer.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
