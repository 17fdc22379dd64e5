//! Recognises a file's format by its content, and names those formats that are not read.

use std::path::Path;

use super::bytes::Bytes;
use super::selector::Selector;
use super::{ImageReader, bitmap, fits, hdf5, mat, npy, png, raw, text, tiff};
use crate::error::{Error, Result, ensure};

/// The first bytes and the names of formats that labs have, and that `infer` does not know.
const LAB_FORMATS: [(&[u8], &str); 16] = [
    (b"Andor Technology Multi-Channel", "an Andor SIF file"),
    (b"LUCAM-RECORDER", "a SER video"),
    (b"DCIMG", "a Hamamatsu DCIMG file"),
    (b"CI\x2c\0", "a Phantom cine file"),
    (b"\xda\xce\xbe\x0a", "a Nikon ND2 file"),
    (b"ZISRAWFILE", "a Zeiss CZI file"),
    (b"TDSm", "a LabVIEW TDMS file"),
    (b"SR\0\x04", "an IDL save file"),
    (b"SR\0\x06", "an IDL save file"),
    (b"CDF\x01", "classic NetCDF"),
    (b"CDF\x02", "classic NetCDF"),
    (b"\x0e\x03\x13\x01", "HDF4"),
    (b"Octave-1-", "in Octave's binary format"),
    (b"#ASDF", "an ASDF file"),
    (b"PAR1\x15", "a Parquet table"),
    (b"version https://git-lfs", "a Git LFS pointer, in place of the data"),
];

fn unread(name: &str) -> Error {
    Error::new(format!("it is {name}, which strehl does not read"))
        .help("unpack it, or save the array as FITS, npy or TIFF")
}

/// The error for a binary file that no reader has recognised.
fn unknown(start: &[u8]) -> Error {
    match (start, infer::get(start)) {
        ([0x80, 2..=5, 0x95 | b'c' | b'}' | b']', ..], _) => unread("a Python pickle"),
        (_, Some(kind)) => unread(&format!("a .{} file ({})", kind.extension(), kind.mime_type())),
        _ => Error::new("it is not a FITS file, nor npy, npz, HDF5, .mat, TIFF, PNG, BMP, PGM or text")
            .help("if it is a raw dump, add its type and shape to the name, as in [uint16,480x640]"),
    }
}

pub fn open(path: &Path, mut selector: Selector) -> Result<ImageReader> {
    if let Some(dump) = raw::Dump::take(&mut selector)? {
        return dump.open(path);
    }
    let mut bytes = Bytes::open(path)?;
    let start = bytes.first_bytes()?;
    let is_gzip = bytes.is_packed();
    ensure!(!start.is_empty(), "the file is empty");
    if let Some((_, name)) = LAB_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(unread(name));
    }
    let has = |magics: &[&[u8]]| magics.iter().any(|magic| start.starts_with(magic));
    let plain = |bytes| {
        ensure!(!is_gzip, "only FITS, npy and text are read through gzip"; "unpack it with gunzip");
        Ok(bytes)
    };
    let mut reader = match () {
        () if fits::recognises(&start) => fits::open(bytes, &selector),
        () if has(&[npy::MAGIC]) => npy::open(bytes, selector),
        () if has(&[b"PK\x03\x04", b"PK\x05\x06"]) => npy::open_archive(plain(bytes)?, &selector),
        () if has(&[b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"]) => tiff::open(plain(bytes)?, selector),
        () if has(&[b"\x89PNG"]) => png::open(plain(bytes)?, selector),
        () if mat::recognises(&start) => mat::open(plain(bytes)?, &selector),
        () if hdf5::recognises(&bytes) => hdf5::open(plain(bytes)?, selector),
        () if bitmap::is_bmp(&start) => bitmap::open_bmp(plain(bytes)?, selector),
        () if bitmap::is_pnm(&bytes, &start) => bitmap::open_pnm(plain(bytes)?, selector),
        () if text::recognises(&start) => text::open(bytes, selector),
        () => Err(unknown(&start)),
    }?;
    if is_gzip {
        reader.reading.format += ", gzip";
    }
    Ok(reader)
}
