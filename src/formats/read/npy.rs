//! NumPy's npy files, and its zip archives of them.

use zip::{CompressionMethod, ZipArchive};

use super::ImageReader;
use super::bytes::{Bytes, Packing};
use super::encoding::{NumberType, ValueEncoding};
use super::selector::Selector;
use super::values::{decode, reversed};
use crate::error::{About, Error, Result, ensure};

pub const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 16;
const MAX_AXES: usize = 64;

/// Returns the text that follows `'key':` in the header, which is a Python dictionary.
fn entry<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = header.split_once(key)?;
    Some(rest.split_once(':')?.1.trim_start())
}

fn shape(header: &str) -> Option<Vec<usize>> {
    let (sides, _) = entry(header, "shape")?.strip_prefix('(')?.split_once(')')?;
    let sides = sides.split(',').map(str::trim).filter(|side| !side.is_empty());
    // Python 2 wrote long integers as 3L.
    let sides: Vec<_> = sides.map(|side| side.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
    (sides.len() <= MAX_AXES).then_some(sides)
}

fn encoding(descr: &str) -> Result<ValueEncoding> {
    let help = "save an array of real numbers, as with array.astype(float)";
    ensure!(!descr.starts_with('['), "it holds records with named fields"; "{help}");
    let code = descr.split(['\'', '"']).nth(1).unwrap_or_default();
    let mut letters = code.trim_start_matches(['<', '>', '|', '=']).chars();
    let number = letters.next().and_then(|kind| NumberType::of(kind, letters.as_str().parse().ok()?));
    let number = number
        .ok_or_else(|| Error::new(format!("its dtype is {code:?}, which strehl does not read")).help(help))?;
    Ok(ValueEncoding::new(number, code.starts_with('>')))
}

pub fn open(mut bytes: Bytes) -> Result<ImageReader> {
    let [magic @ .., version, _] = bytes.array::<8>()?;
    ensure!(magic == MAGIC, "it is not an npy file");
    ensure!((1..=3).contains(&version), "its npy version is {version}, and strehl reads 1 to 3");
    let length = bytes.unsigned(if version == 1 { 2 } else { 4 }, false)?;
    ensure!(length <= MAX_HEADER_BYTES, "it is damaged: its header claims {length} bytes");
    let mut header = vec![0; length as usize];
    bytes.fill(&mut header)?;
    let header = String::from_utf8_lossy(&header);
    let lacks = |key| Error::new(format!("it is damaged: its header has no valid {key}"));
    let encoding = encoding(entry(&header, "descr").ok_or_else(|| lacks("descr"))?)?;
    let mut shape = shape(&header).ok_or_else(|| lacks("shape"))?;
    match entry(&header, "fortran_order") {
        Some(order) if order.starts_with("False") => encoding.open(bytes, shape, "npy"),
        Some(order) if order.starts_with("True") => {
            shape.reverse();
            encoding.open(bytes, shape, "npy").map(reversed)
        }
        _ => Err(lacks("fortran_order")),
    }
}

pub fn open_archive(bytes: Bytes, selector: &Selector) -> Result<ImageReader> {
    let mut archive = decode("npz", || ZipArchive::new(bytes.clone()))?;
    let mut names: Vec<_> =
        archive.file_names().filter_map(|name| name.strip_suffix(".npy")).map(String::from).collect();
    ensure!(!names.is_empty(), "it is a zip archive without npy files"; "unpack it, or save a spreadsheet as CSV");
    let name = names.remove(selector.choose(&names, "arrays")?);
    let index = archive.index_for_name(&format!("{name}.npy")).unwrap_or_default();
    let (start, length, method, crc) = decode("npz", || {
        archive
            .by_index_raw(index)
            .map(|file| (file.data_start(), file.compressed_size(), file.compression(), file.crc32()))
    })?;
    let deflated = method == CompressionMethod::DEFLATE;
    ensure!(deflated || method == CompressionMethod::STORE, "it is not compressed as NumPy does it"; "save it again with numpy.savez");
    let member = bytes.part(start, length, Packing::Zip { deflated, crc });
    let mut reader = open(member).about(format_args!("[{}]", name.escape_debug()))?;
    reader.reading.format = "npz".into();
    reader.reading.part = Some(name);
    reader.reading.other_parts = names;
    Ok(reader)
}
