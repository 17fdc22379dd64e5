//! Estimates a recording's seeing and wavefront, from blocks of closed frames that are spread over it.

use std::sync::{Arc, Mutex};

use crate::config::Config;
use crate::error::Result;
use crate::lock::lock;
use crate::pipeline::{Geometry, Sites};
use crate::realtime::Mode;
use crate::telemetry::SegmentTurn;
use crate::telemetry::estimate::{
    BLOCK_FRAMES, Block, BlockMoments, Estimate, ModelledMirror, Scales, WavefrontModel,
};

/// The multiplications that a recording is worth, and the bounds on how many blocks that may be.
const WORK: usize = 10_000_000_000;
const BLOCKS: [usize; 2] = [6, 64];
/// A closed stretch that is shorter than this says nothing.
const FEWEST_FRAMES: usize = 128;
/// A loop that has just been closed is still settling for so many frames.
const SETTLING_FRAMES: u64 = 32;

/// All that a model is made from.
#[derive(PartialEq)]
struct ModelInputs {
    sites: Sites,
    frame_width: usize,
    mirror: usize,
    is_driven: Vec<bool>,
    positions: Option<Vec<[f32; 2]>>,
    interaction: Vec<f32>,
    coupling: f64,
}

/// The model that was made last. A night's recordings mostly share one, and it costs more than reading a short one.
#[derive(Default)]
pub struct LastModel(Mutex<Option<(ModelInputs, Arc<WavefrontModel>)>>);

impl LastModel {
    pub fn model_of(
        &self,
        geometry: &Geometry,
        mirror: ModelledMirror,
        interaction: &[f32],
    ) -> Result<Arc<WavefrontModel>> {
        let inputs = ModelInputs {
            sites: geometry.sites.clone(),
            frame_width: geometry.format.width,
            mirror: mirror.number,
            is_driven: mirror.limits.driven(),
            positions: mirror.limits.positions.clone(),
            interaction: interaction.into(),
            coupling: mirror.coupling,
        };
        let mut last = lock(&self.0);
        if let Some((_, model)) = last.as_ref().filter(|(known, _)| *known == inputs) {
            return Ok(model.clone());
        }
        let model = Arc::new(WavefrontModel::new(geometry, mirror, interaction)?);
        *last = Some((inputs, model.clone()));
        Ok(model)
    }
}

pub struct Estimating {
    model: Arc<WavefrontModel>,
    scales: Scales,
    delay_frames: f64,
    /// One block in this many is used.
    stride: u64,
    closed_frames: u64,
    frames_since_closing: u64,
    block: Block,
    moments: BlockMoments,
}

impl Estimating {
    pub fn new(model: Arc<WavefrontModel>, scales: Scales, delay_frames: f64, turns: u64) -> Self {
        let blocks = (WORK / (BLOCK_FRAMES * model.work_per_frame())).clamp(BLOCKS[0], BLOCKS[1]);
        let (stride, (closed_frames, frames_since_closing, block, moments)) =
            (turns.div_ceil((blocks * BLOCK_FRAMES) as u64).max(1), Default::default());
        Self { model, scales, delay_frames, stride, closed_frames, frames_since_closing, block, moments }
    }

    /// Takes a measured frame. `config` is the rig as it then was.
    pub fn add(&mut self, turn: &SegmentTurn, config: &Config) -> Result<()> {
        if turn.row.mode != Mode::Closed {
            self.frames_since_closing = 0;
            return self.end_block(config);
        }
        self.frames_since_closing += 1;
        if self.frames_since_closing <= SETTLING_FRAMES {
            return Ok(());
        }
        if (self.closed_frames / BLOCK_FRAMES as u64).is_multiple_of(self.stride) {
            self.block.ids.push(turn.row.frame);
            self.block.slopes.extend(turn.slopes);
            self.block.commands.extend(turn.command);
        }
        self.closed_frames += 1;
        if self.closed_frames.is_multiple_of(BLOCK_FRAMES as u64) { self.end_block(config) } else { Ok(()) }
    }

    fn end_block(&mut self, config: &Config) -> Result<()> {
        let block = std::mem::take(&mut self.block);
        if block.ids.len() >= FEWEST_FRAMES {
            self.moments.merge(&BlockMoments::of(&self.model, &block, config, self.delay_frames)?);
        }
        Ok(())
    }

    pub fn finish(mut self, config: &Config, rate_hz: f64) -> Result<Option<Estimate>> {
        self.end_block(config)?;
        Ok(Estimate::of(&self.model, &self.moments, self.scales, rate_hz))
    }
}
