//! `strehl calibrate invert`

use std::path::{Path, PathBuf};

use serde_json::json;
use strehl_hw::{FrameFormat, PixelType};
use strehl_linalg::{Dense, product};

use super::pokes::read_modes;
use super::{Place, Station, conduct, describe_with_picture};
use crate::calibrate::{Basis, Interaction, ModalControl, Outcome, Places, Recipe, check_room, invert};
use crate::cli::layout::LayoutOptions;
use crate::cli::terminal::fields;
use crate::cli::{Exit, Terminal};
use crate::config::{CameraDriver, Config, SensorKind, Step, Values};
use crate::error::{About, Error, Result, ensure};
use crate::formats::{Draft, ImageWriter, Sample, refuse_existing, write_new};
use crate::pipeline::{ActuatorMap, Geometry, Limits, MatrixLayout, PlainMatrix, Role, Stamp, load_values};
use crate::rig::nominal_format;

const INTERACTION: &str = "interaction_matrix.fits";

/// Turn an interaction matrix into a control matrix
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  strehl calibrate invert --config rig.toml\n  \
    strehl calibrate invert interaction.fits --modes 200 --out control.fits\n  \
    strehl calibrate invert --config rig.toml --basis zernike --modes 35 --gains gains.csv",
    mut_arg("out", |out| out.value_name("PATH").help(
        "With MATRIX, the new file for the control matrix. Without, the calibration folder in place of the rig's"
    ))
)]
pub struct Command {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    step: Invert,
}

#[derive(clap::Args, Default)]
pub struct Invert {
    /// A file of [slopes, actuators], or a cube with a plane for each actuator, in place of the folder's
    matrix: Option<PathBuf>,
    /// How many modes to control. Alone, it gives the plain truncated pseudo-inverse
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Method")]
    modes: Option<u32>,
    /// Drop singular values under this fraction of the largest [default: calibration.cutoff, or the noise]
    #[arg(long, value_name = "FRACTION", value_parser = fraction, help_heading = "Method")]
    ratio: Option<f64>,
    /// Least squares that halves a mode whose singular value is this fraction of the largest
    #[arg(long, alias = "regularize", value_name = "FRACTION", value_parser = fraction, help_heading = "Method")]
    regularise: Option<f64>,
    /// singular, kl, zernike, or a file of [modes, actuators] [default: kl for a folder without --modes, else singular]
    #[arg(long, value_name = "NAME|FILE", help_heading = "Method")]
    basis: Option<PathBuf>,
    /// A factor from 0 to 1 for each mode: a file, or a list such as 0,0,1,1
    #[arg(long, value_name = "FILE|LIST", help_heading = "Method")]
    gains: Option<String>,
    /// Keep the sum of the commands at zero
    #[arg(long, help_heading = "Method")]
    remove_piston: bool,
    /// Keep the chequerboard out of the commands
    #[arg(long, help_heading = "Method")]
    remove_waffle: bool,
    /// Let actuators that the sensor does not see follow their neighbours [default: for a folder without --modes]
    #[arg(long, help_heading = "Method")]
    slave: bool,
    /// Leave them at the flat
    #[arg(long, conflicts_with = "slave", help_heading = "Method")]
    no_slave: bool,
    /// Where the actuators are: a file of [actuators, 2], in place of mirror.positions
    #[arg(long, value_name = "FILE", help_heading = "Method")]
    positions: Option<PathBuf>,
    #[command(flatten)]
    layout: LayoutOptions,
}

/// What is known of the rig that a matrix is for.
struct Known {
    config: Config,
    geometry: Option<Geometry>,
    /// From the measurement: the error of an element, and the actuators that showed nothing.
    noise: Option<f64>,
    unseen: Vec<usize>,
}

impl Known {
    /// The sites are the rig's, if it has any. `matrix` may have to say how large the frames are.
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
            let drawn = is_drawn
                .then(|| config.sim.layout())
                .transpose()?
                .map(|layout| crate::rig::sites_of(layout.sites));
            Geometry::load(&config.sensor, format, config.camera.readout, drawn)
        };
        let geometry = (has_sites || is_drawn).then(load).transpose()?;
        Ok(Self { config, geometry, noise: None, unseen: Vec::new() })
    }
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..1.0).contains(value))
        .ok_or("give a fraction from 0 to under 1, such as 0.03")
}

fn read_basis(path: &Path, actuators: usize, map: Option<&ActuatorMap>) -> Result<Dense> {
    let subject = format!("--basis ({})", path.display());
    ensure!(path.exists() || path.extension().is_some(), "{subject} is no basis"; "give singular, kl, zernike or a file");
    let modes = Dense::widen(&read_modes("--basis", path, map, Some(actuators))?.0, actuators);
    ensure!(
        modes.rows() <= actuators,
        "{subject} has {} modes, and the mirror only {actuators} actuators",
        modes.rows()
    );
    Ok(modes)
}

impl Invert {
    fn recipe(
        &self,
        known: &Known,
        limits: &Limits,
        is_for_folder: bool,
        has_places: bool,
    ) -> Result<Recipe> {
        let is_automatic = is_for_folder && self.modes.is_none() && has_places;
        let basis = match self.basis.as_deref().map(|path| (path, path.to_str())) {
            None if is_automatic => Basis::KarhunenLoeve,
            None | Some((_, Some("singular" | "svd"))) => Basis::Singular,
            Some((_, Some("kl"))) => Basis::KarhunenLoeve,
            Some((_, Some("zernike"))) => Basis::Zernike,
            Some((path, _)) => Basis::Given(read_basis(path, limits.flat.len(), limits.map.as_ref())?),
        };
        // A count of singular modes is a cut of its own.
        let is_counted = self.modes.is_some() && matches!(basis, Basis::Singular);
        let needs_cut = !is_counted && self.ratio.is_none() && self.regularise.is_none();
        Ok(Recipe {
            basis,
            modes: self.modes.map(|modes| modes as usize),
            ratio: if needs_cut { known.config.calibration.cutoff } else { self.ratio.unwrap_or(0.0) },
            cut_at_noise: needs_cut,
            regularisation: self.regularise.unwrap_or(0.0),
            remove_piston: self.remove_piston,
            remove_waffle: self.remove_waffle,
            slave_unseen: self.slave || is_automatic && !self.no_slave,
        })
    }

    fn factors(&self, modes: usize) -> Result<Vec<f64>> {
        let Some(text) = &self.gains else { return Ok(vec![1.0; modes]) };
        let values = match text.split(',').map(|word| word.trim().parse()).collect::<Result<Vec<f64>, _>>() {
            Ok(list) if list.len() == 1 => Values::Uniform(list[0]),
            Ok(list) => Values::List(list),
            Err(_) => Values::File(text.into()),
        };
        let help =
            format!("give one for each of the {modes} modes, from 0 to 1; control.gain multiplies them all");
        let factors = load_values("--gains", &values, &[modes]).map_err(|error| error.help(&help))?;
        if let Some(mode) = factors.iter().position(|factor| !(0.0..=1.0).contains(factor)) {
            return Err(
                Error::new(format!("--gains gives mode {mode} the gain {}", factors[mode])).help(help)
            );
        }
        ensure!(factors.iter().any(|&factor| factor > 0.0), "--gains are all zero"; "{help}");
        Ok(factors.into_iter().map(f64::from).collect())
    }

    /// The outcome without its arrays, and the matrix in its factors. Only a folder needs `sensed`.
    fn invert(&self, path: &Path, mut known: Known, is_for_folder: bool) -> Result<(Outcome, ModalControl)> {
        let (mirror, flags) = (&mut known.config.mirror, &self.layout);
        if flags.map()?.is_some() {
            (mirror.map, mirror.numbering, mirror.positions) =
                (flags.actuator_map.clone(), flags.numbering, None);
        }
        mirror.positions = self.positions.clone().or(mirror.positions.take());
        // It bears on no inversion, and a rig whose devices give the positions could not be read with it.
        mirror.neighbour = None;
        let map = ActuatorMap::load(mirror)?;
        let rig = known.geometry.as_ref().map(Stamp::of_sensor);
        rig.iter().try_for_each(|rig| rig.admit("the interaction matrix", path))?;
        let layout = MatrixLayout {
            transpose: flags.transpose.or(self.matrix.is_none().then_some(false)),
            slope_order: flags.slope_order,
            slope_mask: flags.slope_mask.as_deref(),
            map: map.as_ref(),
            slopes: known.geometry.as_ref().map(Geometry::slopes),
            actuators: None,
        };
        let subject = path.display().to_string();
        let PlainMatrix { values, slopes, actuators } = layout.read(Role::Interaction, path, &subject)?;
        check_room(actuators, slopes)?;
        if actuators > slopes && layout.slopes.is_none() && layout.transpose.is_none() {
            tracing::warn!(
                "{subject} is read as {slopes} slopes x {actuators} actuators; if it is the other way round, add --transpose"
            );
        }
        let limits = Limits::load(&known.config.mirror, actuators, None)?;
        let responses = Dense::widen(&values, actuators).transposed();
        let values = is_for_folder.then_some(values);
        // Raw pixels show an actuator in several places at once.
        let mapping = known.geometry.as_ref().filter(|geometry| geometry.kind() != SensorKind::Pixels);
        let estimate = |geometry| Places::estimate(&responses, geometry, &known.unseen);
        let places = limits.positions.as_deref().map(Places::given).or_else(|| mapping.map(estimate));
        let recipe = self.recipe(&known, &limits, is_for_folder, places.is_some())?;

        tracing::info!("inverting {slopes} slopes x {actuators} actuators");
        let (Known { noise, unseen, .. }, Limits { dead, slaves, .. }) = (known, limits);
        let interaction = Interaction { responses, noise, unseen, dead, slaves, places: places.clone() };
        let (modal, findings) = invert(interaction, &recipe).about(&subject)?;
        let factors = self.factors(findings.modes)?;
        let made_with = Stamp::read(path).about(&subject)?;
        let stamp = rig.map_or(made_with.clone(), |rig| Stamp {
            frame: rig.frame,
            geometry: rig.geometry,
            ..made_with
        });
        let outcome = findings.outcome(&modal, places.as_ref(), stamp.with_actuators(actuators));
        let sense =
            |values: Vec<f32>| product(modal.projector.view(), Dense::widen(&values, actuators).view());
        let sensed = values.map_or(Dense::zeros(0, actuators), sense);
        Ok((outcome, ModalControl { modal, sensed, factors }))
    }

    pub fn measure(&self, station: &mut Station) -> Result<Outcome> {
        let path = self.matrix.as_ref().or(station.file(INTERACTION)).cloned().ok_or_else(|| {
            Error::new(format!("{} has no interaction matrix", station.folder.path().display()))
                .help("measure one with `strehl calibrate interaction`, or name a file")
        })?;
        station.folder.claim(ModalControl::FILES)?;
        let measured = |key| station.figure(Step::Interaction, key).filter(|_| self.matrix.is_none());
        let known = Known {
            noise: measured("noise").and_then(|noise| noise.as_f64()),
            unseen: measured("dead_actuators")
                .and_then(|dead| serde_json::from_value(dead.clone()).ok())
                .unwrap_or_default(),
            ..Known::of(station.config()?, &path)?
        };
        let (mut outcome, control) = self.invert(&path, known, true)?;
        outcome.arrays = control.gain_arrays().into_iter().chain(control.mode_arrays()).collect();
        Ok(outcome)
    }

    /// Writes the control matrix to a file of its own, with its picture beside it.
    fn to_file(&self, path: &Path, out: &Path, place: &Place, terminal: &Terminal) -> Result<Exit> {
        refuse_existing(out)?;
        let has_rig = place.rig.origin().is_ok();
        let config = if has_rig {
            place.rig.load()?
        } else {
            Config::default().with(&place.rig.overrides.settings())?
        };
        let (outcome, ModalControl { modal, factors, .. }) =
            self.invert(path, Known::of(config, path)?, false)?;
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
        let (mut json, text) = describe_with_picture(&outcome, &picture);
        json.insert("out".into(), json!(out.to_string_lossy()));
        terminal.result(&json, text + &fields([("written", out.display().to_string())]))?;
        Ok(Exit::failed_if(!outcome.is_good()))
    }
}

impl Command {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        match (&self.step.matrix, &self.place.out) {
            (Some(matrix), Some(out)) => self.step.to_file(matrix, out, &self.place, terminal),
            (Some(_), None) if self.place.rig.config.is_none() => {
                Err(Error::new("there is nowhere to put the result")
                    .help("add --out FILE, or --config FILE to update a rig's calibration"))
            }
            _ => conduct(&self.place, terminal, |station| self.step.measure(station)),
        }
    }
}
