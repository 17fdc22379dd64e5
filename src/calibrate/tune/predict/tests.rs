//! One mode at 2 kHz, with 500 nm of turbulence and two lines. Theory gives the least that any controller leaves.

use std::f64::consts::TAU;

use rand::Rng;

use super::*;
use crate::testing::random;

/// Each part's frequency, damping and rms.
const TURBULENCE: [f64; 3] = [1.0, 0.7, 500.0];
const WITH_LINES: [[f64; 3]; 3] = [TURBULENCE, [48.0, 0.005, 20.0], [130.0, 0.005, 10.0]];

/// A part as a process of second order: its two coefficients, and the variance that drives it.
fn process([hz, damping, rms]: [f64; 3]) -> [f64; 3] {
    let turn = TAU * hz / 2000.0;
    let a1 = 2.0 * (-damping * turn).exp() * (turn * (1.0 - damping * damping).sqrt()).cos();
    let a2 = -(-2.0 * damping * turn).exp();
    [a1, a2, rms * rms * (1.0 + a2) * ((1.0 - a2).powi(2) - a1 * a1) / (1.0 - a2)]
}

fn measured(parts: &[[f64; 3]], noise: f64, seed: u64) -> Vec<f64> {
    let mut random = random(seed);
    let mut normal = || (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0;
    let mut signal: Vec<_> = (0..20_000 + 8192).map(|_| noise * normal()).collect();
    for [a1, a2, drive] in parts.iter().copied().map(process) {
        let mut last = [0.0; 2];
        for value in &mut signal {
            last = [a1 * last[0] + a2 * last[1] + drive.sqrt() * normal(), last[0]];
            *value += last[0];
        }
    }
    signal.split_off(20_000)
}

/// The rms of the true residual, by theory.
fn residual(filter: &ModeFilter, plant: &Plant, parts: &[[f64; 3]], noise: f64) -> f64 {
    const STEPS: usize = 1 << 15;
    let density = |step: usize| {
        let frequency = 0.5 * (step as f64 + 0.5) / STEPS as f64;
        let one_frame = rustfft::num_complex::Complex64::cis(-TAU * frequency);
        let part = |[a1, a2, drive]: [f64; 3]| {
            drive / (1.0 - a1 * one_frame - a2 * one_frame * one_frame).norm_sqr()
        };
        let [numerator, denominator] = filter.rejection(plant.delay_frames, plant, frequency);
        let left = numerator / denominator;
        left.norm_sqr() * parts.iter().copied().map(process).map(part).sum::<f64>()
            + (1.0 - left).norm_sqr() * noise * noise
    };
    ((0..STEPS).map(density).sum::<f64>() / STEPS as f64).sqrt()
}

fn fitted(parts: &[[f64; 3]], noise: f64, delay_frames: f64, seed: u64) -> f64 {
    let (open, plant) = (measured(parts, noise, seed), Plant { gain: 1.0, delay_frames, deviation: &[] });
    let lines: Vec<_> =
        find_lines(&open[..6144], 1.0).unwrap().iter().map(|line| line.frequency_hz).collect();
    let (filter, _) =
        ModeLoop { plant, static_share: 0.02 }.best_predictor(&open, 6144, &lines, f64::MAX).unwrap();
    assert!(filter.taps.len() <= 32 && filter.sections.len() < parts.len(), "{filter:?}");
    let margins = filter.margins(delay_frames, &plant);
    assert!(margins.gain >= 1.3 && margins.delay_frames >= 0.5, "{margins:?}");
    residual(&filter, &plant, parts, noise)
}

#[test]
fn the_theory_here_gives_an_integrator_its_known_residual() {
    let plant = Plant { gain: 1.0, delay_frames: 2.0, deviation: &[] };
    let found = residual(&ModeFilter::integrator(0.5, 1.0), &plant, &WITH_LINES, 2.0);
    assert!((found - 11.88).abs() < 0.1, "{found}");
}

#[test]
fn a_fitted_predictor_comes_near_the_kalman_bound() {
    for (parts, noise, delay_frames, bound, most) in [
        (&WITH_LINES[..], 2.0, 2.0, 3.24, 3.6),
        (&WITH_LINES[..], 10.0, 2.0, 7.21, 7.9),
        (&WITH_LINES[..], 10.0, 2.5, 7.2, 8.4),
        (&[TURBULENCE], 2.0, 2.0, 1.64, 1.8),
    ] {
        let found: Vec<_> = (0..8).map(|seed| fitted(parts, noise, delay_frames, seed)).collect();
        println!("noise {noise}, delay {delay_frames}, {} parts: {found:.2?}", parts.len());
        assert!(found.iter().all(|found| (bound - 0.01..most).contains(found)), "{found:?} for {bound}");
    }
}

#[test]
fn nothing_is_predicted_of_noise_or_of_silence() {
    let mode_loop =
        ModeLoop { plant: Plant { gain: 1.0, delay_frames: 2.0, deviation: &[] }, static_share: 0.5 };
    for open in [measured(&[], 3.0, 1), vec![0.0; 8192]] {
        assert!(mode_loop.best_predictor(&open, 6144, &[0.1], MOST_VARIANCE * rms(&open).powi(2)).is_none());
    }
}
