//! A sequence lock for each slot of a frame ring, with one writer and one reader.
//!
//! The writer withdraws a slot, writes pixels into it, and publishes them. The reader finds the newest
//! frame, copies its pixels, and then asks for its progress, which tells whether the copy can be trusted.
//!
//! `tests/loom` compiles this file with loom's atomics, so it must take those from `super`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{AtomicU64, fence};
use crate::frame::{Frame, Progress, Stamps};

/// A count of rows must fit in this many bits.
pub(super) const ROW_BITS: u32 = 16;
/// Stands for a time that the camera did not give.
const UNKNOWN: u64 = u64::MAX;

/// Packs a frame's id plus one above the count of its rows that have landed. Zero means "no frame".
fn mark(id: u64, rows: usize) -> u64 {
    (id + 1) << ROW_BITS | rows as u64
}

fn unmark(mark: u64) -> Option<(u64, usize)> {
    Some(((mark >> ROW_BITS).checked_sub(1)?, (mark % (1 << ROW_BITS)) as usize))
}

/// Says which frame is in a slot, how many of its rows have landed, and when.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct SlotLock {
    mark: AtomicU64,
    published_ns: AtomicU64,
    due_ns: AtomicU64,
}

impl SlotLock {
    /// Declares the slot's frame lost. The writer must call this before it writes any pixel of the next.
    pub(super) fn withdraw(&self) {
        self.mark.store(0, Relaxed);
        // Pairs with the fence in `progress`: a reader that has seen a new pixel also sees the new mark.
        fence(Release);
    }

    /// Announces that `rows` rows of the frame `id` have landed.
    pub(super) fn publish(&self, id: u64, rows: usize, stamps: Stamps) {
        self.published_ns.store(stamps.published_ns.unwrap_or(UNKNOWN), Relaxed);
        self.due_ns.store(stamps.due_ns.unwrap_or(UNKNOWN), Relaxed);
        // Pairs with the loads of the mark in `progress` and `scan`.
        self.mark.store(mark(id, rows), Release);
    }

    /// How far the frame `id`, of `height` rows, has come. Unless it is lost, no pixel that was read before
    /// this call belongs to a later frame.
    pub(super) fn progress(&self, id: u64, height: usize) -> Progress {
        // Pairs with the store in `publish`, for the stamps.
        let seen = self.mark.load(Acquire);
        let known = |stamp: &AtomicU64| Some(stamp.load(Relaxed)).filter(|&ns| ns != UNKNOWN);
        let stamps = Stamps { published_ns: known(&self.published_ns), due_ns: known(&self.due_ns) };
        // Pairs with the fence in `withdraw`, for the stamps and for every pixel read so far.
        fence(Acquire);
        match (unmark(seen), unmark(self.mark.load(Relaxed))) {
            (Some((_, rows)), Some((held, _))) if held == id && rows < height => Progress::Rows(rows),
            (_, Some((held, _))) if held == id => Progress::Whole(stamps),
            _ => Progress::Lost,
        }
    }
}

/// A number that changes with each call of `publish`. It needs no ordering, because whoever acts on it loads
/// the same marks again, and cannot then find older ones.
pub(super) fn digest(slots: &[SlotLock]) -> u64 {
    slots.iter().fold(0, |sum, lock| sum.wrapping_add(lock.mark.load(Relaxed)))
}

/// Finds the newest whole frame whose id is at least `first_id` or, failing that, one that is still landing.
pub(super) fn newest(slots: &[SlotLock], first_id: u64, height: usize) -> Option<Frame> {
    let (_, id, slot) = match scan(slots, first_id, height)? {
        // A scan is not atomic. It may have passed a slot just before the frame there became whole, and then
        // found the next frame landing. A second scan sees the whole one.
        (false, ..) => scan(slots, first_id, height)?,
        whole => whole,
    };
    Some(Frame { id, slot })
}

/// Looks at each slot once. Returns whether the best frame is whole, its id, and its slot.
fn scan(slots: &[SlotLock], first_id: u64, height: usize) -> Option<(bool, u64, usize)> {
    (slots.iter().enumerate())
        .filter_map(|(slot, lock)| {
            // Pairs with the store in `SlotLock::publish`, for the pixels and for earlier frames' marks.
            let (id, rows) = unmark(lock.mark.load(Acquire))?;
            (id >= first_id && rows > 0).then_some((rows == height, id, slot))
        })
        .max()
}
