//! A prediction's figures and its picture.

use serde::Serialize;

use super::{Predicting, Prediction, Predictor, spectrum};
use crate::calibrate::Outcome;
use crate::calibrate::tune::gains::variance_under;
use crate::calibrate::tune::{ModalSeries, rms};
use crate::error::Result;
use crate::page::{Axis, Chart, Colour, Series, Table, significant};
use crate::pipeline::modal::Margins;
use crate::sorting::Sort;
use crate::spectrum::lines::VibrationLine;

/// The page shows the spectra of so many modes at once, and has those of so many more to unfold.
const SHOWN_SPECTRA: usize = 4;
const FOLDED_SPECTRA: usize = 300;
const LISTED_LINES: usize = 20;

#[derive(Serialize)]
struct PredictedMode<'a> {
    mode: usize,
    /// The rms that the sensor sees of it under its tuned integrator, by the model, and under its predictor.
    integrator_rms: f64,
    predictor_rms: f64,
    margins: Margins,
    lines: &'a [VibrationLine],
}

impl Predicting<'_> {
    fn spectra_chart(&self, predicted: &PredictedMode, after: &ModalSeries) -> Result<Chart> {
        let title = format!("Mode {}", predicted.mode);
        let mut chart =
            Chart::new(title, Axis::log("frequency (Hz)"), Axis::log("power (command²/Hz)")).half();
        for (name, colour, amounts) in
            [("before", Colour::Grey, &self.survey.undisturbed), ("after", Colour::Blue, after)]
        {
            let density = spectrum(amounts.seen.row(predicted.mode))?.density(self.tuner.rate_hz);
            chart =
                chart.with(Series::line(name, density.into_iter().skip(1).map(Into::into)).colour(colour));
        }
        Ok(predicted.lines.iter().fold(chart, |chart, line| {
            chart.vertical(line.frequency_hz, format!("{:.0} Hz", line.frequency_hz))
        }))
    }

    fn show_lines(modes: &[PredictedMode], outcome: &mut Outcome) {
        let mut lines: Vec<_> =
            modes.iter().flat_map(|mode| mode.lines.iter().map(|line| (mode.mode, line))).collect();
        lines.order_by(|a, b| b.1.rms.total_cmp(&a.1.rms));
        let Some((mode, strongest)) = lines.first() else { return };
        outcome.line(
            "lines",
            format!(
                "{}, of which the strongest is at {:.1} Hz in mode {mode}",
                lines.len(),
                strongest.frequency_hz
            ),
        );
        let mut table = Table::new(["mode", "frequency (Hz)", "rms (command)", "times the floor"]);
        for (mode, line) in lines.into_iter().take(LISTED_LINES) {
            table.row([
                mode.to_string(),
                format!("{:.1}", line.frequency_hz),
                significant(line.rms, 2),
                format!("{:.0}", line.strength),
            ]);
        }
        outcome.picture.heading("The strongest vibration lines").table(&table);
    }

    fn show_margins(modes: &[PredictedMode], outcome: &mut Outcome) {
        let least = |margin: fn(&Margins) -> f64| {
            modes.iter().map(|mode| margin(&mode.margins)).fold(f64::MAX, f64::min)
        };
        let (gain, delay) = (least(|margins| margins.gain), least(|margins| margins.delay_frames));
        outcome.line(
            "margins",
            format!("the loop's gain can grow {gain} times, or its delay be off by {delay} frames"),
        );
        let chart = |title, label, needed, margin: fn(&Margins) -> f64| {
            Chart::new(title, Axis::linear("mode"), Axis::linear(label).including(0.0))
                .half()
                .with(Series::points("", modes.iter().map(|mode| (mode.mode as f64, margin(&mode.margins)))))
                .horizontal(needed, "needed")
        };
        outcome.picture.heading("Margins").columns(|html| {
            html.chart(&chart("How far the gain can grow", "factor", 1.3, |margins| margins.gain));
            html.chart(&chart("How far the delay can be off", "frames", 0.5, |margins| margins.delay_frames));
        });
    }

    pub fn describe(&self, prediction: &Prediction, outcome: &mut Outcome) -> Result<()> {
        let Prediction { withdrawn, taken_back, .. } = *prediction;
        outcome.figure("predictors_withdrawn", withdrawn).figure("predictors_taken_back", taken_back);
        let Some(after) = prediction.after.as_ref().filter(|_| prediction.modes_predicted() > 0) else {
            outcome.figure("predictors", [(); 0]).line("predictors", "none");
            outcome.notes.push(match withdrawn {
                0 => "no predictor beats its mode's integrator, so the loop keeps the tuned gains".into(),
                _ => "the predictors made the loop worse, so it has the tuned gains again".to_owned(),
            });
            return Ok(());
        };
        tracing::info!("working out the margins of each predictor");
        let predicted =
            |(mode, predictor): (usize, &'_ Option<Predictor>)| predictor.is_some().then_some(mode);
        let modes: Vec<_> = (prediction.predictors.iter().enumerate().filter_map(predicted))
            .zip(prediction.predictors.iter().flatten())
            .map(|(mode, predictor)| PredictedMode {
                mode,
                integrator_rms: variance_under(&self.open_loop(after, mode), self.integrator(mode)).sqrt(),
                predictor_rms: rms(after.seen.row(mode)),
                margins: predictor.filter.margins(self.delay_frames(), &self.mode_loop(mode).plant),
                lines: &predictor.lines,
            })
            .collect();
        let (residual, all) = (self.tuner.residual(after), self.tuner.control.in_use().count());
        let failed =
            if withdrawn > 0 { format!("; {withdrawn} more failed on the loop") } else { String::new() };
        outcome
            .figure("predictors", &modes)
            .figure("residual_predicted", residual)
            .line("predictors", format!("{} of {all} modes have one{failed}", modes.len()))
            .line("with them", format!("a residual of {}", significant(residual, 3)));
        Self::show_lines(&modes, outcome);
        Self::show_margins(&modes, outcome);

        let gained = |mode: &PredictedMode| mode.integrator_rms.powi(2) - mode.predictor_rms.powi(2);
        let mut ranked: Vec<_> = modes.iter().collect();
        ranked.order_by(|a, b| gained(b).total_cmp(&gained(a)));
        ranked.truncate(SHOWN_SPECTRA + FOLDED_SPECTRA);
        let shown = SHOWN_SPECTRA.min(ranked.len());
        ranked[shown..].order_by_key(|mode| mode.mode);
        let charts =
            ranked.into_iter().map(|mode| self.spectra_chart(mode, after)).collect::<Result<Vec<_>>>()?;
        let (shown, folded) = charts.split_at(shown);
        let picture = outcome.picture.heading("What the sensor sees of the modes that gain most");
        picture.columns(|html| shown.iter().for_each(|chart| _ = html.chart(chart)));
        if !folded.is_empty() {
            picture.within("details", "", |html| {
                html.element("summary", "", format!("{} more modes that have a predictor", folded.len()));
                html.columns(|html| folded.iter().for_each(|chart| _ = html.chart(chart)));
            });
        }
        Ok(())
    }
}
