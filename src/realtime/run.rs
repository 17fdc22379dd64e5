//! The loop thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ringbuf::traits::{Consumer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};
use strehl_hw::{Arrival, Camera, DeviceError, Frame, Progress, clock};

use super::change::{Inbox, line};
use super::cores::schedule;
use super::{Applied, Controller, Fate, Line, Order, Rules, Scheduling, Tap, Tick, Usage, Watch};
use crate::engine::Wait;
use crate::error::{About, Error, Result};

/// Turns that the reader of ticks can fall behind by: half a minute at 2 kHz.
const TICKS: usize = 1 << 16;
/// A camera gets at least this long for its first frame.
const FIRST_FRAME: Duration = Duration::from_secs(2);

pub struct LoopOptions {
    pub period: Duration,
    /// How long the camera may give nothing.
    pub silence: Duration,
    pub rules: Rules,
    pub core: Option<usize>,
    pub realtime: bool,
    /// The loop ends after this many frames, this long after its first, or at a trip.
    pub frames: Option<u64>,
    pub duration: Option<Duration>,
    pub ends_on_trip: bool,
    /// A drill: the engine is made to hang at this frame.
    pub hang_at: Option<u64>,
    /// Ends the loop when it is set.
    pub stop: Arc<AtomicBool>,
    pub taps: [Option<Tap>; Loop::SOCKETS],
}

/// How a loop ended. By then the mirror is parked and the engine is gone.
pub struct Ending {
    /// It was stopped before it had done what it was asked.
    pub stopped: bool,
    /// Whether the mirror is at its safe shape. One that was never sent anything is left as it was found.
    pub parking: Result<bool>,
    /// The first thing that a device complained of.
    pub complaint: Option<DeviceError>,
    /// Between the first frame and the last.
    pub usage: Usage,
}

/// A running loop. Dropping it stops the loop, and waits for it to park.
pub struct Loop {
    thread: Option<JoinHandle<Result<Ending>>>,
    stop: Arc<AtomicBool>,
    ticks: HeapCons<Tick>,
    ticks_lost: Arc<AtomicU64>,
    /// What a device has said is wrong, for as long as a trip stands. The loop never waits for this lock.
    pub complaint: Arc<Mutex<Option<DeviceError>>>,
    pub scheduling: Scheduling,
}

impl Loop {
    /// How many taps a loop can have.
    pub const SOCKETS: usize = 7;

    pub fn start(
        controller: Controller,
        camera: Box<dyn Camera>,
        options: LoopOptions,
    ) -> Result<(Self, Line)> {
        let (mut ticks_in, mut ticks) = HeapRb::new(TICKS).split();
        ticks_in.push_iter(std::iter::repeat(Tick::default()));
        ticks.clear();
        let ((line, inbox), (tell, told)) = (line(), mpsc::channel());
        let (stop, ticks_lost) = (options.stop.clone(), Arc::<AtomicU64>::default());
        let complaint = Arc::<Mutex<_>>::default();
        let mut turning = Turning {
            watch: Watch::new(options.rules, controller.plan().actuators()),
            controller,
            camera,
            options,
            inbox,
            ticks: ticks_in,
            ticks_lost: ticks_lost.clone(),
            next: Applied::default(),
            following: false,
            owes_step: false,
            overdue_ns: None,
            frames: 0,
            first_ns: None,
            complaint: None,
            first_complaint: None,
            told: complaint.clone(),
        };
        let body = move || {
            let LoopOptions { core, realtime, .. } = turning.options;
            let (scheduling, started) = schedule(core, realtime, || turning.camera.start());
            _ = tell.send(scheduling);
            started.about("the camera did not start")?;
            turning.run()
        };
        let thread =
            thread::Builder::new().name("strehl-loop".into()).spawn(body).about("cannot start the loop")?;
        let scheduling = told.recv().unwrap_or_default();
        Ok((Self { thread: Some(thread), stop, ticks, ticks_lost, complaint, scheduling }, line))
    }

    /// The turns since this was last called.
    pub fn ticks(&mut self) -> impl Iterator<Item = Tick> {
        self.ticks.pop_iter()
    }

    /// Turns that were not reported, because nobody took the earlier ones.
    pub fn ticks_lost(&self) -> u64 {
        self.ticks_lost.load(Relaxed)
    }

    pub fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Waits for the loop to end by itself.
    pub fn join(&mut self) -> Result<Ending> {
        let ending = self.thread.take().and_then(|thread| thread.join().ok());
        ending.unwrap_or_else(|| {
            Err(Error::new("the loop panicked; the guard parked the mirror if its driver let it"))
        })
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        if self.thread.is_some() {
            self.stop.store(true, Relaxed);
            _ = self.join();
        }
    }
}

struct Turning {
    /// It drops before the camera, whose frames the kernel can read.
    controller: Controller,
    camera: Box<dyn Camera>,
    watch: Watch,
    options: LoopOptions,
    inbox: Inbox,
    ticks: HeapProd<Tick>,
    ticks_lost: Arc<AtomicU64>,
    /// The turn and the frame to come.
    next: Applied,
    /// The loop has been taking frames, so a jump in the ids is a skip.
    following: bool,
    /// The last frame brought the guard's ramp no further.
    owes_step: bool,
    /// Since when there has been no frame, if an order has cut the wait short.
    overdue_ns: Option<u64>,
    frames: u64,
    first_ns: Option<u64>,
    /// The camera's, since its last frame, or the mirror's.
    complaint: Option<DeviceError>,
    /// The first that a trip stood with.
    first_complaint: Option<DeviceError>,
    told: Arc<Mutex<Option<DeviceError>>>,
}

impl Turning {
    fn run(mut self) -> Result<Ending> {
        let (usage, started_ns) = (Usage::since(Usage::default()), clock::now_ns());
        let stopped = loop {
            self.controller.prepare();
            self.options.taps.iter_mut().flatten().for_each(|tap| tap.before(self.controller.memory()));
            let ready_ns = clock::now_ns();
            if self.is_over(ready_ns - self.first_ns.unwrap_or(started_ns)) {
                break false;
            }
            match self.newest(ready_ns) {
                Arrival::Frame(frame) => self.take(frame, ready_ns),
                Arrival::Ended => break false,
                Arrival::Nothing if self.options.stop.load(Relaxed) => break true,
                Arrival::Nothing => self.do_without(),
            }
            self.obey();
            self.pass_on_complaint();
        };
        let usage = Usage::since(usage);
        let parking = self.controller.guard().park().map(|()| self.controller.guard().is_parked());
        let complaint = self
            .first_complaint
            .take()
            .or(self.complaint.take())
            .or_else(|| self.controller.guard().take_refusal());
        Ok(Ending { stopped, parking, complaint, usage })
    }

    /// A camera's trouble that passes without a trip, as when its stream is made anew, is not reported.
    fn pass_on_complaint(&mut self) {
        let tripped = self.controller.memory().trip.is_some();
        if tripped {
            self.complaint = self.complaint.take().or_else(|| self.controller.guard().take_refusal());
            self.first_complaint = self.first_complaint.take().or_else(|| self.complaint.clone());
        }
        if let Ok(mut told) = self.told.try_lock()
            && (!tripped || self.complaint.is_some())
        {
            *told = self.complaint.clone().filter(|_| tripped);
        }
    }

    fn is_over(&self, elapsed_ns: u64) -> bool {
        let LoopOptions { frames, duration, ends_on_trip, .. } = self.options;
        frames.is_some_and(|frames| self.frames >= frames)
            || duration
                .is_some_and(|duration| u128::from(elapsed_ns) >= duration.as_nanos() && self.next.tick > 0)
            || ends_on_trip && self.controller.memory().trip.is_some()
    }

    /// How long to wait for the camera. The guard's ramp does not wait for it.
    fn patience(&self) -> Duration {
        match self.controller.memory().trip.is_some() || self.controller.is_on_its_way() {
            true => self.options.period * 3 / 2,
            false if self.frames == 0 => self.options.silence.max(FIRST_FRAME),
            false => self.options.silence,
        }
    }

    /// Waits for a frame. Once that is overdue, an order ends the wait.
    fn newest(&mut self, now_ns: u64) -> Arrival {
        let since_ns = self.overdue_ns.take().filter(|_| !self.controller.is_on_its_way()).unwrap_or(now_ns);
        let (mut wait, overdue_ns) =
            (Wait::since(since_ns, self.patience()), since_ns + 2 * self.options.period.as_nanos() as u64);
        if std::mem::take(&mut self.owes_step) && self.controller.is_on_its_way() {
            return Arrival::Nothing;
        }
        let mut beat_ns = now_ns;
        while !self.options.stop.load(Relaxed) {
            if let Some(engine) = self.controller.engine() {
                match self.camera.newest() {
                    Ok(Arrival::Nothing) => {}
                    Ok(arrival) => return arrival,
                    Err(complaint) => self.complaint = Some(complaint),
                }
                if wait.now_ns >= beat_ns {
                    engine.keep_alive();
                    beat_ns = wait.now_ns + 10_000_000;
                }
            }
            if !wait.spin() {
                break;
            }
            if wait.now_ns > overdue_ns && self.inbox.has_order() {
                self.overdue_ns = Some(since_ns);
                break;
            }
        }
        Arrival::Nothing
    }

    fn take(&mut self, frame: Frame, ready_ns: u64) {
        if self.options.hang_at.take_if(|at| frame.id >= *at).is_some() {
            self.controller.engine().into_iter().for_each(|engine| engine.hang());
        }
        let rows_wait = Wait::at_most(self.patience());
        self.complaint = None;
        let mut tick = self.controller.step(&mut *self.camera, frame, rows_wait);
        tick.times.ready_ns = ready_ns;
        tick.skipped = if self.following { frame.id.saturating_sub(self.next.frame) } else { 0 };
        self.first_ns.get_or_insert(tick.times.noticed_ns);
        (self.next.frame, self.frames) = (frame.id + 1, self.frames + 1);
        self.report(tick, Some(frame));
        self.owes_step = tick.fate == Fate::Torn && self.controller.is_on_its_way();
    }

    fn do_without(&mut self) {
        let (memory, frame) = (self.controller.memory(), self.next.frame.saturating_sub(1));
        if self.controller.is_on_its_way() {
            let tick = self.controller.step_blind();
            self.report(Tick { frame, ..tick }, None);
        } else if memory.trip.is_none() {
            let fate = if self.overdue_ns.is_some() { Fate::Waiting } else { Fate::Silent };
            self.report(Tick { fate, mode: memory.mode, frame, ..Tick::default() }, None);
        }
        // Frames that go by while the engine is down were never the loop's to skip.
        self.following &= self.controller.engine().is_some();
    }

    /// Judges a turn, and tells everyone of it.
    fn report(&mut self, mut tick: Tick, frame: Option<Frame>) {
        (tick.number, tick.changes) = (self.next.tick, self.next.changes);
        tick.trip = self
            .watch
            .judge(&tick, &self.controller)
            .and_then(|reason| self.controller.trip(reason, tick.frame));
        tick.after = (self.controller.memory().mode, self.controller.memory().trip);
        tick.disturbed = self.controller.is_disturbed();
        self.next.tick = tick.number + 1;
        self.following |= frame.is_some();
        for tap in self.options.taps.iter_mut().flatten() {
            let ring = self.camera.ring().clone();
            let intact =
                || frame.is_some_and(|frame| matches!(self.camera.progress(frame), Progress::Whole(_)));
            tap.after(&tick, &self.controller, ring.view(frame.map_or(0, |frame| frame.slot)), intact);
        }
        if self.ticks.try_push(tick).is_err() {
            self.ticks_lost.fetch_add(1, Relaxed);
        }
    }

    fn obey(&mut self) {
        self.inbox.serve(|order| {
            match order {
                Order::Change(change) => {
                    self.controller.permits(change)?;
                    self.controller.apply(change)?;
                    self.next.changes += 1;
                }
                Order::Tap(socket, tap) => {
                    tap.iter_mut().for_each(|tap| tap.begin_after(self.next.changes));
                    std::mem::swap(&mut self.options.taps[*socket], tap);
                }
            }
            Ok(Applied {
                mode: self.controller.memory().mode,
                trip: self.controller.memory().trip,
                disturbed: self.controller.is_disturbed(),
                ..self.next
            })
        });
    }
}
