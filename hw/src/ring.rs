//! The memory that frames land in, shared by a camera and an engine.
//!
//! Real-time contract: a ring is mapped and touched when it is made, and nothing here allocates or
//! blocks afterwards. A camera never waits for its reader, so a slot can change while it is read, as
//! under any sequence lock. A reader therefore treats pixels as numbers only, and asks
//! [`Camera::progress`](crate::Camera::progress) afterwards whether what it read was whole.
#![allow(unsafe_code)]

use std::sync::Arc;

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::{DeviceError, FrameFormat};

const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

/// A reader's view of a camera's frame slots. Clones share the memory, and keep it mapped.
#[derive(Clone, Debug)]
pub struct FrameRing {
    memory: Arc<MmapRaw>,
    format: FrameFormat,
    slots: usize,
}

/// The one writer of a [`FrameRing`].
#[derive(Debug)]
pub(crate) struct RingWriter(FrameRing);

impl FrameRing {
    /// The most slots that a ring can have.
    pub const MAX_SLOTS: usize = 256;

    /// The format of every frame.
    pub fn format(&self) -> FrameFormat {
        self.format
    }

    /// How many frames the ring holds.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// Bytes from one slot to the next. Slots start on a page.
    pub fn stride(&self) -> usize {
        self.format.bytes().next_multiple_of(PAGE)
    }

    /// The whole mapping, for registering with a device.
    pub fn mapping(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.memory.as_mut_ptr(), self.memory.len())
    }

    /// The pixels in `slot`.
    pub fn pixels(&self, slot: usize) -> &[u8] {
        assert!(slot < self.slots);
        // SAFETY: the range lies in the mapping, which `self` keeps alive, and any bytes are valid.
        // The writer touches a slot that is being read only when it laps the reader; the reader then
        // learns that the frame was torn and throws away whatever it made of it.
        unsafe {
            std::slice::from_raw_parts(self.memory.as_ptr().add(slot * self.stride()), self.format.bytes())
        }
    }
}

impl RingWriter {
    pub(crate) fn new(format: FrameFormat, slots: usize) -> Result<Self, DeviceError> {
        if !(1..=FrameRing::MAX_SLOTS).contains(&slots) || format.pixels() == 0 {
            return Err(DeviceError::new(format!("cannot make {slots} slots for frames of {format:?}")));
        }
        let bytes = (slots * format.bytes().next_multiple_of(PAGE)).next_multiple_of(HUGE_PAGE);
        let mut memory = MmapOptions::new()
            .len(bytes)
            .map_anon()
            .map_err(|cause| DeviceError::new(format!("cannot map {bytes} bytes for frames: {cause}")))?;
        // Huge pages, where there are any, spare a device most of its address translations.
        _ = memory.advise(Advice::HugePage);
        memory.fill(0);
        Ok(Self(FrameRing { memory: Arc::new(memory.into()), format, slots }))
    }

    pub(crate) fn ring(&self) -> &FrameRing {
        &self.0
    }

    /// Copies `pixels` into `slot`, from its byte `offset`.
    pub(crate) fn write(&mut self, slot: usize, offset: usize, pixels: &[u8]) {
        let ring = &self.0;
        assert!(slot < ring.slots && offset + pixels.len() <= ring.format.bytes());
        // SAFETY: the range was just checked, and `&mut self` makes this the only writer.
        unsafe {
            let to = ring.memory.as_mut_ptr().add(slot * ring.stride() + offset);
            std::ptr::copy(pixels.as_ptr(), to, pixels.len());
        }
    }
}
