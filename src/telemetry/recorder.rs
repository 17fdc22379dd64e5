//! The thread that takes turns from a tap to the disk. The loop never waits for it.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use serde::{Deserialize, Serialize, Serializer};
use strehl_hw::clock;

use super::manifest::ARRAYS;
use super::mode_meter::ModeMeter;
use super::writer::Writer;
use super::{Notice, Provenance, Setup};
use crate::config::Config;
use crate::error::{About, Result};
use crate::formats::{make_folder, refuse_used_folder};
use crate::lock::lock;
use crate::realtime::{Record, Sampling, Tap, TapReader, whole_tap};

/// The status of a loop's recording.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecordingStatus {
    /// The folder that the recording is written to.
    #[serde(serialize_with = "as_displayed")]
    pub folder: PathBuf,
    /// Whether the recording is still being written.
    pub running: bool,
    /// How many turns have been written.
    pub written: u64,
    /// How many turns the recorder had no room for.
    pub dropped: u64,
    /// The error that stopped the recording before it was asked to stop.
    pub error: Option<String>,
}

/// Writes a path lossily. JSON cannot hold a name that is not UTF-8, and a status or a report must not fail
/// for that.
fn as_displayed<S: Serializer>(folder: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&folder.display())
}

pub struct Recorder {
    notices: Sender<Notice>,
    status: Arc<Mutex<RecordingStatus>>,
    thread: JoinHandle<()>,
}

impl Recorder {
    /// Fails unless `folder` is new or empty.
    pub fn check_folder(folder: &Path) -> Result<()> {
        refuse_used_folder(folder)
    }

    /// Starts a recorder with the settings in `setup.config.record`. It records once the returned tap is put
    /// into a loop. A `patient` tap holds up its loop rather than drop a turn.
    pub fn start(
        folder: &Path,
        setup: Arc<Setup>,
        provenance: Provenance,
        patient: bool,
    ) -> Result<(Self, Tap)> {
        Self::check_folder(folder)?;
        let (config, rate_hz) = (&setup.config.record, setup.config.r#loop.rate_hz);
        ModeMeter::of(&setup)?;
        let window = config.last_seconds.map(|seconds| (seconds * rate_hz).ceil() as usize);
        // With `record.last_seconds`, only a window of the latest turns is kept. The window can begin only at
        // a turn that carries the controller's state.
        let state_every = window.map_or(config.segment_frames, |window| (window as u64).div_ceil(16));
        let spare =
            ((config.buffer_mb << 20) / Sampling::record_bytes(&setup.plan, config.pixels)).clamp(2, 4096);
        let records = spare + window.map_or(0, |window| window + state_every as usize);
        let (tap, reader) = whole_tap(
            &setup.plan,
            Sampling { pixels: config.pixels, every: 1, state_every, records, patient },
        )?;

        // Creating these claims the folder now, although a window is written only later.
        make_folder(folder)?;
        fs::create_dir(folder.join(ARRAYS)).about(folder.display())?;
        let origin_ns = clock::now_ns();
        let writer = window.is_none().then(|| Writer::create(folder, &setup, provenance.clone(), origin_ns));
        let writer = writer.transpose().about(folder.display())?;
        let status = Arc::new(Mutex::new(RecordingStatus {
            folder: folder.into(),
            running: true,
            ..Default::default()
        }));
        let (notices, inbox) = channel();
        let mut input =
            RecorderInput { reader, inbox, changes: 0, waiting: VecDeque::new(), status: status.clone() };
        let folder = folder.to_owned();
        let work = move || {
            let outcome = match writer {
                Some(writer) => input.write_all(writer),
                None => input.write_window(window.unwrap_or(0), setup, |setup| {
                    Writer::create(&folder, setup, provenance, origin_ns)
                }),
            };
            let error = outcome.about(folder.display()).err().map(|error| error.message);
            if let Some(error) = &error {
                tracing::error!("the recording has stopped, and the loop carries on: {error}");
            }
            let mut status = lock(&input.status);
            status.running = false;
            status.error = error;
        };
        let thread = thread::Builder::new()
            .name("strehl-recorder".into())
            .spawn(work)
            .about("cannot start the recorder")?;
        Ok((Self { notices, status, thread }, tap))
    }

    /// Tells the recorder of a change. Every change that is made while the tap is in the loop must be told,
    /// in order.
    pub fn tell(&self, notice: Notice) {
        _ = self.notices.send(notice);
    }

    pub fn status(&self) -> RecordingStatus {
        lock(&self.status).clone()
    }

    /// Waits for the last turn to be written. The tap must have been dropped first.
    pub fn finish(self) -> RecordingStatus {
        drop(self.notices);
        let panicked = self.thread.join().is_err();
        let status = lock(&self.status).clone();
        RecordingStatus {
            running: false,
            error: status.error.or(panicked.then(|| "the recorder panicked".into())),
            ..status
        }
    }
}

struct RecorderInput {
    reader: TapReader,
    inbox: Receiver<Notice>,
    /// How many changes have been received.
    changes: u64,
    /// The changes that have been received but not yet written.
    waiting: VecDeque<Notice>,
    status: Arc<Mutex<RecordingStatus>>,
}

impl RecorderInput {
    /// Returns the next record, once the notice of every change made before it has been received into
    /// `waiting`.
    fn next(&mut self, idle: impl FnMut()) -> Option<Box<Record>> {
        let record = self.reader.next(idle)?;
        while self.changes < record.tick.changes {
            self.waiting.push_back(self.inbox.recv().ok()?);
            self.changes += 1;
        }
        Some(record)
    }

    fn write(&mut self, writer: &mut Writer, record: Box<Record>) -> Result<()> {
        while self.waiting.front().is_some_and(|notice| notice.applied.tick <= record.tick.number) {
            if let Some(notice) = self.waiting.pop_front() {
                writer.notice(&notice)?;
            }
        }
        writer.record(&record)?;
        let mut status = lock(&self.status);
        status.written += 1;
        status.dropped += record.dropped.map_or(0, |gap| gap.ticks);
        self.reader.recycle(record);
        Ok(())
    }

    fn write_all(&mut self, mut writer: Writer) -> Result<()> {
        // A failure while idle comes up again at the next write.
        while let Some(record) = self.next(|| _ = writer.checkpoint_if_due()) {
            self.write(&mut writer, record)?;
        }
        if let Some(dropped) = self.reader.dropped_last() {
            lock(&self.status).dropped += dropped.ticks;
            writer.gap(dropped)?;
        }
        self.inbox.try_iter().try_for_each(|notice| writer.notice(&notice))?;
        writer.finish()
    }

    /// Keeps at least the last `window` turns in memory, and writes them at a trip or at the end.
    fn write_window(
        &mut self,
        window: usize,
        mut setup: Arc<Setup>,
        create: impl FnOnce(&Setup) -> Result<Writer>,
    ) -> Result<()> {
        let record = setup.config.record.clone();
        let mut kept: VecDeque<Box<Record>> = VecDeque::new();
        while let Some(record) = self.next(|| ()) {
            let tripped = record.tick.trip.is_some() || record.dropped.is_some_and(|gap| gap.trip.is_some());
            kept.push_back(record);
            if let Some(start) =
                (1..=kept.len().saturating_sub(window)).rfind(|&start| kept[start].before.is_some())
            {
                kept.drain(..start).for_each(|record| self.reader.recycle(record));
                kept[0].dropped = None;
                let past = self
                    .waiting
                    .iter()
                    .take_while(|notice| notice.applied.tick <= kept[0].tick.number)
                    .count();
                setup = self.waiting.drain(..past).next_back().map_or(setup, |notice| notice.setup);
            }
            if tripped {
                break;
            }
        }
        let mut writer =
            create(&Setup { config: Config { record, ..setup.config.clone() }, ..Setup::clone(&setup) })?;
        kept.into_iter().try_for_each(|record| self.write(&mut writer, record))?;
        writer.finish()
    }
}
