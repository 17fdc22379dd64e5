//! Moves a mirror through its guard, and measures how the sensor responds.

use std::sync::Arc;

use super::viewer::{TakenFrame, send_or_fail};
use super::{Meter, Poker, ProgressReport, Steps, Viewer};
use crate::error::{Result, ensure};
use crate::pipeline::Limits;
use crate::realtime::{Guard, ramp};

/// Frames are buffered during a step and measured after it, as long as they fit in this many bytes.
const BUFFERED_BYTES: usize = 64 << 20;

/// A camera, and a mirror behind its guard. A real mirror gets one command for each frame, as in a loop.
pub struct Probe<'a> {
    pub viewer: Viewer<'a>,
    guard: &'a mut Guard,
    pub limits: Arc<Limits>,
    /// The number of frames from the last one before a command to the first that shows the command fully.
    pub settle_frames: u64,
    /// Whether no command has been sent since the last frame.
    is_command_due: bool,
}

impl<'a> Probe<'a> {
    /// `limits` must be the limits that the guard enforces.
    pub fn new(viewer: Viewer<'a>, guard: &'a mut Guard, limits: Arc<Limits>, settle_frames: u64) -> Self {
        Self { viewer, guard, limits, settle_frames, is_command_due: false }
    }

    fn send(&mut self, send: impl FnOnce(&mut Guard) -> bool) -> Result<()> {
        self.is_command_due = false;
        send_or_fail(self.guard, send)
    }

    /// Gives up moving the mirror, and returns the viewer. A real mirror is still sent its shape before each
    /// frame, as in [`look`](Self::look).
    pub fn into_viewer(self) -> Viewer<'a> {
        let Self { mut viewer, guard, .. } = self;
        viewer.held = guard.is_real().then_some(guard);
        viewer
    }

    /// Takes the next frame. A real mirror that stands still is first sent its shape again, since it may
    /// have a watchdog.
    fn look(&mut self) -> Result<TakenFrame> {
        if self.is_command_due && self.guard.is_real() {
            self.send(Guard::hold)?;
        }
        self.is_command_due = true;
        self.viewer.look()
    }

    /// Repeats `step`, which sends one command, until the mirror is in `shape`.
    fn step_until(&mut self, shape: &[f32], mut step: impl FnMut(&mut Guard) -> bool) -> Result<()> {
        loop {
            let before = self.guard.sent().to_vec();
            self.send(&mut step)?;
            if self.guard.sent() == shape {
                return Ok(());
            }
            ensure!(self.guard.sent() != before, "the mirror's limits keep it from a poke");
            if self.guard.is_real() {
                self.look()?;
            }
        }
    }

    /// Ramps to the flat from wherever the mirror was found, and waits until the frames show it.
    pub fn flatten(&mut self) -> Result<()> {
        let limits = self.limits.clone();
        self.look()?;
        self.step_until(&limits.flat, |guard| guard.approach(false))?;
        self.settle()
    }

    /// Ramps to a shape that is known to be allowed. The last command has just been sent when it returns.
    fn go_to(&mut self, shape: &[f32]) -> Result<()> {
        let (limits, mut next) = (self.limits.clone(), shape.to_vec());
        self.step_until(shape, |guard| {
            next.copy_from_slice(guard.sent());
            ramp(&mut next, shape, limits.ramp);
            guard.send(&next, &limits.flat).is_some()
        })
    }

    /// Returns with the viewer holding the first frame that shows the last command fully.
    fn settle(&mut self) -> Result<()> {
        let [_, sent_ns] = self.guard.send_ns();
        let mut frame = self.look()?;
        // A free-running camera may have had this frame ready before the command was sent.
        let is_later = frame.published_ns.is_some_and(|published_ns| published_ns >= sent_ns);
        let first = frame.id;
        while frame.id.wrapping_sub(first).saturating_add(is_later.into()) < self.settle_frames {
            frame = self.look()?;
        }
        Ok(())
    }
}

impl Poker for Probe<'_> {
    fn limits(&self) -> Arc<Limits> {
        self.limits.clone()
    }

    fn settle_frames(&mut self) -> &mut u64 {
        &mut self.settle_frames
    }

    fn slopes_at(&mut self, meter: &mut Meter, shape: &[f32], frames: usize) -> Result<Vec<f32>> {
        let is_there = self.guard.sent() == shape;
        if !is_there {
            self.go_to(shape)?;
            self.settle()?;
        }
        let mut sums = vec![0.0; meter.slopes.len()];
        for frame in 0..frames {
            if is_there || frame > 0 {
                self.look()?;
            }
            sums.iter_mut().zip(meter.measure(self.viewer.pixels())?).for_each(|(sum, slope)| *sum += slope);
        }
        Ok(sums.into_iter().map(|sum| sum / frames as f32).collect())
    }

    fn frames_at_flat(&mut self, pause_frames: usize, frames: usize) -> Result<Vec<Vec<f32>>> {
        if self.guard.sent() != self.limits.flat {
            self.flatten()?;
        }
        (0..pause_frames).try_for_each(|_| self.look().map(drop))?;
        (0..frames)
            .map(|_| self.look().map(|_| self.viewer.counts().map(|count| count as f32).collect()))
            .collect()
    }

    fn step_between(
        &mut self,
        meter: &mut Meter,
        shapes: &[Vec<f32>; 2],
        [hold, cycles]: [usize; 2],
        report: ProgressReport,
    ) -> Result<(Steps, f64)> {
        let (mut steps, mut buffered) = (Steps::new(hold, meter.slopes.len()), Vec::new());
        self.go_to(&shapes[0])?;
        let first = self.look()?;
        while self.look()?.id.wrapping_sub(first.id) < hold as u64 / 2 {}
        let mut seen = first;
        for step in 0..2 * cycles {
            let is_up = step % 2 == 0;
            // Two frames are taken, because the first may have been waiting. The second is fresh.
            let origin = self.look().and_then(|_| self.look())?.id;
            self.go_to(&shapes[usize::from(is_up)])?;
            let mut after = 0;
            while after + 1 < hold {
                seen = self.look()?;
                after = seen.id.wrapping_sub(origin).min(hold as u64) as usize;
                buffered.push((after, self.viewer.pixels().to_vec()));
                if after + 1 >= hold || buffered.len() * self.viewer.pixels().len() >= BUFFERED_BYTES {
                    for (after, pixels) in buffered.drain(..) {
                        steps.add(is_up, after, meter.measure(&pixels)?);
                    }
                }
            }
            report(step as u64 + 1, 2 * cycles as u64);
        }
        let period_us = (seen.taken_ns - first.taken_ns) as f64 / 1e3 / seen.id.wrapping_sub(first.id) as f64;
        Ok((steps, period_us))
    }
}
