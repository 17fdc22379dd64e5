//! The seeing, the residual wavefront and the Strehl ratio, from a closed loop's own slopes and commands.
//!
//! docs/estimates.md gives the method and its limits.

mod model;
mod moments;

use std::f64::consts::TAU;

pub use model::{ModelledMirror, WavefrontModel};
pub use moments::{BLOCK_FRAMES, Block, BlockMoments};
use serde::{Deserialize, Serialize};

use crate::config::{Config, SensorKind, key};
use crate::error::{Error, Result};

/// The wavelength that r0 and tau0 are stated at.
const SEEING_WAVELENGTH_NM: f64 = 500.0;
/// A usual outer scale. The probes depend on it by a few percent.
const OUTER_SCALE_M: f64 = 25.0;
/// The wind must have carried so many diameters of air past the pupil for r0 to be good to a tenth.
const LEAST_DIAMETERS: f64 = 3.0;
/// What a mirror cannot fit, and what a Shack-Hartmann sensor takes for lower frequencies, in square radians for a
/// pitch of r0. An ideal sensor's aliasing is 0.07, and light that spills between the windows can treble that.
const FITTING: f64 = 0.27;
const ALIASING: f64 = 0.13;
/// Below this, Maréchal's approximation and a sensor's linear range both give out.
const LEAST_STREHL: f64 = 0.3;

/// What a closed loop's slopes and commands say of the air and of the image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The Fried parameter at 500 nm, along the line of sight.
    pub r0_m: f64,
    /// The coherence time at 500 nm, unless the air is too still to tell.
    pub tau0_ms: Option<f64>,
    /// The rms of the wavefront that the loop leaves. It does not include what the sensor cannot see, such as the
    /// aberrations of the science camera.
    pub residual_nm: f64,
    /// The Strehl ratio of that wavefront at `wavelength_nm`.
    pub strehl_estimate: f64,
    /// The rig's `optics.wavelength_nm`.
    pub wavelength_nm: f64,
    /// The parts of the residual.
    pub budget_nm: ErrorBudget,
    /// Why the figures may be further off than usual.
    pub doubt: Option<String>,
}

/// The parts of a residual wavefront, each as an rms. Their squares add up to its square.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErrorBudget {
    /// What is too fine for the mirror, and its aliasing in the sensor.
    pub fitting: f64,
    /// What the loop sees and is too slow to take out.
    pub lag: f64,
    /// The sensor's noise, as far as it reaches the mirror.
    pub noise: f64,
    /// The narrow lines of the residual's spectrum.
    pub vibration: f64,
}

/// The rig's facts that turn commands and pupil radii into metres.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scales {
    pub diameter_m: f64,
    pub metres_per_unit: f64,
    pub coupling: f64,
    pub wavelength_nm: f64,
}

/// Von Kármán's structure function for an r0 of one metre, in square radians. Its term in the square of the distance
/// is left out, since that is tilt.
fn structure(distance_m: f64) -> f64 {
    let share = (distance_m / OUTER_SCALE_M).min(0.2);
    6.88 * distance_m.powf(5.0 / 3.0) * (1.0 + 5.383 * share.powi(2) - 6.281 * share.powf(7.0 / 3.0))
}

impl Scales {
    /// `mirror` is the number of the one that is modelled.
    pub fn of(config: &Config, mirror: usize) -> Result<Self> {
        let part = config.part(0, mirror);
        match (part.diameter_m(), part.metres_per_unit(), part.coupling()) {
            (Some(diameter_m), Some(metres_per_unit), Some(coupling)) => {
                Ok(Self { diameter_m, metres_per_unit, coupling, wavelength_nm: part.wavelength_nm() })
            }
            _ => {
                let [unit, coupling] = [key::mirror::metres_per_unit, key::mirror::coupling]
                    .map(|key| config.key_in_part(key, 0, mirror));
                Err(Error::new(format!("optics.diameter_m, {unit} and {coupling} are not all set")))
            }
        }
    }
}

impl ErrorBudget {
    pub(crate) fn parts(self) -> [(&'static str, f64); 4] {
        [("fitting", self.fitting), ("lag", self.lag), ("noise", self.noise), ("vibration", self.vibration)]
    }

    fn of_variances([fitting, lag, noise, vibration]: [f64; 4]) -> Self {
        Self { fitting: fitting.sqrt(), lag: lag.sqrt(), noise: noise.sqrt(), vibration: vibration.sqrt() }
    }
}

impl Estimate {
    fn new(
        r0_m: f64,
        tau0_ms: Option<f64>,
        variances_nm2: [f64; 4],
        wavelength_nm: f64,
        doubt: Option<String>,
    ) -> Self {
        let residual_nm = variances_nm2.iter().sum::<f64>().sqrt();
        let strehl_estimate = (-(TAU * residual_nm / wavelength_nm).powi(2)).exp();
        let too_low = (strehl_estimate < LEAST_STREHL)
            .then(|| format!("below a Strehl ratio of {LEAST_STREHL}, the estimate is only a guide"));
        let budget_nm = ErrorBudget::of_variances(variances_nm2);
        Self {
            r0_m,
            tau0_ms,
            residual_nm,
            strehl_estimate,
            wavelength_nm,
            budget_nm,
            doubt: doubt.or(too_low),
        }
    }

    /// Returns `None` if the blocks show no turbulence above their noise.
    pub(crate) fn of(
        model: &WavefrontModel,
        moments: &BlockMoments,
        scales: Scales,
        rate_hz: f64,
    ) -> Option<Self> {
        let (radius_m, nm2_per_unit2) = (scales.diameter_m / 2.0, (1e9 * scales.metres_per_unit).powi(2));
        let power = |radii: f64| (radii * radius_m).powf(5.0 / 3.0);
        // These variances are in square radians, for an r0 of one metre.
        let fitting = FITTING * power(model.fitting_pitch);
        let aliasing =
            if model.sensor == SensorKind::ShackHartmann { ALIASING * power(model.site_pitch) } else { 0.0 };
        let arm_m = model.probe_arm * radius_m;
        let curvature = 4.0 * structure(arm_m) - structure(2.0 * arm_m) - 6.0 * (fitting - aliasing);
        let nm2_per_strength = moments.curvature_variance() * nm2_per_unit2 / curvature;
        let r0_m = (nm2_per_strength * (TAU / SEEING_WAVELENGTH_NM).powi(2)).powf(-0.6);
        if !(r0_m.is_finite() && r0_m < 10.0 * scales.diameter_m) {
            return None;
        }
        let wind_m_per_s =
            moments.frames_to_cross().map(|frames| model.probe_step * radius_m * rate_hz / frames);

        let [residual, noise, vibration] =
            moments.residual_variances().map(|variance| variance * nm2_per_unit2);
        let lag = (residual - noise - vibration).max(0.0);
        let doubts = [
            (model.sensor == SensorKind::Pyramid && !moments.has_optical_gain)
                .then_some("a pyramid sees less of the residual than there is: run `strehl calibrate tune`"),
            moments.is_noisy().then_some("the sensor's noise is larger than the turbulence that it sees"),
            wind_m_per_s
                .is_some_and(|wind| wind * moments.frames() / rate_hz < LEAST_DIAMETERS * scales.diameter_m)
                .then_some("too little air has passed yet for a steady figure"),
        ];
        Some(Self::new(
            r0_m,
            wind_m_per_s.map(|wind| 1e3 * 0.314 * r0_m / wind),
            [(fitting + aliasing) * nm2_per_strength, lag, noise, vibration],
            scales.wavelength_nm,
            doubts.into_iter().flatten().next().map(String::from),
        ))
    }

    /// The mean of several estimates, each with its weight. Variances are averaged, and not their roots.
    pub(crate) fn mean<'a>(all: impl Iterator<Item = (f64, &'a Self)> + Clone) -> Option<Self> {
        let mean = |value: &dyn Fn(&Self) -> Option<f64>| {
            let known = all.clone().filter_map(|(weight, estimate)| Some((weight, value(estimate)?)));
            let (weights, sum) = known
                .fold((0.0, 0.0), |(weights, sum), (weight, value)| (weights + weight, sum + weight * value));
            (weights > 0.0).then(|| sum / weights)
        };
        let variance =
            |part: usize| mean(&|estimate| Some(estimate.budget_nm.parts()[part].1.powi(2))).unwrap_or(0.0);
        Some(Self::new(
            mean(&|estimate| Some(estimate.r0_m.powf(-5.0 / 3.0)))?.powf(-0.6),
            mean(&|estimate| Some(estimate.tau0_ms?.powf(-5.0 / 3.0))).map(|strength| strength.powf(-0.6)),
            std::array::from_fn(variance),
            all.clone().next()?.1.wavelength_nm,
            all.clone().find_map(|(_, estimate)| estimate.doubt.clone()),
        ))
    }

    /// The figures for people, each with a short label.
    pub(crate) fn lines(&self) -> Vec<(&'static str, String)> {
        let Self { r0_m, residual_nm, strehl_estimate, wavelength_nm, .. } = self;
        let tau0 = self.tau0_ms.map_or(String::new(), |tau0_ms| format!(" and tau0 {tau0_ms:.1} ms"));
        let parts = self.budget_nm.parts().map(|(name, nm)| format!("{name} {nm:.0}")).join(", ");
        let mut lines = vec![
            ("seeing", format!("r0 {:.1} cm{tau0}, at 500 nm", 100.0 * r0_m)),
            ("wavefront", format!("{residual_nm:.0} nm rms: {parts}")),
            ("estimate", format!("Strehl {strehl_estimate:.2} at {wavelength_nm} nm")),
        ];
        lines.extend(self.doubt.clone().map(|doubt| ("doubt", doubt)));
        lines
    }
}
