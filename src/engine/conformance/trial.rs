//! Steps an engine beside its portable twin, and holds each step to the reference.

use super::*;

pub fn patience() -> Wait {
    Wait::at_most(Duration::from_secs(60))
}

/// Command, integrator, slopes and flux.
pub fn finish(engine: &mut dyn Engine) -> [Vec<f32>; 4] {
    let command = engine.command(&mut patience()).unwrap().to_vec();
    let outcome = engine.outcome(&mut patience()).unwrap();
    [command, outcome.integrator.to_vec(), outcome.slopes.to_vec(), outcome.flux.to_vec()]
}

pub struct Trial {
    pub rig: RandomRig,
    pub plan: Plan,
    pub state: State,
    /// The engine on trial, then its portable twin.
    pub engines: [Built; 2],
    camera: SteppedCamera<Slide>,
    random: rand_xoshiro::Xoshiro256PlusPlus,
}

impl Trial {
    pub fn new(make: &Make, rig: RandomRig, blocks: usize) -> Self {
        Self::of(make, rig, rig.plan(), blocks)
    }

    pub fn of(make: &Make, rig: RandomRig, plan: Plan, blocks: usize) -> Self {
        let camera = projector(&rig, blocks);
        let twin = cpu::build(&plan, camera.ring(), cpu::Simd::available()[0], &[]).unwrap();
        let (engines, state) = ([make(&plan, camera.ring()), twin], State::at(&plan.limits.flat, true));
        let mut trial = Self { rig, plan, state, engines, camera, random: random(rig.seed) };
        trial.replace();
        trial
    }

    pub fn replace(&mut self) {
        self.engines.iter_mut().for_each(|(engine, _)| engine.replace(&self.state));
    }

    pub fn adopt(&mut self, plan: Plan) {
        for (engine, stager) in &mut self.engines {
            engine.adopt(&mut stager.stage(&plan).unwrap());
            stager.adopted();
        }
        self.plan = plan;
    }

    /// Rings each block as it lands, and leaves the engine time to work on some of them.
    pub fn feed(&mut self, pixels: &[u8]) -> usize {
        let frame = show(&mut self.camera, pixels);
        while let Progress::Rows(rows) = self.camera.progress(frame) {
            self.engines[0].0.ring(frame.slot, rows);
            _ = Wait::at_most(Duration::from_micros(self.random.random_range(0..30))).until(|| false);
        }
        self.engines[0].0.ring(frame.slot, self.rig.height);
        frame.slot
    }

    /// Checks and commits a step, and returns its slopes.
    pub fn step_on(&mut self, pixels: &[u8]) -> Vec<f32> {
        let slot = self.feed(pixels);
        self.engines[1].0.ring(slot, self.rig.height);
        let [ours, twins] = [0, 1].map(|which| finish(&mut *self.engines[which].0));
        let expected = reference::step(&self.plan, pixels, &self.state, &ours[2]);
        let checks = [
            ("slope", &expected.slopes, 2),
            ("command", &expected.command, 0),
            ("state", &expected.integrator, 1),
        ];
        for (name, expected, part) in checks {
            let mismatch = first_mismatch(expected, &ours[part]);
            assert!(mismatch.is_none(), "{name} {mismatch:?} in {:?}", self.rig);
        }
        let bits = |results: &[Vec<f32>; 4]| {
            results.iter().flatten().map(|value| value.to_bits()).collect::<Vec<_>>()
        };
        let differing = bits(&ours).iter().zip(bits(&twins)).position(|(&ours, twins)| ours != twins);
        assert_eq!(differing, None, "the bits are not the portable engine's, in {:?}", self.rig);
        self.engines.iter_mut().for_each(|(engine, _)| engine.commit());
        let [command, integrator, slopes, _] = ours;
        (self.state.sent, self.state.integrator) = (command, integrator);
        slopes
    }

    pub fn steps(&mut self, count: usize) {
        for _ in 0..count {
            let pixels = self.rig.frame(&mut self.random);
            self.step_on(&pixels);
        }
    }
}
