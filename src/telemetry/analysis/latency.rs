//! A distribution of latencies that can be pooled with others.

use hdrhistogram::Histogram;

use crate::telemetry::Percentiles;

const BINS_PER_DECADE: f64 = 20.0;

/// A percentile is rounded up, by at most a thousandth; the maximum is exact.
#[derive(Clone, Debug)]
pub struct Latencies {
    histogram: Histogram<u64>,
    max_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bar {
    pub from_us: f64,
    pub to_us: f64,
    pub frames: u64,
}

impl Default for Latencies {
    fn default() -> Self {
        const HOUR_NS: u64 = 3_600_000_000_000;
        Self { histogram: Histogram::new_with_max(HOUR_NS, 3).expect("the bounds are valid"), max_ns: 0 }
    }
}

impl Latencies {
    pub fn add(&mut self, ns: u64) {
        self.histogram.saturating_record(ns);
        self.max_ns = self.max_ns.max(ns);
    }

    pub fn merge(&mut self, other: &Self) {
        self.histogram.add(&other.histogram).expect("the bounds are the same");
        self.max_ns = self.max_ns.max(other.max_ns);
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let us = |quantile| self.histogram.value_at_quantile(quantile).min(self.max_ns) as f64 / 1e3;
        let max = self.max_ns as f64 / 1e3;
        (!self.histogram.is_empty()).then(|| Percentiles {
            p50: us(0.5),
            p99: us(0.99),
            p999: us(0.999),
            max,
        })
    }

    /// Logarithmic bins, from the first that has a frame to the last.
    pub fn bars(&self) -> Vec<Bar> {
        let bin = |ns: u64| ((ns.max(1) as f64).log10() * BINS_PER_DECADE) as usize;
        let edge_us = |bin: usize| 10f64.powf(bin as f64 / BINS_PER_DECADE - 3.0);
        let mut counts = vec![0; bin(u64::MAX) + 1];
        for step in self.histogram.iter_recorded() {
            counts[bin(step.value_iterated_to().min(self.max_ns))] += step.count_at_value();
        }
        counts.truncate(counts.iter().rposition(|&frames| frames > 0).map_or(0, |last| last + 1));
        let used = counts.into_iter().enumerate().skip_while(|&(_, frames)| frames == 0);
        used.map(|(bin, frames)| Bar { from_us: edge_us(bin), to_us: edge_us(bin + 1), frames }).collect()
    }
}
