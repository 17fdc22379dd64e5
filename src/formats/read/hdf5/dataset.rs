//! Reads the values of one dataset, in slabs along its first axis.

use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::layout::{ChunkIndexing, DataLayout, DataLayoutMessage};
use hdf5_reader::{ByteOrder, Dataset, Datatype, H5Type, Hdf5File, SliceInfo, SliceInfoElem};

use crate::error::{Error, Result, ensure};
use crate::formats::read::encoding::{NumberType, ValueEncoding};
use crate::formats::read::values::{BlockValues, MAX_VALUES_AT_ONCE, check_block, decode};
use crate::formats::read::{ImageReader, count};
use crate::formats::{check_room, shape_text};

/// The crate walks the index of all the chunks for each slab, so a long dataset gets long slabs. This is the range
/// of their values.
const SLAB_VALUES: [u64; 2] = [1 << 18, 1 << 23];
const WANTED_SLABS: u64 = 16;
/// An upper bound on how many bytes of a dataset one byte of its file can stand for.
const MAX_PACKING_RATIO: u64 = 4096;

/// How a type stores its values, if they are real numbers. h5py stores a bool as an enumeration.
fn encoding(datatype: &Datatype) -> Option<ValueEncoding> {
    let (kind, size, order) = match datatype {
        Datatype::FixedPoint { size, signed, byte_order } => {
            (if *signed { 'i' } else { 'u' }, size, byte_order)
        }
        Datatype::Bitfield { size, byte_order } => ('u', size, byte_order),
        Datatype::FloatingPoint { size, byte_order } => ('f', size, byte_order),
        Datatype::Enum { base, .. } => return encoding(base),
        _ => return None,
    };
    Some(ValueEncoding::new(NumberType::of(kind, usize::from(*size))?, *order == ByteOrder::BigEndian))
}

/// A number of any stored type. The crate's own types each take only their own.
#[derive(Clone)]
struct Value(f64);

impl H5Type for Value {
    fn hdf5_type() -> Datatype {
        f64::hdf5_type()
    }

    fn from_bytes(bytes: &[u8], datatype: &Datatype) -> hdf5_reader::error::Result<Self> {
        let mut value = [f64::NAN];
        encoding(datatype).inspect(|encoding| encoding.decode(bytes, &mut value));
        Ok(Self(value[0]))
    }

    fn element_size(datatype: &Datatype) -> usize {
        encoding(datatype).map_or(1, |encoding| encoding.number.bytes())
    }

    fn decode_vec(
        bytes: &[u8],
        datatype: &Datatype,
        count: usize,
    ) -> Option<hdf5_reader::error::Result<Vec<Self>>> {
        let encoding =
            encoding(datatype).filter(|encoding| bytes.len() / encoding.number.bytes() >= count)?;
        let mut values = vec![0.0; count];
        encoding.decode(bytes, &mut values);
        Some(Ok(values.into_iter().map(Self).collect()))
    }
}

pub fn shape(dataset: &Dataset) -> Vec<usize> {
    dataset.shape().iter().map(|&side| side as usize).collect()
}

pub fn holds_numbers(dataset: &Dataset) -> bool {
    encoding(dataset.dtype()).is_some() && count(&shape(dataset)) > 0
}

pub fn has_attribute(dataset: &Dataset, name: &str) -> bool {
    decode("HDF5", || dataset.attribute(name)).is_ok()
}

/// Whether the crate would give wrong values. It lays an array of chunks out by the dataset's present shape, where
/// HDF5 uses the largest that the dataset may grow to.
fn has_room_between_chunks(dataset: &Dataset, file: &Hdf5File) -> Result<bool> {
    use ChunkIndexing::{ExtensibleArray, FixedArray, Implicit};
    let header = decode("HDF5", || file.get_or_parse_header(dataset.address()))?;
    let is_array = header.messages.iter().any(|message| {
        let HdfMessage::DataLayout(DataLayoutMessage { layout: DataLayout::Chunked { chunk_indexing, .. } }) =
            message
        else {
            return false;
        };
        matches!(chunk_indexing, Some(Implicit | FixedArray { .. } | ExtensibleArray { .. }))
    });
    let (Some(largest), Some(chunk), true) = (dataset.max_dims(), dataset.chunks(), is_array) else {
        return Ok(false);
    };
    // The slowest axis is the one without a limit, or else the first, and its length plays no part.
    let slowest = largest.iter().position(|&side| side == u64::MAX).unwrap_or(0);
    let mut sides = dataset.shape().iter().zip(largest).zip(chunk).enumerate();
    Ok(sides.any(|(axis, ((side, largest), chunk))| {
        let chunk = u64::from(chunk.max(1));
        axis != slowest && side.div_ceil(chunk) != largest.div_ceil(chunk)
    }))
}

/// Whether a signed integer has fewer bits than its bytes, or any integer's bits are shifted. The crate ignores both.
fn has_spare_bits(dataset: &Dataset) -> Result<bool> {
    let Datatype::FixedPoint { size, signed, .. } = *dataset.dtype() else { return Ok(false) };
    let stored = decode("HDF5", || dataset.raw_datatype())?;
    let word = |at: usize| {
        stored.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |&bytes| u16::from_le_bytes(bytes))
    };
    let (shift, bits) = (word(8), word(10));
    Ok(shift != 0 || signed && bits != 8 * u16::from(size))
}

pub fn open(dataset: Dataset, file: &Hdf5File) -> Result<ImageReader> {
    ensure!(
        !has_room_between_chunks(&dataset, file)?,
        "its maxshape leaves room along an inner axis, which strehl cannot read in this version of HDF5";
        "copy the dataset without a maxshape, or with libver='earliest'"
    );
    ensure!(
        !has_spare_bits(&dataset)?,
        "its integers do not fill their bytes, which strehl does not read";
        "save them in a plain type"
    );
    let file_bytes = file.storage().len();
    let encoding = encoding(dataset.dtype()).ok_or_else(|| {
        Error::new("it holds text, records, complex numbers or references")
            .help("save an array of real numbers")
    })?;
    let (shape, chunks) = (shape(&dataset), dataset.chunks());
    let total = count(&shape);
    ensure!(total > 0, "{}", ImageReader::EMPTY);
    let room = file_bytes.saturating_mul(if chunks.is_some() { MAX_PACKING_RATIO } else { 1 });
    ensure!(
        total.saturating_mul(encoding.number.bytes() as u64) <= room,
        "it is truncated or was never written: {} values cannot be stored in {file_bytes} bytes",
        shape_text(&shape)
    );
    let row_shape = shape.get(1..).unwrap_or_default();
    check_block(row_shape)?;
    // A slab of whole chunks unpacks each of them once.
    let (row, chunk_rows) = (count(row_shape), chunks.and_then(|sides| sides.first().copied()).unwrap_or(1));
    let rows = (total / WANTED_SLABS)
        .clamp(SLAB_VALUES[0], SLAB_VALUES[1])
        .div_ceil(row)
        .next_multiple_of(u64::from(chunk_rows.max(1)))
        .min(MAX_VALUES_AT_ONCE / row);
    let mut slab = SliceInfo::all(shape.len());
    let unpack = move |number: u64, into: &mut [f64]| {
        let start = number * rows;
        if let Some(first_axis) = slab.selections.first_mut() {
            *first_axis = SliceInfoElem::Slice { start, end: start + into.len() as u64 / row, step: 1 };
        }
        // The crate holds the stored values and ours at once.
        check_room(2 * size_of_val(into))?;
        let values = decode("HDF5", || dataset.read_slice::<Value>(&slab))?;
        let values = values.as_slice().filter(|values| values.len() == into.len());
        let values = values.ok_or_else(|| Error::new("it is damaged: its values do not match its shape"))?;
        into.iter_mut().zip(values).for_each(|(to, from)| *to = from.0);
        Ok(())
    };
    let values = BlockValues::new(rows * row, total, unpack);
    Ok(ImageReader::new(shape, encoding.pixel_type(), encoding.reading("HDF5"), values))
}
