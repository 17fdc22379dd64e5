//! The best gain for each mode.
//!
//! Adding back what the mirror took away gives the pseudo open-loop signal. The model of the loop is run
//! on it at each of a ladder of gains, and the gain that leaves the least variance in the measurement
//! wins. The sensor's white noise adds the same to every gain's variance, so that gain also leaves the
//! least in the wavefront, and the noise need not be known. By Parseval's theorem this is the pseudo
//! open-loop spectrum weighted by each rejection curve, at the finest resolution that the frames allow.

use super::model::{Model, ages};

const RUNGS: usize = 32;
/// The lowest gain, as a fraction of the highest. It is not zero, so that no mode is given up.
const LOWEST: f64 = 0.02;
/// The first frames only bring the model to its steady state.
const SETTLING: usize = 128;
/// What is left of the evidence so far when a new stretch is added.
const MEMORY: f64 = 0.5;

/// What the sensor would have measured of a mode with the mirror flat. It lacks the first few frames.
pub fn pseudo_open_loop(seen: &[f64], sent: &[f64], optical_gain: f64, delay_frames: f64) -> Vec<f64> {
    let ages = ages(delay_frames);
    let mirror = |frame: usize| ages.iter().map(|(age, share)| share * sent[frame - age]).sum::<f64>();
    (ages[1].0..seen.len()).map(|frame| seen[frame] - optical_gain * mirror(frame)).collect()
}

/// The mean square that the sensor would measure of `open`, with the loop closed at each of the gains.
fn residuals(open: &[f64], gains: [f64; RUNGS], Model { leak, delay_frames, .. }: Model) -> [f64; RUNGS] {
    let [(newer, newer_share), (older, older_share)] = ages(delay_frames);
    let start = open[..SETTLING / 4].iter().sum::<f64>() / (SETTLING / 4) as f64;
    let steady = gains.map(|gain| -start * gain / (gain + 1.0 - leak).max(f64::MIN_POSITIVE));
    let (mut commands, mut sums) = (vec![steady; older + 1], [0.0; RUNGS]);
    for (frame, open) in open.iter().enumerate() {
        let aged = |age: usize| commands[(frame + older + 1 - age) % (older + 1)];
        let (last, newer, older) = (aged(1), aged(newer), aged(older));
        let slot = frame % commands.len();
        for rung in 0..RUNGS {
            let seen = open + newer_share * newer[rung] + older_share * older[rung];
            commands[slot][rung] = leak * last[rung] - gains[rung] * seen;
            sums[rung] += if frame < SETTLING { 0.0 } else { seen * seen };
        }
    }
    sums.map(|sum| sum / (open.len() - SETTLING) as f64)
}

/// For each mode, the variance that each gain has been found to leave.
pub struct Ladder {
    gains: [f64; RUNGS],
    variances: Vec<Option<[f64; RUNGS]>>,
}

impl Ladder {
    pub fn new(modes: usize, highest: f64) -> Self {
        let gains = std::array::from_fn(|rung| highest * LOWEST.powf(1.0 - rung as f64 / (RUNGS - 1) as f64));
        Self { gains, variances: vec![None; modes] }
    }

    /// Adds a stretch of one mode's pseudo open-loop signal. `unit` is the mode's loop at a gain of 1.
    pub fn add(&mut self, mode: usize, open: &[f64], unit: Model) {
        let new = residuals(open, self.gains.map(|gain| gain * unit.gain), unit);
        let old = self.variances[mode].unwrap_or(new);
        self.variances[mode] =
            Some(std::array::from_fn(|rung| MEMORY * old[rung] + (1.0 - MEMORY) * new[rung]));
    }

    /// The best gain of each mode. One that was never added has none.
    pub fn best(&self) -> Vec<f64> {
        let best = |variances: &Option<[f64; RUNGS]>| {
            let rungs = self.gains.into_iter().zip(variances.iter().flatten());
            rungs.min_by(|a, b| a.1.total_cmp(b.1)).map_or(0.0, |best| best.0)
        };
        self.variances.iter().map(best).collect()
    }
}
