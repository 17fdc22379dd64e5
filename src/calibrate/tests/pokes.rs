use std::sync::atomic::Ordering;

use serde_json::json;

use super::*;
use crate::calibrate::{Choice, Effort, Latency, Outcome, Patterns, Responses, SquareWave, room, transposed};
use crate::formats::ImageReader;
use crate::pipeline::Stamp;

const EFFORT: Effort = Effort { frames: 1, repeats: 2 };

impl Optics {
    fn poke(&self, limits: &Arc<Limits>, patterns: &Patterns, amplitude: f32) -> Responses {
        let poke = |probe: &mut Probe, meter: &mut Meter| {
            Responses::measure(probe, meter, patterns, (amplitude, EFFORT), &mut |_, _| ())
        };
        self.probe(limits, poke).unwrap()
    }

    fn judge(&self, patterns: &Patterns, amplitude: f32) -> Outcome {
        self.poke(&limits(""), patterns, amplitude).outcome(None, None, Stamp::default()).unwrap()
    }

    fn latency(&self) -> Latency {
        let stepper = SquareWave::up_to(&limits(""), None).unwrap();
        self.probe(&limits(""), |probe, meter| stepper.measure(probe, meter, 16, &mut |_, _| ())).unwrap()
    }
}

fn single() -> Patterns {
    Patterns::single(&[true; ACTUATORS]).unwrap()
}

fn figure(outcome: &Outcome, key: &str) -> f64 {
    outcome.figures[key].as_f64().unwrap()
}

#[test]
fn every_kind_of_poke_gives_the_true_matrix_through_skipped_and_torn_frames() {
    let limits = limits("flat = 0.1\nslew = 0.02\ndead = [2]\nslaves = [{ actuator = 5, masters = [4, 6] }]");
    let (optics, driven) =
        (Optics { delay_frames: 3.4, is_flaky: true, ..Optics::default() }, limits.driven());
    let expected = |index: usize| {
        let of = |actuator: usize| optics.truth[actuator * SLOPES + index % SLOPES];
        match index / SLOPES {
            2 | 5 => 0.0,
            master @ (4 | 6) => of(master) + of(5) / 2.0,
            actuator => of(actuator),
        }
    };
    let mut random = random(2);
    let modes = (0..14 * ACTUATORS).map(|_| 3.0 * normal(&mut random)).collect();
    for patterns in [Patterns::single(&driven), Patterns::hadamard(&driven), Patterns::modal(&driven, modes)]
    {
        let patterns = patterns.unwrap();
        let values = optics.poke(&limits, &patterns, 0.05).values;
        let worst =
            (0..ACTUATORS * SLOPES).map(|index| (values[index] - expected(index)).abs()).fold(0.0, f32::max);
        assert!(worst < 1e-4, "{}: {worst}", patterns.method());
    }
}

#[test]
fn the_noise_is_measured_and_hadamard_pokes_divide_it_by_the_root_of_their_number() {
    let optics = Optics { noise: 0.004, ..Optics::default() };
    // Four frames make each element: a deviation of noise / amplitude / 2.
    for (patterns, expected) in [(single(), 0.04), (Patterns::hadamard(&[true; ACTUATORS]).unwrap(), 0.01)] {
        let outcome = optics.judge(&patterns, 0.05);
        assert!((figure(&outcome, "noise") / expected - 1.0).abs() < 0.1, "{:?}", outcome.figures);
        assert!((figure(&outcome, "snr") * expected / 0.5 - 1.0).abs() < 0.15 && outcome.is_good());
    }
}

#[test]
fn dead_actuators_are_named_and_a_mirror_that_ignores_commands_is_caught() {
    let mut optics = Optics { noise: 0.004, ..Optics::default() };
    optics.truth[3 * SLOPES..4 * SLOPES].fill(0.0);
    let outcome = optics.judge(&single(), 0.05);
    assert!(outcome.is_good() && outcome.figures["dead_actuators"] == json!([3]), "{:?}", outcome.figures);
    optics.truth.fill(0.0);
    for noise in [0.0, 0.004] {
        let optics = Optics { noise, ..optics.clone() };
        assert_eq!(optics.judge(&single(), 0.05).faults, [Latency::UNANSWERED]);
        assert!(!optics.latency().is_clear());
    }
}

#[test]
fn a_poke_that_saturates_the_sensor_is_bad_and_is_not_chosen() {
    let optics = Optics { reach_px: 0.01, ..Optics::default() };
    assert!(optics.judge(&single(), 0.08).faults[0].contains("saturates"));
    let climb = |optics: &Optics| {
        optics.probe(&limits(""), |probe, meter| Choice::climb(probe, meter, &single(), 0.08)).unwrap()
    };
    // From half of a to a, tanh loses (0.5 a / reach)² x 3/4 on normal responses: 1.2% at 0.0025, and 4.7% at 0.005.
    assert_eq!([climb(&optics).amplitude, climb(&Optics::default()).amplitude], [0.0025, 0.08]);
}

#[test]
fn the_delay_is_found_to_a_twentieth_of_a_frame() {
    for (delay_frames, noise, is_flaky) in
        [(1.0, 0.0, false), (2.3, 0.0, true), (4.75, 0.003, false), (60.5, 0.0, false)]
    {
        let latency = Optics { delay_frames, noise, is_flaky, ..Optics::default() }.latency();
        assert!((latency.delay_frames - f64::from(delay_frames)).abs() < 0.05, "{latency:?}");
        assert_eq!(latency.settle_frames, delay_frames.ceil() as u64);
    }
}

#[test]
fn a_poke_past_a_limit_is_refused_with_the_largest_that_fits() {
    let hadamard = Patterns::hadamard(&[true; ACTUATORS]).unwrap();
    let cases = [
        ("flat = -0.75", single(), "mirror.min", 0.25),
        ("neighbour = 0.3", single(), "mirror.neighbour", 0.3),
        ("neighbour = 0.3", hadamard, "mirror.neighbour", 0.15),
        ("stroke = 1", Patterns::hadamard(&[true; ACTUATORS]).unwrap(), "mirror.stroke", 1.0 / 11.0),
    ];
    for (keys, patterns, limit, largest) in cases {
        let refusal = room::admit(&limits(keys), patterns.all(), 0.5).unwrap_err();
        let fits: f32 = refusal.help.as_ref().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
        assert!(refusal.message.contains(limit) && fits <= largest && fits > 0.99 * largest, "{refusal}");
        assert_eq!(room::admit(&limits(keys), patterns.all(), fits), Ok(()));
    }
    assert!(room::admit(&limits("flat = 1"), single().all(), 0.5).unwrap_err().message.contains("no room"));
}

#[test]
fn an_interrupted_measurement_ramps_back_to_the_flat() {
    let (optics, limits) = (Optics::default(), limits("flat = 0.25\nramp = 0.01"));
    let measured = optics.probe(&limits, |probe, meter| {
        let stop = probe.viewer.stop.clone();
        Responses::measure(probe, meter, &single(), (0.1, EFFORT), &mut |done, _| {
            stop.store(done == 3, Ordering::Relaxed)
        })
    });
    assert_eq!(measured.err().unwrap().message, "interrupted");
    let sent = optics.sent.0.lock().unwrap();
    assert_eq!(sent.last().unwrap(), &[0.25; ACTUATORS]);
    assert!(sent.iter().any(|command| command[2] == 0.35) && sent.iter().all(|command| command[4] == 0.25));
    assert!(sent.windows(2).all(|pair| pair[0].iter().zip(&pair[1]).all(|(a, b)| (a - b).abs() < 0.010_001)));
}

#[test]
fn a_saved_matrix_is_told_from_noise_by_its_structure() {
    let is_good = |values: Vec<f32>, slopes: usize| {
        let is_driven = vec![true; values.len() / slopes];
        Responses::of_matrix(values, None, slopes, &is_driven)
            .outcome(None, None, Stamp::default())
            .unwrap()
            .is_good()
    };
    for (case, slopes, actuators) in [("sh16", 408, 228), ("pyr", 864, 96)] {
        let reader =
            ImageReader::open(format!("tests/data/{case}/interaction_matrix.fits").as_ref()).unwrap();
        assert!(is_good(
            transposed(&reader.read_all(|value| value as f32).unwrap(), actuators).unwrap(),
            slopes
        ));
        // A few faint windows are much noisier than the rest.
        let (mut random, size) = (random(3), |index: usize| if index % slopes < 12 { 20.0 } else { 1.0 });
        assert!(!is_good(
            (0..slopes * actuators).map(|index| size(index) * normal(&mut random)).collect(),
            slopes
        ));
    }
}

#[test]
fn modes_are_no_noise_and_a_small_matrix_is_not_judged() {
    use crate::calibrate::{Resemblance, examine};
    let places = (0..144).map(|at| [at % 12, at / 12].map(|side| (side as f32 - 5.5) / 6.0));
    let places: Vec<_> = places.filter(|[x, y]| x.hypot(*y) < 1.0).collect();
    let modes: [fn(f32, f32) -> [f32; 2]; 5] =
        [|_, _| [1.0, 0.0], |_, _| [0.0, 1.0], |x, y| [x, y], |x, y| [y, x], |x, y| [x, -y]];
    let slopes = 2 * places.len();
    for seed in 0..200 {
        let mut random = random(seed);
        let response = |mode: &fn(f32, f32) -> [f32; 2]| {
            [0, 1].map(|axis| Vec::from_iter(places.iter().map(|&[x, y]| mode(x, y)[axis])))
        };
        let values: Vec<_> = modes
            .iter()
            .flat_map(response)
            .flatten()
            .map(|value| value + 0.01 * normal(&mut random))
            .collect();
        for count in [1, 2, 5] {
            assert_eq!(
                examine(&values[..count * slopes], slopes).resemblance,
                Resemblance::Responses,
                "{count} modes"
            );
        }
        let noise: Vec<_> = (0..40 * slopes).map(|_| normal(&mut random)).collect();
        assert_eq!(examine(&noise, slopes).resemblance, Resemblance::Noise, "seed {seed}");
        assert_ne!(examine(&noise[..4], 2).resemblance, Resemblance::Noise, "seed {seed}");
        let spiky: Vec<_> =
            noise.iter().zip(0..).map(|(value, at)| value * if at % 499 == 0 { 60.0 } else { 1.0 }).collect();
        assert_eq!(examine(&spiky, slopes).resemblance, Resemblance::Noise, "seed {seed}");
        assert_eq!(examine(&[1.0, 0.9, -1.1, 1.0], 2).resemblance, Resemblance::Unknown);
    }
}
