//! A bench whose mirror fails the test on any violation of its limits.

mod crashing;
mod easing;
mod guarding;
mod hostile;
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

struct Glass {
    limits: Arc<Limits>,
    shape: Vec<f32>,
    sends: u64,
    violation: Option<String>,
    /// How often the sending thread had used the heap, at its first send and at its last.
    heap_calls: [u64; 2],
    refuses: bool,
    /// It takes this many more commands but reports a failure, as after a time-out.
    false_refusals: u32,
    /// It refuses this many more commands.
    refusals: u32,
    refuses_every_other: bool,
    panics_at: Option<u64>,
}

/// Its checks are in f64, and share no code with the guard.
#[derive(Clone)]
struct StrictMirror {
    glass: Arc<Mutex<Glass>>,
    device: Device,
    reads_back: bool,
}

impl StrictMirror {
    fn at(shape: &[f32], limits: &Arc<Limits>) -> Self {
        let (limits, shape) = (limits.clone(), shape.to_vec());
        let glass = Glass {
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
        Self { glass: Arc::new(Mutex::new(glass)), device: Device::simulated("strict"), reads_back: true }
    }

    fn glass(&self) -> MutexGuard<'_, Glass> {
        self.glass.lock().unwrap()
    }

    /// Its shape, provided that it has come to no harm.
    fn shape(&self) -> Vec<f32> {
        let glass = self.glass();
        assert_eq!(glass.violation, None);
        glass.shape.clone()
    }
}

impl Glass {
    fn harm(&self, command: &[f32]) -> Option<&'static str> {
        let (limits, at) = (&self.limits, |i: usize| f64::from(command[i]));
        let any = |harm: &dyn Fn(usize) -> bool| (0..command.len()).any(harm);
        // A mirror that was found out of range may only come nearer to it.
        let outside = |i: usize, value: f32| (limits.min[i] - value).max(value - limits.max[i]).max(0.0);
        let stroke: f64 = (0..command.len()).map(|i| at(i).abs()).sum();
        let harms = [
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
        harms.into_iter().find_map(|(done, harm)| done.then_some(harm))
    }
}

impl Mirror for StrictMirror {
    fn device(&self) -> Device {
        self.device.clone()
    }

    fn actuators(&self) -> usize {
        self.glass().shape.len()
    }

    fn read_back(&mut self, command: &mut [f32]) -> Result<bool, DeviceError> {
        if self.reads_back {
            command.copy_from_slice(&self.glass().shape);
        }
        Ok(self.reads_back)
    }

    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        let mut glass = self.glass();
        glass.heap_calls = [if glass.sends == 0 { heap_calls() } else { glass.heap_calls[0] }, heap_calls()];
        glass.sends += 1;
        if glass.panics_at == Some(glass.sends) {
            drop(glass);
            panic!("the driver has a bug");
        }
        if glass.refuses || glass.refusals > 0 || glass.refuses_every_other && glass.sends % 2 == 1 {
            glass.refusals = glass.refusals.saturating_sub(1);
            return Err(DeviceError::new("refused"));
        }
        if let Some(harm) = glass.harm(command).filter(|_| glass.violation.is_none()) {
            glass.violation = Some(format!("{harm}, in command {}", glass.sends));
        }
        glass.shape.copy_from_slice(command);
        if glass.false_refusals > 0 {
            glass.false_refusals -= 1;
            return Err(DeviceError::new("timed out"));
        }
        Ok(())
    }
}

/// Nine actuators, three by three.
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
    cpu::build(plan, camera.ring(), cpu::Simd::best(), &[]).unwrap()
}

fn on_gpu(plan: &Plan, camera: &dyn Camera) -> Built {
    crate::engine::gpu::build(plan, camera.ring(), crate::engine::gpu::GpuOptions::on(0)).unwrap()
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

    /// The mirror's shape after this many frames.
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
            Disturbance::poke(actuator, amplitude, &self.plan.mirror().limits).unwrap(),
        ))))
        .unwrap();
        self
    }

    fn adopt(&mut self, plan: Plan) -> Result<(), &'static str> {
        let staged = self.stager.stage(&plan).unwrap();
        self.change(Change::Plan(plan.clone(), staged))?;
        self.stager.adopted();
        self.mirror.glass().limits = plan.mirror().limits.clone();
        self.plan = plan;
        Ok(())
    }

    fn integrator(&self) -> Vec<f32> {
        self.servo.law_state().integrator.clone()
    }
}
