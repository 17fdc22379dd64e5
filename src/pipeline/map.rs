//! Where each actuator lies on the mirror's grid.

use std::path::Path;

use super::MAX_ACTUATORS;
use super::arrays::{check_finite, load_values, same_shape, subject};
use crate::config::{MirrorConfig, Numbering, Values, key};
use crate::error::{About, Error, Result, ensure};
use crate::formats::{ImageReader, shape_text};

const MAX_SIDE: usize = 4096;

/// A grid of `[height, width]` cells, some of which are actuators.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActuatorMap {
    pub width: usize,
    pub height: usize,
    /// Each actuator's cell, as `y * width + x`.
    pub cells: Vec<usize>,
    /// The actuator whose number the map has struck out, which must not move.
    pub dead: Option<usize>,
}

impl ActuatorMap {
    /// The map that `mirror.map` names, if it is set.
    pub fn load(mirror: &MirrorConfig) -> Result<Option<Self>> {
        let Some(path) = &mirror.map else {
            ensure!(mirror.numbering.is_none(), "mirror.numbering is set, but mirror.map is not");
            return Ok(None);
        };
        Self::read(path, mirror.numbering, key::mirror::numbering.name)
            .about(subject(key::mirror::map.name, path))
            .map(Some)
    }

    /// Reads a map. `setting` is the key or the flag with which the user would give the numbering. Errors do
    /// not name the file.
    pub fn read(path: &Path, numbering: Option<Numbering>, setting: &str) -> Result<Self> {
        let reader = ImageReader::open(path)?;
        let sides: Vec<_> = reader.shape().iter().copied().filter(|&side| side != 1).collect();
        let &[height @ ..=MAX_SIDE, width @ ..=MAX_SIDE] = &sides[..] else {
            let shape = shape_text(reader.shape());
            return Err(Error::new(format!("it is {shape}, but must be a grid of 2 to {MAX_SIDE} each way")));
        };
        let grid = reader.read_all(|value| value)?;
        if let Some(cell) = grid.iter().position(|value| !value.is_nan() && value.fract() != 0.0) {
            let (x, y, value) = (cell % width, cell / width, grid[cell]);
            return Err(Error::new(format!("the cell at x {x}, y {y} is {value}, not a whole number")));
        }
        let numbering = numbering.or_else(|| evident_numbering(&grid)).ok_or_else(|| {
            Error::new("its one 0 may be the first actuator, or an empty cell")
                .help(format!("set {setting} to from-0 or from-1"))
        })?;
        let (cells, dead) = match numbering {
            Numbering::Mask => (masked(&grid)?, None),
            Numbering::FromZero => numbered(&grid, 0)?,
            Numbering::FromOne => numbered(&grid, 1)?,
        };
        ensure!(
            (1..=MAX_ACTUATORS).contains(&cells.len()),
            "it has {} actuators, but must have 1 to {MAX_ACTUATORS}",
            cells.len()
        );
        Ok(Self { width, height, cells, dead })
    }

    /// The x and the y of each actuator, in cells.
    pub fn positions(&self) -> Vec<[f32; 2]> {
        self.cells.iter().map(|cell| [(cell % self.width) as f32, (cell / self.width) as f32]).collect()
    }

    /// Picks the actuators' values out of grids that are laid end to end.
    pub fn pick(&self, grids: &[f32]) -> Vec<f32> {
        let each = grids.chunks_exact(self.width * self.height);
        each.flat_map(|grid| self.cells.iter().map(|&cell| grid[cell])).collect()
    }

    /// Loads a value for each actuator. A file may also hold a grid like this one.
    pub fn load_values(&self, key: &str, values: &Values) -> Result<Vec<f32>> {
        let (actuators, grid) = ([self.cells.len()], [self.height, self.width]);
        let Values::File(path) = values else { return load_values(key, values, &actuators) };
        let subject = subject(key, path);
        let reader = ImageReader::open(path).about(&subject)?;
        let is_grid = same_shape(reader.shape(), &grid);
        ensure!(
            is_grid || same_shape(reader.shape(), &actuators),
            "{subject} is {}, but this rig needs {} values, or {} as mirror.map is",
            shape_text(reader.shape()),
            self.cells.len(),
            shape_text(&grid)
        );
        let stored = reader.read_all(|value| value as f32).about(&subject)?;
        let mut values = if is_grid { self.pick(&stored) } else { stored };
        check_finite(&mut values, &actuators).about(subject)?;
        Ok(values)
    }
}

/// Works out how a grid is numbered. Returns `None` if it can be read in two ways.
fn evident_numbering(grid: &[f64]) -> Option<Numbering> {
    let count = |wanted: f64| grid.iter().filter(|&&value| value == wanted).count();
    let largest = grid.iter().copied().fold(0.0, f64::max);
    let marks_empty_otherwise = grid.iter().any(|&value| value < 0.0 || value.is_nan());
    match count(0.0) {
        _ if count(largest) > 1 && grid.iter().all(|&value| value == largest || !is_above_zero(value)) => {
            Some(Numbering::Mask)
        }
        1 => marks_empty_otherwise.then_some(Numbering::FromZero),
        _ => Some(Numbering::FromOne),
    }
}

/// Whether a value is above zero, which NaN is not.
fn is_above_zero(value: f64) -> bool {
    value > 0.0
}

fn masked(grid: &[f64]) -> Result<Vec<usize>> {
    ensure!(!grid.iter().any(|&value| value < 0.0), "it has negative cells, which a mask does not");
    Ok((0..grid.len()).filter(|&cell| is_above_zero(grid[cell])).collect())
}

/// The cell of each actuator, and the one that is struck out.
fn numbered(grid: &[f64], first: usize) -> Result<(Vec<usize>, Option<usize>)> {
    let mut cells = Vec::new();
    for (cell, &number) in grid.iter().enumerate().filter(|(_, number)| **number >= first as f64) {
        let actuator = number as usize - first;
        ensure!(
            actuator < MAX_ACTUATORS,
            "it has the number {number}, and the limit is {MAX_ACTUATORS} actuators"
        );
        cells.resize(cells.len().max(actuator + 1), None);
        ensure!(cells[actuator].replace(cell).is_none(), "it has the number {number} more than once");
    }
    let missing: Vec<_> = (0..cells.len()).filter(|&actuator| cells[actuator].is_none()).collect();
    let negative: Vec<_> = (0..grid.len()).filter(|&cell| grid[cell] < 0.0).collect();
    let dead = match (&missing[..], &negative[..]) {
        ([], _) => None,
        // Where 0 is the empty cell, labs write -1 over the number of a broken actuator.
        (&[actuator], &[cell]) if first == 1 => {
            cells[actuator] = Some(cell);
            Some(actuator)
        }
        ([actuator, ..], _) => {
            let (number, last) = (actuator + first, cells.len() - 1 + first);
            return Err(Error::new(format!("it is numbered from {first} to {last}, but has no {number}"))
                .help("give every actuator a cell, and list the broken ones in mirror.dead"));
        }
    };
    Ok((cells.into_iter().flatten().collect(), dead))
}
