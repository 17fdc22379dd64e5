//! Random operations, hostile frames, signals and restarts. A seed decides what is done, and the machine
//! decides at which frame it lands.

use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::{Value, json};

use super::bench::{ACTUATORS, Bench, LIMITS, Light, Limits};
use super::endings::ENDING_SIGNALS;
use crate::api::Api;

struct Campaign<'a> {
    bench: &'a Bench,
    random: Xoshiro256PlusPlus,
    /// Those that the loop has now.
    limits: Limits,
    refused: u32,
    taken: u32,
}

impl Campaign<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    /// Whether the loop took it. It must answer either way.
    fn ask(&mut self, api: &Api, route: &str, body: Value) -> bool {
        let (status, answer) = api.post(route, &body);
        assert!(status == 200 || status == 400, "{route} {body}: {}", String::from_utf8_lossy(&answer));
        *if status == 200 { &mut self.taken } else { &mut self.refused } += 1;
        status == 200
    }

    /// Writes a file of random values, and gives its path.
    fn random_file(&mut self, shape: &[usize], size: f64) -> Value {
        let values = (0..shape.iter().product()).map(|_: usize| self.random.random_range(-size..size));
        self.bench.shell.write_fits("random.fits", shape, values);
        json!(self.bench.shell.path("random.fits"))
    }

    /// They are never wider than the rig's, so that a restart finds the mirror within its limits.
    fn change_limits(&mut self, api: &Api) {
        let limits = Limits {
            range: self.pick(&[0.5, 0.3, 0.11]),
            slew: self.pick(&[0.02, 0.013, 0.005]),
            neighbour: self.pick(&[0.25, 0.1, 0.03]),
            stroke: self.pick(&[5.0, 2.0, 0.7]),
        };
        self.bench.allow(&[self.limits, limits]);
        if self.ask(api, "set", limits.keys()) {
            self.limits = limits;
        }
        self.bench.allow(&[self.limits]);
    }

    fn operate(&mut self, api: &Api) {
        let size = self.pick(&[0.01, 0.1, 0.3, 1e30]);
        let (route, body) = match self.random.random_range(0..16) {
            0..=2 => (self.pick(&["open", "hold", "flatten", "park"]), json!({})),
            3..=4 => ("reset", json!({})),
            5..=7 => ("close", json!({})),
            8 => ("set", json!({ "control.gain": self.pick(&[0.4, 0.4, 0.0, -0.5, 3.0, 1e6]) })),
            9 => ("set", json!({ "control.matrix": self.random_file(&[ACTUATORS, 32], size) })),
            10 => ("set", json!({ "mirror.flat": self.random_file(&[ACTUATORS], size) })),
            11 => ("poke", json!({ "actuator": self.random.random_range(0..=ACTUATORS), "amplitude": size })),
            12 => ("play", json!({ "file": self.random_file(&[7, ACTUATORS], size), "repeat": true })),
            13 => {
                let even = Light::Even(self.pick(&[0.0, 65535.0, f32::NAN, f32::INFINITY]));
                let lights =
                    [Light::Star, Light::Star, even, Light::Noise, Light::Wild, Light::Broken, Light::Silent];
                self.bench.state().light = self.pick(&lights);
                return;
            }
            _ => return self.change_limits(api),
        };
        self.ask(api, route, body);
    }

    /// One process, from its start to its end.
    fn run_loop(&mut self, name: &str, standby: bool) {
        let bench = self.bench;
        bench.state().light = Light::Star;
        self.limits = LIMITS;
        bench.allow(&[LIMITS]);
        let commands = bench.state().commands;
        let (job, api) = bench.start(&format!("--closed --record {name} --set loop.standby={standby}"));
        crate::shell::eventually("a first command", || bench.state().commands > commands);
        for _ in 0..self.random.random_range(1..40) {
            self.operate(&api);
            std::thread::sleep(Duration::from_micros(self.random.random_range(0..30_000)));
        }
        match self.random.random_range(0..5) {
            0 | 1 => return job.kill(),
            2 => _ = self.ask(&api, "stop", json!({})),
            _ => job.signal(self.pick(&ENDING_SIGNALS)),
        }
        let ran = job.wait();
        assert!(matches!(ran.code, Some(0 | 1)) && bench.is_parked(), "{name}: {ran:#?}");
        let replay = bench.shell.json(&format!("replay {name} --verify"));
        assert_eq!(replay["largest_difference"], 0.0, "{name}");
    }
}

fn the_mirror_comes_to_no_harm(seeds: std::ops::Range<u64>) {
    let (bench, loops) = (Bench::new(), seeds.end - seeds.start);
    let random = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut campaign = Campaign { bench: &bench, random, limits: LIMITS, refused: 0, taken: 0 };
    for seed in seeds {
        println!("seed {seed}");
        campaign.random = Xoshiro256PlusPlus::seed_from_u64(seed);
        campaign.run_loop(&format!("seed-{seed}"), seed % 2 == 1);
    }
    bench.shape();
    let (Campaign { refused, taken, .. }, state) = (campaign, bench.state());
    println!(
        "{loops} loops, {taken} requests taken, {refused} refused, {} commands, {} gaps",
        state.commands, state.lost
    );
    assert!(refused > 0 && u64::from(taken) > loops && state.commands > 100 * state.lost);
}

#[test]
fn the_mirror_comes_to_no_harm_in_a_short_campaign() {
    the_mirror_comes_to_no_harm(0..8);
}

#[test]
#[ignore = "takes a minute"]
fn the_mirror_comes_to_no_harm_in_a_long_campaign() {
    the_mirror_comes_to_no_harm(8..108);
}
