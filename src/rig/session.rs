//! A rig's loop, from its start to its summary.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde::Serialize;
use strehl_hw::Device;
use strehl_sim::Fault;

use super::{
    LoopHandle, OpenRig, Stability, Status, drill, idle_mirror_warning, open_loop_warning, publish,
    require_time_for_modal_law,
};
use crate::config::Rig;
use crate::engine::gpu::Access;
use crate::engine::{self, Description};
use crate::error::{Error, Result, ensure};
use crate::realtime::{
    Cameras, Change, Cores, Drive, Guards, LoopThread, Scheduling, Servo, StallSource, Supervision, Switch,
    Tap, ThreadOptions, Tick, Trip, Usage, joined,
};
use crate::telemetry::{Provenance, Recorder, Setup};

/// How often the turns are collected.
const POLL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct SessionOptions {
    pub frames: Option<u64>,
    pub duration: Option<Duration>,
    /// Closes a real loop at its first frame. A simulated one starts closed anyway.
    pub closed: bool,
    pub record: Option<PathBuf>,
    /// Whether missed deadlines are only counted, and never trip the loop.
    pub counts_misses: bool,
    /// The rig as it was stated, for a loop that people operate. It can then save, and estimates its seeing.
    pub rig: Option<Rig>,

    /// One more tap, for the caller.
    pub tap: Option<Tap>,
    /// Setting this flag ends the loop.
    pub stop: Arc<AtomicBool>,
}

/// A running loop. Dropping it parks the mirror, stops the engine and ends the recording, in that order.
pub struct Session {
    running: LoopThread,
    ends_on_trip: bool,
    pub handle: Arc<LoopHandle>,
    pub engine: Description,
    pub camera: Device,
    pub mirror: Device,
    /// Until this drops, the thread that opened the rig is kept off the cores that spin.
    pub cores: Cores,
}

/// How a session ended.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub status: Status,
    /// The run's first trip, even if it was reset.
    pub first_trip: Option<Trip>,
    /// Whether the mirror ended at its safe shape.
    pub parked: bool,
    /// Why the mirror is not parked. One that was never sent anything is left as it was found, which is no
    /// error.
    pub parking_error: Option<String>,
    /// Whether a signal or a request ended the session early.
    pub stopped: bool,
    pub scheduling: Scheduling,
    pub usage: Usage,
    /// How many turns are missing from the counts, because they were not collected in time.
    pub unreported: u64,
}

impl Session {
    pub fn start(rig: OpenRig, options: SessionOptions) -> Result<Self> {
        let OpenRig { config, plan, mut cameras, mirrors, panel, cores, paced, seeded_matrix } = rig;
        let (camera_devices, mirror_devices): (Vec<_>, Vec<_>) = (
            cameras.iter().map(|camera| camera.device()).collect(),
            mirrors.iter().map(|mirror| mirror.device()).collect(),
        );
        let camera_device = joined(&camera_devices, camera_devices.iter().any(|device| device.simulated));
        let mirror_device = joined(&mirror_devices, mirror_devices.iter().all(|device| device.simulated));
        let rings: Vec<_> = cameras.iter().map(|camera| camera.ring().clone()).collect();
        ensure!(
            mirror_device.simulated || !(seeded_matrix || camera_device.simulated),
            "{} is a real mirror, and is never driven from a seeded matrix or from frames that cannot respond",
            mirror_device.name
        );
        if let Some(warning) = Stability::of(&config, paced).warning(config.control.gain) {
            tracing::warn!("{warning}");
        }
        if let Some(warning) = plan
            .modal
            .as_ref()
            .and_then(|law| law.warning(&config))
            .or(open_loop_warning(&plan))
            .or(idle_mirror_warning(&config, &plan))
        {
            tracing::warn!("{warning}");
        }

        let guard = Guards::new(mirrors, &config, &plan, config.r#loop.period())?;
        let access = if paced { Access::Sole } else { Access::Shared };
        let (mut engine, stager) = engine::build(&config.r#loop, &cores.workers, &plan, &rings, access)?;
        if paced {
            require_time_for_modal_law(&config, &plan, &*stager)?;
        }
        if config.sim.fault == Some(Fault::EngineHang) {
            let first;
            (first, engine) = drill::hang_engine_at(config.sim.fault_frame, cameras.remove(0), engine);
            cameras.insert(0, first);
        }
        let drive = match (paced, options.counts_misses) {
            (false, _) => Drive::Lockstep,
            (true, false) => Drive::Paced,
            (true, true) => Drive::Measured,
        };
        let Supervision { rules, period, silence, engine_patience, .. } =
            Supervision::of(&config, &plan, drive);
        let description = engine.describe();
        let mut servo = Servo::new(guard, engine, plan.clone(), &config.trip, engine_patience);
        if options.closed || mirror_device.simulated {
            servo.apply(&mut Change::Switch(Switch::Close)).map_err(Error::new)?;
        }

        let ends_on_trip = options.frames.is_some() || options.duration.is_some();
        let mut loop_options = ThreadOptions {
            period,
            silence,
            rules,
            core: cores.r#loop,
            standby: cores.standby,
            realtime: paced && config.r#loop.realtime,
            frames: options.frames,
            duration: options.duration,
            ends_on_trip,
            stop: options.stop.clone(),
            taps: [None, None, options.tap, None, None, None, None, None, None],
        };
        let provenance = Provenance {
            engine: description.clone(),
            camera: camera_device.name.clone(),
            mirror: mirror_device.name.clone(),
            mirror_is_real: !mirror_device.simulated,
            lockstep: Some(!paced),
        };
        let setup = Arc::new(Setup { config, plan, disturbance: None });
        loop_options.taps[LoopHandle::PUBLISHER] = publish::start(&setup.config, &setup.plan)?;
        let mut recorder = None;
        if let Some(folder) = &options.record {
            let (started, tap) = Recorder::start(folder, setup.clone(), provenance.clone(), !paced)?;
            recorder = Some(started);
            loop_options.taps[LoopHandle::RECORDER] = Some(tap);
        }
        let (mode, controls) = (servo.state().mode, cameras.iter().map(|camera| camera.controls()).collect());
        let mut counters = Vec::new();
        for (camera, name) in cameras.iter().zip(setup.config.camera_names()) {
            let prefix = name.map_or(String::new(), |name| format!("{name}."));
            counters.extend(
                camera.counters().into_iter().map(|counter| (format!("{prefix}{}", counter.name()), counter)),
            );
        }
        let (running, orders) =
            LoopThread::start(servo, Cameras::new(cameras, &setup.config, !paced), loop_options)?;
        let handle = Arc::new(LoopHandle::new(super::handle::HandleParts {
            orders,
            stager,
            setup,
            recorder,
            provenance,
            panel,
            counters,
            cameras: camera_devices,
            mirrors: mirror_devices,
            device_error: running.device_error(),
            drive,
            controls,
            rig: options.rig,
            mode,
            stop: options.stop,
        }));
        handle.start_offloading_outside()?;
        if handle.rig().is_ok() && !seeded_matrix && handle.setup().plan.sensors.len() == 1 {
            handle.start_estimating()?;
        }
        if handle.setup().plan.sensors.iter().any(|sensor| sensor.estimator.correlation().is_some()) {
            handle.start_renewing_scenes()?;
        }
        Ok(Self {
            running,
            handle,
            ends_on_trip,
            engine: description,
            camera: camera_device,
            mirror: mirror_device,
            cores,
        })
    }

    pub fn scheduling(&self) -> &Scheduling {
        &self.running.scheduling
    }

    /// Hands over the stalls that the loop's threads note. A second call gets none.
    pub fn take_stalls(&mut self) -> StallSource {
        std::mem::take(&mut self.running.stalls)
    }

    pub fn has_camera_started(&self) -> bool {
        self.running.has_camera_started
    }

    /// Waits for the loop to end. `each` sees every turn, and `meanwhile` is called between batches.
    pub fn run(
        mut self,
        mut each: impl FnMut(&Tick),
        mut meanwhile: impl FnMut(&LoopHandle),
    ) -> Result<Summary> {
        let (mut stopping, mut logged_error, mut had_given_up) = (0, None, false);
        loop {
            let running = self.running.is_running();
            for trip in self.handle.collect(self.running.ticks().inspect(&mut each)) {
                tracing::warn!("{trip}");
            }
            let device_error = self.handle.device_error();
            if let Some(error) = device_error.as_ref().filter(|_| device_error != logged_error) {
                tracing::warn!("{error}");
            }
            logged_error = device_error;
            stopping += u32::from(self.handle.is_stopping());
            if stopping == 50 {
                tracing::info!(
                    "parking the mirror at the pace of mirror.ramp; killing the process now would leave it where it is"
                );
            }
            if !running {
                break;
            }
            if let Err(error) = self.handle.resume() {
                tracing::warn!("the loop cannot close again by itself: {}", error.message);
            }
            let has_given_up = self.handle.has_given_up();
            if has_given_up && !had_given_up {
                tracing::warn!("the loop has given up closing again by itself, and stays tripped");
                if self.ends_on_trip {
                    self.handle.stop();
                }
            }
            had_given_up = has_given_up;
            meanwhile(&self.handle);
            std::thread::sleep(POLL);
        }
        let ending = self.running.join();
        self.handle.end_recording();
        let ending = ending?;
        if let Err(error) = &ending.parking {
            tracing::error!("{error}");
        }
        Ok(Summary {
            status: Status {
                device_error: self
                    .handle
                    .device_error()
                    .or(ending.device_error.map(|device_error| device_error.to_string())),
                ..self.handle.status()
            },
            first_trip: self.handle.first_trip(),
            parked: ending.parking == Ok(true),
            parking_error: ending.parking.err().map(|error| error.message),
            stopped: ending.stopped,
            scheduling: self.running.scheduling.clone(),
            usage: ending.usage,
            unreported: self.running.ticks_lost(),
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.handle.stop();
        _ = self.running.join();
        self.handle.end_recording();
    }
}
