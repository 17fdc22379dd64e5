//! Measures each mode's optical gain and the mirror's shift, in closed loop.
//!
//! A dozen modes and four ripples are played at once, each as a small sine of its own frequency. What the sensor
//! sees at that frequency is compared with what the calibration expects of the command that was really sent.

use std::f64::consts::TAU;

use rustfft::num_complex::Complex64;
use strehl_linalg::dot;

use super::rejection::PERIOD;
use super::{RunningLoop, SHARE_OF_LIMITS, Survey, Tuner, rms};
use crate::calibrate::{Registration, Ripples};
use crate::error::Result;
use crate::pipeline::Places;
use crate::pipeline::modal::delay_response;

const PROBED_MODES: usize = 12;
/// A ripple has this share of the rms of all the modes together, and a mode this share of its own.
const RIPPLE_SHARE: f64 = 0.15;
const MODE_SHARE: f64 = 1.5;

/// The cycles in a period of each shape's sine. They lie above the turbulence, and below a mirror's resonances.
fn cycles(shape: usize) -> usize {
    17 + 2 * shape
}

/// The sine with so many cycles in each period of a signal. Its differences are taken, which keeps a drift out.
fn line(signal: &[f64], cycles: usize) -> Complex64 {
    let turn = |frame: usize| Complex64::cis(-TAU * (cycles * frame % PERIOD) as f64 / PERIOD as f64);
    let steps = signal.windows(2).take((signal.len() - 1) / PERIOD * PERIOD).enumerate();
    steps.map(|(frame, pair)| (pair[1] - pair[0]) * turn(frame)).sum()
}

pub struct SensorResponse {
    /// The modes that were played, each with its optical gain.
    pub probed: Vec<(usize, f64)>,
    /// This is known only if the actuators' places are.
    pub registration: Option<Registration>,
}

impl SensorResponse {
    /// A mode's optical gain, which lies on the line between the probed modes on either side.
    pub fn optical_gain(&self, mode: usize) -> f64 {
        let next = self.probed.partition_point(|&(probed, _)| probed < mode).min(self.probed.len() - 1);
        let [(from, low), (to, high)] = [self.probed[next.saturating_sub(1)], self.probed[next]];
        let share = if from == to { 0.0 } else { (mode.min(to) - from) as f64 / (to - from) as f64 };
        (low + share * (high - low)).clamp(0.05, 20.0)
    }
}

impl Tuner {
    /// Returns one period of the shapes' sines, made as small as the limits ask.
    fn within_limits(&self, shapes: &[Vec<f64>]) -> Vec<f32> {
        let count = shapes.len() as f64;
        let at = |frame: usize| -> Vec<f64> {
            let sine = |shape: usize| {
                (TAU * ((cycles(shape) * frame) as f64 / PERIOD as f64
                    + (shape * shape) as f64 / (2.0 * count)))
                    .sin()
            };
            let sines: Vec<_> = (0..shapes.len()).map(sine).collect();
            (0..self.control.sensed.columns())
                .map(|actuator| shapes.iter().zip(&sines).map(|(shape, sine)| shape[actuator] * sine).sum())
                .collect()
        };
        let frames: Vec<_> = (0..=PERIOD).map(at).collect();
        let fits = |factor: f64| {
            frames.array_windows().all(|[now, next]| {
                let step: Vec<_> = now.iter().zip(next).map(|(now, next)| next - now).collect();
                self.fits(now, factor) && factor <= self.fastest(&step)
            })
        };
        let factor = (0..100)
            .map(|step| 0.7f64.powi(step))
            .find(|&factor| fits(factor / SHARE_OF_LIMITS))
            .unwrap_or(0.0);
        frames[..PERIOD].iter().flatten().map(|value| (factor * value) as f32).collect()
    }

    /// Adds the sensor's response to a survey. `places` are given only if there is one mirror. The disturbance ends whatever happens.
    pub fn probe(
        &self,
        running: &mut dyn RunningLoop,
        survey: &mut Survey,
        places: Option<&Places>,
    ) -> Result<()> {
        let (control, seen) = (&self.control, self.well_seen_modes());
        // The optical gain changes fastest among the first modes.
        let spread = |step: usize| {
            seen[((seen.len() - 1) as f64 * (step as f64 / (PROBED_MODES - 1) as f64).powi(2)).round()
                as usize]
        };
        let mut modes: Vec<_> = (0..PROBED_MODES).map(spread).collect();
        modes.dedup();
        let ripples = places.map(|places| Ripples::new(places, &self.mirrors[0].limits).0);
        let signal = |shape: &Vec<f64>| {
            control.in_use().map(|mode| dot(control.sensed.row(mode), shape)).collect::<Vec<_>>()
        };
        let signals = ripples.as_ref().map(|ripples| ripples.each_ref().map(signal));

        // A bench with neither noise nor turbulence must still be disturbed by more than rounding.
        let level = |mode: usize| rms(survey.undisturbed.seen.row(mode)).max(0.1 * survey.amplitude);
        let total = control.in_use().map(|mode| level(mode).powi(2)).sum::<f64>().sqrt();
        let scaled =
            |shape: &[f64], factor: f64| shape.iter().map(|value| value * factor).collect::<Vec<_>>();
        let mut shapes: Vec<_> = modes
            .iter()
            .map(|&mode| scaled(control.modal.modes.row(mode), MODE_SHARE * level(mode)))
            .collect();
        for (ripple, signal) in ripples.iter().flatten().zip(signals.iter().flatten()) {
            shapes.push(scaled(ripple, RIPPLE_SHARE * total / dot(signal, signal).sqrt().max(1e-6)));
        }
        let played = self.capture_playing(running, &self.within_limits(&shapes))?;

        let answer = |shape: usize, mode: usize| {
            let [sent, seen] =
                [&played.sent, &played.seen].map(|series| line(&series.row(mode)[PERIOD..], cycles(shape)));
            [
                sent * delay_response(
                    survey.rejection.model.delay_frames,
                    cycles(shape) as f64 / PERIOD as f64,
                ),
                seen,
            ]
        };
        let gain = |(shape, &mode): (usize, &usize)| {
            let [expected, seen] = answer(shape, mode);
            Some((mode, (seen / expected).re)).filter(|(_, gain)| gain.is_finite())
        };
        let of_ripple = |ripple: usize| {
            let (expected, seen) =
                control.in_use().map(|mode| answer(modes.len() + ripple, mode).into()).unzip();
            [expected, seen]
        };
        let registration =
            signals.map(|signals| Registration::fit(&signals, &std::array::from_fn(of_ripple)));
        let probed: Vec<_> = modes.iter().enumerate().filter_map(gain).collect();
        survey.response = (!probed.is_empty()).then_some(SensorResponse { probed, registration });
        Ok(())
    }
}
