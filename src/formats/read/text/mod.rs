//! Reads a table of numbers from text, as programs and spreadsheets write it. The whole table is held in
//! memory.

mod dialect;

use std::ops::Range;

use self::dialect::{Dialect, is_numeric, number, words};
use super::bytes::Bytes;
use super::encoding::{NumberType, ValueEncoding};
use super::selector::{MAX_LISTED, Selector, listed};
use super::values::MAX_VALUES_AT_ONCE;
use super::{ImageReader, Reading};
use crate::error::{Error, Result, ensure};
use crate::formats::{decode_text, reserve};

const MAX_BYTES: u64 = 256 << 20;
/// The codes that a spreadsheet puts in a cell that has no value. They start with `#`, but are not comments.
const SPREADSHEET_ERRORS: [&str; 6] = ["#N/A", "#DIV/0", "#VALUE!", "#NUM!", "#REF!", "#NAME?"];
/// The character with which DOS ends a file.
const DOS_END_OF_FILE: char = '\x1a';

pub fn recognises(start: &[u8]) -> bool {
    let is_binary = |c: char| c.is_ascii_control() && !c.is_whitespace() && c != DOS_END_OF_FILE;
    decode_text(start).is_ok_and(|text| !text.contains(is_binary))
}

fn without_comment(line: &str) -> &str {
    if ["%", "//", "!"].iter().any(|mark| line.trim_start().starts_with(mark)) || line.starts_with("\"#") {
        return "";
    }
    let mut marks = line.match_indices('#').map(|(at, _)| at);
    marks
        .find(|&at| !SPREADSHEET_ERRORS.iter().any(|code| line[at..].starts_with(code)))
        .map_or(line, |at| &line[..at])
}

/// Iterates over the lines that are not empty once comments are removed, each with its line number.
fn lines(text: &str) -> impl Iterator<Item = (&str, usize)> + Clone {
    let all = text
        .trim_end_matches(DOS_END_OF_FILE)
        .lines()
        .flat_map(|line| line.trim_end_matches('\r').split('\r'));
    all.map(without_comment).zip(1..).filter(|(line, _)| words(line).next().is_some())
}

/// Returns as much of a text as a message has room for.
fn excerpt(text: &str) -> String {
    text.chars().take(60).collect()
}

fn quoted_excerpt(text: &str) -> String {
    format!("{:?}", excerpt(text))
}

pub fn open(mut bytes: Bytes, selector: Selector) -> Result<ImageReader> {
    let length = if bytes.is_packed() { bytes.clone().drain(MAX_BYTES + 1)? } else { bytes.max_length() };
    ensure!(length <= MAX_BYTES, "it is text of over {} MiB", MAX_BYTES >> 20; "save it as FITS or npy");
    let mut content = reserve(length as usize)?;
    content.resize(length as usize, 0);
    bytes.fill(&mut content)?;
    parse(&decode_text(&content)?, selector)
}

fn parse(text: &str, mut selector: Selector) -> Result<ImageReader> {
    let comma = selector.take_flag("decimal-comma");
    let point = selector.take_flag("decimal-point");
    // Columns of words may stand beside those that are chosen.
    let has_labels = !selector.0.is_empty() && !lines(text).any(|(line, _)| is_numeric(line));
    let is_row = |line: &str| {
        if has_labels { words(line).any(|word| number(word).is_some()) } else { is_numeric(line) }
    };
    let mut skipped = lines(text).position(|(line, _)| is_row(line)).ok_or_else(|| {
        Error::new("it is not a FITS file or another array: it is text, and no line has only numbers")
            .help("if it has columns of words, choose the others, by adding [x,y] or [1] to the name")
    })?;
    // pandas heads its columns with their numbers, and leaves the corner empty.
    let is_numbered = |line: &str| {
        line.starts_with([',', ';', '\t'])
            && words(line).zip(0..).all(|(word, number)| word.parse() == Ok(number))
    };
    if let [(first, _), (second, _)] = lines(text).skip(skipped).take(2).collect::<Vec<_>>()[..] {
        skipped += usize::from(is_numbered(first) && !second.starts_with([',', ';', '\t']));
    }
    let (body, header) = (lines(text).skip(skipped), lines(text).take(skipped).last().map(|(line, _)| line));
    // Finding the dialect takes several passes, and `is_row` is slow, so its answers are kept.
    let are_rows: Vec<bool> = body.clone().map(|(line, _)| is_row(line)).collect();
    let numeric = body.clone().zip(&are_rows).filter(|(_, is_row)| **is_row).map(|((line, _), _)| line);
    let dialect = Dialect::of(numeric, header, (comma || point).then_some(comma))?;
    let (first, first_number) = body.clone().next().unwrap_or_default();
    let width = dialect.width(first);
    for (line, number) in lines(text).take(skipped) {
        if !is_numbered(line) {
            refuse_damaged_row(dialect, line, number, width)?;
        }
    }

    let mut notes = vec![dialect.describe()];
    notes.extend(
        lines(text)
            .take(skipped.min(5))
            .map(|(line, number)| format!("line {number} is skipped: {}", quoted_excerpt(line))),
    );
    if skipped > 5 {
        notes.push(format!("so are {} more lines", skipped - 5));
    }
    let names = header.filter(|header| dialect.width(header) == width).into_iter();
    let names = names.flat_map(|header| dialect.cells(header).take(width));
    let margin = dialect.cells(first).take(width).take_while(|cell| cell.is_empty()).count();
    let counts_rows = || {
        body.clone()
            .zip(0..)
            .all(|((line, _), row)| dialect.cells(line).next().is_some_and(|cell| cell.parse() == Ok(row)))
    };
    let has_index = names.clone().next() == Some("") && counts_rows();
    if has_index {
        notes.push("the first column has no name and counts the rows, so it is skipped".into());
    }
    let chosen = choose_columns(&selector, names, margin + usize::from(has_index)..width)?;

    let (rows, columns) = (body.clone().count(), chosen.iter().map(Range::len).sum::<usize>());
    ensure!((rows * columns) as u64 <= MAX_VALUES_AT_ONCE, "it is {rows} x {columns}, too much for text"; "save it as FITS or npy");
    // Each cell takes at least a byte of the text. This bound keeps a long first line from reserving memory
    // for rows that are not there.
    let mut values = reserve(rows.min(text.len() / width) * columns)?;
    for (line, number) in body {
        let found = dialect.width(line);
        ensure!(
            found == width,
            "line {number} ({}) has {found} columns, but line {first_number} has {width}", quoted_excerpt(line);
            "put # before a line that is not part of the table"
        );
        let cells = dialect.cells(line);
        ensure!(cells.clone().take(margin).all(str::is_empty), "line {first_number}, column 1 is empty"; "nan is a missing value");
        for range in &chosen {
            for (column, cell) in range.clone().zip(cells.clone().skip(range.start)) {
                values.push(dialect.number(cell).ok_or_else(|| not_a_number(dialect, cell, number, column))?);
            }
        }
    }
    let shape = [rows, columns].into_iter().filter(|&side| side != 1).collect();
    let encoding = ValueEncoding::native(NumberType::F64);
    let reading = Reading { part: selector.part(), notes, ..encoding.reading("text") };
    Ok(ImageReader::new(shape, encoding.pixel_type(), reading, values))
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

/// Fails if a skipped line looks like a row with a typing mistake, which must not be taken for a header.
fn refuse_damaged_row(dialect: Dialect, line: &str, number: usize, columns: usize) -> Result<()> {
    let cells = dialect.cells(line);
    let numbers = cells.clone().filter(|cell| dialect.number(cell).is_some()).count();
    let resembles_number = |cell: &&str| {
        cell.trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit() || c == '#')
    };
    ensure!(
        dialect.width(line) != columns || 2 * numbers < columns && 2 * cells.filter(resembles_number).count() <= columns,
        "line {number} ({}) may be a header, or a row with something that is not a number", quoted_excerpt(line);
        "mend it, or put # before it"
    );
    Ok(())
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
