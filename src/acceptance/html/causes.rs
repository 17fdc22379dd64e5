//! Where the time went, and who is to blame.

use super::us;
use crate::acceptance::report::{MissesBy, Party, Report, Stages};
use crate::page::{Html, Table, grouped};

/// The stages in a frame's order, with the engine's parts after the engine.
fn in_order(stages: Stages) -> [f64; 9] {
    let Stages { pickup, engine, guard, mirror, slopes, product, output, stalled, transit } = stages;
    [pickup, engine, slopes, product, output, stalled, transit, guard, mirror]
}

/// Each stage's name, the CSS class of its row and its meaning, in the order of [`in_order`].
const STAGES: [(&str, &str, &str); 9] = [
    ("pickup", "", "until the loop saw the frame"),
    ("engine", "", "until it had the command"),
    ("slopes", "part", "from the pixels"),
    ("product", "part", "with the control matrix"),
    ("output", "part", "filter and limits"),
    ("stalled", "part", "the loop thread did not run"),
    ("transit", "part", "into the engine and out"),
    ("guard", "", "checking the command"),
    ("mirror", "", "until its driver had it"),
];

pub fn stages_and_misses(html: &mut Html, report: &Report) {
    if report.frames.offered > 0 {
        html.columns(|html| {
            html.section("Median stages", |html| stages(html, report));
            html.section("Misses by party", |html| misses(html, report));
        });
    }
}

fn stages(html: &mut Html, report: &Report) {
    if report.latency_us.is_none() {
        html.paragraph("No frame made a command.");
        return;
    }
    let mut table = Table::new(["stage", "", "µs"]).words(1);
    for ((name, class, meaning), median) in STAGES.into_iter().zip(in_order(report.stages_us)) {
        table.styled_row(class, [name, meaning, &format!("{median:.2}")]);
    }
    html.table(&table).note("Each is its own median, so they need not add up.");
}

fn misses(html: &mut Html, report: &Report) {
    let MissesBy { source, host, engine, mirror } = report.misses_by;
    let mut table = Table::new(["party", "misses"]);
    for (party, misses) in
        [(Party::Source, source), (Party::Host, host), (Party::Engine, engine), (Party::Mirror, mirror)]
    {
        table.styled_row(if misses > 0 { "bad" } else { "" }, [party.to_string(), grouped(misses)]);
    }
    html.table(table.styled_row("total", ["all", &grouped(report.frames.misses())]));
    html.note(
        "The blame goes to whoever took the most time beyond what is usual for them or, \
         if nobody stands out, the most time.",
    );
    html.heading("Periodic stalls");
    if report.periodic.is_empty() {
        html.paragraph("None was found.");
    }
    for stall in &report.periodic {
        html.paragraph(format!("Seen {} times: {stall}.", grouped(stall.count as u64)));
    }
}

pub fn worst_frames(html: &mut Html, report: &Report) {
    if report.worst.is_empty() {
        return;
    }
    let names = STAGES.map(|stage| stage.0);
    let header = ["frame", "at (s)", "latency"].into_iter().chain(names).chain([
        "source late",
        "skipped before",
        "blame",
    ]);
    let mut table = Table::new(header).words(14);
    for frame in &report.worst {
        let first = [
            frame.frame.to_string(),
            format!("{:.3}", frame.time_s),
            frame.latency_us.map_or("none".into(), us),
        ];
        let blame = format!("{}{}", frame.blame, if frame.inherited { "†" } else { "" });
        let cells = first.into_iter().chain(in_order(frame.stages_us).map(us));
        let last = [us(frame.source_late_us), grouped(frame.skipped), blame];
        table.styled_row(if frame.misses > 0 { "missed" } else { "" }, cells.chain(last));
    }
    html.section("The worst frames", |html| {
        html.within("div", "wide stages", |html| _ = html.table(&table)).note(
            "In µs, the worst first; each frame skipped just before one counts as a period more. Latency = pickup + \
             engine + guard + mirror, and the shaded columns are the parts of the engine. A row in red holds a miss: \
             the frame itself, or those skipped.",
        );
        if report.worst.iter().any(|frame| frame.inherited) {
            html.note("† The loop was still busy with the frame before, and the blame is that frame's.");
        }
    });
}
