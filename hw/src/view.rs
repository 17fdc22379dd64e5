//! Reads memory that a camera may be writing, and writes memory that an engine may be reading.
//!
//! A reference promises the compiler that nobody else changes its bytes, which would let it move a read
//! past the check for a torn frame. So no reference to such memory is ever made. It is treated as a
//! device's memory: reached through raw pointers, by volatile reads or by a call that the compiler cannot
//! see into. Each access happens once, and on its own side of every fence.
//!
//! Real-time contract: only [`SlotView::to_vec`] allocates, and nothing blocks.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;

use bytemuck::Pod;

use crate::Landing;

/// The pixels in one slot of a [`FrameRing`](crate::FrameRing), as bytes or as another type `P`.
///
/// The camera may write the slot at any time, so a view gives out only copies. Read what you need, and
/// then trust it only if [`Camera::progress`](crate::Camera::progress) still says that the frame is whole.
#[derive(Clone, Copy, Debug)]
pub struct SlotView<'a, P = u8> {
    start: *const P,
    len: usize,
    mapping: PhantomData<&'a ()>,
}

impl<'a> SlotView<'a> {
    /// # Safety
    ///
    /// The `len` bytes from `start` must stay mapped for `'a`.
    pub(crate) unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { start, len, mapping: PhantomData }
    }

    /// The same memory, as pixels of type `P`.
    #[inline(always)]
    pub fn cast<P: Pod>(self) -> SlotView<'a, P> {
        SlotView { start: self.start.cast(), len: self.len / size_of::<P>(), mapping: PhantomData }
    }
}

impl<P: Pod> SlotView<'_, P> {
    /// How many values of type `P` there are.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Where the values start, for a device that reads them itself.
    pub fn as_ptr(self) -> *const P {
        self.start
    }

    /// Reads the value at `index`. Panics if that lies outside the slot.
    #[inline(always)]
    pub fn get(self, index: usize) -> P {
        self.get_array::<1>(index)[0]
    }

    /// Reads `N` values in a row, with as few loads as can be. Panics if any lies outside the slot.
    #[inline(always)]
    pub fn get_array<const N: usize>(self, first: usize) -> [P; N] {
        assert!(first.checked_add(N).is_some_and(|end| end <= self.len), "a pixel lies outside the frame");
        let mut values = [P::zeroed(); N];
        let rest: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        // SAFETY: the check above keeps as many bytes as `values` has within the mapping.
        unsafe {
            let (from, rest) = load_words::<Vector>(self.start.wrapping_add(first).cast(), rest);
            let (from, rest) = load_words::<u64>(from, rest);
            let (from, rest) = load_words::<u32>(from, rest);
            let (from, rest) = load_words::<u16>(from, rest);
            load_words::<u8>(from, rest);
        }
        values
    }

    /// Copies every value into `to`. Panics if that has another length.
    pub fn copy_to(self, to: &mut [P]) {
        assert_eq!(to.len(), self.len, "a copy of a frame must have the frame's length");
        // SAFETY: the view is mapped, and `to` is as long.
        unsafe { copy(self.start.cast(), to.as_mut_ptr().cast(), size_of_val(to)) }
    }

    /// Copies every value into a new vector.
    pub fn to_vec(self) -> Vec<P> {
        let mut values = vec![P::zeroed(); self.len];
        self.copy_to(&mut values);
        values
    }
}

/// The 16 bytes that one instruction loads.
#[cfg(target_arch = "x86_64")]
type Vector = std::arch::x86_64::__m128i;
#[cfg(not(target_arch = "x86_64"))]
type Vector = u128;

/// Fills as much of `to` as whole words of type `W` can. Returns what is left of both sides.
///
/// # Safety
///
/// As many bytes as `to` has must be mapped at `from`.
#[inline(always)]
unsafe fn load_words<W: Pod>(mut from: *const u8, mut to: &mut [u8]) -> (*const u8, &mut [u8]) {
    #[repr(C, packed)]
    struct Unaligned<W>(W);

    while to.len() >= size_of::<W>() {
        let (filled, rest) = to.split_at_mut(size_of::<W>());
        // SAFETY: the caller vouches for `from`, and `filled` is as long as a word. Any address suits
        // `Unaligned`, and any bits are a `W`.
        unsafe { *filled.as_mut_ptr().cast() = from.cast::<Unaligned<W>>().read_volatile() };
        from = from.wrapping_add(size_of::<W>());
        to = rest;
    }
    (from, to)
}

/// Copies `bytes` bytes, either side of which another thread or process may be using.
///
/// # Safety
///
/// `from` must be valid for reading that many bytes, and `to` for writing them.
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    static MEMMOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void = libc::memmove;
    // SAFETY: the caller vouches for both sides. The volatile read hides which function this is, so the
    // compiler cannot turn the call into reads and writes of its own.
    unsafe { (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), bytes) };
}

/// Does what [`copy`] does for each piece, and leaves the bytes where `landing` says.
///
/// # Safety
///
/// Each pointer must be valid for writing as many bytes as its slice has.
pub(crate) unsafe fn land<'a>(landing: Landing, pieces: impl Iterator<Item = (&'a [u8], *mut u8)>) {
    #[cfg(target_arch = "x86_64")]
    if landing == Landing::Memory {
        use std::arch::x86_64::{_mm_sfence, _mm_stream_si128};

        // SAFETY: the caller vouches for each piece, and the vectors are aligned. A streaming store keeps no
        // order with other stores, so the fences hold these between the writer's marks.
        unsafe {
            _mm_sfence();
            for (from, to) in pieces {
                let (head, rest) = from.split_at(to.align_offset(size_of::<Vector>()).min(from.len()));
                let (vectors, tail) = rest.as_chunks::<{ size_of::<Vector>() }>();
                copy(head.as_ptr(), to, head.len());
                for (index, &vector) in vectors.iter().enumerate() {
                    _mm_stream_si128(to.add(head.len()).cast::<Vector>().add(index), bytemuck::cast(vector));
                }
                copy(tail.as_ptr(), to.add(from.len() - tail.len()), tail.len());
            }
            return _mm_sfence();
        }
    }
    _ = landing;
    for (from, to) in pieces {
        // SAFETY: the caller vouches for each piece.
        unsafe { copy(from.as_ptr(), to, from.len()) }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use crate::ring::RingWriter;
    use crate::{FrameFormat, FrameRing, Landing, PixelType};

    /// A ring whose second slot holds the bytes 0 to 63.
    fn counting() -> (RingWriter, FrameRing) {
        let mut writer =
            RingWriter::new(FrameFormat { width: 8, height: 4, pixel: PixelType::U16 }, 2).unwrap();
        writer.write(1, 0, &Vec::from_iter(0..64));
        let ring = writer.ring().clone();
        (writer, ring)
    }

    #[test]
    fn a_view_that_is_held_shows_each_write() {
        let (mut writer, ring) = counting();
        let view = ring.view(1);
        let before = view.to_vec();
        writer.write(1, 5, &[99]);
        assert_eq!((before[5], view.get(5), view.to_vec()[5]), (5, 99, 99));
    }

    #[test]
    fn either_landing_writes_exactly_its_bytes_wherever_they_start_and_end() {
        for landing in [Landing::Cache, Landing::Memory] {
            for (start, end) in (0..=64).flat_map(|end| (0..=end).map(move |start| (start, end))) {
                let (mut writer, ring) = counting();
                let mut expected = ring.view(1).to_vec();
                expected[start..end].iter_mut().for_each(|byte| *byte += 100);
                writer.land(1, landing, [(start, &expected[start..end])].into_iter());
                assert_eq!(ring.view(1).to_vec(), expected);
            }
        }
    }

    #[test]
    fn values_of_any_width_are_read_from_any_place() {
        let (_writer, ring) = counting();
        for first in 0..=33 {
            assert_eq!(ring.view(1).get_array::<31>(first), std::array::from_fn(|k| (first + k) as u8));
        }
        let words = ring.view(1).cast::<u16>();
        let word = |index: usize| u16::from_ne_bytes([2 * index as u8, 2 * index as u8 + 1]);
        assert_eq!((words.len(), words.get(31)), (32, word(31)));
        assert_eq!(words.get_array::<8>(3), std::array::from_fn(|k| word(3 + k)));
    }

    #[test]
    fn nothing_outside_the_slot_can_be_reached() {
        assert!(catch_unwind(|| counting().1.view(0).cast::<u16>().get(32)).is_err());
        assert!(catch_unwind(|| counting().1.view(0).get_array::<8>(57)).is_err());
        assert!(catch_unwind(|| counting().1.view(0).get_array::<8>(usize::MAX)).is_err());
        assert!(catch_unwind(|| counting().1.view(0).copy_to(&mut [0; 65])).is_err());
        assert!(catch_unwind(|| counting().0.write(0, 60, &[0; 5])).is_err());
        assert!(catch_unwind(|| counting().0.write(0, usize::MAX, &[0; 5])).is_err());
    }

    #[test]
    #[allow(deprecated)]
    fn the_deprecated_slices_still_reach_the_same_pixels() {
        let (mut feed, reader) = crate::feed::feed(counting().1.format(), 2).unwrap();
        let frame = feed.begin(0);
        feed.pixels(frame).fill(7);
        assert_eq!(reader.ring().view(frame.slot).to_vec(), [7; 64]);
        feed.write(frame, 0, &[8; 64]);
        assert_eq!(reader.ring().pixels(frame.slot), [8; 64]);
    }
}
