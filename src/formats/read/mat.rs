//! MATLAB's .mat files: level 4, and level 5, which is what `save -v6` and `save -v7` write.

use super::ImageReader;
use super::bytes::{Bytes, Packing};
use super::encoding::{NumberType, ValueEncoding};
use super::selector::Selector;
use super::values::reversed;
use crate::error::{About, Error, Result, ensure};

const MATRIX: u64 = 14;
const COMPRESSED: u64 = 15;
const MAX_VARIABLES: usize = 10_000;
const MAX_NESTED: usize = 8;
/// The longest name of a variable, including the names of the structs that it is in.
const MAX_NAME_BYTES: usize = 4096;
/// The longest element that may hold a name, a shape, or the names of a struct's fields.
const MAX_HEADER_BYTES: u64 = 1 << 16;

struct Variable {
    name: String,
    /// The bytes at which its values start, their encoding and their shape; or else why it cannot be read.
    content: Result<(Bytes, ValueEncoding, Vec<usize>)>,
}

/// Parses the signature of level 5. Returns whether the file is big-endian, and its version: 1 for level 5,
/// and 2 for HDF5.
fn level_5(start: &[u8]) -> Option<(bool, u8)> {
    match *start.get(124..128)? {
        [0, version @ (1 | 2), b'I', b'M'] => Some((false, version)),
        [version @ (1 | 2), 0, b'M', b'I'] => Some((true, version)),
        _ => None,
    }
}

/// Parses the header of a level 4 variable, since level 4 has no signature. Returns its five words, and
/// whether they are big-endian. The words are its type, its rows, its columns, whether it is complex, and
/// the length of its name.
fn level_4(start: &[u8]) -> Option<([usize; 5], bool)> {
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

pub fn recognises(start: &[u8]) -> bool {
    level_5(start).is_some() || level_4(start).is_some()
}

fn complex() -> Error {
    Error::new("it is complex").help("save its real part")
}

fn sparse() -> Error {
    Error::new("it is sparse").help("save full(x) instead")
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

pub fn open(mut bytes: Bytes, selector: &Selector) -> Result<ImageReader> {
    let (mut variables, format) = match level_5(&bytes.first_bytes()?) {
        None => (list_level_4(bytes)?, "MATLAB level 4"),
        Some((big_endian, 1)) => (list_level_5(bytes, big_endian)?, "MATLAB level 5"),
        Some(_) => {
            return Err(Error::new("it is a MATLAB 7.3 file, which is HDF5 and which strehl does not read")
                .help("save it again with save('name.mat', 'variable', '-v7')"));
        }
    };
    let mut names: Vec<_> = variables.iter().map(|variable| variable.name.clone()).collect();
    let name = names.remove(selector.choose(&names, "numeric variables")?);
    variables.retain(|variable| variable.name == name);
    let open = |(bytes, encoding, mut shape): (_, ValueEncoding, Vec<_>)| {
        shape.reverse();
        encoding.open(bytes, shape, format).map(reversed)
    };
    let mut reader =
        variables.swap_remove(0).content.and_then(open).about(format_args!("[{}]", name.escape_debug()))?;
    reader.reading.part = Some(name);
    reader.reading.other_parts = names;
    Ok(reader)
}

fn list_level_4(mut bytes: Bytes) -> Result<Vec<Variable>> {
    use NumberType::*;
    let mut variables = Vec::new();
    while bytes.position < bytes.max_length() && variables.len() < MAX_VARIABLES {
        let header = level_4(&bytes.array::<20>()?)
            .ok_or_else(|| Error::new("it is damaged: a variable has no valid header"))?;
        let ([kind, rows, columns, is_complex, name_length], big_endian) = header;
        let mut name = vec![0; name_length];
        bytes.fill(&mut name)?;
        let number = [F64, F32, I32, I16, U16, U8][kind % 100 / 10];
        let content = match (kind % 10, is_complex) {
            (2, _) => Err(sparse()),
            (_, 1) => Err(complex()),
            _ => Ok((bytes.clone(), ValueEncoding::new(number, big_endian), vec![rows, columns])),
        };
        let is_text = kind % 10 == 1;
        if !is_text {
            variables.push(Variable { name: text(&name), content });
        }
        let length = super::count(&[rows, columns, 1 + is_complex, number.bytes()]);
        bytes.position = bytes.position.saturating_add(length);
    }
    Ok(variables)
}

fn list_level_5(mut bytes: Bytes, big_endian: bool) -> Result<Vec<Variable>> {
    let mut variables = Vec::new();
    bytes.position = 128;
    while bytes.position + 8 <= bytes.max_length() {
        let kind = bytes.unsigned(4, big_endian)?;
        let length = bytes.unsigned(4, big_endian)?;
        bytes.require(length, "its variables")?;
        let element = match kind {
            COMPRESSED => bytes.part(bytes.position, length, Packing::Zlib),
            _ => bytes.part(bytes.position - 8, length + 8, Packing::None),
        };
        ElementReader { bytes: element, big_endian }.matrix(None, 0, &mut variables)?;
        bytes.position += length;
    }
    Ok(variables)
}

/// Reads the tagged data elements of level 5.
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

    /// Adds the next element to `found` if it is numeric, or its numeric fields if it is a single struct. If
    /// the element is itself a field of a struct, `field` is its name. Returns where the next element
    /// starts.
    fn matrix(&mut self, field: Option<String>, depth: usize, found: &mut Vec<Variable>) -> Result<u64> {
        use NumberType::*;
        const STRUCT: usize = 2;
        const SPARSE: usize = 5;
        const COMPLEX: usize = 0x800;
        let (kind, length, next) = self.tag()?;
        if kind != MATRIX || length == 0 {
            return Ok(next);
        }
        let flags = self.words()?.first().copied().unwrap_or(0);
        if !matches!(flags & 0xff, STRUCT | SPARSE..=15) {
            return Ok(next);
        }
        let shape = self.words()?;
        let own_name = text(&self.short_element()?);
        let name = field.unwrap_or(own_name);
        ensure!(name.len() <= MAX_NAME_BYTES, "it is damaged: a name has {} bytes", name.len());
        ensure!(shape.len() <= 64, "it is damaged: a variable claims {} axes", shape.len());
        ensure!(found.len() < MAX_VARIABLES, "it has more than {MAX_VARIABLES} variables");
        let content = match flags & 0xff {
            // A variable without a name is internal to MATLAB.
            _ if name.is_empty() || shape.contains(&0) => return Ok(next),
            STRUCT => {
                if super::count(&shape) == 1 && depth < MAX_NESTED {
                    let width = self.words()?.first().copied().unwrap_or(0).max(1);
                    for field in self.short_element()?.chunks(width) {
                        let end = self.matrix(Some(format!("{name}.{}", text(field))), depth + 1, found)?;
                        // Fields that overlap would be read again at each level of nesting.
                        ensure!(end >= self.bytes.position, "it is damaged: a field is longer than it says");
                        self.bytes.position = end;
                    }
                }
                return Ok(next);
            }
            SPARSE => Err(sparse()),
            _ if flags & COMPLEX != 0 => Err(complex()),
            _ => {
                // MATLAB may store whole numbers in a smaller type than the variable's.
                let (kind, length, _) = self.tag()?;
                let types = [
                    (1, I8),
                    (2, U8),
                    (3, I16),
                    (4, U16),
                    (5, I32),
                    (6, U32),
                    (7, F32),
                    (9, F64),
                    (12, I64),
                    (13, U64),
                ];
                let fits =
                    |number: NumberType| super::count(&shape).saturating_mul(number.bytes() as u64) == length;
                let number = types.into_iter().find(|&(code, number)| code == kind && fits(number));
                let number =
                    number.ok_or_else(|| Error::new("it is damaged: its values do not match its shape"));
                number.map(|(_, number)| {
                    (self.bytes.clone(), ValueEncoding::new(number, self.big_endian), shape)
                })
            }
        };
        found.push(Variable { name, content });
        Ok(next)
    }
}
