//! Reads an interaction or a control matrix, however its file lays it out.

use std::path::Path;

use super::ActuatorMap;
use super::MAX_ACTUATORS;
use super::arrays::{check_finite, same_shape};
use crate::config::SlopeOrder;
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::formats::{ImageReader, check_room, reserve, shape_text};

/// The most values that a cube's plane or a mask may have before the mask is applied, which is a whole frame.
const MAX_STORED_SLOPES: usize = 4096 * 4096;
const MAX_SLOPES: usize = 131_072;

/// What a matrix is for, which fixes its plain shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An interaction matrix is `[slopes, actuators]`. Its errors name flags, such as `--transpose`.
    Interaction,
    /// A control matrix is `[actuators, slopes]`. Its errors name keys, such as `control.transpose`.
    Control,
}

/// What is known of a matrix before it is read. The default is a plain matrix of any size.
#[derive(Clone, Copy, Debug, Default)]
pub struct MatrixLayout<'a> {
    /// Whether the file has the two axes the other way round from the role's plain shape.
    pub transpose: Option<bool>,
    pub slope_order: Option<SlopeOrder>,
    /// A file that is 1 for each stored slope that is used, and 0 for the others.
    pub slope_mask: Option<&'a Path>,
    /// The mirror's map. With one, the file may have an entry for every cell of the mirror's grid.
    pub map: Option<&'a ActuatorMap>,
    /// The sizes that the result must have.
    pub slopes: Option<usize>,
    pub actuators: Option<usize>,
}

/// Finite values in the plain shape of a [`Role`], with the slopes all x and then all y.
#[derive(Clone, Debug, PartialEq)]
pub struct PlainMatrix {
    pub values: Vec<f32>,
    pub slopes: usize,
    pub actuators: usize,
}

/// Which of the stored entries along one axis are used, in the order in which they are used.
struct StoredAxis {
    stored: usize,
    used: Vec<usize>,
}

impl StoredAxis {
    /// For each stored entry, its place in the result.
    fn places(&self) -> Vec<Option<u32>> {
        let mut places = vec![None; self.stored];
        self.used.iter().zip(0..).for_each(|(&stored, place)| places[stored] = Some(place));
        places
    }
}

struct Mask {
    shape: Vec<usize>,
    used: Vec<bool>,
}

impl Mask {
    fn read(path: &Path) -> Result<Self> {
        let reader = ImageReader::open(path)?;
        let shape = without_unit_axes(reader.shape());
        ensure!(
            shape.len() <= 2 && shape.iter().product::<usize>() <= MAX_STORED_SLOPES,
            "it is {}, but must be a vector or an image",
            shape_text(reader.shape())
        );
        let values = reader.read_all(|value| value as f32)?;
        let other = values.iter().find(|&&value| value != 0.0 && value != 1.0);
        ensure!(other.is_none(), "it has the value {}, but a mask has only 0 and 1", other.unwrap_or(&0.0));
        Ok(Self { shape, used: values.iter().map(|&value| value == 1.0).collect() })
    }
}

/// Returns the indices of the slopes in a map of x beside y, or of x above y, that `sensor.slope_mask` keeps.
pub(super) fn used_slopes(map @ [height, width]: [usize; 2], mask: Option<&Path>) -> Result<Vec<usize>> {
    let read = |path| Mask::read(path).about(super::arrays::subject("sensor.slope_mask", path));
    let order = if width > height { SlopeOrder::SideBySide } else { SlopeOrder::Blocks };
    let layout = MatrixLayout { slope_order: Some(order), ..Default::default() };
    Ok(layout.slope_axis(|name| format!("sensor.{name}"), &map, mask.map(read).transpose()?.as_ref())?.used)
}

fn without_unit_axes(shape: &[usize]) -> Vec<usize> {
    shape.iter().copied().filter(|&side| side != 1).collect()
}

impl Role {
    /// Spells a setting as the user gives it for this role, such as `control.slope_order` or `--slope-order`.
    fn setting(self, name: &str) -> String {
        match self {
            Self::Interaction => format!("--{}", name.replace('_', "-")),
            Self::Control => format!("control.{name}"),
        }
    }

    /// Puts a value for the actuators and one for the slopes in the order of the plain shape's axes.
    fn ordered<T>(self, actuators: T, slopes: T) -> [T; 2] {
        match self {
            Self::Interaction => [slopes, actuators],
            Self::Control => [actuators, slopes],
        }
    }

    fn transpose_help(self, was_transposed: bool) -> &'static str {
        match (self, was_transposed) {
            (Self::Interaction, false) => "it looks transposed; add --transpose",
            (Self::Interaction, true) => "it fits as it is; leave --transpose out",
            (Self::Control, false) => {
                "it looks transposed; set control.transpose = true. But an interaction matrix has this shape too, and must be inverted instead"
            }
            (Self::Control, true) => "it fits as it is; set control.transpose = false",
        }
    }
}

impl MatrixLayout<'_> {
    /// Reads the matrix in `path`. Errors call it `subject`.
    pub fn read(&self, role: Role, path: &Path, subject: &str) -> Result<PlainMatrix> {
        let mut reader = ImageReader::open(path).about(subject)?;
        let read_mask =
            |path| Mask::read(path).about(super::arrays::subject(&role.setting("slope_mask"), path));
        let mask = self.slope_mask.map(read_mask).transpose()?;
        let (actuators_first, [actuators, slopes]) =
            self.choose(role, reader.shape(), mask.as_ref(), subject)?;
        let (actuator_count, slope_count) = (actuators.used.len(), slopes.used.len());
        ensure!(
            slope_count <= MAX_SLOPES,
            "{subject} has {slope_count} slopes, and the limit is {MAX_SLOPES}"
        );
        ensure!(
            actuator_count <= MAX_ACTUATORS,
            "{subject} has {actuator_count} actuators, and the limit is {MAX_ACTUATORS}"
        );

        let mut values = reserve(actuator_count * slope_count).about(subject)?;
        values.resize(actuator_count * slope_count, 0.0);
        let mut axes = match role {
            Role::Interaction => [(actuators.places(), 1), (slopes.places(), actuator_count)],
            Role::Control => [(actuators.places(), slope_count), (slopes.places(), 1)],
        };
        if !actuators_first {
            axes.reverse();
        }
        let [(rows, row_stride), (columns, column_stride)] = axes;
        let mut stored = vec![0.0; columns.len()];
        for row in rows {
            reader.read(&mut stored, |value| value as f32).about(subject)?;
            let Some(row) = row else { continue };
            for (column, &value) in columns.iter().zip(&stored) {
                let Some(column) = column else { continue };
                values[row as usize * row_stride + *column as usize * column_stride] = value;
            }
        }
        check_finite(&mut values, &role.ordered(actuator_count, slope_count)).about(subject)?;
        Ok(PlainMatrix { values, slopes: slope_count, actuators: actuator_count })
    }

    /// Works out the file's layout. Returns whether its first axis is the actuators', and then the actuators'
    /// and the slopes' axes.
    fn choose(
        &self,
        role: Role,
        shape: &[usize],
        mask: Option<&Mask>,
        subject: &str,
    ) -> Result<(bool, [StoredAxis; 2])> {
        let transposed = self.transpose == Some(true);
        let sides = if shape.len() == 2 { shape.to_vec() } else { without_unit_axes(shape) };
        let sides = match sides[..] {
            [slopes] if self.actuators == Some(1) || shape.len() > 1 => {
                if (role == Role::Control) != transposed { vec![1, slopes] } else { vec![slopes, 1] }
            }
            _ => sides,
        };
        let count =
            |known: Option<usize>, name| known.map_or(String::new(), |count| format!("{count} ")) + name;
        let needs =
            |actuators| role.ordered(count(actuators, "actuators"), count(self.slopes, "slopes")).join(" x ");
        let wanted_actuators = self.actuators.or(self.map.map(|map| map.cells.len()));
        let fit = |actuators_first: bool| -> Result<Option<[StoredAxis; 2]>> {
            let (actuators, image) =
                if actuators_first { (sides[0], &sides[1..]) } else { (sides[1], &sides[..1]) };
            let slopes = self.slope_axis(|name| role.setting(name), image, mask)?;
            let actuators = self.actuator_axis(actuators, sides.len() == 3);
            let fits = |axis: &StoredAxis, wanted: Option<usize>| {
                wanted.is_none_or(|wanted| wanted == axis.used.len())
            };
            Ok((fits(&actuators, wanted_actuators) && fits(&slopes, self.slopes))
                .then_some([actuators, slopes]))
        };
        let stored = shape_text(shape);
        ensure!(sides.len() > 1, "{subject} is a vector, but must be {}", needs(None));
        ensure!(sides.len() <= 3, "{subject} is {stored}, but must be {}, or a cube", needs(None));
        ensure!(
            sides.iter().all(|&side| side <= MAX_STORED_SLOPES),
            "{subject} is {stored}, which is past the limits"
        );
        // Trying the layouts takes a few lists of indices along each stored axis.
        let plane = sides[1..].iter().product::<usize>().min(MAX_STORED_SLOPES);
        check_room(5 * size_of::<usize>() * (sides[0] + plane)).about(subject)?;
        if sides.len() == 3 {
            let transpose = role.setting("transpose");
            ensure!(
                !transposed,
                "{subject} is a cube, which has a plane for each actuator";
                "leave {transpose} out"
            );
            let axes = fit(true).about(subject)?.ok_or_else(|| {
                let needs = needs(wanted_actuators);
                Error::new(format!("{subject} is a cube of {stored}, but this rig needs {needs}")).help(format!(
                    "a cube has a plane of slopes for each actuator; {} and a map of the actuators pick those in use",
                    role.setting("slope_mask")
                ))
            })?;
            return Ok((true, axes));
        }
        let actuators_first = (role == Role::Control) != transposed;
        if sides[0] == sides[1] && self.transpose.is_none() {
            let (plain, transpose) = (needs(None), role.setting("transpose"));
            tracing::warn!(
                "{subject} is square, and is read as {plain}; {transpose} says which way round it is"
            );
        }
        let error = match (fit(actuators_first), fit(!actuators_first).ok().flatten()) {
            (Ok(Some(axes)), _) => return Ok((actuators_first, axes)),
            (Err(error), None) => return Err(error.about(subject)),
            (_, turned) => {
                let actuators =
                    wanted_actuators.or(turned.as_ref().map(|[actuators, _]| actuators.used.len()));
                let when = if transposed { " before it is transposed" } else { "" };
                Error {
                    kind: ErrorKind::Input,
                    message: format!("{subject} is {stored}{when}, but this rig needs {}", needs(actuators)),
                    help: turned.map(|_| role.transpose_help(transposed).into()),
                }
            }
        };
        Err(error)
    }

    fn actuator_axis(&self, stored: usize, is_cube: bool) -> StoredAxis {
        // When every cell is an actuator, the count cannot tell the two orders apart. A cube is then taken to
        // follow the grid, and a table to follow the actuators' numbers.
        let on_grid =
            |map: &&ActuatorMap| stored == map.width * map.height && (is_cube || stored != map.cells.len());
        let used = self.map.filter(on_grid).map_or_else(|| (0..stored).collect(), |map| map.cells.clone());
        StoredAxis { stored, used }
    }

    /// Finds which stored slopes are used, and in which order. `image` is the shape in which one actuator's
    /// slopes are stored.
    fn slope_axis(
        &self,
        setting: impl Fn(&str) -> String,
        image: &[usize],
        mask: Option<&Mask>,
    ) -> Result<StoredAxis> {
        let stored = image.iter().product::<usize>();
        ensure!(stored <= MAX_STORED_SLOPES, "planes of {} are past the limits", shape_text(image));
        let (order_setting, mask_setting) = (setting("slope_order"), setting("slope_mask"));
        // A table's slopes may be a flattened image, whose shape only the mask has kept.
        let image = mask
            .filter(|mask| image.len() == 1 && mask.used.len() == stored)
            .map_or(image, |mask| &mask.shape);
        let order = match (self.slope_order, image) {
            (Some(order), _) => order,
            (None, &[height, width]) if width == 2 * height => SlopeOrder::SideBySide,
            (None, &[height, width]) if width != height => {
                return Err(Error::new(format!(
                    "planes of {height} x {width} do not show where x and y are"
                ))
                .help(format!("set {order_setting} to blocks, interleaved or side-by-side")));
            }
            (None, _) => SlopeOrder::Blocks,
        };
        let row = image.last().copied().unwrap_or(1);
        let (run, even) = match order {
            SlopeOrder::Blocks => (stored, true),
            SlopeOrder::Interleaved => (1, stored % 2 == 0),
            SlopeOrder::SideBySide => (row / 2, image.len() == 2 && row % 2 == 0),
        };
        ensure!(
            even,
            "slopes stored as {} do not part into x and y as {order_setting} says",
            shape_text(image)
        );
        let is_x = |index: &usize| (index / run).is_multiple_of(2);
        let (x, y): (Vec<_>, Vec<_>) = (0..stored).partition(is_x);
        let mut used = [x, y].concat();
        let Some(mask) = mask else { return Ok(StoredAxis { stored, used }) };

        let is_whole = same_shape(&mask.shape, image) || mask.shape == [stored];
        ensure!(
            is_whole || 2 * mask.used.len() == stored,
            "{mask_setting} is {}, but the slopes are stored as {}",
            shape_text(&mask.shape),
            shape_text(image)
        );
        let kept: Vec<_> = match is_whole {
            true => used.iter().map(|&index| mask.used[index]).collect(),
            false => mask.used.repeat(2),
        };
        ensure!(
            order == SlopeOrder::Blocks || kept[..stored / 2] == kept[stored / 2..],
            "{mask_setting} keeps other sites in x than in y"; "check {order_setting}"
        );
        used = used.into_iter().zip(kept).filter_map(|(index, kept)| kept.then_some(index)).collect();
        ensure!(!used.is_empty(), "{mask_setting} keeps no slope");
        Ok(StoredAxis { stored, used })
    }
}
