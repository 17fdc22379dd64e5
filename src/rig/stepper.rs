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
    Change, Drive, Fate, FrameSet, Guards, Refusal, Servo, Supervision, Switch, Tick, Trip, TripMonitor,
};
use crate::telemetry::Setup;

/// A servo that its caller steps. The limits apply, but a trip rule applies only if the rig sets it.
pub struct Stepper<S> {
    /// The servo drops before the camera, whose frames its engine reads.
    pub servo: Servo,
    pub cameras: Vec<SteppedCamera<S>>,
    pub setup: Setup,
    /// The kind of engine, which is `cpu` or `gpu`.
    pub engine: String,
    stager: Box<dyn Stager>,
    trips: TripMonitor,
}

impl<S: FrameSource> Stepper<S> {
    /// Makes a stepper whose loop is open and at rest.
    pub fn new(sources: Vec<S>, mirrors: Vec<Box<dyn Mirror>>, config: &Config, plan: &Plan) -> Result<Self> {
        let cameras = sources
            .into_iter()
            .map(|source| SteppedCamera::new(source, Delivery::default()))
            .collect::<Result<Vec<_>, _>>()?;
        let rings: Vec<_> = cameras.iter().map(|camera| camera.ring().clone()).collect();
        let workers = vec![None; config.r#loop.workers];
        let (engine, stager) = engine::build(&config.r#loop, &workers, plan, &rings, Access::Shared)?;
        let supervision = Supervision::of(config, plan, Drive::Stepped);
        let guard = Guards::new(mirrors, config, plan, supervision.period)?;
        Ok(Self {
            engine: engine.describe().kind,
            servo: Servo::new(guard, engine, plan.clone(), &config.trip, supervision.engine_patience),
            cameras,
            setup: Setup { config: config.clone(), plan: plan.clone(), disturbance: None },
            stager,
            trips: TripMonitor::new(supervision.rules, plan),
        })
    }

    /// Makes a stepper whose loop is closed and at rest, with a mirror that takes any command.
    pub fn closed(sources: Vec<S>, config: &Config, plan: &Plan) -> Result<Self> {
        let mirrors =
            plan.mirrors.iter().map(|mirror| Box::new(NullMirror::new(mirror.rows.len())) as _).collect();
        let mut stepper = Self::new(sources, mirrors, config, plan)?;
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
        ensure!(
            kind = Engine,
            self.servo.engine().is_some(),
            "the engine has stopped answering";
            "reset the loop"
        );
        self.servo.prepare();
        let resting =
            self.setup.plan.sensors.iter().filter(|sensor| !frame.is_multiple_of(sensor.every.into()));
        let (tick, _) = self.take_frames(resting.fold(0, |cameras, sensor| cameras | 1 << sensor.camera))?;
        Ok(self.trips.judge(&tick, &self.servo).and_then(|reason| self.servo.trip(reason, frame)))
    }

    /// Takes each source's next frame through a servo that has been prepared, and judges no trip. `absent` has a bit for
    /// each source that is not asked.
    pub fn take_frames(&mut self, absent: u8) -> Result<(Tick, FrameSet)> {
        let (mut set, mut first) = (FrameSet { absent, ..FrameSet::default() }, None);
        for (number, camera) in self
            .cameras
            .iter_mut()
            .enumerate()
            .filter(|(number, _)| *number == 0 || absent >> number & 1 == 0)
        {
            let Arrival::Frame(frame) = camera.newest()? else {
                return Err(Error::new("there are no frames"));
            };
            camera.progress(frame);
            set.slots[number] = frame.slot as u8;
            first = first.or(Some(frame));
        }
        let tick = self.servo.step_with(
            &mut self.cameras[0],
            first.expect("the first camera is asked"),
            set,
            Wait::at_most(Duration::MAX),
        );
        if tick.fate == Fate::Measured { Ok((tick, set)) } else { Err(Failure::Silent.into()) }
    }
}
