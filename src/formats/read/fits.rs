//! Finds the images among the header-data units of a FITS file.

use std::path::Path;

use super::bytes::{Bytes, MAX_DISCARDED_BYTES};
use super::encoding::{NumberType, ValueEncoding};
use super::hdu::{HeaderDataUnit, number_type};
use super::selector::{Selector, listed};
use super::{ImageReader, tiles};
use crate::error::{Error, Result, ensure};

/// The most units that are listed after the one that is read.
const MAX_LISTED: usize = 1000;

pub fn recognises(start: &[u8]) -> bool {
    let rest = start.get(..6).filter(|word| word.eq_ignore_ascii_case(b"SIMPLE")).map(|_| &start[6..]);
    rest.is_some_and(|rest| rest.trim_ascii_start().starts_with(b"="))
}

fn encoding(unit: &HeaderDataUnit) -> Result<ValueEncoding> {
    let header = &unit.header;
    let number = number_type(header, if unit.is_tiled() { "ZBITPIX" } else { "BITPIX" })?;
    let blank = header.integer("BLANK").or_else(|_| header.integer("ZBLANK")).ok();
    Ok(ValueEncoding {
        zero: header.real_or("BZERO", 0.0)?,
        scale: header.real_or("BSCALE", 1.0)?,
        blank: blank.filter(|_| !matches!(number, NumberType::F32 | NumberType::F64)),
        ..ValueEncoding::new(number, true)
    })
}

/// Reads the unit that follows the one with this `number`, which ends at `end`. Anything there that is not
/// an extension is ignored.
fn next_unit(bytes: &mut Bytes, end: u64, number: usize) -> Result<Option<HeaderDataUnit>> {
    bytes.position = end;
    let follows = bytes.array::<8>().is_ok_and(|word| word.eq_ignore_ascii_case(b"XTENSION"));
    bytes.position = end;
    follows.then(|| HeaderDataUnit::read(bytes, number + 1)).transpose()
}

pub fn open(mut bytes: Bytes, selector: &Selector, path: &Path) -> Result<ImageReader> {
    let mut unit = HeaderDataUnit::read(&mut bytes, 0)?;
    let mut others = Vec::new();
    while !unit.is_selected_by(&selector.0) {
        if unit.has_image() {
            others.push(unit.label());
        }
        let Some(following) = next_unit(&mut bytes, unit.end(), unit.number)? else {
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
    while number < unit.number + MAX_LISTED
        && (!bytes.is_packed() || end - unit.start <= MAX_DISCARDED_BYTES)
        && let Ok(Some(later)) = next_unit(&mut bytes, end, number)
    {
        if later.has_image() {
            others.push(later.label());
        }
        end = later.end();
        number = later.number;
    }
    if selector.0.is_empty() && !others.is_empty() {
        let (path, first) = (path.display(), unit.number);
        tracing::warn!("{path} has more than one image, and only the first is read; {path}[{first}] says so");
    }
    bytes.position = unit.start;
    let (label, encoding) = (unit.label(), encoding(&unit)?);
    let mut reader = if unit.is_tiled() {
        tiles::open(bytes, &unit, encoding)?
    } else {
        encoding.open(bytes, unit.shape, "FITS")?
    };
    reader.reading.part = Some(label);
    reader.reading.other_parts = others;
    Ok(reader)
}
