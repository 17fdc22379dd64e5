//! Vibrations: Zernike modes that shake at their own frequencies, in the path of the star.

use std::f64::consts::{PI, SQRT_2, TAU};

use rustfft::num_complex::Complex64;

use crate::geometry::BenchGeometry;
use crate::random::{Random, RandomStream, normal};
use crate::{Design, Vibration};

pub(crate) const MOST_VIBRATIONS: usize = 16;

/// How much of each vibration's mode there is in one frame, as an rms in micrometres.
pub(crate) type Amounts = [f32; MOST_VIBRATIONS];

/// Noll's mode of this index, with an rms of 1 over the full circle.
pub(crate) fn zernike(index: usize, geometry: &BenchGeometry) -> Vec<f32> {
    let order = (0..).find(|order| (order + 1) * (order + 2) / 2 >= index).unwrap_or(0);
    let within = index - order * (order + 1) / 2;
    let turns = if order % 2 == 0 { within / 2 * 2 } else { (within - 1) / 2 * 2 + 1 };
    let factorial = |count: usize| (1..=count).map(|factor| factor as f64).product::<f64>();
    let value = |[x, y]: [f64; 2]| {
        let term = |step: usize| {
            let divisors = [step, (order + turns) / 2 - step, (order - turns) / 2 - step].map(factorial);
            (-1f64).powi(step as i32) * factorial(order - step) / divisors.iter().product::<f64>()
                * x.hypot(y).min(1.0).powi((order - 2 * step) as i32)
        };
        let (sin, cos) = (turns as f64 * y.atan2(x)).sin_cos();
        let around = if turns == 0 { 1.0 } else { SQRT_2 * if index.is_multiple_of(2) { cos } else { sin } };
        (order as f64 + 1.0).sqrt() * (0..=(order - turns) / 2).map(term).sum::<f64>() * around
    };
    geometry.points().map(|point| value(point) as f32).collect()
}

/// Moves the vibrations on in time. Each is a sine whose complex envelope wanders, which gives it a Lorentzian line.
pub(crate) struct Shaker {
    lines: Vec<(Vibration, Complex64)>,
    time_s: f64,
    random: Random,
}

impl Shaker {
    pub(crate) fn new(design: &Design) -> Self {
        let mut random = RandomStream::Vibration.seeded(design.seed);
        let start = |&line: &Vibration| (line, Complex64::cis(TAU * f64::from(normal(&mut random))));
        Self { lines: design.vibrations.iter().map(start).collect(), time_s: 0.0, random }
    }

    pub(crate) fn amounts_at(&mut self, time_s: f64) -> Amounts {
        let (mut amounts, step_s) = (Amounts::default(), (time_s - self.time_s).max(0.0));
        self.time_s = time_s;
        for (amount, (line, envelope)) in amounts.iter_mut().zip(&mut self.lines) {
            let kept = (-PI * line.width_hz * step_s).exp();
            let kick = Complex64::new(normal(&mut self.random).into(), normal(&mut self.random).into());
            *envelope = kept * *envelope + ((1.0 - kept * kept) / 2.0).sqrt() * kick;
            let turns = (line.hz + line.drift_hz_per_s * time_s / 2.0) * time_s;
            *amount =
                (SQRT_2 * line.rms_nm / 1000.0 * (*envelope * Complex64::cis(TAU * turns.fract())).re) as f32;
        }
        amounts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(line: Vibration, frames: usize) -> Vec<f64> {
        let mut shaker = Shaker::new(&Design { vibrations: vec![line], ..Design::default() });
        (0..frames).map(|frame| 1000.0 * f64::from(shaker.amounts_at(frame as f64 / 1000.0)[0])).collect()
    }

    #[test]
    fn the_modes_are_orthonormal_and_start_with_tip() {
        let geometry = Design { obscuration: 0.0, ..Design::default() }.check().unwrap();
        let (pupil, modes) =
            (geometry.pupil(), (2..=22).map(|index| zernike(index, &geometry)).collect::<Vec<_>>());
        for (i, a) in modes.iter().enumerate() {
            for (j, b) in modes.iter().enumerate() {
                let sum: f32 = pupil.iter().zip(a).zip(b).map(|((lit, a), b)| lit * a * b).sum();
                assert!((sum / pupil.iter().sum::<f32>() - f32::from(i == j)).abs() < 0.03, "{i} and {j}");
            }
        }
        let mut within = geometry.points().zip(&modes[0]).filter(|([x, y], _)| x.hypot(*y) < 1.0);
        assert!(within.all(|([x, _], &tip)| (f64::from(tip) - 2.0 * x).abs() < 1e-5));
    }

    #[test]
    fn a_line_has_its_size_and_forgets_its_phase_at_the_pace_of_its_width() {
        let values = series(
            Vibration { mode: 2, hz: 50.0, width_hz: 4.0, rms_nm: 30.0, drift_hz_per_s: 0.0 },
            400_000,
        );
        let covariance =
            |lag: usize| values.iter().zip(&values[lag..]).map(|(a, b)| a * b).sum::<f64>() / 400_000.0;
        assert!((covariance(0).sqrt() - 30.0).abs() < 0.8, "{}", covariance(0).sqrt());
        assert!((covariance(100) / covariance(0) - (-PI * 4.0 * 0.1).exp()).abs() < 0.03);
    }

    #[test]
    fn a_line_drifts() {
        let values =
            series(Vibration { mode: 2, hz: 50.0, width_hz: 0.0, rms_nm: 30.0, drift_hz_per_s: 2.0 }, 11_000);
        let cycles = values[10_000..].array_windows().filter(|[a, b]| *a < 0.0 && *b >= 0.0).count();
        assert!(cycles.abs_diff(71) <= 1, "{cycles}");
    }
}
