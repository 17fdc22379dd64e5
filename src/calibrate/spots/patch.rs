//! Peaks that lie on one lattice, gathered from neighbour to neighbour so that an aberration may bend the rows.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::lattice::{Lattice, Node, block};
use super::peaks::{Peak, Peaks};
use crate::calibrate::image::{Point, median};

/// How far a spot may lie from where its neighbours say, in pitches.
pub const TOLERANCE: f64 = 0.27;
/// How many nodes the patch may jump over a gap, such as a spider's shadow.
const WIDEST_GAP: i32 = 3;

#[derive(Clone, Debug)]
pub struct Patch {
    pub lattice: Lattice,
    pub spots: BTreeMap<Node, Peak>,
}

impl Patch {
    pub fn refit(&mut self) {
        self.lattice = self.lattice.fitted(self.spots.iter().map(|(&node, peak)| (node, peak.place)));
    }

    /// The mean displacement from the lattice of the spots within `reach` nodes, if there are any.
    pub fn mean_displacement(&self, node: Node, reach: i32) -> Option<Point> {
        let displacement = |node| Some(self.spots.get(&node)?.place - self.lattice.place(node));
        let displacements = block(node, reach).filter_map(displacement);
        let (sum, count) =
            displacements.fold((Point::ZERO, 0.0), |(sum, count), one| (sum + one, count + 1.0));
        (count > 0.0).then(|| sum / count)
    }

    /// The strongest peak about where a node's spot should be.
    pub fn peak_for(&self, node: Node, peaks: &Peaks, least: f64) -> Option<Peak> {
        let expected = self.lattice.place(node)
            + (1..=WIDEST_GAP).find_map(|reach| self.mean_displacement(node, reach))?;
        let rank = peaks.near(expected, TOLERANCE * self.lattice.pitch_px(), least).min()?;
        Some(peaks.all[rank])
    }

    /// Adds every peak of at least the strength `least` that continues the lattice. It gives up if
    /// `is_promising` returns false, which is checked whenever the patch has doubled.
    pub fn grow(&mut self, peaks: &Peaks, least: f64, is_promising: impl Fn(&Self) -> bool) {
        let symmetry = self.lattice.symmetry;
        let mut queue: VecDeque<_> = self.spots.keys().flat_map(|&node| symmetry.neighbours(node)).collect();
        let (mut next_fit, mut count_at_last_gap) = (self.spots.len() + 4, 0);
        loop {
            while let Some(node) = queue.pop_front() {
                if self.spots.contains_key(&node) {
                    continue;
                }
                let Some(peak) = self.peak_for(node, peaks, least) else { continue };
                self.spots.insert(node, peak);
                queue.extend(symmetry.neighbours(node));
                if self.spots.len() >= next_fit {
                    next_fit *= 2;
                    self.refit();
                    if !is_promising(self) {
                        return;
                    }
                }
            }
            self.refit();
            if self.spots.len() == count_at_last_gap || self.spots.len() < 6 || !is_promising(self) {
                return;
            }
            count_at_last_gap = self.spots.len();
            let rim = self.spots.keys().filter(|&&node| !self.is_surrounded(node));
            queue.extend(rim.flat_map(|&node| block(node, WIDEST_GAP)).collect::<BTreeSet<_>>());
        }
    }

    /// Keeps the spots for which `is_kept` holds. Each is judged against the patch as it was before any was
    /// removed.
    pub fn keep(&mut self, is_kept: impl Fn(&Self, Node, &Peak) -> bool) {
        let before = self.clone();
        self.spots.retain(|&node, peak| is_kept(&before, node, peak));
    }

    pub fn neighbours(&self, node: Node) -> usize {
        self.lattice.symmetry.neighbours(node).filter(|other| self.spots.contains_key(other)).count()
    }

    pub fn is_surrounded(&self, node: Node) -> bool {
        self.lattice.symmetry.neighbours(node).all(|other| self.spots.contains_key(&other))
    }

    /// The share of the spots' neighbours that are spots too.
    pub fn fullness(&self) -> f64 {
        let possible = self.spots.len() * self.lattice.symmetry.neighbours([0, 0]).len();
        self.spots.keys().map(|&node| self.neighbours(node)).sum::<usize>() as f64 / possible as f64
    }

    pub fn typical_strength(&self) -> f64 {
        median(self.spots.values().map(|peak| peak.strength))
    }

    /// The RMS distance of the spots from the lattice.
    pub fn residual_px(&self) -> f64 {
        let squares =
            self.spots.iter().map(|(&node, peak)| (peak.place - self.lattice.place(node)).norm_sqr());
        (squares.sum::<f64>() / self.spots.len() as f64).sqrt()
    }

    /// Returns the mean number, per spot, of other peaks in its cell that have at least `share` of its
    /// strength.
    pub fn extra_peaks(&self, peaks: &Peaks, share: f64) -> f64 {
        // The radius reaches the corners of a square cell.
        let radius_px = 0.75 * self.lattice.pitch_px();
        let mut extra_peaks = BTreeSet::new();
        for peak in self.spots.values() {
            let is_off_lattice = |&rank: &usize| {
                let place = peaks.all[rank].place;
                let owners = block(self.lattice.nearest(place), 1).filter_map(|node| self.spots.get(&node));
                !owners.into_iter().any(|owner| owner.place == place)
            };
            let others = peaks.near(peak.place, radius_px, share * peak.strength);
            extra_peaks
                .extend(others.filter(|&rank| peaks.all[rank].place != peak.place).filter(is_off_lattice));
        }
        extra_peaks.len() as f64 / self.spots.len() as f64
    }
}
