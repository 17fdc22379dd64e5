//! Holds commands back for a number of frames.

use std::collections::VecDeque;

use crate::mailbox::Receiver;

pub(crate) struct DelayLine {
    receiver: Receiver,
    /// Oldest first: the command of the last frame, and those that wait.
    commands: VecDeque<Vec<f32>>,
    previous: Vec<f32>,
}

impl DelayLine {
    /// With no `extra_frames`, a command acts on the first frame exposed after it was sent.
    pub(crate) fn new(receiver: Receiver, actuators: usize, extra_frames: usize) -> Self {
        let flat = vec![0.0; actuators];
        Self { receiver, commands: vec![flat.clone(); extra_frames + 1].into(), previous: flat }
    }

    /// Moves on by one frame.
    pub(crate) fn advance(&mut self) {
        let oldest = &mut self.commands[0];
        std::mem::swap(oldest, &mut self.previous);
        self.receiver.newest(bytemuck::cast_slice_mut(oldest));
        self.commands.rotate_left(1);
    }

    /// The command that shapes the mirror in this frame.
    pub(crate) fn command(&self) -> &[f32] {
        &self.commands[0]
    }

    /// Whether it differs from that of the frame before.
    pub(crate) fn moved(&self) -> bool {
        self.command() != self.previous
    }
}
