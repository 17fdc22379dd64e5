//! Lists the variables of a file of level 4, which is what `save -v4` writes.

use super::variables::{MAX_VARIABLES, Variable};
use super::{Array, DenseArray, complex, sparse, text};
use crate::error::{Error, Result, ensure};
use crate::formats::read::bytes::Bytes;
use crate::formats::read::encoding::{NumberType, ValueEncoding};
use crate::formats::read::{ImageReader, count};

const TEXT: usize = 1;
const SPARSE: usize = 2;

/// Parses the header of a level 4 variable, since level 4 has no signature. Returns its five words, and
/// whether they are big-endian. The words are its type, its rows, its columns, whether it is complex, and
/// the length of its name.
pub fn header(start: &[u8]) -> Option<([usize; 5], bool)> {
    let words: &[[u8; 4]; 5] = start.as_chunks().0.first_chunk()?;
    [false, true].into_iter().find_map(|big_endian| {
        let words = words.map(
            |word| if big_endian { u32::from_be_bytes(word) } else { u32::from_le_bytes(word) } as usize,
        );
        let [kind, _, _, complex, name] = words;
        let is_known = kind / 100 == 10 * usize::from(big_endian) && kind % 100 < 60 && kind % 10 < 3;
        (is_known && complex <= 1 && (2..=256).contains(&name)).then_some((words, big_endian))
    })
}

/// A sparse matrix is stored as a table of rows, columns and values, counted from 1. Its last line is the shape.
fn open_sparse(table: DenseArray) -> Result<ImageReader> {
    let (columns, lines) = (table.shape[0], table.shape[1]);
    ensure!(columns == 3, "{}", complex().message; "save its real part");
    let table = table.open("")?.read_all(|value| value)?;
    let line = |line: usize| [0, 1, 2].map(|column| table[column * lines + line]);
    let [height, width, _] = line(lines - 1);
    let entries = (0..lines - 1).map(line).map(|[row, column, value]| [row - 1.0, column - 1.0, value]);
    sparse::from_entries([height as usize, width as usize], entries)
}

pub fn list(mut bytes: Bytes) -> Result<Vec<Variable<Array>>> {
    use NumberType::*;
    let mut variables = Vec::new();
    while bytes.position < bytes.max_length() && variables.len() < MAX_VARIABLES {
        let ([kind, rows, columns, is_complex, name_length], big_endian) = header(&bytes.array::<20>()?)
            .ok_or_else(|| Error::new("it is damaged: a variable has no valid header"))?;
        let mut name = vec![0; name_length];
        bytes.fill(&mut name)?;
        let number = [F64, F32, I32, I16, U16, U8][kind % 100 / 10];
        let encoding = ValueEncoding::new(number, big_endian);
        let dense = DenseArray { bytes: bytes.clone(), encoding, shape: vec![columns, rows] };
        let array = match (kind % 10, is_complex) {
            (_, 1) => Err(complex()),
            (SPARSE, _) => Ok(Array::Sparse(Box::new(|| open_sparse(dense)))),
            _ => Ok(Array::Dense(dense)),
        };
        if kind % 10 != TEXT {
            variables.push(Variable { name: text(&name), array: Some(array) });
        }
        bytes.position =
            bytes.position.saturating_add(count(&[rows, columns, 1 + is_complex, number.bytes()]));
    }
    Ok(variables)
}
