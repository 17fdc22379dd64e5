//! Sorts actuators into groups that can be poked at once, because no window sees two of a group.
//!
//! How many groups there are depends on the width of an influence function, not on the size of the mirror.

use super::{Effort, Meter, Poker, Probe};
use crate::config::key;
use crate::error::{About, Result};
use crate::formats::reserve;
use crate::pipeline::{Limits, Plan};

/// For each actuator, the slopes that it can change.
pub struct Reach(Vec<Vec<usize>>);

impl Reach {
    /// `reached` lists the windows that each actuator affects by itself. A master also reaches the windows of
    /// its slaves.
    pub fn new(mut reached: Vec<Vec<usize>>, windows: usize, limits: &Limits) -> Self {
        for slave in &limits.slaves {
            let own = reached[slave.actuator].clone();
            slave.masters.iter().for_each(|&master| reached[master].extend(&own));
        }
        let slopes = |reached: Vec<usize>| reached.into_iter().flat_map(|x| [x, windows + x]).collect();
        Self(reached.into_iter().map(slopes).collect())
    }

    fn of(&self, actuator: usize) -> &[usize] {
        &self.0[actuator]
    }

    /// Puts each of `actuators` in the first group in which no other actuator changes any of its slopes.
    fn groups(&self, actuators: &[usize], slopes: usize) -> Vec<Vec<usize>> {
        let (mut groups, mut left) = (Vec::new(), actuators.to_vec());
        while !left.is_empty() {
            let mut taken = vec![false; slopes];
            let joins = |actuator: &mut usize| {
                let free = self.of(*actuator).iter().all(|&slope| !taken[slope]);
                if free {
                    self.of(*actuator).iter().for_each(|&slope| taken[slope] = true);
                }
                free
            };
            groups.push(left.extract_if(.., joins).collect());
        }
        groups
    }
}

impl Probe<'_> {
    /// Measures each actuator's response on a bench without noise, as `[actuators, slopes]`. A dead or slaved
    /// actuator's response is zero. If `reach` is given, actuators that are far apart are poked at once.
    pub fn responses(
        &mut self,
        plan: &Plan,
        amplitude: f32,
        reach: Option<&Reach>,
        progress: &mut dyn FnMut(),
    ) -> Result<Vec<f32>> {
        let (limits, mut meter, slopes) = (&plan.mirror().limits, Meter::new(plan)?, plan.slopes());
        let is_driven = limits.driven();
        let driven: Vec<_> = (0..plan.actuators()).filter(|&actuator| is_driven[actuator]).collect();
        // The stroke limit is on the sum over all actuators, so a group could break it where one does not.
        let groups = match reach.filter(|_| limits.stroke.is_none()) {
            Some(reach) => reach.groups(&driven, slopes),
            None => driven.iter().map(|&actuator| vec![actuator]).collect(),
        };
        let everywhere: Vec<_> = (0..slopes).collect();
        let mut responses = reserve(plan.actuators() * slopes)?;
        responses.resize(plan.actuators() * slopes, 0.0);
        limits.followers().for_each(|_| progress());
        for group in groups {
            let mut pattern = vec![0.0; plan.actuators()];
            group.iter().for_each(|&actuator| pattern[actuator] = 1.0);
            let once = Effort { frames: 1, repeats: 1 };
            let response =
                self.push_pull(&mut meter, &pattern, amplitude, once).about(key::calibration::poke.name)?;
            for &actuator in &group {
                for &slope in reach.map_or(&everywhere[..], |reach| reach.of(actuator)) {
                    responses[actuator * slopes + slope] = response.slopes[slope];
                }
                progress();
            }
        }
        Ok(responses)
    }
}
