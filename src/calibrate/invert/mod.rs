//! Computes a control matrix from an interaction matrix.
//!
//! Every method gives modes and a projector, and the control matrix is `modes.T @ diag(gains) @ projector`.
//! What the sensor sees of the modes is `projector @ interaction @ modes.T`, which is symmetric with
//! eigenvalues from 0 to 1. So the loop is stable with any gains, if each would be stable by itself.

mod basis;
mod followers;
mod page;
#[cfg(test)]
mod tests;

use serde::Serialize;
use strehl_linalg::{Dense, Factors, Svd, dot, product};

use self::followers::Followers;
use super::Modal;
use crate::config::Slave;
use crate::error::{Error, Result, ensure};
use crate::formats::reserve;
use crate::pipeline::Places;

/// A singular value under this fraction of the largest is only the rounding error of single precision.
const RANK_RATIO: f64 = 1e-6;
/// Past this condition number, the weakest mode's command is mostly error.
const WORST_CONDITION: f64 = 1000.0;

/// The shapes that the loop controls.
#[derive(Clone, Debug, Default)]
pub enum Basis {
    /// The interaction matrix's own singular modes.
    #[default]
    Singular,
    /// The shapes that the sensor sees, sorted by how much Kolmogorov turbulence has of each.
    KarhunenLoeve,
    /// Zernike modes in Noll's order, starting from tip.
    Zernike,
    /// The user's own modes, as `[modes, actuators]`.
    Given(Dense),
}

/// How to invert. The default is the pseudo-inverse over the whole rank.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub basis: Basis,
    /// How many of the basis's modes to control.
    pub modes: Option<usize>,
    /// Singular values under this fraction of the largest are dropped.
    pub ratio: f64,
    /// Whether to also drop the singular values that noise alone could give.
    pub cut_at_noise: bool,
    /// Tikhonov's parameter, as a fraction of the largest singular value.
    pub regularisation: f64,
    pub remove_piston: bool,
    pub remove_waffle: bool,
    /// Whether actuators that the sensor does not see are made to follow their neighbours.
    pub slave_unseen: bool,
}

/// An interaction matrix, and what is known of the bench that it was measured on.
#[derive(Clone, Debug)]
pub struct Interaction {
    /// The responses, as `[actuators, slopes]`.
    pub responses: Dense,
    /// The rms error of one element.
    pub noise: Option<f64>,
    /// Actuators whose measurement showed nothing but noise.
    pub unseen: Vec<usize>,
    /// The actuators that the rig holds at the flat.
    pub dead: Vec<usize>,
    pub slaves: Vec<Slave>,
    pub places: Option<Places>,
}

/// What an inversion found.
#[derive(Clone, Debug, Serialize)]
pub struct Findings {
    pub slopes: usize,
    pub actuators: usize,
    pub basis: &'static str,
    pub modes: usize,
    /// The number of singular values that are above rounding error.
    pub rank: usize,
    /// The number of singular values that were inverted.
    pub kept: usize,
    /// The condition number: the largest singular value times the largest weight in the inverse.
    pub condition: f64,
    /// The rms command that white noise of 1 in the slopes gives.
    pub noise_gain: f64,
    /// The largest singular value of the measurement's noise.
    pub noise_floor: Option<f64>,
    /// The actuators that the sensor does not see.
    pub unseen: Vec<usize>,
    /// The unseen actuators that were made to follow their neighbours.
    pub slaved: Vec<usize>,
    /// Why the result is bad. The list is empty if it is good.
    #[serde(skip)]
    pub problems: Vec<String>,
    pub singular_values: Vec<f64>,
}

impl Basis {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Singular => "singular",
            Self::KarhunenLoeve => "kl",
            Self::Zernike => "zernike",
            Self::Given(_) => "file",
        }
    }
}

/// The singular values of a matrix of responses, and their weights in its inverse.
struct SingularSpectrum {
    values: Vec<f64>,
    rank: usize,
    noise_floor: Option<f64>,
    /// The regularised reciprocal of each singular value that is kept.
    weights: Vec<f64>,
}

/// Returns the pseudo-inverse of `responses` over the singular values that the recipe keeps, or over the
/// first `count` of those.
fn pseudo_inverse(
    responses: Dense,
    recipe: &Recipe,
    count: Option<usize>,
    noise: Option<f64>,
) -> Result<(Modal, SingularSpectrum)> {
    // The singular values of a matrix of unit noise end at the sum of the square roots of its sides. A tenth
    // is added as a margin.
    let edge = 1.1 * ((responses.rows() as f64).sqrt() + (responses.columns() as f64).sqrt());
    let noise_floor = noise.map(|noise| noise * edge);
    let svd = Svd::new(responses)?;
    let (values, rank) = (svd.values.clone(), svd.count_above(RANK_RATIO));
    ensure!(
        rank > 0,
        "the sensor does not respond to the mirror";
        "check pixels.threshold and calibration.poke"
    );
    let noise_ratio = noise_floor.filter(|_| recipe.cut_at_noise).map_or(0.0, |floor| floor / values[0]);
    let above = svd.count_above(recipe.ratio.max(noise_ratio).max(RANK_RATIO)).max(1);
    let kept = count.map_or(Ok(above), |count| within_rank(count, rank))?.min(above);
    let damping = (recipe.regularisation * values[0]).powi(2);
    let weights: Vec<f64> = values[..kept].iter().map(|value| value / (value * value + damping)).collect();
    let Factors { left, mut right } = svd.factors(kept);
    right.scale_rows(&weights);
    Ok((Modal { modes: left, projector: right }, SingularSpectrum { values, rank, noise_floor, weights }))
}

fn within_rank(count: usize, rank: usize) -> Result<usize> {
    ensure!(
        count <= rank,
        "{count} modes are asked for, but the matrix has rank {rank}";
        "the sensor does not see the others: ask for {rank} or fewer"
    );
    Ok(count)
}

/// Returns the pseudo-inverse of an interaction matrix over the singular values above `cutoff` times the
/// largest, with a mode for each of those. `responses` is `[actuators, slopes]`.
pub fn truncated_inverse(responses: &[f32], slopes: usize, cutoff: f64) -> Result<Modal> {
    let recipe = Recipe { ratio: cutoff, ..Recipe::default() };
    Ok(pseudo_inverse(Dense::widen(responses, slopes), &recipe, None, None)?.0)
}

/// Refuses a size whose inversion would not fit in memory.
pub fn check_room(actuators: usize, slopes: usize) -> Result<()> {
    let (values, square) = (actuators * slopes, actuators.min(slopes).pow(2));
    reserve::<f64>(2 * values + 5 * square).map(drop).map_err(|error| error.about("the inversion"))
}

/// Inverts `seen`, the responses to `shapes`. The modes of the result are `shapes` themselves.
fn invert_shapes(
    shapes: Dense,
    seen: Dense,
    recipe: &Recipe,
    noise: Option<f64>,
) -> Result<(Modal, SingularSpectrum)> {
    let (mixed, spectrum) = pseudo_inverse(seen, recipe, None, noise)?;
    recipe.modes.map(|count| within_rank(count, spectrum.rank)).transpose()?;
    Ok((Modal { modes: shapes, projector: product(mixed.modes.t(), mixed.projector.view()) }, spectrum))
}

fn invert_karhunen_loeve(
    responses: Dense,
    places: &Places,
    recipe: &Recipe,
    noise: Option<f64>,
) -> Result<(Modal, SingularSpectrum)> {
    let Some(count) = recipe.modes else {
        let (singular, spectrum) = pseudo_inverse(responses, recipe, None, noise)?;
        return Ok((singular.sorted_by_turbulence(places)?, spectrum));
    };
    let (singular, spectrum) = pseudo_inverse(responses.clone(), recipe, None, noise)?;
    let seen = spectrum.weights.len();
    ensure!(
        count <= seen,
        "{count} modes are asked for, but the sensor sees {seen} well, and the matrix has rank {}", spectrum.rank;
        "ask for {seen} or fewer, or lower --ratio"
    );
    let mut shapes = singular.sorted_by_turbulence(places)?.modes;
    shapes.truncate(count);
    let seen = product(shapes.view(), { responses }.view());
    invert_shapes(shapes, seen, recipe, noise)
}

/// Subtracts from each row its component along each of the orthonormal `shapes`.
fn remove_from_rows(rows: &mut Dense, shapes: &[Vec<f64>]) {
    (0..rows.rows()).for_each(|row| shapes.iter().for_each(|shape| remove(rows.row_mut(row), shape)));
}

fn remove(vector: &mut [f64], unit: &[f64]) {
    let along = dot(vector, unit);
    vector.iter_mut().zip(unit).for_each(|(value, unit)| *value -= along * unit);
}

/// Subtracts from each column its component along each of the orthonormal `shapes`.
fn remove_from_columns(columns: &mut Dense, shapes: &[Vec<f64>]) {
    for shape in shapes {
        let along = product(Dense::new(shape.clone(), shape.len()).view(), columns.view());
        for (row, share) in shape.iter().enumerate() {
            columns
                .row_mut(row)
                .iter_mut()
                .zip(along.row(0))
                .for_each(|(value, along)| *value -= share * along);
        }
    }
}

/// Scales `vector` to length 1, or sets it to zero if its length is negligible.
fn normalise(vector: &mut [f64]) {
    let length = dot(vector, vector).sqrt();
    vector.iter_mut().for_each(|value| *value = if length > 1e-12 { *value / length } else { 0.0 });
}

fn require_places<'a>(places: &'a Option<Places>, by: &str) -> Result<&'a Places> {
    places.as_ref().ok_or_else(|| {
        Error::new(format!("{by} needs to know where the actuators are"))
            .help("add --positions FILE or --actuator-map FILE, or --config with a rig that gives them or its windows")
    })
}

/// Returns the orthonormal shapes (piston, waffle) that no mode may contain once the followers have moved
/// with it.
fn unwanted_shapes(recipe: &Recipe, places: &Option<Places>, followers: &Followers) -> Result<Vec<Vec<f64>>> {
    let piston = recipe.remove_piston.then(|| vec![1.0; followers.actuators]);
    let waffle =
        recipe.remove_waffle.then(|| require_places(places, "removing waffle")?.waffle()).transpose()?;
    let mut shapes: Vec<Vec<f64>> = Vec::new();
    for shape in piston.into_iter().chain(waffle) {
        let mut column = Dense::new(shape, 1);
        followers.fold(&mut column);
        let mut shape = column.values().to_vec();
        shapes.iter().for_each(|earlier| remove(&mut shape, earlier));
        normalise(&mut shape);
        shapes.push(shape);
    }
    Ok(shapes)
}

pub fn invert(interaction: Interaction, recipe: &Recipe) -> Result<(Modal, Findings)> {
    let followers = Followers::choose(&interaction, recipe.slave_unseen)?;
    let Interaction { mut responses, noise, places, .. } = interaction;
    let (actuators, slopes) = (responses.rows(), responses.columns());
    let unwanted = unwanted_shapes(recipe, &places, &followers)?;
    let driven = places.map(|places| places.without(followers.all()));
    followers.fold(&mut responses);
    remove_from_columns(&mut responses, &unwanted);

    let invert_given = |mut shapes: Dense, responses: Dense| {
        followers.hold(&mut shapes);
        (0..shapes.rows()).for_each(|mode| normalise(shapes.row_mut(mode)));
        remove_from_rows(&mut shapes, &unwanted);
        let seen = product(shapes.view(), { responses }.view());
        invert_shapes(shapes, seen, recipe, noise)
    };
    let (mut modal, spectrum) = match &recipe.basis {
        Basis::Singular => pseudo_inverse(responses, recipe, recipe.modes, noise)?,
        Basis::KarhunenLoeve => invert_karhunen_loeve(
            responses,
            require_places(&driven, "a Karhunen-Loeve basis")?,
            recipe,
            noise,
        )?,
        Basis::Zernike => {
            let most = actuators.min(slopes);
            let count = recipe.modes.unwrap_or(most.div_ceil(2));
            ensure!(
                count <= most,
                "{count} modes are asked for, but the matrix has a rank of {most} at most"
            );
            invert_given(basis::zernike(require_places(&driven, "a Zernike basis")?, count), responses)?
        }
        Basis::Given(shapes) => {
            let (mut first, count) = (shapes.clone(), recipe.modes.unwrap_or(shapes.rows()));
            ensure!(
                count <= shapes.rows(),
                "{count} modes are asked for, but the basis has {}",
                shapes.rows()
            );
            first.truncate(count);
            invert_given(first, responses)?
        }
    };
    followers.follow(&mut modal.modes);

    let SingularSpectrum { values, rank, noise_floor, weights } = spectrum;
    let mut findings = Findings {
        slopes,
        actuators,
        basis: recipe.basis.name(),
        modes: modal.modes.rows(),
        rank,
        kept: weights.len(),
        condition: values[0] * weights.iter().copied().fold(0.0, f64::max),
        noise_gain: (dot(&weights, &weights) / actuators as f64).sqrt(),
        noise_floor,
        slaved: followers.slaved_here(),
        unseen: followers.unseen,
        problems: Vec::new(),
        singular_values: values,
    };
    findings.judge(recipe);
    Ok((modal, findings))
}

impl Findings {
    fn judge(&mut self, recipe: &Recipe) {
        let Self { kept, rank, condition, .. } = *self;
        if condition > WORST_CONDITION {
            self.problems.push(format!(
                "the weakest mode is amplified {condition:.0} times as much as the strongest: keep fewer, or regularise"
            ));
        }
        let Some(floor) = self.noise_floor else { return };
        let clear = self.singular_values.partition_point(|&value| value > floor);
        if 4 * clear < rank && recipe.modes.is_none() {
            self.problems.push(format!(
                "only {clear} of {rank} modes rise above the noise: measure again, with larger pokes or more frames"
            ));
        } else if clear < kept && recipe.regularisation * self.singular_values[0] < floor {
            self.problems
                .push(format!("{} of the {kept} modes kept are lost in the noise: keep fewer", kept - clear));
        }
    }
}
