//! Explains the stalls of the loop's threads, in constant memory: what caused each, and what it cost.
//!
//! A thread tells of a stall only when it runs again, and the misses are known only when the loop has caught up.
//! So both are kept for a moment, and matched once neither can have more to come.

mod scheduler;

use scheduler::{Census, ThreadHistory, likeliest};

use super::report::{ExplainedStall, StallCause, StallSummary, Unhelped};
use crate::realtime::{Activity, SHORTEST_STALL_NS, Stall, System, ThreadPlace, Tick};

/// How many of the worst stalls a report lists.
const LISTED: usize = 200;
/// Misses are matched with a stall once they are this old, and a stall is closed once it is twice as old.
const SETTLING_NS: u64 = 200_000_000;
/// The tasks are counted at least this often, so that the time that one has run since is telling.
const CENSUS_EVERY_NS: u64 = 2_000_000_000;
/// After a census, the next waits this many times as long as that one took.
const CENSUS_REST: u64 = 10;

/// Frames in a row that missed, from when the first was published until the loop had caught up.
struct Misses {
    count: u64,
    from_ns: u64,
    to_ns: u64,
}

struct OpenStall {
    stall: Stall,
    /// Whether the task that had its core is still to be looked for.
    lacks_task: bool,
    explained: ExplainedStall,
}

fn overlap_ns(stall: &Stall, from_ns: u64, to_ns: u64) -> u64 {
    stall.end_ns().min(to_ns).saturating_sub(stall.start_ns.max(from_ns))
}

pub struct StallExplainer {
    system: System,
    threads: Vec<ThreadPlace>,
    histories: Vec<ThreadHistory>,
    census: Census,
    /// When the last census ended, and how long it took.
    census_ns: (u64, u64),
    period_ns: u64,
    /// When the first measured frame came. Earlier stalls belong to the warm-up.
    origin_ns: Option<u64>,
    last_frame_ns: u64,
    worked_ns: u64,
    misses: Vec<Misses>,
    open: Vec<OpenStall>,
    summary: StallSummary,
}

impl StallExplainer {
    pub fn new(system: System, threads: Vec<ThreadPlace>, period_ns: u64) -> Self {
        Self {
            system,
            histories: threads.iter().map(|thread| ThreadHistory::new(thread.id)).collect(),
            threads,
            census: Census::default(),
            census_ns: (0, 0),
            period_ns,
            origin_ns: None,
            last_frame_ns: 0,
            worked_ns: 0,
            misses: Vec::new(),
            open: Vec::new(),
            summary: StallSummary { shortest_us: SHORTEST_STALL_NS as f64 / 1e3, ..StallSummary::default() },
        }
    }

    /// Takes a measured turn, which had this many misses.
    pub fn add_turn(&mut self, Tick { skipped, times, worked_ns, .. }: &Tick, misses: u64) {
        let from_ns = times.start_ns().saturating_sub(skipped * self.period_ns);
        self.origin_ns.get_or_insert(from_ns);
        self.last_frame_ns = times.sent_ns.max(times.answered_ns).max(times.noticed_ns);
        self.worked_ns += worked_ns;
        if misses > 0 {
            self.misses.push(Misses { count: misses, from_ns, to_ns: self.last_frame_ns });
        }
    }

    /// Takes the stalls that have ended since the last call, and asks the scheduler about them. Call it often.
    pub fn add_stalls(&mut self, stalls: Vec<Stall>, clock_ns: impl Fn() -> u64) {
        let now_ns = clock_ns();
        self.histories.iter_mut().for_each(|history| history.sample(&self.system, &clock_ns));
        for stall in stalls {
            let (cause, was_displaced) = self.histories[stall.thread].cause_of(&stall);
            let core = self.threads[stall.thread].core;
            let explained = ExplainedStall {
                time_s: 0.0,
                length_us: stall.length_ns as f64 / 1e3,
                core,
                activity: stall.activity,
                cause,
                task: None,
                taken_over: stall.was_taken_over,
                misses: 0,
                unhelped: None,
            };
            self.open.push(OpenStall { stall, lacks_task: was_displaced && core.is_some(), explained });
        }
        let (ended_ns, took_ns) = self.census_ns;
        let rested_ns = now_ns.saturating_sub(ended_ns);
        let is_wanted = rested_ns >= CENSUS_EVERY_NS || self.open.iter().any(|open| open.lacks_task);
        if is_wanted && rested_ns >= CENSUS_REST * took_ns {
            self.name_tasks();
            self.census_ns = (clock_ns(), clock_ns() - now_ns);
        }
        self.settle(now_ns);
    }

    fn name_tasks(&mut self) {
        let ours: Vec<i32> = self.threads.iter().map(|thread| thread.id).collect();
        let tasks = self.census.retake(&self.system, &ours);
        for OpenStall { stall, lacks_task, explained } in &mut self.open {
            if std::mem::take(lacks_task) {
                explained.task = explained
                    .core
                    .and_then(|core| likeliest(&tasks, core, stall))
                    .map(|task| task.name.clone());
            }
        }
    }

    /// Charges the misses that are old enough to the stall of a leader that they overlap most, and closes the stalls
    /// that are old enough.
    fn settle(&mut self, now_ns: u64) {
        let old: Vec<_> = self.misses.extract_if(.., |misses| misses.to_ns + SETTLING_NS <= now_ns).collect();
        for Misses { count, from_ns, to_ns } in old {
            let overlaps = self
                .open
                .iter()
                .map(|open| &open.stall)
                .enumerate()
                .filter(|(_, stall)| stall.activity != Activity::StandingBy);
            let most = overlaps.map(|(index, stall)| (overlap_ns(stall, from_ns, to_ns), index)).max();
            let Some((1.., index)) = most else { continue };
            let unhelped = self.why_unhelped(&self.open[index].stall);
            self.open[index].explained.misses += count;
            self.open[index].explained.unhelped = Some(unhelped);
            *self.summary.misses.entry(unhelped).or_default() += count;
        }
        let is_closed =
            |open: &mut OpenStall| !open.lacks_task && open.stall.end_ns() + 2 * SETTLING_NS <= now_ns;
        let closed: Vec<_> = self.open.extract_if(.., is_closed).collect();
        closed.into_iter().for_each(|open| self.close(open));
    }

    fn why_unhelped(&self, stall: &Stall) -> Unhelped {
        let others = self.open.iter().map(|open| &open.stall).filter(|other| other.thread != stall.thread);
        match stall.activity {
            _ if self.threads.len() < 2 => Unhelped::NoStandby,
            Activity::Working => Unhelped::LeaderWasWorking,
            _ if others.into_iter().any(|other| overlap_ns(other, stall.start_ns, stall.end_ns()) > 0) => {
                Unhelped::BothStalled
            }
            _ if self.threads[1].core.is_none() => Unhelped::StandbyHadNoCore,
            _ => Unhelped::TooLittleTime,
        }
    }

    fn close(&mut self, OpenStall { stall, mut explained, .. }: OpenStall) {
        let Some(origin_ns) = self.origin_ns.filter(|&origin_ns| stall.end_ns() > origin_ns) else { return };
        explained.time_s = stall.start_ns.saturating_sub(origin_ns) as f64 / 1e9;
        let StallSummary { switched_out, core_stood_still, unknown, worst, .. } = &mut self.summary;
        *match explained.cause {
            StallCause::SwitchedOut => switched_out,
            StallCause::CoreStoodStill => core_stood_still,
            StallCause::Unknown => unknown,
        } += 1;
        let place = worst.partition_point(|other| {
            (other.misses, other.length_us) >= (explained.misses, explained.length_us)
        });
        worst.insert(place, explained);
        worst.truncate(LISTED);
    }

    pub fn finish(mut self) -> StallSummary {
        if self.open.iter().any(|open| open.lacks_task) {
            self.name_tasks();
        }
        self.settle(u64::MAX);
        let measured_ns = self.origin_ns.map_or(0, |origin_ns| self.last_frame_ns.saturating_sub(origin_ns));
        StallSummary {
            working_share: (self.worked_ns as f64 / measured_ns.max(1) as f64).min(1.0),
            ..self.summary
        }
    }
}

#[cfg(test)]
mod tests;
