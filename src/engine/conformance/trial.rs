//! Steps an engine beside its portable twin, and holds each step to the reference.

use super::*;

pub fn patience() -> Wait {
    Wait::at_most(Duration::from_secs(60))
}

/// Waits for a step's command, slopes and flux.
pub fn finish(engine: &mut dyn Engine) -> [Vec<f32>; 3] {
    let command = engine.command(&mut patience()).unwrap().to_vec();
    let measured = engine.measurement(&mut patience()).unwrap();
    [command, measured.slopes.to_vec(), measured.flux.to_vec()]
}

pub struct EngineTrial {
    pub rig: RandomRig,
    pub plan: Plan,
    pub state: LawState,
    pub inputs: LawInputs,
    /// Stands for the guard: it may alter a command on its way to the mirror.
    pub alter: fn(&mut [f32]),
    /// The engine under test, and then its portable twin.
    pub engines: [Built; 2],
    camera: SteppedCamera<Slide>,
    random: rand_xoshiro::Xoshiro256PlusPlus,
}

impl EngineTrial {
    pub fn new(make: &Make, rig: RandomRig, blocks: usize) -> Self {
        Self::of(make, rig, rig.plan(), blocks)
    }

    pub fn of(make: &Make, rig: RandomRig, plan: Plan, blocks: usize) -> Self {
        let camera = projector(&rig, blocks);
        let twin = cpu::build(&plan, camera.ring(), cpu::Simd::available()[0], &[]).unwrap();
        let engines = [make(&plan, camera.ring()), twin];
        let (state, inputs) =
            (LawState::at(&plan.mirror().limits.flat), LawInputs::at(&plan.mirror().limits.flat, true));
        let mut trial =
            Self { rig, plan, state, inputs, alter: |_| (), engines, camera, random: random(rig.seed) };
        trial.set_inputs();
        trial
    }

    pub fn set_inputs(&mut self) {
        self.engines.iter_mut().for_each(|(engine, _)| engine.set_inputs(&self.inputs));
    }

    pub fn restore(&mut self) {
        self.engines.iter_mut().for_each(|(engine, _)| engine.restore(&self.state));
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
        // A step does for itself whatever has not been prepared.
        if self.random.random() {
            self.engines[0].0.prepare(Duration::from_secs(60));
        }
        while let Progress::Rows(rows) = self.camera.progress(frame) {
            self.engines[0].0.ring(frame.slot, rows);
            _ = Wait::at_most(Duration::from_micros(self.random.random_range(0..30))).until(|| false);
        }
        self.engines[0].0.ring(frame.slot, self.rig.height);
        frame.slot
    }

    /// Takes a step, checks it, and returns its slopes.
    pub fn step_on(&mut self, pixels: &[u8]) -> Vec<f32> {
        let slot = self.feed(pixels);
        self.engines[1].0.ring(slot, self.rig.height);
        self.state.modal = self.engines[1].0.state().modal.clone();
        let [ours, twins] = self.engines.each_mut().map(|(engine, _)| {
            let [command, slopes, flux] = finish(&mut **engine);
            let mut sent = command.clone();
            (self.alter)(&mut sent);
            engine.settle(if sent == command { Verdict::AsComputed } else { Verdict::Altered(&sent) });
            engine.await_state(&mut patience()).unwrap();
            assert_eq!(engine.state().sent, sent);
            [command, slopes, flux, engine.state().integrator.clone(), sent]
        });
        let bits = |results: &[Vec<f32>; 5]| {
            results.iter().flatten().map(|value| value.to_bits()).collect::<Vec<_>>()
        };
        let differing = bits(&ours).iter().zip(bits(&twins)).position(|(&ours, twins)| ours != twins);

        let [command, slopes, _, integrator, sent] = ours;
        let mut expected = reference::step(&self.plan, pixels, &self.state, &self.inputs, &slopes);
        for i in (0..sent.len()).filter(|&i| sent[i] != command[i]) {
            // The integrator keeps as much of its step as the mirror took.
            let (before, kept) = (f64::from(self.state.integrator[i]), &mut expected.integrator[i].value);
            let taken = f64::from(sent[i]) - f64::from(self.inputs.base[i]);
            *kept = taken.clamp(before.min(*kept), before.max(*kept));
        }
        let checks = [
            ("slope", &expected.slopes, &slopes),
            ("command", &expected.command, &command),
            ("state", &expected.integrator, &integrator),
        ];
        for (name, expected, actual) in checks {
            let mismatch = first_mismatch(expected, actual);
            assert!(mismatch.is_none(), "{name} {mismatch:?} in {:?}", self.rig);
        }
        assert_eq!(differing, None, "the bits are not the portable engine's, in {:?}", self.rig);
        let [modal, twins] = self.engines.each_ref().map(|(engine, _)| engine.state().modal.clone());
        assert!(
            self.plan.modal.is_none() || modal == twins,
            "the filters' memory is not the portable engine's"
        );
        self.state = LawState { integrator, sent, modal };
        slopes
    }

    pub fn steps(&mut self, count: usize) {
        for _ in 0..count {
            let pixels = self.rig.frame(&mut self.random);
            self.step_on(&pixels);
        }
    }
}
