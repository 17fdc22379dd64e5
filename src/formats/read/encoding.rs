//! How numbers are stored as bytes.

use half::f16;
use strehl_hw::PixelType;

use super::bytes::Bytes;
use super::values::ValueSource;
use super::{ImageReader, Reading, count};
use crate::error::{Result, ensure};
use crate::formats::shape_text;

/// The type of the numbers in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberType {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    F32,
    F64,
}

impl NumberType {
    const ALL: [Self; 12] = {
        use NumberType::*;
        [Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, F32, F64]
    };

    /// Finds the type that has this size, and this letter for its kind in NumPy.
    pub fn of(kind: char, bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|number| number.name().starts_with(kind) && number.bytes() == bytes)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|number| number.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "uint8",
            Self::I8 => "int8",
            Self::U16 => "uint16",
            Self::I16 => "int16",
            Self::U32 => "uint32",
            Self::I32 => "int32",
            Self::U64 => "uint64",
            Self::I64 => "int64",
            Self::F16 => "float16",
            Self::F32 => "float32",
            Self::F64 => "float64",
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }
}

/// How a file stores its values. A value is `zero + scale * stored`, or NaN where a stored integer equals
/// `blank`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueEncoding {
    pub number: NumberType,
    pub big_endian: bool,
    pub zero: f64,
    pub scale: f64,
    pub blank: Option<i64>,
}

impl ValueEncoding {
    pub fn new(number: NumberType, big_endian: bool) -> Self {
        Self { number, big_endian, zero: 0.0, scale: 1.0, blank: None }
    }

    pub fn native(number: NumberType) -> Self {
        Self::new(number, cfg!(target_endian = "big"))
    }

    pub fn pixel_type(&self) -> PixelType {
        match (self.number, self.zero, self.scale, self.blank) {
            (NumberType::U8 | NumberType::Bool, 0.0, 1.0, None) => PixelType::U8,
            (NumberType::U16, 0.0, 1.0, None) | (NumberType::I16, 32768.0, 1.0, None) => PixelType::U16,
            (NumberType::I16, 0.0, 1.0, None) | (NumberType::U16, -32768.0, 1.0, None) => PixelType::I16,
            _ => PixelType::F32,
        }
    }

    pub fn reading(&self, format: &str) -> Reading {
        let scaled = (self.zero, self.scale) != (0.0, 1.0);
        let (bzero, bscale) = scaled.then_some((self.zero, self.scale)).unzip();
        Reading {
            format: format.into(),
            stored: self.number.name(),
            bzero,
            bscale,
            blank: self.blank,
            ..Default::default()
        }
    }

    pub fn decode(&self, bytes: &[u8], into: &mut [f64]) {
        macro_rules! each {
            ($kind:ty, $value:expr) => {{
                let pairs = into.iter_mut().zip(bytes.as_chunks().0);
                match self.big_endian {
                    true => pairs.for_each(|(to, from)| *to = $value(<$kind>::from_be_bytes(*from))),
                    false => pairs.for_each(|(to, from)| *to = $value(<$kind>::from_le_bytes(*from))),
                }
            }};
        }
        let Self { mut zero, scale, blank, .. } = *self;
        let whole = |stored: i64| if blank == Some(stored) { f64::NAN } else { stored as f64 };
        match self.number {
            NumberType::Bool => each!(u8, |stored| f64::from(stored != 0)),
            NumberType::U8 => each!(u8, |stored| whole(i64::from(stored))),
            NumberType::I8 => each!(i8, f64::from),
            NumberType::U16 => each!(u16, f64::from),
            NumberType::I16 => each!(i16, |stored| whole(i64::from(stored))),
            NumberType::U32 => each!(u32, f64::from),
            NumberType::I32 => each!(i32, |stored| whole(i64::from(stored))),
            NumberType::U64 => each!(u64, |stored| stored as f64),
            // FITS stores unsigned 64-bit integers with an offset of 2^63. Adding it in f64 would round
            // small values away, so it is added to the integer.
            NumberType::I64 if (zero, scale, blank) == (-(i64::MIN as f64), 1.0, None) => {
                each!(u64, |stored: u64| (stored ^ (1 << 63)) as f64);
                zero = 0.0;
            }
            NumberType::I64 => each!(i64, whole),
            NumberType::F16 => each!(f16, f16::to_f64),
            NumberType::F32 => each!(f32, f64::from),
            NumberType::F64 => each!(f64, std::convert::identity),
        }
        if (zero, scale) != (0.0, 1.0) {
            into.iter_mut().for_each(|value| *value = zero + scale * *value);
        }
    }

    /// Opens the array that starts at the position of `bytes`, and whose last axis varies fastest.
    pub fn open(self, bytes: Bytes, shape: Vec<usize>, format: &str) -> Result<ImageReader> {
        let count = count(&shape);
        ensure!(count > 0, "{}", ImageReader::EMPTY);
        bytes.require(count.saturating_mul(self.number.bytes() as u64), shape_text(&shape) + " values")?;
        let (start, encoding) = (bytes.position, self);
        Ok(self.open_runs(bytes, shape, format, move |_| Run { first: 0, count, start, encoding }))
    }

    /// Opens an array that lies in several runs. `locate` gives the run that holds the value with an index.
    pub fn open_runs(
        self,
        bytes: Bytes,
        shape: Vec<usize>,
        format: &str,
        locate: impl Fn(u64) -> Run + Send + Sync + 'static,
    ) -> ImageReader {
        let values =
            EncodedValues { bytes, locate: Box::new(locate), count: count(&shape), piece: Vec::new() };
        ImageReader::new(shape, self.pixel_type(), self.reading(format), values)
    }
}

/// Values that lie one after another in a file.
#[derive(Clone, Copy)]
pub struct Run {
    /// The index of its first value in the array.
    pub first: u64,
    pub count: u64,
    /// The offset of its first byte.
    pub start: u64,
    pub encoding: ValueEncoding,
}

/// Opens an array that is made of these runs, of which there must be at least one.
pub fn open_joined(bytes: Bytes, shape: Vec<usize>, format: &str, runs: Vec<Run>) -> ImageReader {
    let is_uniform = runs.iter().all(|run| run.encoding.number == runs[0].encoding.number);
    let encoding = if is_uniform { runs[0].encoding } else { ValueEncoding::native(NumberType::F64) };
    encoding.open_runs(bytes, shape, format, move |index| {
        runs[runs.partition_point(|run| run.first <= index) - 1]
    })
}

/// Values that are decoded as they are read.
struct EncodedValues {
    bytes: Bytes,
    locate: Box<dyn Fn(u64) -> Run + Send + Sync>,
    count: u64,
    piece: Vec<u8>,
}

impl ValueSource for EncodedValues {
    fn read(&mut self, mut first: u64, mut into: &mut [f64]) -> Result<()> {
        while !into.is_empty() {
            let run = (self.locate)(first);
            let (size, done) = (run.encoding.number.bytes(), first - run.first);
            let (now, later) = into.split_at_mut((run.count - done).min(into.len() as u64) as usize);
            self.bytes.position = run.start + done * size as u64;
            self.piece.resize(now.len() * size, 0);
            self.bytes.fill(&mut self.piece)?;
            run.encoding.decode(&self.piece, now);
            first += now.len() as u64;
            into = later;
        }
        if first == self.count { self.bytes.verify() } else { Ok(()) }
    }
}
