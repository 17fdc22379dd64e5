//! The modal law's work between two frames, on the CPU: three products, and the filters between them.
//!
//! Its one result is a bias, which the step before the send adds to the integrator's.
//!
//! Real-time contract: only the constructors allocate.

use std::sync::Arc;
use std::time::Duration;

use strehl_hw::clock;

use super::reconstruct::SmallMatrix;
use super::simd::Simd;
use crate::engine::LawState;
use crate::engine::modal::{Continuity, FilterBank, HISTORY, ModalState};
use crate::pipeline::Plan;
use crate::pipeline::modal::{ModalLaw, ModeFilter};

pub struct ModalWork {
    simd: Simd,
    law: Arc<ModalLaw>,
    control_leak: f32,
    bank: FilterBank,
    from_slopes: SmallMatrix,
    from_commands: SmallMatrix,
    to_commands: SmallMatrix,
    /// Room for three values for each mode.
    room: [Vec<f32>; 3],
    /// Whether `to_commands` holds the bias of the next step.
    is_prepared: bool,
    /// Room for this law's memory, which the engine takes as it adopts the law.
    spare: ModalState,
}

impl ModalWork {
    /// Returns `None` for a plan that has no modal law.
    pub fn new(plan: &Plan, simd: Simd) -> Option<Box<Self>> {
        let (law, slopes, actuators) = (plan.modal.clone()?, plan.slopes(), plan.actuators());
        let (basis, count) = (&law.basis, law.basis.count);
        let mut spare = ModalState::with_room(count);
        // Filling the room once touches its pages, so that the loop takes no page fault for them.
        spare.memory.resize(ModalState::ROWS * count, 1.0);
        Some(Box::new(Self {
            simd,
            control_leak: plan.law.leak,
            bank: FilterBank::new(&law),
            from_slopes: SmallMatrix::new(simd, [count, slopes], |mode, at| {
                basis.from_slopes[mode * slopes + at]
            }),
            from_commands: SmallMatrix::new(simd, [count, actuators], |mode, at| {
                basis.from_commands[mode * actuators + at]
            }),
            to_commands: SmallMatrix::new(simd, [actuators, count], |at, mode| {
                basis.modes[mode * actuators + at]
            }),
            room: [(); 3].map(|()| vec![0.0; count]),
            is_prepared: false,
            spare,
            law,
        }))
    }

    /// Takes over the state from the law before, if there was one. A mode whose filter is unchanged keeps its memory.
    pub fn succeed(&mut self, old: Option<&Self>, state: &mut ModalState) {
        let is_running = state.progress.continuity == Continuity::Running;
        let Some(old) = old.filter(|old| is_running && Arc::ptr_eq(&old.law.basis, &self.law.basis)) else {
            std::mem::swap(&mut state.memory, &mut self.spare.memory);
            state.memory.clear();
            if is_running {
                state.interrupt();
            }
            return;
        };
        for (mode, (new, old)) in self.law.filters.iter().zip(&old.law.filters).enumerate() {
            if (new.pseudo_open_loop, &new.taps, &new.sections)
                != (old.pseudo_open_loop, &old.taps, &old.sections)
            {
                state.settle_mode(mode, new, state.row(HISTORY + state.row_aged(1))[mode]);
            }
            if new != old && new.may_jump() {
                state.begin_fade();
            }
        }
    }

    /// Says that the state has been replaced.
    pub fn forget_bias(&mut self) {
        self.is_prepared = false;
    }

    /// Starts the filters from the mirror's present shape.
    fn start(&mut self, state: &mut LawState) {
        let (filters, modal) = (&self.law.filters, &mut state.modal);
        if modal.progress.continuity != Continuity::AtRest && filters.iter().any(ModeFilter::may_jump) {
            modal.begin_fade();
        }
        modal.progress.continuity = Continuity::Running;
        modal.memory.resize(ModalState::ROWS * filters.len(), 0.0);
        for (mode, &amount) in self.from_commands.times(&state.integrator).iter().enumerate() {
            modal.settle_mode(mode, &filters[mode], amount);
        }
    }

    /// Makes the next step's bias, unless it has been made. The loop must be closed.
    pub fn prepare(&mut self, state: &mut LawState) {
        if std::mem::replace(&mut self.is_prepared, true) {
            return;
        }
        if state.modal.modes() != self.law.basis.count {
            self.start(state);
        }
        let (modal, wanted) = (&state.modal, &mut self.room[0]);
        self.simd.run(
            #[inline(always)]
            || {
                self.bank.look_ahead(modal, wanted);
                // The step's own leak acts on the whole command, and so on these modes too.
                for (wanted, last) in wanted.iter_mut().zip(modal.row(HISTORY + modal.row_aged(1))) {
                    *wanted -= self.control_leak * last;
                }
            },
        );
        self.to_commands.times(wanted);
    }

    /// What the prepared step adds to each actuator.
    pub fn bias(&self) -> &[f32] {
        self.to_commands.result()
    }

    /// Ends a prepared step, whose verdict `state` already has.
    pub fn settle(&mut self, state: &mut LawState, slopes: &[f32]) {
        self.is_prepared = false;
        // A memory that has overflowed would never recover. The step itself adopts nothing that is not finite.
        if !self.bias().iter().fold(true, |is_finite, bias| is_finite & bias.is_finite()) {
            return state.modal.interrupt();
        }
        let (seen, amounts) = (self.from_slopes.times(slopes), self.from_commands.times(&state.integrator));
        self.simd.run(
            #[inline(always)]
            || self.bank.advance(&mut state.modal, seen, amounts),
        );
        state.modal.progress.fade_frames = state.modal.progress.fade_frames.saturating_sub(1);
    }

    /// Moves the filters on by frames that were lost. After too many, they start afresh.
    pub fn lose_frames(&mut self, state: &mut LawState, frames: u64) {
        self.is_prepared = false;
        if frames >= HISTORY as u64 / 2 || state.modal.modes() != self.law.basis.count {
            return state.modal.interrupt();
        }
        let room = self.room.each_mut().map(Vec::as_mut_slice);
        self.simd.run(
            #[inline(always)]
            || self.bank.coast(&mut state.modal, frames as usize, room),
        );
    }
}

/// How long a plan's modal law takes on this thread in each frame, at best. It is zero without one.
pub fn modal_work_time(plan: &Plan) -> Duration {
    const TRIALS: usize = 8;
    let Some(mut work) = ModalWork::new(plan, Simd::best()) else { return Duration::ZERO };
    let (mut state, slopes) = (LawState::at(&plan.mirror().limits.flat), vec![0.0; plan.slopes()]);
    let trial = |_| {
        let start_ns = clock::now_ns();
        work.prepare(&mut state);
        work.settle(&mut state, &slopes);
        clock::now_ns() - start_ns
    };
    Duration::from_nanos((0..TRIALS).map(trial).min().unwrap_or(0))
}
