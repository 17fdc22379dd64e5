//! What all cameras have in common in one frame: the places of the actuators, the vibrations and the fault.
//!
//! The first camera to reach a frame number moves these on, and the others read what it left.
//!
//! Real-time contract: nothing allocates. The cameras share a lock, which each holds only to move the actuators
//! on and to copy their places. A camera that is alone never waits for it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::beam::StarConditions;
use crate::delay::DelayLine;
use crate::vibration::Shaker;
use crate::{Design, Fault};

/// How many frames a camera can be behind the foremost one, and still see the mirrors as that one did.
const KEPT_FRAMES: usize = 32;

/// The star's part of a frame.
#[derive(Clone, Copy)]
pub(crate) struct StarFrame {
    pub(crate) conditions: StarConditions,
    /// The fault, if it has begun.
    pub(crate) fault: Option<Fault>,
}

#[derive(Clone)]
struct FrameState {
    period: u64,
    /// Whether each camera has exposed this frame.
    exposed: Vec<bool>,
    /// The places of all actuators, one mirror after another.
    places: Vec<f32>,
    /// This is `None` until a camera exposes the frame with the star on.
    star: Option<StarFrame>,
}

pub(crate) struct Timeline {
    delays: Vec<DelayLine>,
    shaker: Shaker,
    period_s: f64,
    fault: Option<Fault>,
    fault_frame: u64,
    star_frames: u64,
    /// The latest frames, newest first.
    frames: VecDeque<FrameState>,
}

impl Timeline {
    pub(crate) fn new(design: &Design, period: Duration, delays: Vec<DelayLine>) -> Self {
        let cameras = design.camera_count();
        let blank = FrameState {
            period: 0,
            exposed: vec![true; cameras],
            places: vec![0.0; delays.iter().map(|delay| delay.command().len()).sum()],
            star: None,
        };
        Self {
            delays,
            shaker: Shaker::new(design),
            period_s: period.as_secs_f64(),
            fault: design.fault,
            fault_frame: design.fault_frame,
            star_frames: 0,
            frames: vec![blank; if cameras == 1 { 1 } else { KEPT_FRAMES }].into(),
        }
    }

    /// Copies the actuators' places in frame `period` for a camera. Returns the star's part if the star is on.
    pub(crate) fn read(
        &mut self,
        camera: usize,
        period: u64,
        star_is_on: bool,
        places: &mut [f32],
    ) -> Option<StarFrame> {
        let index = self.find(camera, period).unwrap_or_else(|| {
            self.advance(period);
            0
        });
        if star_is_on && self.frames[index].star.is_none() {
            self.frames[index].star = Some(self.next_star_frame(period));
        }
        let frame = &mut self.frames[index];
        frame.exposed[camera] |= frame.period == period;
        places.copy_from_slice(&frame.places);
        let star = frame.star.filter(|_| star_is_on)?;
        Some(StarFrame { conditions: StarConditions { period, ..star.conditions }, ..star })
    }

    /// The index of the frame that another camera left for this one. If the others have skipped `period`, or have
    /// left it too far behind, it is that of the next frame after it.
    fn find(&self, camera: usize, period: u64) -> Option<usize> {
        let waiting = self.frames.iter().take_while(|frame| !frame.exposed[camera] && frame.period >= period);
        waiting.enumerate().min_by_key(|(_, frame)| frame.period).map(|(index, _)| index)
    }

    /// Moves the mirrors on by one frame, which takes the place of the oldest.
    fn advance(&mut self, period: u64) {
        self.frames.rotate_right(1);
        let frame = &mut self.frames[0];
        frame.period = period;
        frame.exposed.fill(false);
        frame.star = None;
        frame.places.clear();
        for delay in &mut self.delays {
            delay.advance();
            frame.places.extend_from_slice(delay.command());
        }
    }

    fn next_star_frame(&mut self, period: u64) -> StarFrame {
        let fault = self.fault.filter(|_| self.star_frames >= self.fault_frame);
        let overloaded = fault == Some(Fault::Saturation);
        let conditions = StarConditions {
            period,
            overload_frames: if overloaded { self.star_frames - self.fault_frame } else { 0 },
            mirror_sign: if fault == Some(Fault::WrongSign) { -1.0 } else { 1.0 },
            vibrations: self.shaker.amounts_at(period as f64 * self.period_s),
        };
        self.star_frames += 1;
        StarFrame { conditions, fault }
    }
}
