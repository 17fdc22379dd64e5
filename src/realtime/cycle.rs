//! The loop itself: what it does in each turn, and all the state that it keeps.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringbuf::traits::{Consumer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};
use strehl_hw::{Arrival, Camera, DeviceError, Frame, Progress, clock};

use super::change::{OrderReceiver, order_channel};
use super::servo::Turn;
use super::{Applied, Fate, Order, OrderSender, Servo, Tap, Tick, TripMonitor, TripRules, Usage};
use crate::engine::Wait;
use crate::error::Result;

/// How many taps a loop can have.
pub const TAP_SOCKETS: usize = 7;
/// The reader of ticks can fall behind by this many turns, which is half a minute at 2 kHz.
const TICKS: usize = 1 << 16;
/// A camera gets at least this long for its first frame.
const FIRST_FRAME: Duration = Duration::from_secs(2);
/// While no frame comes, the engine is told this often that the host is alive.
const HEARTBEAT_NS: u64 = 10_000_000;

pub struct ThreadOptions {
    pub period: Duration,
    /// How long the camera may go without giving a frame.
    pub silence: Duration,
    pub rules: TripRules,
    pub core: Option<usize>,
    pub realtime: bool,
    /// The loop ends after `frames` frames, or `duration` after its first frame or, with `ends_on_trip`, at a
    /// trip.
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
    /// What the system did to the thread between the first frame and the last.
    pub usage: Usage,
}

/// The ends from which other threads read what the loop does. The loop never waits for those threads.
pub struct LoopOutputs {
    pub ticks: HeapCons<Tick>,
    pub ticks_lost: Arc<AtomicU64>,
    pub device_error: Arc<Mutex<Option<DeviceError>>>,
}

/// Everything that the loop knows. Its steps keep nothing elsewhere, so any thread can take the next one.
pub struct LoopState {
    /// The servo drops before the camera, whose frames the kernel can read.
    servo: Servo,
    camera: Box<dyn Camera>,
    trips: TripMonitor,
    options: ThreadOptions,
    orders: OrderReceiver,
    ticks: HeapProd<Tick>,
    ticks_lost: Arc<AtomicU64>,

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
    /// When the wait for a frame began, if an order has cut that wait short.
    overdue_ns: Option<u64>,
    /// Whether a request to stop ended the loop.
    was_stopped: bool,

    /// The error that the camera has given since its last frame, or else the mirror's error.
    device_error: Option<DeviceError>,
    /// The first device error seen while tripped.
    first_device_error: Option<DeviceError>,
    published_device_error: Arc<Mutex<Option<DeviceError>>>,
}

impl LoopState {
    /// Takes every turn on this thread, whose usage it measures, and then parks the mirror.
    pub fn run(mut self) -> Ending {
        let usage = Usage::since(Usage::default());
        while self.begin_turn() {
            match self.await_frame() {
                Arrival::Frame(frame) => {
                    self.sense(frame);
                    self.send();
                    // The mirror has its command. Nothing below adds to the latency.
                    self.settle();
                    self.report();
                }
                Arrival::Nothing => self.go_without_frame(),
                Arrival::Ended => break,
            }
            self.apply_order();
            self.publish_device_error();
        }
        self.park(Usage::since(usage))
    }

    pub fn new(
        servo: Servo,
        camera: Box<dyn Camera>,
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
            trips: TripMonitor::new(options.rules, servo.plan().actuators()),
            turn: servo.turn_of(Tick::default()),
            servo,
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
            overdue_ns: None,
            was_stopped: false,
            device_error: None,
            first_device_error: None,
            published_device_error: outputs.device_error.clone(),
        };
        (state, order_sender, outputs)
    }

    pub fn start_camera(&mut self) -> Result<(), DeviceError> {
        self.camera.start()?;
        self.origin_ns = clock::now_ns();
        Ok(())
    }

    /// Does all that can be done before a frame comes. Returns false if the loop has done what it was asked.
    pub(super) fn begin_turn(&mut self) -> bool {
        self.servo.prepare();
        for tap in self.options.taps.iter_mut().flatten() {
            tap.before(&self.servo);
        }
        self.ready_ns = clock::now_ns();

        let ThreadOptions { frames, duration, ends_on_trip, .. } = self.options;
        let elapsed = Duration::from_nanos(self.ready_ns - self.origin_ns);
        let is_over = frames.is_some_and(|frames| self.frames_taken >= frames)
            || duration.is_some_and(|duration| elapsed >= duration && self.next.tick > 0)
            || ends_on_trip && self.servo.state().trip.is_some();
        !is_over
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

    /// Waits for the newest frame. Once a frame is overdue, an order ends the wait. After a request to stop,
    /// it returns `Arrival::Ended`.
    pub(super) fn await_frame(&mut self) -> Arrival {
        let since_ns =
            self.overdue_ns.take().filter(|_| !self.servo.is_ramping_to_safe()).unwrap_or(self.ready_ns);
        let overdue_ns = since_ns + 2 * self.options.period.as_nanos() as u64;
        let mut wait = Wait::since(since_ns, self.patience());
        let mut heartbeat_ns = self.ready_ns;
        let ramps_first = std::mem::take(&mut self.owes_step) && self.servo.is_ramping_to_safe();
        while !ramps_first && !self.options.stop.load(Relaxed) {
            if let Some(engine) = self.servo.engine() {
                match self.camera.newest() {
                    Ok(Arrival::Nothing) => {}
                    Ok(arrival) => return arrival,
                    Err(error) => self.device_error = Some(error),
                }
                if wait.now_ns >= heartbeat_ns {
                    engine.keep_alive();
                    heartbeat_ns = wait.now_ns + HEARTBEAT_NS;
                }
            }
            if !wait.spin() {
                break;
            }
            if wait.now_ns > overdue_ns && self.orders.has_order() {
                self.overdue_ns = Some(since_ns);
                break;
            }
        }
        self.was_stopped = self.options.stop.load(Relaxed);
        if self.was_stopped { Arrival::Ended } else { Arrival::Nothing }
    }

    pub(super) fn sense(&mut self, frame: Frame) {
        let rows_wait = Wait::at_most(self.patience());
        self.device_error = None;
        self.frame = Some(frame);
        self.turn = self.servo.sense(&mut *self.camera, frame, rows_wait);
    }

    pub(super) fn send(&mut self) {
        self.servo.send(&mut self.turn, || is_intact(&mut *self.camera, self.frame));
    }

    /// Gives the engine its verdict, and counts the frame.
    pub(super) fn settle(&mut self) {
        self.servo.settle(&mut self.turn);
        let tick = &mut self.turn.tick;
        tick.times.ready_ns = self.ready_ns;
        tick.skipped = if self.is_following { tick.frame.saturating_sub(self.next.frame) } else { 0 };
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
            let fate = if self.overdue_ns.is_some() { Fate::Waiting } else { Fate::Silent };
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
    pub(super) fn report(&mut self) {
        let tick = &mut self.turn.tick;
        tick.number = self.next.tick;
        tick.changes = self.next.changes;
        if let Some(reason) = self.trips.judge(tick, &self.servo) {
            tick.trip = self.servo.trip(reason, tick.frame);
        }
        tick.after = (self.servo.state().mode, self.servo.state().trip);
        tick.disturbed = self.servo.is_disturbed();
        self.next.tick += 1;
        self.owes_step = tick.fate == Fate::Torn && self.servo.is_ramping_to_safe();

        for tap in self.options.taps.iter_mut().flatten() {
            let ring = self.camera.ring().clone();
            let pixels = ring.view(self.frame.map_or(0, |frame| frame.slot));
            tap.after(tick, &self.servo, pixels, || is_intact(&mut *self.camera, self.frame));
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
                    self.next.changes += 1;
                }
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

    fn park(mut self, usage: Usage) -> Ending {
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
