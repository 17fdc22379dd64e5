//! The minimum-variance matrix, for natural stars and Shack-Hartmann sensors.
//!
//! Kolmogorov turbulence in layers gives the covariance of any two slopes, and of a slope with the phase towards a target.
//! From those follows the best estimate of that phase. A mirror is treated as one more layer, whose surface is estimated
//! from the slopes that its pokes gave, so nothing need be known of its influence functions. The matrix fits the mirrors
//! to the estimate, in all the targets at once.

use std::f64::consts::PI;

use strehl_linalg::{Dense, dot, product, solve};

use super::{Evened, rows_of, scale_columns};
use crate::calibrate::Outcome;
use crate::config::{Config, SensorKind, key};
use crate::error::{Error, Result, ensure};
use crate::formats::reserve;
use crate::pipeline::{Places, Plan, SensorPlan};

const RADIANS_PER_ARCSEC: f64 = PI / 648_000.0;
/// The noise's share of a slope's variance, unless the rig gives it.
const NOISE_SHARE: f64 = 0.02;
/// The same for a measured response.
const POKE_NOISE_SHARE: f64 = 0.002;
/// The fit is damped by this share of an average actuator's effect, which keeps two mirrors from working against each other.
const DAMPING: f64 = 0.003;
/// Two sensors must agree on the first mirror's pokes at least this well, as a correlation.
const LEAST_AGREEMENT: f64 = 0.7;

/// A place in the pupil in metres, and a direction in radians.
#[derive(Clone, Copy)]
struct Ray {
    place: [f64; 2],
    direction: [f64; 2],
}

/// A difference of the phase along two rays, times a factor. Without the second ray it is the phase itself.
#[derive(Clone, Copy)]
struct Reading {
    rays: [Option<Ray>; 2],
    factor: f64,
}

struct Layers<'a> {
    /// Each layer's altitude and weight.
    profile: &'a [[f64; 2]],
    /// A window averages over its width. So the phase is taken to be smooth over this distance, in metres.
    smooth_m: f64,
}

impl Layers<'_> {
    /// The covariance of two readings. Only differences of the phase have one, so piston must be taken out of it.
    fn between(&self, a: &Reading, b: &Reading) -> f64 {
        let signed =
            |reading: &Reading| reading.rays.into_iter().flatten().zip([reading.factor, -reading.factor]);
        let mut sum = 0.0;
        for (a, of_a) in signed(a) {
            for (b, of_b) in signed(b) {
                for &[altitude_m, weight] in self.profile {
                    let [x, y] = [0, 1].map(|axis| {
                        a.place[axis] - b.place[axis] + altitude_m * (a.direction[axis] - b.direction[axis])
                    });
                    sum -= of_a * of_b * weight * (x * x + y * y + self.smooth_m.powi(2)).powf(5.0 / 6.0);
                }
            }
        }
        sum
    }

    fn covariance(&self, rows: &[Reading], columns: &[Reading]) -> Dense {
        Dense::new(
            rows.iter().flat_map(|a| columns.iter().map(move |b| self.between(a, b))).collect(),
            columns.len(),
        )
    }

    /// The matrix from noisy values of `known` to the best estimate of `wanted`.
    fn estimator(&self, wanted: &[Reading], known: &[Reading], noise_share: f64) -> Result<Dense> {
        let mut own = self.covariance(known, known);
        (0..known.len()).for_each(|row| own.row_mut(row)[row] *= 1.0 + noise_share);
        Ok(solve(own, self.covariance(wanted, known))?)
    }
}

/// Where a sensor's windows lie in the pupil, and how wide each is. They are taken to span its diameter.
fn windows(sensor: &SensorPlan, diameter_m: f64) -> (Vec<[f64; 2]>, f64) {
    let in_pixels = sensor.geometry.site_places();
    if in_pixels.len() == 1 {
        return (vec![[0.0; 2]], diameter_m);
    }
    let places = Places::new(in_pixels.iter().copied().map(Some).collect());
    let (centre, pitch) = (places.centre(), places.mean_pitch());
    let reach = in_pixels
        .iter()
        .flat_map(|place| [0, 1].map(|axis| (place[axis] - centre[axis]).abs()))
        .fold(0.0, f64::max);
    let metres = diameter_m / (2.0 * reach + pitch);
    (
        in_pixels.iter().map(|place| [0, 1].map(|axis| metres * (place[axis] - centre[axis]))).collect(),
        metres * pitch,
    )
}

/// A sensor's slopes: all x, and then all y.
fn slopes((places, width_m): &(Vec<[f64; 2]>, f64), direction: [f64; 2]) -> Vec<Reading> {
    let across = |axis: usize, place: [f64; 2]| {
        let edge = |side: f64| {
            let mut place = place;
            place[axis] += side * width_m;
            Some(Ray { place, direction })
        };
        Reading { rays: [edge(0.5), edge(-0.5)], factor: 1.0 / width_m }
    };
    (0..2).flat_map(|axis| places.iter().map(move |&place| across(axis, place))).collect()
}

/// Takes the piston out of each target's rows.
fn without_piston(mut phases: Dense, points: usize) -> Dense {
    for first in (0..phases.rows()).step_by(points) {
        let mean = product(
            Dense::new(vec![1.0 / points as f64; points], points).view(),
            rows_of(&phases, first..first + points).view(),
        );
        for row in first..first + points {
            phases.row_mut(row).iter_mut().zip(mean.values()).for_each(|(value, mean)| *value -= mean);
        }
    }
    phases
}

fn missing(key: impl std::fmt::Display) -> Error {
    Error::new(format!("a minimum-variance matrix needs {key}"))
}

fn check(config: &Config, plan: &Plan) -> Result<()> {
    for (sensor, name) in plan.sensors.iter().zip(config.sensor_names()) {
        ensure!(
            sensor.geometry.kind() == SensorKind::ShackHartmann,
            "a minimum-variance matrix is made only for Shack-Hartmann sensors, and {} is none",
            name.unwrap_or("the sensor");
            "set control.matrix and control.interaction to your own"
        );
    }
    reserve::<f64>(3 * plan.slopes().pow(2)).map(drop).map_err(|error| error.about("the slopes' covariance"))
}

/// Returns the control matrix, as `[actuators, slopes]`.
pub(super) fn minimum_variance(
    config: &Config,
    plan: &Plan,
    evened: &Evened,
    controlled: &[usize],
    outcome: &mut Outcome,
) -> Result<Dense> {
    check(config, plan)?;
    let diameter_m = config.diameter_m().ok_or_else(|| missing(key::optics::diameter_m))?;
    let profile = config.profile().ok_or_else(|| missing(key::calibration::profile))?;
    let is_layer =
        |&[altitude_m, weight]: &[f64; 2]| altitude_m.is_finite() && weight.is_finite() && weight >= 0.0;
    ensure!(
        profile.iter().all(is_layer) && profile.iter().any(|layer| layer[1] > 0.0),
        "calibration.profile must give each layer's altitude in metres, and its weight";
        "write it as [[0, 0.6], [8000, 0.4]]"
    );
    let in_radians = |arcsec: [f64; 2]| arcsec.map(|angle| angle * RADIANS_PER_ARCSEC);
    let grids: Vec<_> = plan.sensors.iter().map(|sensor| windows(sensor, diameter_m)).collect();
    let mut of_sensors = Vec::new();
    for (sensor, name) in config.sensor_names().into_iter().enumerate() {
        let direction = config
            .direction_arcsec(sensor)
            .ok_or_else(|| missing(key::sensor::direction_arcsec.of_part(name)))?;
        of_sensors.push(slopes(&grids[sensor], in_radians(direction)));
    }
    let finest = (0..grids.len()).rev().max_by_key(|&sensor| grids[sensor].0.len()).unwrap_or(0);
    let (pupil, width_m) = &grids[finest];
    let smooth_m = 0.3 * width_m;

    // Each sensor has its own pixels per radian, which the first mirror's pokes tell.
    let first = rows_of(&evened.responses, plan.mirrors[controlled[0]].rows.clone()).transposed();
    let block = |sensor: usize| rows_of(&first, plan.sensors[sensor].columns.clone());
    let (surface, mut readings) =
        (Layers { profile: &[[config.altitude_m(controlled[0]), 1.0]], smooth_m }, Vec::new());
    for (sensor, name) in config.sensor_names().into_iter().enumerate() {
        let estimator = surface.estimator(&of_sensors[sensor], &of_sensors[finest], POKE_NOISE_SHARE)?;
        let (expected, seen) = (product(estimator.view(), block(finest).view()), block(sensor));
        let (expected, seen) = (expected.values(), seen.values());
        let agreement = dot(expected, seen).abs() / (dot(expected, expected) * dot(seen, seen)).sqrt();
        ensure!(
            agreement >= LEAST_AGREEMENT,
            "{} does not see the first mirror as the other sensors do: they agree to {agreement:.2}",
            name.unwrap_or("the sensor");
            "every sensor must have the pupil the same way round; check each direction_arcsec and altitude_m too"
        );
        let gain = dot(expected, seen) / dot(expected, expected);
        readings.extend(
            of_sensors[sensor].iter().map(|reading| Reading { factor: gain * reading.factor, ..*reading }),
        );
    }

    let directions = config.targets_arcsec();
    let towards = |&arcsec| {
        pupil.iter().map(move |&place| Reading {
            rays: [Some(Ray { place, direction: in_radians(arcsec) }), None],
            factor: 1.0,
        })
    };
    let targets: Vec<_> = directions.iter().flat_map(towards).collect();
    let noise_share = config.calibration.noise_share.unwrap_or(NOISE_SHARE);
    let estimate = without_piston(
        Layers { profile: &profile, smooth_m }.estimator(&targets, &readings, noise_share)?,
        pupil.len(),
    );
    let (mut effects, is_driven) = (Dense::zeros(plan.actuators(), targets.len()), plan.driven());
    for &mirror in controlled {
        let surface = Layers { profile: &[[config.altitude_m(mirror), 1.0]], smooth_m };
        let to_phase = without_piston(surface.estimator(&targets, &readings, POKE_NOISE_SHARE)?, pupil.len());
        let rows = plan.mirrors[mirror].rows.clone();
        let own = product(rows_of(&evened.responses, rows.clone()).view(), to_phase.t());
        for (row, effect) in rows.zip(own.values().chunks(targets.len())).filter(|&(row, _)| is_driven[row]) {
            effects.row_mut(row).copy_from_slice(effect);
        }
    }
    let mut overlaps = product(effects.view(), effects.t());
    overlaps.add_to_diagonal(DAMPING * dot(effects.values(), effects.values()) / plan.actuators() as f64);
    let mut matrix = solve(overlaps, product(estimate.t(), effects.t()))?.transposed();
    matrix.scale_rows(&evened.of_actuators);
    scale_columns(&mut matrix, &evened.of_slopes);
    outcome
        .figure("actuators", plan.actuators())
        .figure("slopes", plan.slopes())
        .figure("targets_arcsec", &directions);
    outcome.line("matrix", format!("{} actuators x {} slopes", plan.actuators(), plan.slopes()));
    outcome.line(
        "model",
        format!(
            "{} layers, {} targets, and noise of {noise_share} of a slope's variance",
            profile.len(),
            directions.len()
        ),
    );
    Ok(matrix)
}
