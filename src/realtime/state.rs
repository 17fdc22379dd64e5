//! All that a servo carries from one frame to the next.

use super::{Mode, Trip};
use crate::engine::{LawInputs, LawState, ModalState};
use crate::pipeline::Plan;

/// The part of the state that the host owns. The engine owns the rest, which is the law's state.
#[derive(Clone, Debug, PartialEq)]
pub struct ServoState {
    /// The law's inputs, whose base is the sum of `flat` and `disturbance`.
    pub inputs: LawInputs,
    /// The flat and the disturbance, each as far as its ramp has come.
    pub flat: Vec<f32>,
    pub disturbance: Vec<f32>,
    /// The index of the disturbance's next shape, while one is playing.
    pub cursor: Option<usize>,
    pub mode: Mode,
    pub trip: Option<Trip>,
    /// Whether the guard is still bringing in a mirror that was found outside the limits.
    pub entering: bool,
    /// Whether the ramps have yet to advance since the last command.
    pub ramps_due: bool,
}

/// A copy of the host's and the engine's state, from which a replay can carry on.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub law: LawState,
    pub servo: ServoState,
}

impl ServoState {
    /// The state of an open loop whose mirror is at rest in `shape`.
    pub fn at(shape: &[f32]) -> Self {
        Self {
            inputs: LawInputs::at(shape, false),
            flat: shape.to_vec(),
            disturbance: vec![0.0; shape.len()],
            cursor: None,
            mode: Mode::Open,
            trip: None,
            entering: false,
            ramps_due: true,
        }
    }

    /// Does what `clone_from` does, and is sure not to allocate.
    pub fn copy_from(&mut self, other: &Self) {
        self.inputs.copy_from(&other.inputs);
        self.flat.copy_from_slice(&other.flat);
        self.disturbance.copy_from_slice(&other.disturbance);
        self.cursor = other.cursor;
        self.mode = other.mode;
        self.trip = other.trip;
        self.entering = other.entering;
        self.ramps_due = other.ramps_due;
    }
}

impl Checkpoint {
    pub fn at(shape: &[f32]) -> Self {
        Self { law: LawState::at(shape), servo: ServoState::at(shape) }
    }

    /// A checkpoint that has room for the state of any modal law that `plan` can be given.
    pub fn with_room(plan: &Plan) -> Self {
        let mut checkpoint = Self { law: LawState::of(plan), ..Self::at(&plan.flat()) };
        checkpoint.law.modal = ModalState::with_room(plan.most_modes());
        // The pages that the present law needs are touched now, so that the loop takes no page fault for them.
        let modes = plan.modal.as_ref().map_or(0, |law| law.basis.count);
        checkpoint.law.modal.memory.resize(ModalState::ROWS * modes, 1.0);
        checkpoint
    }
}
