//! The simulated bench's `engine-hang` fault, which rehearses the loss of an engine.
//!
//! The drill wraps the camera, to learn when its frame has come, and the engine, which it then cuts off
//! until a reset revives it. The revival is the real engine's own, so a GPU's kernel is really relaunched.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use strehl_hw::{Arrival, Camera, Counter, Device, DeviceError, Frame, FrameRing, Progress, Watch};

use crate::engine::Sources;
use crate::engine::{
    Description, Engine, Failure, LawInputs, LawState, Measurement, PinnedThread, Staged, StepPart, Verdict,
    Wait, Warmer,
};

/// Makes the engine stop answering, once, at the first frame whose id is `frame` or more.
pub fn hang_engine_at(
    frame: u64,
    camera: Box<dyn Camera>,
    engine: Box<dyn Engine>,
) -> (Box<dyn Camera>, Box<dyn Engine>) {
    let is_hung = Arc::<AtomicBool>::default();
    let camera = DrillCamera { camera, hang_at: Some(frame), is_hung: is_hung.clone() };
    (Box::new(camera), Box::new(DrillEngine { engine, is_hung }))
}

struct DrillCamera {
    camera: Box<dyn Camera>,
    hang_at: Option<u64>,
    is_hung: Arc<AtomicBool>,
}

impl Camera for DrillCamera {
    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        let arrival = self.camera.newest()?;
        if let Arrival::Frame(frame) = arrival
            && self.hang_at.take_if(|at| frame.id >= *at).is_some()
        {
            self.is_hung.store(true, Relaxed);
        }
        Ok(arrival)
    }

    fn device(&self) -> Device {
        self.camera.device()
    }

    fn ring(&self) -> &FrameRing {
        self.camera.ring()
    }

    fn counters(&self) -> Vec<Counter> {
        self.camera.counters()
    }

    fn watch(&self) -> Option<Watch> {
        self.camera.watch()
    }

    fn start(&mut self) -> Result<(), DeviceError> {
        self.camera.start()
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        self.camera.progress(frame)
    }
}

struct DrillEngine {
    engine: Box<dyn Engine>,
    is_hung: Arc<AtomicBool>,
}

impl Engine for DrillEngine {
    fn command(&mut self, wait: &mut Wait) -> Result<&[f32], Failure> {
        if self.is_hung.load(Relaxed) {
            wait.until(|| false)?;
        }
        self.engine.command(wait)
    }

    fn revive(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        self.is_hung.store(false, Relaxed);
        self.engine.revive(wait)
    }

    fn has_answer(&self, part: StepPart) -> bool {
        !self.is_hung.load(Relaxed) && self.engine.has_answer(part)
    }

    fn watch(&self) -> Option<Watch> {
        self.engine.watch()
    }

    fn warmer(&self) -> Warmer {
        self.engine.warmer()
    }

    fn pinned_threads(&self) -> &[PinnedThread] {
        self.engine.pinned_threads()
    }

    fn describe(&self) -> Description {
        self.engine.describe()
    }

    fn ring(&mut self, slot: usize, rows: usize) {
        self.engine.ring(slot, rows);
    }

    fn measurement(&mut self, wait: &mut Wait) -> Result<Measurement<'_>, Failure> {
        self.engine.measurement(wait)
    }

    fn settle(&mut self, verdict: Verdict) {
        self.engine.settle(verdict);
    }

    fn prepare(&mut self, patience: Duration) {
        self.engine.prepare(patience);
    }

    fn lose_frames(&mut self, frames: u64) {
        self.engine.lose_frames(frames);
    }

    fn await_state(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        self.engine.await_state(wait)
    }

    fn set_sources(&mut self, sources: Sources) {
        self.engine.set_sources(sources);
    }

    fn state(&self) -> &LawState {
        self.engine.state()
    }

    fn restore(&mut self, state: &LawState) {
        self.engine.restore(state);
    }

    fn set_inputs(&mut self, inputs: &LawInputs) {
        self.engine.set_inputs(inputs);
    }

    fn adopt(&mut self, staged: &mut Staged) {
        self.engine.adopt(staged);
    }

    fn keep_alive(&mut self) {
        self.engine.keep_alive();
    }
}
