//! Hands frames from one thread to another through a ring, under a sequence lock for each slot.
//!
//! Real-time contract: neither side allocates, blocks or waits for the other. A writer that laps the
//! reader overwrites the frame being read, and the reader is told that it was lost.

mod locks;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

use locks::{ROW_BITS, SlotLock};

use crate::ring::RingWriter;
use crate::{DeviceError, Frame, FrameFormat, FrameRing, Landing, Progress, Stamps, Watch};

/// A camera thread's end of a frame ring. See [`FedCamera`](crate::FedCamera).
///
/// For each frame: [`begin`](Self::begin), [`write`](Self::write) its pixels, and
/// [`publish`](Self::publish) them, whole or as the rows land.
pub struct Feed {
    slots: Arc<[SlotLock]>,
    ring: RingWriter,
    next_slot: usize,
    stopped: Arc<AtomicBool>,
}

pub(crate) struct FeedReader {
    slots: Arc<[SlotLock]>,
    ring: FrameRing,
    next_id: u64,
    stopped: Arc<AtomicBool>,
}

pub(crate) fn feed(format: FrameFormat, slots: usize) -> Result<(Feed, FeedReader), DeviceError> {
    if format.height >= 1 << ROW_BITS {
        return Err(DeviceError::new(format!("a frame cannot have {} rows", format.height)));
    }
    let (ring, stopped) = (RingWriter::new(format, slots)?, Arc::<AtomicBool>::default());
    let slots: Arc<[SlotLock]> = (0..slots).map(|_| SlotLock::default()).collect();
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

    /// Does what [`write`](Self::write) does for each piece, and leaves the pixels where `landing` says.
    pub(crate) fn land<'a>(
        &mut self,
        frame: Frame,
        landing: Landing,
        pieces: impl Iterator<Item = (usize, &'a [u8])>,
    ) {
        self.ring.land(frame.slot, landing, pieces);
    }

    /// The pixels of a frame that has been begun, as a slice. This is sound only while nothing reads the slot.
    #[deprecated(
        note = "the slice claims sole access to pixels that an engine may be reading; use `write` or `address`"
    )]
    pub fn pixels(&mut self, frame: Frame) -> &mut [u8] {
        self.ring.slice(frame.slot)
    }

    /// Announces that `rows` rows of `frame` have landed, counted in the readout order. The reader
    /// gets the stamps that come with the last row. No row may be written again once it has been announced.
    pub fn publish(&mut self, frame: Frame, rows: usize, stamps: Stamps) {
        self.slots[frame.slot].publish(frame.id, rows.min(self.ring().format().height), stamps);
    }

    /// Declares the frame in `slot` lost: it will never be finished, or is about to be overwritten.
    pub fn withdraw(&mut self, slot: usize) {
        self.slots[slot].withdraw();
    }

    /// Where `slot` starts, for a library that writes the pixels itself, in any order of slots. The library
    /// may use [`FrameRing::stride`] bytes there. Call [`withdraw`](Self::withdraw) before lending it a
    /// slot, and publish `Frame { id, slot }` when the slot comes back.
    pub fn address(&self, slot: usize) -> *mut u8 {
        self.ring.address(slot)
    }
}

impl FeedReader {
    pub(crate) fn ring(&self) -> &FrameRing {
        &self.ring
    }

    pub(crate) fn watch(&self) -> Watch {
        let slots = self.slots.clone();
        Watch::new(move || locks::digest(&slots))
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    /// The newest whole frame not yet handed out or, failing that, one that is still landing.
    pub(crate) fn newest(&mut self) -> Option<Frame> {
        let frame = locks::newest(&self.slots, self.next_id, self.ring.format().height)?;
        self.next_id = frame.id + 1;
        Some(frame)
    }

    pub(crate) fn progress(&self, frame: Frame) -> Progress {
        self.slots[frame.slot].progress(frame.id, self.ring.format().height)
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
    fn the_watch_changes_with_each_block_of_rows_and_only_then() {
        let (mut writer, reader) = feed(FORMAT, 2).unwrap();
        let (watch, mut seen) = (reader.watch(), std::collections::BTreeSet::new());
        for id in 0..5 {
            let frame = writer.begin(id);
            for rows in 1..=4 {
                writer.publish(frame, rows, Stamps::default());
                assert!(seen.insert(watch.read()) && !seen.insert(watch.read()));
            }
        }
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
