//! The handle through which a running loop is operated. Any thread may use it, and none of it is on the
//! loop's path.
//!
//! A change is checked and prepared here, applied whole by the loop between two frames, and then told to the
//! recorder. One that fails at any stage changes nothing.

mod edits;
mod estimates;
mod history;
mod keeping;
mod parts;
mod resuming;
mod scenes;
mod stages;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use history::History;
use resuming::Resumer;
pub use resuming::Resuming;
use stages::AttachedStage;
use strehl_hw::{Acquisition, CameraControls, Counter, Device, DeviceError};
use strehl_sim::Panel;

use super::capture::{Capture, CaptureReader, Wanted};
use super::drivers::acquisition_of;
use super::{Answer, ModalStatus, OutsideOffload, Request, Stability, Status};
use crate::config::{Rig, key};
use crate::engine::Stager;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::lock::lock;
use crate::pipeline::Stamp;
use crate::realtime::{
    Applied, Change, Drive, Fate, Mode, Order, OrderSender, Record, Sampling, Supervision, Switch, Tick,
    Trip, tap,
};
use crate::telemetry::estimate::Estimate;
use crate::telemetry::{Action, Notice, Provenance, Recorder, RecordingStatus, Setup, Tally};

pub(super) struct HandleParts {
    pub orders: OrderSender,
    pub stager: Box<dyn Stager>,
    pub setup: Arc<Setup>,
    pub recorder: Option<Recorder>,
    pub provenance: Provenance,
    pub panel: Option<Panel>,
    /// The cameras' counters, each with its name in the status.
    pub counters: Vec<(String, Counter)>,
    pub cameras: Vec<Device>,
    pub mirrors: Vec<Device>,
    pub device_error: Arc<Mutex<Option<DeviceError>>>,
    pub drive: Drive,
    pub controls: Vec<Option<Arc<dyn CameraControls>>>,
    pub rig: Option<Rig>,
    pub mode: Mode,
    pub stop: Arc<AtomicBool>,
}

/// A handle on a running loop. Its locks are taken in the order of the fields. Only `capturing` and `stager`
/// are held for long, so that opening the loop never waits behind a capture, an upload or a disk.
pub struct LoopHandle {
    capturing: Mutex<()>,
    stager: Mutex<Box<dyn Stager>>,
    orders: Mutex<OrderSender>,
    statistics: Mutex<LoopStatistics>,
    provenance: Provenance,
    panel: Option<Panel>,
    counters: Vec<(String, Counter)>,
    cameras: Vec<Device>,
    mirrors: Vec<Device>,
    device_error: Arc<Mutex<Option<DeviceError>>>,
    paced: bool,
    drive: Drive,
    controls: Vec<Option<Arc<dyn CameraControls>>>,
    /// The rig as it was stated, whose calibration folder keeps the live values.
    rig: Option<Rig>,
    stop: Arc<AtomicBool>,
}

struct LoopStatistics {
    setup: Arc<Setup>,
    /// How many changes have led to `setup`.
    changes: u64,
    tally: Tally,
    history: History,
    /// The loop's latest known state, from a turn or from a change.
    latest: Applied,
    recorder: Option<Recorder>,
    recorded: Option<RecordingStatus>,
    /// The keys that have been changed since the last save.
    unsaved: BTreeSet<&'static str>,
    /// When each key that has been changed in this run last was.
    changed: BTreeMap<&'static str, SystemTime>,
    /// How many disturbances have been started or stopped.
    disturbances: u64,
    /// What the camera last said of itself, and the stamp of the dark that is in force.
    acquisition: Acquisition,
    dark: Stamp,
    resumer: Resumer,
    estimate: Option<Estimate>,
    stage: Option<AttachedStage>,
    /// The slow part of each mirror that is offloaded to the outside, once it is known.
    outside: Vec<OutsideOffload>,
}

impl LoopHandle {
    pub(super) const RECORDER: usize = 0;
    const SNAPSHOT: usize = 1;
    const CAPTURE: usize = 3;
    const CONSOLE: [usize; 2] = [4, 5];
    pub(super) const PUBLISHER: usize = 6;
    const ESTIMATOR: usize = 7;
    const OFFLOADER: usize = 8;

    pub(super) fn new(parts: HandleParts) -> Self {
        let (acquisition, dark) =
            (acquisition_of(parts.controls[0].as_deref()), edits::dark_stamp(&parts.setup.config));
        if let Some(warning) = dark.dark_warning(acquisition) {
            tracing::warn!("{warning}");
        }
        let statistics = LoopStatistics {
            setup: parts.setup,
            changes: 0,
            tally: Tally::default(),
            history: History::default(),
            latest: Applied { mode: parts.mode, ..Default::default() },
            recorder: parts.recorder,
            recorded: None,
            unsaved: BTreeSet::new(),
            changed: BTreeMap::new(),
            disturbances: 0,
            acquisition,
            dark,
            resumer: Resumer::default(),
            estimate: None,
            stage: None,
            outside: Vec::new(),
        };
        Self {
            capturing: Mutex::default(),
            stager: parts.stager.into(),
            orders: parts.orders.into(),
            statistics: statistics.into(),
            provenance: parts.provenance,
            panel: parts.panel,
            counters: parts.counters,
            cameras: parts.cameras,
            mirrors: parts.mirrors,
            device_error: parts.device_error,
            paced: !matches!(parts.drive, Drive::Lockstep),
            drive: parts.drive,
            controls: parts.controls,
            rig: parts.rig,
            stop: parts.stop,
        }
    }

    /// Adds these turns to the statistics, and returns the trips among them. The caller logs those, since a
    /// log can block and so must not be written under a lock.
    pub(super) fn collect(&self, ticks: impl Iterator<Item = Tick>) -> Vec<Trip> {
        let mut trips = Vec::new();
        let LoopStatistics { setup, tally, history, latest, resumer, .. } = &mut *lock(&self.statistics);
        let deadline_ns = if self.paced { setup.config.r#loop.deadline_ns() } else { u64::MAX };
        let supervision = Supervision::of(&setup.config, &setup.plan, self.drive);
        for tick in ticks {
            resumer.observe(&tick, &setup.config.trip, &supervision);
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

    /// Says that the loop has ended with its mirror at the safe shape, which no turn reports.
    pub(super) fn note_parked(&self) {
        let latest = &mut lock(&self.statistics).latest;
        (latest.mode, latest.disturbed) = (Mode::Parked, false);
    }

    pub fn setup(&self) -> Arc<Setup> {
        lock(&self.statistics).setup.clone()
    }

    /// The setup, if it is still the one that this many changes led to.
    pub fn setup_after(&self, changes: u64) -> Option<Arc<Setup>> {
        let statistics = lock(&self.statistics);
        (statistics.changes == changes).then(|| statistics.setup.clone())
    }

    pub(super) fn device_error(&self) -> Option<String> {
        lock(&self.device_error).as_ref().map(DeviceError::to_string)
    }

    pub(super) fn first_trip(&self) -> Option<Trip> {
        lock(&self.statistics).tally.first_trip
    }

    pub fn status(&self) -> Status {
        let LoopStatistics {
            setup,
            tally,
            latest,
            recorder,
            recorded,
            acquisition,
            resumer,
            estimate,
            stage,
            outside,
            ..
        } = &*lock(&self.statistics);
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
            takeovers: tally.takeovers,
            rate_hz: tally.rate_hz(),
            latency_us: tally.latency.percentiles(),
            residual: Some(last.health.residual)
                .filter(|residual| residual.is_finite() && last.sent && last.fate == Fate::Measured),
            dark_sites: last.health.dark_sites,
            saturated: last.health.saturated,
            disturbed: latest.disturbed,
            gain: config.control.gain,
            gain_limit: Stability::of(config, self.paced).gain_limit(),
            exposure_us: acquisition.exposure_us,
            camera_gain: acquisition.gain,
            flux: Some(last.health.mean_flux).filter(|flux| flux.is_finite() && last.fate == Fate::Measured),
            resuming: resumer.state(),
            resumptions: resumer.resumptions,
            estimate: estimate.clone().filter(|_| latest.mode == Mode::Closed),
            leak: config.control.leak,
            modal: setup.plan.modal.as_deref().map(ModalStatus::of),
            stage: stage.as_ref().map(AttachedStage::status),
            threshold: key::pixels::threshold
                .of_part(config.camera_names()[0])
                .number(config)
                .unwrap_or_default(),
            sensors: self.sensor_statuses(setup, tally),
            mirrors: self.mirror_statuses(setup),
            outside: outside.clone(),
            field: self
                .panel
                .iter()
                .flat_map(Panel::scores)
                .filter(|_| config.sim.science_arcsec.len() > 1)
                .map(Into::into)
                .collect(),
            strehl: score.map(Into::into),
            recording: recorder.as_ref().map(Recorder::status).or_else(|| recorded.clone()),
            // The device's error can be here before the turn that tripped has been collected.
            device_error: latest.trip.and(self.device_error()),
            camera_counts: self
                .counters
                .iter()
                .map(|(name, counter)| (name.clone(), counter.get()))
                .collect(),
        }
    }

    /// Whether a poke or a repeating disturbance is playing.
    pub fn is_playing_for_ever(&self) -> bool {
        let repeats =
            self.setup().disturbance.as_ref().is_some_and(|played| played.repeat && !played.is_zero());
        repeats && self.status().disturbed
    }

    /// Does what is asked, and waits until the loop has taken the change.
    pub fn request(&self, request: &Request) -> Result<Answer> {
        if let Some(switch) = request.switch() {
            let answer = Answer::of(self.as_operator(switch, || self.switch(switch))?);
            let warning = (switch == Switch::Close && self.status().disturbed)
                .then(|| "a disturbance is on the mirror; `strehl ctl play --stop` ends it".into());
            return Ok(Answer { warning, ..answer });
        }
        let with_recording = |applied| Answer { recording: self.status().recording, ..Answer::of(applied) };
        match *request {
            Request::OpenIfClosed => self.as_operator(Switch::Open, || self.open_if_closed()).map(Answer::of),
            Request::AdoptFlat { over } => self.adopt_flat(over),
            Request::RenewScene => self.renew_scene(true),
            Request::Save => self.save(),
            Request::Restore { ref folder } => self.restore(folder.as_deref()),
            Request::Record { ref folder, pixels, last_seconds } => {
                let pixels = pixels.map(|pixels| (key::record::pixels.name, pixels.into()));
                let window = last_seconds.map(|seconds| (key::record::last_seconds.name, seconds.into()));
                self.record(folder, pixels.into_iter().chain(window).collect()).map(with_recording)
            }
            Request::StopRecording => self.stop_recording().map(with_recording),
            _ => self.edit(request),
        }
    }

    /// Has the loop apply a change, and tells the recorder. `setup` is the one that the change leads to, if
    /// it differs.
    fn change(
        &self,
        orders: &mut OrderSender,
        change: Change,
        action: Action,
        setup: Option<Setup>,
    ) -> Result<Applied> {
        let applied = orders.send(Order::Change(change))?;
        let mut statistics = lock(&self.statistics);
        if let Some(setup) = setup {
            statistics.setup = Arc::new(setup);
        }
        statistics.changes = applied.changes;
        statistics.disturbances += u64::from(matches!(action, Action::Disturb));
        if applied.tick >= statistics.latest.tick {
            statistics.latest = applied;
        }
        if let Some(recorder) = &statistics.recorder {
            recorder.tell(Notice { applied, action, setup: statistics.setup.clone() });
        }
        Ok(applied)
    }

    fn switch(&self, switch: Switch) -> Result<Applied> {
        self.change(&mut lock(&self.orders), Change::Switch(switch), Action::Switch(switch), None)
    }

    /// Opens a closed loop, and leaves any other as it is. Holding `orders` keeps out every change of state
    /// but a trip, and a tripped loop refuses to open.
    fn open_if_closed(&self) -> Result<Applied> {
        let mut orders = lock(&self.orders);
        let latest = lock(&self.statistics).latest;
        if latest.mode != Mode::Closed {
            return Ok(latest);
        }
        self.change(&mut orders, Change::Switch(Switch::Open), Action::Switch(Switch::Open), None)
    }

    /// Waits for the next frame, and returns it with its slopes and its command.
    pub fn snapshot(&self) -> Result<Box<Record>> {
        let (_stager, setup) = (lock(&self.stager), self.setup());
        let (tap, mut reader) = tap(
            &setup.plan,
            Sampling { pixels: true, every: 1, state_every: 1, records: 3, patient: false },
        )?;
        lock(&self.orders).send(Order::Tap(Self::SNAPSHOT, Some(tap)))?;
        let limit = Instant::now() + Duration::from_secs(1) + 2 * setup.config.r#loop.period();
        let detach = || _ = lock(&self.orders).send(Order::Tap(Self::SNAPSHOT, None));
        let detach_if_overdue = || {
            if Instant::now() > limit {
                detach();
            }
        };
        let mut records = std::iter::from_fn(|| reader.next(detach_if_overdue));
        let record = records.find(|record| record.tick.fate == Fate::Measured);
        detach();
        record.ok_or_else(|| Error::from_refusal("no frame came to take a snapshot of"))
    }

    /// Captures the next frames that the loop measures, with none left out. Captures take turns, and hold up
    /// nothing else. A capture ends early, with an error, once `abandoned` returns true.
    pub fn capture(&self, wanted: Wanted, abandoned: impl Fn() -> bool) -> Result<Capture> {
        let _capturing = lock(&self.capturing);
        self.capture_at(Self::CAPTURE, wanted, abandoned)
    }

    fn capture_at(&self, socket: usize, wanted: Wanted, abandoned: impl Fn() -> bool) -> Result<Capture> {
        let setup = self.setup();
        let mut capture = Capture::with_room(wanted, &setup.plan)?;
        let (tap, reader) = tap(&setup.plan, wanted.sampling(&setup.plan, self.paced))?;
        lock(&self.orders).send(Order::Tap(socket, Some(tap)))?;
        let mut capture_reader = CaptureReader::new(reader, setup.config.r#loop.period());
        let filled = capture.fill(wanted, |see| {
            ensure!(kind = Interrupted, !abandoned(), "the capture was abandoned");
            capture_reader.next(see)
        });
        // A patient tap stops waiting for room once its reader is gone.
        drop(capture_reader);
        _ = lock(&self.orders).send(Order::Tap(socket, None));
        filled.map(|()| capture)
    }

    /// Starts a recording. `values` may set keys of `[record]` for it.
    fn record(&self, folder: &Path, values: Vec<(&str, toml::Value)>) -> Result<Applied> {
        let _stager = lock(&self.stager);
        if let Some(status) = self.status().recording.filter(|status| status.running) {
            return Err(Error::of(
                ErrorKind::Refused,
                format!("the loop is already recording, into {}", status.folder.display()),
            )
            .help("stop that first"));
        }
        self.detach_recorder()?;
        let setup = self.setup();
        let setup = Arc::new(Setup { config: setup.config.with_values(values)?, ..Setup::clone(&setup) });
        let (recorder, tap) = Recorder::start(folder, setup, self.provenance.clone(), !self.paced)?;
        let mut orders = lock(&self.orders);
        let applied = orders.send(Order::Tap(Self::RECORDER, Some(tap)))?;
        lock(&self.statistics).recorder = Some(recorder);
        Ok(applied)
    }

    fn detach_recorder(&self) -> Result<Applied> {
        let mut orders = lock(&self.orders);
        let applied = orders.send(Order::Tap(Self::RECORDER, None))?;
        let recorder = lock(&self.statistics).recorder.take();
        drop(orders);
        self.finish(recorder);
        Ok(applied)
    }

    fn stop_recording(&self) -> Result<Applied> {
        let _stager = lock(&self.stager);
        ensure!(kind = Refused, lock(&self.statistics).recorder.is_some(), "the loop is not recording");
        self.detach_recorder()
    }

    /// Finishes the recording, if there is one. Call it once the loop has ended.
    pub(super) fn end_recording(&self) {
        let _orders = lock(&self.orders);
        let recorder = lock(&self.statistics).recorder.take();
        self.finish(recorder);
    }

    fn finish(&self, recorder: Option<Recorder>) {
        if let Some(status) = recorder.map(Recorder::finish) {
            lock(&self.statistics).recorded = Some(status);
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
