use std::collections::VecDeque;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::*;
use crate::calibrate::Modal;
use crate::config::{MirrorConfig, Values};
use crate::pipeline::Limits;

const MODES: usize = 3;

/// Three actuators, each read by a slope of its own, under a random walk and white noise.
struct ModelLoop {
    /// The share of each age of command, from one frame old, that the sensor sees.
    response: Vec<f64>,
    /// The rms of each walk's step, and of the noise.
    steps: [f64; MODES],
    noise: f64,
    gains: [f64; MODES],
    before: Option<[f64; MODES]>,
    disturbance: Vec<f32>,
    /// The loop trips at this frame.
    trip: usize,
    frame: usize,
    walk: [f64; MODES],
    integrator: [f64; MODES],
    sent: VecDeque<[f64; MODES]>,
    random: Xoshiro256PlusPlus,
}

impl ModelLoop {
    fn new(response: &[f64]) -> Self {
        Self {
            response: response.into(),
            steps: [1e-4, 1e-3, 1e-1],
            noise: 0.01,
            gains: [0.4; MODES],
            before: None,
            disturbance: Vec::new(),
            trip: usize::MAX,
            frame: 0,
            walk: [0.0; MODES],
            integrator: [0.0; MODES],
            sent: vec![[0.0; MODES]; response.len()].into(),
            random: Xoshiro256PlusPlus::seed_from_u64(1),
        }
    }

    fn random(&mut self, rms: f64) -> f64 {
        rms * 12f64.sqrt() * (self.random.random::<f64>() - 0.5)
    }
}

impl RunningLoop for ModelLoop {
    fn capture(&mut self, frames: usize) -> Result<Stretch> {
        let (mut slopes, mut commands) = (Vec::new(), Vec::new());
        for _ in 0..frames {
            ensure!(self.frame < self.trip, "the loop has tripped");
            let sent = std::array::from_fn(|mode| {
                self.walk[mode] += self.random(self.steps[mode]);
                let mirror: f64 =
                    self.sent.iter().zip(&self.response).map(|(sent, share)| share * sent[mode]).sum();
                let slope = self.walk[mode] + mirror + self.random(self.noise);
                slopes.push(slope as f32);
                self.integrator[mode] -= self.gains[mode] * slope;
                let played = self.disturbance.get(self.frame % PERIOD * MODES + mode);
                self.integrator[mode] + played.map_or(0.0, |&played| played.into())
            });
            commands.extend(sent.map(|sent| sent as f32));
            self.sent.push_front(sent);
            self.sent.pop_back();
            self.frame += 1;
        }
        Ok(Stretch { slopes, commands })
    }

    fn play(&mut self, shapes: Option<&[f32]>) -> Result<()> {
        self.disturbance = shapes.unwrap_or_default().into();
        Ok(())
    }

    fn swap(&mut self, matrix: &[f32], gain: f64) -> Result<()> {
        self.before.get_or_insert(self.gains);
        self.gains = std::array::from_fn(|mode| gain * f64::from(matrix[mode * MODES + mode]));
        Ok(())
    }

    fn restore(&mut self) -> Result<()> {
        self.gains = self.before.unwrap();
        Ok(())
    }
}

fn unlimited() -> Limits {
    Limits::load(&MirrorConfig::default(), MODES, None).unwrap()
}

fn tuner(limits: &Limits) -> Tuner {
    let mut unit = Dense::zeros(MODES, MODES);
    unit.add_to_diagonal(1.0);
    let modal = Modal { modes: unit.clone(), projector: unit.clone() };
    let control = ModalControl { modal, sensed: unit, factors: vec![1.0; MODES] };
    Tuner {
        control,
        mirrors: vec![MirrorPlan::first(limits.clone().into())],
        leak: 1.0,
        rate_hz: 2000.0,
        frames: 8192,
        mode: None,
        amplitude: None,
        margin: 2.0,
        ceiling: None,
        compensates: false,
    }
}

fn tune(tuner: &Tuner, model_loop: &mut ModelLoop) -> Result<Tuning> {
    let survey = tuner.survey(model_loop)?;
    tuner.tune(model_loop, &survey)
}

#[track_caller]
fn assert_near(ours: f64, expected: f64, tolerance: f64) {
    assert!((ours - expected).abs() <= tolerance, "{ours} is not within {tolerance} of {expected}");
}

/// The theory for a gain of 0.4, no leak and 2 kHz: the delay, the frequency of 0 dB, and the peak's
/// frequency and height.
const THEORY: [(usize, f64, f64, f64); 2] = [(2, 119.7, 260.0, 5.1), (3, 94.5, 177.0, 10.1)];

#[test]
fn the_model_has_the_textbook_crossovers_and_peaks() {
    for (delay, crossover_hz, peak_hz, peak_db) in THEORY {
        let model = Model { gain: 0.4, leak: 1.0, delay_frames: delay as f64 };
        assert_near(2000.0 * model.crossover(), crossover_hz, 0.1);
        assert_near(2000.0 * model.peak().0, peak_hz, 0.5);
        assert_near(model::decibels(model.peak().1), peak_db, 0.05);
    }
    // The roots of z^d - z^(d-1) + gain reach the unit circle at these gains.
    for (delay_frames, gain) in [(1.0, 2.0), (2.0, 1.0), (3.0, (5f64.sqrt() - 1.0) / 2.0)] {
        assert_near(critical_gain(delay_frames), gain, 1e-12);
    }
}

#[test]
fn a_noisy_loop_is_measured_to_have_them() {
    for (delay, crossover_hz, peak_hz, peak_db) in THEORY {
        let mut response = vec![0.0; delay];
        response[delay - 1] = 1.0;
        let limits = unlimited();
        let survey =
            Tuner { amplitude: Some(0.12), ..tuner(&limits) }.survey(&mut ModelLoop::new(&response)).unwrap();
        let rejection = &survey.rejection;
        assert_near(rejection.model.delay_frames, delay as f64, 0.02);
        assert_near(rejection.crossover_hz(), crossover_hz, 1.5);
        assert_near(rejection.peak().0, peak_hz, 3.0);
        assert_near(rejection.peak().1, peak_db, 0.3);
        assert!(survey.faults().is_empty() && rejection.points.len() > 20);
    }
}

#[test]
fn turbulence_that_keeps_step_with_a_slow_sine_is_not_taken_for_the_loops_answer() {
    let (sines, mut sent, mut seen) = (sines(), vec![0.0; 2], vec![0.0; 2]);
    let (mut integrator, mut model_loop) = (0.0, ModelLoop::new(&[1.0]));
    for frame in 2..10 * PERIOD + 1 {
        // Nearly five cycles in a period, at a fifth of the size that the sum gives each sine.
        let turbulence = 0.02 * (std::f64::consts::TAU * 5.03 * frame as f64 / PERIOD as f64 + 2.0).sin();
        seen.push(turbulence + sent[frame - 2] + model_loop.random(0.01));
        integrator -= 0.4 * seen[frame];
        sent.push(integrator + sines[frame % PERIOD]);
    }
    let rejection = Rejection::fit(&sent[2 * PERIOD..], &seen[2 * PERIOD..], 1.0, 1.0, 2000.0).unwrap();
    let fifth = rejection.points.iter().find(|point| point.frequency_hz == 5.0 * 2000.0 / 256.0).unwrap();
    assert_near(fifth.rejection_db, fifth.model_db, 2.0);
    assert_near(rejection.model.gain, 0.4, 0.005);
}

#[test]
fn a_fractional_delay_and_a_weak_sensor_are_measured() {
    let Rejection { model, optical_gain, .. } = Tuner { amplitude: Some(0.12), ..tuner(&unlimited()) }
        .survey(&mut ModelLoop::new(&[0.0, 0.35, 0.15]))
        .unwrap()
        .rejection;
    assert_near(model.delay_frames, 2.3, 0.03);
    assert_near(optical_gain, 0.5, 0.02);
    assert_near(model.gain, 0.2, 0.01);
}

#[test]
fn a_random_walk_gets_kalmans_gain_within_the_margin() {
    let mut model_loop = ModelLoop { steps: [1e-3, 4e-3, 1.0], ..ModelLoop::new(&[1.0]) };
    tune(&Tuner { margin: 4.0, frames: 32_768, ..tuner(&unlimited()) }, &mut model_loop).unwrap();
    // With a delay of one frame the integrator is the Kalman filter of a walk, if gain² = ratio² (1 - gain).
    for (mode, ratio) in [(0, 0.1f64), (1, 0.4)] {
        let kalman = ratio * ((ratio * ratio + 4.0).sqrt() - ratio) / 2.0;
        assert_near(model_loop.gains[mode], kalman, 0.15 * kalman);
    }
    assert_near(model_loop.gains[2], 2.0 / 4.0, 0.02);
    assert!(model_loop.disturbance.is_empty());
}

#[test]
fn a_sensor_that_sees_too_much_lowers_the_limit_and_one_that_sees_little_does_not_raise_it() {
    for (optical_gain, limit) in [(2.0, 0.25), (0.5, 0.5)] {
        let mut model_loop = ModelLoop { gains: [0.2; MODES], ..ModelLoop::new(&[0.0, optical_gain]) };
        let tuning = tune(&tuner(&unlimited()), &mut model_loop).unwrap();
        assert_near(tuning.limit, limit, 0.015);
        assert!(model_loop.gains.iter().all(|&gain| gain <= tuning.limit));
    }
}

#[test]
fn the_rigs_gain_caps_every_mode_and_a_mode_left_out_stays_out() {
    let (limits, mut model_loop) = (unlimited(), ModelLoop::new(&[0.0, 1.0]));
    let mut tuner = Tuner { ceiling: Some(0.3), ..tuner(&limits) };
    tuner.control.factors[0] = 0.0;
    model_loop.gains = [0.0, 0.3, 0.3];
    let tuning = tune(&tuner, &mut model_loop).unwrap();
    assert_eq!((model_loop.gains[0], model_loop.gains[2], tuning.factors()[2]), (0.0, 0.3, 1.0));
}

#[test]
fn gains_follow_a_star_that_fades() {
    let (limits, mut model_loop) = (unlimited(), ModelLoop::new(&[0.0, 1.0]));
    let tuner = tuner(&limits);
    let survey = tuner.survey(&mut model_loop).unwrap();
    let mut tuning = tuner.tune(&mut model_loop, &survey).unwrap();
    let bright = model_loop.gains[2];
    model_loop.noise = 2.0;
    tuner.follow(&mut model_loop, &survey, &mut tuning).unwrap();
    assert!(bright > 0.4 && model_loop.gains[2] < 0.1, "{bright} became {}", model_loop.gains[2]);
}

#[test]
fn a_trip_leaves_no_disturbance_and_the_old_gains() {
    // The first trip comes while the disturbance plays, and the second while the new gains are checked.
    for trip in [9000, 13_000] {
        let mut model_loop = ModelLoop { trip, ..ModelLoop::new(&[0.0, 1.0]) };
        assert!(tune(&tuner(&unlimited()), &mut model_loop).is_err());
        assert_eq!(
            (model_loop.disturbance.len(), model_loop.gains, model_loop.before.is_some()),
            (0, [0.4; MODES], trip > 9000)
        );
    }
}

#[test]
fn gains_that_make_the_loop_worse_are_taken_back() {
    let (limits, mut model_loop) = (unlimited(), ModelLoop::new(&[0.0, 1.0]));
    let survey = tuner(&limits).survey(&mut model_loop).unwrap();
    model_loop.response[1] = 1.95;
    assert!(tuner(&limits).tune(&mut model_loop, &survey).unwrap().is_taken_back());
    assert_eq!(model_loop.gains, [0.4; MODES]);
}

#[test]
fn a_mirror_that_is_not_seen_is_an_error_and_one_that_rings_a_fault() {
    let mut deaf = ModelLoop { gains: [0.0; MODES], ..ModelLoop::new(&[0.0]) };
    assert!(tuner(&unlimited()).survey(&mut deaf).err().unwrap().message.contains("above its noise"));
    let mut ringing =
        ModelLoop { gains: [0.1; MODES], ..ModelLoop::new(&[0.0, 1.0, 0.0, 0.0, -0.9, 0.0, 0.0, 0.9]) };
    assert!(tuner(&unlimited()).survey(&mut ringing).unwrap().faults()[0].contains("does not answer as"));
}

#[test]
fn a_disturbance_that_the_limits_would_alter_is_refused_with_one_that_fits() {
    let range = MirrorConfig {
        min: Some(Values::Uniform(-0.5)),
        max: Some(Values::Uniform(2.0)),
        ..Default::default()
    };
    let (limits, mut model_loop) = (Limits::load(&range, MODES, None).unwrap(), ModelLoop::new(&[0.0, 1.0]));
    let refusal = Tuner { amplitude: Some(0.6), ..tuner(&limits) }.survey(&mut model_loop).err().unwrap();
    assert_near(refusal.help.unwrap().rsplit(' ').next().unwrap().parse().unwrap(), 0.495, 0.005);
    assert_eq!(model_loop.frame, 0);

    let limits = Limits::load(&MirrorConfig { slew: Some(0.1), ..range }, MODES, None).unwrap();
    let amplitude = tuner(&limits).survey(&mut model_loop).unwrap().amplitude;
    assert!(sines().windows(2).all(|pair| amplitude * (pair[1] - pair[0]).abs() <= 0.025));
}
