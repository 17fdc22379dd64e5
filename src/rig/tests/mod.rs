//! Whole simulated loops, stepped by the test, for what must hold on any optics and at any seed.

mod divergence;
mod tuning;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use strehl_hw::{Arrival, Camera, Delivery, Device, DeviceError, Mirror, SteppedCamera};
use strehl_sim::{Bench, Sensor, Timing};

use super::edit::Edit;
use super::{nominal_format, plan_for};
use crate::config::Config;
use crate::engine::{Stager, Wait, cpu};
use crate::error::Error;
use crate::pipeline::Plan;
use crate::realtime::{Change, Guard, Reason, Servo, Switch, TripMonitor, TripRules};
use crate::telemetry::Setup;

const SMALL_RIG: &str = include_str!("../../../tests/data/small.toml");

/// A mirror that adds a shape that the loop knows nothing of, as a knock or a vibration does.
struct ShakenMirror<M> {
    mirror: M,
    added: Arc<Mutex<Vec<f32>>>,
}

impl<M: Mirror> Mirror for ShakenMirror<M> {
    fn device(&self) -> Device {
        self.mirror.device()
    }

    fn actuators(&self) -> usize {
        self.mirror.actuators()
    }

    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        let added = self.added.lock().unwrap();
        self.mirror.send(&command.iter().zip(&*added).map(|(sent, added)| sent + added).collect::<Vec<_>>())
    }
}

struct SteppedLoop {
    servo: Servo,
    stager: Box<dyn Stager>,
    camera: SteppedCamera<Sensor>,
    trip_monitor: TripMonitor,
    config: Config,
    plan: Plan,
    added: Arc<Mutex<Vec<f32>>>,
}

impl SteppedLoop {
    /// Builds the small rig with these `key=value` settings, calibrates it, and closes the loop.
    fn new(settings: &str) -> Self {
        let settings: Vec<String> = settings.split_whitespace().map(String::from).collect();
        let config = Config::parse(SMALL_RIG, "".as_ref()).unwrap().with(&settings).unwrap();
        let plan = plan_for(&config, &[nominal_format(&config).unwrap()], false, &mut |_, _| ()).unwrap();
        let Bench { sensor, mirror, .. } =
            Bench::new(&config.sim, config.r#loop.period(), Timing::Lockstep).unwrap();
        let camera = SteppedCamera::new(sensor, Delivery::default()).unwrap();
        let added = Arc::new(Mutex::new(vec![0.0; plan.actuators()]));
        let mirror = Box::new(ShakenMirror { mirror, added: added.clone() });
        let guard = Guard::new(mirror, plan.mirror().limits.clone(), Duration::ZERO).unwrap();
        let (engine, stager) =
            cpu::build(&plan, std::slice::from_ref(camera.ring()), cpu::Simd::best(), &[]).unwrap();
        let servo = Servo::new(guard, engine, plan.clone(), &config.trip, Duration::MAX);
        let trip_monitor =
            TripMonitor::new(TripRules::new(&config.trip, &plan, 0, true).without_deadline(), &plan);
        let mut stepped = Self { servo, stager, camera, trip_monitor, config, plan, added };
        stepped.change(Change::Switch(Switch::Close));
        stepped
    }

    /// Makes a change, and returns false if the loop refused it.
    fn change(&mut self, mut change: Change) -> bool {
        self.servo.request(&mut change).is_ok()
    }

    /// Sets a key. A value that the limits or the mirror's present shape rule out is ignored.
    fn set(&mut self, key: &str, value: impl Into<toml::Value>) {
        let setup = Setup { config: self.config.clone(), plan: self.plan.clone(), disturbance: None };
        let edit = Edit::set(vec![(key, value.into())]);
        let changed =
            edit.carry_out(&setup, &mut *self.stager, crate::realtime::Drive::Stepped, |mut prepared| {
                self.servo.request(&mut prepared.change).map_err(Error::from_refusal)?;
                Ok(prepared.setup)
            });
        if let Ok(Setup { config, plan, .. }) = changed {
            self.config = config;
            self.plan = plan;
        }
    }

    /// Takes a frame, and says why the loop would trip on it.
    fn step(&mut self) -> Option<Reason> {
        self.servo.prepare();
        let Ok(Arrival::Frame(frame)) = self.camera.newest() else { panic!("the bench gave no frame") };
        let tick = self.servo.step(&mut self.camera, frame, Wait::at_most(Duration::MAX));
        self.trip_monitor.judge(&tick, &self.servo)
    }
}
