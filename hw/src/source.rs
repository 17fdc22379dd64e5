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

    /// Returns the pieces of `block`, each with its offset, and how many rows will then have landed.
    pub(crate) fn read_out(
        &self,
        delivery: Delivery,
        block: usize,
    ) -> (impl Iterator<Item = (usize, &[u8])>, usize) {
        let landed = |blocks: usize| blocks * self.format.height / delivery.blocks;
        let pixels: &[u8] = bytemuck::cast_slice(&self.words);
        let spans = delivery.readout.spans(landed(block)..landed(block + 1), self.format);
        (spans.map(|span| (span.start, &pixels[span])), landed(block + 1))
    }
}
