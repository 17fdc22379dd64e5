//! A loop with no thread and no device, which takes a frame each time it is told to.

use std::time::Duration;

use strehl_hw::{Arrival, Camera, Delivery, FrameSource, Mirror, NullMirror, SteppedCamera};

use super::edit::Edit;
use crate::config::Config;
use crate::engine::gpu::Access;
use crate::engine::{self, Failure, Stager, Wait};
use crate::error::{Error, Result, ensure};
use crate::pipeline::Plan;
use crate::realtime::{
    Change, Drive, Fate, Guard, Refusal, Servo, Supervision, Switch, Tick, Trip, TripMonitor,
};
use crate::telemetry::Setup;

/// A servo that its caller steps. The limits apply, but a trip rule applies only if the rig sets it.
pub struct Stepper<S> {
    /// The servo drops before the camera, whose frames its engine reads.
    pub servo: Servo,
    pub camera: SteppedCamera<S>,
    pub setup: Setup,
    /// The kind of engine, which is `cpu` or `gpu`.
    pub engine: String,
    stager: Box<dyn Stager>,
    trips: TripMonitor,
}

impl<S: FrameSource> Stepper<S> {
    /// Makes a stepper whose loop is open and at rest.
    pub fn new(source: S, mirror: Box<dyn Mirror>, config: &Config, plan: &Plan) -> Result<Self> {
        let camera = SteppedCamera::new(source, Delivery::default())?;
        let workers = vec![None; config.r#loop.workers];
        let (engine, stager) = engine::build(&config.r#loop, &workers, plan, camera.ring(), Access::Shared)?;
        let supervision = Supervision::of(config, plan, Drive::Stepped);
        let guard = Guard::new(mirror, plan.mirror().limits.clone(), supervision.period)?;
        Ok(Self {
            engine: engine.describe().kind,
            servo: Servo::new(guard, engine, plan.clone(), &config.trip, supervision.engine_patience),
            camera,
            setup: Setup { config: config.clone(), plan: plan.clone(), disturbance: None },
            stager,
            trips: TripMonitor::new(supervision.rules, plan.actuators()),
        })
    }

    /// Makes a stepper whose loop is closed and at rest, with a mirror that takes any command.
    pub fn closed(source: S, config: &Config, plan: &Plan) -> Result<Self> {
        let mut stepper = Self::new(source, Box::new(NullMirror::new(plan.actuators())), config, plan)?;
        stepper.switch(Switch::Close)?;
        Ok(stepper)
    }

    pub fn switch(&mut self, switch: Switch) -> Result<()> {
        self.servo.request(&mut Change::Switch(switch)).map_err(Error::from_refusal)
    }

    /// Changes the setup through `apply`, which is [`Servo::request`] or [`Servo::apply`].
    pub fn edit(
        &mut self,
        edit: Edit,
        apply: fn(&mut Servo, &mut Change) -> Result<(), Refusal>,
    ) -> Result<()> {
        self.setup = edit.carry_out(&self.setup, &mut *self.stager, Drive::Stepped, |mut prepared| {
            apply(&mut self.servo, &mut prepared.change).map_err(Error::from_refusal)?;
            if let Some(supervision) = prepared.change.supervision() {
                self.trips.set_rules(supervision.rules);
            }
            Ok(prepared.setup)
        })?;
        Ok(())
    }

    /// Takes the source's next frame, which has the number `frame`. Returns the trip that it causes.
    pub fn step(&mut self, frame: u64) -> Result<Option<Trip>> {
        ensure!(kind = Engine, self.servo.engine().is_some(), "the engine has stopped answering"; "reset the loop");
        self.servo.prepare();
        let tick = self.take_frame()?;
        Ok(self.trips.judge(&tick, &self.servo).and_then(|reason| self.servo.trip(reason, frame)))
    }

    /// Takes the source's next frame through a servo that has been prepared, and judges no trip.
    pub fn take_frame(&mut self) -> Result<Tick> {
        let Arrival::Frame(frame) = self.camera.newest()? else {
            return Err(Error::new("there are no frames"));
        };
        let tick = self.servo.step(&mut self.camera, frame, Wait::at_most(Duration::MAX));
        if tick.fate == Fate::Measured { Ok(tick) } else { Err(Failure::Silent.into()) }
    }
}
