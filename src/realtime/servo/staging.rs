//! A stage's place in a frame: it is asked before the send or after it, and its answer replaces the engine's command.

use strehl_hw::SlotView;

use super::{Servo, Turn};
use crate::pipeline::Plan;
use crate::realtime::{Fate, StageLink};

/// A servo's stage, and the two commands that it chooses between.
pub(super) struct Staging {
    pub link: Option<Box<StageLink>>,
    /// A copy of the engine's command, which is made only for a stage.
    pub built_in: Vec<f32>,
    pub answer: Vec<f32>,
    /// The command that the mirror had before this frame, which is kept only for a stage.
    pub before: Vec<f32>,
    /// Whether `answer` is a recorded one, for the next command.
    is_replayed: bool,
}

impl Staging {
    pub fn new(actuators: usize) -> Self {
        let [built_in, answer, before] = [(); 3].map(|()| vec![0.0; actuators]);
        Self { link: None, built_in, answer, before, is_replayed: false }
    }

    /// Returns whether `answer` now holds a command to send in place of the engine's.
    #[inline]
    pub fn take_answer(&mut self) -> bool {
        // A stage after the send that leaves its command alone lets the law's newer one stand.
        let is_own = |link: &mut Box<StageLink>| {
            link.take_answer(&mut self.answer) && !(link.is_after_send() && self.answer == self.built_in)
        };
        std::mem::take(&mut self.is_replayed) || self.link.as_mut().is_some_and(is_own)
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

/// Adds the part of a `step` of the mirror that the law carries into its next command.
///
/// The law's command for a frame builds on the one before that frame. Sent a frame later as it is, it would leave out the
/// step between, and the loop would be two integrators that take turns and fight.
fn add_what_the_law_keeps(plan: &Plan, step: &[f32], command: &mut [f32]) {
    for mirror in plan.mirrors.iter() {
        let leak = plan.law_of(mirror).leak;
        mirror.rows.clone().for_each(|row| command[row] += leak * step[row]);
    }
    let mut add = |amount: f32, shape: &[f32]| {
        command.iter_mut().zip(shape).for_each(|(sum, value)| *sum += amount * value)
    };
    let Some(law) = &plan.modal else { return };
    let modes = law.basis.modes.chunks(step.len()).zip(law.basis.from_commands.chunks(step.len()));
    for (filter, (mode, measure)) in
        law.filters.iter().zip(modes).filter(|(filter, _)| filter.leak != plan.law.leak)
    {
        let mut sums = [0.0; 16];
        for (weights, values) in measure.chunks(16).zip(step.chunks(16)) {
            sums.iter_mut()
                .zip(weights)
                .zip(values)
                .for_each(|((sum, weight), value)| *sum += weight * value);
        }
        add((filter.leak - plan.law.leak) * sums.iter().sum::<f32>(), mode);
    }
}

impl Servo {
    pub fn has_stage(&self) -> bool {
        self.staging.link.is_some()
    }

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
        let Staging { link, built_in, before, .. } = &mut self.staging;
        if let Some(link) = link.as_mut().filter(|link| is_due && link.is_asked(true)) {
            before.iter_mut().zip(self.guard.sent()).for_each(|(moved, sent)| *moved = sent - *moved);
            add_what_the_law_keeps(&self.plan, before, built_in);
            link.ask(turn.tick.frame, [&self.slopes, self.guard.sent(), built_in], pixels, is_intact);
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
