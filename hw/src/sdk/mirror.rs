//! What every mirror behind a C library does: check a command, hand it over, and know when a reset is safe.
//!
//! Real-time contract: [`SdkMirror::send`] allocates nothing and takes no lock, even when the library fails.

use std::fmt::{Display, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::mirror::check_command;
use crate::{Device, DeviceError};

/// The part of a mirror's driver that is the same for every library. The library takes values of type `T`.
pub(crate) struct SdkMirror<T> {
    pub(crate) device: Device,
    pub(crate) range: RangeInclusive<f32>,
    /// The array that the library is given, with one value for each actuator.
    pub(crate) values: Vec<T>,
    /// Whether the last command was zero, and the library took it.
    at_zero: bool,
    /// Room for the message of a failed send, set aside beforehand.
    message: Arc<String>,
}

impl<T: Clone + Default> SdkMirror<T> {
    /// It has no actuators until [`set_actuators`](Self::set_actuators) is called.
    pub(crate) fn new(device: Device, range: RangeInclusive<f32>) -> Self {
        let message = Arc::new(String::with_capacity(1024));
        Self { device, range, values: Vec::new(), at_zero: false, message }
    }

    /// Takes the count of actuators that the library gave, if it is a whole number from 1 to `most`.
    pub(crate) fn set_actuators(&mut self, count: f64, most: u32) -> Result<(), DeviceError> {
        if !(1.0..=most.into()).contains(&count) || count.fract() != 0.0 {
            return Err(DeviceError::new(format!("the SDK says that the mirror has {count} actuators")));
        }
        self.values = vec![T::default(); count as usize];
        Ok(())
    }

    /// Checks `command`, clamps it to the range, converts each value, and gives the array to `call`, which is
    /// the library's function `name`. The libraries take no length, and may not clamp or refuse a NaN.
    pub(crate) fn send<E: Display>(
        &mut self,
        command: &[f32],
        convert: impl Fn(f32) -> T,
        name: &str,
        call: impl FnOnce(*const T) -> Result<(), E>,
    ) -> Result<(), DeviceError> {
        check_command(command, self.values.len())?;
        // A send that fails may have moved some of the actuators.
        self.at_zero = false;
        let (min, max) = (*self.range.start(), *self.range.end());
        self.values.iter_mut().zip(command).for_each(|(to, value)| *to = convert(value.clamp(min, max)));
        call(self.values.as_ptr()).map_err(|cause| self.error(name, cause))?;
        self.at_zero = self.range.contains(&0.0) && command.iter().all(|&value| value == 0.0);
        Ok(())
    }

    /// A vendor's reset jumps to zero, so it is harmless only if the mirror is known to stand there.
    pub(crate) fn allows_reset(&self) -> bool {
        self.at_zero
    }

    /// There is room for one message. While an earlier error is still held, as the guard holds the first, a
    /// later one gets a fixed text.
    fn error(&mut self, name: &str, cause: impl Display) -> DeviceError {
        let Some(message) = Arc::get_mut(&mut self.message) else {
            return DeviceError::new("the mirror has refused another command");
        };
        message.clear();
        _ = write!(message, "{name}: {cause}");
        DeviceError::sharing(self.message.clone())
    }
}
