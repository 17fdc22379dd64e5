//! A bench whose mirror fails the test on any violation of its limits.

mod crashing;
mod easing;
mod guarding;
mod hostile;
mod several;
mod standby;
mod states;
mod thread;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use strehl_hw::{Camera, Device, DeviceError, Mirror, SteppedCamera};

use super::*;
use crate::config::{Config, MirrorConfig, TripConfig};
use crate::engine::{Built, Stager, Wait, cpu};
use crate::pipeline::{Limits, Plan};
use crate::testing::{RandomRig, Slide, heap_calls, projector, random, show};

struct StrictMirrorState {
    limits: Arc<Limits>,
    shape: Vec<f32>,
    sends: u64,
    violation: Option<String>,
    /// How often the sending thread had used the heap, at its first send and at its last.
    heap_calls: [u64; 2],
    refuses: bool,
    /// The mirror takes this many more commands but reports a failure, as after a time-out.
    false_refusals: u32,
    /// The mirror refuses this many more commands.
    refusals: u32,
    refuses_every_other: bool,
    panics_at: Option<u64>,
}

/// A mirror that notes any violation of its limits. Its checks are in f64, and share no code with the guard.
#[derive(Clone)]
struct StrictMirror {
    state: Arc<Mutex<StrictMirrorState>>,
    device: Device,
    reads_back: bool,
}

impl StrictMirror {
    fn at(shape: &[f32], limits: &Arc<Limits>) -> Self {
        let (limits, shape) = (limits.clone(), shape.to_vec());
        let state = StrictMirrorState {
            limits,
            shape,
            sends: 0,
            violation: None,
            heap_calls: [0; 2],
            refuses: false,
            false_refusals: 0,
            refusals: 0,
            refuses_every_other: false,
            panics_at: None,
        };
        Self { state: Arc::new(Mutex::new(state)), device: Device::simulated("strict"), reads_back: true }
    }

    fn state(&self) -> MutexGuard<'_, StrictMirrorState> {
        self.state.lock().unwrap()
    }

    /// Returns the mirror's shape, and fails the test if any command has violated a limit.
    fn shape(&self) -> Vec<f32> {
        let state = self.state();
        assert_eq!(state.violation, None);
        state.shape.clone()
    }
}

impl StrictMirrorState {
    fn violation_by(&self, command: &[f32]) -> Option<&'static str> {
        let (limits, at) = (&self.limits, |i: usize| f64::from(command[i]));
        let any = |is_broken: &dyn Fn(usize) -> bool| (0..command.len()).any(is_broken);
        // A mirror that was found out of range may only come nearer to it.
        let outside = |i: usize, value: f32| (limits.min[i] - value).max(value - limits.max[i]).max(0.0);
        let stroke: f64 = (0..command.len()).map(|i| at(i).abs()).sum();
        let checks = [
            (
                any(&|i| !command[i].is_finite() || command[i].is_subnormal()),
                "a value is not a normal number",
            ),
            (any(&|i| outside(i, command[i]) > outside(i, self.shape[i])), "range"),
            (any(&|i| (at(i) - f64::from(self.shape[i])).abs() > limits.slew.into()), "slew"),
            (
                limits.pairs.iter().any(|&[a, b]| (at(a as usize) - at(b as usize)).abs() > limits.neighbour),
                "neighbours",
            ),
            (limits.stroke.is_some_and(|limit| stroke > limit), "stroke"),
        ];
        checks.into_iter().find_map(|(is_broken, limit)| is_broken.then_some(limit))
    }
}

impl Mirror for StrictMirror {
    fn device(&self) -> Device {
        self.device.clone()
    }

    fn actuators(&self) -> usize {
        self.state().shape.len()
    }

    fn read_back(&mut self, command: &mut [f32]) -> Result<bool, DeviceError> {
        if self.reads_back {
            command.copy_from_slice(&self.state().shape);
        }
        Ok(self.reads_back)
    }

    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        let mut state = self.state();
        state.heap_calls = [if state.sends == 0 { heap_calls() } else { state.heap_calls[0] }, heap_calls()];
        state.sends += 1;
        if state.panics_at == Some(state.sends) {
            drop(state);
            panic!("the driver has a bug");
        }
        if state.refuses || state.refusals > 0 || state.refuses_every_other && state.sends % 2 == 1 {
            state.refusals = state.refusals.saturating_sub(1);
            return Err(DeviceError::new("refused"));
        }
        if let Some(limit) = state.violation_by(command).filter(|_| state.violation.is_none()) {
            state.violation = Some(format!("{limit}, in command {}", state.sends));
        }
        state.shape.copy_from_slice(command);
        if state.false_refusals > 0 {
            state.false_refusals -= 1;
            return Err(DeviceError::new("timed out"));
        }
        Ok(())
    }
}

/// A rig with nine actuators, three by three.
fn small_rig() -> RandomRig {
    RandomRig { width: 24, height: 20, sites: 12, largest_window: 6, actuators: 9, ..RandomRig::new(3) }
}

fn mirror_config(keys: &str) -> MirrorConfig {
    Config::parse(&format!("[mirror]\n{keys}"), "".as_ref()).unwrap().mirror
}

fn limits(keys: &str) -> Arc<Limits> {
    let positions = (0..9).map(|actuator| [(actuator % 3) as f32, (actuator / 3) as f32]).collect();
    Arc::new(Limits::load(&mirror_config(keys), 9, Some(positions)).unwrap())
}

fn plan_with(keys: &str) -> Plan {
    small_rig().plan().with_limits(limits(keys))
}

fn on_cpu(plan: &Plan, camera: &dyn Camera) -> Built {
    cpu::build(plan, std::slice::from_ref(camera.ring()), cpu::Simd::best(), &[]).unwrap()
}

fn on_gpu(plan: &Plan, camera: &dyn Camera) -> Built {
    crate::engine::gpu::build(
        plan,
        std::slice::from_ref(camera.ring()),
        crate::engine::gpu::GpuOptions::on(0),
    )
    .unwrap()
}

struct ServoBench {
    servo: Servo,
    stager: Box<dyn Stager>,
    camera: SteppedCamera<Slide>,
    mirror: StrictMirror,
    plan: Plan,
    pixels: Vec<u8>,
}

impl ServoBench {
    fn new(keys: &str) -> Self {
        let plan = plan_with(keys);
        Self::of(
            StrictMirror::at(&plan.mirror().limits.flat, &plan.mirror().limits),
            plan,
            &TripConfig::default(),
            on_cpu,
        )
    }

    fn of(
        mirror: StrictMirror,
        plan: Plan,
        trip: &TripConfig,
        engine: fn(&Plan, &dyn Camera) -> Built,
    ) -> Self {
        let camera = projector(&small_rig(), 3);
        let (engine, stager) = engine(&plan, &camera);
        let guard =
            Guard::new(Box::new(mirror.clone()), plan.mirror().limits.clone(), Duration::ZERO).unwrap();
        let servo = Servo::new(guard, engine, plan.clone(), trip, Duration::from_millis(500));
        Self { servo, stager, camera, mirror, plan, pixels: small_rig().frame(&mut random(1)) }
    }

    fn step(&mut self) -> Tick {
        self.servo.prepare();
        let frame = show(&mut self.camera, &self.pixels);
        self.servo.step(&mut self.camera, frame, Wait::at_most(Duration::from_secs(5)))
    }

    /// Takes this many frames, and returns the mirror's shape.
    fn steps(&mut self, frames: usize) -> Vec<f32> {
        (0..frames).for_each(|_| _ = self.step());
        self.mirror.shape()
    }

    fn change(&mut self, mut change: Change) -> Result<(), &'static str> {
        self.servo.request(&mut change)
    }

    fn switch(&mut self, switch: Switch) -> &mut Self {
        self.change(Change::Switch(switch)).unwrap();
        self
    }

    fn poke(&mut self, actuator: usize, amplitude: f32) -> &mut Self {
        self.change(Change::Disturb(Some(Arc::new(
            Disturbance::poke(actuator, amplitude, &self.plan).unwrap(),
        ))))
        .unwrap();
        self
    }

    fn adopt(&mut self, plan: Plan) -> Result<(), &'static str> {
        let staged = self.stager.stage(&plan).unwrap();
        self.change(Change::plan(plan.clone(), staged))?;
        self.stager.adopted();
        self.mirror.state().limits = plan.mirror().limits.clone();
        self.plan = plan;
        Ok(())
    }

    fn integrator(&self) -> Vec<f32> {
        self.servo.law_state().integrator.clone()
    }
}
