//! The actuators that the loop does not move by themselves: they stay at the flat, or follow others.

use strehl_linalg::{Dense, dot};

use super::{Interaction, require_places};
use crate::config::Slave;
use crate::error::Result;

/// An actuator is not seen if its response is under this fraction of a strong one's.
const UNSEEN_RATIO: f64 = 0.03;

pub struct Followers {
    pub actuators: usize,
    /// The actuators that the sensor does not see, although the rig drives them.
    pub unseen: Vec<usize>,
    /// All the followers. A master that is itself a slave comes before its own slaves. A slave without
    /// masters stays at the flat.
    slaves: Vec<Slave>,
}

impl Followers {
    /// Collects the rig's dead and slaved actuators and, if `slave_unseen`, those that the sensor does not
    /// see.
    pub fn choose(interaction: &Interaction, slave_unseen: bool) -> Result<Self> {
        let Interaction { responses, dead, places, .. } = interaction;
        let actuators = responses.rows();
        let strength = |actuator| dot(responses.row(actuator), responses.row(actuator)).sqrt();
        let mut strengths: Vec<f64> = (0..actuators).map(strength).collect();
        strengths.sort_by(f64::total_cmp);
        let least = UNSEEN_RATIO * strengths[actuators * 9 / 10];

        let held = dead.iter().map(|&actuator| Slave { actuator, masters: Vec::new() });
        let mut slaves: Vec<Slave> = held.chain(interaction.slaves.iter().cloned()).collect();
        let unseen: Vec<usize> = (0..actuators)
            .filter(|actuator| strength(*actuator) <= least || interaction.unseen.contains(actuator))
            .filter(|&actuator| slaves.iter().all(|slave| slave.actuator != actuator))
            .collect();
        if slave_unseen && !unseen.is_empty() {
            let places = require_places(places, "slaving")?;
            let masters = places.without(slaves.iter().map(|slave| slave.actuator).chain(unseen.clone()));
            let enslave = |&actuator: &usize| Slave {
                actuator,
                masters: places.of(actuator).map_or(Vec::new(), |place| masters.nearest(place)),
            };
            slaves.splice(..0, unseen.iter().map(enslave));
        }
        Ok(Self { actuators, unseen, slaves })
    }

    pub fn all(&self) -> impl Iterator<Item = usize> {
        self.slaves.iter().map(|slave| slave.actuator)
    }

    /// The unseen actuators that were given masters.
    pub fn slaved_here(&self) -> Vec<usize> {
        let following = self.slaves.iter().filter(|slave| !slave.masters.is_empty());
        following.map(|slave| slave.actuator).filter(|actuator| self.unseen.contains(actuator)).collect()
    }

    /// Shares each follower's row among its masters, and sets it to zero. `rows` has one row for each
    /// actuator.
    pub fn fold(&self, rows: &mut Dense) {
        for Slave { actuator, masters } in self.slaves.iter().rev() {
            let shared: Vec<f64> =
                rows.row(*actuator).iter().map(|value| value / masters.len() as f64).collect();
            for &master in masters {
                rows.row_mut(master).iter_mut().zip(&shared).for_each(|(value, share)| *value += share);
            }
            rows.row_mut(*actuator).fill(0.0);
        }
    }

    /// Puts the followers at zero in each shape.
    pub fn hold(&self, shapes: &mut Dense) {
        (0..shapes.rows())
            .for_each(|shape| self.all().for_each(|actuator| shapes.row_mut(shape)[actuator] = 0.0));
    }

    /// Puts each follower at the mean of its masters in each shape.
    pub fn follow(&self, shapes: &mut Dense) {
        for shape in 0..shapes.rows() {
            let shape = shapes.row_mut(shape);
            for Slave { actuator, masters } in &self.slaves {
                shape[*actuator] =
                    masters.iter().fold(0.0, |mean, &master| mean + shape[master] / masters.len() as f64);
            }
        }
    }
}
