//! What a calibration tells whoever ran it.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use crate::calibrate::Outcome;
use crate::config::Step;

/// What one step found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepReport {
    /// Which step it was.
    pub step: Step,
    /// The sensor and the mirror that it was of, as in `high.tilt`, in a rig that names its parts.
    pub part: Option<String>,
    /// Why the result is unfit for use, each with what to do about it. A good result has none.
    pub faults: Vec<String>,
    /// What the user should know, although the result stands.
    pub notes: Vec<String>,
    /// The figures that `strehl calibrate --json` prints for the step.
    pub figures: Map<String, Value>,
    /// A page of plots. That of a good step exists only if the folder was updated.
    pub picture: PathBuf,
    /// The figures for people: a short label, and a line.
    pub(crate) lines: Vec<(&'static str, String)>,
}

/// What a [`Calibrator`](super::Calibrator) did, and how it left the folder.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CalibrationReport {
    /// The steps that ran, in their order. A series ends at its first bad one.
    pub steps: Vec<StepReport>,
    /// The steps that a series left out, each with the reason.
    pub skipped: Vec<(Step, String)>,
    /// The calibration folder.
    pub folder: PathBuf,
    /// The revision that is now in force. A folder that holds no calibration has 0.
    pub revision: u32,
    /// Whether that is another revision than before.
    pub is_updated: bool,
    /// The steps that must be run again, because the sensor's sites have changed since they were.
    pub stale: Vec<Step>,
    /// The commands that would do that, in words.
    pub(crate) renewal: Option<String>,
    /// Whether the folder is one that the rig would not find by itself.
    pub(crate) is_not_the_rigs: bool,
}

impl StepReport {
    pub(super) fn new(
        Outcome { step, faults, notes, figures, lines, .. }: Outcome,
        picture: PathBuf,
    ) -> Self {
        Self { step, part: None, faults, notes, figures, picture, lines }
    }

    /// The step's name, after that of its part if it has one.
    pub(crate) fn name(&self) -> String {
        self.part.as_ref().map_or(self.step.to_string(), |part| format!("{part}/{}", self.step))
    }

    /// Whether the result is fit for use.
    pub fn is_good(&self) -> bool {
        self.faults.is_empty()
    }

    /// The step as `strehl calibrate --json` prints it.
    pub(crate) fn json(&self) -> Map<String, Value> {
        let mut json = Map::from_iter([
            ("step".into(), self.step.to_string().into()),
            ("verdict".into(), self.verdict().into()),
            ("reasons".into(), self.faults.clone().into()),
            ("notes".into(), self.notes.clone().into()),
        ]);
        json.extend(self.part.clone().map(|part| ("part".into(), part.into())));
        json.extend(self.figures.clone());
        json.insert("picture".into(), self.picture.display().to_string().into());
        json
    }

    pub(crate) fn verdict(&self) -> &'static str {
        if self.is_good() { "good" } else { "bad" }
    }
}

impl CalibrationReport {
    /// The first step, with any that followed it under its name. The verdict is that of them all.
    pub(crate) fn step_json(&self) -> Map<String, Value> {
        let mut json = self.steps.first().map(StepReport::json).unwrap_or_default();
        for later in self.steps.iter().skip(1) {
            json.insert(later.name(), later.json().into());
            json.insert("verdict".into(), later.verdict().into());
            json.insert("reasons".into(), later.faults.clone().into());
        }
        json
    }

    /// The folder, its current revision and its stale results.
    pub(crate) fn folder_json(&self) -> [(String, Value); 3] {
        [
            ("folder", json!(self.folder.display().to_string())),
            ("revision", json!(self.revision)),
            ("stale", json!(self.stale)),
        ]
        .map(|(key, value)| (key.into(), value))
    }

    /// Whether every step that ran was good.
    pub fn is_good(&self) -> bool {
        self.steps.iter().all(StepReport::is_good)
    }
}
