//! Opens a recording, and streams its segments.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::event::Event;
use super::journal::JOURNAL;
use super::manifest::{
    ARRAYS, EVENTS, FORMAT, FRAME_FILES, MANIFEST, MODAL_STATE_VERSION, Manifest, ModalScalars, RIG,
    StateScalars, VERSIONS, segment_file, segment_folder,
};
use super::row::Row;
use crate::config::{Config, Origin, Rig, checksum, path_text};
use crate::engine::{LawInputs, LawState, ModalState};
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::formats::{ImageReader, read_any_version, shape_text};
use crate::pipeline::{Geometry, Plan, Supplied};
use crate::realtime::{Checkpoint, PartFlags, ServoState};

pub struct RecordingReader {
    pub folder: PathBuf,
    pub manifest: Manifest,
}

/// One turn of a segment.
pub struct SegmentTurn<'a> {
    pub row: Row,
    pub parts: PartFlags,
    pub slopes: &'a [f32],
    pub flux: &'a [f32],
    /// The mirror's shape after the turn.
    pub command: &'a [f32],
}

struct SegmentFile {
    name: PathBuf,
    reader: ImageReader,
}

/// The turns of one segment, in order.
pub struct Turns {
    /// The files of the times, slopes, flux and commands, in that order.
    streams: Vec<SegmentFile>,
    parts: Option<SegmentFile>,
    values: [Vec<f32>; 3],
    next_tick: u64,
    /// The number of turns that have not been read yet.
    pub left: u64,
}

/// The answers of a stage in one segment, in order.
pub struct Answers {
    /// The segment's rows that have an answer.
    rows: VecDeque<u64>,
    file: SegmentFile,
    answer: Vec<f32>,
}

impl Answers {
    /// The answer that a row used, if it used one. Every row must be asked for, in order.
    pub fn of_row(&mut self, row: u64) -> Result<Option<&[f32]>> {
        if self.rows.pop_front_if(|next| *next == row).is_none() {
            return Ok(None);
        }
        self.file.reader.read(&mut self.answer, |value| value as f32).about(self.file.name.display())?;
        Ok(Some(&self.answer))
    }
}

impl RecordingReader {
    /// Whether this folder is a recording, or what is left of one.
    pub fn is_in(folder: &Path) -> bool {
        [MANIFEST, EVENTS].iter().any(|name| folder.join(name).exists())
    }

    /// Opens a recording. Fails if the manifest has lost a segment.
    pub fn open(folder: &Path) -> Result<Self> {
        let recording = Self::open_unchecked(folder)?;
        recording.lost_segment().map_or(Ok(recording), |damage| Err(Error::of(ErrorKind::Damaged, damage)))
    }

    /// Opens a recording even if its manifest has lost a segment. The caller must check
    /// [`lost_segment`](Self::lost_segment).
    pub fn open_unchecked(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        ensure!(path.is_file(), "{} is not a recording: it has no {MANIFEST}", folder.display());
        // The journal is opened first, since a recording that ends removes it after its last manifest.
        let journal_path = folder.join(JOURNAL);
        let journal = match File::open(&journal_path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => None,
            journal => Some(journal.about(journal_path.display())?),
        };
        let read = || {
            let manifest: Manifest = read_any_version(&path, FORMAT, VERSIONS)?;
            manifest.formats().into_iter().try_for_each(Geometry::check_format)?;
            let Manifest { slopes, actuators, rate_hz, .. } = manifest;
            ensure!(
                (2..=131_072).contains(&slopes) && (1..=65_536).contains(&actuators) && rate_hz > 0.0,
                "no loop has {slopes} slopes and {actuators} actuators at {rate_hz} Hz"
            );
            ensure!(
                (1..=slopes).contains(&manifest.sites()),
                "no loop has {slopes} slopes from {} sites",
                manifest.sites()
            );
            ensure!(
                manifest.has_sound_parts(),
                "its sensors and mirrors do not add up to its slopes and actuators"
            );
            Ok::<_, Error>(manifest)
        };
        let mut manifest = read().about(path.display())?;
        if let Some(journal) = journal.filter(|_| !manifest.complete) {
            manifest.catch_up(journal).about(journal_path.display())?;
        }
        let rows = manifest.segments.iter().filter_map(|segment| segment.rows).fold(0, u64::saturating_add);
        ensure!(i64::try_from(rows).is_ok(), "{} is damaged: no recording has so many rows", path.display());
        Ok(Self { folder: folder.into(), manifest })
    }

    /// Returns a description of the damage if the checksums or the folder show more segments than the
    /// manifest lists.
    pub fn lost_segment(&self) -> Option<String> {
        let next = segment_folder(self.manifest.segments.len());
        let has_checksums = self.manifest.checksums.keys().any(|name| name.starts_with(&next));
        // A recording that has not ended makes a segment's folder before it lists it.
        let has_folder = self.manifest.complete && self.folder.join(&next).exists();
        (has_checksums || has_folder)
            .then(|| format!("{} is damaged: it has lost a segment", self.folder.join(MANIFEST).display()))
    }

    /// Checks the files whose names start with `prefix`, and describes the first that fails its checksum.
    /// Unfinished files have no checksum, and are not checked.
    pub fn first_damaged(&self, prefix: &str) -> Option<String> {
        let files = self
            .manifest
            .checksums
            .range(prefix.to_owned()..)
            .take_while(|(name, _)| name.starts_with(prefix));
        files.into_iter().find_map(|(name, recorded)| {
            let cause = match checksum(&self.folder.join(name)) {
                Ok(found) if found == *recorded => return None,
                Ok(found) => format!("its checksum is {found}, and the manifest says {recorded}"),
                Err(cause) => format!("it cannot be read: {cause}"),
            };
            Some(format!("{} is damaged: {cause}", self.folder.join(name).display()))
        })
    }

    /// Reads the rig as it was before the first turn.
    pub fn config(&self) -> Result<Config> {
        Ok(Rig::read(&Origin::File(self.folder.join(RIG)), &[])?.config)
    }

    /// Loads the plan of the recording's rig, or of one made from it. It has nothing yet beyond the integrator.
    pub fn plan(&self, config: &Config) -> Result<Plan> {
        let (formats, mirrors) = (self.manifest.formats(), self.manifest.parts().mirrors);
        ensure!(
            (formats.len(), mirrors.len()) == (config.camera_names().len(), config.mirror_names().len()),
            "the rig does not have the cameras and the mirrors that were recorded"
        );
        let supplied: Vec<_> = mirrors
            .iter()
            .map(|mirror| Supplied { actuators: Some(mirror.actuators), ..Default::default() })
            .collect();
        let plan = Plan::load_parts(config, &formats, &supplied)?;
        ensure!(
            plan.slopes() == self.manifest.slopes,
            "the rig has {} slopes, but {} were recorded",
            plan.slopes(),
            self.manifest.slopes
        );
        Ok(plan)
    }

    /// Returns a value of a `set` event. If the value names an array of the recording, it is replaced by that
    /// file's whole path.
    pub fn locate(&self, value: &toml::Value) -> toml::Value {
        match value.as_str().filter(|name| name.starts_with(ARRAYS)) {
            Some(name) => path_text::encode(&self.folder.join(name)).into(),
            None => value.clone(),
        }
    }

    /// Reads the events in the order in which they were written. In an unfinished recording, a last line that
    /// was cut short is left out.
    pub fn events(&self) -> Result<impl Iterator<Item = Result<Event>> + use<>> {
        let path = self.folder.join(EVENTS);
        let mut lines = BufReader::new(File::open(&path).about(path.display())?).lines().zip(1..).peekable();
        let complete = self.manifest.complete;
        Ok(std::iter::from_fn(move || {
            let (line, number) = lines.next()?;
            let event = line.map_err(Error::from).and_then(|line| Ok(serde_json::from_str(&line)?));
            (event.is_ok() || complete || lines.peek().is_some())
                .then(|| event.about(format_args!("{}, line {number}", path.display())))
        }))
    }

    /// Opens one of a segment's files. Its shape after the first axis must be `item`.
    fn stream(&self, segment: usize, name: &str, item: &[usize]) -> Result<SegmentFile> {
        let has_row_per_turn = !["state", "earlier", "modal-state", "answers", "answered"].contains(&name);
        let name = self.folder.join(segment_file(segment, name));
        let reader = ImageReader::open(&name).about(name.display())?;
        let (shape, rows) = (reader.shape(), self.manifest.segments[segment].rows);
        ensure!(
            shape[1..] == *item,
            "{} is {}, but should be n x {}",
            name.display(),
            shape_text(shape),
            shape_text(item)
        );
        ensure!(
            !has_row_per_turn || rows.is_none_or(|rows| rows == shape[0] as u64),
            "{} has {} rows, and the manifest says {}",
            name.display(),
            shape[0],
            rows.unwrap_or(0)
        );
        Ok(SegmentFile { name, reader })
    }

    /// Opens one of a segment's files, and returns the reader and the file's path.
    pub fn rows(&self, segment: usize, name: &str, item: &[usize]) -> Result<(ImageReader, PathBuf)> {
        self.stream(segment, name, item).map(|SegmentFile { name, reader }| (reader, name))
    }

    /// Opens a segment's `frames.fits`.
    pub fn frames(&self, segment: usize) -> Result<ImageReader> {
        self.frames_of(segment, 0)
    }

    /// Opens a segment's frames of any camera.
    pub fn frames_of(&self, segment: usize, camera: usize) -> Result<ImageReader> {
        let format = self.manifest.formats()[camera];
        let SegmentFile { name, reader } =
            self.stream(segment, FRAME_FILES[camera], &[format.height, format.width])?;
        ensure!(
            reader.pixel_type() == format.pixel,
            "{} does not hold {:?} pixels",
            name.display(),
            format.pixel
        );
        Ok(reader)
    }

    /// Opens a segment's turns. Returns `None` for an unfinished segment that has no turn yet.
    pub fn turns(&self, segment: usize) -> Result<Option<Turns>> {
        let Manifest { slopes, actuators, pixels, .. } = self.manifest;
        let sites = self.manifest.sites();
        let open = || {
            let sizes =
                [("times", Row::COLUMNS), ("slopes", slopes), ("flux", sites), ("commands", actuators)];
            let streams = sizes
                .iter()
                .map(|&(name, size)| self.stream(segment, name, &[size]))
                .collect::<Result<Vec<_>>>()?;
            let cameras = (0..self.manifest.formats().len()).filter(|_| pixels);
            let frames = cameras.map(|camera| self.frames_of(segment, camera)).collect::<Result<Vec<_>>>()?;
            let parts =
                self.manifest.parts.is_some().then(|| self.stream(segment, "parts", &[4])).transpose()?;
            // The files of an unfinished segment can be a checkpoint apart.
            let left = streams
                .iter()
                .chain(&parts)
                .map(|stream| &stream.reader)
                .chain(&frames)
                .map(|reader| reader.shape()[0] as u64)
                .min();
            let (values, next_tick) = (
                [slopes, sites, actuators].map(|size| vec![0.0; size]),
                self.manifest.segments[segment].first_tick,
            );
            Ok::<_, Error>(Turns { streams, parts, values, next_tick, left: left.unwrap_or(0) })
        };
        match open() {
            Err(error)
                if self.manifest.segments[segment].rows.is_none()
                    && error.message.ends_with(ImageReader::EMPTY) =>
            {
                Ok(None)
            }
            turns => turns.map(Some),
        }
    }

    /// Reads the controller's state before a segment's first turn.
    pub fn checkpoint(&self, segment: usize) -> Result<Checkpoint> {
        let SegmentFile { name, mut reader } = self.stream(segment, "state", &[self.manifest.actuators])?;
        let mut arrays = [(); 5].map(|()| vec![0.0; self.manifest.actuators]);
        ensure!(reader.shape()[0] == arrays.len(), "{} does not have {} rows", name.display(), arrays.len());
        arrays
            .iter_mut()
            .try_for_each(|array| reader.read(array, |value| value as f32))
            .about(name.display())?;
        let [integrator, base, sent, flat, disturbance] = arrays;
        let StateScalars { mode, trip, cursor, entering, ramps_due } = self.manifest.segments[segment].state;
        let inputs = LawInputs::at(&base, false);
        let mut earlier = Vec::new();
        if let Some(rows) = self.manifest.earlier_commands {
            let SegmentFile { name, reader } = self.stream(segment, "earlier", &[self.manifest.actuators])?;
            ensure!(reader.shape()[0] == rows, "{} does not have {rows} rows", name.display());
            earlier = reader.read_all(|value| value as f32).about(name.display())?;
        }
        let servo = ServoState { inputs, flat, disturbance, cursor, mode, trip, entering, ramps_due };
        Ok(Checkpoint {
            law: LawState { integrator, sent, earlier, modal: self.modal_state(segment)? },
            servo,
        })
    }

    fn modal_state(&self, segment: usize) -> Result<ModalState> {
        let mut state = ModalState::default();
        let Some(ModalScalars { version, modes, progress }) = self.manifest.segments[segment].modal else {
            state.interrupt();
            return Ok(state);
        };
        ensure!(
            version == MODAL_STATE_VERSION,
            "the modal law's state has version {version}, and this strehl reads version {MODAL_STATE_VERSION}";
            "use a newer strehl"
        );
        state.progress = progress;
        if modes > 0 {
            let SegmentFile { name, reader } = self.stream(segment, "modal-state", &[modes])?;
            ensure!(
                reader.shape()[0] == ModalState::ROWS,
                "{} does not have {} rows",
                name.display(),
                ModalState::ROWS
            );
            state.memory = reader.read_all(|value| value as f32).about(name.display())?;
        }
        ensure!(
            kind = Damaged,
            state.is_possible(),
            "{} is damaged: no modal law has such a state",
            self.folder.join(MANIFEST).display()
        );
        Ok(state)
    }

    /// Opens the answers that a stage gave in a segment. Returns `None` if there are none.
    pub fn answers(&self, segment: usize) -> Result<Option<Answers>> {
        let open = |name: &str, length: usize| {
            let is_there = self.folder.join(segment_file(segment, name)).exists();
            match is_there.then(|| self.stream(segment, name, &[length])) {
                Some(Err(error)) if error.message.ends_with(ImageReader::EMPTY) => Ok(None),
                file => file.transpose(),
            }
        };
        let Some((rows, file)) = open("answered", 1)?.zip(open("answers", self.manifest.actuators)?) else {
            return Ok(None);
        };
        let rows = rows.reader.read_all(|value| value as u64).about(rows.name.display())?.into();
        Ok(Some(Answers { rows, file, answer: vec![0.0; self.manifest.actuators] }))
    }
}

impl Turns {
    pub fn next(&mut self) -> Result<Option<SegmentTurn<'_>>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        let mut columns = [0; Row::COLUMNS];
        let SegmentFile { name, reader } = &mut self.streams[0];
        reader.read(&mut columns, |value| value as i64).about(name.display())?;
        let row = Row::decode(columns).filter(|row| row.tick == self.next_tick);
        let row = row.ok_or_else(|| {
            Error::of(ErrorKind::Damaged, format!("{} is damaged at turn {}", name.display(), self.next_tick))
        })?;
        for (SegmentFile { name, reader }, values) in self.streams[1..].iter_mut().zip(&mut self.values) {
            reader.read(values, |value| value as f32).about(name.display())?;
        }
        let mut flags = [0, 0, 0, u8::from(row.sent_ns.is_none())];
        if let Some(SegmentFile { name, reader }) = &mut self.parts {
            reader.read(&mut flags, |value| value as u8).about(name.display())?;
        }
        let [left_out, absent, late, refused] = flags;
        self.left = left;
        self.next_tick = row.tick + 1;
        let [slopes, flux, command] = &self.values;
        Ok(Some(SegmentTurn {
            row,
            parts: PartFlags { left_out, absent, late, refused },
            slopes,
            flux,
            command,
        }))
    }
}
