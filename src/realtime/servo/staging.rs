//! A stage's place in a frame: it is asked before the send or after it, and its answer replaces the engine's command.

use strehl_hw::SlotView;

use super::{Servo, Turn};
use crate::realtime::{Fate, StageLink};

/// A servo's stage, and the two commands that it chooses between.
pub(super) struct Staging {
    pub link: Option<Box<StageLink>>,
    /// A copy of the engine's command, which is made only for a stage.
    pub built_in: Vec<f32>,
    pub answer: Vec<f32>,
    /// Whether `answer` is a recorded one, for the next command.
    is_replayed: bool,
}

impl Staging {
    pub fn new(actuators: usize) -> Self {
        Self { link: None, built_in: vec![0.0; actuators], answer: vec![0.0; actuators], is_replayed: false }
    }

    /// Returns whether `answer` now holds a command to send in place of the engine's.
    #[inline]
    pub fn take_answer(&mut self) -> bool {
        std::mem::take(&mut self.is_replayed)
            || self.link.as_mut().is_some_and(|link| link.take_answer(&mut self.answer))
    }

    #[inline]
    pub fn is_asked(&self, is_after_send: bool) -> bool {
        self.link.as_ref().is_some_and(|link| link.is_asked(is_after_send))
    }

    pub fn withdraw(&mut self) {
        if let Some(link) = &mut self.link {
            link.withdraw();
        }
    }
}

impl Servo {
    /// Attaches a stage, or with `None` detaches it. `link` is left holding the one before.
    pub fn swap_stage(&mut self, link: &mut Option<Box<StageLink>>) {
        std::mem::swap(&mut self.staging.link, link);
    }

    /// Whether a stage is to be asked about this turn's frame before the send.
    pub fn asks_before_send(&self, turn: &Turn) -> bool {
        self.staging.is_asked(false) && self.state.inputs.closed && turn.tick.fate == Fate::Measured
    }

    /// Takes the engine's command and slopes, and shows them to the stage.
    pub fn ask_before_send(&mut self, turn: &mut Turn, pixels: SlotView, is_intact: impl FnOnce() -> bool) {
        let Ok(command) = self.engine.command(&mut turn.wait) else {
            return self.lose_engine(&mut turn.tick);
        };
        self.staging.built_in.copy_from_slice(command);
        turn.has_built_in = true;
        let Ok(measured) = self.engine.measurement(&mut turn.wait) else {
            return self.lose_engine(&mut turn.tick);
        };
        if let Some(link) = &mut self.staging.link {
            link.ask(
                turn.tick.frame,
                [measured.slopes, self.guard.sent(), &self.staging.built_in],
                pixels,
                is_intact,
            );
        }
    }

    /// Shows a settled frame to a stage that works after the send.
    pub fn ask_after_send(&mut self, turn: &Turn, pixels: SlotView, is_intact: impl FnOnce() -> bool) {
        let is_due = turn.has_built_in && turn.tick.fate == Fate::Measured && self.state.inputs.closed;
        if let Some(link) = self.staging.link.as_mut().filter(|link| is_due && link.is_asked(true)) {
            link.ask(
                turn.tick.frame,
                [&self.slopes, self.guard.sent(), &self.staging.built_in],
                pixels,
                is_intact,
            );
        }
    }

    /// Whether the command must still wait for a stage's answer.
    #[inline]
    pub fn must_wait_for_stage(&mut self) -> bool {
        self.staging.link.as_mut().is_some_and(|link| link.must_wait())
    }

    /// The last answer that replaced the engine's command.
    pub fn stage_answer(&self) -> &[f32] {
        &self.staging.answer
    }

    /// Has the next step send a recorded answer.
    pub fn replay_answer(&mut self, answer: &[f32]) {
        self.staging.answer.copy_from_slice(answer);
        self.staging.is_replayed = true;
    }
}
