//! Tuning: measures a closed loop's rejection and delay, and gives each mode its best gain.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use strehl_linalg::Dense;

use super::tuned_loop::{TunedLoop, require_closed, without_predictors};
use super::{CalibrationReport, Calibrator};
use crate::calibrate::{
    FEWEST_FRAMES, ModalControl, ModalLoop, Outcome, PREDICTOR_KEYS, Predicting, RunningLoop, TunedLaw,
    Tuner, Tuning,
};
use crate::config::{Config, Key, MirrorDriver, Reconstructor, SensorKind, Settings, Step, key};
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
    pub predict: bool,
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
            predict: false,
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
        ensure!(
            (1.2..=100.0).contains(&self.margin),
            "--margin is {}, but must be from 1.2 to 100", self.margin;
            "2 is usual"
        );
        ensure!(
            self.frames >= FEWEST_FRAMES,
            "--frames is {}, but must be {FEWEST_FRAMES} at least",
            self.frames
        );
        ensure!(self.amplitude.is_none_or(|amplitude| amplitude > 0.0), "--amplitude must be above zero");
        Ok(())
    }

    /// Tunes again and again. Returns the error that ended this, or `None` if it was asked to end.
    fn follow(
        &self,
        tuned: &mut TunedLoop,
        mut again: impl FnMut(&mut TunedLoop) -> Result<()>,
    ) -> Option<Error> {
        tuned.until = self.duration.map(|duration| Instant::now() + duration);
        loop {
            if let Err(error) = again(tuned) {
                return Some(error).filter(|_| !tuned.is_stopped());
            }
        }
    }

    /// Surveys and tunes the loop, and adds to `outcome` as it goes. Returns the gains and the modal law, if there are
    /// any to keep. No mode after the first `most_modes` gets a predictor.
    fn work(
        &self,
        tuner: &Tuner,
        tuned: &mut TunedLoop,
        (places, most_modes): (Option<&Places>, usize),
        outcome: &mut Outcome,
    ) -> Result<Option<(Tuning, Option<TunedLaw>)>> {
        tuned.suspend_law()?;
        let mut survey = tuner.survey(tuned)?;
        survey.describe(outcome);
        if outcome.is_good() {
            tuner.probe(tuned, &mut survey, places)?;
            survey.describe_response(tuner, outcome);
        }
        if self.measure_only || !outcome.is_good() {
            return Ok(None);
        }
        let (mut tuning, survey) = (tuner.tune(tuned, &survey)?, &survey);
        let predicts = self.predict && !tuning.is_taken_back();
        let prediction =
            predicts.then(|| Predicting { tuner, survey, tuning: &tuning, most_modes }.predict(tuned));
        let mut prediction = match prediction.transpose() {
            Ok(prediction) => prediction,
            Err(error) => return tuned.restore().and(Err(error)),
        };
        let follows = (self.continuous || self.duration.is_some()) && !tuning.is_taken_back();
        let again = |tuned: &mut TunedLoop| {
            let [lowest, median, highest] = tuning.range();
            tracing::info!("the gains are now {lowest:.3} to {highest:.3}, median {median:.3}");
            let Some(prediction) = &mut prediction else { return tuner.follow(tuned, survey, &mut tuning) };
            tracing::info!("{} modes have a predictor", prediction.modes_predicted());
            tuner.follow_predicting(tuned, (survey, most_modes), &mut tuning, prediction)
        };
        if follows && let Some(error) = self.follow(tuned, again) {
            if tuned.trip().is_some() {
                return tuned.restore().and(Err(error));
            }
            outcome.notes.push(format!("tuning ended early: {}", error.message));
        }
        tuning.describe(outcome);
        let predicting = Predicting { tuner, survey, tuning: &tuning, most_modes };
        let law = prediction.as_ref().map(|prediction| predicting.law(prediction));
        if let Some((prediction, law)) = prediction.as_ref().zip(law.as_ref()) {
            // The loop may have been on its way to other predictors when it was interrupted. It may also have ended.
            if follows
                && let Err(error) = tuned.set_law(law)
                && error.kind != ErrorKind::NoLoop
            {
                return Err(error);
            }
            predicting.describe(prediction, outcome)?;
        }
        Ok(Some((tuning, law.filter(|law| law.count > 0))))
    }

    fn tune(&self, running: &Loop, calibrator: &Calibrator, stop: &AtomicBool) -> Result<Outcome> {
        let (found, now) = (running.link.in_force()?, running.status()?);
        let (config, files, ceiling) = (&found.config, &calibrator.folder.paths, calibrator.gain_ceiling());
        require_closed(now.state)?;
        ensure!(
            kind = Refused,
            !now.stage.as_ref().is_some_and(|stage| stage.attached),
            "the loop has a stage, and tuning needs the built-in law";
            "end the stage first"
        );
        ensure!(
            kind = Refused,
            !found.disturbed,
            "the loop has a disturbance, which tuning would displace";
            "end it with `strehl ctl play --stop`"
        );
        // Tuning's arithmetic keeps off the loop's cores, even if the loop is in another process.
        let _cores = (!running.is_own()).then(|| Cores::avoid(config));
        let (plan, stamp) = (&found.plan, Stamp::of_plan(&found.plan, config));
        ensure!(
            kind = Refused,
            plan.open_loop.is_none()
                && config.control.interaction.is_none()
                && config.calibration.reconstructor != Some(Reconstructor::MinimumVariance),
            "the loop has a pseudo open loop, whose matrix has no modes to tune";
            "set control.gain and control.leak by hand"
        );
        for number in (0..plan.mirrors.len()).filter(|&number| !config.is_offloaded_to(number)) {
            let (mirror, name) = (&plan.mirrors[number], config.mirror_names()[number]);
            ensure!(
                kind = Refused,
                mirror.gain.or(mirror.leak).is_none(),
                "{} has a gain or a leak of its own, and tuning sets one control.gain",
                name.unwrap_or("the mirror");
                "remove them from the rig"
            );
        }
        let (matrix, geometry) = (plan.matrix.values(), &plan.sensors[0].geometry);
        let positions = plan.mirrors[0].limits.positions.as_deref().filter(|_| !plan.has_several());
        let mut stored = ModalControl::FILES.iter().filter_map(|name| files.get(*name));
        stored.try_for_each(|path| stamp.admit("the calibration", path))?;
        let stored = ModalControl::read(files, plan.actuators(), plan.slopes())?;
        // The loop may have been given another matrix than the folder's.
        let stored = stored.filter(|stored| stored.gives(matrix));
        let (has_new_modes, places) = (stored.is_none(), positions.map(Places::given));
        let mut tuner = Tuner {
            control: stored
                .map_or_else(|| ModalControl::of_matrix(matrix, plan.slopes(), places.clone()), Ok)?,
            mirrors: plan.mirrors.to_vec(),
            compensates: plan
                .sensors
                .iter()
                .any(|sensor| sensor.geometry.kind() != SensorKind::ShackHartmann),
            leak: now.leak,
            // A simulator's time does not follow the clock, so its measured rate is ignored.
            rate_hz: now.rate_hz.filter(|_| !config.is_simulated()).unwrap_or(config.r#loop.rate_hz),
            frames: self.frames,
            mode: self.mode,
            amplitude: self.amplitude,
            margin: self.margin,
            ceiling,
        };
        let operator = calibrator.operator;
        let mut tuned = TunedLoop {
            running,
            found: &found,
            operator,
            stop,
            until: None,
            gain: now.gain,
            scratch_folder: calibrator.folder.path(),
            mode_arrays: if self.predict { tuner.control.mode_arrays().into() } else { Vec::new() },
            changed_law: None,
            fitting: operator.progress("fitting"),
        };
        let mut outcome = Outcome::new(Step::Tune, stamp);
        let places = places.or_else(|| {
            let file = files
                .get(super::pokes::MATRIX)
                .filter(|_| geometry.kind() != SensorKind::Pixels && !plan.has_several())?;
            let matrix = Measured::read(
                key::calibration::interaction,
                file,
                &outcome.stamp,
                Some(plan.slopes()),
                plan.actuators(),
            );
            Some(Places::estimate(&Dense::widen(&matrix.ok()?, plan.actuators()).transposed(), geometry, &[]))
        });
        let most_modes = calibrator.rig.config.modal.count.unwrap_or(usize::MAX).min(plan.most_modes());
        let worked = self.work(&tuner, &mut tuned, (places.as_ref(), most_modes), &mut outcome);
        // A count on the command line only bounds the predictors, and must not become a law of the loop's.
        let (had_predictors, written) = (calibrator.uses_predictors(), calibrator.rig.as_written());
        let left = match &worked {
            Ok(Some((_, Some(_)))) => Ok(()),
            // New gains replace the whole of an earlier tuning.
            Ok(Some((tuning, None))) if !tuning.is_taken_back() && (self.predict || had_predictors) => {
                running.request(Request::Set(without_predictors(Settings::new(), &written)?)).map(drop)
            }
            _ => tuned.restore_law(),
        };
        if let Err(error) = left
            && error.kind != ErrorKind::NoLoop
        {
            // A notch is designed for control.gain, and may not hold at the tuned one.
            if let Ok(Some((tuning, _))) = &worked
                && tuned.restore().is_ok()
            {
                outcome.faults.push(format!(
                    "the loop does not take its modal law back at the tuned control.gain of {:.2}, so it has its old gains: \
                     {}. Give the law's modes a modal.gain of their own",
                    tuning.control_gain, error.message
                ));
                return tuned.restore_law().map(|()| outcome);
            }
            tracing::warn!("the loop does not have its modal law back: {error}");
        }
        match worked {
            Ok(None) => {}
            Ok(Some((tuning, law))) => {
                outcome
                    .notes
                    .extend(note_on_modal_keys(law.is_some(), config, &written.config).map(String::from));
                if let Some(TunedLaw { count, delay_frames, arrays }) = law {
                    outcome.arrays.extend(arrays);
                    outcome.settings.push((key::modal::count.name, (count as i64).into()));
                    outcome.settings.push((key::modal::delay_frames.name, delay_frames.into()));
                    outcome.settings.push((key::modal::rate_hz.name, config.r#loop.rate_hz.into()));
                } else if had_predictors && !self.predict && outcome.is_good() {
                    outcome.notes.push("the earlier predictors are dropped; --predict fits new ones".into());
                }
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
        // The matrix and the filters of an earlier tuning stay in force, and its values belong with them.
        let earlier = calibrator.folder.calibration.steps.get(&Step::Tune).filter(|_| self.measure_only);
        for (name, value) in earlier.iter().flat_map(|tune| &tune.settings) {
            outcome.settings.extend(Key::named(name).map(|key| (key.name, value.clone())));
        }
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

/// Says what a tuning leaves of the keys of `[modal]` that the loop has, or that its rig has as it is `written`.
fn note_on_modal_keys(has_predictors: bool, in_force: &Config, written: &Config) -> Option<&'static str> {
    match has_predictors {
        true => in_force.modal.limit.is_some().then_some(
            "modal.limit acts neither on a mode that has a predictor, nor on one after the last of those",
        ),
        false => (written.modal.is_on() && written.modal.gain.is_none())
            .then_some("the modes of the rig's [modal] get control.gain, and not their tuned gains: modal.gain sets theirs"),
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
                own.closed || config.all_mirrors().all(|mirror| mirror.driver.is_none_or(MirrorDriver::is_simulated)),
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

    /// Whether a loop of this rig starts with the predictors of an earlier tuning.
    pub(super) fn uses_predictors(&self) -> bool {
        self.rig.takes_predictors_of(self.folder.committed())
    }

    /// The cap on every mode's gain, which is `control.gain` if the rig sets it.
    fn gain_ceiling(&self) -> Option<f64> {
        self.rig.gives(key::control::gain.name).then_some(self.rig.config.control.gain)
    }

    fn prepare_tuning(&self, options: &TuneOptions) -> Result<()> {
        self.folder.claim(ModalControl::FILES)?;
        if options.predict {
            self.folder.claim(PREDICTOR_KEYS.iter().filter_map(|key| key.calibration_file))?;
            let modes = [
                key::calibration::modes,
                key::calibration::commands_to_modes,
                key::calibration::slopes_to_modes,
            ];
            let own_modes = modes.into_iter().map(|key| key.name).find(|name| self.rig.gives(name));
            let is_off = (self.rig.config.modal.count == Some(0)).then_some(key::modal::count.name);
            if let Some(key) = self.rig.own_modal_key().or(own_modes).or(is_off) {
                return Err(Error::new(format!("the rig sets {key}, which would hide the predictors"))
                    .help("remove it from the rig"));
            }
        }
        ensure!(
            options.measure_only || self.gain_ceiling().is_none_or(|gain| gain > 0.0),
            "the rig's control.gain caps every mode, and is not above zero"; "remove it from the rig"
        );
        Ok(())
    }
}
