//! The arrays of a calibration that no command depends on. Offsets by mode, the estimates and the export use them.

use std::path::Path;
use std::sync::Arc;

use super::arrays::subject;
use super::{Stamp, load_values};
use crate::config::{Key, Values};
use crate::error::{About, Error, Result};
use crate::formats::ImageReader;

#[derive(Clone, Debug, Default)]
pub struct Measured {
    /// The interaction matrix, as `[slopes, actuators]`.
    pub interaction: Option<Arc<[f32]>>,
    /// The control matrix's modes, as `[modes, actuators]`.
    pub modes: Option<Arc<[f32]>>,
}

impl Measured {
    /// Reads the file of `key`, which has a column for each actuator and, if `rows` is given, so many rows.
    pub fn read(
        key: &Key,
        path: &Path,
        rig: &Stamp,
        rows: Option<usize>,
        actuators: usize,
    ) -> Result<Arc<[f32]>> {
        rig.admit(key.name, path)?;
        let rows = match rows {
            Some(rows) => rows,
            None => {
                ImageReader::open(path).about(subject(key.name, path))?.shape().iter().product::<usize>()
                    / actuators
            }
        };
        Ok(load_values(key.name, &Values::File(path.into()), &[rows, actuators])?.into())
    }

    pub fn interaction(&self) -> Result<&[f32]> {
        self.interaction.as_deref().ok_or_else(|| {
            Error::new("the rig has no interaction matrix").help(
                "measure one with `strehl calibrate interaction`, or set calibration.interaction to yours",
            )
        })
    }
}
