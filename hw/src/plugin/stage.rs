//! A plug-in's stage: code that turns a frame into a command.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use super::{Plugin, load, with_error_text};
use crate::sdk::calls;
use crate::{DeviceError, FrameFormat, PixelType};

/// The header's `strehl_stage_info`.
#[repr(C)]
pub(crate) struct StageInfo {
    width: u32,
    height: u32,
    pixel: u32,
    slopes: u32,
    actuators: u32,
}

/// The header's `strehl_stage_input`.
#[repr(C)]
pub(crate) struct StageArrays {
    frame_id: u64,
    pixels: *const c_void,
    slopes: *const f32,
    last: *const f32,
    built_in: *const f32,
}

calls! { StageCalls {
    fn strehl_stage_open(*const c_void, *const StageInfo, *mut *mut c_void, *mut c_char) -> c_int;
    fn strehl_stage_step(*mut c_void, *const StageArrays, *mut f32, *mut c_char) -> c_int;
    fn strehl_stage_close(*mut c_void);
}}

/// A plug-in's stage, opened for one loop.
pub struct PluginStage {
    calls: StageCalls,
    stage: *mut c_void,
    /// The bytes of a frame, and the numbers of slopes and of actuators, that the plug-in was told of.
    sizes: [usize; 3],
}

impl PluginStage {
    /// Loads the plug-in, and opens its stage for a loop of this size.
    pub fn open(
        plugin: &Plugin,
        format: FrameFormat,
        slopes: usize,
        actuators: usize,
    ) -> Result<Self, DeviceError> {
        let (calls, mut stage) = (StageCalls::bind(&load(&plugin.library)?)?, null_mut());
        let pixel = match format.pixel {
            PixelType::U8 => 1,
            PixelType::U16 => 2,
            PixelType::I16 => 3,
            PixelType::F32 => 4,
        };
        let sizes = [format.bytes(), slopes, actuators];
        let [width, height, slopes, actuators] =
            [format.width, format.height, slopes, actuators].map(|size| size as u32);
        let info = StageInfo { width, height, pixel, slopes, actuators };
        // SAFETY: the arguments are as the header describes them, and outlive the call.
        plugin.open_with("strehl_stage_open", |options, error| unsafe {
            (calls.strehl_stage_open)(options, &info, &mut stage, error)
        })?;
        Ok(Self { calls, stage, sizes })
    }

    /// Has the plug-in change `command`. `pixels` may be empty. Panics if an array has another size than the loop's.
    pub fn step(
        &mut self,
        frame_id: u64,
        pixels: &[u8],
        [slopes, last, built_in]: [&[f32]; 3],
        command: &mut [f32],
    ) -> Result<(), DeviceError> {
        let [bytes, slope_count, actuators] = self.sizes;
        assert!([0, bytes].contains(&pixels.len()) && slopes.len() == slope_count);
        assert_eq!([last.len(), built_in.len(), command.len()], [actuators; 3]);
        let pixels = if pixels.is_empty() { null() } else { pixels.as_ptr().cast() };
        let input = StageArrays {
            frame_id,
            pixels,
            slopes: slopes.as_ptr(),
            last: last.as_ptr(),
            built_in: built_in.as_ptr(),
        };
        // SAFETY: the stage is open, and the arrays have the sizes that it was told of.
        with_error_text(|error| unsafe {
            (self.calls.strehl_stage_step)(self.stage, &input, command.as_mut_ptr(), error)
        })
        .map_err(|error| DeviceError::new(format!("strehl_stage_step: {error}")))
    }
}

impl Drop for PluginStage {
    fn drop(&mut self) {
        // SAFETY: the stage is open, and is not used again.
        unsafe { (self.calls.strehl_stage_close)(self.stage) }
    }
}
