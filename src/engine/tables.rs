//! A plan's small arrays, in the form that both engines use.

use std::sync::Arc;

use super::law::Law;
use crate::pipeline::{Plan, UNLIMITED};

/// Column `j` of a row is added into lane `j % LANES`; the lanes are then summed by halves.
pub const LANES: usize = 32;

pub struct Tables {
    /// Reference plus offset, by column.
    pub zero: Vec<f32>,
    /// Turns a row's sum into its error: the row's scale, or zero if the actuator is not driven.
    pub weight: Vec<f32>,
    /// The matrix times `zero`, to be taken off after the division by `m`, where there is one.
    pub bias: Vec<f32>,
    pub min: Vec<f32>,
    pub max: Vec<f32>,
    pub slew: Vec<f32>,
}

impl Tables {
    pub fn new(plan: &Plan) -> Self {
        let (limits, matrix) = (&plan.limits, &plan.matrix);
        let zero = plan.zero();
        let driven = limits.driven();
        let bias =
            |row| matrix.rounded_row(row).zip(&zero).map(|(m, &z)| f64::from(m) * f64::from(z)).sum::<f64>();
        let normalised = plan.geometry.flux_shares().is_some();
        let rows = 0..plan.actuators();
        let mut tables = Self {
            weight: rows.clone().map(|row| if driven[row] { matrix.scale(row) } else { 0.0 }).collect(),
            bias: rows.map(|row| if normalised && driven[row] { bias(row) as f32 } else { 0.0 }).collect(),
            zero: plan.geometry.column_slopes().map(|slope| zero[slope]).collect(),
            min: limits.min.clone(),
            max: limits.max.clone(),
            slew: vec![limits.slew; plan.actuators()],
        };
        // Slaving comes before clamping and needs the whole vector, so masters are left to the guard.
        for &master in limits.slaves.iter().flat_map(|slave| &slave.masters) {
            (tables.min[master], tables.max[master], tables.slew[master]) =
                (-UNLIMITED, UNLIMITED, UNLIMITED);
        }
        tables
    }

    /// Whether two plans have the same arrays, whatever their scalars.
    pub fn same(a: &Plan, b: &Plan) -> bool {
        let arrays =
            |plan: &Plan| [&plan.dark, &plan.flat_field, &plan.reference, &plan.offset].map(Arc::as_ptr);
        arrays(a) == arrays(b) && Arc::ptr_eq(&a.matrix, &b.matrix) && Arc::ptr_eq(&a.limits, &b.limits)
    }
}

impl From<&Plan> for Law {
    fn from(plan: &Plan) -> Self {
        Self { threshold: plan.threshold, gain: plan.gain, leak: plan.leak }
    }
}
