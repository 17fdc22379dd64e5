//! Sets a camera up, and reads back what it really does: cameras round and clamp without a word.

use std::ffi::c_int;

use super::api::{AravisApi, AravisCalls, GObject, Pointer};
use super::{Achieved, Settings, Value};
use crate::sdk::{c_string, text};
use crate::{DeviceError, FrameFormat, PixelType};

/// Features whose names start with these are set first, because they change what the region and the other
/// settings mean, or overwrite them.
const EARLY: [&str; 4] = ["UserSet", "Binning", "Decimation", "Reverse"];
const CONTINUOUS: c_int = 0;
/// How far the camera's rate may be from the rig's, as a fraction.
pub(super) const RATE_TOLERANCE: f64 = 0.01;

pub(super) struct CameraSetup<'a> {
    api: &'a AravisApi,
    calls: &'a AravisCalls,
    camera: Pointer,
}

impl<'a> CameraSetup<'a> {
    pub(super) fn of(api: &'a AravisApi, camera: &'a GObject) -> Self {
        Self { api, calls: &api.calls, camera: camera.pointer }
    }

    pub(super) fn apply(&self, settings: &Settings) -> Result<Achieved, DeviceError> {
        let (early, late): (Vec<_>, Vec<_>) =
            settings.features.iter().partition(|(name, _)| EARLY.iter().any(|start| name.starts_with(start)));
        self.set_features(&early)?;
        self.set_image(settings)?;
        let free_running = self.set_timing(settings)?;
        self.set_features(&late)?;

        let Self { api, calls, camera } = *self;
        let read = |what, get: unsafe extern "C" fn(_, _) -> f64| {
            // SAFETY: the camera is alive.
            api.attempt(what, |error| unsafe { get(camera, error) })
        };
        let rate_hz =
            free_running.then(|| read("cannot read the frame rate", calls.arv_camera_get_frame_rate));
        let (rate_hz, asked_hz) = (rate_hz.transpose()?, settings.rate_hz);
        if let Some(rate_hz) = rate_hz.filter(|rate_hz| (rate_hz / asked_hz - 1.0).abs() > RATE_TOLERANCE) {
            return Err(DeviceError::new(format!(
                "it was asked for {asked_hz} Hz, and gives {rate_hz:.1} Hz; \
                 ask for that rate, or for a smaller region or a shorter exposure"
            )));
        }
        let exposure_us = read("cannot read the exposure", calls.arv_camera_get_exposure_time).ok();
        Ok(Achieved { format: self.format(settings)?, rate_hz, exposure_us })
    }

    fn set_image(&self, settings: &Settings) -> Result<(), DeviceError> {
        let Self { api, calls, camera } = *self;
        if let Some(name) = &settings.pixel_format {
            let format = c_string(name)?;
            // SAFETY: the camera is alive, and the name is a C string.
            api.attempt(&format!("cannot set the pixel format {name}"), |error| unsafe {
                (calls.arv_camera_set_pixel_format_from_string)(camera, format.as_ptr(), error)
            })?;
        }
        let Some(region) = settings.region else { return Ok(()) };
        let ([x, y, width, height], mut sensor) = (region.map(c_int::from), (0, 0));
        // SAFETY: the camera is alive, and the places are ours.
        let known = api.attempt("cannot read the sensor's size", |error| unsafe {
            (calls.arv_camera_get_sensor_size)(camera, &mut sensor.0, &mut sensor.1, error)
        });
        if known.is_ok() && (x + width > sensor.0 || y + height > sensor.1) {
            let (columns, rows) = sensor;
            return Err(DeviceError::new(format!(
                "the region {region:?} is not within its sensor of {columns} columns and {rows} rows"
            )));
        }
        // SAFETY: the camera is alive.
        api.attempt(&format!("cannot set the region {region:?}"), |error| unsafe {
            (calls.arv_camera_set_region)(camera, x, y, width, height, error)
        })
    }

    /// Sets the exposure, and the trigger or the rate. Returns true if the camera keeps the rate itself,
    /// and can report it.
    fn set_timing(&self, settings: &Settings) -> Result<bool, DeviceError> {
        let Self { api, calls, camera } = *self;
        let trigger = settings.trigger.as_ref().map(c_string).transpose()?;
        // SAFETY: the camera is alive, and the trigger's name is a C string.
        unsafe {
            // A camera without this feature has no other mode.
            _ = api.attempt("", |error| (calls.arv_camera_set_acquisition_mode)(camera, CONTINUOUS, error));
            // The exposure bounds the rate, so it comes first.
            if let Some(exposure_us) = settings.exposure_us {
                api.attempt("cannot set the exposure", |error| {
                    (calls.arv_camera_set_exposure_time)(camera, exposure_us, error)
                })?;
            }
            if let Some(trigger) = trigger {
                let set = |error| (calls.arv_camera_set_trigger)(camera, trigger.as_ptr(), error);
                return api.attempt(&format!("cannot set the trigger {trigger:?}"), set).map(|()| false);
            }
            let what = "cannot set the frame rate";
            let available =
                api.attempt(what, |error| (calls.arv_camera_is_frame_rate_available)(camera, error))?;
            if available != 0 {
                api.attempt(what, |error| {
                    (calls.arv_camera_set_frame_rate)(camera, settings.rate_hz, error)
                })?;
            }
            Ok(available != 0)
        }
    }

    fn set_features(&self, features: &[&(String, Value)]) -> Result<(), DeviceError> {
        // SAFETY: the camera is alive. Aravis checks no value's range unless it is told to.
        let check_ranges =
            |on: bool| unsafe { (self.calls.arv_camera_set_range_check_policy)(self.camera, on.into()) };
        check_ranges(true);
        let outcome = features.iter().try_for_each(|(name, value)| self.set_feature(name, value));
        check_ranges(false);
        outcome
    }

    fn set_feature(&self, name: &str, value: &Value) -> Result<(), DeviceError> {
        let Self { api, calls, camera } = *self;
        let (what, key) = (format!("cannot set the feature {name}"), c_string(name)?);
        let word = c_string(if let Value::Text(word) = value { word } else { "" })?;
        // SAFETY: the camera and so its nodes are alive, and the strings outlive the calls.
        unsafe {
            let (key, device) = (key.as_ptr(), (calls.arv_camera_get_device)(camera));
            let node = (calls.arv_device_get_feature)(device, key);
            if node.is_null() {
                return Err(DeviceError::new(format!("it has no feature {name}")));
            }
            let is =
                |kind: unsafe extern "C" fn() -> usize| (calls.g_type_check_instance_is_a)(node, kind()) != 0;
            api.attempt(&what, |error| match *value {
                Value::Boolean(true) if is(calls.arv_gc_command_get_type) => {
                    (calls.arv_camera_execute_command)(camera, key, error)
                }
                Value::Boolean(on) => (calls.arv_camera_set_boolean)(camera, key, on.into(), error),
                Value::Integer(number) if is(calls.arv_gc_float_get_type) => {
                    (calls.arv_camera_set_float)(camera, key, number as f64, error)
                }
                Value::Integer(number) => (calls.arv_camera_set_integer)(camera, key, number, error),
                Value::Float(number) => (calls.arv_camera_set_float)(camera, key, number, error),
                Value::Text(_) => (calls.arv_camera_set_string)(camera, key, word.as_ptr(), error),
            })
        }
    }

    /// Reads the format of the frames that the camera will send. It fails if an engine could not read them
    /// in place.
    fn format(&self, settings: &Settings) -> Result<FrameFormat, DeviceError> {
        let Self { api, calls, camera } = *self;
        let (what, mut region) = ("cannot read the frames' format", [0; 4]);
        let [x, y, width, height] = &mut region;
        // SAFETY: the camera is alive, and the places are ours.
        let (code, name, payload) = unsafe {
            api.attempt(what, |error| (calls.arv_camera_get_region)(camera, x, y, width, height, error))?;
            (
                api.attempt(what, |error| (calls.arv_camera_get_pixel_format)(camera, error))?,
                api.attempt(what, |error| {
                    text((calls.arv_camera_get_pixel_format_as_string)(camera, error))
                })?,
                api.attempt(what, |error| (calls.arv_camera_get_payload)(camera, error))?,
            )
        };
        let refuse = |reason: String| Err(DeviceError::new(reason));
        if let Some(asked) = settings.region.filter(|asked| asked.map(c_int::from) != region) {
            return refuse(format!("it was asked for the region {asked:?}, and gives {region:?}"));
        }
        let [.., width, height] = region.map(|side| side as usize);
        if [width, height].iter().any(|side| !(1..=4096).contains(side)) {
            return refuse(format!(
                "its frames are {height} x {width}; ask for a region of 4096 x 4096 at most"
            ));
        }
        let Some(pixel) = pixel_type(code) else {
            return refuse(format!("its pixels are {name}; ask for Mono8, Mono10, Mono12, Mono14 or Mono16"));
        };
        let format = FrameFormat { width, height, pixel };
        if payload as usize != format.bytes() {
            let bytes = format.bytes();
            return refuse(format!(
                "it sends {payload} bytes for {bytes} of pixels; turn off chunks and padding"
            ));
        }
        Ok(format)
    }
}

/// Recognises the formats that have one grey pixel in a byte or in two.
fn pixel_type(code: u32) -> Option<PixelType> {
    match code {
        0x0108_0001 => Some(PixelType::U8),
        0x0110_0003 | 0x0110_0005 | 0x0110_0025 | 0x0110_0007 => Some(PixelType::U16),
        _ => None,
    }
}
