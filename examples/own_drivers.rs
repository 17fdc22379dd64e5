//! The whole `strehl` command, with a camera and a mirror of your own.
//!
//! ```sh
//! cargo run --example own_drivers -- run --config examples/own_drivers.toml --closed --duration 2s
//! ```
//!
//! A toy bench stands for the hardware: the one that `plugin/bench.c` describes.

use std::ops::RangeInclusive;
use std::process::ExitCode;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Deserialize;
use strehl::Drivers;
use strehl_hw::plugin::CameraSettings;
use strehl_hw::{Device, DeviceError, FedCamera, FrameFormat, Mirror, PixelType, Stamps, clock};

const WINDOW: usize = 16;
const SPOTS: usize = 4;
const FORMAT: FrameFormat = FrameFormat { width: 2 * WINDOW, height: 2 * WINDOW, pixel: PixelType::F32 };

/// The bits of the tilts in x, then of those in y.
static SHAPE: [AtomicU32; 2 * SPOTS] = [const { AtomicU32::new(0) }; 2 * SPOTS];

/// `camera.options`
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CameraOptions {
    aberration_px: f32,
}

/// `FedCamera` runs the closure on a thread of its own, where it may wait for an SDK.
fn open_camera(options: CameraOptions, rig: &CameraSettings) -> Result<FedCamera, DeviceError> {
    let period = Duration::from_secs_f64(1.0 / rig.rate_hz);
    FedCamera::new(Device::real("toy camera"), FORMAT, rig.slots, rig.core, move |feed| {
        let (mut id, mut pixels) = (0, vec![0; FORMAT.bytes()]);
        while !feed.is_stopped() {
            std::thread::sleep(period);
            expose(options.aberration_px, &mut pixels);
            let frame = feed.begin(id);
            feed.write(frame, 0, &pixels);
            feed.publish(frame, FORMAT.height, Stamps { published_ns: Some(clock::now_ns()), due_ns: None });
            id += 1;
        }
        Ok(())
    })
}

fn expose(aberration_px: f32, pixels: &mut [u8]) {
    let offset_px: [f32; 2 * SPOTS] = std::array::from_fn(|i| {
        aberration_px * (i as f32).cos() + 2.0 * f32::from_bits(SHAPE[i].load(Relaxed))
    });
    let from_centre = |place: usize| (place % WINDOW) as f32 - (WINDOW - 1) as f32 / 2.0;
    for (index, pixel) in pixels.as_chunks_mut().0.iter_mut().enumerate() {
        let (x, y) = (index % FORMAT.width, index / FORMAT.width);
        let spot = y / WINDOW * 2 + x / WINDOW;
        let radius = (from_centre(x) - offset_px[spot]).hypot(from_centre(y) - offset_px[SPOTS + spot]);
        *pixel = (30_000.0 * (-radius * radius / 4.0).exp()).to_ne_bytes();
    }
}

/// `mirror.options`
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToyMirror {
    serial: String,
}

impl Mirror for ToyMirror {
    /// One loop at a time can hold a name.
    fn device(&self) -> Device {
        Device::real(format!("toy mirror {}", self.serial))
    }

    fn actuators(&self) -> usize {
        SHAPE.len()
    }

    fn range(&self) -> Option<RangeInclusive<f32>> {
        Some(-1.0..=1.0)
    }

    fn read_back(&mut self, command: &mut [f32]) -> Result<bool, DeviceError> {
        command.iter_mut().zip(&SHAPE).for_each(|(value, tilt)| *value = f32::from_bits(tilt.load(Relaxed)));
        Ok(true)
    }

    /// This runs on the loop thread, so it neither allocates nor locks.
    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        SHAPE.iter().zip(command).for_each(|(tilt, value)| tilt.store(value.to_bits(), Relaxed));
        Ok(())
    }
}

fn main() -> ExitCode {
    let drivers = Drivers::new().camera("toy", open_camera).mirror("toy", |mirror: ToyMirror| Ok(mirror));
    strehl::main_with(std::env::args_os(), drivers)
}
