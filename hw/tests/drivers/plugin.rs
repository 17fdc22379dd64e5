//! The C plug-in interface. Its mirrors are also tested in `vendors.rs`.

use strehl_hw::plugin::{self, CameraSettings, Plugin};
use strehl_hw::{Arrival, Camera, DeviceError, FedCamera, Mirror};

use crate::conformance::{self, eventually};
use crate::stand_in::StandIn;

fn plugin(stand_in: &StandIn) -> Plugin {
    Plugin { library: stand_in.library.clone(), options: Vec::new() }
}

fn camera(stand_in: &StandIn) -> Result<FedCamera, DeviceError> {
    plugin(stand_in).camera(&CameraSettings::at(500.0))
}

/// Reads every frame. Returns the id of the last one, and how the frames ended.
fn play_out(camera: &mut FedCamera) -> (Option<u64>, Result<Arrival, String>) {
    let mut last = None;
    camera.start().unwrap();
    eventually(|| match camera.newest() {
        Ok(Arrival::Nothing) => None,
        Ok(Arrival::Frame(frame)) => {
            assert_eq!(camera.ring().view(frame.slot).to_vec(), (frame.id as u16).to_ne_bytes().repeat(24));
            last = Some(frame.id);
            None
        }
        end => Some((last, end.map_err(|error| error.to_string()))),
    })
}

#[test]
fn a_plug_ins_camera_conforms_and_is_told_what_the_rig_asks() {
    let stand_in = StandIn::new("plugin.c", "SCRIPT=\"fnifs\"");
    let (mut plugin, mut settings) = (plugin(&stand_in), CameraSettings::at(250.0));
    plugin.options = vec![("gain".into(), "high".into())];
    settings.width = 6;
    let mut camera = plugin.camera(&settings).unwrap();
    assert_eq!(camera.device().name, "plugin scripted");
    conformance::camera(&mut camera, |pixels| pixels == pixels[..2].repeat(24) && pixels[1] != 0xde);
    drop(camera);
    assert_eq!(stand_in.calls(), ["open", "option gain high", "asked 250 6 0", "start", "release"]);
}

#[test]
fn incomplete_and_dropped_frames_are_counted_and_leave_gaps() {
    let mut camera = camera(&StandIn::new("plugin.c", "SCRIPT=\"finnisfe\"")).unwrap();
    assert_eq!(play_out(&mut camera), (Some(6), Ok(Arrival::Ended)));
    let counts: Vec<_> = camera.counters().iter().map(|counter| (counter.name(), counter.get())).collect();
    assert_eq!(counts, [("incomplete_frames", 2), ("missing_frames", 2)]);
}

#[test]
fn a_camera_that_fails_says_why_and_is_released() {
    for (defines, last, words) in [
        ("SCRIPT=\"ffx\"", Some(1), "strehl_camera_read: the sensor is too hot"),
        ("FAIL=\"strehl_camera_start\"", None, "strehl_camera_start: the fuse has blown"),
    ] {
        let stand_in = StandIn::new("plugin.c", defines);
        assert_eq!(play_out(&mut camera(&stand_in).unwrap()), (last, Err(words.into())));
        assert_eq!(stand_in.calls()[2..], ["start", "release"]);
    }
}

#[test]
fn a_camera_that_never_starts_is_released_too() {
    for (defines, opens) in [("", true), ("WIDTH=5000", false)] {
        let stand_in = StandIn::new("plugin.c", defines);
        assert_eq!(camera(&stand_in).is_ok(), opens);
        assert_eq!(stand_in.calls()[2..], ["release"]);
    }
}

#[test]
fn a_wrong_version_or_a_missing_function_is_refused_before_any_call() {
    for (source, defines, words) in [
        ("plugin.c", "VERSION=2", "has version 2 of the plug-in interface, and this strehl has version 1"),
        ("alpao.c", "", "has no function strehl_plugin_version, so it is not a strehl plug-in"),
        ("plugin.c", "strehl_mirror_send=misspelt", "has no function strehl_mirror_send"),
        ("plugin.c", "BARE", "has no function strehl_mirror_reset"),
    ] {
        let stand_in = StandIn::new(source, defines);
        let message = plugin(&stand_in).mirror(true).err().unwrap().to_string();
        assert!(message.contains(words) && stand_in.calls().is_empty(), "{message}");
    }
}

#[test]
fn a_mirror_needs_no_name_and_none_of_the_optional_functions() {
    let stand_in = StandIn::new("plugin.c", "BARE");
    assert_eq!(plugin::probe(&stand_in.library).unwrap().path, stand_in.library);
    let mut mirror = plugin(&stand_in).mirror(false).unwrap();
    assert_eq!(
        (mirror.device().name, mirror.read_back(&mut [0.0; 8])),
        ("plugin libstandin.so".into(), Ok(false))
    );
}
