//! A recording as a program reads it: by rows, whatever its segments.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strehl_hw::FrameFormat;

use super::manifest::FRAME_FILES;
use super::{RecordingReader, Row};
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::formats::check_room;
use crate::pipeline::MAX_ACTUATORS;
use crate::realtime::{Fate, Mode};
use crate::sorting::Sort;

/// A finished or unfinished recording. Turns that are recorded after it was opened are not visible.
///
/// It has a row for each turn of the loop, and reads only the rows that are asked for. It holds no file open.
pub struct Recording {
    pub(crate) reader: RecordingReader,
    /// How many rows each segment had when the recording was opened.
    pub(crate) lengths: Vec<u64>,
}

/// What became of one turn of a recorded loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordedTurn {
    /// The turn's number. The numbers jump where the recorder had no room.
    pub tick: u64,
    /// The camera's id of the turn's frame or, in a turn without one, of the last frame.
    pub frame: u64,
    /// Whether a frame was measured. If not, the row's pixels, slopes and flux are zero.
    pub is_measured: bool,
    /// The mode that the turn began in.
    pub state: Mode,
    /// The time from the frame to its command, if the turn had both.
    pub latency: Option<Duration>,
}

/// Something that happened to a recorded loop besides its frames.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecordedEvent {
    /// The turn that it happened in, or just before.
    pub tick: u64,
    /// That turn's frame.
    pub frame: u64,
    /// `switch`, `set`, `disturb`, `trip`, `discarded` or `gap`.
    pub kind: String,
    /// The rest of its line in `events.jsonl`, such as `{"reason": "lost-light"}`.
    #[serde(flatten)]
    pub details: serde_json::Map<String, serde_json::Value>,
}

fn end_to_end(parts: impl Iterator<Item = (String, usize)>) -> Vec<(String, Range<usize>)> {
    parts.scan(0, |end, (name, length)| Some((name, std::mem::replace(end, *end + length)..*end))).collect()
}

impl Recording {
    /// Opens a recording's folder.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let reader = RecordingReader::open(folder.as_ref())?;
        let lengths =
            reader.manifest.segments.iter().enumerate().map(|(number, segment)| match segment.rows {
                Some(rows) => Ok(rows),
                None => Ok(reader.turns(number)?.map_or(0, |turns| turns.left)),
            });
        Ok(Self { lengths: lengths.collect::<Result<_>>()?, reader })
    }

    /// The number of rows in the recording.
    pub fn rows(&self) -> u64 {
        self.lengths.iter().sum()
    }

    /// The size and the pixel type of the camera's frames.
    pub fn frame_format(&self) -> FrameFormat {
        self.reader.manifest.frame
    }

    /// The rig's `loop.rate_hz`.
    pub fn rate_hz(&self) -> f64 {
        self.reader.manifest.rate_hz
    }

    /// What became of each of these turns.
    pub fn turns(&self, rows: Range<u64>) -> Result<Vec<RecordedTurn>> {
        let turn = |columns: Vec<i64>| {
            let row = columns.try_into().ok().and_then(Row::decode).ok_or_else(|| {
                Error::of(
                    ErrorKind::Damaged,
                    format!("the times of {} are damaged", self.reader.folder.display()),
                )
            })?;
            let is_measured = row.fate == Fate::Measured;
            let times = row.sent_ns.zip(row.start_ns).filter(|_| is_measured);
            let latency =
                times.map(|(sent_ns, start_ns)| Duration::from_nanos(sent_ns.saturating_sub(start_ns)));
            Ok(RecordedTurn { tick: row.tick, frame: row.frame, is_measured, state: row.mode, latency })
        };
        self.read("times", rows, |value| value as i64)?.into_iter().map(turn).collect()
    }

    /// Each turn's raw pixels, row by row. It fails if the recording was made without them.
    pub fn frames(&self, rows: Range<u64>) -> Result<Vec<Vec<f32>>> {
        self.read("frames", rows, |value| value as f32)
    }

    /// Each turn's raw pixels from the camera of this name. They are zero in a turn that it had no frame for.
    pub fn frames_of(&self, camera: &str, rows: Range<u64>) -> Result<Vec<Vec<f32>>> {
        self.read(self.frames_file(camera)?, rows, |value| value as f32)
    }

    /// The name of the segments' file that has a camera's frames.
    pub(crate) fn frames_file(&self, camera: &str) -> Result<&'static str> {
        let names: Vec<_> =
            self.reader.manifest.parts().cameras.into_iter().map(|camera| camera.name).collect();
        let number = names.iter().position(|name| name == camera);
        number.map(|number| FRAME_FILES[number]).ok_or_else(|| {
            Error::new(format!("the recording has no camera {camera:?}"))
                .help(format!("it has {}", names.join(", ")))
        })
    }

    /// Each sensor's name, and its part of a row of [`slopes`](Self::slopes). A rig that names none has one, `sensor`.
    pub fn sensors(&self) -> Vec<(String, Range<usize>)> {
        end_to_end(
            self.reader.manifest.parts().sensors.into_iter().map(|sensor| (sensor.name, sensor.slopes)),
        )
    }

    /// Each mirror's name, and its part of a row of [`commands`](Self::commands). A rig that names none has one, `mirror`.
    pub fn mirrors(&self) -> Vec<(String, Range<usize>)> {
        end_to_end(
            self.reader.manifest.parts().mirrors.into_iter().map(|mirror| (mirror.name, mirror.actuators)),
        )
    }

    /// Each turn's slopes: all x, then all y.
    pub fn slopes(&self, rows: Range<u64>) -> Result<Vec<Vec<f32>>> {
        self.read("slopes", rows, |value| value as f32)
    }

    /// Each turn's flux at each site.
    pub fn flux(&self, rows: Range<u64>) -> Result<Vec<Vec<f32>>> {
        self.read("flux", rows, |value| value as f32)
    }

    /// The mirror's shape after each turn.
    pub fn commands(&self, rows: Range<u64>) -> Result<Vec<Vec<f32>>> {
        self.read("commands", rows, |value| value as f32)
    }

    /// Each turn's modes: first what the sensor saw of each, and then what the mirror had of each. It fails unless the
    /// recording was made with `record.modes`.
    pub fn modes(&self, rows: Range<u64>) -> Result<Vec<Vec<f32>>> {
        self.read("modes", rows, |value| value as f32)
    }

    /// Returns every event, in the order of the turns.
    pub fn events(&self) -> Result<Vec<RecordedEvent>> {
        let events =
            self.reader.events()?.map(|event| Ok(serde_json::from_value(serde_json::to_value(event?)?)?));
        let mut events = events.collect::<Result<Vec<RecordedEvent>>>()?;
        events.order_by_key(|event| event.tick);
        Ok(events)
    }

    /// Reads every finished file, and fails with [`ErrorKind::Damaged`] if one does not have its checksum.
    pub fn check(&self) -> Result<()> {
        self.reader.first_damaged("").map_or(Ok(()), |damage| Err(Error::of(ErrorKind::Damaged, damage)))
    }

    /// The format of the frames in a segment's file of this name, if it has frames.
    pub(crate) fn format_of_file(&self, name: &str) -> Option<FrameFormat> {
        FRAME_FILES
            .iter()
            .zip(self.reader.manifest.formats())
            .find(|(file, _)| **file == name)
            .map(|(_, format)| format)
    }

    /// The shape of one row of a segment's file of this name.
    pub(crate) fn row_shape(&self, name: &str) -> Result<Vec<usize>> {
        let manifest = &self.reader.manifest;
        Ok(match name {
            _ if let Some(frame) = self.format_of_file(name) => {
                ensure!(manifest.pixels, "{} was recorded without pixels", self.reader.folder.display());
                vec![frame.height, frame.width]
            }
            "modes" => {
                let modes = manifest.modes.filter(|modes| (1..=MAX_ACTUATORS).contains(modes));
                ensure!(
                    modes.is_some(),
                    "{} was recorded without record.modes",
                    self.reader.folder.display()
                );
                vec![2, modes.unwrap_or_default()]
            }
            "slopes" => vec![manifest.slopes],
            "flux" => vec![manifest.sites()],
            "commands" => vec![manifest.actuators],
            _ => vec![Row::COLUMNS],
        })
    }

    fn read<T: Copy + Default>(
        &self,
        name: &str,
        rows: Range<u64>,
        convert: fn(f64) -> T,
    ) -> Result<Vec<Vec<T>>> {
        let (shape, total) = (self.row_shape(name)?, self.rows());
        ensure!(rows.end <= total, "there is no row {}: the recording has {total}", rows.end - 1);
        let row_values: usize = shape.iter().product();
        check_room(
            (rows.end.saturating_sub(rows.start) as usize).saturating_mul(row_values * size_of::<T>()),
        )?;
        let (mut read, mut first) = (Vec::new(), 0);
        for (segment, length) in self.lengths.iter().enumerate() {
            let here = rows.start.max(first)..rows.end.min(first + length);
            if !here.is_empty() {
                let (mut file, path) = self.reader.rows(segment, name, &shape)?;
                file.seek((here.start - first) * row_values as u64).about(path.display())?;
                for _ in here {
                    let mut row = vec![T::default(); row_values];
                    file.read(&mut row, convert).about(path.display())?;
                    read.push(row);
                }
            }
            first += length;
        }
        Ok(read)
    }
}
