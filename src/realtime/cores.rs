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

pub(super) fn is_spinning(core: usize) -> bool {
    lock(&SPINNING).contains(&core)
}

/// The name of the lock by which a process tells the others that it spins on a core.
fn lock_name(core: usize) -> String {
    format!("core/{core}")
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
        let is_claimed = |&core: &usize| MachineLock::is_held(&lock_name(core)).unwrap_or(false);
        let claimed = allowed.iter().copied().filter(is_claimed).collect();
        Self { system: System::at("/"), allowed, claimed, count: os::core_count() }
    }

    /// The hardware threads that share a physical core with `core`, itself included.
    fn siblings(&self, core: usize) -> Vec<usize> {
        self.system.siblings(core).unwrap_or(vec![core])
    }
}

/// A core for each thread that spins, as far as there are cores.
#[derive(Debug, Default)]
pub struct Cores {
    pub r#loop: Option<usize>,
    pub standby: Standby,
    /// The core of the camera's thread, if the camera has one.
    pub camera: Option<usize>,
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
            workers: vec![None; config.r#loop.workers],
            reservation: Mutex::default(),
        }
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
        let named = [
            (key::r#loop::core.name, config.r#loop.core),
            (key::r#loop::standby_core.name, named_standby),
            (key::camera::core.name, config.camera.core),
        ];
        let mut taken = busy.to_vec();
        for (key, core) in named
            .into_iter()
            .chain(named_workers.iter().map(|&core| (key::r#loop::worker_cores.name, Some(core))))
        {
            let Some(core) = core else { continue };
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
        let workers =
            (0..config.r#loop.workers).map(|worker| pick(named_workers.get(worker).copied())).collect();
        let camera = pick(config.camera.core);
        let standby = match config.r#loop.standby.or(named_standby.map(|_| true)) {
            Some(false) => Standby::Off(None),
            Some(true) => Standby::On(pick(named_standby)),
            None if expects_one_thread(config) => Standby::Off(Some(
                "this rig's driver may expect one thread; if it does not, set loop.standby = true",
            )),
            None => {
                let is_free = |core: &usize| !offer.claimed.contains(core);
                let is_apart =
                    |core: &usize| r#loop.is_some_and(|first| !offer.siblings(first).contains(core));
                // One more core must be left for all the threads that do not spin.
                match (pick(None).filter(is_free).filter(is_apart), pick(None).filter(is_free)) {
                    (Some(core), Some(_)) => Standby::On(Some(core)),
                    _ => Standby::Off(Some("no core is free for it")),
                }
            }
        };
        Ok(Self { r#loop, standby, workers, camera, reservation: Mutex::default() })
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
            .flatten()
            .collect();
        let siblings =
            [cores.r#loop, cores.standby.core()].into_iter().flatten().flat_map(|core| offer.siblings(core));
        let (mut kept, mut lost) = (offer.allowed.clone(), Vec::new());
        for core in spinning.iter().chain(&offer.claimed).copied().chain(siblings) {
            if kept.len() > 1 {
                lost.extend(kept.extract_if(.., |other| *other == core));
            }
        }
        os::confine(&kept);
        all_spinning.extend(&spinning);
        let claims = spinning.iter().filter_map(|&core| MachineLock::take(&lock_name(core)).ok()?).collect();
        *lock(&cores.reservation) =
            Reservation { spinning, claims, lost: Some((thread::current().id(), lost)) };
        Ok(cores)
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

/// Whether the loop calls code that is not strehl's own, and that was promised the loop thread. The cameras of a
/// plug-in and of Aravis are read on threads of their own, so the loop never calls them.
fn expects_one_thread(config: &Config) -> bool {
    use MirrorDriver::{Alpao, Bmc, Plugin, Rust};
    config.camera.driver == Some(CameraDriver::Rust)
        || matches!(config.mirror.driver, Some(Alpao | Bmc | Plugin | Rust))
}

impl Drop for Cores {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::system_files;

    /// Chooses on a machine whose cores `n` and `n + 4` are siblings, and whose disk interrupts core 7. An idle
    /// device has interrupted core 6, and a busy one that has since been moved has interrupted core 5.
    fn choose(
        allowed: &[usize],
        claimed: &[usize],
        settings: &str,
    ) -> (Option<usize>, Option<usize>, Standby) {
        let table =
            "CPU5 CPU6 CPU7\n 30: 0 0 900 disk\n 31: 0 3 0 config\n 32: 900 0 0 eth0\nLOC: 900 900 900 timer";
        let routes = [(30, 7), (31, 6), (32, 0)]
            .map(|(irq, core)| (format!("proc/irq/{irq}/effective_affinity_list"), core.to_string()));
        let siblings = (0..8).map(|core| {
            (
                format!("sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"),
                format!("{},{}", core % 4, core % 4 + 4),
            )
        });
        let root = system_files(siblings.chain(routes).chain([("proc/interrupts".into(), table.into())]));
        let offer = Offer {
            system: System::at(root.path()),
            allowed: allowed.into(),
            claimed: claimed.into(),
            count: 8,
        };
        let settings: Vec<_> = settings.split_whitespace().map(String::from).collect();
        let cores = Cores::choose_from(&offer, &Config::default().with(&settings).unwrap(), &[]).unwrap();
        (cores.r#loop, cores.camera, cores.standby)
    }

    const ALL: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];

    #[test]
    fn the_default_cores_are_whole_ones_that_no_busy_device_interrupts() {
        assert_eq!(choose(&ALL, &[], ""), (Some(6), Some(5), Standby::On(Some(4))));
        assert_eq!(choose(&[7], &[], "").0, Some(7));
    }

    #[test]
    fn the_cores_of_another_process_are_used_last_and_never_for_a_standby() {
        let (first, camera, standby) = choose(&ALL, &[4, 5, 6], "");
        assert!(
            first == Some(3) && camera == Some(2) && standby == Standby::On(Some(1)),
            "{first:?} {camera:?} {standby:?}"
        );
        assert_eq!(
            choose(&[0, 1, 2, 3], &[2, 3], ""),
            (Some(1), Some(0), Standby::Off(Some("no core is free for it")))
        );
    }

    #[test]
    fn a_standby_is_the_default_only_if_a_core_is_left_over_and_the_drivers_allow_it() {
        let standby = |cores: usize, settings| choose(&ALL[..cores], &[], settings).2;
        assert_eq!(standby(4, ""), Standby::On(Some(1)));
        assert_eq!(standby(4, "camera.driver=plugin mirror.driver=udp"), Standby::On(Some(1)));
        assert_eq!(standby(3, ""), Standby::Off(Some("no core is free for it")));
        for driver in [
            "mirror.driver=alpao",
            "mirror.driver=bmc",
            "mirror.driver=plugin",
            "mirror.driver=rust",
            "camera.driver=rust",
        ] {
            assert!(
                matches!(standby(4, driver), Standby::Off(Some(why)) if why.contains("one thread")),
                "{driver}"
            );
        }
    }

    #[test]
    fn the_rig_has_the_last_word_on_a_standby() {
        let standby = |cores: usize, settings| choose(&ALL[..cores], &[], settings).2;
        assert_eq!(standby(8, "loop.standby=false loop.standby_core=2"), Standby::Off(None));
        assert_eq!(standby(4, "loop.standby=true mirror.driver=alpao"), Standby::On(Some(1)));
        assert_eq!(standby(2, "loop.standby=true"), Standby::On(None));
        assert_eq!(standby(2, "loop.standby_core=7 mirror.driver=bmc"), Standby::On(Some(7)));
    }
}
