//! The interaction matrix from the rig's own devices: which pokes, how large and how long.

use std::path::{Path, PathBuf};

use super::Calibrator;
use crate::calibrate::{
    Choice, Effort, FlatView, Latency, Meter, Outcome, Patterns, Poker, Responses, SquareWave, ceiling, room,
};
use crate::config::{Step, Values, key};
use crate::error::{About, Error, Result, ensure};
use crate::formats::{ImageReader, shape_text};
use crate::pipeline::{ActuatorMap, Limits, Stamp, load_values};

pub const MATRIX: &str = "interaction_matrix.fits";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PokeMethod {
    PushPull,
    Hadamard,
    Modal,
}

/// How to poke. An option that is `None` is chosen by trying a few pokes.
#[derive(Default)]
pub struct PokeOptions {
    pub method: Option<PokeMethod>,
    /// A file of `[modes, actuators]`, with the shapes of modal pokes.
    pub modes: Option<PathBuf>,
    /// The largest move of an actuator from the flat.
    pub amplitude: Option<f32>,
    /// How many frames are averaged at each push and pull.
    pub frames: Option<usize>,
    /// How many pairs of a push and a pull each pattern gets.
    pub repeats: Option<usize>,
    /// How many frames go by after each command.
    pub settle: Option<usize>,
}

/// What will be poked, checked against the limits.
pub struct PlannedPokes {
    patterns: Patterns,
    /// The amplitude if it is given, and otherwise the largest that may be chosen.
    amplitude: f32,
    is_given: bool,
}

/// Reads the file of modes that `flag` names. Returns the modes end to end, and the length of each.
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

impl PokeOptions {
    pub fn modal(&self, path: &Path, limits: &Limits) -> Result<Patterns> {
        ensure!(matches!(self.method, None | Some(PokeMethod::Modal)), "--modes is for --method modal");
        let (modes, _) = read_modes("--modes", path, limits.map.as_ref(), Some(limits.flat.len()))?;
        Patterns::modal(&limits.driven(), modes).about(path.display())
    }

    /// Plans the pokes, and refuses any that the limits would alter. Nothing is sent.
    pub(super) fn plan(&self, calibrator: &mut Calibrator) -> Result<PlannedPokes> {
        calibrator.folder.claim([MATRIX])?;
        ensure!(
            self.repeats != Some(1),
            "one push and one pull cannot tell the noise";
            "give --repeats 2 or more"
        );
        let limits = calibrator.equipment()?.limits()?;
        let patterns = match (&self.modes, self.method) {
            (Some(path), _) => self.modal(path, &limits)?,
            (None, Some(PokeMethod::Hadamard)) => Patterns::hadamard(&limits.driven())?,
            (None, _) => Patterns::single(&limits.driven())?,
        };
        let of_rig = calibrator
            .rig
            .gives(key::calibration::poke.name)
            .then_some(calibrator.rig.config.calibration.poke as f32);
        let given = self.amplitude.or(of_rig);
        let amplitude = match given {
            Some(amplitude) => room::admit(&limits, patterns.all(), amplitude).map(|()| amplitude)?,
            None => ceiling(&limits, &patterns)?,
        };
        Ok(PlannedPokes { patterns, amplitude, is_given: given.is_some() })
    }

    /// Tries a few pokes to settle what was left open.
    fn choose(
        &self,
        planned: PlannedPokes,
        probe: &mut dyn Poker,
        meter: &mut Meter,
    ) -> Result<(Patterns, Choice)> {
        let PlannedPokes { patterns, amplitude, is_given } = planned;
        if is_given {
            return Choice::try_out(probe, meter, &patterns, amplitude).map(|choice| (patterns, choice));
        }
        tracing::info!("choosing an amplitude, up to {amplitude}");
        let choice = Choice::climb(probe, meter, &patterns, amplitude)?;
        if self.method.is_none() && self.modes.is_none() && !choice.is_ample() {
            let hadamard = Patterns::hadamard(&probe.limits().driven())?;
            let largest = ceiling(&probe.limits(), &hadamard).ok();
            let other = largest.map(|largest| Choice::climb(probe, meter, &hadamard, largest)).transpose()?;
            if let Some(other) = other.filter(|other| other.snr > choice.snr) {
                return Ok((hadamard, other));
            }
        }
        Ok((patterns, choice))
    }

    pub(super) fn measure(&self, planned: PlannedPokes, calibrator: &mut Calibrator) -> Result<Outcome> {
        let (format, mut progress) = (calibrator.format(None)?, calibrator.operator.progress("poking"));
        let plan = calibrator.sensor(format)?;
        let (mut meter, stamp) = (Meter::new(&plan)?, calibrator.sign(Stamp::of_slopes(plan.sensor())));
        drop(planned.patterns.reserve(2 * plan.slopes())?);
        let settle_frames = self.settle.map(|frames| frames as u64).or(calibrator.settle_frames());
        // A real bench sways by the clock, so each view of it takes most of a second.
        let pause_frames = if calibrator.equipment()?.is_simulated() {
            0
        } else {
            (0.09 * calibrator.rig.config.r#loop.rate_hz) as usize
        };
        let mut probe = calibrator.equipment()?.poker(settle_frames)?;
        let limits = probe.limits();
        if settle_frames.is_none() {
            let largest = planned.is_given.then_some(planned.amplitude);
            let latency =
                SquareWave::up_to(&limits, largest)?.search(&mut *probe, &mut meter, &mut |_, _| ())?;
            if !latency.is_clear() {
                let mut outcome = Outcome::new(Step::Interaction, stamp);
                outcome.require(false, Latency::UNANSWERED).picture.chart(&latency.chart());
                return Ok(outcome);
            }
            *probe.settle_frames() = Latency::wait_after(latency.settle_frames);
        }

        let before = FlatView::take(&mut *probe, plan.sensor(), pause_frames)?;
        let (patterns, choice) = self.choose(planned, &mut *probe, &mut meter)?;
        let repeats = self.repeats.unwrap_or(2);
        let effort = Effort { frames: self.frames.unwrap_or(choice.frames(repeats)), repeats };
        let mut responses = Responses::measure(
            &mut *probe,
            &mut meter,
            &patterns,
            (choice.amplitude, effort),
            &mut progress,
        )?;
        let (after, settle_frames) =
            (FlatView::take(&mut *probe, plan.sensor(), pause_frames)?, *probe.settle_frames());
        drop(probe);
        calibrator.equipment()?.rest()?;
        responses.may_miss_most = calibrator.is_further_sensor;
        let mut outcome =
            responses.outcome(Some(&plan.sensor().geometry), limits.positions.as_deref(), stamp)?;
        before.judge_drift(&after, calibrator.rig.config.calibration.drift_px, &mut outcome);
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
