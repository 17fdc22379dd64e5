//! The dense pseudo open loop: the integrator is given `s - D c[t - delay]` in place of the slopes `s`.
//!
//! The second term does not depend on the newest frame. So `matrix @ D` is made once, and an engine applies it after
//! the send.

use std::sync::Arc;

use strehl_linalg::{Dense, add_product_in_order};

use super::modal::LONGEST_DELAY_FRAMES;
use super::{Matrix, Plan};
use crate::config::{Config, Precision};
use crate::error::{Error, Result, ensure};

#[derive(Debug)]
pub struct OpenLoop {
    /// D, as `[slopes, actuators]`. A rig whose matrix is seeded has none.
    pub interaction: Option<Arc<[f32]>>,
    /// `matrix @ D`, as `[actuators, actuators]`. The row of a dead or a slaved actuator is zero, and a slave's column is
    /// shared among its masters.
    pub product: Vec<f32>,
    pub delay_frames: f64,
}

impl OpenLoop {
    /// `control.delay_frames`, or else the measured delay.
    pub(super) fn delay_frames(config: &Config) -> Result<f64> {
        let delay_frames = config.control.delay_frames.or(config.known_delay_frames()).ok_or_else(|| {
            Error::new("control.interaction needs the loop's delay, and none has been measured")
                .help("run `strehl calibrate latency`, or set control.delay_frames")
        })?;
        ensure!(
            delay_frames <= LONGEST_DELAY_FRAMES,
            "the loop's delay is {delay_frames} frames, and a pseudo open loop allows {LONGEST_DELAY_FRAMES}"
        );
        Ok(delay_frames)
    }

    pub fn new(plan: &Plan, interaction: Arc<[f32]>, delay_frames: f64) -> Self {
        /// So many slopes are widened at a time, which bounds the memory.
        const SLOPES_AT_ONCE: usize = 2048;
        let actuators = plan.actuators();
        let mut product = Dense::zeros(actuators, actuators);
        for (block, responses) in interaction.chunks(SLOPES_AT_ONCE * actuators).enumerate() {
            let count = responses.len() / actuators;
            let columns =
                (0..actuators).flat_map(|row| &plan.matrix.row(row)[block * SLOPES_AT_ONCE..][..count]);
            let columns = Dense::new(columns.map(|&value| value.into()).collect(), count);
            // A replay must get the same bits from this.
            add_product_in_order(&mut product, &columns, &Dense::widen(responses, actuators));
        }
        let mut product = product.narrow();
        for (row, is_driven) in product.chunks_mut(actuators).zip(plan.driven()) {
            if is_driven { plan.count_slaves_with_masters(row) } else { row.fill(0.0) }
        }
        Self { interaction: Some(interaction), product, delay_frames }
    }

    /// Makes a product of random values, for timing a plan whose matrix corrects nothing.
    pub(super) fn seeded(plan: &Plan, delay_frames: f64, seed: u64) -> Result<Self> {
        let product = Matrix::seeded(plan.actuators(), plan.actuators(), Precision::F32, seed + 1)?;
        Ok(Self { interaction: None, product: product.values().into(), delay_frames })
    }

    /// How many commands before the last one the law must remember.
    pub fn earlier_commands(&self) -> usize {
        self.delay_frames as usize
    }
}

impl Plan {
    /// Turns a row that measures the mirrors' whole shape into one that measures the law's state, which has nothing for
    /// a dead or a slaved actuator.
    pub(super) fn count_slaves_with_masters(&self, row: &mut [f32]) {
        for mirror in self.mirrors.iter() {
            let row = &mut row[mirror.rows.clone()];
            for slave in &mirror.limits.slaves {
                let share = row[slave.actuator] / slave.masters.len() as f32;
                slave.masters.iter().for_each(|&master| row[master] += share);
            }
            mirror.limits.followers().for_each(|follower| row[follower] = 0.0);
        }
    }
}
