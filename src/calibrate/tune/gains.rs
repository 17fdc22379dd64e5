//! The best gain for each mode.
//!
//! Adding back what the mirror took away gives the pseudo open-loop signal. The model of the loop is run on
//! it at each of a geometric series of gains, and the gain that leaves the least variance in the measurement
//! wins. The sensor's white noise adds the same to every gain's variance, so that gain also leaves the least
//! in the wavefront, and the noise need not be known. By Parseval's theorem this is the pseudo open-loop
//! spectrum weighted by each rejection curve, at the finest resolution that the frames allow.

use super::model::{Model, ages};

const TRIAL_GAINS: usize = 32;
/// The lowest gain, as a fraction of the highest. It is not zero, so that no mode is given up.
const LOWEST_SHARE: f64 = 0.02;
/// The first frames only bring the model to its steady state.
const SETTLING_FRAMES: usize = 128;
/// The weight that the earlier variances keep when a new stretch is added.
const OLD_WEIGHT: f64 = 0.5;

/// Returns what the sensor would have measured of a mode with the mirror flat. The result lacks the first few
/// frames.
pub fn pseudo_open_loop(seen: &[f64], sent: &[f64], optical_gain: f64, delay_frames: f64) -> Vec<f64> {
    let ages = ages(delay_frames);
    let mirror = |frame: usize| ages.iter().map(|(age, share)| share * sent[frame - age]).sum::<f64>();
    (ages[1].0..seen.len()).map(|frame| seen[frame] - optical_gain * mirror(frame)).collect()
}

/// The mean square that the sensor would measure of `open`, with the loop closed at each of the gains.
fn residuals<const N: usize>(
    open: &[f64],
    gains: [f64; N],
    Model { leak, delay_frames, .. }: Model,
) -> [f64; N] {
    let [(newer, newer_share), (older, older_share)] = ages(delay_frames);
    let start = open[..SETTLING_FRAMES / 4].iter().sum::<f64>() / (SETTLING_FRAMES / 4) as f64;
    let steady = gains.map(|gain| -start * gain / (gain + 1.0 - leak).max(f64::MIN_POSITIVE));
    let (mut commands, mut sums) = (vec![steady; older + 1], [0.0; N]);
    for (frame, open) in open.iter().enumerate() {
        let aged = |age: usize| commands[(frame + older + 1 - age) % (older + 1)];
        let (last, newer, older) = (aged(1), aged(newer), aged(older));
        let slot = frame % commands.len();
        for trial in 0..N {
            let seen = open + newer_share * newer[trial] + older_share * older[trial];
            commands[slot][trial] = leak * last[trial] - gains[trial] * seen;
            sums[trial] += if frame < SETTLING_FRAMES { 0.0 } else { seen * seen };
        }
    }
    sums.map(|sum| sum / (open.len() - SETTLING_FRAMES) as f64)
}

/// The mean square that the sensor would measure of `open` under an integrator.
pub fn variance_under(open: &[f64], model: Model) -> f64 {
    residuals(open, [model.gain], model)[0]
}

/// For each mode, the variance that each gain has been found to leave.
pub struct GainSearch {
    gains: [f64; TRIAL_GAINS],
    variances: Vec<Option<[f64; TRIAL_GAINS]>>,
}

impl GainSearch {
    pub fn new(modes: usize, highest: f64) -> Self {
        let gains = std::array::from_fn(|trial| {
            highest * LOWEST_SHARE.powf(1.0 - trial as f64 / (TRIAL_GAINS - 1) as f64)
        });
        Self { gains, variances: vec![None; modes] }
    }

    /// Adds a stretch of one mode's pseudo open-loop signal. `unit` is the mode's loop at a gain of 1.
    pub fn add(&mut self, mode: usize, open: &[f64], unit: Model) {
        let new = residuals(open, self.gains.map(|gain| gain * unit.gain), unit);
        let old = self.variances[mode].unwrap_or(new);
        self.variances[mode] =
            Some(std::array::from_fn(|trial| OLD_WEIGHT * old[trial] + (1.0 - OLD_WEIGHT) * new[trial]));
    }

    /// Returns the best gain of each mode. A mode that was never added gets zero.
    pub fn best(&self) -> Vec<f64> {
        let best = |variances: &Option<[f64; TRIAL_GAINS]>| {
            let trials = self.gains.into_iter().zip(variances.iter().flatten());
            trials.min_by(|a, b| a.1.total_cmp(b.1)).map_or(0.0, |best| best.0)
        };
        self.variances.iter().map(best).collect()
    }
}
