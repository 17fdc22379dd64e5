//! A camera's exposure, gain and rate change while the loop runs, where its driver can set them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use strehl::{Calibrator, Drivers, Loop, LoopOptions, Request, Step, Unattended};
use strehl_hw::plugin::CameraSettings;
use strehl_hw::{
    Acquisition, Arrival, Camera, CameraControls, Device, DeviceError, FedCamera, Frame, FrameFormat,
    FrameRing, PixelType, Progress, Stamps,
};

use super::*;

/// Its dark rises by a count for each 10 µs, and it cannot expose for more than 1000.
#[derive(Default)]
struct Knobs(Mutex<Acquisition>);

impl CameraControls for Knobs {
    fn apply(&self, wanted: Acquisition) -> Result<Acquisition, DeviceError> {
        if wanted.exposure_us > Some(1000.0) {
            return Err(DeviceError::new("too long"));
        }
        let mut now = self.0.lock().unwrap();
        now.exposure_us = wanted.exposure_us.or(now.exposure_us);
        now.gain = wanted.gain.or(now.gain);
        now.rate_hz = wanted.rate_hz.or(now.rate_hz);
        Ok(*now)
    }
}

struct WithKnobs(FedCamera, Arc<Knobs>);

impl Camera for WithKnobs {
    fn device(&self) -> Device {
        self.0.device()
    }

    fn ring(&self) -> &FrameRing {
        self.0.ring()
    }

    fn controls(&self) -> Option<Arc<dyn CameraControls>> {
        Some(self.1.clone())
    }

    fn start(&mut self) -> Result<(), DeviceError> {
        self.0.start()
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        self.0.newest()
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        self.0.progress(frame)
    }
}

fn open(knobs: Arc<Knobs>) -> Result<WithKnobs, DeviceError> {
    let (format, own) = (FrameFormat { width: 8, height: 8, pixel: PixelType::U8 }, knobs.clone());
    let camera = FedCamera::new(Device::real("knobs"), format, 16, None, move |feed| {
        let mut id = 0;
        while !feed.is_stopped() {
            let (frame, level) = (feed.begin(id), own.0.lock().unwrap().exposure_us.unwrap_or(0.0) / 10.0);
            // Half of the pixels are a count higher, and they take turns, so that the dark has noise.
            feed.write(
                frame,
                0,
                &std::array::from_fn::<_, 64, _>(|pixel| level as u8 + (pixel as u8 ^ id as u8) % 2),
            );
            feed.publish(frame, 8, Stamps::default());
            id += 1;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    })?;
    Ok(WithKnobs(camera, knobs))
}

#[test]
fn a_dark_of_another_exposure_draws_a_warning_until_it_is_taken_again() {
    let (shell, knobs) = (Shell::new(), Arc::new(Knobs::default()));
    shell.write_fits("windows.fits", &[1, 4], [0.0, 0.0, 8.0, 8.0]);
    shell.write_fits("cm.fits", &[1, 2], [0.0; 2]);
    let text = "loop = { rate_hz = 500, realtime = false, engine = 'cpu' }\nsensor.subapertures = 'windows.fits'\n\
                control.matrix = 'cm.fits'\ntrip.silence_frames = 30000\ncamera = { driver = 'rust', name = 'knobs', exposure_us = 200 }";
    std::fs::write(shell.path("rig.toml"), text).unwrap();
    let (rig, shared) = (Rig::load(shell.path("rig.toml")).unwrap(), knobs.clone());
    let drivers =
        Drivers::new().camera("knobs", move |_: toml::Table, _: &CameraSettings| open(shared.clone()));
    let running = Loop::start(&rig, &drivers, &LoopOptions::default()).unwrap();
    let set = |settings| running.request(Request::Set(settings));
    let take_dark = || {
        let calibrator = Calibrator::open(&rig, None, &drivers, &Unattended).unwrap();
        calibrator.through(&running).unwrap().run(Step::Dark).unwrap().steps.remove(0)
    };
    let level = |dark: &strehl::StepReport| dark.figures["mean_counts"].as_f64().unwrap();
    assert!((level(&take_dark()) - 20.5).abs() <= 0.5);

    let warning = set(Settings::new().set("exposure_us", 400).set("camera.gain", 3).set("rate_hz", 250))
        .unwrap()
        .warning;
    assert!(warning.unwrap().starts_with("the dark was taken with an exposure of 200 µs"));
    assert_eq!(
        (running.status().unwrap().camera_gain, knobs.0.lock().unwrap().rate_hz),
        (Some(3.0), Some(250.0))
    );
    let dark = take_dark();
    assert!((level(&dark) - 40.5).abs() <= 0.5 && dark.notes.is_empty(), "{dark:?}");

    // A change that either the camera or the loop refuses leaves both as they were.
    assert_eq!(kind_of(set(Settings::new().set("exposure_us", 2000).set("gain", 0.1))), ErrorKind::Device);
    assert_eq!(
        kind_of(set(Settings::new().set("exposure_us", 100).set("min", 1).set("flat", 2).set("safe", 2))),
        ErrorKind::Refused
    );
    let status = running.status().unwrap();
    assert_eq!(
        (status.gain, status.exposure_us, knobs.0.lock().unwrap().exposure_us),
        (0.4, Some(400.0), Some(400.0))
    );
}
