//! A stage's port as Python uses it: Python maps the arrays itself, and this waits and answers.

use std::os::fd::{AsRawFd, RawFd};

use super::{NumpyArray, RemoteLoop};
use crate::error::Result;
use crate::rig::{StageOptions, StagePort};

pub struct PythonStage(StagePort);

/// What a wait for a frame has come to.
pub enum StageTurn {
    Frame(u64),
    NoneYet,
    LoopEnded,
}

impl PythonStage {
    pub fn attach(running: &RemoteLoop, options: &StageOptions) -> Result<Self> {
        StagePort::open(running.0.clone(), options).map(Self)
    }

    /// The file that holds the arrays.
    pub fn descriptor(&self) -> RawFd {
        self.0.file.as_raw_fd()
    }

    /// The shape, type and offset of the slopes, the last command, the built-in one, the answer and the pixels.
    pub fn arrays(&self) -> Result<Vec<(Vec<usize>, &'static str, usize)>> {
        let (layout, format) = (&self.0.layout, self.0.frame_format());
        let frame = if layout.has_frame { vec![format.height, format.width] } else { vec![0, 0] };
        let vectors = [layout.slopes, layout.actuators, layout.actuators, layout.actuators]
            .map(|length| (vec![length], "float32"));
        let all = vectors.into_iter().chain([(frame, NumpyArray::of_pixels(format.pixel, &[0])?.dtype)]);
        Ok(all.zip(layout.arrays()).map(|((shape, dtype), bytes)| (shape, dtype, bytes.start)).collect())
    }

    /// Hands back the answer to the last frame, if there `has_answer`, and waits a moment for the next.
    pub fn next_turn(&mut self, has_answer: bool) -> Result<StageTurn> {
        if has_answer {
            self.0.mailbox.answer();
        }
        if self.0.await_frame()?.is_none() {
            return Ok(StageTurn::LoopEnded);
        }
        Ok(self
            .0
            .mailbox
            .question()
            .map_or(StageTurn::NoneYet, |(input, _)| StageTurn::Frame(input.frame_id)))
    }
}
