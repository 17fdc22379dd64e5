//! Actuators that do not simply follow their commands: they have hysteresis, they creep, and they take time.

use std::f64::consts::TAU;
use std::time::Duration;

use rustfft::num_complex::{Complex32, Complex64};

use crate::Design;

/// Half the width of the play: a command must turn back by twice this before the sticking share follows it.
const PLAY: f32 = 0.1;

pub(crate) struct Actuators {
    hysteresis: f32,
    creep: f32,
    /// The share of the remaining creep that passes in one frame.
    creep_rate: f32,
    /// For each actuator, where its sticking share and its creeping share stand.
    stuck_and_crept: Vec<[f32; 2]>,
    lags: Vec<Lag>,
}

/// One pole of the actuators' response, or a pair of them. After each step of its input, an actuator is off by the
/// real part of a transient that dies away.
struct Lag {
    /// The transient that a step of 1 starts.
    kick: Complex32,
    /// What is left of a transient after a frame, and its mean over that frame.
    decay: Complex32,
    mean: Complex32,
    inputs_and_transients: Vec<(f32, Complex32)>,
}

impl Lag {
    /// `pole` is per frame. An actuator starts each step where it is and, if the pole is complex, at rest.
    fn new(pole: Complex64, actuators: usize) -> Self {
        let narrow = |value: Complex64| Complex32::new(value.re as f32, value.im as f32);
        Self {
            kick: narrow(Complex64::new(-1.0, if pole.im == 0.0 { 0.0 } else { -pole.re / pole.im })),
            decay: narrow(pole.exp()),
            mean: narrow((pole.exp() - 1.0) / pole),
            inputs_and_transients: vec![Default::default(); actuators],
        }
    }

    fn follow(&mut self, command: &mut [f32]) {
        for (place, (input, transient)) in command.iter_mut().zip(&mut self.inputs_and_transients) {
            *transient += self.kick * (*place - std::mem::replace(input, *place));
            *place += (*transient * self.mean).re;
            *transient = if transient.l1_norm() < 1e-12 { Complex32::ZERO } else { *transient * self.decay };
        }
    }
}

impl Actuators {
    /// Returns `None` for ideal actuators.
    pub(crate) fn of(design: &Design, period: Duration) -> Option<Self> {
        let (damping, period_s) = (design.mirror_damping, period.as_secs_f64());
        let rise =
            (design.mirror_rise_us > 0.0).then(|| Complex64::from(-9f64.ln() * 1e6 / design.mirror_rise_us));
        let resonance = design
            .mirror_resonance_hz
            .map(|hz| TAU * hz * Complex64::new(-damping, (1.0 - damping * damping).sqrt()));
        let lags: Vec<_> = rise
            .into_iter()
            .chain(resonance)
            .map(|pole| Lag::new(pole * period_s, design.actuators))
            .collect();
        (design.hysteresis > 0.0 || design.creep > 0.0 || !lags.is_empty()).then(|| Self {
            lags,
            hysteresis: design.hysteresis as f32,
            creep: design.creep as f32,
            creep_rate: -(-design.creep_frames.recip()).exp_m1() as f32,
            stuck_and_crept: vec![[0.0; 2]; design.actuators],
        })
    }

    /// Turns this frame's command into the places that the actuators really take.
    pub(crate) fn follow(&mut self, command: &mut [f32]) {
        for (place, [stuck, crept]) in command.iter_mut().zip(&mut self.stuck_and_crept) {
            *stuck = stuck.clamp(*place - PLAY, *place + PLAY);
            *place += self.hysteresis * (*stuck - *place);
            *crept += self.creep_rate * (*place - *crept);
            *place += self.creep * (*crept - *place);
        }
        self.lags.iter_mut().for_each(|lag| lag.follow(command));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(design: Design, commands: &[f32]) -> Vec<f32> {
        let mut actuators =
            Actuators::of(&Design { actuators: 1, ..design }, Duration::from_micros(1)).unwrap();
        let follow = |&command: &f32| {
            let mut place = [command];
            actuators.follow(&mut place);
            place[0]
        };
        commands.iter().map(follow).collect()
    }

    #[test]
    fn hysteresis_leaves_an_actuator_on_the_side_that_it_came_from() {
        let found = places(Design { hysteresis: 0.2, ..Design::default() }, &[0.05, 0.5, 0.0, -0.5, 0.0]);
        for (found, expected) in found.into_iter().zip([0.04, 0.48, 0.02, -0.48, -0.02]) {
            assert!((found - expected).abs() < 1e-6, "{found} for {expected}");
        }
    }

    #[test]
    fn a_step_takes_the_rise_time_from_a_tenth_to_nine_tenths() {
        let found = places(Design { mirror_rise_us: 300.0, ..Design::default() }, &[1.0; 1000]);
        assert!(found.iter().filter(|place| (0.1..0.9).contains(*place)).count().abs_diff(300) <= 1);
    }

    #[test]
    fn a_resonance_overshoots_as_its_damping_says() {
        let design = Design { mirror_resonance_hz: Some(1000.0), mirror_damping: 0.2, ..Design::default() };
        let found = places(design, &[1.0; 1000]);
        let peak = (0..1000).max_by(|&a, &b| found[a].total_cmp(&found[b])).unwrap();
        // By theory the peak comes after 510 µs, and is exp(-0.2 pi / sqrt(0.96)) too high.
        assert!(peak.abs_diff(510) <= 1 && (found[peak] - 1.5266).abs() < 1e-3, "{} at {peak}", found[peak]);
        assert!(found[0] < 1e-4);
    }

    #[test]
    fn creep_fades_with_its_time_constant() {
        let found = places(Design { creep: 0.3, creep_frames: 50.0, ..Design::default() }, &[1.0; 100]);
        assert!((found[99] - (1.0 - 0.3 * (-2f32).exp())).abs() < 1e-5, "{}", found[99]);
    }
}
