//! Runs the loop's steps on one thread or, with a standby, on whichever of two is not stalled.
//!
//! A core can be taken away for milliseconds, by the kernel or by a hypervisor, but two seldom are at once.
//! [`lead`] says how the two threads share the loop, and [`stalls`] what each notes of its own stalls.

mod lead;
mod stalls;

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

pub use lead::{Awaited, Lead};
use lead::{Contender, Look};
pub use stalls::{Activity, SHORTEST_STALL_NS, Stall, StallLog, StallReader, stall_log};
use strehl_hw::{Watch, clock};

use crate::engine::{Wait, Warmer};

/// How long the leader may leave work undone before the standby takes over. An ordinary interrupt is shorter.
const PATIENCE_NS: u64 = 30_000;
/// The standby looks only this often, since each look takes cache lines from the leader and the devices.
const LOOK_EVERY_NS: u64 = 5_000;
/// How long a standby that has no core to itself sleeps between two looks.
const NAP: Duration = Duration::from_micros(100);

/// The watches of the camera and of the engine, where they have one. An [`Awaited`] names one by its index.
#[derive(Clone, Default)]
pub struct Watches(pub [Option<Watch>; 2]);

impl Watches {
    pub const CAMERA: usize = 0;
    pub const ENGINE: usize = 1;

    #[inline]
    pub fn read(&self, watch: usize) -> u64 {
        self.0[watch].as_ref().map_or(0, Watch::read)
    }
}

/// What happened since the loop's last step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resumption {
    pub now_ns: u64,
    /// For how long the leader did not run.
    pub stalled_ns: u64,
    /// How long the steps before took, during which the lead could not change hands.
    pub worked_ns: u64,
    pub is_takeover: bool,
}

/// Something that takes steps until it has to wait.
pub trait Steps {
    /// Returns what it waits for next, or `None` if it has ended.
    fn advance(&mut self, resumption: Resumption) -> Option<Awaited>;
}

/// One of the loop's threads.
#[derive(Clone, Copy, Debug)]
pub struct Role {
    /// 0 for the thread that leads at first, and 1 for the standby.
    pub thread: usize,
    /// Whether the standby shares its core with other threads. It then sleeps between its looks, and hands the
    /// lead back as soon as the first thread runs again.
    pub standby_shares_core: bool,
}

/// Takes steps, or stands by, until the loop has ended.
pub fn take_part<T: Steps>(
    lead: &Lead<T>,
    watches: &Watches,
    mut warmer: Warmer,
    role: Role,
    log: &mut StallLog,
) {
    let naps = role.standby_shares_core && role.thread == 1;
    let takes_back = role.standby_shares_core && !naps;
    let patience_ns = if takes_back { 0 } else { PATIENCE_NS };
    let mut contender = Contender::new(lead, role.thread, patience_ns);
    let (mut before_ns, mut resumption) = (clock::now_ns(), Resumption::default());
    let (mut activity, mut next_look_ns) = (Activity::Waiting, 0);
    loop {
        let now_ns = clock::now_ns();
        let start_ns = std::mem::replace(&mut before_ns, now_ns);
        let length_ns = now_ns - start_ns;
        if activity == Activity::Working {
            resumption = Resumption { worked_ns: length_ns, ..Resumption::default() };
        } else if length_ns > Wait::STALL_NS {
            resumption.stalled_ns += length_ns;
        }
        if activity == Activity::Working || length_ns > SHORTEST_STALL_NS && !naps {
            let was_taken_over = activity == Activity::Waiting && lead.leader() != role.thread;
            log.note(Stall { thread: role.thread, start_ns, length_ns, activity, was_taken_over });
        }
        if now_ns < next_look_ns {
            std::hint::spin_loop();
            continue;
        }
        let work = |state: &mut T, has_taken_lead: bool| {
            // A standby that gives the lead back has not stalled.
            let since = if has_taken_lead && takes_back { Resumption::default() } else { resumption };
            state.advance(Resumption { now_ns, is_takeover: has_taken_lead && !takes_back, ..since })
        };
        activity = match contender.look(now_ns, |watch| watches.read(watch), work) {
            Look::Ended => return,
            Look::Worked => Activity::Working,
            Look::Waited => {
                warmer.warm();
                Activity::Waiting
            }
            Look::StoodBy => {
                next_look_ns = now_ns + LOOK_EVERY_NS;
                Activity::StandingBy
            }
        };
        if naps && activity == Activity::StandingBy {
            std::thread::sleep(NAP);
        } else if naps && activity == Activity::Waiting {
            std::thread::yield_now();
        }
    }
}
