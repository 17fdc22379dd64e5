//! `strehl calibrate interaction`

use std::path::{Path, PathBuf};

use strehl_hw::{FrameFormat, PixelType};

use super::pokes::{MATRIX, Method, Pokes, describe, read_modes};
use super::saved::Slopes;
use super::{Place, Station, conduct, count};
use crate::calibrate::{Outcome, Patterns, Responses, transposed};
use crate::cli::layout::LayoutOptions;
use crate::cli::{Exit, Terminal};
use crate::error::{Result, ensure};
use crate::formats::shape_text;
use crate::pipeline::{ActuatorMap, Limits, Plan, Stamp};
use crate::rig::nominal_format;

const MAX_ACTUATORS: usize = 65_536;

/// Measure how the slopes answer each actuator, or judge saved pokes or a saved matrix
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  strehl calibrate interaction --config rig.toml\n  \
    strehl calibrate interaction --config rig.toml --method hadamard --amplitude 0.02\n  \
    strehl calibrate interaction --pokes frames.fits --amplitude 0.05 --out calibration\n  \
    strehl calibrate interaction matrix.fits --out calibration")]
pub struct Interaction {
    /// A saved matrix of [slopes, actuators], to judge and to keep
    #[arg(conflicts_with_all = ["saved", "Pokes"])]
    matrix: Option<PathBuf>,
    /// A second measurement of MATRIX, which tells its noise
    #[arg(long, value_name = "FILE", requires = "matrix")]
    repeat: Option<PathBuf>,
    /// Saved frames or slopes: a push and then its pull, --repeats times, for each pattern in turn
    #[arg(long = "pokes", value_name = "FILE", requires = "amplitude", conflicts_with_all = ["frames", "settle"])]
    saved: Option<PathBuf>,
    /// How many actuators saved Hadamard pokes are of [default: as many as there are patterns]
    #[arg(long, value_name = "N", value_parser = count, requires = "saved")]
    actuators: Option<usize>,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    pokes: Pokes,
    #[command(flatten)]
    layout: LayoutOptions,
}

/// The sensor that saved slopes must be of, if the rig or its folder has one.
fn known_sensor(station: &Station, slopes: usize, path: &Path) -> Result<Option<Plan>> {
    let config = station.config()?;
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
    let plan = station.sensor(format)?;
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
    let stamp = geometry.map_or_else(|| Stamp::read(file), |geometry| Ok(Stamp::of_sensor(geometry)))?;
    responses.outcome(geometry, limits.positions.as_deref(), stamp)
}

/// Which actuators are driven, and where they are. Saved data meets no limit.
fn mirror_of(station: &Station, actuators: usize) -> Result<Limits> {
    ensure!(actuators <= MAX_ACTUATORS, "there are {actuators} actuators, and the limit is {MAX_ACTUATORS}");
    let mut mirror = station.stated.config.mirror.clone();
    let stated = mirror.actuators.unwrap_or(actuators);
    ensure!(stated == actuators, "mirror.actuators is {stated}, but the file is of {actuators}");
    mirror.neighbour = None;
    Limits::load(&mirror, actuators, None)
}

impl Interaction {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        conduct(&self.place, terminal, |station| {
            station.folder.claim([MATRIX])?;
            let mut outcome = match (&self.matrix, &self.saved, self.pokes.amplitude) {
                (Some(path), ..) => self.of_matrix(path, station)?,
                (_, Some(path), Some(amplitude)) => self.of_pokes(path, amplitude, station)?,
                _ => self.pokes.measure(self.pokes.plan(station)?, station)?,
            };
            if outcome.is_good() && station.file("control_matrix.fits").is_some() {
                outcome
                    .notes
                    .push("the control matrix is still the old one: run `strehl calibrate invert`".into());
            }
            Ok(outcome)
        })
    }

    fn of_matrix(&self, path: &Path, station: &Station) -> Result<Outcome> {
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
        let (sensor, mut limits) = (known_sensor(station, slopes, path)?, mirror_of(station, actuators)?);
        limits.positions = self.layout.map()?.map(|map| map.positions()).or(limits.positions);
        let (values, repeat) =
            (transposed(&{ first }.values, actuators)?, self.repeat.as_deref().map(read_repeat).transpose()?);
        judge(Responses::of_matrix(values, repeat, slopes, &vec![true; actuators]), sensor, &limits, path)
    }

    fn of_pokes(&self, path: &Path, amplitude: f32, station: &Station) -> Result<Outcome> {
        let (mut saved, repeats) = (Slopes::open(path, station)?, self.pokes.repeats.unwrap_or(1));
        let (count, is_hadamard) = (saved.rows / (2 * repeats), self.pokes.method == Some(Method::Hadamard));
        let map = ActuatorMap::load(&station.stated.config.mirror)?;
        let of_modes = self
            .pokes
            .modes
            .as_deref()
            .map(|modes| read_modes("--modes", modes, map.as_ref(), None))
            .transpose()?;
        let of_rig = station.stated.config.mirror.actuators.or(map.map(|map| map.cells.len()));
        let actuators = self.actuators.or(of_modes.map(|modes| modes.1)).or(of_rig).unwrap_or(count.max(1));
        let limits = mirror_of(station, actuators)?;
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
        let (slopes, mut progress, mut read) = (saved.width, station.terminal.progress("reading"), 0);
        let sensor =
            saved.sensor.take().map_or_else(|| known_sensor(station, slopes, path), |plan| Ok(Some(plan)))?;
        let responses = Responses::of_pokes(&patterns, slopes, (amplitude, repeats), || {
            read += 1;
            progress(read, needed as u64);
            saved.next_row()
        })?;
        let mut outcome = judge(responses, sensor, &limits, path)?;
        describe(&mut outcome, &patterns, amplitude, repeats);
        Ok(outcome)
    }
}
