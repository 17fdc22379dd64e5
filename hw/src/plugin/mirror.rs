//! A plug-in's mirror.
//!
//! Real-time contract: `send` allocates nothing and takes no lock, and asks the same of the plug-in.

use std::convert::identity;
use std::ffi::{c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::ptr::null_mut;

use super::{Plugin, TextBuffer, attempt, load, with_error_text};
use crate::sdk::{SdkMirror, calls};
use crate::{Device, DeviceError, Mirror};

const MAX_ACTUATORS: u32 = 65_536;

calls! { MirrorCalls {
    fn strehl_mirror_open(*const c_void, *mut c_void, *mut *mut c_void, *mut c_char) -> c_int;
    fn strehl_mirror_send(*mut c_void, *const f32, *mut c_char) -> c_int;
    fn strehl_mirror_close(*mut c_void);
}}
calls! { ReadBackCall {
    fn strehl_mirror_read_back(*mut c_void, *mut f32, *mut c_char) -> c_int;
}}
calls! { ResetCall {
    fn strehl_mirror_reset(*mut c_void);
}}

/// The header's `strehl_mirror_info`.
#[repr(C)]
struct MirrorInfo {
    actuators: u32,
    min: f32,
    max: f32,
    name: TextBuffer,
}

/// An open mirror. It always counts as a real one.
pub struct PluginMirror {
    calls: MirrorCalls,
    read_back: Option<ReadBackCall>,
    reset: Option<ResetCall>,
    handle: *mut c_void,
    mirror: SdkMirror<f32>,
}

// SAFETY: the header tells a plug-in that its calls come from several threads, one at a time.
unsafe impl Send for PluginMirror {}

impl Plugin {
    /// Opens the plug-in's mirror. With `reset_on_exit` the mirror is reset before it is closed, if its
    /// last command was zero.
    pub fn mirror(&self, reset_on_exit: bool) -> Result<PluginMirror, DeviceError> {
        let library = load(&self.library)?;
        let (calls, reset) =
            (MirrorCalls::bind(&library)?, reset_on_exit.then(|| ResetCall::bind(&library)).transpose()?);
        let (mut info, mut handle) =
            (MirrorInfo { actuators: 0, min: 0.0, max: 0.0, name: TextBuffer::new() }, null_mut());
        // SAFETY: the arguments are as the header describes them.
        self.open_with("strehl_mirror_open", |options, error| unsafe {
            (calls.strehl_mirror_open)(options, (&raw mut info).cast(), &mut handle, error)
        })?;
        let MirrorInfo { actuators, min, max, name } = info;
        // From here on, dropping `opened` closes the mirror.
        let mut opened = PluginMirror {
            calls,
            read_back: ReadBackCall::bind(&library).ok(),
            reset,
            handle,
            mirror: SdkMirror::new(Device::real(self.name(&name)), min..=max),
        };
        if !((1..=MAX_ACTUATORS).contains(&actuators) && min < max) {
            return Err(DeviceError::new(format!(
                "strehl_mirror_open gave {actuators} actuators, with a range of {min} to {max}"
            )));
        }
        opened.mirror.set_actuators(actuators.into(), MAX_ACTUATORS)?;
        Ok(opened)
    }
}

impl Mirror for PluginMirror {
    fn device(&self) -> Device {
        self.mirror.device.clone()
    }

    fn actuators(&self) -> usize {
        self.mirror.values.len()
    }

    fn range(&self) -> Option<RangeInclusive<f32>> {
        Some(self.mirror.range.clone())
    }

    fn read_back(&mut self, command: &mut [f32]) -> Result<bool, DeviceError> {
        let Some(ReadBackCall { strehl_mirror_read_back }) = self.read_back else { return Ok(false) };
        // SAFETY: the mirror is open, and there is room for each of its actuators.
        attempt("strehl_mirror_read_back", |error| unsafe {
            strehl_mirror_read_back(self.handle, self.mirror.values.as_mut_ptr(), error)
        })?;
        command.iter_mut().zip(&self.mirror.values).for_each(|(to, &value)| *to = value);
        Ok(true)
    }

    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        self.mirror.send(command, identity, "strehl_mirror_send", |values| {
            // SAFETY: the mirror is open, and there is a value for each of its actuators.
            with_error_text(|error| unsafe { (self.calls.strehl_mirror_send)(self.handle, values, error) })
        })
    }
}

impl Drop for PluginMirror {
    fn drop(&mut self) {
        // SAFETY: the mirror is open, and is not used again.
        unsafe {
            if let Some(reset) = self.reset.filter(|_| self.mirror.allows_reset()) {
                (reset.strehl_mirror_reset)(self.handle);
            }
            (self.calls.strehl_mirror_close)(self.handle);
        }
    }
}
