//! The rows that describe one loop, and name its images.

use super::grid::SiteGrid;
use super::schema::{self, ColumnKind, Schema};
use crate::error::Result;
use crate::formats::{Extensions, Region, Table};
use crate::pipeline::Estimator;

pub const TIME: &str = "ROWREF<TIME>";

enum Cell {
    Text(String),
    Number(f64),
    List(Vec<f64>),
    /// A list of this length, whose values come later.
    Streamed(usize),
}

/// The description of the loop from which the tables are filled.
pub struct AotSystem<'a> {
    pub frames: usize,
    pub rate_hz: f64,
    pub delay_frames: Option<f64>,
    pub estimator: &'a Estimator,
    pub sites: usize,
    pub dimensions: usize,
    pub actuators: usize,
    pub grid: Option<&'a SiteGrid>,
    /// Whether the loop was closed. This is `None` if it was closed for only some of the frames.
    pub closed: Option<bool>,
    /// The images that the file has. Each is named after the column that refers to it.
    pub images: &'a [&'static str],
}

fn text(text: &str) -> Cell {
    Cell::Text(text.into())
}

impl AotSystem<'_> {
    /// Writes a table of one row, or of none if there are no `cells`. Returns the room for its streamed lists.
    fn write<'a>(
        &self,
        file: &mut Extensions<'a>,
        schema: Schema,
        cells: &[(&str, Cell)],
    ) -> Result<Region<'a>> {
        let (mut table, mut heap) = (Table::new(schema.name), Vec::<f64>::new());
        let rows = usize::from(!cells.is_empty());
        for &(name, kind) in schema.columns {
            let cell = cells.iter().find(|(column, _)| *column == name).map(|(_, cell)| cell);
            let (mut words, mut number, mut length) = (String::new(), None, 0);
            match cell {
                Some(Cell::Text(text)) => words.clone_from(text),
                Some(Cell::Number(value)) => number = Some(*value),
                Some(Cell::Streamed(values)) => length = *values,
                Some(Cell::List(values)) => {
                    length = values.len();
                    heap.extend(values);
                }
                None if self.images.contains(&name) => words = format!("INTREF<{name}>"),
                None => {}
            }
            table = match kind {
                ColumnKind::Text => table.texts(name, vec![words; rows]),
                ColumnKind::Real(unit) => table.reals(name, unit, vec![number.unwrap_or(f64::NAN); rows]),
                ColumnKind::Integer(unit) => {
                    table.optional_integers(name, unit, vec![number.map(|count| count as i64); rows])
                }
                ColumnKind::List(unit) => table.lists(name, unit, vec![length; rows]),
            };
        }
        let mut region = file.table(&table)?;
        region.append(&heap).map(|()| region)
    }

    /// Writes every table. Returns the room for the timestamps and for the frame numbers.
    pub fn write_all<'a>(&self, file: &mut Extensions<'a>) -> Result<[Region<'a>; 2]> {
        let count = |count: usize| Cell::Number(count as f64);
        let [times, numbers] = [(); 2].map(|()| Cell::Streamed(self.frames));
        let cells = [("UID", text("TIME")), ("TIMESTAMPS", times), ("FRAME_NUMBERS", numbers)];
        let mut times = self.write(file, schema::TIME, &cells)?;
        let numbers = times.split_off(self.frames);

        let windows =
            |method| ("Shack-Hartmann", schema::SHACK_HARTMANN, ("CENTROIDING_ALGORITHM", text(method)));
        let (sensor_type, subtype, detail) = match self.estimator {
            Estimator::WeightedGravity(weighting) if weighting.brightest_pixels.is_some() => {
                windows("Brightest pixels")
            }
            Estimator::Gravity | Estimator::WeightedGravity(_) => windows("Centre of gravity"),
            Estimator::Correlation(_) => windows("Correlation"),
            Estimator::Pyramid | Estimator::Pixels => ("Pyramid", schema::PYRAMID, ("N_SIDES", count(4))),
        };
        let offsets = |axis: usize| {
            Cell::List(self.grid.iter().flat_map(|grid| &grid.offsets).map(|offset| offset[axis]).collect())
        };
        let sensor = vec![
            ("UID", text("WFS")),
            ("TYPE", text(sensor_type)),
            ("SOURCE_UID", text("ROWREF<STAR>")),
            ("DIMENSIONS", count(self.dimensions)),
            ("N_VALID_SUBAPERTURES", count(self.sites)),
            ("MASK_X_OFFSETS", offsets(0)),
            ("MASK_Y_OFFSETS", offsets(1)),
            ("SUBAPERTURE_SIZE", Cell::Number(self.grid.map_or(f64::NAN, |grid| grid.pitch_px))),
            ("DETECTOR_UID", text("ROWREF<CAMERA>")),
        ];
        let mirror = vec![
            ("UID", text("DM")),
            ("TYPE", text("Deformable Mirror")),
            ("TELESCOPE_UID", text("ROWREF<TELESCOPE>")),
            ("N_VALID_ACTUATORS", count(self.actuators)),
        ];
        let the_loop = vec![
            ("UID", text("LOOP")),
            ("TYPE", text("Control Loop")),
            ("COMMANDED_UID", text("ROWREF<DM>")),
            ("TIME_UID", text(TIME)),
            ("STATUS", text(self.closed.map_or("", |closed| if closed { "Closed" } else { "Open" }))),
            ("FRAMERATE", Cell::Number(self.rate_hz)),
            ("DELAY", Cell::Number(self.delay_frames.unwrap_or(f64::NAN))),
        ];
        let telescope = vec![
            ("UID", text("TELESCOPE")),
            ("TYPE", text("Main Telescope")),
            ("SEGMENT_TYPE", text("Monolithic")),
        ];
        let tables = [
            (schema::ATMOSPHERIC_PARAMETERS, vec![]),
            (schema::ABERRATIONS, vec![]),
            (schema::TELESCOPES, telescope),
            (schema::SOURCES, vec![("UID", text("STAR")), ("TYPE", text("Natural Guide Star"))]),
            (schema::DETECTORS, vec![("UID", text("CAMERA")), ("FRAME_RATE", Cell::Number(self.rate_hz))]),
            (schema::SCORING_CAMERAS, vec![]),
            (schema::WAVEFRONT_SENSORS, sensor),
            (subtype, vec![("UID", text("WFS")), detail]),
            (schema::WAVEFRONT_CORRECTORS, mirror),
            (schema::DM, vec![("UID", text("DM"))]),
            (schema::LOOPS, the_loop),
            (schema::LOOPS_CONTROL, vec![("UID", text("LOOP")), ("INPUT_SENSOR_UID", text("ROWREF<WFS>"))]),
        ];
        for (schema, cells) in tables {
            self.write(file, schema, &cells)?.finish()?;
        }
        Ok([times, numbers])
    }
}
