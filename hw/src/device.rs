//! What every device says about itself.

use std::borrow::Cow;

/// Names a camera or a mirror in reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// The driver and its address. Two real mirrors are the same one if their names are equal.
    pub name: String,
    /// False if there is hardware behind it.
    pub simulated: bool,
}

impl Device {
    /// A device with hardware behind it.
    pub fn real(name: impl Into<String>) -> Self {
        Self { name: name.into(), simulated: false }
    }

    /// A device that only computes.
    pub fn simulated(name: impl Into<String>) -> Self {
        Self { name: name.into(), simulated: true }
    }
}

/// A failure in a device's own words. Made from a `&'static str`, it allocates nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DeviceError(Cow<'static, str>);

impl DeviceError {
    /// An error with this message.
    pub fn new(message: impl Into<Cow<'static, str>>) -> Self {
        Self(message.into())
    }
}
