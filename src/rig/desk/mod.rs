//! Where a running loop is operated from. Any thread may use it, and none of it is on the loop's path.
//!
//! A change is checked and prepared here, applied whole by the loop between two frames, and then told
//! to the recorder. One that fails at any stage changes nothing.

mod history;
mod view;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use history::History;
use serde::{Deserialize, Serialize};
use strehl_hw::{Counter, DeviceError};
use strehl_sim::{Panel, Score};

use super::Stability;
use super::capture::{Capture, Follower, Wanted};
use crate::engine::Stager;
use crate::error::{Error, Result, ensure};
use crate::lock::lock;
use crate::realtime::{
    Applied, Change, Disturbance, Fate, Mode, Order, OrderSender, Record, Sampling, Switch, Tick, Trip, tap,
};
use crate::telemetry::{
    Action, Counts, Notice, Percentiles, Provenance, Recorder, RecordingStatus, Setup, Tally,
};

/// A loop as it is now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub state: Mode,
    /// Until a reset.
    pub trip: Option<Trip>,
    pub engine: String,
    pub engine_detail: String,
    pub camera: String,
    pub mirror: String,
    /// The last frame's id.
    pub frame: u64,
    /// Frames taken.
    pub frames: u64,
    pub counts: Counts,
    /// The rate at which they have really come.
    pub rate_hz: Option<f64>,
    pub latency_us: Percentiles,
    /// Of the last frame: the rms slope, the sites without light, and the actuators at a limit.
    pub residual: Option<f32>,
    pub dark_sites: u32,
    pub saturated: u32,
    /// Whether a poke or a disturbance is playing, or is still on the mirror.
    #[serde(default)]
    pub disturbed: bool,
    pub gain: f64,
    /// The gain above which the loop oscillates, by theory.
    #[serde(default)]
    pub gain_limit: f64,
    pub leak: f64,
    pub threshold: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strehl: Option<Strehl>,
    pub recording: Option<RecordingStatus>,
    /// What a device said was wrong.
    #[serde(default)]
    pub device_error: Option<String>,
    /// What the camera's driver counts, such as lost packets.
    #[serde(default)]
    pub camera_counts: BTreeMap<String, u64>,
}

/// From a simulator's true wavefront: without the mirror, with it, and with it just now.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Strehl {
    pub open: f64,
    pub closed: f64,
    pub latest: f64,
    pub open_rms_nm: f64,
    pub closed_rms_nm: f64,
}

impl From<Score> for Strehl {
    fn from(Score { open, closed, latest, open_rms_nm, closed_rms_nm, .. }: Score) -> Self {
        Self { open, closed, latest, open_rms_nm, closed_rms_nm }
    }
}

pub(super) struct Parts {
    pub line: OrderSender,
    pub stager: Box<dyn Stager>,
    pub setup: Arc<Setup>,
    pub recorder: Option<Recorder>,
    pub provenance: Provenance,
    pub panel: Option<Panel>,
    pub counters: Vec<Counter>,
    pub complaint: Arc<Mutex<Option<DeviceError>>>,
    pub paced: bool,
    pub stability: Stability,
    pub mode: Mode,
    pub stop: Arc<AtomicBool>,
}

/// The locks are taken in the order of the fields. Only `capturing` and `workshop` are held for long,
/// so that opening the loop never waits behind a capture, an upload or a disk.
pub struct Desk {
    capturing: Mutex<()>,
    workshop: Mutex<Box<dyn Stager>>,
    line: Mutex<OrderSender>,
    books: Mutex<Books>,
    provenance: Provenance,
    panel: Option<Panel>,
    counters: Vec<Counter>,
    complaint: Arc<Mutex<Option<DeviceError>>>,
    paced: bool,
    stability: Stability,
    stop: Arc<AtomicBool>,
}

struct Books {
    setup: Arc<Setup>,
    /// How many changes have led to it.
    changes: u64,
    tally: Tally,
    history: History,
    /// The latest word on the state, from a turn or from a change.
    latest: Applied,
    recorder: Option<Recorder>,
    recorded: Option<RecordingStatus>,
}

impl Desk {
    pub(super) const RECORDER: usize = 0;
    const SNAPSHOT: usize = 1;
    const CAPTURE: usize = 3;
    const CONSOLE: [usize; 2] = [4, 5];
    pub(super) const PUBLISHER: usize = 6;

    pub(super) fn new(parts: Parts) -> Self {
        let books = Books {
            setup: parts.setup,
            changes: 0,
            tally: Tally::default(),
            history: History::default(),
            latest: Applied { mode: parts.mode, ..Default::default() },
            recorder: parts.recorder,
            recorded: None,
        };
        Self {
            capturing: Mutex::default(),
            workshop: parts.stager.into(),
            line: parts.line.into(),
            books: books.into(),
            provenance: parts.provenance,
            panel: parts.panel,
            counters: parts.counters,
            complaint: parts.complaint,
            paced: parts.paced,
            stability: parts.stability,
            stop: parts.stop,
        }
    }

    /// Returns the trips among them. Nothing is logged under a lock, since a log can block.
    pub(super) fn collect(&self, ticks: impl Iterator<Item = Tick>) -> Vec<Trip> {
        let mut trips = Vec::new();
        let Books { setup, tally, history, latest, .. } = &mut *lock(&self.books);
        let deadline_ns = if self.paced { setup.config.r#loop.deadline_ns() } else { u64::MAX };
        for tick in ticks {
            tally.add(&tick, deadline_ns);
            history.add(&tick);
            if tick.number >= latest.tick {
                let (mode, trip) = tick.after;
                let (frame, disturbed) = (tick.frame + 1, tick.disturbed);
                *latest =
                    Applied { tick: tick.number + 1, frame, changes: tick.changes, mode, trip, disturbed };
            }
            trips.extend(tick.trip);
        }
        trips
    }

    pub fn setup(&self) -> Arc<Setup> {
        lock(&self.books).setup.clone()
    }

    /// The setup, if it is still the one that this many changes led to.
    pub fn setup_after(&self, changes: u64) -> Option<Arc<Setup>> {
        let books = lock(&self.books);
        (books.changes == changes).then(|| books.setup.clone())
    }

    pub(super) fn complaint(&self) -> Option<String> {
        lock(&self.complaint).as_ref().map(DeviceError::to_string)
    }

    pub(super) fn first_trip(&self) -> Option<Trip> {
        lock(&self.books).tally.first_trip
    }

    pub fn status(&self) -> Status {
        let Books { setup, tally, latest, recorder, recorded, .. } = &*lock(&self.books);
        let (config, last) = (&setup.config, tally.last.unwrap_or_default());
        let score = self.panel.as_ref().and_then(Panel::score);
        Status {
            state: latest.mode,
            trip: latest.trip,
            engine: self.provenance.engine.kind.clone(),
            engine_detail: self.provenance.engine.detail.clone(),
            camera: self.provenance.camera.clone(),
            mirror: self.provenance.mirror.clone(),
            frame: last.frame,
            frames: tally.counts.taken(),
            counts: tally.counts,
            rate_hz: tally.rate_hz(),
            latency_us: tally.latency.percentiles(),
            residual: Some(last.health.residual)
                .filter(|residual| residual.is_finite() && last.sent && last.fate == Fate::Measured),
            dark_sites: last.health.dark_sites,
            saturated: last.health.saturated,
            disturbed: latest.disturbed,
            gain: config.control.gain,
            gain_limit: self.stability.gain_limit(),
            leak: config.control.leak,
            threshold: config.pixels.threshold,
            strehl: score.map(Into::into),
            recording: recorder.as_ref().map(Recorder::status).or_else(|| recorded.clone()),
            // The complaint can be here before the turn that tripped has been collected.
            device_error: latest.trip.and(self.complaint()),
            camera_counts: self
                .counters
                .iter()
                .map(|counter| (counter.name().into(), counter.get()))
                .collect(),
        }
    }

    /// What is wrong with the gain in force, by theory.
    pub fn gain_warning(&self) -> Option<String> {
        self.stability.warning(self.setup().config.control.gain)
    }

    /// `setup` is the one that the change leaves, if it differs.
    fn change(
        &self,
        line: &mut OrderSender,
        change: Change,
        action: Action,
        setup: Option<Setup>,
    ) -> Result<Applied> {
        let applied = line.send(Order::Change(change))?;
        let mut books = lock(&self.books);
        (books.setup, books.changes) = (setup.map_or(books.setup.clone(), Arc::new), applied.changes);
        if applied.tick >= books.latest.tick {
            books.latest = applied;
        }
        books.recorder.iter().for_each(|recorder| {
            recorder.tell(Notice { applied, action: action.clone(), setup: books.setup.clone() })
        });
        Ok(applied)
    }

    pub fn switch(&self, switch: Switch) -> Result<Applied> {
        self.change(&mut lock(&self.line), Change::Switch(switch), Action::Switch(switch), None)
    }

    /// Opens a closed loop, and leaves any other as it is. Holding the line keeps out every change of state
    /// but a trip, and a tripped loop refuses to open.
    pub fn open_if_closed(&self) -> Result<Applied> {
        let mut line = lock(&self.line);
        let latest = lock(&self.books).latest;
        if latest.mode != Mode::Closed {
            return Ok(latest);
        }
        self.change(&mut line, Change::Switch(Switch::Open), Action::Switch(Switch::Open), None)
    }

    /// Gives keys of the rig new values, all in the same frame.
    pub fn set(&self, values: &[(String, toml::Value)]) -> Result<Applied> {
        ensure!(!values.is_empty(), "there is nothing to set");
        let (mut stager, setup) = (lock(&self.workshop), self.setup());
        let keys: Vec<&str> = values.iter().map(|(key, _)| key.as_str()).collect();
        let config =
            setup.config.with_values(values.iter().map(|(key, value)| (key.as_str(), value.clone())))?;
        let plan = setup.plan.revised(&config, &keys, None)?;
        if self.provenance.mirror_is_real {
            crate::realtime::Guard::require_explicit(&plan.mirror().limits)?;
        }
        if keys.contains(&"control.matrix") {
            plan.report_rounding();
        }
        let change = Change::Plan(plan.clone(), stager.stage(&plan)?);
        let action = Action::Set(keys.iter().filter_map(|key| crate::config::Key::named(key)).collect());
        let applied = self.change(
            &mut lock(&self.line),
            change,
            action,
            Some(Setup { config, plan, disturbance: setup.disturbance.clone() }),
        )?;
        stager.adopted();
        Ok(applied)
    }

    /// Plays a disturbance in place of the present one. With none, that ramps away.
    pub fn disturb(&self, make: impl FnOnce(&Setup) -> Result<Option<Disturbance>>) -> Result<Applied> {
        let (_workshop, setup) = (lock(&self.workshop), self.setup());
        let disturbance = make(&setup)?.map(Arc::new);
        disturbance.iter().try_for_each(|disturbance| disturbance.check(&setup.plan.mirror().limits))?;
        self.change(
            &mut lock(&self.line),
            Change::Disturb(disturbance.clone()),
            Action::Disturb,
            Some(Setup { disturbance, ..Setup::clone(&setup) }),
        )
    }

    /// The next frame, with its slopes and its command.
    pub fn snapshot(&self) -> Result<Box<Record>> {
        let (_workshop, setup) = (lock(&self.workshop), self.setup());
        let (tap, mut reader) = tap(
            &setup.plan,
            Sampling { pixels: true, every: 1, state_every: 1, records: 3, patient: false },
        )?;
        lock(&self.line).send(Order::Tap(Self::SNAPSHOT, Some(tap)))?;
        let limit = Instant::now() + Duration::from_secs(1) + 2 * setup.config.r#loop.period();
        let detach = || _ = lock(&self.line).send(Order::Tap(Self::SNAPSHOT, None));
        let mut records =
            std::iter::from_fn(|| reader.next(|| (Instant::now() > limit).then(detach).unwrap_or(())));
        let record = records.find(|record| record.tick.fate == Fate::Measured);
        detach();
        record.ok_or_else(|| Error::new("no frame came to take a snapshot of"))
    }

    /// The next frames that the loop measures, all of them. Captures take turns, and hold up nothing
    /// else. One ends early, with an error, once `abandoned` says so.
    pub fn capture(&self, wanted: Wanted, abandoned: impl Fn() -> bool) -> Result<Capture> {
        let (_capturing, setup) = (lock(&self.capturing), self.setup());
        let mut capture = Capture::with_room(wanted, &setup.plan)?;
        let (tap, reader) = tap(&setup.plan, wanted.sampling(&setup.plan, self.paced))?;
        lock(&self.line).send(Order::Tap(Self::CAPTURE, Some(tap)))?;
        let mut follower = Follower::new(reader, setup.config.r#loop.period());
        let filled = capture.fill(wanted, |see| {
            ensure!(!abandoned(), "the capture was abandoned");
            follower.next(see)
        });
        // A patient tap stops waiting for room once its reader is gone.
        drop(follower);
        _ = lock(&self.line).send(Order::Tap(Self::CAPTURE, None));
        filled.map(|()| capture)
    }

    /// Starts a recording. `values` may set keys of `[record]` for it.
    pub fn record(&self, folder: &Path, values: Vec<(&str, toml::Value)>) -> Result<Applied> {
        let _workshop = lock(&self.workshop);
        if let Some(status) = self.status().recording.filter(|status| status.running) {
            return Err(Error::new(format!(
                "the loop is already recording, into {}",
                status.folder.display()
            ))
            .help("stop that first"));
        }
        self.detach_recorder()?;
        let setup = self.setup();
        let setup = Arc::new(Setup { config: setup.config.with_values(values)?, ..Setup::clone(&setup) });
        let (recorder, tap) = Recorder::start(folder, setup, self.provenance.clone(), !self.paced)?;
        let mut line = lock(&self.line);
        let applied = line.send(Order::Tap(Self::RECORDER, Some(tap)))?;
        lock(&self.books).recorder = Some(recorder);
        Ok(applied)
    }

    fn detach_recorder(&self) -> Result<Applied> {
        let mut line = lock(&self.line);
        let applied = line.send(Order::Tap(Self::RECORDER, None))?;
        let recorder = lock(&self.books).recorder.take();
        drop(line);
        self.finish(recorder);
        Ok(applied)
    }

    pub fn stop_recording(&self) -> Result<Applied> {
        let _workshop = lock(&self.workshop);
        ensure!(lock(&self.books).recorder.is_some(), "the loop is not recording");
        self.detach_recorder()
    }

    /// Once the loop has ended.
    pub(super) fn end_recording(&self) {
        let (_line, recorder) = (lock(&self.line), lock(&self.books).recorder.take());
        self.finish(recorder);
    }

    fn finish(&self, recorder: Option<Recorder>) {
        if let Some(status) = recorder.map(Recorder::finish) {
            lock(&self.books).recorded = Some(status);
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Asks the loop to park the mirror and end.
    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
