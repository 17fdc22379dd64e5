//! The one way in which a loop's setup changes, whether the loop is running, stepped or replayed.

use std::sync::Arc;

use super::Request;
use crate::config::{Key, key, plain_matrix_layout};
use crate::engine::Stager;
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::formats::reserve;
use crate::realtime::{Change, Disturbance};
use crate::telemetry::{Action, Setup};

pub enum Edit<'a> {
    /// New values for keys. `matrix` is `[actuators, slopes]`, and stands in for the file of `control.matrix`.
    Set { values: Vec<(&'a str, toml::Value)>, matrix: Option<Vec<f32>> },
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

impl<'a> Edit<'a> {
    /// The edit that a request asks for. A disturbance is checked against the limits of `setup`.
    pub fn of(request: &'a Request, setup: &Setup) -> Result<Self> {
        let (plan, limits) = (&setup.plan, &setup.plan.mirror().limits);
        let disturbance = match *request {
            Request::Set(ref settings) => {
                let values = settings.live_values()?;
                ensure!(!values.is_empty(), "there is nothing to set");
                return Ok(Self::Set { values, matrix: None });
            }
            Request::SetMatrix { ref matrix, ref settings } => {
                let mut values = settings.live_values()?;
                for (name, value) in plain_matrix_layout().chain([(key::control::matrix.name, "".into())]) {
                    values.push((name, value));
                }
                return Ok(Self::Set {
                    values,
                    matrix: Some(join_rows(matrix, plan.slopes(), "the matrix")?),
                });
            }
            Request::StopPlaying => return Ok(Self::Disturb(None)),
            Request::Poke { actuator, amplitude } => Disturbance::poke(actuator, amplitude, limits)?,
            Request::PlayFile { ref file, repeat } => Disturbance::load(file, plan.actuators(), repeat)?,
            Request::Play { ref shapes, repeat } => {
                let shapes = join_rows(shapes, plan.actuators(), "the disturbance")?;
                Disturbance::checked(shapes, plan.actuators(), repeat)?
            }
            _ => return Err(Error::of(ErrorKind::Refused, "only a running loop can record")),
        };
        disturbance.check(limits)?;
        Ok(Self::Disturb(Some(disturbance)))
    }

    /// Prepares the edit, and has `apply` give it to the servo. If any stage fails, nothing has changed.
    pub fn carry_out<T>(
        self,
        setup: &Setup,
        stager: &mut dyn Stager,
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
            Self::Set { values, matrix } => {
                let mut names: Vec<&str> = values.iter().map(|(name, _)| *name).collect();
                names.sort_unstable();
                names.dedup();
                let config = setup.config.with_values(values)?;
                let plan = setup.plan.revised(&config, &names, matrix)?;
                let applied = apply(PreparedEdit {
                    change: Change::Plan(plan.clone(), stager.stage(&plan)?),
                    action: Action::Set(names.into_iter().filter_map(Key::named).collect()),
                    setup: Setup { config, plan, disturbance: setup.disturbance.clone() },
                })?;
                stager.adopted();
                Ok(applied)
            }
        }
    }
}
