//! Runs a recording again, with its changes and trips at their frames.

use std::iter::Peekable;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use serde::Serialize;
use strehl_hw::{Device, DeviceError, Mirror};

use super::results::{Offline, Replayed, Results};
use crate::config::{EngineChoice, Key};
use crate::error::{About, Error, Result, ensure};
use crate::pipeline::{ARITHMETIC_VERSION, MirrorPlan};
use crate::realtime::{Change, Checkpoint, Disturbance, Fate, Servo, Trip};
use crate::rig::edit::Edit;
use crate::rig::stepper::Stepper;
use crate::telemetry::manifest::{ARRAYS, EVENTS, FRAME_FILES, RIG, segment_file};
use crate::telemetry::{Cube, Event, EventKind, RecordingReader, SegmentTurn};

/// How far a command may be off when it cannot be exact. For a command larger than 1, this is a share of its
/// size.
const TOLERANCE: f32 = 1e-5;

pub struct ReplayOptions<'a> {
    /// A `key=value` for each key that is to differ from the recording. Recorded changes to these keys are
    /// ignored.
    pub settings: &'a [String],
    /// Whether to stop at the first command that is not reproduced.
    pub verify: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub replayed: Replayed,
    /// Whether every recorded command was reproduced.
    pub verified: bool,
    /// How far a command was allowed to be off. Zero means that it had to match bit for bit.
    pub tolerance: f32,
    pub largest_difference: f32,
    pub first_difference: Option<Difference>,
    pub damage: Option<String>,
    /// How many gaps the replay resumed after, and whether the recording was properly ended.
    pub gaps: usize,
    pub complete: bool,
    /// Whether the settings differed from the recorded ones, which the recorded frames could not respond to.
    pub altered: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Difference {
    pub frame: u64,
    pub actuator: usize,
    pub recorded: f32,
    pub replayed: f32,
}

/// A mirror that refuses the commands that the recorded mirror refused.
struct ReplayMirror {
    actuators: usize,
    number: usize,
    /// A bit for each mirror that refuses.
    refuses: Arc<AtomicU8>,
}

impl Mirror for ReplayMirror {
    fn device(&self) -> Device {
        Device::simulated("replay")
    }

    fn actuators(&self) -> usize {
        self.actuators
    }

    fn send(&mut self, _: &[f32]) -> Result<(), DeviceError> {
        if self.refuses.load(Ordering::Relaxed) >> self.number & 1 == 1 {
            Err(DeviceError::new("as recorded"))
        } else {
            Ok(())
        }
    }
}

struct Rerun<'a, E: Iterator> {
    recording: &'a RecordingReader,
    stepper: Stepper<Cube>,
    /// The keys that the user has set, whose recorded changes are ignored.
    pinned: Vec<&'a str>,
    events: Peekable<E>,
    /// A trip that has been read from the log, and its turn.
    trip: Option<(u64, Trip)>,

    refuses: Arc<AtomicU8>,
    /// The last turn's command, if the servo was then given the recorded one in its place.
    own_command: Option<Vec<f32>>,
    comparison: Comparison,
}

/// Replays a recording, and compares the commands. Damage that a checksum shows is reported in the result,
/// and is not an error.
pub fn replay_recording(
    recording: &RecordingReader,
    options: &ReplayOptions,
    offline: Offline,
) -> Result<Comparison> {
    let manifest = &recording.manifest;
    let damaged = |damage| Comparison { damage, complete: manifest.complete, ..Default::default() };
    if let damage @ Some(_) = [RIG, EVENTS, ARRAYS].iter().find_map(|prefix| recording.first_damaged(prefix))
    {
        return Ok(damaged(damage));
    }
    let segments = &manifest.segments;
    if let damage @ Some(_) = recording.lost_segment() {
        return Ok(damaged(damage));
    }
    let first =
        segments.partition_point(|segment| segment.first_frame <= *offline.range.start()).saturating_sub(1);
    let wanted = first..segments.partition_point(|segment| segment.first_frame <= *offline.range.end());
    let total =
        segments.get(wanted.clone()).into_iter().flatten().map(|segment| segment.rows.unwrap_or(0)).sum();

    let mut rerun = Rerun::new(recording, options, recording.events()?)?;
    let mut results = Results::new(offline, &rerun.stepper.setup.config, &rerun.stepper.setup.plan)?;
    let (mut done, mut next_tick) = (0, None);
    'segments: for segment in wanted {
        rerun.comparison.damage =
            recording.first_damaged(segment_file(segment, "").trim_end_matches(".fits"));
        if rerun.comparison.damage.is_some() {
            return Ok(rerun.comparison);
        }
        let Some(mut turns) = recording.turns(segment)? else { continue };
        let (first_tick, total) = (segments[segment].first_tick, u64::max(total, done + turns.left));
        for (number, camera) in rerun.stepper.cameras.iter_mut().enumerate().filter(|_| manifest.pixels) {
            let name =
                recording.folder.join(segment_file(segment, FRAME_FILES[number])).display().to_string();
            *camera.source() = Cube::of(recording.frames_of(segment, number)?, name)?;
        }
        rerun.comparison.gaps += usize::from(next_tick.is_some_and(|tick| tick != first_tick));
        // With altered settings, the replay keeps its own state for as long as the frames have no gap.
        let mut checkpoint = (!rerun.comparison.altered || next_tick != Some(first_tick))
            .then(|| recording.checkpoint(segment))
            .transpose()?;
        // Other settings would have drawn other answers from a stage, so the built-in law takes its place.
        let mut answers = recording.answers(segment)?.filter(|_| !rerun.comparison.altered);
        while let Some(turn) = turns.next()? {
            if turn.row.frame > *results.offline.range.end() {
                break 'segments;
            }
            results.carry_on(done, total)?;
            rerun.catch_up(turn.row.tick)?;
            match checkpoint.take() {
                Some(checkpoint) => rerun.stepper.servo.restore(&checkpoint),
                None => rerun.stepper.servo.prepare(),
            }
            if let Some(answers) = &mut answers
                && let Some(answer) = answers.of_row(turn.row.tick - first_tick)?
                && turn.row.fate == Fate::Measured
            {
                rerun.stepper.servo.replay_answer(answer);
            }
            rerun.turn(&turn, turn.row.tick - first_tick)?;
            done += 1;
            next_tick = Some(turn.row.tick + 1);
            if results.offline.range.contains(&turn.row.frame) {
                rerun.compare(&turn);
                if turn.row.fate == Fate::Measured {
                    results.add(&rerun.stepper.servo, &mut rerun.comparison.replayed)?;
                }
            }
            if options.verify && rerun.comparison.first_difference.is_some() {
                return Ok(rerun.comparison);
            }
        }
    }
    ensure!(
        rerun.comparison.replayed.frames > 0,
        "{} has no measured frame to replay",
        recording.folder.display()
    );
    results.publish()?;
    Ok(Comparison { verified: rerun.comparison.first_difference.is_none(), ..rerun.comparison })
}

impl<'a, E: Iterator<Item = Result<Event>>> Rerun<'a, E> {
    fn new(recording: &'a RecordingReader, options: &ReplayOptions<'a>, events: E) -> Result<Self> {
        let manifest = &recording.manifest;
        let mut config = recording.config()?;
        // Apart from the rate, `[loop]` describes the machine that made the recording, and does not apply
        // here.
        config.r#loop = crate::config::LoopConfig { rate_hz: config.r#loop.rate_hz, ..Default::default() };
        let mut config = config.with(options.settings)?;
        let keys = options.settings.iter().filter_map(|setting| Some(setting.split_once('=')?.0.trim()));
        let pinned: Vec<_> = keys.filter(|key| !key.starts_with("loop.")).collect();
        if !manifest.pixels {
            let sensing = pinned
                .iter()
                .find(|key| Key::named(key).is_some_and(|key| ["pixels", "sensor"].contains(&key.table())));
            ensure!(
                sensing.is_none(),
                "this recording has no pixels, so {} cannot act",
                sensing.unwrap_or(&"")
            );
            ensure!(
                config.r#loop.engine != EngineChoice::Gpu,
                "this recording has no pixels, and the GPU engine starts from pixels";
                "use --engine cpu: it gives the same bits"
            );
            config.r#loop.engine = EngineChoice::Cpu;
            config.r#loop.workers = 0;
            config.r#loop.worker_cores = None;
        }

        let mut plan = recording.plan(&config)?;
        plan.load_laws(&config, None)?;
        let refuses = Arc::new(AtomicU8::new(0));
        let mirror = |(number, mirror): (usize, &MirrorPlan)| {
            Box::new(ReplayMirror { actuators: mirror.rows.len(), number, refuses: refuses.clone() }) as _
        };
        let (cubes, mirrors) = (
            manifest.formats().into_iter().map(Cube::empty).collect(),
            plan.mirrors.iter().enumerate().map(mirror).collect(),
        );
        let mut stepper = Stepper::new(cubes, mirrors, &config, &plan)?;
        stepper.servo.guard().follow_arithmetic(manifest.arithmetic);
        // The recorded slopes were rounded after their division by `m`, while the engine sums them before it.
        // Such slopes cannot give the same bits.
        let exact = (1..=ARITHMETIC_VERSION).contains(&manifest.arithmetic)
            && (manifest.pixels || !plan.divides_sums());
        let comparison = Comparison {
            replayed: Replayed::none_yet(&stepper),
            tolerance: if exact { 0.0 } else { TOLERANCE },
            complete: manifest.complete,
            altered: !pinned.is_empty(),
            ..Default::default()
        };
        Ok(Self {
            recording,
            stepper,
            pinned,
            events: events.peekable(),
            trip: None,
            refuses,
            own_command: None,
            comparison,
        })
    }

    /// Makes the changes that came before turn `tick`.
    fn catch_up(&mut self, tick: u64) -> Result<()> {
        while let Some(event) = self
            .events
            .next_if(|event| event.as_ref().is_ok_and(|event| event.tick <= tick) || event.is_err())
        {
            let Event { tick, frame, kind } = event?;
            match kind {
                EventKind::Switch { to } => {
                    self.stepper.servo.apply(&mut Change::Switch(to)).map_err(Error::from_refusal)?
                }
                EventKind::Set { values, keeps_shape } => {
                    let values = values.iter().filter(|(key, _)| !self.pinned.contains(&key.as_str()));
                    let values =
                        values.map(|(key, value)| (key.as_str(), self.recording.locate(value))).collect();
                    let edit = Edit::Set { values, stand_ins: Default::default(), keeps_shape };
                    self.stepper
                        .edit(edit, Servo::apply)
                        .about(format_args!("the change at frame {frame}"))?;
                }
                EventKind::Disturb { file, repeat } => {
                    let actuators = self.stepper.setup.plan.actuators();
                    let load = |file| Disturbance::load(&self.recording.folder.join(file), actuators, repeat);
                    self.stepper.edit(Edit::Disturb(file.map(load).transpose()?), Servo::apply)?;
                }
                EventKind::Trip { reason } => self.trip = Some((tick, Trip { reason, frame })),
                EventKind::Discarded | EventKind::Gap { .. } => {}
            }
        }
        Ok(())
    }

    /// Does what the loop did in the turn at `row` of its segment.
    fn turn(&mut self, turn: &SegmentTurn, row: u64) -> Result<()> {
        self.refuses.store(turn.parts.refused, Ordering::Relaxed);
        self.stepper.servo.replay_left_out(turn.parts.left_out);
        self.own_command = None;
        self.stepper.servo.skip_frames(turn.row.skipped);
        match turn.row.fate {
            Fate::Measured if self.recording.manifest.pixels => {
                self.stepper.cameras.iter_mut().try_for_each(|camera| camera.source().seek(row))?;
                self.stepper.take_frames(turn.parts.absent)?;
            }
            Fate::Measured => self.step_from_slopes(turn),
            Fate::Blind => _ = self.stepper.servo.step_blind(),
            // The engine gave a command and then failed, before its step was whole.
            Fate::Unanswered if turn.row.sent_ns.is_some() => {
                let mut checkpoint = Checkpoint::with_room(self.stepper.servo.plan());
                self.stepper.servo.save(&mut checkpoint);
                checkpoint.law.sent.copy_from_slice(turn.command);
                self.stepper.servo.restore(&checkpoint);
            }
            Fate::Torn => self.stepper.servo.lose_frame(),
            Fate::Unanswered | Fate::Silent | Fate::Waiting => {}
        }
        if let Some((_, trip)) = self.trip.take().filter(|&(tick, _)| tick == turn.row.tick) {
            self.stepper.servo.trip(trip.reason, trip.frame);
            self.comparison.replayed.trip.get_or_insert(trip);
        }
        Ok(())
    }

    fn step_from_slopes(&mut self, turn: &SegmentTurn) {
        let (servo, Comparison { tolerance, altered, .. }) = (&mut self.stepper.servo, &self.comparison);
        if *tolerance == 0.0 || *altered || servo.plan().modal.is_none() {
            servo.step_from_slopes(turn.slopes, turn.flux);
            return;
        }
        // A predictor need not be stable without its mirror, so it could magnify a replay's rounding without end. The
        // step is therefore taken twice: once to compare it, and once to carry on from the recorded command.
        let mut before = Checkpoint::with_room(servo.plan());
        servo.save(&mut before);
        servo.step_from_slopes(turn.slopes, turn.flux);
        self.own_command = Some(servo.sent().into());
        servo.restore(&before);
        servo.replay_answer(turn.command);
        servo.step_from_slopes(turn.slopes, turn.flux);
    }

    fn compare(&mut self, turn: &SegmentTurn) {
        let Comparison { tolerance, largest_difference, first_difference, .. } = &mut self.comparison;
        for (actuator, (&recorded, &replayed)) in turn
            .command
            .iter()
            .zip(self.own_command.as_deref().unwrap_or(self.stepper.servo.sent()))
            .enumerate()
        {
            let difference = (recorded - replayed).abs();
            *largest_difference = largest_difference.max(difference);
            if recorded.to_bits() != replayed.to_bits()
                && difference.partial_cmp(&(*tolerance * recorded.abs().max(1.0)))
                    != Some(std::cmp::Ordering::Less)
            {
                first_difference.get_or_insert(Difference {
                    frame: turn.row.frame,
                    actuator,
                    recorded,
                    replayed,
                });
            }
        }
    }
}
