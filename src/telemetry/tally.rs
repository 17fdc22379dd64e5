//! Counts and latencies, in constant memory.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::config::MOST_PARTS;
use crate::realtime::{Fate, Tick, Trip};

/// What became of a loop's frames. Each offered frame is in exactly one of the other four counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// The frames that the camera gave.
    pub offered: u64,
    /// The frames whose command came by the deadline.
    pub on_time: u64,
    /// The frames whose command came after the deadline, or never.
    pub late: u64,
    /// The frames that a newer frame had replaced before the loop got to them.
    pub skipped: u64,
    /// The frames that were overwritten or abandoned while they were being read.
    pub torn: u64,
}

impl Counts {
    pub(crate) fn add(&mut self, tick: &Tick, deadline_ns: u64) {
        self.offered += tick.skipped + u64::from(tick.has_frame());
        self.skipped += tick.skipped;
        match tick.latency_ns() {
            Some(latency_ns) if latency_ns <= deadline_ns => self.on_time += 1,
            _ if tick.fate == Fate::Torn => self.torn += 1,
            _ => self.late += u64::from(tick.has_frame()),
        }
    }

    /// The frames that were not on time.
    pub fn misses(&self) -> u64 {
        self.offered - self.on_time
    }

    /// Frames that the loop took.
    pub(crate) fn taken(&self) -> u64 {
        self.offered - self.skipped
    }
}

/// Percentiles of some times, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Percentiles {
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p999: f64,
    /// The longest time.
    pub max: f64,
}

impl std::fmt::Display for Percentiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "p50 {:.1}  p99 {:.1}  p99.9 {:.1}  max {:.1} µs", self.p50, self.p99, self.p999, self.max)
    }
}

/// A distribution of times. A quantile is rounded up, by at most a thousandth; the extremes are exact.
#[derive(Clone, Debug)]
pub struct Durations {
    histogram: Histogram<u64>,
    min_ns: u64,
    max_ns: u64,
}

impl Default for Durations {
    fn default() -> Self {
        const HOUR_NS: u64 = 3_600_000_000_000;
        Self {
            histogram: Histogram::new_with_max(HOUR_NS, 3).expect("the bounds are valid"),
            min_ns: u64::MAX,
            max_ns: 0,
        }
    }
}

impl Durations {
    pub fn add(&mut self, ns: u64) {
        self.histogram.saturating_record(ns);
        self.min_ns = self.min_ns.min(ns);
        self.max_ns = self.max_ns.max(ns);
    }

    pub fn merge(&mut self, other: &Self) {
        self.histogram.add(&other.histogram).expect("the bounds are the same");
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
    }

    /// Returns a histogram with logarithmic bins, from the first bin that holds a time to the last.
    pub fn bars(&self, per_decade: u32) -> Vec<Bar> {
        let bin = |ns: u64| ((ns.max(1) as f64).log10() * f64::from(per_decade)) as usize;
        let edge_us = |bin: usize| 10f64.powf(bin as f64 / f64::from(per_decade) - 3.0);
        let mut counts = vec![0; bin(self.max_ns) + 1];
        for step in self.histogram.iter_recorded() {
            counts[bin(step.value_iterated_to().min(self.max_ns))] += step.count_at_value();
        }
        let used = counts.into_iter().enumerate().skip_while(|&(_, frames)| frames == 0);
        used.map(|(bin, frames)| Bar { from_us: edge_us(bin), to_us: edge_us(bin + 1), frames }).collect()
    }

    pub fn count(&self) -> u64 {
        self.histogram.len()
    }

    /// Returns the time at a quantile from 0 to 1, or zero if there are no times.
    pub fn quantile_us(&self, quantile: f64) -> f64 {
        let ns = if quantile == 0.0 { self.min_ns } else { self.histogram.value_at_quantile(quantile) };
        ns.min(self.max_ns) as f64 / 1e3
    }

    /// The mean and the standard deviation.
    pub fn moments_us(&self) -> (f64, f64) {
        (self.histogram.mean() / 1e3, self.histogram.stdev() / 1e3)
    }

    pub fn percentiles(&self) -> Percentiles {
        let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|quantile| self.quantile_us(quantile));
        Percentiles { p50, p99, p999, max }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bar {
    pub from_us: f64,
    pub to_us: f64,
    pub frames: u64,
}

/// The counts and latencies of a run so far.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub counts: Counts,
    pub latency: Durations,
    pub takeovers: u64,
    /// How often each camera has been late, and for how many frames each sensor has been dark, and left out.
    pub late: [u64; MOST_PARTS],
    pub dark: [u64; MOST_PARTS],
    pub left_out: [u64; MOST_PARTS],
    pub last: Option<Tick>,
    /// The run's first trip, even if it has been reset.
    pub first_trip: Option<Trip>,
    /// When the first frame and the last were seen.
    span_ns: Option<(u64, u64)>,
}

impl Tally {
    pub fn add(&mut self, tick: &Tick, deadline_ns: u64) {
        self.counts.add(tick, deadline_ns);
        self.takeovers += u64::from(tick.takeovers);
        for (counts, parts) in [
            (&mut self.late, tick.parts.late),
            (&mut self.dark, tick.health.dark_sensors),
            (&mut self.left_out, tick.parts.left_out),
        ] {
            counts.iter_mut().enumerate().for_each(|(part, count)| *count += u64::from(parts >> part & 1));
        }
        if let Some(latency_ns) = tick.latency_ns() {
            self.latency.add(latency_ns);
        }
        if tick.has_frame() {
            self.span_ns.get_or_insert((tick.times.start_ns(), 0)).1 = tick.times.start_ns();
        }
        self.last = Some(*tick);
        self.first_trip = self.first_trip.or(tick.trip);
    }

    /// The rate at which frames were really offered.
    pub fn rate_hz(&self) -> Option<f64> {
        let (first_ns, last_ns) = self.span_ns.filter(|(first_ns, last_ns)| last_ns > first_ns)?;
        Some((self.counts.offered - 1) as f64 * 1e9 / (last_ns - first_ns) as f64)
    }
}
