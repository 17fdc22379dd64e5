//! Frames that are computed rather than captured.

use crate::{Device, DeviceError, FrameFormat, Readout};

/// The answer to [`FrameSource::expose`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    /// The pixels hold a new frame.
    Taken,
    /// There is no frame this time, though there may be later.
    Withheld,
    /// There will be no more frames.
    Ended,
}

/// Makes frames on demand.
pub trait FrameSource: Send {
    /// Names the source.
    fn device(&self) -> Device;

    /// The format of every frame.
    fn format(&self) -> FrameFormat;

    /// Fills `pixels`, which is aligned for any pixel type, with the frame of period number `period`.
    /// Periods count from zero and rise; a paced camera skips some if the source falls behind.
    fn expose(&mut self, period: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError>;
}

/// How a computed frame is handed over: in `blocks` equal groups of rows, in the `readout` order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The order of the rows.
    pub readout: Readout,
    /// How many groups of rows a frame is cut into. With 1, frames come whole.
    pub blocks: usize,
}

impl Default for Delivery {
    fn default() -> Self {
        Self { readout: Readout::TopDown, blocks: 1 }
    }
}

/// The memory that a source exposes a frame into, and from which the frame is then read out into a slot.
pub(crate) struct ExposureBuffer {
    words: Vec<u32>,
    format: FrameFormat,
}

impl ExposureBuffer {
    pub(crate) fn new(format: FrameFormat) -> Self {
        Self { words: vec![0; format.bytes().div_ceil(4)], format }
    }

    pub(crate) fn pixels(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.format.bytes()]
    }

    /// Hands each row of `block` to `write` with its offset, and returns how many rows have then landed.
    pub(crate) fn read_out(
        &mut self,
        delivery: Delivery,
        block: usize,
        mut write: impl FnMut(usize, &[u8]),
    ) -> usize {
        let (height, row_bytes) = (self.format.height, self.format.row_bytes());
        let landed = |blocks: usize| blocks * height / delivery.blocks;
        for turn in landed(block)..landed(block + 1) {
            let offset = delivery.readout.row(turn, height) * row_bytes;
            write(offset, &self.pixels()[offset..offset + row_bytes]);
        }
        landed(block + 1)
    }
}
