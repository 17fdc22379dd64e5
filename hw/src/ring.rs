//! The memory that frames land in, shared by a camera and an engine.
//!
//! Real-time contract: a ring is mapped and touched when it is made, and nothing here allocates or
//! blocks afterwards. A camera never waits for its reader, so a slot can change while it is read, as
//! under any sequence lock. A reader therefore copies pixels out through a [`SlotView`], and asks
//! [`Camera::progress`](crate::Camera::progress) afterwards whether what it read was whole.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::{DeviceError, FrameFormat, Landing, SlotView, view};

const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

/// A reader's view of a camera's frame slots. Clones share the memory, and keep it mapped.
#[derive(Clone, Debug)]
pub struct FrameRing {
    pages: Arc<Pages>,
    format: FrameFormat,
    slots: usize,
    offset: usize,
    stride: usize,
}

/// A mapping that keeps its address, even if a driver puts other pages behind it.
#[derive(Debug)]
pub(crate) struct Pages {
    pub(crate) memory: MmapRaw,
    /// This count rises before and after each change of pages, and so is odd during one.
    pub(crate) generation: AtomicU64,
}

impl Pages {
    pub(crate) fn new(memory: MmapRaw) -> Arc<Self> {
        Arc::new(Self { memory, generation: AtomicU64::new(0) })
    }
}

/// The one writer of a [`FrameRing`].
#[derive(Debug)]
pub(crate) struct RingWriter(FrameRing);

impl FrameRing {
    /// The most slots that a ring can have.
    pub const MAX_SLOTS: usize = 256;

    /// Makes a ring of frames that lie one after the other, from byte `offset` of memory that another
    /// process writes.
    pub(crate) fn over(pages: Arc<Pages>, offset: usize, format: FrameFormat, slots: usize) -> Self {
        assert!(offset + slots * format.bytes() <= pages.memory.len());
        Self { pages, format, slots, offset, stride: format.bytes() }
    }

    /// The format of every frame.
    pub fn format(&self) -> FrameFormat {
        self.format
    }

    /// How many frames the ring holds.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// Bytes from one slot to the next. Slots start on a page, unless another process laid them out.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// Bytes from the start of the [mapping](Self::mapping) to the first slot.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// A count that changes when other pages are put behind the same addresses, as when a stream is made
    /// anew.
    /// Whoever has registered the mapping with a device must then do so again.
    pub fn generation(&self) -> u64 {
        // Pairs with the driver's release, once the new pages are there.
        self.pages.generation.load(Ordering::Acquire)
    }

    /// The whole mapping, for registering with a device.
    pub fn mapping(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.pages.memory.as_mut_ptr(), self.pages.memory.len())
    }

    #[inline]
    fn slot(&self, slot: usize) -> *mut u8 {
        assert!(slot < self.slots);
        self.pages.memory.as_mut_ptr().wrapping_add(self.offset + slot * self.stride)
    }

    /// The pixels in `slot`.
    #[inline]
    pub fn view(&self, slot: usize) -> SlotView<'_> {
        // SAFETY: the range lies in the mapping, which `self` keeps alive.
        unsafe { SlotView::new(self.slot(slot), self.format.bytes()) }
    }

    /// The pixels in `slot`, as a slice. This is sound only while nothing writes the slot.
    #[deprecated(
        note = "the compiler may move a read of this slice past the check for a torn frame; use `view`"
    )]
    pub fn pixels(&self, slot: usize) -> &[u8] {
        // SAFETY: the range lies in the mapping, which `self` keeps alive, and any bytes are valid. Nothing
        // keeps the writer away, which is why this is deprecated.
        unsafe { std::slice::from_raw_parts(self.slot(slot), self.format.bytes()) }
    }
}

impl RingWriter {
    pub(crate) fn new(format: FrameFormat, slots: usize) -> Result<Self, DeviceError> {
        if !(1..=FrameRing::MAX_SLOTS).contains(&slots) || format.pixels() == 0 {
            return Err(DeviceError::new(format!("cannot make {slots} slots for frames of {format:?}")));
        }
        let stride = format.bytes().next_multiple_of(PAGE);
        let bytes = (slots * stride).next_multiple_of(HUGE_PAGE);
        let mut memory = MmapOptions::new()
            .len(bytes)
            .map_anon()
            .map_err(|cause| DeviceError::new(format!("cannot map {bytes} bytes for frames: {cause}")))?;
        // Huge pages, where there are any, spare a device most of its address translations.
        _ = memory.advise(Advice::HugePage);
        memory.fill(0);
        Ok(Self(FrameRing { pages: Pages::new(memory.into()), format, slots, offset: 0, stride }))
    }

    pub(crate) fn ring(&self) -> &FrameRing {
        &self.0
    }

    /// Copies `bytes` into `slot`, from byte `offset` of the frame on.
    pub(crate) fn write(&mut self, slot: usize, offset: usize, bytes: &[u8]) {
        self.land(slot, Landing::Cache, std::iter::once((offset, bytes)));
    }

    /// Does what [`write`](Self::write) does for each piece, and leaves the pixels where `landing` says.
    pub(crate) fn land<'a>(
        &mut self,
        slot: usize,
        landing: Landing,
        pieces: impl Iterator<Item = (usize, &'a [u8])>,
    ) {
        let placed = pieces.map(|(offset, bytes)| {
            let fits = offset.checked_add(bytes.len()).is_some_and(|end| end <= self.0.format.bytes());
            assert!(fits, "a pixel lies outside the frame");
            (bytes, self.0.slot(slot).wrapping_add(offset))
        });
        // SAFETY: each piece is checked to lie in the slot, which readers reach only through views.
        unsafe { view::land(landing, placed) }
    }

    /// Copies a whole frame into `slot`, from memory that another process writes.
    pub(crate) fn copy_from(&mut self, slot: usize, frame: SlotView) {
        assert_eq!(frame.len(), self.0.format.bytes());
        // SAFETY: the view is mapped and as long as the slot, which readers reach only through views.
        unsafe { view::copy(frame.as_ptr(), self.0.slot(slot), frame.len()) }
    }

    /// The pixels in `slot`, as a slice. Only the deprecated `Feed::pixels` may call this.
    pub(crate) fn slice(&mut self, slot: usize) -> &mut [u8] {
        // SAFETY: the range lies in the mapping, and `&mut self` makes this the only writer. Nothing keeps
        // a reader away, which is why its caller is deprecated.
        unsafe { std::slice::from_raw_parts_mut(self.0.slot(slot), self.0.format.bytes()) }
    }

    /// Where `slot` starts, for a library that writes it. The page-rounded stride is all its own.
    pub(crate) fn address(&self, slot: usize) -> *mut u8 {
        self.0.slot(slot)
    }
}
