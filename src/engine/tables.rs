//! A plan's small arrays, in the form that both engines use.

use std::sync::Arc;

use crate::pipeline::{MirrorPlan, Plan, SensorPlan, UNLIMITED};

/// Column `j` of a row is added into lane `j % LANES`; the lanes are then summed by halves.
pub const LANES: usize = 32;

pub struct Tables {
    /// Each sensor's reference plus its offset, with its sites in the order of their ranks.
    pub zeros: Vec<Vec<f32>>,
    /// The factor that turns a row's sum into its error. It is the row's scale, or zero if the actuator is
    /// not driven.
    pub weight: Vec<f32>,
    /// The matrix times `zero`. If the signal is divided by `m`, this is subtracted after the division.
    pub bias: Vec<f32>,
    pub min: Vec<f32>,
    pub max: Vec<f32>,
    pub slew: Vec<f32>,
}

impl Tables {
    pub fn new(plan: &Plan) -> Self {
        let (matrix, zero, driven) = (&plan.matrix, plan.zero(), plan.driven());
        let bias =
            |row| matrix.rounded_row(row).zip(&zero).map(|(m, &z)| f64::from(m) * f64::from(z)).sum::<f64>();
        let normalised = plan.divides_sums();
        let ranked = |sensor: &SensorPlan| {
            sensor.geometry.column_slopes().map(|slope| zero[sensor.columns.start + slope]).collect()
        };
        let rows = 0..plan.actuators();
        let mut tables = Self {
            weight: rows.clone().map(|row| if driven[row] { matrix.scale(row) } else { 0.0 }).collect(),
            bias: rows.map(|row| if normalised && driven[row] { bias(row) as f32 } else { 0.0 }).collect(),
            zeros: plan.sensors.iter().map(ranked).collect(),
            min: Vec::new(),
            max: Vec::new(),
            slew: Vec::new(),
        };
        for MirrorPlan { limits, rows, .. } in plan.mirrors.iter() {
            tables.min.extend(&limits.min);
            tables.max.extend(&limits.max);
            tables.slew.resize(rows.end, limits.slew);
            // Slaving comes before clamping and needs the whole vector, so masters are left to the guard.
            for master in limits.slaves.iter().flat_map(|slave| &slave.masters) {
                tables.min[rows.start + master] = -UNLIMITED;
                tables.max[rows.start + master] = UNLIMITED;
                tables.slew[rows.start + master] = UNLIMITED;
            }
        }
        tables
    }

    /// Whether two plans have the same arrays, whatever their scalars.
    pub fn same(a: &Plan, b: &Plan) -> bool {
        let arrays = |sensor: &SensorPlan| {
            [&sensor.dark, &sensor.flat_field, &sensor.reference, &sensor.offset].map(Arc::as_ptr)
        };
        let limits = |mirror: &MirrorPlan| Arc::as_ptr(&mirror.limits);
        a.sensors.iter().map(arrays).eq(b.sensors.iter().map(arrays))
            && Arc::ptr_eq(&a.matrix, &b.matrix)
            && a.mirrors.iter().map(limits).eq(b.mirrors.iter().map(limits))
    }
}
