use strehl_hw::{Arrival, Frame, FrameRing, Progress};

use super::*;
use crate::config::TripAction;

const LIMITS: &str = "flat = 0.5\nsafe = 0.25\nmin = 0\nmax = 1\nslew = 0.1";

#[test]
fn an_open_loop_measures_and_keeps_its_integrator() {
    let mut bench = ServoBench::new(LIMITS);
    assert_eq!(bench.steps(3), [0.5; 9]);
    let shape = bench.switch(Switch::Close).steps(3);
    assert_ne!(shape, [0.5; 9]);
    assert_eq!(bench.switch(Switch::Open).steps(3), shape);
    assert!(bench.step().health.residual > 0.0);
    assert_eq!(bench.switch(Switch::Flatten).steps(10), [0.5; 9]);
}

#[test]
fn a_held_mirror_ignores_even_a_poke() {
    let mut bench = ServoBench::new(LIMITS);
    let shape = bench.switch(Switch::Close).steps(3);
    assert_eq!(bench.poke(4, 0.05).switch(Switch::Hold).steps(3), shape);
    let poke = Disturbance::poke(3, 0.1, &bench.plan).unwrap();
    assert!(bench.change(Change::Disturb(Some(poke.into()))).unwrap_err().contains("held"));
    assert!((bench.switch(Switch::Open).steps(1)[4] - shape[4] - 0.05).abs() < 1e-6);
}

#[test]
fn a_poke_into_a_limit_leaves_no_trace() {
    for keys in [LIMITS, "flat = 0.5\nslew = 0.1\nneighbour = 0.6"] {
        let mut bench = ServoBench::new(keys);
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
        let mut bench = ServoBench::new(keys);
        bench.adopt(bench.plan.with_law(bench.plan.law.gain, 1.0)).unwrap();
        let shape = bench.switch(Switch::Close).steps(200);
        assert_eq!(bench.integrator()[1..], shape[1..], "{keys}");
        assert!(bench.step().health.saturated > 0);
    }
}

#[test]
fn a_decaying_state_reaches_zero_without_turning_subnormal() {
    let mut bench = ServoBench::new("");
    bench.switch(Switch::Close).steps(3);
    bench.adopt(bench.plan.with_law(0.0, 0.5)).unwrap();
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
        let mirror = StrictMirror::at(&plan.mirror().limits.flat, &plan.mirror().limits);
        let mut bench = ServoBench::of(mirror, plan, &TripConfig { action, ..Default::default() }, on_cpu);
        let shape = bench.switch(Switch::Close).steps(3);
        bench.servo.trip(Reason::LostLight, 2);
        assert_eq!(bench.steps(8), if action == TripAction::Hold { shape } else { vec![0.25; 9] });
        assert_eq!(bench.servo.state().mode, end);
        assert!(bench.change(Change::Switch(Switch::Close)).unwrap_err().contains("reset"));
        assert_eq!(
            (bench.switch(Switch::Reset).steps(8), bench.servo.state().mode),
            (vec![0.5; 9], Mode::Open)
        );
    }
}

#[test]
fn limits_that_the_mirror_now_breaks_are_refused() {
    let mut bench = ServoBench::new(LIMITS);
    bench.poke(0, 0.4).steps(6);
    let tighter = bench.plan.with_limits(limits("flat = 0.5\nmin = 0\nmax = 0.6\nslew = 0.1"));
    assert!(bench.adopt(tighter.clone()).unwrap_err().contains("flatten"));
    bench.switch(Switch::Flatten).steps(6);
    assert_eq!(bench.adopt(tighter), Ok(()));
}

/// A camera that loses its frame once it has been asked for the frame's progress this many times.
struct FrameLosingCamera<'a>(&'a mut SteppedCamera<Slide>, usize);

impl Camera for FrameLosingCamera<'_> {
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
        if self.1 == 0 {
            return Progress::Lost;
        }
        self.1 -= 1;
        self.0.progress(frame)
    }
}

#[test]
fn a_torn_or_abandoned_frame_reaches_no_mirror_and_leaves_no_trace() {
    let undisturbed = ServoBench::new(LIMITS).switch(Switch::Close).poke(1, 0.3).steps(4);
    let mut bench = ServoBench::new(LIMITS);
    bench.switch(Switch::Close).poke(1, 0.3);
    // Three blocks of rows land, and the fourth call of `progress` comes after the engine has read them.
    for answers in 0..4 {
        bench.servo.prepare();
        let frame = show(&mut bench.camera, &small_rig().frame(&mut random(50)));
        let tick = bench.servo.step(
            &mut FrameLosingCamera(&mut bench.camera, answers),
            frame,
            Wait::at_most(Duration::from_secs(5)),
        );
        assert_eq!((tick.fate, bench.mirror.state().sends), (Fate::Torn, answers as u64));
        bench.step();
    }
    assert_eq!(bench.mirror.shape(), undisturbed);
}

#[test]
fn darkness_that_only_fading_shows_does_not_become_the_usual() {
    let bench = ServoBench::new("");
    let mut trip_monitor =
        TripMonitor::new(TripRules::new(&TripConfig::default(), &bench.plan, u64::MAX, true), &bench.plan);
    let mut trips = |mode, mean_flux| {
        let tick = Tick {
            mode,
            sent: true,
            health: Health { mean_flux, ..Default::default() },
            ..Default::default()
        };
        (0..100).any(|_| trip_monitor.judge(&tick, &bench.servo) == Some(Reason::LostLight))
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

#[test]
fn a_divergence_keeps_its_released_reason_and_adds_the_symptom() {
    let trip = |symptom| Trip { reason: Reason::Divergence { symptom }, frame: 7 };
    let json = serde_json::to_string(&trip(Symptom::Oscillation)).unwrap();
    assert_eq!(json, r#"{"reason":"divergence","symptom":"oscillation","frame":7}"#);
    let released = serde_json::from_str::<Trip>(r#"{"reason":"divergence","frame":7}"#);
    assert_eq!(released.unwrap(), trip(Symptom::WrongSign));
}
