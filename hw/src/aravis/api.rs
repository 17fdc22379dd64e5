//! The calls of Aravis 0.8 and of the GLib under it, with their errors and their objects' lifetimes.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use crate::sdk::{SharedLibrary, calls, text};
use crate::{DeviceError, Loaded};

/// Any of GLib's objects.
pub(super) type Pointer = *mut c_void;
/// Where a call puts its error.
pub(super) type ErrorOut = *mut *mut GError;
pub(super) type StreamCallback = unsafe extern "C" fn(Pointer, c_int, Pointer);
pub(super) type FillPattern = unsafe extern "C" fn(Pointer, Pointer, u32, u32, u32);
type SetProperties = unsafe extern "C" fn(Pointer, *const c_char, ...);

#[repr(C)]
pub(crate) struct GError {
    domain: u32,
    code: c_int,
    message: *const c_char,
}

calls! { AravisCalls {
    fn g_error_free(*mut GError);
    fn g_object_unref(Pointer);
    fn g_object_ref(Pointer) -> Pointer;
    fn g_type_check_instance_is_a(Pointer, usize) -> c_int;
    fn g_inet_address_new_from_string(*const c_char) -> Pointer;

    fn arv_enable_interface(*const c_char);
    fn arv_disable_interface(*const c_char);
    fn arv_update_device_list();
    fn arv_get_n_devices() -> c_uint;
    fn arv_get_device_id(c_uint) -> *const c_char;
    fn arv_get_device_address(c_uint) -> *const c_char;
    fn arv_get_device_vendor(c_uint) -> *const c_char;
    fn arv_get_device_model(c_uint) -> *const c_char;
    fn arv_get_device_protocol(c_uint) -> *const c_char;

    fn arv_gv_device_new(Pointer, Pointer, ErrorOut) -> Pointer;
    fn arv_camera_new(*const c_char, ErrorOut) -> Pointer;
    fn arv_camera_new_with_device(Pointer, ErrorOut) -> Pointer;
    fn arv_camera_get_device(Pointer) -> Pointer;
    fn arv_camera_is_gv_device(Pointer) -> c_int;
    fn arv_camera_is_uv_device(Pointer) -> c_int;
    fn arv_camera_gv_set_stream_options(Pointer, c_int);
    fn arv_camera_uv_set_usb_mode(Pointer, c_int);

    fn arv_camera_set_region(Pointer, c_int, c_int, c_int, c_int, ErrorOut);
    fn arv_camera_get_region(Pointer, *mut c_int, *mut c_int, *mut c_int, *mut c_int, ErrorOut);
    fn arv_camera_get_sensor_size(Pointer, *mut c_int, *mut c_int, ErrorOut);
    fn arv_camera_set_pixel_format_from_string(Pointer, *const c_char, ErrorOut);
    fn arv_camera_get_pixel_format(Pointer, ErrorOut) -> u32;
    fn arv_camera_get_pixel_format_as_string(Pointer, ErrorOut) -> *const c_char;
    fn arv_camera_set_exposure_time(Pointer, f64, ErrorOut);
    fn arv_camera_get_exposure_time(Pointer, ErrorOut) -> f64;
    fn arv_camera_set_gain(Pointer, f64, ErrorOut);
    fn arv_camera_get_gain(Pointer, ErrorOut) -> f64;
    fn arv_camera_is_frame_rate_available(Pointer, ErrorOut) -> c_int;
    fn arv_camera_set_frame_rate(Pointer, f64, ErrorOut);
    fn arv_camera_get_frame_rate(Pointer, ErrorOut) -> f64;
    fn arv_camera_set_trigger(Pointer, *const c_char, ErrorOut);
    fn arv_camera_set_acquisition_mode(Pointer, c_int, ErrorOut);
    fn arv_camera_get_payload(Pointer, ErrorOut) -> c_uint;

    fn arv_device_get_feature(Pointer, *const c_char) -> Pointer;
    fn arv_gc_float_get_type() -> usize;
    fn arv_gc_command_get_type() -> usize;
    fn arv_camera_set_range_check_policy(Pointer, c_int);
    fn arv_camera_set_boolean(Pointer, *const c_char, c_int, ErrorOut);
    fn arv_camera_set_integer(Pointer, *const c_char, i64, ErrorOut);
    fn arv_camera_set_float(Pointer, *const c_char, f64, ErrorOut);
    fn arv_camera_set_string(Pointer, *const c_char, *const c_char, ErrorOut);
    fn arv_camera_execute_command(Pointer, *const c_char, ErrorOut);

    fn arv_camera_create_stream(Pointer, StreamCallback, Pointer, ErrorOut) -> Pointer;
    fn arv_camera_start_acquisition(Pointer, ErrorOut);
    fn arv_camera_stop_acquisition(Pointer, ErrorOut);
    fn arv_stream_push_buffer(Pointer, Pointer);
    fn arv_stream_try_pop_buffer(Pointer) -> Pointer;
    fn arv_stream_get_n_buffers(Pointer, *mut c_int, *mut c_int);
    fn arv_buffer_new(usize, *mut u8) -> Pointer;
    fn arv_buffer_get_status(Pointer) -> c_int;
    fn arv_buffer_get_data(Pointer, *mut usize) -> *mut u8;
    fn arv_buffer_get_frame_id(Pointer) -> u64;
    fn arv_buffer_get_image_width(Pointer) -> c_int;
    fn arv_buffer_get_image_height(Pointer) -> c_int;

    fn arv_fake_device_get_fake_camera(Pointer) -> Pointer;
    fn arv_fake_camera_set_fill_pattern(Pointer, FillPattern, Pointer);
}}

// The first releases of 0.8 lack these.
calls! { VersionCalls {
    fn arv_get_major_version() -> c_uint;
    fn arv_get_minor_version() -> c_uint;
    fn arv_get_micro_version() -> c_uint;
}}

/// Where Aravis may look for cameras.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interface {
    /// GigE Vision. Looking broadcasts on every network of this machine.
    GigE,
    /// USB3 Vision.
    Usb,
    /// The fake camera within this process.
    Fake,
}

/// The loaded library.
#[derive(Clone, Copy)]
pub(super) struct AravisApi {
    pub(super) calls: AravisCalls,
    /// The last part of the version, such as 26 for 0.8.26. It is 0 if the library does not tell.
    pub(super) micro_version: c_uint,
    set_properties: SetProperties,
}

impl AravisApi {
    pub(super) fn load(file: Option<&Path>) -> Result<(Self, Loaded), DeviceError> {
        // By its full name: the next series has other signatures.
        let library =
            SharedLibrary::load("Aravis 0.8 (Debian's libaravis-0.8-0)", file, &["libaravis-0.8.so.0"])?;
        let calls = AravisCalls::bind(&library)?;
        // SAFETY: these take no arguments.
        let parts = VersionCalls::bind(&library).ok().map(|version| unsafe {
            [version.arv_get_major_version, version.arv_get_minor_version, version.arv_get_micro_version]
                .map(|part| part())
        });
        let micro_version = parts.map_or(0, |[_, _, micro]| micro);
        let version = parts.map(|[major, minor, micro]| format!("{major}.{minor}.{micro}"));
        if let Some(other) = version.as_ref().filter(|version| !version.starts_with("0.8.")) {
            return Err(DeviceError::new(format!("this is Aravis {other}, and strehl needs Aravis 0.8")));
        }
        // SAFETY: that is its signature in GLib's header.
        let set_properties = unsafe { library.function("g_object_set")? };
        Ok((Self { calls, micro_version, set_properties }, library.loaded(version)))
    }

    /// Makes a call that can fail. Its error is `what`, followed by Aravis's own message.
    pub(super) fn attempt<T>(&self, what: &str, call: impl FnOnce(ErrorOut) -> T) -> Result<T, DeviceError> {
        let mut error: *mut GError = null_mut();
        let result = call(&mut error);
        if error.is_null() {
            return Ok(result);
        }
        // SAFETY: the call has handed us this error, which is read and then freed once.
        let message = unsafe {
            let message = text((*error).message);
            (self.calls.g_error_free)(error);
            message
        };
        Err(DeviceError::new(format!("{what}: {message}")))
    }

    /// Makes a call that gives a new object.
    pub(super) fn create(
        &self,
        what: &str,
        call: impl FnOnce(ErrorOut) -> Pointer,
    ) -> Result<GObject, DeviceError> {
        let unref = self.calls.g_object_unref;
        let made = |error| {
            Some(call(error)).filter(|made| !made.is_null()).map(|pointer| GObject { pointer, unref })
        };
        self.attempt(what, made)?.ok_or_else(|| DeviceError::new(format!("{what}: Aravis gave no reason")))
    }

    /// Does `work` with only the `wanted` interfaces enabled. That choice holds for the whole process, so a
    /// lock guards it.
    pub(super) fn only_on<T>(&self, wanted: &[Interface], work: impl FnOnce() -> T) -> T {
        static CHOICE: Mutex<()> = Mutex::new(());
        let _held = CHOICE.lock().unwrap_or_else(PoisonError::into_inner);
        let all =
            [(Interface::GigE, c"GigEVision"), (Interface::Usb, c"USB3Vision"), (Interface::Fake, c"Fake")];
        for (interface, name) in all {
            let AravisCalls { arv_enable_interface, arv_disable_interface, .. } = self.calls;
            let switch =
                if wanted.contains(&interface) { arv_enable_interface } else { arv_disable_interface };
            // SAFETY: the name is a C string.
            unsafe { switch(name.as_ptr()) };
        }
        work()
    }

    /// # Safety
    ///
    /// The object must have this property, as an int or an enum.
    pub(super) unsafe fn set_property(&self, object: &GObject, name: &CStr, value: c_int) {
        // SAFETY: the list ends with a null, and the caller vouches for the type.
        unsafe { (self.set_properties)(object.pointer, name.as_ptr(), value, null_mut::<c_char>()) }
    }
}

/// A reference to one of GLib's objects. Dropping it releases the reference.
pub(super) struct GObject {
    pub(super) pointer: Pointer,
    unref: unsafe extern "C" fn(Pointer),
}

// SAFETY: Aravis's objects belong to no thread.
unsafe impl Send for GObject {}

impl Drop for GObject {
    fn drop(&mut self) {
        // SAFETY: the reference is ours, and is given up once.
        unsafe { (self.unref)(self.pointer) }
    }
}
