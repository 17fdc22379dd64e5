//! The rig's devices while they are calibrated: the camera, the mirror behind its guard, and the light.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use strehl_hw::{Camera, FrameFormat, Mirror, NullMirror};
use strehl_sim::Panel;

use super::equipment::{Equipment, long_wait, simulated_light};
use super::{Lighting, Operator};
use crate::calibrate::{Poker, Probe, Viewer};
use crate::config::{Config, MirrorDriver};
use crate::error::{Error, Result};
use crate::pipeline::{ActuatorMap, Limits, Stamp};
use crate::realtime::Guard;
use crate::rig::drivers::acquisition_of;
use crate::rig::{Devices, Drivers, open_interruptibly};

pub struct Hardware<'a> {
    /// This field comes first, so that the mirror is parked before the camera closes.
    guarded: Option<(Guard, Arc<Limits>)>,
    /// The rig's other real mirrors, which are flat whenever this one is used.
    others: Vec<(Guard, Arc<Limits>)>,
    /// The mirror stays here until a step needs it, and then moves behind its guard.
    mirror: Option<Box<dyn Mirror>>,
    camera: Box<dyn Camera>,
    panel: Option<Panel>,
    config: Config,
    /// The light that was last asked for. The camera is started when there first is one.
    light: Option<Lighting>,
    names: Stamp,
    operator: &'a dyn Operator,
    pub stop: Arc<AtomicBool>,
}

impl<'a> Hardware<'a> {
    /// Opens the devices, and sends nothing.
    pub fn open(
        config: &Config,
        other_mirrors: &[Config],
        drivers: &Drivers,
        operator: &'a dyn Operator,
    ) -> Result<Self> {
        let (Devices { camera, mut mirror, panel }, stop) = open_interruptibly(
            config.clone(),
            || operator.stop_flag(),
            |config| Devices::open(&config, drivers),
        )?;
        if config.mirror.driver == Some(MirrorDriver::None) {
            let actuators = config.mirror.actuators.or(panel.as_ref().map(|_| config.sim.actuators));
            mirror = actuators.map(|actuators| Box::new(NullMirror::new(actuators)) as _);
        }
        let names = Stamp {
            camera: Some(camera.device().name),
            mirror: mirror.as_ref().map(|mirror| mirror.device().name),
            ..Stamp::default()
                .wired(&config.mirror, ActuatorMap::load(&config.mirror)?.as_ref())
                .taken_with(acquisition_of(camera.controls().as_deref()))
        };

        let mut others = Vec::new();
        for other in other_mirrors.iter().filter(|_| panel.is_none()) {
            let Some(mirror) = crate::rig::drivers::mirror(other, drivers)? else { continue };
            let limits = Arc::new(Limits::load(&other.mirror, mirror.actuators(), None)?);
            others.push((Guard::new(mirror, limits.clone(), config.r#loop.period())?, limits));
        }
        Ok(Self {
            guarded: None,
            others,
            mirror,
            camera,
            panel,
            config: config.clone(),
            light: None,
            names,
            operator,
            stop,
        })
    }

    /// Switches a simulated bench's light, or has the operator switch a real one.
    fn illuminate(&mut self, light: Lighting) -> Result<()> {
        let before = self.light.replace(light);
        let is_change = before != Some(light);
        if let Some(panel) = &self.panel {
            panel.set_light(simulated_light(light));
        } else if is_change {
            self.operator.set_light(light)?;
        }
        if before.is_none() {
            self.camera.start()?;
        }
        if self.panel.is_none() && is_change {
            // Frames may have waited in the driver since before the change.
            let frames = long_wait(&self.config);
            viewer_of(&mut *self.camera, &self.config, &self.stop).skip(frames)?;
        }
        Ok(())
    }

    fn probe(&mut self, settle_frames: Option<u64>) -> Result<Probe<'_>> {
        let (limits, settle_frames) = (self.limits()?, settle_frames.unwrap_or(long_wait(&self.config)));
        self.illuminate(Lighting::Source)?;
        for (guard, limits) in &mut self.others {
            Probe::new(
                viewer_of(&mut *self.camera, &self.config, &self.stop),
                guard,
                limits.clone(),
                settle_frames,
            )
            .flatten()?;
        }
        let (guard, _) = self.guarded.as_mut().expect("the limits are those of a guard");
        let mut probe =
            Probe::new(viewer_of(&mut *self.camera, &self.config, &self.stop), guard, limits, settle_frames);
        probe.flatten()?;
        Ok(probe)
    }
}

impl Equipment for Hardware<'_> {
    fn format(&self) -> FrameFormat {
        self.camera.ring().format()
    }

    fn is_simulated(&self) -> bool {
        self.panel.is_some()
    }

    fn sign(&self, stamp: Stamp) -> Stamp {
        stamp.signed_as(&self.names)
    }

    /// The first call puts the mirror behind its guard.
    fn limits(&mut self) -> Result<Arc<Limits>> {
        if let Some(mirror) = self.mirror.take() {
            let positions = self.panel.as_ref().map(|_| self.config.sim.layout()).transpose()?;
            let positions = positions.map(|layout| layout.positions);
            let limits = Arc::new(Limits::load(&self.config.mirror, mirror.actuators(), positions)?);
            self.guarded = Some((Guard::new(mirror, limits.clone(), self.config.r#loop.period())?, limits));
        }
        let limits = self.guarded.as_ref().map(|(_, limits)| limits.clone());
        limits.ok_or_else(|| Error::new("the rig has no mirror").help("set mirror.driver"))
    }

    fn viewer(&mut self, light: Lighting, settle_frames: Option<u64>) -> Result<Viewer<'_>> {
        if light == Lighting::Source && (self.mirror.is_some() || self.guarded.is_some()) {
            return Ok(self.probe(settle_frames)?.into_viewer());
        }
        self.illuminate(light)?;
        Ok(viewer_of(&mut *self.camera, &self.config, &self.stop))
    }

    fn poker(&mut self, settle_frames: Option<u64>) -> Result<Box<dyn Poker + '_>> {
        Ok(Box::new(self.probe(settle_frames)?))
    }

    /// A mirror that has been moved ramps to its safe shape, which is the flat unless the rig has another. Several
    /// ramp side by side.
    fn rest(&mut self) -> Result<()> {
        let mut guards: Vec<_> =
            self.guarded.take().into_iter().chain(self.others.drain(..)).map(|(guard, _)| guard).collect();
        Guard::park_all(&mut guards)
    }
}

fn viewer_of<'a>(camera: &'a mut dyn Camera, config: &Config, stop: &Arc<AtomicBool>) -> Viewer<'a> {
    let mut viewer = Viewer::new(camera);
    viewer.patience = viewer.patience.max(5 * config.r#loop.period());
    viewer.stop = stop.clone();
    viewer
}
