//! Where the actuators are.

use strehl_linalg::Dense;

use super::Geometry;
use crate::error::{Result, ensure};
use crate::sorting::Sort;

/// An actuator counts as a neighbour if it is within this many times the distance of the nearest one.
const NEIGHBOUR_RATIO: f64 = 1.2;

pub type Place = [f64; 2];

/// x and y of each actuator, in any unit, where that is known.
#[derive(Clone, Debug)]
pub struct Places(Vec<Option<Place>>);

pub fn distance([ax, ay]: Place, [bx, by]: Place) -> f64 {
    ((ax - bx).powi(2) + (ay - by).powi(2)).sqrt()
}

impl Places {
    pub fn given(positions: &[[f32; 2]]) -> Self {
        Self(positions.iter().map(|position| Some(position.map(f64::from))).collect())
    }

    pub fn new(places: Vec<Option<Place>>) -> Self {
        Self(places)
    }

    /// Estimates each actuator's place, in pixels, as the middle of the sites that respond most to it. An
    /// actuator at the edge seems to lie further in than it does. An `unseen` actuator is put midway between
    /// the two with the adjacent numbers, if those are about two pitches apart or less.
    pub fn estimate(responses: &Dense, geometry: &Geometry, unseen: &[usize]) -> Self {
        let sites = geometry.site_places();
        let locate = |actuator: usize| {
            let mut energies = vec![0.0; sites.len()];
            for signals in responses.row(actuator).chunks(sites.len()) {
                energies.iter_mut().zip(signals).for_each(|(energy, signal)| *energy += signal * signal);
            }
            let floor = 0.25 * energies.iter().copied().fold(0.0, f64::max);
            let weighted = energies.iter().map(|energy| (energy - floor).max(0.0)).zip(&sites);
            let [total, x, y] = weighted.fold([0.0; 3], |[total, x, y], (weight, site)| {
                [total + weight, x + weight * site[0], y + weight * site[1]]
            });
            (total > 0.0 && !unseen.contains(&actuator)).then(|| [x / total, y / total])
        };
        let seen = Self((0..responses.rows()).map(locate).collect());
        let pitch = seen.pitch();
        let between = |actuator: usize| {
            let (before, after) = (seen.of(actuator.checked_sub(1)?)?, seen.of(actuator + 1)?);
            (distance(before, after) < 2.5 * pitch)
                .then(|| [0, 1].map(|axis| (before[axis] + after[axis]) / 2.0))
        };
        Self((0..seen.len()).map(|actuator| seen.of(actuator).or_else(|| between(actuator))).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn of(&self, actuator: usize) -> Option<Place> {
        *self.0.get(actuator)?
    }

    /// Returns the number and the place of each actuator whose place is known.
    pub fn known(&self) -> impl Iterator<Item = (usize, Place)> + Clone {
        self.0.iter().enumerate().filter_map(|(actuator, place)| Some((actuator, (*place)?)))
    }

    pub fn without(&self, actuators: impl IntoIterator<Item = usize>) -> Self {
        let mut places = self.clone();
        actuators.into_iter().for_each(|actuator| places.0[actuator] = None);
        places
    }

    /// Lays several mirrors' places side by side, each in its own pitches, with a gap between them.
    pub fn side_by_side(mirrors: impl IntoIterator<Item = Self>) -> Self {
        let (mut all, mut left) = (Vec::new(), 0.0);
        for own in mirrors {
            let ([x, y], pitch) =
                (own.centre(), Some(own.pitch()).filter(|pitch| pitch.is_normal()).unwrap_or(1.0));
            let reach = own.known().map(|(_, place)| (place[0] - x).abs() / pitch).fold(0.0, f64::max);
            all.extend(own.0.iter().map(|place| {
                place.map(|place| [left + reach + (place[0] - x) / pitch, (place[1] - y) / pitch])
            }));
            left += 2.0 * reach + 4.0;
        }
        Self(all)
    }

    /// Places that fill a square in the order of their numbers.
    pub fn in_rows(count: usize) -> Self {
        let across = (count - 1).isqrt() + 1;
        Self((0..count).map(|index| Some([(index % across) as f64, (index / across) as f64])).collect())
    }

    /// Returns the middle of the actuators' bounding box.
    pub fn centre(&self) -> Place {
        [0, 1].map(|axis| {
            let along = self.known().map(|(_, place)| place[axis]);
            (along.clone().fold(f64::MAX, f64::min) + along.fold(f64::MIN, f64::max)) / 2.0
        })
    }

    /// Returns the median distance from an actuator to its nearest neighbour.
    pub fn pitch(&self) -> f64 {
        const SAMPLES: usize = 101;
        let gap = |(actuator, place)| {
            let others = self.known().filter(|&(other, _)| other != actuator);
            others.map(|(_, other)| distance(place, other)).fold(f64::INFINITY, f64::min)
        };
        let mut gaps: Vec<f64> = self.known().step_by(self.len().div_ceil(SAMPLES)).map(gap).collect();
        gaps.sort_by(f64::total_cmp);
        gaps.get(gaps.len() / 2).copied().unwrap_or(f64::INFINITY)
    }

    /// The mean distance between neighbours. Unlike the nearest, it is not shortened by rounding to whole pixels.
    pub fn mean_pitch(&self) -> f64 {
        let reach = 1.25 * self.pitch();
        let sampled = self.known().step_by(self.len().div_ceil(200));
        let gaps = sampled.flat_map(|(_, from)| self.known().map(move |(_, to)| distance(from, to)));
        let near: Vec<_> = gaps.filter(|&gap| gap > 0.0 && gap < reach).collect();
        near.iter().sum::<f64>() / near.len() as f64
    }

    fn within(&self, radius: f64, place: Place) -> impl Iterator<Item = (usize, f64)> {
        let all = self.known().map(move |(actuator, other)| (actuator, distance(place, other)));
        all.filter(move |&(_, apart)| apart <= radius)
    }

    /// Returns the actuator nearest to `place`, and those that are hardly further from it.
    pub fn nearest(&self, place: Place) -> Vec<usize> {
        let least = self.within(f64::INFINITY, place).map(|(_, apart)| apart).fold(f64::INFINITY, f64::min);
        self.within(NEIGHBOUR_RATIO * least, place).map(|(actuator, _)| actuator).collect()
    }

    /// Returns the waffle pattern, a chequerboard of 1 and -1. From the centre outwards, each actuator takes
    /// the sign opposite to its neighbours', with most weight on the nearest, so the grid may be rotated or a
    /// little distorted.
    pub fn waffle(&self) -> Result<Vec<f64>> {
        let (centre, pitch) = (self.centre(), self.pitch());
        let mut outwards: Vec<_> = self.known().collect();
        outwards.order_by(|a, b| distance(a.1, centre).total_cmp(&distance(b.1, centre)));
        let mut signs = vec![0.0; self.len()];
        let (mut pairs, mut alike) = (0, 0);
        for (actuator, place) in outwards {
            let signed = |radius| self.within(radius, place).filter(|&(other, _)| signs[other] != 0.0);
            let near: Vec<_> = signed(NEIGHBOUR_RATIO * pitch).collect();
            let vote: f64 =
                near.iter().map(|&(other, apart)| signs[other] / (0.1 + apart / pitch).powi(4)).sum();
            // For an actuator without such neighbours, the number of grid steps to the nearest one that has a
            // sign decides.
            let across = || {
                let (other, apart) = signed(f64::INFINITY).min_by(|a, b| a.1.total_cmp(&b.1))?;
                Some(if (apart / pitch).powi(2).round() % 2.0 == 0.0 { signs[other] } else { -signs[other] })
            };
            let sign = if near.is_empty() { across().unwrap_or(1.0) } else { -vote.signum() };
            pairs += near.len();
            alike += near.iter().filter(|&&(other, _)| signs[other] == sign).count();
            signs[actuator] = sign;
        }
        ensure!(
            pairs > 0 && 5 * alike < pairs,
            "the actuators do not lie on a square grid, so the mirror has no waffle to remove"
        );
        Ok(signs)
    }
}
