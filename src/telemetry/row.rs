//! One row of a segment's `times.fits`.

use crate::realtime::{Fate, Mode, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub tick: u64,
    pub frame: u64,
    /// Frames that the loop skipped just before this one.
    pub skipped: u64,
    pub fate: Fate,
    pub mode: Mode,
    /// The start of the turn's frame, counted from the recording's origin. A turn without a frame has no
    /// start.
    pub start_ns: Option<u64>,
    /// The time at which the mirror took a command, if it took one, counted from the recording's origin.
    pub sent_ns: Option<u64>,
}

impl Row {
    pub const COLUMNS: usize = 7;

    pub fn of(tick: &Tick, origin_ns: u64) -> Self {
        let since = |ns: u64| ns.saturating_sub(origin_ns);
        Self {
            tick: tick.number,
            frame: tick.frame,
            skipped: tick.skipped,
            fate: tick.fate,
            mode: tick.mode,
            start_ns: tick.has_frame().then(|| since(tick.times.start_ns())),
            sent_ns: tick.sent.then(|| since(tick.times.sent_ns)),
        }
    }

    pub fn encode(&self) -> [i64; Self::COLUMNS] {
        let time = |ns: Option<u64>| ns.map_or(-1, |ns| ns as i64);
        let (fate, mode) = (self.fate as i64, self.mode as i64);
        [
            self.tick as i64,
            self.frame as i64,
            self.skipped as i64,
            fate,
            mode,
            time(self.start_ns),
            time(self.sent_ns),
        ]
    }

    pub fn decode(columns: [i64; Self::COLUMNS]) -> Option<Self> {
        let [tick, frame, skipped, fate, mode, start_ns, sent_ns] =
            columns.map(|value| u64::try_from(value).ok());
        let fates = [Fate::Measured, Fate::Torn, Fate::Unanswered, Fate::Silent, Fate::Blind, Fate::Waiting];
        let (fate, mode) = (*fates.get(fate? as usize)?, *Mode::ALL.get(mode? as usize)?);
        Some(Self { tick: tick?, frame: frame?, skipped: skipped?, fate, mode, start_ns, sent_ns })
    }
}
