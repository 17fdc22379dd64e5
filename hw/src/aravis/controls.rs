//! Changes a camera's exposure, gain and rate while it streams. Aravis keeps the control channel apart from
//! the stream, so this holds up no frame.

use std::sync::{Mutex, PoisonError};

use super::api::{AravisApi, ErrorOut, GObject, Pointer};
use super::setup::RATE_TOLERANCE;
use crate::{Acquisition, CameraControls, DeviceError};

pub(super) struct AravisControls {
    api: AravisApi,
    /// A reference of its own to the camera, until that is closed.
    camera: Mutex<Option<GObject>>,
    /// Whether the camera keeps its own rate. Setting a rate would take any other off its trigger.
    is_free_running: bool,
}

impl AravisControls {
    pub(super) fn new(api: AravisApi, camera: &GObject, is_free_running: bool) -> Result<Self, DeviceError> {
        // SAFETY: the camera is alive.
        let shared =
            api.create("cannot share it", |_| unsafe { (api.calls.g_object_ref)(camera.pointer) })?;
        Ok(Self { api, camera: Mutex::new(Some(shared)), is_free_running })
    }

    /// Lets go of the camera, once any change that is under way has ended.
    pub(super) fn close(&self) {
        self.camera.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    fn read(&self, camera: &GObject) -> Acquisition {
        let calls = &self.api.calls;
        let read = |get: unsafe extern "C" fn(Pointer, ErrorOut) -> f64| {
            // SAFETY: the camera is alive.
            self.api.attempt("", |error| unsafe { get(camera.pointer, error) }).ok()
        };
        Acquisition {
            exposure_us: read(calls.arv_camera_get_exposure_time),
            gain: read(calls.arv_camera_get_gain),
            rate_hz: read(calls.arv_camera_get_frame_rate).filter(|_| self.is_free_running),
        }
    }

    fn write(&self, camera: &GObject, wanted: Acquisition) -> Result<(), DeviceError> {
        let calls = &self.api.calls;
        let mut steps = [
            ("cannot set the exposure", calls.arv_camera_set_exposure_time, wanted.exposure_us),
            ("cannot set the gain", calls.arv_camera_set_gain, wanted.gain),
            ("cannot set the frame rate", calls.arv_camera_set_frame_rate, wanted.rate_hz),
        ];
        // The exposure must fit into the period at every step.
        if wanted.rate_hz < self.read(camera).rate_hz {
            steps.reverse();
        }
        for (what, set, value) in steps {
            let Some(value) = value else { continue };
            // SAFETY: the camera is alive.
            self.api.attempt(what, |error| unsafe { set(camera.pointer, value, error) })?;
        }
        Ok(())
    }
}

impl CameraControls for AravisControls {
    fn apply(&self, wanted: Acquisition) -> Result<Acquisition, DeviceError> {
        let held = self.camera.lock().unwrap_or_else(PoisonError::into_inner);
        let camera = held.as_ref().ok_or(DeviceError::new("the camera has been closed"))?;
        if wanted.rate_hz.is_some() && !self.is_free_running {
            return Err(DeviceError::new("the camera has no rate of its own to set"));
        }
        let before = self.read(camera);
        let changed = self.write(camera, wanted).and_then(|()| {
            let after = self.read(camera);
            match wanted.rate_hz.or(before.rate_hz).zip(after.rate_hz) {
                Some((due_hz, rate_hz)) if (rate_hz / due_hz - 1.0).abs() > RATE_TOLERANCE => {
                    Err(DeviceError::new(format!(
                        "the camera would give {rate_hz:.1} Hz, not {due_hz:.1}; ask for that rate, or for a shorter exposure"
                    )))
                }
                _ => Ok(after),
            }
        });
        changed.inspect_err(|_| _ = self.write(camera, before))
    }
}
