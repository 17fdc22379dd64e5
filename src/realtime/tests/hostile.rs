use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::*;
use crate::config::Precision;
use crate::pipeline::Matrix;
use crate::testing::{seeded, sole_use_of_gpu};

const LIMITS: [&str; 4] = [
    "flat = 0.5\nsafe = 0.4\nmin = 0\nmax = 1\nslew = 0.07\nneighbour = 0.2\nstroke = 5",
    "flat = 0.45\nmin = 0.3\nmax = [1, 1, 0.45, 1, 0.6, 1, 1, 1, 1]\nslew = 0.01\ndead = [3]",
    "flat = 0.55\nsafe = 0.3\nmin = -1\nmax = 1\nslew = 0.5\nramp = 0.03\nneighbour = 0.05\nslaves = [{ actuator = 0, masters = [1, 3] }]",
    "flat = 0.5\nmin = 0\nmax = 1\nslew = 1\nstroke = 4.5",
];

#[derive(Clone, Debug)]
enum HostileEvent {
    /// A frame whose pixels repeat these values.
    Frame(Vec<f32>),
    Matrix(Vec<f32>),
    Law(f32, f32),
    Limits(usize),
    /// A disturbance that has not been checked against the limits, as a real request would have been.
    Disturb(Vec<f32>),
    Switch(Switch),
    Trip,
    Refuse(bool),
}

fn finite() -> impl Strategy<Value = f32> + Clone {
    prop_oneof![4 => -1f32..1.0, 1 => -1e4f32..1e4, 1 => prop::sample::select(vec![0.0, 1e-29, 1e30, -1e30])]
}

fn event() -> impl Strategy<Value = HostileEvent> {
    let pixel = prop_oneof![3 => 0f32..5e3, 1 => prop::num::f32::ANY, 1 => Just(f32::MAX)];
    let switches = vec![
        Switch::Open,
        Switch::Close,
        Switch::Close,
        Switch::Close,
        Switch::Hold,
        Switch::Flatten,
        Switch::Reset,
        Switch::Reset,
        Switch::Park,
    ];
    prop_oneof![
        6 => prop::collection::vec(pixel, 1..12).prop_map(HostileEvent::Frame),
        2 => prop::collection::vec(finite(), 1..12).prop_map(HostileEvent::Matrix),
        2 => (-1e3f32..1e3, 0f32..=1.0).prop_map(|(gain, leak)| HostileEvent::Law(gain, leak)),
        2 => (0..LIMITS.len()).prop_map(HostileEvent::Limits),
        2 => prop::collection::vec(finite(), 18).prop_map(HostileEvent::Disturb),
        4 => prop::sample::select(switches).prop_map(HostileEvent::Switch),
        1 => Just(HostileEvent::Trip),
        1 => prop::bool::weighted(0.2).prop_map(HostileEvent::Refuse),
    ]
}

fn withstand(engine: fn(&Plan, &dyn Camera) -> Built, first: usize, events: Vec<HostileEvent>) {
    let plan = plan_with(LIMITS[first]);
    let mirror = StrictMirror::at(&plan.mirror().limits.flat, &plan.mirror().limits);
    let mut bench = ServoBench::of(mirror.clone(), plan, &TripConfig::default(), engine);
    bench.switch(Switch::Close);
    for event in events {
        let (plan, repeated) = (bench.plan.clone(), |values: Vec<f32>, len| {
            values.into_iter().cycle().take(len).collect::<Vec<_>>()
        });
        match event {
            HostileEvent::Frame(values) => {
                bench.pixels = bytemuck::cast_slice(&repeated(values, plan.sensor().dark.len())).to_vec()
            }
            HostileEvent::Matrix(values) => {
                let matrix =
                    Matrix::new(repeated(values, 9 * plan.slopes()), plan.slopes(), Precision::F32).unwrap();
                bench.adopt(Plan { matrix: Arc::new(matrix), ..plan }).unwrap();
            }
            HostileEvent::Law(gain, leak) => bench.adopt(plan.with_law(gain, leak)).unwrap(),
            HostileEvent::Limits(which) => _ = bench.adopt(plan.with_limits(limits(LIMITS[which]))),
            HostileEvent::Disturb(shapes) => {
                _ = bench.change(Change::Disturb(Some(Arc::new(Disturbance::new(shapes, 9, true)))))
            }
            HostileEvent::Switch(switch) => _ = bench.change(Change::Switch(switch)),
            HostileEvent::Trip => _ = bench.servo.trip(Reason::Saturation, 0),
            HostileEvent::Refuse(refuses) => mirror.state().refuses = refuses,
        }
        let (shape, state) = (bench.steps(3), bench.servo.state());
        let arrays =
            [&bench.servo.law_state().integrator, &state.inputs.base, &state.flat, &state.disturbance];
        assert!(
            arrays.iter().copied().flatten().all(|value| value.is_finite() && !value.is_subnormal()),
            "{state:?}"
        );
        assert_eq!(bench.servo.sent(), shape);
    }
    mirror.state().refuses = false;
    let safe = bench.plan.mirror().limits.safe.clone();
    drop(bench);
    assert_eq!(mirror.shape(), safe);
}

fn nothing_harmful_reaches_the_mirror(engine: fn(&Plan, &dyn Camera) -> Built, cases: u32, events: usize) {
    let case = (0..LIMITS.len(), prop::collection::vec(event(), events / 2..events));
    let test = |(first, events)| {
        withstand(engine, first, events);
        Ok(())
    };
    TestRunner::new(seeded(cases)).run(&case, test).unwrap();
}

#[test]
fn nothing_harmful_reaches_the_mirror_on_the_cpu() {
    nothing_harmful_reaches_the_mirror(on_cpu, 400, 80);
}

#[test]
#[ignore = "needs a GPU"]
fn nothing_harmful_reaches_the_mirror_on_a_gpu() {
    let _gpu = sole_use_of_gpu();
    nothing_harmful_reaches_the_mirror(on_gpu, 4, 2000);
}
