//! `report.html`: the page that an engineer signs. It adds no judgement to `report.json`.

mod causes;
mod figures;
mod plots;
mod record;
mod stalls;

use super::report::{Criterion, Report};
use crate::page::{Html, Table, grouped, significant};

pub fn render(report: &Report) -> String {
    let Report { run, host, .. } = report;
    let mut html = Html::default();
    html.title(format!("Acceptance test: {}", run.rig)).note(format!(
        "{} Hz · deadline {} µs · {} slopes × {} actuators · {} engine · {} s on {} · {}",
        significant(report.rate_hz, 9),
        significant(report.deadline_us, 9),
        grouped(run.slopes as u64),
        grouped(run.actuators as u64),
        run.engine.kind.to_uppercase(),
        significant(report.duration_s, 3),
        host.name,
        run.started
    ));
    let sections = [
        verdict,
        criteria,
        figures::frames,
        figures::latency,
        plots::distribution,
        plots::timeline,
        figures::source,
        causes::stages_and_misses,
        stalls::stalls,
        record::check,
        causes::worst_frames,
        record::baseline,
        record::signed,
    ];
    for section in sections {
        section(&mut html, report);
    }
    html.page(format!("Acceptance test of {}: {}", run.rig, report.verdict))
}

/// Formats microseconds with one decimal.
fn us(value: f64) -> String {
    let tenths = (value * 10.0).round() as u64;
    format!("{}.{}", grouped(tenths / 10), tenths % 10)
}

/// Formats a count with its noun, such as `1 frame` or `2 frames`.
fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

fn verdict(html: &mut Html, report: &Report) {
    let class = ["banner pass", "banner fail", "banner invalid"][report.verdict as usize];
    html.within("div", class, |html| {
        html.element("strong", "", report.verdict).within("div", "", |html| {
            for reason in &report.reasons {
                html.element("p", "reason", reason);
            }
            for caveat in &report.caveats {
                html.paragraph(caveat);
            }
        });
    });
}

fn criteria(html: &mut Html, report: &Report) {
    let mut table = Table::new(["criterion", "at most", "measured", "met"]);
    for criterion @ Criterion { name, unit, limit, measured } in &report.criteria {
        let amount = |value: f64| match unit.as_str() {
            "frames" => counted(value as u64, "frame"),
            _ => format!("{} {unit}", significant(value, 6)),
        };
        let (class, met) = match criterion.is_met() {
            Some(true) => ("", "yes"),
            Some(false) => ("bad", "no"),
            None => ("faint", "not judged"),
        };
        table.styled_row(
            class,
            [name, &amount(*limit), &measured.map_or("too few frames".into(), amount), met],
        );
    }
    html.section("Criteria, fixed before the run", |html| _ = html.table(&table));
}

#[cfg(test)]
mod tests;
