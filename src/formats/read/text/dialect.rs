//! How a text file separates its numbers, and how it spells them.

use super::quoted_excerpt;
use crate::error::{Error, Result};

const SEPARATORS: [char; 3] = [',', ';', '|'];
/// No number is written with more bytes than this, so a longer word is never copied to be respelled.
const LONGEST_NUMBER: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    /// A space stands for any run of white space.
    pub separator: char,
    pub decimal_comma: bool,
}

/// Parses a number that has a decimal point. Fortran's `D` exponent and the Unicode minus sign are
/// understood.
pub fn number(text: &str) -> Option<f64> {
    let respelled = || text.replace(['D', 'd'], "e").replace('\u{2212}', "-").parse().ok();
    text.parse().ok().or_else(|| (text.len() <= LONGEST_NUMBER).then(respelled)?)
}

/// Parses a number that has a decimal comma. A point in such a number either separates thousands or is a
/// mistake, so it is refused.
fn number_with_comma(text: &str) -> Option<f64> {
    (text.len() <= LONGEST_NUMBER && !text.contains('.')).then(|| number(&text.replace(',', ".")))?
}

/// Whether a line has nothing but numbers, in whatever dialect.
pub fn is_numeric(line: &str) -> bool {
    let mut words = words(line).peekable();
    words.peek().is_some() && words.all(|word| number(word).is_some())
}

pub fn words(line: &str) -> impl Iterator<Item = &str> + Clone {
    line.split(|c: char| c.is_whitespace() || c == '"' || SEPARATORS.contains(&c))
        .filter(|word| !word.is_empty())
}

/// Whether a cell looks like `12,345`, whose comma may separate thousands.
fn may_be_thousands(cell: &str) -> bool {
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    cell.trim_start_matches('-').split_once(',').is_some_and(|(high, low)| {
        (1..=3).contains(&high.len())
            && !high.starts_with('0')
            && low.len() == 3
            && digits(high)
            && digits(low)
    })
}

fn ambiguous(cell: &str, or_else: &str, other_help: &str) -> Error {
    Error::new(format!("{} may have a decimal comma, or {or_else}", quoted_excerpt(cell)))
        .help(format!("add [decimal-comma] to the file's name if it is the first; {other_help}"))
}

impl Dialect {
    /// Infers the dialect from the lines of numbers and the header line above them. `stated_decimal_comma`
    /// is whether the user has said that the comma is decimal, or `None` if the user has said nothing.
    pub fn of<'a>(
        lines: impl Iterator<Item = &'a str> + Clone,
        header: Option<&str>,
        stated_decimal_comma: Option<bool>,
    ) -> Result<Self> {
        let has = |c: char| lines.clone().any(|line| line.contains(c));
        let blank = if lines.clone().any(|line| line.trim().contains('\t') && !line.trim().contains(' ')) {
            '\t'
        } else {
            ' '
        };
        let separator = match () {
            () if has(';') => ';',
            () if has('|') => '|',
            () if has(',') && Self::commas_are_separators(lines.clone(), header, stated_decimal_comma)? => {
                ','
            }
            () => blank,
        };
        let plain = Self { separator, decimal_comma: false };
        if stated_decimal_comma.is_some() || !has(',') || separator == ',' && !has('"') {
            return Ok(Self { decimal_comma: stated_decimal_comma == Some(true), ..plain });
        }
        let mut with_comma =
            lines.flat_map(|line| plain.cells(line)).filter(|cell| cell.contains(',')).peekable();
        let Some(&first) = with_comma.peek() else { return Ok(plain) };
        if separator != ';' && with_comma.all(may_be_thousands) {
            return Err(ambiguous(first, "one between thousands", "if not, save it without them"));
        }
        Ok(Self { decimal_comma: true, ..plain })
    }

    /// Whether the commas stand between numbers, and not within them.
    fn commas_are_separators<'a>(
        lines: impl Iterator<Item = &'a str> + Clone,
        header: Option<&str>,
        stated_decimal_comma: Option<bool>,
    ) -> Result<bool> {
        let may_be_decimal = |word: &str| {
            word.split_once(',').is_none_or(|(whole, fraction)| {
                whole.ends_with(|c: char| c.is_ascii_digit())
                    && fraction.starts_with(|c: char| c.is_ascii_digit())
                    && number_with_comma(word).is_some()
            })
        };
        let mut words = lines.clone().flat_map(str::split_whitespace).map(|word| word.trim_matches('"'));
        if !words.clone().all(may_be_decimal) {
            return Ok(true);
        }
        if let Some(decimal_comma) = stated_decimal_comma {
            return Ok(!decimal_comma);
        }
        // Every comma could be decimal. The commas could also separate pairs of whole numbers, but only if
        // every line is such a pair.
        let is_pair = |line: &str| {
            line.trim().split_once(',').is_some_and(|(first, second)| {
                let is_padded = second.len() > 1 && second.starts_with('0');
                first.parse::<i128>().is_ok() && first != "-0" && second.parse::<u128>().is_ok() && !is_padded
            })
        };
        if !lines.clone().all(is_pair) {
            return Ok(false);
        }
        if header.is_some_and(|header| header.matches(',').count() == 1 && !header.contains(", ")) {
            return Ok(true);
        }
        Err(ambiguous(words.next().unwrap_or_default(), "be two numbers", "if not, add [decimal-point]"))
    }

    /// Iterates over a line's cells, without their quotes. They are never collected, because a list of them
    /// would take many times the memory of the line.
    pub fn cells(self, line: &str) -> impl Iterator<Item = &str> + Clone {
        let mut quoted = false;
        let is_separator = move |c: char| {
            quoted ^= c == '"';
            !quoted && (c == self.separator || self.separator == ' ' && c.is_whitespace())
        };
        let cells = line.split(is_separator).map(|cell| cell.trim().trim_matches('"').trim());
        cells.filter(move |cell| self.separator != ' ' || !cell.is_empty())
    }

    /// How many cells a line has, without the empty ones at its end.
    pub fn width(self, line: &str) -> usize {
        self.cells(line).zip(1..).filter(|(cell, _)| !cell.is_empty()).last().map_or(0, |(_, count)| count)
    }

    pub fn number(self, cell: &str) -> Option<f64> {
        if self.decimal_comma { number_with_comma(cell) } else { number(cell) }
    }

    pub fn describe(self) -> String {
        let separators = match self.separator {
            ',' => "commas",
            ';' => "semicolons",
            '|' => "bars",
            '\t' => "tabs",
            _ => "white space",
        };
        format!(
            "parted by {separators}, with decimal {}",
            if self.decimal_comma { "commas" } else { "points" }
        )
    }
}
