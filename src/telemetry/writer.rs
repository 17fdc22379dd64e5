//! Writes a recording so that it can be opened at any moment.
//!
//! A segment's files count only the rows that have been checkpointed. An event or a line of the journal takes
//! one write, and the manifest is replaced by renaming. A killed process or a full disk therefore loses the
//! last moments and no more.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use strehl_hw::clock;

use super::event::{Action, Event, EventKind, Notice};
use super::journal::{JOURNAL, JOURNAL_VERSION, JournalEntry};
use super::manifest::{
    EVENTS, FORMAT, FRAME_FILES, MANIFEST, MODAL_STATE_VERSION, Manifest, ModalScalars, RIG, RecordedParts,
    Segment, StateScalars, segment_file, segment_folder,
};
use super::mode_meter::ModeMeter;
use super::row::Row;
use super::store::Store;
use super::{Provenance, Setup};
use crate::engine::{Continuity, ModalState};

use crate::error::{About, Error, Result};
use crate::formats::{ImageWriter, Sample, rewrite_own, write_new};
use crate::pipeline::ARITHMETIC_VERSION;
use crate::realtime::{Checkpoint, Dropped, Fate, PartFlags, Record, ServoState};

const CHECKPOINT_PERIOD: Duration = Duration::from_millis(250);

/// The least space that a segment takes on the disk, for the headers and the padding of its five files.
const EMPTY_SEGMENT_BYTES: usize = 5 * 2 * 2880;

pub struct Writer {
    store: Store,
    manifest: Manifest,
    journal: File,
    /// The gaps since the last segment was opened.
    gaps: Vec<Dropped>,
    /// How many bytes must still be recorded before the manifest is worth rewriting.
    manifest_due_bytes: usize,
    origin_ns: u64,
    segment_frames: u64,
    /// The event for a disturbance that was already playing at the start. It is logged first, once the first
    /// turn's number is known.
    initial_disturbance: Option<EventKind>,
    events: File,
    events_checksum: crc32fast::Hasher,
    /// The open segment's files, each with its name. They are checkpointed in this order.
    streams: Vec<(&'static str, ImageWriter)>,
    mode_meter: Option<ModeMeter>,
    segments_opened: usize,
    rows: u64,
    checkpointed: Instant,
}

impl Writer {
    /// Starts a recording in `folder`, which must hold only the empty folder for the arrays. Times will count
    /// from `origin_ns`.
    pub fn create(folder: &Path, setup: &Setup, provenance: Provenance, origin_ns: u64) -> Result<Self> {
        let (plan, mut store) = (&setup.plan, Store::new(folder.into()));
        let rig = store.rig(setup)?;
        write_new(&folder.join(RIG), rig.as_bytes())?;
        store.add_checksum(RIG, crc32fast::hash(rig.as_bytes()));
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mode_meter = ModeMeter::of(setup)?;
        let parts = setup.config.has_parts().then(|| RecordedParts::of(&setup.config, plan));
        let earlier_commands = plan.open_loop.as_ref().map(|open_loop| open_loop.earlier_commands());
        let manifest = Manifest {
            format: FORMAT.into(),
            version: if parts.is_some() || earlier_commands.is_some() { 2 } else { 1 },
            parts,
            earlier_commands,
            strehl: env!("CARGO_PKG_VERSION").into(),
            arithmetic: ARITHMETIC_VERSION,
            provenance,
            origin_unix_s: unix.as_secs_f64() - (clock::now_ns() - origin_ns) as f64 / 1e9,
            rate_hz: setup.config.r#loop.rate_hz,
            frame: plan.formats()[0],
            slopes: plan.slopes(),
            sites: Some(plan.sites()),
            actuators: plan.actuators(),
            pixels: setup.config.record.pixels,
            modes: mode_meter.as_ref().map(ModeMeter::modes),
            complete: false,
            segments: Vec::new(),
            gaps: Vec::new(),
            checksums: Default::default(),
        };
        let mut writer = Self {
            initial_disturbance: setup.disturbance.is_some().then(|| store.disturb(setup)).transpose()?,
            events: File::create_new(folder.join(EVENTS)).about(EVENTS)?,
            journal: File::create_new(folder.join(JOURNAL)).about(JOURNAL)?,
            gaps: Vec::new(),
            manifest_due_bytes: 0,
            segment_frames: setup.config.record.segment_frames,
            store,
            manifest,
            origin_ns,
            events_checksum: crc32fast::Hasher::new(),
            streams: Vec::new(),
            mode_meter,
            segments_opened: 0,
            rows: 0,
            checkpointed: Instant::now(),
        };
        writer.save_manifest(write_new)?;
        Ok(writer)
    }

    fn save_manifest(&mut self, write: fn(&Path, &[u8]) -> Result<()>) -> Result<()> {
        self.manifest.gaps.append(&mut self.gaps);
        self.manifest.checksums.append(&mut self.store.checksums);
        let text = serde_json::to_vec_pretty(&self.manifest)?;
        self.manifest_due_bytes = text.len();
        write(&self.store.folder.join(MANIFEST), &text)
    }

    /// Counts recorded bytes towards the next rewrite of the manifest. A rewrite waits until as many bytes
    /// have been recorded as the manifest holds, so all its versions together take at most about as much
    /// writing as the recording. With segments of a usual length it never has to wait.
    fn count_recorded(&mut self, bytes: usize) {
        self.manifest_due_bytes = self.manifest_due_bytes.saturating_sub(bytes);
    }

    fn log(&mut self, tick: u64, frame: u64, kinds: impl IntoIterator<Item = EventKind>) -> Result<()> {
        for kind in self.initial_disturbance.take().into_iter().chain(kinds) {
            let line = serde_json::to_string(&Event { tick, frame, kind })? + "\n";
            self.events.write_all(line.as_bytes()).about(EVENTS)?;
            self.events_checksum.update(line.as_bytes());
        }
        Ok(())
    }

    pub fn notice(&mut self, Notice { applied, action, setup }: &Notice) -> Result<()> {
        let kind = match action {
            Action::Switch(to) => EventKind::Switch { to: *to },
            Action::Set(keys) => self.store.set(setup, keys, false)?,
            Action::AdoptFlat(keys) => self.store.set(setup, keys, true)?,
            Action::Disturb => self.store.disturb(setup)?,
        };
        self.log(applied.tick, applied.frame, [kind])
    }

    pub fn gap(&mut self, dropped: Dropped) -> Result<()> {
        self.gaps.push(dropped);
        self.log(
            dropped.first_tick,
            dropped.first_frame,
            [EventKind::Gap { ticks: dropped.ticks, last_frame: dropped.last_frame }],
        )?;
        if let Some((tick, trip)) = dropped.trip {
            self.log(tick, trip.frame, [EventKind::Trip { reason: trip.reason }])?;
        }
        Ok(())
    }

    /// Adds a turn. The first turn, and each one after a gap, must carry the controller's state.
    pub fn record(&mut self, record: &Record) -> Result<()> {
        let tick = &record.tick;
        if let Some(dropped) = record.dropped {
            self.gap(dropped)?;
        }
        if let Some(checkpoint) = &record.before
            && (self.streams.is_empty() || record.dropped.is_some() || self.rows >= self.segment_frames)
        {
            let previous_rows = self.close_segment()?;
            self.open_segment(tick.number, tick.frame, checkpoint, previous_rows)?;
        }
        let discarded = matches!(tick.fate, Fate::Torn | Fate::Unanswered).then_some(EventKind::Discarded);
        self.log(
            tick.number,
            tick.frame,
            discarded.into_iter().chain(tick.trip.map(|trip| EventKind::Trip { reason: trip.reason })),
        )?;
        if tick.is_staged && self.streams.iter().all(|(name, _)| *name != "answers") {
            self.open_stream("answers", Sample::F32, &[self.manifest.actuators])?;
            self.open_stream("answered", Sample::I64, &[1])?;
            // A turn must not become readable before its answer.
            self.streams.rotate_right(2);
        }
        let (times, row) = (Row::of(tick, self.origin_ns).encode(), [self.rows as i64]);
        let modes = self.mode_meter.as_mut().map(|meter| meter.measure(record)).unwrap_or_default();
        let PartFlags { left_out, absent, late, refused } = tick.parts;
        let (parts, mut pixels, mut formats) =
            ([left_out, absent, late, refused], &record.pixels[..], self.manifest.formats().into_iter());
        let bytes = self.each_stream(|name, stream| {
            let part: &[u8] = match name {
                "times" => bytemuck::cast_slice(&times),
                "slopes" => bytemuck::cast_slice(&record.slopes),
                "flux" => bytemuck::cast_slice(&record.flux),
                "commands" => bytemuck::cast_slice(&record.sent),
                "parts" => &parts,
                // The cameras' files were opened in their order.
                _ if FRAME_FILES.contains(&name) => {
                    pixels.split_off(..formats.next().map_or(0, |format| format.bytes())).unwrap_or_default()
                }
                "modes" => bytemuck::cast_slice(&modes),
                "answers" if tick.is_staged => bytemuck::cast_slice(&record.answer),
                "answered" if tick.is_staged => bytemuck::cast_slice(&row),
                _ => return Ok(0),
            };
            stream.append(part).map(|()| part.len())
        })?;
        self.rows += 1;
        self.count_recorded(bytes.into_iter().sum());
        self.checkpoint_if_due()
    }

    /// Makes the rows that have been added readable, if the last checkpoint was long enough ago.
    pub fn checkpoint_if_due(&mut self) -> Result<()> {
        if self.checkpointed.elapsed() >= CHECKPOINT_PERIOD {
            self.checkpointed = Instant::now();
            self.each_stream(|_, stream| stream.checkpoint())?;
        }
        Ok(())
    }

    fn each_stream<T>(
        &mut self,
        mut work: impl FnMut(&'static str, &mut ImageWriter) -> Result<T>,
    ) -> Result<Vec<T>> {
        let segment = self.manifest.segments.len().saturating_sub(1);
        let named = |name: &str, error: Error| error.about(segment_file(segment, name));
        self.streams
            .iter_mut()
            .map(|(name, stream)| work(name, stream).map_err(|error| named(name, error)))
            .collect()
    }

    /// Adds a file to the open segment. `shape` is that of one row.
    fn open_stream(&mut self, name: &'static str, sample: Sample, shape: &[usize]) -> Result<()> {
        let path = segment_file(self.segments_opened - 1, name);
        let file = File::create_new(self.store.folder.join(&path)).about(&path)?;
        self.streams.push((name, ImageWriter::new(file, sample, shape).about(&path)?));
        Ok(())
    }

    fn open_segment(
        &mut self,
        first_tick: u64,
        first_frame: u64,
        Checkpoint { law, servo }: &Checkpoint,
        previous_rows: u64,
    ) -> Result<()> {
        let Manifest { slopes, actuators, pixels, .. } = self.manifest;
        let number = self.manifest.segments.len();
        let state_file = segment_file(number, "state");
        fs::create_dir(self.store.folder.join(segment_folder(number))).about(&state_file)?;
        let arrays = [&law.integrator, &servo.inputs.base, &law.sent, &servo.flat, &servo.disturbance];
        self.store.save(
            &state_file,
            Sample::F32,
            &[arrays.len(), actuators],
            &arrays.map(Vec::as_slice).concat(),
        )?;
        if let Some(rows) = self.manifest.earlier_commands {
            self.store.save(
                &segment_file(number, "earlier"),
                Sample::F32,
                &[rows, actuators],
                &law.earlier,
            )?;
        }
        let (modes, progress) = (law.modal.modes(), law.modal.progress);
        if modes > 0 {
            let file = segment_file(number, "modal-state");
            self.store.save(&file, Sample::F32, &[ModalState::ROWS, modes], &law.modal.memory)?;
        }
        let modal = (progress.continuity != Continuity::Interrupted).then_some(ModalScalars {
            version: MODAL_STATE_VERSION,
            modes,
            progress,
        });
        self.segments_opened += 1;
        if let Some(modes) = self.manifest.modes {
            self.open_stream("modes", Sample::F32, &[2, modes])?;
        }
        if self.manifest.parts.is_some() {
            self.open_stream("parts", Sample::U8, &[4])?;
        }
        self.open_stream("times", Sample::I64, &[Row::COLUMNS])?;
        for (name, length) in [("slopes", slopes), ("flux", self.manifest.sites()), ("commands", actuators)] {
            self.open_stream(name, Sample::F32, &[length])?;
        }
        for (name, frame) in FRAME_FILES.into_iter().zip(self.manifest.formats()).filter(|_| pixels) {
            self.open_stream(name, frame.pixel.into(), &[frame.height, frame.width])?;
        }
        let ServoState { mode, trip, cursor, entering, ramps_due, .. } = *servo;
        let state = StateScalars { mode, trip, cursor, entering, ramps_due };
        self.list_segment(Segment { first_tick, first_frame, rows: None, state, modal }, previous_rows)
    }

    /// Adds a segment to the journal and the manifest. Its files must already exist.
    fn list_segment(&mut self, segment: Segment, previous_rows: u64) -> Result<()> {
        let entry = JournalEntry {
            version: JOURNAL_VERSION,
            number: self.manifest.segments.len(),
            segment,
            previous_rows,
            gaps: std::mem::take(&mut self.gaps),
            checksums: std::mem::take(&mut self.store.checksums),
        };
        let line = serde_json::to_string(&entry)? + "\n";
        self.journal.write_all(line.as_bytes()).about(JOURNAL)?;
        self.manifest.add(entry);
        self.count_recorded(EMPTY_SEGMENT_BYTES);
        if self.manifest_due_bytes == 0 { self.save_manifest(rewrite_own) } else { Ok(()) }
    }

    /// Closes the open segment, and returns its number of rows. Returns zero if no segment is open.
    fn close_segment(&mut self) -> Result<u64> {
        let checksums = self.each_stream(|name, stream| Ok((name, stream.checkpoint()?)))?;
        let number = self.manifest.segments.len().saturating_sub(1);
        for (name, checksum) in checksums {
            self.store.add_checksum(&segment_file(number, name), checksum);
        }
        self.streams.clear();
        Ok(std::mem::take(&mut self.rows))
    }

    pub fn finish(mut self) -> Result<()> {
        let rows = self.close_segment()?;
        if let Some(last) = self.manifest.segments.last_mut() {
            last.rows = Some(rows);
        }
        self.store.add_checksum(EVENTS, self.events_checksum.clone().finalize());
        self.manifest.complete = true;
        self.save_manifest(rewrite_own)?;
        // No reader looks at the journal of a complete recording, so one that stays does no harm.
        _ = fs::remove_file(self.store.folder.join(JOURNAL));
        Ok(())
    }
}

impl Drop for Writer {
    /// A segment is still open here only after a failure. This saves as much of it as it can.
    fn drop(&mut self) {
        self.streams
            .iter_mut()
            .for_each(|(_, stream)| _ = stream.checkpoint().map(drop).or_else(|_| stream.salvage()));
    }
}
