//! Commissioning: the steps of a calibration, on a rig's devices or on saved files.
//!
//! `calibrate` has the arithmetic. This folder finds each step its frames and its files, and keeps its result.
//! A step is a structure of options, whose `Default` is what the whole series uses, with a method
//! `measure(&self, &mut Calibrator) -> Result<Outcome>`.

mod borrowed_loop;
mod check;
mod equipment;
mod hardware;
mod inputs;
mod interaction;
mod invert;
mod latency;
mod layout;
mod operator;
mod parts;
mod pixels;
mod pokes;
mod reference;
mod report;
mod saved;
mod scene;
mod series;
mod sites;
mod through_loop;
mod tune;
mod tuned_loop;
mod waiting;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use equipment::Equipment;
pub use inputs::FrameChoice;
pub use interaction::{InteractionOptions, InteractionSource};
pub use invert::{BasisChoice, InvertOptions};
pub use latency::LatencyOptions;
pub use layout::FileLayout;
pub use operator::{Lighting, Operator, Unattended};
pub use parts::PartChoice;
pub(super) use pokes::read_modes;
pub use pokes::{PokeMethod, PokeOptions};
pub use report::{CalibrationReport, StepReport};
pub use sites::SensorImage;
use through_loop::ThroughLoop;
pub use tune::{OwnLoop, TuneOptions};

use super::{Drivers, Loop};
use crate::calibrate::{Folder, Outcome, pupils, spots};
use crate::config::{Config, Key, Rig, Settings, Step};
use crate::error::{Error, ErrorKind, Result};

/// One step of a calibration, with its options. Tuning has methods of its own, since it needs a loop.
pub enum StepRequest {
    Dark(FrameChoice),
    FlatField(FrameChoice),
    Spots(SensorImage, spots::SpotHints),
    Pupils(SensorImage, pupils::PupilHints),
    /// The scene, from these saved frames or else from the camera.
    Scene(Option<PathBuf>),
    Reference(FrameChoice),
    Latency(LatencyOptions),
    Interaction(InteractionOptions),
    Invert(InvertOptions),
    Check,
}

impl StepRequest {
    fn measure(&self, calibrator: &mut Calibrator) -> Result<Outcome> {
        match self {
            Self::Check => check::measure(calibrator),
            Self::Dark(frames) => pixels::dark(calibrator, frames),
            Self::FlatField(frames) => pixels::flat_field(calibrator, frames),
            Self::Spots(image, hints) => {
                image.measure(calibrator, *hints != Default::default(), |view| view.find_spots(hints))
            }
            Self::Pupils(image, hints) => {
                image.measure(calibrator, *hints != Default::default(), |view| view.find_pupils(hints))
            }
            Self::Scene(file) => scene::measure(calibrator, file.as_deref()),
            Self::Reference(frames) => reference::measure(calibrator, frames),
            Self::Latency(options) => options.measure(calibrator),
            Self::Interaction(options) => options.measure(calibrator),
            Self::Invert(options) => options.measure(calibrator),
        }
    }

    /// Whether the step needs the camera, which a running loop would have.
    pub fn needs_devices(&self) -> bool {
        match self {
            Self::Dark(frames) | Self::FlatField(frames) | Self::Reference(frames) => frames.file.is_none(),
            Self::Spots(source, _) | Self::Pupils(source, _) => source.image.is_none(),
            Self::Scene(file) => file.is_none(),
            Self::Latency(options) => options.saved.is_none(),
            Self::Interaction(options) => matches!(options.source, InteractionSource::Devices),
            Self::Invert(_) => false,
            Self::Check => true,
        }
    }
}

/// Calibrates a rig, as `strehl calibrate` does.
///
/// It locks the calibration folder, and opens the rig's devices once a step needs them. Each of its methods
/// makes one revision of the folder at most, and parks any mirror that it has opened before it returns. A step
/// that has measured something unfit for use is no error: its [`StepReport`] has the faults, and the folder stays as it was.
pub struct Calibrator<'a> {
    rig: Rig,
    folder: Folder,
    drivers: &'a Drivers,
    operator: &'a dyn Operator,
    equipment: Option<Box<dyn Equipment + 'a>>,
    through: Option<ThroughLoop<'a>>,
    /// The operator's flag, once devices have been opened.
    stop: Arc<AtomicBool>,
    /// The sensor and the mirror that the steps are confined to, in a rig that names its parts.
    only: [Option<usize>; 2],
    /// The mirrors that are held flat while one pair of such a rig is calibrated, each as a rig with one of each.
    other_mirrors: Vec<Config>,
    /// The live values of such a pair that are saved in the whole rig's folder, and that no step has replaced yet.
    saved_in_rig: Vec<(&'static Key, toml::Value)>,
    /// Whether any mirror of such a rig has its flat from a running loop.
    any_flat_is_adopted: bool,
    /// Whether the pair's sensor is another than the leading one, and so need not see the whole mirror.
    is_further_sensor: bool,
}

impl<'a> Calibrator<'a> {
    /// Locks `folder`, or else the rig's own calibration folder. No device is opened yet.
    pub fn open(
        rig: &Rig,
        folder: Option<&Path>,
        drivers: &'a Drivers,
        operator: &'a dyn Operator,
    ) -> Result<Self> {
        let path = folder.or(rig.folder.as_deref()).ok_or_else(|| {
            Error::new("the rig has no calibration folder").help("name one, or set calibration.folder")
        })?;
        let folder = Folder::open(path)?;
        Ok(Self {
            rig: rig.clone(),
            folder,
            drivers,
            operator,
            equipment: None,
            through: None,
            stop: Arc::default(),
            only: [None; 2],
            other_mirrors: Vec::new(),
            saved_in_rig: Vec::new(),
            any_flat_is_adopted: false,
            is_further_sensor: false,
        })
    }

    /// Runs the series from the dark to the control matrix, and keeps it as one revision.
    pub fn run_all(self) -> Result<CalibrationReport> {
        self.run_series(&PokeOptions::default())
    }

    /// Runs one step on the rig's devices, with its default options.
    ///
    /// [`Step::Tune`] starts a loop of its own, which only a simulated rig may. For a real one, start the loop
    /// and call [`tune`](Self::tune).
    pub fn run(self, step: Step) -> Result<CalibrationReport> {
        let request = match step {
            Step::Dark => StepRequest::Dark(Default::default()),
            Step::FlatField => StepRequest::FlatField(Default::default()),
            Step::Spots => StepRequest::Spots(Default::default(), Default::default()),
            Step::Pupils => StepRequest::Pupils(Default::default(), Default::default()),
            Step::Scene => StepRequest::Scene(None),
            Step::Reference => StepRequest::Reference(Default::default()),
            Step::Latency => StepRequest::Latency(Default::default()),
            Step::Interaction => StepRequest::Interaction(Default::default()),
            Step::Invert => StepRequest::Invert(Default::default()),
            Step::Check => StepRequest::Check,
            Step::Save => {
                return Err(
                    Error::new("only a loop can save its live values").help("send it `Request::Save`")
                );
            }
            Step::Tune if let Some(running) = self.through.as_ref().map(|through| through.running) => {
                return self.tune(running);
            }
            Step::Tune => {
                let own = OwnLoop { lockstep: self.rig.config.is_simulated(), closed: false };
                return self.tune_own_loop(own, &TuneOptions::default(), || Ok(|_| Ok(())));
            }
        };
        self.carry_out(&request)
    }

    /// Measures a closed loop's rejection and delay, and gives each mode its best gain, both in the loop and in
    /// the folder. The loop stays closed.
    pub fn tune(self, running: &Loop) -> Result<CalibrationReport> {
        self.tune_with(running, &TuneOptions::default())
    }

    /// Goes back to the folder's previous revision.
    pub fn undo(mut self) -> Result<CalibrationReport> {
        self.folder.undo()?;
        self.undo_parts()?;
        Ok(self.report(Vec::new(), Vec::new()))
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn carry_out(self, request: &StepRequest) -> Result<CalibrationReport> {
        if self.rig.config.has_parts() {
            return self.carry_out_on_parts(request);
        }
        if let (StepRequest::Interaction(options), Some(_)) = (request, &self.through) {
            return self.renew_matrices(options);
        }
        self.run_step(|calibrator| request.measure(calibrator))
    }

    /// Runs one step, and keeps its result if that is good.
    fn run_step(mut self, step: impl FnOnce(&mut Self) -> Result<Outcome>) -> Result<CalibrationReport> {
        let outcome = step(&mut self);
        let outcome = self.release_after(outcome)?;
        let step = self.keep(outcome)?;
        self.conclude(vec![step])
    }

    /// Commits the steps if they are all good, and gives their results to the loop that they were measured through.
    fn conclude(mut self, mut steps: Vec<StepReport>) -> Result<CalibrationReport> {
        if steps.iter().all(|step| step.is_good() && step.step != Step::Check) {
            self.folder.commit()?;
        }
        steps.last_mut().map_or(Ok(()), |last| self.hand_over(Settings::new(), last))?;
        Ok(self.report(steps, Vec::new()))
    }

    /// Stages a good outcome, and sets a bad one aside.
    fn keep(&mut self, mut outcome: Outcome) -> Result<StepReport> {
        self.check_interrupt()?;
        let home = if outcome.is_good() && outcome.step != Step::Check {
            self.note_results(&outcome);
            let when = if self.through.is_some() { " at the next start" } else { "" };
            for key in outcome.keys().collect::<Vec<_>>() {
                outcome.notes.extend(self.rig.shadow(key).map(|stated| {
                    format!("the rig sets {stated}, so the {key} found here is not used{when}; remove it from the rig to use this one")
                }));
            }
            if outcome.step == Step::Reference && self.has_found_sites() {
                outcome.notes.extend(self.stage_live_values()?);
            }
            let saved = self.saved_keys();
            self.folder.stage(&outcome)?;
            // Filters hold only as a whole, so what was saved of them goes with them.
            if self.uses_predictors() && !self.folder.calibration.has_predictors() {
                tuned_loop::predictors_keys().for_each(|key| self.folder.drop_saved(key));
            }
            self.saved_in_rig.retain(|(key, _)| !outcome.outdates(key.plain()));
            let kept = self.saved_keys();
            let dropped: Vec<_> = saved.into_iter().filter(|key| !kept.contains(key)).collect();
            if !dropped.is_empty() {
                outcome.notes.push(format!("this takes the place of the saved {}", dropped.join(", ")));
            }
            self.folder.path().into()
        } else {
            self.folder.set_aside(&outcome)?
        };
        let picture = home.join(outcome.picture_name());
        Ok(StepReport::new(outcome, picture))
    }

    fn report(&self, steps: Vec<StepReport>, skipped: Vec<(Step, String)>) -> CalibrationReport {
        let (calibration, place) = (self.folder.committed(), |path: &Path| path.canonicalize().ok());
        CalibrationReport {
            steps,
            skipped,
            folder: self.folder.path().into(),
            revision: calibration.revision,
            is_updated: self.folder.is_updated(),
            stale: calibration.stale.clone(),
            renewal: calibration.renewal(),
            is_not_the_rigs: self.rig.origin.is_some()
                && self.rig.folder.as_deref().and_then(place) != place(self.folder.path()),
        }
    }

    /// Parks the mirror, and closes the devices.
    fn release(&mut self) -> Result<()> {
        self.equipment.take().map_or(Ok(()), |mut equipment| equipment.rest())
    }

    /// Releases the devices at the end of some work. If both the work and the parking fail, the error tells
    /// of both.
    fn release_after<T>(&mut self, work: Result<T>) -> Result<T> {
        match (work, self.release()) {
            (Err(error), Err(parking)) => {
                let message = format!("{}; then {}", error.message, parking.message);
                Err(Error { kind: parking.kind, message, help: parking.help.or(error.help) })
            }
            (Err(_), Ok(())) if self.check_interrupt().is_err() => Err(Error::of(
                ErrorKind::Interrupted,
                "interrupted: the mirror is at rest, and the calibration is as it was",
            )),
            (work, parking) => parking.and(work),
        }
    }
}
