//! Builds again the parts of a plan that a live change has made stale, and says which arrays are in force.

use std::sync::Arc;

use super::estimator::check_keys;
use super::load::{admit_files, matrix, sensor_array};
use super::{Correlation, Estimator, Geometry, Limits, Matrix, Measured, OpenLoop, Plan, SensorPlan, flush};
use crate::config::{Config, KEYS, Key, Liveness, PlanPart, SensorKind, Shape, Values, in_part, key};
use crate::error::{About, Error, Result, ensure};

/// Arrays that a live change brings in memory, in place of the files of their keys.
#[derive(Default)]
pub struct StandIns {
    /// The control matrix, as `[actuators, slopes]`.
    pub matrix: Option<Vec<f32>>,
    /// The table of the windows or the pupil points.
    pub sites: Option<Vec<[u32; 4]>>,
}

/// The part of a plan that a change of `name` makes stale. `changed` are all the keys that change with it.
fn stale_part(name: &str, changed: &[&str], config: &Config) -> Result<PlanPart> {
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
        _ => Err(Error::new(format!("{name} cannot change while the loop runs"))
            .help(live_keys_near(name, config))),
    }
}

/// Lists the keys that can change. For a key of a named camera, sensor or mirror, they are that part's.
fn live_keys_near(name: &str, config: &Config) -> String {
    let part = Key::named(name).and_then(|key| key.part);
    let is_summed_up = |key: &Key| ["modal", "trip", "optics"].contains(&key.table());
    let is_listed =
        |key: &&Key| matches!(key.live, Liveness::Live(_)) && key.part == part && !is_summed_up(key);
    let live: Vec<_> = config.keys().into_iter().filter(is_listed).map(|key| key.name).collect();
    match part {
        Some(part) => format!("the keys of {part} that can are {}", live.join(", ")),
        None => {
            format!("the keys that can are {}, and those of [modal], [trip] and [optics]", live.join(", "))
        }
    }
}

/// The limits after a change of the keys `changed`. The other arrays keep the values that they have in `old`.
fn revised_limits(old: &Limits, part: &Config, changed: &[&Key]) -> Result<Limits> {
    let (mut mirror, is_kept) = (part.mirror.clone(), |key: &Key| !changed.contains(&key));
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

impl SensorPlan {
    /// Reads again the keys `changed` of `part`, which is the rig with only this sensor.
    fn revise(&mut self, part: &Config, changed: &[&Key], stand_ins: &mut StandIns) -> Result<()> {
        let geometry = self.geometry.clone();
        check_keys(&part.sensor, geometry.kind())?;
        admit_files(part, (&geometry, &self.estimator), |key| changed.contains(&key))?;
        let (array, is_stale) = (
            |key| sensor_array(key, part, &geometry),
            |stale| changed.iter().any(|key| key.live == Liveness::Live(stale)),
        );
        let arrays = [
            (key::pixels::dark, &mut self.dark),
            (key::pixels::flat_field, &mut self.flat_field),
            (key::sensor::reference, &mut self.reference),
            (key::sensor::offset, &mut self.offset),
        ];
        for (key, values) in arrays.into_iter().filter(|(key, _)| changed.contains(key)) {
            *values = array(key)?;
        }
        if is_stale(PlanPart::Threshold) {
            self.threshold = part.pixels.threshold as f32;
        }
        if is_stale(PlanPart::FluxFloor) {
            self.flux_floor = flush(part.sensor.flux_floor as f32);
        }
        if let Some(old) = self.estimator.correlation().filter(|_| is_stale(PlanPart::Scene)) {
            self.estimator =
                Estimator::Correlation(Correlation::load(old.search, part.sensor.scene.as_ref())?.into());
        }
        if is_stale(PlanPart::Sites) {
            let moved = match stand_ins.sites.take() {
                Some(table) => geometry.with_table(table, part.camera.readout)?,
                None => Geometry::load(&part.sensor, geometry.format, part.camera.readout, None)?,
            };
            *self = self.moved_to(moved)?;
        }
        Ok(())
    }

    /// The key of its table of sites. A sensor of raw pixels has none.
    pub fn sites_key(&self) -> Option<&'static Key> {
        match self.geometry.kind() {
            SensorKind::ShackHartmann => Some(key::sensor::subapertures),
            SensorKind::Pyramid => Some(key::sensor::pupils),
            SensorKind::Pixels => None,
        }
    }
}

impl Plan {
    /// Returns this plan with the keys `changed` read again from `config`. No other file is read again, since
    /// it may have changed since it was checked.
    pub fn revised(&self, config: &Config, changed: &[&str], mut stand_ins: StandIns) -> Result<Self> {
        let stale =
            changed.iter().map(|name| stale_part(name, changed, config)).collect::<Result<Vec<_>>>()?;
        // These are the changed keys of one part, as a rig with one of each calls them.
        let changed_in = |tables: &[&str], sensor, mirror| -> Vec<&Key> {
            let own = KEYS.iter().copied().filter(|key| tables.contains(&key.table()));
            own.filter(|key| changed.contains(&config.key_in_part(key, sensor, mirror).name)).collect()
        };
        let mut plan = self.clone();
        for (number, name) in config.sensor_names().into_iter().enumerate() {
            let (sensor, keys) =
                (&mut Arc::make_mut(&mut plan.sensors)[number], changed_in(&["pixels", "sensor"], number, 0));
            if !keys.is_empty() {
                in_part("sensors", name, sensor.revise(&config.part(number, 0), &keys, &mut stand_ins))?;
            }
        }
        for (number, name) in config.mirror_names().into_iter().enumerate() {
            let (mirror, keys) =
                (&mut Arc::make_mut(&mut plan.mirrors)[number], changed_in(&["mirror"], 0, number));
            if keys.iter().any(|key| key.live == Liveness::Live(PlanPart::Limits)) {
                mirror.limits =
                    in_part("mirrors", name, revised_limits(&mirror.limits, &config.part(0, number), &keys))?
                        .into();
            }
        }
        if stale.contains(&PlanPart::Law) || changed.contains(&key::r#loop::rate_hz.name) {
            plan.load_gains(config);
        }
        for (key, array) in Measured::KEYS.into_iter().zip(plan.measured.arrays_mut()) {
            if changed.contains(&key.name) {
                *array = self.measured_array(key, config)?;
            }
        }
        if stale.contains(&PlanPart::Matrix) {
            let map = self.mirrors[0].limits.map.as_ref().filter(|_| self.mirrors.len() == 1);
            plan.matrix = match stand_ins.matrix.take() {
                Some(values) => self.matrix_like_ours(values)?.into(),
                None => matrix(config, map, &self.sensors, Some(self.actuators()), None)?,
            }
        }
        if stale.contains(&PlanPart::Offload) {
            plan.load_offloads(config)?;
        }
        if stale.contains(&PlanPart::OpenLoop)
            || stale.contains(&PlanPart::Matrix)
            || plan.has_other_followers(self)
        {
            plan.revise_open_loop(config, stale.contains(&PlanPart::OpenLoop))?;
        }
        let shapes_law =
            [PlanPart::Modal, PlanPart::Measured, PlanPart::Law, PlanPart::Limits, PlanPart::Matrix];
        if stale.iter().any(|part| shapes_law.contains(part)) || changed.contains(&key::r#loop::rate_hz.name)
        {
            plan.revise_modal_law(config, |name| changed.contains(&name))?;
        }
        Ok(plan)
    }

    fn has_other_followers(&self, other: &Self) -> bool {
        let mut pairs =
            self.mirrors.iter().zip(other.mirrors.iter()).map(|(own, other)| (&own.limits, &other.limits));
        pairs.any(|(own, other)| own.dead != other.dead || own.slaves != other.slaves)
    }

    fn revise_open_loop(&mut self, config: &Config, has_new_file: bool) -> Result<()> {
        let new = if has_new_file { self.measured_array(key::control::interaction, config)? } else { None };
        ensure!(
            kind = Refused,
            !has_new_file || new.is_some() == self.open_loop.is_some(),
            "a pseudo open loop cannot begin or end while the loop runs"; "start the loop again"
        );
        if let Some(old) = self.open_loop.clone()
            && let Some(interaction) = new.or(old.interaction.clone())
        {
            self.open_loop = Some(OpenLoop::new(self, interaction, old.delay_frames).into());
        }
        Ok(())
    }

    fn matrix_like_ours(&self, values: Vec<f32>) -> Result<Matrix> {
        let (actuators, slopes, given) = (self.actuators(), self.slopes(), values.len());
        ensure!(
            given == actuators * slopes,
            "the matrix has {given} values, but this rig needs {actuators} actuators x {slopes} slopes"
        );
        Matrix::new(values, slopes, self.matrix.precision()).about("the matrix")
    }

    /// The sensor that a key of a camera or of a sensor acts on, or the first of them.
    pub fn sensor_of(&self, key: &Key, config: &Config) -> &SensorPlan {
        &self.sensors[config.sensors_of(key).first().copied().unwrap_or(0)]
    }

    /// The shape and the values of the array that a live key has put in force, if the key stands for one.
    /// A limit that is not set has none.
    pub fn array(&self, key: &Key, config: &Config) -> Option<(Vec<usize>, &[f32])> {
        if let Some((shape, values)) = self.stated_modal.get(key) {
            return Some((shape.into(), values));
        }
        let (sensor, mirror, key) = (self.sensor_of(key, config), config.mirror_of(key), key.plain());
        let (limits, stated) = (&self.mirrors[mirror].limits, config.mirror_at(mirror));
        if let Some(Correlation { search, scene, .. }) =
            sensor.estimator.correlation().filter(|_| key == key::sensor::scene)
        {
            return Some((vec![search.height, search.width], scene));
        }
        let arrays: [(&Key, Option<&[f32]>); 16] = [
            (key::calibration::commands_to_modes, self.measured.commands_to_modes.as_deref()),
            (key::calibration::slopes_to_modes, self.measured.slopes_to_modes.as_deref()),
            (key::calibration::interaction, self.measured.interaction.as_deref()),
            (key::calibration::modes, self.measured.modes.as_deref()),
            (key::pixels::dark, Some(&sensor.dark)),
            (key::pixels::flat_field, Some(&sensor.flat_field)),
            (key::sensor::reference, Some(&sensor.reference)),
            (key::sensor::offset, Some(&sensor.offset)),
            (key::control::matrix, Some(self.matrix.values())),
            (
                key::control::interaction,
                self.open_loop.as_ref().and_then(|open_loop| open_loop.interaction.as_deref()),
            ),
            (key::control::offload_matrix, Some(&*self.offloads.matrix).filter(|matrix| !matrix.is_empty())),
            (key::mirror::flat, Some(&limits.flat)),
            (key::mirror::safe, Some(&limits.safe)),
            (key::mirror::min, stated.min.as_ref().map(|_| &limits.min[..])),
            (key::mirror::max, stated.max.as_ref().map(|_| &limits.max[..])),
            (key::mirror::positions, limits.positions.as_deref().map(<[_]>::as_flattened)),
        ];
        let values = arrays.into_iter().find(|(listed, _)| *listed == key)?.1?;
        let shape = match key.shape? {
            Shape::Frame => vec![sensor.geometry.format.height, sensor.geometry.format.width],
            Shape::Matrix => vec![self.actuators(), self.slopes()],
            Shape::Interaction | Shape::Modes | Shape::Offload => {
                vec![values.len() / self.actuators(), self.actuators()]
            }
            Shape::SlopesToModes => vec![values.len() / self.slopes(), self.slopes()],
            Shape::Positions => vec![values.len() / 2, 2],
            _ => vec![values.len()],
        };
        Some((shape, values))
    }
}
