//! Builds a plan from a rig, and builds again the parts that a live change has made stale.

use std::sync::Arc;

use strehl_hw::FrameFormat;

use super::estimator::check_keys;
use super::{
    ActuatorMap, Correlation, Estimator, Geometry, Law, Limits, Matrix, Measured, Plan, SensorPlan, Sites,
    Stamp, flush, load_values, slope_map,
};
use crate::config::{Config, KEYS, Key, Liveness, PlanPart, SensorKind, Shape, Values, key};
use crate::error::{About, Error, Result, ensure};

/// What the devices can tell about a rig, where its configuration does not.
#[derive(Clone, Debug, Default)]
pub struct Supplied {
    pub sites: Option<Sites>,
    pub positions: Option<Vec<[f32; 2]>>,
    pub actuators: Option<usize>,
    /// The seed of a random matrix that stands in if `control.matrix` is not set. With one,
    /// `sensor.scene` may be left out too.
    pub seed: Option<u64>,
}

/// Arrays that a live change brings in memory, in place of the files of their keys.
#[derive(Default)]
pub struct StandIns {
    /// The control matrix, as `[actuators, slopes]`.
    pub matrix: Option<Vec<f32>>,
    /// The table of the windows or the pupil points.
    pub sites: Option<Vec<[u32; 4]>>,
}

/// The array that a key of a sensor stands for.
fn sensor_array(key: &Key, config: &Config, geometry: &Geometry) -> Result<Arc<[f32]>> {
    let shape: &[usize] = match key.shape {
        Some(Shape::Frame) => &[geometry.format.height, geometry.format.width],
        _ => &[geometry.slopes()],
    };
    if let (Some(Shape::Slopes), Some(Values::File(path))) = (key.shape, key.values(config))
        && let Some(slopes) = slope_map::load(key, path, &config.sensor, geometry)?
    {
        return Ok(slopes.into());
    }
    let unset = Values::Uniform(key.fill.into());
    Ok(load_values(key.name, key.values(config).unwrap_or(&unset), shape)?.into())
}

fn law(config: &Config) -> Law {
    Law { gain: config.control.gain as f32, leak: config.control.leak as f32 }
}

fn matrix(
    config: &Config,
    map: Option<&ActuatorMap>,
    slopes: usize,
    actuators: Option<usize>,
    seed: Option<u64>,
) -> Result<Arc<Matrix>> {
    let control = &config.control;
    let matrix = match (&control.matrix, actuators.zip(seed)) {
        (Some(path), _) => Matrix::load(path, control, map, slopes, actuators)?,
        (None, Some((actuators, seed))) => Matrix::seeded(actuators, slopes, control.precision, seed)?,
        (None, None) => {
            return Err(Error::new("control.matrix is not set")
                .help("name a file of [actuators, slopes], or make one with `strehl calibrate all`"));
        }
    };
    Ok(Arc::new(matrix))
}

/// Refuses the file of any `chosen` key if its stamp says that it was made for another rig.
fn admit_files(
    config: &Config,
    (geometry, estimator): (&Geometry, &Estimator),
    map: Option<&ActuatorMap>,
    actuators: Option<usize>,
    chosen: impl Fn(&Key) -> bool,
) -> Result<()> {
    let (slopes, mut config) = (Stamp::of_estimator(geometry, estimator), config.clone());
    let (frames, wired) =
        (Stamp::of_frames(geometry.format), Stamp { actuators, ..slopes.clone() }.wired(&config.mirror, map));
    config.visit_files(|key, path| match key.shape.filter(|_| chosen(key)) {
        Some(Shape::Sites) => frames.admit(key.name, path),
        Some(Shape::Slopes) => slopes.admit(key.name, path),
        Some(Shape::Matrix) => wired.admit(key.name, path),
        _ => Ok(()),
    })
}

/// The part of a plan that a change of `name` makes stale. `changed` are all the keys that change with it.
fn stale_part(name: &str, changed: &[&str]) -> Result<PlanPart> {
    match Key::named(name).map(|key| key.live) {
        Some(Liveness::Live(part)) => Ok(part),
        Some(Liveness::WithMatrix) => {
            let help = match name == key::control::transpose.name {
                true => "use `strehl ctl load matrix FILE --transpose`",
                false => "set both in one `strehl ctl set`",
            };
            let matrix = key::control::matrix;
            ensure!(changed.contains(&matrix.name), "{name} can change only with {matrix}"; "{help}");
            Ok(PlanPart::Matrix)
        }
        _ => {
            let live = KEYS.iter().filter(|key| matches!(key.live, Liveness::Live(_)));
            let live: Vec<_> = live
                .map(|key| key.name)
                .filter(|name| !["modal.", "trip.", "optics."].iter().any(|table| name.starts_with(table)))
                .collect();
            Err(Error::new(format!("{name} cannot change while the loop runs")).help(format!(
                "the keys that can are {}, and those of [modal], [trip] and [optics]",
                live.join(", ")
            )))
        }
    }
}

/// The limits after a change of the keys `changed`. The other arrays keep the values that they have in `old`.
fn revised_limits(old: &Limits, config: &Config, changed: &[&str]) -> Result<Limits> {
    let (mut mirror, is_kept) = (config.mirror.clone(), |key: &Key| !changed.contains(&key.name));
    let list = |kept: &[f32]| Some(Values::list(kept));
    for (key, values, kept) in [
        (key::mirror::flat, &mut mirror.flat, &old.flat),
        (key::mirror::min, &mut mirror.min, &old.min),
        (key::mirror::max, &mut mirror.max, &old.max),
    ] {
        if values.is_some() && is_kept(key) {
            *values = list(kept);
        }
    }
    // The safe shape does not move with a new flat, even where the rig leaves it unset.
    if is_kept(key::mirror::safe) {
        mirror.safe = list(&old.safe);
    }
    if is_kept(key::mirror::positions) {
        mirror.positions = None;
    }
    Limits::on_map(&mirror, old.map.clone(), old.flat.len(), old.positions.clone())
}

impl Plan {
    /// Reads and checks every array, for frames of this format. A plan that is to drive a mirror also needs
    /// [`load_modal_law`](Self::load_modal_law).
    pub fn load(config: &Config, format: FrameFormat, supplied: Supplied) -> Result<Self> {
        let geometry = Geometry::load(&config.sensor, format, config.camera.readout, supplied.sites)?;
        let estimator = Estimator::load(&config.sensor, &geometry, supplied.seed.is_some())?;
        let map = ActuatorMap::load(&config.mirror)?;
        let positions = map.as_ref().map(ActuatorMap::positions).or(supplied.positions);
        let actuators = supplied.actuators.or(map.as_ref().map(|map| map.cells.len()));
        admit_files(config, (&geometry, &estimator), map.as_ref(), actuators, |_| true)?;
        let matrix = matrix(config, map.as_ref(), geometry.slopes(), actuators, supplied.seed)?;
        let sensor = SensorPlan {
            dark: sensor_array(key::pixels::dark, config, &geometry)?,
            flat_field: sensor_array(key::pixels::flat_field, config, &geometry)?,
            threshold: config.pixels.threshold as f32,
            estimator,
            flux_floor: flush(config.sensor.flux_floor as f32),
            reference: sensor_array(key::sensor::reference, config, &geometry)?,
            offset: sensor_array(key::sensor::offset, config, &geometry)?,
            columns: 0..geometry.slopes(),
            geometry: geometry.into(),
        };
        let limits = Limits::on_map(&config.mirror, map, matrix.actuators(), positions)?;
        let mut plan = Self::single(sensor, matrix, law(config), limits.into());
        // The loop runs without these, and a rig that has a matrix of its own may have outgrown its folder's.
        let optional = |key| {
            let read = plan.measured_array(key, config);
            read.inspect_err(|error| tracing::warn!("{}, so it is not used", error.message))
                .unwrap_or_default()
        };
        let arrays = Measured::KEYS.map(optional);
        plan.measured.arrays_mut().into_iter().zip(arrays).for_each(|(place, array)| *place = array);
        Ok(plan)
    }

    /// Reads one of the arrays of [`Measured`], if its key is set.
    fn measured_array(&self, key: &Key, config: &Config) -> Result<Option<Arc<[f32]>>> {
        let (rows, columns) = match key.shape {
            Some(Shape::Interaction) => (Some(self.slopes()), self.actuators()),
            Some(Shape::SlopesToModes) => (None, self.slopes()),
            _ => (None, self.actuators()),
        };
        let read = |path| Measured::read(key, path, &Stamp::of_plan(self, &config.mirror), rows, columns);
        key.path(config).map(read).transpose()
    }

    /// Returns this plan with the keys `changed` read again from `config`. No other file is read again, since
    /// it may have changed since it was checked.
    pub fn revised(&self, config: &Config, changed: &[&str], mut stand_ins: StandIns) -> Result<Self> {
        let (geometry, limits) = (&self.sensor().geometry, &self.mirror().limits);
        let (slopes, actuators, map) = (self.slopes(), Some(self.actuators()), limits.map.as_ref());
        check_keys(&config.sensor, geometry.kind())?;
        let mut stale = Vec::new();
        for name in changed {
            let part = stale_part(name, changed)?;
            if !stale.contains(&part) {
                stale.push(part);
            }
        }
        admit_files(config, (geometry, &self.sensor().estimator), map, actuators, |key| {
            changed.contains(&key.name)
        })?;

        let (mut plan, array) = (self.clone(), |key| sensor_array(key, config, geometry));
        for &part in &stale {
            match part {
                PlanPart::Dark => plan.sensor_mut().dark = array(key::pixels::dark)?,
                PlanPart::FlatField => plan.sensor_mut().flat_field = array(key::pixels::flat_field)?,
                PlanPart::Threshold => plan.sensor_mut().threshold = config.pixels.threshold as f32,
                PlanPart::Reference => plan.sensor_mut().reference = array(key::sensor::reference)?,
                PlanPart::Offset => plan.sensor_mut().offset = array(key::sensor::offset)?,
                PlanPart::FluxFloor => plan.sensor_mut().flux_floor = flush(config.sensor.flux_floor as f32),
                PlanPart::Scene => {
                    if let Some(old) = self.sensor().estimator.correlation() {
                        let new = Correlation::load(old.search, config.sensor.scene.as_ref())?;
                        plan.sensor_mut().estimator = Estimator::Correlation(new.into());
                    }
                }
                PlanPart::Sites => {
                    let moved = match stand_ins.sites.take() {
                        Some(table) => geometry.with_table(table, config.camera.readout)?,
                        None => Geometry::load(&config.sensor, geometry.format, config.camera.readout, None)?,
                    };
                    *plan.sensor_mut() = plan.sensor().moved_to(moved)?;
                }
                PlanPart::Measured => {
                    for (key, array) in Measured::KEYS.into_iter().zip(plan.measured.arrays_mut()) {
                        if changed.contains(&key.name) {
                            *array = self.measured_array(key, config)?;
                        }
                    }
                }
                PlanPart::Modal | PlanPart::Camera | PlanPart::None => {}
                PlanPart::Law => plan.law = law(config),
                PlanPart::Limits => {
                    plan.mirror_mut().limits = revised_limits(limits, config, changed)?.into()
                }
                PlanPart::Matrix => {
                    plan.matrix = match stand_ins.matrix.take() {
                        Some(values) => self.matrix_like_ours(values)?.into(),
                        None => matrix(config, map, slopes, actuators, None)?,
                    }
                }
            }
        }
        let shapes_law =
            [PlanPart::Modal, PlanPart::Measured, PlanPart::Law, PlanPart::Limits, PlanPart::Matrix];
        if stale.iter().any(|part| shapes_law.contains(part)) || changed.contains(&key::r#loop::rate_hz.name)
        {
            plan.revise_modal_law(config, |name| changed.contains(&name))?;
        }
        Ok(plan)
    }

    fn matrix_like_ours(&self, values: Vec<f32>) -> Result<Matrix> {
        let (actuators, slopes, given) = (self.actuators(), self.slopes(), values.len());
        ensure!(
            given == actuators * slopes,
            "the matrix has {given} values, but this rig needs {actuators} actuators x {slopes} slopes"
        );
        Matrix::new(values, slopes, self.matrix.precision()).about("the matrix")
    }

    /// The key of the sensor's table of sites. A sensor of raw pixels has none.
    pub fn sites_key(&self) -> Option<&'static Key> {
        match self.sensor().geometry.kind() {
            SensorKind::ShackHartmann => Some(key::sensor::subapertures),
            SensorKind::Pyramid => Some(key::sensor::pupils),
            SensorKind::Pixels => None,
        }
    }

    /// The shape and the values of the array that a live key has put in force, if the key stands for one.
    /// A limit that is not set has none.
    pub fn array(&self, key: &Key, config: &Config) -> Option<(Vec<usize>, &[f32])> {
        if let Some((shape, values)) = self.stated_modal.get(key) {
            return Some((shape.into(), values));
        }
        let (sensor, limits) = (self.sensor(), &self.mirror().limits);
        if let Some(Correlation { search, scene, .. }) =
            sensor.estimator.correlation().filter(|_| key == key::sensor::scene)
        {
            return Some((vec![search.height, search.width], scene));
        }
        let arrays: [(&Key, Option<&[f32]>); 14] = [
            (key::calibration::commands_to_modes, self.measured.commands_to_modes.as_deref()),
            (key::calibration::slopes_to_modes, self.measured.slopes_to_modes.as_deref()),
            (key::calibration::interaction, self.measured.interaction.as_deref()),
            (key::calibration::modes, self.measured.modes.as_deref()),
            (key::pixels::dark, Some(&sensor.dark)),
            (key::pixels::flat_field, Some(&sensor.flat_field)),
            (key::sensor::reference, Some(&sensor.reference)),
            (key::sensor::offset, Some(&sensor.offset)),
            (key::control::matrix, Some(self.matrix.values())),
            (key::mirror::flat, Some(&limits.flat)),
            (key::mirror::safe, Some(&limits.safe)),
            (key::mirror::min, config.mirror.min.as_ref().map(|_| &limits.min[..])),
            (key::mirror::max, config.mirror.max.as_ref().map(|_| &limits.max[..])),
            (key::mirror::positions, limits.positions.as_deref().map(<[_]>::as_flattened)),
        ];
        let values = arrays.into_iter().find(|(listed, _)| *listed == key)?.1?;
        let shape = match key.shape? {
            Shape::Frame => vec![sensor.geometry.format.height, sensor.geometry.format.width],
            Shape::Matrix => vec![self.actuators(), self.slopes()],
            Shape::Interaction | Shape::Modes => vec![values.len() / self.actuators(), self.actuators()],
            Shape::SlopesToModes => vec![values.len() / self.slopes(), self.slopes()],
            Shape::Positions => vec![self.actuators(), 2],
            _ => vec![values.len()],
        };
        Some((shape, values))
    }
}
