//! Decides which nodes of a known lattice have a lit spot, and makes the lattice's final fit to those spots.

use std::f64::consts::PI;

use super::lattice::Node;
use super::patch::{Patch, TOLERANCE};
use super::peaks::{Octaves, Peak, Peaks};
use super::search::LatticeCandidate;
use crate::calibrate::image::{Image, Point, median, quantile};

/// The chance that noise puts a spot on a dark node.
const FALSE_ALARMS: f64 = 0.01;
/// A peak with this many times the median spot's contrast is a hot pixel or a cosmic ray.
pub const SPIKE_CONTRAST: f64 = 4.0;

pub struct SpotSelection {
    pub lit: Patch,
    /// Spots that are there, but have too little light.
    pub dim: Vec<Node>,
    /// How far from its middle a spot has light.
    pub radius_px: f64,
}

/// Selects the lit spots. `least_flux` is a share of the median spot's flux.
pub fn select(octaves: &Octaves, candidate: &LatticeCandidate, least_flux: f64) -> SpotSelection {
    let LatticeCandidate { patch: seen, scale_px } = candidate;
    // A wider filter weighs flux more than sharpness, as long as it stays clear of the next spot.
    let scale_px = (2.0 * scale_px).min(seen.lattice.pitch_px() / 7.0).max(*scale_px);
    let peaks = octaves.peaks(scale_px);
    let spots = seen.spots.keys().filter_map(|&node| Some((node, seen.peak_for(node, &peaks, 0.0)?)));
    let mut lit = Patch { lattice: seen.lattice, spots: spots.collect() };

    let seen_strength = lit.typical_strength();
    let noise = noise_strength(&lit, &peaks, octaves.frame()).min(0.5 * seen_strength);
    lit.grow(&peaks, noise.max(least_flux.min(0.1) / 2.0 * seen_strength), |_| true);
    let all: Vec<_> = lit.spots.iter().map(|(&node, peak)| (node, peak.strength)).collect();
    // Ghosts and diffraction spikes may outnumber the spots, so faint peaks are left out of the median.
    let typical = median(all.iter().map(|spot| spot.1).filter(|&strength| strength > 0.15 * seen_strength));
    let least = noise.max(least_flux * typical);
    lit.spots.retain(|_, peak| peak.strength >= least);
    let sharpness = |peak: &Peak| contrast(octaves.frame(), peak.place, scale_px);
    let spike_contrast = SPIKE_CONTRAST * median(lit.spots.values().map(sharpness));
    // A spike that is surrounded by spots is kept, because it has a spot beneath it.
    lit.keep(|patch, node, peak| patch.neighbours(node) > 4 || sharpness(peak) <= spike_contrast);
    lit.keep(|patch, node, _| patch.neighbours(node) > 0);
    let (radius_px, pitch_px) = (radius_px(octaves.frame(), &lit), lit.lattice.pitch_px());
    if radius_px > (0.25 * pitch_px).max(2.5) {
        // The filter reaches from a wide spot to its neighbours, which push those at the pupil's edge outward.
        lit.spots
            .values_mut()
            .for_each(|peak| peak.place = centroid(octaves.frame(), peak.place, pitch_px / 2.0));
    }
    fit_to_reliable_spots(&mut lit, octaves.frame());
    let dim =
        all.iter().filter(|spot| spot.1 < least && lit.neighbours(spot.0) > 0).map(|spot| spot.0).collect();
    SpotSelection { lit, dim, radius_px }
}

/// The pixels of a square that holds all within `reach_px` of a place, with their places.
fn pixels_near(frame: &Image, place: Point, reach_px: f64) -> impl Iterator<Item = (Point, f64)> + Clone {
    let span =
        move |at: f64, length: usize| (at - reach_px) as usize..((at + reach_px + 2.0) as usize).min(length);
    let pixel = move |x: usize, y: usize| (Point::new(x as f64, y as f64), f64::from(frame.at(x, y)));
    span(place.im, frame.height).flat_map(move |y| span(place.re, frame.width).map(move |x| pixel(x, y)))
}

/// The centre of gravity, within a disc, of the light that stands well above most of the disc's rim.
fn centroid(frame: &Image, start: Point, radius_px: f64) -> Point {
    let rim =
        (0..16).map(|turn| frame.between(start + Point::from_polar(radius_px, PI * f64::from(turn) / 8.0)));
    let floor = 0.8 * quantile(rim, 0.8) + 0.2 * frame.between(start);
    let disc = pixels_near(frame, start, radius_px).filter(|pixel| (pixel.0 - start).norm() < radius_px);
    let light = disc.map(|(place, value)| (place, (value - floor).max(0.0)));
    let total: f64 = light.clone().map(|pixel| pixel.1).sum();
    if total > 0.0 { light.map(|(place, value)| place * value).sum::<Point>() / total } else { start }
}

/// The range of the pixels within `reach_px` of a place.
pub fn contrast(frame: &Image, place: Point, reach_px: f64) -> f64 {
    let values = pixels_near(frame, place, reach_px).map(|pixel| pixel.1);
    values.clone().fold(f64::MIN, f64::max) - values.fold(f64::MAX, f64::min)
}

/// Returns the radius at which the median spot has fallen to a fifth of its height above the edge of its
/// cell.
fn radius_px(frame: &Image, patch: &Patch) -> f64 {
    let places = patch.spots.values().step_by(patch.spots.len() / 100 + 1).map(|peak| peak.place);
    let light = |radius_px: f64| {
        let ring =
            |place: Point| [Point::ONE, Point::I, -Point::ONE, -Point::I].map(|way| place + way * radius_px);
        median(places.clone().flat_map(ring).map(|place| frame.between(place)))
    };
    let edge_px = patch.lattice.pitch_px() / 2.0;
    let fifth = 0.2 * light(0.0) + 0.8 * light(edge_px);
    let mut radii = (1..50).map(|step| edge_px * f64::from(step) / 50.0);
    radii.find(|&radius_px| light(radius_px) < fifth).unwrap_or(edge_px)
}

/// Estimates the strength of the noise, as the strength that peaks between the nodes seldom reach.
fn noise_strength(patch: &Patch, peaks: &Peaks, frame: &Image) -> f64 {
    let lattice = &patch.lattice;
    let radius_px = TOLERANCE * lattice.pitch_px();
    let is_between = |peak: &&Peak| {
        let node = lattice.nearest(peak.place);
        (peak.place - lattice.place(node) - patch.mean_displacement(node, 1).unwrap_or_default()).norm()
            > radius_px
    };
    let chances =
        frame.pixels.len() as f64 * (1.0 / (PI * radius_px * radius_px) - 1.0 / lattice.cell_area());
    // The strongest few are skipped, because they may be cosmic rays or dust.
    let rank = 3 + (FALSE_ALARMS * chances) as usize;
    peaks.all.iter().filter(is_between).nth(rank).map_or(0.0, |peak| peak.strength)
}

/// Refits the lattice without the spots that the frame's edge cuts, and without those that lie far from their
/// nodes.
fn fit_to_reliable_spots(patch: &mut Patch, frame: &Image) {
    let margin = Point::new(0.4, 0.4) * patch.lattice.pitch_px();
    let mut reliable = patch.clone();
    reliable
        .spots
        .retain(|_, peak| frame.contains(peak.place - margin) && frame.contains(peak.place + margin));
    reliable.refit();
    let (lattice, far_px) = (reliable.lattice, 3.0 * reliable.residual_px());
    reliable.spots.retain(|&node, peak| (peak.place - lattice.place(node)).norm() <= far_px);
    reliable.refit();
    patch.lattice = reliable.lattice;
}
