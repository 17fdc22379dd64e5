//! A loop with no thread and no device, which takes a frame each time it is told to.

use std::time::Duration;

use strehl_hw::{Arrival, Camera, Delivery, FrameSource, NullMirror, SteppedCamera};

use super::results::{Replayed, controller};
use crate::config::Config;
use crate::engine::{Failure, Stager, Wait};
use crate::error::{Error, Result, ensure};
use crate::pipeline::Plan;
use crate::realtime::{Change, Controller, Fate, Rules, Switch, Tick, Trip, Watch};

/// Limits apply; trips only if the rig sets them.
pub struct Stepper<S> {
    /// It drops before the camera, whose frames its engine reads.
    pub controller: Controller,
    pub stager: Box<dyn Stager>,
    pub camera: SteppedCamera<S>,
    watch: Watch,
}

impl<S: FrameSource> Stepper<S> {
    /// Closed, and at rest. The summary has no frames yet.
    pub fn new(source: S, config: &Config, plan: &Plan) -> Result<(Self, Replayed)> {
        let camera = SteppedCamera::new(source, Delivery::default())?;
        let (mut controller, stager, replayed) =
            controller(config, plan, camera.ring(), NullMirror::new(plan.actuators()))?;
        controller.apply(&mut Change::Switch(Switch::Close)).map_err(Error::new)?;
        let watch = Watch::new(Rules::new(&config.trip, plan, 0, false).without_deadline(), plan.actuators());
        Ok((Self { controller, stager, camera, watch }, replayed))
    }

    /// Takes the source's next frame, which has the number `frame`. Returns the trip that it causes.
    pub fn step(&mut self, frame: u64) -> Result<Option<Trip>> {
        ensure!(self.controller.engine().is_some(), "the engine has stopped answering"; "reset the loop");
        self.controller.prepare();
        let tick = step(&mut self.controller, &mut self.camera)?;
        Ok(self.watch.judge(&tick, &self.controller).and_then(|reason| self.controller.trip(reason, frame)))
    }
}

/// Takes the camera's next frame through the controller.
pub(super) fn step(controller: &mut Controller, camera: &mut dyn Camera) -> Result<Tick> {
    let Arrival::Frame(frame) = camera.newest()? else { return Err(Error::new("there are no frames")) };
    let tick = controller.step(camera, frame, Wait::at_most(Duration::MAX));
    ensure!(tick.fate == Fate::Measured, "{}", Failure::Silent);
    Ok(tick)
}
