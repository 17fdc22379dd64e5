//! Keeps a small engine's arrays in its core's cache, while the loop has nothing to do.
//!
//! In the pause between two frames, the arrays are pushed out by whatever shares the cache, such as the other
//! hardware thread of the core. A step then takes up to twice as long.
//!
//! Real-time contract: nothing here allocates or waits. A warmer only prefetches, so it needs no right to the memory,
//! and an address that has gone stale does no harm.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::cpu::{LINE_BYTES, prefetch};

const ARRAYS: usize = 4;
/// More than this does not stay in a core's own cache anyway.
const MOST_BYTES: usize = 1 << 20;
/// One call takes well under 100 ns, which is how late it can make the loop.
const LINES_AT_ONCE: usize = 8;

/// Clones share the list of arrays, and each has its own place in it.
#[derive(Clone, Default)]
pub struct Warmer {
    /// The address and the size of each array.
    arrays: Arc<[[AtomicUsize; 2]; ARRAYS]>,
    array: usize,
    offset: usize,
}

impl Warmer {
    /// Says which arrays to keep warm from now on. If they are too large, none is.
    pub(super) fn set(&self, arrays: [&[u8]; ARRAYS]) {
        let fit = arrays.iter().map(|array| array.len()).sum::<usize>() <= MOST_BYTES;
        for ([address, bytes], array) in self.arrays.iter().zip(arrays) {
            address.store(array.as_ptr().addr(), Relaxed);
            bytes.store(if fit { array.len() } else { 0 }, Relaxed);
        }
    }

    /// Prefetches the next few lines.
    #[inline]
    pub fn warm(&mut self) {
        let [address, bytes] = &self.arrays[self.array];
        if self.offset >= bytes.load(Relaxed) {
            self.array = (self.array + 1) % ARRAYS;
            self.offset = 0;
            return;
        }
        let start = address.load(Relaxed) + self.offset;
        (0..LINES_AT_ONCE)
            .for_each(|line| prefetch(std::ptr::without_provenance::<u8>(start + line * LINE_BYTES)));
        self.offset += LINES_AT_ONCE * LINE_BYTES;
    }
}
