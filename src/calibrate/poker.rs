//! What a calibration needs of a mirror and a sensor, whether it holds the devices or a running loop does.

use std::sync::Arc;

use super::statistics::{Moments, dot};
use super::{Meter, ProgressReport, Steps};
use crate::error::{About, Result};
use crate::pipeline::{Limits, flush};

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

/// Moves a mirror, and measures how the sensor responds. Every shape that it is given is within the limits.
pub trait Poker {
    fn limits(&self) -> Arc<Limits>;

    /// The number of frames from the last one before a command to the first that shows the command fully.
    fn settle_frames(&mut self) -> &mut u64;

    /// Ramps to a shape, and returns the mean slopes of so many frames. They may be off by a constant.
    fn slopes_at(&mut self, meter: &mut Meter, shape: &[f32], frames: usize) -> Result<Vec<f32>>;

    /// Ramps to the flat, lets `pause_frames` go by, and returns the raw pixels of so many frames.
    fn frames_at_flat(&mut self, pause_frames: usize, frames: usize) -> Result<Vec<Vec<f32>>>;

    /// Steps to and fro between two shapes, each in one command, and holds each for `hold` frames. Returns the
    /// steps, and the time between frames in microseconds.
    fn step_between(
        &mut self,
        meter: &mut Meter,
        shapes: &[Vec<f32>; 2],
        hold_and_cycles: [usize; 2],
        report: ProgressReport,
    ) -> Result<(Steps, f64)>;

    /// Measures the response to a pattern. The order is push, pull, pull, push and so on, so that a steady
    /// drift cancels.
    fn push_pull(
        &mut self,
        meter: &mut Meter,
        pattern: &[f32],
        amplitude: f32,
        effort: Effort,
    ) -> Result<Response> {
        let (limits, mut repeats) = (self.limits(), Moments::new(meter.slopes.len()));
        let mut slopes_at = |amplitude: f32| {
            let shape = poked(&limits, pattern, amplitude);
            limits.admit(&shape).about(format_args!("a poke of {amplitude} breaks the limits"))?;
            self.slopes_at(meter, &shape, effort.frames)
        };
        for amplitude in [amplitude, -amplitude].into_iter().cycle().take(effort.repeats) {
            let (first, second) = (slopes_at(amplitude)?, slopes_at(-amplitude)?);
            repeats.add(first.iter().zip(second).map(|(first, second)| (first - second) / (2.0 * amplitude)));
        }
        Ok(Response::of(&repeats))
    }
}
