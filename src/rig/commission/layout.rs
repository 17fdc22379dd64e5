//! How a user's matrix file is laid out.

use std::path::{Path, PathBuf};

use crate::config::{Numbering, SlopeOrder};
use crate::error::{About, Result};
use crate::pipeline::{ActuatorMap, MatrixLayout, PlainMatrix, Role};

/// The layout of a matrix file. The fields mean what the keys of the same names do for `control.matrix`.
#[derive(Default)]
pub struct FileLayout {
    pub transpose: Option<bool>,
    pub slope_order: Option<SlopeOrder>,
    pub slope_mask: Option<PathBuf>,
    pub actuator_map: Option<PathBuf>,
    pub numbering: Option<Numbering>,
}

impl FileLayout {
    pub fn map(&self) -> Result<Option<ActuatorMap>> {
        let read =
            |path: &PathBuf| ActuatorMap::read(path, self.numbering, "--numbering").about(path.display());
        self.actuator_map.as_ref().map(read).transpose()
    }

    /// Reads the interaction matrix in `path`, as `[slopes, actuators]`.
    pub fn interaction(&self, path: &Path) -> Result<PlainMatrix> {
        let map = self.map()?;
        let layout = MatrixLayout {
            transpose: self.transpose,
            slope_order: self.slope_order,
            slope_mask: self.slope_mask.as_deref(),
            map: map.as_ref(),
            ..Default::default()
        };
        layout.read(Role::Interaction, path, &path.display().to_string())
    }
}
