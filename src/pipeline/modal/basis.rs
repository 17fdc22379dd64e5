//! The modes of a modal law, and the two matrices that measure them.

use std::sync::Arc;

use crate::config::{Key, key};
use crate::error::{Error, Result, ensure};
use crate::pipeline::Plan;

#[derive(Debug, PartialEq)]
pub struct ModalBasis {
    pub count: usize,
    /// M, each mode's command, as `[count, actuators]`.
    pub modes: Vec<f32>,
    /// P, as `[count, actuators]`.
    pub from_commands: Vec<f32>,
    /// R, as `[count, slopes]`.
    pub from_slopes: Vec<f32>,
}

/// M, P and R as `[modal]` gives them or else as the calibration does, each with its number of modes.
fn sources(plan: &Plan) -> Result<[(&[f32], usize); 3]> {
    fn source<'a>(
        plan: &'a Plan,
        key: &Key,
        calibrated: &'a Option<Arc<[f32]>>,
        width: usize,
    ) -> Result<(&'a [f32], usize)> {
        let values = plan.stated_modal.get(key).map(|(_, values)| values).or(calibrated.as_deref());
        values.map(|values| (values, values.len() / width)).ok_or_else(|| {
            Error::new(format!("{key} is not set, and the calibration has no modes"))
                .help("`strehl calibrate invert` or `strehl calibrate tune` finds them")
        })
    }
    let (measured, actuators) = (&plan.measured, plan.actuators());
    Ok([
        source(plan, key::modal::modes, &measured.modes, actuators)?,
        source(plan, key::modal::commands_to_modes, &measured.commands_to_modes, actuators)?,
        source(plan, key::modal::slopes_to_modes, &measured.slopes_to_modes, plan.slopes())?,
    ])
}

impl ModalBasis {
    /// How many modes a plan has the matrices for.
    pub fn available(plan: &Plan) -> Result<usize> {
        let [modes, from_commands, from_slopes] = sources(plan)?.map(|(_, count)| count);
        ensure!(
            modes == from_commands && modes == from_slopes,
            "modal.modes has {modes} modes, modal.commands_to_modes {from_commands} and modal.slopes_to_modes {from_slopes}";
            "the three belong together, and one that is not set comes from the calibration folder"
        );
        Ok(modes)
    }

    /// R with a row for every available mode.
    pub fn whole_from_slopes(plan: &Plan) -> Result<&[f32]> {
        Ok(sources(plan)?[2].0)
    }

    /// The first `count` modes of a plan, which must be [available](Self::available).
    pub fn of_plan(plan: &Plan, count: usize) -> Result<Self> {
        let [mut modes, mut from_commands, from_slopes] =
            sources(plan)?.map(|(values, available)| values[..values.len() / available * count].to_vec());
        let (driven, actuators) = (plan.driven(), plan.actuators());
        from_commands.chunks_mut(actuators).for_each(|row| plan.count_slaves_with_masters(row));
        for row in modes.chunks_mut(actuators) {
            row.iter_mut()
                .zip(&driven)
                .filter(|(_, is_driven)| !**is_driven)
                .for_each(|(value, _)| *value = 0.0);
        }
        Ok(Self { count, modes, from_commands, from_slopes })
    }

    /// The modes of a plan's law or, if it has none, all that it has the matrices for.
    pub fn in_force(plan: &Plan) -> Result<Arc<Self>> {
        match &plan.modal {
            Some(law) => Ok(law.basis.clone()),
            None => Self::of_plan(plan, Self::available(plan)?).map(Arc::new),
        }
    }
}
