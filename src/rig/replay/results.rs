//! What the two kinds of replay share: their options, their counts, and the files that they write.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use strehl_hw::clock;

use crate::config::Config;

use crate::error::{About, Result, ensure};
use crate::formats::{Draft, ImageWriter, Sample, refuse_existing};
use crate::pipeline::Plan;
use crate::realtime::{Servo, Trip};
use crate::rig::stepper::Stepper;

const FILES: [&str; 2] = ["slopes.fits", "commands.fits"];

/// How to replay.
pub struct Offline<'a> {
    /// The frames to replay.
    pub range: RangeInclusive<u64>,
    /// Whether to replay at the rig's rate, rather than as fast as possible.
    pub paced: bool,
    pub out: Option<&'a Path>,
    pub interrupted: Arc<AtomicBool>,
    /// The function that is told how many turns are done, and of how many.
    pub progress: &'a mut dyn FnMut(u64, u64),
}

/// What a replay found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Replayed {
    pub engine: String,
    /// How many frames were measured.
    pub frames: u64,
    /// How many of those frames had no light at more than half of the sites.
    pub dark_frames: u64,
    pub slopes: usize,
    pub actuators: usize,
    /// The first trip.
    pub trip: Option<Trip>,
}

impl Offline<'_> {
    /// Fails before any work is done if the results could not be written.
    pub fn check_out(&self) -> Result<()> {
        if let Some(out) = self.out {
            for name in FILES {
                refuse_existing(&out.join(name))?;
            }
        }
        Ok(())
    }
}

impl Replayed {
    pub(super) fn none_yet<S>(stepper: &Stepper<S>) -> Self {
        let plan = &stepper.setup.plan;
        Self {
            engine: stepper.engine.clone(),
            slopes: plan.slopes(),
            actuators: plan.actuators(),
            ..Self::default()
        }
    }
}

pub(super) struct Results<'a> {
    pub offline: Offline<'a>,
    files: Vec<(Draft, ImageWriter)>,
    period_ns: u64,
    due_ns: u64,
}

impl<'a> Results<'a> {
    pub fn new(offline: Offline<'a>, config: &Config, plan: &Plan) -> Result<Self> {
        let mut files = Vec::new();
        for (name, size) in FILES.into_iter().zip([plan.slopes(), plan.actuators()]) {
            if let Some(path) = offline.out.map(|out| out.join(name)) {
                let (draft, file) = Draft::create(&path)?;
                files.push((draft, ImageWriter::new(file, Sample::F32, &[size]).about(path.display())?));
            }
        }
        let period_ns = if offline.paced { config.r#loop.period().as_nanos() as u64 } else { 0 };
        Ok(Self { offline, files, period_ns, due_ns: clock::now_ns() })
    }

    /// Reports progress, and fails if the user has interrupted the replay.
    pub fn carry_on(&mut self, done: u64, total: u64) -> Result<()> {
        (self.offline.progress)(done, total);
        ensure!(
            kind = Interrupted,
            !self.offline.interrupted.load(Ordering::Relaxed),
            "interrupted: nothing was written"
        );
        Ok(())
    }

    /// Counts and writes the frame just measured.
    pub fn add(&mut self, servo: &Servo, replayed: &mut Replayed) -> Result<()> {
        let flux = servo.measured().1;
        replayed.frames += 1;
        replayed.dark_frames += u64::from(2 * flux.iter().filter(|&&flux| flux == 0.0).count() > flux.len());
        for ((draft, writer), values) in self.files.iter_mut().zip([servo.measured().0, servo.sent()]) {
            writer.append(values).about(draft.path().display())?;
        }
        self.due_ns += self.period_ns;
        while clock::now_ns() < self.due_ns && !self.offline.interrupted.load(Ordering::Relaxed) {
            clock::wait_until(self.due_ns.min(clock::now_ns() + 50_000_000));
        }
        Ok(())
    }

    pub fn publish(mut self) -> Result<()> {
        self.files
            .iter_mut()
            .try_for_each(|(draft, writer)| writer.checkpoint().map(drop).about(draft.path().display()))?;
        self.files.into_iter().try_for_each(|(draft, _)| draft.publish())
    }
}
