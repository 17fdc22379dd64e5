//! The loop itself: what it does in each turn, and all the state that it keeps.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringbuf::traits::{Consumer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};
use strehl_hw::{Arrival, Camera, DeviceError, Frame, FrameRing, Progress, clock};

use super::cameras::{Cameras, SetPixels};
use super::change::{OrderReceiver, order_channel};
use super::servo::Turn;
use super::standby::{Awaited, Resumption, Steps, Watches};
use super::{
    Applied, Fate, Order, OrderSender, Reason, Servo, Standby, Supervision, Tap, Tick, TripMonitor,
    TripRules, Usage,
};
use crate::engine::{Engine, StepPart, Wait};
use crate::error::Result;

/// How many taps a loop can have.
pub const TAP_SOCKETS: usize = 9;
/// The reader of ticks can fall behind by this many turns, which is half a minute at 2 kHz.
const TICKS: usize = 1 << 16;
/// A camera gets at least this long for its first frame.
const FIRST_FRAME: Duration = Duration::from_secs(2);
/// While no watch changes, the loop still takes a step this often. It then sees a request to stop, an order that
/// cannot wait or a device's error, and tells the engine that the host is alive.
const LONGEST_PAUSE_NS: u64 = 1_000_000;
/// With a standby, a device that has no watch is polled this often, so that the lead is free in between.
const POLL_EVERY_NS: u64 = 1_000;

pub struct ThreadOptions {
    pub period: Duration,
    /// How long the camera may go without giving a frame.
    pub silence: Duration,
    pub rules: TripRules,
    pub core: Option<usize>,
    pub standby: Standby,
    pub realtime: bool,
    /// The loop ends after `frames` frames, or `duration` after its first frame or, with `ends_on_trip`, at a
    /// trip that it does not resume from.
    pub frames: Option<u64>,
    pub duration: Option<Duration>,
    pub ends_on_trip: bool,
    /// Setting this flag ends the loop.
    pub stop: Arc<AtomicBool>,
    pub taps: [Option<Tap>; TAP_SOCKETS],
}

/// How a loop ended. By then the mirror is parked and the engine is gone.
pub struct Ending {
    /// Whether the loop was stopped before it had done what it was asked.
    pub stopped: bool,
    /// Whether the mirror is at its safe shape. One that was never sent anything is left as it was found.
    pub parking: Result<bool>,
    /// The first error that a device gave.
    pub device_error: Option<DeviceError>,
    /// What the system did to the loop's threads between the first frame and the last.
    pub usage: Usage,
}

/// The ends from which other threads read what the loop does. The loop never waits for those threads.
pub struct LoopOutputs {
    pub ticks: HeapCons<Tick>,
    pub ticks_lost: Arc<AtomicU64>,
    pub device_error: Arc<Mutex<Option<DeviceError>>>,
}

/// The steps of a turn, in their order.
#[derive(Clone, Copy)]
enum Step {
    Prepare,
    TakeFrame,
    Sense(Frame),
    AskStage(Frame),
    Send,
    Settle,
    Report,
    Finish,
}

/// A step either goes on, or breaks off with what it waits for. If that is `None`, the loop has ended.
type Flow<T = ()> = ControlFlow<Option<Awaited>, T>;

/// Everything that the loop knows. Its steps keep nothing elsewhere, so any thread can take the next one.
pub struct LoopState {
    /// The watches drop before the servo, and the servo before the camera, whose frames the kernel can read.
    watches: Watches,
    servo: Servo,
    camera: Cameras,
    rings: Arc<[FrameRing]>,
    trips: TripMonitor,
    options: ThreadOptions,
    orders: OrderReceiver,
    ticks: HeapProd<Tick>,
    ticks_lost: Arc<AtomicU64>,

    step: Step,
    /// When a thread last began to take steps.
    stepped_ns: u64,
    /// What the next tick has to tell of the threads.
    takeovers: u32,
    worked_ns: u64,
    /// The current turn, and its frame if it has one.
    turn: Turn,
    frame: Option<Frame>,
    /// When the loop became ready for this turn.
    ready_ns: u64,
    /// The numbers of the next turn and the next frame, and the count of changes so far.
    next: Applied,
    frames_taken: u64,
    /// When the first frame came or, until then, when the camera started.
    origin_ns: u64,
    /// Whether the loop has been taking frames, so that a jump in their ids counts as skipped frames.
    is_following: bool,
    /// Whether the guard's ramp is a step behind, because the last frame was torn.
    owes_step: bool,
    /// When the wait for a frame began, and whether an order has cut it short. The next turn then carries on with it.
    frameless_since_ns: u64,
    is_wait_cut_short: bool,
    /// Whether a request to stop ended the loop.
    was_stopped: bool,

    /// The error that the camera has given since its last frame, or else the mirror's error.
    device_error: Option<DeviceError>,
    /// The first device error seen while tripped.
    first_device_error: Option<DeviceError>,
    published_device_error: Arc<Mutex<Option<DeviceError>>>,
}

impl Steps for LoopState {
    fn advance(&mut self, resumption: Resumption) -> Option<Awaited> {
        self.resume(resumption);
        loop {
            match self.take_step() {
                // A loop that never has to wait still lets go of the lead once in each turn.
                Continue(Step::Prepare) => {
                    self.step = Step::Prepare;
                    return Some(Awaited::default());
                }
                Continue(next) => self.step = next,
                Break(awaited) => return awaited,
            }
        }
    }
}

impl LoopState {
    /// Takes one step and returns the next, unless this one has to wait and be taken again.
    fn take_step(&mut self) -> Flow<Step> {
        Continue(match self.step {
            Step::Prepare => {
                self.prepare()?;
                Step::TakeFrame
            }
            Step::TakeFrame => match self.take_frame()? {
                Some(frame) => Step::Sense(frame),
                None => {
                    self.go_without_frame();
                    Step::Finish
                }
            },
            Step::Sense(frame) => {
                self.sense(frame)?;
                if self.servo.asks_before_send(&self.turn) { Step::AskStage(frame) } else { Step::Send }
            }
            Step::AskStage(frame) => {
                self.await_engine(StepPart::Command)?;
                let (pixels, camera) = (self.rings[0].view(frame.slot), &mut self.camera);
                self.servo.ask_before_send(&mut self.turn, pixels, || is_intact(camera, Some(frame)));
                Step::Send
            }
            Step::Send => {
                self.await_engine(StepPart::Command)?;
                self.await_stage()?;
                self.servo.send(&mut self.turn, || is_intact(&mut self.camera, self.frame));
                Step::Settle
            }
            // The mirror has its command. Nothing below adds to the latency.
            Step::Settle => {
                self.await_engine(StepPart::Measurement)?;
                self.servo.give_verdict(&mut self.turn);
                Step::Report
            }
            Step::Report => {
                self.await_engine(StepPart::State)?;
                self.conclude();
                self.report();
                Step::Finish
            }
            Step::Finish => {
                self.apply_order();
                self.publish_device_error();
                Step::Prepare
            }
        })
    }

    pub fn new(
        mut servo: Servo,
        camera: Cameras,
        options: ThreadOptions,
    ) -> (Self, OrderSender, LoopOutputs) {
        let (mut ticks, mut tick_reader) = HeapRb::new(TICKS).split();
        // Filling the ring once touches its pages, so that the loop takes no page fault for them.
        ticks.push_iter(std::iter::repeat(Tick::default()));
        tick_reader.clear();
        let outputs =
            LoopOutputs { ticks: tick_reader, ticks_lost: Arc::default(), device_error: Arc::default() };
        let (order_sender, orders) = order_channel();
        let state = Self {
            trips: TripMonitor::new(options.rules, servo.plan()),
            watches: Watches([camera.watch(), servo.engine().and_then(|engine| engine.watch())]),
            step: Step::Prepare,
            stepped_ns: 0,
            takeovers: 0,
            worked_ns: 0,
            turn: Turn::new(Tick::default(), Wait::at_most(Duration::ZERO)),
            servo,
            rings: camera.rings(),
            camera,
            options,
            orders,
            ticks,
            ticks_lost: outputs.ticks_lost.clone(),
            frame: None,
            ready_ns: 0,
            next: Applied::default(),
            frames_taken: 0,
            origin_ns: clock::now_ns(),
            is_following: false,
            owes_step: false,
            frameless_since_ns: 0,
            is_wait_cut_short: false,
            was_stopped: false,
            device_error: None,
            first_device_error: None,
            published_device_error: outputs.device_error.clone(),
        };
        (state, order_sender, outputs)
    }

    pub fn start_camera(&mut self) -> Result<(), DeviceError> {
        // Starting a large modal law takes most of a period, which the first frame should not wait for.
        self.servo.prepare();
        self.camera.start()?;
        self.origin_ns = clock::now_ns();
        Ok(())
    }

    pub fn watches(&self) -> Watches {
        self.watches.clone()
    }

    pub fn engine(&mut self) -> Option<&mut dyn Engine> {
        self.servo.engine()
    }

    fn resume(&mut self, Resumption { now_ns, stalled_ns, worked_ns, is_takeover }: Resumption) {
        // A thread that takes over knows only that the leader stalled some time after its last step.
        let stalled_ns = if is_takeover { now_ns.saturating_sub(self.stepped_ns) } else { stalled_ns };
        self.turn.wait.resume(now_ns, stalled_ns);
        self.stepped_ns = now_ns;
        self.takeovers += u32::from(is_takeover);
        self.worked_ns += if is_takeover { 0 } else { worked_ns };
    }

    /// Breaks off until a watch no longer reads `seen`, or the turn's wait runs out.
    fn pause<T>(&self, watch: usize, seen: u64) -> Flow<T> {
        let pause_ns = match (&self.watches.0[watch], self.options.standby) {
            (Some(_), _) => LONGEST_PAUSE_NS,
            (None, Standby::On(_)) => POLL_EVERY_NS,
            (None, Standby::Off(_)) => 0,
        };
        let wait = &self.turn.wait;
        Break(Some(Awaited { watch, seen, until_ns: wait.limit_ns().min(wait.now_ns + pause_ns) }))
    }

    /// Does all that can be done before a frame comes, and ends the loop if it has done what it was asked.
    fn prepare(&mut self) -> Flow {
        self.servo.prepare();
        for tap in self.options.taps.iter_mut().flatten() {
            tap.before(&self.servo);
        }
        self.ready_ns = clock::now_ns();

        let ThreadOptions { frames, duration, ends_on_trip, rules, .. } = self.options;
        let elapsed = Duration::from_nanos(self.ready_ns - self.origin_ns);
        let is_over = frames.is_some_and(|frames| self.frames_taken >= frames)
            || duration.is_some_and(|duration| elapsed >= duration && self.next.tick > 0)
            || ends_on_trip
                && self
                    .servo
                    .state()
                    .trip
                    .is_some_and(|trip| !(rules.resumes && trip.reason == Reason::LostLight));
        if !std::mem::take(&mut self.is_wait_cut_short) || self.servo.is_ramping_to_safe() {
            self.frameless_since_ns = self.ready_ns;
        }
        self.turn.wait = Wait::since(self.frameless_since_ns, self.patience());
        if is_over { Break(None) } else { Continue(()) }
    }

    /// How long to wait for the camera. The wait is short while the loop is tripped or parking, so that a
    /// silent camera does not hold up the guard's ramp.
    fn patience(&self) -> Duration {
        match self.servo.state().trip.is_some() || self.servo.is_ramping_to_safe() {
            true => self.options.period * 3 / 2,
            false if self.frames_taken == 0 => self.options.silence.max(FIRST_FRAME),
            false => self.options.silence,
        }
    }

    /// Takes the newest frame, or gives `None` if the turn must do without one. Once a frame is overdue, an order
    /// ends the wait. A request to stop ends the loop.
    fn take_frame(&mut self) -> Flow<Option<Frame>> {
        self.was_stopped = self.options.stop.load(Relaxed);
        if self.was_stopped {
            return Break(None);
        }
        if std::mem::take(&mut self.owes_step) && self.servo.is_ramping_to_safe() {
            return Continue(None);
        }
        let seen = self.watches.read(Watches::CAMERA);
        if let Some(engine) = self.servo.engine() {
            match self.camera.newest() {
                Ok(Arrival::Frame(frame)) => {
                    self.device_error = None;
                    self.frame = Some(frame);
                    self.turn = self.servo.turn_for(frame, Wait::at_most(self.patience()));
                    self.servo.take_set(self.camera.set(), &mut self.turn);
                    self.turn.tick.skipped =
                        if self.is_following { frame.id.saturating_sub(self.next.frame) } else { 0 };
                    self.servo.skip_frames(self.turn.tick.skipped);
                    return Continue(Some(frame));
                }
                Ok(Arrival::Ended) => return Break(None),
                Ok(Arrival::Nothing) => {}
                Err(error) => self.device_error = Some(error),
            }
            engine.keep_alive();
        }
        if !self.turn.wait.spin() {
            return Continue(None);
        }
        let overdue_ns = self.frameless_since_ns + 2 * self.options.period.as_nanos() as u64;
        self.is_wait_cut_short = self.turn.wait.now_ns > overdue_ns && self.orders.has_order();
        if self.is_wait_cut_short { Continue(None) } else { self.pause(Watches::CAMERA, seen) }
    }

    fn sense(&mut self, frame: Frame) -> Flow {
        let seen = self.watches.read(Watches::CAMERA);
        match self.servo.sense(&mut self.camera, frame, &mut self.turn) {
            true => Continue(()),
            false => self.pause(Watches::CAMERA, seen),
        }
    }

    fn await_engine(&mut self, part: StepPart) -> Flow {
        let seen = self.watches.read(Watches::ENGINE);
        match self.servo.must_wait_for(part, &mut self.turn) {
            true => self.pause(Watches::ENGINE, seen),
            false => Continue(()),
        }
    }

    /// A stage has no watch, so the loop lets go of the lead between two looks at it.
    fn await_stage(&mut self) -> Flow {
        if self.servo.must_wait_for_stage() { Break(Some(Awaited::default())) } else { Continue(()) }
    }

    /// Ends the servo's turn, and counts the frame.
    fn conclude(&mut self) {
        self.servo.conclude(&mut self.turn);
        if let Some(frame) = self.frame {
            let (pixels, camera) = (self.rings[0].view(frame.slot), &mut self.camera);
            self.servo.ask_after_send(&self.turn, pixels, || is_intact(camera, Some(frame)));
        }
        let tick = &mut self.turn.tick;
        tick.times.ready_ns = self.ready_ns;
        tick.parts.late = self.camera.set().late;

        if self.frames_taken == 0 {
            self.origin_ns = tick.times.noticed_ns;
        }
        self.next.frame = tick.frame + 1;
        self.frames_taken += 1;
        self.is_following = true;
    }

    fn go_without_frame(&mut self) {
        let state = self.servo.state();
        let tick = if self.servo.is_ramping_to_safe() {
            Some(self.servo.step_blind())
        } else {
            let fate = if self.is_wait_cut_short { Fate::Waiting } else { Fate::Silent };
            state.trip.is_none().then(|| Tick { fate, mode: state.mode, ..Tick::default() })
        };
        if let Some(tick) = tick {
            self.turn.tick = Tick { frame: self.next.frame.saturating_sub(1), ..tick };
            self.frame = None;
            self.report();
        }
        // Frames that go by while the engine is down do not count as skipped.
        self.is_following &= self.servo.engine().is_some();
    }

    /// Trips the loop if the turn calls for it, and tells the taps and the reader of ticks.
    fn report(&mut self) {
        let tick = &mut self.turn.tick;
        tick.number = self.next.tick;
        tick.changes = self.next.changes;
        tick.takeovers = std::mem::take(&mut self.takeovers);
        tick.worked_ns = std::mem::take(&mut self.worked_ns);
        if let Some(reason) = self.trips.judge(tick, &self.servo) {
            tick.trip = self.servo.trip(reason, tick.frame);
        }
        tick.after = (self.servo.state().mode, self.servo.state().trip);
        tick.disturbed = self.servo.is_disturbed();
        self.next.tick += 1;
        self.owes_step = tick.fate == Fate::Torn && self.servo.is_ramping_to_safe();

        for tap in self.options.taps.iter_mut().flatten() {
            let pixels = SetPixels { rings: &self.rings, set: self.camera.set() };
            tap.after(tick, &self.servo, pixels, || is_intact(&mut self.camera, self.frame));
        }
        if self.ticks.try_push(*tick).is_err() {
            self.ticks_lost.fetch_add(1, Relaxed);
        }
    }

    fn apply_order(&mut self) {
        self.orders.serve(|order| {
            match order {
                Order::Change(change) => {
                    self.servo.request(change)?;
                    if let Some(Supervision { rules, period, silence, .. }) = change.supervision() {
                        self.trips.set_rules(rules);
                        self.options.rules = rules;
                        self.options.period = period;
                        self.options.silence = silence;
                    }
                    self.next.changes += 1;
                }
                Order::Stage(link) => self.servo.swap_stage(link),
                Order::Tap(socket, tap) => {
                    if let Some(tap) = tap {
                        tap.begin_after(self.next.changes);
                    }
                    std::mem::swap(&mut self.options.taps[*socket], tap);
                }
            }
            let state = self.servo.state();
            Ok(Applied {
                mode: state.mode,
                trip: state.trip,
                disturbed: self.servo.is_disturbed(),
                ..self.next
            })
        });
    }

    /// Lets other threads see the device error while the loop is tripped. A camera's error that passes
    /// without a trip, as when its stream is created again, is not published.
    fn publish_device_error(&mut self) {
        let is_tripped = self.servo.state().trip.is_some();
        if is_tripped && self.device_error.is_none() {
            self.device_error = self.servo.guard().take_refusal();
        }
        if is_tripped && self.first_device_error.is_none() {
            self.first_device_error = self.device_error.clone();
        }
        if let Ok(mut published) = self.published_device_error.try_lock()
            && (!is_tripped || self.device_error.is_some())
        {
            *published = self.device_error.clone().filter(|_| is_tripped);
        }
    }

    pub fn park(mut self, usage: Usage) -> Ending {
        let guard = self.servo.guard();
        let parking = guard.park().map(|()| guard.is_parked());
        let device_error =
            self.first_device_error.take().or(self.device_error.take()).or_else(|| guard.take_refusal());
        Ending { stopped: self.was_stopped, parking, device_error, usage }
    }
}

/// Whether there is a frame, and the camera has not begun to overwrite it.
fn is_intact(camera: &mut dyn Camera, frame: Option<Frame>) -> bool {
    frame.is_some_and(|frame| matches!(camera.progress(frame), Progress::Whole(_)))
}
