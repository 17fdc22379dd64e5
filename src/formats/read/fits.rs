//! Finds the images among the header-data units of a FITS file.

use super::bytes::{Bytes, MAX_DISCARDED_BYTES};
use super::encoding::{NumberType, ValueEncoding};
use super::hdu::{HeaderDataUnit, number_type};
use super::selector::{Selector, listed};
use super::{ImageReader, columns, tiles};
use crate::error::{About, Error, Result, ensure};

/// The most units that are listed after the one that is read.
const MAX_LISTED: usize = 1000;
/// The most tables whose columns can be chosen.
const MAX_TABLES: usize = 100;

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

pub fn open(mut bytes: Bytes, selector: &Selector) -> Result<ImageReader> {
    let mut unit = HeaderDataUnit::read(&mut bytes, 0)?;
    let (mut others, mut tables) = (Vec::new(), Vec::new());
    while !unit.is_selected_by(&selector.0) {
        let following = next_unit(&mut bytes, unit.end(), unit.number)?;
        let has_groups = unit.header.text("GROUPS") == Some("T");
        if unit.has_image() {
            others.push(unit.label());
        } else if unit.is_table() && tables.len() < MAX_TABLES {
            tables.push(unit);
        }
        let Some(following) = following else {
            ensure!(!has_groups, "it holds random groups, not an image");
            if others.is_empty() || columns::is_one_selected(&tables, &selector.0) {
                return columns::open(bytes, &tables, &selector.0);
            }
            let part = selector.part().unwrap_or_default();
            return Err(
                Error::new(format!("it has no [{part}]")).help(format!("its images are {}", listed(&others)))
            );
        };
        unit = following;
    }
    if !unit.has_image() {
        let label = unit.label();
        let table = Vec::from_iter(unit.is_table().then_some(unit));
        return columns::open(bytes, &table, &[]).about(format_args!("[{label}]"));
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
    let is_near = !bytes.is_packed() || end - unit.start <= MAX_DISCARDED_BYTES;
    let doubt = match () {
        () if !selector.0.is_empty() => None,
        () if !others.is_empty() => Some("it has more than one image, and only the first is read"),
        () if is_near && bytes.clone().has_at(end, b"SIMPLE  =") => {
            Some("another FITS file has been appended to it, and only the first is read")
        }
        () => None,
    };
    let doubt = doubt.map(|doubt| format!("{doubt}; add [{}] to the name to say so", unit.number));
    bytes.position = unit.start;
    let (label, encoding) = (unit.label(), encoding(&unit)?);
    let mut reader = if unit.is_tiled() {
        tiles::open(bytes, &unit, encoding)?
    } else {
        encoding.open(bytes, unit.shape, "FITS")?
    };
    reader.reading.part = Some(label);
    reader.reading.other_parts = others;
    reader.reading.warnings.extend(doubt);
    Ok(reader)
}
