//! Presents a sparse matrix as a full one. Only its entries are held in memory.

use crate::error::{Error, Result, ensure};
use crate::formats::read::ImageReader;
use crate::formats::read::encoding::{NumberType, ValueEncoding};
use crate::formats::read::values::{ValueSource, check_block};
use crate::formats::reserve;

const DAMAGED: &str = "it is damaged: its sparse entries do not match its shape";

/// The values that are not zero, each after its index in NumPy order. They are sorted.
struct Entries(Vec<(u64, f64)>);

impl ValueSource for Entries {
    fn read(&mut self, first: u64, into: &mut [f64]) -> Result<()> {
        into.fill(0.0);
        for &(index, value) in &self.0[self.0.partition_point(|&(index, _)| index < first)..] {
            let Some(to) = into.get_mut((index - first) as usize) else { break };
            *to += value;
        }
        Ok(())
    }
}

/// Opens a matrix from each entry's row and column, counted from 0, and its value.
pub fn from_entries(
    [rows, columns]: [usize; 2],
    entries: impl ExactSizeIterator<Item = [f64; 3]>,
) -> Result<ImageReader> {
    check_block(&[rows, columns])?;
    let mut sorted = reserve(entries.len())?;
    for [row, column, value] in entries {
        ensure!((0.0..rows as f64).contains(&row) && (0.0..columns as f64).contains(&column), "{DAMAGED}");
        sorted.push((row as u64 * columns as u64 + column as u64, value));
    }
    sorted.sort_unstable_by_key(|&(index, _)| index);
    let encoding = ValueEncoding::native(NumberType::F64);
    let mut reading = encoding.reading("sparse");
    reading.notes.push(format!("it is sparse, with {} entries", sorted.len()));
    Ok(ImageReader::new(vec![rows, columns], encoding.pixel_type(), reading, Entries(sorted)))
}

/// Opens a matrix in compressed columns. `starts` has the first entry of each column, and then their number.
pub fn from_columns(height: usize, rows: &[f64], starts: &[f64], values: &[f64]) -> Result<ImageReader> {
    ensure!(starts.len() > 1, "{}", ImageReader::EMPTY);
    let [0.0, .., entries] = *starts else { return Err(Error::new(DAMAGED)) };
    ensure!(starts.is_sorted() && entries <= rows.len().min(values.len()) as f64, "{DAMAGED}");
    let entry = |entry: usize| {
        [rows[entry], starts.partition_point(|&start| start <= entry as f64) as f64 - 1.0, values[entry]]
    };
    from_entries([height, starts.len() - 1], (0..entries as usize).map(entry))
}
