//! The rows that describe a rig, and name its images. AOT has a loop for each pair of a sensor and a mirror.

use super::grid::SiteGrid;
use super::schema::{self, ColumnKind, Schema};
use crate::config::Config;
use crate::error::Result;
use crate::formats::{Extensions, Region, Table};
use crate::pipeline::{Estimator, Plan, SensorPlan};

pub const TIME: &str = "ROWREF<TIME>";

enum Cell {
    Text(String),
    Number(f64),
    List(Vec<f64>),
    /// A list of this length, whose values come later.
    Streamed(usize),
}

/// A row's cells, and the endings of the names of the images that it may refer to.
struct Row(Vec<(&'static str, Cell)>, Vec<String>);

/// What the names of a part's images and rows end in. They have no ending in a rig with one of each.
#[derive(Clone, Copy)]
pub struct Endings {
    pub is_numbered: bool,
}

impl Endings {
    fn of(self, kind: &str, number: usize) -> String {
        if self.is_numbered { format!("_{kind}{}", number + 1) } else { String::new() }
    }

    pub fn camera(self, camera: usize) -> String {
        self.of("CAMERA", camera)
    }

    pub fn sensor(self, sensor: usize) -> String {
        self.of("WFS", sensor)
    }

    pub fn mirror(self, mirror: usize) -> String {
        self.of("DM", mirror)
    }

    pub fn pair(self, sensor: usize, mirror: usize) -> String {
        self.sensor(sensor) + &self.mirror(mirror)
    }
}

/// The description of the rig from which the tables are filled.
pub struct AotSystem<'a> {
    pub frames: usize,
    pub rate_hz: f64,
    pub delay_frames: Option<f64>,
    pub config: &'a Config,
    pub plan: &'a Plan,
    pub grids: &'a [Option<SiteGrid>],
    /// Whether the loop was closed. This is `None` if it was closed for only some of the frames.
    pub closed: Option<bool>,
    pub endings: Endings,
    /// The images that the file has: the column that refers to each, and the ending of its name.
    pub images: &'a [(&'static str, String)],
}

fn text(text: impl Into<String>) -> Cell {
    Cell::Text(text.into())
}

fn count(count: usize) -> Cell {
    Cell::Number(count as f64)
}

fn uid(kind: &str, name: Option<&str>) -> String {
    name.map_or(kind.into(), |name| format!("{kind} {name}"))
}

fn reference(kind: &str, name: Option<&str>) -> Cell {
    text(format!("ROWREF<{}>", uid(kind, name)))
}

/// The name of a sensor's type, and the cell that its own table has.
fn sensor_type(sensor: &SensorPlan) -> (&'static str, (&'static str, Cell)) {
    let windows = |method| ("Shack-Hartmann", ("CENTROIDING_ALGORITHM", text(method)));
    match &sensor.estimator {
        Estimator::WeightedGravity(weighting) if weighting.brightest_pixels.is_some() => {
            windows("Brightest pixels")
        }
        Estimator::Gravity | Estimator::WeightedGravity(_) => windows("Centre of gravity"),
        Estimator::Correlation(_) => windows("Correlation"),
        Estimator::Pyramid | Estimator::Pixels => ("Pyramid", ("N_SIDES", count(4))),
    }
}

impl AotSystem<'_> {
    /// Writes a table. Returns the room for its streamed lists.
    fn write<'a>(&self, file: &mut Extensions<'a>, schema: Schema, rows: &[Row]) -> Result<Region<'a>> {
        let (mut table, mut heap) = (Table::new(schema.name), Vec::<f64>::new());
        for &(name, kind) in schema.columns {
            let (mut texts, mut numbers, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
            for Row(cells, endings) in rows {
                let (mut words, mut number, mut length) = (String::new(), None, 0);
                match cells.iter().find(|(column, _)| *column == name).map(|(_, cell)| cell) {
                    Some(Cell::Text(text)) => words.clone_from(text),
                    Some(Cell::Number(value)) => number = Some(*value),
                    Some(Cell::Streamed(values)) => length = *values,
                    Some(Cell::List(values)) => {
                        length = values.len();
                        heap.extend(values);
                    }
                    None => {
                        let image = self
                            .images
                            .iter()
                            .find(|(column, ending)| *column == name && endings.contains(ending));
                        words.extend(image.map(|(_, ending)| format!("INTREF<{name}{ending}>")));
                    }
                }
                texts.push(words);
                numbers.push(number);
                lengths.push(length);
            }
            let numbers = numbers.into_iter();
            table = match kind {
                ColumnKind::Text => table.texts(name, texts),
                ColumnKind::Real(unit) => {
                    table.reals(name, unit, numbers.map(|number| number.unwrap_or(f64::NAN)))
                }
                ColumnKind::Integer(unit) => table.optional_integers(
                    name,
                    unit,
                    numbers.map(|number| number.map(|count| count as i64)),
                ),
                ColumnKind::List(unit) => table.lists(name, unit, lengths),
            };
        }
        let mut region = file.table(&table)?;
        region.append(&heap).map(|()| region)
    }

    fn sensor(&self, number: usize, name: Option<&str>) -> Row {
        let (sensor, grid) = (&self.plan.sensors[number], &self.grids[number]);
        let offsets = |axis: usize| {
            Cell::List(grid.iter().flat_map(|grid| &grid.offsets).map(|offset| offset[axis]).collect())
        };
        let cells = vec![
            ("UID", text(uid("WFS", name))),
            ("TYPE", text(sensor_type(sensor).0)),
            ("SOURCE_UID", reference("STAR", name)),
            ("DIMENSIONS", count(sensor.columns.len() / sensor.sites.len())),
            ("N_VALID_SUBAPERTURES", count(sensor.sites.len())),
            ("MASK_X_OFFSETS", offsets(0)),
            ("MASK_Y_OFFSETS", offsets(1)),
            ("SUBAPERTURE_SIZE", Cell::Number(grid.as_ref().map_or(f64::NAN, |grid| grid.pitch_px))),
            ("DETECTOR_UID", reference("CAMERA", self.config.camera_names()[sensor.camera])),
        ];
        Row(cells, vec![self.endings.sensor(number)])
    }

    /// Writes every table. Returns the room for the timestamps and for the frame numbers.
    pub fn write_all<'a>(&self, file: &mut Extensions<'a>) -> Result<[Region<'a>; 2]> {
        let plain = |cells| Row(cells, Vec::new());
        let [times, numbers] = [(); 2].map(|()| Cell::Streamed(self.frames));
        let cells = vec![("UID", text("TIME")), ("TIMESTAMPS", times), ("FRAME_NUMBERS", numbers)];
        let mut times = self.write(file, schema::TIME, &[plain(cells)])?;
        let numbers = times.split_off(self.frames);
        let [
            mut stars,
            mut cameras,
            mut sensors,
            mut windowed,
            mut pyramids,
            mut mirrors,
            mut deformable,
            mut loops,
            mut control,
        ]: [Vec<Row>; 9] = Default::default();
        let config = self.config;
        for (number, name) in config.camera_names().into_iter().enumerate() {
            let rate_hz = self.rate_hz / f64::from(config.camera_at(number).every.unwrap_or(1));
            cameras.push(Row(
                vec![("UID", text(uid("CAMERA", name))), ("FRAME_RATE", Cell::Number(rate_hz))],
                vec![self.endings.camera(number)],
            ));
        }
        for (mirror, name) in self.plan.mirrors.iter().zip(config.mirror_names()) {
            let is_stage = name.is_some() && mirror.rows.len() == 2;
            mirrors.push(plain(vec![
                ("UID", text(uid("DM", name))),
                ("TYPE", text(if is_stage { "Tip-Tilt Mirror" } else { "Deformable Mirror" })),
                ("TELESCOPE_UID", text("ROWREF<TELESCOPE>")),
                ("N_VALID_ACTUATORS", count(mirror.rows.len())),
            ]));
            deformable.extend((!is_stage).then(|| plain(vec![("UID", text(uid("DM", name)))])));
        }
        for (sensor, name) in config.sensor_names().into_iter().enumerate() {
            stars.push(plain(vec![("UID", text(uid("STAR", name))), ("TYPE", text("Natural Guide Star"))]));
            sensors.push(self.sensor(sensor, name));
            let (kind, detail) = sensor_type(&self.plan.sensors[sensor]);
            if kind == "Pyramid" { &mut pyramids } else { &mut windowed }
                .push(plain(vec![("UID", text(uid("WFS", name))), detail]));
            for (mirror, mirror_name) in config.mirror_names().into_iter().enumerate() {
                let (own, endings) = (
                    uid(&uid("LOOP", name), mirror_name),
                    vec![self.endings.pair(sensor, mirror), self.endings.mirror(mirror)],
                );
                control.push(Row(
                    vec![("UID", text(&own)), ("INPUT_SENSOR_UID", reference("WFS", name))],
                    endings.clone(),
                ));
                let cells = vec![
                    ("UID", text(own)),
                    ("TYPE", text("Control Loop")),
                    ("COMMANDED_UID", reference("DM", mirror_name)),
                    ("TIME_UID", text(TIME)),
                    ("STATUS", text(self.closed.map_or("", |closed| if closed { "Closed" } else { "Open" }))),
                    ("FRAMERATE", Cell::Number(self.rate_hz)),
                    ("DELAY", Cell::Number(self.delay_frames.unwrap_or(f64::NAN))),
                ];
                loops.push(Row(cells, endings));
            }
        }
        let telescope = plain(vec![
            ("UID", text("TELESCOPE")),
            ("TYPE", text("Main Telescope")),
            ("SEGMENT_TYPE", text("Monolithic")),
        ]);
        // Each table, and whether the file must have it even if it is empty.
        let tables = [
            (schema::ATMOSPHERIC_PARAMETERS, vec![], true),
            (schema::ABERRATIONS, vec![], true),
            (schema::TELESCOPES, vec![telescope], true),
            (schema::SOURCES, stars, true),
            (schema::DETECTORS, cameras, true),
            (schema::SCORING_CAMERAS, vec![], true),
            (schema::WAVEFRONT_SENSORS, sensors, true),
            (schema::SHACK_HARTMANN, windowed, false),
            (schema::PYRAMID, pyramids, false),
            (schema::WAVEFRONT_CORRECTORS, mirrors, true),
            (schema::DM, deformable, false),
            (schema::LOOPS, loops, true),
            (schema::LOOPS_CONTROL, control, true),
        ];
        for (schema, rows, _) in
            tables.into_iter().filter(|(_, rows, is_required)| *is_required || !rows.is_empty())
        {
            self.write(file, schema, &rows)?.finish()?;
        }
        Ok([times, numbers])
    }
}
