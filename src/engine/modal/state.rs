//! What the modal law remembers from frame to frame.

use serde::{Deserialize, Serialize};

use crate::pipeline::Law;
use crate::pipeline::modal::{MOST_SECTIONS, MOST_TAPS};

/// How many frames of its inputs and of its commands the law remembers.
pub const HISTORY: usize = MOST_TAPS;
/// After an interruption, the law's steps grow to their full size over this many frames.
const FADE_FRAMES: u32 = 64;

/// Whether the filters' memory describes the frames just gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Continuity {
    /// No frame has gone by yet.
    #[default]
    AtRest,
    Running,
    /// Frames have gone by without the law, or the state has been replaced.
    Interrupted,
}

/// The part of a [`ModalState`] that is not an array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModalProgress {
    pub continuity: Continuity,
    /// The row of each history that the next frame takes. The frame before it has the row before, in a ring.
    pub cursor: usize,
    /// How many more steps are shortened.
    pub fade_frames: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModalState {
    pub progress: ModalProgress,
    /// `[ROWS, modes]`: the history of x, the history of u, and two values for each section. It is empty unless the
    /// law is running.
    pub memory: Vec<f32>,
}

impl ModalState {
    pub const ROWS: usize = 2 * HISTORY + 2 * MOST_SECTIONS;

    /// An empty state that can take a law of so many modes without allocating.
    pub fn with_room(modes: usize) -> Self {
        Self { memory: Vec::with_capacity(Self::ROWS * modes), ..Self::default() }
    }

    pub fn modes(&self) -> usize {
        self.memory.len() / Self::ROWS
    }

    /// Whether a law can have this state. One that was read from a file may be damaged.
    pub fn is_possible(&self) -> bool {
        let ModalProgress { continuity, cursor, fade_frames } = self.progress;
        let is_running = continuity == Continuity::Running;
        cursor < HISTORY && fade_frames < FADE_FRAMES && is_running != self.memory.is_empty()
    }

    pub fn interrupt(&mut self) {
        self.progress = ModalProgress { continuity: Continuity::Interrupted, ..Default::default() };
        self.memory.clear();
    }

    /// Copies a state without allocating. One that there is no room for counts as interrupted.
    pub fn copy_from(&mut self, other: &Self) {
        self.interrupt();
        if other.memory.len() <= self.memory.capacity() {
            self.progress = other.progress;
            self.memory.extend_from_slice(&other.memory);
        }
    }

    /// The integrator's numbers for the next step, which is shortened while the law fades in.
    pub fn faded(&self, law: Law) -> Law {
        let share = 1.0 - self.progress.fade_frames as f32 / FADE_FRAMES as f32;
        if share == 1.0 { law } else { Law { gain: share * law.gain, leak: 1.0 - share * (1.0 - law.leak) } }
    }

    pub fn begin_fade(&mut self) {
        self.progress.fade_frames = FADE_FRAMES - 1;
    }

    /// The row of x from `age` frames ago. The row of u is [`HISTORY`] further on.
    #[inline(always)]
    pub fn row_aged(&self, age: usize) -> usize {
        (self.progress.cursor + HISTORY - age) % HISTORY
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.memory[row * self.modes()..][..self.modes()]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let modes = self.modes();
        &mut self.memory[row * modes..][..modes]
    }

    /// Counts a step that has stood.
    pub fn count_step(&mut self) {
        self.progress.fade_frames = self.progress.fade_frames.saturating_sub(1);
    }

    pub fn move_cursor(&mut self) {
        self.progress.cursor = (self.progress.cursor + 1) % HISTORY;
    }
}
