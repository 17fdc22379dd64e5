//! Lends the ring's slots to Aravis, and publishes those that come back whole.
//!
//! It runs in the stream's callback, on Aravis's thread, so a frame is published without a wake-up.
//! Finished buffers are left in the stream's output queue, where Aravis does not touch them. Only the
//! oldest is taken out, withdrawn from the loop, and then lent again.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::api::{AravisCalls, Pointer};
use super::ids::IdStep;
use crate::{Counter, Feed, Frame, Stamps, clock};

const BUFFER_DONE: c_int = 3;
const SUCCESS: c_int = 0;

pub(super) struct StreamReceiver {
    calls: AravisCalls,
    feed: Feed,
    /// The stream while the frames run, and null at other times.
    stream: Pointer,
    /// How many finished buffers stay readable.
    kept: usize,
    /// The core that Aravis's thread is to be pinned to. It is `None` once that has been done.
    core: Option<usize>,
    /// The last whole frame's id: the camera's, and ours.
    last: Option<(u64, u64)>,
    /// How many frames since the last whole one were incomplete.
    spoilt_frames: u64,
    incomplete: Counter,
    missing: Counter,
    wraps: Counter,
    restarts: Counter,
}

// SAFETY: a stream's queues may be used from any thread.
unsafe impl Send for StreamReceiver {}

/// The loop thread takes this lock at the start and the end only.
pub(super) fn lock(receiver: &Mutex<StreamReceiver>) -> MutexGuard<'_, StreamReceiver> {
    receiver.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
///
/// `receiver` must be a `Mutex<StreamReceiver>` that outlives the stream, and the rest as Aravis gives them.
pub(super) unsafe extern "C" fn on_event(receiver: Pointer, event: c_int, buffer: Pointer) {
    if event == BUFFER_DONE && !buffer.is_null() {
        // SAFETY: as the caller promises.
        unsafe { lock(&*receiver.cast()).take(buffer) }
    }
}

impl StreamReceiver {
    pub(super) fn new(calls: AravisCalls, feed: Feed, kept: usize, core: Option<usize>) -> Self {
        let [incomplete, missing, wraps, restarts] =
            ["incomplete_frames", "missing_frames", "id_wraps", "id_restarts"].map(Counter::new);
        Self {
            calls,
            feed,
            stream: null_mut(),
            kept,
            core,
            last: None,
            spoilt_frames: 0,
            incomplete,
            missing,
            wraps,
            restarts,
        }
    }

    pub(super) fn counters(&self) -> Vec<Counter> {
        [&self.incomplete, &self.missing, &self.wraps, &self.restarts].map(Counter::clone).into()
    }

    /// Lends every slot to the stream. If a stream is already attached, it lends nothing.
    ///
    /// # Safety
    ///
    /// `stream` must stay alive until [`detach`](Self::detach), and must end before this does.
    pub(super) unsafe fn attach(&mut self, stream: Pointer) {
        if !std::mem::replace(&mut self.stream, stream).is_null() {
            return;
        }
        let ring = self.feed.ring();
        for slot in 0..ring.slots() {
            // SAFETY: the slot has room for a frame and outlives the stream, which takes the buffer.
            unsafe {
                let buffer = (self.calls.arv_buffer_new)(ring.format().bytes(), self.feed.address(slot));
                (self.calls.arv_stream_push_buffer)(stream, buffer);
            }
        }
    }

    pub(super) fn detach(&mut self) {
        self.stream = null_mut();
    }

    /// # Safety
    ///
    /// `buffer` must be one of ours that the stream has finished with.
    unsafe fn take(&mut self, buffer: Pointer) {
        if self.stream.is_null() {
            return;
        }
        let (calls, format) = (&self.calls, self.feed.ring().format());
        // SAFETY: the stream keeps the buffer alive.
        let (whole, camera_id, slot) = unsafe {
            let whole = (calls.arv_buffer_get_status)(buffer) == SUCCESS
                && (calls.arv_buffer_get_image_width)(buffer) as usize == format.width
                && (calls.arv_buffer_get_image_height)(buffer) as usize == format.height;
            (whole, (calls.arv_buffer_get_frame_id)(buffer), self.slot_of(buffer))
        };
        if whole {
            let frame = Frame { id: self.number(camera_id), slot };
            self.feed.publish(
                frame,
                format.height,
                Stamps { published_ns: Some(clock::now_ns()), due_ns: None },
            );
        } else {
            // Its id is not to be trusted: the packet that carries it may be the one that was lost.
            self.incomplete.add(1);
            self.spoilt_frames += 1;
        }
        self.lend_oldest();
        // The thread is pinned here and not at the stream's start event, because over asynchronous USB that
        // event comes from another thread.
        if let Some(id) = self.core.take() {
            core_affinity::set_for_current(core_affinity::CoreId { id });
        }
    }

    /// Gives our id to the next whole frame, and counts what the camera's id shows to have been missed.
    fn number(&mut self, camera_id: u64) -> u64 {
        let spoilt_frames = std::mem::take(&mut self.spoilt_frames);
        let id = self.last.map_or(0, |(last_camera_id, last_id)| {
            let step = IdStep::between(last_camera_id, camera_id);
            self.wraps.add(matches!(step, IdStep::Wrapped(_)).into());
            self.restarts.add((step == IdStep::Restarted).into());
            self.missing.add((step.frames() - 1).saturating_sub(spoilt_frames));
            last_id + step.frames()
        });
        self.last = Some((camera_id, id));
        id
    }

    fn lend_oldest(&mut self) {
        let (mut waiting, mut finished) = (0, 0);
        // SAFETY: the stream is attached, so it is alive, and a buffer popped from it is one of ours.
        unsafe {
            (self.calls.arv_stream_get_n_buffers)(self.stream, &mut waiting, &mut finished);
            for _ in self.kept..finished.max(0) as usize {
                let buffer = (self.calls.arv_stream_try_pop_buffer)(self.stream);
                if !buffer.is_null() {
                    self.feed.withdraw(self.slot_of(buffer));
                    (self.calls.arv_stream_push_buffer)(self.stream, buffer);
                }
            }
        }
    }

    /// # Safety
    ///
    /// `buffer` must be one of ours, and alive.
    unsafe fn slot_of(&self, buffer: Pointer) -> usize {
        // SAFETY: as the caller promises. The size is not asked for.
        let pixels = unsafe { (self.calls.arv_buffer_get_data)(buffer, null_mut()) };
        (pixels.addr() - self.feed.address(0).addr()) / self.feed.ring().stride()
    }
}
