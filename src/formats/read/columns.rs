//! Reads a column of numbers from a FITS binary table.

use super::bytes::Bytes;
use super::encoding::{NumberType, Run, ValueEncoding};
use super::hdu::HeaderDataUnit;
use super::selector::{Selector, listed};
use super::{ImageReader, count};
use crate::error::{Error, Result, ensure};

/// FITS allows no more columns than this.
const MAX_COLUMNS: usize = 999;

struct Column<'a> {
    table: &'a HeaderDataUnit,
    /// Its number in the header's keywords, from 1.
    number: usize,
    name: String,
    stored: NumberType,
    /// Where it begins in a row, in bytes.
    offset: u64,
    /// How many values it has in each row.
    repeat: u64,
}

/// Parses a TFORM. Returns the count and the type of a cell's values, if they are real numbers, and its bytes.
fn cell_of(form: &str) -> Option<(Option<(u64, NumberType)>, u64)> {
    use NumberType::*;
    let (digits, code) = form.split_at(form.find(|c: char| !c.is_ascii_digit())?);
    let repeat = if digits.is_empty() { 1 } else { u64::from(digits.parse::<u32>().ok()?) };
    let number = match code.bytes().next()?.to_ascii_uppercase() {
        b'B' => U8,
        b'I' => I16,
        b'J' => I32,
        b'K' => I64,
        b'E' => F32,
        b'D' => F64,
        b'X' => return Some((None, repeat.div_ceil(8))),
        b'L' | b'A' => return Some((None, repeat)),
        b'C' | b'P' => return Some((None, 8 * repeat)),
        b'M' | b'Q' => return Some((None, 16 * repeat)),
        _ => return None,
    };
    Some(((repeat > 0).then_some((repeat, number)), repeat * number.bytes() as u64))
}

/// Lists a table's columns of real numbers.
fn columns_of(table: &HeaderDataUnit) -> Result<Vec<Column<'_>>> {
    let (header, mut columns, mut offset) = (&table.header, Vec::new(), 0);
    let (Some("BINTABLE"), &[(1..), row_bytes]) = (header.text("XTENSION"), &table.shape[..]) else {
        return Ok(columns);
    };
    for number in 1..=header.count("TFIELDS")?.min(MAX_COLUMNS) {
        let form = header.text(&format!("TFORM{number}")).unwrap_or_default();
        let (values, length) = cell_of(form).ok_or_else(|| {
            Error::new(format!("its header says TFORM{number} = {form:?}, which FITS does not define"))
        })?;
        let name = header.text(&format!("TTYPE{number}")).filter(|name| !name.is_empty());
        let name = name.map_or_else(|| format!("col{number}"), String::from);
        columns.extend(values.map(|(repeat, stored)| Column { table, number, name, stored, offset, repeat }));
        offset += length;
    }
    ensure!(
        offset == row_bytes as u64,
        "it is damaged: its columns take {offset} bytes, and its rows {row_bytes}"
    );
    Ok(columns)
}

impl Column<'_> {
    /// Whether the words name this column, alone or after its table.
    fn is_selected_by(&self, words: &[String]) -> bool {
        words.split_last().is_none_or(|(name, table)| {
            self.name.eq_ignore_ascii_case(name) && (table.is_empty() || self.table.is_selected_by(table))
        })
    }

    /// The shape of a cell in NumPy order, which TDIM gives if it has several axes.
    fn cell_shape(&self) -> Vec<usize> {
        let sides = self.table.header.text(&format!("TDIM{}", self.number)).and_then(|text| {
            text.trim_matches(['(', ')']).rsplit(',').map(|side| side.trim().parse().ok()).collect()
        });
        let plain = || Vec::from_iter((self.repeat > 1).then_some(self.repeat as usize));
        sides.filter(|sides: &Vec<usize>| count(sides) == self.repeat).unwrap_or_else(plain)
    }

    fn open(&self, bytes: Bytes) -> Result<ImageReader> {
        let (&Self { table, number, stored, offset, repeat, .. }, header) = (self, &self.table.header);
        let is_whole = !matches!(stored, NumberType::F32 | NumberType::F64);
        let encoding = ValueEncoding {
            zero: header.real_or(&format!("TZERO{number}"), 0.0)?,
            scale: header.real_or(&format!("TSCAL{number}"), 1.0)?,
            blank: header.integer(&format!("TNULL{number}")).ok().filter(|_| is_whole),
            ..ValueEncoding::new(stored, true)
        };
        let (start, row_bytes) = (table.start + offset, table.shape[1] as u64);
        let locate = move |index: u64| {
            let row = index / repeat;
            Run { first: row * repeat, count: repeat, start: start + row * row_bytes, encoding }
        };
        let shape = [vec![table.shape[0]], self.cell_shape()].concat();
        Ok(encoding.open_runs(bytes, shape, "FITS table", locate).frames_first())
    }
}

/// Whether the words name a column of one of these tables.
pub fn is_one_selected(tables: &[HeaderDataUnit], words: &[String]) -> bool {
    tables.iter().flat_map(columns_of).flatten().any(|column| column.is_selected_by(words))
}

/// Opens the column that the words name, or the only column of numbers if there are no words.
pub fn open(bytes: Bytes, tables: &[HeaderDataUnit], words: &[String]) -> Result<ImageReader> {
    let columns: Vec<_> =
        tables.iter().map(columns_of).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    ensure!(
        !columns.is_empty() || tables.iter().all(|table| table.header.text("XTENSION") != Some("TABLE")),
        "it holds no image, only an ASCII table, which strehl does not read";
        "save it as a binary table, or as text"
    );
    ensure!(!columns.is_empty(), "{}", ImageReader::EMPTY);
    let label = |column: &Column| format!("{},{}", column.table.number, column.name);
    let (chosen, others): (Vec<_>, Vec<_>) = columns.iter().partition(|column| column.is_selected_by(words));
    let others: Vec<_> = others.into_iter().map(label).collect();
    ensure!(
        !chosen.is_empty(),
        "it has no [{}]", words.join(",");
        "its columns of numbers are {}", listed(&others)
    );
    let mut labels: Vec<_> = chosen.iter().copied().map(label).collect();
    let place = Selector::default().choose(&labels, "table columns of numbers")?;
    let mut reader = chosen[place].open(bytes)?;
    reader.reading.part = labels.pop();
    reader.reading.other_parts = others;
    Ok(reader)
}
