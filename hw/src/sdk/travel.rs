//! The last check of a command before a library gets it, and the rule for a vendor's reset.

use std::ops::RangeInclusive;

use crate::DeviceError;
use crate::mirror::check_command;

/// What a mirror can take, and whether it is known to stand at zero.
pub(crate) struct Travel {
    pub(crate) actuators: usize,
    pub(crate) range: RangeInclusive<f32>,
    at_zero: bool,
}

impl Travel {
    pub(crate) fn new(actuators: usize, range: RangeInclusive<f32>) -> Self {
        Self { actuators, range, at_zero: false }
    }

    /// `command`, clamped to the range. The libraries take no length, and may not clamp or refuse a NaN.
    pub(crate) fn admit<'a>(
        &mut self,
        command: &'a [f32],
    ) -> Result<impl Iterator<Item = f32> + use<'a>, DeviceError> {
        check_command(command, self.actuators)?;
        // A send that fails may have moved some of the actuators.
        self.at_zero = false;
        let (min, max) = (*self.range.start(), *self.range.end());
        Ok(command.iter().map(move |value| value.clamp(min, max)))
    }

    /// Notes that the mirror has taken `command`.
    pub(crate) fn reached(&mut self, command: &[f32]) {
        self.at_zero = self.range.contains(&0.0) && command.iter().all(|&value| value == 0.0);
    }

    /// A reset jumps to zero, so it is harmless only when the last command was zero and was taken.
    pub(crate) fn allows_reset(&self) -> bool {
        self.at_zero
    }
}
