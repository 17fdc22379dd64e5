//! Measures the delay from the mirror to the camera, from the sensor's response to steps.
//!
//! A step is sent as soon as a frame has come, as a loop's command is. If the k-th frame after that one
//! shows the share `r(k)` of it, the delay is the sum of `1 - r(k)` from k = 0: the loop's total delay.

use std::iter::once;

use super::poker::poked;
use super::room::{admit, as_typed, room, span};
use super::statistics::dot;
use super::{Meter, Outcome, Patterns, Poker, ProgressReport};
use crate::config::Step;
use crate::error::{Result, ensure};
use crate::page::{Axis, Chart, Series, significant};
use crate::pipeline::{Limits, Stamp};

/// The number of frames for which a step is held while the delay is unknown. The response must come within
/// half of them.
const LONG_HOLD: usize = 160;
const LEAST_SNR: f64 = 10.0;
/// A step has settled once it stays within this share of its final value, or within the noise.
const SETTLING_TOLERANCE: f64 = 0.02;
/// The largest amplitude, as a share of the ramp limit. A step goes from a pull to a push, and must fit in
/// one command even after rounding.
const MOST_RAMP_SHARE: f32 = 0.49;

/// Sums of the slopes in each frame after a step, for steps down and for steps up.
pub struct Steps {
    sums: [Vec<(Vec<f32>, f64)>; 2],
}

/// What the steps showed.
#[derive(Clone, Debug)]
pub struct Latency {
    /// The share of a step that shows in each frame after it. It is NaN for a frame that was always skipped.
    shares: Vec<f64>,
    /// A step's size, divided by the scatter of the shares once they have settled.
    pub snr: f64,
    pub delay_frames: f64,
    /// The first frame that shows all of a step.
    pub settle_frames: u64,
    /// The time between frames, if it was measured.
    pub period_us: Option<f64>,
    amplitude: Option<f32>,
}

impl Steps {
    pub fn new(hold: usize, slopes: usize) -> Self {
        Self { sums: [(); 2].map(|()| vec![(vec![0.0; slopes], 0.0); hold]) }
    }

    pub fn add(&mut self, is_up: bool, frames_after: usize, slopes: &[f32]) {
        if let Some((sums, count)) = self.sums[usize::from(is_up)].get_mut(frames_after) {
            sums.iter_mut().zip(slopes).for_each(|(sum, slope)| *sum += slope);
            *count += 1.0;
        }
    }

    /// Sums the steps of a saved open loop whose commands alternate between two shapes. Row t of `commands`
    /// was sent on receiving the frame whose slopes the t-th call of `next` gives.
    pub fn saved(
        commands: &[&[f32]],
        slopes: usize,
        mut next: impl FnMut() -> Result<Vec<f32>>,
    ) -> Result<Self> {
        let steps: Vec<_> =
            (1..commands.len()).filter(|&frame| commands[frame] != commands[frame - 1]).collect();
        let hold = steps.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(0).min(LONG_HOLD);
        let alternates = steps.windows(3).all(|three| commands[three[0]] == commands[three[2]]);
        ensure!(
            hold >= 12 && alternates,
            "the commands are not a square wave";
            "they must go to and fro between two shapes, and hold each for 12 frames or more"
        );
        let mut sums = Self::new(hold, slopes);
        for frame in 0..commands.len() {
            let row = next()?;
            if let Some(last) = steps.partition_point(|&step| step <= frame).checked_sub(1) {
                sums.add(last % 2 == 0, frame - steps[last], &row);
            }
        }
        Ok(sums)
    }

    /// The last quarter of the hold gives the step's direction, and the quarter before it the step's
    /// size and the noise. So no frame is compared with its own noise.
    pub fn latency(&self) -> Latency {
        let hold = self.sums[0].len();
        let mean = |is_up: usize, frames: std::ops::Range<usize>| {
            let rows = &self.sums[is_up][frames];
            let count: f64 = rows.iter().map(|row| row.1).sum();
            (0..rows[0].0.len())
                .map(move |slope| rows.iter().map(|row| row.0[slope]).sum::<f32>() / count as f32)
        };
        let (late, last) = (hold / 2..hold * 3 / 4, hold * 3 / 4..hold);
        let direction: Vec<f32> =
            mean(1, last.clone()).zip(mean(0, last)).map(|(up, down)| up - down).collect();
        let [low, high] = [0, 1].map(|is_up| dot(&mean(is_up, late.clone()).collect::<Vec<_>>(), &direction));
        let share = |frame: usize| {
            let [(down, downs), (up, ups)] = [0, 1].map(|is_up| &self.sums[is_up][frame]);
            (dot(up, &direction) - ups * low + downs * high - dot(down, &direction))
                / ((high - low) * (ups + downs))
        };
        let shares: Vec<f64> =
            (0..late.end).map(|frame| if frame == 0 { 0.0 } else { share(frame) }).collect();
        let squared_errors: Vec<f64> = shares[late]
            .iter()
            .map(|share| (share - 1.0).powi(2))
            .filter(|square| square.is_finite())
            .collect();
        let scatter = (squared_errors.iter().sum::<f64>() / (squared_errors.len() as f64 - 1.0)).sqrt();
        let snr = if high > low && scatter.is_finite() { scatter.recip().min(1e6) } else { 0.0 };

        let seen: Vec<_> =
            shares.iter().copied().enumerate().filter(|(_, share)| share.is_finite()).collect();
        let unsettled = |&(frame, share): &(usize, f64)| {
            frame < hold / 2 && (share - 1.0).abs() > SETTLING_TOLERANCE.max(4.0 / snr)
        };
        let settled = (seen.iter().rposition(unsettled).unwrap_or(0) + 1).min(seen.len() - 1);
        // The sum uses the trapezoid rule, which bridges skipped frames. That rule counts only half of the
        // first frame, so the other half is added.
        let missing_share =
            |pair: &[(usize, f64)]| (pair[1].0 - pair[0].0) as f64 * (1.0 - pair[0].1.midpoint(pair[1].1));
        let delay_frames =
            0.5 + seen[..seen.len().min(settled + 2)].windows(2).map(missing_share).sum::<f64>();
        Latency {
            shares,
            snr,
            delay_frames,
            settle_frames: seen[settled].0 as u64,
            period_us: None,
            amplitude: None,
        }
    }
}

/// The steps that measure a mirror's delay: all actuators at once, each step in one command.
pub struct SquareWave {
    pattern: Vec<f32>,
    /// The amplitudes to try in turn, until one gives a clear response.
    amplitudes: Vec<f32>,
}

impl SquareWave {
    /// Chooses amplitudes that start from 0.25% of the range and go up to `largest`, or by default to 4%. It
    /// sends nothing to the mirror.
    pub fn up_to(limits: &Limits, largest: Option<f32>) -> Result<Self> {
        let (pattern, span) = (Patterns::hadamard(&limits.driven())?.pattern(0), span(limits));
        let largest = largest.unwrap_or(0.04 * span).min(MOST_RAMP_SHARE * limits.ramp);
        let largest = room(limits, once(pattern.clone()), largest)?;
        let mut amplitudes = vec![largest.min(0.0025 * span), largest.min(0.01 * span), largest];
        amplitudes.dedup();
        Ok(Self { pattern, amplitudes })
    }

    /// Uses this one amplitude, and refuses it if the limits would alter it. It sends nothing to the mirror.
    pub fn exactly(limits: &Limits, amplitude: f32) -> Result<Self> {
        let pattern = Patterns::hadamard(&limits.driven())?.pattern(0);
        ensure!(
            amplitude <= MOST_RAMP_SHARE * limits.ramp * 1.001,
            "mirror.slew or mirror.ramp would spread a step from -{amplitude} to {amplitude} over several frames";
            "the largest amplitude that fits is {}", room(limits, once(pattern), MOST_RAMP_SHARE * limits.ramp)?
        );
        admit(limits, once(pattern.clone()), amplitude)?;
        Ok(Self { pattern, amplitudes: vec![amplitude] })
    }

    fn step(
        &self,
        probe: &mut dyn Poker,
        meter: &mut Meter,
        amplitude: f32,
        [hold, cycles]: [usize; 2],
        report: ProgressReport,
    ) -> Result<Latency> {
        let shapes =
            [-amplitude, amplitude].map(|amplitude| poked(&probe.limits(), &self.pattern, amplitude));
        let (steps, period_us) = probe.step_between(meter, &shapes, [hold, cycles], report)?;
        Ok(Latency { period_us: Some(period_us), amplitude: Some(amplitude), ..steps.latency() })
    }

    /// Makes a rough measurement, from as few steps as give a clear response.
    pub fn search(
        &self,
        probe: &mut dyn Poker,
        meter: &mut Meter,
        report: ProgressReport,
    ) -> Result<Latency> {
        tracing::info!("looking for the mirror's delay");
        for &amplitude in &self.amplitudes {
            let latency = self.step(probe, meter, amplitude, [LONG_HOLD, 1], report)?;
            if latency.snr >= 2.0 * LEAST_SNR {
                return Ok(latency);
            }
        }
        // Many short steps average out noise and turbulence that hide a single long one.
        self.step(probe, meter, self.amplitudes[self.amplitudes.len() - 1], [48, 32], report)
    }

    /// Measures the mean of many steps. A rough search first finds how long each step must be held.
    pub fn measure(
        &self,
        probe: &mut dyn Poker,
        meter: &mut Meter,
        cycles: usize,
        report: ProgressReport,
    ) -> Result<Latency> {
        let rough = self.search(probe, meter, &mut |_, _| ())?;
        let Some(amplitude) = rough.amplitude.filter(|_| rough.is_clear()) else { return Ok(rough) };
        self.step(probe, meter, amplitude, [2 * rough.settle_frames as usize + 16, cycles], report)
    }
}

impl Latency {
    pub const UNANSWERED: &str = "the sensor does not answer the mirror: check that the mirror is powered, in the beam and taking commands, and that the light is on";

    /// Returns the number of frames to wait after a poke. It is one more than after a step, because a poke
    /// may be sent at any time within a frame.
    pub fn wait_after(settle_frames: u64) -> u64 {
        settle_frames.min(LONG_HOLD as u64) + 1
    }

    pub fn is_clear(&self) -> bool {
        self.snr >= LEAST_SNR
    }

    pub fn chart(&self) -> Chart {
        let points = || self.shares.iter().enumerate().map(|(frame, &share)| (frame as f64, share));
        let chart = Chart::new(
            "The sensor's answer to a step",
            Axis::linear("frames after the command"),
            Axis::linear("share of the step"),
        )
        .with(Series::line("", points().filter(|point| point.1.is_finite())))
        .with(Series::points("", points()));
        if self.is_clear() {
            chart.vertical(self.delay_frames, format!("delay {:.2}", self.delay_frames))
        } else {
            chart
        }
    }

    /// `period_us` is the time between frames.
    pub fn outcome(&self, period_us: f64, stamp: Stamp) -> Outcome {
        let mut outcome = Outcome::new(Step::Latency, stamp);
        let delay = if self.is_clear() { self.delay_frames } else { f64::NAN };
        let (delay_us, rate_hz) = (delay * period_us, 1e6 / period_us);
        outcome.figure("delay_frames", delay).figure("delay_us", delay_us);
        outcome.figure("settle_frames", self.is_clear().then_some(self.settle_frames));
        outcome
            .figure("rate_hz", rate_hz)
            .figure("snr", self.snr)
            .figure("amplitude", self.amplitude.map(as_typed));
        outcome.require(self.is_clear(), Self::UNANSWERED);

        if self.is_clear() {
            outcome.line(
                "delay",
                format!(
                    "{delay:.2} frames: {} µs at {} Hz",
                    significant(delay_us, 3),
                    significant(rate_hz, 4)
                ),
            );
            outcome.line("settled", format!("{} frames after a command", self.settle_frames));
            let skipped = self.shares[..self.settle_frames as usize].iter().any(|share| share.is_nan());
            if skipped {
                outcome
                    .notes
                    .push("frames were skipped after every step, so the delay is interpolated".into());
            }
        }
        outcome.line("signal", format!("{} times the noise", significant(self.snr, 2)));
        outcome.picture.chart(&self.chart());
        outcome
    }
}
