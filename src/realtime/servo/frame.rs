//! One frame's way from the camera to the mirror: `prepare`, `sense`, `send` and `settle`.

use strehl_hw::{Camera, Frame, Progress, clock};

use super::Servo;
use crate::engine::{StepPart, Verdict, Wait};
use crate::pipeline::{MirrorPlan, Offloads};
use crate::realtime::guard::Admitted;
use crate::realtime::modes::ModeEvent;
use crate::realtime::{Fate, FrameSet, Mode, ServoState, Tick, ramp};

/// A frame between two stages. With the servo itself, it is all that the next stage needs.
#[derive(Clone, Copy)]
pub struct Turn {
    pub tick: Tick,
    /// The wait for the frame's rows and, once they have all been rung, the wait for the engine.
    pub wait: Wait,
    /// How many rows the engine has been told of.
    rows_rung: usize,
    /// What the guard made of the engine's command, if the mirror took that.
    admitted: Option<Admitted>,
    /// Whether the guard moved or held the mirror without the engine's command.
    was_guards_own: bool,
    /// Whether the engine's command has been copied for a stage.
    pub(super) has_built_in: bool,
}

impl Turn {
    pub fn new(tick: Tick, wait: Wait) -> Self {
        Self { tick, wait, rows_rung: 0, admitted: None, was_guards_own: false, has_built_in: false }
    }
}

impl Servo {
    /// Advances the ramps, and gives the engine the next frame's inputs.
    pub fn prepare(&mut self) {
        if self.is_driving() && std::mem::take(&mut self.state.ramps_due) && !self.have_ramps_ended {
            self.move_ramps();
        }
        if self.staging.link.is_some() {
            self.staging.before.copy_from_slice(self.guard.sent());
        }
        self.pass_inputs_on();
    }

    fn move_ramps(&mut self) {
        let ServoState { inputs, flat, disturbance, cursor, .. } = &mut self.state;
        let playing = self.disturbance.as_ref().zip(*cursor).and_then(|(shapes, cursor)| shapes.play(cursor));
        *cursor = playing.map(|(_, next)| next);
        let (target, mut has_moved) = (playing.map_or(&self.zeros[..], |(shape, _)| shape), false);
        for MirrorPlan { limits, rows, .. } in self.plan.mirrors.iter() {
            has_moved |= ramp(&mut flat[rows.clone()], &limits.flat, limits.ramp);
            has_moved |= ramp(&mut disturbance[rows.clone()], &target[rows.clone()], limits.ramp);
        }
        if has_moved {
            for ((base, flat), added) in inputs.base.iter_mut().zip(&*flat).zip(&*disturbance) {
                *base = flat + added;
            }
            self.is_displaced = *disturbance != self.zeros;
            self.has_new_inputs = true;
        } else {
            self.have_ramps_ended = playing.is_none();
        }
    }

    pub(super) fn pass_inputs_on(&mut self) {
        let closed = self.state.mode == Mode::Closed && !self.state.entering;
        self.has_new_inputs |= std::mem::replace(&mut self.state.inputs.closed, closed) != closed;
        if !self.plan.offloads.list.is_empty() {
            self.find_push(closed);
        }
        if !self.engine_is_down && std::mem::take(&mut self.has_new_inputs) {
            self.engine.set_inputs(&self.state.inputs);
        }
        if closed { self.prepare_engine() } else { self.staging.withdraw() }
    }

    /// Works out what the offloads add to the next step.
    fn find_push(&mut self, closed: bool) {
        let push = &mut self.state.inputs.push;
        if closed {
            Offloads::push(
                &self.plan,
                [&self.engine.state().integrator, self.guard.sent()],
                &mut self.spare_law.sent,
                push,
            );
            self.has_new_inputs = true;
        } else {
            push.fill(0.0);
        }
    }

    /// Has the engine do now whatever needs no frame.
    fn prepare_engine(&mut self) {
        if !self.engine_is_down {
            self.engine.prepare(self.engine_patience);
        }
    }

    /// Says that so many frames have gone by before the one that the servo is about to take.
    pub fn skip_frames(&mut self, frames: u64) {
        if frames > 0 {
            self.engine.lose_frames(frames);
            self.prepare_engine();
        }
    }

    /// Says that the frame of this turn was torn.
    pub fn lose_frame(&mut self) {
        self.engine.lose_frames(1);
    }

    /// Begins a frame's turn. `rows_wait` bounds the readout.
    pub fn turn_for(&self, frame: Frame, rows_wait: Wait) -> Turn {
        Turn::new(Tick { frame: frame.id, mode: self.state.mode, ..Tick::default() }, rows_wait)
    }

    /// Starts the engine on the rows that have landed. Returns false if there are more to wait for.
    pub fn sense(&mut self, camera: &mut dyn Camera, frame: Frame, turn: &mut Turn) -> bool {
        let (height, rung_before) = (self.plan.height(), turn.rows_rung);
        turn.tick.fate = loop {
            match camera.progress(frame) {
                Progress::Whole(stamps) => {
                    turn.tick.times.published_ns = stamps.published_ns;
                    turn.tick.times.due_ns = stamps.due_ns;
                    break Fate::Measured;
                }
                Progress::Lost => break Fate::Torn,
                Progress::Rows(rows) if rows > turn.rows_rung && rows < height => {
                    turn.rows_rung = rows;
                    self.engine.ring(frame.slot, rows);
                }
                Progress::Rows(_) if turn.wait.spin() => {
                    if turn.rows_rung == rung_before {
                        self.engine.keep_alive();
                    }
                    return false;
                }
                Progress::Rows(_) => break Fate::Silent,
            }
        };
        // The engine finishes even a frame that is of no use, which is then discarded.
        turn.tick.times.noticed_ns = clock::now_ns();
        self.engine.ring(frame.slot, height);
        turn.wait = Wait::since(turn.tick.times.noticed_ns, self.engine_patience);
        true
    }

    /// Whether the stage that needs this part of the engine's step would have to wait for it.
    pub fn must_wait_for(&self, part: StepPart, turn: &mut Turn) -> bool {
        let is_taken = turn.tick.fate == Fate::Unanswered || turn.has_built_in && part == StepPart::Command;
        !is_taken && !self.engine.has_answer(part) && turn.wait.spin()
    }

    /// Waits for the engine's command, and has the guard send it. `is_intact` says whether the frame is
    /// still whole, now that the engine has read it.
    pub fn send(&mut self, turn: &mut Turn, is_intact: impl FnOnce() -> bool) {
        let (tick, is_driving) = (&mut turn.tick, self.is_driving());
        let has_answer = self.staging.take_answer();
        let fresh = match (tick.fate, turn.has_built_in) {
            (Fate::Unanswered, _) => return,
            (_, true) => None,
            (_, false) => match self.engine.command(&mut turn.wait) {
                Ok(command) => Some(command),
                Err(_) => return self.lose_engine(tick),
            },
        };
        if tick.fate == Fate::Measured && !is_intact() {
            tick.fate = Fate::Torn;
        }
        tick.times.answered_ns = clock::now_ns();
        tick.times.stalled_ns = turn.wait.stalled_ns;
        if tick.fate != Fate::Measured {
            return;
        }
        if is_driving {
            let command = fresh.unwrap_or(&self.staging.built_in);
            // An answer that is the engine's own command changes nothing, not even the anti-windup.
            tick.is_staged = has_answer && self.staging.answer != command;
            let wanted = if tick.is_staged { &self.staging.answer } else { command };
            turn.admitted = self.guard.send(wanted, &self.state.flat);
            tick.sent = turn.admitted.is_some();
            if let Some(fresh) = fresh.filter(|_| self.staging.is_asked(true)) {
                self.staging.built_in.copy_from_slice(fresh);
                turn.has_built_in = true;
            }
        } else {
            tick.sent = self.send_without_engine();
            turn.was_guards_own = true;
        }
        [tick.times.guarded_ns, tick.times.sent_ns] = self.guard.send_ns();
        tick.parts.refused = self.guard.refused();
    }

    /// Takes the turn through `give_verdict` and `conclude`.
    pub fn settle(&mut self, turn: &mut Turn) {
        self.give_verdict(turn);
        self.conclude(turn);
    }

    /// Waits for the state that the verdict leaves, and then catches up with what the guard did by itself.
    pub fn conclude(&mut self, turn: &mut Turn) {
        if turn.tick.fate != Fate::Unanswered && self.engine.await_state(&mut turn.wait).is_err() {
            self.lose_engine(&mut turn.tick);
            // A replay takes no step for an unanswered turn.
            self.state.ramps_due = false;
        }
        if turn.tick.fate == Fate::Torn {
            self.lose_frame();
        }
        if turn.was_guards_own {
            self.follow_guard();
        }
    }

    /// Takes what the engine measured, and answers its step with a verdict.
    pub fn give_verdict(&mut self, turn: &mut Turn) {
        let tick = &mut turn.tick;
        if tick.fate == Fate::Unanswered {
            return;
        }
        let Ok(measured) = self.engine.measurement(&mut turn.wait) else {
            return self.lose_engine(tick);
        };
        tick.times.stages_ns = measured.stages_ns;
        if tick.fate == Fate::Measured {
            self.slopes.copy_from_slice(measured.slopes);
            self.flux.copy_from_slice(measured.flux);
            tick.health = self.judge_sensors(tick.parts);
        }
        self.engine.settle(match turn.admitted {
            None => Verdict::Discarded,
            Some(_) if tick.is_staged => Verdict::Replaced(self.guard.sent()),
            Some(Admitted { altered: true, .. }) => Verdict::Altered(self.guard.sent()),
            Some(Admitted { altered: false, .. }) => Verdict::AsComputed,
        });
        // The engine's work on the verdict begins only now, however long the send has taken.
        turn.wait = Wait::at_most(self.engine_patience);
        if turn.admitted.is_some() {
            tick.health.saturated = self.guard.count_saturated();
            self.guard.look_ahead();
            self.state.ramps_due = true;
        }
    }

    pub(super) fn lose_engine(&mut self, tick: &mut Tick) {
        tick.fate = Fate::Unanswered;
        self.engine_is_down = true;
    }

    /// Has the guard hold the mirror, or ramp it to its safe shape or into its limits. None of these needs
    /// the engine. Returns whether the mirror took the command.
    fn send_without_engine(&mut self) -> bool {
        let (is_parking, is_entering) = (self.is_parking(), self.state.mode.is_driving());
        if is_parking || is_entering { self.guard.approach(is_parking) } else { self.guard.hold() }
    }

    /// Brings the mode and the law up to date after a step of the guard's own. This can replace the law's
    /// state, so it must not come within an engine's step.
    fn follow_guard(&mut self) {
        self.state.ramps_due = true;
        if self.is_parking() && self.guard.is_parked() {
            _ = self.follow(ModeEvent::ReachedSafeShape);
        }
        if self.state.entering {
            self.state.entering = !self.plan.allows(self.guard.sent());
            self.start_afresh();
        }
    }

    /// Takes a frame through `sense`, `send` and `settle`.
    #[cfg(test)]
    pub fn step(&mut self, camera: &mut dyn Camera, frame: Frame, rows_wait: Wait) -> Tick {
        self.step_with(camera, frame, FrameSet::default(), rows_wait)
    }

    /// Does so for a frame that those of other cameras go with.
    pub fn step_with(
        &mut self,
        camera: &mut dyn Camera,
        frame: Frame,
        set: FrameSet,
        rows_wait: Wait,
    ) -> Tick {
        let mut turn = self.turn_for(frame, rows_wait);
        self.take_set(set, &mut turn);
        while !self.sense(camera, frame, &mut turn) {}
        self.send(&mut turn, || matches!(camera.progress(frame), Progress::Whole(_)));
        self.settle(&mut turn);
        turn.tick
    }

    /// Takes a step from slopes and flux instead of pixels. Returns `None` if the engine needs pixels.
    pub fn step_from_slopes(&mut self, slopes: &[f32], flux: &[f32]) -> Option<Tick> {
        let mut tick = Tick { mode: self.state.mode, ..Tick::default() };
        tick.times.noticed_ns = clock::now_ns();
        let wait = Wait::since(tick.times.noticed_ns, self.engine_patience);
        let mut turn = self.engine.ring_slopes(slopes, flux).then(|| Turn::new(tick, wait))?;
        self.send(&mut turn, || true);
        self.settle(&mut turn);
        Some(turn.tick)
    }

    /// Lets the guard take a step of its own, in a turn that has no frame.
    pub fn step_blind(&mut self) -> Tick {
        let mut tick = Tick { fate: Fate::Blind, mode: self.state.mode, ..Tick::default() };
        tick.sent = self.send_without_engine();
        [tick.times.guarded_ns, tick.times.sent_ns] = self.guard.send_ns();
        tick.parts.refused = self.guard.refused();
        self.follow_guard();
        tick
    }
}
