//! The arrays of `[modal]` as a rig states them, and the filters that they come to.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{MOST_MODES, MOST_SECTIONS, MOST_TAPS, ModeFilter, Section};
use crate::config::{Config, KEYS, Key, Shape, Values, key};
use crate::error::{About, Error, Result, ensure};
use crate::formats::{ImageReader, shape_text};
use crate::pipeline::arrays::subject;
use crate::pipeline::{Law, Measured, Plan, Stamp, UNLIMITED, check_finite};

/// The arrays of the keys that are set. They are kept, since a live change reads only the files that it names.
#[derive(Clone, Debug, Default)]
pub struct StatedArrays(BTreeMap<&'static str, Arc<StatedArray>>);

#[derive(Debug)]
struct StatedArray {
    /// The key and its file, for messages.
    subject: String,
    /// There is at least one axis, and none is empty.
    shape: Vec<usize>,
    values: Vec<f32>,
}

impl StatedArray {
    fn of_filters(key: &Key, values: &Values) -> Result<Self> {
        // A mode without a limit is naturally given an infinite one.
        let narrow = |value: f64| {
            if key == key::modal::limit && value > UNLIMITED.into() { UNLIMITED } else { value as f32 }
        };
        let (subject, mut shape, mut values) = if let Values::File(path) = values {
            let subject = subject(key.name, path);
            let reader = ImageReader::open(path).about(&subject)?;
            let (shape, most) = (reader.shape().to_vec(), 6 * MOST_SECTIONS * MOST_MODES);
            ensure!(
                reader.count() <= most as u64,
                "{subject} is {}, which no modal law needs",
                shape_text(&shape)
            );
            let values = reader.read_all(narrow).about(&subject)?;
            (subject, shape, values)
        } else {
            let (shape, values) = values.written().unwrap_or_default();
            (key.name.to_owned(), shape, values.into_iter().map(narrow).collect::<Vec<_>>())
        };
        ensure!(!values.is_empty(), "{subject} is empty");
        shape.resize(shape.len().max(1), 1);
        check_finite(&mut values, &shape).about(&subject)?;
        Ok(Self { subject, shape, values })
    }

    /// The part that belongs to `mode`, in an array that has `rows` parts. One part stands for every mode.
    fn part(&self, mode: usize, rows: usize, [count, available]: [usize; 2]) -> Result<&[f32]> {
        let some = if count < available { format!(", of which {count} are used") } else { String::new() };
        ensure!(
            [1, count, available].contains(&rows),
            "{} is {}, but there are {available} modes{some}",
            self.subject,
            shape_text(&self.shape)
        );
        let length = self.values.len() / rows;
        Ok(&self.values[mode.min(rows - 1) * length..][..length])
    }

    fn misshapen(&self, needed: &str) -> Error {
        Error::new(format!("{} is {}, but must be {needed}", self.subject, shape_text(&self.shape)))
    }

    fn number(&self, mode: usize, counts: [usize; 2]) -> Result<f32> {
        match self.shape.contains(&self.values.len()) {
            true => Ok(self.part(mode, self.values.len(), counts)?[0]),
            false => Err(self.misshapen("a number, or a list with one for each mode")),
        }
    }

    fn taps(&self, mode: usize, counts: [usize; 2]) -> Result<Vec<f32>> {
        let rows = match self.shape[..] {
            [_] => 1,
            // MATLAB saves a list as a column.
            [rows, 1] if !counts.contains(&rows) => 1,
            [rows, _] => rows,
            _ => return Err(self.misshapen("[modes, taps] or [taps]")),
        };
        let taps = self.part(mode, rows, counts)?;
        ensure!(
            taps.len() <= MOST_TAPS,
            "{} has {} taps, and the limit is {MOST_TAPS}",
            self.subject,
            taps.len()
        );
        Ok(taps[..=taps.iter().rposition(|&tap| tap != 0.0).unwrap_or(0)].to_vec())
    }

    fn sections(&self, mode: usize, counts: [usize; 2]) -> Result<Vec<Section>> {
        let rows = match self.shape[..] {
            [6] | [_, 6] => 1,
            [rows, _, 6] => rows,
            _ => return Err(self.misshapen("[modes, sections, 6] or [sections, 6], as SciPy's sos")),
        };
        let (subject, (listed, _)) = (&self.subject, self.part(mode, rows, counts)?.as_chunks::<6>());
        ensure!(
            listed.len() <= MOST_SECTIONS,
            "{subject} has {} sections, and the limit is {MOST_SECTIONS}",
            listed.len()
        );
        let mut sections = Vec::new();
        for (number, &[b0, b1, b2, a0, a1, a2]) in listed.iter().enumerate() {
            ensure!(
                a0 != 0.0,
                "{subject}: section {number} of mode {mode} has 0 as its a0";
                "a section that does nothing is [1, 0, 0, 1, 0, 0]"
            );
            let section = Section { b: [b0, b1, b2].map(|b| b / a0), a: [a1, a2].map(|a| a / a0) };
            ensure!(
                section.is_stable(),
                "{subject}: section {number} of mode {mode} is unstable, with a pole of radius {:.6}",
                section.outer_pole().norm();
                "every radius must be under 1; the law integrates by its leak, and not within the filter"
            );
            sections.extend(Some(section).filter(|&section| section != Section::PLAIN));
        }
        Ok(sections)
    }
}

impl StatedArrays {
    /// The shape and the values of a key's array, if the key is set.
    pub fn get(&self, key: &Key) -> Option<(&[usize], &[f32])> {
        self.0.get(key.name).map(|array| (&array.shape[..], &array.values[..]))
    }

    /// Adds an array that another process has checked.
    pub fn insert(&mut self, key: &Key, shape: Vec<usize>, values: Vec<f32>) {
        self.0.insert(key.name, StatedArray { subject: key.name.into(), shape, values }.into());
    }

    /// These arrays, with those whose keys have `changed` read from `config`.
    pub(super) fn revised(
        &self,
        plan: &Plan,
        config: &Config,
        changed: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut arrays = self.0.clone();
        for key in KEYS.iter().filter(|key| key.is_modal() && key.takes_array() && changed(key.name)) {
            let array = match (key.values(config), key.path(config)) {
                (Some(values), _) => Some(StatedArray::of_filters(key, values)?),
                (None, Some(path)) => {
                    let width =
                        if key.shape == Some(Shape::Modes) { plan.actuators() } else { plan.slopes() };
                    let values =
                        Measured::read(key, path, &Stamp::of_plan(plan, config), None, width)?.to_vec();
                    Some(StatedArray {
                        subject: subject(key.name, path),
                        shape: vec![values.len() / width, width],
                        values,
                    })
                }
                (None, None) => None,
            };
            _ = match array {
                Some(array) => arrays.insert(key.name, array.into()),
                None => arrays.remove(key.name),
            };
        }
        Ok(Self(arrays))
    }

    /// The filters of the first `count` modes of those `available`. What is not stated is as in `law`.
    pub(super) fn filters(&self, law: Law, count: usize, available: usize) -> Result<Vec<ModeFilter>> {
        let (counts, array) = ([count, available], |key: &Key| self.0.get(key.name));
        let filter = |mode| {
            let mut filter = ModeFilter::integrator(law.gain, law.leak);
            for (key, value, range) in [
                (key::modal::gain, &mut filter.gain, -1e6..=1e6),
                (key::modal::leak, &mut filter.leak, 0.0..=1.0),
                (key::modal::limit, &mut filter.limit, 0.0..=UNLIMITED),
                (key::modal::pseudo_open_loop, &mut filter.pseudo_open_loop, 0.0..=100.0),
            ] {
                let Some(array) = array(key) else { continue };
                *value = array.number(mode, counts)?;
                ensure!(
                    range.contains(value),
                    "{} is {value:?} for mode {mode}, but must be from {:?} to {:?}",
                    array.subject,
                    range.start(),
                    range.end()
                );
            }
            if let Some(taps) = array(key::modal::taps) {
                filter.taps = taps.taps(mode, counts)?;
            }
            if let Some(sections) = array(key::modal::sections) {
                filter.sections = sections.sections(mode, counts)?;
            }
            Ok(filter)
        };
        (0..count).map(filter).collect()
    }
}
