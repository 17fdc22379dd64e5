//! Makes Aravis's fake camera show a frame source in place of its ramp.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use super::api::{AravisCalls, GObject, Pointer};
use crate::source::ExposureBuffer;
use crate::{Exposure, FrameSource, view};

/// A source that a fake camera calls. It must outlive the camera's stream.
pub(super) struct FakeCameraSource(*mut PaintState);

struct PaintState {
    calls: AravisCalls,
    source: Box<dyn FrameSource>,
    frame: ExposureBuffer,
    period: u64,
}

// SAFETY: what it points to is `Send`, and only the stream's thread uses it until it is dropped.
unsafe impl Send for FakeCameraSource {}

impl FakeCameraSource {
    /// # Safety
    ///
    /// `camera` must be the fake, and the source's format that of its frames.
    pub(super) unsafe fn show(calls: AravisCalls, camera: &GObject, source: Box<dyn FrameSource>) -> Self {
        let frame = ExposureBuffer::new(source.format());
        let state = Box::into_raw(Box::new(PaintState { calls, source, frame, period: 0 }));
        // SAFETY: the camera is alive, and its device is a fake one.
        unsafe {
            let fake = (calls.arv_fake_device_get_fake_camera)((calls.arv_camera_get_device)(camera.pointer));
            (calls.arv_fake_camera_set_fill_pattern)(fake, paint, state.cast());
        }
        Self(state)
    }
}

/// The fake camera cannot withhold a frame, so one that the source does not give is dark.
unsafe extern "C" fn paint(buffer: Pointer, state: Pointer, _exposure: u32, _gain: u32, _format: u32) {
    // SAFETY: this is the pointer from `show`, and only this thread uses it.
    let PaintState { calls, source, frame, period } = unsafe { &mut *state.cast() };
    let pixels = frame.pixels();
    if !matches!(catch_unwind(AssertUnwindSafe(|| source.expose(*period, pixels))), Ok(Ok(Exposure::Taken))) {
        pixels.fill(0);
    }
    // SAFETY: the buffer is a slot that has been lent to Aravis, and has the source's format.
    unsafe { view::copy(pixels.as_ptr(), (calls.arv_buffer_get_data)(buffer, null_mut()), pixels.len()) };
    *period += 1;
}

impl Drop for FakeCameraSource {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the stream that used it has ended.
        drop(unsafe { Box::from_raw(self.0) });
    }
}
