//! GigE Vision and USB3 Vision cameras, through Aravis 0.8. It has been tested against Aravis's fake
//! cameras only.
//!
//! Real-time contract: Aravis's thread writes each frame straight into a slot and publishes it.
//! `newest` and `progress` only read atomics.
#![allow(unsafe_code)]

mod api;
mod controls;
mod fake;
mod find;
mod ids;
mod rate;
mod receiver;
mod setup;

use std::ffi::{c_int, c_uint};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub use api::Interface;
use api::{AravisApi, GObject};
use controls::AravisControls;
use fake::FakeCameraSource;
use find::{CameraLocator, FAKE};
pub use find::{Found, search};
use receiver::{StreamReceiver, lock, on_event};
use setup::CameraSetup;

use crate::feed::{FeedReader, feed};
use crate::{
    Arrival, Camera, CameraControls, Counter, Device, DeviceError, Frame, FrameFormat, FrameRing,
    FrameSource, Loaded, Progress, Watch,
};

/// How many slots are lent to Aravis to fill, besides those that can be read.
const LENT: usize = 4;
/// The packet socket is not used, because it hands packets over on a timer of 5 ms.
const WITHOUT_PACKET_SOCKET: c_int = 1;
const SYNCHRONOUS_USB: c_int = 0;
const ASYNCHRONOUS_USB: c_int = 1;
/// Before Aravis 0.8.29 an asynchronous USB stream never says that a buffer is done, so no frame would come.
const ASYNCHRONOUS_USB_SINCE: c_uint = 29;
const FIXED_SOCKET_BUFFER: c_int = 0;
/// A frame that waited for a packet would hold up the newer ones behind it.
const NEVER_RESEND: c_int = 0;

/// The value of a GenICam feature.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// The value of a boolean feature. True also executes a command.
    Boolean(bool),
    /// The value of an integer or a float feature.
    Integer(i64),
    /// The value of a float feature.
    Float(f64),
    /// The value of an enumeration or a string feature.
    Text(String),
}

/// Which camera to open, and how to set it. What is not given stays as the camera has it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Aravis's file. The default is `libaravis-0.8.so.0` on the library path.
    pub library: Option<PathBuf>,
    /// A GigE camera's IPv4 address, a USB camera's name, or `Fake_1`. Only `gige:NAME` searches the network.
    pub device: String,
    /// The x, y, width and height of the region of the sensor that is read.
    pub region: Option<[u16; 4]>,
    /// The name of the pixel format, such as `Mono12`.
    pub pixel_format: Option<String>,
    /// The exposure time of each frame.
    pub exposure_us: Option<f64>,
    /// A camera without a trigger must keep this rate, to 1 %.
    pub rate_hz: f64,
    /// What starts a frame, such as `Line1`.
    pub trigger: Option<String>,
    /// Other GenICam features. They are set in this order after all the other settings, except that user
    /// sets, binning, decimation and reversal are set before them.
    pub features: Vec<(String, Value)>,
    /// How many of the newest frames stay readable.
    pub slots: usize,
    /// The core of Aravis's receiving thread.
    pub core: Option<usize>,
}

impl Settings {
    /// Settings that ask this camera for this rate, and leave the rest as the camera has it.
    pub fn new(device: impl Into<String>, rate_hz: f64) -> Self {
        Self {
            library: None,
            device: device.into(),
            region: None,
            pixel_format: None,
            exposure_us: None,
            rate_hz,
            trigger: None,
            features: Vec::new(),
            slots: 4,
            core: None,
        }
    }
}

/// What a camera says of itself once it is set.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Achieved {
    /// The format of its frames.
    pub format: FrameFormat,
    /// Its frame rate, unless it is triggered or has no rate to set.
    pub rate_hz: Option<f64>,
    /// Its exposure time, if it reports one.
    pub exposure_us: Option<f64>,
}

/// Loads Aravis, from `file` or from its usual place. Looks for no camera.
pub fn probe(file: Option<&Path>) -> Result<Loaded, DeviceError> {
    AravisApi::load(file).map(|(_, loaded)| loaded)
}

/// An open camera. Dropping it stops the frames and gives up the control of the camera.
pub struct AravisCamera {
    // The fields drop in this order. The stream's thread uses the source and the receiver until it ends.
    stream: GObject,
    camera: GObject,
    _source: Option<FakeCameraSource>,
    receiver: Arc<Mutex<StreamReceiver>>,
    reader: FeedReader,
    controls: Arc<AravisControls>,
    api: AravisApi,
    device: Device,
    achieved: Achieved,
    asked_hz: f64,
    is_started: bool,
}

impl AravisCamera {
    /// Opens the camera and sets it up. The frames wait for [`Camera::start`].
    pub fn open(settings: &Settings) -> Result<Self, DeviceError> {
        Self::open_with(settings, None)
    }

    /// Opens `Fake_1`, which then shows `source`. The settings must give it the source's format.
    pub fn showing(settings: &Settings, source: impl FrameSource + 'static) -> Result<Self, DeviceError> {
        Self::open_with(settings, Some(Box::new(source)))
    }

    /// The settings that were read back from the camera.
    pub fn achieved(&self) -> Achieved {
        self.achieved
    }

    /// Starts the frames, and times them for about half a second, or for a few frames of a slow camera.
    /// Some cameras take the rate that they are set to only as a cap. Frames that are lost on the way
    /// count as sent. Returns `None` if too few come to tell.
    ///
    /// The frames keep coming. A later [`Camera::start`] passes over those that came before it.
    pub fn measure_rate_hz(&mut self) -> Result<Option<f64>, DeviceError> {
        self.start()?;
        let asked_hz = self.asked_hz;
        Ok(rate::measure_hz(self, asked_hz))
    }

    fn open_with(settings: &Settings, source: Option<Box<dyn FrameSource>>) -> Result<Self, DeviceError> {
        let (name, is_fake) = (format!("aravis {}", settings.device), settings.device == FAKE);
        if source.is_some() && !is_fake {
            return Err(DeviceError::new(format!("only {FAKE} can show a frame source")));
        }
        let route = CameraLocator::to(&settings.device)?;
        let (api, _) = AravisApi::load(settings.library.as_deref())?;
        let camera = route.open(&api)?;
        let achieved = CameraSetup::of(&api, &camera).apply(settings)?;
        let format = achieved.format;
        if let Some(shown) = source.as_ref().map(|source| source.format()).filter(|&shown| shown != format) {
            return Err(DeviceError::new(format!("the source has {shown:?}, but the camera has {format:?}")));
        }
        // SAFETY: it was just checked that the camera is the fake, and has the source's format.
        let fake_source = source.map(|source| unsafe { FakeCameraSource::show(api.calls, &camera, source) });
        let kept = settings.slots.clamp(1, FrameRing::MAX_SLOTS - LENT);
        let (feed, reader) = feed(format, kept + LENT)?;
        let receiver = Arc::new(Mutex::new(StreamReceiver::new(api.calls, feed, kept, settings.core)));
        // SAFETY: the receiver drops after the stream.
        let stream = unsafe { create_stream(&api, &camera, &receiver, format)? };
        let device = if is_fake { Device::simulated(name) } else { Device::real(name) };
        Ok(Self {
            controls: Arc::new(AravisControls::new(api, &camera, achieved.rate_hz.is_some())?),
            stream,
            camera,
            _source: fake_source,
            receiver,
            reader,
            api,
            device,
            achieved,
            asked_hz: settings.rate_hz,
            is_started: false,
        })
    }
}

/// Creates a stream, with the options that give the lowest latency.
///
/// # Safety
///
/// `receiver` must outlive the stream.
unsafe fn create_stream(
    api: &AravisApi,
    camera: &GObject,
    receiver: &Mutex<StreamReceiver>,
    format: FrameFormat,
) -> Result<GObject, DeviceError> {
    let (calls, camera, receiver) = (&api.calls, camera.pointer, std::ptr::from_ref(receiver).cast_mut());
    // SAFETY: the camera is alive, each call is for its kind, and a GigE stream has these properties.
    unsafe {
        let is_gige = (calls.arv_camera_is_gv_device)(camera) != 0;
        if is_gige {
            (calls.arv_camera_gv_set_stream_options)(camera, WITHOUT_PACKET_SOCKET);
        } else if (calls.arv_camera_is_uv_device)(camera) != 0 {
            let mode =
                if api.micro_version >= ASYNCHRONOUS_USB_SINCE { ASYNCHRONOUS_USB } else { SYNCHRONOUS_USB };
            (calls.arv_camera_uv_set_usb_mode)(camera, mode);
        }
        let stream = api.create("cannot create its stream (is another program using it?)", |error| {
            (calls.arv_camera_create_stream)(camera, on_event, receiver.cast(), error)
        })?;
        if is_gige {
            api.set_property(&stream, c"socket-buffer", FIXED_SOCKET_BUFFER);
            api.set_property(&stream, c"socket-buffer-size", (8 * format.bytes()).max(4 << 20) as c_int);
            api.set_property(&stream, c"packet-resend", NEVER_RESEND);
        }
        Ok(stream)
    }
}

impl Camera for AravisCamera {
    fn device(&self) -> Device {
        self.device.clone()
    }

    fn ring(&self) -> &FrameRing {
        self.reader.ring()
    }

    fn counters(&self) -> Vec<Counter> {
        lock(&self.receiver).counters()
    }

    fn watch(&self) -> Option<Watch> {
        Some(self.reader.watch())
    }

    fn controls(&self) -> Option<Arc<dyn CameraControls>> {
        Some(self.controls.clone())
    }

    fn start(&mut self) -> Result<(), DeviceError> {
        if self.is_started {
            self.reader.newest();
            return Ok(());
        }
        // SAFETY: `drop` detaches the stream and ends it before the receiver. The camera is alive.
        unsafe {
            lock(&self.receiver).attach(self.stream.pointer);
            let start = |error| (self.api.calls.arv_camera_start_acquisition)(self.camera.pointer, error);
            self.api.attempt("cannot start the acquisition", start)?;
        }
        self.is_started = true;
        Ok(())
    }

    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        Ok(self.reader.newest().map_or(Arrival::Nothing, Arrival::Frame))
    }

    fn progress(&mut self, frame: Frame) -> Progress {
        self.reader.progress(frame)
    }
}

impl Drop for AravisCamera {
    fn drop(&mut self) {
        self.controls.close();
        lock(&self.receiver).detach();
        // SAFETY: the camera is alive. One that has gone cannot be stopped, and need not be.
        _ = self.api.attempt("", |error| unsafe {
            (self.api.calls.arv_camera_stop_acquisition)(self.camera.pointer, error)
        });
    }
}
