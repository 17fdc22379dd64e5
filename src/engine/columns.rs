//! The order in which the engines store the matrix's columns, and so add them.
//!
//! A sensor's sites are taken by rank, in groups of [`LANES`] columns, of which the last is padded with zeros. The groups of
//! all the sensors are sorted by when the readout completes them. The order is fixed, so the bits do not depend on
//! which camera really came first.

use std::ops::Range;

use super::tables::LANES;
use crate::pipeline::{Plan, SensorPlan, common_rows};

#[derive(Clone, Copy, Debug)]
pub struct Group {
    pub sensor: usize,
    /// Its number among its sensor's groups.
    pub number: usize,
    /// How many common rows must have landed for its signal.
    rows_needed: usize,
}

pub struct Columns {
    pub groups: Vec<Group>,
    /// The column of each slope.
    pub of_slopes: Vec<u32>,
    /// For each site of each sensor, the first column of its group plus its place among that group's sites.
    pub of_sites: Vec<u32>,
}

impl SensorPlan {
    /// How many sites make one group.
    pub fn group_sites(&self) -> usize {
        LANES / self.geometry.per_site()
    }

    pub fn groups(&self) -> usize {
        self.geometry.site_count().div_ceil(self.group_sites())
    }

    /// The ranks of a group's sites.
    pub fn ranks_of(&self, group: usize) -> Range<usize> {
        group * self.group_sites()..self.geometry.site_count().min((group + 1) * self.group_sites())
    }

    /// How many common rows must have landed for the pixels of a site.
    pub fn common_rows_needed(&self, rank: usize, plan: &Plan) -> usize {
        common_rows(self.geometry.rows_needed[rank] as usize, self.geometry.format.height, plan.height())
    }
}

/// How many groups a plan has.
pub fn group_count(plan: &Plan) -> usize {
    plan.sensors.iter().map(SensorPlan::groups).sum()
}

/// Whether a sensor's signal is divided by its `m` before the product. It then needs its whole frame.
pub fn divides_signal(plan: &Plan, sensor: &SensorPlan) -> bool {
    sensor.flux_shares().is_some() && !plan.divides_sums()
}

impl Columns {
    pub fn of(plan: &Plan) -> Self {
        let mut groups = Vec::new();
        for (index, sensor) in plan.sensors.iter().enumerate() {
            groups.extend((0..sensor.groups()).map(|number| {
                let last_rank = sensor.ranks_of(number).end - 1;
                let rows_needed = if divides_signal(plan, sensor) {
                    plan.height()
                } else {
                    sensor.common_rows_needed(last_rank, plan)
                };
                Group { sensor: index, number, rows_needed }
            }));
        }
        groups.sort_by_key(|group| group.rows_needed);
        let (mut of_slopes, mut of_sites) = (vec![0; plan.slopes()], vec![0; plan.sites()]);
        for (group, first) in groups.iter().zip((0..).step_by(LANES)) {
            let sensor = &plan.sensors[group.sensor];
            let (per_site, sites) = (sensor.geometry.per_site(), sensor.geometry.site_count());
            for (place, rank) in sensor.ranks_of(group.number).enumerate() {
                let site = sensor.geometry.order[rank] as usize;
                of_sites[sensor.sites.start + site] = (first + place) as u32;
                for part in 0..per_site {
                    of_slopes[sensor.columns.start + part * sites + site] =
                        (first + per_site * place + part) as u32;
                }
            }
        }
        Self { groups, of_slopes, of_sites }
    }

    /// How many groups are complete once so many common rows have landed.
    pub fn groups_ready(&self, rows: usize) -> usize {
        self.groups.partition_point(|group| group.rows_needed <= rows)
    }

    /// The slope that feeds each column, or `None` in the padding.
    pub fn slopes(&self) -> Vec<Option<usize>> {
        let mut slopes = vec![None; self.groups.len() * LANES];
        self.of_slopes.iter().enumerate().for_each(|(slope, &column)| slopes[column as usize] = Some(slope));
        slopes
    }
}

/// Whether two plans' sensors have the very same sites, so that their columns are in the same order.
pub fn have_same_sites(a: &Plan, b: &Plan) -> bool {
    a.sensors.iter().zip(b.sensors.iter()).all(|(a, b)| std::sync::Arc::ptr_eq(&a.geometry, &b.geometry))
}
