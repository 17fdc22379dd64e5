//! What a step of the calibration found: figures, a verdict, a picture, and what to keep.

use std::fmt::Display;
use std::path::Path;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::config::{Key, Step, key_of_file};
use crate::error::Result;
use crate::formats::{Sample, write_image};
use crate::page::Html;
use crate::pipeline::Stamp;

/// An array, to be kept as a FITS file.
pub struct Array {
    /// The file's name with its extension, as in `dark.fits`.
    pub name: &'static str,
    pub shape: Vec<usize>,
    values: ArrayValues,
}

enum ArrayValues {
    Real(Vec<f32>),
    Whole(Vec<u32>),
}

impl Array {
    pub fn real(name: &'static str, shape: &[usize], values: Vec<f32>) -> Self {
        Self { name, shape: shape.to_vec(), values: ArrayValues::Real(values) }
    }

    pub fn whole(name: &'static str, shape: &[usize], values: Vec<u32>) -> Self {
        Self { name, shape: shape.to_vec(), values: ArrayValues::Whole(values) }
    }

    /// The rows of a table of sites, if that is what this is.
    pub fn sites(&self) -> Option<Vec<[u32; 4]>> {
        let ArrayValues::Whole(values) = &self.values else { return None };
        (self.shape.last() == Some(&4)).then(|| values.as_chunks().0.to_vec())
    }

    /// Writes a new file, with `stamp` in its header.
    pub fn write(&self, path: &Path, stamp: &Stamp) -> Result<()> {
        match &self.values {
            ArrayValues::Real(values) => write_image(path, Sample::F32, &self.shape, values)?,
            ArrayValues::Whole(values) => write_image(path, Sample::I32, &self.shape, values)?,
        };
        stamp.write(path)
    }
}

/// The result of a calibration step, good or bad. A step that has no valid result returns an error instead.
pub struct Outcome {
    pub step: Step,
    /// What the arrays were made with.
    pub stamp: Stamp,
    /// The keys of the JSON result, which `calibration.json` keeps too.
    pub figures: Map<String, Value>,
    /// The figures for people to read, each as a short label and a line of text.
    pub lines: Vec<(&'static str, String)>,
    /// The reasons why the result is bad, each with what to do about it. A result without faults is good.
    pub faults: Vec<String>,
    /// What the user should know, though the result stands.
    pub notes: Vec<String>,
    /// The plots. The page puts the verdict and `lines` above them.
    pub picture: Html,
    /// The step's main result comes first.
    pub arrays: Vec<Array>,
    /// Other files to keep, such as an overlay: the name and the content.
    pub attachments: Vec<(&'static str, Vec<u8>)>,
    /// Values for keys of the rig, such as `pixels.threshold`.
    pub settings: Vec<(&'static str, toml::Value)>,
    /// Whether its sites are the old ones in a new place, so that what was measured with those still holds.
    pub has_same_sites: bool,
    /// A key that it has a file or a value for, but has not measured. A live or a saved value of that key stays.
    pub incidental: Option<&'static Key>,
}

impl Outcome {
    pub fn new(step: Step, stamp: Stamp) -> Self {
        let (figures, lines, faults, notes, picture, arrays, attachments, settings) = Default::default();
        Self {
            step,
            stamp,
            figures,
            lines,
            faults,
            notes,
            picture,
            arrays,
            attachments,
            settings,
            has_same_sites: false,
            incidental: None,
        }
    }

    /// Adds a figure to the JSON result. A number that is not finite becomes null.
    #[inline(never)]
    pub fn figure(&mut self, key: &str, value: impl Serialize) -> &mut Self {
        self.figures.insert(key.into(), json!(value));
        self
    }

    #[inline(never)]
    pub fn line(&mut self, label: &'static str, text: impl Display) -> &mut Self {
        self.lines.push((label, text.to_string()));
        self
    }

    /// Makes the result bad unless the condition holds.
    #[inline(never)]
    pub fn require(&mut self, condition: bool, fault: impl Display) -> &mut Self {
        if !condition {
            self.faults.push(fault.to_string());
        }
        self
    }

    /// The keys of the rig that it has a file or a value for.
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.arrays
            .iter()
            .filter_map(|array| key_of_file(array.name))
            .chain(self.settings.iter().map(|(key, _)| *key))
    }

    pub fn has_new_sites(&self) -> bool {
        matches!(self.step, Step::Spots | Step::Pupils) && !self.has_same_sites
    }

    /// Whether a saved live value of this key gives way to it. New sites take with them all that was saved for the old ones.
    pub fn outdates(&self, key: &Key) -> bool {
        self.keys().any(|own| own == key.name) && self.incidental != Some(key)
            || self.has_new_sites() && key.depends_on_sites()
    }

    pub fn is_good(&self) -> bool {
        self.faults.is_empty()
    }

    pub fn verdict(&self) -> &'static str {
        if self.is_good() { "good" } else { "bad" }
    }

    pub fn picture_name(&self) -> String {
        format!("{}.html", self.step)
    }

    /// Returns a whole HTML document with the verdict, the lines and the picture.
    pub fn page(&self) -> String {
        let (title, mut body) = (format!("Calibration: {}", self.step), Html::default());
        body.title(&title).within(
            "div",
            if self.is_good() { "banner pass" } else { "banner fail" },
            |banner| {
                banner.element("strong", "", self.verdict()).within("div", "", |words| {
                    for fault in &self.faults {
                        words.element("p", "reason", fault);
                    }
                    for note in &self.notes {
                        words.paragraph(note);
                    }
                });
            },
        );
        body.fields(self.lines.iter().cloned()).append(&self.picture).page(title)
    }
}
