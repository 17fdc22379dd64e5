//! Hands frames from one thread to another through a ring, under a sequence lock for each slot.
//!
//! Real-time contract: neither side allocates, blocks or waits for the other. A writer that laps the
//! reader overwrites the frame being read, and the reader is told that it was lost.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

use crate::ring::RingWriter;
use crate::{DeviceError, Frame, FrameFormat, FrameRing, Progress, Stamps};

const ROW_BITS: u32 = 16;
/// A time that the camera did not give.
const UNKNOWN: u64 = u64::MAX;

/// A frame's id plus one, above the count of its rows that have landed. Zero is "no frame yet".
fn mark(id: u64, rows: usize) -> u64 {
    (id + 1) << ROW_BITS | rows as u64
}

fn unmark(mark: u64) -> Option<(u64, usize)> {
    Some(((mark >> ROW_BITS).checked_sub(1)?, (mark % (1 << ROW_BITS)) as usize))
}

#[derive(Default)]
#[repr(align(128))]
struct Slot {
    mark: AtomicU64,
    published_ns: AtomicU64,
    due_ns: AtomicU64,
}

/// A camera thread's end of a frame ring. See [`FedCamera`](crate::FedCamera).
///
/// For each frame: [`begin`](Self::begin), [`write`](Self::write) its pixels, and
/// [`publish`](Self::publish) them, whole or as the rows land.
pub struct Feed {
    slots: Arc<[Slot]>,
    ring: RingWriter,
    next_slot: usize,
    stopped: Arc<AtomicBool>,
}

pub(crate) struct FeedReader {
    slots: Arc<[Slot]>,
    ring: FrameRing,
    next_id: u64,
    stopped: Arc<AtomicBool>,
}

pub(crate) fn feed(format: FrameFormat, slots: usize) -> Result<(Feed, FeedReader), DeviceError> {
    if format.height >= 1 << ROW_BITS {
        return Err(DeviceError::new(format!("a frame cannot have {} rows", format.height)));
    }
    let (ring, stopped) = (RingWriter::new(format, slots)?, Arc::<AtomicBool>::default());
    let slots: Arc<[Slot]> = (0..slots).map(|_| Slot::default()).collect();
    let reader =
        FeedReader { slots: slots.clone(), ring: ring.ring().clone(), next_id: 0, stopped: stopped.clone() };
    Ok((Feed { slots, ring, next_slot: 0, stopped }, reader))
}

impl Feed {
    /// The ring that is being fed.
    pub fn ring(&self) -> &FrameRing {
        self.ring.ring()
    }

    /// Whether the camera is being dropped. Ask at least a few times a second, and return if it is.
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    /// Claims the next slot for the frame with this id, which must be higher than the last one and
    /// under 2⁴⁸ - 1. From here on the frame that was in the slot is lost.
    pub fn begin(&mut self, id: u64) -> Frame {
        let slot = self.next_slot;
        self.next_slot = (slot + 1) % self.slots.len();
        self.withdraw(slot);
        Frame { id, slot }
    }

    /// Copies `bytes` into a frame that has been begun, from its byte `offset` on. Panics if they do not
    /// fit. A library can write there without this copy, through [`address`](Self::address).
    pub fn write(&mut self, frame: Frame, offset: usize, bytes: &[u8]) {
        self.ring.write(frame.slot, offset, bytes);
    }

    /// The pixels of a frame that has been begun, as a slice. This is sound only while nothing reads the slot.
    #[deprecated(
        note = "the slice claims sole access to pixels that an engine may be reading; use `write` or `address`"
    )]
    pub fn pixels(&mut self, frame: Frame) -> &mut [u8] {
        self.ring.slice(frame.slot)
    }

    /// Announces that `rows` rows of `frame` have landed, counted in the readout order. The stamps
    /// count with the last row. No row may be written again once it has been announced.
    pub fn publish(&mut self, frame: Frame, rows: usize, stamps: Stamps) {
        let slot = &self.slots[frame.slot];
        slot.published_ns.store(stamps.published_ns.unwrap_or(UNKNOWN), Relaxed);
        slot.due_ns.store(stamps.due_ns.unwrap_or(UNKNOWN), Relaxed);
        // Pairs with the reader's acquiring loads of the mark.
        slot.mark.store(mark(frame.id, rows.min(self.ring().format().height)), Release);
    }

    /// Declares the frame in `slot` lost: it will never be finished, or is about to be overwritten.
    pub fn withdraw(&mut self, slot: usize) {
        self.slots[slot].mark.store(0, Relaxed);
        // Pairs with the fence in `FeedReader::progress`: whoever saw a new pixel sees the new mark.
        fence(Release);
    }

    /// Where `slot` starts, for a library that writes the pixels itself, in any order of slots. It has
    /// [`FrameRing::stride`] bytes there. [`withdraw`](Self::withdraw) a slot before lending it, and
    /// publish `Frame { id, slot }` when it comes back.
    pub fn address(&self, slot: usize) -> *mut u8 {
        self.ring.address(slot)
    }
}

impl FeedReader {
    pub(crate) fn ring(&self) -> &FrameRing {
        &self.ring
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    /// The newest frame not yet handed out, and whether it is whole. Whole ones come first.
    fn scan(&self) -> Option<(bool, u64, usize)> {
        let height = self.ring.format().height;
        (self.slots.iter().enumerate())
            .filter_map(|(slot, state)| {
                let (id, rows) = unmark(state.mark.load(Acquire))?;
                (id >= self.next_id && rows > 0).then_some((rows == height, id, slot))
            })
            .max()
    }

    pub(crate) fn newest(&mut self) -> Option<Frame> {
        let (_, id, slot) = match self.scan()? {
            // A scan is not atomic: a frame that is still landing must not hide a whole one before it.
            (false, ..) => self.scan()?,
            whole => whole,
        };
        self.next_id = id + 1;
        Some(Frame { id, slot })
    }

    pub(crate) fn progress(&self, frame: Frame) -> Progress {
        let slot = &self.slots[frame.slot];
        let seen = slot.mark.load(Acquire);
        let known = |stamp: &AtomicU64| Some(stamp.load(Relaxed)).filter(|&ns| ns != UNKNOWN);
        let stamps = Stamps { published_ns: known(&slot.published_ns), due_ns: known(&slot.due_ns) };
        // Pairs with the fence in `Feed::withdraw`, for the stamps and for every pixel read so far.
        fence(Acquire);
        match (unmark(seen), unmark(slot.mark.load(Relaxed))) {
            (Some((_, rows)), Some((id, _))) if id == frame.id && rows < self.ring.format().height => {
                Progress::Rows(rows)
            }
            (_, Some((id, _))) if id == frame.id => Progress::Whole(stamps),
            _ => Progress::Lost,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PixelType;

    const FORMAT: FrameFormat = FrameFormat { width: 64, height: 4, pixel: PixelType::U8 };

    fn offer(writer: &mut Feed, id: u64, rows: usize) -> Frame {
        let frame = writer.begin(id);
        writer.write(frame, 0, &[id as u8; FORMAT.bytes()]);
        writer.publish(frame, rows, Stamps { published_ns: Some(id), due_ns: None });
        frame
    }

    #[test]
    fn the_newest_whole_frame_comes_before_one_still_landing() {
        let (mut writer, mut reader) = feed(FORMAT, 4).unwrap();
        assert_eq!(reader.newest(), None);
        let [_, whole, landing] = [(0, 4), (1, 4), (5, 1)].map(|(id, rows)| offer(&mut writer, id, rows));
        assert_eq!([reader.newest(), reader.newest(), reader.newest()], [Some(whole), Some(landing), None]);
        assert_eq!(reader.progress(landing), Progress::Rows(1));
    }

    #[test]
    fn a_frame_is_lost_as_soon_as_its_slot_is_claimed() {
        let (mut writer, reader) = feed(FORMAT, 2).unwrap();
        let [first, _] = [0, 1].map(|id| offer(&mut writer, id, 4));
        assert!(matches!(reader.progress(first), Progress::Whole(_)));
        writer.begin(2);
        assert_eq!(reader.progress(first), Progress::Lost);
    }

    #[test]
    fn a_racing_writer_never_passes_off_a_torn_frame_as_whole() {
        const FRAMES: u64 = 300_000;
        let (mut writer, mut reader) = feed(FORMAT, 2).unwrap();
        let racing = std::thread::spawn(move || (0..FRAMES).for_each(|id| _ = offer(&mut writer, id, 4)));
        let (mut last_whole, mut has_ended) = (0, false);
        while last_whole < FRAMES - 1 {
            // Nothing overwrites the last frame, so once the writer has ended that one must come whole.
            assert!(!has_ended, "the last frame did not come whole");
            has_ended = racing.is_finished();
            let Some(frame) = reader.newest() else { continue };
            let pixels = reader.ring().view(frame.slot).to_vec();
            if let Progress::Whole(stamps) = reader.progress(frame) {
                assert_eq!(
                    (pixels, stamps.published_ns),
                    (vec![frame.id as u8; FORMAT.bytes()], Some(frame.id))
                );
                last_whole = frame.id;
            }
        }
        racing.join().unwrap();
    }
}
