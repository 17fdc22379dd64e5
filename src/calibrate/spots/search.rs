//! Finds a lattice of unknown pitch and spot size. At each scale, a peak and its nearest neighbour propose
//! one, and it must then be too full, too regular and too clean for chance. Every limit is a ratio.

use std::collections::HashSet;
use std::f64::consts::SQRT_2;

use super::SpotHints;
use super::lattice::{Lattice, Symmetry};
use super::patch::Patch;
use super::peaks::{Octaves, Peak, Peaks};
use crate::calibrate::image::{Image, Point, median, quantile};

pub const FINEST_SCALE_PX: f64 = 0.7;
/// A pattern with a smaller pitch than this is the detector's own, such as a colour filter.
pub const LEAST_PITCH_PX: f64 = 2.5;
pub const FEWEST_SPOTS: usize = 9;
/// The range of pitches that are looked for at a scale, in units of that scale.
const PITCHES: [f64; 2] = [3.0, 48.0];
/// Peaks are alike if the weaker has this share of the other's strength.
const SIMILAR_SHARE: f64 = 0.45;
/// Chance makes no patch with this many spots. A smaller patch must hold most of the frame's peaks of similar
/// strength.
const CONVINCING_SPOTS: usize = 36;

/// A lattice, and the scale at which it shows best.
pub struct LatticeCandidate {
    pub patch: Patch,
    pub scale_px: f64,
}

impl LatticeCandidate {
    /// Returns the patch's area times its contrast. Speckles within the spots and moiré across them score
    /// less than the spots do.
    pub fn weight(&self) -> f64 {
        self.patch.lattice.cell_area() * self.patch.spots.len() as f64 * self.patch.typical_strength()
    }
}

pub fn search(octaves: &Octaves, hints: &SpotHints) -> Option<LatticeCandidate> {
    let widest_pitch_px = octaves.frame().width.min(octaves.frame().height) as f64 / 2.0;
    let suits_hint = |scale_px: &f64| {
        hints.pitch_px.is_none_or(|pitch_px| (PITCHES[0]..PITCHES[1]).contains(&(pitch_px / scale_px)))
    };
    let scales = std::iter::successors(Some(FINEST_SCALE_PX), |scale_px| Some(scale_px * SQRT_2));
    let scales = scales.take_while(|scale_px| scale_px * PITCHES[0] < widest_pitch_px).filter(suits_hint);
    let candidates = scales.flat_map(|scale_px| {
        patches(&octaves.peaks(scale_px), hints)
            .into_iter()
            .map(move |patch| LatticeCandidate { patch, scale_px })
    });
    let candidates = candidates.filter(|candidate| has_spots(octaves.frame(), &candidate.patch));
    candidates.max_by(|a, b| a.weight().total_cmp(&b.weight()))
}

/// Whether the light falls away from the nodes in every direction. Pixels cut slanting stripes into beads
/// that form a lattice, but the light does not fall along such a stripe.
fn has_spots(frame: &Image, patch: &Patch) -> bool {
    let places = patch.spots.values().step_by(patch.spots.len() / 200 + 1).map(|peak| peak.place);
    let fall = |turn: i32| {
        let away = Point::from_polar(0.45 * patch.lattice.pitch_px(), f64::from(5 * turn).to_radians());
        let sides = |place| frame.between(place + away).midpoint(frame.between(place - away));
        median(places.clone().map(|place| frame.between(place) - sides(place)))
    };
    let falls: Vec<_> = (0..36).map(fall).collect();
    quantile(falls.iter().copied(), 0.0) > 0.3 * quantile(falls, 1.0)
}

fn patches(peaks: &Peaks, hints: &SpotHints) -> Vec<Patch> {
    let (mut found, mut taken) = (Vec::new(), HashSet::new());
    let key = |peak: &Peak| [peak.place.re.to_bits(), peak.place.im.to_bits()];
    // Each of the strongest peaks is tried as a seed, and then ever fewer of the weaker ones, because the
    // spots may rank below any number of defects.
    let ranks = std::iter::successors(Some(0), |rank| Some(rank + 1 + rank / 50));
    for seed in ranks.map_while(|rank| peaks.all.get(rank)) {
        if taken.contains(&key(seed)) {
            continue;
        }
        for lattice in proposals(seed, peaks, hints) {
            let mut patch = Patch { lattice, spots: [([0, 0], *seed)].into() };
            patch.grow(peaks, SIMILAR_SHARE * seed.strength, |patch| is_promising(patch, peaks, hints));
            // From a seed in the noise, a patch takes in noise along with the spots.
            let is_found = seed.strength > SIMILAR_SHARE * patch.typical_strength()
                && is_convincing(&patch, peaks, hints);
            if is_found || patch.spots.len() > 10 * CONVINCING_SPOTS {
                taken.extend(patch.spots.values().map(key));
            }
            if is_found {
                found.push(patch);
            }
        }
    }
    found
}

/// The lattices through a seed and its nearest neighbour of like strength.
fn proposals(seed: &Peak, peaks: &Peaks, hints: &SpotHints) -> Vec<Lattice> {
    let [least_px, most_px] = match hints.pitch_px {
        Some(pitch_px) => [0.8 * pitch_px, 1.2 * pitch_px],
        None => [0.0, PITCHES[1] * peaks.scale_px],
    };
    let steps = peaks
        .near(seed.place, most_px, SIMILAR_SHARE * seed.strength)
        .map(|rank| peaks.all[rank].place - seed.place);
    let step =
        steps.filter(|step| step.norm() > least_px).min_by(|a, b| a.norm_sqr().total_cmp(&b.norm_sqr()));
    let symmetries = [Symmetry::Square, Symmetry::Hexagonal].into_iter();
    let allowed = symmetries.filter(|&symmetry| hints.symmetry.is_none_or(|wanted| wanted == symmetry));
    allowed.filter_map(|symmetry| Some(Lattice::regular(symmetry, seed.place, step?))).collect()
}

fn is_promising(patch: &Patch, peaks: &Peaks, hints: &SpotHints) -> bool {
    // If the pitch was given, only extra peaks about as strong as the spots count against it.
    let extra_share = if hints.pitch_px.is_some() { 0.8 } else { SIMILAR_SHARE };
    patch.lattice.stretch() < 0.15
        && patch.fullness() > if patch.spots.len() < CONVINCING_SPOTS { 0.3 } else { 0.45 }
        && (patch.spots.len() < FEWEST_SPOTS || patch.extra_peaks(peaks, extra_share) < 0.6)
}

fn is_convincing(patch: &Patch, peaks: &Peaks, hints: &SpotHints) -> bool {
    let (count, lattice) = (patch.spots.len(), &patch.lattice);
    let pitch_px = lattice.pitch_px();
    if count < FEWEST_SPOTS || pitch_px < LEAST_PITCH_PX || lattice.stretch() > 0.1 {
        return false;
    }
    let is_unlikely = count >= CONVINCING_SPOTS && patch.fullness() > 0.6
        || 2 * count > peaks.count(SIMILAR_SHARE * patch.typical_strength())
            && patch.fullness() > 0.45
            && patch.residual_px()
                < 0.04 * pitch_px * count.min(CONVINCING_SPOTS) as f64 / FEWEST_SPOTS as f64;
    is_unlikely
        && is_promising(patch, peaks, hints)
        && hints.allow_pitch(pitch_px)
        && hints.allow_rotation(lattice)
}
