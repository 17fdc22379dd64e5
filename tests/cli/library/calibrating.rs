//! A calibration within the program.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use strehl::{Calibrator, Drivers, Lighting, Loop, LoopOptions, Mode, Operator, Request, Step, Unattended};

use super::looping::{in_lockstep, real_rig};
use super::*;

#[test]
fn a_rig_is_calibrated_closed_tuned_and_taken_back() {
    let (shell, drivers) = (Shell::unhurried(), Drivers::new());
    let rig =
        small_rig().with(&Settings::new().file("calibration.folder", shell.path("calibration"))).unwrap();
    let open = || Calibrator::open(&rig, None, &drivers, &Unattended);
    let calibrator = open().unwrap();
    assert_eq!(kind_of(open()), ErrorKind::Busy);

    let report = calibrator.run_all().unwrap();
    let steps: Vec<_> = report.steps.iter().map(|step| step.step).collect();
    use Step::*;
    assert_eq!(steps, [Dark, FlatField, Spots, Reference, Latency, Interaction, Invert], "{report:?}");
    assert!(report.is_good() && report.is_updated && report.revision == 1);
    assert!(report.steps.iter().all(|step| step.picture.is_file()));

    let running = in_lockstep(&rig);
    let tuned = open().unwrap().tune(&running).unwrap();
    assert!(tuned.is_good() && tuned.revision == 2, "{tuned:?}");
    // The simulated bench's delay is two frames.
    assert!((tuned.steps[0].figures["delay_frames"].as_f64().unwrap() - 2.0).abs() < 0.1);
    let status = running.status().unwrap();
    assert!(status.gain != 0.4 && status.trip.is_none() && status.strehl.unwrap().closed > 0.7, "{status:?}");
    assert_eq!(open().unwrap().undo().unwrap().revision, 1);
}

/// An operator who agrees to everything, but whose shutter is stuck open.
#[derive(Default)]
struct StuckShutter {
    asked: RefCell<Vec<Lighting>>,
    is_impatient: bool,
}

impl Operator for StuckShutter {
    fn set_light(&self, light: Lighting) -> strehl::Result<()> {
        self.asked.borrow_mut().push(light);
        Ok(())
    }

    fn stop_flag(&self) -> strehl::Result<Arc<AtomicBool>> {
        Ok(Arc::new(self.is_impatient.into()))
    }
}

#[test]
fn a_real_rig_asks_its_operator_for_the_light_and_can_be_interrupted() {
    let (shell, (rig, drivers)) = (Shell::new(), real_rig("lit", &Arc::new(Mutex::new(vec![0.0; 8]))));
    let run = |step, operator| {
        Calibrator::open(&rig, Some(&shell.path("calibration")), &drivers, operator)?.run(step)
    };
    let (patient, impatient) =
        (StuckShutter::default(), StuckShutter { is_impatient: true, ..Default::default() });
    assert_eq!(run(Step::Dark, &patient).unwrap().steps[0].step, Step::Dark);
    // The next step must not take it for granted that the source is on.
    _ = run(Step::Reference, &patient);
    assert_eq!(*patient.asked.borrow(), [Lighting::Off, Lighting::Source]);
    assert_eq!(kind_of(run(Step::Dark, &impatient)), ErrorKind::Interrupted);
    // Tuning would have to close the loop.
    assert!(run(Step::Tune, &patient).unwrap_err().message.contains("closed only on request"));
}

/// An operator who parks the mirror before reaching in for the lamp.
struct Careful<'a>(&'a Loop);

impl Operator for Careful<'_> {
    fn set_light(&self, _: Lighting) -> strehl::Result<()> {
        self.0.request(Request::Park).map(drop)
    }
}

#[test]
fn a_mirror_that_is_parked_while_the_light_is_changed_stays_parked() {
    let (shell, (rig, drivers)) = (Shell::new(), real_rig("parked", &Arc::new(Mutex::new(vec![0.0; 8]))));
    let running = Loop::start(&rig, &drivers, &LoopOptions::default()).unwrap();
    let operator = Careful(&running);
    let calibrator = Calibrator::open(&rig, Some(&shell.path("calibration")), &drivers, &operator).unwrap();
    let refusal = calibrator.through(&running).unwrap().run(Step::Reference).unwrap_err();
    assert!(refusal.message.contains("parked during the calibration"), "{refusal}");
    assert_eq!(running.status().unwrap().state, Mode::Parked);
}
