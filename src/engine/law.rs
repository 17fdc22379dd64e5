//! The control law: its state, its inputs, its step, and what each verdict does to it.
//!
//! kernels/law.cuh does the same on the GPU, operation for operation.

use super::ModalState;
use super::limit::clamp;
use crate::pipeline::{BLOCK_ACTUATORS, Law, Plan, flush};

/// All that a law carries from one frame to the next. The engine owns it.
#[derive(Clone, Debug, PartialEq)]
pub struct LawState {
    /// The loop's own part of the command, `c`.
    pub integrator: Vec<f32>,
    /// The last command that the mirror was sent. The slew limit counts from it.
    pub sent: Vec<f32>,
    pub modal: ModalState,
    /// With a pseudo open loop, `c` as it was in each of some frames before, from the newest on.
    pub earlier: Vec<f32>,
}

/// What the host tells the law between two frames.
#[derive(Clone, Debug, PartialEq)]
pub struct LawInputs {
    /// The part of the command that is not the loop's own: the flat plus the disturbance.
    pub base: Vec<f32>,
    /// Whether the loop is closed. An open loop leaves the integrator as it is.
    pub closed: bool,
    /// What the offloads add to `c` in the next step.
    pub push: Vec<f32>,
}

/// The host's answer to a step, which is provisional until then.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict<'a> {
    /// The mirror got the engine's command.
    AsComputed,
    /// The guard altered the command, and the mirror got this one.
    Altered(&'a [f32]),
    /// A stage gave another command, of which the mirror got this. The law carries on from there.
    Replaced(&'a [f32]),
    /// The mirror got nothing from this step, which must leave no trace.
    Discarded,
}

/// What a step would make of the state, if it stood as computed.
#[derive(Clone, Copy)]
pub(super) struct Provisional<'a> {
    pub integrator: &'a [f32],
    pub command: &'a [f32],
}

impl LawState {
    /// The state of a law at rest, with the mirror in `shape`.
    pub fn at(shape: &[f32]) -> Self {
        Self {
            integrator: vec![0.0; shape.len()],
            sent: shape.to_vec(),
            modal: ModalState::default(),
            earlier: Vec::new(),
        }
    }

    /// The state of a plan's law at rest on its flat, with room for the commands that a pseudo open loop remembers.
    pub fn of(plan: &Plan) -> Self {
        let rows = plan.open_loop.as_ref().map_or(0, |open_loop| open_loop.earlier_commands());
        Self { earlier: vec![0.0; rows * plan.actuators()], ..Self::at(&plan.flat()) }
    }

    /// Notes that the integrator has stood as it is for so many more frames.
    pub(super) fn remember(&mut self, frames: u64) {
        let (n, length) = (self.integrator.len(), self.earlier.len());
        let moved = length.min(n.saturating_mul(frames as usize));
        self.earlier.copy_within(..length - moved, moved);
        self.earlier[..moved].chunks_mut(n).for_each(|row| row.copy_from_slice(&self.integrator));
    }

    /// Gives `c` as the next frame will show it, which is `delay_frames` before that frame.
    pub(super) fn delayed(&self, delay_frames: f64, delayed: &mut [f32]) {
        let (n, whole, fraction) =
            (self.integrator.len(), delay_frames as usize, delay_frames.fract() as f32);
        let aged =
            |age: usize| if age == 1 { &self.integrator[..] } else { &self.earlier[(age - 2) * n..][..n] };
        for ((delayed, newer), older) in delayed.iter_mut().zip(aged(whole)).zip(aged(whole + 1)) {
            *delayed = newer + fraction * (older - newer);
        }
    }

    /// Does what `clone_from` does, and is sure not to allocate. A state that remembers no commands is taken to have
    /// always been as it is.
    pub fn copy_from(&mut self, other: &Self) {
        self.integrator.copy_from_slice(&other.integrator);
        self.sent.copy_from_slice(&other.sent);
        self.modal.copy_from(&other.modal);
        if self.earlier.len() == other.earlier.len() {
            self.earlier.copy_from_slice(&other.earlier);
        } else {
            self.remember(u64::MAX);
        }
    }

    /// Ends a step. Returns false if the step's integrator was not finite, which only a fault of the
    /// hardware can cause. The values that were not finite are then left out.
    ///
    /// The guard usually alters only a few actuators, so the work is done in blocks. `on_block` is given each
    /// block's index, and the part of an altered command that lies in it, if that differs from the step's.
    #[inline(always)]
    pub(super) fn settle(
        &mut self,
        verdict: Verdict,
        step: Provisional,
        base: &[f32],
        mut on_block: impl FnMut(usize, Option<&[f32]>),
    ) -> bool {
        let sent = match verdict {
            Verdict::AsComputed => step.command,
            Verdict::Altered(sent) | Verdict::Replaced(sent) => sent,
            Verdict::Discarded => return true,
        };
        self.remember(1);
        let mut is_sound = true;
        for (block, kept) in self.integrator.chunks_mut(BLOCK_ACTUATORS).enumerate() {
            let (start, n) = (block * BLOCK_ACTUATORS, kept.len());
            let (free, command) = (&step.integrator[start..][..n], &step.command[start..][..n]);
            let (sent, base, kept_sent) =
                (&sent[start..][..n], &base[start..][..n], &mut self.sent[start..][..n]);
            let (mut differing, mut largest) = (0, 0);
            for i in 0..n {
                kept_sent[i] = sent[i];
                differing |= sent[i].to_bits() ^ command[i].to_bits();
                largest = free[i].abs().to_bits().max(largest);
            }
            let is_finite = f32::from_bits(largest).is_finite();
            if is_finite && differing == 0 {
                kept.copy_from_slice(free);
            } else if let Verdict::Replaced(_) = verdict {
                (0..n).for_each(|i| kept[i] = flush(sent[i] - base[i]));
            } else {
                for i in 0..n {
                    kept[i] = absorb(
                        kept[i],
                        if free[i].is_finite() { free[i] } else { kept[i] },
                        base[i],
                        sent[i],
                    );
                }
            }
            is_sound &= is_finite;
            on_block(block, (differing != 0).then_some(sent));
        }
        is_sound
    }
}

impl LawInputs {
    /// The inputs that keep a law at rest in `shape`.
    pub fn at(shape: &[f32], closed: bool) -> Self {
        Self { base: shape.to_vec(), closed, push: vec![0.0; shape.len()] }
    }

    /// Does what `clone_from` does, and is sure not to allocate.
    pub fn copy_from(&mut self, other: &Self) {
        self.base.copy_from_slice(&other.base);
        self.closed = other.closed;
        self.push.copy_from_slice(&other.push);
    }
}

/// Computes `c[t] = leak * c[t-1] - gain * error + push`. A result that is not finite is not adopted.
#[inline(always)]
pub(super) fn integrate(law: Law, integrator: f32, error: f32, push: f32) -> f32 {
    let next = law.leak * integrator - law.gain * error + push;
    if next.is_finite() { flush(next) } else { integrator }
}

/// Anti-windup: the integrator after `base + free` was wanted and `sent` went out.
///
/// The integrator gives back as much of its own step from `before` as was refused, and no more. So it cannot
/// wind up, and a poke that runs into a limit leaves no trace in it.
#[inline(always)]
pub(super) fn absorb(before: f32, free: f32, base: f32, sent: f32) -> f32 {
    let (low, high) = if before < free { (before, free) } else { (free, before) };
    if sent == base + free { free } else { flush(clamp(sent - base, low, high)) }
}
