//! FITS: finds the images among a file's header-data units.

use std::path::Path;

use super::bytes::{Bytes, SHORT_WAY};
use super::choice::{Selector, listed};
use super::coding::{Coding, Number};
use super::{ImageReader, count, tiles};
use crate::error::{Error, Result, ensure};
use crate::formats::header::{BLOCK, Header};
use crate::formats::shape_text;

/// How many units are listed beyond the one that is read.
const MOST_LISTED: usize = 1000;

pub fn begins(start: &[u8]) -> bool {
    let rest = start.get(..6).filter(|word| word.eq_ignore_ascii_case(b"SIMPLE")).map(|_| &start[6..]);
    rest.is_some_and(|rest| rest.trim_ascii_start().starts_with(b"="))
}

/// A header and where its data lie.
pub struct Unit {
    number: usize,
    pub header: Header,
    pub start: u64,
    /// Of the data, with a table's heap.
    pub length: u64,
    pub shape: Vec<usize>,
}

impl Unit {
    fn read(bytes: &mut Bytes, number: usize) -> Result<Self> {
        let header = Header::read(&mut *bytes)?;
        let (size, shape) = (number_of(&header, "BITPIX")?.bytes() as u64, shape_of(&header, "NAXIS")?);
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

    fn end(&self) -> u64 {
        self.start + self.length.next_multiple_of(BLOCK as u64)
    }

    fn is_tiled(&self) -> bool {
        self.header.text("ZIMAGE") == Some("T")
    }

    fn has_image(&self) -> bool {
        let is_plain = self.header.text("XTENSION").is_none_or(|kind| kind.eq_ignore_ascii_case("IMAGE"));
        self.is_tiled() || is_plain && !self.shape.is_empty() && count(&self.shape) > 0
    }

    fn name(&self) -> Option<&str> {
        self.header
            .text("EXTNAME")
            .filter(|name| !name.is_empty())
            .or((self.number == 0).then_some("PRIMARY"))
    }

    /// By its number, its name, or its name and version.
    fn is(&self, words: &[String]) -> bool {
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

    fn label(&self) -> String {
        let name = self.header.text("EXTNAME").filter(|name| !name.is_empty());
        name.map_or(self.number.to_string(), |name| format!("{} = {name}", self.number))
    }
}

fn number_of(header: &Header, keyword: &str) -> Result<Number> {
    let bitpix = header.integer(keyword)?;
    let number = match bitpix {
        8 => Some(Number::U8),
        16 | 32 | 64 => Number::of('i', bitpix as usize / 8),
        -32 | -64 => Number::of('f', bitpix.unsigned_abs() as usize / 8),
        _ => None,
    };
    number.ok_or_else(|| {
        Error::new(format!("its header says {keyword} = {bitpix}, which FITS does not define"))
    })
}

/// In NumPy order. `keyword` is NAXIS or ZNAXIS.
pub fn shape_of(header: &Header, keyword: &str) -> Result<Vec<usize>> {
    let axes = header.count(keyword)?;
    ensure!(axes <= 999, "its header says {keyword} = {axes}");
    (1..=axes).rev().map(|axis| header.count(&format!("{keyword}{axis}"))).collect()
}

fn coding(unit: &Unit) -> Result<Coding> {
    let header = &unit.header;
    let number = number_of(header, if unit.is_tiled() { "ZBITPIX" } else { "BITPIX" })?;
    let blank = header.integer("BLANK").or_else(|_| header.integer("ZBLANK")).ok();
    Ok(Coding {
        zero: header.real_or("BZERO", 0.0)?,
        scale: header.real_or("BSCALE", 1.0)?,
        blank: blank.filter(|_| !matches!(number, Number::F32 | Number::F64)),
        ..Coding::new(number, true)
    })
}

/// The unit after this one. Whatever else follows the data is ignored.
fn next(bytes: &mut Bytes, end: u64, number: usize) -> Result<Option<Unit>> {
    bytes.position = end;
    let follows = bytes.array::<8>().is_ok_and(|word| word.eq_ignore_ascii_case(b"XTENSION"));
    bytes.position = end;
    follows.then(|| Unit::read(bytes, number + 1)).transpose()
}

pub fn open(mut bytes: Bytes, selector: &Selector, path: &Path) -> Result<ImageReader> {
    let (mut unit, mut others) = (Unit::read(&mut bytes, 0)?, Vec::new());
    while !unit.is(&selector.0) {
        others.extend(unit.has_image().then(|| unit.label()));
        let Some(following) = next(&mut bytes, unit.end(), unit.number)? else {
            ensure!(unit.header.text("GROUPS") != Some("T"), "it holds random groups, not an image");
            ensure!(!others.is_empty(), "{}", ImageReader::EMPTY);
            let part = selector.part().unwrap_or_default();
            return Err(
                Error::new(format!("it has no [{part}]")).help(format!("its images are {}", listed(&others)))
            );
        };
        unit = following;
    }
    if !unit.has_image() {
        return Err(Error::new(ImageReader::EMPTY).about(format_args!("[{}]", unit.label())));
    }
    let (mut end, mut number) = (unit.end(), unit.number);
    while number < unit.number + MOST_LISTED
        && (!bytes.is_packed() || end - unit.start <= SHORT_WAY)
        && let Ok(Some(later)) = next(&mut bytes, end, number)
    {
        others.extend(later.has_image().then(|| later.label()));
        (end, number) = (later.end(), later.number);
    }
    if selector.0.is_empty() && !others.is_empty() {
        let (path, first) = (path.display(), unit.number);
        tracing::warn!("{path} has more than one image, and only the first is read; {path}[{first}] says so");
    }
    bytes.position = unit.start;
    let (label, coding) = (unit.label(), coding(&unit)?);
    let mut reader = if unit.is_tiled() {
        tiles::open(bytes, &unit, coding)?
    } else {
        coding.open(bytes, unit.shape, "FITS")?
    };
    (reader.reading.part, reader.reading.other_parts) = (Some(label), others);
    Ok(reader)
}
