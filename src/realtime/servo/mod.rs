//! The servo: an engine and a guarded mirror, and the state that joins them.
//!
//! `frame.rs` takes a frame to the mirror, `staging.rs` shows it to a user's stage, and `changes.rs` makes the
//! changes between two frames.
//!
//! A servo has no thread, and reads no clock to decide anything but a time-out. The same frames and changes
//! therefore give the same commands, which is what a replay relies on.

mod changes;
mod frame;
mod sensors;
mod staging;

use std::sync::Arc;
use std::time::Duration;

pub use changes::Refusal;
pub use frame::Turn;
use staging::Staging;

use super::{Checkpoint, Disturbance, Guards, Mode, ServoState};
use crate::config::{TripAction, TripConfig};

use crate::engine::{Engine, LawState};
use crate::pipeline::Plan;

pub struct Servo {
    /// The guard drops before the engine, so that the mirror is parked before the kernel is stopped.
    guard: Guards,
    engine: Box<dyn Engine>,
    plan: Plan,
    state: ServoState,
    staging: Staging,
    disturbance: Option<Arc<Disturbance>>,
    /// Whether `state.disturbance` is anything but zero.
    is_displaced: bool,
    /// Whether the base has reached the flat with no disturbance playing. It spares comparing them in each frame.
    have_ramps_ended: bool,
    /// Whether the engine has yet to be given `state.inputs`.
    has_new_inputs: bool,
    engine_is_down: bool,
    engine_patience: Duration,
    on_trip: TripAction,
    min_flux: f32,
    dark_fraction: f64,
    /// A bit for each of several sensors that was dark in its last frame.
    dark_sensors: u8,
    /// Each of several sensors' usual mean flux, or zero before it has had any.
    usual_flux: [f32; crate::config::MOST_PARTS],

    /// The slopes and the flux of the last frame that was measured.
    slopes: Vec<f32>,
    flux: Vec<f32>,
    /// Room for a law's state, so that replacing the engine's need not allocate.
    spare_law: LawState,
    zeros: Vec<f32>,
}

impl Servo {
    /// Makes a servo whose loop is open, starting from the shape that the guard found.
    pub fn new(
        guard: impl Into<Guards>,
        mut engine: Box<dyn Engine>,
        plan: Plan,
        trip: &TripConfig,
        engine_patience: Duration,
    ) -> Self {
        let guard = guard.into();
        let at_rest = LawState { sent: guard.sent().into(), ..LawState::of(&plan) };
        engine.restore(&at_rest);
        Self {
            state: ServoState { entering: !plan.allows(guard.sent()), ..ServoState::at(guard.sent()) },
            disturbance: None,
            is_displaced: false,
            have_ramps_ended: false,
            has_new_inputs: true,
            engine_is_down: false,
            engine_patience,
            on_trip: trip.action,
            min_flux: trip.min_flux as f32,
            dark_fraction: trip.dark_fraction,
            dark_sensors: 0,
            usual_flux: Default::default(),

            slopes: vec![0.0; plan.slopes()],
            flux: vec![0.0; plan.sites()],
            spare_law: at_rest,
            staging: Staging::new(plan.actuators()),
            zeros: vec![0.0; plan.actuators()],
            guard,
            engine,
            plan,
        }
    }

    pub fn state(&self) -> &ServoState {
        &self.state
    }

    /// The law's state. Its `sent` lags while the guard moves the mirror by itself.
    pub fn law_state(&self) -> &LawState {
        self.engine.state()
    }

    /// The mirror's shape.
    pub fn sent(&self) -> &[f32] {
        self.guard.sent()
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// How many of a mirror's actuators the engine's last command left at a limit.
    pub fn saturated(&self, mirror: usize) -> u32 {
        self.guard.saturated(mirror)
    }

    /// The slopes and the flux of the last frame that was measured.
    pub fn measured(&self) -> (&[f32], &[f32]) {
        (&self.slopes, &self.flux)
    }

    pub fn guard(&mut self) -> &mut Guards {
        &mut self.guard
    }

    /// The engine, unless it has failed.
    pub fn engine(&mut self) -> Option<&mut dyn Engine> {
        if self.engine_is_down { None } else { Some(&mut *self.engine) }
    }

    /// Copies the whole state, without allocating.
    pub fn save(&self, checkpoint: &mut Checkpoint) {
        checkpoint.servo.copy_from(&self.state);
        checkpoint.law.copy_from(self.engine.state());
        checkpoint.law.sent.copy_from_slice(self.guard.sent());
    }

    /// Carries on from a checkpoint. Call it in place of [`prepare`](Self::prepare).
    pub fn restore(&mut self, checkpoint: &Checkpoint) {
        self.state.copy_from(&checkpoint.servo);
        self.guard.assume(&checkpoint.law.sent);
        self.engine.restore(&checkpoint.law);
        self.have_ramps_ended = false;
        self.has_new_inputs = true;
        self.pass_inputs_on();
    }

    /// Whether the engine's commands go to the mirror.
    fn is_driving(&self) -> bool {
        self.state.mode.is_driving() && !self.state.entering
    }

    fn is_parking(&self) -> bool {
        self.state.mode == Mode::Parked
            || self.state.mode == Mode::Tripped && self.on_trip == TripAction::Park
    }

    /// Whether the guard is ramping the mirror to its safe shape, which goes on with or without frames.
    pub fn is_ramping_to_safe(&self) -> bool {
        self.is_parking() && (self.state.mode == Mode::Tripped || !self.guard.is_parked())
    }

    /// Whether a poke or a disturbance is playing, or is still on the mirror.
    pub fn is_disturbed(&self) -> bool {
        let is_playing = self.disturbance.as_ref().is_some_and(|disturbance| !disturbance.is_zero());
        !self.is_parking() && (self.is_displaced || is_playing && self.state.cursor.is_some())
    }
}
