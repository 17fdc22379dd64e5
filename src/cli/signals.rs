//! Turns the signals that end a process into a request to stop.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use signal_hook::consts::*;

use crate::config::Config;
use crate::error::Result;
use crate::realtime::{has_default_action, ignore_signal, park_on_crash};
use crate::rig::{OpenRig, open_interruptibly};

/// The signals that are commonly sent to end a process. SIGUSR1 is handled separately, because `strehl sim`
/// uses it for the shutter.
const COMMON_STOP_SIGNALS: [i32; 8] =
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU];

/// The other signals that would end this process. A signal that a profiler or a library already handles is
/// left out.
static OTHER_STOP_SIGNALS: LazyLock<Vec<i32>> = LazyLock::new(|| {
    let named = [SIGPROF, SIGIO, SIGPIPE, libc::SIGPWR, libc::SIGSTKFLT];
    let all = named.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    all.filter(|&signal| has_default_action(signal)).collect()
});

/// Returns a flag that these signals set from now on, instead of ending the process. Call this just before
/// there is something to clean up: until then, a signal ends the process at once. A second signal does not
/// cut the parking short.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let flag = stop_flag_without_usr1()?;
    signal_hook::flag::register(SIGUSR1, flag.clone())?;
    Ok(flag)
}

/// Returns a stop flag as [`stop_flag`] does, and a second flag. SIGUSR1 sets only the second.
pub fn stop_and_toggle_flags() -> Result<(Arc<AtomicBool>, Arc<AtomicBool>)> {
    let toggled = Arc::<AtomicBool>::default();
    signal_hook::flag::register(SIGUSR1, toggled.clone())?;
    Ok((stop_flag_without_usr1()?, toggled))
}

fn stop_flag_without_usr1() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in COMMON_STOP_SIGNALS {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    for &signal in &*OTHER_STOP_SIGNALS {
        // A debugger or an emulator may keep one of them for itself.
        _ = signal_hook::flag::register(signal, flag.clone());
    }
    // A file that outgrows its limit must fail like a full disk, not end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(flag)
}

/// Opens a rig for a loop, and returns it with the [`stop_flag`]. From then on a crash parks the mirror, and
/// Ctrl-Z is ignored.
pub fn open_rig(
    config: Config,
    open: impl FnOnce(Config) -> Result<OpenRig>,
) -> Result<(OpenRig, Arc<AtomicBool>)> {
    park_on_crash()?;
    open_interruptibly(config, stop_flag, open).inspect(|_| ignore_suspension())
}

/// Ignores the signals that would suspend a loop with its mirror deformed: those of Ctrl-Z, and of using a
/// terminal from the background. A handler would not be enough for the latter, because the read or the write
/// would raise the signal again for ever.
pub fn ignore_suspension() {
    [SIGTSTP, SIGTTIN, SIGTTOU].into_iter().for_each(ignore_signal);
}
