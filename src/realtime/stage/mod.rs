//! The loop's end of a stage: a user's own code, which may give another command than the built-in law.
//!
//! A stage never runs on the loop's thread, whatever its language. So the loop can give up on it at any moment, and
//! nothing that the stage does can keep the mirror from being parked.
//!
//! Real-time contract: nothing here allocates or blocks, and the budget bounds the wait for an answer.

mod mailbox;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use mailbox::{Mailbox, MailboxLayout, StageEnding, StageInput};
use strehl_hw::SlotView;

use crate::engine::Wait;

/// What the loop's end of a stage shares with the thread that reports on it.
pub struct SharedStage {
    pub mailbox: Mailbox,
    /// How many answers were used, came too late, and were not finite.
    pub answered: AtomicU64,
    pub late: AtomicU64,
    pub not_finite: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
pub struct StageRules {
    /// Whether the stage is asked after the send, for the next frame's command.
    pub is_after_send: bool,
    /// How long a command waits for the answer.
    pub budget: Duration,
    /// The stage is detached once its misses outnumber its answers since then by this many.
    pub most_misses: u32,
}

/// What the next command can expect of the stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Expectation {
    Nothing,
    Answer,
    /// The stage could not be asked, since it was still at an earlier question.
    Miss,
}

pub struct StageLink {
    shared: Arc<SharedStage>,
    rules: StageRules,
    expectation: Expectation,
    /// The wait for the answer, from when the command was first held up for it.
    wait: Option<Wait>,
    /// A count that rises with each miss, and falls with each answer.
    misses: u32,
}

impl SharedStage {
    pub fn new(mailbox: Mailbox) -> Self {
        let (answered, late, not_finite) = Default::default();
        Self { mailbox, answered, late, not_finite }
    }
}

impl StageLink {
    pub fn new(shared: Arc<SharedStage>, rules: StageRules) -> Self {
        Self { shared, rules, expectation: Expectation::Nothing, wait: None, misses: 0 }
    }

    pub(super) fn is_after_send(&self) -> bool {
        self.rules.is_after_send
    }

    /// Whether the stage is to be asked before the send or, with `is_after_send`, after it.
    pub(super) fn is_asked(&self, is_after_send: bool) -> bool {
        let mailbox = &self.shared.mailbox;
        self.rules.is_after_send == is_after_send && mailbox.is_serving() && mailbox.ending().is_none()
    }

    /// Shows the stage a frame. `arrays` are the slopes, the last command and the built-in law's.
    pub(super) fn ask(
        &mut self,
        frame_id: u64,
        arrays: [&[f32]; 3],
        pixels: SlotView,
        is_intact: impl FnOnce() -> bool,
    ) {
        let has_asked = self.shared.mailbox.ask(frame_id, arrays, pixels, is_intact);
        self.expectation = if has_asked { Expectation::Answer } else { Expectation::Miss };
        self.wait = None;
    }

    /// Gives up the open question, whose answer would be out of date. That is no miss.
    pub(super) fn withdraw(&mut self) {
        self.expectation = Expectation::Nothing;
    }

    /// Whether the command must still wait for the answer.
    pub(super) fn must_wait(&mut self) -> bool {
        let mailbox = &self.shared.mailbox;
        self.expectation == Expectation::Answer
            && !mailbox.is_answered()
            && mailbox.is_serving()
            && self.wait.get_or_insert_with(|| Wait::at_most(self.rules.budget)).spin()
    }

    /// Copies the answer for this command, and returns true, if it has come and is finite.
    pub(super) fn take_answer(&mut self, answer: &mut [f32]) -> bool {
        let SharedStage { mailbox, answered, late, not_finite } = &*self.shared;
        let has_come = match std::mem::replace(&mut self.expectation, Expectation::Nothing) {
            Expectation::Nothing => return false,
            Expectation::Answer => mailbox.take_answer(answer),
            Expectation::Miss => false,
        };
        if !has_come && !mailbox.is_serving() {
            return false;
        }
        let is_good = has_come && answer.iter().fold(true, |is_finite, value| is_finite & value.is_finite());
        let count = if is_good {
            answered
        } else if has_come {
            not_finite
        } else {
            late
        };
        count.store(count.load(Relaxed) + 1, Relaxed);
        self.misses = if is_good { self.misses.saturating_sub(1) } else { self.misses + 1 };
        if self.misses >= self.rules.most_misses {
            mailbox.end(StageEnding::TooManyMisses);
        }
        is_good
    }
}

impl Drop for StageLink {
    fn drop(&mut self) {
        self.shared.mailbox.end(StageEnding::LoopEnded);
    }
}
