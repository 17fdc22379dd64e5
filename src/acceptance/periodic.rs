//! Finds stalls that come at even intervals, in constant memory.

use std::collections::VecDeque;

use super::report::{Party, Periodic};
use crate::sorting::Sort;

/// How many of the largest stalls are kept, and how many of the latest.
const KEPT: usize = 512;
const FEWEST_STALLS: usize = 5;

#[derive(Clone, Copy)]
pub struct Stall {
    pub time_us: f64,
    pub size_us: f64,
    pub party: Party,
}

/// The largest stalls and the latest ones. Rare large stalls show among the former, and frequent small ones
/// among the latter.
#[derive(Default)]
pub struct Stalls {
    largest: Vec<Stall>,
    latest: VecDeque<Stall>,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

impl Stalls {
    pub fn add(&mut self, stall: Stall) {
        self.largest.insert(self.largest.partition_point(|kept| kept.size_us >= stall.size_us), stall);
        self.largest.truncate(KEPT);
        self.latest.push_back(stall);
        self.latest.drain(..self.latest.len().saturating_sub(KEPT));
    }

    /// Returns the periodic patterns among the stalls. A stall is seen only when it delays a frame, so its
    /// time is known to about one `frame_us`.
    pub fn periodic(&self, frame_us: f64) -> Vec<Periodic> {
        let mut latest = Vec::from(self.latest.clone());
        latest.order_by(|a, b| b.size_us.total_cmp(&a.size_us));
        let mut found: Vec<Periodic> = Vec::new();
        for (stalls, party) in [&self.largest, &latest].into_iter().flat_map(|stalls| {
            [Party::Host, Party::Engine, Party::Mirror, Party::Source].map(|party| (stalls, party))
        }) {
            let party_stalls: Vec<Stall> =
                stalls.iter().copied().filter(|stall| stall.party == party).collect();
            // Only the largest n stalls are examined, for ever smaller n, because smaller stalls at random
            // times would hide a period.
            let counts = std::iter::successors(Some(party_stalls.len()), |count| Some(count * 3 / 4))
                .take_while(|&count| count >= FEWEST_STALLS);
            for new in counts.filter_map(|count| find_period(&party_stalls[..count], frame_us)) {
                if !found
                    .iter()
                    .any(|known| known.blame == party && (known.period_ms / new.period_ms - 1.0).abs() < 0.1)
                {
                    found.push(new);
                }
            }
        }
        found
    }
}

fn find_period(stalls: &[Stall], frame_us: f64) -> Option<Periodic> {
    let mut times: Vec<f64> = stalls.iter().map(|stall| stall.time_us).collect();
    times.sort_by(f64::total_cmp);
    let intervals: Vec<f64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let typical = median(intervals.clone());
    let even: Vec<f64> = intervals
        .iter()
        .copied()
        .filter(|interval| (interval - typical).abs() <= (1.1 * frame_us).max(0.01 * typical))
        .collect();
    if typical < 7.5 * frame_us || even.len() < FEWEST_STALLS - 1 || 10 * even.len() < 7 * intervals.len() {
        return None;
    }
    let (period_ms, blame) = (even.iter().sum::<f64>() / even.len() as f64 / 1e3, stalls[0].party);
    let size_us = median(stalls.iter().map(|stall| stall.size_us).collect());
    let near = |ms: f64| blame == Party::Host && (period_ms / ms - 1.0).abs() < 0.03;
    let suspect = match () {
        () if near(1000.0) && size_us > 10_000.0 => Some("real-time throttling"),
        () if near(1000.0) => Some("the kernel's once-a-second housekeeping"),
        () if near(100.0) && size_us > 1000.0 => Some("a container's CPU quota"),
        () if near(4.0) || near(10.0) => Some("the kernel's timer tick"),
        () => None,
    };
    Some(Periodic { period_ms, count: even.len() + 1, size_us, blame, suspect: suspect.map(String::from) })
}
