//! The one way in which a loop's setup changes, whether the loop is running, stepped or replayed.

use std::sync::Arc;

use super::{ModeMix, Request};
use super::{is_modal_law_at_stake, require_time_for_modal_law};
use crate::calibrate::Scene;
use crate::config::{Config, Key, SensorConfig, Values, key, plain_matrix_layout};
use crate::engine::Stager;
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::formats::reserve;
use crate::pipeline::{Plan, SensorPlan, StandIns};
use crate::realtime::{Change, Disturbance, Drive, PlanChange, Supervision};
use crate::telemetry::{Action, Setup};

pub enum Edit<'a> {
    /// New values for keys. With `keeps_shape`, the integrator takes up the change of the flat.
    Set { values: Vec<(&'a str, toml::Value)>, stand_ins: StandIns, keeps_shape: bool },
    /// A disturbance in place of the present one. With none, the present one ramps away.
    Disturb(Option<Disturbance>),
}

/// An edit that has been checked and staged, so that the servo has only to switch to it.
pub struct PreparedEdit {
    pub change: Change,
    /// What a recorder is told about the change.
    pub action: Action,
    /// The setup that the change leads to.
    pub setup: Setup,
}

/// Lays rows end to end. Each must have `width` values.
pub fn join_rows(rows: &[Vec<f32>], width: usize, subject: &str) -> Result<Vec<f32>> {
    ensure!(!rows.is_empty() && width > 0, "{subject} is empty");
    let mut values = reserve(rows.len() * width).about(subject)?;
    for (number, row) in rows.iter().enumerate() {
        ensure!(row.len() == width, "row {number} of {subject} has {} values, but needs {width}", row.len());
        values.extend_from_slice(row);
    }
    Ok(values)
}

fn list(values: impl IntoIterator<Item = f32>) -> toml::Value {
    toml::Value::Array(values.into_iter().map(|value| f64::from(value).into()).collect())
}

/// The plan of the only sensor and the first mirror, for a request that cannot say which sensor it is for.
pub fn only_sensor(plan: &Plan, request: &str) -> Result<Plan> {
    ensure!(
        kind = Refused,
        plan.sensors.len() == 1,
        "only a rig with one sensor can {request} by this request";
        "set that sensor's own keys, such as sensors.NAME.offset"
    );
    Ok(plan.part(0, 0))
}

/// A file of weights says nothing of the windows, so the next start would have them in their old place.
fn require_free_weights(sensor: &SensorConfig) -> Result<()> {
    ensure!(
        kind = Refused,
        matches!(sensor.weights, None | Some(Values::Uniform(_))),
        "the windows cannot move, since sensor.weights is fixed to the pixels";
        "use sensor.weight_fwhm_px, which follows them"
    );
    Ok(())
}

impl<'a> Edit<'a> {
    pub fn set(values: Vec<(&'a str, toml::Value)>) -> Self {
        Self::Set { values, stand_ins: StandIns::default(), keeps_shape: false }
    }

    /// Makes `shape` the flat, without moving the mirror.
    pub fn adopt_flat(shape: &[f32], Setup { config, plan, .. }: &Setup) -> Self {
        let mirrors = config.mirror_names().into_iter().zip(plan.mirrors.iter());
        Self::Set {
            values: mirrors
                .map(|(name, mirror)| {
                    (key::mirror::flat.of_part(name).name, list(shape[mirror.rows.clone()].to_vec()))
                })
                .collect(),
            stand_ins: StandIns::default(),
            keeps_shape: true,
        }
    }

    /// The same edit, with the integrator taking up any change of the flat.
    pub fn keeping_shape(mut self) -> Self {
        if let Self::Set { keeps_shape, .. } = &mut self {
            *keeps_shape = true;
        }
        self
    }

    /// Puts a new scene in force.
    pub fn renew_scene(scene: Scene, config: &Config) -> Self {
        Self::set(vec![(config.key_in_part(key::sensor::scene, 0, 0).name, list(scene.correlation.scene))])
    }

    fn move_sites(shift_px: [f64; 2], Setup { config, plan, .. }: &Setup) -> Result<Self> {
        require_free_weights(config.sensor_at(0))?;
        let (plan, named) = (only_sensor(plan, "move its sites")?, |key| config.key_in_part(key, 0, 0).name);
        let (table, reference) = plan.sensor().following(shift_px)?;
        let mut values = Vec::new();
        values.extend(
            plan.sensor()
                .sites_key()
                .filter(|_| table != plan.sensor().geometry.table())
                .map(|key| (named(key), "".into())),
        );
        values.extend(
            (reference[..] != plan.sensor().reference[..])
                .then(|| (named(key::sensor::reference), list(reference))),
        );
        ensure!(!values.is_empty(), "a move of nothing changes nothing");
        Ok(Self::Set { values, stand_ins: StandIns { sites: Some(table), matrix: None }, keeps_shape: false })
    }

    fn offset_modes(modes: &ModeMix, add: bool, setup: &Setup) -> Result<Self> {
        let (plan, command) = (&setup.plan, modes.command(setup)?);
        let mut offset: Vec<_> = plan
            .sensors
            .iter()
            .flat_map(|sensor| sensor.offset.iter().map(|&slope| if add { slope } else { 0.0 }))
            .collect();
        if !modes.amounts.is_empty() {
            Disturbance::checked(command.clone(), command.len(), false)?.check(plan).about("the offset")?;
            for (slope, responses) in
                offset.iter_mut().zip(plan.measured.interaction()?.chunks(command.len()))
            {
                let seen: f32 =
                    responses.iter().zip(&command).map(|(response, value)| response * value).sum();
                *slope += setup.config.calibration.optical_gain as f32 * seen;
            }
        }
        let of_sensor = |(number, sensor): (usize, &SensorPlan)| {
            (
                setup.config.key_in_part(key::sensor::offset, number, 0).name,
                list(offset[sensor.columns.clone()].to_vec()),
            )
        };
        Ok(Self::set(plan.sensors.iter().enumerate().map(of_sensor).collect()))
    }

    /// The edit that a request asks for. A disturbance is checked against the limits of `setup`.
    pub fn of(request: &'a Request, setup: &Setup) -> Result<Self> {
        let plan = &setup.plan;
        let disturbance = match *request {
            Request::Set(ref settings) => {
                let values = settings.live_values()?;
                ensure!(!values.is_empty(), "there is nothing to set");
                for key in values
                    .iter()
                    .filter_map(|(name, _)| Key::named(name))
                    .filter(|key| key.plain() == key::sensor::subapertures)
                {
                    setup
                        .config
                        .sensors_of(key)
                        .into_iter()
                        .try_for_each(|sensor| require_free_weights(setup.config.sensor_at(sensor)))?;
                }
                return Ok(Self::set(values));
            }
            Request::SetMatrix { ref matrix, ref settings } => {
                let mut values = settings.live_values()?;
                for (name, value) in plain_matrix_layout().chain([(key::control::matrix.name, "".into())]) {
                    values.push((name, value));
                }
                let matrix = Some(join_rows(matrix, plan.slopes(), "the matrix")?);
                return Ok(Self::Set {
                    values,
                    stand_ins: StandIns { matrix, sites: None },
                    keeps_shape: false,
                });
            }
            Request::MoveSites { shift_px } => return Self::move_sites(shift_px, setup),
            Request::OffsetModes { ref modes, add } => return Self::offset_modes(modes, add, setup),
            Request::PokeModes(ref modes) => {
                Disturbance::checked(modes.command(setup)?, plan.actuators(), true)?
            }
            Request::StopPlaying => return Ok(Self::Disturb(None)),
            Request::Poke { actuator, amplitude } => Disturbance::poke(actuator, amplitude, plan)?,
            Request::PlayFile { ref file, repeat } => Disturbance::load(file, plan.actuators(), repeat)?,
            Request::Play { ref shapes, repeat } => {
                let shapes = join_rows(shapes, plan.actuators(), "the disturbance")?;
                Disturbance::checked(shapes, plan.actuators(), repeat)?
            }
            _ => {
                return Err(Error::of(ErrorKind::Refused, "only a running loop can record, save or restore"));
            }
        };
        disturbance.check(plan)?;
        Ok(Self::Disturb(Some(disturbance)))
    }

    /// Prepares the edit, and has `apply` give it to the servo. If any stage fails, nothing has changed.
    pub fn carry_out<T>(
        self,
        setup: &Setup,
        stager: &mut dyn Stager,
        drive: Drive,
        apply: impl FnOnce(PreparedEdit) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Disturb(disturbance) => {
                let disturbance = disturbance.map(Arc::new);
                let change = Change::Disturb(disturbance.clone());
                apply(PreparedEdit {
                    change,
                    action: Action::Disturb,
                    setup: Setup { disturbance, ..setup.clone() },
                })
            }
            Self::Set { values, stand_ins, keeps_shape } => {
                let mut names: Vec<&str> = values.iter().map(|(name, _)| *name).collect();
                names.sort_unstable();
                names.dedup();
                let config = setup.config.with_values(values)?;
                let plan = setup.plan.revised(&config, &names, stand_ins)?;
                let keys: Vec<_> = names.into_iter().filter_map(Key::named).collect();
                if matches!(drive, Drive::Paced | Drive::Measured) && is_modal_law_at_stake(&keys) {
                    require_time_for_modal_law(&config, &plan, stager)?;
                }
                let (staged, supervision) =
                    (stager.stage(&plan)?, Some(Supervision::of(&config, &plan, drive)));
                let applied = apply(PreparedEdit {
                    change: Change::Plan(Box::new(PlanChange {
                        plan: plan.clone(),
                        staged,
                        supervision,
                        keeps_shape,
                    })),
                    action: if keeps_shape { Action::AdoptFlat(keys) } else { Action::Set(keys) },
                    setup: Setup { config, plan, disturbance: setup.disturbance.clone() },
                })?;
                stager.adopted();
                Ok(applied)
            }
        }
    }
}
