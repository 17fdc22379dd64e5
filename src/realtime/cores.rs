//! Which thread runs where, and with what rights.

use std::fs;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use serde::{Deserialize, Serialize};

use super::os;
use crate::config::{Config, key};
use crate::error::{Result, ensure};
use crate::lock::lock;

const PRIORITY: i32 = 80;
const NICENESS: i32 = -20;

/// The cores on which the threads of this process's loops spin.
static SPINNING: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Parses a list of cores such as `0-3,8`.
pub fn cpu_list(text: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

/// The hardware threads that share a physical core with `core`, itself included.
pub fn siblings(core: usize) -> Vec<usize> {
    let list = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"));
    list.map_or(vec![core], |list| cpu_list(&list))
}

/// A core for each thread that spins, as far as there are cores.
#[derive(Debug, Default)]
pub struct Cores {
    pub r#loop: Option<usize>,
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
    /// The thread that called it, and the cores that this thread has lost.
    lost: Option<(ThreadId, Vec<usize>)>,
}

impl Cores {
    /// Pins no thread, which suits a run that is not paced.
    pub fn floating(config: &Config) -> Self {
        Self {
            r#loop: None,
            camera: None,
            workers: vec![None; config.r#loop.workers],
            reservation: Mutex::default(),
        }
    }

    /// Takes the cores that the rig names, and chooses the others. It prefers the highest allowed cores,
    /// since the system favours the low ones, and it uses whole physical cores before their siblings.
    pub fn choose(config: &Config) -> Result<Self> {
        Self::choose_beside(config, &[])
    }

    /// Chooses cores while other loops spin on those in `busy`.
    fn choose_beside(config: &Config, busy: &[usize]) -> Result<Self> {
        let named_workers = config.r#loop.worker_cores.clone().unwrap_or_default();
        let named =
            [(key::r#loop::core.name, config.r#loop.core), (key::camera::core.name, config.camera.core)];
        let mut taken = busy.to_vec();
        for (key, core) in named
            .into_iter()
            .chain(named_workers.iter().map(|&core| (key::r#loop::worker_cores.name, Some(core))))
        {
            let Some(core) = core else { continue };
            ensure!(
                core < os::core_count(),
                "{key} is {core}, but this machine has cores 0 to {}",
                os::core_count() - 1
            );
            ensure!(kind = Busy, !busy.contains(&core), "{key} names core {core}, which another loop has");
            ensure!(!taken.contains(&core), "{key} names core {core}, which another spinning thread has");
            taken.push(core);
        }
        let allowed = os::allowed_cores();
        let mut pick = |named: Option<usize>| {
            named.or_else(|| {
                let free = allowed.iter().copied().filter(|core| !taken.contains(core));
                // Where the loop's own sibling has to be used, it is used last.
                let shares = |core| taken.iter().position(|other| siblings(core).contains(other));
                let core = free.max_by_key(|&core| (shares(core).unwrap_or(usize::MAX), core))?;
                taken.push(core);
                Some(core)
            })
        };
        let r#loop = pick(config.r#loop.core);
        let workers =
            (0..config.r#loop.workers).map(|worker| pick(named_workers.get(worker).copied())).collect();
        Ok(Self { r#loop, workers, camera: pick(config.camera.core), reservation: Mutex::default() })
    }

    /// Chooses cores that no other loop of this process has. Until they are released, this thread is kept off
    /// them, and the threads that it starts inherit that.
    pub fn reserve(config: &Config) -> Result<Self> {
        let mut all_spinning = lock(&SPINNING);
        let cores = Self::choose_beside(config, &all_spinning)?;
        let spinning: Vec<usize> = [cores.r#loop]
            .into_iter()
            .chain(cores.workers.iter().copied())
            .chain([cores.camera])
            .flatten()
            .collect();
        let (mut kept, mut lost) = (os::allowed_cores(), Vec::new());
        for core in spinning.iter().copied().chain(cores.r#loop.map(siblings).unwrap_or_default()) {
            if kept.len() > 1 {
                lost.extend(kept.extract_if(.., |other| *other == core));
            }
        }
        os::confine(&kept);
        all_spinning.extend(&spinning);
        *lock(&cores.reservation) = Reservation { spinning, lost: Some((thread::current().id(), lost)) };
        Ok(cores)
    }

    /// Lets other loops have these cores. If this is the thread that reserved them, it gets them back.
    pub fn release(&self) {
        let Reservation { spinning, lost } = &mut *lock(&self.reservation);
        if !spinning.is_empty() {
            lock(&SPINNING).retain(|core| !spinning.contains(core));
            spinning.clear();
        }
        if let Some((_, lost)) = lost.take_if(|(reserver, _)| *reserver == thread::current().id()) {
            os::confine(&[os::allowed_cores(), lost].concat());
        }
    }
}

impl Drop for Cores {
    fn drop(&mut self) {
        self.release();
    }
}

/// The scheduling that the loop thread was really granted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scheduling {
    pub core: Option<usize>,
    /// The thread's `SCHED_FIFO` priority, if it was granted one.
    pub priority: Option<i32>,
    /// The thread's niceness, if it could lower that instead.
    pub nice: Option<i32>,
    pub memory_locked: bool,
    /// The reasons why the thread was not granted the rest.
    pub notes: Vec<String>,
}

impl std::fmt::Display for Scheduling {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let core = self.core.map_or("not pinned".into(), |core| format!("core {core}"));
        let policy = match (self.priority, self.nice) {
            (Some(priority), _) => format!("SCHED_FIFO {priority}"),
            (None, Some(nice)) => format!("nice {nice}"),
            (None, None) => "normal priority".into(),
        };
        write!(f, "{core}, {policy}, memory {}locked", if self.memory_locked { "" } else { "not " })
    }
}

/// Pins this thread. With `realtime`, it also locks memory and raises the thread's priority, as far as that
/// is allowed and harmless.
///
/// `start` is called just before the pinning, since a thread that it started afterwards would inherit the
/// core and the priority, and never run. Locking memory is slow, so that comes before both.
pub fn schedule<T>(core: Option<usize>, realtime: bool, start: impl FnOnce() -> T) -> (Scheduling, T) {
    let locked = realtime.then(os::lock_memory);
    let started = start();
    let shares_core = os::allowed_cores().len() == 1 && core == os::allowed_cores().first().copied();
    let mut got = Scheduling { core: core.filter(|&core| os::pin(core)), ..Default::default() };
    if let Some(core) = core.filter(|_| got.core.is_none()) {
        got.notes.push(format!("not pinned: this process may not use core {core}"));
    }
    let Some(locked) = locked else { return (got, started) };
    let runtime = fs::read_to_string("/proc/sys/kernel/sched_rt_runtime_us").unwrap_or_default();
    let refusal = if runtime.trim() != "-1" {
        Some("real-time throttling is not turned off, and would stop a spinning thread every second".into())
    } else if got.core.is_none() || shares_core {
        Some("the loop has no core to itself, and would starve the other threads".into())
    } else {
        os::take_priority(PRIORITY).err().map(|cause| cause.to_string())
    };
    match refusal {
        Some(why) => {
            got.notes.push(format!("no real-time priority: {why}"));
            got.nice =
                (got.core.is_some() && !shares_core && os::take_niceness(NICENESS)).then_some(NICENESS);
        }
        None => got.priority = Some(PRIORITY),
    }
    match (locked, os::memlock_limit()) {
        (Ok(()), _) => got.memory_locked = true,
        (Err(_), Some(bytes)) => {
            got.notes.push(format!("memory not locked: the limit is {} KB", bytes >> 10))
        }
        (Err(cause), None) => got.notes.push(format!("memory not locked: {cause}")),
    }
    (got, started)
}
