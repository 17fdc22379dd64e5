use std::f64::consts::TAU;

use rand::Rng;

use super::*;
use crate::config::Reject;
use crate::testing::random;

/// Closes one mode's loop on `disturbance`, frame by frame, and returns what is left of it.
fn closed_loop(filter: &ModeFilter, delay: f64, plant: &Plant, disturbance: &[f64]) -> Vec<f64> {
    let ago = |values: &[f64], age: usize| values.len().checked_sub(age).map_or(0.0, |at| values[at]);
    let delayed = |values: &[f64], delay: f64| {
        (1.0 - delay.fract()) * ago(values, delay as usize) + delay.fract() * ago(values, delay as usize + 1)
    };
    let (mut commands, mut signals) = (Vec::new(), vec![Vec::new(); filter.sections.len() + 2]);
    let step = |&phase: &f64| {
        let seen = phase + plant.gain * delayed(&commands, plant.delay_frames);
        signals[0].push(seen - f64::from(filter.pseudo_open_loop) * delayed(&commands, delay));
        let mut value: f64 =
            filter.taps.iter().zip(1..).map(|(&tap, age)| f64::from(tap) * ago(&signals[0], age)).sum();
        signals[1].push(value);
        for (number, section) in filter.sections.iter().enumerate() {
            let ([b0, b1, b2, _, a1, a2], inputs, outputs) =
                (section.row().map(f64::from), &signals[number + 1], &signals[number + 2]);
            value = b0 * value + b1 * ago(inputs, 2) + b2 * ago(inputs, 3)
                - a1 * ago(outputs, 1)
                - a2 * ago(outputs, 2);
            signals[number + 2].push(value);
        }
        commands.push(f64::from(filter.leak) * ago(&commands, 1) - f64::from(filter.gain) * value);
        seen
    };
    disturbance.iter().map(step).collect()
}

fn peak(values: &[f64]) -> f64 {
    values
        .iter()
        .fold(0.0, |peak, value| if value.is_finite() { value.abs().max(peak) } else { f64::INFINITY })
}

/// The amplitude that the loop leaves of a sine, at a rate of 2 kHz.
fn left_of(filter: &ModeFilter, delay: f64, hz: f64) -> f64 {
    let sine: Vec<_> = (0..12_000).map(|frame| (TAU * hz * f64::from(frame) / 2000.0).sin()).collect();
    peak(&closed_loop(filter, delay, &Plant::assumed_by(filter, delay), &sine)[10_000..])
}

fn rejecting(filter: &ModeFilter, lines: &[[f64; 2]], delay: f64) -> Result<ModeFilter> {
    let lines: Vec<_> = lines.iter().map(|&[hz, width_hz]| Reject { modes: vec![0], hz, width_hz }).collect();
    let mut filters = vec![filter.clone()];
    reject::add_all(&mut filters, &lines, delay, 2000.0).map(|()| filters.remove(0))
}

#[test]
fn an_integrator_is_stable_up_to_the_gain_of_theory() {
    for (delay_frames, critical) in [(1.0, 2.0), (2.0, 1.0), (3.0, 0.618_034), (7.0, 0.241_073)] {
        let plant = Plant { gain: 1.0, delay_frames, deviation: &[] };
        let is_stable =
            |share: f32| ModeFilter::integrator(share * critical, 1.0).is_stable_with(delay_frames, &plant);
        assert_eq!([-0.1, 0.001, 0.999, 1.001, 3.0].map(is_stable), [false, true, true, false, false]);
    }
    let margins = ModeFilter::integrator(0.45, 1.0)
        .margins(2.0, &Plant { gain: 1.0, delay_frames: 2.0, deviation: &[] });
    assert_eq!(margins.gain, 2.2);
}

#[test]
fn a_loop_is_called_stable_just_if_a_kick_dies_away_in_it() {
    let (mut random, mut verdicts) = (random(1), [0; 2]);
    let mut kick = vec![0.0; 6000];
    kick[0] = 1.0;
    for _ in 0..200 {
        let mut section = |_| {
            let (frequency, radius) = (random.random_range(0.01..0.45), random.random_range(0.9..0.995));
            let [b1, b2] = Section::poles(
                frequency + random.random_range(-0.004..0.004),
                random.random_range(0.9..1.02),
            );
            Section { b: [1.0, b1, b2], a: Section::poles(frequency, radius) }
        };
        let filter = ModeFilter {
            sections: (0..3).map(&mut section).collect(),
            taps: (0..8).map(|age| if age == 0 { 1.0 } else { random.random_range(-0.2..0.2) }).collect(),
            pseudo_open_loop: random.random_range(0..2u8).into(),
            ..ModeFilter::integrator(random.random_range(0.1..1.2), random.random_range(0.0..0.98))
        };
        let plant = Plant {
            gain: random.random_range(0.5..1.5),
            delay_frames: random.random_range(1.0..3.5),
            deviation: &[],
        };
        let left = peak(&closed_loop(&filter, 2.25, &plant, &kick)[5000..]);
        // A loop at the very edge shows neither.
        if !(1e-6..10.0).contains(&left) {
            assert_eq!(filter.is_stable_with(2.25, &plant), left < 1.0, "{left}: {filter:?} with {plant:?}");
            verdicts[usize::from(left < 1.0)] += 1;
        }
    }
    assert!(verdicts[0] > 30 && verdicts[1] > 30, "{verdicts:?}");
}

#[test]
fn a_rejected_line_is_gone_and_its_notch_has_the_width_that_was_asked_for() {
    let follower = ModeFilter { pseudo_open_loop: 0.8, ..ModeFilter::integrator(0.375, 0.7) };
    for filter in [ModeFilter::integrator(0.3, 0.99), ModeFilter::integrator(0.1, 1.0), follower] {
        for (delay, hz) in [(2.0, 40.0), (2.6, 130.0), (1.0, 410.0), (3.0, 260.0)] {
            let notched = rejecting(&filter, &[[hz, 4.0]], delay).unwrap();
            let share = |hz| left_of(&notched, delay, hz) / left_of(&filter, delay, hz);
            assert!(share(hz) < 0.03, "{} at {hz} Hz with {filter:?}", share(hz));
            let edges = (share(hz - 2.0) * share(hz + 2.0)).sqrt();
            assert!((edges - 0.5f64.sqrt()).abs() < 0.05, "{edges} at {hz} Hz with {filter:?}");
        }
    }
}

#[test]
fn a_second_line_leaves_the_first_one_rejected() {
    let integrator = ModeFilter::integrator(0.4, 0.99);
    let notched = rejecting(&integrator, &[[48.0, 6.0], [130.0, 6.0]], 2.0).unwrap();
    for hz in [48.0, 130.0] {
        assert!(left_of(&notched, 2.0, hz) < 0.03 * left_of(&integrator, 2.0, hz));
    }
}

#[test]
fn a_design_without_margin_is_refused_with_its_cause() {
    let refusal =
        |gain, line| rejecting(&ModeFilter::integrator(gain, 0.99), &[line], 2.0).unwrap_err().to_string();
    for (gain, line, words) in [
        (0.4, [300.0, 250.0], "lower width_hz"),
        (0.8, [40.0, 2.0], "too high even without this line"),
        (0.4, [1000.0, 2.0], "half the rate"),
        (0.4, [40.0, 0.0], "width_hz is 0"),
        (0.4, [f64::NAN, 2.0], "half the rate"),
    ] {
        assert!(refusal(gain, line).contains(words), "{}", refusal(gain, line));
    }
}
