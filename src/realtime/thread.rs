//! The pinned thread that runs the loop, as other threads see it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use ringbuf::traits::Consumer;
use strehl_hw::{Camera, DeviceError};

use super::cores::schedule;
use super::cycle::{Ending, LoopOutputs, LoopState, ThreadOptions};
use super::{OrderSender, Scheduling, Servo, Tick};
use crate::error::{About, Error, ErrorKind, Result};

/// A running loop. Dropping it stops the loop, and waits for it to park.
pub struct LoopThread {
    thread: Option<JoinHandle<Result<Ending>>>,
    stop: Arc<AtomicBool>,
    outputs: LoopOutputs,
    pub scheduling: Scheduling,
    /// If the camera did not start, the loop ends at once, and [`join`](Self::join) gives the cause.
    pub has_camera_started: bool,
}

impl LoopThread {
    pub fn start(
        servo: Servo,
        camera: Box<dyn Camera>,
        options: ThreadOptions,
    ) -> Result<(Self, OrderSender)> {
        let (core, realtime, stop) = (options.core, options.realtime, options.stop.clone());
        let (mut state, orders, outputs) = LoopState::new(servo, camera, options);
        let (scheduling_sender, scheduling_receiver) = mpsc::channel();
        let body = move || {
            let (scheduling, started) = schedule(core, realtime, || state.start_camera());
            _ = scheduling_sender.send((scheduling, started.is_ok()));
            started.about("the camera did not start")?;
            Ok(state.run())
        };
        let thread =
            thread::Builder::new().name("strehl-loop".into()).spawn(body).about("cannot start the loop")?;
        let (scheduling, has_camera_started) = scheduling_receiver.recv().unwrap_or_default();
        Ok((Self { thread: Some(thread), stop, outputs, scheduling, has_camera_started }, orders))
    }

    /// Takes the ticks of the turns since this was last called.
    pub fn ticks(&mut self) -> impl Iterator<Item = Tick> {
        self.outputs.ticks.pop_iter()
    }

    /// How many turns were not reported, because nobody took the earlier ones.
    pub fn ticks_lost(&self) -> u64 {
        self.outputs.ticks_lost.load(Relaxed)
    }

    /// The shared place that holds a device's error, for as long as a trip stands.
    pub fn device_error(&self) -> Arc<Mutex<Option<DeviceError>>> {
        self.outputs.device_error.clone()
    }

    pub fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Waits for the loop to end by itself.
    pub fn join(&mut self) -> Result<Ending> {
        let ending = self.thread.take().and_then(|thread| thread.join().ok());
        ending.unwrap_or_else(|| {
            Err(Error::of(
                ErrorKind::Device,
                "the loop panicked; the guard parked the mirror if its driver let it",
            ))
        })
    }
}

impl Drop for LoopThread {
    fn drop(&mut self) {
        if self.thread.is_some() {
            self.stop.store(true, Relaxed);
            _ = self.join();
        }
    }
}
