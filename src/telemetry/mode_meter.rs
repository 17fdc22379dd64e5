//! Measures the modes in a turn's slopes and in its command, for `record.modes`.

use super::Setup;
use crate::engine::cpu::{Simd, SmallMatrix};
use crate::error::{About, Result};
use crate::pipeline::modal::ModalBasis;
use crate::realtime::Record;

/// It keeps the modes and the flat that it was made with, so that all its rows can be compared.
pub struct ModeMeter {
    from_slopes: SmallMatrix,
    from_commands: SmallMatrix,
    flat: Vec<f32>,
}

impl ModeMeter {
    /// Returns `None` unless the setup asks for the modes to be recorded.
    pub fn of(Setup { config, plan, .. }: &Setup) -> Result<Option<Self>> {
        if !config.record.modes {
            return Ok(None);
        }
        let basis = ModalBasis::in_force(plan).about("record.modes")?;
        let matrix = |values: &[f32], width: usize| {
            SmallMatrix::new(Simd::best(), [basis.count, width], |mode, at| values[mode * width + at])
        };
        Ok(Some(Self {
            from_slopes: matrix(&basis.from_slopes, plan.slopes()),
            from_commands: matrix(&basis.from_commands, plan.actuators()),
            flat: plan.flat(),
        }))
    }

    pub fn modes(&self) -> usize {
        self.from_slopes.result().len()
    }

    /// Returns `[2, modes]`: what the sensor saw of each mode, and what the mirror has of it.
    pub fn measure(&mut self, record: &Record) -> Vec<f32> {
        let moved: Vec<f32> = record.sent.iter().zip(&self.flat).map(|(sent, flat)| sent - flat).collect();
        [self.from_slopes.times(&record.slopes), self.from_commands.times(&moved)].concat()
    }
}
