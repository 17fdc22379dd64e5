//! What the mirror may be asked to do.

use std::sync::Arc;

use super::arrays::{load_rows, load_values};
use super::pairs::{PairIndex, neighbours};
use super::{ActuatorMap, UNLIMITED};
use crate::config::{MirrorConfig, Slave, Values, checksum, key};
use crate::error::{About, Error, Result, ensure};

/// The guard takes a command in blocks of this many actuators.
pub const BLOCK_ACTUATORS: usize = 256;

/// The limits on the summed command, with the two shapes that are known to meet them.
///
/// Together they allow a convex set of shapes: the straight way between two allowed shapes is allowed.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub flat: Vec<f32>,
    /// Where the mirror is parked.
    pub safe: Vec<f32>,
    pub min: Vec<f32>,
    pub max: Vec<f32>,
    /// For each block of actuators, the highest `min` and the lowest `max`.
    pub common_ranges: Vec<[f32; 2]>,
    /// The largest change of one actuator from one command to the next.
    pub slew: f32,
    /// The largest change of one actuator in one frame of a ramp.
    pub ramp: f32,
    /// The largest difference within any of `pairs`.
    pub neighbour: f64,
    /// The pairs of neighbouring actuators. It is empty without a neighbour limit.
    pub pairs: Vec<[u32; 2]>,
    pub pair_index: Arc<PairIndex>,
    /// The largest sum of magnitudes over all actuators.
    pub stroke: Option<f64>,
    pub dead: Vec<usize>,
    pub slaves: Vec<Slave>,
    pub positions: Option<Vec<[f32; 2]>>,
    pub map: Option<ActuatorMap>,
    /// A checksum of the keys that say what a command does to the device.
    pub coding: u32,
}

/// The nearest f32 that is not above `value`, so that rounding never widens a limit.
#[inline(always)]
pub fn at_most(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) > value { nearest.next_down() } else { nearest }
}

fn coding(mirror: &MirrorConfig) -> u32 {
    let channels = mirror.channel_map.as_deref().and_then(|map| checksum(map).ok()).unwrap_or_default();
    let [low, high] = mirror.scale.unwrap_or_default();
    crc32fast::hash(format!("{} {channels} {low} {high}", mirror.square_root).as_bytes())
}

impl Limits {
    /// Loads and checks the limits. `positions` is used unless `mirror.positions` or `mirror.map` names a
    /// file.
    pub fn load(mirror: &MirrorConfig, actuators: usize, positions: Option<Vec<[f32; 2]>>) -> Result<Self> {
        let map = ActuatorMap::load(mirror)?;
        let positions = map.as_ref().map(ActuatorMap::positions).or(positions);
        Self::on_map(mirror, map, actuators, positions)
    }

    /// Does what [`load`](Self::load) does, with `mirror.map` already read. `positions` is used unless
    /// `mirror.positions` names a file.
    pub(super) fn on_map(
        mirror: &MirrorConfig,
        map: Option<ActuatorMap>,
        actuators: usize,
        positions: Option<Vec<[f32; 2]>>,
    ) -> Result<Self> {
        let mapped = map.as_ref().map_or(actuators, |map| map.cells.len());
        ensure!(mapped == actuators, "mirror.map has {mapped} actuators, but the mirror has {actuators}");
        let values = |key, values: &Option<Values>, default: f32| match (values, &map) {
            (Some(values), Some(map)) => map.load_values(key, values),
            (Some(values), None) => load_values(key, values, &[actuators]),
            (None, _) => Ok(vec![default; actuators]),
        };
        let is_listed = |actuator: &usize| {
            mirror.dead.contains(actuator) || mirror.slaves.iter().any(|slave| slave.actuator == *actuator)
        };
        let struck_out = map.as_ref().and_then(|map| map.dead).filter(|actuator| !is_listed(actuator));
        let positions = match &mirror.positions {
            Some(path) => {
                let rows = load_rows::<2>(key::mirror::positions.name, path, usize::from(u16::MAX) + 1)?;
                ensure!(
                    rows.len() == actuators,
                    "mirror.positions has {} rows, but there are {actuators} actuators",
                    rows.len()
                );
                Some(rows.iter().map(|row| row.map(|value| value as f32)).collect())
            }
            None => positions.filter(|positions| positions.len() == actuators),
        };
        let pairs = match (mirror.neighbour, &positions) {
            (None, _) => Vec::new(),
            (Some(_), Some(positions)) => neighbours(positions, mirror.neighbour_radius)?,
            (Some(_), None) => {
                return Err(Error::new(
                    "mirror.neighbour is set, but the rig does not say where the actuators are",
                )
                .help("set mirror.map, or mirror.positions to a file of [actuators, 2]"));
            }
        };
        let flat = values(key::mirror::flat.name, &mirror.flat, 0.0)?;
        let slew = mirror.slew.map_or(UNLIMITED, at_most);
        let min = values(key::mirror::min.name, &mirror.min, -UNLIMITED)?;
        let max = values(key::mirror::max.name, &mirror.max, UNLIMITED)?;
        let common_range = |(min, max): (&[f32], &[f32])| {
            [min.iter().copied().fold(f32::MIN, f32::max), max.iter().copied().fold(f32::MAX, f32::min)]
        };
        let limits = Self {
            safe: if mirror.safe.is_some() || mirror.reset_on_exit {
                values(key::mirror::safe.name, &mirror.safe, 0.0)?
            } else {
                flat.clone()
            },
            flat,
            common_ranges: min
                .chunks(BLOCK_ACTUATORS)
                .zip(max.chunks(BLOCK_ACTUATORS))
                .map(common_range)
                .collect(),
            min,
            max,
            slew,
            ramp: mirror.ramp.map_or(slew, at_most).min(slew),
            neighbour: mirror.neighbour.unwrap_or(f64::INFINITY),
            pair_index: Arc::new(PairIndex::new(&pairs, actuators)),
            pairs,
            stroke: mirror.stroke,
            dead: mirror.dead.iter().copied().chain(struck_out).collect(),
            slaves: mirror.slaves.clone(),
            positions,
            map,
            coding: coding(mirror),
        };
        if mirror.reset_on_exit {
            limits.check_reset()?;
        }
        limits.check()?;
        Ok(limits)
    }

    /// A vendor's reset jumps to zero, so parking must have brought the mirror there.
    fn check_reset(&self) -> Result<()> {
        const HELP: &str =
            "the reset jumps to zero; without mirror.reset_on_exit the mirror is left at mirror.safe";
        ensure!(
            self.safe.iter().all(|&value| value == 0.0),
            "with mirror.reset_on_exit, mirror.safe must be 0"; "{HELP}"
        );
        ensure!(
            self.out_of_range(&self.safe).is_none(),
            "mirror.reset_on_exit needs 0 to lie within mirror.min and mirror.max"; "{HELP}"
        );
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let actuators = self.flat.len();
        for (actuator, (min, max)) in self.min.iter().zip(&self.max).enumerate() {
            ensure!(min <= max, "mirror.min ({min}) is above mirror.max ({max}) for actuator {actuator}");
        }
        let mut taken = vec![false; actuators];
        let followers = self.slaves.iter().map(|slave| (key::mirror::slaves.name, slave.actuator));
        for (key, actuator) in self.dead.iter().map(|&dead| (key::mirror::dead.name, dead)).chain(followers) {
            ensure!(
                actuator < actuators,
                "{key} names actuator {actuator}, but they run from 0 to {}",
                actuators - 1
            );
            ensure!(!taken[actuator], "{key} names actuator {actuator}, which is already dead or slaved");
            taken[actuator] = true;
        }
        for Slave { actuator, masters } in &self.slaves {
            ensure!(
                !masters.is_empty() && masters.iter().all(|&master| taken.get(master) == Some(&false)),
                "mirror.slaves gives actuator {actuator} the masters {masters:?}";
                "list one or more of the {actuators} actuators, none of them dead or slaved"
            );
        }
        self.admit(&self.flat).about("mirror.flat breaks the limits")?;
        self.admit(&self.safe).about("mirror.safe breaks the limits")?;
        // A step that single precision cannot take would leave a ramp standing for ever.
        let bounds = self.min.iter().chain(&self.max).filter(|bound| bound.abs() < UNLIMITED);
        let largest =
            bounds.chain(&self.flat).chain(&self.safe).fold(0.0, |largest, value| value.abs().max(largest));
        ensure!(
            self.ramp >= 1e-6 * largest,
            "mirror.slew and mirror.ramp must be at least a millionth of the largest command, {largest}"
        );
        Ok(())
    }

    /// Whether the loop moves each actuator by itself: it is neither dead nor slaved.
    pub fn driven(&self) -> Vec<bool> {
        let mut driven = vec![true; self.flat.len()];
        self.followers().for_each(|actuator| driven[actuator] = false);
        driven
    }

    /// The dead and the slaved actuators.
    pub fn followers(&self) -> impl Iterator<Item = usize> {
        self.dead.iter().copied().chain(self.slaves.iter().map(|slave| slave.actuator))
    }

    /// Where each dead or slaved actuator belongs in `command`. A dead one stays at `flat`, and a slave moves from
    /// there by the mean of its masters' moves.
    pub fn followed(&self, command: &[f32], flat: &[f32]) -> impl Iterator<Item = (usize, f32)> {
        let slaved = self.slaves.iter().map(|Slave { actuator, masters }| {
            let moved: f32 = masters.iter().map(|&master| command[master] - flat[master]).sum();
            (*actuator, flat[*actuator] + moved / masters.len() as f32)
        });
        self.dead.iter().map(|&dead| (dead, flat[dead])).chain(slaved)
    }

    /// Puts the dead and the slaved actuators where they belong.
    pub fn enslave(&self, command: &mut [f32], flat: &[f32]) {
        let followed: Vec<_> = self.followed(command, flat).collect();
        followed.into_iter().for_each(|(actuator, value)| command[actuator] = value);
    }

    fn out_of_range(&self, shape: &[f32]) -> Option<usize> {
        (0..shape.len()).find(|&i| !(self.min[i]..=self.max[i]).contains(&shape[i]))
    }

    fn too_steep(&self, shape: &[f32]) -> Option<[u32; 2]> {
        self.pairs.iter().copied().find(|&pair| difference(shape, pair).abs() > self.neighbour)
    }

    /// Whether the mirror may stand in `shape`. Allocates nothing.
    pub fn allows(&self, shape: &[f32]) -> bool {
        let is_within_stroke = self.stroke.is_none_or(|limit| stroke(shape) <= limit);
        self.out_of_range(shape).is_none() && self.too_steep(shape).is_none() && is_within_stroke
    }

    /// Checks what [`allows`](Self::allows) does, and fails with the reason if the shape is not allowed.
    pub fn admit(&self, shape: &[f32]) -> Result<()> {
        if let Some(i) = self.out_of_range(shape) {
            let (value, min, max) = (shape[i], self.min[i], self.max[i]);
            return Err(Error::new(format!(
                "actuator {i} is at {value:?}, outside mirror.min to mirror.max ({min:?} to {max:?})"
            )));
        }
        if let Some(pair @ [a, b]) = self.too_steep(shape) {
            let (apart, limit) = (difference(shape, pair).abs() as f32, self.neighbour);
            return Err(Error::new(format!(
                "actuators {a} and {b} differ by {apart}, over mirror.neighbour ({limit})"
            )));
        }
        let (total, limit) = (stroke(shape), self.stroke.unwrap_or(f64::INFINITY));
        ensure!(total <= limit, "the total stroke is {}, over mirror.stroke ({limit})", total as f32);
        Ok(())
    }

    /// The largest fraction of the step `from` an allowed shape `to` another that keeps the neighbour
    /// and stroke limits, but for rounding.
    pub fn fraction_allowed(&self, from: &[f32], to: &[f32]) -> f64 {
        let mut fraction = 1f64;
        for &pair in &self.pairs {
            let (start, end) = (difference(from, pair), difference(to, pair));
            if end.abs() > self.neighbour {
                fraction = fraction.min((self.neighbour.copysign(end) - start) / (end - start));
            }
        }
        let Some(limit) = self.stroke else { return fraction };
        // The stroke is convex and piecewise linear in the fraction, so Newton's steps from above
        // never pass the answer, and end on it.
        for _ in 0..16 {
            let (total, slope) = from.iter().zip(to).fold((0.0, 0.0), |(total, slope), (&from, &to)| {
                let step = f64::from(to) - f64::from(from);
                let value = f64::from(from) + fraction * step;
                (total + value.abs(), slope + step * value.signum())
            });
            if total <= limit * (1.0 + 1e-12) || slope <= 0.0 {
                break;
            }
            fraction = (fraction - (total - limit) / slope).max(0.0);
        }
        fraction
    }
}

fn difference(shape: &[f32], [a, b]: [u32; 2]) -> f64 {
    f64::from(shape[a as usize]) - f64::from(shape[b as usize])
}

fn stroke(shape: &[f32]) -> f64 {
    shape.iter().map(|value| f64::from(value.abs())).sum()
}
