//! Compares the mirror's answers to a few pokes with its interaction matrix.

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rustfft::num_complex::Complex64;
use strehl_linalg::{Dense, dot};

use super::room::room;
use super::{Effort, Meter, Outcome, Poker, Registration, Ripples};
use crate::error::Result;
use crate::pipeline::Places;

const EFFORT: Effort = Effort { frames: 4, repeats: 2 };
/// So many patterns of random signs tell the actuators apart.
const PATTERNS: usize = 12;
/// The sensor's answer may be so many times larger or smaller than it was.
const MOST_GAIN_RATIO: f64 = 1.25;
/// An actuator that has lost more than this share of its response has failed.
const MOST_LOSS: f64 = 0.6;
/// So much of the answers, in rms, may be neither the matrix's nor noise.
const MOST_MISFIT: f64 = 0.3;

/// A mirror with fewer actuators, such as a tip-tilt stage, cannot make the ripples that show its shift.
const FEWEST_FOR_RIPPLES: usize = 9;

pub struct MirrorCheck {
    /// This is known only for a mirror that can make ripples.
    registration: Option<Registration>,
    gain: f64,
    misfit: f64,
    failed: Vec<usize>,
}

impl MirrorCheck {
    /// `responses` is the interaction matrix as `[actuators, slopes]`. No actuator moves by more than `amplitude`.
    pub fn measure(
        probe: &mut dyn Poker,
        meter: &mut Meter,
        responses: &Dense,
        places: &Places,
        amplitude: f32,
    ) -> Result<Self> {
        let (limits, mut random) = (probe.limits(), Xoshiro256PlusPlus::seed_from_u64(0));
        // Each poke gives the answer that the matrix expects, the one that was measured, and its noise's power.
        let mut poke = |pattern: &[f64]| -> Result<(Vec<f64>, Vec<f64>, f64)> {
            let narrow: Vec<_> = pattern.iter().map(|&value| value as f32).collect();
            let amplitude = room(&limits, std::iter::once(narrow.clone()), amplitude)?;
            let response = probe.push_pull(meter, &narrow, amplitude, EFFORT)?;
            let expected =
                strehl_linalg::product(Dense::new(pattern.to_vec(), pattern.len()).view(), responses.view());
            Ok((
                expected.values().to_vec(),
                response.slopes.into_iter().map(f64::from).collect(),
                response.noise_power,
            ))
        };
        let mut registration = None;
        if responses.rows() >= FEWEST_FOR_RIPPLES {
            let ripples = Ripples::new(places, &limits)
                .0
                .iter()
                .map(|ripple| poke(ripple))
                .collect::<Result<Vec<_>>>()?;
            let complex = |signal: &Vec<f64>| signal.iter().map(Complex64::from).collect();
            registration = Some(Registration::fit(
                &std::array::from_fn(|ripple| ripples[ripple].0.clone()),
                &std::array::from_fn(|ripple| [complex(&ripples[ripple].0), complex(&ripples[ripple].1)]),
            ));
        }

        let (is_driven, mut losses) = (limits.driven(), vec![0.0; responses.rows()]);
        let (mut unexplained, mut whole, mut mean_gain) = (0.0, 0.0, 0.0);
        for _ in 0..PATTERNS {
            let sign =
                |&is_driven: &bool| f64::from(u8::from(is_driven)) * if random.random() { 1.0 } else { -1.0 };
            let pattern: Vec<_> = is_driven.iter().map(sign).collect();
            let (expected, measured, noise_power) = poke(&pattern)?;
            let gain = dot(&measured, &expected) / dot(&expected, &expected);
            let missing: Vec<_> = expected
                .iter()
                .zip(&measured)
                .map(|(expected, measured)| expected - measured / gain)
                .collect();
            unexplained += dot(&missing, &missing) - 2.0 * noise_power / gain.powi(2);
            mean_gain += gain / PATTERNS as f64;
            whole += dot(&expected, &expected);
            for (actuator, loss) in losses.iter_mut().enumerate() {
                *loss += pattern[actuator] * dot(responses.row(actuator), &missing) / PATTERNS as f64;
            }
        }
        // An actuator outside the pupil shows too little to be judged.
        let powers: Vec<_> = (0..responses.rows())
            .map(|actuator| dot(responses.row(actuator), responses.row(actuator)))
            .collect();
        let least_power = 0.3 * super::image::median(powers.iter().copied().filter(|&power| power > 0.0));
        let has_failed = |&actuator: &usize| {
            powers[actuator] > least_power && losses[actuator] > MOST_LOSS * powers[actuator]
        };
        Ok(Self {
            gain: registration.as_ref().map_or(mean_gain, |registration| registration.gain),
            registration,
            misfit: (unexplained / whole).max(0.0).sqrt(),
            failed: (0..powers.len()).filter(has_failed).collect(),
        })
    }

    /// Adds the figures to an outcome, and the first fault that explains them.
    pub fn describe(&self, outcome: &mut Outcome) {
        const REPEAT: &str = "run `strehl calibrate interaction`";
        let Self { registration, gain, misfit, failed } = self;
        let shift = registration.as_ref().and_then(|registration| registration.describe(outcome));
        let is_alike = *misfit <= MOST_MISFIT;
        outcome
            .figure("response", gain)
            .figure("misfit", misfit)
            .figure("failed_actuators", is_alike.then_some(failed));
        outcome.line(
            "response",
            format!("{gain:.2} times the matrix's, with {:.0}% unexplained", 100.0 * misfit),
        );
        let faults = [
            shift,
            (!(MOST_GAIN_RATIO.recip()..=MOST_GAIN_RATIO).contains(gain)).then(|| {
                format!("the sensor answers the mirror {gain:.2} times as strongly as it did: {REPEAT}")
            }),
            (!is_alike).then(|| format!("the sensor does not answer the mirror as it did: {REPEAT}")),
            (!failed.is_empty())
                .then(|| format!("the actuators {failed:?} no longer respond: check them, or {REPEAT}")),
        ];
        outcome.faults.extend(faults.into_iter().flatten().next());
    }
}
