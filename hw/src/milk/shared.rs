//! A mapped stream. Other processes change it at any time, so counters and flags are reached as
//! atomics, and nothing that is read here is ever used as an index without a check.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use memmap2::MmapOptions;

use super::layout::at;
use crate::TruncationGuard;
use crate::ring::Pages;
use crate::{Landing, SlotView, view};

/// The library posts a semaphore only while its value is under this.
const MOST_POSTS: libc::c_int = 10;

pub(super) struct MappedStream {
    _truncation_guard: TruncationGuard,
    pub pages: Arc<Pages>,
    writable: bool,
}

impl MappedStream {
    /// Maps the first `bytes` of a stream, and brings them into memory.
    pub(super) fn map(file: &File, bytes: usize, writable: bool) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        options.len(bytes).populate();
        let memory = if writable { options.map_raw(file)? } else { options.map_raw_read_only(file)? };
        Ok(Self { _truncation_guard: TruncationGuard::new(&memory), pages: Pages::new(memory), writable })
    }

    /// Puts another file, at least as long, behind the same addresses.
    pub(super) fn replace(&self, file: &File) -> io::Result<()> {
        let Pages { memory, generation } = &*self.pages;
        let access = libc::PROT_READ | if self.writable { libc::PROT_WRITE } else { 0 };
        let flags = libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_POPULATE;
        generation.fetch_add(1, AcqRel);
        // SAFETY: the range is our own mapping, and the kernel swaps it in one step, so it is never
        // unmapped under a reader. To a reader this is one more writer, which the generation reveals.
        let mapped = unsafe {
            libc::mmap(memory.as_mut_ptr().cast(), memory.len(), access, flags, file.as_raw_fd(), 0)
        };
        let outcome = if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) };
        // Pairs with every acquiring load of the generation.
        generation.fetch_add(1, AcqRel);
        outcome
    }

    /// Says that the pages may have been replaced. Returns the new generation.
    pub(super) fn renew(&self) -> u64 {
        self.pages.generation.fetch_add(2, AcqRel) + 2
    }

    pub(super) fn generation(&self) -> u64 {
        self.pages.generation.load(Acquire)
    }

    fn place<T>(&self, offset: usize, bytes: usize) -> *mut T {
        assert!(offset + bytes <= self.pages.memory.len() && offset.is_multiple_of(align_of::<T>()));
        self.pages.memory.as_mut_ptr().wrapping_add(offset).cast()
    }

    pub(super) fn u8(&self, offset: usize) -> &AtomicU8 {
        // SAFETY: `place` checks the range and the alignment, and the mapping lasts as long as `self`.
        unsafe { AtomicU8::from_ptr(self.place(offset, 1)) }
    }

    pub(super) fn u32(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: as for `u8`.
        unsafe { AtomicU32::from_ptr(self.place(offset, 4)) }
    }

    pub(super) fn u64(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: as for `u8`.
        unsafe { AtomicU64::from_ptr(self.place(offset, 8)) }
    }

    /// The header's sizes and type, which change only if the file is rewritten in place.
    pub(super) fn shape(&self) -> [usize; 4] {
        let [width, height, slices] =
            [0, 4, 8].map(|axis| self.u32(at::SIZE + axis).load(Relaxed).max(1) as usize);
        [width, height, slices, self.u8(at::DATATYPE).load(Relaxed).into()]
    }

    /// A view of bytes that may change while they are read. Use them only as numbers, and check afterwards
    /// whether they changed.
    pub(super) fn view(&self, offset: usize, bytes: usize) -> SlotView<'_> {
        // SAFETY: `place` checks the range, and the mapping lasts as long as `self`.
        unsafe { SlotView::new(self.place(offset, bytes), bytes) }
    }

    pub(super) fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(self.writable);
        // SAFETY: `place` checks the range, and no slice of the mapping is ever made.
        unsafe { view::copy(bytes.as_ptr(), self.place(offset, bytes.len()), bytes.len()) }
    }

    /// Does what [`write`](Self::write) does, and leaves the bytes where `landing` says.
    pub(super) fn land(&self, offset: usize, bytes: &[u8], landing: Landing) {
        assert!(self.writable);
        // SAFETY: as for `write`.
        unsafe { view::land(landing, std::iter::once((bytes, self.place(offset, bytes.len())))) }
    }

    /// Copies `bytes` bytes from one offset of the stream to another.
    pub(super) fn copy_within(&self, from: usize, to: usize, bytes: usize) {
        assert!(self.writable);
        // SAFETY: as for `write`.
        unsafe { view::copy(self.place(from, bytes), self.place(to, bytes), bytes) }
    }

    fn semaphore(&self, offset: usize) -> *mut libc::sem_t {
        assert!(self.writable);
        self.place(offset, size_of::<libc::sem_t>())
    }

    pub(super) fn init_semaphore(&self, offset: usize) {
        // SAFETY: the place has a `sem_t`'s size and alignment, in a file that nobody else has yet.
        unsafe { libc::sem_init(self.semaphore(offset), 1, 0) };
    }

    /// Posts a semaphore, unless it is full. That is a system call only if someone waits on it.
    pub(super) fn post(&self, offset: usize) -> bool {
        let (semaphore, mut value) = (self.semaphore(offset), 0);
        // SAFETY: the place has a `sem_t`'s size and alignment. It holds only counts, and no pointer.
        unsafe {
            libc::sem_getvalue(semaphore, &mut value) == 0
                && value < MOST_POSTS
                && libc::sem_post(semaphore) == 0
        }
    }
}
