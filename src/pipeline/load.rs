//! Builds a plan from a rig. `revise.rs` builds again the parts that a live change has made stale.

use std::sync::Arc;

use strehl_hw::FrameFormat;

use super::{
    ActuatorMap, Estimator, Geometry, Law, Limits, MAX_ACTUATORS, Matrix, Measured, MirrorPlan, Offloads,
    OpenLoop, Plan, SensorPlan, Sites, Stamp, flush, load_values, slope_map,
};
use crate::config::{Config, Key, Shape, Values, in_part, key};
use crate::error::{Error, Result, ensure};

/// The most slopes that all of a rig's sensors can have together.
const MAX_SLOPES: usize = 131_072;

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

/// The array that a key of a sensor stands for.
pub(super) fn sensor_array(key: &Key, config: &Config, geometry: &Geometry) -> Result<Arc<[f32]>> {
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

/// Reads `control.matrix`, or makes a seeded one.
pub(super) fn matrix(
    config: &Config,
    map: Option<&ActuatorMap>,
    sensors: &[SensorPlan],
    actuators: Option<usize>,
    seed: Option<u64>,
) -> Result<Arc<Matrix>> {
    let (control, slopes) = (&config.control, sensors.iter().map(|sensor| sensor.geometry.slopes()).sum());
    ensure!(slopes <= MAX_SLOPES, "the sensors have {slopes} slopes together, and the limit is {MAX_SLOPES}");
    let matrix = match (&control.matrix, actuators.zip(seed)) {
        (Some(path), _) => {
            let stamp = Stamp { actuators, ..Stamp::of_sensors(sensors) }
                .wired(&config.mirror, map)
                .with_parts(config);
            stamp.admit(key::control::matrix.name, path)?;
            Matrix::load(path, control, map, slopes, actuators)?
        }
        (None, Some((actuators, seed))) => Matrix::seeded(actuators, slopes, control.precision, seed)?,
        (None, None) => {
            return Err(Error::new("control.matrix is not set")
                .help("name a file of [actuators, slopes], or make one with `strehl calibrate all`"));
        }
    };
    Ok(Arc::new(matrix))
}

/// Refuses the file of any `chosen` key of a sensor if its stamp says that it was made for another.
pub(super) fn admit_files(
    part: &Config,
    (geometry, estimator): (&Geometry, &Estimator),
    chosen: impl Fn(&Key) -> bool,
) -> Result<()> {
    part.clone().visit_files(|key, path| match key.shape.filter(|_| chosen(key)) {
        Some(Shape::Sites) => Stamp::of_frames(geometry.format).admit(key.name, path),
        Some(Shape::Slopes) => Stamp::of_estimator(geometry, estimator).admit(key.name, path),
        _ => Ok(()),
    })
}

impl SensorPlan {
    /// Loads the sensor of a rig that has one of each.
    fn load(part: &Config, format: FrameFormat, supplied: &Supplied) -> Result<Self> {
        let geometry = Geometry::load(&part.sensor, format, part.camera.readout, supplied.sites.clone())?;
        let estimator = Estimator::load(&part.sensor, &geometry, supplied.seed.is_some())?;
        admit_files(part, (&geometry, &estimator), |_| true)?;
        Ok(Self {
            dark: sensor_array(key::pixels::dark, part, &geometry)?,
            flat_field: sensor_array(key::pixels::flat_field, part, &geometry)?,
            threshold: part.pixels.threshold as f32,
            estimator,
            flux_floor: flush(part.sensor.flux_floor as f32),
            reference: sensor_array(key::sensor::reference, part, &geometry)?,
            offset: sensor_array(key::sensor::offset, part, &geometry)?,
            columns: 0..geometry.slopes(),
            sites: 0..geometry.site_count(),
            camera: 0,
            is_optional: false,
            every: 1,
            geometry: geometry.into(),
        })
    }
}

impl Plan {
    /// Does what [`load_parts`](Self::load_parts) does, for a rig with one of each.
    pub fn load(config: &Config, format: FrameFormat, supplied: Supplied) -> Result<Self> {
        Self::load_parts(config, &[format], &[supplied])
    }

    /// Reads and checks every array, for cameras whose frames have these formats. An entry of `supplied` tells of the
    /// sensor and of the mirror that have its number, and the first has the seed. A plan that is to drive a mirror also
    /// needs [`load_laws`](Self::load_laws).
    pub fn load_parts(config: &Config, formats: &[FrameFormat], supplied: &[Supplied]) -> Result<Self> {
        let supplied_for = |number: usize| supplied.get(number).cloned().unwrap_or_default();
        let mut sensors = Vec::new();
        for (number, name) in config.sensor_names().into_iter().enumerate() {
            let camera = config.camera_of(number);
            let sensor = in_part(
                "sensors",
                name,
                SensorPlan::load(&config.part(number, 0), formats[camera], &supplied_for(number)),
            )?;
            let (is_optional, every) = (
                config.sensor_at(number).optional == Some(true),
                config.camera_at(camera).every.unwrap_or(1),
            );
            sensors.push(SensorPlan { camera, is_optional, every, ..sensor });
        }
        let (names, mut maps, mut counts) = (config.mirror_names(), Vec::new(), Vec::new());
        for (number, (mirror, &name)) in config.all_mirrors().zip(&names).enumerate() {
            let map = in_part("mirrors", name, ActuatorMap::load(mirror))?;
            let count = supplied_for(number).actuators.or(map.as_ref().map(|map| map.cells.len()));
            ensure!(
                count.is_some() || names.len() == 1,
                "{} is not set", key::mirror::actuators.of_part(name);
                "with several mirrors, each gives its count, unless its driver or its map does"
            );
            maps.push(map);
            counts.push(count);
        }
        let (actuators, only_map) =
            (counts.iter().copied().sum::<Option<usize>>(), maps[0].as_ref().filter(|_| names.len() == 1));
        ensure!(actuators <= Some(MAX_ACTUATORS), "the mirrors have over {MAX_ACTUATORS} actuators together");
        let matrix = matrix(config, only_map, &sensors, actuators, supplied_for(0).seed)?;
        let mut mirrors = Vec::new();
        for (number, map) in maps.into_iter().enumerate() {
            let positions = map.as_ref().map(ActuatorMap::positions).or(supplied_for(number).positions);
            let limits = Limits::on_map(
                config.mirror_at(number),
                map,
                counts[number].unwrap_or(matrix.actuators()),
                positions,
            );
            mirrors.push(MirrorPlan::first(in_part("mirrors", names[number], limits)?.into()));
        }
        let mut plan = Self::of_parts(sensors, matrix, Law { gain: 0.0, leak: 1.0 }, mirrors);
        plan.load_gains(config);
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

    /// Takes the gains and the leaks from the rig, and the offloads' pace.
    pub(super) fn load_gains(&mut self, config: &Config) {
        self.law = Law { gain: config.control.gain as f32, leak: config.control.leak as f32 };
        self.offloads.list = Offloads::listed(config);
        for (number, mirror) in Arc::make_mut(&mut self.mirrors).iter_mut().enumerate() {
            let own = config.mirror_at(number);
            mirror.gain = own.gain.map(|gain| gain as f32);
            // A leak would hand back a part of what a mirror has been handed.
            mirror.leak = own.leak.map(|leak| leak as f32).or(config.is_offloaded_to(number).then_some(1.0));
        }
    }

    /// Builds what the rig asks for beyond the integrator: its offloads, its pseudo open loop and its modal law. The
    /// matrix must be final. What the plan already has of the first two stays, unless the rig names a file for it.
    /// With a `seed`, a random pseudo open loop stands in where the rig has no `control.interaction`.
    pub fn load_laws(&mut self, config: &Config, seed: Option<u64>) -> Result<()> {
        self.load_offloads(config)?;
        if let Some(interaction) = self.measured_array(key::control::interaction, config)? {
            self.set_open_loop(interaction, config)?;
        } else if let Some(delay_frames) = config.control.delay_frames.filter(|_| self.open_loop.is_none()) {
            let seed = seed.ok_or_else(|| {
                Error::new("control.delay_frames is set, but control.interaction is not")
                    .help("the two make a pseudo open loop")
            })?;
            self.open_loop = Some(OpenLoop::seeded(self, delay_frames, seed)?.into());
        }
        self.load_modal_law(config)
    }

    /// Gives the plan a pseudo open loop with this interaction matrix.
    pub fn set_open_loop(&mut self, interaction: Arc<[f32]>, config: &Config) -> Result<()> {
        self.open_loop = Some(OpenLoop::new(self, interaction, OpenLoop::delay_frames(config)?).into());
        Ok(())
    }

    pub(super) fn load_offloads(&mut self, config: &Config) -> Result<()> {
        if self.offloads.list.is_empty() {
            return Ok(());
        }
        if let Some(matrix) = self.measured_array(key::control::offload_matrix, config)? {
            self.offloads.matrix = matrix;
        }
        ensure!(
            !self.offloads.matrix.is_empty(),
            "the rig has an [[offload]], but no control.offload_matrix"; "`strehl calibrate invert` finds it"
        );
        Ok(())
    }

    /// Reads an array that spans the sensors or the mirrors, if its key is set.
    pub(super) fn measured_array(&self, key: &Key, config: &Config) -> Result<Option<Arc<[f32]>>> {
        let (rows, columns) = match key.shape {
            Some(Shape::Interaction) => (Some(self.slopes()), self.actuators()),
            Some(Shape::Offload) => (Some(Offloads::rows(self)), self.actuators()),
            Some(Shape::SlopesToModes) => (None, self.slopes()),
            _ => (None, self.actuators()),
        };
        let read = |path| Measured::read(key, path, &Stamp::of_plan(self, config), rows, columns);
        key.path(config).map(read).transpose()
    }
}
