//! Turns the signals that end a process into a request to stop.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::*;

use crate::config::Config;
use crate::error::Result;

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
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU] {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    // A file that outgrows its limit must fail like a full disk, not end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(flag)
}

/// Opens a rig's devices, and gives the [`stop_flag`]. A real mirror must be released even if the signal
/// comes while it is being opened, so then the flag comes first.
pub fn open_devices<T>(
    config: Config,
    open: impl FnOnce(Config) -> Result<T>,
) -> Result<(T, Arc<AtomicBool>)> {
    let is_real = config.mirror.driver.is_some_and(|driver| !driver.is_simulated());
    let early = is_real.then(stop_flag).transpose()?;
    Ok((open(config)?, early.map_or_else(stop_flag, Ok)?))
}

/// Keeps Ctrl-Z from freezing a loop with its mirror deformed.
pub fn refuse_suspension() -> Result<()> {
    signal_hook::flag::register(SIGTSTP, Arc::default())?;
    Ok(())
}
