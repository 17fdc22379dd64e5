//! Shapes of the mirror that are given by mode, and the slopes that they make.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use strehl_linalg::dot;

use super::commission::read_modes;
use crate::config::{Config, in_part};
use crate::error::{Error, Result, ensure};
use crate::pipeline::{MirrorSurface, Places, Plan, Pupil, zernike};
use crate::telemetry::Setup;

/// Noll's numbers of the modes that have names.
const NAMES: [(&str, usize); 10] = [
    ("tip", 2),
    ("tilt", 3),
    ("focus", 4),
    ("astigmatism-45", 5),
    ("astigmatism-0", 6),
    ("coma-y", 7),
    ("coma-x", 8),
    ("trefoil-y", 9),
    ("trefoil-x", 10),
    ("spherical", 11),
];

/// So much of each of some modes.
///
/// ```
/// let mix = strehl::ModeMix::zernike().with(4, 50.0).with(5, -20.0);
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModeMix {
    pub(crate) amounts: Vec<(usize, f64)>,
    pub(crate) file: Option<PathBuf>,
    pub(crate) raw: bool,
}

impl ModeMix {
    /// Zernike's modes by Noll's numbers, from 2, with x and y as in the camera's frame. An amount is the rms of the
    /// wavefront that the mirror adds, in nanometres.
    pub fn zernike() -> Self {
        Self::default()
    }

    /// The rows of a file of `[modes, actuators]`, from 0. An amount is as for [`zernike`](Self::zernike).
    pub fn of_file(file: impl Into<PathBuf>) -> Self {
        Self { file: Some(file.into()), ..Self::default() }
    }

    /// Adds so much of a mode.
    pub fn with(mut self, mode: usize, amount: f64) -> Self {
        self.amounts.push((mode, amount));
        self
    }

    /// Takes the amounts in the mirror's own units: a factor on the file's row, or the rms of a Zernike command.
    pub fn raw(self) -> Self {
        Self { raw: true, ..self }
    }

    /// Adds so much of a mode that is given by its number or, for Zernike's first modes, by its name.
    pub(crate) fn with_named(self, name: &str, amount: f64) -> Result<Self> {
        ensure!(amount.is_finite(), "the amount of mode {name} is {amount}, but must be finite");
        let named =
            NAMES.iter().find(|(known, _)| *known == name.replace('_', "-")).filter(|_| self.file.is_none());
        let mode = name.parse().ok().or(named.map(|&(_, number)| number)).ok_or_else(|| {
            let names = NAMES.map(|(name, _)| name).join(", ");
            Error::new(format!("{name:?} is not a mode"))
                .help(format!("give its number or, for Zernike's modes, one of {names}"))
        })?;
        Ok(self.with(mode, amount))
    }

    /// Returns the command that adds these modes on the finest mirror, whose pupil is the first sensor's.
    pub(super) fn command(&self, Setup { config, plan, .. }: &Setup) -> Result<Vec<f32>> {
        let (mirror, mut command) = (plan.finest_mirror(config), vec![0.0; plan.actuators()]);
        let own = in_part(
            "mirrors",
            config.mirror_names()[mirror],
            self.command_of(&config.part(0, mirror), &plan.part(0, mirror)),
        )?;
        command[plan.mirrors[mirror].rows.clone()].copy_from_slice(&own);
        Ok(command)
    }

    fn command_of(&self, config: &Config, plan: &Plan) -> Result<Vec<f32>> {
        let (limits, actuators) = (&plan.mirror().limits, plan.actuators());
        ensure!(self.amounts.iter().all(|(_, amount)| amount.is_finite()), "a mode's amount must be finite");
        if self.amounts.is_empty() {
            return Ok(vec![0.0; actuators]);
        }
        let unknown_scale = || {
            Error::new("nanometres need mirror.metres_per_unit and mirror.coupling")
                .help("set them, or ask for raw amounts, which are in the mirror's own units (--raw)")
        };
        let scale = (!self.raw)
            .then(|| config.metres_per_unit().zip(config.coupling()).ok_or_else(unknown_scale))
            .transpose()?;
        let find_pupil = || Pupil::of(&plan.sensor().geometry, limits, plan.measured.interaction()?);
        let pupil = (scale.is_some() || self.file.is_none()).then(find_pupil).transpose()?;
        let surface = pupil
            .as_ref()
            .zip(scale)
            .map(|(pupil, (_, coupling))| MirrorSurface::new(pupil, limits, coupling));
        let command = match (&self.file, &surface, &pupil) {
            (Some(file), ..) => self.rows(
                &read_modes("the modes", file, limits.map.as_ref(), Some(actuators))?.0,
                actuators,
                surface.as_ref(),
            )?,
            (None, Some(surface), _) => surface.fit(
                &self
                    .heights(&Places::new(surface.samples.iter().copied().map(Some).collect()), actuators)?,
            )?,
            (None, None, pupil) => {
                self.heights(&pupil.as_ref().expect("Zernike's modes have a pupil").actuators, actuators)?
            }
        };
        let units_per_amount = scale.map_or(1.0, |(metres_per_unit, _)| 1e-9 / metres_per_unit);
        let driven = command.into_iter().zip(limits.driven());
        Ok(driven
            .map(|(value, is_driven)| if is_driven { (value * units_per_amount) as f32 } else { 0.0 })
            .collect())
    }

    /// The sum of the Zernike modes at these places.
    fn heights(&self, places: &Places, actuators: usize) -> Result<Vec<f64>> {
        // A mirror follows a higher mode too poorly for its amount to mean anything.
        let highest = (actuators / 3).max(6);
        let mut heights = vec![0.0; places.len()];
        for &(mode, amount) in &self.amounts {
            ensure!(
                (2..=highest).contains(&mode),
                "there is no Zernike mode {mode}: on this mirror they run from 2 to {highest}"
            );
            let values = zernike::values(places, mode - 1);
            heights
                .iter_mut()
                .zip(values.row(mode - 2))
                .for_each(|(height, value)| *height += amount * zernike::norm(mode) * value);
        }
        Ok(heights)
    }

    /// The sum of rows of `modes`. Given the mirror's surface, each row is first scaled to a wavefront of unit rms.
    fn rows(&self, modes: &[f32], actuators: usize, surface: Option<&MirrorSurface>) -> Result<Vec<f64>> {
        let (mut command, count, variances) =
            (vec![0.0; actuators], modes.len() / actuators, surface.map(MirrorSurface::variance_matrix));
        for &(mode, amount) in &self.amounts {
            ensure!(mode < count, "there is no mode {mode}: those of the file run from 0 to {}", count - 1);
            let row: Vec<_> = modes[mode * actuators..][..actuators].iter().copied().map(f64::from).collect();
            let variance = variances
                .as_ref()
                .map_or(1.0, |matrix| (0..actuators).map(|at| row[at] * dot(matrix.row(at), &row)).sum());
            ensure!(variance > 0.0, "mode {mode} makes no wavefront in the pupil");
            command.iter_mut().zip(row).for_each(|(sum, value)| *sum += amount * value / variance.sqrt());
        }
        Ok(command)
    }
}
