//! A plug-in's camera. Its `read` waits on a thread of its own, and writes straight into a slot.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use super::{OK, Plugin, TextBuffer, attempt, load};
use crate::sdk::calls;
use crate::{Counter, Device, DeviceError, FedCamera, Feed, Frame, FrameFormat, PixelType, Stamps, clock};

const NO_FRAME: c_int = 1;
const INCOMPLETE: c_int = 2;
const ENDED: c_int = 3;
/// How soon a camera without frames notices that it is being closed.
const TIMEOUT_MS: u32 = 100;
/// Ids must stay under this, which is far below what a feed can hold.
const MAX_ID: u64 = 1 << 47;

calls! { CameraCalls {
    fn strehl_camera_open(*const c_void, *mut c_void, *mut *mut c_void, *mut c_char) -> c_int;
    fn strehl_camera_read(*mut c_void, *mut u8, u32, *mut u64, *mut c_char) -> c_int;
    fn strehl_camera_close(*mut c_void);
}}
calls! { StartCall {
    fn strehl_camera_start(*mut c_void, *mut c_char) -> c_int;
}}

/// The header's `strehl_camera_info`.
#[repr(C)]
struct CameraInfo {
    rate_hz: f64,
    width: u32,
    height: u32,
    pixel: u32,
    name: TextBuffer,
}

impl CameraInfo {
    fn format(&self) -> Result<FrameFormat, DeviceError> {
        let Self { width, height, pixel, .. } = *self;
        let types = [PixelType::U8, PixelType::U16, PixelType::I16, PixelType::F32];
        match pixel.checked_sub(1).and_then(|code| types.get(code as usize)) {
            Some(&pixel) if [width, height].iter().all(|side| (1..=4096).contains(side)) => {
                Ok(FrameFormat { width: width as usize, height: height as usize, pixel })
            }
            _ => Err(DeviceError::new(format!(
                "strehl_camera_open gave frames of {height} x {width} with pixel type {pixel}; \
                 the sides must be from 1 to 4096, and the type from 1 to 4"
            ))),
        }
    }
}

/// What a rig asks of a plug-in's camera.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CameraSettings {
    /// The rate, in frames a second.
    pub rate_hz: f64,
    /// The number of columns, or 0 to leave that to the plug-in.
    pub width: u32,
    /// The number of rows, or 0 to leave that to the plug-in.
    pub height: u32,
    /// How many frames the ring holds.
    pub slots: usize,
    /// The core of the thread that reads.
    pub core: Option<usize>,
}

impl CameraSettings {
    /// Asks for frames of any size, at this rate.
    pub fn at(rate_hz: f64) -> Self {
        Self { rate_hz, width: 0, height: 0, slots: 4, core: None }
    }
}

/// An open camera. Dropping it closes it.
struct PluginCamera {
    calls: CameraCalls,
    start: Option<StartCall>,
    handle: *mut c_void,
}

// SAFETY: the header tells a plug-in that its calls come from several threads, one at a time.
unsafe impl Send for PluginCamera {}

impl Plugin {
    /// Opens the plug-in's camera, which always counts as a real one.
    pub fn camera(&self, settings: &CameraSettings) -> Result<FedCamera, DeviceError> {
        let &CameraSettings { rate_hz, width, height, slots, core } = settings;
        let library = load(&self.library)?;
        let (calls, start) = (CameraCalls::bind(&library)?, StartCall::bind(&library).ok());
        let (mut info, mut handle) =
            (CameraInfo { rate_hz, width, height, pixel: 0, name: TextBuffer::new() }, null_mut());
        // SAFETY: the arguments are as the header describes them.
        self.open_with("strehl_camera_open", |options, error| unsafe {
            (calls.strehl_camera_open)(options, (&raw mut info).cast(), &mut handle, error)
        })?;
        let open = PluginCamera { calls, start, handle };
        let counters = [Counter::new("incomplete_frames"), Counter::new("missing_frames")];
        let (device, counted) = (Device::real(self.name(&info.name)), counters.clone());
        let camera =
            FedCamera::new(device, info.format()?, slots, core, move |feed| open.fill(feed, counted))?;
        Ok(camera.counting(counters))
    }
}

impl PluginCamera {
    fn fill(self, feed: &mut Feed, [incomplete, missing]: [Counter; 2]) -> Result<(), DeviceError> {
        if let Some(StartCall { strehl_camera_start }) = self.start {
            // SAFETY: the camera is open.
            attempt("strehl_camera_start", |error| unsafe { strehl_camera_start(self.handle, error) })?;
        }
        let rows = feed.ring().format().height;
        let mut next = feed.begin(0);
        while !feed.is_stopped() {
            let (pixels, mut id, mut error) = (feed.address(next.slot), next.id, TextBuffer::new());
            // SAFETY: the camera is open, and the slot has room for a frame and has been withdrawn.
            let status = unsafe {
                (self.calls.strehl_camera_read)(self.handle, pixels, TIMEOUT_MS, &mut id, error.room())
            };
            let stamps = Stamps { published_ns: Some(clock::now_ns()), due_ns: None };
            match status {
                NO_FRAME => continue,
                ENDED => break,
                OK | INCOMPLETE if (next.id..MAX_ID).contains(&id) => missing.add(id - next.id),
                OK | INCOMPLETE => {
                    let expected = next.id;
                    return Err(DeviceError::new(format!(
                        "strehl_camera_read made the id {expected} into {id}"
                    )));
                }
                _ => return Err(DeviceError::new(format!("strehl_camera_read: {error}"))),
            }
            if status == OK {
                feed.publish(Frame { id, ..next }, rows, stamps);
                next = feed.begin(id + 1);
            } else {
                incomplete.add(1);
                next.id = id + 1;
            }
        }
        Ok(())
    }
}

impl Drop for PluginCamera {
    fn drop(&mut self) {
        // SAFETY: the camera is open, and is not used again.
        unsafe { (self.calls.strehl_camera_close)(self.handle) }
    }
}
