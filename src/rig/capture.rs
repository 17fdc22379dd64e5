//! Consecutive frames of a running loop, held in memory.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use strehl_hw::FrameFormat;

use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::formats::{pixel_values, reserve};
use crate::pipeline::Plan;
use crate::realtime::{Fate, Mode, Record, Sampling, TapReader};

const MAX_BYTES: usize = 1 << 30;
/// How far the reader may fall behind the loop.
const RING_BYTES: usize = 64 << 20;
/// How many times a capture starts again before a gap becomes an error.
const RESTARTS: u32 = 3;

/// What to capture.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    pub count: usize,
    #[serde(default)]
    pub frames: bool,
    #[serde(default)]
    pub slopes: bool,
    #[serde(default)]
    pub commands: bool,
}

/// Every frame that the loop measured in a stretch of time, with a row for each. An array that was not asked
/// for is empty.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Capture {
    /// The size and the pixel type of the frames. Of several cameras, a capture has the first one's.
    pub format: FrameFormat,
    /// The length of a row of `slopes`.
    pub slope_count: usize,
    /// The length of a row of `commands`.
    pub actuators: usize,
    /// The camera's ids. They jump where the loop skipped a frame, or found it torn.
    pub ids: Vec<u64>,
    /// When each frame came, by the monotonic clock.
    pub times_ns: Vec<u64>,
    /// The mode that the loop was in when it took each frame.
    pub states: Vec<Mode>,
    /// The raw pixels, as `[count, height, width]` of `format.pixel`.
    pub frames: Vec<u8>,
    /// The slopes, as `[count, slope_count]`.
    pub slopes: Vec<f32>,
    /// The mirror's shape after each frame, as `[count, actuators]`.
    pub commands: Vec<f32>,
}

impl Wanted {
    /// The settings of the capture's tap. It has room for the whole of a short capture, so that only a long
    /// one can overflow.
    pub(super) fn sampling(&self, plan: &Plan, paced: bool) -> Sampling {
        let most = RING_BYTES / Sampling::record_bytes(plan, self.frames);
        let records = (self.count + 2).min(most).max(3);
        Sampling { pixels: self.frames, every: 1, state_every: u64::MAX, records, patient: !paced }
    }
}

impl Capture {
    /// Each frame's pixels as numbers, which is how a [`Controller`](super::Controller) takes them.
    pub fn pixels(&self) -> impl Iterator<Item = Vec<f32>> {
        self.frames.chunks(self.format.bytes()).map(|frame| pixel_values(self.format.pixel, frame))
    }

    /// Makes an empty capture, with room for what is wanted.
    pub(super) fn with_room(wanted: Wanted, plan: &Plan) -> Result<Self> {
        let (count, format) = (wanted.count, plan.formats()[0]);
        ensure!(count > 0, "a capture needs a count of 1 or more");
        let pixel_bytes = usize::from(wanted.frames) * format.bytes();
        let slopes = usize::from(wanted.slopes) * plan.slopes();
        let commands = usize::from(wanted.commands) * plan.actuators();
        let most = MAX_BYTES / (2 * size_of::<u64>() + 1 + pixel_bytes + 4 * (slopes + commands));
        ensure!(
            count <= most,
            "a capture holds 1 GiB at most, which is {most} of these frames, not {count}";
            "make a recording instead"
        );
        let make = || -> Result<Self> {
            Ok(Self {
                format,
                slope_count: plan.slopes(),
                actuators: plan.actuators(),
                ids: reserve(count)?,
                times_ns: reserve(count)?,
                states: reserve(count)?,
                frames: reserve(count * pixel_bytes)?,
                slopes: reserve(count * slopes)?,
                commands: reserve(count * commands)?,
            })
        };
        make().about("the capture")
    }

    /// Takes records until it has as many as are wanted, with no gap among them.
    pub(super) fn fill(
        &mut self,
        wanted: Wanted,
        mut next: impl FnMut(&mut dyn FnMut(&Record)) -> Result<()>,
    ) -> Result<()> {
        let mut restarts = 0;
        while self.ids.len() < wanted.count {
            next(&mut |record| {
                if record.dropped.is_some() && !self.ids.is_empty() {
                    restarts += 1;
                    self.clear();
                }
                self.push(record, wanted);
            })?;
            ensure!(
                restarts <= RESTARTS,
                "the loop outran the capture {restarts} times, and a capture has no gaps";
                "ask for fewer frames, or leave the pixels out"
            );
        }
        Ok(())
    }

    fn push(&mut self, record: &Record, wanted: Wanted) {
        if record.tick.fate != Fate::Measured {
            return;
        }
        self.ids.push(record.tick.frame);
        self.times_ns.push(record.tick.times.start_ns());
        self.states.push(record.tick.mode);
        self.frames.extend_from_slice(record.pixels.get(..self.format.bytes()).unwrap_or_default());
        self.slopes.extend_from_slice(if wanted.slopes { &record.slopes } else { &[] });
        self.commands.extend_from_slice(if wanted.commands { &record.sent } else { &[] });
    }

    fn clear(&mut self) {
        self.ids.clear();
        self.times_ns.clear();
        self.states.clear();
        self.frames.clear();
        self.slopes.clear();
        self.commands.clear();
    }
}

/// Reads a tap, and fails once the loop has stopped measuring frames.
pub(super) struct CaptureReader {
    reader: TapReader,
    patience: Duration,
    measured: Instant,
}

impl CaptureReader {
    pub fn new(reader: TapReader, period: Duration) -> Self {
        Self { reader, patience: Duration::from_secs(2) + 2 * period, measured: Instant::now() }
    }

    /// Shows the next record to `see`, if one comes soon.
    pub fn next(&mut self, see: &mut dyn FnMut(&Record)) -> Result<()> {
        let (attached, now) = (self.reader.is_attached(), Instant::now());
        match self.reader.try_next() {
            Some(record) => {
                if record.tick.fate == Fate::Measured {
                    self.measured = Instant::now();
                }
                see(&record);
                self.reader.recycle(record);
            }
            None if attached => std::thread::sleep(Duration::from_millis(1)),
            None => return Err(Error::of(ErrorKind::NoLoop, "the loop has stopped")),
        }
        ensure!(
            kind = Refused,
            now < self.measured + self.patience,
            "the loop has measured no frame for {:.0} s", self.patience.as_secs_f64();
            "`strehl ctl status` says whether it has tripped"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::realtime::{Dropped, Tick};
    use crate::testing::RandomRig;

    /// Captures three frames of a loop whose frame `torn` is torn, and whose tap has a gap before each of `gaps`.
    fn ids(torn: u64, gaps: &[u64]) -> Result<Vec<u64>> {
        let wanted = Wanted { count: 3, slopes: true, ..Wanted::default() };
        let mut capture = Capture::with_room(wanted, &RandomRig::new(0).plan())?;
        let mut frames = 0..;
        capture.fill(wanted, |see| {
            let frame = frames.next().unwrap();
            let gap = Dropped { first_tick: 0, ticks: 1, first_frame: 0, last_frame: 0, trip: None };
            let fate = if frame == torn { Fate::Torn } else { Fate::Measured };
            see(&Record {
                tick: Tick { frame, fate, ..Tick::default() },
                before: None,
                dropped: gaps.contains(&frame).then_some(gap),
                pixels: vec![],
                slopes: vec![frame as f32],
                flux: vec![],
                sent: vec![0.0],
                answer: vec![],
            });
            Ok(())
        })?;
        assert!(capture.slopes.iter().map(|&slope| slope as u64).eq(capture.ids.iter().copied()));
        assert!(capture.commands.is_empty());
        Ok(capture.ids)
    }

    #[test]
    fn a_torn_frame_shows_in_the_ids_and_a_gap_in_the_tap_never_does() {
        assert_eq!(ids(1, &[]).unwrap(), [0, 2, 3]);
        assert_eq!(ids(99, &[0, 2, 4]).unwrap(), [4, 5, 6]);
        assert!(ids(99, &[2, 4, 6, 8]).unwrap_err().message.contains("outran"));
    }
}
