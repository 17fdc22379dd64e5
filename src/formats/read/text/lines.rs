//! The lines of a text, and which of them are its table.

use std::ops::RangeInclusive;

use super::dialect::{Dialect, is_numeric, number, words};
use super::quoted_excerpt;
use crate::error::{Error, Result, ensure};
use crate::formats::read::selector::Selector;

/// The codes that a spreadsheet puts in a cell that has no value. They start with `#`, but are not comments.
const SPREADSHEET_ERRORS: [&str; 6] = ["#N/A", "#DIV/0", "#VALUE!", "#NUM!", "#REF!", "#NAME?"];
/// The character with which DOS ends a file.
pub const DOS_END_OF_FILE: char = '\x1a';

/// The words that stand for a missing value, and so begin a damaged row and not a setting.
const MISSING_VALUES: [&str; 6] = ["na", "none", "null", "missing", "err", "error"];

fn without_comment(line: &str) -> &str {
    if ["%", "//", "!"].iter().any(|mark| line.trim_start().starts_with(mark)) || line.starts_with("\"#") {
        return "";
    }
    let mut marks = line.match_indices('#').map(|(at, _)| at);
    marks
        .find(|&at| !SPREADSHEET_ERRORS.iter().any(|code| line[at..].starts_with(code)))
        .map_or(line, |at| &line[..at])
}

/// A line without its comment, and its number from 1.
pub type Line<'a> = (&'a str, usize);

/// The lines of a text that have certain numbers.
#[derive(Clone)]
pub struct Lines<'a> {
    text: &'a str,
    numbers: RangeInclusive<usize>,
}

impl<'a> Lines<'a> {
    /// Takes all the lines, or those that a word such as `lines=12-40` or `lines=12-` chooses.
    pub fn chosen(text: &'a str, selector: &mut Selector) -> Result<Self> {
        let all = Self { text: text.trim_end_matches(DOS_END_OF_FILE), numbers: 1..=usize::MAX };
        let Some(range) = selector.take_value("lines") else { return Ok(all) };
        let parse = |(first, last): (&str, &str)| {
            Some(first.parse().ok()?..=if last.is_empty() { usize::MAX } else { last.parse().ok()? })
        };
        let numbers = range.split_once('-').and_then(parse).filter(|numbers| !numbers.is_empty());
        Ok(all.within(numbers.ok_or_else(|| {
            Error::new(format!("[lines={range}] is no range, such as lines=12-40 or lines=12-"))
        })?))
    }

    pub fn within(&self, numbers: RangeInclusive<usize>) -> Self {
        let (first, last) =
            (*numbers.start().max(self.numbers.start()), *numbers.end().min(self.numbers.end()));
        Self { text: self.text, numbers: first..=last }
    }

    pub fn after(&self, number: usize) -> Self {
        self.within(number.saturating_add(1)..=usize::MAX)
    }

    pub fn before(&self, number: usize) -> Self {
        self.within(1..=number - 1)
    }

    /// The length of the whole text.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn with_comments(&self) -> impl Iterator<Item = Line<'a>> + Clone + use<'a> {
        let (first, last) = (*self.numbers.start(), *self.numbers.end());
        let all = self.text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')).zip(1..);
        all.skip_while(move |&(_, number)| number < first).take_while(move |&(_, number)| number <= last)
    }

    /// Iterates over the lines that are not empty once comments are removed.
    pub fn iter(&self) -> impl Iterator<Item = Line<'a>> + Clone + use<'a> {
        let all = self.with_comments().map(|(line, number)| (without_comment(line), number));
        all.filter(|(line, _)| words(line).next().is_some())
    }
}

fn resembles_number(cell: &str) -> bool {
    cell.trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit() || c == '#')
}

pub fn has_number(text: &str) -> bool {
    words(text).any(|word| number(word).is_some())
}

/// Whether a line has a colon or an equals sign before its first number.
fn has_key(line: &str) -> bool {
    line.split_once([':', '=']).is_some_and(|(key, _)| !has_number(key))
}

/// Whether a line is as wide as the table, and has mostly numbers.
fn resembles_row(line: &str, dialect: Dialect, columns: usize) -> bool {
    let cells = dialect.cells(line);
    let numbers = cells.clone().filter(|cell| dialect.number(cell).is_some()).count();
    dialect.width(line) == columns
        && (2 * numbers >= columns || 2 * cells.filter(|cell| resembles_number(cell)).count() > columns)
}

/// Whether a line is one of an instrument's settings: it begins with a word, and either has a colon or an equals
/// sign, or stands apart from the table.
fn is_setting(line: &str, stands_apart: bool) -> bool {
    let is_name = |word: &str| {
        let word = word.trim_start_matches(['[', '<', '>', '*']).to_lowercase();
        word.chars().take_while(|c| c.is_alphabetic()).count() >= 2
            && number(&word).is_none()
            && !MISSING_VALUES.contains(&word.as_str())
    };
    words(line).next().is_some_and(is_name) && (stands_apart || has_key(line))
}

/// Finds the line at which a block of settings begins after the table, whose first row is the first of `lines`.
pub fn settings_after(lines: &Lines) -> Option<usize> {
    let mut last_row = 0;
    let (line, number) = lines.iter().find(|&(line, number)| {
        let is_row = is_numeric(line);
        last_row = if is_row { number } else { last_row };
        !is_row
    })?;
    let stands_apart = number > last_row + 1;
    let is_rule = line.trim().len() >= 5
        && line.trim().starts_with(['-', '=', '*', '>'])
        && !line.contains(char::is_numeric);
    (is_setting(line, stands_apart) || is_rule).then_some(number)
}

/// Fails if what follows a table as its settings holds another table: a row like its own, two lines of numbers
/// together, or as many numbers as it has itself.
pub fn refuse_second_table(settings: &Lines, rows: &Lines, dialect: Dialect, columns: usize) -> Result<()> {
    let (mut left, mut last) = (rows.iter().count() * columns, 0);
    for (line, number) in settings.iter().filter(|(line, _)| is_numeric(line)) {
        left = left.saturating_sub(dialect.width(line));
        if dialect.width(line) == columns || number == last + 1 || left == 0 {
            let (line, between) = settings.iter().next().unwrap_or_default();
            let first = rows.iter().next().map_or(1, |(_, number)| number);
            let message =
                format!("line {between} ({}) is not numbers, and more rows follow it", quoted_excerpt(line));
            let help = format!(
                "put # before it, or choose one table, as by adding [lines={first}-{}] to the name",
                between - 1
            );
            return Err(Error::new(message).help(help));
        }
        last = number;
    }
    Ok(())
}

/// The lines above a table that could be rows of it. Whatever stands above a line of mere words cannot.
pub fn near_table<'a>(above: &Lines<'a>) -> Lines<'a> {
    let heading = above.iter().filter(|(line, _)| !words(line).any(resembles_number)).last();
    above.after(heading.map_or(0, |(_, number)| number))
}

/// Fails if a line above the table looks like a row with a typing mistake, which must not be taken for a header.
/// The table begins in the line `first_row`.
pub fn refuse_damaged_rows(above: &Lines, dialect: Dialect, columns: usize, first_row: usize) -> Result<()> {
    let last = above.iter().last().map_or(0, |(_, number)| number);
    for (line, number) in near_table(above).iter().filter(|(line, _)| !is_setting(line, last + 1 < first_row))
    {
        ensure!(
            !resembles_row(line, dialect, columns),
            "line {number} ({}) may be a header, or a row with something that is not a number", quoted_excerpt(line);
            "mend it, or skip it by adding [lines={first_row}-] to the name"
        );
    }
    Ok(())
}

/// Finds a line that is skipped as a setting, although only its first word tells it from a row.
pub fn setting_like_row<'a>(skipped: &Lines<'a>, dialect: Dialect, columns: usize) -> Option<Line<'a>> {
    skipped
        .iter()
        .find(|&(line, _)| is_setting(line, true) && !has_key(line) && resembles_row(line, dialect, columns))
}

/// The lines of a table with columns of words that are surely its rows, where other lines with numbers may be settings.
pub struct SureRows {
    /// These take in a header, and whatever follows before the next setting.
    pub numbers: RangeInclusive<usize>,
    /// Whether they have a header, and each of the others has a key.
    pub are_others_settings: bool,
}

impl SureRows {
    /// They are the longest run of lines with numbers, of those without keys if there are any. Returns `None` if the
    /// other lines with numbers are as likely to be rows.
    pub fn find(lines: &Lines) -> Option<Self> {
        let is_keyed = |line: &str| line.split([',', ';', '\t']).next().is_some_and(has_key);
        let numbered = || lines.iter().filter(|(line, _)| has_number(line));
        let (mut best, mut run) = ((false, 0, 0), (false, 0, 0));
        for (line, number) in numbered() {
            let (is_plain, length, last) = run;
            let goes_on = number == last + 1 && is_plain != is_keyed(line);
            run = (!is_keyed(line), if goes_on { length + 1 } else { 1 }, number);
            best = best.max(run);
        }
        let (is_plain, length, last) = best;
        let others = || numbered().filter(|(_, number)| !(last + 1 - length..=last).contains(number));
        let first =
            others().map(|(_, number)| number + 1).take_while(|&first| first <= last).last().unwrap_or(1);
        let end = others().map(|(_, number)| number - 1).find(|&end| end >= last);
        let numbers = first..=end.or(lines.iter().last().map(|(_, number)| number))?;
        let has_header = |lines: &Lines| lines.iter().next().is_some_and(|(line, _)| !has_number(line));
        let are_keyed = is_plain && others().all(|(line, _)| is_keyed(line));
        let may_be_settings = others().next().is_some() && others().all(|(line, _)| is_setting(line, true));
        (length > 1 && may_be_settings && (are_keyed || !has_header(lines))).then(|| Self {
            are_others_settings: are_keyed && has_header(&lines.within(numbers.clone())),
            numbers,
        })
    }
}
