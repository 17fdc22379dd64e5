//! The camera, as the loop sees it.

use crate::{Counter, Device, DeviceError, FrameRing};

/// A frame that has begun to land in a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The source's own count. It rises by one for each frame offered, so a gap is a skipped frame.
    pub id: u64,
    /// Where in the ring its pixels are.
    pub slot: usize,
}

/// The answer to [`Camera::newest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// A frame that has not been handed out before.
    Frame(Frame),
    /// Nothing new yet.
    Nothing,
    /// There will be no more frames.
    Ended,
}

/// When a frame's last row landed, on [`clock::now_ns`](crate::clock::now_ns).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamps {
    /// When it did, if the source can tell.
    pub published_ns: Option<u64>,
    /// When it should have, if the source keeps a schedule.
    pub due_ns: Option<u64>,
}

/// The answer to [`Camera::progress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// This many rows have landed, counted in the [`Readout`](crate::Readout) order.
    Rows(usize),
    /// Every row has landed, and none has been overwritten.
    Whole(Stamps),
    /// The frame was overwritten, or will never be finished.
    Lost,
}

/// A source of frames.
///
/// The loop thread polls [`newest`](Self::newest) and [`progress`](Self::progress), and keeps the
/// time limits itself. Neither call should wait, allocate or take a lock.
pub trait Camera: Send {
    /// Names the camera.
    fn device(&self) -> Device;

    /// The memory that frames land in. An engine reads them there, without a copy.
    fn ring(&self) -> &FrameRing;

    /// What the driver counts. Asked once, before the start; the counts appear in the loop's status.
    fn counters(&self) -> Vec<Counter> {
        Vec::new()
    }

    /// Starts the frames. Called once, when the loop is ready for them.
    fn start(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }

    /// The newest whole frame not yet handed out or, failing that, one that is still landing.
    fn newest(&mut self) -> Result<Arrival, DeviceError>;

    /// How far `frame` has come. The loop asks once more after its last read of the pixels, and
    /// trusts them only if the answer is still [`Progress::Whole`].
    fn progress(&mut self, frame: Frame) -> Progress;
}
