//! The counts and the percentiles, with what they mean.

use super::{counted, us};
use crate::acceptance::report::{Report, Spread};
use crate::page::{Html, Table, grouped, significant};

pub fn frames(html: &mut Html, report: &Report) {
    let frames = report.frames;
    let [offered, on_time, late, skipped, torn] =
        [frames.offered, frames.on_time, frames.late, frames.skipped, frames.torn].map(grouped);
    let misses = match frames.misses() {
        0 => "none".into(),
        misses => format!(
            "{} ({}% of those offered); the longest run of them was {}",
            grouped(misses),
            significant(100.0 * misses as f64 / frames.offered as f64, 3),
            counted(report.longest_miss_run, "frame")
        ),
    };
    let warm_up =
        format!("{}, set aside before the measurement begins", counted(report.warm_up_frames, "frame"));
    html.section("Frames", |html| {
        let sum = format!("{offered} offered = {on_time} on time + {late} late + {skipped} skipped + {torn} torn");
        html.element("p", "sum", sum)
            .fields([("misses", misses), ("what the count proves", proof(report)), ("warm-up", warm_up)])
            .note(
                "Every frame that is not on time is a miss. Late: its command came after the deadline, or never. \
                 Skipped: a newer frame was there before the loop got to it. Torn: it was overwritten or \
                 abandoned while it was being read.",
            );
    });
}

fn proof(report: &Report) -> String {
    let Some(bound) = report.miss_rate_bound else { return "nothing: no frame was measured".into() };
    if bound >= 1.0 {
        return "nothing: it sets no bound on the chance of a miss".into();
    }
    // The chance is rounded up and the odds down, so that neither claims more than the bound does.
    let last_digit = 10f64.powf(bound.log10().floor() - 2.0);
    let odds =
        if bound <= 0.1 { format!(" (1 in {})", grouped((1.0 / bound) as u64)) } else { String::new() };
    let doubt = if report.longest_miss_run > 1 { " Here they came in runs, so they were not." } else { "" };
    format!(
        "With 95% confidence, the chance that a frame misses is below {}{odds}. This assumes that misses are \
         independent, and that conditions stay as in this run.{doubt}",
        significant((bound / last_digit).ceil() * last_digit, 3)
    )
}

fn spreads(html: &mut Html, rows: &[(&str, Option<Spread>)]) {
    let mut table = Table::new(["µs", "min", "median", "p99", "p99.9", "p99.99", "max", "mean", "std"]);
    for &(name, spread) in rows {
        let cells = spread.map_or(
            [(); 8].map(|()| "–".into()),
            |Spread { min, p50, p99, p999, p9999, max, mean, std }| {
                [Some(min), Some(p50), p99, p999, p9999, Some(max), Some(mean), Some(std)]
                    .map(|value| value.map_or("too few".into(), us))
            },
        );
        table.row([name.to_owned()].into_iter().chain(cells));
    }
    html.within("div", "wide", |html| _ = html.table(&table));
}

pub fn latency(html: &mut Html, report: &Report) {
    let jitter =
        report.interval_us.map_or("not measured: no two frames in a row made a command".into(), |interval| {
            format!(
                "{} µs: the standard deviation of the interval between the commands of frames in a row",
                us(interval.std)
            )
        });
    let (start, unseen) = match report.source.has_publish_time {
        true => ("the frame's publication in host memory", ""),
        false => {
            ("when the loop noticed the frame (the camera gives no publish time)", "any delay in noticing; ")
        }
    };
    html.section("Latency", |html| {
        spreads(html, &[("latency", report.latency_us), ("output interval", report.interval_us)]);
        if [report.latency_us, report.interval_us].iter().flatten().any(|spread| spread.p9999.is_none()) {
            html.note(
                "Too few: a percentile needs three values beyond it, so 300 in all for p99, 3,000 for p99.9 \
                 and 30,000 for p99.99.",
            );
        }
        html.fields([
            ("jitter", jitter),
            ("latency runs", format!("from {start} until the mirror's driver has taken the command")),
            (
                "it leaves out",
                format!(
                    "{unseen}exposure, readout and transfer to the host; \
                     the mirror's link, electronics and mechanics"
                ),
            ),
        ]);
        let unanswered = report.frames.offered.saturating_sub(report.histogram.counts.iter().sum());
        if unanswered > 0 {
            html.element(
                "p",
                "bad",
                format!("These figures leave out {} that made no command.", counted(unanswered, "frame")),
            );
        }
    });
}

pub fn source(html: &mut Html, report: &Report) {
    let source = &report.source;
    let rate = source.rate_hz.map_or("not measured".into(), |rate_hz| {
        format!("{} Hz, of the {} Hz asked for", significant(rate_hz, 5), significant(report.rate_hz, 9))
    });
    let forfeited =
        format!("{}, in which it offered no frame; they are not misses", grouped(source.forfeited));
    html.section("The source, apart", |html| {
        html.fields([("rate", rate), ("forfeited periods", forfeited)]);
        if source.lateness_us.is_some() {
            spreads(html, &[("its own lateness", source.lateness_us)]);
            html.note("Its lateness runs from when a frame was due until it was published, \
                 and is no part of the latency.");
        } else {
            html.note("Its own lateness is not known: no frame said both when it was due and when it was published.");
        }
    });
}
