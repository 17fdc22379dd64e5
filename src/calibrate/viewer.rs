//! Takes whole frames from a camera that may skip or tear them, and averages them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use strehl_hw::{Arrival, Camera, FrameFormat, PixelType, Progress, clock};

use super::statistics::{Moments, median};
use crate::engine::{Wait, reference};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::realtime::Guard;

/// A progress callback, which is given the amount done and the total.
pub type ProgressReport<'a> = &'a mut dyn FnMut(u64, u64);

/// The identity and the times of the frame whose pixels the viewer holds.
#[derive(Clone, Copy, Debug)]
pub struct TakenFrame {
    pub id: u64,
    /// When the camera published it, if the camera can tell.
    pub published_ns: Option<u64>,
    pub taken_ns: u64,
}

/// Each pixel's mean over some frames, and its standard deviation from frame to frame.
#[derive(Clone, Debug)]
pub struct MeanFrame {
    pub format: FrameFormat,
    pub frames: usize,
    /// A pixel's mean is NaN if the pixel was NaN in any frame.
    pub mean: Vec<f32>,
    /// The standard deviations, which are zero if there was only one frame.
    pub noise: Vec<f32>,
    /// The last of the frames, if it was kept.
    pub last: Vec<f32>,
}

/// Takes frames from a camera that has been started.
pub struct Viewer<'a> {
    camera: &'a mut dyn Camera,
    pixels: Vec<u8>,
    /// How long to wait for a frame.
    pub patience: Duration,
    /// Once this flag is set, asking for a frame is an error.
    pub stop: Arc<AtomicBool>,
    /// The guard of a mirror that must be sent its shape again before each frame.
    pub(super) held: Option<&'a mut Guard>,
}

/// Calls `send`, and returns an error with the guard's reason if the command was refused.
pub(super) fn send_or_fail(guard: &mut Guard, send: impl FnOnce(&mut Guard) -> bool) -> Result<()> {
    if send(guard) {
        return Ok(());
    }
    let refusal = guard.take_refusal().map_or(String::new(), |refusal| format!(": {refusal}"));
    Err(Error::of(ErrorKind::Device, format!("the mirror refused a command{refusal}")))
}

impl<'a> Viewer<'a> {
    pub fn new(camera: &'a mut dyn Camera) -> Self {
        let pixels = vec![0; camera.ring().format().bytes()];
        Self { camera, pixels, patience: Duration::from_secs(10), stop: Arc::default(), held: None }
    }

    pub fn format(&self) -> FrameFormat {
        self.camera.ring().format()
    }

    /// The pixels of the last frame.
    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }

    /// Takes the newest frame that has not been taken yet. The frame is copied, and kept only if it was
    /// still whole after the copy.
    pub fn look(&mut self) -> Result<TakenFrame> {
        if let Some(guard) = &mut self.held {
            send_or_fail(guard, Guard::hold)?;
        }
        let (mut wait, mut torn) = (Wait::at_most(self.patience), 0);
        while wait.spin() {
            ensure!(kind = Interrupted, !self.stop.load(Ordering::Relaxed), "interrupted");
            let frame = match self.camera.newest()? {
                Arrival::Frame(frame) => frame,
                Arrival::Ended => return Err(Error::of(ErrorKind::Device, "the camera has no more frames")),
                Arrival::Nothing => continue,
            };
            while matches!(self.camera.progress(frame), Progress::Rows(_)) && wait.spin() {}
            let was_whole = matches!(self.camera.progress(frame), Progress::Whole(_));
            self.camera.ring().view(frame.slot).copy_to(&mut self.pixels);
            if let (true, Progress::Whole(stamps)) = (was_whole, self.camera.progress(frame)) {
                return Ok(TakenFrame {
                    id: frame.id,
                    published_ns: stamps.published_ns,
                    taken_ns: clock::now_ns(),
                });
            }
            torn += 1;
        }
        let seconds = self.patience.as_secs();
        ensure!(
            kind = Device,
            torn == 0,
            "in {seconds} s the camera gave {torn} frames, all of them torn"; "lower its rate"
        );
        Err(Error::of(ErrorKind::Device, format!("the camera gave no frame in {seconds} s"))
            .help("check that it is acquiring"))
    }

    /// Lets this many frames go by.
    pub fn skip(&mut self, frames: u64) -> Result<()> {
        let first = self.look()?.id;
        while self.look()?.id.wrapping_sub(first) < frames {}
        Ok(())
    }

    /// The values of the last frame's pixels.
    pub fn counts(&self) -> impl Iterator<Item = f64> {
        let format = self.format();
        (0..format.pixels()).map(move |index| reference::raw(format.pixel, &self.pixels, index))
    }

    /// Takes this many frames, and lays their raw pixels end to end.
    pub fn raw_frames(&mut self, frames: usize) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        for _ in 0..frames {
            self.look()?;
            all.extend_from_slice(&self.pixels);
        }
        Ok(all)
    }

    pub fn mean(&mut self, frames: usize, report: ProgressReport) -> Result<MeanFrame> {
        let mut moments = Moments::new(self.format().pixels());
        for frame in 1..=frames {
            self.look()?;
            moments.add(self.counts());
            report(frame as u64, frames as u64);
        }
        Ok(MeanFrame {
            last: self.counts().map(|count| count as f32).collect(),
            ..MeanFrame::new(self.format(), &moments)
        })
    }
}

impl MeanFrame {
    pub fn new(format: FrameFormat, moments: &Moments) -> Self {
        Self {
            format,
            frames: moments.count(),
            mean: moments.means(),
            noise: moments.deviations(),
            last: Vec::new(),
        }
    }

    /// Returns the fraction of the pixels that were nearly always at the largest value of their type, or that stood still at the
    /// top of a noisy frame, as those of a camera with fewer bits do.
    pub fn saturated(&self) -> f64 {
        let top = match self.format.pixel {
            PixelType::U8 => u8::MAX.into(),
            PixelType::U16 => u16::MAX.into(),
            PixelType::I16 => i16::MAX.into(),
            PixelType::F32 => f32::INFINITY,
        };
        let (brightest, is_noisy) =
            (self.mean.iter().copied().fold(0.0, f32::max), median(self.noise.iter().copied()) > 0.0);
        let is_saturated = |&(&mean, &noise): &(&f32, &f32)| {
            mean >= 0.999 * top || is_noisy && mean == brightest && noise == 0.0
        };
        self.mean.iter().zip(&self.noise).filter(is_saturated).count() as f64 / self.mean.len() as f64
    }
}
