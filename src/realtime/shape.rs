//! The part of the command that does not come from the integrator: the flat and the disturbance, each with
//! its ramp.

use std::path::Path;

use crate::config::Values;
use crate::engine::limit::clamp;
use crate::error::{About, Result, ensure};
use crate::formats::ImageReader;
use crate::pipeline::{MirrorPlan, Plan, check_finite, flush, load_values};

/// Moves `now` straight towards `target`, so that no element changes by more than `step`. Returns false if it
/// was already there.
pub fn ramp(now: &mut [f32], target: &[f32], step: f32) -> bool {
    // No distance is negative, so comparing their bits compares their values, and can be vectorised.
    let distance = f32::from_bits(
        now.iter().zip(target).fold(0, |most, (now, target)| most.max((target - now).abs().to_bits())),
    );
    if distance == 0.0 {
        return false;
    }
    if distance <= step {
        now.copy_from_slice(target);
    } else {
        let fraction = step / distance;
        for (now, &target) in now.iter_mut().zip(target) {
            *now = flush(clamp(*now + fraction * (target - *now), now.min(target), now.max(target)));
        }
    }
    true
}

/// Shapes to add to the command, one for each frame. A poke is one shape, repeated.
#[derive(Debug, PartialEq)]
pub struct Disturbance {
    shapes: Vec<f32>,
    actuators: usize,
    is_zero: bool,
    pub repeat: bool,
}

impl Disturbance {
    /// Makes a disturbance of `shapes`, which must be `[frames, actuators]` and finite.
    pub fn new(shapes: Vec<f32>, actuators: usize, repeat: bool) -> Self {
        Self { is_zero: shapes.iter().all(|&value| value == 0.0), shapes, actuators, repeat }
    }

    /// Does what [`new`](Self::new) does, but refuses values that are not finite.
    pub fn checked(mut shapes: Vec<f32>, actuators: usize, repeat: bool) -> Result<Self> {
        let shape = [shapes.len() / actuators, actuators];
        check_finite(&mut shapes, &shape).about("the disturbance")?;
        Ok(Self::new(shapes, actuators, repeat))
    }

    /// Reads a file of `[frames, actuators]`.
    pub fn load(path: &Path, actuators: usize, repeat: bool) -> Result<Self> {
        let reader = ImageReader::open(path).about(path.display())?;
        let frames = (reader.shape().iter().product::<usize>() / actuators).max(1);
        Ok(Self::new(
            load_values("the disturbance", &Values::File(path.into()), &[frames, actuators])?,
            actuators,
            repeat,
        ))
    }

    /// Makes a disturbance that pushes one actuator by `amplitude`.
    pub fn poke(actuator: usize, amplitude: f32, plan: &Plan) -> Result<Self> {
        let actuators = plan.actuators();
        ensure!(amplitude.is_finite(), "the amplitude is {amplitude}, but must be finite");
        ensure!(
            actuator < actuators,
            "there is no actuator {actuator}: they run from 0 to {}",
            actuators - 1
        );
        ensure!(plan.driven()[actuator], "actuator {actuator} is dead or slaved");
        let mut shape = vec![0.0; actuators];
        shape[actuator] = flush(amplitude);
        Ok(Self::new(shape, actuators, true))
    }

    /// Refuses shapes that break the limits even with the loop at rest.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        for (frame, shape) in self.shapes.chunks(self.actuators).enumerate() {
            for MirrorPlan { limits, rows, .. } in plan.mirrors.iter() {
                let mut command: Vec<f32> =
                    shape[rows.clone()].iter().zip(&limits.flat).map(|(shape, flat)| flat + shape).collect();
                limits.enslave(&mut command, &limits.flat);
                let whose = if plan.mirrors.len() > 1 {
                    format!(" of the mirror that has actuators {} to {}", rows.start, rows.end - 1)
                } else {
                    String::new()
                };
                limits
                    .admit(&command)
                    .about(format_args!("added to the flat, shape {frame} breaks the limits{whose}"))?;
            }
        }
        Ok(())
    }

    /// Whether it moves nothing, as a poke of zero does.
    pub fn is_zero(&self) -> bool {
        self.is_zero
    }

    pub fn frames(&self) -> usize {
        self.shapes.len() / self.actuators
    }

    pub fn shapes(&self) -> &[f32] {
        &self.shapes
    }

    /// Returns the shape at `cursor` and the cursor after it, or `None` once the disturbance has ended.
    pub fn play(&self, cursor: usize) -> Option<(&[f32], usize)> {
        let cursor = if self.repeat { cursor % self.frames() } else { cursor };
        Some((self.shapes.chunks(self.actuators).nth(cursor)?, cursor + 1))
    }
}
