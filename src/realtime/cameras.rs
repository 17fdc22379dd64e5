//! A loop's cameras, which it sees as one. The first paces the loop, and its ids number the frames.
//!
//! Another camera's frame belongs with the first camera's if the two became whole within `match_us` of each other, once
//! `offset_us` is taken off. Counters play no part, so they may differ, and a dropped frame costs only itself. The rule
//! is applied when the frames are chosen, and again once they are whole: a set that breaks it is lost, like a torn frame.
//!
//! Frames are chosen while they still land, so that the engine can start on their rows. A frame that is off its usual
//! time may be a neighbour's, so it is chosen only once the rule can be applied in full.
//!
//! Real-time contract: only the constructors allocate, and nothing waits.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use strehl_hw::{Arrival, Camera, Device, DeviceError, Frame, FrameRing, Progress, Stamps, Watch, clock};

use crate::config::{Config, MOST_PARTS};
use crate::pipeline::common_rows;

/// A camera that has missed so many frames in a row is not waited for until it shows another.
const MISSES_WAITED_FOR: u32 = 3;

/// The frames that go with one of the first camera's. The sets of bits have one for each camera.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameSet {
    pub slots: [u8; MOST_PARTS],
    /// The cameras that have no frame in it.
    pub absent: u8,
    /// The cameras that should have had one, or whose frame spoilt the set.
    pub late: u8,
}

/// The pixels of a set, where the cameras put them.
#[derive(Clone, Copy)]
pub struct SetPixels<'a> {
    pub rings: &'a [FrameRing],
    pub set: FrameSet,
}

impl SetPixels<'_> {
    /// Copies the frames end to end. An absent camera's is zero.
    pub fn copy_to(self, mut pixels: &mut [u8]) {
        for (number, ring) in self.rings.iter().enumerate() {
            let own;
            (own, pixels) = pixels.split_at_mut(ring.format().bytes());
            if self.set.absent >> number & 1 == 1 {
                own.fill(0)
            } else {
                ring.view(self.set.slots[number].into()).copy_to(own)
            }
        }
    }
}

/// A frame that has begun to land, and when it became whole if it has.
#[derive(Clone, Copy)]
struct Candidate {
    frame: Frame,
    whole_ns: Option<i64>,
}

impl Candidate {
    fn of(frame: Frame) -> Self {
        Self { frame, whole_ns: None }
    }

    fn progress(&mut self, camera: &mut dyn Camera, now_ns: i64) -> Progress {
        let progress = camera.progress(self.frame);
        if let Progress::Whole(stamps) = progress {
            self.whole_ns.get_or_insert(stamps.published_ns.map_or(now_ns, |ns| ns as i64));
        }
        progress
    }
}

/// A camera after the first.
struct Follower {
    camera: Box<dyn Camera>,
    every: u64,
    offset_ns: i64,
    match_ns: i64,
    /// Its frame that no set has had yet, and its frame in the present set.
    spare: Option<Candidate>,
    chosen: Option<Candidate>,
    /// The first camera's id of the next frame that it should have one for.
    due_id: u64,
    /// The sets that it has missed since it last showed a new frame.
    misses: u32,
    /// Whether `chosen` has spoilt its set by coming too late, or too early.
    is_overdue: bool,
    is_early: bool,
}

/// What a follower has for a frame of the first camera.
enum Offer {
    Frame,
    None,
    /// It may still have one, until this time if that is known.
    NotYet(Option<i64>),
}

impl Follower {
    /// Makes `spare` the oldest frame in hand that is not too early. `last_id` is that of the last set.
    fn drop_stale(&mut self, wanted_ns: i64, now_ns: i64, last_id: u64) {
        // The spare one, the newest whole one and one that is landing are all that there can be.
        for _ in 0..3 {
            if self.spare.is_none() {
                // A camera that fails has no frame, and is counted as late.
                let Ok(Arrival::Frame(frame)) = self.camera.newest() else { return };
                self.spare = Some(Candidate::of(frame));
                self.misses = 0;
            }
            let is_stale = |spare: &mut Candidate| {
                spare.progress(&mut *self.camera, now_ns) == Progress::Lost
                    || spare.whole_ns.is_some_and(|ns| ns < wanted_ns - self.match_ns)
            };
            if self.spare.take_if(is_stale).is_none() {
                return;
            }
            // This shows when a slower camera's frames come.
            self.due_id = last_id + self.every;
        }
    }

    fn is_due(&self, id: u64) -> bool {
        id >= self.due_id && (id - self.due_id).is_multiple_of(self.every)
    }

    fn offer(&mut self, first: Candidate, now_ns: i64, last_id: u64) -> Offer {
        // A frame that was too late for one set may belong to a later one. One that spoils two has stopped landing.
        if std::mem::take(&mut self.is_overdue) && self.misses == 0 {
            (self.spare, self.misses) = (self.chosen, 1);
        }
        self.spare.take_if(|_| self.misses >= MISSES_WAITED_FOR);
        // While the first camera's frame is landing, this is only a lower bound.
        let wanted_ns = first.whole_ns.unwrap_or(now_ns) + self.offset_ns;
        self.drop_stale(wanted_ns, now_ns, last_id);
        let limit_ns = first.whole_ns.map(|_| wanted_ns + self.match_ns);
        let is_past = |ns: i64| limit_ns.is_some_and(|limit_ns| ns > limit_ns);
        let is_awaited = self.is_due(first.frame.id) && self.misses < MISSES_WAITED_FOR && !is_past(now_ns);
        match self.spare.map(|spare| spare.whole_ns) {
            // The frame that the last set should have had is still about, and only the times can tell it from this set's.
            _ if self.is_early && limit_ns.is_none() => Offer::NotYet(None),
            Some(Some(whole_ns)) if is_past(whole_ns) => Offer::None,
            // It is early, and may be left over from a frame that the first camera dropped.
            Some(Some(whole_ns)) if limit_ns.is_none() && whole_ns < wanted_ns => {
                Offer::NotYet(Some(whole_ns + self.match_ns - self.offset_ns))
            }
            Some(Some(_)) => Offer::Frame,
            _ if !is_awaited => Offer::None,
            // A frame that is still landing after its time may be the one after a dropped frame.
            Some(None) if limit_ns.is_none() || now_ns <= wanted_ns => Offer::Frame,
            _ => Offer::NotYet(limit_ns),
        }
    }
}

pub struct Cameras {
    first: Box<dyn Camera>,
    followers: Vec<Follower>,
    rings: Arc<[FrameRing]>,
    /// Whether each camera makes a frame whenever it is asked for one, so that times mean nothing.
    is_lockstep: bool,
    /// The first camera's frame that waits for the others, and its frame in the present set.
    waiting: Option<Candidate>,
    chosen: Option<Candidate>,
    set: FrameSet,
    /// When a wait for a follower runs out. The watch changes then.
    alarm_ns: Arc<AtomicU64>,
    now_ns: fn() -> u64,
}

impl<C: Camera + 'static> From<Box<C>> for Cameras {
    fn from(camera: Box<C>) -> Self {
        Self::new(vec![camera], &Config::default(), false)
    }
}

impl From<Box<dyn Camera>> for Cameras {
    fn from(camera: Box<dyn Camera>) -> Self {
        Self::new(vec![camera], &Config::default(), false)
    }
}

impl Cameras {
    /// Joins the cameras of a rig, which are in its order.
    pub fn new(mut cameras: Vec<Box<dyn Camera>>, config: &Config, is_lockstep: bool) -> Self {
        let rings = cameras.iter().map(|camera| camera.ring().clone()).collect();
        let follower = |(camera, own): (_, &crate::config::CameraConfig)| Follower {
            camera,
            every: own.every.unwrap_or(1).into(),
            offset_ns: (1e3 * own.offset_us.unwrap_or(0.0)) as i64,
            match_ns: (1e3 * own.match_us.unwrap_or(0.5e6 / config.r#loop.rate_hz)) as i64,
            spare: None,
            chosen: None,
            due_id: 0,
            misses: 0,
            is_overdue: false,
            is_early: false,
        };
        let followers =
            cameras.split_off(1).into_iter().zip(config.all_cameras().skip(1)).map(follower).collect();
        Self {
            first: cameras.remove(0),
            followers,
            rings,
            is_lockstep,
            waiting: None,
            chosen: None,
            set: FrameSet::default(),
            alarm_ns: Arc::new(u64::MAX.into()),
            now_ns: clock::now_ns,
        }
    }

    #[cfg(test)]
    pub fn with_clock(self, now_ns: fn() -> u64) -> Self {
        Self { now_ns, ..self }
    }

    pub fn rings(&self) -> Arc<[FrameRing]> {
        self.rings.clone()
    }

    /// The set of the frame that was last handed out.
    pub fn set(&self) -> FrameSet {
        self.set
    }

    fn all(&self) -> impl Iterator<Item = &dyn Camera> {
        std::iter::once(&*self.first).chain(self.followers.iter().map(|follower| &*follower.camera))
    }

    /// Returns the followers that have a frame for `first`, or `None` if one is still waited for.
    fn find_matches(&mut self, first: Candidate, now_ns: i64) -> Option<u8> {
        let (mut found, mut is_waiting, mut alarm_ns) = (0, false, u64::MAX);
        let last_id = self.chosen.map_or(0, |last| last.frame.id);
        for (follower, number) in self.followers.iter_mut().zip(1..) {
            let offer = if self.is_lockstep {
                // A slower camera is asked all the same, so that its frames keep the loop's numbers.
                let frame =
                    if let Ok(Arrival::Frame(frame)) = follower.camera.newest() { Some(frame) } else { None };
                follower.spare = frame.filter(|_| follower.is_due(first.frame.id)).map(Candidate::of);
                if follower.spare.is_some() { Offer::Frame } else { Offer::None }
            } else {
                follower.offer(first, now_ns, last_id)
            };
            match offer {
                Offer::Frame => found |= 1 << number,
                Offer::None => {}
                Offer::NotYet(limit_ns) => {
                    is_waiting = true;
                    alarm_ns = alarm_ns.min(limit_ns.map_or(u64::MAX, |ns| ns as u64));
                }
            }
        }
        self.alarm_ns.store(alarm_ns, Relaxed);
        (!is_waiting).then_some(found)
    }

    fn choose(&mut self, first: Candidate, found: u8) {
        self.chosen = Some(first);
        self.set = FrameSet::default();
        self.set.slots[0] = first.frame.slot as u8;
        for (follower, number) in self.followers.iter_mut().zip(1..) {
            follower.is_early = false;
            follower.chosen = follower.spare.take_if(|_| found >> number & 1 == 1);
            if let Some(chosen) = follower.chosen {
                self.set.slots[number] = chosen.frame.slot as u8;
                follower.due_id = first.frame.id + follower.every;
            } else {
                let is_late = follower.is_due(first.frame.id);
                follower.misses = follower.misses.saturating_add(is_late.into());
                self.set.absent |= 1 << number;
                self.set.late |= u8::from(is_late) << number;
            }
        }
    }
}

impl Camera for Cameras {
    fn device(&self) -> Device {
        let devices: Vec<_> = self.all().map(|camera| camera.device()).collect();
        joined(&devices, devices.iter().any(|device| device.simulated))
    }

    fn ring(&self) -> &FrameRing {
        &self.rings[0]
    }

    fn watch(&self) -> Option<Watch> {
        if self.followers.is_empty() {
            return self.first.watch();
        }
        let (watches, alarm_ns) =
            (self.all().map(|camera| camera.watch()).collect::<Option<Vec<_>>>()?, self.alarm_ns.clone());
        let is_alarmed = move || u64::from(clock::now_ns() > alarm_ns.load(Relaxed));
        Some(Watch::new(move || {
            watches.iter().fold(is_alarmed() << 63, |sum, watch| sum.wrapping_add(watch.read()))
        }))
    }

    fn start(&mut self) -> Result<(), DeviceError> {
        self.followers.iter_mut().try_for_each(|follower| follower.camera.start())?;
        self.first.start()
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        let mut first = match self.waiting.take() {
            Some(waiting) => waiting,
            None => match self.first.newest()? {
                Arrival::Frame(frame) => Candidate::of(frame),
                other => return Ok(other),
            },
        };
        if self.followers.is_empty() {
            self.set.slots[0] = first.frame.slot as u8;
            return Ok(Arrival::Frame(first.frame));
        }
        let now_ns = (self.now_ns)() as i64;
        // A frame that is lost is handed out at once, to be counted as torn.
        let is_lost = !self.is_lockstep && first.progress(&mut *self.first, now_ns) == Progress::Lost;
        match self.find_matches(first, now_ns).or(is_lost.then_some(0)) {
            Some(found) => {
                self.choose(first, found);
                Ok(Arrival::Frame(first.frame))
            }
            None => {
                self.waiting = Some(first);
                Ok(Arrival::Nothing)
            }
        }
    }

    /// The rows are [common rows](common_rows), of the camera that is furthest behind.
    fn progress(&mut self, frame: Frame) -> Progress {
        let Some(first) = self.chosen.as_mut().filter(|first| first.frame == frame) else {
            return self.first.progress(frame);
        };
        let now_ns = (self.now_ns)() as i64;
        let height = self.rings.iter().map(|ring| ring.format().height).max().unwrap_or(0);
        let in_common = |progress, number: usize| match progress {
            Progress::Rows(rows) => {
                Progress::Rows(common_rows(rows, self.rings[number].format().height, height).min(height - 1))
            }
            other => other,
        };
        let mut whole = in_common(first.progress(&mut *self.first, now_ns), 0);
        let mut alarm_ns = u64::MAX;
        for (follower, number) in self.followers.iter_mut().zip(1..) {
            let Some(own) = &mut follower.chosen else { continue };
            let mut progress = in_common(own.progress(&mut *follower.camera, now_ns), number);
            if let Some(wanted_ns) =
                first.whole_ns.map(|ns| ns + follower.offset_ns).filter(|_| !self.is_lockstep)
            {
                follower.is_early = own.whole_ns.is_some_and(|ns| ns < wanted_ns - follower.match_ns);
                follower.is_overdue = own.whole_ns.unwrap_or(now_ns) > wanted_ns + follower.match_ns;
                if follower.is_early {
                    // A slower camera's frames come with the set before.
                    follower.due_id = frame.id + follower.every - 1;
                }
                if follower.is_early || follower.is_overdue {
                    progress = Progress::Lost;
                } else if own.whole_ns.is_none() {
                    alarm_ns = alarm_ns.min((wanted_ns + follower.match_ns) as u64);
                }
            }
            self.set.late |= u8::from(progress == Progress::Lost) << number;
            whole = behind(whole, progress);
        }
        self.alarm_ns.store(alarm_ns, Relaxed);
        whole
    }
}

/// One name for several devices.
pub fn joined(devices: &[Device], simulated: bool) -> Device {
    let name = devices.iter().map(|device| device.name.as_str()).collect::<Vec<_>>().join(", ");
    if simulated { Device::simulated(&name) } else { Device::real(&name) }
}

/// The progress of two frames together.
fn behind(a: Progress, b: Progress) -> Progress {
    match (a, b) {
        (Progress::Lost, _) | (_, Progress::Lost) => Progress::Lost,
        (Progress::Rows(a), Progress::Rows(b)) => Progress::Rows(a.min(b)),
        (Progress::Rows(rows), _) | (_, Progress::Rows(rows)) => Progress::Rows(rows),
        (Progress::Whole(a), Progress::Whole(b)) => Progress::Whole(Stamps {
            published_ns: a.published_ns.max(b.published_ns),
            due_ns: a.due_ns.max(b.due_ns),
        }),
    }
}
