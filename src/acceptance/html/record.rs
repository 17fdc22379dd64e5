//! The sections that record what was run and on what machine, the reference check, the comparison with a
//! baseline, and the signature.

use super::counted;
use crate::acceptance::baseline::pixels_in_words;
use crate::acceptance::report::{Compared, DeviceUsed, Report};
use crate::page::{Html, Table, grouped, significant};

pub fn check(html: &mut Html, report: &Report) {
    let check = &report.check;
    html.section("Check against the f64 reference", |html| {
        if check.frames == 0 {
            html.paragraph("No frame was checked.");
            return;
        }
        let found = format!(
            "{} sampled from this run; {} wrong",
            counted(check.frames, "frame"),
            grouped(check.wrong_frames)
        );
        let lines = [
            ("checked", found),
            ("largest error", format!("{} in the mirror's units", significant(check.largest_error, 2))),
            (
                "saturation",
                format!("{} with an actuator at a limit", counted(check.saturated_frames, "frame")),
            ),
        ];
        html.fields(
            lines.into_iter().chain(check.mismatch.clone().map(|mismatch| ("first wrong", mismatch))),
        );
    });
}

pub fn baseline(html: &mut Html, report: &Report) {
    let Some(baseline) = &report.baseline else { return };
    let mut table = Table::new(["figure", "before", "now", "change"]);
    for Compared { name, before, now } in &baseline.rows {
        let change = match 100.0 * (now - before) / before {
            _ if now == before => "none".into(),
            percent if percent.is_finite() => format!("{percent:+.1}%").replace('-', "−"),
            _ => "from zero".into(),
        };
        table.row([name.clone(), super::us(*before), super::us(*now), change]);
    }
    html.section("Against the baseline", |html| {
        html.paragraph(format!(
            "The earlier run is {}, whose verdict was {}.",
            baseline.file, baseline.verdict
        ))
        .table(&table);
        if baseline.differences.is_empty() {
            html.paragraph("The two runs were made under the same recorded conditions.");
        } else {
            html.paragraph("The two runs were not alike:").list(&baseline.differences);
        }
    });
}

/// Quotes a word for a shell, if it needs quoting.
fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Writes the record of the run and the signature as one block, so that the signature is never alone on a
/// printed sheet.
pub fn signed(html: &mut Html, report: &Report) {
    html.within("section", "", |html| {
        run(html, report);
        signature(html, report);
    });
}

fn run(html: &mut Html, Report { run, host, .. }: &Report) {
    let device = |DeviceUsed { name, simulated }: &DeviceUsed| {
        format!("{name} ({})", if *simulated { "simulated" } else { "real" })
    };
    let or_none = |text: &Option<String>| text.clone().unwrap_or("none".into());
    let readout = match run.readout_us > 0.0 {
        true => format!("read out over {} µs", significant(run.readout_us, 6)),
        false => "whole frames".into(),
    };
    let pixels = format!("{} × {} {:?}", run.frame.width, run.frame.height, run.frame.pixel).to_lowercase();
    let precision = format!("{:?}", run.precision).to_lowercase();
    let seeded = if run.seeded_matrix { ", made from a seed and not measured" } else { "" };
    let trip = run.trip.map_or("it never tripped".into(), |trip| format!("it {trip}"));
    let recording = run.recording.as_ref().map_or("none".into(), |recording| {
        let (written, dropped) = (counted(recording.written, "turn"), grouped(recording.dropped));
        format!("{}: {written} written, {dropped} dropped", recording.folder.display())
    });
    let usage = run.usage;
    let lines = [
        ("version", format!("strehl {}", run.strehl)),
        ("command", run.command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")),
        ("started", run.started.clone()),
        ("rig", run.rig.clone()),
        ("camera", format!("{}; {pixels}, {readout}, {}", device(&run.camera), pixels_in_words(run))),
        ("mirror", device(&run.mirror)),
        (
            "control matrix",
            format!("{} actuators × {} slopes, {precision}{seeded}", run.actuators, run.slopes),
        ),
        ("calibration SHA-256", run.calibration_sha256.clone()),
        ("engine", format!("{} ({})", run.engine.kind.to_uppercase(), run.engine.detail)),
        (
            "loop state",
            format!(
                "{} at the end; {trip}; {} through the control API",
                run.state,
                counted(run.changes, "change")
            ),
        ),
        ("recording", recording),
        ("host", format!("{}{}", host.name, if host.virtual_machine { " (a virtual machine)" } else { "" })),
        ("CPU", format!("{}, {}", host.cpu, counted(host.cores as u64, "core"))),
        ("GPU", or_none(&host.gpu)),
        (
            "driver",
            or_none(&host.driver)
                + &host.nvrtc.as_ref().map_or(String::new(), |nvrtc| format!(", NVRTC {nvrtc}")),
        ),
        ("kernel", host.kernel.clone()),
        ("scheduling obtained", run.scheduling.to_string()),
    ];
    let notes = run.scheduling.notes.iter().map(|note| ("", note.clone()));
    let last = [
        (
            "page faults",
            format!("{} minor, {} major, on the loop's threads", usage.minor_faults, usage.major_faults),
        ),
        (
            "context switches",
            format!(
                "{} voluntary, {} involuntary, on the loop's threads",
                usage.voluntary_switches, usage.involuntary_switches
            ),
        ),
    ];
    html.section("Record of the run", |html| _ = html.fields(lines.into_iter().chain(notes).chain(last)));
}

/// Writes the signature block. It repeats the verdict, because the banner is printed on another sheet.
fn signature(html: &mut Html, Report { run, host, verdict, .. }: &Report) {
    html.section("Signature", |html| {
        html.paragraph(format!(
            "I have read this report of the run of {} on {}, started {}. Its verdict is {}.",
            run.rig,
            host.name,
            run.started,
            verdict.to_string().to_uppercase()
        ));
        html.within("div", "signature", |html| {
            for label in ["name", "signature", "date"] {
                html.element("div", "", label);
            }
        });
    });
}
