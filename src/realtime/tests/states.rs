use strehl_hw::{Arrival, Frame, FrameRing, Progress};

use super::*;
use crate::config::TripAction;

const LIMITS: &str = "flat = 0.5\nsafe = 0.25\nmin = 0\nmax = 1\nslew = 0.1";

#[test]
fn an_open_loop_measures_and_keeps_its_integrator() {
    let mut bench = Bench::new(LIMITS);
    assert_eq!(bench.steps(3), [0.5; 9]);
    let shape = bench.switch(Switch::Close).steps(3);
    assert_ne!(shape, [0.5; 9]);
    assert_eq!(bench.switch(Switch::Open).steps(3), shape);
    assert!(bench.step().health.residual > 0.0);
    assert_eq!(bench.switch(Switch::Flatten).steps(10), [0.5; 9]);
}

#[test]
fn a_held_mirror_ignores_even_a_poke() {
    let mut bench = Bench::new(LIMITS);
    let shape = bench.switch(Switch::Close).steps(3);
    assert_eq!(bench.poke(4, 0.05).switch(Switch::Hold).steps(3), shape);
    let poke = Disturbance::poke(3, 0.1, &bench.plan.limits).unwrap();
    assert!(bench.change(Change::Disturb(Some(poke.into()))).unwrap_err().contains("held"));
    assert!((bench.switch(Switch::Open).steps(1)[4] - shape[4] - 0.05).abs() < 1e-6);
}

#[test]
fn a_poke_into_a_limit_leaves_no_trace() {
    for keys in [LIMITS, "flat = 0.5\nslew = 0.1\nneighbour = 0.6"] {
        let mut bench = Bench::new(keys);
        let (shape, integrator) = (bench.switch(Switch::Close).steps(3), bench.integrator());
        assert!(bench.switch(Switch::Open).poke(4, 3.0).steps(40)[4] < 2.0);
        assert_eq!((bench.poke(4, 0.0).steps(40), bench.integrator()), (shape, integrator));
    }
}

#[test]
fn the_integrator_does_not_wind_up_against_the_guards_limits() {
    for keys in [
        "neighbour = 0.01",
        "stroke = 0.02",
        "min = -0.01\nmax = 0.01\nslaves = [{ actuator = 0, masters = [1] }]",
    ] {
        let mut bench = Bench::new(keys);
        bench.adopt(Plan { leak: 1.0, ..bench.plan.clone() }).unwrap();
        let shape = bench.switch(Switch::Close).steps(200);
        assert_eq!(bench.integrator()[1..], shape[1..], "{keys}");
        assert!(bench.step().health.saturated > 0);
    }
}

#[test]
fn a_decaying_state_reaches_zero_without_turning_subnormal() {
    let mut bench = Bench::new("");
    bench.switch(Switch::Close).steps(3);
    bench.adopt(Plan { gain: 0.0, leak: 0.5, ..bench.plan.clone() }).unwrap();
    for _ in 0..120 {
        bench.step();
        assert!(bench.integrator().iter().all(|value| !value.is_subnormal()));
    }
    assert_eq!(bench.steps(1), [0.0; 9]);
}

#[test]
fn a_trip_holds_or_parks_and_only_a_reset_clears_it() {
    for (action, end) in [(TripAction::Hold, Mode::Tripped), (TripAction::Park, Mode::Parked)] {
        let plan = plan_with(LIMITS);
        let mirror = StrictMirror::at(&plan.limits.flat, &plan.limits);
        let mut bench = Bench::of(mirror, plan, &TripConfig { action, ..Default::default() }, on_cpu);
        let shape = bench.switch(Switch::Close).steps(3);
        bench.controller.trip(Reason::LostLight, 2);
        assert_eq!(bench.steps(8), if action == TripAction::Hold { shape } else { vec![0.25; 9] });
        assert_eq!(bench.controller.memory().mode, end);
        assert!(bench.change(Change::Switch(Switch::Close)).unwrap_err().contains("reset"));
        assert_eq!(
            (bench.switch(Switch::Reset).steps(8), bench.controller.memory().mode),
            (vec![0.5; 9], Mode::Open)
        );
    }
}

#[test]
fn limits_that_the_mirror_now_breaks_are_refused() {
    let mut bench = Bench::new(LIMITS);
    bench.poke(0, 0.4).steps(6);
    let tighter = Plan { limits: limits("flat = 0.5\nmin = 0\nmax = 0.6\nslew = 0.1"), ..bench.plan.clone() };
    assert!(bench.adopt(tighter.clone()).unwrap_err().contains("flatten"));
    bench.switch(Switch::Flatten).steps(6);
    assert_eq!(bench.adopt(tighter), Ok(()));
}

/// Loses its frame once it has been asked how far that has come this many times.
struct Fickle<'a>(&'a mut SteppedCamera<Slide>, usize);

impl Camera for Fickle<'_> {
    fn device(&self) -> Device {
        self.0.device()
    }

    fn ring(&self) -> &FrameRing {
        self.0.ring()
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        self.0.newest()
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        self.1
            .checked_sub(1)
            .inspect(|&left| self.1 = left)
            .map_or(Progress::Lost, |_| self.0.progress(frame))
    }
}

#[test]
fn a_torn_or_abandoned_frame_reaches_no_mirror_and_leaves_no_trace() {
    let undisturbed = Bench::new(LIMITS).switch(Switch::Close).poke(1, 0.3).steps(4);
    let mut bench = Bench::new(LIMITS);
    bench.switch(Switch::Close).poke(1, 0.3);
    // Three blocks land, and the fourth question comes after the engine has read them.
    for answers in 0..4 {
        bench.controller.prepare();
        let frame = show(&mut bench.camera, &small_rig().frame(&mut random(50)));
        let tick = bench.controller.step(
            &mut Fickle(&mut bench.camera, answers),
            frame,
            Wait::at_most(Duration::from_secs(5)),
        );
        assert_eq!((tick.fate, bench.mirror.glass().sends), (Fate::Torn, answers as u64));
        bench.step();
    }
    assert_eq!(bench.mirror.shape(), undisturbed);
}

/// When the watch trips a loop of one actuator, with two frames of delay, that faces `disturbance`.
fn divergence(sign: f32, gain: f32, disturbance: impl Fn(f32) -> f32) -> Option<usize> {
    let mut watch =
        Watch::new(Rules::new(&TripConfig::default(), &plan_with("min = -1\nmax = 1"), u64::MAX, true));
    let mut commands = [0.0; 2];
    (0..2000).find(|&frame| {
        let error = disturbance(frame as f32) + sign * commands[0];
        commands = [commands[1], 0.99 * commands[1] - gain * error];
        let motion = Motion::of(&commands[..1], &commands[1..], gain);
        let health = Health { residual: error.abs().hypot(1e-4), motion, ..Default::default() };
        watch.judge(&Tick { mode: Mode::Closed, sent: true, health, ..Default::default() }).is_some()
    })
}

#[test]
fn only_a_loop_of_the_wrong_sign_is_diverging() {
    let disturbances: [&dyn Fn(f32) -> f32; 4] = [
        &|_| 0.3,
        &|frame| if frame < 100.0 { 1e-4 } else { 0.5 },
        &|frame| 1e-4 + 0.002 * (frame - 100.0).clamp(0.0, 300.0),
        &|frame| 1e-4 + 0.3 * (0.02 * frame).sin(),
    ];
    for (number, disturbance) in disturbances.into_iter().enumerate() {
        for gain in [0.05, 0.2, 0.4, 0.6] {
            assert_eq!(divergence(1.0, gain, disturbance), None, "{number} at gain {gain}");
            assert!(
                divergence(-1.0, gain, disturbance).is_some_and(|frame| frame < 250),
                "{number} at gain {gain}"
            );
        }
    }
}

#[test]
fn darkness_that_only_fading_shows_does_not_become_the_usual() {
    let mut watch = Watch::new(Rules::new(&TripConfig::default(), &plan_with(""), u64::MAX, true));
    let mut trips = |mode, mean_flux| {
        let tick = Tick {
            mode,
            sent: true,
            health: Health { mean_flux, ..Default::default() },
            ..Default::default()
        };
        (0..100).any(|_| watch.judge(&tick) == Some(Reason::LostLight))
    };
    let night = [
        (Mode::Closed, 1e3),
        (Mode::Closed, 5.0),
        (Mode::Open, 5.0),
        (Mode::Closed, 5.0),
        (Mode::Closed, 1e3),
        (Mode::Open, 50.0),
        (Mode::Closed, 50.0),
    ];
    assert_eq!(night.map(|(mode, flux)| trips(mode, flux)), [false, true, false, true, false, false, false]);
}
