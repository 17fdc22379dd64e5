//! Lists the variables of a file of level 5, which is a tree of tagged data elements.

use super::variables::{Enter, MAX_NESTED, MAX_VARIABLES, Variable, subscript};
use super::{Array, DenseArray, complex, sparse, text};
use crate::error::{Error, Result, ensure};
use crate::formats::read::bytes::{Bytes, Packing};
use crate::formats::read::encoding::{NumberType, ValueEncoding};
use crate::formats::read::{ImageReader, count};

const MATRIX: u64 = 14;
const COMPRESSED: u64 = 15;
/// The classes of an array. Those after `SPARSE`, up to 15, are of numbers.
const CELL: usize = 1;
const STRUCT: usize = 2;
const SPARSE: usize = 5;
const IS_LOGICAL: usize = 0x200;
const IS_COMPLEX: usize = 0x800;
/// The longest name of a variable, including the names of the structs that it is in.
const MAX_NAME_BYTES: usize = 4096;
/// The longest element that may hold a name, a shape, or the names of a struct's fields.
const MAX_HEADER_BYTES: u64 = 1 << 16;
const MISMATCH: &str = "it is damaged: its values do not match its shape";

/// Parses the signature of level 5. Returns whether the file is big-endian, and its version: 1 for level 5,
/// and 2 for HDF5.
pub fn signature(start: &[u8]) -> Option<(bool, u8)> {
    match *start.get(124..128)? {
        [0, version @ (1 | 2), b'I', b'M'] => Some((false, version)),
        [version @ (1 | 2), 0, b'M', b'I'] => Some((true, version)),
        _ => None,
    }
}

fn number_type(code: u64) -> Option<NumberType> {
    use NumberType::*;
    let types =
        [(1, I8), (2, U8), (3, I16), (4, U16), (5, I32), (6, U32), (7, F32), (9, F64), (12, I64), (13, U64)];
    types.into_iter().find_map(|(known, number)| (known == code).then_some(number))
}

/// The variables that have been found so far.
struct Listing<'a> {
    enter: Enter<'a>,
    found: Vec<Variable<Array>>,
}

pub fn list(mut bytes: Bytes, big_endian: bool, enter: Enter) -> Result<Vec<Variable<Array>>> {
    let mut listing = Listing { enter, found: Vec::new() };
    bytes.position = 128;
    while bytes.position + 8 <= bytes.max_length() {
        let kind = bytes.unsigned(4, big_endian)?;
        let length = bytes.unsigned(4, big_endian)?;
        bytes.require(length, "its variables")?;
        let element = match kind {
            COMPRESSED => bytes.part(bytes.position, length, Packing::Zlib),
            _ => bytes.part(bytes.position - 8, length + 8, Packing::None),
        };
        ElementReader { bytes: element, big_endian }.matrix(None, 0, &mut listing)?;
        bytes.position += length;
    }
    Ok(listing.found)
}

/// Reads the tagged data elements of level 5.
#[derive(Clone)]
struct ElementReader {
    bytes: Bytes,
    big_endian: bool,
}

impl ElementReader {
    /// Reads a tag. Returns the type and the length of the data that follow, and where the next element
    /// starts.
    fn tag(&mut self) -> Result<(u64, u64, u64)> {
        let first = self.bytes.unsigned(4, self.big_endian)?;
        // Data of up to four bytes are packed together with their tag into eight bytes.
        if first >> 16 != 0 {
            return Ok((first & 0xffff, first >> 16, self.bytes.position + 4));
        }
        let length = self.bytes.unsigned(4, self.big_endian)?;
        Ok((first, length, self.bytes.position + length.next_multiple_of(8)))
    }

    /// Reads the whole data of an element that must be short, such as a name or a shape.
    fn short_element(&mut self) -> Result<Vec<u8>> {
        let (_, length, next) = self.tag()?;
        ensure!(length <= MAX_HEADER_BYTES, "it is damaged: a name or a shape claims {length} bytes");
        let mut data = vec![0; length as usize];
        self.bytes.fill(&mut data)?;
        self.bytes.position = next;
        Ok(data)
    }

    fn words(&mut self) -> Result<Vec<usize>> {
        let word = if self.big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        Ok(self.short_element()?.as_chunks().0.iter().map(|&bytes| word(bytes) as usize).collect())
    }

    /// Reads an element of numbers whole. MATLAB stores `bytes_if` logical values as bytes, whatever type it states.
    fn numbers(&mut self, bytes_if: Option<f64>) -> Result<Vec<f64>> {
        let (kind, length, next) = self.tag()?;
        let number = if bytes_if == Some(length as f64) { Some(NumberType::U8) } else { number_type(kind) };
        let number = number.ok_or_else(|| Error::new(MISMATCH))?;
        let (bytes, shape) = (self.bytes.clone(), vec![length as usize / number.bytes()]);
        self.bytes.position = next;
        if shape == [0] {
            return Ok(Vec::new());
        }
        ValueEncoding::new(number, self.big_endian).open(bytes, shape, "")?.read_all(|value| value)
    }

    fn sparse(mut self, shape: &[usize], is_logical: bool) -> Result<ImageReader> {
        let (rows, starts) = (self.numbers(None)?, self.numbers(None)?);
        let values = self.numbers(starts.last().copied().filter(|_| is_logical))?;
        ensure!(shape.len() == 2 && starts.len() == shape[1] + 1, "{MISMATCH}");
        sparse::from_columns(shape[0], &rows, &starts, &values)
    }

    fn dense(&mut self, mut shape: Vec<usize>) -> Result<Array> {
        // MATLAB may store whole numbers in a smaller type than the variable's.
        let (kind, length, _) = self.tag()?;
        let number =
            number_type(kind).filter(|number| count(&shape).saturating_mul(number.bytes() as u64) == length);
        let encoding = ValueEncoding::new(number.ok_or_else(|| Error::new(MISMATCH))?, self.big_endian);
        shape.reverse();
        Ok(Array::Dense(DenseArray { bytes: self.bytes.clone(), encoding, shape }))
    }

    /// Lists the next element, which is a part of a cell or a struct, and moves on to the one after it.
    fn part(&mut self, name: String, depth: usize, listing: &mut Listing) -> Result<()> {
        let end = self.matrix(Some(name), depth + 1, listing)?;
        // Fields that overlap would be read again at each level of nesting.
        ensure!(end >= self.bytes.position, "it is damaged: a field is longer than it says");
        self.bytes.position = end;
        Ok(())
    }

    fn fields(&mut self, name: &str, shape: &[usize], depth: usize, listing: &mut Listing) -> Result<()> {
        let width = self.words()?.first().copied().unwrap_or(0).max(1);
        let fields = self.short_element()?;
        for element in (0..count(shape)).take_while(|_| !fields.is_empty()) {
            let place =
                if count(shape) > 1 { format!("({})", subscript(shape, element)) } else { String::new() };
            for field in fields.chunks(width) {
                self.part(format!("{name}{place}.{}", text(field)), depth, listing)?;
            }
        }
        Ok(())
    }

    /// Lists the next element if it is numeric, or its numeric parts. If the element is itself a part of a variable,
    /// `given` is its name. Returns where the next element starts.
    fn matrix(&mut self, given: Option<String>, depth: usize, listing: &mut Listing) -> Result<u64> {
        let (kind, length, next) = self.tag()?;
        if kind != MATRIX || length == 0 {
            return Ok(next);
        }
        let flags = self.words()?.first().copied().unwrap_or(0);
        let class = flags & 0xff;
        if !matches!(class, CELL | STRUCT | SPARSE..=15) {
            return Ok(next);
        }
        let shape = self.words()?;
        let own_name = text(&self.short_element()?);
        let name = given.unwrap_or(own_name);
        ensure!(name.len() <= MAX_NAME_BYTES, "it is damaged: a name has {} bytes", name.len());
        ensure!(shape.len() <= 64, "it is damaged: a variable claims {} axes", shape.len());
        ensure!(
            listing.found.len() < MAX_VARIABLES,
            "it has more than {MAX_VARIABLES} variables and elements"
        );
        let is_container = class == CELL || class == STRUCT && count(&shape) > 1;
        let array = match class {
            // A variable without a name is internal to MATLAB.
            _ if name.is_empty() || shape.contains(&0) => return Ok(next),
            CELL | STRUCT if depth >= MAX_NESTED => return Ok(next),
            _ if is_container && !(listing.enter)(&name) => None,
            CELL => {
                for element in 0..count(&shape) {
                    self.part(format!("{name}{{{}}}", subscript(&shape, element)), depth, listing)?;
                }
                return Ok(next);
            }
            STRUCT => return self.fields(&name, &shape, depth, listing).map(|()| next),
            _ if flags & IS_COMPLEX != 0 => Some(Err(complex())),
            SPARSE => {
                let reader = self.clone();
                Some(Ok(Array::Sparse(Box::new(move || reader.sparse(&shape, flags & IS_LOGICAL != 0)))))
            }
            _ => Some(self.dense(shape)),
        };
        listing.found.push(Variable { name, array });
        Ok(next)
    }
}
