//! Which thread runs on which core.

use std::sync::Mutex;
use std::thread::{self, ThreadId};

use super::{System, os};
use crate::config::{CameraDriver, Config, MirrorDriver, key};
use crate::error::{Result, ensure};
use crate::lock::lock;
use crate::machine_lock::MachineLock;

/// The cores on which the threads of this process's loops spin.
static SPINNING: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Whether a loop of any process spins on this core.
pub(super) fn is_spinning(core: usize) -> bool {
    MachineLock::is_held(&lock_name(core)).unwrap_or(false)
}

/// The name of the lock by which a process tells the others that it spins on a core.
fn lock_name(core: usize) -> String {
    format!("core/{core}")
}

/// The name of the lock that a process holds as well, if the thread on that core is a standby.
fn standby_lock_name(core: usize) -> String {
    format!("standby/{core}")
}

/// The cores that a rig names, each with its key.
fn named_cores(config: &Config) -> Vec<(&'static str, usize)> {
    let timing = &config.r#loop;
    let workers = timing.worker_cores.iter().flatten().map(|&core| Some(core));
    let named = [
        (key::r#loop::core.name, timing.core),
        (key::r#loop::standby_core.name, timing.standby_core.filter(|_| timing.standby != Some(false))),
    ];
    let cameras = config
        .camera_names()
        .into_iter()
        .zip(config.all_cameras())
        .map(|(name, camera)| (key::camera::core.of_part(name).name, camera.core));
    let named =
        named.into_iter().chain(cameras).chain(workers.map(|core| (key::r#loop::worker_cores.name, core)));
    named.filter_map(|(key, core)| Some((key, core?))).collect()
}

/// Refuses a named core on which another loop's standby spins, since its user may not know of that thread, and at
/// a real-time priority it would never let this loop run. Any other loop on a named core draws a warning.
fn check_named_cores(config: &Config) -> Result<()> {
    for (key, core) in named_cores(config) {
        ensure!(
            kind = Busy,
            !MachineLock::is_held(&standby_lock_name(core)).unwrap_or(false),
            "{key} names core {core}, on which another loop's standby thread spins";
            "give that loop another loop.standby_core, or loop.standby = false"
        );
        if is_spinning(core) {
            tracing::warn!("{key} names core {core}, on which another loop spins; both will miss frames");
        }
    }
    Ok(())
}

/// Whether a loop has a second thread, which takes over when the first one stalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standby {
    /// It has one, on this core if there is one for it.
    On(Option<usize>),
    /// It has none, for this reason if the user did not choose that.
    Off(Option<&'static str>),
}

impl Default for Standby {
    fn default() -> Self {
        Self::Off(None)
    }
}

impl Standby {
    pub fn core(self) -> Option<usize> {
        if let Self::On(core) = self { core } else { None }
    }
}

/// The machine's cores, as far as they matter for choosing among them.
struct Offer {
    system: System,
    allowed: Vec<usize>,
    /// The cores on which a loop of any process spins.
    claimed: Vec<usize>,
    /// How many cores the machine has, allowed or not.
    count: usize,
}

impl Offer {
    fn of_this_machine() -> Self {
        let allowed = os::allowed_cores();
        let claimed = allowed.iter().copied().filter(|&core| is_spinning(core)).collect();
        Self { system: System::at("/"), allowed, claimed, count: os::core_count() }
    }

    /// The hardware threads that share a physical core with `core`, itself included.
    fn siblings(&self, core: usize) -> Vec<usize> {
        self.system.siblings(core).unwrap_or(vec![core])
    }

    /// Returns the cores for the threads that do not spin. These give up, in this order and while they keep one
    /// core: those of other loops, those in `own`, and the siblings of those in `leading` and of other loops.
    fn left_over(&self, own: &[usize], leading: &[usize]) -> Vec<usize> {
        let siblings = leading.iter().chain(&self.claimed).flat_map(|&core| self.siblings(core));
        let mut kept = self.allowed.clone();
        for core in self.claimed.iter().chain(own).copied().chain(siblings) {
            if kept.len() > 1 {
                kept.retain(|&other| other != core);
            }
        }
        kept
    }
}

/// A core for each thread that spins, as far as there are cores.
#[derive(Debug, Default)]
pub struct Cores {
    pub r#loop: Option<usize>,
    pub standby: Standby,
    /// The core of the first camera's thread, if it has one, and those of the other cameras.
    pub camera: Option<usize>,
    pub other_cameras: Vec<Option<usize>>,
    pub workers: Vec<Option<usize>>,
    reservation: Mutex<Reservation>,
}

/// What [`Cores::reserve`] has taken, and has not yet given back.
#[derive(Debug, Default)]
struct Reservation {
    /// Its entries in [`SPINNING`].
    spinning: Vec<usize>,
    /// The locks on those of them that no other process had claimed.
    claims: Vec<MachineLock>,
    /// The thread that called it, and the cores that this thread has lost.
    lost: Option<(ThreadId, Vec<usize>)>,
}

impl Cores {
    /// Pins no thread, which suits a run that is not paced.
    pub fn floating(config: &Config) -> Self {
        Self {
            r#loop: None,
            standby: Standby::Off(None),
            camera: None,
            other_cameras: vec![None; config.cameras.len().saturating_sub(1)],
            workers: vec![None; config.r#loop.workers],
            reservation: Mutex::default(),
        }
    }

    pub fn of_camera(&self, camera: usize) -> Option<usize> {
        camera.checked_sub(1).map_or(self.camera, |other| self.other_cameras[other])
    }

    /// Takes the cores that the rig names, and chooses the others. In this order, it prefers cores that no other loop
    /// has, whole physical cores, cores that no device interrupts, and high ones, since the system favours the low.
    pub fn choose(config: &Config) -> Result<Self> {
        Self::choose_from(&Offer::of_this_machine(), config, &[])
    }

    /// Chooses cores while other loops of this process spin on those in `busy`.
    fn choose_from(offer: &Offer, config: &Config, busy: &[usize]) -> Result<Self> {
        let named_workers = config.r#loop.worker_cores.clone().unwrap_or_default();
        let named_standby = config.r#loop.standby_core.filter(|_| config.r#loop.standby != Some(false));
        let mut taken = busy.to_vec();
        for (key, core) in named_cores(config) {
            ensure!(
                core < offer.count,
                "{key} is {core}, but this machine has cores 0 to {}",
                offer.count - 1
            );
            ensure!(kind = Busy, !busy.contains(&core), "{key} names core {core}, which another loop has");
            ensure!(!taken.contains(&core), "{key} names core {core}, which another spinning thread has");
            taken.push(core);
        }
        let interrupted = offer.system.interrupted(&offer.allowed);
        let mut pick = |named: Option<usize>| {
            named.or_else(|| {
                let free = offer.allowed.iter().copied().filter(|core| !taken.contains(core));
                let core = free.max_by_key(|&core| {
                    let siblings = offer.siblings(core);
                    // Where the loop's own sibling has to be used, it is used last.
                    let shares =
                        taken.iter().chain(&offer.claimed).position(|other| siblings.contains(other));
                    (
                        !offer.claimed.contains(&core),
                        shares.unwrap_or(usize::MAX),
                        !interrupted.contains(&core),
                        core,
                    )
                })?;
                taken.push(core);
                Some(core)
            })
        };
        let r#loop = pick(config.r#loop.core);
        let workers: Vec<_> =
            (0..config.r#loop.workers).map(|worker| pick(named_workers.get(worker).copied())).collect();
        let camera = pick(config.camera_at(0).core);
        let other_cameras: Vec<_> = config.all_cameras().skip(1).map(|camera| pick(camera.core)).collect();
        let standby = match config.r#loop.standby.or(named_standby.map(|_| true)) {
            Some(false) => Standby::Off(None),
            Some(true) => Standby::On(pick(named_standby)),
            None if expects_one_thread(config) => Standby::Off(Some(
                "this rig's driver may expect one thread; if it does not, set loop.standby = true",
            )),
            None => {
                let is_free = |core: &usize| !offer.claimed.contains(core);
                let spinning: Vec<_> = [r#loop, camera]
                    .iter()
                    .chain(&other_cameras)
                    .chain(&workers)
                    .copied()
                    .flatten()
                    .collect();
                let is_apart =
                    |&core: &usize| offer.siblings(core).iter().all(|core| !spinning.contains(core));
                // One more core must be left for all the threads that do not spin.
                match (pick(None).filter(is_free).filter(is_apart), pick(None).filter(is_free)) {
                    (Some(core), Some(_)) => Standby::On(Some(core)),
                    _ => Standby::Off(Some("no core is free for it")),
                }
            }
        };
        Ok(Self { r#loop, standby, workers, camera, other_cameras, reservation: Mutex::default() })
    }

    /// Chooses cores that no other loop of this process has. Until they are released, this thread is kept off
    /// them and off those of other processes' loops, and the threads that it starts inherit that.
    pub fn reserve(config: &Config) -> Result<Self> {
        let (mut all_spinning, offer) = (lock(&SPINNING), Offer::of_this_machine());
        let cores = Self::choose_from(&offer, config, &all_spinning)?;
        let spinning: Vec<usize> = [cores.r#loop, cores.standby.core()]
            .into_iter()
            .chain(cores.workers.iter().copied())
            .chain([cores.camera])
            .chain(cores.other_cameras.iter().copied())
            .flatten()
            .collect();
        check_named_cores(config)?;
        let leading: Vec<_> = [cores.r#loop, cores.standby.core()].into_iter().flatten().collect();
        let lost = Some(confine_to(offer.left_over(&spinning, &leading), offer.allowed));
        all_spinning.extend(&spinning);
        let names = spinning.iter().map(|&core| lock_name(core));
        let names = names.chain(cores.standby.core().map(standby_lock_name));
        let claims = names.filter_map(|name| MachineLock::take(&name).ok()?).collect();
        *lock(&cores.reservation) = Reservation { spinning, claims, lost };
        Ok(cores)
    }

    /// Keeps this thread off the cores of a rig's loop, which runs in another process, until the result is dropped.
    /// It takes no core of its own.
    pub fn avoid(config: &Config) -> Self {
        let (cores, offer) = (Self::floating(config), Offer::of_this_machine());
        let named: Vec<_> = named_cores(config).into_iter().map(|(_, core)| core).collect();
        lock(&cores.reservation).lost = Some(confine_to(offer.left_over(&named, &named), offer.allowed));
        cores
    }

    /// Lets other loops have these cores. If this is the thread that reserved them, it gets them back.
    pub fn release(&self) {
        let Reservation { spinning, claims, lost } = &mut *lock(&self.reservation);
        claims.clear();
        if !spinning.is_empty() {
            lock(&SPINNING).retain(|core| !spinning.contains(core));
            spinning.clear();
        }
        if let Some((_, lost)) = lost.take_if(|(reserver, _)| *reserver == thread::current().id()) {
            os::confine(&[os::allowed_cores(), lost].concat());
        }
    }
}

/// Confines this thread to `kept`. Returns the thread, and those of its `allowed` cores that it has lost.
fn confine_to(kept: Vec<usize>, mut allowed: Vec<usize>) -> (ThreadId, Vec<usize>) {
    os::confine(&kept);
    allowed.retain(|core| !kept.contains(core));
    (thread::current().id(), allowed)
}

/// Whether the loop calls code that is not strehl's own, and that was promised the loop thread. The cameras of a
/// plug-in and of Aravis are read on threads of their own, so the loop never calls them.
fn expects_one_thread(config: &Config) -> bool {
    use MirrorDriver::{Alpao, Bmc, Plugin, Rust};
    config.all_cameras().any(|camera| camera.driver == Some(CameraDriver::Rust))
        || config.all_mirrors().any(|mirror| matches!(mirror.driver, Some(Alpao | Bmc | Plugin | Rust)))
}

impl Drop for Cores {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests;
