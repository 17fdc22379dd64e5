//! A loop with no thread and no device, which takes a frame each time it is told to.

use std::time::Duration;

use strehl_hw::{Arrival, Camera, Delivery, FrameSource, NullMirror, SteppedCamera};

use super::results::{Replayed, controller};
use crate::config::Config;
use crate::engine::{Failure, Stager, Wait};
use crate::error::{Error, Result, ensure};
use crate::pipeline::Plan;
use crate::realtime::{Change, Fate, Servo, Switch, Tick, Trip, TripMonitor, TripRules};

/// Limits apply; trips only if the rig sets them.
pub struct Stepper<S> {
    /// It drops before the camera, whose frames its engine reads.
    pub servo: Servo,
    pub stager: Box<dyn Stager>,
    pub camera: SteppedCamera<S>,
    watch: TripMonitor,
}

impl<S: FrameSource> Stepper<S> {
    /// Closed, and at rest. The summary has no frames yet.
    pub fn new(source: S, config: &Config, plan: &Plan) -> Result<(Self, Replayed)> {
        let camera = SteppedCamera::new(source, Delivery::default())?;
        let (mut servo, stager, replayed) =
            controller(config, plan, camera.ring(), NullMirror::new(plan.actuators()))?;
        servo.apply(&mut Change::Switch(Switch::Close)).map_err(Error::new)?;
        let watch = TripMonitor::new(
            TripRules::new(&config.trip, plan, 0, false).without_deadline(),
            plan.actuators(),
        );
        Ok((Self { servo, stager, camera, watch }, replayed))
    }

    /// Takes the source's next frame, which has the number `frame`. Returns the trip that it causes.
    pub fn step(&mut self, frame: u64) -> Result<Option<Trip>> {
        ensure!(self.servo.engine().is_some(), "the engine has stopped answering"; "reset the loop");
        self.servo.prepare();
        let tick = step(&mut self.servo, &mut self.camera)?;
        Ok(self.watch.judge(&tick, &self.servo).and_then(|reason| self.servo.trip(reason, frame)))
    }
}

/// Takes the camera's next frame through the controller.
pub(super) fn step(servo: &mut Servo, camera: &mut dyn Camera) -> Result<Tick> {
    let Arrival::Frame(frame) = camera.newest()? else { return Err(Error::new("there are no frames")) };
    let tick = servo.step(camera, frame, Wait::at_most(Duration::MAX));
    ensure!(tick.fate == Fate::Measured, "{}", Failure::Silent);
    Ok(tick)
}
