//! The camera, as the loop sees it.

use std::sync::Arc;

use crate::{CameraControls, Counter, Device, DeviceError, Frame, FrameRing, Progress, Watch};

/// The answer to [`Camera::newest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// A frame that has not been handed out before.
    Frame(Frame),
    /// No new frame has come yet.
    Nothing,
    /// There will be no more frames.
    Ended,
}

/// A source of frames.
///
/// The loop thread polls [`newest`](Self::newest) and [`progress`](Self::progress), and keeps the
/// time limits itself. Neither call should wait, allocate or take a lock. In a loop that has a standby thread,
/// the calls come from two threads, but never two at once.
pub trait Camera: Send {
    /// Names the camera.
    fn device(&self) -> Device;

    /// The memory that frames land in. An engine reads them there, without a copy.
    fn ring(&self) -> &FrameRing;

    /// What the driver counts. The loop asks once, before the start, and the counts appear in the loop's
    /// status.
    fn counters(&self) -> Vec<Counter> {
        Vec::new()
    }

    /// A watch that changes whenever `newest` or `progress` has a new answer. The loop asks once, before the
    /// start. A camera that has none is polled instead, and a standby thread then saves fewer frames. With a
    /// watch, an error or the end of the frames may be noticed a millisecond late.
    fn watch(&self) -> Option<Watch> {
        None
    }

    /// The means to change the exposure, the gain and the rate from another thread, if the driver has any. The loop
    /// asks before the start.
    fn controls(&self) -> Option<Arc<dyn CameraControls>> {
        None
    }

    /// Starts the frames. The loop calls this once, when it is ready for them.
    fn start(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }

    /// The newest whole frame not yet handed out or, failing that, one that is still landing.
    fn newest(&mut self) -> Result<Arrival, DeviceError>;

    /// How far `frame` has come. The loop asks once more after its last read of the pixels, and
    /// trusts them only if the answer is still [`Progress::Whole`].
    fn progress(&mut self, frame: Frame) -> Progress;
}
