//! Finds the whole slices of a ring that lacks the ring bit, as milk's network receivers make them.
//!
//! Such a writer moves `cnt1`, then copies the pixels, then counts in `cnt0`, and never raises `write`.
//! It also skips slices when frames are lost. One look at the header therefore cannot tell whether `cnt1`
//! names the newest frame or one that is still landing. Two looks in a row can.

/// A stream that counts this many frames in one slice does not use its slices in turn.
const MOST_IN_ONE_SLICE: u32 = 16;

/// `cnt0` and `cnt1`, as they were at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RingPosition {
    pub count: u64,
    pub slice: usize,
}

/// Compares each look at the header with the one before.
#[derive(Clone, Copy, Default)]
pub(super) struct SliceTracker {
    last: Option<RingPosition>,
    /// Whether `cnt1` was seen to move while `cnt0` stood still, in which case it names the next frame.
    is_landing: bool,
    /// How many frames in a row were counted while `cnt1` stood still.
    in_one_slice: u32,
}

impl SliceTracker {
    /// Takes a look at the header. Returns a slice that is now known to be whole, with its frame's count.
    pub(super) fn observe(&mut self, now: RingPosition) -> Option<RingPosition> {
        let last = self.last.replace(now)?;
        let (counted, has_moved) = (now.count.wrapping_sub(last.count), now.slice != last.slice);
        if has_moved {
            self.in_one_slice = 0;
        }
        if counted == 0 {
            self.is_landing |= has_moved;
            return None;
        }
        let was_landing = std::mem::take(&mut self.is_landing);
        match (counted, was_landing, has_moved) {
            // The frame that was landing has been counted.
            (1, true, false) => Some(now),
            // No look saw this frame landing, so `cnt1` may name the next frame already. The slice before
            // is safe.
            (1, false, true) => Some(last),
            (1, false, false) => {
                self.in_one_slice = self.in_one_slice.saturating_add(1);
                None
            }
            // The writer may have given a frame up, or have come round again, between the two looks.
            _ => None,
        }
    }

    /// Whether the stream has shown itself to be a cube, and not a ring.
    pub(super) fn is_cube(&self) -> bool {
        self.in_one_slice >= MOST_IN_ONE_SLICE
    }
}
