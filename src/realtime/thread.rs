//! The pinned thread that runs the loop, and its standby, as other threads see them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use ringbuf::traits::Consumer;
use strehl_hw::DeviceError;

use super::cycle::{Ending, LoopOutputs, LoopState, ThreadOptions};
use super::scheduling::schedule;
use super::standby::{Lead, Role, Stall, StallLog, StallReader, stall_log, take_part};
use super::{Cameras, OrderSender, Scheduling, Servo, Standby, Tick, Usage, allowed_cores};
use crate::error::{About, Error, ErrorKind, Result};
use crate::thread_id::thread_id;

/// One of a loop's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadPlace {
    /// The kernel's id of the thread.
    pub id: i32,
    pub core: Option<usize>,
}

/// The stalls that a loop's threads have noted.
#[derive(Default)]
pub struct StallSource {
    /// The first thread and then the standby, if there is one. A stall names its thread by its index here.
    pub threads: Vec<ThreadPlace>,
    readers: Vec<StallReader>,
}

impl StallSource {
    /// Takes the stalls that have ended since this was last called.
    pub fn take(&mut self) -> impl Iterator<Item = Stall> {
        self.readers.iter_mut().flat_map(|reader| reader.pop_iter())
    }
}

/// How the loop's threads have started.
#[derive(Default)]
struct Start {
    scheduling: Scheduling,
    threads: Vec<ThreadPlace>,
    has_camera_started: bool,
}

/// Where and how the loop's threads are to run.
#[derive(Clone, Copy)]
struct Placement {
    core: Option<usize>,
    standby: Standby,
    realtime: bool,
}

fn panicked() -> Error {
    Error::of(ErrorKind::Device, "the loop panicked; the guard parked the mirror if its driver let it")
}

/// Runs the loop on this thread and on a standby, and then parks the mirror. If either thread panics, the other
/// one ends, and the guard parks as the state is dropped.
fn run(
    mut state: LoopState,
    placement: Placement,
    logs: [StallLog; 2],
    started: mpsc::Sender<Start>,
) -> Result<Ending> {
    let (Placement { core, standby, realtime }, [mut log, mut standby_log]) = (placement, logs);
    let (mut workers, warmer) =
        state.engine().map(|engine| (engine.pinned_threads().to_vec(), engine.warmer())).unwrap_or_default();
    // A worker whose core other threads need would starve them.
    let shared_cores = allowed_cores();
    workers.retain(|worker| !shared_cores.contains(&worker.core));
    let lead = Lead::new(state);
    let watches = lead.prepare(|state| state.watches());
    let lead_or_stand_by = |role, log: &mut StallLog| {
        let before = Usage::since(Usage::default());
        take_part(&lead, &watches, warmer.clone(), role, log);
        Usage::since(before)
    };
    let usage = thread::scope(|scope| {
        let ((placed_sender, placed), (go, go_receiver)) = (mpsc::channel(), mpsc::channel());
        let stand_by = move |core| {
            let (scheduling, ()) = schedule(core, realtime, || ());
            _ = placed_sender.send((thread_id(), scheduling));
            go_receiver.recv().map_or(Usage::default(), |role| lead_or_stand_by(role, &mut standby_log))
        };
        let second = match standby {
            Standby::On(core) => {
                let builder = thread::Builder::new().name("strehl-standby".into());
                let mut stand_by = stand_by;
                Some(
                    builder
                        .spawn_scoped(scope, move || stand_by(core))
                        .about("cannot start the standby thread")?,
                )
            }
            Standby::Off(_) => None,
        };
        let second_place = second.as_ref().and_then(|_| placed.recv().ok());

        let (mut scheduling, camera) = schedule(core, realtime, || lead.prepare(LoopState::start_camera));
        workers.iter().for_each(|worker| scheduling.extend_to(worker.id));
        let granted = second_place.as_ref().map(|(_, scheduling)| scheduling);
        let standby_shares_core =
            granted.is_some_and(|granted| granted.core.is_none_or(|core| shared_cores.contains(&core)));
        scheduling.note_standby(standby, granted, standby_shares_core);
        let second_place = second_place.map(|(id, scheduling)| ThreadPlace { id, core: scheduling.core });
        let threads = [ThreadPlace { id: thread_id(), core: scheduling.core }]
            .into_iter()
            .chain(second_place)
            .collect();

        _ = started.send(Start { scheduling, threads, has_camera_started: camera.is_ok() });
        camera.about("the camera did not start")?;

        _ = go.send(Role { thread: 1, standby_shares_core });
        let usage = lead_or_stand_by(Role { thread: 0, standby_shares_core }, &mut log);
        let standby_usage = second.map_or(Ok(Usage::default()), |second| second.join());
        standby_usage.map(|standby_usage| usage + standby_usage).map_err(|_| panicked())
    })?;
    drop(watches);
    Ok(lead.finish().ok_or_else(panicked)?.park(usage))
}

/// A running loop. Dropping it stops the loop, and waits for it to park.
pub struct LoopThread {
    thread: Option<JoinHandle<Result<Ending>>>,
    stop: Arc<AtomicBool>,
    outputs: LoopOutputs,
    pub scheduling: Scheduling,
    pub stalls: StallSource,
    /// If the camera did not start, the loop ends at once, and [`join`](Self::join) gives the cause.
    pub has_camera_started: bool,
}

impl LoopThread {
    pub fn start(
        servo: Servo,
        camera: impl Into<Cameras>,
        options: ThreadOptions,
    ) -> Result<(Self, OrderSender)> {
        let placement =
            Placement { core: options.core, standby: options.standby, realtime: options.realtime };
        let [(log, reader), (standby_log, standby_reader)] = [options.period; 2].map(stall_log);
        let stop = options.stop.clone();
        let (state, orders, outputs) = LoopState::new(servo, camera.into(), options);
        let (started_sender, started) = mpsc::channel();
        let body = move || run(state, placement, [log, standby_log], started_sender);
        let thread =
            thread::Builder::new().name("strehl-loop".into()).spawn(body).about("cannot start the loop")?;
        let Start { scheduling, threads, has_camera_started } = started.recv().unwrap_or_default();
        let stalls = StallSource { threads, readers: vec![reader, standby_reader] };
        Ok((Self { thread: Some(thread), stop, outputs, scheduling, stalls, has_camera_started }, orders))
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
        ending.unwrap_or_else(|| Err(panicked()))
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
