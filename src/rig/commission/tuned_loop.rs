//! A running loop as tuning uses it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::Operator;
use crate::calibrate::{RunningLoop, Stretch};
use crate::config::{Settings, key};
use crate::error::{Error, Result, ensure};
use crate::realtime::{Mode, Trip};
use crate::rig::{Capture, InForce, Loop, Request, Status, Wanted};

const POLL: Duration = Duration::from_millis(100);
/// A loop that skips more than this share of its frames has no steady delay.
const MOST_SKIPPED: f64 = 0.05;

pub struct TunedLoop<'a> {
    pub running: &'a Loop,
    /// What the loop had in force before the tuning.
    pub found: &'a InForce,
    pub operator: &'a dyn Operator,
    pub stop: &'a AtomicBool,
    /// When to stop waiting for frames, as if interrupted.
    pub until: Option<Instant>,
    /// The loop's `control.gain`, unless someone else has changed it.
    pub gain: f64,
}

impl TunedLoop<'_> {
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || self.until.is_some_and(|until| Instant::now() > until)
    }

    /// The trip that stands. It waits a moment first, since the status lags behind a capture.
    pub fn trip(&self) -> Option<Trip> {
        std::thread::sleep(POLL);
        self.running.status().ok()?.trip
    }

    /// The capture waits on a thread of its own, so that an interrupt need not wait with it.
    fn await_capture(&self, count: usize) -> Result<Capture> {
        let (mut progress, first) = (self.operator.progress("watching"), self.running.status()?.frames);
        let (link, (sender, receiver)) = (self.running.link.clone(), mpsc::channel());
        let wanted = Wanted { count, slopes: true, commands: true, ..Wanted::default() };
        std::thread::spawn(move || _ = sender.send(link.capture(wanted)));
        loop {
            ensure!(kind = Interrupted, !self.is_stopped(), "interrupted");
            match receiver.recv_timeout(POLL) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                answer => return answer.map_err(Error::new)?,
            }
            let Status { state, frames, .. } = self.running.status()?;
            require_closed(state)?;
            progress((frames - first).min(count as u64 - 1), count as u64);
        }
    }
}

pub fn require_closed(state: Mode) -> Result<()> {
    ensure!(
        kind = Refused,
        state == Mode::Closed,
        "the loop is {state}, and only a closed one can be tuned"; "close it with `strehl ctl close`"
    );
    Ok(())
}

fn rows(values: &[f32], width: usize) -> Vec<Vec<f32>> {
    values.chunks(width).map(<[f32]>::to_vec).collect()
}

impl RunningLoop for TunedLoop<'_> {
    fn capture(&mut self, frames: usize) -> Result<Stretch> {
        let Capture { ids, states, slopes, commands, .. } = self.await_capture(frames)?;
        states.into_iter().try_for_each(require_closed)?;
        let gaps = ids.windows(2).filter(|pair| pair[1] != pair[0] + 1).count();
        ensure!(
            gaps as f64 <= MOST_SKIPPED * frames as f64,
            "the loop skipped frames {gaps} times in {frames}, so it has no steady delay";
            "lower loop.rate_hz, or give a simulated loop --lockstep"
        );
        Ok(Stretch { slopes, commands })
    }

    fn play(&mut self, shapes: Option<&[f32]>) -> Result<()> {
        let play = |shapes| Request::Play { shapes: rows(shapes, self.found.plan.actuators()), repeat: true };
        self.running.request(shapes.map_or(Request::StopPlaying, play)).map(drop)
    }

    fn swap(&mut self, matrix: &[f32], gain: f64) -> Result<()> {
        let now = self.running.status()?.gain;
        ensure!(
            kind = Refused,
            now == self.gain,
            "someone has set control.gain to {now}, and tuning would undo that"
        );
        let settings = Settings::new().set(key::control::gain.name, gain);
        self.running
            .request(Request::SetMatrix { matrix: rows(matrix, self.found.plan.slopes()), settings })?;
        self.gain = gain;
        Ok(())
    }

    fn restore(&mut self) -> Result<()> {
        self.swap(self.found.plan.matrix.values(), self.found.config.control.gain)
    }
}
