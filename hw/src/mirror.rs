//! The deformable mirror, as the guard sees it.

use std::ops::RangeInclusive;

use crate::{Device, DeviceError};

/// Something that takes commands. Dropping it releases the device, and must not move it.
pub trait Mirror: Send {
    /// Names the mirror.
    fn device(&self) -> Device;

    /// The length of a command.
    fn actuators(&self) -> usize;

    /// The values that the device can take, if it has bounds. A rig's limits must lie within them.
    fn range(&self) -> Option<RangeInclusive<f32>> {
        None
    }

    /// Writes the shape that the mirror has now into `command`. Returns false if it cannot tell.
    /// An SDK's record of what this process has sent is not enough, since an earlier process may have moved
    /// the mirror.
    fn read_back(&mut self, _command: &mut [f32]) -> Result<bool, DeviceError> {
        Ok(false)
    }

    /// Where every actuator stands once the device has been switched on, if that is known. If a mirror
    /// cannot tell its shape and no shape was saved for it, the guard assumes that it stands there.
    fn at_power_on(&self) -> Option<f32> {
        None
    }

    /// Hands a command to the device. The loop thread calls this, so it should not allocate or lock.
    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError>;
}

/// Refuses a command that no driver should pass on, whatever the guard before it does.
pub(crate) fn check_command(command: &[f32], actuators: usize) -> Result<(), DeviceError> {
    if command.len() != actuators {
        return Err(DeviceError::new("the command does not have one value for each actuator"));
    }
    // This is a fold because `all` stops early and so cannot be vectorised.
    if !command.iter().fold(true, |finite, value| finite & value.is_finite()) {
        return Err(DeviceError::new("the command has a value that is not finite"));
    }
    Ok(())
}

/// A mirror that takes every command and does nothing.
#[derive(Clone, Copy, Debug)]
pub struct NullMirror {
    actuators: usize,
}

impl NullMirror {
    /// Makes a mirror with this many actuators.
    pub fn new(actuators: usize) -> Self {
        Self { actuators }
    }
}

impl Mirror for NullMirror {
    fn device(&self) -> Device {
        Device::simulated("none")
    }

    fn actuators(&self) -> usize {
        self.actuators
    }

    fn send(&mut self, _command: &[f32]) -> Result<(), DeviceError> {
        Ok(())
    }
}
