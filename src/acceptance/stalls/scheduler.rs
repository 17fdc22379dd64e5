//! Asks the kernel's scheduler what became of a thread, and which task had its core.
//!
//! All of it is read from `/proc` by the thread that collects the ticks, so it costs the loop nothing.

use std::collections::{HashMap, VecDeque};

use crate::acceptance::report::StallCause;
use crate::realtime::{Stall, System};

/// How many samples of a thread are kept. They are taken about every 10 ms.
const SAMPLES_KEPT: usize = 2000;

/// What the scheduler has counted for a thread since it started.
#[derive(Clone, Copy)]
struct Sample {
    /// The counts were read at some moment between these two times.
    from_ns: u64,
    to_ns: u64,
    /// How long the thread has been ready to run while something else had its core.
    kept_waiting_ns: u64,
    /// How often it has given up its core by itself, as for a page fault, a blocking call or a SIGSTOP.
    sleeps: u64,
}

/// Returns how long a task has run, and how long it has been kept waiting.
fn schedstat(system: &System, task: &str) -> Option<(u64, u64)> {
    let text = system.read(&format!("{task}/schedstat"))?;
    let mut numbers = text.split_whitespace().map(|number| number.parse().ok());
    // A kernel that counts nothing gives zeros.
    numbers.next()?.zip(numbers.next()?).filter(|&counts| counts != (0, 0))
}

/// The recent history of one of the loop's threads.
pub struct ThreadHistory {
    folder: String,
    samples: VecDeque<Sample>,
}

impl ThreadHistory {
    pub fn new(thread_id: i32) -> Self {
        Self { folder: format!("proc/self/task/{thread_id}"), samples: VecDeque::new() }
    }

    pub fn sample(&mut self, system: &System, clock_ns: impl Fn() -> u64) {
        let read = || {
            let from_ns = clock_ns();
            let status = system.read(&format!("{}/status", self.folder))?;
            let sleeps = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?;
            Some(Sample {
                from_ns,
                kept_waiting_ns: schedstat(system, &self.folder)?.1,
                sleeps: sleeps.trim().parse().ok()?,
                to_ns: clock_ns(),
            })
        };
        self.samples.extend(read());
        self.samples.drain(..self.samples.len().saturating_sub(SAMPLES_KEPT));
    }

    /// Returns the cause of a stall that ended before the last sample, and whether another task had the core.
    pub fn cause_of(&self, stall: &Stall) -> (StallCause, bool) {
        let before = self.samples.iter().rev().find(|sample| sample.to_ns <= stall.start_ns);
        let after = self.samples.iter().find(|sample| sample.from_ns >= stall.end_ns());
        let Some((before, after)) = before.zip(after) else { return (StallCause::Unknown, false) };
        let was_displaced =
            2 * after.kept_waiting_ns.saturating_sub(before.kept_waiting_ns) >= stall.length_ns;
        let cause = if was_displaced || after.sleeps > before.sleeps {
            StallCause::SwitchedOut
        } else {
            StallCause::CoreStoodStill
        };
        (cause, was_displaced)
    }
}

/// A task that has run since the last census.
pub struct ActiveTask {
    pub name: String,
    /// The core on which it ran last.
    pub core: usize,
    pub ran_ns: u64,
}

/// How long each task that this process can see has run.
#[derive(Default)]
pub struct Census(HashMap<i32, u64>);

impl Census {
    /// Counts again, and returns the tasks that have run since the last count, but for those in `ours`.
    pub fn retake(&mut self, system: &System, ours: &[i32]) -> Vec<ActiveTask> {
        let (earlier, mut active) = (std::mem::take(&mut self.0), Vec::new());
        for process in system.numbered("proc") {
            for id in
                system.numbered(&format!("proc/{process}/task")).into_iter().filter(|id| !ours.contains(id))
            {
                let folder = format!("proc/{process}/task/{id}");
                let Some((total_ns, _)) = schedstat(system, &folder) else { continue };
                self.0.insert(id, total_ns);
                let ran_ns = total_ns.saturating_sub(earlier.get(&id).copied().unwrap_or(0));
                if ran_ns > 0
                    && let Some((name, core)) = name_and_core(system, &folder)
                {
                    active.push(ActiveTask {
                        name: format!("{} (pid {process})", name.escape_debug()),
                        core,
                        ran_ns,
                    });
                }
            }
        }
        active
    }
}

fn name_and_core(system: &System, task: &str) -> Option<(String, usize)> {
    let stat = system.read(&format!("{task}/stat"))?;
    // The name may hold any character. The core is field 39, and the fields after the name begin with field 3.
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
    Some((name.into(), fields.split_whitespace().nth(39 - 3)?.parse().ok()?))
}

/// Finds the task that most likely had `core` during a stall: of those that last ran there, and for long enough,
/// the one whose time is nearest to the stall's.
pub fn likeliest<'a>(tasks: &'a [ActiveTask], core: usize, stall: &Stall) -> Option<&'a ActiveTask> {
    let candidates = tasks.iter().filter(|task| task.core == core && 2 * task.ran_ns >= stall.length_ns);
    candidates.min_by_key(|task| task.ran_ns.abs_diff(stall.length_ns))
}
