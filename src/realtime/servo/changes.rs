//! What changes a servo between two frames: requests, new plans and trips.

use std::sync::Arc;

use super::Servo;
use crate::engine::Wait;
use crate::pipeline::flush;
use crate::realtime::modes::{ModeEvent, Transition, transition};
use crate::realtime::{Change, Mode, PlanChange, Reason, ServoState, Supervision, Switch, Trip};

/// Why a change cannot be made now.
pub type Refusal = &'static str;

impl Servo {
    /// Makes a change if it can be made now. The change is left holding whatever it displaced.
    pub fn request(&mut self, change: &mut Change) -> Result<(), Refusal> {
        self.check(change)?;
        self.apply(change)
    }

    /// Refuses a change that the mirror's present state rules out.
    fn check(&self, change: &Change) -> Result<(), Refusal> {
        match change {
            // Restarting a kernel can take a while, and the ramp must not stand still for it.
            Change::Switch(Switch::Reset) if self.engine_is_down && self.is_ramping_to_safe() => {
                Err("the mirror is still on its way to the safe shape")
            }
            Change::Disturb(Some(_)) => match self.transition(ModeEvent::Disturbed) {
                Transition::Refused(refusal) => Err(refusal),
                _ if self.state.entering => Err("the mirror is still on its way into the limits"),
                _ => Ok(()),
            },
            Change::Plan(change) => self.check_plan(change),
            _ => Ok(()),
        }
    }

    fn check_plan(
        &self,
        PlanChange { plan, supervision, keeps_shape, .. }: &PlanChange,
    ) -> Result<(), Refusal> {
        let state = &self.state;
        let changed = plan
            .mirrors
            .iter()
            .zip(self.plan.mirrors.iter())
            .filter(|(new, old)| !Arc::ptr_eq(&new.limits, &old.limits));
        let is_in_use = (state.mode.is_driving() || state.mode == Mode::Held) && !state.entering;
        if *keeps_shape && !is_in_use {
            Err(
                "the mirror has no shape of its own to adopt: it is tripped, parked or still entering its limits",
            )
        } else if *keeps_shape && self.is_disturbed() {
            Err("a disturbance is on the mirror, and would become part of the flat: stop it first")
        } else if state.trip.is_some() && supervision.is_some_and(|new| new.on_trip != self.on_trip) {
            Err("trip.action cannot change while a trip stands: reset it first")
        } else if changed.clone().next().is_some() && !self.guard.can_keep(plan) {
            Err("mirror.min or mirror.max is beyond what the mirror can take")
        } else if changed.into_iter().any(|(new, _)| !new.limits.allows(&self.guard.sent()[new.rows.clone()]))
        {
            Err("the mirror's present shape breaks the new limits: flatten it first")
        } else {
            Ok(())
        }
    }

    /// Makes a change without checking it against the mirror's shape, as a replay must after a gap. The table of
    /// modes can still refuse a switch.
    pub fn apply(&mut self, change: &mut Change) -> Result<(), Refusal> {
        self.have_ramps_ended = false;
        match change {
            Change::Switch(Switch::Reset) => self.reset()?,
            Change::Switch(switch) => self.follow(ModeEvent::Asked(*switch))?,
            Change::Plan(change) => self.adopt(change),
            Change::Disturb(disturbance) => {
                std::mem::swap(&mut self.disturbance, disturbance);
                self.state.cursor = Some(0);
            }
        }
        Ok(())
    }

    fn adopt(&mut self, PlanChange { plan, staged, supervision, keeps_shape }: &mut PlanChange) {
        self.engine.adopt(staged);
        self.guard.set_limits(plan);
        std::mem::swap(&mut self.plan, plan);
        if let Some(Supervision { period, engine_patience, on_trip, min_flux, dark_fraction, .. }) =
            *supervision
        {
            self.guard.set_period(period);
            self.engine_patience = engine_patience;
            self.on_trip = on_trip;
            self.min_flux = min_flux;
            self.dark_fraction = dark_fraction;
        }
        if *keeps_shape {
            self.fold_into_flat();
        }
    }

    /// Goes to the plan's flat at once, and takes as much out of the integrator as that adds.
    fn fold_into_flat(&mut self) {
        let (ServoState { inputs, flat, disturbance, .. }, law) = (&mut self.state, &mut self.spare_law);
        law.copy_from(self.engine.state());
        law.sent.copy_from_slice(self.guard.sent());
        for (actuator, &new) in self.plan.mirrors.iter().flat_map(|mirror| &mirror.limits.flat).enumerate() {
            law.earlier
                .iter_mut()
                .skip(actuator)
                .step_by(flat.len())
                .for_each(|earlier| *earlier += flat[actuator] - new);
            law.integrator[actuator] = flush(law.integrator[actuator] + (flat[actuator] - new));
            flat[actuator] = new;
            inputs.base[actuator] = new + disturbance[actuator];
        }
        self.has_new_inputs = true;
        self.engine.restore(law);
    }

    /// Trips the loop, unless it has tripped already. Returns the trip if it is new.
    pub fn trip(&mut self, reason: Reason, frame: u64) -> Option<Trip> {
        if self.state.trip.is_some() {
            return None;
        }
        _ = self.follow(ModeEvent::TripRuleFired);
        self.state.trip = Some(Trip { reason, frame });
        self.state.trip
    }

    fn reset(&mut self) -> Result<(), Refusal> {
        if self.engine_is_down {
            let revived = self.engine.revive(&mut Wait::at_most(self.engine_patience));
            revived.map_err(|_| "the engine cannot be revived")?;
            self.engine_is_down = false;
        }
        self.state.trip = None;
        self.follow(ModeEvent::Asked(Switch::Reset))
    }

    fn transition(&self, event: ModeEvent) -> Transition {
        transition(self.state.mode, self.state.trip.is_some(), event)
    }

    /// Does what the table of modes says. Nothing else sets the mode.
    pub(super) fn follow(&mut self, event: ModeEvent) -> Result<(), Refusal> {
        match self.transition(event) {
            Transition::Refused(refusal) => return Err(refusal),
            Transition::To(mode) => self.state.mode = mode,
            Transition::AfreshTo(mode) => {
                self.state.mode = mode;
                self.start_afresh();
            }
        }
        Ok(())
    }

    /// Forgets the law's state and the disturbance without making the mirror jump. The base is set to the
    /// mirror's present shape, and ramps from there back to the flat.
    pub(super) fn start_afresh(&mut self) {
        let ServoState { inputs, flat, disturbance, cursor, .. } = &mut self.state;
        let shape = self.guard.sent();
        flat.copy_from_slice(shape);
        inputs.base.copy_from_slice(shape);
        disturbance.fill(0.0);
        *cursor = None;
        self.is_displaced = false;
        self.have_ramps_ended = false;
        self.has_new_inputs = true;
        self.spare_law.integrator.fill(0.0);
        self.spare_law.earlier.fill(0.0);
        self.spare_law.modal.interrupt();
        self.staging.withdraw();
        self.spare_law.sent.copy_from_slice(shape);
        self.engine.restore(&self.spare_law);
    }
}
