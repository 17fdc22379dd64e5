//! A tuning's figures and its picture.

use super::model::{critical_gain, decibels};
use super::rejection::{PERIOD, Rejection};
use super::{Survey, Tuner, Tuning};
use crate::calibrate::Outcome;
use crate::page::{Axis, Chart, Colour, Series, significant};

impl Rejection {
    fn chart(&self, mode: usize) -> Chart {
        const STEPS: usize = 300;
        let frequencies =
            (0..=STEPS).map(|step| 0.5 * (PERIOD as f64).powf(step as f64 / STEPS as f64 - 1.0));
        let model = frequencies
            .map(|frequency| (frequency * self.rate_hz, decibels(self.model.rejection(frequency))));
        let bars = self.points.iter().flat_map(|point| {
            [-1.0, 1.0, f64::NAN].map(|side| (point.frequency_hz, point.rejection_db + side * point.error_db))
        });
        Chart::new(
            format!("What is left of a disturbance in mode {mode}"),
            Axis::log("frequency (Hz)"),
            Axis::linear("rejection (dB)"),
        )
        .with(Series::line("model", model).colour(Colour::Orange))
        .with(Series::line("", bars).colour(Colour::Blue))
        .with(
            Series::points(
                "measured",
                self.points.iter().map(|point| (point.frequency_hz, point.rejection_db)),
            )
            .colour(Colour::Blue),
        )
        .horizontal(0.0, "")
        .vertical(self.crossover_hz(), format!("0 dB at {:.1} Hz", self.crossover_hz()))
    }
}

impl Survey {
    pub fn describe(&self, outcome: &mut Outcome) {
        let rejection @ Rejection { model, optical_gain, rate_hz, .. } = &self.rejection;
        let (delay_us, crossover_hz) = (1e6 * model.delay_frames / rate_hz, rejection.crossover_hz());
        let (peak_hz, peak_db) = rejection.peak();
        outcome
            .figure("mode", self.mode)
            .figure("amplitude", self.amplitude)
            .figure("delay_frames", model.delay_frames)
            .figure("delay_us", delay_us)
            .figure("loop_gain", model.gain)
            .figure("optical_gain", optical_gain)
            .figure("critical_gain", critical_gain(model.delay_frames))
            .figure("crossover_hz", crossover_hz)
            .figure("peak_hz", peak_hz)
            .figure("peak_db", peak_db)
            .figure("rejection", &rejection.points)
            .line("disturbed", format!("mode {}, by {} at most", self.mode, significant(self.amplitude, 2)))
            .line("delay", format!("{:.2} frames ({delay_us:.0} µs)", model.delay_frames))
            .line("loop gain", format!("{:.3}, with an optical gain of {optical_gain:.2}", model.gain))
            .line(
                "rejection",
                format!("0 dB at {crossover_hz:.1} Hz, and a peak of {peak_db:+.1} dB at {peak_hz:.0} Hz"),
            );
        outcome.faults.extend(self.faults());
        outcome.picture.heading("Rejection, as the loop was found").chart(&rejection.chart(self.mode));
    }

    /// Adds what [`Tuner::probe`] has found.
    pub fn describe_response(&self, tuner: &Tuner, outcome: &mut Outcome) {
        let Some(response) = &self.response else { return };
        let advice = response.registration.and_then(|registration| registration.describe(outcome));
        outcome.notes.extend(advice);
        let gains: Vec<_> =
            (0..tuner.control.factors.len()).map(|mode| response.optical_gain(mode)).collect();
        let (lowest, highest) =
            (gains.iter().copied().fold(f64::MAX, f64::min), gains.iter().copied().fold(0.0, f64::max));
        let mean = gains.iter().sum::<f64>() / gains.len() as f64;
        outcome
            .figure("optical_gains", &gains)
            .figure("mean_optical_gain", mean)
            .line("by mode", format!("optical gains of {lowest:.2} to {highest:.2}, mean {mean:.2}"));
        let chart = Chart::new(
            "What the sensor sees of each mode",
            Axis::linear("mode"),
            Axis::linear("optical gain").including(0.0),
        )
        .with(
            Series::line("", gains.iter().enumerate().map(|(mode, &gain)| (mode as f64, gain)))
                .colour(Colour::Grey),
        )
        .with(
            Series::points("", response.probed.iter().map(|&(mode, gain)| (mode as f64, gain)))
                .colour(Colour::Blue),
        )
        .horizontal(1.0, "as calibrated");
        outcome.picture.heading("Optical gain").chart(&chart);
    }
}

impl Tuning {
    /// The lowest, the median and the highest gain of the modes in use.
    pub fn range(&self) -> [f64; 3] {
        let mut gains: Vec<f64> = self.gains.iter().copied().filter(|&gain| gain > 0.0).collect();
        gains.sort_by(f64::total_cmp);
        [gains[0], gains[gains.len() / 2], gains[gains.len() - 1]]
    }

    pub fn is_taken_back(&self) -> bool {
        self.taken_back
    }

    pub fn describe(&self, outcome: &mut Outcome) {
        let Self { control_gain, limit, updates, .. } = *self;
        let ([lowest, median, highest], [before, after]) =
            (self.range(), self.residuals.map(|rms| significant(rms, 3)));
        outcome
            .figure("gains", &self.gains)
            .figure("control_gain", control_gain)
            .figure("gain_limit", limit)
            .figure("residual_before", self.residuals[0])
            .figure("residual_after", self.residuals[1])
            .figure("updates", updates)
            .line("gains", format!("{lowest:.3} to {highest:.3}, median {median:.3}; the margin allows {limit:.3}"))
            .line("residual", format!("{before} before and {after} after, rms in the command's units, noise included"))
            .require(!self.taken_back, "the residual grew with the new gains, so the loop has its old ones again: try in steadier seeing");
        if updates > 1 {
            outcome.line("updates", updates);
        }
        let held_back = self.gains.iter().filter(|&&gain| gain >= 0.999 * control_gain).count();
        if held_back > 0 && control_gain < 0.95 * limit {
            outcome.notes.push(format!(
                "the rig's control.gain ({control_gain}) holds back {held_back} modes; remove it from the rig, and tune again"
            ));
        }
        let gains = self.gains.iter().enumerate().map(|(mode, &gain)| (mode as f64, gain));
        let chart =
            Chart::new("The gain of each mode", Axis::linear("mode"), Axis::linear("gain").including(0.0))
                .with(Series::points("", gains))
                .horizontal(limit, "margin");
        outcome.picture.heading("Gains").chart(&chart);
    }
}
