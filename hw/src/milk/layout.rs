//! A stream's header, and where it puts the rest of the file.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use super::failure;
use crate::{DeviceError, FrameFormat, PixelType};

/// The structure versions that are read. They are laid out alike.
pub const VERSIONS: [&str; 2] = ["2.00", "2.01"];

/// Offsets in the header, under ImageStreamIO's names.
pub(super) mod at {
    pub const NAME: usize = 32;
    pub const NAXIS: usize = 112;
    pub const SIZE: usize = 116;
    pub const NELEMENT: usize = 128;
    pub const DATATYPE: usize = 136;
    pub const IMAGETYPE: usize = 144;
    pub const CREATIONTIME: usize = 152;
    pub const LASTACCESSTIME: usize = 168;
    pub const ATIME: usize = 184;
    pub const WRITETIME: usize = 200;
    pub const CREATORPID: usize = 216;
    pub const SHARED: usize = 224;
    pub const INODE: usize = 232;
    pub const LOCATION: usize = 240;
    pub const SEM: usize = 258;
    pub const NBPROCTRACE: usize = 260;
    pub const CNT0: usize = 264;
    pub const CNT1: usize = 272;
    pub const WRITE: usize = 288;
    pub const NBKW: usize = 290;
    pub const CBSIZE: usize = 292;
    pub const CBINDEX: usize = 296;
    pub const CBCYCLE: usize = 304;
    pub const IMDATAMEMSIZE: usize = 312;
    /// The header's end.
    pub const PIXELS: usize = 384;
}

pub(super) const SEMAPHORE_BYTES: usize = 32;
pub(super) const KEYWORD_BYTES: usize = 128;
pub(super) const TRACE_BYTES: usize = 64;
/// Values of `imagetype`: any ring, a plain image, and a ring along time, which has a record for each slice.
const RING: u64 = 0x1;
pub(super) const PLAIN: u64 = 0x2;
pub(super) const TIMED_RING: u64 = 0x20001;
/// The bits of `imagetype` that say what the third axis is, and their value for time.
const THIRD_AXIS: u64 = 0xF0000;
const ALONG_TIME: u64 = 0x20000;

/// The name and the size of each `datatype`, from 1.
const TYPES: [(&str, usize); 13] = [
    ("u8", 1),
    ("i8", 1),
    ("u16", 2),
    ("i16", 2),
    ("u32", 4),
    ("i32", 4),
    ("u64", 8),
    ("i64", 8),
    ("f32", 4),
    ("f64", 8),
    ("complex f32", 8),
    ("complex f64", 16),
    ("f16", 2),
];
const PIXEL_CODES: [(PixelType, u8); 4] =
    [(PixelType::U8, 1), (PixelType::U16, 3), (PixelType::I16, 4), (PixelType::F32, 9)];

/// What a stream holds. It never changes while the stream lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The number of columns.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// The number of slices, which is 1 unless the stream is a ring or a cube.
    pub slices: usize,
    pub(super) datatype: u8,
    pub(super) imagetype: u64,
    pub(super) keywords: usize,
    pub(super) semaphores: usize,
    pub(super) traces: usize,
    pub(super) history: usize,
}

/// Where the sections after the pixels start, and where the file ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sections {
    pub keywords: usize,
    /// The log's semaphore follows the others.
    pub semaphores: usize,
    pub reader_ids: usize,
    pub writer_ids: usize,
    pub traces: usize,
    /// Each slice's `atime`, then each one's `writetime`, then each one's count.
    pub slice_records: usize,
    pub history_pixels: usize,
    pub end: usize,
}

fn invalid_data(message: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message)
}

/// Opens a stream's file. It never waits, even if the name is a pipe's.
pub(super) fn open(path: &Path, writable: bool) -> io::Result<(File, Layout)> {
    let file = OpenOptions::new().read(true).write(writable).custom_flags(libc::O_NONBLOCK).open(path)?;
    let (metadata, mut header) = (file.metadata()?, [0; at::PIXELS]);
    if !metadata.is_file() || file.read_exact_at(&mut header, 0).is_err() {
        return Err(invalid_data("it is not a stream: it has no whole header".into()));
    }
    let layout = Layout::parse(&header, metadata.len()).map_err(invalid_data)?;
    Ok((file, layout))
}

/// Turns an error of [`open`] into one for the user.
pub(super) fn open_error(path: &Path, cause: &io::Error) -> DeviceError {
    match cause.kind() {
        ErrorKind::NotFound => failure(path, "there is no such stream"),
        _ => failure(path, cause),
    }
}

impl Layout {
    /// Reads a stream's header, and how many frames it has published. Nothing is mapped or changed.
    pub fn read(path: &Path) -> Result<(Self, u64), DeviceError> {
        let read = || {
            let ((file, layout), mut count) = (open(path, false)?, [0; 8]);
            file.read_exact_at(&mut count, at::CNT0 as u64)?;
            Ok((layout, u64::from_le_bytes(count)))
        };
        read().map_err(|cause| open_error(path, &cause))
    }

    /// The layout of a stream that strehl makes. It has the semaphores and traces that milk's programs
    /// expect, and one keyword.
    pub(super) fn usual(format: FrameFormat, slices: usize) -> Self {
        let datatype = PIXEL_CODES.iter().find(|(pixel, _)| *pixel == format.pixel).map_or(0, |code| code.1);
        let (FrameFormat { width, height, .. }, imagetype) =
            (format, if slices > 1 { TIMED_RING } else { PLAIN });
        Self {
            width,
            height,
            slices,
            datatype,
            imagetype,
            keywords: 1,
            semaphores: 10,
            traces: 10,
            history: 0,
        }
    }

    fn parse(header: &[u8; at::PIXELS], length: u64) -> Result<Self, String> {
        let field = |offset: usize, bytes: usize| {
            header[offset..offset + bytes].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
        };
        let version =
            String::from_utf8_lossy(header[..at::NAME].split(|&byte| byte == 0).next().unwrap_or(&[]));
        if !VERSIONS.contains(&&*version) {
            return Err(match version.as_bytes() {
                [] => "it has no version: it is still being made, or is not a stream".into(),
                [b'0'..=b'9', b'.', ..] => {
                    format!("its structure version is {version:?}, and only 2.00 and 2.01 are read")
                }
                _ => {
                    "it is not an ImageStreamIO stream; Durham's DAO uses the same suffix for another format"
                        .into()
                }
            });
        }
        if header[at::LOCATION] as i8 >= 0 {
            return Err(format!(
                "its pixels are on GPU {}, and only streams in host memory are read",
                header[at::LOCATION]
            ));
        }
        let (axes, datatype) = (field(at::NAXIS, 1), header[at::DATATYPE]);
        let [width, height, slices] =
            [0, 1, 2].map(|axis| if axis < axes { field(at::SIZE + 4 * axis, 4) } else { 1 });
        let elements =
            [width, height, slices].into_iter().try_fold(1, usize::checked_mul).filter(|&count| count > 0);
        if !(1..=3).contains(&axes) || !(1..=TYPES.len()).contains(&datatype.into()) || elements.is_none() {
            return Err(format!(
                "its header is damaged: {axes} axes, {slices} x {height} x {width}, type {datatype}"
            ));
        }
        let [keywords, semaphores, traces] =
            [at::NBKW, at::SEM, at::NBPROCTRACE].map(|offset| field(offset, 2));
        let (imagetype, history) = (field(at::IMAGETYPE, 8) as u64, field(at::CBSIZE, 4));
        let layout =
            Self { width, height, slices, datatype, imagetype, keywords, semaphores, traces, history };
        // Once the pixels and their history are known to fit, no sum overflows.
        let fits = elements
            .and_then(|count| count.checked_mul(history + 1))
            .is_some_and(|count| count as u64 <= length.min(1 << 48));
        if !fits || layout.sections().end as u64 != length {
            return Err(format!(
                "it has {length} bytes, which is not what its header adds up to: it is cut short, or its \
                 writer was built with DAO_COMPAT or IMAGESTRUCT_WRITEHISTORY"
            ));
        }
        Ok(layout)
    }

    /// The type of its values, such as `u16`.
    pub fn value_type(&self) -> &'static str {
        TYPES[usize::from(self.datatype) - 1].0
    }

    /// Whether its header marks its slices as successive frames.
    pub fn is_ring(&self) -> bool {
        self.slices > 1 && self.imagetype & RING != 0
    }

    /// Whether its slices may be successive frames though they are not marked so: its header says nothing
    /// of its third axis, or that it is time.
    pub(super) fn may_be_unmarked_ring(&self) -> bool {
        self.slices > 1 && !self.is_ring() && [0, ALONG_TIME].contains(&(self.imagetype & THIRD_AXIS))
    }

    /// The format of a slice, if its values are pixels that a loop can read.
    pub fn format(&self) -> Option<FrameFormat> {
        let &(pixel, _) = PIXEL_CODES.iter().find(|(_, code)| *code == self.datatype)?;
        Some(FrameFormat { width: self.width, height: self.height, pixel })
    }

    pub(super) fn slice_bytes(&self) -> usize {
        self.width * self.height * TYPES[usize::from(self.datatype) - 1].1
    }

    pub(super) fn pixel_bytes(&self) -> usize {
        self.slices * self.slice_bytes()
    }

    pub(super) fn has_slice_records(&self) -> bool {
        self.imagetype & 0xF000F == TIMED_RING
    }

    pub(super) fn sections(&self) -> Sections {
        let mut end = at::PIXELS;
        let mut next = |bytes: usize| {
            let start = end;
            end += bytes.next_multiple_of(8);
            start
        };
        next(self.pixel_bytes());
        let keywords = next(KEYWORD_BYTES * self.keywords);
        let semaphores = next(SEMAPHORE_BYTES * (self.semaphores + 1));
        let [reader_ids, writer_ids, _control, _status] = [4 * self.semaphores; 4].map(&mut next);
        let traces = next(TRACE_BYTES * self.traces);
        let slice_records = next(if self.has_slice_records() { 40 * self.slices } else { 0 });
        next(48 * self.history);
        let history_pixels = next(self.pixel_bytes() * self.history);
        Sections { keywords, semaphores, reader_ids, writer_ids, traces, slice_records, history_pixels, end }
    }
}

impl fmt::Display for Layout {
    /// Shows the sizes in NumPy's order, as in `4 x 240 x 320 u16`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.slices > 1 {
            write!(f, "{} x ", self.slices)?;
        }
        write!(f, "{} x {} {}", self.height, self.width, self.value_type())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The header of a 5 x 3 u16 image with 10 semaphores and 10 traces, which makes a file of 1568 bytes.
    fn header() -> [u8; at::PIXELS] {
        let mut header = [0; at::PIXELS];
        header[..4].copy_from_slice(b"2.00");
        for (offset, byte) in
            [(112, 2), (116, 5), (120, 3), (136, 3), (144, 2), (240, 0xff), (258, 10), (260, 10)]
        {
            header[offset] = byte;
        }
        header
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        assert_eq!(Layout::parse(&header(), 1568).unwrap().to_string(), "3 x 5 u16");
        let cases: [(usize, &[u8], &str); 7] = [
            (0, b"1.05", "\"1.05\""),
            (0, b"\0", "still being made"),
            (0, b"wfs0", "DAO"),
            (240, &[1], "on GPU 1"),
            (136, &[14], "damaged"),
            (116, &[0], "damaged"),
            (290, &[1], "1568 bytes"),
        ];
        for (offset, bytes, words) in cases {
            let mut header = header();
            header[offset..offset + bytes.len()].copy_from_slice(bytes);
            assert!(Layout::parse(&header, 1568).unwrap_err().contains(words), "{words}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_parses_lies_within_its_file(
            damage in prop::collection::vec((prop_oneof![112usize..152, 256usize..296], any::<u8>()), 1..12),
            length in prop_oneof![Just(1568), any::<u64>()],
        ) {
            let mut header = header();
            damage.iter().for_each(|&(place, byte)| header[place] = byte);
            if let Ok(layout) = Layout::parse(&header, length) {
                prop_assert!(layout.pixel_bytes() > 0 && (at::PIXELS + layout.pixel_bytes()) as u64 <= length);
            }
        }
    }
}
