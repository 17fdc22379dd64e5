//! The arrays of a calibration that the integrator does not need. The modal law, offsets by mode, the estimates and
//! the export use them.

use std::f64::consts::PI;
use std::path::Path;
use std::sync::Arc;

use super::arrays::subject;
use super::{Matrix, Plan, Stamp, load_values};
use crate::config::{Key, Precision, Values, key};
use crate::error::{About, Error, Result};
use crate::formats::ImageReader;

#[derive(Clone, Debug, Default)]
pub struct Measured {
    /// The interaction matrix, as `[slopes, actuators]`.
    pub interaction: Option<Arc<[f32]>>,
    /// The control matrix's modes, as `[modes, actuators]`.
    pub modes: Option<Arc<[f32]>>,
    /// What measures those modes in a command, as `[modes, actuators]`, and in the slopes, as `[modes, slopes]`.
    pub commands_to_modes: Option<Arc<[f32]>>,
    pub slopes_to_modes: Option<Arc<[f32]>>,
}

impl Measured {
    /// The keys of these arrays.
    pub(super) const KEYS: [&Key; 4] = [
        key::calibration::interaction,
        key::calibration::modes,
        key::calibration::commands_to_modes,
        key::calibration::slopes_to_modes,
    ];

    /// The arrays, in the order of their [keys](Self::KEYS).
    pub(super) fn arrays_mut(&mut self) -> [&mut Option<Arc<[f32]>>; 4] {
        [&mut self.interaction, &mut self.modes, &mut self.commands_to_modes, &mut self.slopes_to_modes]
    }

    /// Reads the file of `key`, which has so many `columns` and, if `rows` is given, so many rows.
    pub fn read(
        key: &Key,
        path: &Path,
        rig: &Stamp,
        rows: Option<usize>,
        columns: usize,
    ) -> Result<Arc<[f32]>> {
        rig.admit(key.name, path)?;
        let rows = match rows {
            Some(rows) => rows,
            None => {
                (ImageReader::open(path).about(subject(key.name, path))?.count() as usize / columns).max(1)
            }
        };
        Ok(load_values(key.name, &Values::File(path.into()), &[rows, columns])?.into())
    }

    /// Makes `count` modes for a plan whose matrix corrects nothing: orthonormal cosines, and a random R.
    pub fn seeded(count: usize, plan: &Plan, seed: u64) -> Result<Self> {
        let actuators = plan.actuators();
        let cosine = |index: usize| {
            let (mode, place) = ((index / actuators) as f64, (index % actuators) as f64 + 0.5);
            let norm = (if mode == 0.0 { 1.0 } else { 2.0 } / actuators as f64).sqrt();
            (norm * (PI * mode * place / actuators as f64).cos()) as f32
        };
        let modes: Arc<[f32]> = (0..count * actuators).map(cosine).collect();
        Ok(Self {
            interaction: plan.measured.interaction.clone(),
            modes: Some(modes.clone()),
            commands_to_modes: Some(modes),
            slopes_to_modes: Some(
                Matrix::seeded(count, plan.slopes(), Precision::F32, seed)?.values().into(),
            ),
        })
    }

    pub fn interaction(&self) -> Result<&[f32]> {
        self.interaction.as_deref().ok_or_else(|| {
            Error::new("the rig has no interaction matrix").help(
                "measure one with `strehl calibrate interaction`, or set calibration.interaction to yours",
            )
        })
    }
}
