//! The telescope's pupil as the sensor sees it, with the mirror's actuators and surface in it.
//!
//! Places are in radii of the pupil, from its centre, along the x and y of the camera's frame.

use std::f64::consts::PI;

use strehl_linalg::{Dense, gram, product, solve};

use super::places::{Place, distance};
use super::{Geometry, Limits, Places};
use crate::config::SensorKind;
use crate::error::{Error, Result, ensure};
use crate::sorting::Sort;

/// The wavefront is sampled so many times in each pitch of the actuators.
const SAMPLES_PER_PITCH: f64 = 3.0;
/// An influence function ends where it falls below this.
const FAINTEST: f64 = 1e-4;

pub struct Pupil {
    sites: Vec<Place>,
    /// The distance between neighbouring sites.
    pub site_pitch: f64,
    pub actuators: Places,
    /// The distance between neighbouring actuators.
    pub pitch: f64,
}

/// Moves, turns and scales the mirror's own `positions` onto the places at which the sensor sees its actuators.
/// An actuator at a rim seems to lie further from it than it does, so the fit is repeated on the better half.
fn register(positions: &[[f32; 2]], seen: &Places) -> Result<Places> {
    let own = Places::given(positions);
    let (middle, pitch) = (own.centre(), own.pitch());
    let terms = |actuator: usize| {
        let [x, y] = positions[actuator].map(f64::from);
        [(x - middle[0]) / pitch, (y - middle[1]) / pitch, 1.0]
    };
    let all = Dense::new((0..positions.len()).flat_map(terms).collect(), 3);
    // The first half is that nearest to the pupil's centre.
    let (mut ranked, mut fitted): (Vec<_>, _) = (seen.known().collect(), Dense::zeros(positions.len(), 2));
    let miss = |fitted: &Dense, &(actuator, place): &(usize, Place)| {
        distance([fitted.row(actuator)[0], fitted.row(actuator)[1]], place)
    };
    ranked.order_by(|a, b| miss(&fitted, a).total_cmp(&miss(&fitted, b)));
    for _ in 0..4 {
        let kept = &ranked[..ranked.len().div_ceil(2)];
        let from = Dense::new(kept.iter().flat_map(|&(actuator, _)| terms(actuator)).collect(), 3);
        let to = Dense::new(kept.iter().flat_map(|&(_, place)| place).collect(), 2);
        let map = solve(gram(from.t()), product(to.t(), from.view()))
            .map_err(|_| Error::new("the sensor sees too few actuators to place the mirror in the pupil"))?;
        fitted = product(all.view(), map.t());
        ranked.order_by(|a, b| miss(&fitted, a).total_cmp(&miss(&fitted, b)));
    }
    Ok(Places::new(fitted.values().chunks(2).map(|place| Some([place[0], place[1]])).collect()))
}

impl Pupil {
    /// `interaction` is `[slopes, actuators]`. The pupil is the circle that the sites just fill.
    pub fn of(geometry: &Geometry, limits: &Limits, interaction: &[f32]) -> Result<Self> {
        ensure!(
            geometry.kind() != SensorKind::Pixels,
            "a sensor of raw pixels does not show where the pupil is"
        );
        let (sites_px, actuators) = (geometry.site_places(), limits.flat.len());
        ensure!(
            sites_px.len() >= 12 && actuators >= 12,
            "a wavefront needs 12 sites and 12 actuators at least"
        );
        let site_pitch_px = Places::new(sites_px.iter().copied().map(Some).collect()).mean_pitch();
        let centre =
            [0, 1].map(|axis| sites_px.iter().map(|site| site[axis]).sum::<f64>() / sites_px.len() as f64);
        let width_px = |degrees: u32| {
            let (sine, cosine) = (f64::from(degrees) * PI / 180.0).sin_cos();
            let along = sites_px.iter().map(|[x, y]| x * cosine + y * sine);
            along.clone().fold(f64::MIN, f64::max) - along.fold(f64::MAX, f64::min)
        };
        // The sites are narrowest along their rows, where each adds half its pitch at either end.
        let radius_px = ((0..180).map(width_px).fold(f64::MAX, f64::min) + site_pitch_px) / 2.0;
        let in_radii = |[x, y]: Place| [(x - centre[0]) / radius_px, (y - centre[1]) / radius_px];

        let responses = Dense::widen(interaction, actuators).transposed();
        let seen = Places::estimate(&responses, geometry, &[]);
        let seen = Places::new((0..actuators).map(|actuator| seen.of(actuator).map(in_radii)).collect());
        ensure!(seen.known().count() >= 12, "the interaction matrix shows fewer than 12 actuators");
        let actuators =
            limits.positions.as_deref().map_or(Ok(seen.clone()), |positions| register(positions, &seen))?;
        let pitch = actuators.mean_pitch();
        ensure!(
            (0.005..1.0).contains(&pitch),
            "the interaction matrix does not show a mirror across the pupil"
        );
        Ok(Self {
            sites: sites_px.into_iter().map(in_radii).collect(),
            site_pitch: site_pitch_px / radius_px,
            actuators,
            pitch,
        })
    }

    /// Whether light passes here. The obscuration is where there are no sites.
    pub fn contains(&self, place: Place) -> bool {
        distance(place, [0.0; 2]) <= 1.0
            && self.sites.iter().any(|&site| distance(place, site) <= 0.75 * self.site_pitch)
    }
}

/// The wavefront that a command adds, if each actuator adds a Gaussian of the command's height.
pub struct MirrorSurface<'a> {
    pupil: &'a Pupil,
    limits: &'a Limits,
    coupling: f64,
    /// A regular grid of points in the pupil.
    pub samples: Vec<Place>,
}

impl<'a> MirrorSurface<'a> {
    pub fn new(pupil: &'a Pupil, limits: &'a Limits, coupling: f64) -> Self {
        let across = (2.0 * SAMPLES_PER_PITCH / pupil.pitch).ceil().max(32.0) as usize;
        let along = |index: usize| (2 * index + 1) as f64 / across as f64 - 1.0;
        let grid = (0..across * across).map(|index| [along(index % across), along(index / across)]);
        Self { pupil, limits, coupling, samples: grid.filter(|&place| pupil.contains(place)).collect() }
    }

    /// The area of the pupil, in square radii.
    pub fn area(&self) -> f64 {
        let spacing = self.samples.windows(2).map(|pair| distance(pair[0], pair[1])).fold(f64::MAX, f64::min);
        self.samples.len() as f64 * spacing * spacing
    }

    /// Returns what each actuator adds at this place for a command of 1. A master adds its slaves' share too.
    pub fn influences(&self, place: Place) -> Vec<f64> {
        let reach_squared = FAINTEST.ln() / self.coupling.ln();
        let mut heights = vec![0.0; self.limits.flat.len()];
        for (actuator, [x, y]) in self.pupil.actuators.known() {
            let pitches_squared =
                ((x - place[0]).powi(2) + (y - place[1]).powi(2)) / self.pupil.pitch.powi(2);
            if pitches_squared < reach_squared {
                heights[actuator] = self.coupling.powf(pitches_squared);
            }
        }
        for slave in &self.limits.slaves {
            let share = heights[slave.actuator] / slave.masters.len() as f64;
            slave.masters.iter().for_each(|&master| heights[master] += share);
        }
        self.limits.followers().for_each(|follower| heights[follower] = 0.0);
        heights
    }

    /// Returns the matrix `G` for which `cᵀ G c` is the variance over the pupil of the wavefront of a command `c`.
    pub fn variance_matrix(&self) -> Dense {
        let (actuators, share) = (self.limits.flat.len(), 1.0 / self.samples.len() as f64);
        let (mut matrix, mut means) = (Dense::zeros(actuators, actuators), vec![0.0; actuators]);
        for &sample in &self.samples {
            let near: Vec<_> =
                self.influences(sample).into_iter().enumerate().filter(|&(_, height)| height > 0.0).collect();
            for &(actuator, height) in &near {
                means[actuator] += share * height;
                let row = matrix.row_mut(actuator);
                near.iter().for_each(|&(other, other_height)| row[other] += share * height * other_height);
            }
        }
        for (actuator, mean) in means.iter().enumerate() {
            matrix.row_mut(actuator).iter_mut().zip(&means).for_each(|(value, other)| *value -= mean * other);
        }
        matrix
    }

    /// Returns the command whose wavefront comes nearest to these heights at the samples, but for piston.
    pub fn fit(&self, heights: &[f64]) -> Result<Vec<f64>> {
        let (mut matrix, count) = (self.variance_matrix(), heights.len() as f64);
        let (mean, mut overlaps) = (heights.iter().sum::<f64>() / count, vec![0.0; matrix.rows()]);
        for (&sample, height) in self.samples.iter().zip(heights) {
            overlaps
                .iter_mut()
                .zip(self.influences(sample))
                .for_each(|(sum, influence)| *sum += influence * (height - mean) / count);
        }
        // A little stiffness keeps the actuators outside the pupil from large strokes that gain nothing.
        let largest = (0..matrix.rows()).map(|actuator| matrix.row(actuator)[actuator]).fold(0.0, f64::max);
        matrix.add_to_diagonal(1e-3 * largest);
        let columns = overlaps.len();
        Ok(solve(matrix, Dense::new(overlaps, columns))?.values().to_vec())
    }
}
