//! A loop within the program.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use strehl::{Controller, Drivers, Loop, LoopOptions, Mode, Recording, Request};
use strehl_hw::plugin::CameraSettings;
use strehl_hw::{
    Arrival, Camera, Device, DeviceError, FedCamera, Frame, FrameFormat, FrameRing, Mirror, PixelType,
    Progress, Stamps,
};

use super::*;

pub fn in_lockstep(rig: &Rig) -> Loop {
    let mut options = LoopOptions::default();
    options.lockstep = true;
    Loop::start(rig, &Drivers::new(), &options).unwrap()
}

#[test]
fn a_loop_is_operated_from_any_thread_and_its_recording_replays() {
    let shell = Shell::unhurried();
    let running =
        in_lockstep(&small_rig().with(&Settings::new().set("slew", 0.1).set("safe", 0.25)).unwrap());
    let record = Request::Record { folder: shell.path("night"), pixels: None, last_seconds: None };
    assert!(running.request(record.clone()).unwrap().recording.unwrap().running);
    assert_eq!(kind_of(running.request(record)), ErrorKind::Refused);

    let settings = Settings::new().set("leak", 0).set("gain", 5);
    let nothing = Request::SetMatrix { matrix: vec![vec![0.0; 64]; 37], settings };
    let answer =
        std::thread::scope(|scope| scope.spawn(|| running.request(nothing)).join()).unwrap().unwrap();
    assert!(answer.state == Mode::Closed && answer.warning.unwrap().contains("oscillates"));
    running.request(Request::Play { shapes: vec![vec![0.0625; 37]], repeat: true }).unwrap();
    let capture = running.capture(40, true).unwrap();
    assert!(capture.ids[0] >= answer.frame && capture.frames.len() == 40 * capture.format.bytes());
    assert_eq!(capture.commands[39 * 37..], [0.0625; 37]);
    let mut controller = Controller::new(&small_rig()).unwrap();
    controller.step(&capture.pixels().last().unwrap()).unwrap();
    assert_eq!(controller.slopes(), &capture.slopes[39 * 64..]);

    running.request(Request::Park).unwrap();
    running.capture(5, false).unwrap();
    assert_eq!(kind_of(running.request(Request::Close)), ErrorKind::Refused);
    running.stop().unwrap();
    assert_eq!(kind_of(running.request(Request::Open)), ErrorKind::NoLoop);

    let (recording, status) = (Recording::open(shell.path("night")).unwrap(), running.status().unwrap());
    assert_eq!((status.state, status.recording.unwrap().written), (Mode::Parked, recording.rows()));
    assert_eq!(recording.commands(recording.rows() - 1..recording.rows()).unwrap(), [[0.25; 37]]);
    assert_eq!(shell.json("replay night --verify")["tolerance"], 0.0);
}

/// A real mirror of eight actuators, which shows the test its shape.
struct SharedMirror(String, Arc<Mutex<Vec<f32>>>);

impl Mirror for SharedMirror {
    fn device(&self) -> Device {
        Device::real(&self.0)
    }

    fn actuators(&self) -> usize {
        8
    }

    fn read_back(&mut self, shape: &mut [f32]) -> Result<bool, DeviceError> {
        shape.copy_from_slice(&self.1.lock().unwrap());
        Ok(true)
    }

    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        self.1.lock().unwrap().copy_from_slice(command);
        Ok(())
    }
}

/// A real camera whose frames never change.
fn steady_camera(_: serde_json::Value, rig: &CameraSettings) -> Result<FedCamera, DeviceError> {
    let format = FrameFormat { width: 32, height: 32, pixel: PixelType::U8 };
    FedCamera::new(Device::real("steady camera"), format, rig.slots, None, move |feed| {
        for id in 0.. {
            if feed.is_stopped() {
                break;
            }
            let frame = feed.begin(id);
            feed.write(frame, 0, &[100; 32 * 32]);
            feed.publish(frame, format.height, Stamps::default());
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    })
}

/// The rig of the example with its own drivers, and drivers for it whose mirror has this name and shape.
pub fn real_rig(name: &str, shape: &Arc<Mutex<Vec<f32>>>) -> (Rig, Drivers) {
    let (name, shape) = (format!("{name} {}", std::process::id()), shape.clone());
    let mirror = move |_: serde_json::Value| Ok(SharedMirror(name.clone(), shape.clone()));
    let patient = Settings::new()
        .set("loop.realtime", false)
        .set("trip.silence_frames", 10_000)
        .set("loop.engine", "cpu");
    let rig = Rig::load("examples/own_drivers.toml").unwrap().with(&patient).unwrap();
    (rig, Drivers::new().camera("toy", steady_camera).mirror("toy", mirror))
}

#[test]
fn two_loops_each_drive_their_own_mirror_and_park_it_when_dropped() {
    let (_alone, cores_before) = (Shell::new(), allowed_cores());
    let shapes = [(); 2].map(|()| Arc::new(Mutex::new(vec![0.0; 8])));
    let start = |name, shape| {
        let (rig, drivers) = real_rig(name, shape);
        Loop::start(&rig, &drivers, &LoopOptions::default())
    };
    let loops = [start("first", &shapes[0]).unwrap(), start("second", &shapes[1]).unwrap()];
    assert_eq!(kind_of(start("first", &shapes[0])), ErrorKind::Busy);
    for (actuator, running) in loops.iter().enumerate() {
        assert_eq!(running.request(Request::Poke { actuator, amplitude: 0.125 }).unwrap().state, Mode::Open);
        running.capture(5, false).unwrap();
    }
    let first_two = || shapes.each_ref().map(|shape| shape.lock().unwrap()[..2].to_vec());
    assert_eq!(first_two(), [[0.125, 0.0], [0.0, 0.125]]);
    drop(loops);
    assert_eq!((first_two(), allowed_cores()), ([vec![0.0; 2], vec![0.0; 2]], cores_before));
}

fn allowed_cores() -> String {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap().into()
}

#[test]
fn one_thread_stops_a_closed_loop_that_another_waits_for() {
    let (_shell, running) = (Shell::unhurried(), in_lockstep(&small_rig()));
    running.capture(5, false).unwrap();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| running.wait());
        // Nothing may fail before the stop, or the scope would wait for ever.
        let (captured, was_running, status) =
            (running.capture(5, false), running.is_running(), running.status());
        assert_eq!((running.stop(), waiting.join().unwrap()), (Ok(()), Ok(())));
        assert!(captured.is_ok() && was_running.unwrap() && status.unwrap().state == Mode::Closed);
    });
    assert!(!running.is_running().unwrap() && running.status().unwrap().state == Mode::Parked);
}

/// A camera that opens, and then does not start.
struct Unplugged(FedCamera);

impl Camera for Unplugged {
    fn device(&self) -> Device {
        self.0.device()
    }

    fn ring(&self) -> &FrameRing {
        self.0.ring()
    }

    fn start(&mut self) -> Result<(), DeviceError> {
        Err(DeviceError::new("the cable is out"))
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        self.0.newest()
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        self.0.progress(frame)
    }
}

#[test]
fn a_camera_that_does_not_start_fails_the_start_with_its_cause() {
    let (_alone, (rig, drivers)) = (Shell::new(), real_rig("unplugged", &Arc::new(Mutex::new(vec![0.0; 8]))));
    let drivers = drivers.camera("unplugged", |options, rig| steady_camera(options, rig).map(Unplugged));
    let rig = rig.with(&Settings::new().set("camera.name", "unplugged")).unwrap();
    let error = Loop::start(&rig, &drivers, &LoopOptions::default()).err().unwrap();
    assert!(error.kind == ErrorKind::Device && error.message.contains("the cable is out"), "{error:?}");
}

#[test]
fn a_loop_that_is_not_there_has_its_own_kind_of_error() {
    assert_eq!(kind_of(Loop::connect(Some(1))), ErrorKind::NoLoop);
}
