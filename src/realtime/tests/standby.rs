//! A loop with two threads, of which the one that leads is held up while it waits.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use strehl_hw::{Arrival, Frame, FrameRing, Progress, Stamps, Watch};

use super::thread::{LIMITS, await_tick, parts};
use super::*;
use crate::engine::{
    Description, Engine, Failure, LawInputs, LawState, Measurement, Staged, StepPart, Verdict,
};
use crate::testing::sole_use_of_gpu;

const FRAMES: u64 = 12;
/// In each frame, the loop waits for the frame, for its rows, for the command and for the measurement.
const WAITS_EACH: u64 = 4;

/// Makes the loop wait, and stalls the thread that leads in each wait, until the other thread has ended that wait.
#[derive(Default)]
struct Staller {
    /// How many waits have begun, and how many have ended.
    begun: AtomicU64,
    ended: AtomicU64,
    /// The thread that began the current wait.
    leader: Mutex<Option<std::thread::ThreadId>>,
    /// Whether that thread has let go of the lead and is stalled, so that the wait may end.
    is_stalled: AtomicBool,
}

thread_local! {
    /// Whether this thread has begun a wait, and has not stalled in it yet.
    static MUST_STALL: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

impl Staller {
    /// Says whether the current wait is over. A call after one that said so begins the next wait.
    fn is_over(&self) -> bool {
        let (mut leader, this) = (self.leader.lock().unwrap(), std::thread::current().id());
        if self.begun.load(SeqCst) == self.ended.load(SeqCst) {
            *leader = Some(this);
            MUST_STALL.set(true);
            self.begun.fetch_add(1, SeqCst);
        } else if *leader != Some(this) && self.is_stalled.swap(false, SeqCst) {
            self.ended.fetch_add(1, SeqCst);
            return true;
        }
        false
    }

    fn watch(self: &Arc<Self>) -> Option<Watch> {
        let staller = self.clone();
        Some(Watch::new(move || {
            if MUST_STALL.take() {
                let (wait, mut patience) =
                    (staller.begun.load(SeqCst), Wait::at_most(Duration::from_secs(60)));
                staller.is_stalled.store(true, SeqCst);
                while staller.ended.load(SeqCst) < wait && patience.spin() {
                    std::thread::sleep(Duration::from_micros(100));
                }
            }
            2 * staller.ended.load(SeqCst) + u64::from(staller.is_stalled.load(SeqCst))
        }))
    }
}

/// A camera whose frames, and then their rows, come only once the standby has taken over.
struct StallingCamera {
    camera: SteppedCamera<Slide>,
    staller: Arc<Staller>,
    is_whole: bool,
}

impl Camera for StallingCamera {
    fn device(&self) -> Device {
        self.camera.device()
    }

    fn ring(&self) -> &FrameRing {
        self.camera.ring()
    }

    fn watch(&self) -> Option<Watch> {
        self.staller.watch()
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        self.is_whole = false;
        if self.staller.is_over() { self.camera.newest() } else { Ok(Arrival::Nothing) }
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        self.camera.progress(frame);
        self.is_whole = self.is_whole || self.staller.is_over();
        if self.is_whole { Progress::Whole(Stamps::default()) } else { Progress::Rows(0) }
    }
}

/// An engine whose answers come only once the standby has taken over.
struct StallingEngine(Box<dyn Engine>, Arc<Staller>);

impl Engine for StallingEngine {
    fn has_answer(&self, _: StepPart) -> bool {
        self.1.is_over()
    }

    fn watch(&self) -> Option<Watch> {
        self.1.watch()
    }

    fn describe(&self) -> Description {
        self.0.describe()
    }

    fn ring(&mut self, slot: usize, rows: usize) {
        self.0.ring(slot, rows);
    }

    fn command(&mut self, wait: &mut Wait) -> Result<&[f32], Failure> {
        self.0.command(wait)
    }

    fn measurement(&mut self, wait: &mut Wait) -> Result<Measurement<'_>, Failure> {
        self.0.measurement(wait)
    }

    fn settle(&mut self, verdict: Verdict) {
        self.0.settle(verdict);
    }

    fn prepare(&mut self, patience: Duration) {
        self.0.prepare(patience);
    }

    fn lose_frames(&mut self, frames: u64) {
        self.0.lose_frames(frames);
    }

    fn await_state(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        self.0.await_state(wait)
    }

    fn set_sources(&mut self, sources: crate::engine::Sources) {
        self.0.set_sources(sources);
    }

    fn state(&self) -> &LawState {
        self.0.state()
    }

    fn restore(&mut self, state: &LawState) {
        self.0.restore(state);
    }

    fn set_inputs(&mut self, inputs: &LawInputs) {
        self.0.set_inputs(inputs);
    }

    fn adopt(&mut self, staged: &mut Staged) {
        self.0.adopt(staged);
    }

    fn revive(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        self.0.revive(wait)
    }
}

/// Starts a loop of [`FRAMES`] frames whose leader stalls in every wait.
fn start(
    mirror: &StrictMirror,
    plan: &Plan,
    engine: fn(&Plan, &dyn Camera) -> Built,
    standby_core: Option<usize>,
) -> (LoopThread, TapReader) {
    let (staller, mut camera) = (Arc::<Staller>::default(), projector(&small_rig(), 1));
    camera.source().1 = small_rig().frame(&mut random(1));
    let camera = StallingCamera { camera, staller: staller.clone(), is_whole: false };
    let stalling = |plan: &Plan, camera: &dyn Camera| {
        let (engine, stager) = engine(plan, camera);
        (Box::new(StallingEngine(engine, staller)) as Box<dyn Engine>, stager)
    };
    let (servo, camera, mut options, _) = parts(Box::new(camera), plan, mirror, stalling, None);
    let sampling =
        Sampling { pixels: false, every: 1, state_every: 100, records: 2 * FRAMES as usize, patient: false };
    let (tap, reader) = tap(plan, sampling).unwrap();
    options.taps[0] = Some(tap);
    options.standby = Standby::On(standby_core);
    options.frames = Some(FRAMES);
    (LoopThread::start(servo, camera, options).unwrap().0, reader)
}

fn the_lead_changes_hands_in_every_wait_and_the_commands_stay_the_same(
    engine: fn(&Plan, &dyn Camera) -> Built,
) {
    // A standby that shares its core hands the lead back, which is not counted.
    check_handovers(engine, None, WAITS_EACH * FRAMES / 2 - 1);
    if let [own, others @ ..] = &allowed_cores()[..]
        && !others.is_empty()
    {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                crate::realtime::os::confine(others);
                check_handovers(engine, Some(*own), WAITS_EACH * FRAMES);
            });
        });
    }
}

fn check_handovers(
    engine: fn(&Plan, &dyn Camera) -> Built,
    standby_core: Option<usize>,
    least_takeovers: u64,
) {
    let plan = plan_with(LIMITS);
    let mirror = StrictMirror::at(&plan.mirror().limits.flat, &plan.mirror().limits);
    let (mut running, mut reader) = start(&mirror, &plan, engine, standby_core);
    let is_shared = running.scheduling.notes.iter().any(|note| note.contains("standby thread has no core"));
    assert_eq!(is_shared, standby_core.is_none());
    assert_eq!(running.join().unwrap().parking, Ok(true));
    let (mut alone, mut takeovers) = (ServoBench::new(LIMITS), 0);
    alone.switch(Switch::Close);
    for frame in 0..FRAMES {
        let record = reader.try_next().unwrap();
        assert_eq!(
            (record.tick.frame, record.tick.fate, &record.sent),
            (frame, Fate::Measured, &alone.steps(1))
        );
        takeovers += u64::from(record.tick.takeovers);
    }
    assert!(takeovers >= least_takeovers, "{takeovers}");
    assert_eq!(mirror.shape(), [0.25; 9]);
}

#[test]
fn the_lead_changes_hands_in_every_wait_and_the_commands_stay_the_same_on_the_cpu() {
    the_lead_changes_hands_in_every_wait_and_the_commands_stay_the_same(on_cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn the_lead_changes_hands_in_every_wait_and_the_commands_stay_the_same_on_a_gpu() {
    let _gpu = sole_use_of_gpu();
    the_lead_changes_hands_in_every_wait_and_the_commands_stay_the_same(on_gpu);
}

/// A camera that has no watch, and has no frame the first two times that it is asked for each.
struct UnwatchedCamera(SteppedCamera<Slide>, u64);

impl Camera for UnwatchedCamera {
    fn device(&self) -> Device {
        self.0.device()
    }

    fn ring(&self) -> &FrameRing {
        self.0.ring()
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        self.1 += 1;
        if self.1.is_multiple_of(3) { self.0.newest() } else { Ok(Arrival::Nothing) }
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        self.0.progress(frame)
    }
}

/// Starts a loop with a standby, in which no thread is made to stall.
fn start_unstalled(
    mirror: &StrictMirror,
    plan: &Plan,
    engine: fn(&Plan, &dyn Camera) -> Built,
) -> LoopThread {
    let mut camera = projector(&small_rig(), 1);
    camera.source().1 = small_rig().frame(&mut random(1));
    let camera = UnwatchedCamera(camera, 0);
    let (servo, camera, mut options, _) = parts(Box::new(camera), plan, mirror, engine, None);
    options.standby = Standby::On(None);
    LoopThread::start(servo, camera, options).unwrap().0
}

#[test]
fn a_panic_on_either_thread_ends_both_and_parks_the_mirror() {
    for stalls in [true, false] {
        let plan = plan_with(LIMITS);
        let mirror = StrictMirror::at(&plan.mirror().limits.flat, &plan.mirror().limits);
        mirror.state().panics_at = Some(3);
        // The stalls make the standby send every command, and without them the first thread does.
        let mut running = if stalls {
            start(&mirror, &plan, on_cpu, None).0
        } else {
            start_unstalled(&mirror, &plan, on_cpu)
        };
        assert!(running.join().err().unwrap().message.contains("panicked"));
        assert_eq!(mirror.shape(), [0.25; 9]);
    }
}

#[test]
fn a_camera_without_a_watch_is_polled() {
    let plan = plan_with(LIMITS);
    let mirror = StrictMirror::at(&plan.mirror().limits.flat, &plan.mirror().limits);
    let mut running = start_unstalled(&mirror, &plan, on_cpu);
    assert!(running.scheduling.standby && running.stalls.threads.len() == 2);
    assert!(await_tick(&mut running, |tick| tick.frame >= 100).sent);
}
