//! What each of the loop's threads notes of its own stalls, for another thread to explain.
//!
//! Real-time contract: the ring is made and touched beforehand. A stall that finds it full is dropped.

use std::time::Duration;

use ringbuf::traits::{Consumer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};
use serde::{Deserialize, Serialize};

/// A thread notes no stall that is shorter than this.
pub const SHORTEST_STALL_NS: u64 = 50_000;
const RING: usize = 4096;
/// The longest usual work is forgotten over about this many periods.
const MEMORY_PERIODS: f64 = 64.0;

/// What a thread was doing when it stalled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    /// The other thread had the lead.
    StandingBy,
    /// It led, and waited for a frame, for rows or for the engine.
    #[default]
    Waiting,
    /// It led, and was in the middle of a step, where the lead cannot change hands.
    Working,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stall {
    pub thread: usize,
    pub start_ns: u64,
    pub length_ns: u64,
    pub activity: Activity,
    /// Whether the other thread took the lead from it meanwhile.
    pub was_taken_over: bool,
}

impl Stall {
    pub fn end_ns(&self) -> u64 {
        self.start_ns + self.length_ns
    }
}

pub struct StallLog {
    ring: HeapProd<Stall>,
    memory_ns: f64,
    /// How long the longest of the recent pieces of work took, and when the last piece began.
    usual_work_ns: f64,
    last_work_ns: u64,
}

pub type StallReader = HeapCons<Stall>;

pub fn stall_log(period: Duration) -> (StallLog, StallReader) {
    let (mut ring, mut reader) = HeapRb::new(RING).split();
    ring.push_iter(std::iter::repeat(Stall::default()));
    reader.clear();
    let memory_ns = MEMORY_PERIODS * period.as_nanos() as f64;
    (StallLog { ring, memory_ns, usual_work_ns: 0.0, last_work_ns: 0 }, reader)
}

impl StallLog {
    /// Notes a time in which the thread did not read the clock. Work counts as a stall only if it took much longer
    /// than the thread's work usually does.
    #[inline]
    pub fn note(&mut self, stall: Stall) {
        if stall.activity == Activity::Working {
            let since_ns = stall.start_ns - std::mem::replace(&mut self.last_work_ns, stall.start_ns);
            // A thread that has stood by for long still remembers.
            self.usual_work_ns *= 1.0 - (since_ns as f64 / self.memory_ns).min(1.0 / MEMORY_PERIODS);
            let longest_ns = 1.25 * self.usual_work_ns + SHORTEST_STALL_NS as f64;
            self.usual_work_ns = self.usual_work_ns.max(longest_ns.min(stall.length_ns as f64));
            if stall.length_ns as f64 <= longest_ns {
                return;
            }
        }
        _ = self.ring.try_push(stall);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_a_stall_only_if_it_is_much_longer_than_usual() {
        let (mut log, mut reader) = stall_log(Duration::from_micros(500));
        for frame in 0..1000 {
            let long_us = if frame == 900 { 490 } else { 300 };
            for (at_us, length_us) in [(0, 1), (5, long_us)] {
                let (start_ns, length_ns) = (1000 * (500 * frame + at_us), 1000 * length_us);
                log.note(Stall { start_ns, length_ns, activity: Activity::Working, ..Stall::default() });
            }
        }
        let frames: Vec<_> = reader.pop_iter().map(|stall| stall.start_ns / 500_000).collect();
        // It takes a few frames to learn what is usual.
        assert_eq!(frames, [0, 1, 2, 3, 900]);
    }
}
