//! The control law. kernels/filter.cuh is its twin, operation for operation.

use crate::pipeline::flush;

/// The scalars of a plan.
#[derive(Clone, Copy, Debug)]
pub struct Law {
    pub threshold: f32,
    pub gain: f32,
    pub leak: f32,
}

impl Law {
    /// The law in force: an open loop leaves the integrator as it is.
    pub fn when(self, closed: bool) -> Self {
        if closed { self } else { Self { gain: 0.0, leak: 1.0, ..self } }
    }

    /// `c[t] = leak * c[t-1] - gain * error`, adopted only if finite.
    #[inline(always)]
    pub fn integrate(self, integrator: f32, error: f32) -> f32 {
        let next = self.leak * integrator - self.gain * error;
        if next.is_finite() { flush(next) } else { integrator }
    }
}
