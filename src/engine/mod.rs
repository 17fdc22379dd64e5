//! What turns a frame into a command: a CPU engine and a GPU engine that give the same bits, and a
//! plain f64 [`reference`] that both are held to.
//!
//! Real-time contract: after it is built, an [`Engine`] allocates nothing, takes no lock and makes
//! no system call, unless it has to restart a kernel. All of that is left to its [`Stager`]. Nothing
//! that it does outlasts the [`Wait`] that it is given.
//!
//! A step is these calls in order: `ring` (once for each block of rows), `command`, `measurement`,
//! `settle` and, unless it was discarded, `await_state`. Before a call that waits, a caller that must not wait asks
//! `has_answer`. The other calls come between two steps.

mod choose;
mod columns;
pub mod cpu;
pub mod gpu;
mod law;
pub mod limit;
mod modal;
pub mod reference;
mod tables;
mod wait;
mod warmer;

use std::any::Any;
use std::time::Duration;

pub use choose::build;
pub use law::{LawInputs, LawState, Verdict};
pub use modal::{Continuity, ModalProgress, ModalState};
use serde::{Deserialize, Serialize};
use strehl_hw::Watch;
pub use wait::{Failure, Wait};
pub use warmer::Warmer;

use crate::config::MOST_PARTS;
use crate::error::Result;
use crate::pipeline::Plan;

/// What a step measured.
#[derive(Clone, Copy, Debug)]
pub struct Measurement<'a> {
    pub slopes: &'a [f32],
    /// Each site's sum of calibrated pixels; zero where there is no light.
    pub flux: &'a [f32],
    /// How many nanoseconds the slopes, the product and the output took after the last `ring`, by the
    /// engine's own clock.
    pub stages_ns: [u32; 3],
}

/// Where a step finds the frames of a plan with several sensors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    /// The slot of each camera. That of the first is given with its rows instead.
    pub slots: [u8; MOST_PARTS],
    /// A bit for each sensor whose slopes are to be zero. Its flux is still measured.
    pub left_out: u8,
}

impl Sources {
    pub fn leaves_out(self, sensor: usize) -> bool {
        self.left_out >> sensor & 1 == 1
    }
}

/// Names an engine in reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// Either `cpu` or `gpu`.
    pub kind: String,
    pub detail: String,
    /// Whether all the work is done on the caller's thread, so that the engine stalls only when that thread
    /// does.
    #[serde(skip)]
    pub on_host_thread: bool,
}

/// The parts of a step that a caller waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepPart {
    Command,
    Measurement,
    /// What the verdict makes of the modal law's memory.
    State,
}

/// A thread of an engine that spins on a core of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PinnedThread {
    /// The kernel's id of the thread.
    pub id: i32,
    pub core: usize,
}

/// A plan made ready for one engine. After [`Engine::adopt`] it holds whatever that displaced, to be
/// dropped away from the loop.
pub type Staged = Box<dyn Any + Send>;

/// Prepares new plans while the engine runs. Each must be adopted or dropped before the next is staged.
pub trait Stager: Send {
    fn stage(&mut self, plan: &Plan) -> Result<Staged>;

    /// Says that the engine has adopted the plan last staged.
    fn adopted(&mut self);

    /// How long the engine would work on this plan's modal law after each send. It is zero without one.
    fn modal_work_time(&self, plan: &Plan) -> Duration;
}

pub trait Engine: Send {
    fn describe(&self) -> Description;

    /// Does the work of the next step that needs no frame. If this is not called, or runs out of `patience`, the
    /// step does it.
    fn prepare(&mut self, patience: Duration);

    /// Says that so many of the camera's frames have gone by without a step that stood.
    fn lose_frames(&mut self, frames: u64);

    /// Gives the sources of the next steps, before the first of their rows.
    fn set_sources(&mut self, sources: Sources);

    /// Says that `rows` rows have landed in the first camera's `slot`, and as many [common rows](crate::pipeline::common_rows)
    /// in every other camera's. Within a step the slot is the same, and rows rise.
    fn ring(&mut self, slot: usize, rows: usize);

    /// Starts a step from slopes and flux instead of pixels. Returns false if this engine cannot.
    fn ring_slopes(&mut self, _slopes: &[f32], _flux: &[f32]) -> bool {
        false
    }

    /// Whether asking for this part of the step would no longer have to wait for it.
    fn has_answer(&self, _part: StepPart) -> bool {
        true
    }

    /// A watch that changes when [`has_answer`](Self::has_answer) may have. It must be dropped before the engine.
    fn watch(&self) -> Option<Watch> {
        None
    }

    /// What the thread that steps this engine should do while it waits for a frame.
    fn warmer(&self) -> Warmer {
        Warmer::default()
    }

    /// The threads that should get the loop's priority.
    fn pinned_threads(&self) -> &[PinnedThread] {
        &[]
    }

    /// Waits for the command of a frame whose rows have all been rung. It is limited as far as each
    /// actuator can be by itself.
    fn command(&mut self, wait: &mut Wait) -> Result<&[f32], Failure>;

    /// Waits for the rest of the step, which the command does not have to wait for.
    fn measurement(&mut self, wait: &mut Wait) -> Result<Measurement<'_>, Failure>;

    /// Ends the step, and moves the law's state on as the verdict says.
    fn settle(&mut self, verdict: Verdict);

    /// Waits until the state has moved on, where part of that is done on a GPU.
    fn await_state(&mut self, _wait: &mut Wait) -> Result<(), Failure> {
        Ok(())
    }

    /// The law's state after the last step that was settled.
    fn state(&self) -> &LawState;

    /// Replaces the law's state, as a reset or a replay does.
    fn restore(&mut self, state: &LawState);

    /// Gives the law its inputs, which hold until the next call.
    fn set_inputs(&mut self, inputs: &LawInputs);

    /// Switches to a staged plan, between steps.
    fn adopt(&mut self, staged: &mut Staged);

    /// Says that the host is alive, though it has no frame.
    fn keep_alive(&mut self) {}

    /// Abandons the current step after a failure, and gets ready for a new one. The law keeps its state.
    fn revive(&mut self, wait: &mut Wait) -> Result<(), Failure>;
}

/// An engine, open and at rest on the plan's flat, with its stager.
pub type Built = (Box<dyn Engine>, Box<dyn Stager>);

#[cfg(test)]
mod conformance;
