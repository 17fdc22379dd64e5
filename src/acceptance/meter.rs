//! Turns the loop's ticks into the figures of a report, in constant memory. It reads no clock.

use super::blame::{BlameAssessor, source_late_ns, stages};
use super::periodic::{Stall, Stalls};
use super::report::{BadFrame, Histogram, MissesBy, Party, Periodic, Source, Spread, Stages, Timeline};
use crate::config::Config;
use crate::realtime::{Tick, Times};
use crate::telemetry::{Durations, Tally};

const WORST: usize = 20;
const BINS_PER_DECADE: u32 = 40;
const TIME_BINS: usize = 600;
/// A frame must exceed the usual latency by more than this to count as a stall.
const STALL_US: f64 = 5.0;

#[derive(Clone, Copy, Default)]
struct TimeBin {
    commands: u64,
    sum_us: f64,
    max_us: f64,
    misses: u64,
}

pub struct LatencyMeter {
    deadline_ns: u64,
    period_us: f64,
    /// The number of offered frames that are still to be left out as warm-up.
    warm_up_left: u64,
    assessor: BlameAssessor,
    origin_ns: Option<u64>,
    pub tally: Tally,
    pub misses_by: MissesBy,
    pub longest_miss_run: u64,
    miss_run: u64,
    pub saturated_frames: u64,
    pub duration_s: f64,
    pub interval: Durations,
    /// The last frame's times, if it made a command.
    last: Option<Times>,
    lateness: Durations,
    has_publish_time: bool,
    stages: [Durations; 9],
    /// The worst frames, worst first. Each is ranked by how long the oldest frame waited, of itself and those
    /// skipped just before it.
    worst: Vec<(f64, BadFrame)>,
    slowest: Option<BadFrame>,
    stalls: Stalls,
    bin_s: f64,
    timeline: Vec<TimeBin>,
}

impl LatencyMeter {
    /// `expected_s` is how long the measurement is meant to last.
    pub fn new(config: &Config, expected_s: f64, engine_on_host_thread: bool) -> Self {
        let period_us = 1e6 / config.r#loop.rate_hz;
        Self {
            deadline_ns: config.r#loop.deadline_ns(),
            period_us,
            warm_up_left: config.accept.warm_up_frames,
            assessor: BlameAssessor::new(period_us, engine_on_host_thread),
            origin_ns: None,
            tally: Tally::default(),
            misses_by: MissesBy::default(),
            longest_miss_run: 0,
            miss_run: 0,
            saturated_frames: 0,
            duration_s: 0.0,
            interval: Durations::default(),
            last: None,
            lateness: Durations::default(),
            has_publish_time: true,
            stages: Default::default(),
            worst: Vec::new(),
            slowest: None,
            stalls: Stalls::default(),
            bin_s: (expected_s / TIME_BINS as f64).max(4.0 * period_us / 1e6),
            timeline: Vec::new(),
        }
    }

    /// Returns the turn as it was counted, unless it had no frame or was part of the warm-up.
    pub fn add(&mut self, tick: &Tick) -> Option<Tick> {
        if !tick.has_frame() {
            return None;
        }
        let blamed = self.assessor.assess(tick);
        let skipped = tick.skipped.checked_sub(self.warm_up_left);
        self.warm_up_left = self.warm_up_left.saturating_sub(tick.skipped + 1);
        let tick = Tick { skipped: skipped?, ..*tick };

        let first_ns =
            tick.times.start_ns().saturating_sub((tick.skipped as f64 * self.period_us * 1e3) as u64);
        self.duration_s =
            tick.times.start_ns().saturating_sub(*self.origin_ns.get_or_insert(first_ns)) as f64 / 1e9;
        let misses_before = self.tally.counts.misses();
        self.tally.add(&tick, self.deadline_ns);
        let misses = self.tally.counts.misses() - misses_before;
        self.count_misses(misses, misses == tick.skipped, blamed.party);
        self.saturated_frames += u64::from(tick.health.saturated > 0);
        self.has_publish_time &= tick.latency_ns().is_none() || tick.times.published_ns.is_some();
        let late_ns = source_late_ns(&tick.times);
        if let Some(late_ns) = late_ns {
            self.lateness.add(late_ns);
        }

        let (latency_us, stages_us) = (tick.latency_ns().map(|ns| ns as f64 / 1e3), stages(&tick.times));
        self.add_to_timeline(latency_us, misses);
        let before = std::mem::replace(&mut self.last, latency_us.map(|_| tick.times));
        if latency_us.is_some() {
            // A period that the source forfeited is not the loop's jitter.
            let apart_us = |before: &Times| Some((tick.times.due_ns? - before.due_ns?) as f64 / 1e3);
            let follows = |before: &Times| {
                tick.skipped == 0 && apart_us(before).is_none_or(|us| us < 1.5 * self.period_us)
            };
            if let Some(before) = before.filter(follows) {
                self.interval.add(tick.times.sent_ns - before.sent_ns);
            }
            let Stages { pickup, engine, guard, mirror, slopes, product, output, stalled, transit } =
                stages_us;
            let parts = [pickup, engine, guard, mirror, slopes, product, output, stalled, transit];
            self.stages.iter_mut().zip(parts).for_each(|(stage, us)| stage.add((us * 1e3) as u64));
        }

        if blamed.excess_us > STALL_US.max(0.1 * blamed.usual_us)
            && !(blamed.inherited && misses_before > 0 && self.miss_run > misses)
        {
            self.stalls.add(Stall {
                time_us: self.duration_s * 1e6,
                size_us: blamed.excess_us,
                party: blamed.party,
            });
        }
        let oldest_wait_us = latency_us.unwrap_or(self.deadline_ns as f64 / 1e3 + stages_us.engine)
            + tick.skipped as f64 * self.period_us;
        let (source_late_us, blame, inherited) =
            (late_ns.unwrap_or(0) as f64 / 1e3, blamed.party, blamed.inherited);
        let (frame, time_s, skipped) = (tick.frame, self.duration_s, tick.skipped);
        let bad = BadFrame {
            frame,
            time_s,
            latency_us,
            skipped,
            misses,
            stages_us,
            source_late_us,
            blame,
            inherited,
        };
        if latency_us > self.slowest.as_ref().and_then(|slowest| slowest.latency_us) {
            self.slowest = Some(bad.clone());
        }
        self.worst
            .insert(self.worst.partition_point(|(other, _)| *other >= oldest_wait_us), (oldest_wait_us, bad));
        self.worst.truncate(WORST);
        Some(tick)
    }

    fn count_misses(&mut self, misses: u64, ends_on_time: bool, party: Party) {
        let MissesBy { source, host, engine, mirror } = &mut self.misses_by;
        *[source, host, engine, mirror][party as usize] += misses;
        self.miss_run += misses;
        self.longest_miss_run = self.longest_miss_run.max(self.miss_run);
        if ends_on_time {
            self.miss_run = 0;
        }
    }

    fn add_to_timeline(&mut self, latency_us: Option<f64>, misses: u64) {
        // A run that overruns its time ends in the last bin.
        let index = ((self.duration_s / self.bin_s) as usize).min(TIME_BINS);
        self.timeline.resize(self.timeline.len().max(index + 1), TimeBin::default());
        let bin = &mut self.timeline[index];
        bin.misses += misses;
        if let Some(latency_us) = latency_us {
            bin.commands += 1;
            bin.sum_us += latency_us;
            bin.max_us = bin.max_us.max(latency_us);
        }
    }

    pub fn source(&self) -> Source {
        let offered = self.tally.counts.offered;
        let periods = (self.duration_s * 1e6 / self.period_us).round() as u64 + u64::from(offered > 0);
        Source {
            has_publish_time: self.has_publish_time,
            rate_hz: (self.duration_s > 0.0).then(|| (offered - 1) as f64 / self.duration_s),
            forfeited: periods.saturating_sub(offered),
            lateness_us: Spread::of(&self.lateness),
        }
    }

    pub fn stages(&self) -> Stages {
        let [pickup, engine, guard, mirror, slopes, product, output, stalled, transit] =
            self.stages.each_ref().map(|stage| stage.quantile_us(0.5));
        Stages { pickup, engine, guard, mirror, slopes, product, output, stalled, transit }
    }

    pub fn worst(&self) -> Vec<BadFrame> {
        // The longest latency is listed even if long runs of skips outrank it.
        let slowest = self.slowest.iter().filter(|slowest| self.worst.iter().all(|(_, bad)| bad != *slowest));
        self.worst.iter().map(|(_, bad)| bad).chain(slowest).cloned().collect()
    }

    pub fn periodic(&self) -> Vec<Periodic> {
        self.stalls.periodic(self.period_us)
    }

    pub fn histogram(&self) -> Histogram {
        let bars = self.tally.latency.bars(BINS_PER_DECADE);
        let edges_us = bars.iter().map(|bar| bar.from_us).chain(bars.last().map(|bar| bar.to_us)).collect();
        Histogram { edges_us, counts: bars.iter().map(|bar| bar.frames).collect() }
    }

    pub fn timeline(&self) -> Timeline {
        let times = |value: fn(&TimeBin) -> f64| {
            self.timeline.iter().map(|bin| (bin.commands > 0).then(|| value(bin))).collect()
        };
        Timeline {
            bin_s: self.bin_s,
            max_us: times(|bin| bin.max_us),
            mean_us: times(|bin| bin.sum_us / bin.commands as f64),
            misses: self.timeline.iter().map(|bin| bin.misses).collect(),
        }
    }
}
