//! Checks sampled frames of a run against the f64 reference.
//!
//! The samples are spread evenly over the run and kept until it ends, so that the checking takes
//! nothing from what is being timed.

use std::sync::Arc;
use std::time::Duration;

use strehl_hw::NullMirror;

use super::report::Check;
use crate::engine::reference::{self, Expected, first_mismatch};
use crate::error::Result;
use crate::pipeline::Plan;
use crate::realtime::{Checkpoint, Fate, Guards, Record, Sampling, Tap, TapReader, Tick, whole_tap};
use crate::rig::LoopHandle;
use crate::telemetry::Setup;

pub struct Checker {
    reader: TapReader,
    samples: Vec<(Box<Record>, Arc<Setup>)>,
}

impl Checker {
    /// Makes a checker for a run of about `frames` frames, and the tap that feeds it. A larger rig gets fewer
    /// samples, so that the check takes a few seconds in all.
    pub fn new(plan: &Plan, frames: u64) -> Result<(Self, Tap)> {
        let work = plan.matrix.values().len()
            + 10 * plan.formats().iter().map(|format| format.pixels()).sum::<usize>();
        let records = (500_000_000 / work).clamp(8, 256);
        let every = frames.div_ceil(records as u64).max(64);
        let (tap, reader) =
            whole_tap(plan, Sampling { pixels: true, every, state_every: 1, records, patient: false })?;
        Ok((Self { reader, samples: Vec::new() }, tap))
    }

    /// Pairs each new sample with the plan that it was made with. A sample is discarded if it made no
    /// command, or if a change has already replaced its plan.
    pub fn collect(&mut self, handle: &LoopHandle) {
        while let Some(record) = self.reader.try_next() {
            match handle.setup_after(record.tick.changes).filter(|_| record.tick.latency_ns().is_some()) {
                Some(setup) => self.samples.push((record, setup)),
                None => self.reader.recycle(record),
            }
        }
    }

    pub fn finish(self) -> Result<Check> {
        let mut check = Check::default();
        for (record, setup) in &self.samples {
            let Some((mismatch, error)) = compare(record, setup)? else {
                check.unchecked_frames += 1;
                continue;
            };
            check.frames += 1;
            check.wrong_frames += u64::from(mismatch.is_some());
            check.largest_error = check.largest_error.max(error);
            check.mismatch = check.mismatch.or(mismatch);
        }
        Ok(check)
    }
}

/// Whether a turn's command follows from its frame and from the state that was saved before it. Skipped frames move a
/// modal law or a pseudo open loop on after that.
fn is_checkable(tick: &Tick, plan: &Plan) -> bool {
    tick.fate == Fate::Measured
        && !tick.is_staged
        && (tick.skipped == 0 || plan.modal.is_none() && plan.open_loop.is_none())
}

/// Returns what is wrong with a sample, if anything, and its command's largest error. Returns `None` if no
/// mismatch was found but the command could not be judged.
fn compare(record: &Record, Setup { config, plan, .. }: &Setup) -> Result<Option<(Option<String>, f64)>> {
    let Some(Checkpoint { law, servo: before }) =
        record.before.as_deref().filter(|_| is_checkable(&record.tick, plan))
    else {
        return Ok(None);
    };
    let mut expected = reference::step(
        plan,
        (&record.pixels, record.tick.parts.left_out),
        law,
        &before.inputs,
        &record.slopes,
    );
    let mirrors =
        plan.mirrors.iter().map(|mirror| Box::new(NullMirror::new(mirror.rows.len())) as _).collect();
    let mut guard = Guards::new(mirrors, config, plan, Duration::ZERO)?;
    guard.assume(&law.sent);
    let wanted: Vec<f32> = expected.command.iter().map(|command| command.value as f32).collect();
    let shortened = guard.send(&wanted, &before.flat).is_none_or(|admitted| admitted.shortened);
    // A command that the guard makes by itself does not depend on the frame, so it is not compared.
    if !before.mode.is_driving() || before.entering {
        expected.command.clear();
    }
    let loosest = expected.command.iter().map(|command| command.tolerance).fold(0.0, f64::max);
    for ((command, &guarded), &wanted) in expected.command.iter_mut().zip(guard.sent()).zip(&wanted) {
        match (guarded != wanted, shortened) {
            // When the guard shortens an actuator's move at the neighbour or stroke limit, that can magnify
            // rounding errors without bound.
            (true, true) => *command = Expected { value: guarded.into(), tolerance: f64::INFINITY },
            (true, false) => *command = Expected { value: guarded.into(), tolerance: loosest },
            // The guard may have had to shorten this actuator's move by as much as its own and its
            // neighbour's rounding errors.
            (false, true) => command.tolerance += loosest,
            (false, false) => {}
        }
    }
    let checked = expected.command.iter().filter(|command| command.tolerance.is_finite()).count();
    let describe = |what, (index, expected, actual): (usize, Expected, f32)| {
        format!(
            "frame {}: {what} {index} is {actual}, and the reference has {:.7} ± {:.1e}",
            record.tick.frame, expected.value, expected.tolerance
        )
    };
    let slope = first_mismatch(&expected.slopes, &record.slopes).map(|mismatch| describe("slope", mismatch));
    let command =
        first_mismatch(&expected.command, &record.sent).map(|mismatch| describe("actuator", mismatch));
    let errors = expected
        .command
        .iter()
        .zip(&record.sent)
        .map(|(expected, &sent)| (f64::from(sent) - expected.value).abs());
    let mismatch = slope.or(command);
    let is_judged = mismatch.is_some() || 2 * checked > plan.actuators() && !expected.is_vague;
    Ok(is_judged.then(|| (mismatch, errors.fold(0.0, f64::max))))
}
