//! Keeps the status's estimate of the seeing and the wavefront up to date, on a thread of the lowest priority.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::{LoopHandle, lock};

use crate::error::{About, Result};
use crate::pipeline::MirrorPlan;
use crate::realtime::{Mode, give_niceness};
use crate::rig::{Capture, Wanted};
use crate::telemetry::estimate::{
    BLOCK_FRAMES, Block, BlockMoments, Estimate, ModelledMirror, Scales, WavefrontModel,
};
use crate::telemetry::{Setup, median_rate_hz};
use crate::thread_id::thread_id;

/// An estimate rests on so many of the last blocks.
const BLOCKS: usize = 8;
/// Between two blocks the thread rests for a second, or for so many times as long as it has worked.
const REST: Duration = Duration::from_secs(1);
const REST_PER_WORK: u32 = 10;

/// The model, or `None` if the rig allows none, with the setup that it was made for.
struct ModelOf(Option<WavefrontModel>, Arc<Setup>);

impl ModelOf {
    fn new(setup: Arc<Setup>, scales: Scales) -> Self {
        let plan = &setup.plan;
        let number = plan.finest_mirror(&setup.config);
        let MirrorPlan { rows, limits, .. } = &plan.mirrors[number];
        let mirror = ModelledMirror { number, rows: rows.clone(), limits, coupling: scales.coupling };
        let make = |interaction| WavefrontModel::new(&plan.sensor().geometry, mirror, interaction);
        let model = plan.measured.interaction().and_then(make);
        Self(
            model
                .inspect_err(|error| tracing::info!("no r0 or Strehl ratio is estimated: {}", error.message))
                .ok(),
            setup,
        )
    }

    fn holds_for(&self, now: &Setup) -> bool {
        let facts = |Setup { config, plan, .. }: &Setup| {
            let mirror = plan.finest_mirror(config);
            let limits = &plan.mirrors[mirror].limits;
            (
                plan.measured.interaction.as_ref().map(Arc::as_ptr),
                config.part(0, mirror).coupling(),
                limits.driven(),
                limits.positions.clone(),
            )
        };
        facts(&self.1) == facts(now)
    }
}

impl LoopHandle {
    /// Starts the thread, which ends by itself after the loop.
    pub(in crate::rig) fn start_estimating(self: &Arc<Self>) -> Result<()> {
        let handle = Arc::downgrade(self);
        let work = move || {
            give_niceness(thread_id(), 19);
            estimate(&handle);
        };
        std::thread::Builder::new()
            .name("strehl-estimate".into())
            .spawn(work)
            .map(drop)
            .about("cannot start a thread")
    }

    /// Captures a block, if the loop is closed and undisturbed throughout.
    fn closed_block(&self) -> Option<Capture> {
        let is_fit =
            || Some(self.status()).is_some_and(|status| status.state == Mode::Closed && !status.disturbed);
        let wanted = Wanted { count: BLOCK_FRAMES, slopes: true, commands: true, frames: false };
        let capture =
            is_fit().then(|| self.capture_at(Self::ESTIMATOR, wanted, || self.is_stopping()))?.ok()?;
        (is_fit() && capture.states.iter().all(|&mode| mode == Mode::Closed)).then_some(capture)
    }
}

/// The handle is held only between the calculations, so that none of them keeps an ended loop's devices open.
fn estimate(handle: &Weak<LoopHandle>) -> Option<()> {
    let running = || handle.upgrade().filter(|handle| !handle.is_stopping());
    let (mut model, mut blocks, mut rest): (Option<ModelOf>, VecDeque<BlockMoments>, _) =
        (None, VecDeque::new(), REST);
    loop {
        std::thread::sleep(std::mem::replace(&mut rest, REST));
        let (setup, paced) = running().map(|handle| (handle.setup(), handle.paced))?;
        let scales = Scales::of(&setup.config, setup.plan.finest_mirror(&setup.config))
            .ok()
            .filter(|_| setup.config.optics.estimate);
        if let Some(scales) = scales.filter(|_| !model.as_ref().is_some_and(|model| model.holds_for(&setup)))
        {
            model = Some(ModelOf::new(setup.clone(), scales));
            blocks.clear();
        }
        let known = scales.zip(model.as_ref().and_then(|model| model.0.as_ref()));
        let capture = if known.is_some() { running()?.closed_block() } else { None };
        let Some(((scales, model), Capture { ids, times_ns, slopes, commands, .. })) = known.zip(capture)
        else {
            blocks.clear();
            lock(&running()?.statistics).estimate = None;
            continue;
        };

        let (started, config) = (Instant::now(), &setup.config);
        // A simulator's air follows the frames, and not the clock.
        let times: Vec<_> = ids.iter().copied().zip(times_ns).collect();
        let rate_hz = median_rate_hz(&times).filter(|_| !config.is_simulated());
        blocks.extend(BlockMoments::of(
            model,
            &Block { ids, slopes, commands },
            config,
            config.delay_frames(paced),
        ));
        blocks.drain(..blocks.len().saturating_sub(BLOCKS));
        let mut moments = BlockMoments::default();
        blocks.iter().for_each(|block| moments.merge(block));
        let estimate = Estimate::of(model, &moments, scales, rate_hz.unwrap_or(config.r#loop.rate_hz));
        lock(&running()?.statistics).estimate = estimate;
        rest = REST.max(REST_PER_WORK * started.elapsed());
    }
}
