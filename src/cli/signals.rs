//! Turns the signals that end a process into a request to stop.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use signal_hook::consts::*;

use crate::config::Config;
use crate::error::Result;
use crate::realtime::{has_default_action, ignore_signal, park_on_crash};
use crate::rig::{OpenRig, open_interruptibly};

/// The signals that are sent to ask a process to end, but for SIGUSR1.
const USUAL: [i32; 8] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU];

/// The others that would end this process. One that a profiler or a library handles is left to it.
static UNUSUAL: LazyLock<Vec<i32>> = LazyLock::new(|| {
    let named = [SIGPROF, SIGIO, SIGPIPE, libc::SIGPWR, libc::SIGSTKFLT];
    let all = named.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    all.filter(|&signal| has_default_action(signal)).collect()
});

/// Call it just before there is something to put in order: until then, a signal ends the process at
/// once. A second signal does not cut the parking short.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let flag = stop_flag_without_usr1()?;
    signal_hook::flag::register(SIGUSR1, flag.clone())?;
    Ok(flag)
}

/// As [`stop_flag`], with a second flag that SIGUSR1 sets in its place.
pub fn stop_and_toggle_flags() -> Result<(Arc<AtomicBool>, Arc<AtomicBool>)> {
    let toggled = Arc::<AtomicBool>::default();
    signal_hook::flag::register(SIGUSR1, toggled.clone())?;
    Ok((stop_flag_without_usr1()?, toggled))
}

fn stop_flag_without_usr1() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in USUAL {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    for &signal in &*UNUSUAL {
        // A debugger or an emulator may keep one of them for itself.
        _ = signal_hook::flag::register(signal, flag.clone());
    }
    // A file that outgrows its limit must fail like a full disk, not end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(flag)
}

/// Opens a rig for a loop, and gives the [`stop_flag`]. From then on a crash parks the mirror, and Ctrl-Z is ignored.
pub fn open_rig(
    config: Config,
    open: impl FnOnce(Config) -> Result<OpenRig>,
) -> Result<(OpenRig, Arc<AtomicBool>)> {
    park_on_crash()?;
    open_interruptibly(config, stop_flag, open).inspect(|_| refuse_suspension())
}

/// Keeps Ctrl-Z, and the use of a terminal from the background, from freezing a loop with its mirror
/// deformed. A handler would not do for the latter: the read or the write would raise the signal for ever.
pub fn refuse_suspension() {
    [SIGTSTP, SIGTTIN, SIGTTOU].into_iter().for_each(ignore_signal);
}
