//! Hands frames from one thread to another through a ring, under a sequence lock for each slot.
//!
//! Real-time contract: neither side allocates, blocks or waits for the other. A writer that laps the
//! reader overwrites the frame being read, and the reader is told that it was lost.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::ring::RingWriter;
use crate::{DeviceError, Frame, FrameFormat, FrameRing, Progress, Stamps};

const ROW_BITS: u32 = 16;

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

pub(crate) struct FeedWriter {
    slots: Arc<[Slot]>,
    ring: RingWriter,
    next_id: u64,
}

pub(crate) struct FeedReader {
    slots: Arc<[Slot]>,
    ring: FrameRing,
    next_id: u64,
}

pub(crate) fn feed(format: FrameFormat, slots: usize) -> Result<(FeedWriter, FeedReader), DeviceError> {
    let ring = RingWriter::new(format, slots)?;
    let slots: Arc<[Slot]> = (0..slots).map(|_| Slot::default()).collect();
    let reader = FeedReader { slots: slots.clone(), ring: ring.ring().clone(), next_id: 0 };
    Ok((FeedWriter { slots, ring, next_id: 0 }, reader))
}

impl FeedWriter {
    /// Claims the next slot. From here on the frame that was in it is lost.
    pub(crate) fn begin(&mut self) -> Frame {
        let frame = Frame { id: self.next_id, slot: (self.next_id % self.slots.len() as u64) as usize };
        self.next_id += 1;
        self.slots[frame.slot].mark.store(mark(frame.id, 0), Relaxed);
        // Pairs with the fence in `FeedReader::progress`: whoever saw a new pixel sees the new mark.
        fence(Release);
        frame
    }

    pub(crate) fn ring(&mut self) -> &mut RingWriter {
        &mut self.ring
    }

    /// Announces that `rows` rows of `frame` have landed.
    pub(crate) fn publish(&mut self, frame: Frame, rows: usize, now_ns: u64, due_ns: u64) {
        let slot = &self.slots[frame.slot];
        slot.published_ns.store(now_ns, Relaxed);
        slot.due_ns.store(due_ns, Relaxed);
        // Pairs with the reader's acquiring loads of the mark.
        slot.mark.store(mark(frame.id, rows), Release);
    }
}

impl FeedReader {
    pub(crate) fn ring(&self) -> &FrameRing {
        &self.ring
    }

    pub(crate) fn newest(&mut self) -> Option<Frame> {
        let height = self.ring.format().height;
        let (_, id, slot) = (self.slots.iter().enumerate())
            .filter_map(|(slot, state)| {
                let (id, rows) = unmark(state.mark.load(Acquire))?;
                (id >= self.next_id && rows > 0).then_some((rows == height, id, slot))
            })
            .max()?;
        // The scan is not atomic: a frame that is still landing must not hide a whole one before it.
        let before = (slot + self.slots.len() - 1) % self.slots.len();
        let landing = self.slots[slot].mark.load(Acquire) != mark(id, height);
        let frame = if landing
            && id > self.next_id
            && self.slots[before].mark.load(Acquire) == mark(id - 1, height)
        {
            Frame { id: id - 1, slot: before }
        } else {
            Frame { id, slot }
        };
        self.next_id = frame.id + 1;
        Some(frame)
    }

    pub(crate) fn progress(&self, frame: Frame) -> Progress {
        let slot = &self.slots[frame.slot];
        let seen = slot.mark.load(Acquire);
        let stamps = Stamps {
            published_ns: Some(slot.published_ns.load(Relaxed)),
            due_ns: Some(slot.due_ns.load(Relaxed)),
        };
        // Pairs with the fence in `FeedWriter::begin`, for the stamps and for every pixel read so far.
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

    fn offer(writer: &mut FeedWriter, rows: usize) -> Frame {
        let frame = writer.begin();
        writer.ring().write(frame.slot, 0, &[frame.id as u8; FORMAT.bytes()]);
        writer.publish(frame, rows, frame.id, 0);
        frame
    }

    #[test]
    fn the_newest_whole_frame_comes_before_one_still_landing() {
        let (mut writer, mut reader) = feed(FORMAT, 4).unwrap();
        assert_eq!(reader.newest(), None);
        let [_, whole, landing] = [4, 4, 1].map(|rows| offer(&mut writer, rows));
        assert_eq!([reader.newest(), reader.newest(), reader.newest()], [Some(whole), Some(landing), None]);
        assert_eq!(reader.progress(landing), Progress::Rows(1));
    }

    #[test]
    fn a_frame_is_lost_as_soon_as_its_slot_is_claimed() {
        let (mut writer, reader) = feed(FORMAT, 2).unwrap();
        let [first, _] = [4, 4].map(|rows| offer(&mut writer, rows));
        assert!(matches!(reader.progress(first), Progress::Whole(_)));
        writer.begin();
        assert_eq!(reader.progress(first), Progress::Lost);
    }

    #[test]
    fn a_racing_writer_never_passes_off_a_torn_frame_as_whole() {
        const FRAMES: u64 = 300_000;
        let (mut writer, mut reader) = feed(FORMAT, 2).unwrap();
        let racing = std::thread::spawn(move || (0..FRAMES).for_each(|_| _ = offer(&mut writer, 4)));
        let mut last_whole = 0;
        while last_whole < FRAMES - 1 {
            let Some(frame) = reader.newest() else { continue };
            let pixels = reader.ring().pixels(frame.slot).to_vec();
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
