//! The system calls that set a thread up for real time, and that say what it got.
#![allow(unsafe_code)]

use std::mem::zeroed;

use serde::{Deserialize, Serialize};

const MOST_CORES: usize = libc::CPU_SETSIZE as usize;

/// The cores that this thread may run on.
pub fn allowed_cores() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().iter().map(|core| core.id).collect()
}

/// How many cores the machine has, allowed or not.
pub fn core_count() -> usize {
    // SAFETY: the call takes no pointer.
    (unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize).min(MOST_CORES)
}

/// Pins this thread to a core, and returns whether that succeeded.
pub fn pin(core: usize) -> bool {
    core < MOST_CORES
        && core_affinity::set_for_current(core_affinity::CoreId { id: core })
        && allowed_cores() == [core]
}

/// Keeps this thread, and those that it starts later, to these cores.
pub fn confine(cores: &[usize]) {
    // SAFETY: an all-zero set is valid, each index is inside it, and the call is given its size.
    unsafe {
        let mut set: libc::cpu_set_t = zeroed();
        cores.iter().filter(|&&core| core < MOST_CORES).for_each(|&core| libc::CPU_SET(core, &mut set));
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}

/// Puts the thread with this id under `SCHED_FIFO`.
pub fn give_priority(thread: i32, priority: i32) -> std::io::Result<()> {
    // SAFETY: all zeros is a valid parameter block, and the pointer is to that live block.
    let code = unsafe {
        let mut parameters: libc::sched_param = zeroed();
        parameters.sched_priority = priority;
        libc::syscall(libc::SYS_sched_setscheduler, thread, libc::SCHED_FIFO, &raw const parameters)
    };
    if code == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}

/// Gives the thread with this id a larger share of its core, under the normal policy. Returns false if that is not
/// permitted.
pub fn give_niceness(thread: i32, niceness: i32) -> bool {
    // SAFETY: the call takes no pointer. On Linux, a thread's id names that thread alone.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, thread as libc::id_t, niceness) == 0 }
}

/// Locks the pages that are mapped now. Later ones are left alone: under a limit, locking them too
/// would make allocations and new threads fail.
pub fn lock_memory() -> std::io::Result<()> {
    // SAFETY: the call takes no pointer.
    if unsafe { libc::mlockall(libc::MCL_CURRENT) } == 0 {
        Ok(())
    } else {
        Err(std::io::Error::last_os_error())
    }
}

/// Returns how many bytes may be locked, or `None` if there is no limit.
pub fn memlock_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live structure.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

pub fn user_id() -> u32 {
    // SAFETY: the call takes no pointer, and cannot fail.
    unsafe { libc::geteuid() }
}

/// Whether nothing in this process handles or ignores a signal.
pub fn has_default_action(signal: i32) -> bool {
    // SAFETY: all zeros is a valid structure, and the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL
    }
}

pub fn ignore_signal(signal: i32) {
    // SAFETY: the call takes no pointer, and installs no handler.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Maps a file in the user's private runtime folder.
pub fn map_private_file(file: &std::fs::File) -> std::io::Result<memmap2::MmapMut> {
    // SAFETY: only the holder of the mirror's claim opens the file, so nobody else resizes it.
    unsafe { memmap2::MmapOptions::new().populate().map_mut(file) }
}

/// The page faults and context switches of a thread, or their sum over several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub minor_faults: i64,
    pub major_faults: i64,
    pub voluntary_switches: i64,
    pub involuntary_switches: i64,
}

impl Usage {
    /// This thread's counts, less `start`.
    pub fn since(start: Self) -> Self {
        // SAFETY: all zeros is a valid structure, and the pointer is to it.
        let usage = unsafe {
            let mut usage: libc::rusage = zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage
        };
        Self {
            minor_faults: usage.ru_minflt - start.minor_faults,
            major_faults: usage.ru_majflt - start.major_faults,
            voluntary_switches: usage.ru_nvcsw - start.voluntary_switches,
            involuntary_switches: usage.ru_nivcsw - start.involuntary_switches,
        }
    }
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            minor_faults: self.minor_faults + other.minor_faults,
            major_faults: self.major_faults + other.major_faults,
            voluntary_switches: self.voluntary_switches + other.voluntary_switches,
            involuntary_switches: self.involuntary_switches + other.involuntary_switches,
        }
    }
}
