//! Reads frames where their writer put them.
//!
//! Real-time contract: it polls the stream's count, and never touches a semaphore. The header is a
//! sequence lock: `write` is up while the pixels change, and `cnt0` rises when they have. A ring that
//! lacks the ring bit follows other rules, which are in `unmarked.rs`.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use super::failure;
use super::follow::FollowedStream;
use super::layout::{self, at};
use super::unmarked::{RingPosition, SliceTracker};
use crate::ring::RingWriter;
use crate::{
    Arrival, Camera, Counter, Device, DeviceError, Frame, FrameRing, Progress, Stamps, Watch, clock,
};

/// If the stream's count leaps further than this, it was set to a new value and did not count frames.
const LONGEST_LEAP: u64 = 1 << 32;
/// A stamp that is older than this is from another clock, or was never set.
const OLDEST_STAMP_NS: u64 = 1_000_000_000;

/// The last frame that was handed out, or passed over.
#[derive(Clone, Copy, Default)]
struct LastFrame {
    generation: u64,
    count: u64,
    id: u64,
    slice: Option<usize>,
    published_ns: Option<u64>,
    /// Whether, in an unmarked ring, the next frame had already been counted when this one was handed out.
    is_late: bool,
}

/// A 2-D stream or a ring of them, as a camera. A frame's id is the stream's `cnt0`, and goes on rising
/// if that starts again.
pub struct MilkCamera {
    stream: FollowedStream,
    ring: FrameRing,
    /// If the stream's ring has more slices than an engine can name, each frame is copied into this ring.
    copy: Option<RingWriter>,
    /// Finds the whole slices, if the stream is a ring without the ring bit.
    unmarked: Option<SliceTracker>,
    seen: LastFrame,
    /// The first id since the stream's count last started again.
    first_id: u64,
    restarts: Counter,
}

impl MilkCamera {
    /// Maps the stream at `path`. Whatever it holds now is stale, and is never handed out.
    pub fn open(path: &Path) -> Result<Self, DeviceError> {
        // Nothing is written, but a GPU can register only what is mapped for writing.
        let (opened, writable) = match layout::open(path, true) {
            Err(cause)
                if matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) =>
            {
                (layout::open(path, false), false)
            }
            opened => (opened, true),
        };
        let (file, layout) = opened.map_err(|cause| layout::open_error(path, &cause))?;
        let Some(format) = layout.format() else {
            return Err(failure(
                path,
                format_args!("it holds {layout}, and a frame must be u8, u16, i16 or f32"),
            ));
        };
        if layout.slices > 1 && !layout.is_ring() && !layout.may_be_unmarked_ring() {
            return Err(failure(path, format_args!("it is a cube of {layout}, not a ring of frames")));
        }
        let stream = FollowedStream::new(
            path,
            (file, layout),
            at::PIXELS + layout.pixel_bytes(),
            writable,
            |_, _| None,
        )?;
        let copy = (layout.slices > FrameRing::MAX_SLOTS).then(|| RingWriter::new(format, 1)).transpose()?;
        let ring = match &copy {
            Some(copy) => copy.ring().clone(),
            None => FrameRing::over(stream.shared().pages.clone(), at::PIXELS, format, layout.slices),
        };
        let restarts = Counter::new("stream_restarts");
        let unmarked = layout.may_be_unmarked_ring().then(SliceTracker::default);
        let mut camera =
            Self { stream, ring, copy, unmarked, seen: LastFrame::default(), first_id: 0, restarts };
        camera.start()?;
        Ok(camera)
    }

    /// Whether frames are copied out of the stream, because its ring is deeper than [`FrameRing::MAX_SLOTS`].
    pub fn copies(&self) -> bool {
        self.copy.is_some()
    }

    /// Converts the stream's `writetime` to our clock. The library stamps with TAI, and some cameras with
    /// UTC.
    fn published_ns(&self) -> Option<u64> {
        let [seconds, nanoseconds] =
            [0, 8].map(|word| self.stream.shared().u64(at::WRITETIME + word).load(Relaxed));
        let (stamp_ns, now_ns) =
            (seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)?, clock::now_ns());
        let age_ns = |on| clock::read_ns(on).checked_sub(stamp_ns).filter(|&age_ns| age_ns < OLDEST_STAMP_NS);
        now_ns.checked_sub(age_ns(libc::CLOCK_TAI).or_else(|| age_ns(libc::CLOCK_REALTIME))?)
    }

    /// Whether the frame that was published `behind` frames before the last one seen is still whole.
    fn is_intact(&self, behind: u64) -> bool {
        let (shared, slices) = (self.stream.shared(), self.stream.layout().slices as u64);
        // Pairs with the writer's fence after it raises `write`, for every pixel read so far.
        fence(Acquire);
        let writing = shared.u8(at::WRITE).load(Acquire) != 0;
        let named = shared.u64(at::CNT1).load(Acquire) as usize;
        let since = shared.u64(at::CNT0).load(Acquire).wrapping_sub(self.seen.count.wrapping_sub(behind));
        let untouched = if self.unmarked.is_some() {
            // Its writer may skip to any slice, so a frame lasts only until another one is counted.
            let is_spared =
                if self.seen.is_late { since == 1 && Some(named) != self.seen.slice } else { since == 0 };
            behind == 0 && !writing && is_spared
        } else if slices == 1 {
            !writing && since == 0
        } else {
            since < slices - 1
        };
        untouched && shared.generation() == self.seen.generation
    }

    /// Goes on from `count`, in a stream that was made anew or whose count has started again.
    fn restart(&mut self, generation: u64, count: u64) {
        let (shared, seen) = (self.stream.shared(), self.seen);
        // A count that starts again in the same file may mean that it was emptied, and has new pages.
        let generation = if generation == seen.generation { shared.renew() } else { generation };
        // What the new stream holds already is taken, unless its stamp shows it to be old.
        let unstamped = shared.u64(at::WRITETIME).load(Relaxed) == 0;
        let fresh = count > 0 && (unstamped || self.published_ns().is_some());
        self.seen =
            LastFrame { generation, count: count - u64::from(fresh), id: seen.id, ..LastFrame::default() };
        self.unmarked = self.unmarked.map(|_| SliceTracker::default());
        self.first_id = seen.id + 1;
        self.restarts.add(1);
    }

    /// The newest frame that is known to be whole, when the header was last seen to count `count`.
    fn newest_whole(&mut self, count: u64) -> Result<Option<RingPosition>, DeviceError> {
        let (shared, slices) = (self.stream.shared(), self.stream.layout().slices);
        let named = shared.u64(at::CNT1).load(Acquire) as usize;
        let writing = shared.u8(at::WRITE).load(Acquire) != 0;
        if shared.u64(at::CNT0).load(Acquire) != count {
            return Ok(None);
        }
        if let Some(tracker) = &mut self.unmarked {
            let whole = tracker.observe(RingPosition { count, slice: named });
            if named >= slices || tracker.is_cube() {
                return Err(DeviceError::new(
                    "the stream is a cube, not a ring of frames: its cnt1 does not go round its slices",
                ));
            }
            return Ok(whole.filter(|whole| whole.slice < slices));
        }
        let (slice, ahead) = (named % slices, count.wrapping_sub(self.seen.count) as usize);
        // A ring's writer moves `cnt1` before `cnt0`, so the slice may be that of the frame after this count.
        let is_early = self.seen.slice.is_some_and(|last| slice == (last + ahead + 1) % slices);
        Ok((!writing || slices > 1 && !is_early).then_some(RingPosition { count, slice }))
    }
}

impl Camera for MilkCamera {
    fn device(&self) -> Device {
        self.stream.device()
    }

    fn ring(&self) -> &FrameRing {
        &self.ring
    }

    fn counters(&self) -> Vec<Counter> {
        vec![self.restarts.clone()]
    }

    fn watch(&self) -> Option<Watch> {
        let (watcher, restarts) = (self.stream.watcher(), self.restarts.clone());
        Some(Watch::new(move || {
            let shared = &watcher.shared;
            let (count, slice) = (shared.u64(at::CNT0).load(Acquire), shared.u64(at::CNT1).load(Acquire));
            let writing = u64::from(shared.u8(at::WRITE).load(Acquire) != 0);
            // A restart changes the watch too, since the new stream may hold a frame already.
            ((shared.generation() + restarts.get()) << 52) ^ (count << 20) ^ (slice << 1) ^ writing
        }))
    }

    fn start(&mut self) -> Result<(), DeviceError> {
        let shared = self.stream.shared();
        let (generation, count) = (shared.generation(), shared.u64(at::CNT0).load(Acquire));
        self.seen =
            LastFrame { generation, count, id: self.seen.id.max(count % (1 << 47)), ..LastFrame::default() };
        Ok(())
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        self.stream.check()?;
        let (shared, seen) = (self.stream.shared(), self.seen);
        let (generation, count) = (shared.generation(), shared.u64(at::CNT0).load(Acquire));
        if generation % 2 == 1 {
            return Ok(Arrival::Nothing);
        }
        if generation != seen.generation || count.wrapping_sub(seen.count) > LONGEST_LEAP {
            self.restart(generation, count);
            return Ok(Arrival::Nothing);
        }
        let is_new =
            |whole: &RingPosition| (1..=LONGEST_LEAP).contains(&whole.count.wrapping_sub(seen.count));
        let Some(whole) = self.newest_whole(count)?.filter(is_new) else { return Ok(Arrival::Nothing) };
        let (id, is_late) = (seen.id + whole.count.wrapping_sub(seen.count), whole.count != count);
        let published_ns = self.published_ns().filter(|_| !is_late);
        self.seen =
            LastFrame { generation, count: whole.count, id, slice: Some(whole.slice), published_ns, is_late };
        let Some(copy) = &mut self.copy else { return Ok(Arrival::Frame(Frame { id, slot: whole.slice })) };
        let bytes = self.stream.layout().slice_bytes();
        copy.copy_from(0, self.stream.shared().view(at::PIXELS + whole.slice * bytes, bytes));
        Ok(Arrival::Frame(Frame { id, slot: 0 }))
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        let is_kept = |&behind: &u64| frame.id >= self.first_id && (behind == 0 || self.copy.is_none());
        match self.seen.id.checked_sub(frame.id).filter(is_kept) {
            Some(behind) if self.is_intact(behind) => Progress::Whole(Stamps {
                published_ns: self.seen.published_ns.filter(|_| behind == 0),
                due_ns: None,
            }),
            _ => Progress::Lost,
        }
    }
}
