//! What can be changed of a camera while its frames keep coming.

use crate::DeviceError;

/// A camera's exposure, gain and rate. Take the default, and set what is known or wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Acquisition {
    /// The exposure time of each frame.
    pub exposure_us: Option<f64>,
    /// The analogue gain, in the camera's own unit.
    pub gain: Option<f64>,
    /// The frame rate, which a triggered camera does not have.
    pub rate_hz: Option<f64>,
}

/// Changes a camera's settings. It is never called on the loop thread, so it may wait and allocate.
pub trait CameraControls: Send + Sync {
    /// Sets each value that `wanted` has, and returns all that the camera then says of itself. If it fails, the
    /// camera must be left as it was. With the default `wanted`, it only reads.
    fn apply(&self, wanted: Acquisition) -> Result<Acquisition, DeviceError>;
}
