//! One frame's way from the camera to the mirror, and the states that it can be taken in.
//!
//! The controller has no thread and reads no clock to decide anything but a time-out. The same frames
//! and changes therefore give the same commands, which is what a replay relies on.

use std::sync::Arc;
use std::time::Duration;

use strehl_hw::{Camera, Frame, Progress, clock};

use super::shape::ramp;
use super::{Change, Disturbance, Fate, Guard, Health, Memory, Mode, Reason, Switch, Tick, Trip};
use crate::config::{TripAction, TripConfig};
use crate::engine::limit::absorb;
use crate::engine::{Engine, Failure, Wait};
use crate::pipeline::Plan;

pub struct Controller {
    /// It drops before the engine: park first, then stop the kernel.
    guard: Guard,
    engine: Box<dyn Engine>,
    plan: Plan,
    disturbance: Option<Arc<Disturbance>>,
    /// Whether `memory.disturbance` is anything but zero.
    is_displaced: bool,
    memory: Memory,
    on_trip: TripAction,
    min_flux: f32,
    engine_patience: Duration,
    engine_is_down: bool,
    /// The engine's state is not `memory.state`.
    stale: bool,
    slopes: Vec<f32>,
    flux: Vec<f32>,
    zeros: Vec<f32>,
}

impl Controller {
    /// Starts open, from the shape that the guard found.
    pub fn new(
        guard: Guard,
        engine: Box<dyn Engine>,
        plan: Plan,
        trip: &TripConfig,
        engine_patience: Duration,
    ) -> Self {
        Self {
            memory: Memory { entering: !plan.limits.allows(guard.sent()), ..Memory::at(guard.sent()) },
            slopes: vec![0.0; plan.slopes()],
            flux: vec![0.0; plan.geometry.site_count()],
            zeros: vec![0.0; plan.actuators()],
            on_trip: trip.action,
            min_flux: trip.min_flux as f32,
            guard,
            engine,
            plan,
            disturbance: None,
            is_displaced: false,
            engine_patience,
            engine_is_down: false,
            stale: true,
        }
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The slopes and the flux of the last frame measured.
    pub fn measured(&self) -> (&[f32], &[f32]) {
        (&self.slopes, &self.flux)
    }

    pub fn guard(&mut self) -> &mut Guard {
        &mut self.guard
    }

    /// The engine, unless it has failed.
    pub fn engine(&mut self) -> Option<&mut dyn Engine> {
        if self.engine_is_down { None } else { Some(&mut *self.engine) }
    }

    /// Carries on from a recorded state, in place of [`prepare`](Self::prepare).
    pub fn restore(&mut self, memory: &Memory) {
        self.memory.copy_from(memory);
        self.guard.assume(&memory.state.sent);
        self.stale = true;
        self.synchronise();
    }

    fn is_driving(&self) -> bool {
        self.memory.mode.is_driving() && !self.memory.entering
    }

    /// Moves the ramps on, and gets the engine ready for a frame.
    pub fn prepare(&mut self) {
        if self.is_driving() && std::mem::take(&mut self.memory.ramps_due) {
            let Memory { state, flat, disturbance, cursor, .. } = &mut self.memory;
            let playing =
                self.disturbance.as_ref().zip(*cursor).and_then(|(playing, cursor)| playing.play(cursor));
            *cursor = playing.map(|(_, next)| next);
            let limits = &self.plan.limits;
            let target = playing.map_or(&self.zeros[..], |(shape, _)| shape);
            if ramp(flat, &limits.flat, limits.ramp) | ramp(disturbance, target, limits.ramp) {
                state
                    .base
                    .iter_mut()
                    .zip(flat.iter().zip(&*disturbance))
                    .for_each(|(base, (flat, added))| *base = flat + added);
                self.is_displaced = *disturbance != self.zeros;
                self.stale = true;
            }
        }
        self.synchronise();
    }

    fn synchronise(&mut self) {
        let closed = self.memory.mode == Mode::Closed && !self.memory.entering;
        self.stale |= std::mem::replace(&mut self.memory.state.closed, closed) != closed;
        if !self.engine_is_down && std::mem::take(&mut self.stale) {
            self.engine.replace(&self.memory.state);
        }
    }

    /// Takes a frame to the mirror, working on its rows as they land. `rows_wait` bounds the readout.
    pub fn step(&mut self, camera: &mut dyn Camera, frame: Frame, mut rows_wait: Wait) -> Tick {
        let mut tick = Tick { frame: frame.id, mode: self.memory.mode, ..Tick::default() };
        let mut rung = 0;
        tick.fate = loop {
            match camera.progress(frame) {
                Progress::Whole(stamps) => {
                    (tick.times.published_ns, tick.times.due_ns) = (stamps.published_ns, stamps.due_ns);
                    break Fate::Measured;
                }
                Progress::Lost => break Fate::Torn,
                Progress::Rows(rows) if rows > rung && rows < self.plan.geometry.format.height => {
                    rung = rows;
                    self.engine.ring(frame.slot, rows);
                }
                Progress::Rows(_) if rows_wait.spin() => self.engine.keep_alive(),
                Progress::Rows(_) => break Fate::Silent,
            }
        };
        // A frame that will not do is finished like any other, and then discarded.
        tick.times.noticed_ns = clock::now_ns();
        self.engine.ring(frame.slot, self.plan.geometry.format.height);
        self.conclude(tick, || matches!(camera.progress(frame), Progress::Whole(_)))
    }

    /// [`step`](Self::step) from slopes and flux. `None` if the engine needs pixels.
    pub fn step_from_slopes(&mut self, slopes: &[f32], flux: &[f32]) -> Option<Tick> {
        let mut tick = Tick { mode: self.memory.mode, ..Tick::default() };
        tick.times.noticed_ns = clock::now_ns();
        self.engine.ring_slopes(slopes, flux).then(|| self.conclude(tick, || true))
    }

    fn conclude(&mut self, mut tick: Tick, intact: impl FnOnce() -> bool) -> Tick {
        if self.send_and_settle(&mut tick, intact).is_err() {
            (tick.fate, self.engine_is_down) = (Fate::Unanswered, true);
            self.memory.state.sent.copy_from_slice(self.guard.sent());
        }
        tick
    }

    fn send_and_settle(&mut self, tick: &mut Tick, intact: impl FnOnce() -> bool) -> Result<(), Failure> {
        let driving = self.is_driving();
        let mut wait = Wait::since(tick.times.noticed_ns, self.engine_patience);
        let command = self.engine.command(&mut wait)?;
        if tick.fate == Fate::Measured && !intact() {
            tick.fate = Fate::Torn;
        }
        (tick.times.answered_ns, tick.times.stalled_ns) = (clock::now_ns(), wait.stalled_ns);
        let mut admitted = None;
        if tick.fate == Fate::Measured {
            admitted = if driving { self.guard.send(command, &self.memory.flat) } else { None };
            tick.sent = admitted.is_some() || !driving && self.guide();
            [tick.times.guarded_ns, tick.times.sent_ns] = self.guard.send_ns();
        }

        let outcome = self.engine.outcome(&mut wait)?;
        tick.times.stages_ns = outcome.stages_ns;
        if tick.fate == Fate::Measured {
            self.slopes.copy_from_slice(outcome.slopes);
            self.flux.copy_from_slice(outcome.flux);
            let least_total =
                self.plan.geometry.flux_floor * self.plan.geometry.flux_shares().unwrap_or(0) as f32;
            tick.health = Health::of(&self.slopes, &self.flux, self.min_flux, least_total);
        }
        let Some(admitted) = admitted else {
            self.engine.discard();
            return Ok(());
        };
        let (state, sent) = (&mut self.memory.state, self.guard.sent());
        tick.health.saturated = self.guard.saturated(admitted);
        state.sent.copy_from_slice(sent);
        self.memory.ramps_due = true;
        // A fold, because `all` stops early and so cannot be vectorised.
        let is_finite = outcome.integrator.iter().fold(true, |finite, value| finite & value.is_finite());
        if admitted.altered || !is_finite {
            for (((kept, &free), &base), &sent) in
                state.integrator.iter_mut().zip(outcome.integrator).zip(&state.base).zip(sent)
            {
                *kept = absorb(*kept, if free.is_finite() { free } else { *kept }, base, sent);
            }
            self.stale = true;
        } else {
            state.integrator.copy_from_slice(outcome.integrator);
            self.engine.commit();
        }
        Ok(())
    }

    fn is_parking(&self) -> bool {
        self.memory.mode == Mode::Parked
            || self.memory.mode == Mode::Tripped && self.on_trip == TripAction::Park
    }

    /// Whether a poke or a disturbance is playing, or is still on the mirror.
    pub fn is_disturbed(&self) -> bool {
        let is_playing = self.disturbance.as_ref().is_some_and(|disturbance| !disturbance.is_zero());
        !self.is_parking() && (self.is_displaced || is_playing && self.memory.cursor.is_some())
    }

    /// Whether the guard has a step of its own to take, frame or no frame.
    pub fn is_on_its_way(&self) -> bool {
        self.is_parking() && (self.memory.mode == Mode::Tripped || !self.guard.is_parked())
    }

    /// Sends the guard's own command, which needs no engine.
    fn guide(&mut self) -> bool {
        let (parking, entering) = (self.is_parking(), self.memory.mode.is_driving());
        let sent = if parking || entering { self.guard.approach(parking) } else { self.guard.hold() };
        self.memory.state.sent.copy_from_slice(self.guard.sent());
        self.memory.ramps_due = true;
        if parking && self.guard.is_parked() {
            self.memory.mode = Mode::Parked;
        }
        if self.memory.entering {
            self.memory.entering = !self.plan.limits.allows(self.guard.sent());
            self.rest();
        }
        sent
    }

    /// A turn without a frame.
    pub fn step_blind(&mut self) -> Tick {
        let mut tick = Tick { fate: Fate::Blind, mode: self.memory.mode, ..Tick::default() };
        tick.sent = self.guide();
        [tick.times.guarded_ns, tick.times.sent_ns] = self.guard.send_ns();
        tick
    }

    /// Forgets the integrator and the disturbance without a jump: the flat ramps home from here.
    fn rest(&mut self) {
        let Memory { state, flat, disturbance, cursor, .. } = &mut self.memory;
        flat.copy_from_slice(&state.sent);
        state.base.copy_from_slice(&state.sent);
        state.integrator.fill(0.0);
        disturbance.fill(0.0);
        *cursor = None;
        self.is_displaced = false;
        self.stale = true;
    }

    /// Trips the loop, unless it has tripped already. Returns the trip if it is new.
    pub fn trip(&mut self, reason: Reason, frame: u64) -> Option<Trip> {
        if self.memory.trip.is_some() {
            return None;
        }
        if self.memory.mode != Mode::Parked {
            self.memory.mode = Mode::Tripped;
        }
        Some(*self.memory.trip.insert(Trip { reason, frame }))
    }

    /// Whether a change can be made now.
    pub fn permits(&self, change: &Change) -> Result<(), &'static str> {
        let Memory { trip, mode, entering, .. } = self.memory;
        match change {
            Change::Switch(Switch::Open | Switch::Close | Switch::Hold | Switch::Flatten)
            | Change::Disturb(Some(_))
                if trip.is_some() =>
            {
                Err("the loop has tripped: reset it first")
            }
            Change::Switch(Switch::Close | Switch::Hold) | Change::Disturb(Some(_))
                if mode == Mode::Parked =>
            {
                Err("the mirror is parked: open the loop first")
            }
            Change::Disturb(Some(_)) if mode == Mode::Held => {
                Err("the mirror is held: open or close the loop first")
            }
            // Restarting a kernel can take a while, and the ramp must not stand still for it.
            Change::Switch(Switch::Reset) if self.engine_is_down && self.is_on_its_way() => {
                Err("the mirror is still on its way to the safe shape")
            }
            Change::Disturb(Some(_)) if entering => Err("the mirror is still on its way into the limits"),
            Change::Plan(plan, _)
                if !Arc::ptr_eq(&plan.limits, &self.plan.limits) && !self.guard.can_keep(&plan.limits) =>
            {
                Err("mirror.min or mirror.max is beyond what the mirror can take")
            }
            Change::Plan(plan, _)
                if !Arc::ptr_eq(&plan.limits, &self.plan.limits)
                    && !plan.limits.allows(self.guard.sent()) =>
            {
                Err("the mirror's present shape breaks the new limits: flatten it first")
            }
            _ => Ok(()),
        }
    }

    /// Makes a change whole, between two frames. It is left holding whatever it displaced.
    pub fn apply(&mut self, change: &mut Change) -> Result<(), &'static str> {
        match change {
            Change::Switch(switch) => self.switch(*switch)?,
            Change::Plan(plan, staged) => {
                self.engine.adopt(staged);
                self.guard.set_limits(plan.limits.clone());
                std::mem::swap(&mut self.plan, plan);
                self.stale = true;
            }
            Change::Disturb(disturbance) => {
                std::mem::swap(&mut self.disturbance, disturbance);
                self.memory.cursor = Some(0);
            }
        }
        Ok(())
    }

    fn switch(&mut self, switch: Switch) -> Result<(), &'static str> {
        let before = self.memory.mode;
        if switch == Switch::Reset {
            if self.engine_is_down {
                self.engine
                    .revive(&mut Wait::at_most(self.engine_patience))
                    .map_err(|_| "the engine cannot be revived")?;
            }
            (self.engine_is_down, self.memory.trip) = (false, None);
        }
        if matches!((switch, before), (Switch::Flatten | Switch::Reset, _) | (Switch::Open, Mode::Parked)) {
            self.rest();
        }
        self.memory.mode = match switch {
            Switch::Close => Mode::Closed,
            Switch::Reset if before == Mode::Closed => Mode::Closed,
            Switch::Open | Switch::Flatten | Switch::Reset => Mode::Open,
            Switch::Hold => Mode::Held,
            Switch::Park => Mode::Parked,
        };
        Ok(())
    }
}
