//! The interaction matrix from the rig's own devices: which pokes, how large and how long.

use std::path::{Path, PathBuf};

use super::{Station, amplitude, count};
use crate::calibrate::{
    Choice, Effort, Latency, Meter, Outcome, Patterns, Probe, Responses, Stepper, ceiling, room,
};
use crate::config::{Step, Values};
use crate::error::{About, Error, Result, ensure};
use crate::formats::{ImageReader, shape_text};
use crate::pipeline::{ActuatorMap, Limits, Stamp, load_values};

pub const MATRIX: &str = "interaction_matrix.fits";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Method {
    /// One actuator at a time
    PushPull,
    /// All actuators at once, for much less noise in the same time
    Hadamard,
    /// The shapes of --modes
    Modal,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Pokes")]
pub struct Pokes {
    /// [default: push-pull, or hadamard where single pokes show faintly]
    #[arg(long)]
    pub method: Option<Method>,
    /// The shapes of modal pokes, as [modes, actuators]
    #[arg(long, value_name = "FILE", required_if_eq("method", "modal"))]
    pub modes: Option<PathBuf>,
    /// The largest move of an actuator from the flat [default: calibration.poke, or as large as stays linear]
    #[arg(long, value_name = "SIZE", value_parser = amplitude)]
    pub amplitude: Option<f32>,
    /// Frames to average at each push and pull [default: as the noise calls for, up to 32]
    #[arg(long, value_name = "N", value_parser = count)]
    frames: Option<usize>,
    /// Pairs of a push and a pull for each pattern [default: 2, and 1 in a saved file]
    #[arg(long, value_name = "N", value_parser = count)]
    pub repeats: Option<usize>,
    /// Frames to wait after each command [default: from the latency]
    #[arg(long, value_name = "N", value_parser = count)]
    settle: Option<usize>,
}

/// What will be poked, checked against the limits.
pub struct Planned {
    patterns: Patterns,
    /// The amplitude if it is given, and otherwise the largest that may be chosen.
    amplitude: f32,
    is_given: bool,
}

/// The modes that `flag` names, end to end, and the length of each.
pub fn read_modes(
    flag: &str,
    path: &Path,
    map: Option<&ActuatorMap>,
    actuators: Option<usize>,
) -> Result<(Vec<f32>, usize)> {
    let subject = format!("{flag} ({})", path.display());
    let shape = ImageReader::open(path).about(&subject)?.shape().to_vec();
    let on_grid = map.filter(|map| shape.ends_with(&[map.height, map.width]));
    let width = on_grid.map(|map| map.cells.len()).or(shape.last().copied().filter(|_| shape.len() <= 2));
    let Some(width) = width.filter(|&width| actuators.is_none_or(|actuators| actuators == width)) else {
        let count = actuators.map_or(String::new(), |actuators| format!("{actuators} "));
        return Err(Error::new(format!(
            "{subject} is {}, but must be modes x {count}actuators",
            shape_text(&shape)
        ))
        .help("give a mode in each row or, with a map of the actuators, in each plane of a cube"));
    };
    let values = load_values(flag, &Values::File(path.into()), &shape)?;
    Ok((on_grid.map(|map| map.pick(&values)).unwrap_or(values), width))
}

impl Pokes {
    pub fn modal(&self, path: &Path, limits: &Limits) -> Result<Patterns> {
        ensure!(matches!(self.method, None | Some(Method::Modal)), "--modes is for --method modal");
        let (modes, _) = read_modes("--modes", path, limits.map.as_ref(), Some(limits.flat.len()))?;
        Patterns::modal(&limits.driven(), modes).about(path.display())
    }

    /// Refuses pokes that the limits would alter. Sends nothing.
    pub fn plan(&self, station: &mut Station) -> Result<Planned> {
        station.folder.claim([MATRIX])?;
        ensure!(self.repeats != Some(1), "one push and one pull cannot tell the noise"; "give --repeats 2 or more");
        let limits = station.hardware()?.limits()?;
        let patterns = match (&self.modes, self.method) {
            (Some(path), _) => self.modal(path, &limits)?,
            (None, Some(Method::Hadamard)) => Patterns::hadamard(&limits.driven())?,
            (None, _) => Patterns::single(&limits.driven())?,
        };
        let of_rig =
            station.stated.gives("calibration.poke").then_some(station.stated.config.calibration.poke as f32);
        let given = self.amplitude.or(of_rig);
        let amplitude = match given {
            Some(amplitude) => room::admit(&limits, patterns.all(), amplitude).map(|()| amplitude)?,
            None => ceiling(&limits, &patterns)?,
        };
        Ok(Planned { patterns, amplitude, is_given: given.is_some() })
    }

    /// Tries a few pokes to settle what was left open.
    fn choose(&self, planned: Planned, probe: &mut Probe, meter: &mut Meter) -> Result<(Patterns, Choice)> {
        let Planned { patterns, amplitude, is_given } = planned;
        if is_given {
            return Choice::try_out(probe, meter, &patterns, amplitude).map(|choice| (patterns, choice));
        }
        tracing::info!("choosing an amplitude, up to {amplitude}");
        let choice = Choice::climb(probe, meter, &patterns, amplitude)?;
        if self.method.is_none() && self.modes.is_none() && !choice.is_ample() {
            let hadamard = Patterns::hadamard(&probe.limits.driven())?;
            let largest = ceiling(&probe.limits, &hadamard).ok();
            let other = largest.map(|largest| Choice::climb(probe, meter, &hadamard, largest)).transpose()?;
            if let Some(other) = other.filter(|other| other.snr > choice.snr) {
                return Ok((hadamard, other));
            }
        }
        Ok((patterns, choice))
    }

    pub fn measure(&self, planned: Planned, station: &mut Station) -> Result<Outcome> {
        let (format, mut progress) = (station.format(None)?, station.terminal.progress("poking"));
        let plan = station.sensor(format)?;
        let (mut meter, stamp) =
            (Meter::new(&plan)?, station.sign(Stamp::of_sensor(&plan.sensor().geometry)));
        drop(planned.patterns.reserve(2 * plan.slopes())?);
        let settle_frames = self.settle.map(|frames| frames as u64).or(station.settle_frames());
        let mut probe = station.hardware()?.probe(settle_frames)?;
        let limits = probe.limits.clone();
        if settle_frames.is_none() {
            let largest = planned.is_given.then_some(planned.amplitude);
            let latency = Stepper::up_to(&limits, largest)?.search(&mut probe, &mut meter, &mut |_, _| ())?;
            if !latency.is_clear() {
                let mut outcome = Outcome::new(Step::Interaction, stamp);
                outcome.require(false, Latency::UNANSWERED).picture.chart(&latency.chart());
                return Ok(outcome);
            }
            probe.settle_frames = Latency::wait_after(latency.settle_frames);
        }

        let (patterns, choice) = self.choose(planned, &mut probe, &mut meter)?;
        let repeats = self.repeats.unwrap_or(2);
        let effort = Effort { frames: self.frames.unwrap_or(choice.frames(repeats)), repeats };
        let responses =
            Responses::measure(&mut probe, &mut meter, &patterns, (choice.amplitude, effort), &mut progress)?;
        let settle_frames = probe.settle_frames;
        station.hardware()?.park()?;
        let mut outcome =
            responses.outcome(Some(&plan.sensor().geometry), limits.positions.as_deref(), stamp)?;
        describe(&mut outcome, &patterns, choice.amplitude, repeats);
        outcome.figure("frames", effort.frames).figure("settle_frames", settle_frames);
        outcome.line(
            "frames",
            format!("{} averaged at each poke, from {settle_frames} after its command", effort.frames),
        );
        Ok(outcome)
    }
}

pub fn describe(outcome: &mut Outcome, patterns: &Patterns, amplitude: f32, repeats: usize) {
    let (method, count) = (patterns.method(), patterns.count());
    outcome.figure("method", method).figure("patterns", count);
    outcome.figure("amplitude", room::as_typed(amplitude)).figure("repeats", repeats);
    outcome.line("pokes", format!("{count} {method} patterns of ±{amplitude}, {repeats} times each"));
}
