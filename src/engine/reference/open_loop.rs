//! The pseudo open loop's term in the earlier commands, in f64.

use super::{EPSILON, Expected};
use crate::engine::LawState;
use crate::pipeline::Plan;

/// The product of a row and a vector, and the sum of its terms' magnitudes.
fn product(row: &[f32], vector: &[[f64; 2]]) -> [f64; 2] {
    let terms = row.iter().map(|&weight| f64::from(weight)).zip(vector);
    terms.fold([0.0; 2], |[sum, size], (weight, [value, own])| {
        [sum + weight * value, size + weight.abs() * own]
    })
}

/// What `-D c[t - delay]` adds to each actuator's error. It is zero without a pseudo open loop.
pub fn errors(plan: &Plan, state: &LawState) -> Vec<Expected> {
    let actuators = plan.actuators();
    let Some(law) = &plan.open_loop else { return vec![Expected::default(); actuators] };
    let commands: Vec<_> =
        state.integrator.chunks(actuators).chain(state.earlier.chunks(actuators)).collect();
    let (whole, fraction) = (law.delay_frames as usize, law.delay_frames.fract());
    let mix = |(&newer, &older): (&f32, &f32)| {
        [
            (1.0 - fraction) * f64::from(newer) + fraction * f64::from(older),
            f64::from(newer.abs() + older.abs()),
        ]
    };
    let mut delayed: Vec<_> = commands[whole - 1].iter().zip(commands[whole]).map(mix).collect();
    let sums: Vec<_> = match &law.interaction {
        Some(interaction) => {
            // The sensor sees the slaves too, which have followed their masters.
            for mirror in plan.mirrors.iter() {
                let own = &mut delayed[mirror.rows.clone()];
                mirror.limits.dead.iter().for_each(|&dead| own[dead] = [0.0; 2]);
                for slave in &mirror.limits.slaves {
                    let mean = |part: usize| {
                        slave.masters.iter().map(|&master| own[master][part]).sum::<f64>()
                            / slave.masters.len() as f64
                    };
                    own[slave.actuator] = [mean(0), mean(1)];
                }
            }
            let seen: Vec<_> = interaction.chunks(actuators).map(|row| product(row, &delayed)).collect();
            (0..actuators).map(|row| product(plan.matrix.row(row), &seen)).collect()
        }
        None => law.product.chunks(actuators).map(|row| product(row, &delayed)).collect(),
    };
    let summing = EPSILON * (16.0 + actuators as f64 / 64.0);
    let error = |([sum, size], is_driven): ([f64; 2], bool)| match is_driven || law.interaction.is_none() {
        true => Expected { value: -sum, tolerance: summing * size },
        false => Expected::default(),
    };
    sums.into_iter().zip(plan.driven()).map(error).collect()
}
