//! Sample files that hold the same cube in each format. It is 2 x 3 x 4, and its values count from 0 in
//! NumPy order.

use std::io::{Cursor, Write};

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

use crate::formats::header::{BLOCK, encode, primary};

pub fn cube() -> super::ShapeAndValues {
    (vec![2, 3, 4], (0..24).map(f64::from).collect())
}

/// The cube with its first axis varying fastest.
fn by_columns() -> Vec<u8> {
    (0..24).map(|index| 12 * (index % 2) + 4 * (index / 2 % 3) + index / 6).collect()
}

pub fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A FITS header and its data. `cards` is written as in `BITPIX=8 NAXIS=0`.
pub fn unit(cards: &str, data: &[u8]) -> Vec<u8> {
    let cards = cards.split_whitespace().map(|card| card.split_once('=').unwrap());
    let mut bytes =
        [&encode(&cards.map(|(key, value)| (key.into(), value.into())).collect::<Vec<_>>()), data].concat();
    bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
    bytes
}

pub fn fits() -> Vec<u8> {
    unit("SIMPLE=T BITPIX=8 NAXIS=3 NAXIS1=4 NAXIS2=3 NAXIS3=2", &Vec::from_iter(0..24))
}

/// A FITS file with a gzip tile for each of the cube's two planes, whose header claims `planes` planes.
pub fn tiles(planes: u64) -> Vec<u8> {
    let [first, second] = [0..12, 12..24].map(|plane| gzip(&Vec::from_iter(plane)));
    let rows = [first.len(), 0, second.len(), first.len()].map(|word| (word as u32).to_be_bytes());
    let cards = format!(
        "XTENSION='BINTABLE' BITPIX=8 NAXIS=2 NAXIS1=8 NAXIS2=2 PCOUNT={} GCOUNT=1 TFIELDS=1 \
         TTYPE1='COMPRESSED_DATA' TFORM1='1PB' ZIMAGE=T ZCMPTYPE='GZIP_1' ZBITPIX=8 ZNAXIS=3 \
         ZNAXIS1=4 ZNAXIS2=3 ZNAXIS3={planes} ZTILE1=4 ZTILE2=3 ZTILE3=1",
        first.len() + second.len()
    );
    [primary(&[]), unit(&cards, &[rows.as_flattened(), &first, &second].concat())].concat()
}

/// A FITS file with 16 x 16 values of 16 bits in one tile. The cards in `first` come before the usual ones,
/// and so override them.
pub fn one_tile(first: &str, tile: &[u8]) -> Vec<u8> {
    let cards = format!(
        "XTENSION='BINTABLE' {first} BITPIX=8 NAXIS=2 NAXIS1=8 NAXIS2=1 PCOUNT={} GCOUNT=1 TFIELDS=1 \
         TTYPE1='COMPRESSED_DATA' TFORM1='1PB' ZIMAGE=T ZBITPIX=16 ZNAXIS=2 ZNAXIS1=16 ZNAXIS2=16 ZTILE1=16 \
         ZTILE2=16 ZCMPTYPE='RICE_1' ZNAME1='BLOCKSIZE' ZVAL1=32 ZNAME2='BYTEPIX' ZVAL2=2",
        tile.len()
    );
    let row = [tile.len() as u32, 0].map(u32::to_be_bytes);
    [primary(&[]), unit(&cards, &[row.as_flattened(), tile].concat())].concat()
}

/// A TIFF of 2 x 2 bytes, with `more` tags of the type LONG. Each tag is given as its number, its count and
/// its value.
pub fn tiff_with(more: &[(u16, u32, u32)]) -> Vec<u8> {
    let usual = [(256, 1, 2), (257, 1, 2), (258, 1, 8), (262, 1, 1)];
    let mut bytes = b"II*\0\x0c\0\0\0\x01\x02\x03\x04".to_vec();
    bytes.extend(((usual.len() + more.len()) as u16).to_le_bytes());
    for (tag, count, value) in usual.iter().chain(more) {
        bytes.extend([&tag.to_le_bytes()[..], &[4, 0], &count.to_le_bytes(), &value.to_le_bytes()].concat());
    }
    [bytes, vec![0; 4]].concat()
}

/// A MATLAB struct with one field of this name. The field holds 7, and claims to be `length` bytes long.
pub fn mat_struct(field: &str, length: u32) -> Vec<u8> {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let mut name = field.as_bytes().to_vec();
    name.resize(name.len().next_multiple_of(8), 0);
    let width = name.len() as u32;
    let head = words(&[6, 8, 2, 0, 5, 8, 1, 1, 0x1_0001, b's'.into(), 0x4_0005, width, 1, width]);
    let content = [head, name, words(&[14, length, 6, 8, 6, 0, 5, 8, 1, 1, 1, 0, 0x1_0002, 7])].concat();
    let start = format!("{:124}\0\x01IM", "MATLAB 5.0 MAT-file");
    [start.into_bytes(), words(&[14, content.len() as u32]), content].concat()
}

pub fn npy(descr: &str, by_columns: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {by_columns}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn fortran_npy() -> Vec<u8> {
    npy(">i2", "True", "2, 3, 4", &by_columns().iter().flat_map(|&value| [0, value]).collect::<Vec<_>>())
}

pub fn npz(names: &[&str], method: zip::CompressionMethod) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for name in names {
        let options = zip::write::SimpleFileOptions::default().compression_method(method);
        archive.start_file(format!("{name}.npy"), options).unwrap();
        archive.write_all(&fortran_npy()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn mat(big_endian: bool, compressed: bool) -> Vec<u8> {
    let word = |word: u32| if big_endian { word.to_be_bytes() } else { word.to_le_bytes() };
    let words = |words: &[u32]| words.iter().flat_map(|&each| word(each)).collect::<Vec<_>>();
    let element = |kind, data: &[u8]| [&words(&[kind, data.len() as u32]), data].concat();
    // The variable has the flags of a double, three axes, a name in the short form, and values that are
    // stored as bytes.
    let content =
        [words(&[6, 8, 6, 0, 5, 12, 2, 3, 4, 0, 0x4_0001]), b"cube".into(), element(2, &by_columns())];
    let mut variable = element(14, &content.concat());
    if compressed {
        variable = element(15, &zlib(&variable));
    }
    [
        format!("{:124}", "MATLAB 5.0 MAT-file").as_bytes(),
        if big_endian { b"\x01\0MI" } else { b"\0\x01IM" },
        &variable,
    ]
    .concat()
}

fn tiff() -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    let mut encoder = tiff::encoder::TiffEncoder::new(&mut bytes).unwrap();
    for page in [0..12, 12..24] {
        encoder.write_image::<tiff::encoder::colortype::Gray16>(4, 3, &Vec::from_iter(page)).unwrap();
    }
    bytes.into_inner()
}

/// The cube's first plane, under a header that claims this width and height.
pub fn png(width: u32, height: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    png::Encoder::new(&mut bytes, 4, 3)
        .write_header()
        .unwrap()
        .write_image_data(&Vec::from_iter(0..12))
        .unwrap();
    bytes[16..24].copy_from_slice([width, height].map(u32::to_be_bytes).as_flattened());
    let checksum = crc32fast::hash(&bytes[12..29]);
    bytes[29..33].copy_from_slice(&checksum.to_be_bytes());
    bytes
}

pub fn cubes() -> Vec<(&'static str, Vec<u8>)> {
    vec![
        ("FITS", fits()),
        ("gzip", gzip(&fits())),
        ("tiles", tiles(2)),
        ("npy", fortran_npy()),
        ("npz", npz(&["cube"], zip::CompressionMethod::DEFLATE)),
        ("mat", mat(true, false)),
        ("compressed mat", mat(false, true)),
        ("TIFF", tiff()),
    ]
}

/// The formats that hold two axes only, with the cube's first plane.
pub fn planes() -> Vec<(&'static str, Vec<u8>)> {
    let columns: Vec<_> = by_columns().into_iter().step_by(2).collect();
    let level_4 = [[50u32, 3, 4, 0, 2].map(u32::to_le_bytes).as_flattened(), b"x\0", &columns].concat();
    vec![("PNG", png(4, 3)), ("mat of level 4", level_4)]
}
