//! The part of the modal law that both engines share: its memory, and how that begins, changes hands and bridges lost
//! frames. docs/modal.md gives the recurrence.
//!
//! Real-time contract: only the constructors allocate.

mod bank;
mod state;

use std::sync::Arc;

pub use bank::FilterBank;
pub use state::{Continuity, HISTORY, ModalProgress, ModalState};

use super::cpu::Simd;
use crate::pipeline::modal::{ModalLaw, ModeFilter};

/// One law's filters, ready for an engine to adopt.
pub struct ModalFilters {
    simd: Simd,
    pub bank: FilterBank,
    may_jump: bool,
    /// This is `None` unless the law before had the very same modes.
    succession: Option<Succession>,
    every_mode: Vec<bool>,
    /// Room for three values for each mode.
    room: [Vec<f32>; 3],
    /// Room for this law's memory, which the engine takes as it adopts the law.
    spare: ModalState,
}

/// How a law differs from the one before it.
struct Succession {
    /// For each mode, whether its memory is of no use to its new filter.
    restarts: Vec<bool>,
    may_jump: bool,
}

impl Succession {
    fn of(new: &ModalLaw, old: &ModalLaw) -> Self {
        let pairs = new.filters.iter().zip(&old.filters);
        let differ = |(new, old): (&ModeFilter, &ModeFilter)| {
            (new.pseudo_open_loop, &new.taps, &new.sections)
                != (old.pseudo_open_loop, &old.taps, &old.sections)
        };
        Self {
            restarts: pairs.clone().map(differ).collect(),
            may_jump: pairs.clone().any(|(new, old)| new != old && new.may_jump()),
        }
    }
}

impl ModalFilters {
    /// `before` is the law that will be in force when this one is adopted.
    pub fn new(law: &ModalLaw, before: Option<&ModalLaw>, simd: Simd) -> Self {
        let count = law.basis.count;
        let mut spare = ModalState::with_room(count);
        // Filling the room once touches its pages, so that the loop takes no page fault for them.
        spare.memory.resize(ModalState::ROWS * count, 1.0);
        Self {
            simd,
            bank: FilterBank::new(law),
            may_jump: law.filters.iter().any(ModeFilter::may_jump),
            succession: before
                .filter(|old| Arc::ptr_eq(&old.basis, &law.basis))
                .map(|old| Succession::of(law, old)),
            every_mode: vec![true; count],
            room: [(); 3].map(|()| vec![0.0; count]),
            spare,
        }
    }

    /// Takes over the state from the law before, if there was one. A mode whose filter is unchanged keeps its memory.
    pub fn take_over(&mut self, state: &mut ModalState) {
        let is_running = state.progress.continuity == Continuity::Running;
        let Some(succession) = self.succession.as_ref().filter(|_| self.have_started(state)) else {
            std::mem::swap(&mut state.memory, &mut self.spare.memory);
            state.memory.clear();
            if is_running {
                state.interrupt();
            }
            return;
        };
        if succession.restarts.contains(&true) {
            self.room[0].copy_from_slice(state.row(HISTORY + state.row_aged(1)));
            self.simd.run(
                #[inline(always)]
                || self.bank.settle(state, &self.room[0], &succession.restarts),
            );
        }
        if succession.may_jump {
            state.begin_fade();
        }
    }

    pub fn have_started(&self, state: &ModalState) -> bool {
        state.modes() == self.bank.modes()
    }

    /// Starts the filters from the mirror's present shape, which has these amounts of the modes.
    pub fn start(&mut self, state: &mut ModalState, amounts: &[f32]) {
        if state.progress.continuity != Continuity::AtRest && self.may_jump {
            state.begin_fade();
        }
        state.progress.continuity = Continuity::Running;
        state.memory.resize(ModalState::ROWS * self.bank.modes(), 0.0);
        self.simd.run(
            #[inline(always)]
            || self.bank.settle(state, amounts, &self.every_mode),
        );
    }

    /// Moves the filters on by frames that were lost. After too many, they start afresh.
    pub fn lose_frames(&mut self, state: &mut ModalState, frames: u64) {
        if frames >= HISTORY as u64 / 2 || !self.have_started(state) {
            return state.interrupt();
        }
        let room = self.room.each_mut().map(Vec::as_mut_slice);
        self.simd.run(
            #[inline(always)]
            || self.bank.coast(state, frames as usize, room),
        );
    }
}
