//! A control matrix as modes with a gain for each, and the files that a calibration folder keeps of it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use strehl_linalg::{Dense, Factors, Svd, dot, product};

use super::Array;
use crate::config::Values;
use crate::error::{About, Result, ensure};
use crate::formats::ImageReader;
use crate::pipeline::{Places, load_values};

const MATRIX: &str = "control_matrix.fits";
const FACTORS: &str = "modal_gains.fits";
const MODES: &str = "modes.fits";
const PROJECTOR: &str = "slopes_to_modes.fits";
const SENSED: &str = "commands_to_modes.fits";

/// A control matrix, in two factors.
#[derive(Clone, Debug)]
pub struct Modal {
    /// Each mode's command, as `[modes, actuators]`.
    pub modes: Dense,
    /// The matrix from slopes to the amount of each mode, as `[modes, slopes]`.
    pub projector: Dense,
}

/// The modes of a control matrix, and what the sensor sees of a command in terms of them.
pub struct ModalControl {
    pub modal: Modal,
    /// The matrix from a command to the sensed amount of each mode: `projector @ interaction`, as
    /// `[modes, actuators]`.
    pub sensed: Dense,
    /// The factor that each mode has in the matrix. A mode whose factor is zero was left out on purpose, and
    /// stays out.
    pub factors: Vec<f64>,
}

impl Modal {
    /// Returns the control matrix, `[actuators, slopes]`, with no mode scaled.
    pub fn plain_control(&self) -> Vec<f32> {
        product(self.modes.t(), self.projector.view()).narrow()
    }

    /// Returns the control matrix, `[actuators, slopes]`, with each mode scaled by its factor.
    pub fn control(&self, factors: &[f64]) -> Vec<f32> {
        let mut weighted = self.projector.clone();
        weighted.scale_rows(factors);
        product(self.modes.t(), weighted.view()).narrow()
    }
}

impl ModalControl {
    pub const FILES: [&str; 5] = [MATRIX, FACTORS, MODES, PROJECTOR, SENSED];

    /// Whether these modes and factors multiply out to `matrix`, but for rounding.
    pub fn gives(&self, matrix: &[f32]) -> bool {
        let tolerance = 1e-3 * matrix.iter().fold(0.0, |largest, value| value.abs().max(largest));
        self.modal
            .control(&self.factors)
            .iter()
            .zip(matrix)
            .all(|(ours, theirs)| (ours - theirs).abs() <= tolerance)
    }

    /// Splits a control matrix, which is taken to be a plain pseudo-inverse, into modes. They are
    /// Karhunen-Loeve modes if the actuators' places are known, and otherwise the matrix's singular modes.
    pub fn of_matrix(matrix: &[f32], slopes: usize, places: Option<Places>) -> Result<Self> {
        let svd = Svd::new(Dense::widen(matrix, slopes))?;
        let values = svd.values[..svd.count_above(1e-5)].to_vec();
        ensure!(!values.is_empty(), "the control matrix is zero");
        let Factors { left, mut right } = svd.factors(values.len());
        right.scale_rows(&values);
        let mut modal = Modal { modes: left, projector: right };
        if let Some(places) = places {
            modal = modal.sorted_by_turbulence(&places)?;
        }
        Ok(Self { sensed: modal.modes.clone(), modal, factors: vec![1.0; values.len()] })
    }

    /// Reads the modes from the calibration files at `paths`. Returns `None` if any of the files is missing.
    pub fn read(paths: &BTreeMap<String, PathBuf>, actuators: usize, slopes: usize) -> Result<Option<Self>> {
        if !Self::FILES.iter().all(|name| paths.contains_key(*name)) {
            return Ok(None);
        }
        let count =
            ImageReader::open(&paths[FACTORS]).about(paths[FACTORS].display())?.shape().iter().product();
        let read = |name: &str, columns| {
            let values =
                load_values("the calibration", &Values::File(paths[name].clone()), &[count, columns]);
            values.map(|values| Dense::widen(&values, columns))
        };
        let modal = Modal { modes: read(MODES, actuators)?, projector: read(PROJECTOR, slopes)? };
        Ok(Some(Self {
            modal,
            sensed: read(SENSED, actuators)?,
            factors: read(FACTORS, 1)?.values().to_vec(),
        }))
    }

    /// The files that change with the gains.
    pub fn gain_arrays(&self) -> [Array; 2] {
        let shape = [self.modal.modes.columns(), self.modal.projector.columns()];
        [
            Array::real(MATRIX, &shape, self.modal.control(&self.factors)),
            Array::real(
                FACTORS,
                &[self.factors.len()],
                self.factors.iter().map(|&factor| factor as f32).collect(),
            ),
        ]
    }

    /// The files that do not change with the gains.
    pub fn mode_arrays(&self) -> [Array; 3] {
        [(MODES, &self.modal.modes), (PROJECTOR, &self.modal.projector), (SENSED, &self.sensed)]
            .map(|(name, matrix)| Array::real(name, &[matrix.rows(), matrix.columns()], matrix.narrow()))
    }

    /// Returns how much of a mode's command is measured as that mode. It is 1, or less where the inverse was
    /// regularised.
    pub fn sensitivity(&self, mode: usize) -> f64 {
        dot(self.sensed.row(mode), self.modal.modes.row(mode))
    }

    pub fn in_use(&self) -> impl Iterator<Item = usize> {
        (0..self.factors.len()).filter(|&mode| self.factors[mode] > 0.0)
    }
}
