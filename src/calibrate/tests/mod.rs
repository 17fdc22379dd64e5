//! The steps, on a small bench whose slopes are a known matrix times the mirror's shape.

mod folder;
mod pixels;
mod pokes;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::Rng;
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use strehl_hw::{
    Arrival, Camera, Delivery, Device, DeviceError, Exposure, Frame, FrameFormat, FrameRing, FrameSource,
    Mirror, PixelType, Progress, SteppedCamera,
};

use super::{Meter, Probe, Viewer};
use crate::config::Config;
use crate::pipeline::{Limits, Plan, Sites, Supplied};
use crate::realtime::Guard;
use crate::testing::random;

const WINDOWS: usize = 20;
const SLOPES: usize = 2 * WINDOWS;
const ACTUATORS: usize = 11;
const SIDE: usize = 4;
const FORMAT: FrameFormat = FrameFormat { width: SIDE * WINDOWS, height: SIDE, pixel: PixelType::F32 };

/// Near normal, with a deviation of 1.
fn normal(random: &mut Random) -> f32 {
    (0..12).map(|_| random.random::<f32>()).sum::<f32>() - 6.0
}

/// A record of every command that was sent.
#[derive(Clone, Default)]
struct Sent(Arc<Mutex<Vec<Vec<f32>>>>);

impl Mirror for Sent {
    fn device(&self) -> Device {
        Device::simulated("logged")
    }

    fn actuators(&self) -> usize {
        ACTUATORS
    }

    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        self.0.lock().unwrap().push(command.to_vec());
        Ok(())
    }
}

#[derive(Clone)]
struct Optics {
    /// The true interaction matrix, as `[actuators, slopes]`.
    truth: Vec<f32>,
    delay_frames: f32,
    /// The noise of a slope, in pixels.
    noise: f32,
    /// A spot moves no further than this, and is linear well within it.
    reach_px: f32,
    /// Whether the camera skips and tears frames.
    is_flaky: bool,
    sent: Sent,
    /// The mirror's shape at each exposure.
    shapes: Vec<Vec<f32>>,
    random: Random,
}

impl Default for Optics {
    fn default() -> Self {
        let mut random = random(1);
        let truth = (0..ACTUATORS * SLOPES).map(|_| 0.5 * normal(&mut random)).collect();
        let (sent, shapes) = Default::default();
        Self { truth, delay_frames: 2.0, noise: 0.0, reach_px: 1e3, is_flaky: false, sent, shapes, random }
    }
}

impl FrameSource for Optics {
    fn device(&self) -> Device {
        Device::simulated("linear")
    }

    fn format(&self) -> FrameFormat {
        FORMAT
    }

    /// Shares each spot among its window's corners, so that its centre of gravity is exact.
    fn expose(&mut self, _: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        self.shapes.push(self.sent.0.lock().unwrap().last().cloned().unwrap_or(vec![0.0; ACTUATORS]));
        let aged = |frames: usize| &self.shapes[self.shapes.len().saturating_sub(frames)];
        let (whole, part) = (self.delay_frames as usize, self.delay_frames.fract());
        let shape: Vec<_> =
            aged(whole).iter().zip(aged(whole + 1)).map(|(new, old)| new + part * (old - new)).collect();
        let mut share = |slope: usize| {
            let linear: f32 =
                shape.iter().zip(self.truth[slope..].iter().step_by(SLOPES)).map(|(a, b)| a * b).sum();
            0.5 + (self.reach_px * (linear / self.reach_px).tanh() + self.noise * normal(&mut self.random))
                / 3.0
        };
        let pixels: &mut [f32] = bytemuck::cast_slice_mut(pixels);
        pixels.fill(0.0);
        for window in 0..WINDOWS {
            let (x, y) = (share(window), share(WINDOWS + window));
            for (row, weight) in [(0, 1.0 - y), (SIDE - 1, y)] {
                let line = &mut pixels[row * FORMAT.width + window * SIDE..];
                line[0] = weight * (1.0 - x);
                line[SIDE - 1] = weight * x;
            }
        }
        Ok(Exposure::Taken)
    }
}

/// A camera that skips one frame in seven. One frame in five is reported as whole at first, but has the wrong
/// pixels and is then reported as lost.
struct Flaky {
    camera: SteppedCamera<Optics>,
    asked: usize,
}

impl Camera for Flaky {
    fn device(&self) -> Device {
        self.camera.device()
    }

    fn ring(&self) -> &FrameRing {
        self.camera.ring()
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        self.asked = 0;
        match self.camera.newest()? {
            Arrival::Frame(frame) if frame.id % 7 == 3 => self.camera.newest(),
            arrival => Ok(arrival),
        }
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        self.asked += 1;
        match (frame.id % 5, self.asked) {
            // Its slot is left with the pixels of an older frame.
            (0, ..=2) => Progress::Whole(Default::default()),
            (0, _) => Progress::Lost,
            _ => self.camera.progress(frame),
        }
    }
}

fn limits(keys: &str) -> Arc<Limits> {
    let config = Config::parse(&format!("[mirror]\nmin = -1\nmax = 1\n{keys}"), "".as_ref()).unwrap();
    let positions = (0..ACTUATORS).map(|actuator| [actuator as f32, 0.0]).collect();
    Limits::load(&config.mirror, ACTUATORS, Some(positions)).unwrap().into()
}

impl Optics {
    /// Does some work on this bench, and then lets go of its mirror.
    fn probe<T>(&self, limits: &Arc<Limits>, work: impl FnOnce(&mut Probe, &mut Meter) -> T) -> T {
        let windows =
            (0..WINDOWS).map(|window| [window * SIDE, 0, SIDE, SIDE].map(|value| value as u32)).collect();
        let supplied = Supplied {
            sites: Some(Sites::Windows(windows)),
            positions: None,
            actuators: Some(1),
            seed: Some(0),
        };
        let mut meter = Meter::new(&Plan::load(&Config::default(), FORMAT, supplied).unwrap()).unwrap();
        let camera = SteppedCamera::new(self.clone(), Delivery::default()).unwrap();
        let mut camera: Box<dyn Camera> =
            if self.is_flaky { Box::new(Flaky { camera, asked: 0 }) } else { Box::new(camera) };
        let mut guard = Guard::new(Box::new(self.sent.clone()), limits.clone(), Duration::ZERO).unwrap();
        let settle_frames = self.delay_frames.ceil() as u64;
        let mut probe = Probe::new(Viewer::new(&mut *camera), &mut guard, limits.clone(), settle_frames);
        probe.flatten().unwrap();
        work(&mut probe, &mut meter)
    }
}
