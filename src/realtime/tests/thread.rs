use strehl_hw::{Arrival, Frame, FrameRing, PacedCamera, Pacing, Progress};

use super::*;
use crate::realtime::scheduling::schedule;
use crate::testing::sole_use_of_gpu;

const PERIOD: Duration = Duration::from_micros(200);
pub const LIMITS: &str = "flat = 0.5\nsafe = 0.25\nmin = 0\nmax = 1\nslew = 0.05\nneighbour = 0.1\nslaves = [{ actuator = 0, masters = [1] }]";

/// Starts a closed loop that runs until it is stopped, and trips only on a failure.
fn start(
    plan: &Plan,
    mirror: &StrictMirror,
    engine: fn(&Plan, &dyn Camera) -> Built,
    hang_at: Option<u64>,
) -> (LoopThread, OrderSender, Box<dyn Stager>) {
    let slide = Slide(small_rig().format(), small_rig().frame(&mut random(1)));
    let mut pacing = Pacing::every(PERIOD);
    // On a busy machine a short ring would tear most frames.
    pacing.slots = 256;
    let camera = PacedCamera::new(slide, pacing).unwrap();
    start_on(Box::new(camera), plan, mirror, engine, hang_at)
}

fn start_on(
    camera: Box<dyn Camera>,
    plan: &Plan,
    mirror: &StrictMirror,
    engine: fn(&Plan, &dyn Camera) -> Built,
    hang_at: Option<u64>,
) -> (LoopThread, OrderSender, Box<dyn Stager>) {
    let (servo, camera, options, stager) = parts(camera, plan, mirror, engine, hang_at);
    let (running, orders) = LoopThread::start(servo, camera, options).unwrap();
    (running, orders, stager)
}

pub fn parts(
    camera: Box<dyn Camera>,
    plan: &Plan,
    mirror: &StrictMirror,
    engine: impl FnOnce(&Plan, &dyn Camera) -> Built,
    hang_at: Option<u64>,
) -> (Servo, Box<dyn Camera>, ThreadOptions, Box<dyn Stager>) {
    let (period, trip) = (PERIOD, TripConfig::default());
    let (engine, stager) = engine(plan, &*camera);
    let patience = Duration::from_millis(if hang_at.is_some() { 200 } else { 60_000 });
    let (camera, engine) = crate::rig::drill::hang_engine_at(hang_at.unwrap_or(u64::MAX), camera, engine);
    let guard = Guard::new(Box::new(mirror.clone()), plan.mirror().limits.clone(), period).unwrap();
    let mut servo = Servo::new(guard, engine, plan.clone(), &trip, patience);
    servo.apply(&mut Change::Switch(Switch::Close)).unwrap();
    let options = ThreadOptions {
        period,
        silence: Duration::from_secs(30),
        rules: TripRules::new(&trip, plan, u64::MAX, false),
        core: None,
        standby: Standby::Off(None),
        realtime: false,
        frames: None,
        duration: None,
        ends_on_trip: false,
        stop: Arc::default(),
        taps: Default::default(),
    };
    (servo, camera, options, stager)
}

pub fn await_tick(running: &mut LoopThread, mut wanted: impl FnMut(&Tick) -> bool) -> Tick {
    let mut wait = Wait::at_most(Duration::from_secs(60));
    loop {
        if let Some(tick) = running.ticks().find(&mut wanted) {
            return tick;
        }
        assert!(wait.spin() && running.is_running());
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn the_loop_thread_never_uses_the_heap(engine: fn(&Plan, &dyn Camera) -> Built) {
    let plan = plan_with(LIMITS);
    let mirror = StrictMirror::at(&plan.mirror().limits.flat, &plan.mirror().limits);
    let (mut running, mut orders, mut stager) = start(&plan, &mirror, engine, None);
    let mut order = |order| orders.send(order).unwrap().tick;
    // The tap is too small, so that dropping turns is tested as well.
    let (tap, mut reader) =
        tap(&plan, Sampling { pixels: true, every: 1, state_every: 3, records: 8, patient: false }).unwrap();
    order(Order::Tap(0, Some(tap)));
    for (seed, switch) in
        (0..).zip([Switch::Hold, Switch::Flatten, Switch::Park, Switch::Reset, Switch::Close])
    {
        let plan = Plan { matrix: small_rig().matrix(seed), ..plan.with_limits(limits(LIMITS)) };
        order(Order::Change(Change::plan(plan.clone(), stager.stage(&plan).unwrap())));
        stager.adopted();
        order(Order::Change(Change::Disturb(None)));
        let at = order(Order::Change(Change::Switch(switch)));
        await_tick(&mut running, |tick| tick.number > at + 100);
        if let Some(record) = reader.try_next() {
            reader.recycle(record);
        }
    }
    order(Order::Change(Change::Disturb(Some(Arc::new(Disturbance::poke(4, 0.05, &plan).unwrap())))));
    let at = order(Order::Tap(0, None));
    await_tick(&mut running, |tick| tick.number > at + 100);
    let StrictMirrorState { heap_calls: [first, last], sends, .. } = *mirror.state();
    drop(running);
    assert!(sends > 300 && first > 0, "{sends} sends, after {first} calls");
    assert_eq!((last, mirror.shape()), (first, vec![0.25; 9]));
}

fn an_engine_that_stops_answering_ends_with_the_mirror_parked(engine: fn(&Plan, &dyn Camera) -> Built) {
    let plan = plan_with(LIMITS);
    let mirror = StrictMirror::at(&plan.mirror().limits.flat, &plan.mirror().limits);
    let (mut running, mut orders, _stager) = start(&plan, &mirror, engine, Some(50));
    let trip = await_tick(&mut running, |tick| tick.trip.is_some()).trip.unwrap();
    assert!(trip.reason == Reason::EngineFailure && trip.frame >= 50);
    assert_eq!(await_tick(&mut running, |tick| tick.after.0 == Mode::Parked).fate, Fate::Blind);
    assert_eq!(mirror.shape(), [0.25; 9]);
    let at = orders.send(Order::Change(Change::Switch(Switch::Reset))).unwrap().tick;
    await_tick(&mut running, |tick| tick.number > at + 20 && tick.fate == Fate::Measured);
    assert_eq!(mirror.shape(), [0.5; 9]);
}

fn a_panic_parks_the_mirror(engine: fn(&Plan, &dyn Camera) -> Built) {
    let plan = plan_with(LIMITS);
    let mirror = StrictMirror::at(&plan.mirror().limits.flat, &plan.mirror().limits);
    mirror.state().panics_at = Some(20);
    assert!(start(&plan, &mirror, engine, None).0.join().err().unwrap().message.contains("panicked"));
    assert_eq!(mirror.shape(), [0.25; 9]);
}

#[test]
fn the_loop_thread_never_uses_the_heap_on_the_cpu() {
    the_loop_thread_never_uses_the_heap(on_cpu);
    the_loop_thread_never_uses_the_heap(|plan, camera| {
        cpu::build(plan, std::slice::from_ref(camera.ring()), cpu::Simd::best(), &[None]).unwrap()
    });
}

#[test]
fn an_engine_that_stops_answering_ends_with_the_mirror_parked_on_the_cpu() {
    an_engine_that_stops_answering_ends_with_the_mirror_parked(on_cpu);
}

#[test]
fn a_panic_parks_the_mirror_on_the_cpu() {
    a_panic_parks_the_mirror(on_cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn the_same_holds_on_a_gpu() {
    let _gpu = sole_use_of_gpu();
    // Each test must leave the GPU free, or the next would find a kernel still resident.
    a_panic_parks_the_mirror(on_gpu);

    an_engine_that_stops_answering_ends_with_the_mirror_parked(on_gpu);
    the_loop_thread_never_uses_the_heap(on_gpu);
}

#[test]
fn a_thread_reports_the_core_that_it_got_and_no_other() {
    let core = allowed_cores()[0];
    let got = |core| std::thread::spawn(move || schedule(Some(core), false, || ()).0).join().unwrap();
    assert_eq!(got(core), Scheduling { core: Some(core), ..Default::default() });
    assert!(got(1023).core.is_none() && got(1023).notes[0].contains("not pinned"));
}

#[test]
fn a_pinned_worker_can_be_given_the_priority_that_the_loop_got() {
    let (plan, camera, core) = (plan_with(LIMITS), projector(&small_rig(), 1), allowed_cores()[0]);
    let (engine, _) =
        cpu::build(&plan, std::slice::from_ref(camera.ring()), cpu::Simd::best(), &[None, Some(core)])
            .unwrap();
    let &[worker] = engine.pinned_threads() else { panic!("{:?}", engine.pinned_threads()) };
    // Anyone may lower a thread's priority.
    Scheduling { nice: Some(19), ..Default::default() }.extend_to(worker.id);
    let stat = std::fs::read_to_string(format!("/proc/self/task/{}/stat", worker.id)).unwrap();
    let fields: Vec<_> = stat.split(' ').collect();
    assert_eq!((worker.core, fields[1], fields[18]), (core, "(strehl-worker1)", "19"));
}

#[test]
fn a_thread_that_the_camera_starts_does_not_inherit_the_loops_core() {
    let (allowed, of_a_new_thread) = (allowed_cores(), || std::thread::spawn(allowed_cores).join().unwrap());
    let core = allowed[0];
    let (got, inherited) =
        std::thread::spawn(move || schedule(Some(core), false, of_a_new_thread)).join().unwrap();
    assert_eq!((got.core, inherited), (Some(core), allowed));
}

/// A camera that gives only torn frames if its flag is set, and otherwise no frames at all.
struct FramelessCamera(SteppedCamera<Slide>, bool);

impl Camera for FramelessCamera {
    fn device(&self) -> Device {
        self.0.device()
    }

    fn ring(&self) -> &FrameRing {
        self.0.ring()
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        std::thread::sleep(PERIOD);
        if self.1 { self.0.newest() } else { Ok(Arrival::Nothing) }
    }

    fn progress(&mut self, _: Frame) -> Progress {
        Progress::Lost
    }
}

#[test]
fn parking_waits_for_no_camera() {
    for tears in [false, true] {
        let plan = plan_with(LIMITS);
        let mirror = StrictMirror::at(&plan.mirror().limits.flat, &plan.mirror().limits);
        let (mut running, mut orders, _stager) = start_on(
            Box::new(FramelessCamera(projector(&small_rig(), 1), tears)),
            &plan,
            &mirror,
            on_cpu,
            None,
        );
        assert_eq!(orders.send(Order::Change(Change::Switch(Switch::Park))).unwrap().trip, None);
        await_tick(&mut running, |_| mirror.shape() == [0.25; 9]);
    }
}
