//! A seeded campaign for the divergence trip: sound loops that are handled roughly, and unsound ones.

use std::f32::consts::TAU;
use std::ops::Range;

use rand::Rng;
use rand::seq::IndexedRandom;
use rand_xoshiro::Xoshiro256PlusPlus as Random;

use super::*;
use crate::calibrate::critical_gain;
use crate::config::key;
use crate::realtime::{Disturbance, Symptom};
use crate::testing::random;

const SENSORS: [&str; 3] = [
    "sim.spots=gaussian",
    "sim.spots=diffractive",
    "sim.sensor=pyramid sim.frame_px=32 sim.windows_across=12 sim.windows=112 sim.modulation_lambda_over_d=2",
];

/// A loop of random optics, light, delay and limits, with a gain margin of 2 or more, as tuning leaves.
struct RandomLoop {
    stepped: SteppedLoop,
    random: Random,
    settings: String,
    critical_gain: f64,
    /// The shape by which the optics vibrate, and the frequency in cycles per frame.
    vibration: Option<(Vec<f32>, f32)>,
    frame: usize,
}

impl RandomLoop {
    fn new(seed: u64, more: &str) -> Self {
        let mut random = random(seed);
        let mut pick = |choices: &[&'static str]| *choices.choose(&mut random).unwrap();
        let chosen = [
            SENSORS[seed as usize % SENSORS.len()],
            pick(&["sim.photons_per_window=2000", "sim.photons_per_window=100", "sim.photons_per_window=10"]),
            pick(&["loop.rate_hz=2000", "loop.rate_hz=1000", "loop.rate_hz=250"]),
            pick(&["sim.r0_m=0.2", "sim.r0_m=0.12", "sim.r0_m=0.07", "sim.turbulence=false"]),
            pick(&["control.leak=0.99", "control.leak=0.999", "control.leak=0.95"]),
            pick(&["", "mirror.min=-0.5 mirror.max=0.5", "mirror.neighbour=0.3 mirror.stroke=12"]),
            pick(&[
                "",
                "mirror.slew=0.2",
                "mirror.slew=0.05",
                "mirror.slew=0.02",
                "mirror.slew=0.05 mirror.ramp=0.002",
            ]),
        ];
        let delay_frames = *[1.0, 2.0, 2.0, 2.5, 3.0, 5.0].choose(&mut random).unwrap();
        let gain = critical_gain(delay_frames) * random.random_range(0.1..0.5);
        let settings = format!(
            "{} sim.seed={seed} sim.delay_frames={delay_frames} control.gain={gain:.3} \
             trip.saturated_frames=0 trip.dark_frames=0 {more}",
            chosen.join(" ")
        );
        let stepped = SteppedLoop::new(&settings);
        let critical_gain = critical_gain(stepped.config.sim.delay_frames);
        Self { stepped, random, settings, critical_gain, vibration: None, frame: 0 }
    }

    /// A smooth shape that reaches about `size`.
    fn shape(&mut self, size: f32) -> Vec<f32> {
        let [x_rate, y_rate, phase] = [1.0, 1.0, TAU].map(|most| self.random.random_range(-most..most));
        let positions = self.stepped.plan.mirror().limits.positions.as_ref().unwrap();
        let pitch = positions[1][0] - positions[0][0];
        positions.iter().map(|[x, y]| size * ((x_rate * x + y_rate * y) / pitch + phase).sin()).collect()
    }

    /// Runs up to this many frames, and returns the first trip.
    fn run(&mut self, frames: usize) -> Option<Reason> {
        for _ in 0..frames {
            self.frame += 1;
            if let Some((shape, frequency)) = &self.vibration {
                let swing = (TAU * frequency * self.frame as f32).sin();
                *self.stepped.added.lock().unwrap() = shape.iter().map(|value| value * swing).collect();
            }
            if let Some(reason) = self.stepped.step() {
                return Some(reason);
            }
        }
        None
    }

    /// Does one of the things that can happen during a night's observing, and returns its name.
    fn handle_roughly(&mut self) -> &'static str {
        let size = self.random.random_range(0.01..0.2);
        let switch = |trial: &mut Self, switch| _ = trial.stepped.change(Change::Switch(switch));
        match self.random.random_range(0..10) {
            0 | 1 => {
                switch(self, Switch::Reset);
                "a reset"
            }
            2 => {
                let pause = *[Switch::Flatten, Switch::Open, Switch::Hold].choose(&mut self.random).unwrap();
                switch(self, pause);
                let frames = self.random.random_range(1..60);
                assert_eq!(self.run(frames), None, "{}", self.settings);
                switch(self, Switch::Close);
                "closing again"
            }
            3 => {
                let flat = self.shape(size);
                self.stepped.set(key::mirror::flat.name, flat);
                "a new flat"
            }
            4 => {
                let slew = *[0.002, 0.01, 0.05, 0.5].choose(&mut self.random).unwrap();
                self.stepped.set(key::mirror::slew.name, slew);
                "a new slew"
            }
            5 => {
                let gain = self.critical_gain * self.random.random_range(0.0..0.5);
                self.stepped.set(key::control::gain.name, gain);
                "a new gain"
            }
            6 => {
                let (shape, period) = (self.shape(size / 2.0), self.random.random_range(1..40));
                let swings = (0..period).map(|frame| (TAU * frame as f32 / period as f32).cos());
                let shapes = swings.flat_map(|swing| shape.iter().map(move |value| value * swing)).collect();
                let disturbance = Disturbance::new(shapes, shape.len(), true);
                self.stepped.change(Change::Disturb(Some(disturbance.into())));
                "a disturbance"
            }
            7 => {
                self.vibration = None;
                *self.stepped.added.lock().unwrap() = self.shape(size);
                "a knock"
            }
            8 => {
                self.vibration = Some((self.shape(size / 20.0), self.random.random_range(0.005..0.2)));
                "a vibration"
            }
            _ => {
                let offset = self.random.random_range(-0.3..0.3);
                self.stepped.set(key::sensor::offset.name, offset);
                "a new offset"
            }
        }
    }
}

/// For each loop that tripped, returns the last thing that was done to it, and the trip with the loop's
/// settings.
fn trips_of_sound_loops(seeds: Range<u64>) -> Vec<(&'static str, String)> {
    let first_trip = |seed| {
        let mut trial = RandomLoop::new(seed, "");
        let mut done = "closing";
        for _ in 0..12 {
            if let Some(reason) = trial.run(80) {
                return Some((done, format!("{reason}, at frame {}: {}", trial.frame, trial.settings)));
            }
            done = trial.handle_roughly();
        }
        None
    };
    seeds.filter_map(first_trip).collect()
}

#[test]
fn no_sound_loop_trips_in_a_short_campaign() {
    assert_eq!(trips_of_sound_loops(0..6), []);
}

#[test]
#[ignore = "takes a minute"]
fn in_a_long_campaign_only_a_knock_that_saturates_the_sensor_trips_a_sound_loop() {
    // While the sensor stays saturated, such a knock and a mirror of the wrong sign look the same.
    let trips = trips_of_sound_loops(6..200);
    println!("{trips:#?}");
    assert!(
        trips.len() <= 1
            && trips.iter().all(|(done, details)| *done == "a knock" && details.contains("pyramid"))
    );
}

/// What became of loops that were given a bad gain, half of them at their start and half once they had settled.
#[derive(Debug, Default)]
struct Detections {
    rightly: usize,
    misnamed: usize,
    /// The loops that did not trip. They are left to the limits, and to the saturation trip.
    missed: usize,
}

fn catch(seeds: Range<u64>, more: &str, symptom: Symptom) -> Detections {
    let mut caught = Detections::default();
    for seed in seeds {
        let mut trial = RandomLoop::new(seed, more);
        assert_eq!(trial.run(100 * (seed as usize % 2)), None, "{}", trial.settings);
        let gain = match symptom {
            Symptom::WrongSign => -f64::from(trial.stepped.plan.law.gain),
            Symptom::Oscillation => trial.critical_gain * trial.random.random_range(1.5..3.0),
        };
        trial.stepped.set(key::control::gain.name, gain);
        match trial.run(400) {
            Some(reason) if reason == Reason::Divergence { symptom } => caught.rightly += 1,
            Some(reason) => {
                println!("{reason} at frame {}: {}", trial.frame, trial.settings);
                caught.misnamed += 1;
            }
            None => caught.missed += 1,
        }
    }
    println!("{symptom:?} with {more}: {caught:?}");
    caught
}

#[test]
fn on_a_bright_star_each_fault_is_caught_and_named_on_every_sensor() {
    let usual =
        "sim.photons_per_window=2000 loop.rate_hz=2000 sim.r0_m=0.2 sim.delay_frames=2 control.leak=0.99";
    for symptom in [Symptom::WrongSign, Symptom::Oscillation] {
        assert_eq!(catch(0..12, &format!("{usual} control.gain=0.4"), symptom).rightly, 12);
    }
}

#[test]
fn slaves_hide_neither_fault() {
    let slaves = (0..12).map(|slave| format!("{{actuator={},masters=[{}]}}", 3 * slave, 3 * slave + 1));
    let slaves = slaves.collect::<Vec<_>>().join(",");
    for (gain, symptom) in [(-0.4, Symptom::WrongSign), (2.0, Symptom::Oscillation)] {
        let mut stepped =
            SteppedLoop::new(&format!("mirror.slaves=[{slaves}] mirror.slew=0.05 control.gain={gain}"));
        assert_eq!((0..100).find_map(|_| stepped.step()), Some(Reason::Divergence { symptom }));
    }
}

#[test]
#[ignore = "takes a minute"]
fn on_any_bench_most_faults_are_caught_and_few_misnamed() {
    let of_each = |photons| {
        let more = format!("sim.photons_per_window={photons}");
        [Symptom::WrongSign, Symptom::Oscillation].map(|symptom| catch(0..90, &more, symptom))
    };
    for (caught, least) in [2000, 100, 10].map(of_each).iter().zip([65, 55, 15]) {
        assert!(caught.iter().all(|caught| caught.rightly >= least && caught.misnamed <= 9), "{caught:?}");
    }
}
