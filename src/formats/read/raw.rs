//! Reads a raw dump, whose type and shape the user gives in brackets.

use std::path::Path;

use super::bytes::Bytes;
use super::encoding::{NumberType, ValueEncoding};
use super::selector::Selector;
use super::{ImageReader, count};
use crate::error::{Result, ensure};
use crate::formats::shape_text;

pub struct Dump {
    encoding: ValueEncoding,
    /// The shape of one frame, or of the whole array.
    shape: Vec<usize>,
    /// How many bytes come before the first value.
    offset: u64,
}

fn shape(word: &str) -> Option<Vec<usize>> {
    word.split('x').map(|side| side.trim().parse().ok()).collect()
}

impl Dump {
    /// Returns the dump that a selector describes, if it has both a type and a shape.
    pub fn take(selector: &mut Selector) -> Result<Option<Self>> {
        let number = selector.0.iter().find_map(|word| NumberType::named(word));
        let Some((number, shape)) = number.zip(selector.0.iter().find_map(|word| shape(word))) else {
            return Ok(None);
        };
        selector.take_flag(number.name());
        selector.take_first(self::shape);
        let encoding = ValueEncoding::new(number, selector.take_flag("big-endian"));
        let offset = selector.take_number("offset")?.unwrap_or(0) as u64;
        selector.take_flag("raw");
        selector.refuse("a raw dump")?;
        Ok(Some(Self { encoding, shape, offset }))
    }

    pub fn open(self, path: &Path) -> Result<ImageReader> {
        let (Self { encoding, mut shape, offset }, mut bytes) = (self, Bytes::open_as_stored(path)?);
        let length = bytes.max_length().saturating_sub(offset);
        let each = count(&shape).saturating_mul(encoding.number.bytes() as u64);
        ensure!(
            length > 0 && length.is_multiple_of(each),
            "it has {length} bytes of data, which is no multiple of the {each} that {} values of {} take",
            shape_text(&shape), encoding.number.name();
            "check the type and the shape; offset=N skips a header of N bytes"
        );
        if length > each {
            shape.insert(0, (length / each) as usize);
        }
        bytes.position = offset;
        encoding.open(bytes, shape, "raw")
    }
}
