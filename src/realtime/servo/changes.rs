//! What changes a servo between two frames: requests, new plans and trips.

use std::sync::Arc;

use super::Servo;
use crate::engine::Wait;
use crate::realtime::modes::{ModeEvent, Transition, transition};
use crate::realtime::{Change, Reason, ServoState, Switch, Trip};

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
            Change::Plan(plan, _) if !Arc::ptr_eq(&plan.mirror().limits, &self.plan.mirror().limits) => {
                if !self.guard.can_keep(&plan.mirror().limits) {
                    Err("mirror.min or mirror.max is beyond what the mirror can take")
                } else if !plan.mirror().limits.allows(self.guard.sent()) {
                    Err("the mirror's present shape breaks the new limits: flatten it first")
                } else {
                    Ok(())
                }
            }
            _ => Ok(()),
        }
    }

    /// Makes a change without checking it against the mirror's shape, as a replay must after a gap. The table of
    /// modes can still refuse a switch.
    pub fn apply(&mut self, change: &mut Change) -> Result<(), Refusal> {
        self.have_ramps_ended = false;
        match change {
            Change::Switch(Switch::Reset) => self.reset()?,
            Change::Switch(switch) => self.follow(ModeEvent::Asked(*switch))?,
            Change::Plan(plan, staged) => {
                self.engine.adopt(staged);
                self.guard.set_limits(plan.mirror().limits.clone());
                std::mem::swap(&mut self.plan, plan);
            }
            Change::Disturb(disturbance) => {
                std::mem::swap(&mut self.disturbance, disturbance);
                self.state.cursor = Some(0);
            }
        }
        Ok(())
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
        self.at_rest.sent.copy_from_slice(shape);
        self.engine.restore(&self.at_rest);
    }
}
