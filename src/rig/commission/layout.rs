//! How a user's matrix file is laid out.

use std::path::{Path, PathBuf};

use strehl_linalg::{Dense, gram, product, solve};

use crate::config::{Numbering, SlopeOrder, Values};
use crate::error::{About, Error, Result};
use crate::formats::{ImageReader, shape_text};
use crate::pipeline::{ActuatorMap, MatrixLayout, PlainMatrix, Role, load_values};

/// The layout of a matrix file. The fields mean what the keys of the same names do for `control.matrix`.
#[derive(Default)]
pub struct FileLayout {
    pub transpose: Option<bool>,
    pub slope_order: Option<SlopeOrder>,
    pub slope_mask: Option<PathBuf>,
    pub actuator_map: Option<PathBuf>,
    pub numbering: Option<Numbering>,
    /// If the matrix is of modes and not of actuators, the file of those modes' commands.
    pub modes_to_commands: Option<PathBuf>,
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
        self.read(layout, path)
    }

    /// Reads an interaction matrix of this layout. One of modes is turned into the actuators' responses, as far as
    /// its modes tell them.
    pub fn read(&self, layout: MatrixLayout, path: &Path) -> Result<PlainMatrix> {
        let subject = path.display().to_string();
        let Some(file) = &self.modes_to_commands else {
            return layout.read(Role::Interaction, path, &subject);
        };
        let PlainMatrix { values, slopes, actuators: count } =
            MatrixLayout { map: None, ..layout }.read(Role::Interaction, path, &subject)?;
        let modes = modes_of(file, count, layout.map)
            .about(format_args!("--modes-to-commands ({})", file.display()))?;
        let (actuators, mut overlaps) = (modes.columns(), gram(modes.view()));
        // Modes that repeat each other, or are empty, must not make the solution fail.
        overlaps.add_to_diagonal(
            1e-9 * (0..count).map(|mode| overlaps.row(mode)[mode]).fold(f64::MIN_POSITIVE, f64::max),
        );
        let values = product(solve(overlaps, Dense::widen(&values, count))?.view(), modes.view()).narrow();
        Ok(PlainMatrix { values, slopes, actuators })
    }
}

/// Reads `count` modes as `[modes, actuators]`, from a table either way round or from a plane for each.
fn modes_of(file: &Path, count: usize, map: Option<&ActuatorMap>) -> Result<Dense> {
    let shape = ImageReader::open(file)?.shape().to_vec();
    let values = load_values("it", &Values::File(file.into()), &shape)?;
    match shape[..] {
        [modes, height, width] if modes == count => {
            let on_grid = map.filter(|map| [map.height, map.width] == [height, width]);
            Ok(Dense::widen(
                &on_grid.map_or(values.clone(), |map| map.pick(&values)),
                on_grid.map_or(height * width, |map| map.cells.len()),
            ))
        }
        [actuators, modes] if modes == count => {
            if actuators == modes {
                tracing::warn!(
                    "{} is square, and is read as actuators x modes; if it is the other way round, save it transposed",
                    file.display()
                );
            }
            Ok(Dense::widen(&values, modes).transposed())
        }
        [modes, actuators] if modes == count => Ok(Dense::widen(&values, actuators)),
        _ => Err(Error::new(format!(
            "it is {}, but the interaction matrix is of {count} modes",
            shape_text(&shape)
        ))),
    }
}
