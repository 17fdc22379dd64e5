//! A camera that computes its frames on a thread of its own, on a schedule that never waits for the
//! reader.
//!
//! A frame whose time has passed is published late. Periods that have gone by altogether are
//! forfeited rather than made up in a burst, which no camera would do; the stamps show both.

use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::thread;
use std::time::Duration;

use crate::fed::spawn;
use crate::source::ExposureBuffer;
use crate::{
    Arrival, Camera, Delivery, Device, DeviceError, Exposure, FedCamera, Feed, Frame, FrameRing, FrameSource,
    Landing, Progress, Stamps, Watch, clock,
};

/// The schedule of a [`PacedCamera`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Pacing {
    /// The time from one frame to the next.
    pub period: Duration,
    /// How the rows are grouped and ordered.
    pub delivery: Delivery,
    /// The time over which the blocks land, evenly; the last lands when the frame is due.
    pub readout_time: Duration,
    /// How many frames the ring holds.
    pub slots: usize,
    /// The core of the thread that publishes the frames.
    pub core: Option<usize>,
    /// Whether a second thread exposes the next frame while this one is read out. That adds a frame of delay.
    pub expose_ahead: bool,
    /// Where the pixels are left.
    pub landing: Landing,
}

impl Pacing {
    /// A schedule of whole frames, one every `period`, published from any core.
    pub fn every(period: Duration) -> Self {
        let delivery = Delivery::default();
        Self {
            period,
            delivery,
            readout_time: Duration::ZERO,
            slots: 4,
            core: None,
            expose_ahead: false,
            landing: Landing::Cache,
        }
    }
}

/// Plays a [`FrameSource`] by the clock.
pub struct PacedCamera(FedCamera);

impl PacedCamera {
    /// Starts the thread, which waits for [`Camera::start`].
    pub fn new(source: impl FrameSource + 'static, mut pacing: Pacing) -> Result<Self, DeviceError> {
        let (device, format) = (source.device(), source.format());
        pacing.delivery.blocks = pacing.delivery.blocks.clamp(1, format.height.max(1));
        let exposer = Exposer::new(Box::new(source), pacing.expose_ahead)?;
        let fill = move |feed: &mut Feed| play(exposer, ExposureBuffer::new(format), feed, pacing);
        FedCamera::new(device, format, pacing.slots, pacing.core, fill).map(Self)
    }
}

type Exposed = (ExposureBuffer, Result<Exposure, DeviceError>);

/// Exposes frames, either on the camera's own thread or one frame ahead on another.
enum Exposer {
    Here(Box<dyn FrameSource>),
    Ahead { requests: SyncSender<(u64, ExposureBuffer)>, answers: Receiver<Exposed> },
}

impl Exposer {
    fn new(mut source: Box<dyn FrameSource>, ahead: bool) -> Result<Self, DeviceError> {
        if !ahead {
            return Ok(Self::Here(source));
        }
        let (requests, inbox) = sync_channel(1);
        let (outbox, answers) = sync_channel(1);
        let first = (0, ExposureBuffer::new(source.format()));
        spawn("strehl-expose", move || {
            for (period, mut buffer) in std::iter::once(first).chain(inbox) {
                let exposure = source.expose(period, buffer.pixels());
                if outbox.send((buffer, exposure)).is_err() {
                    return;
                }
            }
        })?;
        Ok(Self::Ahead { requests, answers })
    }

    fn expose(&mut self, period: u64, mut buffer: ExposureBuffer) -> Exposed {
        match self {
            Self::Here(source) => {
                let exposure = source.expose(period, buffer.pixels());
                (buffer, exposure)
            }
            Self::Ahead { requests, answers } => loop {
                match answers.try_recv() {
                    Ok(exposed) => {
                        // If that thread has just died, the next call finds out.
                        _ = requests.try_send((period + 1, buffer));
                        return exposed;
                    }
                    Err(TryRecvError::Empty) => thread::yield_now(),
                    Err(TryRecvError::Disconnected) => {
                        return (buffer, Err(DeviceError::new("the frame source panicked")));
                    }
                }
            },
        }
    }
}

fn play(
    mut exposer: Exposer,
    mut buffer: ExposureBuffer,
    feed: &mut Feed,
    pacing: Pacing,
) -> Result<(), DeviceError> {
    const NAP_NS: u64 = 20_000_000;
    let (period_ns, blocks) = ((pacing.period.as_nanos() as u64).max(1), pacing.delivery.blocks);
    let block_ns = pacing.readout_time.min(pacing.period).as_nanos() as u64 / blocks as u64;
    let (origin_ns, mut period, mut id) = (clock::now_ns() + period_ns, 0, 0);
    while !feed.is_stopped() {
        let (filled, exposure) = exposer.expose(period, buffer);
        buffer = filled;
        let due_ns = origin_ns + period * period_ns;
        // At a very low rate the thread sleeps in short naps, so that it still notices a stop.
        while due_ns - block_ns * blocks as u64 > clock::now_ns() + 2 * NAP_NS && !feed.is_stopped() {
            thread::sleep(Duration::from_nanos(NAP_NS));
        }
        match exposure? {
            _ if feed.is_stopped() => break,
            Exposure::Ended => break,
            Exposure::Withheld => _ = clock::wait_until(due_ns),
            Exposure::Taken => {
                let frame = feed.begin(id);
                id += 1;
                for block in 0..blocks {
                    let (pieces, rows) = buffer.read_out(pacing.delivery, block);
                    feed.land(frame, pacing.landing, pieces);
                    let now_ns = clock::wait_until(due_ns - (blocks - 1 - block) as u64 * block_ns);
                    feed.publish(frame, rows, Stamps { published_ns: Some(now_ns), due_ns: Some(due_ns) });
                }
            }
        }
        period = (period + 1).max((clock::now_ns() - origin_ns).div_ceil(period_ns));
    }
    Ok(())
}

impl Camera for PacedCamera {
    fn device(&self) -> Device {
        self.0.device()
    }

    fn ring(&self) -> &FrameRing {
        self.0.ring()
    }

    fn watch(&self) -> Option<Watch> {
        self.0.watch()
    }

    fn start(&mut self) -> Result<(), DeviceError> {
        self.0.start()
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        self.0.newest()
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        self.0.progress(frame)
    }
}
