//! The pseudo open loop's work between two frames, on the CPU: one product, whose result is a bias.

use std::sync::Arc;

use super::reconstruct::SmallMatrix;
use super::simd::Simd;
use crate::engine::LawState;
use crate::pipeline::{OpenLoop, Plan};

pub struct OpenLoopWork {
    law: Arc<OpenLoop>,
    product: SmallMatrix,
    delayed: Vec<f32>,
}

impl OpenLoopWork {
    /// Returns `None` for a plan that has no pseudo open loop.
    pub fn new(plan: &Plan, simd: Simd) -> Option<Box<Self>> {
        let (law, actuators) = (plan.open_loop.clone()?, plan.actuators());
        let product =
            SmallMatrix::new(simd, [actuators; 2], |row, column| law.product[row * actuators + column]);
        Some(Box::new(Self { law, product, delayed: vec![0.0; actuators] }))
    }

    pub fn make_bias(&mut self, state: &LawState) {
        state.delayed(self.law.delay_frames, &mut self.delayed);
        self.product.times(&self.delayed);
    }

    pub fn bias(&self) -> &[f32] {
        self.product.result()
    }
}
