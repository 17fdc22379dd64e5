//! The residual of the last half minute. Every frame counts, so that no spike falls between two points.

use std::collections::VecDeque;
use std::time::Duration;

use crate::realtime::{Fate, Mode, Tick};

const BIN_NS: u64 = 50_000_000;
const BINS: u64 = 600;

struct HistoryBin {
    number: u64,
    least: f32,
    most: f32,
    squares: f64,
    frames: u32,
    state: Mode,
}

#[derive(Default)]
pub struct History(VecDeque<HistoryBin>);

impl History {
    pub fn add(&mut self, tick: &Tick) {
        let (number, residual) = (tick.times.noticed_ns / BIN_NS, tick.health.residual);
        if tick.fate != Fate::Measured || !residual.is_finite() {
            return;
        }
        let squares = f64::from(residual).powi(2);
        match self.0.back_mut().filter(|bin| bin.number == number) {
            Some(bin) => {
                bin.least = bin.least.min(residual);
                bin.most = bin.most.max(residual);
                bin.squares += squares;
                bin.frames += 1;
                bin.state = tick.mode;
            }
            None => {
                self.0.retain(|bin| bin.number + BINS > number);
                let (least, most, state) = (residual, residual, tick.mode);
                self.0.push_back(HistoryBin { number, least, most, squares, frames: 1, state });
            }
        }
    }

    /// Returns a row for each bin that had a frame. It holds the bin's start in seconds from now, the least,
    /// the rms and the largest residual, and the number of the mode.
    pub fn rows(&self, now_ns: u64) -> Vec<[f32; 5]> {
        let row = |bin: &HistoryBin| {
            let age_s = Duration::from_nanos(now_ns.saturating_sub(bin.number * BIN_NS)).as_secs_f32();
            let rms = (bin.squares / f64::from(bin.frames)).sqrt() as f32;
            [-age_s, bin.least, rms, bin.most, f32::from(bin.state as u8)]
        };
        self.0.iter().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_frames_spike_is_kept_for_half_a_minute() {
        let mut history = History::default();
        let mut add = |at_ms: u64, residual| {
            let mut tick = Tick { mode: Mode::Closed, ..Tick::default() };
            tick.times.noticed_ns = at_ms * 1_000_000;
            tick.health.residual = residual;
            history.add(&tick);
            history.rows(31_000_000_000)
        };
        add(1000, 1.0);
        add(1010, f32::NAN);
        assert_eq!(add(1020, 7.0), [[-30.0, 1.0, 5.0, 7.0, 1.0]]);
        assert_eq!(add(30_999, 2.0).len(), 2);
        assert_eq!(add(31_000, 2.0)[0][3], 2.0);
    }
}
