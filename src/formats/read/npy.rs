//! NumPy's npy files, which may have been appended to, and its zip archives of them.

use zip::{CompressionMethod, ZipArchive};

use super::bytes::{Bytes, Packing};
use super::encoding::{NumberType, Run, ValueEncoding, open_joined};
use super::selector::{AS_IS, Selector};
use super::values::decode;
use super::{ImageReader, count};
use crate::error::{About, Error, Result, ensure};
use crate::formats::shape_text;

pub const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 16;
const MAX_AXES: usize = 64;
/// The most arrays that are read from one file.
const MAX_ARRAYS: usize = 10_000_000;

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

/// The header of one array, and the place of its values.
struct Array {
    encoding: ValueEncoding,
    /// Its shape as the file stores it.
    shape: Vec<usize>,
    is_column_major: bool,
    start: u64,
}

/// Reads the header that follows the magic bytes.
fn read_header(bytes: &mut Bytes) -> Result<Array> {
    let [version, _] = bytes.array()?;
    ensure!((1..=3).contains(&version), "its npy version is {version}, and strehl reads 1 to 3");
    let length = bytes.unsigned(if version == 1 { 2 } else { 4 }, false)?;
    ensure!(length <= MAX_HEADER_BYTES, "it is damaged: its header claims {length} bytes");
    let mut header = vec![0; length as usize];
    bytes.fill(&mut header)?;
    let header = String::from_utf8_lossy(&header);
    let lacks = |key| Error::new(format!("it is damaged: its header has no valid {key}"));
    let encoding = encoding(entry(&header, "descr").ok_or_else(|| lacks("descr"))?)?;
    let mut shape = shape(&header).ok_or_else(|| lacks("shape"))?;
    let is_column_major = match entry(&header, "fortran_order") {
        Some(order) if order.starts_with("False") => false,
        Some(order) if order.starts_with("True") => true,
        _ => return Err(lacks("fortran_order")),
    };
    if is_column_major {
        shape.reverse();
    }
    let array = Array { encoding, shape, is_column_major, start: bytes.position };
    bytes.require(array.length(), shape_text(&array.shape) + " values")?;
    Ok(array)
}

impl Array {
    fn read(bytes: &mut Bytes) -> Result<Self> {
        ensure!(bytes.array::<6>()? == MAGIC, "it is not an npy file");
        read_header(bytes)
    }

    fn length(&self) -> u64 {
        count(&self.shape).saturating_mul(self.encoding.number.bytes() as u64)
    }

    fn open(self, mut bytes: Bytes) -> Result<ImageReader> {
        bytes.position = self.start;
        let reader = self.encoding.open(bytes, self.shape, "npy")?;
        Ok(if self.is_column_major { reader.column_major() } else { reader })
    }

    /// The shape of each frame that the array would add to a cube: its own, unless it is a cube itself.
    fn frame(&self) -> Option<(&[usize], bool)> {
        match (&self.shape[..], self.is_column_major) {
            _ if self.length() == 0 => None,
            ([_, frame @ ..], false) if frame.len() == 2 => Some((frame, false)),
            (frame, is_column_major) => (frame.len() <= 2).then_some((frame, is_column_major)),
        }
    }
}

/// Lists the arrays that `numpy.save` has written one after another. Returns also where the last one ends, if
/// anything else follows it.
fn list(mut bytes: Bytes) -> Result<(Vec<Array>, Option<u64>)> {
    let mut arrays = vec![Array::read(&mut bytes)?];
    loop {
        let end = arrays.last().map_or(0, |last| last.start + last.length());
        bytes.position = end;
        let Ok([first]) = bytes.array() else { return Ok((arrays, None)) };
        let has_magic = bytes.array::<5>().is_ok_and(|rest| first == MAGIC[0] && rest == MAGIC[1..]);
        match has_magic.then(|| read_header(&mut bytes)) {
            Some(Ok(array)) if arrays.len() < MAX_ARRAYS => arrays.push(array),
            _ => return Ok((arrays, Some(end))),
        }
    }
}

/// Opens arrays that have frames of the same shape as one cube.
fn open_as_cube(bytes: Bytes, arrays: &[Array], frame: &[usize]) -> ImageReader {
    let (mut runs, mut first) = (Vec::new(), 0);
    for Array { encoding, shape, start, .. } in arrays {
        runs.push(Run { first, count: count(shape), start: *start, encoding: *encoding });
        first += count(shape);
    }
    let mut reader = open_joined(bytes, [&[(first / count(frame)) as usize], frame].concat(), "npy", runs);
    reader.reading.notes.push(format!("{} arrays that follow one another are read as one", arrays.len()));
    if arrays[0].is_column_major { reader.stack_of_column_major() } else { reader.frames_first() }
}

pub fn open(bytes: Bytes, mut selector: Selector) -> Result<ImageReader> {
    let (wanted, as_is) = (selector.take_first(|word| word.parse::<usize>().ok()), selector.take_flag(AS_IS));
    selector.refuse("an npy file")?;
    let (mut arrays, other_bytes_at) = list(bytes.clone())?;
    let last = arrays.len() - 1;
    if let Some(wanted) = wanted {
        ensure!(wanted <= last, "its arrays run from [0] to [{last}]");
        let mut reader = arrays.swap_remove(wanted).open(bytes)?;
        reader.reading.part = Some(wanted.to_string());
        return Ok(reader);
    }
    let frame = arrays[0].frame().filter(|&frame| arrays.iter().all(|array| array.frame() == Some(frame)));
    let (mut reader, mut doubt) = match frame {
        _ if last == 0 => (arrays.swap_remove(0).open(bytes)?, None),
        Some((frame, _)) => (open_as_cube(bytes, &arrays, frame), None),
        None => {
            let doubt = format!(
                "it holds {} arrays that are not alike, and only the first is read; add one of [0] to [{last}] to the name",
                last + 1
            );
            (arrays.swap_remove(0).open(bytes)?, Some(doubt))
        }
    };
    if let Some(end) = other_bytes_at {
        doubt.get_or_insert(format!(
            "what follows byte {end} is left out, since no header describes a whole array there; \
             if its writer did not finish, frames are missing, and if that is no matter, add [{AS_IS}] to the name"
        ));
    }
    reader.reading.warnings.extend(doubt.filter(|_| !as_is));
    Ok(reader)
}

pub fn open_archive(bytes: Bytes, selector: &Selector) -> Result<ImageReader> {
    let mut archive = decode("npz", || ZipArchive::new(bytes.clone()))?;
    let mut names: Vec<_> =
        archive.file_names().filter_map(|name| name.strip_suffix(".npy")).map(String::from).collect();
    ensure!(
        !names.is_empty(),
        "it is a zip archive without npy files";
        "unpack it, or save a spreadsheet as CSV"
    );
    let name = names.remove(selector.choose(&names, "arrays")?);
    let index = archive.index_for_name(&format!("{name}.npy")).unwrap_or_default();
    let (start, length, method, crc) = decode("npz", || {
        archive
            .by_index_raw(index)
            .map(|file| (file.data_start(), file.compressed_size(), file.compression(), file.crc32()))
    })?;
    let deflated = method == CompressionMethod::DEFLATE;
    ensure!(
        deflated || method == CompressionMethod::STORE,
        "it is not compressed as NumPy does it";
        "save it again with numpy.savez"
    );
    let mut member = bytes.part(start, length, Packing::Zip { deflated, crc });
    let mut reader = Array::read(&mut member)
        .and_then(|array| array.open(member))
        .about(format_args!("[{}]", name.escape_debug()))?;
    reader.reading.format = "npz".into();
    reader.reading.part = Some(name);
    reader.reading.other_parts = names;
    Ok(reader)
}
