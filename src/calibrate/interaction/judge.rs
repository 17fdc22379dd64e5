//! The verdict on an interaction matrix, and its picture.

use super::{Resemblance, Responses, Structure};
use crate::calibrate::picture::{binned, slope_maps};
use crate::calibrate::statistics::{dot, quantiles, transposed};
use crate::calibrate::{Array, Latency, Outcome};
use crate::config::Step;
use crate::error::Result;
use crate::page::{Axis, Chart, Colour, Html, Map, Series, significant};
use crate::pipeline::{Geometry, Stamp};

const LEAST_SNR: f64 = 3.0;
/// An actuator is dead if its response is under this share of a typical one.
const DEAD_SHARE: f64 = 0.05;
const MOST_NONLINEARITY: f64 = 0.2;
const MOST_DISTORTION: f64 = 0.35;
/// An actuator is judged only if the patterns span at least this share of its own poke.
const LEAST_COVERAGE: f64 = 0.5;

fn listed(actuators: &[usize]) -> String {
    let first: Vec<_> = actuators.iter().take(20).map(usize::to_string).collect();
    match actuators.len() {
        0 => "none".into(),
        count => format!("{count}: {}{}", first.join(", "), if count > first.len() { ", ..." } else { "" }),
    }
}

impl Responses {
    fn rows(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks(self.slopes)
    }

    /// Returns the judged actuators whose response is negligible or, where the noise was measured, no more
    /// than noise could give.
    fn dead(&self, judged: &[usize], powers: &[f64]) -> Vec<usize> {
        let noise =
            |actuator: usize| if self.structure.is_none() { self.noise_powers[actuator] } else { 0.0 };
        let signal = |actuator: usize| powers[actuator] - noise(actuator);
        let [typical] = quantiles(judged.iter().map(|&actuator| signal(actuator) as f32), [0.75]);
        let chance = 8.0 / (self.slopes as f64).sqrt();
        let least =
            |actuator| (DEAD_SHARE * DEAD_SHARE * f64::from(typical)).max(chance * noise(actuator)).max(0.0);
        judged.iter().copied().filter(|&actuator| signal(actuator) <= least(actuator)).collect()
    }

    /// Judges the matrix and draws it. `positions` are the actuators' positions, if they are known.
    pub fn outcome(
        mut self,
        geometry: Option<&Geometry>,
        positions: Option<&[[f32; 2]]>,
        stamp: Stamp,
    ) -> Result<Outcome> {
        let (slopes, actuators) = (self.slopes, self.coverage.len());
        let powers: Vec<f64> = self.rows().map(|row| dot(row, row)).collect();
        let poked: Vec<_> = (0..actuators).filter(|&actuator| self.coverage[actuator] > 0.0).collect();
        let judged: Vec<_> =
            poked.iter().copied().filter(|&actuator| self.coverage[actuator] >= LEAST_COVERAGE).collect();
        let noise: f64 = poked
            .iter()
            .filter(|&&actuator| powers[actuator] > 0.0)
            .map(|&actuator| self.noise_powers[actuator])
            .sum();
        let signal = poked.iter().map(|&actuator| powers[actuator]).sum::<f64>() - noise;
        let snr = if signal > 0.0 { (signal / noise).sqrt().min(1e6) } else { 0.0 };
        // Where every actuator moves every slope, the floor of a matrix is signal and not noise.
        let is_noise_known = self.structure.is_none() || snr >= LEAST_SNR;
        let dead = self.dead(&judged, &powers);

        let mut outcome = Outcome::new(Step::Interaction, stamp.with_actuators(actuators));
        let element_noise = is_noise_known.then(|| (noise / (poked.len() * slopes) as f64).sqrt());
        outcome
            .figure("slopes", slopes)
            .figure("actuators", actuators)
            .figure("snr", snr)
            .figure("noise", element_noise);
        outcome
            .figure("dead_actuators", &dead)
            .figure("nonlinearity", self.nonlinearity.map(|[loss, _]| loss));
        outcome.figure("distortion", self.nonlinearity.map(|[_, distortion]| distortion));
        outcome.line("matrix", format!("{slopes} slopes x {actuators} actuators"));
        if let Some(Structure { correlation, resemblance, .. }) = self.structure {
            outcome.figure("correlation", correlation);
            outcome.line(
                "signal",
                format!(
                    "{} times the matrix's floor; {} times as correlated as noise",
                    significant(snr, 2),
                    significant(correlation, 2)
                ),
            );
            let words =
                if resemblance == Resemblance::Noise { &mut outcome.faults } else { &mut outcome.notes };
            words.extend(resemblance.doubt().map(String::from));
            outcome.notes.push("it was judged by its structure alone; with --repeat, a second measurement gives the true noise".into());
        } else {
            outcome.line("signal", format!("{} times the noise", significant(snr, 2)));
            let weak = format!(
                "the signal is under {LEAST_SNR} times the noise: use Hadamard pokes, more frames, a larger amplitude or more light"
            );
            outcome.require(snr >= LEAST_SNR, if snr < 0.5 { Latency::UNANSWERED } else { &weak });
        }
        if outcome.is_good() {
            outcome.line("dead", listed(&dead)).require(
                2 * dead.len() <= judged.len() || self.may_miss_most,
                "more than half of the actuators show nothing: check the mirror's cables and the pupil, and list in mirror.dead those that lie outside it",
            );
        }
        if let Some([loss, distortion]) = self.nonlinearity {
            let (gain, shape) = (100.0 * loss, 100.0 * distortion);
            outcome.line(
                "linearity",
                format!(
                    "at half the amplitude, the gain is {gain:+.1}% and the response differs by {shape:.0}%"
                ),
            );
            outcome.require(
                loss.abs() <= MOST_NONLINEARITY && distortion <= MOST_DISTORTION,
                "the response is not linear: use a smaller amplitude if the sensor saturates, or a larger one if the mirror sticks",
            );
        }

        self.draw(&mut outcome.picture, &powers, &dead, geometry, positions);
        // What is left of a dead actuator's response is noise, which an inverse would amplify.
        if outcome.is_good() {
            dead.iter().for_each(|&actuator| self.values[actuator * slopes..][..slopes].fill(0.0));
        }
        outcome.arrays.push(Array::real(
            "interaction_matrix.fits",
            &[slopes, actuators],
            transposed(&self.values, slopes)?,
        ));
        Ok(outcome)
    }

    fn draw(
        &self,
        picture: &mut Html,
        powers: &[f64],
        dead: &[usize],
        geometry: Option<&Geometry>,
        positions: Option<&[[f32; 2]]>,
    ) {
        const UNIT: &str = "slopes per unit of command";
        let poked = || (0..powers.len()).filter(|&actuator| self.coverage[actuator] > 0.0);
        let of = |powers: &[f64], actuator: usize| (actuator as f64, powers[actuator].sqrt());
        picture.chart(
            &Chart::new(
                "The norm of each actuator's response",
                Axis::linear("actuator"),
                Axis::linear(UNIT).including(0.0),
            )
            .with(Series::points("response", poked().map(|actuator| of(powers, actuator))))
            .with(Series::line("noise", poked().map(|actuator| of(&self.noise_powers, actuator))))
            .with(
                Series::points("dead", dead.iter().map(|&actuator| of(powers, actuator))).colour(Colour::Red),
            ),
        );
        let strongest = poked().max_by(|&a, &b| powers[a].total_cmp(&powers[b])).unwrap_or(0);
        picture.columns(|picture| {
            let largest = |a: f32, b: f32| if b.abs() > a.abs() { b } else { a };
            picture.map(&Map::new(
                "The matrix: slopes across, actuators up",
                Axis::linear(UNIT),
                binned(&self.values, self.slopes, largest),
            ));
            if let Some(positions) = positions {
                let squares =
                    positions.iter().zip(powers).map(|(&[x, y], power)| (x.into(), y.into(), power.sqrt()));
                picture.map(&Map::new("The norms on the mirror", Axis::linear(UNIT).including(0.0), squares));
            }
            if let Some(geometry) = geometry {
                let response = &self.values[strongest * self.slopes..][..self.slopes];
                slope_maps(picture, &format!("Actuator {strongest}'s response"), UNIT, geometry, response);
            }
        });
    }
}
