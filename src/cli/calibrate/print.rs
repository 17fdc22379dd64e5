//! A calibration's report, as text and as JSON.

use serde_json::{Map, Value, json};

use crate::cli::terminal::fields;
use crate::cli::{Exit, Terminal};
use crate::error::Result;
use crate::rig::commission::{CalibrationReport, StepReport};
use crate::sorting::Sort;

type Object = Map<String, Value>;

fn object<const N: usize>(entries: [(&str, Value); N]) -> Object {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

pub fn describe_step(report: &StepReport) -> (Object, String) {
    let (step, picture) = (report.step.to_string(), report.picture.display().to_string());
    let mut lines = vec![(step.as_str(), report.verdict().to_owned())];
    lines.extend(report.part.clone().map(|part| ("of", part)));
    lines.extend(report.faults.iter().map(|fault| ("because", fault.clone())));
    lines.extend(report.lines.iter().cloned());
    lines.extend(report.notes.iter().map(|note| ("note", note.clone())));
    lines.push(("picture", picture));
    (report.json(), fields(lines))
}

/// Prints the report of one step, and of the inversion that may follow it. The report of `undo` has no step.
pub fn one_step(report: &CalibrationReport, terminal: &Terminal) -> Result<Exit> {
    let paragraphs: Vec<_> = report.steps.iter().map(|step| describe_step(step).1).collect();
    print_with_folder(report, report.step_json(), paragraphs.join("\n"), terminal)
}

/// Prints the report of `calibrate all`, with a paragraph for each step that was run or skipped.
pub fn series(report: &CalibrationReport, terminal: &Terminal) -> Result<Exit> {
    let (mut steps, mut skipped, mut paragraphs) = (Object::new(), Object::new(), Vec::new());
    for step in &report.steps {
        let (mut json, text) = describe_step(step);
        if step.is_good() && !report.is_updated {
            json["picture"] = Value::Null;
        }
        steps.insert(step.name(), json.into());
        paragraphs.push((step.step, text));
    }
    for (step, reason) in &report.skipped {
        skipped.insert(step.to_string(), json!(reason));
        paragraphs.push((*step, fields([(&*step.to_string(), format!("skipped, since {reason}"))])));
    }
    paragraphs.order_by_key(|(step, _)| *step);
    let mut text: String = paragraphs.into_iter().map(|(_, paragraph)| paragraph + "\n").collect();
    if !report.is_updated && report.steps.iter().any(StepReport::is_good) {
        text += &fields([("note", "the good steps above, and their pictures, are not kept".into())]);
    }

    let failed = report.steps.iter().find(|step| !step.is_good());
    let verdict = if failed.is_some() { "bad" } else { "good" };
    text += &fields([(
        "all",
        failed.map_or(verdict.into(), |failed| format!("{verdict}: it ended at {}", failed.name())),
    )]);
    let json = object([
        ("verdict", json!(verdict)),
        ("failed", json!(failed.map(|failed| failed.step))),
        ("reasons", json!(failed.map_or(&[][..], |failed| &failed.faults))),
        ("steps", steps.into()),
        ("skipped", skipped.into()),
    ]);
    print_with_folder(report, json, text, terminal)
}

/// Adds the folder's current revision and its stale results to a report, and prints the report.
fn print_with_folder(
    report: &CalibrationReport,
    mut json: Object,
    mut text: String,
    terminal: &Terminal,
) -> Result<Exit> {
    let path = report.folder.display().to_string();
    let state = match (report.revision, report.is_updated) {
        (0, _) => "holds no calibration".into(),
        (revision, true) => format!("is now at revision {revision}"),
        (revision, false) => format!("stays at revision {revision}"),
    };
    text += &fields([("folder", format!("{path} {state}"))]);
    if report.is_not_the_rigs {
        text += &fields([("note", "for the rig to use this folder, set calibration.folder to it".into())]);
    }
    text += &fields(report.renewal.clone().map(|renewal| ("stale", renewal)));
    json.extend(report.folder_json());
    terminal.result(&json, text)?;
    Ok(Exit::failed_if(!report.is_good()))
}
