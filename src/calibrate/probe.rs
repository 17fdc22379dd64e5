//! Moves a mirror through its guard, and measures how the sensor responds.

use std::sync::Arc;

use super::statistics::{Moments, dot};
use super::viewer::{TakenFrame, send_or_fail};
use super::{Meter, Viewer};
use crate::error::{Result, ensure};
use crate::pipeline::{Limits, flush};
use crate::realtime::{Guard, ramp};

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

/// How each poke is measured.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// The number of frames that are averaged at each push and at each pull.
    pub frames: usize,
    /// The number of pairs of a push and a pull.
    pub repeats: usize,
}

/// The change of the slopes for a unit amplitude of one pattern.
#[derive(Clone)]
pub struct Response {
    pub slopes: Vec<f32>,
    /// The expected sum of the squares of the slopes' errors, estimated from the scatter between repeats.
    pub noise_power: f64,
}

impl Response {
    /// Averages the repeats, each of which is a response by itself.
    pub fn of(repeats: &Moments) -> Self {
        let scatter = repeats.deviations();
        Self { slopes: repeats.means(), noise_power: dot(&scatter, &scatter) / repeats.count() as f64 }
    }

    /// The sum of the squares of the slopes that there would be without noise.
    pub fn signal_power(&self) -> f64 {
        dot(&self.slopes, &self.slopes) - self.noise_power
    }
}

/// Returns the flat plus `amplitude` times `pattern`. Dead actuators stay at the flat, and slaves follow
/// their masters.
pub fn poked(limits: &Limits, pattern: &[f32], amplitude: f32) -> Vec<f32> {
    let mut shape: Vec<f32> =
        limits.flat.iter().zip(pattern).map(|(flat, part)| flat + amplitude * part).collect();
    limits.enslave(&mut shape, &limits.flat);
    shape.iter_mut().for_each(|value| *value = flush(*value));
    shape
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
    pub(super) fn look(&mut self) -> Result<TakenFrame> {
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

    /// Ramps from an allowed shape to a poke. The last command has just been sent when it returns.
    pub fn poke(&mut self, pattern: &[f32], amplitude: f32) -> Result<()> {
        let shape = poked(&self.limits, pattern, amplitude);
        self.limits
            .admit(&shape)
            .map_err(|error| error.about(format!("a poke of {amplitude} breaks the limits")))?;
        self.go_to(&shape)
    }

    /// Ramps as [`poke`](Self::poke) does, to a shape that is known to be allowed.
    pub(super) fn go_to(&mut self, shape: &[f32]) -> Result<()> {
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

    /// Pokes the mirror unless it is already in that shape, and returns the mean slopes over `frames`
    /// frames.
    fn slopes_at(
        &mut self,
        meter: &mut Meter,
        pattern: &[f32],
        amplitude: f32,
        frames: usize,
    ) -> Result<Vec<f32>> {
        let is_there = self.guard.sent() == poked(&self.limits, pattern, amplitude);
        if !is_there {
            self.poke(pattern, amplitude)?;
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

    /// Measures the response to a pattern. The order is push, pull, pull, push and so on, so that a steady
    /// drift cancels.
    pub fn push_pull(
        &mut self,
        meter: &mut Meter,
        pattern: &[f32],
        amplitude: f32,
        effort: Effort,
    ) -> Result<Response> {
        let mut repeats = Moments::new(meter.slopes.len());
        for amplitude in [amplitude, -amplitude].into_iter().cycle().take(effort.repeats) {
            let first = self.slopes_at(meter, pattern, amplitude, effort.frames)?;
            let second = self.slopes_at(meter, pattern, -amplitude, effort.frames)?;
            repeats.add(first.iter().zip(second).map(|(first, second)| (first - second) / (2.0 * amplitude)));
        }
        Ok(Response::of(&repeats))
    }
}
