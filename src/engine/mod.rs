//! What turns a frame into a command: a CPU engine and a GPU engine that give the same bits, and a
//! plain f64 [`reference`] that both are held to.
//!
//! Real-time contract: after it is built, an [`Engine`] allocates nothing, takes no lock and makes
//! no system call, unless it has to restart a kernel. All of that is left to its [`Stager`]. Nothing
//! that it does outlasts the [`Wait`] that it is given.
//!
//! A step goes `ring` (once for each block of rows), `command`, `outcome`, and then one verdict:
//! `commit`, `discard` or `replace`.

mod choose;
pub mod cpu;
mod filter;
pub mod gpu;
pub mod limit;
pub mod reference;
mod tables;
mod wait;

use std::any::Any;

pub use choose::build;
use serde::{Deserialize, Serialize};
pub use wait::{Failure, Wait};

use crate::error::Result;
use crate::pipeline::Plan;

/// All that an engine carries from one frame to the next.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// The loop's own part of the command, `c`.
    pub integrator: Vec<f32>,
    /// The rest of it: flat plus disturbance.
    pub base: Vec<f32>,
    /// The last command sent.
    pub sent: Vec<f32>,
    /// If not, the integrator is frozen.
    pub closed: bool,
}

impl State {
    /// With the mirror at rest in `shape`.
    pub fn at(shape: &[f32], closed: bool) -> Self {
        Self { integrator: vec![0.0; shape.len()], base: shape.to_vec(), sent: shape.to_vec(), closed }
    }

    /// `clone_from`, which is sure not to allocate.
    pub fn copy_from(&mut self, other: &Self) {
        self.integrator.copy_from_slice(&other.integrator);
        self.base.copy_from_slice(&other.base);
        self.sent.copy_from_slice(&other.sent);
        self.closed = other.closed;
    }
}

/// What a step made, besides its command.
#[derive(Clone, Copy, Debug)]
pub struct Outcome<'a> {
    /// The integrator, should the step be committed.
    pub integrator: &'a [f32],
    pub slopes: &'a [f32],
    /// Each site's sum of calibrated pixels; zero where there is no light.
    pub flux: &'a [f32],
    /// Nanoseconds for the slopes, the product and the output, from the last ring, by the engine's own clock.
    pub stages_ns: [u32; 3],
}

/// Names an engine in reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// `cpu` or `gpu`.
    pub kind: String,
    pub detail: String,
    /// The work is all done on the caller's thread, so the engine cannot stall apart from it.
    #[serde(skip)]
    pub on_host_thread: bool,
}

/// A plan made ready for one engine. After [`Engine::adopt`] it holds whatever that displaced, to be
/// dropped away from the loop.
pub type Staged = Box<dyn Any + Send>;

/// Prepares new plans while the engine runs. Each must be adopted or dropped before the next is staged.
pub trait Stager: Send {
    fn stage(&mut self, plan: &Plan) -> Result<Staged>;

    /// Says that the engine has adopted the plan last staged.
    fn adopted(&mut self);
}

pub trait Engine: Send {
    fn describe(&self) -> Description;

    /// Says that `rows` rows have landed in `slot`. Within a step the slot is the same, and rows rise.
    fn ring(&mut self, slot: usize, rows: usize);

    /// Starts a step from slopes and flux instead of pixels. False if this engine cannot.
    fn ring_slopes(&mut self, _slopes: &[f32], _flux: &[f32]) -> bool {
        false
    }

    /// Waits for the command of a frame whose rows have all been rung. It is limited as far as each
    /// actuator can be by itself.
    fn command(&mut self, wait: &mut Wait) -> Result<&[f32], Failure>;

    /// Waits for the rest of the step.
    fn outcome(&mut self, wait: &mut Wait) -> Result<Outcome<'_>, Failure>;

    /// The step stands.
    fn commit(&mut self);

    /// The step never happened.
    fn discard(&mut self);

    /// Carries on from `state`. It can also be called between steps.
    fn replace(&mut self, state: &State);

    /// Switches to a staged plan, between steps.
    fn adopt(&mut self, staged: &mut Staged);

    /// Says that the host is alive, though it has no frame.
    fn keep_alive(&mut self) {}

    /// Makes the engine stop answering, as a drill.
    fn hang(&mut self);

    /// Gets the engine ready for a new step after a failure.
    fn revive(&mut self, wait: &mut Wait) -> Result<(), Failure>;
}

/// An engine, open and at rest on the plan's flat, with its stager.
pub type Built = (Box<dyn Engine>, Box<dyn Stager>);

#[cfg(test)]
mod conformance;
