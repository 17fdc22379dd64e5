//! Steps an engine beside its portable twin, and holds each step to the reference.

use super::*;
use crate::engine::Sources;
use crate::pipeline::common_rows;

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
    /// The cameras after the first, which show random frames.
    others: Vec<(RandomRig, SteppedCamera<Slide>)>,
    /// A bit for each sensor that the next steps leave out.
    pub left_out: u8,
    random: rand_xoshiro::Xoshiro256PlusPlus,
}

impl EngineTrial {
    pub fn new(make: &Make, rig: RandomRig, blocks: usize) -> Self {
        Self::of(make, rig, rig.plan(), blocks)
    }

    pub fn of(make: &Make, rig: RandomRig, plan: Plan, blocks: usize) -> Self {
        Self::of_several(make, &[rig], plan, blocks)
    }

    /// Makes a trial with a camera for each of `rigs`.
    pub fn of_several(make: &Make, rigs: &[RandomRig], plan: Plan, blocks: usize) -> Self {
        let (rig, camera) = (rigs[0], projector(&rigs[0], blocks));
        let others: Vec<_> = rigs[1..].iter().map(|rig| (*rig, projector(rig, 1))).collect();
        let rings: Vec<_> = [&camera]
            .into_iter()
            .chain(others.iter().map(|(_, camera)| camera))
            .map(|camera| camera.ring().clone())
            .collect();
        let engines =
            [make(&plan, &rings), cpu::build(&plan, &rings, cpu::Simd::available()[0], &[]).unwrap()];
        let (state, inputs) = (LawState::of(&plan), LawInputs::at(&plan.flat(), true));
        let mut trial = Self {
            rig,
            plan,
            state,
            inputs,
            alter: |_| (),
            engines,
            camera,
            others,
            left_out: 0,
            random: random(rig.seed),
        };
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
            self.engines[0].0.ring(frame.slot, common_rows(rows, self.rig.height, self.plan.height()));
            _ = Wait::at_most(Duration::from_micros(self.random.random_range(0..30))).until(|| false);
        }
        self.engines[0].0.ring(frame.slot, self.plan.height());
        frame.slot
    }

    /// Takes a step, checks it, and returns its slopes.
    pub fn step_on(&mut self, pixels: &[u8]) -> Vec<f32> {
        let (mut sources, mut all_pixels) =
            (Sources { left_out: self.left_out, ..Sources::default() }, pixels.to_vec());
        for ((rig, camera), slot) in self.others.iter_mut().zip(&mut sources.slots[1..]) {
            let pixels = rig.frame(&mut self.random);
            // The cameras' slots do not keep step.
            for _ in 0..self.random.random_range(1..3) {
                let frame = show(camera, &pixels);
                camera.progress(frame);
                *slot = frame.slot as u8;
            }
            all_pixels.extend(pixels);
        }
        self.engines.iter_mut().for_each(|(engine, _)| engine.set_sources(sources));
        let slot = self.feed(pixels);
        self.engines[1].0.ring(slot, self.plan.height());
        self.state.earlier.clone_from(&self.engines[1].0.state().earlier);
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
        let mut expected =
            reference::step(&self.plan, (&all_pixels, self.left_out), &self.state, &self.inputs, &slopes);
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
        let [earlier, twins] = self.engines.each_ref().map(|(engine, _)| engine.state().earlier.clone());
        assert!(
            earlier == twins && (earlier.is_empty() || earlier.starts_with(&self.state.integrator)),
            "the earlier commands are wrong"
        );
        self.state = LawState { integrator, sent, modal, earlier };
        slopes
    }

    pub fn steps(&mut self, count: usize) {
        for _ in 0..count {
            let pixels = self.rig.frame(&mut self.random);
            self.step_on(&pixels);
        }
    }
}
