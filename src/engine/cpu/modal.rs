//! The modal law's work between two frames, on the CPU: three products, and the filters between them.
//!
//! Its one result is a bias, which the step before the send adds to the integrator's.
//!
//! Real-time contract: only the constructors allocate.

use std::time::Duration;

use strehl_hw::clock;

use super::reconstruct::SmallMatrix;
use super::simd::Simd;
use crate::engine::LawState;
use crate::engine::modal::{HISTORY, ModalFilters};
use crate::pipeline::Plan;
use crate::pipeline::modal::ModalLaw;

pub struct ModalWork {
    simd: Simd,
    control_leak: f32,
    pub filters: ModalFilters,
    from_slopes: SmallMatrix,
    from_commands: SmallMatrix,
    to_commands: SmallMatrix,
    wanted: Vec<f32>,
}

impl ModalWork {
    /// Returns `None` for a plan that has no modal law. `before` is the law that it will take over from.
    pub fn new(plan: &Plan, before: Option<&ModalLaw>, simd: Simd) -> Option<Box<Self>> {
        let (law, slopes, actuators) = (plan.modal.as_ref()?, plan.slopes(), plan.actuators());
        let (basis, count) = (&law.basis, law.basis.count);
        Some(Box::new(Self {
            simd,
            control_leak: plan.law.leak,
            filters: ModalFilters::new(law, before, simd),
            from_slopes: SmallMatrix::new(simd, [count, slopes], |mode, at| {
                basis.from_slopes[mode * slopes + at]
            }),
            from_commands: SmallMatrix::new(simd, [count, actuators], |mode, at| {
                basis.from_commands[mode * actuators + at]
            }),
            to_commands: SmallMatrix::new(simd, [actuators, count], |at, mode| {
                basis.modes[mode * actuators + at]
            }),
            wanted: vec![0.0; count],
        }))
    }

    /// Makes the next step's bias. The loop must be closed.
    pub fn make_bias(&mut self, state: &mut LawState) {
        if !self.filters.have_started(&state.modal) {
            self.filters.start(&mut state.modal, self.from_commands.times(&state.integrator));
        }
        let (modal, wanted) = (&state.modal, &mut self.wanted);
        self.simd.run(
            #[inline(always)]
            || {
                self.filters.bank.look_ahead(modal, wanted);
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
        // A memory that has overflowed would never recover. The step itself adopts nothing that is not finite.
        if !self.bias().iter().fold(true, |is_finite, bias| is_finite & bias.is_finite()) {
            return state.modal.interrupt();
        }
        let (seen, amounts) = (self.from_slopes.times(slopes), self.from_commands.times(&state.integrator));
        self.simd.run(
            #[inline(always)]
            || self.filters.bank.advance(&mut state.modal, seen, amounts),
        );
        state.modal.count_step();
    }
}

/// How long a plan's modal law takes on this thread in each frame, at best. It is zero without one.
pub fn modal_work_time(plan: &Plan) -> Duration {
    const TRIALS: usize = 8;
    let Some(mut work) = ModalWork::new(plan, None, Simd::best()) else { return Duration::ZERO };
    let (mut state, slopes) = (LawState::of(plan), vec![0.0; plan.slopes()]);
    let trial = |_| {
        let start_ns = clock::now_ns();
        work.make_bias(&mut state);
        work.settle(&mut state, &slopes);
        clock::now_ns() - start_ns
    };
    Duration::from_nanos((0..TRIALS).map(trial).min().unwrap_or(0))
}
