//! The modal law's memory, and the work on each mode that follows the send. docs/modal.md gives the recurrence.
//!
//! Every loop here runs over the modes, and no mode's arithmetic depends on another's or is fused. So the bits do
//! not depend on how wide the processor's vectors are.
//!
//! Real-time contract: only the constructors allocate.

use serde::{Deserialize, Serialize};

use super::limit::clamp;
use crate::pipeline::modal::{MOST_SECTIONS, MOST_TAPS, ModalLaw, ModeFilter, Section};
use crate::pipeline::{Law, flush};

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
    fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let modes = self.modes();
        &mut self.memory[row * modes..][..modes]
    }

    /// Gives one mode the memory that it would have if the mirror had always had `amount` of it, and the sensor had
    /// always seen none.
    pub fn settle_mode(&mut self, mode: usize, filter: &ModeFilter, amount: f32) {
        let input = -filter.pseudo_open_loop * amount;
        for row in 0..Self::ROWS {
            self.row_mut(row)[mode] = [input, amount, 0.0][row / HISTORY];
        }
        let mut value = filter.taps.iter().map(|&tap| f64::from(tap) * f64::from(input)).sum::<f64>();
        for (number, section) in filter.sections.iter().enumerate() {
            let [b0, b1, b2, _, a1, a2] = section.row().map(f64::from);
            let output = value * (b0 + b1 + b2) / (1.0 + a1 + a2);
            self.row_mut(2 * HISTORY + 2 * number)[mode] = flush((output - b0 * value) as f32);
            self.row_mut(2 * HISTORY + 2 * number + 1)[mode] = flush((b2 * value - a2 * output) as f32);
            value = output;
        }
    }
}

/// A law's filters side by side, with a value for each mode in every list, and room for their work.
pub struct FilterBank {
    gain: Vec<f32>,
    leak: Vec<f32>,
    limit: Vec<f32>,
    pseudo_open_loop: Vec<f32>,
    first: Vec<f32>,
    /// Shorter filters are padded with taps of zero, and with sections that change nothing.
    taps: Vec<Vec<f32>>,
    /// `b0`, `b1`, `b2`, `a1` and `a2` of each section.
    sections: Vec<[Vec<f32>; 5]>,
    whole_delay: usize,
    delay_fraction: f32,
    /// For the next frame: what the taps make of the earlier inputs, and what the pseudo open loop adds to its input.
    from_earlier: Vec<f32>,
    added_back: Vec<f32>,
    passing: Vec<f32>,
}

impl FilterBank {
    pub fn new(law: &ModalLaw) -> Self {
        let each = |value: &dyn Fn(&ModeFilter) -> f32| law.filters.iter().map(value).collect::<Vec<_>>();
        let most = |length: fn(&ModeFilter) -> usize| law.filters.iter().map(length).max().unwrap_or(0);
        let section = |number: usize| {
            [0, 1, 2, 4, 5]
                .map(|at| each(&|filter| filter.sections.get(number).unwrap_or(&Section::PLAIN).row()[at]))
        };
        let needs_delay = law.filters.iter().any(|filter| filter.pseudo_open_loop != 0.0);
        let (delay_frames, zeros) = (law.delay_frames.filter(|_| needs_delay).unwrap_or(1.0), each(&|_| 0.0));
        Self {
            gain: each(&|filter| filter.gain),
            leak: each(&|filter| filter.leak),
            limit: each(&|filter| filter.limit),
            pseudo_open_loop: each(&|filter| filter.pseudo_open_loop),
            first: each(&|filter| filter.first() as f32),
            taps: (0..most(|filter| filter.taps.len()))
                .map(|age| each(&|filter| filter.taps.get(age).copied().unwrap_or(0.0)))
                .collect(),
            sections: (0..most(|filter| filter.sections.len())).map(section).collect(),
            whole_delay: delay_frames as usize,
            delay_fraction: delay_frames.fract() as f32,
            from_earlier: zeros.clone(),
            added_back: zeros.clone(),
            passing: zeros,
        }
    }

    /// Works out the `v` of the next frame, as it will be if that frame's slopes are zero.
    #[inline(always)]
    pub fn look_ahead(&mut self, state: &ModalState, wanted: &mut [f32]) {
        let n = self.gain.len();
        let (from_earlier, wanted) = (&mut self.from_earlier[..n], &mut wanted[..n]);
        from_earlier.fill(0.0);
        for (age, taps) in self.taps.iter().enumerate().skip(1) {
            let (taps, inputs) = (&taps[..n], &state.row(state.row_aged(age))[..n]);
            (0..n).for_each(|i| from_earlier[i] += taps[i] * inputs[i]);
        }
        wanted.copy_from_slice(from_earlier);
        for (number, [b0, ..]) in self.sections.iter().enumerate() {
            let (b0, kept) = (&b0[..n], &state.row(2 * HISTORY + 2 * number)[..n]);
            (0..n).for_each(|i| wanted[i] = b0[i] * wanted[i] + kept[i]);
        }
        let amounts = |age| &state.row(HISTORY + state.row_aged(age))[..n];
        let (last, newer, older) = (amounts(1), amounts(self.whole_delay), amounts(self.whole_delay + 1));
        let (gain, leak, limit, first) =
            (&self.gain[..n], &self.leak[..n], &self.limit[..n], &self.first[..n]);
        let (pseudo_open_loop, added_back) = (&self.pseudo_open_loop[..n], &mut self.added_back[..n]);
        for i in 0..n {
            added_back[i] = -pseudo_open_loop[i] * (newer[i] + self.delay_fraction * (older[i] - newer[i]));
            wanted[i] = leak[i] * clamp(last[i], -limit[i], limit[i])
                - gain[i] * (wanted[i] + first[i] * added_back[i]);
        }
    }

    /// Moves the memory on by the frame that was last looked ahead to. `seen` is `R s`, and `amounts` is `u`.
    #[inline(always)]
    pub fn advance(&mut self, state: &mut ModalState, seen: &[f32], amounts: &[f32]) {
        let (n, cursor) = (self.gain.len(), state.progress.cursor);
        state.row_mut(HISTORY + cursor).copy_from_slice(&amounts[..n]);
        let (inputs, passing) = (&mut state.row_mut(cursor)[..n], &mut self.passing[..n]);
        let (seen, added_back, from_earlier, tap) =
            (&seen[..n], &self.added_back[..n], &self.from_earlier[..n], &self.taps[0][..n]);
        for i in 0..n {
            inputs[i] = flush(seen[i] + added_back[i]);
            passing[i] = tap[i] * inputs[i] + from_earlier[i];
        }
        // Each section is in the second direct form, transposed, as SciPy's `sosfilt` has it.
        for (section, kept) in
            self.sections.iter().zip(state.memory[2 * HISTORY * n..].chunks_exact_mut(2 * n))
        {
            let ([b0, b1, b2, a1, a2], (next, later)) =
                (section.each_ref().map(|values| &values[..n]), kept.split_at_mut(n));
            for i in 0..n {
                let output = b0[i] * passing[i] + next[i];
                next[i] = flush(b1[i] * passing[i] - a1[i] * output + later[i]);
                later[i] = flush(b2[i] * passing[i] - a2[i] * output);
                passing[i] = output;
            }
        }
        state.progress.cursor = (cursor + 1) % HISTORY;
    }

    /// Moves the memory on by frames that were lost, which must be fewer than [`HISTORY`]. The filters take each as
    /// if the loop had run on and left no residual, so a vibration keeps its phase. `room` is for three values a mode.
    #[inline(always)]
    pub fn coast(&mut self, state: &mut ModalState, frames: usize, [held, wanted, nothing]: [&mut [f32]; 3]) {
        let n = self.gain.len();
        held[..n].copy_from_slice(state.row(HISTORY + state.row_aged(1)));
        nothing.fill(0.0);
        for _ in 0..frames {
            self.look_ahead(state, wanted);
            self.advance(state, nothing, wanted);
        }
        // The mirror really stood still meanwhile, and the next frames will show that.
        for age in 1..=frames {
            state.row_mut(HISTORY + state.row_aged(age)).copy_from_slice(&held[..n]);
        }
    }
}
