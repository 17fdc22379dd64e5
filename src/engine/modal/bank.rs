//! The filters' arithmetic. kernels/filters.cuh does the same, operation for operation.
//!
//! Every loop here runs over the modes, and no mode's arithmetic depends on another's or is fused. So the bits do
//! not depend on how wide the processor's vectors are.

use super::state::{HISTORY, ModalState};
use crate::engine::limit::clamp;
use crate::pipeline::flush;
use crate::pipeline::modal::{ModalLaw, ModeFilter, Section};

/// A law's filters side by side, with a value for each mode in every list, and room for their work.
pub struct FilterBank {
    gain: Vec<f32>,
    leak: Vec<f32>,
    limit: Vec<f32>,
    pseudo_open_loop: Vec<f32>,
    first: Vec<f32>,
    /// Shorter filters are padded with taps of zero, and with sections that change nothing.
    pub taps: Vec<Vec<f32>>,
    /// `b0`, `b1`, `b2`, `a1` and `a2` of each section.
    pub sections: Vec<[Vec<f32>; 5]>,
    pub whole_delay: usize,
    pub delay_fraction: f32,
    /// For the next frame: what the taps make of the earlier inputs, and what the pseudo open loop adds to its input.
    from_earlier: Vec<f32>,
    added_back: Vec<f32>,
    passing: Vec<f32>,
    /// Room for a constant on its way through each filter.
    steady: Vec<f64>,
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
            steady: vec![0.0; law.filters.len()],
        }
    }

    pub fn modes(&self) -> usize {
        self.gain.len()
    }

    /// Every list, in the order of the rows of the kernel's bank of filters.
    pub fn rows(&self) -> impl Iterator<Item = &Vec<f32>> {
        let numbers = [&self.gain, &self.leak, &self.limit, &self.pseudo_open_loop, &self.first];
        numbers.into_iter().chain(&self.taps).chain(self.sections.iter().flatten())
    }

    /// Gives each chosen mode the memory that it would have if the mirror had always had its amount of it, and the sensor had
    /// always seen none.
    #[inline(always)]
    pub fn settle(&mut self, state: &mut ModalState, amounts: &[f32], is_chosen: &[bool]) {
        let n = self.gain.len();
        let (amounts, is_chosen, inputs, steady) =
            (&amounts[..n], &is_chosen[..n], &mut self.from_earlier[..n], &mut self.steady[..n]);
        let mut set_row = |row: usize, values: &[f32]| {
            let (row, values) = (&mut state.row_mut(row)[..n], &values[..n]);
            (0..n).for_each(|i| row[i] = if is_chosen[i] { values[i] } else { row[i] });
        };
        (0..n).for_each(|i| inputs[i] = -self.pseudo_open_loop[i] * amounts[i]);
        for row in 0..HISTORY {
            set_row(row, inputs);
            set_row(HISTORY + row, amounts);
        }
        steady.fill(0.0);
        for taps in self.taps.iter().map(|taps| &taps[..n]) {
            (0..n).for_each(|i| steady[i] += f64::from(taps[i]) * f64::from(inputs[i]));
        }
        let (next, later) = (inputs, &mut self.passing[..n]);
        for (number, section) in self.sections.iter().enumerate() {
            for i in 0..n {
                let [b0, b1, b2, a1, a2] = section.each_ref().map(|values| f64::from(values[i]));
                let output = steady[i] * (b0 + b1 + b2) / (1.0 + a1 + a2);
                next[i] = flush((output - b0 * steady[i]) as f32);
                later[i] = flush((b2 * steady[i] - a2 * output) as f32);
                steady[i] = output;
            }
            set_row(2 * HISTORY + 2 * number, next);
            set_row(2 * HISTORY + 2 * number + 1, later);
        }
        next.fill(0.0);
        (2 * HISTORY + 2 * self.sections.len()..ModalState::ROWS).for_each(|row| set_row(row, next));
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
        state.move_cursor();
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
