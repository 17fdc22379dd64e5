//! Octave's own text format, in which comments give each variable's name, type and shape.

use super::dialect::{number, words};
use super::labels::Stated;
use super::lines::Lines;
use super::{quoted_excerpt, read_table};
use crate::error::{About, Error, Result, ensure};
use crate::formats::read::encoding::{NumberType, ValueEncoding};
use crate::formats::read::selector::{AS_IS, Selector};
use crate::formats::read::{ImageReader, count};
use crate::formats::{reserve, shape_text};

const MAX_VARIABLES: usize = 10_000;

pub struct Variable<'a> {
    name: &'a str,
    kind: &'a str,
    /// Its lines, after those of its name and its type.
    lines: Lines<'a>,
}

/// Lists the variables that hold numbers. A text that Octave did not write has none.
pub fn list<'a>(lines: &Lines<'a>) -> Vec<Variable<'a>> {
    let mut variables: Vec<Variable> = Vec::new();
    let pairs = lines.with_comments().zip(lines.with_comments().skip(1));
    let heads = pairs.filter_map(|((first, number), (second, _))| {
        Some((first.strip_prefix("# name: ")?.trim(), second.strip_prefix("# type: ")?.trim(), number))
    });
    for (name, kind, number) in heads.take(MAX_VARIABLES) {
        if let Some(last) = variables.last_mut() {
            last.lines = last.lines.before(number);
        }
        variables.push(Variable {
            name,
            kind: kind.trim_start_matches("global "),
            lines: lines.after(number + 1),
        });
    }
    let is_numeric = |kind: &str| ["matrix", "scalar", "bool", "range"].iter().any(|end| kind.ends_with(end));
    variables.retain(|variable| is_numeric(variable.kind));
    // The elements of a lone cell are the rows or the blocks of one table.
    if variables.iter().all(|variable| variable.name == "<cell-element>") {
        variables.clear();
    }
    variables
}

impl Variable<'_> {
    /// Reads a line with the shape, and then the values column by column.
    fn read_by_columns(&self) -> Result<ImageReader> {
        let (first, first_number) = self.lines.iter().next().unwrap_or_default();
        let shape: Option<Vec<usize>> = words(first).take(65).map(|side| side.parse().ok()).collect();
        let shape = shape.filter(|shape| (1..=64).contains(&shape.len()));
        let shape = shape.ok_or_else(|| {
            Error::new(format!("line {first_number} ({}) is no shape", quoted_excerpt(first)))
        })?;
        let cells = self
            .lines
            .after(first_number)
            .iter()
            .flat_map(|(line, at)| words(line).map(move |word| (word, at)));
        let found = cells.clone().count();
        ensure!(
            found > 0 && found as u64 == count(&shape),
            "it is {}, and has {found} values",
            shape_text(&shape)
        );
        let mut values = reserve(found)?;
        for (word, at) in cells {
            values.push(
                number(word).ok_or_else(|| {
                    Error::new(format!("line {at} is {}, not a number", quoted_excerpt(word)))
                })?,
            );
        }
        let (encoding, stored) = (ValueEncoding::native(NumberType::F64), shape.into_iter().rev().collect());
        Ok(ImageReader::new(stored, encoding.pixel_type(), encoding.reading("text"), values).column_major())
    }

    fn read(&self, mut selector: Selector) -> Result<ImageReader> {
        let is_special = ["sparse", "diagonal", "permutation", "complex", "range"]
            .iter()
            .any(|word| self.kind.contains(word));
        ensure!(
            !is_special,
            "it is Octave's {}, which strehl does not read as text", quoted_excerpt(self.kind);
            "save it with save -v7"
        );
        if self.lines.with_comments().next().is_some_and(|(line, _)| line.starts_with("# ndims:")) {
            selector.refuse("this variable")?;
            return self.read_by_columns();
        }
        selector.0.push(AS_IS.into());
        let rows = self
            .lines
            .with_comments()
            .find_map(|(line, _)| line.strip_prefix("# rows:")?.trim().parse().ok());
        let found = self.lines.iter().count();
        ensure!(
            found >= rows.unwrap_or(0),
            "it is truncated: it has {found} of its {} rows",
            rows.unwrap_or(0)
        );
        read_table(&self.lines, Stated::take(&mut selector), selector)
    }
}

/// Reads the variable that the selector names first, or the only one. Its other words choose columns.
pub fn open(variables: &[Variable], mut selector: Selector) -> Result<ImageReader> {
    let mut names: Vec<_> = variables.iter().map(|variable| variable.name.to_owned()).collect();
    let is_named = selector.0.first().is_some_and(|word| names.len() > 1 || *word == names[0]);
    let wanted = Selector(Vec::from_iter(is_named.then(|| selector.0.remove(0))));
    let place = wanted.choose(&names, "Octave variables")?;
    let name = names.remove(place);
    ensure!(
        !names.contains(&name),
        "it has several parts named [{}]", name.escape_debug();
        "save it with save -v7"
    );
    let mut reader = variables[place].read(selector).about(format_args!("[{}]", name.escape_debug()))?;
    reader.reading.part.get_or_insert(name);
    reader.reading.other_parts = names;
    Ok(reader)
}
