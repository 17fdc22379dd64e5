//! A camera whose frames are written by a thread of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use crate::feed::{FeedReader, feed};
use crate::{
    Arrival, Camera, Counter, Device, DeviceError, Feed, Frame, FrameFormat, FrameRing, Progress, Watch,
};

/// Runs a function that waits for frames and writes them into a [`Feed`], so that the loop never waits.
///
/// ```
/// use strehl_hw::{Arrival, Camera, Device, FedCamera, FrameFormat, PixelType, Stamps};
///
/// let format = FrameFormat { width: 4, height: 2, pixel: PixelType::U8 };
/// let mut camera = FedCamera::new(Device::real("my camera"), format, 4, None, |feed| {
///     let frame = feed.begin(0);
///     feed.write(frame, 0, &[7; 8]);
///     feed.publish(frame, 2, Stamps::default());
///     Ok(())
/// })?;
/// camera.start()?;
/// let frame = loop {
///     if let Arrival::Frame(frame) = camera.newest()? {
///         break frame;
///     }
/// };
/// assert_eq!(camera.ring().view(frame.slot).to_vec(), [7; 8]);
/// # Ok::<(), strehl_hw::DeviceError>(())
/// ```
pub struct FedCamera {
    device: Device,
    reader: FeedReader,
    counters: Vec<Counter>,
    starter: Option<SyncSender<()>>,
    outcome: Arc<OnceLock<Result<(), DeviceError>>>,
    thread: Option<JoinHandle<()>>,
}

impl FedCamera {
    /// Makes a ring of `slots` frames, and a thread on `core` that calls `fill` at [`Camera::start`].
    /// `fill` goes on until [`Feed::is_stopped`]. If it returns sooner the frames have ended, or the
    /// camera has failed with its error.
    pub fn new(
        device: Device,
        format: FrameFormat,
        slots: usize,
        core: Option<usize>,
        fill: impl FnOnce(&mut Feed) -> Result<(), DeviceError> + Send + 'static,
    ) -> Result<Self, DeviceError> {
        let (mut writer, reader) = feed(format, slots)?;
        let (starter, started) = sync_channel(1);
        let outcome = Arc::new(OnceLock::new());
        let thread_outcome = Arc::clone(&outcome);
        let thread = spawn("strehl-camera", move || {
            if let Some(id) = core {
                core_affinity::set_for_current(core_affinity::CoreId { id });
            }
            if started.recv().is_ok() {
                let outcome = catch_unwind(AssertUnwindSafe(|| fill(&mut writer)));
                _ = thread_outcome.set(outcome.unwrap_or(Err(DeviceError::new("the frame source panicked"))));
            }
        })?;
        Ok(Self {
            device,
            reader,
            counters: Vec::new(),
            starter: Some(starter),
            outcome,
            thread: Some(thread),
        })
    }

    /// Adds these to the camera's [`Camera::counters`].
    pub fn counting(mut self, counters: impl IntoIterator<Item = Counter>) -> Self {
        self.counters.extend(counters);
        self
    }
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, DeviceError> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|cause| DeviceError::new(format!("cannot start the thread {name}: {cause}")))
}

impl Camera for FedCamera {
    fn device(&self) -> Device {
        self.device.clone()
    }

    fn ring(&self) -> &FrameRing {
        self.reader.ring()
    }

    fn counters(&self) -> Vec<Counter> {
        self.counters.clone()
    }

    fn watch(&self) -> Option<Watch> {
        Some(self.reader.watch())
    }

    fn start(&mut self) -> Result<(), DeviceError> {
        if let Some(starter) = &self.starter {
            _ = starter.try_send(());
        }
        Ok(())
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        // The outcome is read before the frames, so that a source's last frame is not missed.
        let outcome = self.outcome.get();
        match (self.reader.newest(), outcome) {
            (Some(frame), _) => Ok(Arrival::Frame(frame)),
            (None, None) => Ok(Arrival::Nothing),
            (None, Some(outcome)) => outcome.clone().map(|()| Arrival::Ended),
        }
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        self.reader.progress(frame)
    }
}

impl Drop for FedCamera {
    fn drop(&mut self) {
        self.reader.stop();
        self.starter = None;
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}
