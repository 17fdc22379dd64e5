//! A table of numbers in text, as programs and spreadsheets write it. It is held in memory.

mod dialect;

use self::dialect::{Dialect, is_numeric, number, words};
use super::bytes::Bytes;
use super::choice::{Selector, listed};
use super::coding::{Coding, Number};
use super::values::MOST_AT_ONCE;
use super::{ImageReader, Reading};
use crate::error::{Error, Result, ensure};
use crate::formats::{decode_text, reserve};

const MOST_BYTES: u64 = 256 << 20;
/// What a spreadsheet puts in a cell that has no value. These are not comments.
const FAULTS: [&str; 6] = ["#N/A", "#DIV/0", "#VALUE!", "#NUM!", "#REF!", "#NAME?"];
/// DOS ends a file with it.
const END: char = '\x1a';

pub fn begins(start: &[u8]) -> bool {
    !decode_text(start).contains(|c: char| c.is_ascii_control() && !c.is_whitespace() && c != END)
}

fn without_comment(line: &str) -> &str {
    if ["%", "//", "!"].iter().any(|mark| line.trim_start().starts_with(mark)) || line.starts_with("\"#") {
        return "";
    }
    let mut marks = line.match_indices('#').map(|(at, _)| at);
    marks.find(|&at| !FAULTS.iter().any(|fault| line[at..].starts_with(fault))).map_or(line, |at| &line[..at])
}

/// The lines that have something in them, each with its number.
fn lines(text: &str) -> impl Iterator<Item = (&str, usize)> + Clone {
    let all = text.trim_end_matches(END).lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
    all.map(without_comment).zip(1..).filter(|(line, _)| words(line).next().is_some())
}

fn shown(text: &str) -> String {
    format!("{:?}", text.chars().take(60).collect::<String>())
}

pub fn open(mut bytes: Bytes, selector: Selector) -> Result<ImageReader> {
    let length = if bytes.is_packed() { bytes.clone().drain(MOST_BYTES + 1)? } else { bytes.most() };
    ensure!(length <= MOST_BYTES, "it is text of over {} MiB", MOST_BYTES >> 20; "save it as FITS or npy");
    let mut content = reserve(length as usize)?;
    content.resize(length as usize, 0);
    bytes.fill(&mut content)?;
    let text = decode_text(&content);
    drop(content);
    parse(&text, selector)
}

fn parse(text: &str, mut selector: Selector) -> Result<ImageReader> {
    let (comma, point) = (selector.take_flag("decimal-comma"), selector.take_flag("decimal-point"));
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
    let numeric = body.clone().map(|(line, _)| line).filter(|line| is_row(line));
    let dialect = Dialect::of(numeric, header, (comma || point).then_some(comma))?;
    let (first, first_number) =
        body.clone().next().map(|(line, number)| (dialect.cells(line), number)).unwrap_or_default();
    lines(text).take(skipped).try_for_each(|(line, number)| match is_numbered(line) {
        true => Ok(()),
        false => refuse_damaged_row(dialect, line, number, first.len()),
    })?;

    let mut notes = vec![dialect.describe()];
    notes.extend(
        lines(text)
            .take(skipped.min(5))
            .map(|(line, number)| format!("line {number} is skipped: {}", shown(line))),
    );
    notes.extend((skipped > 5).then(|| format!("so are {} more lines", skipped - 5)));
    let names = header.map(|header| dialect.cells(header)).filter(|names| names.len() == first.len());
    let names: Vec<String> = names.into_iter().flatten().map(String::from).collect();
    let margin = first.iter().take_while(|cell| cell.is_empty()).count();
    let counts_rows = || {
        body.clone()
            .zip(0..)
            .all(|((line, _), row)| dialect.cells(line).first().is_some_and(|cell| cell.parse() == Ok(row)))
    };
    let has_index = names.first().is_some_and(String::is_empty) && counts_rows();
    notes.extend(
        has_index.then(|| "the first column has no name and counts the rows, so it is skipped".into()),
    );
    let columns = choose_columns(&selector, &names, margin + usize::from(has_index)..first.len())?;

    let rows = body.clone().count();
    ensure!((rows * columns.len()) as u64 <= MOST_AT_ONCE, "it is {rows} x {}, too much for text", columns.len(); "save it as FITS or npy");
    let mut values = reserve(rows * columns.len())?;
    for (line, number) in body {
        let cells = dialect.cells(line);
        let value = |column: usize| {
            let cell = cells[column];
            let what =
                if cell.is_empty() { "is empty".into() } else { format!("is {}, not a number", shown(cell)) };
            Error::new(format!("line {number}, column {} {what}", column + 1)).help(format!(
                "the file is read as {}; # starts a comment, and nan is a missing value",
                dialect.describe()
            ))
        };
        ensure!(
            cells.len() == first.len(),
            "line {number} ({}) has {} columns, but line {first_number} has {}", shown(line), cells.len(), first.len();
            "put # before a line that is not part of the table"
        );
        ensure!(cells[..margin].iter().all(|cell| cell.is_empty()), "line {first_number}, column 1 is empty"; "nan is a missing value");
        for &column in &columns {
            values.push(dialect.number(cells[column]).ok_or_else(|| value(column))?);
        }
    }
    let shape = [rows, columns.len()].into_iter().filter(|&side| side != 1).collect();
    let coding = Coding::native(Number::F64);
    let reading = Reading { part: selector.part(), notes, ..coding.reading("text") };
    Ok(ImageReader::new(shape, coding.pixel_type(), reading, values))
}

/// A first row with a slip in it must not pass for a header.
fn refuse_damaged_row(dialect: Dialect, line: &str, number: usize, columns: usize) -> Result<()> {
    let cells = dialect.cells(line);
    let numbers = cells.iter().filter(|cell| dialect.number(cell).is_some()).count();
    let nearly = |cell: &&&str| {
        cell.trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit() || c == '#')
    };
    ensure!(
        cells.len() != columns || 2 * numbers < columns && 2 * cells.iter().filter(nearly).count() <= columns,
        "line {number} ({}) may be a header, or a row with something that is not a number", shown(line);
        "mend it, or put # before it"
    );
    Ok(())
}

/// The columns that the selector gives by name or by number, or else all that `hold` values.
fn choose_columns(selector: &Selector, names: &[String], hold: std::ops::Range<usize>) -> Result<Vec<usize>> {
    ensure!(!hold.is_empty(), "{}", ImageReader::EMPTY);
    let column = |word: &String| {
        let by_number = || hold.clone().nth(word.parse().ok()?);
        names.iter().position(|name| name == word).or_else(by_number).ok_or_else(|| {
            let help = format!("its columns are [0] to [{}] {}", hold.len() - 1, listed(names));
            Error::new(format!("it has no column [{word}]")).help(help.trim_end())
        })
    };
    if selector.0.is_empty() { Ok(hold.collect()) } else { selector.0.iter().map(column).collect() }
}
