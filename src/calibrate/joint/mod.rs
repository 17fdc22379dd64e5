//! One control matrix for all of a rig's sensors and mirrors, and the matrix of its offloads.
//!
//! Each mirror has units of its own and each sensor a scale of its own, so both are evened out first. A mirror that is
//! offloaded to gets no share of the control matrix: it moves only by what it is handed.

mod tomography;

use std::ops::Range;

use strehl_linalg::{Dense, Factors, Svd, dot, product};

use super::{Basis, Interaction, ModalControl, Outcome, Recipe, invert};
use crate::config::{Config, Reconstructor, SensorKind, Slave, Step, key};
use crate::error::{Result, ensure};
use crate::page::significant;
use crate::pipeline::{Places, Plan, Stamp};

/// A shape is not handed over if the other mirror makes it this much more weakly than its strongest.
const WEAKEST_HANDED: f64 = 0.1;
/// An offload is refused if the sensors would see more than this share of what is handed over.
const MOST_SEEN: f64 = 0.3;

/// What the pokes of every mirror showed in every sensor.
pub struct JointResponses {
    /// The responses, as `[actuators, slopes]`.
    pub values: Dense,
    /// The actuators that no sensor showed more of than noise.
    pub unseen: Vec<usize>,
    /// The error of one element, for each sensor with each mirror, if it is known for all.
    pub noise: Option<Vec<f64>>,
}

/// The form of a rig's control matrix.
pub enum JointMatrix {
    Modal(ModalControl),
    /// A matrix of `[actuators, slopes]` that needs a pseudo open loop with this one of `[slopes, actuators]`.
    OpenLoop {
        matrix: Vec<f32>,
        interaction: Vec<f32>,
    },
}

pub struct Joint {
    pub matrix: JointMatrix,
    /// See [`Offloads::matrix`](crate::pipeline::Offloads::matrix).
    pub offload_matrix: Vec<f32>,
    /// The figures and the verdict, without any array.
    pub outcome: Outcome,
}

fn rows_of(matrix: &Dense, rows: impl Iterator<Item = usize>) -> Dense {
    Dense::new(rows.flat_map(|row| matrix.row(row)).copied().collect(), matrix.columns())
}

fn scale_columns(matrix: &mut Dense, factors: &[f64]) {
    for row in 0..matrix.rows() {
        matrix.row_mut(row).iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
    }
}

fn reciprocal(value: f64) -> f64 {
    if value > 0.0 { 1.0 / value } else { 0.0 }
}

/// The transpose of the pseudo-inverse, over the singular values above `ratio` times the largest.
fn inverse_transposed(matrix: Dense, ratio: f64) -> Result<Dense> {
    let svd = Svd::new(matrix)?;
    let weights: Vec<_> =
        svd.values[..svd.count_above(ratio).max(1)].iter().copied().map(reciprocal).collect();
    let Factors { left, mut right } = svd.factors(weights.len());
    right.scale_rows(&weights);
    Ok(product(left.t(), right.view()))
}

/// The responses with each actuator and each slope scaled, so that no choice of units favours a mirror or a sensor.
struct Evened {
    responses: Dense,
    of_actuators: Vec<f64>,
    of_slopes: Vec<f64>,
}

impl Evened {
    fn new(plan: &Plan, mut responses: Dense, controlled: &[usize]) -> Self {
        let mut of_slopes = vec![0.0; plan.slopes()];
        for columns in plan.sensors.iter().map(|sensor| sensor.columns.clone()) {
            let blocks =
                plan.mirrors[controlled[0]].rows.clone().map(|row| &responses.row(row)[columns.clone()]);
            let rms = (blocks.map(|block| dot(block, block)).sum::<f64>() / columns.len() as f64).sqrt();
            of_slopes[columns].fill(if rms > 0.0 { 1.0 / rms } else { 1.0 });
        }
        scale_columns(&mut responses, &of_slopes);
        let mut of_actuators = vec![0.0; plan.actuators()];
        for rows in plan.mirrors.iter().map(|mirror| mirror.rows.clone()) {
            let mut powers: Vec<_> =
                rows.clone().map(|row| dot(responses.row(row), responses.row(row))).collect();
            powers.sort_by(f64::total_cmp);
            of_actuators[rows].fill(reciprocal(powers[powers.len() * 9 / 10].sqrt()));
        }
        responses.scale_rows(&of_actuators);
        Self { responses, of_actuators, of_slopes }
    }

    /// The rms error of an element of the controlled mirrors' evened responses.
    fn noise(&self, plan: &Plan, of_pairs: &[f64], controlled: &[usize]) -> f64 {
        let (mut squares, mut elements) = (0.0, 0.0);
        for (sensor, noises) in plan.sensors.iter().zip(of_pairs.chunks(plan.mirrors.len())) {
            for &mirror in controlled {
                let rows = &plan.mirrors[mirror].rows;
                let noise =
                    noises[mirror] * self.of_slopes[sensor.columns.start] * self.of_actuators[rows.start];
                let count = (rows.len() * sensor.columns.len()) as f64;
                squares += count * noise * noise;
                elements += count;
            }
        }
        (squares / elements).sqrt()
    }
}

/// The places of the controlled mirrors' actuators in pitches, with the mirrors side by side.
fn places(plan: &Plan, measured: &JointResponses, controlled: &[usize]) -> Places {
    let sensor = plan.sensors.iter().max_by_key(|sensor| sensor.sites.len()).expect("a plan has a sensor");
    Places::side_by_side(plan.mirrors.iter().enumerate().map(|(number, mirror)| {
        let estimate = || {
            let block = mirror.rows.clone().flat_map(|row| &measured.values.row(row)[sensor.columns.clone()]);
            let unseen: Vec<_> =
                measured.unseen.iter().filter_map(|row| row.checked_sub(mirror.rows.start)).collect();
            Places::estimate(
                &Dense::new(block.copied().collect(), sensor.columns.len()),
                &sensor.geometry,
                &unseen,
            )
        };
        let is_mapped = sensor.geometry.kind() != SensorKind::Pixels;
        let own = mirror.limits.positions.as_deref().map(Places::given).or_else(|| is_mapped.then(estimate));
        own.filter(|_| controlled.contains(&number))
            .unwrap_or_else(|| Places::new(vec![None; mirror.rows.len()]))
    }))
}

/// The mirrors that the control matrix drives.
fn controlled(config: &Config) -> Result<Vec<usize>> {
    let only_ground = config.calibration.reconstructor == Some(Reconstructor::GroundLayer);
    let is_controlled = |&mirror: &usize| {
        !(config.is_offloaded_to(mirror) || only_ground && config.altitude_m(mirror) != 0.0)
    };
    let controlled: Vec<_> = (0..config.mirror_names().len()).filter(is_controlled).collect();
    ensure!(
        !controlled.is_empty(),
        "a ground-layer matrix needs a mirror whose altitude_m is 0, and that is not offloaded to"
    );
    Ok(controlled)
}

/// Makes the offloads' matrix, and tells in `outcome` how well each mirror can stand in for the other.
///
/// `only` is the number and the modes of the one mirror that the matrix drives, if it has modes and drives no other.
/// That mirror gives up only mixtures of them: the loop could not take back anything else, which would pile up.
fn offloads(
    config: &Config,
    plan: &Plan,
    evened: &Evened,
    only: Option<(usize, &Dense)>,
    outcome: &mut Outcome,
) -> Result<Vec<f32>> {
    let (mut matrix, mut shares, is_driven, names) =
        (Vec::new(), Vec::new(), plan.driven(), config.mirror_names());
    let scale = &evened.of_actuators;
    let driven_of = |rows: &Range<usize>| -> Vec<f64> {
        rows.clone().map(|row| u8::from(is_driven[row]).into()).collect()
    };
    for offload in plan.offloads.list.iter() {
        let [from, to] = [offload.from, offload.to].map(|mirror| plan.mirrors[mirror].rows.clone());
        let [giver, taker] = [&from, &to].map(|rows| {
            let mut block = rows_of(&evened.responses, rows.clone());
            block.scale_rows(&driven_of(rows));
            block
        });
        let fit = |responses| {
            inverse_transposed(responses, config.calibration.cutoff)
                .map(|inverse| product(taker.view(), inverse.t()))
        };
        let shapes = match only.filter(|&(mirror, _)| mirror == offload.from) {
            Some((_, modes)) => {
                let mut modes = rows_of(&modes.transposed(), from.clone());
                modes.scale_rows(&driven_of(&from));
                product(fit(product(modes.t(), giver.view()))?.view(), modes.t())
            }
            None => fit(giver.clone())?,
        };
        let measures = inverse_transposed(shapes.clone(), WEAKEST_HANDED)?;
        // Both mirrors' answers to whatever can be handed over.
        let handed = product(measures.view(), shapes.t());
        let [taken, given] =
            [taker, product(shapes.view(), giver.view())].map(|block| product(handed.view(), block.view()));
        let missed: f64 = taken.values().iter().zip(given.values()).map(|(a, b)| (a - b).powi(2)).sum();
        let seen = (missed / dot(taken.values(), taken.values())).sqrt();
        let count = (0..to.len()).map(|row| handed.row(row)[row]).sum::<f64>().round();
        let [giver, taker] = [offload.from, offload.to].map(|mirror| names[mirror].unwrap_or_default());
        outcome.line(
            "offload",
            format!(
                "{count} shapes from {giver} to {taker}, which differ by {}% in the slopes",
                significant(100.0 * seen, 2)
            ),
        );
        let unfit = format!(
            "{giver} cannot make the shapes of {taker}, so handing them over would change the wavefront: \
             offload from the finer mirror to the coarser. If few modes are kept, choose them by --basis kl"
        );
        outcome.require(seen <= MOST_SEEN, unfit);
        shares.push(seen);
        for (block, is_measure) in [(&measures, true), (&shapes, false)] {
            for (row, own) in to.clone().enumerate() {
                let mut whole = vec![0.0; plan.actuators()];
                for (other, value) in from.clone().zip(block.row(row)) {
                    let [over, under] = if is_measure { [own, other] } else { [other, own] };
                    whole[other] = (value * scale[over] * reciprocal(scale[under])) as f32;
                }
                matrix.extend(whole);
            }
        }
    }
    outcome.figure("offload_mismatch", shares);
    Ok(matrix)
}

impl Joint {
    /// `recipe` is for a least-squares or a ground-layer matrix. One without a `basis` is given the best that it can have.
    pub fn new(
        config: &Config,
        plan: &Plan,
        measured: &JointResponses,
        (mut recipe, basis): (Recipe, Option<Basis>),
    ) -> Result<Self> {
        let controlled = controlled(config)?;
        let evened = Evened::new(plan, measured.values.clone(), &controlled);
        let (mut dead, mut slaves) = (Vec::new(), Vec::new());
        for (number, mirror) in plan.mirrors.iter().enumerate() {
            let among_all = |actuator: &usize| mirror.rows.start + actuator;
            if !controlled.contains(&number) {
                dead.extend(mirror.rows.clone());
                continue;
            }
            dead.extend(mirror.limits.dead.iter().map(among_all));
            slaves.extend(mirror.limits.slaves.iter().map(|slave| Slave {
                actuator: among_all(&slave.actuator),
                masters: slave.masters.iter().map(among_all).collect(),
            }));
        }
        // To a control law, what a mirror has been handed is a part of the wavefront.
        let mut seen = measured.values.clone();
        for offload in plan.offloads.list.iter() {
            plan.mirrors[offload.to].rows.clone().for_each(|row| seen.row_mut(row).fill(0.0));
        }
        let stamp = Stamp::of_plan(plan, config);
        let (matrix, mut outcome) = if config.calibration.reconstructor
            == Some(Reconstructor::MinimumVariance)
        {
            let mut outcome = Outcome::new(Step::Invert, stamp);
            let matrix = tomography::minimum_variance(config, plan, &evened, &controlled, &mut outcome)?;
            (
                JointMatrix::OpenLoop { matrix: matrix.narrow(), interaction: seen.transposed().narrow() },
                outcome,
            )
        } else {
            let places =
                Some(places(plan, measured, &controlled)).filter(|places| places.known().count() > 2);
            let is_sorted = controlled.len() == 1 && places.is_some() && recipe.modes.is_none();
            recipe.basis = basis.unwrap_or(if is_sorted { Basis::KarhunenLoeve } else { Basis::Singular });
            ensure!(
                controlled.len() == 1 || matches!(recipe.basis, Basis::Singular),
                "the basis `{}` is for one mirror, and the matrix drives {}",
                recipe.basis.name(),
                controlled.len()
            );
            recipe.slave_unseen &= places.is_some();
            let interaction = Interaction {
                responses: evened.responses.clone(),
                noise: measured.noise.as_ref().map(|of_pairs| evened.noise(plan, of_pairs, &controlled)),
                unseen: measured.unseen.clone(),
                dead,
                slaves,
                places: places.clone(),
            };
            let (mut modal, findings) = invert(interaction, &recipe)?;
            let outcome = findings.outcome(&modal, places.as_ref(), stamp);
            // The first mirror's modes keep a length of 1, in its own units.
            let unit = evened.of_actuators[plan.mirrors[controlled[0]].rows.start];
            scale_columns(
                &mut modal.modes,
                &evened.of_actuators.iter().map(|factor| factor * reciprocal(unit)).collect::<Vec<_>>(),
            );
            scale_columns(
                &mut modal.projector,
                &evened.of_slopes.iter().map(|factor| factor * unit).collect::<Vec<_>>(),
            );
            let sensed = product(modal.projector.view(), seen.t());
            (JointMatrix::Modal(ModalControl { modal, sensed, factors: vec![1.0; findings.modes] }), outcome)
        };
        let names = config.mirror_names();
        let driven: Vec<_> = controlled.iter().map(|&mirror| names[mirror].unwrap_or("the mirror")).collect();
        let kind =
            config.get::<String>(key::calibration::reconstructor.name)?.unwrap_or("least-squares".into());
        outcome
            .line("drives", format!("{}, by a {kind} matrix", driven.join(", ")))
            .figure("reconstructor", kind);
        let only = match (&matrix, &controlled[..]) {
            (JointMatrix::Modal(control), &[mirror]) => Some((mirror, &control.modal.modes)),
            _ => None,
        };
        let offload_matrix = offloads(config, plan, &evened, only, &mut outcome)?;
        Ok(Self { matrix, offload_matrix, outcome })
    }
}
