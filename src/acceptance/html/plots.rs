//! The histogram, the exceedance curve and the timeline.

use crate::acceptance::report::{Histogram, Report};
use crate::page::{Axis, Chart, Colour, Html, Series, significant};

fn deadline(report: &Report) -> String {
    format!("deadline, {} µs", significant(report.deadline_us, 9))
}

/// Returns each bin's lower edge, upper edge and count.
fn bins(histogram: &Histogram) -> impl Iterator<Item = (f64, f64, f64)> {
    histogram
        .edges_us
        .windows(2)
        .zip(&histogram.counts)
        .map(|(edges, &count)| (edges[0], edges[1], count as f64))
}

/// Returns, for each bin, the share of `frames` that lie in it or above it. Frames that are in no bin count
/// as above. The share is exact at the bin's lower edge, and errs on the slow side within the bin.
pub fn exceedance(histogram: &Histogram, frames: u64) -> Vec<(f64, f64, f64)> {
    let mut left = frames as f64;
    let step = |(from, to, count)| {
        let share = left / frames as f64;
        left -= count;
        (from, to, share)
    };
    bins(histogram).map(step).collect()
}

pub fn distribution(html: &mut Html, report: &Report) {
    let (histogram, offered) = (&report.histogram, report.frames.offered);
    let commands: u64 = histogram.counts.iter().sum();
    if commands == 0 {
        return;
    }
    let chart = |title, y| {
        Chart::new(title, Axis::log("latency (µs)"), y).vertical(report.deadline_us, deadline(report)).half()
    };
    let (late, early): (Vec<_>, Vec<_>) = bins(histogram).partition(|bin| bin.0 >= report.deadline_us);
    // The room over the bars is for the deadline's label.
    let tallest = bins(histogram).map(|bin| bin.2).fold(1.0, f64::max);
    let mut counts =
        chart("Histogram", Axis::log("frames in the bin").including(1.0).including(2.0 * tallest));
    for (name, bins, colour) in
        [("frames", early, Colour::Blue), ("wholly past the deadline", late, Colour::Red)]
    {
        if !bins.is_empty() {
            counts = counts.with(Series::bars(name, bins).colour(colour));
        }
    }
    let mut tail = chart("Exceedance", Axis::log("share that took longer").including(0.1))
        .with(Series::steps("frames with a command", exceedance(histogram, commands)));
    if offered > commands {
        tail = tail
            .with(Series::steps("all frames offered", exceedance(histogram, offered)).colour(Colour::Red));
    }
    html.columns(|html| _ = html.chart(&counts).chart(&tail));
}

pub fn timeline(html: &mut Html, report: &Report) {
    let timeline = &report.timeline;
    if timeline.misses.is_empty() {
        return;
    }
    let length_s = timeline.bin_s * timeline.misses.len() as f64;
    let (unit, unit_s) =
        [("h", 3600.0), ("min", 60.0)].into_iter().find(|unit| length_s > 6.0 * unit.1).unwrap_or(("s", 1.0));
    let time = |bin: usize| (bin as f64 + 0.5) * timeline.bin_s / unit_s;
    let line = |name, values: &[Option<f64>]| {
        Series::line(name, values.iter().enumerate().map(|(bin, us)| (time(bin), us.unwrap_or(f64::NAN))))
    };
    let (bin, bin_unit) =
        if timeline.bin_s < 1.0 { (timeline.bin_s * 1e3, "ms") } else { (timeline.bin_s, "s") };
    let title = format!("Latency over time, in bins of {} {bin_unit}", significant(bin, 3));
    let latency = Axis::log("latency (µs)").including(1.3 * report.deadline_us);
    let mut chart = Chart::new(title, Axis::linear(format!("time ({unit})")).including(0.0), latency)
        .with(line("mean", &timeline.mean_us).colour(Colour::Grey))
        .with(line("maximum", &timeline.max_us).colour(Colour::Blue))
        .horizontal(report.deadline_us, deadline(report));
    // A skipped frame has no latency, so misses get a row of their own, over everything else.
    let highest_us = timeline.max_us.iter().flatten().copied().fold(report.deadline_us, f64::max);
    let lowest_us = timeline.mean_us.iter().flatten().copied().fold(report.deadline_us, f64::min);
    let row = highest_us * (highest_us / lowest_us).max(2.0).powf(0.15);
    let missed: Vec<_> = timeline
        .misses
        .iter()
        .enumerate()
        .filter(|(_, misses)| **misses > 0)
        .map(|(bin, _)| (time(bin), row))
        .collect();
    if !missed.is_empty() {
        chart =
            chart.with(Series::points("bin with a miss (marked along the top)", missed).colour(Colour::Red));
    }
    html.chart(&chart);
}
