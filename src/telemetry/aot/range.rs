//! The part of a recording that is exported: its frames, and the rig that was in force.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::config::{Config, Key};
use crate::error::{About, Error, Result};
use crate::pipeline::Plan;
use crate::realtime::{Fate, Mode};
use crate::telemetry::RecordingReader;
use crate::telemetry::event::{Event, EventKind};
use crate::telemetry::manifest::{ARRAYS, EVENTS, FRAME_FILES, RIG, segment_file, segment_folder};
use crate::telemetry::reader::SegmentTurn;
use crate::telemetry::row::Row;

/// The measured frames within a range.
pub struct ExportedRange<'a> {
    pub recording: &'a RecordingReader,
    range: RangeInclusive<u64>,
    /// Each segment's number, and how many turns it had at the survey. Later turns are ignored, since a
    /// recording may still be growing.
    segments: Vec<(usize, u64)>,
    pub frames: usize,
    pub closed_frames: usize,
    pub first: Row,
    pub last: Row,
}

fn verify_checksums(recording: &RecordingReader, prefix: &str) -> Result<()> {
    recording.first_damaged(prefix).map_or(Ok(()), |damage| Err(Error::new(damage)))
}

fn is_wanted(row: &Row, range: &RangeInclusive<u64>) -> bool {
    row.fate == Fate::Measured && range.contains(&row.frame)
}

impl<'a> ExportedRange<'a> {
    /// Checks the files and counts the frames.
    pub fn survey(
        recording: &'a RecordingReader,
        range: RangeInclusive<u64>,
        check_interrupt: impl Fn() -> Result<()>,
    ) -> Result<Self> {
        [RIG, EVENTS, ARRAYS].iter().try_for_each(|prefix| verify_checksums(recording, prefix))?;
        let all = &recording.manifest.segments;
        let up_to = |frame: u64| all.partition_point(|segment| segment.first_frame <= frame);
        let wanted = up_to(*range.start()).saturating_sub(1)..up_to(*range.end());
        let (mut segments, mut frames, mut closed_frames, mut ends) = (Vec::new(), 0, 0, None);
        for segment in wanted {
            check_interrupt()?;
            verify_checksums(recording, &segment_folder(segment))?;
            let Some(mut turns) = recording.turns(segment)? else { continue };
            segments.push((segment, turns.left));
            while let Some(SegmentTurn { row, .. }) = turns.next()? {
                if is_wanted(&row, &range) {
                    frames += 1;
                    closed_frames += usize::from(row.mode == Mode::Closed);
                    ends = Some((ends.map_or(row, |(first, _)| first), row));
                }
            }
        }
        let none = || Error::new(format!("{} has no measured frame to export", recording.folder.display()));
        let (first, last) = ends.ok_or_else(none)?;
        Ok(Self { recording, range, segments, frames, closed_frames, first, last })
    }

    /// Returns the rig and the plan at the first frame, and the keys that changed from then to the last
    /// frame, each with the frame of its first change.
    pub fn rig(&self) -> Result<(Config, Plan, BTreeMap<String, u64>)> {
        let folder = &self.recording.folder;
        let mut changed = BTreeMap::new();
        let mut config = self.recording.config()?;
        for event in self.recording.events()? {
            let Event { tick, frame, kind: EventKind::Set { values, .. } } = event? else { continue };
            if tick <= self.first.tick {
                config = config.with_values(
                    values.iter().map(|(key, value)| (key.as_str(), self.recording.locate(value))),
                )?;
            } else if tick <= self.last.tick {
                values
                    .keys()
                    .filter_map(|name| Key::named(name))
                    .for_each(|key| _ = changed.entry(key.plain_name.into()).or_insert(frame));
            }
        }
        let mut plan = self.recording.plan(&config).about(folder.join(RIG).display())?;
        plan.load_modal_law(&config).about(folder.join(RIG).display())?;
        Ok((config, plan, changed))
    }

    /// Calls `take` with each frame's turn and each camera's pixels, if the recording has any.
    pub fn for_each_frame(&self, mut take: impl FnMut(&SegmentTurn, &[&[u8]]) -> Result<()>) -> Result<()> {
        let mut formats = self.recording.manifest.formats();
        formats.retain(|_| self.recording.manifest.pixels);
        let mut words: Vec<_> = formats.iter().map(|format| vec![0u32; format.bytes().div_ceil(4)]).collect();
        for &(segment, rows) in &self.segments {
            let Some(mut turns) = self.recording.turns(segment)? else { continue };
            let mut files = (0..formats.len())
                .map(|camera| self.recording.frames_of(segment, camera))
                .collect::<Result<Vec<_>>>()?;
            for row in 0..rows {
                let Some(turn) = turns.next()?.filter(|turn| is_wanted(&turn.row, &self.range)) else {
                    continue;
                };
                let mut frames = Vec::new();
                for (camera, (file, words)) in files.iter_mut().zip(&mut words).enumerate() {
                    let pixels = &mut bytemuck::cast_slice_mut(words)[..formats[camera].bytes()];
                    let read = file
                        .seek(row * formats[camera].pixels() as u64)
                        .and_then(|()| file.read_pixels(pixels));
                    read.about(segment_file(segment, FRAME_FILES[camera]))?;
                    frames.push(&*pixels);
                }
                take(&turn, &frames)?;
            }
        }
        Ok(())
    }
}
