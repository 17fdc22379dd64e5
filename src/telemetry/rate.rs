//! The rate at which a recording's frames really came.

use super::{RecordingReader, Row};
use crate::config::{CameraDriver, Config};
use crate::error::Result;

/// A rate within this share of another is taken to be the same.
const TOLERANCE: f64 = 0.01;
/// The rate is the median over so many spans, so that a pause does not change it.
const SPANS: usize = 15;
/// A shorter time than this is too much at the mercy of the machine's jitter.
const SHORTEST_NS: u64 = 50_000_000;
/// So many frames are enough.
const MOST_ROWS: usize = 20_000;

pub fn is_same_rate(one_hz: f64, other_hz: f64) -> bool {
    (one_hz / other_hz - 1.0).abs() <= TOLERANCE
}

/// `frames` has each frame's id and time.
pub fn median_rate_hz(frames: &[(u64, u64)]) -> Option<f64> {
    let whole_ns = frames.last()?.1.checked_sub(frames.first()?.1).filter(|&ns| ns >= SHORTEST_NS)?;
    let spans = SPANS.min((4 * whole_ns / SHORTEST_NS) as usize);
    let marks: Vec<_> = frames.iter().step_by(((frames.len() - 1) / spans).max(1)).collect();
    let rate_hz = |&[from, to]: &[&(u64, u64); 2]| {
        Some(to.0.checked_sub(from.0)? as f64 * 1e9 / to.1.checked_sub(from.1)? as f64)
            .filter(|hz| hz.is_normal())
    };
    let mut rates_hz: Vec<_> = marks.array_windows().filter_map(rate_hz).collect();
    rates_hz.sort_by(f64::total_cmp);
    rates_hz.get(rates_hz.len() / 2).copied()
}

impl RecordingReader {
    /// Whether the loop kept no clock. A recording that does not say is taken for one if its camera was simulated.
    pub fn is_lockstep(&self, config: &Config) -> bool {
        self.manifest
            .provenance
            .lockstep
            .unwrap_or(config.camera.driver.is_some_and(CameraDriver::is_simulated))
    }

    /// The rate by the timestamps. It is the rig's own if the two agree, or if the timestamps cannot tell.
    pub fn true_rate_hz(&self, config: &Config) -> Result<f64> {
        let (nominal_hz, mut frames) = (self.manifest.rate_hz, Vec::new());
        for segment in (0..self.manifest.segments.len()).filter(|_| !self.is_lockstep(config)) {
            let Some(turns) = self.turns(segment)? else { continue };
            let (mut times, _) = self.rows(segment, "times", &[Row::COLUMNS])?;
            for _ in (0..turns.left).take(MOST_ROWS - frames.len()) {
                let mut columns = [0; Row::COLUMNS];
                times.read(&mut columns, |value| value as i64)?;
                frames.extend(Row::decode(columns).and_then(|row| Some((row.frame, row.start_ns?))));
            }
            if frames.len() >= MOST_ROWS {
                break;
            }
        }
        let rounded = |hz: f64| format!("{hz:.3e}").parse().unwrap_or(hz);
        Ok(median_rate_hz(&frames).filter(|&hz| !is_same_rate(hz, nominal_hz)).map_or(nominal_hz, rounded))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_pause_nor_skipped_frames_nor_a_restart_of_the_ids_changes_the_rate() {
        let frame = |id: u64| (id % 700, 40_000_000 * id + if id > 300 { 5_000_000_000 } else { 0 });
        let frames: Vec<_> = (0..1000).filter(|id| id % 7 != 0).map(frame).collect();
        assert_eq!(median_rate_hz(&frames), Some(25.0));
        assert_eq!(median_rate_hz(&frames[..1]), None);
    }
}
