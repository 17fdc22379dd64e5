//! Reads tile-compressed FITS. The `fitsio-pure` crate decodes it, and is handed one band of tiles at a time
//! as if that were the whole image. A layer is the tiles at one position along the slowest axis, and a band
//! is one or more consecutive layers.

use std::io::{self, Read};

use fitsio_pure::hdu::{Hdu, HduInfo};
use fitsio_pure::header::{Card, parse_card};
use fitsio_pure::image::ImageData;
use fitsio_pure::tiled::read_tiled_image;
use fitsio_pure::value::Value;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::bytes::Bytes;
use super::encoding::ValueEncoding;
use super::hdu::{HeaderDataUnit, shape_of};
use super::values::{BlockValues, MAX_VALUES_AT_ONCE, check_block, decode};
use super::{ImageReader, count};
use crate::error::{Error, Result, ensure};
use crate::formats::header::FitsHeader;
use crate::formats::{check_room, reserve, shape_text};

const FORMAT: &str = "tile-compressed FITS";
/// A band has about this many values, unless one layer of tiles has more.
const BAND_VALUES: u64 = if cfg!(test) { 4 } else { 1 << 16 };
/// The period of the dither sequence that the FITS standard defines.
const DITHER_PERIOD: u64 = 10_000;
/// The longest row of the table that is accepted. A row has only a few pointers and numbers.
const MAX_ROW_BYTES: usize = 1024;
/// How many bytes a tile's packing may add to those of its values.
const TILE_OVERHEAD: u64 = 256;
/// About how many bytes the decoder allocates for each value of the tile that it is working on.
const WORKING_BYTES: u64 = 24;

/// A column whose cells point into the heap.
struct PointerColumn {
    /// The offset of the column's cell within a row, in bytes.
    offset: usize,
    /// The size in bytes of each of a cell's two numbers: the count of elements, and then their offset in
    /// the heap.
    size: usize,
    element_bytes: u64,
    is_deflated: bool,
}

struct Tiles {
    /// There is one reader for the table and one for the heap, so that each only moves forward.
    bytes: [Bytes; 2],
    cards: Vec<Card>,
    columns: Vec<PointerColumn>,
    start: u64,
    heap: u64,
    row_bytes: usize,
    tile_values: u64,
    dither: u64,
}

fn fields(header: &FitsHeader) -> Result<usize> {
    let fields = header.count("TFIELDS")?;
    ensure!(fields <= 999, "its header says TFIELDS = {fields}");
    Ok(fields)
}

fn pointer_columns(header: &FitsHeader, row_bytes: usize) -> Result<Vec<PointerColumn>> {
    let bytes_of = |kind| match kind {
        Some('I') => 2,
        Some('J' | 'E') => 4,
        Some('K' | 'D' | 'P') => 8,
        Some('Q') => 16,
        _ => 1usize,
    };
    let (mut offset, mut columns) = (0usize, Vec::new());
    for field in 1..=fields(header)? {
        let form = header.text(&format!("TFORM{field}")).unwrap_or_default();
        let (repeat, kinds) = form.split_at(form.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
        let (repeat, kind) = (repeat.parse().unwrap_or(1usize), kinds.chars().next());
        if repeat > 0 && matches!(kind, Some('P' | 'Q')) {
            let element_bytes = bytes_of(kinds.chars().nth(1)) as u64;
            let is_deflated = match header.text(&format!("TTYPE{field}")) {
                Some("COMPRESSED_DATA") => {
                    header.text("ZCMPTYPE").is_some_and(|name| name.starts_with("GZIP"))
                }
                name => name == Some("GZIP_COMPRESSED_DATA"),
            };
            columns.push(PointerColumn { offset, size: bytes_of(kind) / 2, element_bytes, is_deflated });
        }
        offset = offset.saturating_add(repeat.saturating_mul(bytes_of(kind)));
    }
    ensure!(
        offset == row_bytes && row_bytes <= MAX_ROW_BYTES && !columns.is_empty(),
        "it is damaged: its table of tiles does not match its header"
    );
    Ok(columns)
}

fn set_card(cards: &mut Vec<Card>, keyword: &str, value: Value) -> fitsio_pure::error::Result<()> {
    cards.retain(|card| card.keyword_str() != keyword);
    Card::new(keyword, value).map(|card| cards.push(card))
}

/// Returns the cards for the decoder, which trusts them. The decoder parses a sloppy header in its own way,
/// so each size is replaced by the one that has been checked here.
fn checked_cards(text: &[u8], header: &FitsHeader, shape: &[usize], tile: &[usize]) -> Result<Vec<Card>> {
    let fields = fields(header)?;
    let (row_bytes, rows) = (header.count("NAXIS1")?, header.count("NAXIS2")?);
    let sizes =
        [("NAXIS", 2), ("NAXIS1", row_bytes), ("NAXIS2", rows), ("TFIELDS", fields), ("ZNAXIS", shape.len())];
    let mut sizes = Vec::from(sizes.map(|(keyword, size)| (keyword.to_owned(), size)));
    for ((&side, &tile_side), axis) in shape.iter().zip(tile).rev().zip(1..) {
        sizes.extend([(format!("ZNAXIS{axis}"), side), (format!("ZTILE{axis}"), tile_side)]);
    }
    let (cards, info) = decode(FORMAT, || {
        let mut cards: Vec<_> = text.as_chunks().0.iter().filter_map(|card| parse_card(card).ok()).collect();
        cards.retain(|card| card.value.is_some() && card.keyword_str() != "THEAP");
        for (keyword, size) in sizes {
            set_card(&mut cards, &keyword, Value::Integer(size as i64))?;
        }
        for keyword in (1..=fields).map(|field| format!("TFORM{field}")) {
            set_card(&mut cards, &keyword, Value::String(header.text(&keyword).unwrap_or_default().into()))?;
        }
        Hdu::from_cards(cards.clone(), 0, 0).map(|unit| (cards, unit.info))
    })?;
    // The decoder goes through a tile a block at a time, and counts in 32 bits.
    if let HduInfo::CompressedImage { zcmptype, blocksize, .. } = info {
        ensure!(
            !zcmptype.starts_with("RICE") || (1..=MAX_VALUES_AT_ONCE).contains(&(blocksize as u64)),
            "it is damaged: its Rice block size is {}",
            blocksize as i64
        );
    }
    Ok(cards)
}

/// Whether a deflated tile unpacks to under `limit` bytes, in each wrapping that the decoder would try.
fn unpacks_within(tile: &[u8], limit: u64) -> bool {
    let outcome = |decoder: &mut dyn Read| io::copy(&mut decoder.take(limit), &mut io::sink());
    let unpacked = match tile {
        [0x1f, 0x8b, ..] => outcome(&mut MultiGzDecoder::new(tile)),
        _ => outcome(&mut ZlibDecoder::new(tile)).or_else(|_| outcome(&mut DeflateDecoder::new(tile))),
    };
    // A damaged tile passes here, so that the decoder can say what is wrong with it.
    unpacked.ok().is_none_or(|bytes| bytes < limit)
}

pub fn open(mut bytes: Bytes, unit: &HeaderDataUnit, encoding: ValueEncoding) -> Result<ImageReader> {
    let (header, shape) = (&unit.header, shape_of(&unit.header, "ZNAXIS")?);
    ensure!(!shape.is_empty() && count(&shape) > 0, "{}", ImageReader::EMPTY);
    let tile_side = |(&side, axis): (&usize, usize)| {
        header.count(&format!("ZTILE{axis}")).unwrap_or(if axis == 1 { side } else { 1 }).clamp(1, side)
    };
    let tile: Vec<_> = shape.iter().zip((1..=shape.len()).rev()).map(tile_side).collect();
    let grid: Vec<_> = shape.iter().zip(&tile).map(|(side, tile)| side.div_ceil(*tile)).collect();
    let (rows, row_bytes) = (header.count("NAXIS2")? as u64, header.count("NAXIS1")?);
    ensure!(
        rows == count(&grid),
        "it is damaged: {} values need {} tiles, and {rows} are there",
        shape_text(&shape),
        count(&grid)
    );
    let layer = [&tile[..1], &shape[1..]].concat();
    check_block(&layer)?;
    let layers = BAND_VALUES.div_ceil(count(&layer));

    let mut text = vec![0; header.bytes as usize];
    bytes.position = unit.start - header.bytes;
    bytes.fill(&mut text)?;
    let heap = header.count("THEAP").map_or(rows.saturating_mul(row_bytes as u64), |heap| heap as u64);
    let mut tiles = Tiles {
        bytes: [bytes.clone(), bytes],
        columns: pointer_columns(header, row_bytes)?,
        cards: checked_cards(&text, header, &shape, &tile)?,
        start: unit.start,
        heap: unit.start.saturating_add(heap),
        row_bytes,
        tile_values: count(&tile),
        dither: header.count("ZDITHER0").unwrap_or(1) as u64 % DITHER_PERIOD,
    };

    let mut reading = encoding.reading("FITS");
    reading.notes.push(format!(
        "{} tiles of {}",
        header.text("ZCMPTYPE").unwrap_or_default(),
        shape_text(&tile)
    ));
    let axis = format!("ZNAXIS{}", shape.len());
    let plane = count(&shape[1..]);
    let rows_in_band = layers * count(&grid[1..]);
    let unpack = move |band: u64, into: &mut [f64]| {
        let first = band * rows_in_band;
        let band_rows = rows_in_band.min(rows - first);
        let data = tiles.gather(first, band_rows)?;
        check_room(into.len() * encoding.number.bytes() + (WORKING_BYTES * tiles.tile_values) as usize)?;
        let image = tiles.unpack(&data, first, band_rows, (&axis, into.len() as u64 / plane))?;
        let stored: &[u8] = match &image {
            ImageData::U8(values) => values,
            ImageData::I16(values) => bytemuck::cast_slice(values),
            ImageData::I32(values) => bytemuck::cast_slice(values),
            ImageData::I64(values) => bytemuck::cast_slice(values),
            ImageData::F32(values) => bytemuck::cast_slice(values),
            ImageData::F64(values) => bytemuck::cast_slice(values),
        };
        ensure!(
            stored.len() == into.len() * encoding.number.bytes(),
            "it is damaged: its tiles do not fill the image"
        );
        ValueEncoding { big_endian: cfg!(target_endian = "big"), ..encoding }.decode(stored, into);
        Ok(())
    };
    let values = BlockValues::new(layers * count(&layer), count(&shape), unpack);
    Ok(ImageReader::new(shape, encoding.pixel_type(), reading, values))
}

impl Tiles {
    /// Returns `rows` rows of the table, starting at row `first`, followed by a heap that holds only their
    /// tiles.
    fn gather(&mut self, first: u64, rows: u64) -> Result<Vec<u8>> {
        // A tile that is longer than this, packed or unpacked, cannot have the size that the header gives
        // it.
        let max_bytes = |tiles: u64| tiles * (16 * self.tile_values + TILE_OVERHEAD) + 4096;
        let (max_tile_bytes, max_heap_bytes) = (max_bytes(1), max_bytes(rows));
        let [table, heap] = &mut self.bytes;
        let table_bytes = rows as usize * self.row_bytes;
        let mut data = reserve(table_bytes)?;
        data.resize(table_bytes, 0);
        table.position = self.start + first * self.row_bytes as u64;
        table.fill(&mut data)?;
        for row in (0..table_bytes).step_by(self.row_bytes) {
            for &PointerColumn { offset, size, element_bytes, is_deflated } in &self.columns {
                let (at, end) = (row + offset, data.len());
                let [elements, place] = [at, at + size].map(|at| {
                    data[at..at + size].iter().fold(0u64, |number, &byte| number << 8 | u64::from(byte))
                });
                let length = elements.saturating_mul(element_bytes);
                let left = max_heap_bytes - (end - table_bytes) as u64;
                ensure!(length <= max_tile_bytes.min(left), "it is damaged: a tile claims {length} bytes");
                heap.position = self.heap.saturating_add(place);
                heap.require(length, "its tiles")?;
                data.try_reserve(length as usize).map_err(Error::new)?;
                data.resize(end + length as usize, 0);
                heap.fill(&mut data[end..])?;
                ensure!(
                    !is_deflated || length == 0 || unpacks_within(&data[end..], max_tile_bytes),
                    "it is damaged: a tile unpacks to more than its size"
                );
                let new_place = ((end - table_bytes) as u64).to_be_bytes();
                data[at + size..][..size].copy_from_slice(&new_place[8 - size..]);
            }
        }
        Ok(data)
    }

    /// Decodes the result of [`gather`](Self::gather) as an image of its own. `axis` is the keyword and the
    /// length of that image's slowest axis.
    fn unpack(&self, data: &[u8], first: u64, rows: u64, axis: (&str, u64)) -> Result<ImageData> {
        let table_bytes = rows as usize * self.row_bytes;
        let dither = (self.dither + first + DITHER_PERIOD - 1) % DITHER_PERIOD + 1;
        let changes =
            [axis, ("NAXIS2", rows), ("PCOUNT", (data.len() - table_bytes) as u64), ("ZDITHER0", dither)];
        decode(FORMAT, || {
            let mut cards = self.cards.clone();
            for (keyword, value) in changes {
                set_card(&mut cards, keyword, Value::Integer(value as i64))?;
            }
            read_tiled_image(data, &Hdu::from_cards(cards, 0, 0)?)
        })
    }
}
