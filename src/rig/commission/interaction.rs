//! The interaction matrix: from the rig's devices, from saved pokes, or as it was saved.

use std::path::{Path, PathBuf};

use strehl_hw::{FrameFormat, PixelType};

use super::pokes::{MATRIX, describe, read_modes};
use super::saved::SavedSlopes;
use super::{Calibrator, FileLayout, PokeMethod, PokeOptions};
use crate::calibrate::{Outcome, Patterns, Responses, transposed};
use crate::config::{Config, MirrorDriver};
use crate::error::{Result, ensure};
use crate::formats::shape_text;
use crate::pipeline::{ActuatorMap, Limits, MAX_ACTUATORS, Plan, Stamp};
use crate::rig::nominal_format;

pub const STILL_OLD: &str = "the control matrix is still the old one: run `strehl calibrate invert`";

#[derive(Default)]
pub struct InteractionOptions {
    pub source: InteractionSource,
    pub pokes: PokeOptions,
    pub layout: FileLayout,
}

#[derive(Default)]
pub enum InteractionSource {
    #[default]
    Devices,
    /// A saved matrix. A second measurement of it tells its noise.
    Matrix { file: PathBuf, repeat: Option<PathBuf> },
    /// Saved frames or slopes of pokes. Hadamard pokes may be of fewer actuators than they have patterns.
    Pokes { file: PathBuf, amplitude: f32, actuators: Option<usize> },
}

/// The sensor that saved slopes must be of, if the rig or its folder has one.
fn known_sensor(calibrator: &Calibrator, slopes: usize, path: &Path) -> Result<Option<Plan>> {
    let config = calibrator.config()?;
    let sites = config.sensor.subapertures.as_ref().or(config.sensor.pupils.as_ref());
    let frame = sites.map(|sites| Stamp::read(sites)).transpose()?.and_then(|stamp| stamp.frame);
    let stamped = frame.map(|[height, width]| FrameFormat { width, height, pixel: PixelType::F32 });
    let Some(format) = stamped.or(nominal_format(&config).ok()) else { return Ok(None) };
    if sites.is_none()
        && config.sensor.mask.is_none()
        && config.camera.driver.is_none_or(|driver| !driver.is_simulated())
    {
        return Ok(None);
    }
    let plan = calibrator.sensor(format)?;
    ensure!(
        plan.slopes() == slopes,
        "{} has {slopes} slopes, but this rig has {}",
        path.display(),
        plan.slopes()
    );
    Stamp::of_sensor(&plan.sensor().geometry).admit("the matrix", path)?;
    Ok(Some(plan))
}

fn judge(responses: Responses, sensor: Option<Plan>, limits: &Limits, file: &Path) -> Result<Outcome> {
    let geometry = sensor.as_ref().map(|plan| &*plan.sensor().geometry);
    let of_file = Stamp::read(file)?;
    let stamp = geometry.map_or(of_file.clone(), |geometry| Stamp {
        centroid: of_file.centroid,
        ..Stamp::of_sensor(geometry)
    });
    responses.outcome(geometry, limits.positions.as_deref(), stamp)
}

/// Refuses saved data of another number of actuators than the rig's mirror is known to have.
pub(super) fn check_actuators(config: &Config, actuators: usize) -> Result<()> {
    let stated = config.mirror.actuators.unwrap_or(actuators);
    ensure!(stated == actuators, "mirror.actuators is {stated}, but the file is of {actuators}");
    if config.mirror.driver == Some(MirrorDriver::Sim) {
        let simulated = config.sim.layout()?.positions.len();
        ensure!(
            simulated == actuators,
            "the simulated mirror has {simulated} actuators, but the file is of {actuators}"
        );
    }
    Ok(())
}

/// The limits, which say which actuators are driven and where they are. Saved data is not checked against
/// them.
fn mirror_of(calibrator: &Calibrator, actuators: usize) -> Result<Limits> {
    ensure!(actuators <= MAX_ACTUATORS, "there are {actuators} actuators, and the limit is {MAX_ACTUATORS}");
    let mut mirror = calibrator.rig.config.mirror.clone();
    check_actuators(&calibrator.rig.config, actuators)?;
    mirror.neighbour = None;
    Limits::load(&mirror, actuators, None)
}

impl InteractionOptions {
    pub(super) fn measure(&self, calibrator: &mut Calibrator) -> Result<Outcome> {
        calibrator.folder.claim([MATRIX])?;
        let mut outcome = match self.source {
            InteractionSource::Devices => self.pokes.measure(self.pokes.plan(calibrator)?, calibrator)?,
            InteractionSource::Matrix { ref file, ref repeat } => {
                self.of_matrix(file, repeat.as_deref(), calibrator)?
            }
            InteractionSource::Pokes { ref file, amplitude, actuators } => {
                self.of_pokes(file, amplitude, actuators, calibrator)?
            }
        };
        if outcome.is_good() && calibrator.file("control_matrix.fits").is_some() {
            outcome.notes.push(STILL_OLD.into());
        }
        Ok(outcome)
    }

    fn of_matrix(&self, path: &Path, repeat: Option<&Path>, calibrator: &Calibrator) -> Result<Outcome> {
        let first = self.layout.interaction(path)?;
        let (slopes, actuators) = (first.slopes, first.actuators);
        let read_repeat = |other: &Path| {
            let second = self.layout.interaction(other)?;
            let size = [second.slopes, second.actuators];
            ensure!(
                size == [slopes, actuators],
                "{} is {}, but {} is {slopes} x {actuators}",
                other.display(),
                shape_text(&size),
                path.display()
            );
            transposed(&second.values, actuators)
        };
        let (sensor, mut limits) =
            (known_sensor(calibrator, slopes, path)?, mirror_of(calibrator, actuators)?);
        limits.positions = self.layout.map()?.map(|map| map.positions()).or(limits.positions);
        let (values, repeat) =
            (transposed(&{ first }.values, actuators)?, repeat.map(read_repeat).transpose()?);
        judge(Responses::of_matrix(values, repeat, slopes, &vec![true; actuators]), sensor, &limits, path)
    }

    fn of_pokes(
        &self,
        path: &Path,
        amplitude: f32,
        actuators: Option<usize>,
        calibrator: &Calibrator,
    ) -> Result<Outcome> {
        let (mut saved, repeats) = (SavedSlopes::open(path, calibrator)?, self.pokes.repeats.unwrap_or(1));
        let (count, is_hadamard) =
            (saved.rows / (2 * repeats), self.pokes.method == Some(PokeMethod::Hadamard));
        let map = ActuatorMap::load(&calibrator.rig.config.mirror)?;
        let of_modes = self
            .pokes
            .modes
            .as_deref()
            .map(|modes| read_modes("--modes", modes, map.as_ref(), None))
            .transpose()?;
        let of_rig = calibrator.rig.config.mirror.actuators.or(map.map(|map| map.cells.len()));
        let actuators = actuators.or(of_modes.map(|modes| modes.1)).or(of_rig).unwrap_or(count.max(1));
        let limits = mirror_of(calibrator, actuators)?;
        let patterns = match &self.pokes.modes {
            Some(modes) => self.pokes.modal(modes, &limits)?,
            None if is_hadamard => Patterns::plain_hadamard(&vec![true; actuators])?,
            None => Patterns::single(&vec![true; actuators])?,
        };
        let needed = 2 * repeats * patterns.count();
        ensure!(
            saved.rows == needed,
            "{} has {} rows or frames, but {} {} patterns need {needed}", path.display(), saved.rows, patterns.count(), patterns.method();
            "each pattern needs a push and a pull for each of --repeats"
        );
        let centroid = saved.sensor.as_ref().and_then(|plan| Stamp::of_slopes(plan.sensor()).centroid);
        let (slopes, mut progress, mut read) = (saved.width, calibrator.operator.progress("reading"), 0);
        let sensor = saved
            .sensor
            .take()
            .map_or_else(|| known_sensor(calibrator, slopes, path), |plan| Ok(Some(plan)))?;
        let responses = Responses::of_pokes(&patterns, slopes, (amplitude, repeats), || {
            read += 1;
            progress(read, needed as u64);
            saved.next_row()
        })?;
        let mut outcome = judge(responses, sensor, &limits, path)?;
        outcome.stamp.centroid = centroid.or(outcome.stamp.centroid);
        describe(&mut outcome, &patterns, amplitude, repeats);
        Ok(outcome)
    }
}
