//! Asks for a core, a priority and locked memory, and says what was granted.

use serde::{Deserialize, Serialize};

use super::cores::is_spinning;
use super::{Standby, System, Throttling, os};
use crate::thread_id::thread_id;

const PRIORITY: i32 = 80;
const NICENESS: i32 = -20;

/// The scheduling that the loop thread was really granted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scheduling {
    pub core: Option<usize>,
    /// The thread's `SCHED_FIFO` priority, if it was granted one.
    pub priority: Option<i32>,
    /// The thread's niceness, if it could lower that instead.
    pub nice: Option<i32>,
    pub memory_locked: bool,
    /// Whether the loop has a standby thread.
    #[serde(default)]
    pub standby: bool,
    #[serde(default)]
    pub standby_core: Option<usize>,
    /// The reasons why the thread was not granted the rest.
    pub notes: Vec<String>,
}

impl Scheduling {
    /// Gives another thread the priority that this one got.
    pub(super) fn extend_to(&self, thread: i32) {
        if let Some(priority) = self.priority {
            _ = os::give_priority(thread, priority);
        } else if let Some(niceness) = self.nice {
            os::give_niceness(thread, niceness);
        }
    }

    /// Adds what the standby thread was granted, or why there is none.
    pub(super) fn note_standby(&mut self, asked: Standby, granted: Option<&Self>, shares_core: bool) {
        self.standby = granted.is_some();
        self.standby_core = granted.and_then(|granted| granted.core);
        let note = match (asked, granted) {
            (Standby::Off(Some(why)), _) => format!("no standby thread: {why}"),
            _ if shares_core => "the standby thread has no core to itself, and so takes over later".into(),
            (_, Some(granted)) if (granted.priority, granted.nice) != (self.priority, self.nice) => {
                format!("the standby thread has another priority: {granted}")
            }
            _ => return,
        };
        self.notes.push(note);
    }
}

impl std::fmt::Display for Scheduling {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let core = self.core.map_or("not pinned".into(), |core| format!("core {core}"));
        let policy = match (self.priority, self.nice) {
            (Some(priority), _) => format!("SCHED_FIFO {priority}"),
            (None, Some(nice)) => format!("nice {nice}"),
            (None, None) => "normal priority".into(),
        };
        let standby = match self.standby_core {
            Some(core) => format!(" with a standby on core {core}"),
            None if self.standby => " with a standby that is not pinned".into(),
            None => String::new(),
        };
        write!(f, "{core}{standby}, {policy}, memory {}locked", if self.memory_locked { "" } else { "not " })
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
    let others = os::allowed_cores();
    let shares_core = others.len() == 1 && core == others.first().copied();
    let mut got = Scheduling { core: core.filter(|&core| os::pin(core)), ..Default::default() };
    if let Some(core) = core.filter(|_| got.core.is_none()) {
        got.notes.push(format!("not pinned: this process may not use core {core}"));
    }
    let Some(locked) = locked else { return (got, started) };
    let throttling = System::at("/").throttling();
    let refusal = if !matches!(throttling, Some(Throttling::Off | Throttling::WholePeriod)) {
        Some("real-time throttling is not turned off, and would stop a spinning thread every second".into())
    } else if got.core.is_none() || shares_core {
        Some("the loop has no core to itself, and would starve the other threads".into())
    } else if throttling == Some(Throttling::WholePeriod) && others.iter().all(|&core| is_spinning(core)) {
        // A kernel may come with this setting, whereas someone who sets -1 has asked for real-time threads.
        Some("no core would be left for the machine's other work; kernel.sched_rt_runtime_us = -1 allows it all the same".into())
    } else {
        os::give_priority(thread_id(), PRIORITY).err().map(|cause| cause.to_string())
    };
    match refusal {
        Some(why) => {
            got.notes.push(format!("no real-time priority: {why}"));
            got.nice = (got.core.is_some() && !shares_core && os::give_niceness(thread_id(), NICENESS))
                .then_some(NICENESS);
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
