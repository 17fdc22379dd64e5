//! The stalls of the loop's threads: their causes, and what the standby made of them.

use super::{counted, us};
use crate::acceptance::report::{ExplainedStall, Report, StallSummary};
use crate::page::{Html, Table, grouped, significant};
use crate::realtime::Activity;

/// `report.json` lists more.
const SHOWN: usize = 20;

pub fn stalls(html: &mut Html, report: &Report) {
    let Some(stalls) = report.stalls.as_ref().filter(|_| report.frames.offered > 0) else { return };
    let StallSummary { shortest_us, switched_out, core_stood_still, unknown, working_share, worst, .. } =
        stalls;
    let standby = match report.run.scheduling.standby {
        true => format!(
            "{}. The leader worked for {}% of the time, and could be relieved in the rest.",
            counted(report.takeovers, "takeover"),
            significant(100.0 * working_share, 2)
        ),
        false => "none".into(),
    };
    let unknown = if *unknown > 0 {
        format!(", and of {} the system does not say", grouped(*unknown))
    } else {
        String::new()
    };
    let causes = match stalls.count() {
        0 => format!("none over {shortest_us} µs"),
        count => format!(
            "{} over {shortest_us} µs: in {} the thread was switched out, in {} the whole core stood still{unknown}",
            grouped(count),
            grouped(*switched_out),
            grouped(*core_stood_still)
        ),
    };
    let mut table =
        Table::new(["at (s)", "µs", "core", "the thread was", "cause", "outcome"]).words(3).words(4).words(5);
    for stall in worst.iter().take(SHOWN) {
        let core = stall.core.map_or("any".into(), |core| core.to_string());
        let activity = match stall.activity {
            Activity::StandingBy => "standing by",
            Activity::Waiting => "waiting",
            Activity::Working => "working",
        };
        let cells = [
            format!("{:.3}", stall.time_s),
            us(stall.length_us),
            core,
            activity.into(),
            stall.cause_in_words(),
            outcome(stall),
        ];
        table.styled_row(if stall.misses > 0 { "missed" } else { "" }, cells);
    }
    html.section("Stalls and the standby thread", |html| {
        let costs = stalls.explanations().map(|explanation| ("cost", explanation));
        html.fields([("standby", standby), ("stalls", causes)].into_iter().chain(costs));
        if !worst.is_empty() {
            html.within("div", "wide", |html| _ = html.table(&table)).note(
                "The stalls that cost frames come first, and then the longest. A core stands still when a hypervisor, \
                 the firmware or an interrupt has it. The task is the one that had run on that core for about as long.",
            );
        }
    });
}

fn outcome(stall: &ExplainedStall) -> String {
    match stall.unhelped {
        Some(why) => format!("{} missed: {why}", counted(stall.misses, "frame")),
        None if stall.taken_over => "taken over, no miss".into(),
        None => "no miss".into(),
    }
}
