//! Tile-compressed FITS. `fitsio-pure` decodes it, and is handed a band of tiles at a time as if that
//! were the whole image.

use std::io::{self, Read};

use fitsio_pure::hdu::Hdu;
use fitsio_pure::header::{Card, parse_card};
use fitsio_pure::image::ImageData;
use fitsio_pure::tiled::read_tiled_image;
use fitsio_pure::value::Value;
use flate2::read::GzDecoder;

use super::bytes::Bytes;
use super::coding::Coding;
use super::fits::{Unit, shape_of};
use super::values::{Blocks, check_block, decode};
use super::{ImageReader, count};
use crate::error::{Error, Result, ensure};
use crate::formats::header::Header;
use crate::formats::{reserve, shape_text};

const FORMAT: &str = "tile-compressed FITS";
/// A band has about this many values, unless one layer of tiles has more.
const BAND: u64 = if cfg!(test) { 4 } else { 1 << 16 };
/// The period of the standard's dither.
const DITHERS: u64 = 10_000;

/// A column whose cells point into the heap.
struct Pointers {
    /// Within a row.
    offset: usize,
    /// Of the count, and of the offset that follows it.
    size: usize,
    element_bytes: u64,
}

struct Tiles {
    /// One for the table and one for the heap, so that each only moves forward.
    bytes: [Bytes; 2],
    cards: Vec<Card>,
    columns: Vec<Pointers>,
    start: u64,
    heap: u64,
    row_bytes: usize,
    /// A tile that is longer than this, packed or not, is not what the header says.
    most_tile_bytes: u64,
    dither: u64,
}

fn pointers(header: &Header, row_bytes: usize) -> Result<Vec<Pointers>> {
    let bytes_of = |kind| match kind {
        Some('I') => 2,
        Some('J' | 'E') => 4,
        Some('K' | 'D' | 'P') => 8,
        Some('Q') => 16,
        _ => 1usize,
    };
    let (mut offset, mut columns) = (0usize, Vec::new());
    for field in 1..=header.count("TFIELDS")?.min(999) {
        let form = header.text(&format!("TFORM{field}")).unwrap_or_default();
        let (repeat, kinds) = form.split_at(form.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
        let (repeat, kind) = (repeat.parse().unwrap_or(1usize), kinds.chars().next());
        if repeat > 0 && matches!(kind, Some('P' | 'Q')) {
            let element_bytes = bytes_of(kinds.chars().nth(1)) as u64;
            columns.push(Pointers { offset, size: bytes_of(kind) / 2, element_bytes });
        }
        offset = offset.saturating_add(repeat.saturating_mul(bytes_of(kind)));
    }
    ensure!(
        offset == row_bytes && !columns.is_empty(),
        "it is damaged: its table of tiles does not match its header"
    );
    Ok(columns)
}

pub fn open(mut bytes: Bytes, unit: &Unit, coding: Coding) -> Result<ImageReader> {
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
    let layers = BAND.div_ceil(count(&layer));

    let mut text = vec![0; header.bytes as usize];
    bytes.position = unit.start - header.bytes;
    bytes.fill(&mut text)?;
    let parse =
        || Ok::<_, Error>(text.as_chunks().0.iter().filter_map(|card| parse_card(card).ok()).collect());
    let mut cards: Vec<Card> = decode(FORMAT, parse)?;
    cards.retain(|card| card.value.is_some() && card.keyword_str() != "THEAP");
    let heap = header.count("THEAP").map_or(rows.saturating_mul(row_bytes as u64), |heap| heap as u64);
    let mut tiles = Tiles {
        bytes: [bytes.clone(), bytes],
        cards,
        columns: pointers(header, row_bytes)?,
        start: unit.start,
        heap: unit.start.saturating_add(heap),
        row_bytes,
        most_tile_bytes: 16 * count(&tile) + 4096,
        dither: header.count("ZDITHER0").unwrap_or(1) as u64 % DITHERS,
    };

    let mut reading = coding.reading("FITS");
    reading.notes.push(format!(
        "{} tiles of {}",
        header.text("ZCMPTYPE").unwrap_or_default(),
        shape_text(&tile)
    ));
    let (axis, plane, rows_in_band) =
        (format!("ZNAXIS{}", shape.len()), count(&shape[1..]), layers * count(&grid[1..]));
    let unpack = move |band: u64, into: &mut [f64]| {
        let first = band * rows_in_band;
        let image =
            tiles.unpack(first, rows_in_band.min(rows - first), (&axis, into.len() as u64 / plane))?;
        let stored: &[u8] = match &image {
            ImageData::U8(values) => values,
            ImageData::I16(values) => bytemuck::cast_slice(values),
            ImageData::I32(values) => bytemuck::cast_slice(values),
            ImageData::I64(values) => bytemuck::cast_slice(values),
            ImageData::F32(values) => bytemuck::cast_slice(values),
            ImageData::F64(values) => bytemuck::cast_slice(values),
        };
        ensure!(
            stored.len() == into.len() * coding.number.bytes(),
            "it is damaged: its tiles do not fill the image"
        );
        Coding { big_endian: cfg!(target_endian = "big"), ..coding }.decode(stored, into);
        Ok(())
    };
    let values = Blocks::new(layers * count(&layer), count(&shape), unpack);
    Ok(ImageReader::new(shape, coding.pixel_type(), reading, values))
}

impl Tiles {
    /// Decodes so many rows of the table, which make an image whose slowest axis is as `axis` says.
    fn unpack(&mut self, first: u64, rows: u64, axis: (&str, u64)) -> Result<ImageData> {
        let ([table, heap], table_bytes) = (&mut self.bytes, rows as usize * self.row_bytes);
        let mut data = reserve(table_bytes)?;
        data.resize(table_bytes, 0);
        table.position = self.start + first * self.row_bytes as u64;
        table.fill(&mut data)?;
        for row in (0..table_bytes).step_by(self.row_bytes) {
            for &Pointers { offset, size, element_bytes } in &self.columns {
                let (at, end) = (row + offset, data.len());
                let [elements, place] = [at, at + size].map(|at| {
                    data[at..at + size].iter().fold(0u64, |number, &byte| number << 8 | u64::from(byte))
                });
                let length = elements.saturating_mul(element_bytes);
                ensure!(length <= self.most_tile_bytes, "it is damaged: a tile claims {length} bytes");
                heap.position = self.heap.saturating_add(place);
                heap.require(length, "its tiles")?;
                data.resize(end + length as usize, 0);
                heap.fill(&mut data[end..])?;
                if data[end..].starts_with(&[0x1f, 0x8b, 8]) {
                    let mut unpacked = GzDecoder::new(&data[end..]).take(self.most_tile_bytes);
                    _ = io::copy(&mut unpacked, &mut io::sink());
                    ensure!(unpacked.limit() > 0, "it is damaged: a tile unpacks to more than its size");
                }
                let new_place = ((end - table_bytes) as u64).to_be_bytes();
                data[at + size..][..size].copy_from_slice(&new_place[8 - size..]);
            }
        }
        let dither = (self.dither + first + DITHERS - 1) % DITHERS + 1;
        let changes =
            [axis, ("NAXIS2", rows), ("PCOUNT", (data.len() - table_bytes) as u64), ("ZDITHER0", dither)];
        decode(FORMAT, || {
            let mut cards = self.cards.clone();
            for (keyword, value) in changes {
                cards.retain(|card| card.keyword_str() != keyword);
                cards.push(Card::new(keyword, Value::Integer(value as i64))?);
            }
            read_tiled_image(&data, &Hdu::from_cards(cards, 0, 0)?)
        })
    }
}
