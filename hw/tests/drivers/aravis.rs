//! The Aravis driver, against Aravis's own fake cameras. Packets are sent only in a network that has
//! nothing but loopback.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::process::Command;

use strehl_hw::aravis::{self, AravisCamera, Interface, Settings, Value};
use strehl_hw::{Camera, Device, DeviceError, Exposure, FrameFormat, FrameSource, PixelType, Progress};

use crate::conformance::{self, eventually, whole_frame};

const FORMAT: FrameFormat = FrameFormat { width: 64, height: 32, pixel: PixelType::U16 };

fn settings(device: &str) -> Settings {
    let mut settings = Settings::new(device, 500.0);
    settings.region = Some([8, 4, 64, 32]);
    settings.pixel_format = Some("Mono16".into());
    settings
}

fn with_features(features: &[(&str, Value)]) -> Settings {
    let mut settings = settings("Fake_1");
    settings.features = features.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
    settings
}

/// Settings that give the fake this period in microseconds. Unlike its frame rate, the period has no limit.
fn period_us(period_us: i64) -> Settings {
    let mut settings = with_features(&[("AcquisitionFramePeriodRegister", Value::Integer(period_us))]);
    settings.rate_hz = 1e6 / period_us as f64;
    settings
}

fn count(camera: &AravisCamera, name: &str) -> u64 {
    camera.counters().iter().find(|counter| counter.name() == name).unwrap().get()
}

/// Whether this is one of the fakes' own images, `256 (x + y + id) mod 65535`, and of one id alone.
fn is_ramp(bytes: &[u8]) -> bool {
    let pixels: Vec<u32> = bytes.as_chunks().0.iter().map(|&raw| u16::from_ne_bytes(raw).into()).collect();
    let at = |index: usize| (pixels[0] + 256 * (index % FORMAT.width + index / FORMAT.width) as u32) % 65_535;
    pixels.iter().enumerate().all(|(index, &pixel)| pixel == at(index))
}

/// A source in whose frames every pixel is the frame's number.
struct NumberedSource(FrameFormat);

impl FrameSource for NumberedSource {
    fn device(&self) -> Device {
        Device::simulated("numbered")
    }

    fn format(&self) -> FrameFormat {
        self.0
    }

    fn expose(&mut self, period: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        pixels.as_chunks_mut().0.fill((period as u16).to_ne_bytes());
        Ok(Exposure::Taken)
    }
}

#[test]
fn a_missing_aravis_is_named_with_its_package() {
    let message = aravis::probe(Some(Path::new("/nowhere/libaravis.so"))).unwrap_err().to_string();
    assert!(message.contains("libaravis-0.8-0") && message.contains("/nowhere/libaravis.so"), "{message}");
}

#[test]
#[ignore = "needs libaravis"]
fn a_search_of_the_fake_interface_finds_the_fake_camera() {
    assert!(aravis::probe(None).unwrap().path.is_absolute());
    let found = aravis::search(None, &[Interface::Fake]).unwrap();
    let found: Vec<_> = found.iter().map(|camera| (&camera.device[..], &camera.protocol[..])).collect();
    assert_eq!(found, [("Fake_1", "Fake")]);
    assert_eq!(aravis::search(None, &[]).unwrap(), []);
}

#[test]
#[ignore = "needs libaravis"]
fn the_fake_camera_conforms() {
    let mut camera = AravisCamera::open(&settings("Fake_1")).unwrap();
    assert!(camera.device().simulated);
    conformance::camera(&mut camera, is_ramp);
}

#[test]
#[ignore = "needs libaravis"]
fn settings_and_features_are_read_back() {
    let mut asked = settings("Fake_1");
    asked.exposure_us = Some(750.0);
    let achieved = AravisCamera::open(&asked).unwrap().achieved();
    assert_eq!((achieved.format, achieved.rate_hz, achieved.exposure_us), (FORMAT, Some(500.0), Some(750.0)));

    let features = [
        ("PixelFormat", Value::Text("Mono8".into())),
        ("ExposureTimeAbs", Value::Integer(300)),
        ("TestBoolean", Value::Boolean(true)),
        ("AcquisitionStop", Value::Boolean(true)),
    ];
    let achieved = AravisCamera::open(&with_features(&features)).unwrap().achieved();
    assert_eq!((achieved.format.pixel, achieved.exposure_us), (PixelType::U8, Some(300.0)));
    assert_eq!(AravisCamera::open(&period_us(500)).unwrap().achieved().rate_hz, Some(2000.0));
}

#[test]
#[ignore = "needs libaravis"]
fn what_a_camera_cannot_do_is_refused() {
    let changed = |change: fn(&mut Settings)| {
        let mut settings = settings("Fake_1");
        change(&mut settings);
        settings
    };
    for (settings, words) in [
        (changed(|asked| asked.rate_hz = 2000.0), "asked for 2000 Hz, and gives 1000.0 Hz"),
        (changed(|asked| asked.region = Some([2000, 0, 64, 64])), "sensor of 2048 columns"),
        (changed(|asked| asked.pixel_format = Some("RGB8".into())), "its pixels are RGB8"),
        (changed(|asked| asked.pixel_format = Some("Mono99".into())), "pixel format Mono99"),
        (changed(|asked| asked.trigger = Some("Line9".into())), "trigger \"Line9\""),
        (with_features(&[("Colour", Value::Integer(1))]), "no feature Colour"),
        (with_features(&[("GainRaw", Value::Integer(1000))]), "feature GainRaw"),
        (with_features(&[("GainRaw", Value::Text("high".into()))]), "feature GainRaw"),
        (with_features(&[("Width", Value::Integer(32))]), "gives [8, 4, 32, 32]"),
    ] {
        let message = AravisCamera::open(&settings).err().expect(words).to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
#[ignore = "needs libaravis"]
fn a_triggered_camera_has_no_rate_of_its_own() {
    let mut asked = settings("Fake_1");
    asked.trigger = Some("Line0".into());
    asked.rate_hz = 5000.0;
    let mut camera = AravisCamera::open(&asked).unwrap();
    assert_eq!(camera.achieved().rate_hz, None);
    camera.start().unwrap();
    assert!(is_ramp(&whole_frame(&mut camera).1));
}

#[test]
#[ignore = "needs libaravis"]
fn a_slot_keeps_its_frame_until_that_is_declared_lost_and_the_newest_comes_first() {
    let mut asked = period_us(100);
    asked.slots = 2;
    let mut camera = AravisCamera::showing(&asked, NumberedSource(FORMAT)).unwrap();
    camera.start().unwrap();
    let mut earliest = 0;
    for _ in 0..200 {
        let (frame, pixels) = whole_frame(&mut camera);
        assert!(frame.id >= earliest);
        assert_eq!(pixels, (frame.id as u16).to_ne_bytes().repeat(FORMAT.pixels()));
        eventually(|| {
            let unchanged = camera.ring().view(frame.slot).to_vec() == pixels;
            let lost = camera.progress(frame) == Progress::Lost;
            assert!(unchanged || lost);
            lost.then_some(())
        });
        // The frame was lost because two newer ones came, and the older of those is passed over.
        earliest = frame.id + 2;
    }
}

#[test]
#[ignore = "needs libaravis"]
fn ids_rise_by_one_through_the_cameras_wrap() {
    let (mut asked, format) = (period_us(100), FrameFormat { width: 2, height: 2, ..FORMAT });
    asked.region = Some([0, 0, 2, 2]);
    let mut camera = AravisCamera::showing(&asked, NumberedSource(format)).unwrap();
    camera.start().unwrap();
    // The fake's ids start at 65,401.
    eventually(|| (count(&camera, "id_wraps") > 0).then_some(()));
    for _ in 0..3 {
        let (frame, pixels) = whole_frame(&mut camera);
        assert_eq!(pixels[..2], (frame.id as u16).to_ne_bytes());
    }
    assert_eq!((count(&camera, "missing_frames"), count(&camera, "id_restarts")), (0, 0));
}

/// Aravis's GigE camera, served on loopback by a thread of this process until that ends.
struct GigEServer {
    aravis: libloading::Library,
    server: *mut c_void,
}

#[allow(unsafe_code)]
impl GigEServer {
    fn start() -> Self {
        type New = unsafe extern "C" fn(*const c_char, *const c_char) -> *mut c_void;
        // SAFETY: that is the function's signature, and both arguments are C strings.
        unsafe {
            let aravis = libloading::Library::new("libaravis-0.8.so.0").unwrap();
            let server = aravis.get::<New>(c"arv_gv_fake_camera_new").unwrap()(
                c"127.0.0.1".as_ptr(),
                c"GV01".as_ptr(),
            );
            Self { aravis, server }
        }
    }

    fn lose_packets(&self, fraction: f64) {
        type Set = unsafe extern "C" fn(*mut c_void, *const c_char, ...);
        let end = std::ptr::null::<c_char>();
        // SAFETY: the property is a double, and the list ends with a null.
        unsafe {
            self.aravis.get::<Set>(c"g_object_set").unwrap()(
                self.server,
                c"gvsp-lost-ratio".as_ptr(),
                fraction,
                end,
            )
        }
    }
}

/// Returns true within a network that has only loopback. Elsewhere it runs the calling test again in such a
/// network.
fn is_in_loopback_network() -> bool {
    const INSIDE: &str = "STREHL_TEST_IS_CUT_OFF";
    if std::env::var_os(INSIDE).is_some() {
        let routes = std::fs::read_to_string("/proc/net/route").unwrap();
        assert!(routes.lines().skip(1).all(|route| route.starts_with("lo\t")), "{routes}");
        return true;
    }
    let ran = Command::new("unshare")
        .args([
            "--map-root-user",
            "--net",
            "sh",
            "-c",
            "PATH=$PATH:/usr/sbin ip link set lo up && exec \"$@\"",
            "sh",
        ])
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", std::thread::current().name().unwrap()])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&ran.stdout) + String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.success() && said.contains("1 passed"), "{said}");
    false
}

#[test]
#[ignore = "needs libaravis, unshare and ip"]
fn a_gige_camera_conforms_while_it_loses_packets_and_is_free_again_afterwards() {
    if !is_in_loopback_network() {
        return;
    }
    let (server, mut asked) = (GigEServer::start(), settings("127.0.0.1"));
    asked.rate_hz = 250.0;
    let mut camera = AravisCamera::open(&asked).unwrap();
    assert!(!camera.device().simulated);
    server.lose_packets(0.05);
    conformance::camera(&mut camera, is_ramp);
    eventually(|| (count(&camera, "incomplete_frames") > 0).then_some(()));
    drop(camera);

    server.lose_packets(0.0);
    asked.device = "gige:Aravis-Fake-GV01".into();
    let mut camera = AravisCamera::open(&asked).unwrap();
    camera.start().unwrap();
    assert!(is_ramp(&whole_frame(&mut camera).1));
}

#[test]
#[ignore = "needs libaravis"]
fn the_exposure_the_gain_and_the_rate_change_while_the_frames_come() {
    let mut camera = AravisCamera::open(&settings("Fake_1")).unwrap();
    let (controls, mut wanted) = (camera.controls().unwrap(), strehl_hw::Acquisition::default());
    camera.start().unwrap();
    [wanted.exposure_us, wanted.gain, wanted.rate_hz] = [1500.0, 2.0, 250.0].map(Some);
    assert_eq!(controls.apply(wanted), Ok(wanted));
    whole_frame(&mut camera);

    // The fake stops at 1000 Hz, and says nothing of it.
    let mut too_fast = wanted;
    [too_fast.exposure_us, too_fast.rate_hz] = [100.0, 5000.0].map(Some);
    assert!(controls.apply(too_fast).is_err());
    assert_eq!(controls.apply(Default::default()), Ok(wanted));
    drop(camera);
    assert!(controls.apply(Default::default()).is_err());
}
