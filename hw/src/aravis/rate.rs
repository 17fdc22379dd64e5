//! Measures the rate at which a camera's frames really come.

use std::time::{Duration, Instant};

use crate::{Arrival, Camera, Progress};

/// The rate is the median over this many spans, so that a pause of this machine does not change it.
const SPANS: usize = 9;
const SHORTEST_SPAN_NS: u64 = 40_000_000;
/// No span is begun after this long.
const ENOUGH: Duration = Duration::from_secs(2);
/// The wait for one frame lasts this long, plus three periods.
const PATIENCE: Duration = Duration::from_secs(1);

/// A frame's id, and when it was published.
#[derive(Clone, Copy)]
struct TimedFrame {
    id: u64,
    published_ns: u64,
}

/// Measures the rate of a camera that has been started. Returns `None` if it gives too few frames to tell.
pub(super) fn measure_hz(camera: &mut dyn Camera, expected_hz: f64) -> Option<f64> {
    let patience = PATIENCE + Duration::try_from_secs_f64(3.0 / expected_hz).unwrap_or_default();
    let mut samples = vec![sample_after(camera, 0, patience)?];
    let started = Instant::now();
    for span in 0..SPANS {
        let span_end_ns = samples[span].published_ns + SHORTEST_SPAN_NS;
        let Some(sample) = sample_after(camera, span_end_ns, patience) else { break };
        samples.push(sample);
        if started.elapsed() > ENOUGH {
            break;
        }
    }
    median_hz(&samples)
}

/// Waits for a frame that was published at `earliest_ns` or later.
fn sample_after(camera: &mut dyn Camera, earliest_ns: u64, patience: Duration) -> Option<TimedFrame> {
    let started = Instant::now();
    while started.elapsed() < patience {
        if let Ok(Arrival::Frame(frame)) = camera.newest()
            && let Progress::Whole(stamps) = camera.progress(frame)
            && let Some(published_ns) = stamps.published_ns.filter(|&ns| ns >= earliest_ns)
        {
            return Some(TimedFrame { id: frame.id, published_ns });
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    None
}

fn median_hz(samples: &[TimedFrame]) -> Option<f64> {
    let rate_hz = |[first, last]: &[TimedFrame; 2]| {
        (last.id - first.id) as f64 * 1e9 / (last.published_ns - first.published_ns) as f64
    };
    let mut rates_hz: Vec<f64> = samples.array_windows().map(rate_hz).collect();
    rates_hz.sort_by(f64::total_cmp);
    rates_hz.get(rates_hz.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_frames_do_not_change_the_rate() {
        let late_ms = [0, 30, 0, 0, 25, 0, 0, 0, 0, 300];
        let sample = |span: u64| TimedFrame {
            id: 20 * span,
            published_ns: (40 * span + late_ms[span as usize]) * 1_000_000,
        };
        let samples: Vec<_> = (0..10).map(sample).collect();
        assert_eq!(median_hz(&samples), Some(500.0));
        assert_eq!(median_hz(&samples[..1]), None);
    }
}
