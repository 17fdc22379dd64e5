//! An inversion's figures and its picture.

use super::{Findings, Modal, Places};
use crate::calibrate::Outcome;
use crate::config::Step;
use crate::page::{Axis, Chart, Colour, Html, Map, Series, significant};
use crate::pipeline::Stamp;

/// Lists the first few actuators, as in `3, 17, 40 and 12 more`.
fn short_list(actuators: &[usize]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = actuators.iter().take(SHOWN).map(usize::to_string).collect();
    let rest = actuators.len() - shown.len();
    shown.join(", ") + &if rest > 0 { format!(" and {rest} more") } else { String::new() }
}

impl Findings {
    fn spectrum(&self) -> Chart {
        let largest = self.singular_values[0];
        let points = self.singular_values[..self.rank].iter().enumerate();
        let points = points.map(|(index, value)| (index as f64 + 1.0, value / largest));
        let title = match self.singular_values.len() - self.rank {
            0 => "Singular values".into(),
            zeros => format!("Singular values, without the {zeros} that are zero"),
        };
        let mut chart =
            Chart::new(title, Axis::linear("number").including(0.0), Axis::log("fraction of the largest"))
                .with(Series::points("kept", points.clone().take(self.kept)));
        if self.kept < self.rank {
            chart = chart.with(Series::points("dropped", points.skip(self.kept)).colour(Colour::Orange));
        }
        match self.noise_floor {
            Some(floor) => chart.horizontal(floor / largest, "noise"),
            None => chart,
        }
    }

    fn picture(&self, modal: &Modal, places: Option<&Places>) -> Html {
        let mut html = Html::default();
        html.heading("Spectrum").chart(&self.spectrum());
        let Some(places) = places else { return html };
        let mut shown = vec![0, 2, self.modes / 4, self.modes - 1];
        shown.retain(|&mode| mode < self.modes);
        shown.sort_unstable();
        shown.dedup();
        html.heading("Modes").columns(|html| {
            for mode in shown {
                let squares =
                    places.known().map(|(actuator, [x, y])| (x, y, modal.modes.row(mode)[actuator]));
                html.map(&Map::new(format!("Mode {mode}"), Axis::linear("command"), squares));
            }
        });
        html
    }

    /// Returns the inversion's outcome, to which the caller must still add the arrays.
    pub fn outcome(&self, modal: &Modal, places: Option<&Places>, stamp: Stamp) -> Outcome {
        let Self { slopes, actuators, basis, modes, kept, rank, .. } = *self;
        let mut outcome = Outcome::new(Step::Invert, stamp);
        if let Ok(serde_json::Value::Object(figures)) = serde_json::to_value(self) {
            outcome.figures = figures;
        }
        let weakest = self.singular_values[kept - 1] / self.singular_values[0];
        outcome
            .line("matrix", format!("{actuators} actuators x {slopes} slopes"))
            .line("modes", format!("{modes}, of the basis `{basis}`"))
            .line(
                "spectrum",
                format!("{kept} of rank {rank} kept, down to {} of the largest", significant(weakest, 2)),
            )
            .line(
                "noise gain",
                format!("{} rms in the command, for 1 in the slopes", significant(self.noise_gain, 3)),
            );
        if !self.unseen.is_empty() {
            let (count, slaved) = (self.unseen.len(), self.slaved.len());
            outcome.line(
                "unseen",
                format!("{count} actuators ({}), {slaved} of them slaved", short_list(&self.unseen)),
            );
        }
        outcome.faults = self.problems.clone();
        outcome.picture = self.picture(modal, places);
        outcome
    }
}
