//! What tuning finds must not depend on when it starts.

use super::*;
use crate::calibrate::{FEWEST_FRAMES, ModalControl, Outcome, RunningLoop, Stretch, Tuner};
use crate::config::Step;
use crate::error::Result;
use crate::pipeline::Places;
use crate::pipeline::Stamp;
use crate::realtime::Disturbance;

impl RunningLoop for SteppedLoop {
    fn capture(&mut self, frames: usize) -> Result<Stretch> {
        let (mut slopes, mut commands) = (Vec::new(), Vec::new());
        for _ in 0..frames {
            assert_eq!(self.step(), None);
            slopes.extend(self.servo.measured().0);
            commands.extend(self.servo.sent());
        }
        Ok(Stretch { slopes, commands })
    }

    fn play(&mut self, shapes: Option<&[f32]>) -> Result<()> {
        let disturbance = shapes.map(|shapes| Disturbance::new(shapes.into(), self.plan.actuators(), true));
        assert!(self.change(Change::Disturb(disturbance.map(Arc::new))));
        Ok(())
    }

    fn swap(&mut self, _: &[f32], _: f64) -> Result<()> {
        unreachable!("a survey leaves the gains alone")
    }

    fn restore(&mut self) -> Result<()> {
        unreachable!("a survey leaves the gains alone")
    }
}

/// Surveys one loop again and again, each time through other turbulence, and holds every survey to theory.
fn every_survey_finds_the_theory(seed: u64, surveys: usize) {
    // These are the theory's figures for a gain of 0.4, no leak and 2 kHz.
    let (delay, crossover_hz, peak_hz, peak_db) =
        [(3.0, 94.5, 177.0, 10.1), (2.0, 119.7, 260.0, 5.1)][seed as usize % 2];
    let mut stepped = SteppedLoop::new(&format!("sim.delay_frames={delay} sim.seed={seed} control.leak=1"));
    let limits = stepped.plan.mirror().limits.clone();
    let places = limits.positions.as_deref().map(Places::given);
    let tuner = Tuner {
        control: ModalControl::of_matrix(stepped.plan.matrix.values(), stepped.plan.slopes(), places)
            .unwrap(),
        mirrors: vec![crate::pipeline::MirrorPlan::first(limits.clone())],
        leak: 1.0,
        compensates: false,
        rate_hz: 2000.0,
        frames: FEWEST_FRAMES,
        mode: None,
        amplitude: Some(0.02),
        margin: 2.0,
        ceiling: None,
    };
    for survey in 0..surveys {
        let mut outcome = Outcome::new(Step::Tune, Stamp::default());
        tuner.survey(&mut stepped).unwrap().describe(&mut outcome);
        assert!(outcome.is_good(), "seed {seed}, survey {survey}: {:?}", outcome.faults);
        for (key, value, tolerance) in [
            ("delay_frames", delay, 0.05),
            ("crossover_hz", crossover_hz, 2.5),
            ("peak_hz", peak_hz, 6.0),
            ("peak_db", peak_db, 0.6),
        ] {
            let found = outcome.figures[key].as_f64().unwrap();
            assert!((found - value).abs() < tolerance, "seed {seed}, survey {survey}: {key} is {found}");
        }
    }
}

#[test]
#[ignore = "takes a minute"]
fn a_sound_loop_is_found_sound_whenever_tuning_starts() {
    for seed in 0..2 {
        every_survey_finds_the_theory(seed, 40);
    }
}
