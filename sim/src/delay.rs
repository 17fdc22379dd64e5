//! Holds commands back for a number of frames, which need not be whole.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Design;
use crate::actuators::Actuators;
use crate::mailbox::MailboxReceiver;

pub(crate) struct DelayLine {
    receiver: MailboxReceiver,
    /// The commands, oldest first: the one that the mirror leaves in this frame, the one that it takes, and
    /// those that wait.
    commands: VecDeque<Vec<f32>>,
    /// The share of a frame that the mirror still spends on the command that it leaves.
    lag: f32,
    actuators: Option<Actuators>,
    mean: Vec<f32>,
}

impl DelayLine {
    /// With no `extra_frames`, a command acts on all of the first frame exposed after it was sent.
    pub(crate) fn new(
        receiver: MailboxReceiver,
        design: &Design,
        period: Duration,
        extra_frames: f64,
    ) -> Self {
        let (flat, actuators) = (vec![0.0; design.actuators], Actuators::of(design, period));
        let commands = vec![flat.clone(); extra_frames as usize + 2].into();
        Self { receiver, commands, lag: extra_frames.fract() as f32, actuators, mean: flat }
    }

    /// Moves on by one frame.
    pub(crate) fn advance(&mut self) {
        self.receiver.newest(bytemuck::cast_slice_mut(&mut self.commands[0]));
        self.commands.rotate_left(1);
        for (mean, (old, new)) in self.mean.iter_mut().zip(self.commands[0].iter().zip(&self.commands[1])) {
            let [old, new] = [old.clamp(-1.0, 1.0), new.clamp(-1.0, 1.0)];
            *mean = new + self.lag * (old - new);
        }
        if let Some(actuators) = &mut self.actuators {
            actuators.follow(&mut self.mean);
        }
    }

    /// The actuators' mean places over this frame. Each is stopped at -1 and 1.
    pub(crate) fn command(&self) -> &[f32] {
        &self.mean
    }
}
