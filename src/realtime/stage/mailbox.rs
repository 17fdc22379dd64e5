//! The memory that a loop shares with a stage. docs/stages.md gives its layout.
//!
//! It holds one question at a time. The loop owns the arrays while every question has been answered, and the stage
//! owns them while one is open. Each side hands them over by storing the question's number in a word of its own.
//!
//! The other side is another program, and may break this rule. The loop therefore keeps no reference to the arrays,
//! reads nothing from them but an answer, and checks that only once it has a copy.
//!
//! Real-time contract: once a mailbox is mapped, nothing here allocates, waits or makes a system call.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use serde::{Deserialize, Serialize};
use strehl_hw::{FrameFormat, SlotView, TruncationGuard};

use crate::error::{Result, ensure};

/// Each side's words, and each array, start at a multiple of this, so that no two share a pair of cache lines.
const ALIGNMENT: usize = 128;
/// The offsets of the words that the loop writes.
const ASKED: usize = 0;
const FRAME_ID: usize = 8;
const ENDING: usize = 16;
/// The offsets of the words that the stage writes.
const ANSWERED: usize = ALIGNMENT;
const IS_SERVING: usize = ALIGNMENT + 8;

/// The sizes of a mailbox's arrays.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MailboxLayout {
    pub format: FrameFormat,
    pub has_frame: bool,
    pub slopes: usize,
    pub actuators: usize,
}

/// Why a loop asks its stage no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageEnding {
    LoopEnded = 1,
    TooManyMisses = 2,
}

/// What a stage is shown of one frame.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StageInput<'a> {
    /// The camera's id of the frame.
    pub frame_id: u64,
    /// The raw pixels, row by row. They are empty unless the stage has asked for them.
    pub pixels: &'a [u8],
    /// The slopes: all x, then all y, less the reference and the offset.
    pub slopes: &'a [f32],
    /// The last command that the mirror was sent.
    pub last: &'a [f32],
    /// The built-in law's command for this frame. After the send, it is what the law makes of this frame's slopes
    /// a frame later.
    pub built_in: &'a [f32],
}

pub struct Mailbox {
    /// A mailbox whose file is cut short reads as zeros, which say that no stage is serving.
    _truncation_guard: TruncationGuard,
    memory: MmapRaw,
    /// Where the arrays lie, as [`MailboxLayout::arrays`] gives it.
    arrays: [Range<usize>; 5],
}

impl MailboxLayout {
    /// The bytes of the slopes, the last command, the built-in command, the answer and the pixels.
    pub fn arrays(&self) -> [Range<usize>; 5] {
        let (command, mut end) = (4 * self.actuators, 2 * ALIGNMENT);
        [4 * self.slopes, command, command, command, usize::from(self.has_frame) * self.format.bytes()].map(
            |bytes| {
                let start = end.next_multiple_of(ALIGNMENT);
                end = start + bytes;
                start..end
            },
        )
    }

    pub fn bytes(&self) -> usize {
        self.arrays()[4].end
    }
}

impl Mailbox {
    pub fn map(file: &File, layout: &MailboxLayout) -> Result<Self> {
        ensure!(
            file.metadata()?.len() == layout.bytes() as u64,
            "it does not have the size of this loop's arrays"
        );
        let memory = MmapOptions::new().populate().map_raw(file)?;
        Ok(Self { _truncation_guard: TruncationGuard::new(&memory), memory, arrays: layout.arrays() })
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: each offset above is aligned and lies within the mapping, and both sides use these words atomically.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// The array of this index.
    ///
    /// # Safety
    ///
    /// The caller's side must own the arrays, and make no other slice of this one, for as long as the slice lives.
    #[expect(clippy::mut_from_ref, reason = "the protocol makes the slice unique")]
    unsafe fn array<T: bytemuck::Pod>(&self, index: usize) -> &mut [T] {
        let bytes = &self.arrays[index];
        // SAFETY: the range is aligned and lies within the mapping, and the caller vouches for the rest.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.memory.as_mut_ptr().add(bytes.start).cast(),
                bytes.len() / size_of::<T>(),
            )
        }
    }

    /// Whether the loop owns the arrays. This pairs with the stores that hand them over.
    pub fn is_answered(&self) -> bool {
        self.word(ASKED).load(Acquire) == self.word(ANSWERED).load(Acquire)
    }

    pub fn is_serving(&self) -> bool {
        self.word(IS_SERVING).load(Relaxed) != 0
    }

    pub fn ending(&self) -> Option<StageEnding> {
        let code = self.word(ENDING).load(Relaxed);
        [StageEnding::LoopEnded, StageEnding::TooManyMisses].into_iter().find(|&ending| ending as u64 == code)
    }

    /// The loop says why it will ask no more, unless it has said so.
    pub(super) fn end(&self, ending: StageEnding) {
        _ = self.word(ENDING).compare_exchange(0, ending as u64, Relaxed, Relaxed);
    }

    /// The loop asks a question, unless one is open or its pixels turn out to be torn. Returns whether it has.
    pub(super) fn ask(
        &self,
        frame_id: u64,
        [slopes, last, built_in]: [&[f32]; 3],
        pixels: SlotView,
        is_intact: impl FnOnce() -> bool,
    ) -> bool {
        if !self.is_answered() {
            return false;
        }
        // SAFETY: no question is open, only the thread that leads the loop asks, and each slice ends with its line.
        unsafe {
            self.array(0).copy_from_slice(slopes);
            self.array(1).copy_from_slice(last);
            self.array(2).copy_from_slice(built_in);
            if !self.arrays[4].is_empty() {
                pixels.copy_to(self.array(4));
                if !is_intact() {
                    return false;
                }
            }
        }
        self.word(FRAME_ID).store(frame_id, Relaxed);
        self.word(ASKED).store(self.word(ASKED).load(Relaxed).wrapping_add(1), Release);
        true
    }

    /// The loop copies the answer to its last question, if that has come. Returns whether it has.
    pub(super) fn take_answer(&self, answer: &mut [f32]) -> bool {
        // SAFETY: the slice is made only if no question is open, and ends with its line.
        self.is_answered().then(|| answer.copy_from_slice(unsafe { self.array(3) })).is_some()
    }

    /// The stage says whether it is there to be asked.
    pub fn set_serving(&self, is_serving: bool) {
        self.word(IS_SERVING).store(is_serving.into(), Relaxed);
    }

    /// The stage takes the open question, if there is one, with the room for its answer.
    pub fn question(&mut self) -> Option<(StageInput<'_>, &mut [f32])> {
        // SAFETY: a question is open, and only `answer` closes it, which cannot be called while these slices live.
        (!self.is_answered()).then(|| unsafe {
            let (slopes, last, built_in, pixels) =
                (self.array(0), self.array(1), self.array(2), self.array(4));
            (
                StageInput { frame_id: self.word(FRAME_ID).load(Relaxed), pixels, slopes, last, built_in },
                self.array(3),
            )
        })
    }

    /// The stage hands back the arrays, with its answer to the question that it has taken.
    pub fn answer(&mut self) {
        self.word(ANSWERED).store(self.word(ASKED).load(Relaxed), Release);
    }
}
