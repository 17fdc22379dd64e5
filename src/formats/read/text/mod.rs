//! Reads a table of numbers from text, as programs and spreadsheets write it. The whole table is held in
//! memory.

mod dialect;
mod labels;
mod lines;
mod octave;

use std::ops::Range;

use self::dialect::{Dialect, is_numeric};
use self::labels::{Labels, Stated, Table, is_numbered_header};
use self::lines::{
    DOS_END_OF_FILE, Lines, SureRows, has_number, near_table, refuse_damaged_rows, refuse_second_table,
    setting_like_row, settings_after,
};
use super::bytes::Bytes;
use super::encoding::{NumberType, ValueEncoding};
use super::selector::{AS_IS, MAX_LISTED, Selector, listed};
use super::values::MAX_VALUES_AT_ONCE;
use super::{ImageReader, Reading};
use crate::error::{Error, Result, ensure};
use crate::formats::{decode_text, reserve};

const MAX_BYTES: u64 = 256 << 20;
/// How many skipped lines are quoted in the notes.
const QUOTED_LINES: usize = 5;

pub fn recognises(start: &[u8]) -> bool {
    let is_binary = |c: char| c.is_ascii_control() && !c.is_whitespace() && c != DOS_END_OF_FILE;
    decode_text(start).is_ok_and(|text| !text.contains(is_binary))
}

/// Returns as much of a text as a message has room for.
fn excerpt(text: &str) -> String {
    text.chars().take(60).collect()
}

fn quoted_excerpt(text: &str) -> String {
    format!("{:?}", excerpt(text))
}

pub fn open(mut bytes: Bytes, mut selector: Selector) -> Result<ImageReader> {
    let length = if bytes.is_packed() { bytes.clone().drain(MAX_BYTES + 1)? } else { bytes.max_length() };
    ensure!(length <= MAX_BYTES, "it is text of over {} MiB", MAX_BYTES >> 20; "save it as FITS or npy");
    let mut content = reserve(length as usize)?;
    content.resize(length as usize, 0);
    bytes.fill(&mut content)?;
    let text = decode_text(&content)?;
    let lines = Lines::chosen(&text, &mut selector)?;
    match &octave::list(&lines)[..] {
        [] => read_among_settings(&lines, Stated::take(&mut selector), selector),
        variables => octave::open(variables, selector),
    }
}

/// Whether columns of words stand beside those that are chosen.
fn has_words(lines: &Lines, selector: &Selector) -> bool {
    !selector.0.is_empty() && !lines.iter().any(|(line, _)| is_numeric(line))
}

/// Where a table lies in its text, and how it is written.
struct Layout<'a> {
    /// The lines above the table, of which the last may name its columns.
    above: Lines<'a>,
    rows: Lines<'a>,
    /// An instrument's settings, which follow the table.
    below: Lines<'a>,
    dialect: Dialect,
    width: usize,
}

impl<'a> Layout<'a> {
    fn find(lines: &Lines<'a>, selector: &mut Selector) -> Result<Self> {
        let comma = selector.take_flag("decimal-comma");
        let point = selector.take_flag("decimal-point");
        let has_words = has_words(lines, selector);
        let is_row = if has_words { has_number } else { is_numeric };
        let first_numbers = lines.iter().find(|(line, _)| is_row(line)).ok_or_else(|| {
            Error::new("it is not a FITS file or another array: it is text, and no line has only numbers")
                .help("if it has columns of words, choose the others, by adding [x,y] or [1] to the name")
        })?;
        let next = lines.after(first_numbers.1).iter().next();
        let (first, first_row) =
            next.filter(|(next, _)| is_numbered_header(first_numbers.0, next)).unwrap_or(first_numbers);
        let (above, rest) = (lines.before(first_row), lines.after(first_row - 1));
        let end = (!has_words).then(|| settings_after(&rest)).flatten().unwrap_or(usize::MAX);
        let (rows, below) = (rest.before(end), rest.after(end - 1));
        // Finding the dialect takes several passes, and `is_row` is slow, so its answers are kept.
        let are_rows: Vec<bool> = rows.iter().map(|(line, _)| is_row(line)).collect();
        let numeric = rows.iter().zip(&are_rows).filter(|(_, is_row)| **is_row).map(|((line, _), _)| line);
        let header = above.iter().last().map(|(line, _)| line);
        let dialect = Dialect::of(numeric, header, (comma || point).then_some(comma))?;
        let width = dialect.width(first);
        refuse_damaged_rows(&lines.before(first_numbers.1), dialect, width, first_row)?;
        refuse_second_table(&below, &rows, dialect, width)?;
        Ok(Self { above, rows, below, dialect, width })
    }

    /// The names of the columns, if the line above the table has one for each. LabVIEW adds one for comments.
    fn names(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        let Self { dialect, width, .. } = *self;
        let fits = |header: &&str| {
            dialect.width(header) == width + usize::from(dialect.cells(header).nth(width) == Some("Comment"))
        };
        let header = self.above.iter().last().map(|(line, _)| line).filter(fits);
        header.into_iter().flat_map(move |header| dialect.cells(header).take(width))
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = vec![self.dialect.describe()];
        let skipped = self
            .above
            .iter()
            .map(|(line, number)| format!("line {number} is skipped: {}", quoted_excerpt(line)));
        notes.extend(skipped.take(QUOTED_LINES));
        if let more @ 1.. = self.above.iter().count().saturating_sub(QUOTED_LINES) {
            notes.push(format!("so are {more} more lines"));
        }
        notes.extend(
            self.below.iter().next().map(|(_, from)| format!("the settings from line {from} on are skipped")),
        );
        notes
    }

    fn doubt_about_settings(&self) -> Option<String> {
        let like_row = |skipped: &Lines<'a>| setting_like_row(skipped, self.dialect, self.width);
        let (line, number) = like_row(&near_table(&self.above)).or_else(|| like_row(&self.below))?;
        let [(_, first), (_, last)] = [self.rows.iter().next()?, self.rows.iter().last()?];
        Some(format!(
            "line {number} ({}) is skipped as a setting; if it is a row, mend it, and if not, add [lines={first}-{last}] to the name",
            quoted_excerpt(line)
        ))
    }

    /// Says so if the line just above the table is a whole row with words after it.
    fn doubt_about_first_row(&self) -> Option<String> {
        let ((line, number), (_, first_row)) = self.above.iter().last().zip(self.rows.iter().next())?;
        let mut cells = self.dialect.cells(line).take(self.width).filter(|cell| !cell.is_empty());
        let is_row =
            self.dialect.width(line) > self.width && cells.all(|cell| self.dialect.number(cell).is_some());
        (is_row && number + 1 == first_row).then(|| {
            format!(
                "line {number} ({}) is skipped as a title; if it is a row, put # before its words, and if not, \
                 add [lines={first_row}-] to the name",
                quoted_excerpt(line)
            )
        })
    }

    /// Reads the chosen columns of `rows`, whose first `margin` cells must be empty.
    fn values(&self, rows: &Lines, margin: usize, chosen: &[Range<usize>]) -> Result<(Vec<f64>, [usize; 2])> {
        let Self { dialect, width, .. } = *self;
        let first_row = self.rows.iter().next().map_or(0, |(_, number)| number);
        let (height, columns) = (rows.iter().count(), chosen.iter().map(Range::len).sum::<usize>());
        ensure!(
            (height * columns) as u64 <= MAX_VALUES_AT_ONCE,
            "it is {height} x {columns}, too much for text";
            "save it as FITS or npy"
        );
        // Each cell takes at least a byte of the text. This bound keeps a long first line from reserving memory
        // for rows that are not there.
        let mut values = reserve(height.min(rows.bytes() / width) * columns)?;
        for (line, number) in rows.iter() {
            let found = dialect.width(line);
            ensure!(
                found == width,
                "line {number} ({}) has {found} columns, but line {first_row} has {width}", quoted_excerpt(line);
                "put # before a line that is not part of the table, or choose its lines by adding [lines=FIRST-LAST] to the name"
            );
            let cells = dialect.cells(line);
            ensure!(
                cells.clone().take(margin).all(str::is_empty),
                "line {first_row}, column 1 is empty";
                "nan is a missing value"
            );
            for range in chosen {
                for (column, cell) in range.clone().zip(cells.clone().skip(range.start)) {
                    values.push(
                        dialect.number(cell).ok_or_else(|| not_a_number(dialect, cell, number, column))?,
                    );
                }
            }
        }
        Ok((values, [height, columns]))
    }
}

/// In a table with columns of words, a setting can look just like a row. It is read as one if it fits, with a warning.
fn read_among_settings(lines: &Lines, stated: Stated, selector: Selector) -> Result<ImageReader> {
    let Some(SureRows { numbers, are_others_settings }) =
        has_words(lines, &selector).then(|| SureRows::find(lines)).flatten()
    else {
        return read_table(lines, stated, selector);
    };
    let range = format!("{}-{}", numbers.start(), numbers.end());
    match read_table(lines, stated, selector.clone()) {
        Ok(mut reader) => {
            reader.reading.warnings.extend((!stated.as_is).then(|| {
                format!("some lines may be settings, and are read as rows; add [lines={range}] to the name if they are, and [{AS_IS}] if not")
            }));
            Ok(reader)
        }
        Err(_) if are_others_settings => {
            let mut reader = read_table(&lines.within(numbers), stated, selector)?;
            reader.reading.notes.push(format!("the settings outside lines {range} are skipped"));
            Ok(reader)
        }
        Err(error) => Err(error),
    }
}

fn read_table(lines: &Lines, stated: Stated, mut selector: Selector) -> Result<ImageReader> {
    let layout = Layout::find(lines, &mut selector)?;
    let (dialect, width, names) = (layout.dialect, layout.width, layout.names());
    let (first, first_row) = layout.rows.iter().next().unwrap_or_default();
    let margin = dialect.cells(first).take(width).take_while(|cell| cell.is_empty()).count();
    let table = Table {
        rows: layout.rows.clone(),
        dialect,
        margin,
        width,
        has_header: names.clone().next().is_some(),
        has_empty_corner: margin == 0 && names.clone().next() == Some(""),
        has_chosen_columns: !selector.0.is_empty(),
    };
    let Labels { skips_first_row, skips_first_column, frame_rows, notes, mut doubts } =
        table.labels(stated)?;
    doubts.extend(
        layout.doubt_about_first_row().or_else(|| layout.doubt_about_settings()).filter(|_| !stated.as_is),
    );
    let chosen = choose_columns(&selector, names, margin + usize::from(skips_first_column)..width)?;
    let rows = if skips_first_row { layout.rows.after(first_row) } else { layout.rows.clone() };
    let (values, [height, columns]) = layout.values(&rows, margin, &chosen)?;
    let shape = frame_rows.map_or([1, height, columns], |rows| [height / rows, rows, columns]);
    let encoding = ValueEncoding::native(NumberType::F64);
    let notes = [layout.notes(), notes].concat();
    let reading = Reading { part: selector.part(), notes, warnings: doubts, ..encoding.reading("text") };
    let shape = shape.into_iter().filter(|&side| side != 1).collect();
    Ok(ImageReader::new(shape, encoding.pixel_type(), reading, values).frames_first())
}

fn not_a_number(dialect: Dialect, cell: &str, line: usize, column: usize) -> Error {
    let what = if cell.is_empty() {
        "is empty".into()
    } else {
        format!("is {}, not a number", quoted_excerpt(cell))
    };
    Error::new(format!("line {line}, column {} {what}", column + 1)).help(format!(
        "the file is read as {}; # starts a comment, and nan is a missing value",
        dialect.describe()
    ))
}

/// Returns the columns that the selector gives by name or by number. An empty selector gives all of
/// `value_columns`, the columns that contain values.
fn choose_columns<'a>(
    selector: &Selector,
    names: impl Iterator<Item = &'a str> + Clone,
    value_columns: Range<usize>,
) -> Result<Vec<Range<usize>>> {
    ensure!(!value_columns.is_empty(), "{}", ImageReader::EMPTY);
    let column = |word: &String| {
        let by_number = || value_columns.clone().nth(word.parse().ok()?);
        let column = names.clone().position(|name| name == word).or_else(by_number).ok_or_else(|| {
            let names: Vec<_> = names.clone().take(MAX_LISTED + 1).map(excerpt).collect();
            let help = format!("its columns are [0] to [{}] {}", value_columns.len() - 1, listed(&names));
            Error::new(format!("it has no column [{word}]")).help(help.trim_end())
        })?;
        Ok(column..column + 1)
    };
    if selector.0.is_empty() { Ok(vec![value_columns]) } else { selector.0.iter().map(column).collect() }
}
