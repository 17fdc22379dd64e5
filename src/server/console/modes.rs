//! What the sensor sees of each mode: its rms and its spectrum, over the last seconds.

use std::sync::Arc;

use super::spectra::Spectra;
use crate::engine::cpu::{Simd, SmallMatrix};
use crate::error::Result;
use crate::pipeline::Plan;
use crate::pipeline::modal::ModalBasis;
use crate::realtime::{Fate, Tick};
use crate::spectrum::Transform;

/// The modes are measured in every frame, so a large rig shows only as many as take this many multiplications.
const MOST_MULTIPLICATIONS: usize = 400_000;
const MOST_MODES: usize = 256;
/// The time constant of the rms.
const MEMORY_FRAMES: f32 = 1000.0;

pub struct ModeWatch<'a> {
    /// R as the plan has it, by which a change of the modes is noticed.
    source: *const f32,
    from_slopes: SmallMatrix,
    mean_squares: Vec<f32>,
    frames: f32,
    spectra: Vec<Spectra<'a>>,
    /// Keeps `source` from being freed, and so its address from being used again.
    _plan: Plan,
}

impl<'a> ModeWatch<'a> {
    /// Watches a plan's modes, if it has any. `old` goes on if they are the same.
    pub fn of(plan: &Plan, transform: &'a Transform, old: Option<Self>) -> Result<Option<Self>> {
        let (Ok(source), slopes) = (ModalBasis::whole_from_slopes(plan), plan.slopes()) else {
            return Ok(None);
        };
        if old.as_ref().is_some_and(|old| old.source == source.as_ptr()) {
            return Ok(old);
        }
        let count = (source.len() / slopes).min(MOST_MULTIPLICATIONS / slopes).min(MOST_MODES);
        Ok(Some(Self {
            source: source.as_ptr(),
            from_slopes: SmallMatrix::new(Simd::best(), [count, slopes], |mode, at| {
                source[mode * slopes + at]
            }),
            mean_squares: vec![0.0; count],
            frames: 0.0,
            spectra: (0..count).map(|_| Spectra::new(transform, 1)).collect::<Result<_>>()?,
            _plan: plan.clone(),
        }))
    }

    pub fn add(&mut self, tick: &Tick, slopes: &[f32]) {
        if tick.fate != Fate::Measured {
            return;
        }
        self.frames = (self.frames + 1.0).min(MEMORY_FRAMES);
        let amounts = self.from_slopes.times(slopes);
        for ((&amount, mean_square), spectra) in
            amounts.iter().zip(&mut self.mean_squares).zip(&mut self.spectra)
        {
            *mean_square += (amount * amount - *mean_square) / self.frames;
            spectra.add(tick, &[amount]);
        }
    }

    pub fn rms(&self) -> Vec<f32> {
        self.mean_squares.iter().map(|mean_square| mean_square.sqrt()).collect()
    }

    /// Each mode's densities with the loop not closed, and with it closed.
    pub fn densities(&self, rate_hz: f64) -> Arc<[[Vec<f32>; 2]]> {
        self.spectra
            .iter()
            .map(|spectra| [false, true].map(|closed| spectra.density(closed, rate_hz)))
            .collect()
    }
}
