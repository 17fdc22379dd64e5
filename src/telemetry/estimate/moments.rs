//! The sums that an estimate rests on, from blocks of frames. They are in the mirror's own units.

use strehl_linalg::{Dense, product};

use super::WavefrontModel;
use crate::config::Config;
use crate::error::Result;
use crate::spectrum::{Spectrum, Transform, Welch, lines};

pub const BLOCK_FRAMES: usize = 512;
/// The probes' changes are measured over 1, 2, 4 and so on frames, for so many lags.
const LAGS: usize = 9;
const SPECTRUM_FRAMES: usize = 256;

/// Frames of a closed loop, in order. Their ids show where some are missing.
#[derive(Default)]
pub struct Block {
    pub ids: Vec<u64>,
    pub slopes: Vec<f32>,
    pub commands: Vec<f32>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Mean {
    sum: f64,
    count: f64,
}

#[derive(Clone, Debug, Default)]
pub struct BlockMoments {
    /// Each probe's mean. What stays the same, such as the flat, is no turbulence.
    levels: Vec<Mean>,
    /// The mean square and the white noise of the probes, and of their changes over a step.
    squares: [Mean; 2],
    noises: [Mean; 2],
    /// The probes' mean square change over each lag.
    changes: [Mean; LAGS],
    /// The sums over the modes of the mean square that is measured, of its noise, and of the noise on the mirror.
    residual: [Mean; 3],
    spectrum: Spectrum,
    modes: usize,
    pub(super) has_optical_gain: bool,
}

impl Mean {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        values.fold(Self::default(), |mean, value| Self { sum: mean.sum + value, count: mean.count + 1.0 })
    }

    fn merge(&mut self, other: Self) {
        self.sum += other.sum;
        self.count += other.count;
    }

    fn value(self) -> f64 {
        self.sum / self.count
    }
}

/// The share of white noise's variance that an integrator passes to the mirror.
fn noise_gain(gain: f64, leak: f64, delay_frames: f64) -> f64 {
    let (whole, fraction) = (delay_frames as usize, delay_frames.fract());
    let mut commands = vec![0.0; whole + 1];
    for frame in 0..400 {
        let aged = |age: usize| commands[commands.len() - age];
        let seen =
            (1.0 - fraction) * aged(whole) + fraction * aged(whole + 1) + f64::from(u8::from(frame == 0));
        commands.push(leak * aged(1) - gain * seen);
    }
    commands.iter().map(|command| command * command).sum()
}

impl BlockMoments {
    /// `config` has the law and the calibration that were in force.
    pub fn of(model: &WavefrontModel, block: &Block, config: &Config, delay_frames: f64) -> Result<Self> {
        let in_modes = |matrix: &Dense, values: &[f32]| {
            product(matrix.view(), Dense::widen(values, matrix.columns()).t())
        };
        let (mut seen, sent) =
            (in_modes(&model.from_slopes, &block.slopes), in_modes(&model.from_commands, &block.commands));
        let (modes, frames, optical_gain) = (seen.rows(), block.ids.len(), config.calibration.optical_gain);
        seen.scale_rows(&vec![optical_gain.recip(); modes]);

        // What the sensor would have seen without the mirror is known wherever the frames before are there too.
        let (whole, fraction) = (delay_frames as usize, delay_frames.fract());
        let follows = |frame: usize, age: usize| {
            frame >= age && block.ids[frame].wrapping_sub(block.ids[frame - age]) == age as u64
        };
        let is_known: Vec<_> = (0..frames).map(|frame| follows(frame, whole + 1)).collect();
        let known = || (0..frames).filter(|&frame| is_known[frame]);
        let mut open = seen.clone();
        for mode in 0..modes {
            let (open, sent) = (open.row_mut(mode), sent.row(mode));
            known().for_each(|frame| {
                open[frame] -= (1.0 - fraction) * sent[frame - whole] + fraction * sent[frame - whole - 1]
            });
        }
        // Turbulence hardly bends from one frame to the next, so a second difference holds six times the noise.
        let noise = |series: &[f64]| {
            let bend =
                |frame: usize| (series[frame] - 2.0 * series[frame - 1] + series[frame - 2]).powi(2) / 6.0;
            Mean::of((0..frames).filter(|&frame| follows(frame, whole + 3)).map(bend))
        };

        let mut moments = Self { modes, has_optical_gain: optical_gain != 1.0, ..Self::default() };
        let probes = product(model.probes.view(), open.view());
        for (row, series) in probes.values().chunks(frames).enumerate() {
            let kind = usize::from(row >= probes.rows() / 3);
            moments.levels.push(Mean::of(known().map(|frame| series[frame])));
            moments.squares[kind].merge(Mean::of(known().map(|frame| series[frame].powi(2))));
            moments.noises[kind].merge(noise(series));
            for (doublings, changes) in moments.changes.iter_mut().enumerate().filter(|_| kind == 0) {
                let lag = 1 << doublings;
                let pairs = known().filter(|&frame| follows(frame, lag) && is_known[frame - lag]);
                changes.merge(Mean::of(pairs.map(|frame| (series[frame] - series[frame - lag]).powi(2))));
            }
        }

        let ([_, leak], mut totals) = (config.gain_and_leak(model.mirror), [0.0; 3]);
        for mode in 0..modes {
            // The matrix may hold a gain for each mode, so each is read from what the loop did.
            let (seen, sent, level) =
                (seen.row(mode), sent.row(mode), Mean::of(seen.row(mode).iter().copied()).value());
            let step = |frame: usize| (leak * sent[frame - 1] - sent[frame]) * (seen[frame] - level);
            let variance = Mean::of(seen.iter().map(|value| (value - level).powi(2))).value();
            let gain = Mean::of(known().map(step)).value() / variance.max(f64::MIN_POSITIVE);
            let noise = noise(open.row(mode)).value();
            totals[0] += variance + level * level;
            totals[1] += noise;
            totals[2] += noise
                * noise_gain(gain.clamp(0.0, 1.5 / (delay_frames - 0.25).max(1.0)), leak, delay_frames)
                    .min(10.0);
        }
        if totals.iter().all(|total| total.is_finite()) {
            moments.residual = totals.map(|total| Mean { sum: total * frames as f64, count: frames as f64 });
        }

        let transform = Transform::new(SPECTRUM_FRAMES);
        let mut welch = Welch::new(&transform, modes, 1)?;
        for (frame, amounts) in seen.transposed().narrow().chunks(modes).enumerate() {
            if !follows(frame, 1) {
                welch.restart();
            }
            welch.add(amounts);
        }
        moments.spectrum = welch.finish();
        Ok(moments)
    }

    /// Adds the sums of another block of the same model.
    pub fn merge(&mut self, other: &Self) {
        self.levels.resize(other.levels.len(), Mean::default());
        let own = [
            &mut self.levels[..],
            &mut self.squares,
            &mut self.noises,
            &mut self.changes,
            &mut self.residual,
        ];
        let added = [&other.levels[..], &other.squares, &other.noises, &other.changes, &other.residual];
        own.into_iter().flatten().zip(added.into_iter().flatten()).for_each(|(own, &added)| own.merge(added));
        self.spectrum.merge(&other.spectrum);
        self.modes = other.modes;
        self.has_optical_gain = other.has_optical_gain;
    }

    /// The variance of the probes, or of their changes over a step, without the noise.
    fn variance(&self, kind: usize) -> f64 {
        let (probes, steps) = self.levels.split_at(self.levels.len() / 3);
        let steady = Mean::of([probes, steps][kind].iter().map(|level| level.value().powi(2)));
        self.squares[kind].value() - steady.value() - self.noises[kind].value()
    }

    pub(super) fn frames(&self) -> f64 {
        self.residual[0].count
    }

    pub(super) fn curvature_variance(&self) -> f64 {
        self.variance(0)
    }

    pub(super) fn is_noisy(&self) -> bool {
        self.noises[0].value() > self.curvature_variance()
    }

    /// In how many frames the wind carries the wavefront over one step: a probe then changes as much in time as
    /// it does over that distance.
    pub(super) fn frames_to_cross(&self) -> Option<f64> {
        let (target, changes) =
            (self.variance(1), self.changes.map(|change| change.value() - 2.0 * self.noises[0].value()));
        let reached = changes.iter().position(|&change| change >= target).filter(|_| target > 0.0)?;
        // A change grows with the square of its lag, until it nears the probes' own variance.
        let exponent = match reached.checked_sub(1) {
            Some(before) if changes[before] > 0.0 => (changes[reached] / changes[before]).log2().min(2.0),
            _ => 2.0,
        };
        Some(f64::from(1 << reached) * (target / changes[reached]).powf(exponent.recip()))
    }

    /// The variances of the residual that the sensor sees, of the noise in that, and of its vibration lines.
    pub(super) fn residual_variances(&self) -> [f64; 3] {
        let [measured, noise, on_mirror] = self.residual.map(Mean::value);
        let lines: f64 =
            lines::find(&self.spectrum, 1.0).iter().fold(0.0, |sum, line| sum + line.rms.powi(2));
        [measured - noise, on_mirror, lines * self.modes as f64]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_integrator_with_one_frames_delay_passes_the_noise_of_theory() {
        for gain in [0.1, 0.5, 1.0] {
            assert!((noise_gain(gain, 1.0, 1.0) - gain / (2.0 - gain)).abs() < 1e-9);
        }
    }
}
