//! Tuning: measures a closed loop's rejection and delay, and gives each mode its best gain.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use strehl_linalg::Dense;

use super::tuned_loop::{TunedLoop, require_closed};
use super::{CalibrationReport, Calibrator};
use crate::calibrate::{FEWEST_FRAMES, ModalControl, Outcome, RunningLoop, Survey, Tuner, Tuning};
use crate::config::{CameraDriver, MirrorDriver, SensorKind, Settings, Step, key};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::pipeline::{Measured, Places, Stamp};
use crate::realtime::Cores;
use crate::rig::{Loop, LoopHandle, OpenRig, Pace, Request, Session, SessionOptions, open_interruptibly};

/// docs/tuning.md describes the options, under the flags of the same names.
pub struct TuneOptions {
    pub margin: f64,
    pub frames: usize,
    pub mode: Option<usize>,
    pub amplitude: Option<f64>,
    pub measure_only: bool,
    pub continuous: bool,
    pub duration: Option<Duration>,
}

impl Default for TuneOptions {
    fn default() -> Self {
        Self {
            margin: 2.0,
            frames: 8192,
            mode: None,
            amplitude: None,
            measure_only: false,
            continuous: false,
            duration: None,
        }
    }
}

/// How tuning runs a loop of its own.
#[derive(Clone, Copy)]
pub struct OwnLoop {
    pub lockstep: bool,
    /// Whether the loop may be closed even though the mirror is real.
    pub closed: bool,
}

impl TuneOptions {
    pub fn check(&self) -> Result<()> {
        ensure!((1.2..=100.0).contains(&self.margin), "--margin is {}, but must be from 1.2 to 100", self.margin; "2 is usual");
        ensure!(
            self.frames >= FEWEST_FRAMES,
            "--frames is {}, but must be {FEWEST_FRAMES} at least",
            self.frames
        );
        ensure!(self.amplitude.is_none_or(|amplitude| amplitude > 0.0), "--amplitude must be above zero");
        Ok(())
    }

    /// Sets the gains again and again. Returns the error that ended this, or `None` if it was asked to end.
    fn follow(
        &self,
        tuner: &Tuner,
        tuned: &mut TunedLoop,
        survey: &Survey,
        tuning: &mut Tuning,
    ) -> Option<Error> {
        tuned.until = self.duration.map(|duration| Instant::now() + duration);
        loop {
            let [lowest, median, highest] = tuning.range();
            tracing::info!("the gains are now {lowest:.3} to {highest:.3}, median {median:.3}");
            if let Err(error) = tuner.follow(tuned, survey, tuning) {
                return Some(error).filter(|_| !tuned.is_stopped());
            }
        }
    }

    /// Surveys and tunes the loop, and adds to `outcome` as it goes. Returns the gains, if there are any to
    /// keep.
    fn work(
        &self,
        tuner: &Tuner,
        tuned: &mut TunedLoop,
        places: Option<&Places>,
        outcome: &mut Outcome,
    ) -> Result<Option<Tuning>> {
        let mut survey = tuner.survey(tuned)?;
        survey.describe(outcome);
        if outcome.is_good() {
            tuner.probe(tuned, &mut survey, places)?;
            survey.describe_response(tuner, outcome);
        }
        if self.measure_only || !outcome.is_good() {
            return Ok(None);
        }
        let mut tuning = tuner.tune(tuned, &survey)?;
        let follows = (self.continuous || self.duration.is_some()) && !tuning.is_taken_back();
        if follows && let Some(error) = self.follow(tuner, tuned, &survey, &mut tuning) {
            if tuned.trip().is_some() {
                return tuned.restore().and(Err(error));
            }
            outcome.notes.push(format!("tuning ended early: {}", error.message));
        }
        tuning.describe(outcome);
        Ok(Some(tuning))
    }

    fn tune(&self, running: &Loop, calibrator: &Calibrator, stop: &AtomicBool) -> Result<Outcome> {
        let (found, now) = (running.link.in_force()?, running.status()?);
        let (config, files, ceiling) = (&found.config, &calibrator.folder.paths, calibrator.gain_ceiling());
        require_closed(now.state)?;
        ensure!(kind = Refused, !found.disturbed, "the loop has a disturbance, which tuning would displace"; "end it with `strehl ctl play --stop`");
        // Tuning's arithmetic keeps off the loop's cores, even if the loop is in another process.
        let _cores = (!running.is_own()).then(|| Cores::avoid(config));
        let (plan, stamp) = (&found.plan, Stamp::of_plan(&found.plan, &config.mirror));
        let (limits, matrix, geometry) =
            (&plan.mirror().limits, plan.matrix.values(), &plan.sensor().geometry);
        let mut stored = ModalControl::FILES.iter().filter_map(|name| files.get(*name));
        stored.try_for_each(|path| stamp.admit("the calibration", path))?;
        let stored = ModalControl::read(files, plan.actuators(), plan.slopes())?;
        // The loop may have been given another matrix than the folder's.
        let stored = stored.filter(|stored| stored.gives(matrix));
        let (has_new_modes, places) = (stored.is_none(), limits.positions.as_deref().map(Places::given));
        let mut tuner = Tuner {
            control: stored
                .map_or_else(|| ModalControl::of_matrix(matrix, plan.slopes(), places.clone()), Ok)?,
            limits,
            compensates: geometry.kind() != SensorKind::ShackHartmann,
            leak: now.leak,
            // A simulator's time does not follow the clock, so its measured rate is ignored.
            rate_hz: now
                .rate_hz
                .filter(|_| config.camera.driver != Some(CameraDriver::Sim))
                .unwrap_or(config.r#loop.rate_hz),
            frames: self.frames,
            mode: self.mode,
            amplitude: self.amplitude,
            margin: self.margin,
            ceiling,
        };
        let operator = calibrator.operator;
        let mut tuned = TunedLoop { running, found: &found, operator, stop, until: None, gain: now.gain };
        let mut outcome = Outcome::new(Step::Tune, stamp);
        let places = places.or_else(|| {
            let file = files.get(super::pokes::MATRIX).filter(|_| geometry.kind() != SensorKind::Pixels)?;
            let matrix = Measured::read(
                key::calibration::interaction,
                file,
                &outcome.stamp,
                Some(plan.slopes()),
                plan.actuators(),
            );
            Some(Places::estimate(&Dense::widen(&matrix.ok()?, plan.actuators()).transposed(), geometry, &[]))
        });
        match self.work(&tuner, &mut tuned, places.as_ref(), &mut outcome) {
            Ok(None) => {}
            Ok(Some(tuning)) => {
                tuner.control.factors = tuning.factors();
                outcome.arrays.extend(tuner.control.gain_arrays());
                if has_new_modes {
                    outcome.arrays.extend(tuner.control.mode_arrays());
                }
                if ceiling.is_none() {
                    outcome.settings.push((key::control::gain.name, tuning.control_gain.into()));
                }
            }
            Err(error) => {
                let trip = tuned.trip().ok_or(error)?;
                outcome.faults.push(format!("{trip}; the loop has its old gains, and no disturbance"));
            }
        }
        // The matrix of an earlier tuning stays in force, and its gain belongs with it.
        let gain = key::control::gain.name;
        let earlier =
            calibrator.folder.calibration.steps.get(&Step::Tune).and_then(|tune| tune.settings.get(gain));
        outcome.settings.extend(earlier.filter(|_| self.measure_only).map(|value| (gain, value.clone())));
        // The estimates and the offsets by mode rest on these.
        let measured = [
            (key::calibration::delay_frames, "delay_frames"),
            (key::calibration::optical_gain, "mean_optical_gain"),
        ];
        for (key, figure) in measured.into_iter().filter(|_| outcome.is_good()) {
            if let Some(value) = outcome.figures.get(figure).and_then(|figure| figure.as_f64()) {
                running.request(Request::Set(Settings::new().set(key.name, value)))?;
            }
        }
        Ok(outcome)
    }
}

impl Calibrator<'_> {
    pub(crate) fn tune_with(self, running: &Loop, options: &TuneOptions) -> Result<CalibrationReport> {
        self.run_step(|calibrator| {
            calibrator.prepare_tuning(options)?;
            options.tune(running, calibrator, &*calibrator.operator.stop_flag()?)
        })
    }

    /// Runs the rig for as long as the tuning takes, and parks its mirror.
    ///
    /// `before_start` does what could fail before the mirror moves. The function that it returns is given the
    /// running loop, and that function's result is kept until the loop has ended.
    pub(crate) fn tune_own_loop<T, F: FnOnce(Arc<LoopHandle>) -> Result<T>>(
        self,
        own: OwnLoop,
        options: &TuneOptions,
        before_start: impl FnOnce() -> Result<F>,
    ) -> Result<CalibrationReport> {
        self.run_step(|calibrator| {
            calibrator.prepare_tuning(options)?;
            let (config, operator) = (calibrator.config()?, calibrator.operator);
            ensure!(
                own.closed || config.mirror.driver.is_none_or(MirrorDriver::is_simulated),
                "no loop is running, and a real one is closed only on request";
                "start one with `strehl run`, or add --closed"
            );
            let pace = if own.lockstep { Pace::Lockstep } else { Pace::Clock };
            let open =
                |config| OpenRig::open(config, pace, calibrator.drivers, &mut operator.progress("poking"));
            let (rig, stop) = open_interruptibly(config, || operator.stop_flag(), open)?;
            let on_start = before_start()?;
            let session = Session::start(rig, SessionOptions { closed: true, ..Default::default() })?;
            let _kept = on_start(session.handle.clone())?;
            // The flag stops the loop too, so that the mirror is parked even while the tuning is deep in arithmetic.
            let running = Loop::of_session(session, stop.clone())?;
            let outcome = options.tune(&running, calibrator, &stop);
            running.stop()?;
            // Whatever the tuning was doing when its loop was stopped has failed for that reason.
            let interrupted = Error::of(ErrorKind::Interrupted, "interrupted");
            outcome.map_err(|error| if stop.load(Relaxed) { interrupted } else { error })
        })
    }

    /// The cap on every mode's gain, which is `control.gain` if the rig sets it.
    fn gain_ceiling(&self) -> Option<f64> {
        self.rig.gives(key::control::gain.name).then_some(self.rig.config.control.gain)
    }

    fn prepare_tuning(&self, options: &TuneOptions) -> Result<()> {
        self.folder.claim(ModalControl::FILES)?;
        ensure!(
            options.measure_only || self.gain_ceiling().is_none_or(|gain| gain > 0.0),
            "the rig's control.gain caps every mode, and is not above zero"; "remove it from the rig"
        );
        Ok(())
    }
}
