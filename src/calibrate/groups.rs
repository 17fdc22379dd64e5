//! Sorts actuators into groups that can be poked at once, because no window sees two of a group.
//!
//! How many groups there are depends on the width of an influence function, not on the size of the mirror.

use crate::pipeline::Limits;

/// For each actuator, the slopes that it can change.
pub struct Reach(Vec<Vec<usize>>);

impl Reach {
    /// From the numbers of the windows that each actuator reaches by itself. A master also reaches those
    /// of its slaves.
    pub fn new(mut reached: Vec<Vec<usize>>, windows: usize, limits: &Limits) -> Self {
        for slave in &limits.slaves {
            let own = reached[slave.actuator].clone();
            slave.masters.iter().for_each(|&master| reached[master].extend(&own));
        }
        let slopes = |reached: Vec<usize>| reached.into_iter().flat_map(|x| [x, windows + x]).collect();
        Self(reached.into_iter().map(slopes).collect())
    }

    pub(super) fn of(&self, actuator: usize) -> &[usize] {
        &self.0[actuator]
    }

    /// Puts each of `actuators` in the first group that leaves all its slopes alone.
    pub(super) fn groups(&self, actuators: &[usize], slopes: usize) -> Vec<Vec<usize>> {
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
