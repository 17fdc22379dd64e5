//! A FITS file is a sequence of header-data units (HDUs). This module reads the header of one.

use super::bytes::Bytes;
use super::count;
use super::encoding::NumberType;
use crate::error::{Error, Result, ensure};
use crate::formats::header::{BLOCK, FitsHeader};
use crate::formats::shape_text;

/// A header, and the place of its data in the file.
pub struct HeaderDataUnit {
    pub number: usize,
    pub header: FitsHeader,
    pub start: u64,
    /// The length of the data in bytes, including a table's heap.
    pub length: u64,
    pub shape: Vec<usize>,
}

impl HeaderDataUnit {
    pub fn read(bytes: &mut Bytes, number: usize) -> Result<Self> {
        let header = FitsHeader::read(&mut *bytes)?;
        let (size, shape) = (number_type(&header, "BITPIX")?.bytes() as u64, shape_of(&header, "NAXIS")?);
        let values = match &shape[..] {
            [] => 0,
            [group @ .., 0] if header.text("GROUPS") == Some("T") => count(group),
            _ => count(&shape),
        };
        let is_image =
            values > 0 && header.text("XTENSION").is_none_or(|kind| kind == "IMAGE") && !shape.contains(&0);
        let [heap, groups] = [("PCOUNT", 0), ("GCOUNT", 1)]
            .map(|(key, default)| header.count(key).ok().filter(|_| !is_image).unwrap_or(default) as u64);
        let length = values.saturating_add(heap).saturating_mul(groups.max(1)).saturating_mul(size);
        bytes.require(length, shape_text(&shape) + " values")?;
        Ok(Self { number, header, start: bytes.position, length, shape })
    }

    pub fn end(&self) -> u64 {
        self.start + self.length.next_multiple_of(BLOCK as u64)
    }

    pub fn is_tiled(&self) -> bool {
        self.header.text("ZIMAGE") == Some("T")
    }

    pub fn has_image(&self) -> bool {
        let is_plain = self.header.text("XTENSION").is_none_or(|kind| kind.eq_ignore_ascii_case("IMAGE"));
        self.is_tiled() || is_plain && !self.shape.is_empty() && count(&self.shape) > 0
    }

    pub fn is_table(&self) -> bool {
        !self.is_tiled() && matches!(self.header.text("XTENSION"), Some("BINTABLE" | "TABLE"))
    }

    fn name(&self) -> Option<&str> {
        self.header
            .text("EXTNAME")
            .filter(|name| !name.is_empty())
            .or((self.number == 0).then_some("PRIMARY"))
    }

    /// Whether a selector's words choose this unit, by its number, its name, or its name and version. An
    /// empty selector chooses any unit that has an image.
    pub fn is_selected_by(&self, words: &[String]) -> bool {
        let is_named = |word: &str| self.name().is_some_and(|name| name.eq_ignore_ascii_case(word));
        match words {
            [] => self.has_image(),
            [word] => word.parse().map_or_else(|_| is_named(word), |number: usize| number == self.number),
            [name, version] => {
                is_named(name) && version.parse() == Ok(self.header.integer("EXTVER").unwrap_or(1))
            }
            _ => false,
        }
    }

    pub fn label(&self) -> String {
        let name = self.header.text("EXTNAME").filter(|name| !name.is_empty());
        name.map_or(self.number.to_string(), |name| format!("{} = {name}", self.number))
    }
}

pub fn number_type(header: &FitsHeader, keyword: &str) -> Result<NumberType> {
    let bitpix = header.integer(keyword)?;
    let number = match bitpix {
        8 => Some(NumberType::U8),
        16 | 32 | 64 => NumberType::of('i', bitpix as usize / 8),
        -32 | -64 => NumberType::of('f', bitpix.unsigned_abs() as usize / 8),
        _ => None,
    };
    number.ok_or_else(|| {
        Error::new(format!("its header says {keyword} = {bitpix}, which FITS does not define"))
    })
}

/// Returns the shape in NumPy order. `keyword` is NAXIS or ZNAXIS.
pub fn shape_of(header: &FitsHeader, keyword: &str) -> Result<Vec<usize>> {
    let axes = header.count(keyword)?;
    ensure!(axes <= 999, "its header says {keyword} = {axes}");
    (1..=axes).rev().map(|axis| header.count(&format!("{keyword}{axis}"))).collect()
}
