//! A running loop as a program operates it, whether it is the program's own or another process's.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use strehl_sim::Light;

use super::{
    Answer, Capture, Drivers, InForce, LoopHandle, OpenRig, Pace, Request, Session, SessionOptions,
    StageOptions, StageTicket, Status, Wanted,
};
use crate::config::Rig;
use crate::error::{About, Error, ErrorKind, Result};
use crate::lock::lock;

use crate::realtime::Cores;
use crate::telemetry::Recorder;

/// A way to reach a running loop: its handle within a process, or its API from another.
pub trait LoopLink: Send + Sync {
    fn request(&self, request: &Request) -> Result<Answer>;
    fn status(&self) -> Result<Status>;
    fn capture(&self, wanted: Wanted) -> Result<Capture>;
    fn in_force(&self) -> Result<InForce>;
    fn attach(&self, options: &StageOptions) -> Result<StageTicket>;
    /// Switches a simulated bench's light, and returns the light that it had.
    fn set_light(&self, light: Light) -> Result<Light>;
    /// Asks the loop to park its mirror and end.
    fn ask_to_stop(&self) -> Result<()>;
}

impl LoopLink for LoopHandle {
    fn request(&self, request: &Request) -> Result<Answer> {
        LoopHandle::request(self, request)
    }

    fn status(&self) -> Result<Status> {
        Ok(LoopHandle::status(self))
    }

    fn capture(&self, wanted: Wanted) -> Result<Capture> {
        LoopHandle::capture(self, wanted, || false)
    }

    fn in_force(&self) -> Result<InForce> {
        let setup = self.setup();
        Ok(InForce {
            config: setup.config.clone(),
            plan: setup.plan.clone(),
            disturbed: self.is_playing_for_ever(),
        })
    }

    fn attach(&self, options: &StageOptions) -> Result<StageTicket> {
        self.attach_stage(options)
    }

    fn set_light(&self, light: Light) -> Result<Light> {
        let panel = self
            .panel()
            .ok_or(Error::of(ErrorKind::Refused, "only a simulated bench can switch its light"))?;
        let before = panel.light();
        panel.set_light(light);
        Ok(before)
    }

    fn ask_to_stop(&self) -> Result<()> {
        self.stop();
        Ok(())
    }
}

/// How to start a [`Loop`]. Take the default, and set what should differ.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoopOptions {
    /// Simulates each frame when the loop is ready for it, not by the clock. The run is then deterministic.
    pub lockstep: bool,
    /// Closes a real loop at its first frame. A simulated loop starts closed anyway.
    pub closed: bool,
    /// Ends the loop after this many frames, or at a trip.
    pub frames: Option<u64>,
    /// Ends the loop this long after its first frame, or at a trip.
    pub duration: Option<Duration>,
    /// Records into this new folder from the first frame.
    pub record: Option<PathBuf>,
}

/// A running loop, which any thread can operate.
///
/// Dropping a loop that this process started parks its mirror and ends it. Dropping one that was reached with
/// [`connect`](Self::connect) leaves it running.
pub struct Loop {
    pub(crate) link: Arc<dyn LoopLink>,
    owner: Owner,
}

enum Owner {
    ThisProcess(Box<Collector>),
    /// The function says whether the loop is still running.
    AnotherProcess(Box<dyn Fn() -> Result<bool> + Send + Sync>),
}

/// The thread that collects the turns of this process's loop, and ends with it.
struct Collector {
    /// The first caller of `wait` takes the thread. Every caller gets its result from `ending`.
    thread: Mutex<Option<JoinHandle<Result<()>>>>,
    ending: OnceLock<Result<()>>,
    cores: Cores,
}

impl Collector {
    /// Setting `interrupt` stops the loop.
    fn start(mut session: Session, interrupt: Arc<AtomicBool>) -> Result<Self> {
        let (handle, cores) = (session.handle.clone(), std::mem::take(&mut session.cores));
        let pass_on_interrupt = move |handle: &LoopHandle| {
            if interrupt.load(Relaxed) {
                handle.stop();
            }
        };
        let collect = move || {
            let summary = session.run(|_| (), pass_on_interrupt)?;
            if summary.parked {
                handle.note_parked();
            }
            summary.parking_error.map_or(Ok(()), |error| Err(Error::of(ErrorKind::Device, error)))
        };
        let thread = thread::Builder::new()
            .name("strehl-collect".into())
            .spawn(collect)
            .about("cannot start a thread")?;
        Ok(Self { thread: Mutex::new(Some(thread)), ending: OnceLock::new(), cores })
    }

    fn is_running(&self) -> bool {
        self.ending.get().is_none() && lock(&self.thread).as_ref().is_none_or(|thread| !thread.is_finished())
    }

    fn wait(&self) -> Result<()> {
        let ending = self.ending.get_or_init(|| {
            let thread = lock(&self.thread).take();
            let ending = thread.and_then(|thread| thread.join().ok());
            ending.unwrap_or_else(|| Err(Error::of(ErrorKind::NoLoop, "the loop's collector panicked")))
        });
        self.cores.release();
        ending.clone()
    }
}

impl Loop {
    /// Opens the rig's devices, and starts the loop on a thread of its own.
    ///
    /// Unless the loop is in lockstep, the calling thread is kept off the loop's cores until it has stopped, awaited
    /// or dropped the loop. A thread that it starts meanwhile stays off them for good. With `loop.realtime`, the
    /// process's memory is locked.
    ///
    /// No signal handler is installed. A program that drives a real mirror should stop the loop on a signal,
    /// and call [`park_on_crash`](crate::park_on_crash) first.
    pub fn start(rig: &Rig, drivers: &Drivers, options: &LoopOptions) -> Result<Self> {
        let LoopOptions { lockstep, closed, frames, duration, record } = options.clone();
        if let Some(folder) = &record {
            Recorder::check_folder(folder)?;
        }
        let pace = if lockstep { Pace::Lockstep } else { Pace::Clock };
        let open = OpenRig::open(rig.calibrated()?, pace, drivers, &mut |_, _| ())?;
        let options =
            SessionOptions { frames, duration, closed, record, rig: Some(rig.clone()), ..Default::default() };
        Self::of_session(Session::start(open, options)?, Arc::default())
    }

    /// Takes over a session, and collects its turns on a new thread. Setting `interrupt` stops the loop.
    pub(crate) fn of_session(session: Session, interrupt: Arc<AtomicBool>) -> Result<Self> {
        let (link, has_started) = (session.handle.clone(), session.has_camera_started());
        let collector = Collector::start(session, interrupt)?;
        if !has_started {
            collector.wait()?;
        }
        Ok(Self { link, owner: Owner::ThisProcess(Box::new(collector)) })
    }

    pub(crate) fn of_another_process(
        link: Arc<dyn LoopLink>,
        is_running: impl Fn() -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        Self { link, owner: Owner::AnotherProcess(Box::new(is_running)) }
    }

    pub(crate) fn is_own(&self) -> bool {
        matches!(self.owner, Owner::ThisProcess(_))
    }

    /// Makes a change between two frames, and waits until it has been made.
    pub fn request(&self, request: Request) -> Result<Answer> {
        self.link.request(&request)
    }

    /// The loop as it is now, give or take 10 ms. A loop of this process still answers once it has ended, and
    /// its state is then `Parked` if its mirror is.
    pub fn status(&self) -> Result<Status> {
        self.link.status()
    }

    /// Waits for the next `count` frames that the loop measures, and returns their slopes and commands, with
    /// none left out. With `pixels`, it returns the raw frames too.
    pub fn capture(&self, count: usize, pixels: bool) -> Result<Capture> {
        self.link.capture(Wanted { count, frames: pixels, slopes: true, commands: true })
    }

    /// Whether the loop has yet to end. A loop that has tripped or is parked is still running.
    pub fn is_running(&self) -> Result<bool> {
        match &self.owner {
            Owner::ThisProcess(collector) => Ok(collector.is_running()),
            Owner::AnotherProcess(is_running) => is_running(),
        }
    }

    /// Parks the mirror, and waits until the loop has ended. It can be called while another thread waits.
    pub fn stop(&self) -> Result<()> {
        self.link.ask_to_stop()?;
        self.wait()
    }

    /// Waits until the loop has ended. A mirror of this process that could not be parked is an error of the kind
    /// [`ErrorKind::Device`]. A trip is no error, and stands in the [`status`](Self::status).
    pub fn wait(&self) -> Result<()> {
        if let Owner::ThisProcess(collector) = &self.owner {
            return collector.wait();
        }
        while self.is_running()? {
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        if self.is_own() {
            _ = self.stop();
        }
    }
}
