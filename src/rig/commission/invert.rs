//! The control matrix, from the folder's interaction matrix or from a file's.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use strehl_hw::{FrameFormat, PixelType};
use strehl_linalg::{Dense, product};

use super::interaction::check_actuators;
use super::pokes::{MATRIX, read_modes};
use super::waiting::wait_for;
use super::{Calibrator, FileLayout, StepReport};
use crate::calibrate::{
    Basis, Interaction, ModalControl, Outcome, ProgressReport, Recipe, Resemblance, check_room, examine,
    invert, transposed,
};
use crate::config::{CameraDriver, Config, SensorKind, Step, Values};
use crate::error::{About, Error, Result, ensure};
use crate::formats::{Draft, ImageWriter, Sample, refuse_existing, write_new};
use crate::pipeline::{
    ActuatorMap, Estimator, Geometry, Limits, MatrixLayout, Places, PlainMatrix, Stamp, load_values,
};
use crate::rig::nominal_format;
use crate::rig::simulated::sites_of;

/// docs/calibration.md describes the options, under the flags of the same names.
#[derive(Default)]
pub struct InvertOptions {
    /// An interaction matrix, in place of the folder's.
    pub matrix: Option<PathBuf>,
    pub modes: Option<u32>,
    pub ratio: Option<f64>,
    pub regularise: Option<f64>,
    pub basis: Option<BasisChoice>,
    /// A factor from 0 to 1 for each mode.
    pub gains: Option<Values>,
    pub remove_piston: bool,
    pub remove_waffle: bool,
    pub slave_unseen: Option<bool>,
    pub positions: Option<PathBuf>,
    pub layout: FileLayout,
}

/// The modes that are controlled.
pub enum BasisChoice {
    Singular,
    KarhunenLoeve,
    Zernike,
    /// A file of `[modes, actuators]`.
    File(PathBuf),
}

/// What is known of the rig that a matrix is for.
struct KnownRig {
    config: Config,
    geometry: Option<Geometry>,
    /// What the measurement found: the error of one element, and the actuators that showed no response.
    noise: Option<f64>,
    unseen: Vec<usize>,
    /// How many actuators the folder's own matrices are of.
    actuators: Option<usize>,
}

impl KnownRig {
    /// Takes the rig's sites, if it has any. If the rig does not say how large its frames are, the stamp of
    /// the file `matrix` does.
    fn of(config: Config, matrix: &Path) -> Result<Self> {
        let has_sites = config.sensor.has_sites();
        let is_drawn = !has_sites && config.camera.driver == Some(CameraDriver::Sim);
        let load = || {
            let stamped = Stamp::read(matrix)?.frame.map(|[height, width]| FrameFormat {
                width,
                height,
                pixel: PixelType::U16,
            });
            let format = nominal_format(&config).or_else(|error| stamped.ok_or(error))?;
            let drawn =
                is_drawn.then(|| config.sim.layout()).transpose()?.map(|layout| sites_of(layout.sites));
            Geometry::load(&config.sensor, format, config.camera.readout, drawn)
        };
        let geometry = (has_sites || is_drawn).then(load).transpose()?;
        Ok(Self { config, geometry, noise: None, unseen: Vec::new(), actuators: None })
    }
}

fn read_basis(path: &Path, actuators: usize, map: Option<&ActuatorMap>) -> Result<Dense> {
    let subject = format!("--basis ({})", path.display());
    ensure!(
        path.exists() || path.extension().is_some(),
        "{subject} is no basis";
        "give singular, kl, zernike or a file"
    );
    let modes = Dense::widen(&read_modes("--basis", path, map, Some(actuators))?.0, actuators);
    ensure!(
        modes.rows() <= actuators,
        "{subject} has {} modes, and the mirror only {actuators} actuators",
        modes.rows()
    );
    Ok(modes)
}

impl InvertOptions {
    fn recipe(
        &self,
        known: &KnownRig,
        limits: &Limits,
        is_for_folder: bool,
        has_places: bool,
    ) -> Result<Recipe> {
        let is_automatic = is_for_folder && self.modes.is_none() && has_places;
        let basis = match &self.basis {
            None if is_automatic => Basis::KarhunenLoeve,
            None | Some(BasisChoice::Singular) => Basis::Singular,
            Some(BasisChoice::KarhunenLoeve) => Basis::KarhunenLoeve,
            Some(BasisChoice::Zernike) => Basis::Zernike,
            Some(BasisChoice::File(path)) => {
                Basis::Given(read_basis(path, limits.flat.len(), limits.map.as_ref())?)
            }
        };
        Ok(self.recipe_for(basis, known.config.calibration.cutoff, is_automatic))
    }

    fn recipe_for(&self, basis: Basis, cutoff: f64, slaves_by_default: bool) -> Recipe {
        // A count of singular modes already truncates the inverse, so it needs no cutoff.
        let is_counted = self.modes.is_some() && matches!(basis, Basis::Singular);
        let needs_cut = !is_counted && self.ratio.is_none() && self.regularise.is_none();
        Recipe {
            basis,
            modes: self.modes.map(|modes| modes as usize),
            ratio: if needs_cut { cutoff } else { self.ratio.unwrap_or(0.0) },
            cut_at_noise: needs_cut,
            regularisation: self.regularise.unwrap_or(0.0),
            remove_piston: self.remove_piston,
            remove_waffle: self.remove_waffle,
            slave_unseen: self.slave_unseen.unwrap_or(slaves_by_default),
        }
    }

    /// The recipe for a rig that names its parts, and the basis if one is asked for.
    pub(super) fn recipe_of_parts(&self, cutoff: f64) -> Result<(Recipe, Option<Basis>)> {
        let is_file = matches!(self.basis, Some(BasisChoice::File(_)));
        ensure!(
            self.matrix.is_none() && self.positions.is_none() && !is_file,
            "a rig that names its parts inverts only its own folder's matrices, with no file of modes or positions";
            "`strehl calibrate interaction FILE --sensor NAME --mirror NAME` takes in a saved matrix"
        );
        let recipe = self.recipe_for(Basis::Singular, cutoff, self.modes.is_none());
        let basis = self.basis.as_ref().map(|basis| match basis {
            BasisChoice::KarhunenLoeve => Basis::KarhunenLoeve,
            BasisChoice::Zernike => Basis::Zernike,
            _ => Basis::Singular,
        });
        Ok((recipe, basis))
    }

    pub(super) fn factors(&self, modes: usize) -> Result<Vec<f64>> {
        let Some(values) = &self.gains else { return Ok(vec![1.0; modes]) };
        let help =
            format!("give one for each of the {modes} modes, from 0 to 1; control.gain multiplies them all");
        let factors = load_values("--gains", values, &[modes]).map_err(|error| error.help(&help))?;
        if let Some(mode) = factors.iter().position(|factor| !(0.0..=1.0).contains(factor)) {
            return Err(
                Error::new(format!("--gains gives mode {mode} the gain {}", factors[mode])).help(help)
            );
        }
        ensure!(factors.iter().any(|&factor| factor > 0.0), "--gains are all zero"; "{help}");
        Ok(factors.into_iter().map(f64::from).collect())
    }

    /// Returns the outcome without its arrays, and the control matrix in its factors. `sensed` is computed
    /// only for a folder, since nothing else needs it.
    fn invert(
        &self,
        path: &Path,
        mut known: KnownRig,
        is_for_folder: bool,
        (stop, report): (&AtomicBool, ProgressReport),
    ) -> Result<(Outcome, ModalControl)> {
        let (mirror, flags) = (&mut known.config.mirror, &self.layout);
        if flags.map()?.is_some() {
            mirror.map = flags.actuator_map.clone();
            mirror.numbering = flags.numbering;
            mirror.positions = None;
        }
        mirror.positions = self.positions.clone().or(mirror.positions.take());
        // The neighbour limit plays no part in an inversion. With it set, the limits could not be loaded for
        // a rig whose positions come from its devices.
        mirror.neighbour = None;
        let map = ActuatorMap::load(mirror)?;
        let stamp = |geometry| {
            Estimator::load(&known.config.sensor, geometry, true)
                .map(|estimator| Stamp::of_estimator(geometry, &estimator))
        };
        let rig = known.geometry.as_ref().map(stamp).transpose()?;
        if let Some(rig) = &rig {
            rig.admit("the interaction matrix", path)?;
        }
        let layout = MatrixLayout {
            transpose: flags.transpose.or(self.matrix.is_none().then_some(false)),
            slope_order: flags.slope_order,
            slope_mask: flags.slope_mask.as_deref(),
            map: map.as_ref(),
            slopes: known.geometry.as_ref().map(Geometry::slopes),
            actuators: None,
        };
        let subject = path.display().to_string();
        let PlainMatrix { values, slopes, actuators } = flags.read(layout, path)?;
        check_room(actuators, slopes)?;
        if actuators > slopes && layout.slopes.is_none() && layout.transpose.is_none() {
            tracing::warn!(
                "{subject} is read as {slopes} slopes x {actuators} actuators; if it is the other way round, add --transpose"
            );
        }
        check_actuators(&known.config, actuators).about(&subject)?;
        if let Some(of_folder) = known.actuators {
            ensure!(
                actuators == of_folder,
                "{subject} is of {actuators} actuators, but the folder's calibration is of {of_folder}";
                "if the mirror has changed, first run `strehl calibrate interaction` with this matrix"
            );
        }
        // The folder's own matrix has been judged already.
        let judge =
            |_| transposed(&values, actuators).map(|responses| examine(&responses, slopes).resemblance);
        let resemblance = self.matrix.as_ref().map(judge).transpose()?.unwrap_or(Resemblance::Responses);
        let limits = Limits::load(&known.config.mirror, actuators, None)?;
        let responses = Dense::widen(&values, actuators).transposed();
        let values = is_for_folder.then_some(values);
        // Raw pixels show an actuator in several places at once.
        let mapping = known.geometry.as_ref().filter(|geometry| geometry.kind() != SensorKind::Pixels);
        let estimate = |geometry| Places::estimate(&responses, geometry, &known.unseen);
        let places = limits.positions.as_deref().map(Places::given).or_else(|| mapping.map(estimate));
        let recipe = self.recipe(&known, &limits, is_for_folder, places.is_some())?;

        tracing::info!("inverting {slopes} slopes x {actuators} actuators");
        let (KnownRig { noise, unseen, .. }, Limits { dead, slaves, .. }) = (known, limits);
        // Any other basis takes about as long again as the decomposition, and a little more.
        let decompositions = if let Basis::Singular = recipe.basis { 1.0 } else { 2.3 };
        let known_places = places.clone();
        let work = move |responses| {
            invert(Interaction { responses, noise, unseen, dead, slaves, places: known_places }, &recipe)
        };
        let (modal, findings) = wait_for(responses, decompositions, work, stop, report).about(&subject)?;
        let factors = self.factors(findings.modes)?;
        let made_with = Stamp::read(path).about(&subject)?;
        let stamp = rig.map_or(made_with.clone(), |rig| Stamp {
            frame: rig.frame,
            geometry: rig.geometry,
            ..made_with
        });
        let mut outcome = findings.outcome(&modal, places.as_ref(), stamp.with_actuators(actuators));
        match (resemblance.doubt(), resemblance) {
            (Some(doubt), Resemblance::Noise) if is_for_folder => outcome.faults.push(doubt.into()),
            // A file of its own comes into force only if a rig names it, and may be wanted for its arithmetic alone.
            (Some(doubt), Resemblance::Noise) => {
                tracing::warn!("{subject}: {doubt}");
                outcome.notes.push("the matrix looks like noise: do not close a loop on the result".into());
            }
            (doubt, _) => outcome.notes.extend(doubt.map(String::from)),
        }
        let sense =
            |values: Vec<f32>| product(modal.projector.view(), Dense::widen(&values, actuators).view());
        let sensed = values.map_or(Dense::zeros(0, actuators), sense);
        Ok((outcome, ModalControl { modal, sensed, factors }))
    }

    pub(super) fn measure(&self, calibrator: &mut Calibrator) -> Result<Outcome> {
        let path = self.matrix.as_ref().or(calibrator.file(MATRIX)).cloned().ok_or_else(|| {
            Error::new(format!("{} has no interaction matrix", calibrator.folder.path().display()))
                .help("measure one with `strehl calibrate interaction`, or name a file")
        })?;
        calibrator.folder.claim(ModalControl::FILES)?;
        let measured = |key| calibrator.figure(Step::Interaction, key).filter(|_| self.matrix.is_none());
        let known = KnownRig {
            noise: measured("noise").and_then(|noise| noise.as_f64()),
            unseen: measured("dead_actuators")
                .and_then(|dead| serde_json::from_value(dead.clone()).ok())
                .unwrap_or_default(),
            actuators: [Step::Interaction, Step::Invert]
                .into_iter()
                .find_map(|step| calibrator.figure(step, "actuators")?.as_u64())
                .map(|actuators| actuators as usize),
            ..KnownRig::of(calibrator.config()?, &path)?
        };
        let (mut outcome, control) = self.invert(
            &path,
            known,
            true,
            (&*calibrator.operator.stop_flag()?, &mut calibrator.operator.progress("inverting")),
        )?;
        outcome.arrays = control.gain_arrays().into_iter().chain(control.mode_arrays()).collect();
        Ok(outcome)
    }

    /// Inverts the matrix in `path` into a file of its own, with its picture beside it.
    pub fn to_file(
        &self,
        path: &Path,
        out: &Path,
        config: Config,
        report: ProgressReport,
    ) -> Result<StepReport> {
        refuse_existing(out)?;
        let (outcome, ModalControl { modal, factors, .. }) =
            self.invert(path, KnownRig::of(config, path)?, false, (&AtomicBool::new(false), report))?;
        let (draft, file) = Draft::create(out)?;
        let write = || {
            let mut writer = ImageWriter::new(file, Sample::F32, &[modal.projector.columns()])?;
            writer.append(&modal.control(&factors))?;
            writer.checkpoint()
        };
        write().about(out.display())?;
        outcome.stamp.write(draft.temporary())?;
        draft.publish()?;

        let numbered = (2..).map(|number| out.with_extension(format!("{number}.html")));
        let mut names = [out.with_extension("html")].into_iter().chain(numbered);
        let picture = names.find(|name| refuse_existing(name).is_ok()).unwrap_or_default();
        write_new(&picture, outcome.page().as_bytes())?;
        Ok(StepReport::new(outcome, picture))
    }
}
