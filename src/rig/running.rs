//! A running loop as a program operates it, whether it is the program's own or another process's.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{
    Answer, Capture, Drivers, InForce, LoopHandle, OpenRig, Pace, Request, Session, SessionOptions, Status,
    Summary, Wanted,
};
use crate::config::Rig;
use crate::error::{About, Error, ErrorKind, Result};
use crate::pipeline::Stamp;
use crate::realtime::Cores;
use crate::telemetry::Recorder;

/// A way to reach a running loop: its handle within a process, or its API from another.
pub trait LoopLink: Send + Sync {
    fn request(&self, request: &Request) -> Result<Answer>;
    fn status(&self) -> Result<Status>;
    fn capture(&self, wanted: Wanted) -> Result<Capture>;
    fn in_force(&self) -> Result<InForce>;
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
        let plan = &setup.plan;
        Ok(InForce {
            config: setup.config.clone(),
            stamp: Stamp::of_sensor(&plan.sensor().geometry).with_actuators(plan.actuators()),
            slopes: plan.slopes(),
            actuators: plan.actuators(),
            positions: plan.mirror().limits.positions.clone(),
            disturbed: self.is_playing_for_ever(),
            matrix: plan.matrix.values().to_vec(),
        })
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
    ThisProcess {
        /// The thread that collects the loop's turns. It ends with the loop.
        collector: Option<JoinHandle<Result<Summary>>>,
        _cores: Cores,
    },
    /// The function waits until the loop has ended.
    AnotherProcess(Box<dyn Fn() -> Result<()> + Send + Sync>),
}

impl Loop {
    /// Opens the rig's devices, and starts the loop on a thread of its own.
    ///
    /// Unless the loop is in lockstep, the calling thread and the threads that it starts later are kept off the
    /// loop's cores until it drops the loop. With `loop.realtime`, the process's memory is locked.
    ///
    /// No signal handler is installed. A program that drives a real mirror should stop the loop on a signal,
    /// and call [`park_on_crash`](crate::park_on_crash) first.
    pub fn start(rig: &Rig, drivers: &Drivers, options: &LoopOptions) -> Result<Self> {
        let LoopOptions { lockstep, closed, frames, duration, record } = options.clone();
        if let Some(folder) = &record {
            Recorder::check_folder(folder)?;
        }
        let pace = if lockstep { Pace::Lockstep } else { Pace::Clock };
        let open = OpenRig::open(rig.calibrated()?, rig.folder.as_deref(), pace, drivers, &mut |_, _| ())?;
        let options = SessionOptions { frames, duration, closed, record, ..Default::default() };
        Self::of_session(Session::start(open, options)?, Arc::default())
    }

    /// Takes over a session, and collects its turns on a new thread. Setting `interrupt` stops the loop.
    pub(crate) fn of_session(mut session: Session, interrupt: Arc<AtomicBool>) -> Result<Self> {
        let (link, cores) = (session.handle.clone(), std::mem::take(&mut session.cores));
        let pass_on_interrupt = move |handle: &LoopHandle| {
            if interrupt.load(Relaxed) {
                handle.stop();
            }
        };
        let collector = thread::Builder::new()
            .name("strehl-collect".into())
            .spawn(move || session.run(|_| (), pass_on_interrupt))
            .about("cannot start a thread")?;
        Ok(Self { link, owner: Owner::ThisProcess { collector: Some(collector), _cores: cores } })
    }

    pub(crate) fn of_another_process(
        link: Arc<dyn LoopLink>,
        await_end: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { link, owner: Owner::AnotherProcess(Box::new(await_end)) }
    }

    pub(crate) fn is_own(&self) -> bool {
        matches!(self.owner, Owner::ThisProcess { .. })
    }

    /// Makes a change between two frames, and waits until it has been made.
    pub fn request(&self, request: Request) -> Result<Answer> {
        self.link.request(&request)
    }

    /// The loop as it is now, give or take 10 ms. A loop of this process still answers once it has ended.
    pub fn status(&self) -> Result<Status> {
        self.link.status()
    }

    /// Waits for the next `count` frames that the loop measures, and returns their slopes and commands, with
    /// none left out. With `pixels`, it returns the raw frames too.
    pub fn capture(&self, count: usize, pixels: bool) -> Result<Capture> {
        self.link.capture(Wanted { count, frames: pixels, slopes: true, commands: true })
    }

    /// Parks the mirror, and waits until the loop has ended.
    pub fn stop(&mut self) -> Result<()> {
        self.link.ask_to_stop()?;
        self.wait()
    }

    /// Waits until the loop has ended. A mirror of this process that could not be parked is an error of the kind
    /// [`ErrorKind::Device`]. A trip is no error, and stands in the [`status`](Self::status).
    pub fn wait(&mut self) -> Result<()> {
        let collector = match &mut self.owner {
            Owner::AnotherProcess(await_end) => return await_end(),
            Owner::ThisProcess { collector, .. } => collector.take(),
        };
        let Some(collector) = collector else { return Ok(()) };
        let summary =
            collector.join().map_err(|_| Error::of(ErrorKind::NoLoop, "the loop's collector panicked"))??;
        summary.parking_error.map_or(Ok(()), |error| Err(Error::of(ErrorKind::Device, error)))
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        if self.is_own() {
            _ = self.stop();
        }
    }
}
