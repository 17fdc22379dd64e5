//! A camera in lockstep with its reader: no thread, no schedule, and no frame is ever skipped.

use crate::ring::RingWriter;
use crate::source::ExposureBuffer;
use crate::{
    Arrival, Camera, Delivery, Device, DeviceError, Exposure, Frame, FrameRing, FrameSource, Landing,
    Progress, Stamps, clock,
};

const SLOTS: usize = 2;

/// Exposes a frame each time it is asked for one, and lands a block of rows each time it is asked
/// how far the frame has come.
pub struct SteppedCamera<S> {
    source: S,
    delivery: Delivery,
    buffer: ExposureBuffer,
    landing: Landing,
    writer: RingWriter,
    frames: u64,
    blocks_landed: usize,
    stamps: Stamps,
}

impl<S: FrameSource> SteppedCamera<S> {
    /// Wraps `source`.
    pub fn new(source: S, delivery: Delivery) -> Result<Self, DeviceError> {
        let format = source.format();
        Ok(Self {
            source,
            delivery: Delivery { blocks: delivery.blocks.clamp(1, format.height.max(1)), ..delivery },
            writer: RingWriter::new(format, SLOTS)?,
            buffer: ExposureBuffer::new(format),
            landing: Landing::Cache,
            frames: 0,
            blocks_landed: 0,
            stamps: Stamps::default(),
        })
    }

    /// Says where the pixels are left. Without this call, they are left in the cache.
    pub fn landing(self, landing: Landing) -> Self {
        Self { landing, ..self }
    }

    /// The source, for a caller that feeds it between frames.
    pub fn source(&mut self) -> &mut S {
        &mut self.source
    }
}

impl<S: FrameSource> Camera for SteppedCamera<S> {
    fn device(&self) -> Device {
        self.source.device()
    }

    fn ring(&self) -> &FrameRing {
        self.writer.ring()
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        let id = self.frames;
        Ok(match self.source.expose(id, self.buffer.pixels())? {
            Exposure::Taken => {
                self.frames += 1;
                self.blocks_landed = 0;
                Arrival::Frame(Frame { id, slot: id as usize % SLOTS })
            }
            Exposure::Withheld => Arrival::Nothing,
            Exposure::Ended => Arrival::Ended,
        })
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        if frame.id + 1 != self.frames {
            return Progress::Lost;
        }
        if self.blocks_landed < self.delivery.blocks {
            let (pieces, rows) = self.buffer.read_out(self.delivery, self.blocks_landed);
            self.writer.land(frame.slot, self.landing, pieces);
            self.blocks_landed += 1;
            if self.blocks_landed < self.delivery.blocks {
                return Progress::Rows(rows);
            }
            self.stamps.published_ns = Some(clock::now_ns());
        }
        Progress::Whole(self.stamps)
    }
}
