//! Numbers in a table that may be labels and not data: those of its rows and its columns. Also the empty lines that
//! may divide it into frames.

use super::dialect::Dialect;
use super::lines::{Line, Lines};
use crate::error::{Error, Result, ensure};
use crate::formats::read::selector::{AS_IS, Selector};

/// A shorter count could well be data.
const SHORTEST_COUNT: usize = 3;

/// What the user has said about the labels.
#[derive(Clone, Copy, Default)]
pub struct Stated {
    row_numbers: bool,
    column_numbers: bool,
    frame_blocks: bool,
    /// Every number is data.
    pub as_is: bool,
}

impl Stated {
    pub fn take(selector: &mut Selector) -> Self {
        Self {
            row_numbers: selector.take_flag("row-numbers"),
            column_numbers: selector.take_flag("column-numbers"),
            frame_blocks: selector.take_flag("frame-blocks"),
            as_is: selector.take_flag(AS_IS),
        }
    }
}

/// Numbers that count from `first`, which is 0 or 1, and begin again after each `period`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Count {
    first: usize,
    period: usize,
    times: usize,
}

fn count_in(mut numbers: impl Iterator<Item = Option<f64>>) -> Option<Count> {
    let first = numbers.next()?.filter(|first| [0.0, 1.0].contains(first))? as usize;
    let (mut period, mut length) = (None, 1);
    for number in numbers {
        if period.is_none() && number == Some(first as f64) {
            period = Some(length);
        }
        (number? == (first + length % period.unwrap_or(usize::MAX)) as f64).then_some(())?;
        length += 1;
    }
    let period = period.unwrap_or(length);
    length.is_multiple_of(period).then_some(Count { first, period, times: length / period })
}

/// Whether these are enough whole numbers in a row to be labels that begin anywhere, as Noll's indices do at 2.
fn rises_by_one(numbers: impl Iterator<Item = Option<f64>> + Clone) -> bool {
    let Some(first) = numbers.clone().next().flatten().filter(|first| first.fract() == 0.0) else {
        return false;
    };
    numbers.clone().count() >= SHORTEST_COUNT
        && numbers.zip(0..).all(|(number, at)| number == Some(first + f64::from(at)))
}

/// Whether a line numbers the columns above an empty corner, as pandas and spreadsheets write it.
pub fn is_numbered_header(line: &str, next: &str) -> bool {
    let has_corner = |line: &str| line.starts_with([',', ';', '\t']);
    let numbers = super::dialect::words(line).map(|word| word.parse::<u32>().ok().map(f64::from));
    has_corner(line)
        && !has_corner(next)
        && (rises_by_one(numbers.clone()) || count_in(numbers).is_some_and(|count| count.times == 1))
}

/// What is done about a table's labels.
#[derive(Default)]
pub struct Labels {
    pub skips_first_row: bool,
    pub skips_first_column: bool,
    /// The rows of each frame, if the table is a cube.
    pub frame_rows: Option<usize>,
    pub notes: Vec<String>,
    pub doubts: Vec<String>,
}

/// A table in which labels are looked for.
pub struct Table<'a> {
    pub rows: Lines<'a>,
    pub dialect: Dialect,
    /// How many empty columns come first, and how many there are with those.
    pub margin: usize,
    pub width: usize,
    pub has_header: bool,
    /// Whether the header leaves the first column without a name.
    pub has_empty_corner: bool,
    pub has_chosen_columns: bool,
}

impl Table<'_> {
    fn cell(&self, (line, _): Line, column: usize) -> Option<f64> {
        self.dialect.number(self.dialect.cells(line).nth(self.margin + column)?)
    }

    fn columns(&self) -> usize {
        self.width - self.margin
    }

    fn first_row_counts(&self) -> bool {
        let (Some(first), Some(second)) = (self.rows.iter().next(), self.rows.iter().nth(1)) else {
            return false;
        };
        // pandas writes a point in every float, and none in the numbers of its columns.
        let has_only_whole_first = || {
            let has_point = |cell: &str| cell.contains(['.', 'e']);
            !has_point(first.0)
                && self.rows.iter().skip(1).all(|(line, _)| self.dialect.cells(line).all(has_point))
        };
        let cells = self.dialect.cells(first.0).take(self.width).skip(self.margin);
        let numbers = cells.map(|cell| self.dialect.number(cell));
        rises_by_one(numbers.clone()) && has_only_whole_first()
            || count_in(numbers).is_some_and(|Count { first, period, times }| {
                // In a map of actuators, the count goes on in the next row.
                times == 1
                    && (period >= SHORTEST_COUNT || first == 0 && has_only_whole_first())
                    && self.cell(second, 0) != Some((first + period) as f64)
            })
    }

    /// The rows of each block, if empty lines or comments divide the table into blocks of one length.
    fn block_rows(rows: &Lines) -> Option<usize> {
        let (mut first_length, mut length, mut last) = (None, 0, None);
        for (_, number) in rows.iter() {
            if last.is_some_and(|last| last + 1 != number) {
                (*first_length.get_or_insert(length) == std::mem::take(&mut length)).then_some(())?;
            }
            length += 1;
            last = Some(number);
        }
        first_length.filter(|&first| first == length && length > 1)
    }

    pub fn labels(&self, stated: Stated) -> Result<Labels> {
        let mut labels = Labels { skips_first_row: stated.column_numbers, ..Labels::default() };
        let mut doubts = Vec::new();
        let first_line = self.rows.iter().next().map_or(0, |(_, number)| number);
        if !stated.column_numbers && !self.has_header && self.first_row_counts() {
            doubts.push((
                format!("line {first_line} counts the columns, and is read as data"),
                "column-numbers",
            ));
        }
        let rows = if stated.column_numbers { self.rows.after(first_line) } else { self.rows.clone() };
        let count = count_in(rows.iter().map(|row| self.cell(row, 0)));
        // Columns are chosen by their numbers, so an index from 1 is skipped only if none is chosen.
        let is_index = self.has_empty_corner
            && count.is_some_and(|count| {
                count.times == 1 && (count.first == 0 || !self.has_chosen_columns && !stated.as_is)
            });
        let goes_on = |count: Count| {
            rows.iter().next().and_then(|row| self.cell(row, 1)) == Some((count.first + count.period) as f64)
        };
        labels.skips_first_column = is_index || stated.row_numbers;
        match count {
            _ if is_index => {
                labels.notes.push("the first column has no name and counts the rows, so it is skipped".into())
            }
            Some(Count { period, times: 2.., .. }) if stated.row_numbers => labels.frame_rows = Some(period),
            _ if stated.row_numbers || self.has_chosen_columns || self.columns() < 2 => {}
            Some(count @ Count { period: SHORTEST_COUNT.., times: 1, .. }) if !goes_on(count) => {
                doubts.push(("its first column counts the rows, and is read as data".into(), "row-numbers"));
            }
            // Two such columns are more likely the places of a grid.
            Some(Count { period: SHORTEST_COUNT.., times: times @ 2.., .. }) if self.columns() > 2 => {
                let doubt = format!(
                    "its first column counts the rows of {times} frames, and all is read as one table"
                );
                doubts.push((doubt, "row-numbers"));
            }
            _ if self.has_empty_corner => {
                doubts.push(("its first column has no name, and is read as data".into(), "row-numbers"));
            }
            _ => {}
        }
        let blocks = Self::block_rows(&rows);
        if stated.frame_blocks {
            let unequal = || Error::new("no empty lines or comments divide it into frames of one length");
            labels.frame_rows = Some(blocks.ok_or_else(unequal)?);
        } else if let Some(length) =
            blocks.filter(|_| labels.frame_rows.is_none() && doubts.is_empty() && self.columns() > 1)
        {
            doubts.push((
                format!("it is divided into blocks of {length} rows, which are read as one table"),
                "frame-blocks",
            ));
        }
        ensure!(rows.iter().next().is_some(), "it has no row under its column numbers");
        let spell = |(doubt, flag)| {
            format!("{doubt}; add [{flag}] to the name if that is wrong, and [{AS_IS}] if it is right")
        };
        labels.doubts.extend(doubts.into_iter().filter(|_| !stated.as_is).map(spell));
        Ok(labels)
    }
}
